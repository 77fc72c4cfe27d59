// Where every op ends: its node is inferred, and then recorded or run. Also what every op's
// decomposition and gradient have in common.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
bool is_absent(const Value& slot) { return slot.is_empty(); }

void infer_outputs(Node& node, std::span<const Value> inputs) {
  if (!inputs.empty()) {
    node.dtype = inputs[0].dtype();
    node.shape = inputs[0].shape();
  }
  if (node.op->infer) node.op->infer(node, {node.given, inputs});
}

Outputs emit_decoded(const Node& node, std::span<const Value> inputs) {
  std::vector<Value> plain;
  for (const Value& input : inputs) plain.push_back(core::decoded(input));
  return emit(node, plain);
}
}  // namespace

Node infer(const Op& op, std::vector<Value>& slots) {
  Node node{.op = op};
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (!is_absent(slots[i])) node.given.add(i);
  std::erase_if(slots, is_absent);
  infer_outputs(node, slots);
  return node;
}

Outputs apply_all(const Op& op, std::span<const Value> slots) {
  if (std::any_of(slots.begin(), slots.end(), is_absent)) {
    std::vector<Value> inputs{slots.begin(), slots.end()};
    const Node node = infer(op, inputs);
    return emit(node, inputs);
  }
  Node node{.op = op};
  for (std::size_t i = 0; i < slots.size(); ++i) node.given.add(i);
  infer_outputs(node, slots);
  return emit(node, slots);
}

Outputs emit(const Node& node, std::span<const Value> inputs) {
  core::check_shape(node.shape);
  if (core::Graph* graph = core::Recording::graph_for(inputs)) return graph->record(node, inputs);
  for (const Value& input : inputs)
    if (input.buffer()->encoding && !node.is_view()) [[unlikely]]
      return emit_decoded(node, inputs);
  if (std::optional<Outputs> results = core::run_eagerly(node, inputs)) return std::move(*results);
  return decompose(node, inputs);
}

Outputs decompose(const Node& node, std::span<const Value> inputs) {
  const DType dtype = inputs[0].dtype();
  const DType wide = core::is_floating(dtype) ? core::working_type(dtype) : DType::s64;
  if (node.op->widened_inputs > 0 && dtype != wide)
    return widened(node, {node.given, inputs}, wide);
  if (!node.op->decompose || dtype == DType::s64) fail_without_kernel(node, inputs[0]);
  return node.op->decompose(node, {node.given, inputs});
}

Outputs widened(const Node& node, const Inputs& inputs, DType wide) {
  const DType narrow = inputs[0].dtype();
  std::vector<Value> slots = inputs.by_slot();
  for (int i = 0; i < std::ssize(slots) && i < node.op->widened_inputs; ++i)
    if (!is_absent(slots[i]) && (core::is_floating(wide) ? core::is_floating(slots[i].dtype())
                                                         : slots[i].dtype() == narrow))
      slots[i] = cast(slots[i], wide);
  Outputs outputs = apply_all(node.op, slots);
  outputs.first = cast(outputs.first, node.dtype);
  for (std::size_t i = 0; i < outputs.rest.size(); ++i)
    outputs.rest[i] = cast(outputs.rest[i], node.extra_outputs[i].dtype);
  return outputs;
}

void fail_without_kernel(const Node& node, const Value& x) {
  fail(Errc::unimplemented, "no kernel runs {} on {}", node.op->name, x);
}

Value sum_of_halves(const Node& node, const Value& x, Extent terms, Extent count,
                    core::FunctionRef<Value(Extent, Extent)> part) {
  if (terms < 1024) fail_without_kernel(node, x);
  const Value first = part(0, count / 2);
  return first + part(count / 2, count);
}

Value in_working_type(const Value& x) { return cast(x, core::working_type(x.dtype())); }

std::vector<Value> gradients(Backward backward) {
  const Node& node = backward.node;
  check(node.op->gradient != nullptr, Errc::unimplemented, "the op {} has no gradient rule",
        node.op->name);
  const std::span<const Value> inputs = backward.inputs.all();
  std::vector<Value> wide;
  if (node.op->has_wide_gradient) {
    for (const Value& input : inputs)
      wide.push_back(core::is_floating(input.dtype()) ? in_working_type(input) : input);
    backward.inputs = {node.given, wide};
    backward.output = in_working_type(backward.output);
    backward.upstream = in_working_type(backward.upstream);
  }
  const Gradients by_slot = node.op->gradient(backward);
  std::vector<Value> parts(inputs.size());
  for (std::size_t i = 0; i < inputs.size() && node.given.index_at(i) < by_slot.size(); ++i) {
    const Value& part = by_slot[node.given.index_at(i)];
    parts[i] = part.ok() ? cast(sum_to(part, inputs[i].shape()), inputs[i].dtype()) : part;
  }
  return parts;
}

Value sum_to(const Value& gradient, const Dims& shape) {
  const int added = gradient.rank() - shape.rank();
  Dims axes;
  for (int axis = 0; axis < gradient.rank(); ++axis)
    if (axis < added || shape[axis - added] != gradient.shape()[axis]) axes.push_back(axis);
  return axes.rank() == 0 ? gradient : reshape(reduce(Reducer::sum, gradient, axes, true), shape);
}
}  // namespace onednnl::ops
