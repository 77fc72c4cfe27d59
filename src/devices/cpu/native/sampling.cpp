// Kernels that read an image between its pixels.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/blend.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
KernelPtr blend_kernel(const Request& request, bool is_planar) {
  const Dims image = request.task[0].shape, taps = request.task[ops::Blend::places(0)].shape;
  const char* name = is_planar ? "blend of planes" : "blend";
  return make_kernel(name, [=](const Launch& launch) {
    std::array<simd::Blending::Axis, 3> axes{};
    for (int i = 0; i < image.rank() - 2; ++i)
      axes[i] = {image[i + 2], launch.input<float>(ops::Blend::places(i)),
                 launch.input<float>(ops::Blend::weights(i))};
    const Extent points = taps[2], pieces = core::ceil_div(points, band);
    const simd::Blending problem{std::span{axes}.first(image.rank() - 2),
                                 taps[0],
                                 image[0],
                                 points,
                                 image[1],
                                 is_planar,
                                 launch.input<float>(ops::Blend::x),
                                 launch.output<float>()};
    core::parallel_for(image[0] * pieces, std::min(points, band) * taps[0] * (image[1] + 4),
                       [&](Extent begin, Extent end, int) {
                         for (Extent i = begin; i < end; ++i)
                           simd::blend(problem, i / pieces, i % pieces * band,
                                       std::min(points, (i % pieces + 1) * band));
                       });
  });
}

/// A vector holds one channel of several points, or several channels of one.
void offer_blend(const Offers& offers) {
  const Dims &image = offers.task[0].shape, &result = offers.task.first().shape;
  const double taps = static_cast<double>(result[0] * result[1]) *
                      std::pow(offers.task[ops::Blend::places(0)].shape[0], image.rank() - 2);
  const auto channels = static_cast<double>(image[1]);
  for (const bool is_planar : {true, false}) {
    Candidate& candidate = offers.in_row_major(
        offers.add([=](const Request& request) { return blend_kernel(request, is_planar); }));
    if (is_planar)
      candidate.writes[0] = core::strides_with_last(result, 1);
    else
      candidate.reads[ops::Blend::x] = core::channels_last(image);
    const double nanoseconds_per_tap = is_planar ? 0.3 * channels : 2 + 0.05 * channels;
    candidate.estimate += taps * nanoseconds_per_tap / 1000;
  }
}

/// Pixels with their weights, in scratch memory.
struct TapList {
  s32* pixels;
  float* weights;
  Extent count = 0;

  /// A bin's samples move one way, so a pixel that is listed is among the last two.
  void add(s32 pixel, float weight) {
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
      const auto below = static_cast<s32>(inside);
      const float share = inside - static_cast<float>(below);
      taps.add(below, (1 - share) / count);
      taps.add(below + 1 < length ? below + 1 : below, share / count);
    }
  }
};

KernelPtr roi_align_kernel(const Request& request) {
  const auto op = request.task.first().op.as<ops::RoiAlign>();
  const Dims image = request.task[0].shape;
  const Extent lines = request.task.first().shape[0] * op.height;
  const Extent image_size = image.without(0).product();
  const BinAxis down{image[2], op.samples}, across{image[3], op.samples};
  // Each thread has a list for each axis, and one of their products.
  const Extent share = core::round_up((down.most_taps() + 1) * (across.most_taps() + 1), 16);
  auto kernel = make_kernel("roi_align", [=](const Launch& launch) {
    const auto run = [&](Extent begin, Extent end, int thread) {
      auto* pixels = reinterpret_cast<s32*>(launch.scratch + thread * share * 8);
      auto* weights = reinterpret_cast<float*>(pixels + share);
      const auto list_at = [&](Extent offset) {
        return TapList{pixels + offset, weights + offset};
      };
      TapList rows = list_at(0), columns = list_at(down.most_taps());
      const TapList both = list_at(down.most_taps() + across.most_taps());
      for (Extent line = begin; line < end; ++line) {
        const float* box = launch.input<float>(ops::RoiAlign::boxes) + line / op.height * 4;
        const float* x = launch.input<float>(ops::RoiAlign::x) +
                         launch.input<s64>(ops::RoiAlign::images)[line / op.height] * image_size;
        down.list(box[1] + static_cast<float>(line % op.height) * box[3], box[3], rows);
        for (Extent bin = 0; bin < op.width; ++bin) {
          across.list(box[0] + static_cast<float>(bin) * box[2], box[2], columns);
          for (Extent i = 0, at = 0; i < rows.count; ++i) {
            for (Extent j = 0; j < columns.count; ++j, ++at) {
              both.pixels[at] = rows.pixels[i] * static_cast<s32>(image[3]) + columns.pixels[j];
              both.weights[at] = rows.weights[i] * columns.weights[j];
            }
          }
          simd::sum_pixels({x, image[1], both.pixels, both.weights, rows.count * columns.count},
                           launch.output<float>() + (line * op.width + bin) * image[1]);
        }
      }
    };
    core::parallel_for(lines, op.width * (image[1] * 8 + 64), run, op.height);
  });
  kernel->scratch_size = share * 8 * request.target.threads;
  return kernel;
}
}  // namespace

void offer_sampling(const Offers& offers) {
  const Node& node = offers.task.first();
  if (!node.op.is<ops::Blend>() && !node.op.is<ops::RoiAlign>()) return;
  const Dims& image = offers.task[0].shape;
  if (node.dtype != DType::f32 ||
      image.slice(2, image.rank()).product() > std::numeric_limits<s32>::max())
    return;
  if (node.op.is<ops::RoiAlign>()) {
    offers.in_order({0, 2, 3, 1}, offers.add(roi_align_kernel));
    return;
  }
  const auto is_f32 = [](const Operand& operand) { return operand.dtype == DType::f32; };
  if (std::all_of(offers.task.operands.begin(), offers.task.operands.end(), is_f32))
    offer_blend(offers);
}
}  // namespace onednnl::native
