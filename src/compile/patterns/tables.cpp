// Keeps bytes as bytes. Whatever elementwise ops lead from one tensor of them to another, they are
// a table of 256 entries, which those very ops fill when the constants are folded.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
using ops::Recode;

bool holds_bytes(NodeCursor x) { return core::is_one_of(x.node().dtype, DType::u8, DType::s8); }

/// Elementwise nodes in their order, all of which follow from one source and from single numbers.
struct Function {
  NodeCursor source;
  std::vector<NodeCursor> nodes;

  /// The nearest source that is bytes, or the result of an op that is not elementwise.
  static std::optional<Function> ending_in(NodeCursor y);
  /// Records the nodes anew, with a vector in the source's place.
  Value operator()(const Value& x) const;
};

std::optional<Function> Function::ending_in(NodeCursor y) {
  constexpr std::size_t max_nodes = 32;
  std::map<NodeId, NodeCursor> pending{{y.id(), y}};
  std::vector<NodeCursor> nodes;
  while (nodes.size() < max_nodes) {
    const NodeCursor x = pending.extract(std::prev(pending.end())).mapped();
    if (pending.empty() && x != y && (holds_bytes(x) || !x.def().is_elementwise))
      return Function{x, {nodes.rbegin(), nodes.rend()}};
    const bool looks_up = x.node().op.is<Recode>();
    // A code that never occurs must not be divided by.
    if ((!x.def().is_elementwise && !looks_up) ||
        (x.def().divides && !core::is_floating(x.node().dtype)))
      return std::nullopt;
    nodes.push_back(x);
    for (int i = 0; i < x.input_count(); ++i) {
      if (x[i].is_variable() ? x[i].shape() != y.shape() : !looks_up && x[i].shape().product() != 1)
        return std::nullopt;
      if (x[i].is_variable()) pending[x[i].id()] = x[i];
    }
  }
  return std::nullopt;
}

Value Function::operator()(const Value& x) const {
  std::map<NodeId, Value> values{{source.id(), x}};
  for (const NodeCursor node : nodes) {
    std::vector<Value> inputs;
    for (int i = 0; i < node.input_count(); ++i)
      inputs.push_back(node[i].is_variable() ? values[node[i].id()]
                                             : ops::reshape(node[i].value(), {-1}));
    values[node.id()] = ops::apply(core::Op{node.node().op}, inputs);
  }
  return values[nodes.back().id()];
}

Value all_codes(DType dtype) {
  const int lowest = dtype == DType::s8 ? -128 : 0;
  return ops::cast(ops::arange(DType::s64, lowest, lowest + 256, 1), dtype);
}

/// A value as ops that move or pick elements make it of dequantised codes, or of a concat.
struct Moves {
  NodeCursor source;
  std::vector<NodeCursor> steps;  ///< In their order.

  explicit Moves(NodeCursor x) : source(x) {
    for (; source.node().is_view() || (source.def().picks && source.def().picks(source.node().op));
         source = source[0])
      steps.insert(steps.begin(), source);
  }

  Value operator()(Value x) const {
    for (const NodeCursor op : steps) {
      const core::SiteScope site{op.node().site};
      std::vector<Value> slots = op.slots({0});
      slots[0] = x;
      x = ops::apply(core::Op{op.node().op}, slots);
    }
    return x;
  }
};

/// Whether codes can take the place of x. A positive step keeps their order, for a max pool.
bool comes_from_codes(NodeCursor x, int depth = 0) {
  const Moves moves{x};
  if (const std::optional<Dequantized> parts = as_dequantized(moves.source))
    return parts->codes.is_variable() && parts->scale.number().value_or(0) > 0 &&
           std::isfinite(*parts->scale.number()) &&
           std::isfinite(parts->zero_point.number().value_or(NAN));
  // The parts of a concat go through the function first, which need not keep their order.
  if (!moves.source.def().joined_axis || depth == 3 ||
      !std::ranges::all_of(moves.steps, [](NodeCursor op) { return op.node().is_view(); }))
    return false;
  for (int i = 0; i < moves.source.input_count(); ++i)
    if (!comes_from_codes(moves.source[i], depth + 1)) return false;
  return true;
}

/// Nothing is looked up in a table that changes no code.
Value through(const Value& codes, const Value& table, NodeCursor any) {
  if (table.dtype() == codes.dtype()) {
    const Value same = ops::all(ops::equal(table, all_codes(codes.dtype())), {}, false);
    if (number_in(any.at(same).data()) != 0) return codes;
  }
  return looked_up(codes, table);
}

Value of_codes_behind(NodeCursor x, const Function& function) {
  const Moves moves{x};
  if (const std::optional<Dequantized> parts = as_dequantized(moves.source)) {
    const Value numbers = (ops::cast(all_codes(parts->codes.node().dtype), DType::f32) -
                           *parts->zero_point.number()) *
                          *parts->scale.number();
    return through(moves(parts->codes.value()), function(numbers), x);
  }
  std::vector<Value> parts;
  parts.reserve(moves.source.input_count());
  for (int i = 0; i < moves.source.input_count(); ++i)
    parts.push_back(of_codes_behind(moves.source[i], function));
  const core::SiteScope site{moves.source.node().site};
  return moves(ops::apply(core::Op{moves.source.node().op}, parts));
}

bool has_tables(NodeCursor y, const core::Target& target) {
  const core::Node node{.op = Recode{}, .dtype = DType::u8, .shape = y.shape(), .inputs = {0, 1}};
  const core::Task task{
      {{DType::u8, y.shape(), core::row_major(y.shape())}, {DType::u8, {256}, {1}}}, {node}};
  return !target.wants_partitions && !core::candidates(task, target).empty();
}
}  // namespace

Replacement as_table(NodeCursor y, const core::Target& target) {
  if (y.algebra().kind != Algebra::conversion || y[0].node().dtype != DType::f32) return nullptr;
  const std::optional<Function> function = Function::ending_in(y);
  if (!function || !has_tables(y, target)) return nullptr;
  const NodeCursor x = function->source;
  if (holds_bytes(x))
    return [x, f = *function] { return through(x.value(), f(all_codes(x.node().dtype)), x); };
  if (!comes_from_codes(x)) return nullptr;
  return [x, f = *function] { return of_codes_behind(x, f); };
}

std::optional<std::array<NodeCursor, 2>> as_look_up(NodeCursor y) {
  if (!y.node().op.is<Recode>()) return std::nullopt;
  return std::array{y[Recode::codes], y[Recode::table]};
}

Value looked_up(const Value& codes, const Value& table) {
  return ops::apply(Recode{}, {codes, table});
}

Replacement with_tables_joined(NodeCursor y) {
  const auto outer = as_look_up(y);
  const auto inner = outer && (*outer)[0].uses() == 1 ? as_look_up((*outer)[0]) : std::nullopt;
  if (!inner) return nullptr;
  return [first = *inner, second = (*outer)[1]] {
    return looked_up(first[0].value(), looked_up(first[1].value(), second.value()));
  };
}
}  // namespace onednnl::passes
