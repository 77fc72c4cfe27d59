// Reading an image between its pixels, as weighted sums of them.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
Outputs decompose_blend(const Node& /*node*/, const Inputs& in) {
  const Value& x = in[Blend::x];
  const Dims strides = core::row_major(x.shape().with(1, 1));
  Taps taps{reshape(iota(x.shape()[0], x) * strides[0], {1, -1, 1}),
            filled_like(x, x.dtype(), {1, 1, 1}, 1)};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Value& places = in[Blend::places(axis)];
    const Value outside = bitwise_or(less(places, 0), greater(places, x.shape()[axis + 2] - 1));
    taps = crossed(taps, {where(outside, no_pixel, cast(places, DType::s64) * strides[axis + 2]),
                          in[Blend::weights(axis)]});
  }
  return blended(pixel_rows(x), taps);
}

/// A place moved into the image as the padding says. As in PyTorch, one on the border has no slope.
Value moved_inside(const Value& place, Extent length, const GridSampleOptions& options) {
  if (options.padding_mode == GridPadding::zeros) return place;
  const auto last = static_cast<double>(length - 1);
  Value at = place;
  if (options.padding_mode == GridPadding::reflection && length > 1) {
    const double low = options.align_corners ? 0 : -0.5, span = last - 2 * low;
    const Value phase = remainder(abs(at - low), 2 * span);
    at = where(greater(phase, span), 2 * span - phase, phase) + low;
  }
  return where(less_equal(at, 0), 0, where(greater_equal(at, last), last, at));
}

/// Keys' filter with PyTorch's coefficient, at a distance of at most 2.
Value cubic_weights(const Value& distance) {
  constexpr double a = -0.75;
  return where(less_equal(distance, 1), (distance * (a + 2) - (a + 3)) * square(distance) + 1,
               (((distance - 5) * distance + 8) * distance - 4) * a);
}

/// The two inputs of a `Blend` for one axis. A place that is NaN has such a weight too.
std::array<Value, 2> taps_along(const Value& place, Extent length,
                                const GridSampleOptions& options) {
  const auto numbered = [&](Extent first, Extent end) {
    const core::DeviceScope device{place.device()};
    return reshape(arange(place.dtype(), first, end, 1), {end - first, 1, 1});
  };
  if (options.mode == GridSampleMode::cubic) {
    const Value below = floor(place), steps = numbered(-1, 3);
    // The sign is that of the tap's side, so that a whole place has the slope of its right side.
    return {moved_inside(below + steps, length, options),
            cubic_weights((place - below - steps) * sign(0.5 - steps))};
  }
  const Value at = moved_inside(place, length, options);
  if (options.mode == GridSampleMode::nearest) {
    const Value nearest = unsqueeze(round(at), 0);
    return {nearest, where(is_nan(nearest), nearest, 1)};
  }
  const Value below = floor(at), steps = numbered(0, 2), share = at - below;
  return {below + steps, where(greater(steps, 0), share, 1 - share)};
}
}  // namespace

constinit const OpDef Blend::def{.name = "blend",
                                 .infer =
                                     [](Node& node, const Inputs& in) {
                                       node.shape =
                                           in[places(0)].shape().without(0) + Dims{node.shape[1]};
                                     },
                                 .decompose = decompose_blend,
                                 .has_gradient_by_parts = true};

Taps crossed(const Taps& a, const Taps& b) {
  return {flatten(unsqueeze(a.offsets, 1) + b.offsets, 0, 1),
          flatten(unsqueeze(a.weights, 1) * b.weights, 0, 1)};
}

Value pixel_rows(const Value& x) {
  return flatten(transpose(x, Dims::iota(x.rank()).without(1) + Dims{1}), 0, -2);
}

Value weighted_rows(const Value& rows, const Taps& taps) {
  const Value counts = unsqueeze(greater_equal(taps.offsets, 0), -1);
  return where(counts, take(rows, 0, relu(taps.offsets)), 0) *
         where(counts, unsqueeze(taps.weights, -1), 0);
}

Value blended(const Value& rows, const Taps& taps) {
  // A few taps at a time, so that little more than the result is in memory.
  const Extent count = taps.offsets.shape()[0], step = core::ceil_div(count, 16);
  Value total;
  for (Extent at = 0; at < count; at += step) {
    const Value terms = weighted_rows(
        rows, {slice(taps.offsets, 0, at, at + step), slice(taps.weights, 0, at, at + step)});
    const Value sum = step == 1 ? squeeze(terms, 0) : reduce(Reducer::sum, terms, {0}, false);
    total = total.ok() ? total + sum : sum;
  }
  return total;
}

Value sample_at(const Value& x, std::span<const Value> places, const Value* factors,
                const GridSampleOptions& options) {
  check_floating(x);
  check_image(x);
  check(core::is_one_of(options.mode, GridSampleMode::linear, GridSampleMode::nearest,
                        GridSampleMode::cubic) &&
            core::is_one_of(options.padding_mode, GridPadding::zeros, GridPadding::border,
                            GridPadding::reflection),
        Errc::invalid_arguments, "a mode is none of its enumerators");
  const Dims& shape = x.shape();
  const Dims result = places[0].shape() + Dims{shape[1]};
  if (result.contains(0)) return filled_like(x, x.dtype(), result, 0);
  std::vector<Value> inputs{in_working_type(x)};
  const DType dtype = inputs[0].dtype();
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Extent length = shape[axis + 2];
    // f32 holds the numbers of only so many pixels.
    auto [pixels, weights] = taps_along(
        length > 1 << 24 ? cast(places[axis], DType::f64) : places[axis], length, options);
    if (axis == 0 && factors) weights = weights * cast(*factors, weights.dtype());
    inputs.insert(inputs.end(), {pixels, cast(weights, dtype)});
  }
  return cast(ops::apply(Blend{}, inputs), x.dtype());
}

Value grid_sample(const Value& x, const Value& grid, const GridSampleOptions& options) {
  check_image(x);
  check_floating(grid);
  const int axes = x.rank() - 2;
  check(grid.rank() == x.rank() && grid.shape()[0] == x.shape()[0] && grid.shape()[-1] == axes,
        Errc::invalid_shape,
        "the grid {} is not the batch of {}, {} axes and a place of {} numbers", grid, x, axes,
        axes);
  const Value points =
      flatten(x.dtype() == DType::f64 ? cast(grid, DType::f64) : in_working_type(grid), 1, -2);
  std::vector<Value> places;
  for (int axis = 0; axis < axes; ++axis) {
    const auto length = static_cast<double>(x.shape()[axis + 2]);
    const Value share = select(points, -1, axes - 1 - axis) + 1;
    places.push_back(options.align_corners ? share * ((length - 1) / 2)
                                           : share * (length / 2) - 0.5);
  }
  return reshape(swap_axes(sample_at(x, places, nullptr, options), 1, 2),
                 x.shape().slice(0, 2) + grid.shape().slice(1, axes + 1));
}
}  // namespace onednnl::ops
