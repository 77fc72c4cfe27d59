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
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
