// Pooling and its gradients, channels last. oneDNN's loses NaN and infinity, and lacks some
// divisors and windows.
module;
#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <type_traits>

#include "backend/native/simd/kernels.hpp"
#include "core/parallel.hpp"
module onednnl.backend.native;

namespace onednnl::native {
namespace {
/// The input's indices that a window covers on one axis, and its share of a mean's divisor.
struct Cover {
  Extent first = 0, end = 1, step = 1, divisor = 1;
};

/// The window of one output pixel.
struct Taps {
  std::array<Cover, 3> on = {};
  std::array<Extent, 3> stride = {};
  Extent image = 0;  ///< The offset of its image.

  float divisor() const {
    return static_cast<float>(on[0].divisor) * static_cast<float>(on[1].divisor * on[2].divisor);
  }
  /// Visits the offset of each input pixel, in order.
  template <class Visit>
  void each(const Visit& visit) const {
    for (Extent i = on[0].first; i < on[0].end; i += on[0].step)
      for (Extent j = on[1].first; j < on[1].end; j += on[1].step)
        for (Extent k = on[2].first; k < on[2].end; k += on[2].step)
          visit(image + i * stride[0] + j * stride[1] + k * stride[2]);
  }
};

struct Pooling {
  core::Params params;
  Dims input, output;
  Dims strides = core::channels_last(input);
  Extent channels = input[1], pixels = output.product() / channels;

  Cover cover(int axis, Extent place) const {
    const Extent length = input[axis];
    if (params.has(core::Flag::adaptive)) {
      __extension__ using Wide = __int128;
      const Extent count = output[axis];
      const auto first = static_cast<Extent>(Wide{place} * length / count);
      const auto end = static_cast<Extent>((Wide{place + 1} * length + count - 1) / count);
      return {first, end, 1, end - first};
    }
    const core::Window& window = params.windows[axis - 2];
    const Extent start = place * window.stride - window.before, step = window.dilation;
    const Extent first = start < 0 ? start + core::round_up(-start, step) : start;
    const Extent end = std::min(start + window.reach(), length);
    // What ceil mode adds beyond the padding never counts.
    const Extent counted = params.has(core::Flag::count_padding)
                               ? std::min(start + window.reach(), length + window.after) - start
                               : std::max<Extent>(end - first, 0);
    return {first, end, step, step == 1 ? counted : core::ceil_div(counted, step)};
  }

  Taps taps(Extent pixel) const {
    Taps taps;
    for (int axis = input.rank() - 1; axis >= 2; pixel /= output[axis--]) {
      taps.on[axis - 2] = cover(axis, pixel % output[axis]);
      taps.stride[axis - 2] = strides[axis];
    }
    taps.image = pixel * strides[0];
    return taps;
  }
};

template <class T>
void pool(const Pooling& p, bool mean, const T* x, T* out) {
  const Op step = mean ? Op::add : Op::maximum;
  const simd::Loop combine = std::is_same_v<T, float> ? simd::float_loop(step) : integer_loop(step);
  using Limits = std::numeric_limits<T>;
  const T nothing = mean ? 0 : Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  constexpr Extent band = 4096;
  core::parallel_for(
      p.pixels, p.input.product() / p.pixels + p.channels, [&](Extent begin, Extent end, int) {
        for (Extent pixel = begin; pixel < end; ++pixel) {
          const Taps taps = p.taps(pixel);
          for (Extent channel = 0; channel < p.channels; channel += band) {
            const auto width = static_cast<int>(std::min(band, p.channels - channel));
            T* to = out + pixel * p.channels + channel;
            std::fill_n(to, width, nothing);
            taps.each([&](Extent at) {
              const simd::Stream operands[] = {{to}, {x + at + channel}};
              combine(operands, to, width, 0, 0);
            });
            for (int c = 0; mean && c < width; ++c) to[c] /= static_cast<T>(taps.divisor());
          }
        }
      });
}

/// Hands each output's gradient to its window: to the first maximum, or evenly to all.
void unpool(const Pooling& p, bool mean, const Launch& launch) {
  constexpr Extent band = 256;
  const Extent each = p.pixels / p.input[0], size = p.input.product() / p.input[0];
  // Windows overlap, so one thread has all of an image.
  core::parallel_for(p.input[0], 2 * size, [&](Extent begin, Extent end, int) {
    auto* out = static_cast<float*>(launch.output);
    for (Extent pixel = begin * each; pixel < end * each; ++pixel) {
      if (pixel % each == 0) std::fill_n(out + pixel / each * size, size, 0.0F);
      const Taps taps = p.taps(pixel);
      for (Extent channel = 0; channel < p.channels; channel += band) {
        const Extent width = std::min(band, p.channels - channel),
                     own = pixel * p.channels + channel;
        float pending[band];
        std::copy_n(launch.input<float>(mean ? 0 : 2) + own, width, pending);
        for (Extent c = 0; mean && c < width; ++c) pending[c] /= taps.divisor();
        taps.each([&](Extent at) {
          if (mean) return simd::add_rows(pending, 1, 0, width, out + at + channel);
          simd::claim_row(launch.input<float>(0) + at + channel, launch.input<float>(1) + own,
                          pending, out + at + channel, width);
        });
      }
    }
  });
}

/// The transpose of a max pool's gradient, which only a second derivative needs.
void pick(const Pooling& p, const Launch& launch) {
  for (Extent i = 0; i < p.output.product(); ++i) {
    float& out = static_cast<float*>(launch.output)[i] = 0;
    bool found = false;
    p.taps(i / p.channels).each([&](Extent pixel) {
      const Extent at = pixel + i % p.channels;
      if (found || launch.input<float>(0)[at] < launch.input<float>(1)[i]) return;
      out = launch.input<float>(2)[at];
      found = true;
    });
  }
}

Dims channels_inside(const Dims& shape) { return Dims::iota(shape.rank()).without(1) + Dims{1}; }
}  // namespace

KernelPtr pool_kernel(const Task& task) {
  const Node& node = task.first();
  return make_kernel(task, channels_inside(node.shape), "pool",
                     [p = Pooling{node.params, task[0].shape, node.shape}, dtype = node.dtype,
                      mean = node.op == Op::avg_pool](const Launch& launch) {
                       if (dtype == DType::f32)
                         pool(p, mean, launch.input<float>(0), static_cast<float*>(launch.output));
                       else
                         pool(p, mean, launch.input<s64>(0), static_cast<s64*>(launch.output));
                     });
}

KernelPtr unpool_kernel(const Task& task) {
  const Node& node = task.first();
  const Pooling p = node.op == Op::avg_unpool ? Pooling{node.params, node.shape, task[0].shape}
                                              : Pooling{node.params, task[0].shape, task[1].shape};
  return make_kernel(task, channels_inside(node.shape), core::name_of(node.op),
                     [p, op = node.op](const Launch& launch) {
                       op == Op::max_pick ? pick(p, launch)
                                          : unpool(p, op == Op::avg_unpool, launch);
                     });
}
}  // namespace onednnl::native
