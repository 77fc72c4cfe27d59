// When Winograd's transforms are safe. They mix a tile's 36 pixels and a filter's 9 taps, and what
// does not belong to an output cancels only to within its rounding. That is as good as a direct sum
// if all of them are of a size, and ruins a small or exact output if they are not. Included once
// for each target.
#if defined(ONEDNNL_SIMD_WINOGRAD_GUARD) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_WINOGRAD_GUARD
#undef ONEDNNL_SIMD_WINOGRAD_GUARD
#else
#define ONEDNNL_SIMD_WINOGRAD_GUARD
#endif

#include <algorithm>
#include <atomic>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
/// Below these, no transform and no sum overflows.
inline constexpr float largest_weight = 0x1p20F, largest_tile = 0x1p80F;
/// Trained networks have channels that every filter ignores. They are less important than this.
inline constexpr float least_importance = 0x1p-12F;

/// Writes each input channel's importance: the size of its weights, where the largest has 1.
inline void rate_channels(const float* filters, Index panels, Index channels, float* importance) {
  core::parallel_for(channels, panels * 9 * panel / 4, [&](Index begin, Index end, int) HWY_ATTR {
    std::fill(importance + begin, importance + end, 0.0F);
    for (Index p = 0; p < panels; ++p) {
      for (Index c = begin; c < end; ++c) {
        const float* taps = filters + (p * channels + c) * 9 * panel;
        Vec low = splat(0), high = splat(0);
        for (Index i = 0; i < 9 * panel; i += panel) {
          low = low + hn::Abs(hn::LoadU(tag, taps + i));
          high = high + hn::Abs(hn::LoadU(tag, taps + i + lanes));
        }
        importance[c] += hn::ReduceSum(tag, low + high);
      }
    }
  });
  const float top = std::max(*std::max_element(importance, importance + channels), 0x1p-100F);
  // With a floor, the input of an ignored channel is still seen if it is huge.
  for (Index c = 0; c < channels; ++c) importance[c] = std::max(importance[c] / top, 0x1p-30F);
}

/// Whether each of a vector of filters is all zeros, or else uses all its taps and channels, and
/// has weights whose sums would be rounded anyway. A masked, pruned or integer filter does not.
inline bool are_dense(const float* filters, Index channels, const float* importance) {
  Vec taps[9], top = splat(0);
  for (Vec& tap : taps) tap = splat(0);
  for (Index c = 0; c < channels; ++c) {
    Vec channel_top = splat(0);
#pragma GCC unroll 9
    for (Index i = 0; i < 9; ++i) {
      const Vec size = hn::Abs(hn::LoadU(tag, filters + (c * 9 + i) * panel));
      taps[i] = taps[i] + size;
      channel_top = hn::Max(channel_top, size);
    }
    top = hn::Max(top, channel_top);
  }
  Vec total = splat(0), least = taps[0];
  for (const Vec& tap : taps) total = total + tap, least = hn::Min(least, tap);
  if (!hn::AllTrue(tag, total < splat(largest_weight))) return false;

  // Weights are small integers, up to a power of two, if twelve bits below the largest hold all.
  const Vec to_units = splat(0x1p12F) / hn::Max(hn::And(top, splat(infinity)), splat(0x1p-100F));
  const auto count = static_cast<float>(channels * 9);
  Vec fraction = splat(0), negligible = splat(0);
  for (Index c = 0; c < channels; ++c) {
    const Vec tiny =
        total * splat(importance[c] < least_importance ? 0 : importance[c] * 0x1p-14F / count);
    Vec channel_fraction = splat(0), channel_negligible = splat(0);
#pragma GCC unroll 9
    for (Index i = 0; i < 9; ++i) {
      const Vec size = hn::Abs(hn::LoadU(tag, filters + (c * 9 + i) * panel)),
                units = size * to_units;
      channel_fraction = hn::Max(channel_fraction, hn::Abs(units - hn::Round(units)));
      channel_negligible = channel_negligible + hn::IfThenElseZero(size < tiny, splat(1));
    }
    fraction = hn::Max(fraction, channel_fraction);
    negligible = negligible + channel_negligible;
  }
  const auto dense = hn::And(hn::And(least * splat(9 * 16) >= total, fraction > splat(0)),
                             negligible <= splat(count / 32));
  return hn::AllTrue(tag, hn::Or(dense, total == splat(0)));
}

inline bool are_dense_filters(const float* filters, Index panels, Index channels,
                              const float* importance) {
  std::atomic<bool> all = true;
  core::parallel_for(2 * panels, channels * 9 * lanes, [&](Index begin, Index end, int) HWY_ATTR {
    for (Index i = begin; i < end; ++i)
      if (!are_dense(filters + i / 2 * channels * 9 * panel + i % 2 * lanes, channels, importance))
        all = false;
  });
  return all;
}

/// Whether a tile is finite, no output's window is far smaller than another, and no one element
/// dominates a window. `pixels` and
/// `outputs` are offsets, or -1 outside the image.
HWY_INLINE bool is_even_tile(const float* x, const Index (&pixels)[36], const Index (&outputs)[16],
                             const float* importance, Index channels) {
  float threes[6][4], total = 0;
  Vec tops[3] = {splat(0), splat(0), splat(0)};
  for (Index i = 0; i < 6; ++i) {
    const Index* line = pixels + i * 6;
    Vec sums[6] = {splat(0), splat(0), splat(0), splat(0), splat(0), splat(0)};
    for (Index c = 0; c < channels; c += lanes) {
      const Vec factor = load(importance + c, channels - c);
#pragma GCC unroll 6
      for (Index j = 0; j < 6; ++j) {
        if (line[j] < 0) continue;
        const Vec size = hn::Abs(load(x + line[j] + c, channels - c)) * factor;
        sums[j] = sums[j] + size;
        tops[j % 3] = hn::Max(tops[j % 3], size);
      }
    }
#pragma GCC unroll 4
    for (Index j = 0; j < 4; ++j)
      threes[i][j] = hn::ReduceSum(tag, sums[j] + sums[j + 1] + sums[j + 2]);
    total += threes[i][0] + threes[i][3];
  }
  float least = infinity;
  for (Index i = 0; i < 16; ++i)
    if (outputs[i] >= 0)
      least = HWY_MIN(least,
                      threes[i / 4][i % 4] + threes[i / 4 + 1][i % 4] + threes[i / 4 + 2][i % 4]);
  // An even tile is 4 times a window, and 9 times one in a corner. A longer direct sum may round
  // more.
  const auto largest_ratio = static_cast<float>(std::clamp<Index>(channels, 24, 96));
  // An element that makes up a window may meet a small weight there, and large ones in the
  // transform.
  const float top = hn::ReduceMax(tag, hn::Max(tops[0], hn::Max(tops[1], tops[2])));
  return total < largest_tile && total <= least * largest_ratio && 2.5F * top <= least;
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
