// Which segments are better run node by node than planned for shapes that come once.
module;
#include <atomic>

#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
/// These give the same bits by themselves as in a plan.
constexpr std::string_view exact_ops[] = {"Abs",
                                          "Add",
                                          "And",
                                          "ArgMax",
                                          "ArgMin",
                                          "Cast",
                                          "Ceil",
                                          "Clip",
                                          "Concat",
                                          "ConstantOfShape",
                                          "Div",
                                          "Equal",
                                          "Expand",
                                          "Flatten",
                                          "Floor",
                                          "Gather",
                                          "GatherElements",
                                          "GatherND",
                                          "Greater",
                                          "GreaterOrEqual",
                                          "Less",
                                          "LessOrEqual",
                                          "Max",
                                          "Min",
                                          "Mod",
                                          "Mul",
                                          "Neg",
                                          "Not",
                                          "Or",
                                          "Range",
                                          "ReduceMax",
                                          "ReduceMin",
                                          "Reshape",
                                          "Shape",
                                          "Size",
                                          "Slice",
                                          "Split",
                                          "Squeeze",
                                          "Sub",
                                          "Tile",
                                          "TopK",
                                          "Transpose",
                                          "Unsqueeze",
                                          "Where",
                                          "Xor"};

/// With more for each node, the work outweighs the planning.
constexpr Extent most_elements = 1024;
/// So many shapes get a plan at first sight, for most models have no more.
constexpr int trusted_shapes = 4;
}  // namespace

bool Bookkeeping::describes(const Run& run, const Segment& segment) {
  const Facts& facts = run.facts;
  if (run.options.checks_finite || !any_marked(segment.inputs, facts.from_host)) return false;
  double weights = 0;
  for (const Node* node : segment.nodes) {
    if (std::ranges::count(exact_ops, node->op) == 0 && any_marked(node->outputs, facts.from_data))
      return false;
    if (!node->blocks.empty()) return false;
    for_each_operand(*node, [&](Slot slot) { weights += static_cast<double>(facts.bytes[slot]); });
  }
  return weights <= static_cast<double>(4 * most_elements * std::ssize(segment.nodes));
}

struct Bookkeeping::State {
  Schedule nodes;
  std::atomic<int> trusted = 0;
  std::array<std::atomic<std::uint64_t>, 256> seen = {};  ///< Digests of shapes, by their ends.
};

Bookkeeping::Bookkeeping(Schedule nodes) : state_(std::make_unique<State>(std::move(nodes))) {}
Bookkeeping::~Bookkeeping() = default;

const Schedule* Bookkeeping::instead_of(const Segment& segment, Frame& frame) {
  core::Digest shapes;
  Extent elements = 0;
  for (const Slot input : segment.inputs) {
    const Value value = frame.get(input).value;
    if (!value.ok()) return nullptr;
    shapes.add(value.shape());
    elements += value.size();
    if (elements > most_elements * std::ssize(segment.nodes)) return nullptr;
  }
  State& state = *state_;
  if (state.seen[shapes.low % state.seen.size()].exchange(shapes.high) == shapes.high)
    return nullptr;
  if (state.trusted >= trusted_shapes) return &state.nodes;
  ++state.trusted;
  return nullptr;
}
}  // namespace onednnl::importer
