// Convolutions in which each channel has one filter of its own, channels last.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/depthwise.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// The taps of a window that fall inside the image, on one axis, and the place of the first.
struct Taps {
  Index first, end, place;

  Taps(const Windows::Axis& axis, Index output, Index length) {
    const Index start = output * axis.stride - axis.before, step = axis.dilation;
    first = start >= 0 ? 0 : (step - 1 - start) / step;
    end = start + (axis.size - 1) * step < length ? axis.size : (length - start + step - 1) / step;
    place = start + first * step;
  }
};

HWY_INLINE void store_finished(const Convolution& run, Vec sum, Index at, Index left) {
  if (run.epilogue.addend) sum = sum + load(run.epilogue.addend + at, left);
  store(run.epilogue.relu ? relu(sum) : sum, run.out + at, left);
}

/// One line of the output, at `to`, for any window.
void convolve_pixels(const Windows& w, const Convolution& run, const Taps& down, const float* x,
                     Index to) {
  const Index channels = w.input.channels;
  for (Index pixel = 0; pixel < w.output.width; ++pixel, to += channels) {
    const Taps across{w.across, pixel, w.input.width};
    for (Index c = 0; c < channels; c += lanes) {
      Vec sum = run.bias ? load(run.bias + c, channels - c) : splat(0);
      for (Index i = down.first; i < down.end; ++i) {
        const Index line = down.place + (i - down.first) * w.down.dilation;
        const float* from = x + (line * w.input.width + across.place) * channels + c;
        for (Index j = across.first; j < across.end; ++j, from += w.across.dilation * channels)
          sum = hn::MulAdd(load(run.filters + (i * w.across.size + j) * channels + c, channels - c),
                           load(from, channels - c), sum);
      }
      store_finished(run, sum, to + c, channels - c);
    }
  }
}

/// So many sums leave room for the weights of a line of a window in sixteen registers.
constexpr Index strip = 7;

/// The same in strips of pixels, which load each input once. The last strip and the last vector of
/// channels overlap those before them.
template <Index Size, Index Stride>
void convolve_strips(const Windows& w, const Convolution& given, const Taps& down, const float* x,
                     Index to) {
  const Convolution run = given;
  const Index channels = w.input.channels, width = w.input.width;
  for (Index next = 0; next < w.output.width; next += strip) {
    const Index pixel = HWY_MIN(next, w.output.width - strip),
                start = pixel * Stride - w.across.before;
    const Index first = -start, end = width - start;
    for (Index vector = 0; vector < channels; vector += lanes) {
      const Index c = HWY_MIN(vector, channels - lanes);
      Vec sums[strip], weights[Size];
#pragma GCC unroll 7
      for (Vec& sum : sums) sum = run.bias ? hn::LoadU(tag, run.bias + c) : splat(0);
      for (Index i = down.first; i < down.end; ++i) {
#pragma GCC unroll 7
        for (Index j = 0; j < Size; ++j)
          weights[j] = hn::LoadU(tag, run.filters + (i * Size + j) * channels + c);
        Index at =
            ((down.place + (i - down.first) * w.down.dilation) * width + start) * channels + c;
#pragma GCC unroll 20
        for (Index column = 0; column < (strip - 1) * Stride + Size; ++column, at += channels) {
          // The first `Size` and the last `Size` columns alone can lie in the padding.
          if ((column < Size && column < first) ||
              (column >= (strip - 1) * Stride && column >= end))
            continue;
          const Vec value = hn::LoadU(tag, x + at);
#pragma GCC unroll 7
          for (Index p = 0; p < strip; ++p)
            if (const Index j = column - p * Stride; j >= 0 && j < Size)
              sums[p] = hn::MulAdd(value, weights[j], sums[p]);
        }
      }
#pragma GCC unroll 7
      for (Index p = 0; p < strip; ++p)
        store_finished(run, sums[p], to + (pixel + p) * channels + c, lanes);
    }
  }
}
}  // namespace

void convolve_line(const Windows& w, const float* x, const Convolution& run, Index line) {
  const Index channels = w.input.channels, first = line * w.output.width * channels;
  const auto [size, stride, dilation, before] = w.across;
  const bool in_strips = dilation == 1 && w.output.width >= strip && channels >= lanes &&
                         before < size && (w.output.width - 1) * stride - before < w.input.width;
  auto* each = convolve_pixels;
  if (in_strips && size == 3 && stride <= 2)
    each = stride == 1 ? convolve_strips<3, 1> : convolve_strips<3, 2>;
  if (in_strips && size == 5 && stride <= 2)
    each = stride == 1 ? convolve_strips<5, 1> : convolve_strips<5, 2>;
  if (in_strips && size == 7 && stride == 1) each = convolve_strips<7, 1>;
  each(w, run, {w.down, line % w.output.height, w.input.height},
       x + line / w.output.height * w.input.height * w.input.width * channels, first);
  if (!run.epilogue.is_plain()) run.epilogue.rows(first, w.output.width, channels, channels);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(convolve_line);

void convolve_depthwise(const Windows& w, const float* x, const Convolution& run) {
  const Index cost = w.output.width * w.output.channels * w.down.size * w.across.size / 4;
  const auto lines = [&](Index begin, Index end, int) {
    for (Index line = begin; line < end; ++line)
      HWY_DYNAMIC_DISPATCH(convolve_line)(w, x, run, line);
  };
  core::parallel_for(w.output.batch * w.output.height, cost, lines, 8192 / (cost + 1) + 1);
}
}  // namespace onednnl::native::simd
#endif
