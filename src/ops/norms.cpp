// Softmax and the normalisations. A norm's node always has its weight and its bias.
module;
#include <cmath>
#include <initializer_list>
#include <span>
module onednnl.ops;

namespace onednnl::ops {
namespace {
Node norm_node(Op op, const Value& x, int least_rank, double eps) {
  check_floating(x);
  check_rank(x, least_rank, max_rank);
  check(eps >= 0 && std::isfinite(eps), Errc::invalid_arguments,
        "eps {} is not a finite number of 0 or more", eps);
  return {.op = op, .dtype = x.dtype(), .shape = x.shape(), .params = {.alpha = eps}};
}

/// A vector over an axis of `x` (-1 or 1): the given one, or else one of `fill`.
Value along(const Value& x, int axis, const Value* vector, const char* role, double fill = 0) {
  const Extent length = x.shape()[axis];
  if (!vector) return filled_like(x, x.dtype(), {length}, fill);
  if (vector->rank() == 1)
    check(vector->shape()[0] == length, Errc::invalid_shape, "the {} axis of {} is not the {}'s {}",
          axis == 1 ? "channel" : "last", x, role, vector->shape()[0]);
  check_parameter(vector, x, length, role);
  return *vector;
}
}  // namespace

Value softmax(Op op, const Value& x, int axis) {
  check_floating(x);
  return emit({.op = op,
               .dtype = x.dtype(),
               .shape = x.shape(),
               .params = {.axis = checked_axis(axis, x.rank())}},
              {x});
}

Value layer_norm(const Value& x, const Value* weight, const Value* bias, double eps) {
  const Node node = norm_node(Op::layer_norm, x, 1, eps);
  return emit(node, {x, along(x, -1, weight, "weight", 1), along(x, -1, bias, "bias")});
}

Value rms_norm(const Value& x, const Value* weight, double eps) {
  const Node node = norm_node(Op::rms_norm, x, 1, eps);
  return emit(node, {x, along(x, -1, weight, "weight", 1)});
}

Value group_norm(const Value& x, Extent groups, const Value* weight, const Value* bias,
                 double eps) {
  Node node = norm_node(Op::group_norm, x, 2, eps);
  check(groups > 0 && x.shape()[1] % groups == 0, Errc::invalid_arguments,
        "the channels of {} do not divide into {} groups", x, groups);
  node.params.groups = groups;
  return emit(node, {x, along(x, 1, weight, "weight", 1), along(x, 1, bias, "bias")});
}

Value decompose_group_norm(const Node& node, std::span<const Value> inputs) {
  const Value& x = inputs[0];
  const Value rows = reshape(x, {x.shape()[0] * node.params.groups, -1});
  const Value normal = reshape(layer_norm(rows, nullptr, nullptr, node.params.alpha), x.shape());
  return normal * per_channel(inputs[1], x.rank()) + per_channel(inputs[2], x.rank());
}

Value batch_norm(const Value& x, const Value& mean, const Value& variance, const Value* weight,
                 const Value* bias, double eps) {
  const Node node = norm_node(Op::batch_norm, x, 2, eps);
  return emit(node, {x, along(x, 1, weight, "weight", 1), along(x, 1, bias, "bias"),
                     along(x, 1, &mean, "mean"), along(x, 1, &variance, "variance")});
}

Affine batch_norm_affine(std::span<const Value> inputs, double eps) {
  const auto wide = [&](int i) { return cast(inputs[i], DType::f32); };
  const Value scale = wide(1) / unary(Op::sqrt, wide(4) + eps);
  return {scale, wide(2) - wide(3) * scale};
}

Value decompose_batch_norm(const Node& node, std::span<const Value> inputs) {
  const auto [scale, shift] = batch_norm_affine(inputs, node.params.alpha);
  return inputs[0] * per_channel(scale, node.shape.rank()) + per_channel(shift, node.shape.rank());
}
}  // namespace onednnl::ops
