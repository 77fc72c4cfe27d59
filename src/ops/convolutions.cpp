// Convolutions, their transposes, and the gradient of their weights.
module;
#include <numeric>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
void check_conv(const Value& x, const Value& weight, Extent groups) {
  check_same_dtype(x, weight);
  check_image(x);
  check_rank(weight, x.rank(), x.rank(), "the weight");
  check(weight.size() > 0, Errc::invalid_shape, "the weight {} is empty", weight);
  check(groups > 0 && weight.shape()[0] % groups == 0, Errc::invalid_arguments,
        "the first axis of the weight {} does not divide into {} groups", weight, groups);
}

/// The length of an axis after a transposed convolution.
Extent spread_over(Extent length, const core::Window& window) {
  return (length - 1) * window.stride + window.reach() - window.before - window.after;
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
/// weight. `shape` is that of a phase.
Value interleaved(const Node& node, Conv conv, Dims shape, const Value& x, const Value& flipped,
                  int axis) {
  if (axis == x.rank()) return apply(conv, {x, flipped});
  const auto [size, stride, dilation, before, after] = node.op.as<Convolution>().windows[axis - 2];
  const Extent shared = std::gcd(stride, dilation), period = stride / shared;
  const Extent count = shape[axis] = core::ceil_div(node.shape[axis], stride);
  const Extent width = std::min(stride, node.shape[axis]);

  std::map<Extent, Value> phases;
  for (Extent first = 0; first < std::min(size, period); ++first) {
    const Extent shift = (size - 1 - first) * dilation - before;
    const Extent start = core::ceil_div(-shift, stride), phase = start * stride + shift;
    const Value taps = slice(flipped, axis, first, size, period);
    core::Window& window =
        conv.windows[axis - 2] = {.size = taps.shape()[axis], .dilation = dilation / shared};
    const Value read = under_windows(x, axis, window, start, count);
    if (phase >= width || read.shape()[axis] == 0) continue;
    phases[phase] = unsqueeze(interleaved(node, conv, shape, read, taps, axis + 1), axis + 1);
  }

  std::vector<Value> parts;
  Extent next = 0;
  const auto zeros_up_to = [&](Extent phase) {
    parts.push_back(filled_like(x, x.dtype(), shape.inserted(axis + 1, phase - next), 0));
    next = phase + 1;
  };
  for (const auto& [phase, part] : phases) {
    zeros_up_to(phase);
    parts.push_back(part);
  }
  zeros_up_to(width);
  return slice(flatten(concat(parts, axis + 1), axis, axis + 1), axis, 0, node.shape[axis]);
}

// A convolution is linear in each of its image, its weight and its output, so that the gradients
// of all three ops are made of the same three.
Value output_from(const Convolution& like, const Value& image, const Value& weight) {
  return apply(Conv{like}, {image, weight});
}

Value image_from(Convolution like, const Value& output, const Value& weight, const Dims& image) {
  for (int axis = 2; axis < image.rank(); ++axis) {
    core::Window& window = like.windows[axis - 2];
    window.after =
        (output.shape()[axis] - 1) * window.stride + window.reach() - window.before - image[axis];
  }
  return apply(ConvTranspose{like, true}, {output, weight});
}

Value weight_from(const Convolution& like, const Value& image, const Value& output) {
  return apply(ConvWeightGradient{like.windows, like.groups}, {image, output});
}

Value bias_from(const Value& output) {
  return reduce(Reducer::sum, output, Dims::iota(output.rank()).without(1), false);
}

Gradients conv_transpose_gradients(const Backward& b) {
  const auto& [node, in, out, g] = b;
  // What output padding added was reached by no window.
  Convolution plain = node.op.as<Convolution>();
  Value reached = g;
  for (int axis = 2; axis < g.rank(); ++axis) {
    core::Window& window = plain.windows[axis - 2];
    if (window.after >= 0) continue;
    const Extent length = g.shape()[axis] + window.after;
    if (length <= 0) return {{}, {}, bias_from(g)};
    reached = slice(reached, axis, 0, length);
    window.after = 0;
  }
  return {output_from(plain, reached, in[Layer::weight]), weight_from(plain, reached, in[Layer::x]),
          bias_from(g)};
}

Value with_scale_and_bias(Value sum, const Inputs& in) {
  if (in.has(Layer::scale)) sum = sum * per_channel(in[Layer::scale], sum.rank());
  return in.has(Layer::bias) ? sum + per_channel(in[Layer::bias], sum.rank()) : sum;
}

/// Whether each phase has as many taps as the others, and the windows reach every output.
bool has_even_phases(const Node& node) {
  const auto& op = node.op.as<Convolution>();
  const auto is_even = [](const core::Window& w) {
    return w.dilation == 1 && w.size % w.stride == 0 && w.before >= 0 && w.after >= 0;
  };
  return op.groups == 1 &&
         std::all_of(op.windows.begin(), op.windows.begin() + node.shape.rank() - 2, is_even);
}

/// Such phases are the filters of one convolution, whose channels then unfold into pixels.
Value unfolded(const Node& node, const Inputs& in) {
  const auto& op = node.op.as<Convolution>();
  const int axes = node.shape.rank() - 2;
  Conv conv{{{}, {}, 1}};
  Dims split = in[Layer::weight].shape().slice(0, 2), strides, taps, skipped;
  Dims phase_axes, tap_axes, result_order{0};
  for (int i = 0; i < axes; ++i) {
    const auto [size, stride, dilation, before, after] = op.windows[i];
    const Extent count = size / stride;
    // Whole steps of the transpose's padding need not be computed.
    const Extent early = std::min(before / stride, count - 1),
                 late = std::min(after / stride, count - 1);
    conv.windows[i] = {.size = count, .before = count - 1 - early, .after = count - 1 - late};
    skipped.push_back(before - early * stride);
    split = split + Dims{count, stride};
    strides.push_back(stride), taps.push_back(count);
    tap_axes.push_back(2 + 2 * i), phase_axes.push_back(3 + 2 * i);
    result_order = result_order + Dims{1 + i, 1 + axes + i};
  }
  const Extent phases = strides.product(), filters = node.shape[1];
  const Value by_phase = transpose(flip(reshape(in[Layer::weight], split), tap_axes),
                                   phase_axes + Dims{1, 0} + tap_axes);
  const auto each_phase = [&](Slot slot) {
    return in.has(slot) ? tile(in[slot], {phases}) : Value{};
  };
  const Value folded =
      apply(conv, {in[Layer::x], reshape(by_phase, Dims{phases * filters, split[0]} + taps),
                   each_phase(Layer::bias), each_phase(Layer::scale)});

  // The channels stay last, so that on one axis nothing moves.
  const Dims last = Dims::iota(axes + 2).without(1) + Dims{1}, places = folded.shape().without(1);
  Dims grown = places;
  for (int i = 0; i < axes; ++i) grown[1 + i] *= strides[i];
  Value y = reshape(transpose(folded, last), places + strides + Dims{filters});
  y = reshape(transpose(y, result_order + Dims{1 + 2 * axes}), grown + Dims{filters});
  for (int i = 0; i < axes; ++i) y = slice(y, 1 + i, skipped[i], skipped[i] + node.shape[2 + i]);
  return transpose(y, Dims{0, axes + 1} + Dims::iota(axes + 1).without(0));
}

Outputs decompose_conv_transpose(const Node& node, const Inputs& in) {
  const auto& op = node.op.as<Convolution>();
  if (has_even_phases(node)) return unfolded(node, in);
  const Dims& from = in[Layer::weight].shape();
  const Value grouped = reshape(in[Layer::weight], {op.groups, from[0] / op.groups, from[1], -1});
  const Value filters =
      reshape(swap_axes(grouped, 1, 2), from.with(0, node.shape[1]).with(1, from[0] / op.groups));
  const Value flipped = flip(filters, Dims::iota(from.rank()).slice(2, from.rank()));
  return with_scale_and_bias(interleaved(node, {op}, node.shape, in[Layer::x], flipped, 2), in);
}

/// Once oneDNN has ended, only the kernels for f64 run every convolution.
bool needs_f64(const Node& node) { return node.dtype == DType::f32 && core::is_ending(); }

// A window that is too large for one kernel to sum accurately is cut in halves.
Outputs decompose_conv(const Node& node, const Inputs& in) {
  if (needs_f64(node)) return widened(node, in, DType::f64);
  const Value &x = in[Conv::x], &weight = in[Conv::weight];
  int axis = 1;
  while (axis < x.rank() - 1 && weight.shape()[axis] == 1) ++axis;
  const auto part = [&](Extent first, Extent last) {
    Conv half = node.op.as<Conv>();
    Value read;
    if (axis == 1) {
      const Value grouped =
          reshape(x, x.shape().with(1, weight.shape()[1]).inserted(1, half.groups));
      read = flatten(slice(grouped, 2, first, last), 1, 2);
    } else {
      core::Window& window = half.windows[axis - 2];
      window.size = last - first;
      read = under_windows(x, axis, window, first * window.dilation, node.shape[axis]);
    }
    return read.size() == 0 ? filled_like(x, node.dtype, node.shape, 0)
                            : apply(half, {read, slice(weight, axis, first, last)});
  };
  const Extent terms = weight.size() / weight.shape()[0];
  return with_scale_and_bias(sum_of_halves(node, x, terms, weight.shape()[axis], part), in);
}

// So is a batch or an image.
Outputs decompose_weight_gradient(const Node& node, const Inputs& in) {
  if (needs_f64(node)) return widened(node, in, DType::f64);
  const Value &x = in[ConvWeightGradient::x], &g = in[ConvWeightGradient::upstream];
  if (g.size() == 0) return filled_like(x, node.dtype, node.shape, 0);
  int axis = 0;
  while (axis < x.rank() - 1 && (axis == 1 || g.shape()[axis] == 1)) ++axis;
  const auto part = [&](Extent first, Extent last) {
    ConvWeightGradient half = node.op.as<ConvWeightGradient>();
    core::Window& window = half.windows[std::max(axis - 2, 0)];
    const Value read = axis == 0
                           ? slice(x, 0, first, last)
                           : under_windows(x, axis, window, first * window.stride, last - first);
    return read.size() == 0 ? filled_like(x, node.dtype, node.shape, 0)
                            : apply(half, {read, slice(g, axis, first, last)});
  };
  return sum_of_halves(node, x, g.size() / g.shape()[1], g.shape()[axis], part);
}

/// Each element of `image` meets one of the filters, which lie along their first axis.
double filter_multiplications(const Dims& image, const Dims& filters) {
  return static_cast<double>(image.product()) * static_cast<double>(filters.without(0).product());
}

/// A window of one element with a stride skips pixels.
Value without_skipped_pixels(core::Op& op, Value x) {
  for (int axis = 2; axis < x.rank(); ++axis) {
    core::Window& window = op.as<Conv>().windows[axis - 2];
    if (window.size == 1 && window.stride > 1 && window.before == 0 && window.after == 0)
      x = slice(x, axis, 0, x.shape()[axis], std::exchange(window.stride, 1));
  }
  return x;
}

bool has_long_window(const core::Task& task) {
  const Node& node = task.first();
  return core::is_floating(node.dtype) &&
         task[Layer::weight].shape.product() / node.shape[1] > longest_sum;
}
}  // namespace

constinit const OpDef Conv::def{
    .name = "conv",
    .infer =
        [](Node& node, const Inputs& in) {
          const auto& op = node.op.as<Conv>();
          node.shape[1] = in[weight].shape()[0];
          for (int axis = 0; axis < node.shape.rank() - 2; ++axis)
            node.shape[axis + 2] = rules::places(node.shape[axis + 2], op.windows[axis], false);
          if (op.gives_f32) node.dtype = DType::f32;
        },
    .gradient = [](const Backward& b) -> Gradients {
      const auto& [node, in, out, g] = b;
      const auto& op = node.op.as<Conv>();
      return {image_from(op, g, in[weight], in[x].shape()), weight_from(op, in[x], g),
              bias_from(g)};
    },
    .decompose = decompose_conv,
    .sums_too_long = has_long_window,
    .multiplications =
        [](const core::Task& task) {
          return filter_multiplications(task.first().shape, task[weight].shape);
        },
    .without_skipped = without_skipped_pixels,
    .layer = core::LayerAxes{.channels = 1, .outputs = 0},
    .weight_input = weight,
    .multiplies = true,
};

constinit const OpDef ConvTranspose::def{
    .name = "conv_transpose",
    .infer =
        [](Node& node, const Inputs& in) {
          const auto& op = node.op.as<ConvTranspose>();
          node.shape[1] = in[weight].shape()[1] * op.groups;
          for (int axis = 0; axis < node.shape.rank() - 2; ++axis)
            node.shape[axis + 2] = spread_over(node.shape[axis + 2], op.windows[axis]);
        },
    .gradient = conv_transpose_gradients,
    .decompose = decompose_conv_transpose,
    .sums_too_long = has_long_window,
    .multiplications =
        [](const core::Task& task) {
          return filter_multiplications(task[x].shape, task[weight].shape);
        },
    .weight_input = weight,
    .multiplies = true};

constinit const OpDef ConvWeightGradient::def{
    .name = "conv_weight_gradient",
    .infer =
        [](Node& node, const Inputs& in) {
          const auto& op = node.op.as<ConvWeightGradient>();
          node.shape = {in[upstream].shape()[1], in[x].shape()[1] / op.groups};
          for (int axis = 0; axis < in[x].rank() - 2; ++axis)
            node.shape.push_back(op.windows[axis].size);
        },
    .gradient = [](const Backward& b) -> Gradients {
      const auto& [node, in, out, g] = b;
      const auto& op = node.op.as<ConvWeightGradient>();
      const Convolution like{{}, op.windows, op.groups};
      return {image_from(like, in[upstream], g, in[x].shape()), output_from(like, in[x], g)};
    },
    .decompose = decompose_weight_gradient,
    .sums_too_long =
        [](const core::Task& task) {
          return task[upstream].shape.without(1).product() > 2 * longest_sum;
        },
    .multiplications =
        [](const core::Task& task) {
          return filter_multiplications(task[upstream].shape, task.first().shape);
        },
    .multiplies = true};

Value conv(const Value& x, const Value& weight, const Value* bias, const ConvOptions& options) {
  if (x.dtype() != DType::s64) check_floating(x);
  check_conv(x, weight, options.groups);
  const Dims shape = checked(rules::conv(x.shape(), weight.shape(), options.groups), x, weight);
  Conv op{{{}, {}, options.groups}};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    op.windows[axis] = window_of(options, options.stride, weight.shape()[axis + 2], x, axis);
    checked_places(x, axis, op.windows[axis], false);
  }
  Observer::observe(weight, x, 1);
  check_parameter(bias, weight, shape[1], "bias");
  return apply(op, {x, weight, or_absent(bias)});
}

Value conv_transpose(const Value& x, const Value& weight, const Value* bias,
                     const ConvTransposeOptions& options) {
  check_floating(x);
  check_conv(x, weight, options.groups);
  const Dims shape =
      checked(rules::conv_transpose(x.shape(), weight.shape(), options.groups), x, weight);
  ConvTranspose op{{{}, {}, options.groups}, false};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    core::Window& window = op.windows[axis] =
        window_of(options, options.stride, weight.shape()[axis + 2], x, axis);
    const Extent extra = spatial_option(options.output_padding, x, axis, 0, "output padding");
    check(extra < std::max(window.stride, window.dilation), Errc::invalid_arguments,
          "the output padding {} must be below the stride or the dilation", extra);
    window.after -= extra;
    core::check_shape({x.shape()[axis + 2], window.stride});
    check(spread_over(x.shape()[axis + 2], window) > 0, Errc::invalid_shape,
          "the padding leaves nothing of axis {} of {}", axis + 2, x);
  }
  check_parameter(bias, weight, shape[1], "bias");
  return apply(op, {x, weight, or_absent(bias)});
}
}  // namespace onednnl::ops
