// Finds the gradient rule of a node. The rules are written with ordinary ops, beside their
// families, so that they can be differentiated in their turn.
module;
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>
module onednnl.ops;

namespace onednnl::ops {
namespace {
Gradients custom_gradients(const Backward& b) {
  const core::CustomOp& op = *b.node.custom;
  check(op.gradient != nullptr, Errc::unimplemented,
        "the op {} has no gradient rule: give it one, or use stop_gradient", op.name);
  return op.gradient(b.inputs, b.output, b.upstream);
}

Gradients by_rule(const Backward& b) {
  const Op op = b.node.op;
  if (core::is_elementwise(op)) return elementwise_gradients(b);
  if (core::is_view(op) || op == Op::concat) return shaping_gradients(b);
  if (core::is_reduction(op) || op == Op::cumsum) return reduction_gradients(b);
  if (op >= Op::softmax && op <= Op::batch_norm) return norm_gradients(b);
  if (op >= Op::conv && op <= Op::avg_unpool) return spatial_gradients(b);
  if (op >= Op::take && op <= Op::update_slice) return indexing_gradients(b);
  if (op == Op::matmul) return matmul_gradients(b);
  if (op == Op::attention) return attention_gradients(b);
  if (op == Op::custom) return custom_gradients(b);
  fail(Errc::unimplemented, "the op {} has no gradient rule", core::name_of(op));
}
}  // namespace

bool has_gradient_by_parts(const Node& node) {
  return node.op == Op::attention_gradient || node.op == Op::group_norm ||
         node.op == Op::interpolate || node.op == Op::recurrent;
}

Gradients gradients(Backward backward) {
  const std::span<const Value> inputs = backward.inputs;
  std::vector<Value> wide;
  // A rule of many steps is computed in the working type, and rounded once.
  const Op op = backward.node.op;
  if (op < Op::matmul ? !core::is_view(op) : op == Op::attention) {
    for (const Value& input : inputs)
      wide.push_back(core::is_floating(input.dtype()) ? in_working_type(input) : input);
    backward.inputs = wide;
    backward.output = in_working_type(backward.output);
    backward.upstream = in_working_type(backward.upstream);
  }
  Gradients all = by_rule(backward);
  for (std::size_t i = 0; i < all.size(); ++i)
    if (all[i].ok()) all[i] = cast(sum_to(all[i], inputs[i].shape()), inputs[i].dtype());
  return all;
}

Value sum_to(const Value& gradient, const Dims& shape) {
  const int added = gradient.rank() - shape.rank();
  Dims axes;
  for (int axis = 0; axis < gradient.rank(); ++axis)
    if (axis < added || shape[axis - added] != gradient.shape()[axis]) axes.push_back(axis);
  return axes.rank() == 0 ? gradient : reshape(reduce(Op::sum, gradient, axes, true), shape);
}
}  // namespace onednnl::ops
