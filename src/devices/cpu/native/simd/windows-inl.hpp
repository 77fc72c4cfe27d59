// The windows of an image as the rows of a matrix. Included once for each target.
#if defined(ONEDNNL_SIMD_WINDOWS) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_WINDOWS
#undef ONEDNNL_SIMD_WINDOWS
#else
#define ONEDNNL_SIMD_WINDOWS
#endif

#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
HWY_INLINE void copy_run(const float* from, Index count, float* to) {
  Index i = 0;
  for (; from && i + lanes <= count; i += lanes) hn::StoreU(hn::LoadU(tag, from + i), tag, to + i);
  for (; i < count; i += lanes)
    hn::StoreU(from ? load(from + i, count - i) : splat(0), tag, to + i);
}

/// Copies the numbers from `k` on of some windows to lie `gap` apart. Padding gives zeros. It may
/// write a vector beyond each.
inline Matrix pack_windows(const Windows& w, const float* image, Index row, Index rows, Index k,
                           Index depth, float* to, Index gap) {
  const Index channels = w.input.channels, pixel = w.input.stride, first_tap = k / channels;
  const Index first_i = first_tap / w.across.size, first_j = first_tap % w.across.size;
  const bool taps_touch = w.across.dilation == 1 && pixel == channels;
  Index x = row % w.output.width, y = row / w.output.width % w.output.height;
  image += row / w.output.width / w.output.height * w.input.height * w.input.width * pixel;
  for (Index r = 0; r < rows; ++r) {
    const Index top = y * w.down.stride - w.down.before,
                left = x * w.across.stride - w.across.before;
    // Then the taps of a line of the window are one run.
    const bool joined = taps_touch && left >= 0 && left + w.across.size <= w.input.width;
    for (Index done = 0, i = first_i, j = first_j, c = k - first_tap * channels; done < depth;
         c = 0) {
      const Index line = top + i * w.down.dilation, place = left + j * w.across.dilation;
      const bool inside = line >= 0 && line < w.input.height && place >= 0 && place < w.input.width;
      const Index taps = joined ? w.across.size - j : 1,
                  count = HWY_MIN(taps * channels - c, depth - done);
      copy_run(inside ? image + (line * w.input.width + place) * pixel + c : nullptr, count,
               to + r * gap + done);
      done += count;
      j += taps;
      if (j == w.across.size) j = 0, ++i;
    }
    if (++x < w.output.width) continue;
    x = 0;
    if (++y < w.output.height) continue;
    y = 0;
    image += w.input.height * w.input.width * pixel;
  }
  return {to, gap, 1};
}

/// Windows that can be read where they lie: those of one line that touch no padding.
class WindowsInPlace {
 public:
  /// As `pack_windows`. The data is null if they have to be copied.
  Matrix find(const Windows& w, const float* image, Index row, Index rows, Index k, Index depth) {
    const Index channels = w.input.channels, pixel = w.input.stride, x = row % w.output.width;
    const Index top = row / w.output.width % w.output.height * w.down.stride - w.down.before,
                left = x * w.across.stride - w.across.before;
    const Index bottom = top + (w.down.size - 1) * w.down.dilation,
                right =
                    left + (rows - 1) * w.across.stride + (w.across.size - 1) * w.across.dilation;
    if (x + rows > w.output.width || top < 0 || left < 0 || bottom >= w.input.height ||
        right >= w.input.width)
      return {};
    Index count = 0;
    for (Index tap = k / channels, c = k % channels; depth > 0; ++tap, c = 0) {
      const Index line = tap / w.across.size * w.down.dilation,
                  place = tap % w.across.size * w.across.dilation;
      const Stretch next{(line * w.input.width + place) * pixel + c, HWY_MIN(channels - c, depth)};
      depth -= next.length;
      if (count > 0 && all_[count - 1].offset + all_[count - 1].length == next.offset)
        all_[count - 1].length += next.length;
      else if (count < most)
        all_[count++] = next;
      else
        return {};
    }
    stretches = {all_, all_ + count};
    const Index line = row / w.output.width / w.output.height * w.input.height + top;
    return {image + (line * w.input.width + left) * pixel, w.across.stride * pixel, 1};
  }

  std::span<const Stretch> stretches;

 private:
  static constexpr Index most = 17;  ///< More would be too short to repay their own loops.
  Stretch all_[most];
};

/// Whether so many taps fall in the padding that leaving them out pays.
inline bool has_wide_padding(const Windows& w) {
  const auto is_wide = [](const Windows::Axis& axis, Index length) {
    return axis.before > 1 && 8 * axis.before > length;
  };
  return is_wide(w.down, w.input.height) || is_wide(w.across, w.input.width);
}

/// Calls `visit(first, count)` on the runs of windows whose numbers from `k` on are not all
/// padding.
template <class Visit>
void each_run_on_image(const Windows& w, Index row, Index rows, Index k, Index depth,
                       const Visit& visit) {
  const Index first_tap = k / w.input.channels, last_tap = (k + depth - 1) / w.input.channels;
  const auto is_inside = [](const Windows::Axis& axis, Index at, Index tap, Index length) {
    const Index place = at * axis.stride - axis.before + tap * axis.dilation;
    return place >= 0 && place < length;
  };
  constexpr Index least_gap = 4;  // A shorter one saves less than a second run costs.
  Index start = -1, end = -1;
  for (Index r = row; r < row + rows; ++r) {
    bool counts = false;
    for (Index tap = first_tap; tap <= last_tap && !counts; ++tap)
      counts = is_inside(w.down, r / w.output.width % w.output.height, tap / w.across.size,
                         w.input.height) &&
               is_inside(w.across, r % w.output.width, tap % w.across.size, w.input.width);
    if (!counts) continue;
    if (start >= 0 && r - end >= least_gap) visit(start, end - start);
    if (start < 0 || r - end >= least_gap) start = r;
    end = r + 1;
  }
  if (start >= 0) visit(start, end - start);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
