// Pooling, channels last. oneDNN's loses NaN and infinity, and lacks some divisors and windows.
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

Cover cover(const Node& node, const Dims& input, int axis, Extent place) {
  const Extent length = input[axis];
  if (node.params.has(core::Flag::adaptive)) {
    __extension__ using Wide = __int128;
    const Extent count = node.shape[axis];
    const auto first = static_cast<Extent>(Wide{place} * length / count);
    const auto end = static_cast<Extent>((Wide{place + 1} * length + count - 1) / count);
    return {first, end, 1, end - first};
  }
  const core::Window& window = node.params.windows[axis - 2];
  const Extent start = place * window.stride - window.before, step = window.dilation;
  const Extent first = start + core::round_up(std::max<Extent>(-start, 0), step);
  const Extent end = std::min(start + window.reach(), length);
  // What ceil mode adds beyond the padding never counts.
  const Extent counted = node.params.has(core::Flag::count_padding)
                             ? std::min(start + window.reach(), length + window.after) - start
                             : std::max<Extent>(end - first, 0);
  return {first, end, step, core::ceil_div(counted, step)};
}

template <class T>
void pool(const Node& node, const Dims& input, const T* x, T* out) {
  const bool mean = node.op == Op::avg_pool;
  const Op step = mean ? Op::add : Op::maximum;
  const simd::Loop combine = std::is_same_v<T, float> ? simd::float_loop(step) : integer_loop(step);
  using Limits = std::numeric_limits<T>;
  const T nothing = mean ? 0 : Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  const Extent channels = input[1], pixels = node.shape.product() / channels;
  const Dims strides = core::channels_last(input);
  constexpr Extent band = 4096;

  core::parallel_for(
      pixels, input.product() / pixels + channels, [&](Extent begin, Extent end, int) {
        for (Extent pixel = begin; pixel < end; ++pixel) {
          std::array<Cover, 3> on;
          std::array<Extent, 3> stride{};
          Extent image = pixel;
          for (int axis = input.rank() - 1; axis >= 2; --axis) {
            on[axis - 2] = cover(node, input, axis, image % node.shape[axis]);
            stride[axis - 2] = strides[axis];
            image /= node.shape[axis];
          }
          for (Extent channel = 0; channel < channels; channel += band) {
            const auto width = static_cast<int>(std::min(band, channels - channel));
            T* to = out + pixel * channels + channel;
            const T* from = x + image * strides[0] + channel;
            std::fill_n(to, width, nothing);
            for (Extent i = on[0].first; i < on[0].end; i += on[0].step) {
              for (Extent j = on[1].first; j < on[1].end; j += on[1].step) {
                for (Extent k = on[2].first; k < on[2].end; k += on[2].step) {
                  const simd::Stream operands[] = {
                      {to}, {from + i * stride[0] + j * stride[1] + k * stride[2]}};
                  combine(operands, to, width, 0, 0);
                }
              }
            }
            if (!mean) continue;
            const T divisor =
                static_cast<T>(on[0].divisor) * static_cast<T>(on[1].divisor * on[2].divisor);
            for (int c = 0; c < width; ++c) to[c] /= divisor;
          }
        }
      });
}
}  // namespace

KernelPtr pool_kernel(const Task& task) {
  const Dims order = Dims::iota(task[0].shape.rank()).without(1) + Dims{1};
  return make_kernel(
      task, order, "pool", [node = task.first(), input = task[0].shape](const Launch& launch) {
        if (node.dtype == DType::f32)
          pool(node, input, launch.input<float>(0), static_cast<float*>(launch.output));
        else
          pool(node, input, launch.input<s64>(0), static_cast<s64*>(launch.output));
      });
}
}  // namespace onednnl::native
