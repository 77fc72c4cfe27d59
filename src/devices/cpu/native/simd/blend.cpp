// Weighted sums of the pixels of an image.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "devices/cpu/native/simd/blend.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/blend.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
constexpr hn::RebindToSigned<Tag> pixel_tag;

/// So many vectors of channels, each with `left` floats or more.
template <Index count>
HWY_INLINE void sum_channels(const PixelSum sum, Index first, Index left, float* out) {
  Vec totals[count];
#pragma GCC unroll 4
  for (Index v = 0; v < count; ++v) totals[v] = splat(0);
  for (Index at = 0; at < sum.taps * sum.step; at += sum.step) {
    if (sum.pixels[at] < 0) continue;
    const float* pixel = sum.image + sum.pixels[at] * sum.channels + first;
    const Vec weight = splat(sum.weights[at]);
#pragma GCC unroll 4
    for (Index v = 0; v < count; ++v)
      totals[v] = hn::MulAdd(load(pixel + v * lanes, left), weight, totals[v]);
  }
#pragma GCC unroll 4
  for (Index v = 0; v < count; ++v) store(totals[v], out + first + v * lanes, left);
}

/// All the taps of a vector of points. One that is left out has the pixel -1 and the weight 0.
struct PointTaps {
  static constexpr Index most = Index{4} * 4 * 4 * lanes;
  HWY_ALIGN std::int32_t pixels[most];
  HWY_ALIGN float weights[most];
};

/// Returns how many each point has.
HWY_INLINE Index list_taps(const Blending& problem, Index first, Index left, PointTaps& taps) {
  hn::Store(hn::Zero(pixel_tag), pixel_tag, taps.pixels);
  hn::Store(splat(1), tag, taps.weights);
  Index count = 1;
  for (const Blending::Axis& axis : problem.axes) {
    const auto length = hn::Set(pixel_tag, static_cast<std::int32_t>(axis.length));
    // The first tap comes last, for it takes the place of those that all are made from.
    for (Index tap = problem.taps - 1; tap >= 0; --tap) {
      const Index from = tap * problem.batch * problem.points + first;
      const Vec place = load(axis.places + from, left), weight = load(axis.weights + from, left);
      const auto outside =
          hn::Or(place < splat(0), place >= splat(static_cast<float>(axis.length)));
      const auto index =
          hn::ConvertTo(pixel_tag, hn::IfThenZeroElse(hn::Or(outside, hn::IsNaN(place)), place));
      for (Index i = 0; i < count * lanes; i += lanes) {
        const auto outer = hn::Load(pixel_tag, taps.pixels + i);
        const auto gone = hn::Or(hn::RebindMask(pixel_tag, outside), outer < hn::Zero(pixel_tag));
        hn::Store(hn::IfThenElse(gone, hn::Set(pixel_tag, -1), outer * length + index), pixel_tag,
                  taps.pixels + tap * count * lanes + i);
        hn::Store(
            hn::IfThenZeroElse(hn::RebindMask(tag, gone), hn::Load(tag, taps.weights + i) * weight),
            tag, taps.weights + tap * count * lanes + i);
      }
    }
    count *= problem.taps;
  }
  return count;
}

HWY_INLINE Vec sum_in_plane(const float* plane, const PointTaps& taps, Index count) {
  Vec total = splat(0);
  for (Index i = 0; i < count * lanes; i += lanes) {
    const auto pixels = hn::Load(pixel_tag, taps.pixels + i);
    const Vec found = hn::GatherIndex(tag, plane, hn::Max(pixels, hn::Zero(pixel_tag)));
    total = hn::MulAdd(hn::IfThenZeroElse(hn::RebindMask(tag, pixels < hn::Zero(pixel_tag)), found),
                       hn::Load(tag, taps.weights + i), total);
  }
  return total;
}
}  // namespace

void sum_pixels(const PixelSum& sum, float* out) {
  Index first = 0;
  for (; first + Index{4} * lanes <= sum.channels; first += Index{4} * lanes)
    sum_channels<4>(sum, first, lanes, out);
  for (; first < sum.channels; first += lanes)
    sum_channels<1>(sum, first, sum.channels - first, out);
}

void blend(const Blending& problem, Index image, Index begin, Index end) {
  Index plane = 1;
  for (const Blending::Axis& axis : problem.axes) plane *= axis.length;
  const Index channels = problem.channels, points = problem.points;
  const float* x = problem.x + image * channels * plane;
  float* out = problem.out + image * channels * points;
  PointTaps taps;
  for (Index at = begin; at < end; at += lanes) {
    const Index count = list_taps(problem, image * points + at, end - at, taps);
    if (problem.is_planar) {
      for (Index c = 0; c < channels; ++c)
        store(sum_in_plane(x + c * plane, taps, count), out + c * points + at, end - at);
    } else {
      for (Index i = 0; i < HWY_MIN(lanes, end - at); ++i)
        HWY_NAMESPACE::sum_pixels({x, channels, taps.pixels + i, taps.weights + i, count, lanes},
                                  out + (at + i) * channels);
    }
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(sum_pixels);
HWY_EXPORT(blend);

void sum_pixels(const PixelSum& sum, float* out) { HWY_DYNAMIC_DISPATCH(sum_pixels)(sum, out); }

void blend(const Blending& problem, Index image, Index begin, Index end) {
  HWY_DYNAMIC_DISPATCH(blend)(problem, image, begin, end);
}
}  // namespace onednnl::native::simd
#endif
