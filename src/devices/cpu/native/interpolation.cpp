// Linear interpolation in one or two dimensions: along the rows, and then between two of them.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/blend.hpp"
#include "devices/cpu/native/simd/pixels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using simd::Neighbours;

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
      std::copy_n(x, across.to, out);
    } else {
      for (const auto& [pixels, weights] : std::span{columns, columns + across.to})
        *out++ = x[pixels[0]] * weights[0] + x[pixels[1]] * weights[1];
    }
  }

  /// `kept` holds the last even row and the last odd row that were stretched.
  void write_planes(const float* x, const Neighbours* columns, float* kept, float* out,
                    Extent begin, Extent end) const {
    const Extent in_length = across.from, length = across.to;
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

  /// The pixels lie `from` apart in x, and `to` apart in the result.
  void write_pixels(const float* x, Extent from, const Neighbours* columns, float* out, Extent to,
                    Extent begin, Extent end) const {
    for (Extent row = begin; row < end; ++row) {
      const Neighbours rows = down[row % down.to];
      simd::blend_row({x + row / down.to * down.from * across.from * from, channels, from,
                       across.from * from, rows, columns, down.from != down.to,
                       across.from != across.to, across.to, out + row * across.to * to, to});
    }
  }

  ResizedAxis down{}, across{};
  Extent images, channels;
};

KernelPtr interpolation_kernel(const Request& request, const Resizing& job, bool is_planar) {
  const Operand& x = request.task[0];
  const Extent from = is_planar ? 1 : row_stride(x.shape, x.strides, 1).value(),
               to = is_planar ? 1
                              : row_stride(request.task.first().shape, request.writes, 1).value();
  const Extent length = job.across.to * job.channels,
               table = core::round_up(job.across.to * Extent{sizeof(Neighbours)}, core::alignment),
               share =
                   !is_planar || job.down.from == job.down.to ? 0 : core::round_up(2 * length, 16);
  auto kernel = make_kernel("interpolation", [=](const Launch& launch) {
    auto* columns = reinterpret_cast<Neighbours*>(launch.scratch);
    core::parallel_for(job.across.to, 16, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) columns[i] = job.across[i];
    });
    core::parallel_for(job.images * job.down.to, length, [&](Extent begin, Extent end, int thread) {
      if (!is_planar)
        return job.write_pixels(launch.input<float>(0), from, columns, launch.output<float>(), to,
                                begin, end);
      job.write_planes(launch.input<float>(0), columns,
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
    Candidate& candidate = offers.in_row_major(offers.add(
        [=](const Request& request) { return interpolation_kernel(request, job, is_planar); }));
    if (!is_planar) {
      candidate.reads[0] = as_rows(task[0].shape, task[0].strides, 1);
      candidate.writes[0] = offers.rows_to_write(1);
    }
    const Extent rows =
        job.images * (is_planar ? std::min(job.down.from, 2 * job.down.to) : job.down.to);
    const double microseconds_per_pixel = is_planar ? 0.0005 : 0.001;
    candidate.estimate +=
        static_cast<double>(rows) * static_cast<double>(job.across.to) * microseconds_per_pixel;
  }
}
}  // namespace onednnl::native
