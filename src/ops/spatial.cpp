// Convolutions, pools and interpolation.
module;
#include <algorithm>
#include <array>
#include <initializer_list>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <vector>
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// Bounds every window option. oneDNN computes with them in 32 bits.
constexpr Extent largest_option = Extent{1} << 24;

Extent option(const Spatial& values, const Value& x, int axis, Extent least, const char* name) {
  check(values.size() == 1 || values.size() == x.rank() - 2, Errc::invalid_arguments,
        "the {} has {} numbers, and {} has {} spatial axes", name, values.size(), x, x.rank() - 2);
  check(values[axis] >= least && values[axis] <= largest_option, Errc::invalid_arguments,
        "the {} must be from {} to 2^24, and is {}", name, least, values[axis]);
  return values[axis];
}

template <class Options>
core::Window window_of(const Options& options, const Spatial& stride, Extent size, const Value& x,
                       int axis) {
  return {.size = option(size, x, 0, 1, "window"),
          .stride = option(stride, x, axis, 1, "stride"),
          .dilation = option(options.dilation, x, axis, 1, "dilation"),
          .before = option(options.padding, x, axis, 0, "padding"),
          .after = option(options.padding_end.value_or(options.padding), x, axis, 0, "padding")};
}

void check_image(const Value& x) {
  check_rank(x, 3, 5);
  check(!x.shape().slice(2, x.rank()).contains(0), Errc::invalid_shape,
        "a spatial axis of {} is empty", x);
}

Extent places(const Value& x, int axis, const core::Window& window, bool ceil_mode) {
  const Extent count = rules::places(x.shape()[axis + 2], window, ceil_mode);
  check(count > 0, Errc::invalid_shape, "a window that spans {} does not fit axis {} of {}",
        window.reach(), axis + 2, x);
  return count;
}

void check_conv(const Value& x, const Value& weight, Extent groups) {
  check_same_dtype(x, weight);
  check_image(x);
  check_rank(weight, x.rank(), x.rank(), "the weight");
  check(weight.size() > 0, Errc::invalid_shape, "the weight {} is empty", weight);
  check(groups > 0 && weight.shape()[0] % groups == 0, Errc::invalid_arguments,
        "the first axis of the weight {} does not divide into {} groups", weight, groups);
}

Value emit_conv(const Node& node, const Value& x, const Value& weight, const Value* bias) {
  check_parameter(bias, weight, node.shape[1], "bias");
  return bias ? emit(node, {x, weight, *bias}) : emit(node, {x, weight});
}

/// The part of x under `count` windows, of which the first starts `shift` after the padding does.
/// `window` gets the padding that is left.
Value under_windows(const Value& x, int axis, core::Window& window, Extent shift, Extent count) {
  const Extent start = shift - window.before,
               end = start + (count - 1) * window.stride + window.reach();
  window.before = std::max<Extent>(-start, 0);
  window.after = std::max<Extent>(end - x.shape()[axis], 0);
  return slice(x, axis, std::max<Extent>(start, 0), std::max<Extent>(end, 0));
}

/// A transposed convolution from `axis` on, as forward ones. Outputs that lie a stride apart are
/// reached by the same taps, so each such phase is a convolution with a slice of the flipped
/// weight.
Value interleaved(const Node& node, Node conv, const Value& x, const Value& flipped, int axis) {
  if (axis == x.rank()) return emit(conv, {x, flipped});
  const auto [size, stride, dilation, before, after] = node.params.windows[axis - 2];
  const Extent shared = std::gcd(stride, dilation), period = stride / shared;
  const Extent count = conv.shape[axis] = core::ceil_div(node.shape[axis], stride);
  const Extent width = std::min(stride, node.shape[axis]);

  std::map<Extent, Value> phases;
  for (Extent first = 0; first < std::min(size, period); ++first) {
    const Extent shift = (size - 1 - first) * dilation - before;
    const Extent start = core::ceil_div(-shift, stride), phase = start * stride + shift;
    const Value taps = slice(flipped, axis, first, size, period);
    core::Window& window =
        conv.params.windows[axis - 2] = {.size = taps.shape()[axis], .dilation = dilation / shared};
    const Value read = under_windows(x, axis, window, start, count);
    if (phase >= width || read.shape()[axis] == 0) continue;
    phases[phase] = unsqueeze(interleaved(node, conv, read, taps, axis + 1), axis + 1);
  }

  std::vector<Value> parts;
  Extent next = 0;
  const auto zeros_up_to = [&](Extent phase) {
    parts.push_back(filled_like(x, x.dtype(), conv.shape.inserted(axis + 1, phase - next), 0));
    next = phase + 1;
  };
  for (const auto& [phase, part] : phases) {
    zeros_up_to(phase);
    parts.push_back(part);
  }
  zeros_up_to(width);
  return slice(flatten(concat(parts, axis + 1), axis, axis + 1), axis, 0, node.shape[axis]);
}

Dims resized(const Value& x, const Spatial& size) {
  check_image(x);
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank() - 2; ++axis)
    shape[axis + 2] = option(size, x, axis, 1, "size");
  core::check_shape(shape);
  return shape;
}

Value emit_pool(const Node& node, const Value& x) {
  if (node.op == Op::avg_pool) check_floating(x);
  check_numeric(x);
  return emit(node, {x});
}

/// The positions of nearest neighbours are in f32, as PyTorch's are, so that ties fall the same
/// way.
Value nearest_positions(const Value& x, int axis, Extent count, double offset) {
  const float scale = static_cast<float>(x.shape()[axis]) / static_cast<float>(count);
  return (cast(iota(count, x), DType::f32) + offset) * static_cast<double>(scale);
}

/// A node with the windows of `like`, and a result that is like `result`.
Node windowed(Op op, const Node& like, const Value& result) {
  return {.op = op, .dtype = result.dtype(), .shape = result.shape(), .params = like.params};
}

// A convolution is linear in each of its image, its weight and its output, so that the gradients
// of all three ops are made of the same three.
Value output_from(const Node& like, const Value& image, const Value& weight, const Value& output) {
  Node node = windowed(Op::conv, like, output);
  node.params.flags = 0;
  return emit(node, {image, weight});
}

Value image_from(const Node& like, const Value& output, const Value& weight, const Value& image) {
  Node node = windowed(Op::conv_transpose, like, image);
  node.params.flags = core::Flag::backwards;
  for (int axis = 2; axis < image.rank(); ++axis) {
    core::Window& window = node.params.windows[axis - 2];
    window.after = (output.shape()[axis] - 1) * window.stride + window.reach() - window.before -
                   image.shape()[axis];
  }
  return emit(node, {output, weight});
}

Value weight_from(const Node& like, const Value& image, const Value& output, const Value& weight) {
  Node node = windowed(Op::conv_weight_gradient, like, weight);
  node.params.flags = 0;
  return emit(node, {image, output});
}

Gradients conv_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  Gradients all;
  if (node.op == Op::conv_weight_gradient)
    return {image_from(node, x[1], g, x[0]), output_from(node, x[0], g, x[1])};
  if (node.op == Op::conv) {
    all = {image_from(node, g, x[1], x[0]), weight_from(node, x[0], g, x[1])};
  } else {
    // What output padding added was reached by no window.
    Node plain = node;
    Value reached = g;
    for (int axis = 2; axis < g.rank(); ++axis) {
      core::Window& window = plain.params.windows[axis - 2];
      if (window.after >= 0) continue;
      const Extent length = g.shape()[axis] + window.after;
      if (length <= 0) continue;
      reached = slice(reached, axis, 0, length);
      window.after = 0;
    }
    const bool any = std::all_of(plain.params.windows.begin(), plain.params.windows.end(),
                                 [](const core::Window& window) { return window.after >= 0; });
    all = any ? Gradients{output_from(plain, reached, x[1], x[0]),
                          weight_from(plain, reached, x[0], x[1])}
              : Gradients(2);
  }
  if (x.size() > 2) all.push_back(reduce(Op::sum, g, Dims::iota(g.rank()).without(1), false));
  return all;
}

Value take_clamped(const Value& x, int axis, const Value& at) {
  return take(x, axis, binary(Op::minimum, cast(at, DType::s64), x.shape()[axis] - 1));
}
}  // namespace

Value conv(const Value& x, const Value& weight, const Value* bias, const ConvOptions& options) {
  if (x.dtype() != DType::s64) check_floating(x);
  check_conv(x, weight, options.groups);
  Node node{.op = Op::conv,
            .dtype = x.dtype(),
            .shape = checked(rules::conv(x.shape(), weight.shape(), options.groups), x, weight),
            .params = {.groups = options.groups}};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const core::Window window =
        window_of(options, options.stride, weight.shape()[axis + 2], x, axis);
    node.shape[axis + 2] = places(x, axis, window, false);
    node.params.windows[axis] = window;
  }
  Observer::observe(weight, x, 1);
  return emit_conv(node, x, weight, bias);
}

Value conv_transpose(const Value& x, const Value& weight, const Value* bias,
                     const ConvTransposeOptions& options) {
  check_floating(x);
  check_conv(x, weight, options.groups);
  Node node{
      .op = Op::conv_transpose,
      .dtype = x.dtype(),
      .shape = checked(rules::conv_transpose(x.shape(), weight.shape(), options.groups), x, weight),
      .params = {.groups = options.groups}};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    core::Window window = window_of(options, options.stride, weight.shape()[axis + 2], x, axis);
    const Extent extra = option(options.output_padding, x, axis, 0, "output padding");
    check(extra < std::max(window.stride, window.dilation), Errc::invalid_arguments,
          "the output padding {} must be below the stride or the dilation", extra);
    window.after -= extra;
    core::check_shape({x.shape()[axis + 2], window.stride});
    node.shape[axis + 2] =
        (x.shape()[axis + 2] - 1) * window.stride + window.reach() - window.before - window.after;
    check(node.shape[axis + 2] > 0, Errc::invalid_shape,
          "the padding leaves nothing of axis {} of {}", axis + 2, x);
    node.params.windows[axis] = window;
  }
  return emit_conv(node, x, weight, bias);
}

Value decompose_conv_transpose(const Node& node, std::span<const Value> inputs) {
  const Dims& from = inputs[1].shape();
  const Extent groups = node.params.groups;
  const Value grouped = reshape(inputs[1], {groups, from[0] / groups, from[1], -1});
  const Value filters =
      reshape(swap_axes(grouped, 1, 2), from.with(0, node.shape[1]).with(1, from[0] / groups));
  Node conv = node;
  conv.op = Op::conv;
  const Value out = interleaved(node, conv, inputs[0],
                                flip(filters, Dims::iota(from.rank()).slice(2, from.rank())), 2);
  return inputs.size() > 2 ? out + per_channel(inputs[2], out.rank()) : out;
}

// A window that is too large for one kernel to sum accurately is cut in halves.
Value decompose_conv(const Node& node, std::span<const Value> inputs) {
  const Value &x = inputs[0], &weight = inputs[1];
  if (weight.size() < 1024 * weight.shape()[0]) fail_without_kernel(node, x);
  int axis = 1;
  while (weight.shape()[axis] == 1) ++axis;
  const auto part = [&](Extent first, Extent last) {
    Node own = node;
    Value read;
    if (axis == 1) {
      const Value grouped =
          reshape(x, x.shape().with(1, weight.shape()[1]).inserted(1, node.params.groups));
      read = flatten(slice(grouped, 2, first, last), 1, 2);
    } else {
      core::Window& window = own.params.windows[axis - 2];
      window.size = last - first;
      read = under_windows(x, axis, window, first * window.dilation, node.shape[axis]);
    }
    return read.size() == 0 ? filled_like(x, node.dtype, node.shape, 0)
                            : emit(own, {read, slice(weight, axis, first, last)});
  };
  Value sum = sum_of_halves(weight.shape()[axis], part);
  if (inputs.size() > 3) sum = sum * per_channel(inputs[3], sum.rank());
  return inputs.size() > 2 ? sum + per_channel(inputs[2], sum.rank()) : sum;
}

// So is a batch or an image.
Value decompose_weight_gradient(const Node& node, std::span<const Value> inputs) {
  const Value &x = inputs[0], &g = inputs[1];
  if (g.size() == 0) return filled_like(x, node.dtype, node.shape, 0);
  if (g.size() < 1024 * g.shape()[1]) fail_without_kernel(node, x);
  int axis = 0;
  while (axis == 1 || g.shape()[axis] == 1) ++axis;
  return sum_of_halves(g.shape()[axis], [&](Extent first, Extent last) {
    Node own = node;
    core::Window& window = own.params.windows[std::max(axis - 2, 0)];
    const Value read = axis == 0
                           ? slice(x, 0, first, last)
                           : under_windows(x, axis, window, first * window.stride, last - first);
    return read.size() == 0 ? filled_like(x, node.dtype, node.shape, 0)
                            : emit(own, {read, slice(g, axis, first, last)});
  });
}

Value pool(Op op, const Value& x, const PoolOptions& options) {
  check_image(x);
  Node node{.op = op, .dtype = x.dtype(), .shape = x.shape()};
  if (op == Op::avg_pool && options.count_include_pad)
    node.params.flags = core::Flag::count_padding;
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const core::Window window = window_of(options, options.stride.value_or(options.window),
                                          option(options.window, x, axis, 1, "window"), x, axis);
    check(std::max(window.before, window.after) <= window.size / 2, Errc::invalid_arguments,
          "the padding {} is more than half the window {}", std::max(window.before, window.after),
          window.size);
    node.shape[axis + 2] = places(x, axis, window, options.ceil_mode);
    node.params.windows[axis] = window;
  }
  return emit_pool(node, x);
}

Value adaptive_pool(Op op, const Value& x, const Spatial& size) {
  const Dims shape = resized(x, size);
  if (op == Op::avg_pool && shape.slice(2, x.rank()).product() == 1)
    return reduce(Op::mean, x, Dims::iota(x.rank()).slice(2, x.rank()), true);
  return emit_pool(
      {.op = op, .dtype = x.dtype(), .shape = shape, .params = {.flags = core::Flag::adaptive}}, x);
}

Value interpolate(const Value& x, const Spatial& size, const InterpolateOptions& options) {
  const Dims shape = resized(x, size);
  check(options.mode >= InterpolateMode::nearest && options.mode <= InterpolateMode::linear,
        Errc::invalid_arguments, "the mode is none of its enumerators");
  if (options.mode == InterpolateMode::linear) {
    check_floating(x);
    if (shape == x.shape()) return x;
    return emit(
        {.op = Op::interpolate,
         .dtype = x.dtype(),
         .shape = shape,
         .params = {.flags = options.align_corners ? core::Flag::align_corners : Extent{0}}},
        {x});
  }
  check(!options.align_corners, Errc::invalid_arguments, "align_corners is for the linear mode");
  const double offset = options.mode == InterpolateMode::nearest_exact ? 0.5 : 0;
  Value out = x;
  for (int axis = 2; axis < x.rank(); ++axis)
    if (shape[axis] != x.shape()[axis])
      out = take_clamped(out, axis, nearest_positions(x, axis, shape[axis], offset));
  return out;
}

Value decompose_interpolate(const Node& node, std::span<const Value> inputs) {
  Value out = inputs[0];
  for (int axis = out.rank() - 1; axis >= 2; --axis) {
    const Extent from = out.shape()[axis], to = node.shape[axis];
    if (from == to) continue;
    // Positions are exact fractions: on a long axis, f32 would hold too little of their shares.
    const bool corners = node.params.has(core::Flag::align_corners);
    const Extent unit = corners ? std::max<Extent>(to - 1, 1) : 2 * to;
    const Value at = corners ? iota(to, out) * (from - 1)
                             : unary(Op::relu, iota(to, out) * (2 * from) + (from - to));
    const Value below = binary(Op::floor_divide, at, unit), rest = at - below * unit;
    const auto weighted = [&](const Value& place, const Value& parts) {
      return take_clamped(out, axis, place) *
             reshape(cast(parts, out.dtype()) / unit,
                     Dims{to} + Dims::filled(out.rank() - axis - 1, 1));
    };
    out = weighted(below, unit - rest) + weighted(below + 1, rest);
  }
  return out;
}

Gradients spatial_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  switch (node.op) {
    case Op::max_pool:
      return {emit(windowed(Op::max_unpool, node, x[0]), {x[0], y, g})};
    case Op::max_unpool:
      return {{}, {}, emit(windowed(Op::max_pick, node, x[1]), {x[0], x[1], g})};
    case Op::max_pick:
      return {{}, {}, emit(windowed(Op::max_unpool, node, x[0]), {x[0], x[1], g})};
    case Op::avg_pool:
      return {emit(windowed(Op::avg_unpool, node, x[0]), {g})};
    case Op::avg_unpool:
      return {emit(windowed(Op::avg_pool, node, x[0]), {g})};
    default:
      return conv_gradients(b);
  }
}
}  // namespace onednnl::ops
