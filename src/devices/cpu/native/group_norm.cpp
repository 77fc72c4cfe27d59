// Group and instance norms: one pass for the moments, and one that maps each channel.
//
// The moments are taken in f64 around the group's first element. That lies within the square root
// of their count of deviations from the mean, so the variance does not cancel.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/pixels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using ops::GroupNorm;

struct GroupNorming {
  GroupNorm op;
  Extent images, channels, pixels;
  bool is_planar;
  Extent members = channels / op.groups;
  /// The moments are those of the columns of matrices, which are groups if planar, and else images.
  Extent matrices = is_planar ? images * op.groups : images, width = is_planar ? 64 : channels;
  Extent size = (is_planar ? members : channels) * pixels;
  /// Few matrices are cut up for the threads, by their shape alone, so that the result is the same.
  Extent cuts = std::clamp<Extent>(std::min(16 / matrices, size / 16384), 1, 16);
  /// For each cut: the sums, the squares and the origins of the columns.
  Extent cut_doubles = core::round_up(3 * width, 8);

  Extent moments_size() const { return matrices * cuts * cut_doubles * 8; }
  Extent scratch_size() const { return moments_size() + 2 * images * channels * 4; }
  double* moments_of(const Launch& launch, Extent cut) const {
    return reinterpret_cast<double*>(launch.scratch) + cut * cut_doubles;
  }

  void take_moments(const Launch& launch, Extent task) const {
    const float* x = launch.input<float>(GroupNorm::x) + task / cuts * size;
    double *sums = moments_of(launch, task), *squares = sums + width;
    auto* origins = reinterpret_cast<float*>(squares + width);
    std::fill_n(sums, 2 * width, 0.0);
    for (Extent i = 0, run = is_planar ? width : members; i < width; i += run)
      std::fill_n(origins + i, run, x[i]);
    const Extent rows = size / width, cut = task % cuts, first = rows * cut / cuts;
    simd::add_moments(x + first * width, rows * (cut + 1) / cuts - first, width, origins, sums,
                      squares);
    if (cut == 0 && size % width > 0)
      simd::add_moments(x + rows * width, 1, size % width, origins, sums, squares);
  }

  /// Writes the mean and the scale of each channel of a group, which are counted over all images.
  void sum_up(const Launch& launch, Extent group, float* means, float* scales) const {
    const Extent matrix = is_planar ? group : group / op.groups,
                 channel = group % op.groups * members, first = is_planar ? 0 : channel;
    double sum = 0, square = 0;
    for (Extent cut = matrix * cuts; cut < (matrix + 1) * cuts; ++cut) {
      for (Extent i = first; i < (is_planar ? width : first + members); ++i) {
        sum += moments_of(launch, cut)[i];
        square += moments_of(launch, cut)[width + i];
      }
    }
    const auto count = static_cast<double>(members * pixels);
    const double shift = sum / count, variance = std::max(square / count - shift * shift, 0.0);
    const double mean = launch.input<float>(GroupNorm::x)[matrix * size + first] + shift;
    const double unit = 1 / std::sqrt(variance + op.eps);
    for (Extent i = 0; i < members; ++i) {
      means[group * members + i] = static_cast<float>(mean);
      scales[group * members + i] =
          static_cast<float>(unit * launch.input<float>(GroupNorm::weight)[channel + i]);
    }
  }

  void run(const Launch& launch, const Epilogue& epilogue) const {
    core::parallel_for(matrices * cuts, size / cuts / 2 + width,
                       [&](Extent begin, Extent end, int) {
                         for (Extent task = begin; task < end; ++task) take_moments(launch, task);
                       });
    auto* means = reinterpret_cast<float*>(launch.scratch + moments_size());
    float* scales = means + images * channels;
    core::parallel_for(images * op.groups, 64 + members, [&](Extent begin, Extent end, int) {
      for (Extent group = begin; group < end; ++group) sum_up(launch, group, means, scales);
    });
    // Blocks are elements if planar, and else pixels. So many in a row have the same numbers.
    const Extent block = is_planar ? 1 : channels;
    const auto map = [&](Extent begin, Extent end, int) {
      while (begin < end) {
        const Extent line = begin / pixels, count = std::min(end, (line + 1) * pixels) - begin;
        const Extent at = line * block;
        simd::standardise(launch.input<float>(GroupNorm::x) + begin * block,
                          launch.output<float>() + begin * block, is_planar ? 1 : count,
                          is_planar ? count : channels,
                          {means + at, scales + at,
                           launch.input<float>(GroupNorm::bias) + at % channels, !is_planar});
        begin += count;
      }
    };
    epilogue.after_blocks(launch, images * channels * pixels / block, block, block / 2 + 1, map);
  }
};

KernelPtr group_norm_kernel(const Request& request, bool is_planar) {
  const Node& node = request.task.first();
  const Dims& shape = node.shape;
  const GroupNorming job{node.op.as<GroupNorm>(), shape[0], shape[1],
                         shape.slice(2, shape.rank()).product(), is_planar};
  auto kernel = make_kernel("group_norm", [job, epilogue = Epilogue{request}](
                                              const Launch& launch) { job.run(launch, epilogue); });
  kernel->scratch_size = job.scratch_size();
  kernel->overwrites = {GroupNorm::x};
  return kernel;
}
}  // namespace

void offer_group_norm(const Offers& offers) {
  const Node& node = offers.task.first();
  const auto* norm = node.op.get_if<GroupNorm>();
  if (!norm || node.dtype != DType::f32 || node.shape.contains(0)) return;
  const Dims axes = Dims::iota(node.shape.rank());
  const Extent channels = node.shape[1], pixels = node.shape.slice(2, axes.rank()).product();
  for (const bool is_planar : {false, true}) {
    // The moments of a small group would take more room than its elements.
    if (is_planar && channels / norm->groups * pixels < 256) continue;
    Candidate& candidate = offers.in_order(
        is_planar ? axes : axes.without(1) + Dims{1},
        offers.add([=](const Request& request) { return group_norm_kernel(request, is_planar); }));
    constexpr double microseconds_per_row = 0.001;
    const Extent rows = node.shape[0] * (is_planar ? 8 * channels : pixels);
    candidate.estimate += static_cast<double>(rows) * microseconds_per_row;
  }
}
}  // namespace onednnl::native
