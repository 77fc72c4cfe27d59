// Convolutions without a stride, and their transposes, as Winograd's: with fewer multiplications.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/convolution.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/conv.hpp"

namespace onednnl::native {
namespace {
KernelPtr winograd_kernel(const Request& request, simd::Winograd p) {
  const Task& task = request.task;
  p.sweep = sweep_of(task, task[Layer::x].strides, request.writes);
  const Extent threads = request.target.threads;
  const simd::WinogradSizes sizes = simd::winograd_sizes(p, threads);
  const auto pack = [p](const simd::FilterSource& source, float* to) {
    simd::pack_winograd_filters(p, source, to);
  };
  const auto packed = task[Layer::weight].constant
                          ? packed_filters(request, "Winograd", sizes.filters, pack)
                          : nullptr;
  auto kernel = make_kernel(
      core::text("Winograd convolution, {}", simd::target_name()),
      [=, flips = is_transposed(task),
       operands = ConvolutionOperands{request}](const Launch& launch) {
        auto* scratch = reinterpret_cast<float*>(launch.scratch);
        float* own = scratch + sizes.scratch;
        if (!packed) pack({launch.inputs[Layer::weight], flips, nullptr}, own);
        simd::convolve_transformed(
            p, operands.bind(launch, packed ? static_cast<void*>(packed->kernel_bytes()) : own),
            threads, scratch);
      });
  kernel->scratch_size = (sizes.scratch + (packed ? 0 : sizes.filters)) * 4;
  return kernel;
}

/// The multiplications that would take as long at the full rate. Each term counts vectors.
double winograd_work(const simd::Winograd& p, Extent threads, bool packs) {
  const simd::Sweep& s = p.sweep;
  const Extent lanes = simd::float_lanes();
  const auto number = [](Extent count) { return static_cast<double>(count); };
  const double tiles = number(p.tiles()), planes = number(p.planes()), pieces = number(p.pieces());
  const double inputs = pieces * number(core::ceil_div(s.channels, lanes)),
               outputs = number(core::ceil_div(s.filters, lanes));
  const double filters = pieces * number(s.channels) * outputs * planes;
  const double spreads = number(simd::winograd_sizes(p, threads).spreads);
  // Threads that share a block each transform its input.
  const double readers = spreads < number(threads) ? 2 : 1;
  // The taps of a volume's first and last slice that fall in the padding are skipped.
  const double live =
      s.axes[0].size > 1 && s.axes[0].before > 0 ? 1 - 0.6 / number(s.axes[0].outputs) : 1;
  const double products = filters * (std::max(tiles, 4.0) * (outputs == 1 ? 1.25 : 1.05) +
                                     spreads * (lanes > 8 ? tiles <= 4 ? 4.5 : 8 : 4));
  const double transforms =
      tiles *
      (readers * (inputs * planes * 11 + pieces * (p.is_flat ? 160 : 400)) + outputs * planes * 9);
  return number(lanes) * (products * live + transforms + (packs ? 6 * filters : 0));
}

/// The quickest way to transform a task, with its work.
std::optional<std::pair<simd::Winograd, double>> best_transform(const Task& task, Extent threads) {
  const simd::Sweep s = dense_sweep_of(task);
  const auto suits = [&](int axis) { return s.axes[axis].size > 1 && s.axes[axis].stride == 1; };
  const auto has_stride = [](const simd::Sweep::Axis& axis) { return axis.stride > 1; };
  if (s.groups > 1 || std::min(s.channels, s.filters) < 16 || task[Layer::x].shape.contains(0) ||
      (is_transposed(task) && std::any_of(s.axes.begin(), s.axes.end(), has_stride)))
    return std::nullopt;
  std::optional<std::pair<simd::Winograd, double>> best;
  const auto consider = [&](const simd::Winograd& p) {
    const double work = winograd_work(p, threads, !task[Layer::weight].constant);
    if (!best || work < best->second) best = {p, work};
  };
  if (suits(1) && suits(2)) consider({s, 2, false});
  for (const int axis : {2, 1, 0})
    if (suits(axis)) consider({s, axis, true});
  return best;
}
}  // namespace

void offer_winograd(const Offers& offers) {
  const Task& task = offers.task;
  const bool is_constant = bool(task[Layer::weight].constant);
  const auto best = best_transform(task, offers.target.threads);
  if (!best || (is_constant ? !has_constant_scale(task) : task.has(Layer::scale))) return;
  Candidate& candidate = offers.in_row_major(offers.add(
      [p = best->first](const Request& request) { return winograd_kernel(request, p); }));
  candidate.name = "native Winograd";
  candidate.estimate = core::arithmetic_time(best->second, vectors().rate);
  candidate.reads[Layer::x] = as_rows(task[Layer::x].shape, task[Layer::x].strides, 1);
  if (is_constant) candidate.reads[Layer::weight].reset();
  if (task.has(Layer::scale)) candidate.reads[task.position(Layer::scale)].reset();
  candidate.writes[0] = offers.rows_to_write(1);
}
}  // namespace onednnl::native
