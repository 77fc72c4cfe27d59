// Kernels that read an image between its pixels, a vector of channels at a time.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/blend.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
KernelPtr blend_kernel(const Request& request) {
  const Dims taps = request.task[ops::Blend::indices].shape;
  return make_kernel("blend", [taps, width = request.task[0].shape[1]](const Launch& launch) {
    const simd::Blending problem{launch.input<float>(ops::Blend::table),
                                 width,
                                 launch.input<s64>(ops::Blend::indices),
                                 launch.input<float>(ops::Blend::weights),
                                 taps[0],
                                 taps[1],
                                 launch.output<float>()};
    core::parallel_for(taps[1], taps[0] * (width / 2 + 4),
                       [&](Extent begin, Extent end, int) { simd::blend(problem, begin, end); });
  });
}

/// Pixels with their weights, in scratch memory.
struct TapList {
  s64* pixels;
  float* weights;
  Extent count = 0;

  /// A bin's samples move one way, so a pixel that is listed is among the last two.
  void add(s64 pixel, float weight) {
    for (Extent i = std::max<Extent>(count - 2, 0); i < count; ++i) {
      if (pixels[i] != pixel) continue;
      weights[i] += weight;
      return;
    }
    pixels[count] = pixel;
    weights[count++] = weight;
  }
};

/// One axis of an image, along which boxes are cut into bins.
struct BinAxis {
  Extent length;
  Extent samples;

  Extent most_taps() const { return samples > 0 ? 2 * samples : length; }

  /// The pixels that a bin reads, with their shares of its mean.
  void list(float start, float size, TapList& taps) const {
    const float count = samples > 0 ? static_cast<float>(samples) : std::ceil(size);
    const auto end = static_cast<float>(length);
    // A bin may be far larger than the image. Its samples are then about a pixel apart.
    const float first =
        samples > 0 ? 0 : std::max(std::floor((-1 - start) * count / size - 0.5F), 0.F);
    taps.count = 0;
    for (Extent i = 0; i < std::max(samples, 2 * length + 6); ++i) {
      const float sample = first + static_cast<float>(i);
      const float at = start + (sample + 0.5F) * size / count;
      if (!(sample < count)) break;
      if (!(at >= -1 && at <= end)) continue;
      const float inside = std::clamp(at, 0.F, end - 1);
      const auto below = static_cast<s64>(inside);
      const float share = inside - static_cast<float>(below);
      taps.add(below, (1 - share) / count);
      taps.add(std::min(below + 1, length - 1), share / count);
    }
  }
};

KernelPtr roi_align_kernel(const Request& request) {
  const auto op = request.task.first().op.as<ops::RoiAlign>();
  const Dims image = request.task[0].shape;
  const Extent lines = request.task.first().shape[0] * op.height;
  const BinAxis down{image[2], op.samples}, across{image[3], op.samples};
  // Each thread has a list for each axis, and one of their products.
  const Extent share = core::round_up((down.most_taps() + 1) * (across.most_taps() + 1), 16);
  auto kernel = make_kernel("roi_align", [=](const Launch& launch) {
    const auto run = [&](Extent begin, Extent end, int thread) {
      auto* pixels = reinterpret_cast<s64*>(launch.scratch + thread * share * 12);
      auto* weights = reinterpret_cast<float*>(pixels + share);
      const auto list_at = [&](Extent offset) {
        return TapList{pixels + offset, weights + offset};
      };
      TapList rows = list_at(0), columns = list_at(down.most_taps());
      const TapList both = list_at(down.most_taps() + across.most_taps());
      for (Extent line = begin; line < end; ++line) {
        const float* box = launch.input<float>(ops::RoiAlign::boxes) + line / op.height * 4;
        const Extent top = launch.input<s64>(ops::RoiAlign::images)[line / op.height] * image[2];
        down.list(box[1] + static_cast<float>(line % op.height) * box[3], box[3], rows);
        for (Extent bin = 0; bin < op.width; ++bin) {
          across.list(box[0] + static_cast<float>(bin) * box[2], box[2], columns);
          for (Extent i = 0, at = 0; i < rows.count; ++i) {
            for (Extent j = 0; j < columns.count; ++j, ++at) {
              both.pixels[at] = (top + rows.pixels[i]) * image[3] + columns.pixels[j];
              both.weights[at] = rows.weights[i] * columns.weights[j];
            }
          }
          simd::blend({launch.input<float>(ops::RoiAlign::x), image[1], both.pixels, both.weights,
                       rows.count * columns.count, 1,
                       launch.output<float>() + (line * op.width + bin) * image[1]},
                      0, 1);
        }
      }
    };
    core::parallel_for(lines, op.width * (image[1] * 8 + 64), run, op.height);
  });
  kernel->scratch_size = share * 12 * request.target.threads;
  return kernel;
}
}  // namespace

void offer_sampling(const Offers& offers) {
  const Node& node = offers.task.first();
  if (node.dtype != DType::f32) return;
  if (node.op.is<ops::Blend>()) offers.in_row_major(offers.add(blend_kernel));
  if (node.op.is<ops::RoiAlign>()) offers.in_order({0, 2, 3, 1}, offers.add(roi_align_kernel));
}
}  // namespace onednnl::native
