// Pools and interpolation.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
Dims resized(const Value& x, const Spatial& size) {
  check_image(x);
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank() - 2; ++axis)
    shape[axis + 2] = spatial_option(size, x, axis, 1, "size");
  core::check_shape(shape);
  return shape;
}

std::array<Extent, 3> spatial_size(const Dims& shape) {
  std::array<Extent, 3> size{};
  std::copy(shape.begin() + 2, shape.end(), size.begin());
  return size;
}

void set_spatial_size(Node& node, const std::array<Extent, 3>& size) {
  for (int axis = 2; axis < node.shape.rank(); ++axis) node.shape[axis] = size[axis - 2];
}

Value apply_pool(const Pool& op, const Value& x) {
  if (op.averages) check_floating(x);
  check_numeric(x);
  return apply(op, {x});
}

Value pool(bool averages, const Value& x, const PoolOptions& options) {
  check_image(x);
  Pool op;
  op.averages = averages;
  op.counts_padding = averages && options.count_include_pad;
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const core::Window window =
        window_of(options, options.stride.value_or(options.window),
                  spatial_option(options.window, x, axis, 1, "window"), x, axis);
    check(std::max(window.before, window.after) <= window.size / 2, Errc::invalid_arguments,
          "the padding {} is more than half the window {}", std::max(window.before, window.after),
          window.size);
    op.size[axis] = checked_places(x, axis, window, options.ceil_mode);
    op.windows[axis] = window;
  }
  return apply_pool(op, x);
}

Value adaptive_pool(bool averages, const Value& x, const Dims& shape) {
  return apply_pool({averages, true, false, {}, spatial_size(shape)}, x);
}

/// The positions of nearest neighbours are in f32, as PyTorch's are, so that ties fall the same
/// way.
Value nearest_positions(const Value& x, int axis, Extent count, double offset) {
  const float scale = static_cast<float>(x.shape()[axis]) / static_cast<float>(count);
  return (cast(iota(count, x), DType::f32) + offset) * static_cast<double>(scale);
}

Value take_clamped(const Value& x, int axis, const Value& at) {
  return take(x, axis, minimum(cast(at, DType::s64), x.shape()[axis] - 1));
}

Outputs decompose_interpolate(const Node& node, const Inputs& in) {
  Value out = in[0];
  for (int axis = out.rank() - 1; axis >= 2; --axis) {
    const Extent from = out.shape()[axis], to = node.shape[axis];
    if (from == to) continue;
    // Positions are exact fractions: on a long axis, f32 would hold too little of their shares.
    const bool corners = node.op.as<Interpolate>().align_corners;
    const Extent unit = corners ? std::max<Extent>(to - 1, 1) : 2 * to;
    const Value at =
        corners ? iota(to, out) * (from - 1) : relu(iota(to, out) * (2 * from) + (from - to));
    const Value below = floor_divide(at, unit), rest = at - below * unit;
    const auto weighted = [&](const Value& place, const Value& parts) {
      return take_clamped(out, axis, place) *
             reshape(cast(parts, out.dtype()) / unit,
                     Dims{to} + Dims::filled(out.rank() - axis - 1, 1));
    };
    out = weighted(below, unit - rest) + weighted(below + 1, rest);
  }
  return out;
}
}  // namespace

constinit const OpDef Pool::def{
    .name = "pool",
    .infer = [](Node& node, const Inputs&) { set_spatial_size(node, node.op.as<Pool>().size); },
    .gradient = [](const Backward& b) -> Gradients {
      const Unpool op{b.node.op.as<Pool>(), spatial_size(b.inputs[0].shape())};
      if (op.pool.averages) return {apply(op, {b.upstream})};
      return {apply(op, {b.upstream, b.inputs[0], b.output})};
    },
    .picks = [](const Op& op) { return !op.as<Pool>().averages; }};

constinit const OpDef Unpool::def{
    .name = "unpool",
    .infer = [](Node& node, const Inputs&) { set_spatial_size(node, node.op.as<Unpool>().size); },
    .gradient = [](const Backward& b) -> Gradients {
      const Pool& op = b.node.op.as<Unpool>().pool;
      if (op.averages) return {apply(op, {b.upstream})};
      return {apply(MaxPick{op}, {b.upstream, b.inputs[x], b.inputs[pooled]})};
    }};

constinit const OpDef MaxPick::def{
    .name = "max_pick",
    .infer = [](Node& node, const Inputs& in) { node.shape = in[pooled].shape(); },
    .gradient = [](const Backward& b) -> Gradients {
      const Unpool op{b.node.op.as<MaxPick>().pool, spatial_size(b.inputs[x].shape())};
      return {apply(op, {b.upstream, b.inputs[x], b.inputs[pooled]})};
    }};

constinit const OpDef Interpolate::def{.name = "interpolate",
                                       .infer = infer_as_stated<Interpolate>,
                                       .decompose = decompose_interpolate,
                                       .has_gradient_by_parts = true};

Value max_pool(const Value& x, const PoolOptions& options) { return pool(false, x, options); }
Value avg_pool(const Value& x, const PoolOptions& options) { return pool(true, x, options); }

Value adaptive_max_pool(const Value& x, const Spatial& size) {
  return adaptive_pool(false, x, resized(x, size));
}

Value adaptive_avg_pool(const Value& x, const Spatial& size) {
  const Dims shape = resized(x, size);
  if (shape.slice(2, x.rank()).product() > 1) return adaptive_pool(true, x, shape);
  return reduce(Reducer::mean, x, Dims::iota(x.rank()).slice(2, x.rank()), true);
}

Value interpolate(const Value& x, const Spatial& size, const InterpolateOptions& options) {
  const Dims shape = resized(x, size);
  check(core::is_one_of(options.mode, InterpolateMode::nearest, InterpolateMode::nearest_exact,
                        InterpolateMode::linear),
        Errc::invalid_arguments, "the mode is none of its enumerators");
  if (options.mode == InterpolateMode::linear) {
    check_floating(x);
    if (shape == x.shape()) return x;
    return apply(Interpolate{shape, options.align_corners}, {x});
  }
  check(!options.align_corners, Errc::invalid_arguments, "align_corners is for the linear mode");
  const double offset = options.mode == InterpolateMode::nearest_exact ? 0.5 : 0;
  Value out = x;
  for (int axis = 2; axis < x.rank(); ++axis)
    if (shape[axis] != x.shape()[axis])
      out = take_clamped(out, axis, nearest_positions(x, axis, shape[axis], offset));
  return out;
}
}  // namespace onednnl::ops
