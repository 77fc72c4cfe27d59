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

/// One line of the output and of the addend, which may be null.
struct Line {
  float* out;
  const float* addend;
  Index stride, addend_stride;
};

/// One line, for any window.
void convolve_pixels(const Windows& w, const Convolution& run, const Taps& down, const float* x,
                     const Line& to) {
  const Index channels = w.input.channels, step = w.input.stride, line_step = w.input.width * step;
  const Index down_step = w.down.dilation * line_step, across_step = w.across.dilation * step;
  const Index filter_step = w.across.size * channels, lines = down.end - down.first;
  for (Index pixel = 0; pixel < w.output.width; ++pixel) {
    const Taps across{w.across, pixel, w.input.width};
    const Index corner = down.place * line_step + across.place * step,
                first_tap = down.first * filter_step + across.first * channels,
                taps = across.end - across.first;
    const float* addend = to.addend ? to.addend + pixel * to.addend_stride : nullptr;
    float* out = to.out + pixel * to.stride;
    for (Index c = 0; c < channels; c += lanes) {
      const Index left = channels - c;
      Vec sum = run.bias ? load(run.bias + c, left) : splat(0);
      for (Index i = 0; i < lines; ++i) {
        Index at = corner + i * down_step + c, tap = first_tap + i * filter_step + c;
        for (Index j = 0; j < taps; ++j, at += across_step, tap += channels)
          sum = hn::MulAdd(load(run.filters + tap, left), load(x + at, left), sum);
      }
      if (addend) sum = sum + load(addend + c, left);
      store(run.epilogue.relu ? relu(sum) : sum, out + c, left);
    }
  }
}

/// So many sums leave room for the weights of a line of a window in sixteen registers.
constexpr Index strip = 7;

/// The same in strips of pixels, which load each input once. The last strip and the last vector of
/// channels overlap those before them.
template <Index Size, Index Stride>
void convolve_strips(const Windows& w, const Convolution& given, const Taps& down, const float* x,
                     const Line& line) {
  const Convolution run = given;
  const Line to = line;
  const Index channels = w.input.channels, step = w.input.stride, width = w.input.width;
  const Index lines = down.end - down.first, down_step = w.down.dilation * width * step;
  for (Index next = 0; next < w.output.width; next += strip) {
    const Index pixel = HWY_MIN(next, w.output.width - strip),
                start = pixel * Stride - w.across.before;
    const Index first = -start, end = width - start;
    for (Index vector = 0; vector < channels; vector += lanes) {
      const Index c = HWY_MIN(vector, channels - lanes);
      Vec sums[strip], weights[Size];
#pragma GCC unroll 7
      for (Vec& sum : sums) sum = run.bias ? hn::LoadU(tag, run.bias + c) : splat(0);
      Index tap = down.first * Size * channels + c,
            corner = (down.place * width + start) * step + c;
      for (Index i = 0; i < lines; ++i, corner += down_step) {
#pragma GCC unroll 7
        for (Index j = 0; j < Size; ++j, tap += channels)
          weights[j] = hn::LoadU(tag, run.filters + tap);
        Index at = corner;
#pragma GCC unroll 20
        for (Index column = 0; column < (strip - 1) * Stride + Size; ++column, at += step) {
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
      if (to.addend) {
        const float* addend = to.addend + pixel * to.addend_stride + c;
#pragma GCC unroll 7
        for (Index p = 0; p < strip; ++p)
          sums[p] = sums[p] + hn::LoadU(tag, addend + p * to.addend_stride);
      }
      if (run.epilogue.relu) {
#pragma GCC unroll 7
        for (Vec& sum : sums) sum = relu(sum);
      }
      float* out = to.out + pixel * to.stride + c;
#pragma GCC unroll 7
      for (Index p = 0; p < strip; ++p) hn::StoreU(sums[p], tag, out + p * to.stride);
    }
  }
}
}  // namespace

void convolve_line(const Windows& w, const float* x, const Convolution& run, Index line) {
  const Index channels = w.input.channels, first = line * w.output.width;
  const Epilogue& epilogue = run.epilogue;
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
       x + line / w.output.height * w.input.height * w.input.width * w.input.stride,
       {run.out + first * w.output.stride,
        epilogue.addend ? epilogue.addend + first * epilogue.addend_stride : nullptr,
        w.output.stride, epilogue.addend_stride});
  if (!epilogue.is_plain()) epilogue.rows(first * channels, w.output.width, channels, channels);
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
