// Linear interpolation in one or two dimensions: along the rows, and then between two of them.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/blend.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
struct Neighbours {
  s32 pixels[2];
  float weights[2];
};

struct ResizedAxis {
  Extent from, to;
  bool aligns_corners;

  /// Positions are exact fractions, as in the op's decomposition.
  Neighbours operator[](Extent i) const {
    const Extent unit = aligns_corners ? std::max<Extent>(to - 1, 1) : 2 * to;
    const Extent at =
        aligns_corners ? i * (from - 1) : std::max<Extent>(2 * i * from + from - to, 0);
    const Extent below = at / unit, rest = at % unit;
    const auto share = [=](Extent parts) {
      return static_cast<float>(parts) / static_cast<float>(unit);
    };
    return {{static_cast<s32>(below), static_cast<s32>(std::min(below + 1, from - 1))},
            {share(unit - rest), share(rest)}};
  }
};

/// Images of [height, width, channels]. A planar one is an image for each channel.
struct Resizing {
  Resizing(const Task& task, bool is_planar) {
    const Dims &x = task[0].shape, &y = task.first().shape;
    const bool corners = task.first().op.as<ops::Interpolate>().align_corners;
    down = x.rank() == 3 ? ResizedAxis{1, 1, corners} : ResizedAxis{x[2], y[2], corners};
    across = {x[-1], y[-1], corners};
    channels = is_planar ? 1 : x[1];
    images = is_planar ? x[0] * x[1] : x[0];
  }

  void stretch_row(const float* x, const Neighbours* columns, float* out) const {
    if (across.from == across.to) {
      std::copy_n(x, across.to * channels, out);
    } else if (channels == 1) {
      for (const auto& [pixels, weights] : std::span{columns, columns + across.to})
        *out++ = x[pixels[0]] * weights[0] + x[pixels[1]] * weights[1];
    } else {
      for (Extent i = 0; i < across.to; ++i)
        simd::sum_pixels({x, channels, columns[i].pixels, columns[i].weights, 2},
                         out + i * channels);
    }
  }

  /// `kept` holds the last even row and the last odd row that were stretched.
  void write_rows(const float* x, const Neighbours* columns, float* kept, float* out, Extent begin,
                  Extent end) const {
    const Extent in_length = across.from * channels, length = across.to * channels;
    Extent held[2] = {-1, -1};
    for (Extent row = begin; row < end; ++row) {
      if (down.from == down.to) {
        stretch_row(x + row * in_length, columns, out + row * length);
        continue;
      }
      Neighbours rows = down[row % down.to];
      for (s32& pixel : rows.pixels) {
        const Extent source = row / down.to * down.from + pixel;
        pixel %= 2;
        if (std::exchange(held[pixel], source) != source)
          stretch_row(x + source * in_length, columns, kept + pixel * length);
      }
      simd::sum_pixels({kept, length, rows.pixels, rows.weights, 2}, out + row * length);
    }
  }

  ResizedAxis down{}, across{};
  Extent images, channels;
};

KernelPtr interpolation_kernel(const Request& request, const Resizing& job) {
  const Extent length = job.across.to * job.channels,
               table = core::round_up(job.across.to * Extent{sizeof(Neighbours)}, core::alignment),
               share = job.down.from == job.down.to ? 0 : core::round_up(2 * length, 16);
  auto kernel = make_kernel("interpolation", [=](const Launch& launch) {
    auto* columns = reinterpret_cast<Neighbours*>(launch.scratch);
    core::parallel_for(job.across.to, 16, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) columns[i] = job.across[i];
    });
    core::parallel_for(job.images * job.down.to, length, [&](Extent begin, Extent end, int thread) {
      job.write_rows(launch.input<float>(0), columns,
                     reinterpret_cast<float*>(launch.scratch + table) + thread * share,
                     launch.output<float>(), begin, end);
    });
  });
  kernel->scratch_size = table + share * 4 * request.target.threads;
  return kernel;
}
}  // namespace

void offer_interpolation(const Offers& offers) {
  const Task& task = offers.task;
  const Node& node = task.first();
  if (!node.op.is<ops::Interpolate>() || node.dtype != DType::f32 || node.shape.rank() > 4) return;
  for (const Extent extent : task[0].shape + node.shape)
    if (extent == 0 || extent > std::numeric_limits<s32>::max()) return;
  for (const bool is_planar : {true, false}) {
    const Resizing job{task, is_planar};
    const Dims axes = Dims::iota(node.shape.rank());
    Candidate& candidate = offers.in_order(
        is_planar ? axes : axes.without(1) + Dims{1},
        offers.add([=](const Request& request) { return interpolation_kernel(request, job); }));
    const Extent rows = job.images * std::min(job.down.from, 2 * job.down.to);
    const double microseconds_per_pixel = job.channels == 1 ? 0.0005 : 0.002;
    candidate.estimate +=
        static_cast<double>(rows) * static_cast<double>(job.across.to) * microseconds_per_pixel;
  }
}
}  // namespace onednnl::native
