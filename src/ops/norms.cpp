// Softmax and the normalisations. A norm's node always has its weight and its bias.
module;
#include <cmath>
#include <initializer_list>
#include <span>
#include <vector>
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

Dims all_but_channels(const Value& x) { return Dims::iota(x.rank()).without(1); }
Value row_mean(const Value& x) { return reduce(Op::mean, x, {-1}, true); }

Gradients layer_norm_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  const bool centres = node.op == Op::layer_norm;
  const Value centred = centres ? x[0] - row_mean(x[0]) : x[0];
  const Value scale = unary(Op::rsqrt, row_mean(square(centred)) + node.params.alpha);
  const Value normal = centred * scale, weighted = g * x[1];
  const Value across = weighted - normal * row_mean(weighted * normal);
  if (!centres) return {across * scale, g * normal};
  return {(across - row_mean(weighted)) * scale, g * normal, g};
}

Gradients batch_norm_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  const auto spread = [&](const Value& vector) { return per_channel(vector, g.rank()); };
  const Value centred = x[0] - spread(x[3]), unit = unary(Op::rsqrt, x[4] + node.params.alpha);
  const Value total = reduce(Op::sum, g, all_but_channels(g), false);
  const Value along = reduce(Op::sum, g * centred, all_but_channels(g), false) * unit;
  const Value scale = x[1] * unit, pull = along * unit * scale;
  if (!node.params.has(core::Flag::own_statistics))
    return {g * spread(scale), along, total, total * scale * -1, pull * -0.5};
  // What would flow through the statistics is given to the input at once, in one pass.
  const Extent count = g.size() / g.shape()[1];
  return {g * spread(scale) - centred * spread(pull / count) - spread(total * scale / count), along,
          total};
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
  check(groups != 0, Errc::invalid_arguments,
        "there are 0 groups: the file did not hold their number, so set `groups`");
  check(groups > 0 && x.shape()[1] % groups == 0, Errc::invalid_arguments,
        "the channels of {} do not divide into {} groups", x, groups);
  node.params.groups = groups;
  return emit(node, {x, along(x, 1, weight, "weight", 1), along(x, 1, bias, "bias")});
}

Value decompose_softmax(const Node& node, std::span<const Value> inputs) {
  const Dims axis{node.params.axis};
  const Value shifted = inputs[0] - reduce(Op::max, inputs[0], axis, true);
  const Value weights = unary(Op::exp, shifted), total = reduce(Op::sum, weights, axis, true);
  return node.op == Op::softmax ? weights / total : shifted - unary(Op::log, total);
}

Value decompose_layer_norm(const Node& node, std::span<const Value> inputs) {
  const bool centres = node.op == Op::layer_norm;
  const Value centred = centres ? inputs[0] - row_mean(inputs[0]) : inputs[0];
  const Value scaled =
      centred * unary(Op::rsqrt, row_mean(square(centred)) + node.params.alpha) * inputs[1];
  return centres ? scaled + inputs[2] : scaled;
}

Value decompose_group_norm(const Node& node, std::span<const Value> inputs) {
  const Value& x = inputs[0];
  const Extent batch = x.shape()[0], channels = x.shape()[1], groups = node.params.groups;
  // Each channel is averaged first, which reads an image in whichever layout it has.
  const auto group_mean = [&](const Value& of) {
    const Value each =
        x.rank() > 2 ? reduce(Op::mean, of, Dims::iota(x.rank()).slice(2, x.rank()), false) : of;
    const Value grouped = reshape(each, {batch, groups, channels / groups});
    return reshape(broadcast_to(row_mean(grouped), grouped.shape()),
                   Dims{batch, channels} + Dims::filled(x.rank() - 2, 1));
  };
  const Value centred = x - group_mean(x);
  const Value scale = unary(Op::rsqrt, group_mean(square(centred)) + node.params.alpha);
  return centred * (scale * per_channel(inputs[1], x.rank())) + per_channel(inputs[2], x.rank());
}

Value batch_norm(const Value& x, const Value& mean, const Value& variance, const Value* weight,
                 const Value* bias, double eps) {
  const Node node = norm_node(Op::batch_norm, x, 2, eps);
  return emit(node, {x, along(x, 1, weight, "weight", 1), along(x, 1, bias, "bias"),
                     along(x, 1, &mean, "mean"), along(x, 1, &variance, "variance")});
}

Moments channel_moments(const Value& x) {
  check_floating(x);
  check_rank(x, 2, max_rank);
  check(x.shape().without(1).product() > 1, Errc::invalid_shape,
        "training needs more than one value for each channel, and the input is {}", x);
  const Value wide = in_working_type(x), mean = reduce(Op::mean, wide, all_but_channels(x), false);
  return {mean,
          reduce(Op::mean, square(wide - per_channel(mean, x.rank())), all_but_channels(x), false)};
}

Value moved_towards(const Value& running, const Value& moment, double factor, double momentum) {
  checked(rules::same(running.shape(), moment.shape()), running, moment);
  check(momentum >= 0 && momentum <= 1, Errc::invalid_arguments,
        "the momentum {} is not between 0 and 1", momentum);
  return cast(in_working_type(running) * (1 - momentum) + detach(moment) * (factor * momentum),
              running.dtype());
}

Value batch_norm_by(const Value& x, const Moments& moments, const Value* weight, const Value* bias,
                    double eps) {
  const Value wide = in_working_type(x);
  Node node = norm_node(Op::batch_norm, wide, 2, eps);
  node.params.flags = core::Flag::own_statistics;
  return cast(
      emit(node, {wide, in_working_type(along(x, 1, weight, "weight", 1)),
                  in_working_type(along(x, 1, bias, "bias")), moments.mean, moments.variance}),
      x.dtype());
}

Affine batch_norm_affine(std::span<const Value> inputs, double eps) {
  const auto wide = [&](int i) { return in_working_type(inputs[i]); };
  const Value scale = wide(1) / unary(Op::sqrt, wide(4) + eps);
  return {scale, wide(2) - wide(3) * scale};
}

Value decompose_batch_norm(const Node& node, std::span<const Value> inputs) {
  const auto [scale, shift] = batch_norm_affine(inputs, node.params.alpha);
  return inputs[0] * per_channel(scale, node.shape.rank()) + per_channel(shift, node.shape.rank());
}

Gradients norm_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  const auto total = [&](const Value& of) { return reduce(Op::sum, of, {node.params.axis}, true); };
  if (node.op == Op::softmax) return {y * (g - total(g * y))};
  if (node.op == Op::log_softmax) return {g - unary(Op::exp, y) * total(g)};
  return node.op == Op::batch_norm ? batch_norm_gradients(b) : layer_norm_gradients(b);
}
}  // namespace onednnl::ops
