// When Winograd's transforms are safe. They mix a tile's pixels and a filter's taps, and what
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
/// Below these, no transform and no sum overflows. A filter's scale has a weight's limit.
inline constexpr float largest_weight = 0x1p20F, largest_tile = 0x1p60F;
/// Trained networks have channels that every filter ignores. They are less important than this.
inline constexpr float least_importance = 0x1p-12F;

/// Writes each input channel's importance: the size of its weights, where the largest has 1.
inline void rate_channels(const Sweep& s, const float* filters, float* importance) {
  const Index channels = s.channels, rows = panels_in(s.filters) * s.taps();
  core::parallel_for(channels, rows * panel / 4, [&](Index begin, Index end, int) HWY_ATTR {
    for (Index c = begin; c < end; ++c) {
      Vec low = splat(0), high = splat(0);
      for (Index row = 0; row < rows; ++row) {
        const float* weights = filters + (row * channels + c) * panel;
        low = low + hn::Abs(hn::LoadU(tag, weights));
        high = high + hn::Abs(hn::LoadU(tag, weights + lanes));
      }
      importance[c] = hn::ReduceSum(tag, low + high);
    }
  });
  const float top = std::max(*std::max_element(importance, importance + channels), 0x1p-100F);
  // With a floor, the input of an ignored channel is still seen if it is huge.
  for (Index c = 0; c < channels; ++c) importance[c] = std::max(importance[c] / top, 0x1p-30F);
}

/// Whether each of a vector of filters is all zeros, or else uses all its taps and channels, and
/// has weights whose sums would be rounded anyway. A masked, pruned or integer filter does not.
inline bool are_dense(const float* filters, Index taps, Index channels, const float* importance) {
  const auto size_at = [&](Index tap, Index c) HWY_ATTR {
    return hn::Abs(hn::LoadU(tag, filters + (tap * channels + c) * panel));
  };
  Vec total = splat(0), least = splat(infinity), top = splat(0);
  for (Index tap = 0; tap < taps; ++tap) {
    Vec sum = splat(0);
    for (Index c = 0; c < channels; ++c) {
      sum = sum + size_at(tap, c);
      top = hn::Max(top, size_at(tap, c));
    }
    total = total + sum;
    least = hn::Min(least, sum);
  }
  if (!hn::AllTrue(tag, total < splat(largest_weight))) return false;

  // Weights are small integers, up to a power of two, if twelve bits below the largest hold all.
  const Vec to_units = splat(0x1p12F) / hn::Max(hn::And(top, splat(infinity)), splat(0x1p-100F));
  const auto count = static_cast<float>(channels * taps);
  Vec fraction = splat(0), negligible = splat(0);
  for (Index c = 0; c < channels; ++c) {
    const Vec tiny =
        total * splat(importance[c] < least_importance ? 0 : importance[c] * 0x1p-14F / count);
    Vec channel_fraction = splat(0), channel_negligible = splat(0);
    for (Index tap = 0; tap < taps; ++tap) {
      const Vec size = size_at(tap, c), units = size * to_units;
      channel_fraction = hn::Max(channel_fraction, hn::Abs(units - hn::Round(units)));
      channel_negligible = channel_negligible + hn::IfThenElseZero(size < tiny, splat(1));
    }
    fraction = hn::Max(fraction, channel_fraction);
    negligible = negligible + channel_negligible;
  }
  const auto dense =
      hn::And(hn::And(least * splat(static_cast<float>(taps * 16)) >= total, fraction > splat(0)),
              negligible <= splat(count / 32));
  return hn::AllTrue(tag, hn::Or(dense, total == splat(0)));
}

inline bool are_dense_filters(const Sweep& s, const float* filters, const float* importance) {
  std::atomic<bool> all = true;
  core::parallel_for(2 * panels_in(s.filters), s.depth() * lanes,
                     [&](Index begin, Index end, int) HWY_ATTR {
                       for (Index i = begin; i < end; ++i)
                         if (!are_dense(filters + i / 2 * s.depth() * panel + i % 2 * lanes,
                                        s.taps(), s.channels, importance))
                           all = false;
                     });
  return all;
}

/// What a tile must keep to. A longer direct sum may round more, and so may a plain window of 3
/// by 3.
struct TileLimits {
  /// How many times its least window it may weigh. An even square weighs 4 windows, and 9 in a
  /// corner, and a line 2 or 3.
  float ratio;
  /// The fewest terms of an output. One that sees little but padding would get the errors of all
  /// taps.
  Index terms;

  static TileLimits of(const Winograd& p) {
    const auto& [deep, down, across] = p.sweep.axes;
    const auto channels = static_cast<float>(p.sweep.channels);
    if (p.is_flat) return {std::min(channels / 4, 8.0F), 48};
    if (deep == Sweep::Axis{} && down.size == 3 && across.size == 3 &&
        down.dilation * across.dilation == 1)
      return {std::clamp(channels, 24.0F, 96.0F), 64};
    return {std::min(channels / 2, 24.0F), 128};
  }
};

/// The sizes of a tile's inputs, each times its channel's importance, lane by lane.
template <bool IsFlat>
class TileWeight {
 public:
  static constexpr Index lines = IsFlat ? 1 : 6, height = IsFlat ? 1 : 4;

  HWY_INLINE TileWeight() : total_(splat(0)), top_(splat(0)) {
#pragma GCC unroll 16
    for (Vec& window : windows_) window = splat(0);
  }

  /// Adds the pixels under a piece of the filters that has so many taps down and across.
  HWY_INLINE void add(const float* const* pixels, Index down, Index across, const float* importance,
                      Index channels) {
#pragma GCC unroll 6
    for (Index i = 0; i < lines; ++i, pixels += 6) {
      Vec sums[6], tops[3] = {top_, top_, top_};
#pragma GCC unroll 6
      for (Vec& sum : sums) sum = splat(0);
      const auto add_vector = [&](Index c, Index left) HWY_ATTR {
        const Vec factor = load(importance + c, left);
#pragma GCC unroll 6
        for (Index j = 0; j < 6; ++j) {
          const Vec size = hn::Abs(load(pixels[j] + c, left)) * factor;
          sums[j] = sums[j] + size;
          tops[j % 3] = hn::Max(tops[j % 3], size);
        }
      };
      Index c = 0;
      for (; c + lanes <= channels; c += lanes) add_vector(c, lanes);
      if (c < channels) add_vector(c, channels - c);
      top_ = hn::Max(tops[0], hn::Max(tops[1], tops[2]));
      total_ = total_ + (sums[0] + sums[1] + sums[2]) + (sums[3] + sums[4] + sums[5]);
#pragma GCC unroll 4
      for (Index j = 0; j < 4; ++j) {
        if (across > 1) sums[j] = sums[j] + sums[j + 1];
        if (across > 2) sums[j] = sums[j] + sums[j + 2];
      }
#pragma GCC unroll 3
      for (Index row = HWY_MAX(i - 2, 0); row <= HWY_MIN(i, height - 1); ++row) {
        if (i - row >= down) continue;
#pragma GCC unroll 4
        for (Index j = 0; j < 4; ++j) windows_[row * 4 + j] = windows_[row * 4 + j] + sums[j];
      }
    }
  }

  /// Whether the tile is finite, none of so many outputs has a window that is far smaller than
  /// another, and no one element dominates a window.
  HWY_INLINE bool is_even(Index rows, Index columns, float ratio) const {
    const float total = hn::ReduceSum(tag, total_);
    // An element that makes up a window may meet a small weight there, and large ones in the
    // transform.
    const auto suffices = [&](Vec window) HWY_ATTR {
      const Vec sum = hn::SumOfLanes(tag, window);
      return total <= hn::GetLane(sum) * ratio && hn::AllTrue(tag, top_ * splat(2.5F) <= sum);
    };
    if (!(total < largest_tile)) return false;
    // No window is less than the least of each lane, and most often those suffice.
    Vec least = windows_[0];
#pragma GCC unroll 16
    for (const Vec& window : windows_) least = hn::Min(least, window);
    if (suffices(least)) return true;
    for (Index i = 0; i < rows; ++i)
      for (Index j = 0; j < columns; ++j)
        if (!suffices(windows_[i * 4 + j])) return false;
    return true;
  }

 private:
  Vec windows_[height * 4], total_, top_;
};
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
