// The gradient of a convolution's filters: the transpose of its windows, times the gradient of its
// output. The depth of that product is the pixels, which are packed a block at a time.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/filter_gradient.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/tile-inl.hpp"
#include "devices/cpu/native/simd/windows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
constexpr Index block_pixels = 256, max_rows = Index{12} * tile_rows;
constexpr Index windows_size = (block_pixels + 1) * column_gap;
}  // namespace

Index filter_gradient_scratch(const Windows& w) {
  return windows_size + block_pixels * panels_in(w.output.channels) * panel;
}

void filter_gradient(const Windows& w, const float* x, const float* gradient, float* out,
                     float* scratch) {
  const Index pixels = w.output.batch * w.output.height * w.output.width,
              filters = w.output.channels;
  const Index taps = w.down.size * w.across.size * w.input.channels,
              threads = core::available_threads();
  const Index blocks = (taps + max_rows * threads - 1) / (max_rows * threads) * threads;
  const Index step = (pixels - 1) / ((pixels - 1) / block_pixels + 1) + 1;
  core::parallel_for(
      blocks, pixels * filters * (taps / blocks + 1) / 8,
      [&](Index begin, Index end, int thread) HWY_ATTR {
        float *windows = scratch + thread * HWY_NAMESPACE::filter_gradient_scratch(w),
              *panels = windows + windows_size;
        for (Index pixel = 0; pixel < pixels; pixel += step) {
          const Index depth = HWY_MIN(step, pixels - pixel);
          for (Index j = 0; j < filters; j += panel)
            pack_columns({gradient + pixel * filters + j, filters, 1}, depth, filters - j,
                         panels + j * depth);
          for (Index block = begin; block < end; ++block) {
            const Index row = taps * block / blocks, rows = taps * (block + 1) / blocks - row;
            if (rows == 0) continue;
            pack_windows(w, x, pixel, depth, row, rows, windows, column_gap);
            for (Index j = 0; j < filters; j += panel) {
              float* c = out + row * filters + j;
              multiply_panel({windows, 1, panels + j * depth, depth, c, filters, filters - j,
                              pixel > 0 ? c : nullptr, filters, column_gap},
                             rows);
            }
          }
        }
      });
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(filter_gradient_scratch);
HWY_EXPORT(filter_gradient);

Index filter_gradient_scratch(const Windows& windows) {
  return HWY_DYNAMIC_DISPATCH(filter_gradient_scratch)(windows);
}

void filter_gradient(const Windows& windows, const float* x, const float* gradient, float* out,
                     float* scratch) {
  HWY_DYNAMIC_DISPATCH(filter_gradient)(windows, x, gradient, out, scratch);
}
}  // namespace onednnl::native::simd
#endif
