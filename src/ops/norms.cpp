// Softmax and the normalisations. A weight or a bias that is not given is filled in.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
void check_norm(const Value& x, int least_rank, double eps) {
  check_floating(x);
  check_rank(x, least_rank, max_rank);
  check(eps >= 0 && std::isfinite(eps), Errc::invalid_arguments,
        "eps {} is not a finite number of 0 or more", eps);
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
Value row_mean(const Value& x) { return reduce(Reducer::mean, x, {-1}, true); }

Value softmax_along(const Value& x, int axis, bool logarithm) {
  check_floating(x);
  return apply(Softmax{checked_axis(axis, x.rank()), logarithm}, {x});
}

/// The input of a row norm, centred if it is to be, and the factor that normalises that.
std::pair<Value, Value> row_statistics(const Node& node, const Inputs& in) {
  const auto& op = node.op.as<RowNorm>();
  const Value& x = in[RowNorm::x];
  const Value centred = op.centres ? x - row_mean(x) : x;
  return {centred, rsqrt(row_mean(square(centred)) + op.eps)};
}

Gradients row_norm_gradients(const Backward& b) {
  const auto& [node, in, out, g] = b;
  const auto [centred, scale] = row_statistics(node, in);
  const Value normal = centred * scale, weighted = g * in[RowNorm::weight];
  const Value across = weighted - normal * row_mean(weighted * normal);
  if (!node.op.as<RowNorm>().centres) return {across * scale, g * normal};
  return {(across - row_mean(weighted)) * scale, g * normal, g};
}

Gradients batch_norm_gradients(const Backward& b) {
  const auto& [node, in, out, g] = b;
  const auto& op = node.op.as<BatchNorm>();
  const auto spread = [&](const Value& vector) { return per_channel(vector, b.upstream.rank()); };
  const Value centred = in[BatchNorm::x] - spread(in[BatchNorm::mean]);
  const Value unit = rsqrt(in[BatchNorm::variance] + op.eps);
  const Value total = reduce(Reducer::sum, g, all_but_channels(g), false);
  const Value along = reduce(Reducer::sum, g * centred, all_but_channels(g), false) * unit;
  const Value scale = in[BatchNorm::weight] * unit, pull = along * unit * scale;
  if (!op.has_own_statistics)
    return {g * spread(scale), along, total, total * scale * -1, pull * -0.5};
  // What would flow through the statistics is given to the input at once, in one pass.
  const Extent count = g.size() / g.shape()[1];
  return {g * spread(scale) - centred * spread(pull / count) - spread(total * scale / count), along,
          total};
}

core::ChannelAffine batch_norm_affine(const Op& op, const Inputs& in) {
  const auto wide = [&](int input) { return in_working_type(in[input]); };
  const Value scale =
      wide(BatchNorm::weight) / sqrt(wide(BatchNorm::variance) + op.as<BatchNorm>().eps);
  return {scale, wide(BatchNorm::bias) - wide(BatchNorm::mean) * scale};
}

Outputs decompose_group_norm(const Node& node, const Inputs& in) {
  const Value& x = in[GroupNorm::x];
  const Extent batch = x.shape()[0], channels = x.shape()[1],
               groups = node.op.as<GroupNorm>().groups;
  // Each channel is averaged first, which reads an image in whichever layout it has.
  const auto group_mean = [&](const Value& of) {
    const Value each =
        x.rank() > 2 ? reduce(Reducer::mean, of, Dims::iota(x.rank()).slice(2, x.rank()), false)
                     : of;
    const Value grouped = reshape(each, {batch, groups, channels / groups});
    return reshape(broadcast_to(row_mean(grouped), grouped.shape()),
                   Dims{batch, channels} + Dims::filled(x.rank() - 2, 1));
  };
  const Value centred = x - group_mean(x);
  const Value scale = rsqrt(group_mean(square(centred)) + node.op.as<GroupNorm>().eps);
  return centred * (scale * per_channel(in[GroupNorm::weight], x.rank())) +
         per_channel(in[GroupNorm::bias], x.rank());
}

/// PyTorch exports a group norm as the instance norm of a reshape, which has a channel for each
/// group. That would copy an image whose channels are innermost.
Value group_norm_before_reshape(const Node& node, const Inputs& in, bool is_final) {
  const Value& x = in[GroupNorm::x];
  const auto [eps, groups] = node.op.as<GroupNorm>();
  const Node& view = (*x.graph())[x.node()];
  if (!is_final || !view.is_view() || groups != x.shape()[1] || x.size() == 0) return {};
  const Value image{x.graph(), view.inputs[0]};
  const Dims shape = image.shape();
  const std::optional<core::Layout> layout =
      core::view_layout(view, {shape, core::row_major(shape)});
  if (image.size() != x.size() || !layout || !layout->is_row_major() || shape.rank() < 3 ||
      shape[0] != x.shape()[0] || shape[1] % groups != 0)
    return {};
  const auto repeated = [&](int input) {
    return reshape(broadcast_to(unsqueeze(in[input], 1), {groups, shape[1] / groups}), {shape[1]});
  };
  const Value weight = repeated(GroupNorm::weight), bias = repeated(GroupNorm::bias);
  return reshape(group_norm(image, groups, &weight, &bias, eps), x.shape());
}
}  // namespace

constinit const OpDef Softmax::def{
    .name = "softmax",
    .gradient = [](const Backward& b) -> Gradients {
      const auto& [node, in, out, g] = b;
      const auto& op = node.op.as<Softmax>();
      if (op.logarithm) return {g - exp(out) * reduce(Reducer::sum, g, {op.axis}, true)};
      return {out * (g - reduce(Reducer::sum, g * out, {op.axis}, true))};
    },
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const auto& op = node.op.as<Softmax>();
      const Value shifted = in[0] - reduce(Reducer::max, in[0], {op.axis}, true);
      const Value weights = exp(shifted), total = reduce(Reducer::sum, weights, {op.axis}, true);
      return op.logarithm ? shifted - log(total) : weights / total;
    },
    .has_wide_gradient = true};

constinit const OpDef RowNorm::def{
    .name = "layer_norm or rms_norm",
    .gradient = row_norm_gradients,
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const auto [centred, scale] = row_statistics(node, in);
      const Value scaled = centred * scale * in[weight];
      return in.has(bias) ? scaled + in[bias] : scaled;
    },
    .row_affine = core::RowAffine{{weight}, bias},
    .has_wide_gradient = true,
};

constinit const OpDef BatchNorm::def{
    .name = "batch_norm",
    .gradient = batch_norm_gradients,
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const auto [scale, shift] = batch_norm_affine(node.op, in);
      return in[x] * per_channel(scale, node.shape.rank()) + per_channel(shift, node.shape.rank());
    },
    .channel_affine = batch_norm_affine,
    .has_wide_gradient = true};

constinit const OpDef GroupNorm::def{.name = "group_norm",
                                     .decompose = decompose_group_norm,
                                     .simplify = group_norm_before_reshape,
                                     .has_gradient_by_parts = true};

Value softmax(const Value& x, int axis) { return softmax_along(x, axis, false); }
Value log_softmax(const Value& x, int axis) { return softmax_along(x, axis, true); }

Value layer_norm(const Value& x, const Value* weight, const Value* bias, double eps) {
  check_norm(x, 1, eps);
  return apply(RowNorm{eps, true},
               {x, along(x, -1, weight, "weight", 1), along(x, -1, bias, "bias")});
}

Value rms_norm(const Value& x, const Value* weight, double eps) {
  check_norm(x, 1, eps);
  return apply(RowNorm{eps, false}, {x, along(x, -1, weight, "weight", 1)});
}

Value group_norm(const Value& x, Extent groups, const Value* weight, const Value* bias,
                 double eps) {
  check_norm(x, 2, eps);
  check(groups != 0, Errc::invalid_arguments,
        "there are 0 groups: the file did not hold their number, so set `groups`");
  check(groups > 0 && x.shape()[1] % groups == 0, Errc::invalid_arguments,
        "the channels of {} do not divide into {} groups", x, groups);
  return apply(GroupNorm{eps, groups},
               {x, along(x, 1, weight, "weight", 1), along(x, 1, bias, "bias")});
}

Value batch_norm(const Value& x, const Value& mean, const Value& variance, const Value* weight,
                 const Value* bias, double eps) {
  check_norm(x, 2, eps);
  return apply(BatchNorm{eps, false},
               {x, along(x, 1, weight, "weight", 1), along(x, 1, bias, "bias"),
                along(x, 1, &mean, "mean"), along(x, 1, &variance, "variance")});
}

Moments channel_moments(const Value& x) {
  check_floating(x);
  check_rank(x, 2, max_rank);
  check(x.shape().without(1).product() > 1, Errc::invalid_shape,
        "training needs more than one value for each channel, and the input is {}", x);
  const Value wide = in_working_type(x),
              mean = reduce(Reducer::mean, wide, all_but_channels(x), false);
  return {mean, reduce(Reducer::mean, square(wide - per_channel(mean, x.rank())),
                       all_but_channels(x), false)};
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
  check_norm(wide, 2, eps);
  return cast(apply(BatchNorm{eps, true},
                    {wide, in_working_type(along(x, 1, weight, "weight", 1)),
                     in_working_type(along(x, 1, bias, "bias")), moments.mean, moments.variance}),
              x.dtype());
}

}  // namespace onednnl::ops
