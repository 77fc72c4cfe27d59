// Elementwise ops: as kernels of their own, and before or after another op in its kernel.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using core::NodeId;
using core::text;

/// Of the operands x, y and z and the coefficients a and b, all of the type T. A `#` ends a number
/// of that type. Each formula for integers that may overflow computes in u64, and so wraps around.
struct Formula {
  std::string_view name;
  std::string_view on_floats;
  std::string_view on_integers = on_floats;
  int coefficients = 0;
};

// clang-format off
constexpr Formula formulas[] = {
  {"neg", "-x", "(T)(0 - (u64)x)"},
  {"abs", "fabs(x)", "x < 0 ? (T)(0 - (u64)x) : x"},
  {"sign", "x > 0 ? 1 : x < 0 ? -1 : 0"},
  {"round", "rint(x)"}, {"floor", "floor(x)"}, {"ceil", "ceil(x)"}, {"trunc", "trunc(x)"},
  {"sqrt", "sqrt(x)"}, {"rsqrt", "1 / sqrt(x)"}, {"reciprocal", "1 / x"},
  {"exp", "exp(x)"}, {"expm1", "expm1(x)"}, {"log", "log(x)"}, {"log1p", "log1p(x)"},
  {"sin", "sin(x)"}, {"cos", "cos(x)"}, {"tan", "tan(x)"},
  {"asin", "asin(x)"}, {"acos", "acos(x)"}, {"atan", "atan(x)"},
  {"sinh", "sinh(x)"}, {"cosh", "cosh(x)"}, {"tanh", "tanh(x)"},
  {"asinh", "asinh(x)"}, {"acosh", "acosh(x)"}, {"atanh", "atanh(x)"}, {"erf", "erf(x)"},
  {"relu", "x < 0 ? 0 : x"},
  {"sigmoid", "1 / (1 + exp(-x))"},
  {"silu", "x / (1 + exp(-x))"},
  {"gelu", "x * (erfc(x * -0.70710678118654752#) / 2)"},
  {"gelu_tanh", "x * (1 / (1 + exp(-1.5957691216057307# * x * (1 + 0.044715# * x * x))))"},
  {"mish", "x * tanh(x > 20 ? x : log1p(exp(x)))"},
  {"hardswish", "x * ((x < -3 ? 0 : x > 3 ? 6 : x + 3) / 6)"},
  {"clamp", "x < a ? a : x > b ? b : x", {}, 2},
  {"leaky_relu", "x > 0 ? x : x * a", {}, 1},
  {"elu", "x < 0 ? expm1(x) * a : x", {}, 1},
  {"softplus", "x * a > 20 ? x : log1p(exp(x * a)) / a", {}, 1},
  {"hardsigmoid", "fma(x, a, b) < 0 ? 0 : fma(x, a, b) > 1 ? 1 : fma(x, a, b)", {}, 2},
  {"if_positive", "x <= 0 ? 0 : y"},
  {"gelu_gradient",
   "y * (erfc(x * -0.70710678118654752#) / 2 + x * exp(-x * x / 2) * 0.39894228040143268#)"},
  {"add", "x + y", "(T)((u64)x + (u64)y)"},
  {"subtract", "x - y", "(T)((u64)x - (u64)y)"},
  {"multiply", "x * y", "(T)((u64)x * (u64)y)"},
  {"divide", "x / y"},
  // Python's rules: the remainder has the divisor's sign, and the quotient goes with it.
  {"floor_divide",
   "y == 0 ? x / y : round((x - fmod(x, y)) / y) - (fmod(x, y) != 0 && (fmod(x, y) < 0) != (y < 0))",
   "y == 0 || y == -1 ? (T)(0 - (u64)x) : x / y - (x % y != 0 && (x < 0) != (y < 0))"},
  {"remainder",
   "fmod(x, y) != 0 && (fmod(x, y) < 0) != (y < 0) ? fmod(x, y) + y : fmod(x, y)",
   "y == 0 || y == -1 ? 0 : x % y != 0 && (x < 0) != (y < 0) ? x % y + y : x % y"},
  {"pow", "pow(x, y)", "integer_power(x, y)"},
  {"atan2", "atan2(x, y)"},
  {"maximum", "y != y || x < y ? y : x"}, {"minimum", "y != y || y < x ? y : x"},
  {"bitwise_not", {}, "~x"},
  {"bitwise_and", {}, "x & y"}, {"bitwise_or", {}, "x | y"}, {"bitwise_xor", {}, "x ^ y"},
  {"equal", "x == y"}, {"not_equal", "x != y"}, {"less", "x < y"}, {"less_equal", "x <= y"},
  {"greater", "x > y"}, {"greater_equal", "x >= y"},
  {"where", "x != 0 ? y : z"},
};
// clang-format on

constexpr std::string_view integer_power = R"(s64 integer_power(s64 base, s64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1, square = base;
  for (u64 bits = exponent; bits != 0; bits >>= 1, square *= square)
    if (bits & 1) result *= square;
  return (s64)result;
})";

/// An inexact result gets an odd last bit, so that rounding it again is as good as rounding once.
constexpr std::string_view rounded_to_odd = R"(f32 rounded_to_odd(f64 wide) {
  const f32 nearest = (f32)wide;
  if (nearest == wide || !(fabs(nearest) < INF)) return nearest;
  return as_f32((as_u32(nearest) - (fabs((f64)nearest) > fabs(wide) ? 1u : 0u)) | 1u);
})";

bool converts(const Node& node) {
  return ops::Elementwise::of(node.op).algebra.kind == ops::Algebra::conversion;
}

const Formula* formula_of(const Node& node) {
  const auto* found = std::ranges::find(formulas, node.op->name, &Formula::name);
  return found == std::end(formulas) ? nullptr : found;
}

/// A value of a dtype's lane type, made one that the dtype holds.
std::string narrowed(DType dtype, const std::string& value) {
  if (dtype == DType::boolean) return "((s64)(" + value + ") & 1)";
  if (core::is_one_of(dtype, DType::bf16, DType::f16))
    return text("from_{0}(to_{0}((f32)({1})))", dtype, value);
  return text("({})({})", dtype, value);
}

/// Of x.
std::string conversion(const Job& job, Writer& writer, DType from, DType to) {
  if (to == DType::boolean) return "x != 0";
  if (core::is_integer(to) && core::is_floating(from)) {
    const Extent top = core::with_type(to, []<class T>(T) -> Extent {
      if constexpr (std::is_integral_v<T>) return std::numeric_limits<T>::max();
      return 0;
    });
    const std::string highest = text("(s64){}", top),
                      lowest = to == DType::u8 ? "(s64)0" : "(-" + highest + " - 1)";
    return text("x != x ? 0 : x >= (T){0} ? {0} : x <= (T){1} ? {1} : (s64)x", highest, lowest);
  }
  if (core::size_of(to) != 2 || lane_of(from) == DType::f32 || !job.traits.has_f64) return "x";
  writer.function(std::string{rounded_to_odd});
  return "rounded_to_odd((f64)x)";
}

/// The statements that compute some nodes of a task at the element `element`.
class Chain {
 public:
  Chain(Job& job, Writer& writer, const Dims& shape) : job_(job), writer_(writer), shape_(shape) {}

  /// An operand is read when it is first needed.
  std::string value_of(NodeId id) {
    const std::string name = text("value{}", id);
    if (!job_.task.is_operand(id) || std::ranges::count(read_, id) > 0) return name;
    read_.push_back(id);
    const Array operand = job_.input(id);
    const std::string array = text("operand{}", id);
    writer_.array(array, operand);
    const bool is_scalar = core::footprint(operand.shape, operand.strides) == 1;
    if (!is_scalar) walked_.push_back({array + "_at", operand.broadcast_to(shape_).strides});
    code_ += text("const {} {} = {}({});\n", lane_of(operand.dtype), name, array,
                  is_scalar ? "0" : array + "_at(element)");
    return name;
  }

  void assign(NodeId id, const std::string& value) {
    const DType dtype = job_.task.dtype(id);
    code_ += text("const {} value{} = {};\n", lane_of(dtype), id, narrowed(dtype, value));
  }

  void compute(NodeId id) {
    const Node& node = job_.task.node(id);
    const DType from = job_.task.dtype(node.inputs.back()), lane = lane_of(from);
    std::string parameters, arguments, formula;
    const auto pass = [&](DType type, char parameter, const std::string& argument) {
      parameters += text("{}{} {}", parameters.empty() ? "" : ", ", type, std::string{parameter});
      arguments += (arguments.empty() ? "" : ", ") + argument;
    };
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      pass(lane_of(job_.task.dtype(node.inputs[i])), "xyz"[i], value_of(node.inputs[i]));
    if (converts(node)) {
      formula = conversion(job_, writer_, from, node.dtype);
    } else {
      const Formula& known = *formula_of(node);
      for (const char letter : lane == DType::s64 ? known.on_integers : known.on_floats)
        formula += letter != '#' ? std::string{letter} : lane == DType::f32 ? "f" : "";
      for (int i = 0; i < known.coefficients; ++i) {
        const std::string name = text("coefficient{}_{}", id, i);
        writer_.real(name, node.op.coefficients()[i], lane);
        pass(lane, "ab"[i], name);
      }
    }
    if (formula.starts_with("integer_power")) writer_.function(std::string{integer_power});
    if (node.op->divides && lane == DType::s64) {
      writer_.fault(text("DIVIDES_BY_ZERO{}", id), [](Extent) {
        core::fail(Errc::invalid_arguments, "an integer is divided by zero");
      });
      code_ += text("if (value{} == 0) DIVIDES_BY_ZERO{}(0);\n", node.inputs[1], id);
    }
    const std::string name = text("{}_{}_to_{}", node.op->name, lane, node.dtype);
    writer_.function(text("{} {}({}) {{ typedef {} T; return {}; }}", lane_of(node.dtype), name,
                          parameters, lane, formula));
    assign(id, name + "(" + arguments + ")");
  }

  void store(NodeId id) {
    writer_.array("result", job_.output());
    walked_.push_back({"result_at", job_.output().strides});
    code_ += text("set_result(result_at(element), value{});\n", id);
  }

  std::string finish(const Dims& order) {
    writer_.walk(shape_, order, walked_);
    return code_;
  }

 private:
  Job& job_;
  Writer& writer_;
  Dims shape_;
  std::vector<NodeId> read_;
  std::vector<Writer::Strided> walked_;
  std::string code_;
};

NodeId first_node(const Task& task) { return static_cast<NodeId>(task.operands.size()); }
NodeId last_node(const Task& task) {
  return first_node(task) + static_cast<NodeId>(task.nodes.size()) - 1;
}

/// After a fault, the state of the caller stays as it is.
constexpr std::string_view unless_failed = "if (p.writes_state && fault[0]) return;\n";

void write_map(Job& job) {
  const Task& task = job.task;
  const Array result = job.output();
  Writer writer = job.writer();
  Chain chain{job, writer, result.shape};
  for (NodeId id = first_node(task); id <= last_node(task); ++id) chain.compute(id);
  chain.store(last_node(task));
  writer.each(result.shape.product(),
              std::string{unless_failed} + "const idx element = i;\n" + chain.finish(job.order));
  for (NodeId id = 0; id < first_node(task); ++id)
    if (const core::Operand& x = task[id]; x.shape == result.shape &&
                                           core::size_of(x.dtype) == core::size_of(result.dtype) &&
                                           core::same_layout(x.shape, x.strides, result.strides))
      job.recipe.overwrites.push_back(id);
}
}  // namespace

void declare_store(Job& job, Writer& writer) {
  const Task& task = job.task;
  Chain chain{job, writer, task.result().shape};
  const NodeId head = task.first().op->is_elementwise ? last_node(task) : first_node(task);
  chain.assign(head, "stored");
  for (NodeId id = head + 1; id <= last_node(task); ++id) chain.compute(id);
  chain.store(last_node(task));
  writer.define("STORE(place, stored)",
                "do { const idx element = (place); " + chain.finish(job.order) + "} while (0)");
}

void declare_load(Job& job, Writer& writer, const Dims& order) {
  const Task& task = job.task;
  const bool has_prologue = task.first().op->is_elementwise;
  const NodeId source = (has_prologue ? task.result() : task.first()).inputs[0];
  Chain chain{job, writer, task.shape(source)};
  for (NodeId id = first_node(task); has_prologue && id < last_node(task); ++id) chain.compute(id);
  const std::string value = chain.value_of(source);
  writer.define("LOAD(place)",
                "const idx element = (place); " + chain.finish(order) +
                    text("const {} loaded = {}", lane_of(task.dtype(source)), value));
}

bool has_formulas(const Task& task) {
  return std::all_of(task.nodes.begin(), task.nodes.end(), [](const Node& node) {
    return !node.op->is_elementwise || converts(node) || formula_of(node);
  });
}

bool has_room_for(const Task& task) {
  // OpenCL promises 1,024 bytes of parameters, and the first op may take some of them.
  const bool has_head = !task.first().op->is_elementwise;
  const bool is_plain = !has_head && task.result().op->is_elementwise;
  const Dims& shape =
      has_head || is_plain ? task.result().shape : task.shape(task.result().inputs[0]);
  const Extent rank = padded_rank(shape.rank() - static_cast<int>(std::ranges::count(shape, 1)));
  Extent words = (is_plain ? 8 : 60) + 2 * rank;
  for (std::size_t i = has_head ? task.first().inputs.size() : 0; i < task.operands.size(); ++i)
    words += task[i].shape.product() == 1 ? 2 : 2 + rank;
  for (const Node& node : task.nodes)
    if (node.op->is_elementwise && !converts(node)) words += formula_of(node)->coefficients;
  return task.nodes.size() == 1 || words <= (rank == max_rank && !is_plain ? 0 : 128);
}

Array as_bits(Array array) {
  const Extent size = core::size_of(array.dtype);
  array.dtype = size == 1   ? DType::u8
                : size == 2 ? DType::f16
                : size == 4 ? DType::s32
                            : DType::s64;
  return array;
}

Pass& write_copy(Writer writer, const Array& from, const Array& to) {
  writer.array("from", as_bits(from));
  writer.array("to", as_bits(to));
  const Writer::Strided both[] = {{"from_at", from.strides}, {"to_at", to.strides}};
  writer.walk(to.shape, order_of(to), both);
  return writer.each(to.shape.product(),
                     std::string{unless_failed} + "to_data[to_at(i)] = from_data[from_at(i)];");
}

void write_finite_check(Writer writer, const Array& x) {
  writer.array("x", x);
  writer.fault("NOT_FINITE", [dtype = x.dtype, shape = x.shape](Extent) {
    core::fail(Errc::not_finite, "its result {}{} holds a NaN or an infinity", dtype, shape);
  });
  writer.each(x.shape.product(), "if (!(fabs(x(i)) < INF)) NOT_FINITE(0);");
}

std::optional<Method> elementwise_method(const Task& task) {
  const auto is_elementwise = [](const Node& node) { return node.op->is_elementwise; };
  if (!std::all_of(task.nodes.begin(), task.nodes.end(), is_elementwise)) return std::nullopt;
  const Dims& shape = task.result().shape;
  const auto full = std::ranges::find(task.operands, shape, &core::Operand::shape);
  return Method{"elementwise",
                task.wanted                   ? core::memory_order(shape, *task.wanted)
                : full != task.operands.end() ? order_of(*full)
                                              : Dims::iota(shape.rank()),
                write_map};
}
}  // namespace onednnl::generated
