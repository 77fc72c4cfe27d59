// Draws valid calls, breaks each in a way that makes it invalid, and checks that the library
// answers with an error, eager and compiled. Usage: invalid_calls [COUNT [FIRST_SEED]]
#include <climits>
#include <iostream>
#include <sstream>

#include "harness/program.hpp"

using namespace reference;

namespace {
/// Whether the call could be broken in this way.
using Breaker = std::function<bool(Draw&, Call&)>;

struct Mistake {
  const char* name;
  const char* ops;  ///< Their names, or nothing for all.
  Breaker apply;
  bool is_too_large = false;
};

constexpr Extent too_many = (Extent{1} << 48) + 1;

bool is_tensor(const Array& array) { return array.form == Array::Form::tensor; }

/// Gives an array another shape, all filled with ones.
bool resize(Array& array, const Shape& shape) {
  array = {array.type, shape, std::vector<Number>(size_of(shape) > 0 ? 1 : 0, 1)};
  return true;
}

bool retype(Array& array, Type type) {
  array.type = type;
  array.values.assign(array.values.size(), 1);
  return true;
}

Extent enormous(Draw& draw) {
  return draw.pick<Extent>(
      {too_many, INT64_MAX, INT64_MAX - 1, Extent{1} << 62, draw.between(too_many, INT64_MAX)});
}

Extent below(Draw& draw, Extent least) {
  return draw.pick<Extent>(
      {least - 1, least - 2, INT64_MIN, INT_MIN, least - draw.between(1, INT64_MAX / 2)});
}

Extent bad_axis(Draw& draw, Extent rank) {
  return draw.pick<Extent>({rank, -rank - 1, rank + 12, INT_MAX, INT_MIN});
}

/// Replaces one number of an option.
bool put(Draw& draw, Call& call, const std::string& option, Real value) {
  if (!call.options.has(option)) return false;
  std::vector<Real>& list = call.options.lists[option];
  if (!list.empty()) list[draw.between(0, std::ssize(list) - 1)] = value;
  return !list.empty();
}

Breaker outside(const char* option, Extent least, bool bounded_above = true) {
  return [=](Draw& draw, Call& call) {
    return put(draw, call, option,
               bounded_above && draw.chance(0.5) ? enormous(draw) : below(draw, least));
  };
}

/// Lengthens an axis of one of some inputs, which then fits the others no more.
Breaker longer(Extent first, Extent last, Extent axis) {
  return [=](Draw& draw, Call& call) {
    Array& input = call.inputs[draw.between(first, std::min(last, std::ssize(call.inputs) - 1))];
    if (!is_tensor(input) || input.rank() < std::max(axis + 1, -axis)) return false;
    return resize(input, with(input.shape, axis, input.extent(axis) + draw.pick({1, 2, 100})));
  };
}

Breaker other_rank(Extent first, Extent last) {
  return [=](Draw& draw, Call& call) {
    Array& input = call.inputs[draw.between(first, std::min(last, std::ssize(call.inputs) - 1))];
    if (!is_tensor(input) || input.rank() == 12) return false;
    return resize(input, input.rank() > 0 && draw.chance(0.5) ? part(input.shape, 1, input.rank())
                                                              : Shape{1} + input.shape);
  };
}

/// Gives one of some inputs another type than the input `like`.
Breaker other_type(Extent first, Extent last, Extent like = 0) {
  return [=](Draw& draw, Call& call) {
    Array& input = call.inputs[draw.between(first, std::min(last, std::ssize(call.inputs) - 1))];
    const auto type = static_cast<Type>(draw.between(0, type_count - 1));
    return is_tensor(input) && is_tensor(call.inputs[like]) && type != input.type &&
           retype(input, type);
  };
}

Breaker bad_index(std::size_t input, Extent slack) {
  return [=](Draw& draw, Call& call) {
    Array& indices = call.inputs[input];
    if (!indices.present()) return false;
    const Extent limit =
        call.op == "attention" ? call.inputs[1].extent(-2) : call.x().shape[call.axis()];
    indices.values[draw.between(0, std::ssize(indices.values) - 1)] =
        draw.pick<Real>({-1, Real(limit + slack), lowest(indices.type), highest(indices.type)});
    return true;
  };
}

/// Makes the two inputs a column and a row of this length.
Breaker outer_product(Extent length) {
  return [=](Draw&, Call& call) {
    return resize(call.inputs[0], {length, 1}) && resize(call.inputs[1], {1, length});
  };
}

#define BINARY                                                                                     \
  "add subtract multiply divide floor_divide remainder pow atan2 maximum minimum equal not_equal " \
  "less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor "
#define REDUCTIONS \
  "sum prod mean max min any all variance stddev l1_norm l2_norm logsumexp argmax argmin "
#define NORMS "layer_norm rms_norm group_norm batch_norm "
#define CONVS "conv conv_transpose "
#define POOLS "max_pool avg_pool "
#define RESIZES "adaptive_max_pool adaptive_avg_pool interpolate_nearest interpolate_linear "
#define RECURRENT "lstm gru augru "
#define LOSSES "binary_cross_entropy mse_loss l1_loss huber_loss "
#define INDEXED "gather scatter scatter_add "

const Mistake mistakes[] = {
    {"a type that the op does not take", "", [](Draw& draw, Call& call) {
       const Type old = call.x().type, type = static_cast<Type>(draw.between(0, type_count - 1));
       for (Array& input : call.inputs)
         if (input.type == old) retype(input, type);
       // Below the typed API, conv takes s64, for the long sums of ONNX's ConvInteger.
       return !is_of(find_op(call.op).kind, type) && (call.op != "conv" || type != Type::s64);
     }},
    {"a rank that the op does not take", "", [](Draw& draw, Call& call) {
       const Extent rank = draw.between(0, 12);
       const Op& op = find_op(call.op);
       return (rank < op.least_rank || rank > op.most_rank) && resize(call.inputs[0], Shape(rank, 1));
     }},
    {"mixed types", BINARY NORMS CONVS RECURRENT LOSSES "matmul linear prelu clamp", other_type(1, 9)},
    {"mixed types", "attention", other_type(1, 2)},
    {"mixed types", "concat stack", [](Draw& draw, Call& call) { return call.inputs.size() > 1 && other_type(1, 9)(draw, call); }},
    {"mixed types", "update_slice", other_type(1, 1)},
    {"mixed types", "scatter scatter_add", other_type(2, 2)},
    {"mixed types", "where", other_type(2, 2, 1)},
    {"a condition that is not boolean", "where", other_type(0, 0)},
    {"indices that are not integers", INDEXED "take", [](Draw& draw, Call& call) { return retype(call.inputs[1], draw.pick({Type::f32, Type::u8, Type::boolean})); }},
    {"a number beyond the type", BINARY "clamp", [](Draw& draw, Call& call) {
       const Type type = call.x().type;
       call.inputs[1] = {Type::s64, {}, {draw.pick({lowest(type) - 1, highest(type) + 1})}, Array::Form::number};
       return is_tensor(call.x()) && !is_floating(type) && type != Type::s64;
     }},

    {"an axis out of range", "", [](Draw& draw, Call& call) {
       const bool adds = call.op == "stack" || call.op == "unsqueeze";
       return put(draw, call, draw.pick({"axis", "axes", "other", "last"}), bad_axis(draw, call.x().rank() + (adds ? 1 : 0)));
     }},
    {"an axis named twice", REDUCTIONS "transpose", [](Draw&, Call& call) {
       std::vector<Real>& axes = call.options.lists["axes"];
       if (axes.size() > 1) axes[1] = axes[0];
       return axes.size() > 1;
     }},
    {"no extreme value", "max min argmax argmin", [](Draw&, Call& call) { return call.x().rank() > 0 && resize(call.inputs[0], Shape(call.x().rank(), 0)); }},
    {"extents that do not broadcast", BINARY "where clamp quantize dequantize", [](Draw& draw, Call& call) {
       const Extent length = draw.between(2, 40);
       return resize(call.inputs[0], {3, length}) && resize(call.inputs[1], draw.pick<Shape>({{length + 1}, {2, 1}, {0}}));
     }},
    {"inner extents that differ", "matmul linear attention", longer(0, 0, -1)},
    {"a parameter of another length", NORMS RECURRENT, longer(1, 9, 0)},
    {"a parameter of another length", RECURRENT, longer(1, 9, -1)},
    {"a parameter of another length", CONVS "linear", longer(2, 2, 0)},
    {"a slope of another length", "prelu", [](Draw&, Call& call) { return resize(call.inputs[1], {size_of(call.x().shape) + 2}); }},
    {"channels that differ", CONVS, longer(0, 0, 1)},
    {"a target of another length", LOSSES "cross_entropy rotary", longer(1, 1, 0)},
    {"more values than keys", "attention", longer(2, 2, -2)},
    {"a mask of another length", "attention", [](Draw&, Call& call) { return resize(call.inputs[3], {call.inputs[1].extent(-2) + 2}); }},
    {"an operand of another rank", NORMS CONVS RECURRENT INDEXED "linear update_slice prelu", other_rank(1, 9)},
    {"an operand of another rank", "attention", other_rank(1, 2)},
    {"parts of different shapes", "concat stack", [](Draw& draw, Call& call) {
       Array other = call.x();
       const Extent axis = draw.between(0, 11);
       if (axis >= other.rank() || (call.op == "concat" && axis == call.axis())) return false;
       resize(other, with(other.shape, axis, other.shape[axis] + 1));
       return call.add(other), true;
     }},
    {"an update longer than its target", "update_slice", [](Draw&, Call& call) {
       return resize(call.inputs[1], with(call.x().shape, call.axis(), call.x().shape[call.axis()] + 1));
     }},
    {"more indices than sources", "scatter scatter_add", [](Draw&, Call& call) { return resize(call.inputs[2], with(call.inputs[2].shape, -1, 0)); }},
    {"an empty image", CONVS POOLS RESIZES, [](Draw&, Call& call) { return resize(call.inputs[0], with(call.x().shape, -1, 0)); }},
    {"a window larger than the image", "conv", [](Draw&, Call& call) { return resize(call.inputs[1], with(call.inputs[1].shape, -1, call.x().extent(-1) + 9)); }},
    {"an axis that is not of extent 1", "squeeze", [](Draw&, Call& call) { return resize(call.inputs[0], with(call.x().shape, call.axis(), 2)); }},

    {"a stride out of range", CONVS POOLS, outside("stride", 1)},
    {"a dilation out of range", CONVS POOLS, outside("dilation", 1)},
    {"padding out of range", CONVS POOLS, outside("padding", 0)},
    {"padding out of range", CONVS POOLS, outside("padding_end", 0)},
    {"padding out of range", "conv_transpose", outside("output_padding", 0)},
    {"padding of more than half the window", POOLS, [](Draw& draw, Call& call) { return put(draw, call, "padding", 3); }},
    {"a window out of range", POOLS, outside("window", 1)},
    {"a size out of range", RESIZES, outside("size", 1)},
    {"an option for other axes", CONVS POOLS RESIZES, [](Draw& draw, Call& call) {
       const char* option = draw.pick({"stride", "dilation", "window", "size"});
       if (!call.options.has(option)) return false;
       return call.options.set(option, Shape(call.x().rank() == 4 ? 3 : 2, 1)), true;
     }},
    {"corners without the linear mode", "interpolate_nearest", [](Draw&, Call& call) { return call.options.set("align_corners", 1), true; }},
    {"groups out of range", CONVS "group_norm", outside("groups", 1)},
    {"an epsilon out of range", NORMS, [](Draw& draw, Call& call) { return put(draw, call, "eps", draw.pick({-1e-5, not_a_number, infinity})); }},
    {"a beta that is not positive", "softplus", [](Draw& draw, Call& call) { return put(draw, call, "alpha", draw.pick({0.0, -1.0, not_a_number})); }},
    {"an extent out of range", "reshape broadcast_to", outside("shape", -1)},
    {"another number of elements", "reshape", [](Draw&, Call& call) { return call.options.set("shape", Shape{size_of(call.x().shape) + 1}), true; }},
    {"a count out of range", "tile", outside("repeats", 0)},
    {"a count out of range", "argsort", outside("count", 0)},
    {"a count that does not divide", "chunk", [](Draw& draw, Call& call) { return put(draw, call, "count", draw.pick({0, -1, INT_MIN, INT_MAX})); }},
    {"a size out of range", "split", outside("sizes", 0)},
    {"a step that is not positive", "slice", outside("step", 1, false)},
    {"an index out of range", "select", outside("index", -100)},
    {"padding out of range", "pad", outside("before", -100)},
    {"padding out of range", "pad", outside("after", -100)},
    {"a mode that is no enumerator", "pad", [](Draw& draw, Call& call) { return put(draw, call, "mode", draw.pick({-1, 4, 99})); }},

    {"an index out of range", INDEXED "take", bad_index(1, 0)},
    {"a position out of range", "update_slice", bad_index(2, 1)},
    {"a key length out of range", "attention", bad_index(4, 1)},
    {"an integer division by zero", "floor_divide remainder", [](Draw& draw, Call& call) {
       std::vector<Number>& divisors = call.inputs[1].values;
       divisors[draw.between(0, std::ssize(divisors) - 1)] = 0;
       return !is_floating(call.x().type);
     }},

    {"a product of extents that overflows", "reshape broadcast_to", [](Draw& draw, Call& call) {
       return call.options.set("shape", Shape(draw.between(2, 12), Extent{1} << draw.between(25, 48))), true;
     }},
    {"a result with too many elements", BINARY "matmul", outer_product(Extent{1} << 32), true},
    {"a result with too many elements", "concat stack", [](Draw&, Call& call) {
       resize(call.inputs[0], Shape(1, Extent{1} << 48));
       call.inputs.assign(2, Array{call.x()});
       return call.options.set("axis", 0), true;
     }, true},
    {"a result too large to hold", BINARY "matmul", outer_product(1 << 14), true},
    {"a result too large to hold", RESIZES, [](Draw& draw, Call& call) {
       call.options.set("size", Shape(call.x().rank() - 2, 1 << draw.between(16, 24)));
       return call.x().rank() > 3;
     }, true},
    {"a result too large to hold", CONVS, [](Draw& draw, Call& call) {
       call.options.set(call.op == "conv" ? "padding" : "stride", Shape(call.x().rank() - 2, 1 << draw.between(18, 24)));
       return call.x().rank() > 3 && std::ranges::min(part(call.x().shape, 2, call.x().rank())) > 1;
     }, true},
    {"a result too large to hold", "pad", [](Draw& draw, Call& call) { return put(draw, call, "after", Extent{1} << draw.between(31, 48)); }, true},
    {"a result too large to hold", "tile", [](Draw& draw, Call& call) { return put(draw, call, "repeats", Extent{1} << draw.between(31, 48)); }, true},
    {"a result too large to hold", CONVS POOLS NORMS "linear softmax cumsum exp", [](Draw& draw, Call& call) {
       return call.x().rank() > 1 && resize(call.inputs[0], with(call.x().shape, 0, Extent{1} << draw.between(30, 37)));
     }, true}};

std::vector<const Op*> ops_of(const Mistake& mistake) {
  std::vector<const Op*> ops;
  std::istringstream names{mistake.ops};
  for (std::string name; names >> name;) ops.push_back(&find_op(name));
  if (ops.empty())
    for (const Op& op : all_ops()) ops.push_back(&op);
  return ops;
}

Call draw_invalid(Draw& draw, const Mistake& mistake, const std::vector<const Op*>& ops) {
  for (int attempt = 0; attempt < 10000; ++attempt) {
    const Op& op = *draw.pick(ops);
    const auto type = static_cast<Type>(draw.chance(0.5) ? 0 : draw.between(0, type_count - 1));
    if (!is_of(op.kind, type)) continue;
    Call call = draw_call(draw, op, type);
    if (mistake.apply(draw, call)) return call;
  }
  throw std::logic_error{std::string{"no call can have "} + mistake.name};
}

/// Nothing if the library refused the call as it should.
std::string fault(const harness::Outcome& outcome, const Mistake& mistake) {
  if (outcome.code.empty()) return "no error";
  const bool names_the_mistake =
      outcome.code == "invalid arguments" || outcome.code == "invalid data type" ||
      outcome.code == "invalid shape" || outcome.code.ends_with("out of range");
  return names_the_mistake || (mistake.is_too_large &&
                               (outcome.code == "out of memory" || outcome.code == "unimplemented"))
             ? ""
             : outcome.code + ": " + outcome.error;
}
}  // namespace

int main(int argc, char** argv) {
  const std::uint64_t count = argc > 1 ? std::stoull(argv[1]) : 100000,
                      first = argc > 2 ? std::stoull(argv[2]) : 0;
  std::vector<std::vector<const Op*>> ops;
  for (const Mistake& mistake : mistakes) ops.push_back(ops_of(mistake));
  int failures = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    Draw draw{seed, {.size = Style::Size::tiny}};
    const std::size_t which = seed % std::size(mistakes);
    const auto program = harness::Program::of(draw_invalid(draw, mistakes[which], ops[which]), {});
    for (const harness::Way& way : {harness::ways[0], harness::ways[draw.between(1, 4)]}) {
      const std::string problem = fault(harness::run(program, way, {draw.bits()}), mistakes[which]);
      if (problem.empty()) continue;
      std::cout << "seed " << seed << ", " << mistakes[which].name << ", " << way.name << ": "
                << problem << '\n'
                << program.text() << std::flush;
      ++failures;
    }
  }
  std::cout << count << " invalid calls, each eager and compiled: " << failures << " failures\n";
  return failures > 0;
}
