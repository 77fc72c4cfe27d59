// Sums and means that give f32. The elementwise ops before one run a piece at a time, and their
// result never reaches memory.
module;
#include <atomic>

#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
constexpr Extent piece = 4096, sum_band = 1024;

struct Sum {
  Lines lines;
  std::optional<Map> map;
  std::optional<Epilogue> epilogue;
  double divisor;
  Extent bands = core::ceil_div(lines.inner, sum_band);
  /// Few lines are cut up for the threads, by their shape alone, so that the result is the same.
  Extent cuts =
      std::clamp<Extent>(std::min(16 / (lines.outer * bands),
                                  lines.length* std::min(lines.inner, sum_band) / (4 * piece)),
                         1, 16);

  const float* elements(const Launch& launch, Extent at, Extent count, float* buffer,
                        std::atomic<bool>& sound) const {
    if (!map) return launch.input<float>(0) + at;
    if (!map->run(launch, at, at + count, buffer)) sound = false;
    return buffer;
  }

  /// Adds `rows` rows of `width` columns, from element `at` on, to `totals`.
  void add(const Launch& launch, Extent at, Extent rows, Extent width, double* totals,
           std::atomic<bool>& sound) const {
    alignas(64) float buffer[piece];
    if (lines.inner == 1) {
      for (Extent done = 0; done < rows; done += piece) {
        const Extent count = std::min(piece, rows - done);
        *totals += simd::sum_row(elements(launch, at + done, count, buffer, sound), count);
      }
      return;
    }
    const Extent height = width == lines.inner ? piece / width : 1;
    for (Extent row = 0; row < rows; row += height) {
      const Extent count = std::min(height, rows - row);
      simd::add_rows(elements(launch, at + row * lines.inner, count * width, buffer, sound), count,
                     width, width, totals);
    }
  }

  /// Several rows fit in a piece.
  void sum_short_rows(const Launch& launch, std::atomic<bool>& sound) const {
    const Extent length = lines.length, height = piece / length;
    core::parallel_for(
        lines.outer, length * (map ? map->cost() : 2) / 4 + 8, [&](Extent row, Extent end, int) {
          alignas(64) float buffer[piece];
          for (; row < end; row += height) {
            const Extent count = std::min(height, end - row);
            simd::sum_rows(elements(launch, row * length, count * length, buffer, sound), count,
                           length, divisor, launch.output<float>() + row);
          }
        });
  }

  void sum_lines(const Launch& launch, std::atomic<bool>& sound) const {
    auto* out = launch.output<float>();
    auto* parts = reinterpret_cast<double*>(launch.scratch);
    const Extent size = lines.outer * lines.inner;
    const Extent cost =
        lines.length / cuts * std::min(sum_band, lines.inner) * (map ? map->cost() : 2) / 4;
    core::parallel_for(
        lines.outer * cuts * bands, cost + 16,
        [&](Extent begin, Extent end, int) {
          for (Extent task = begin; task < end; ++task) {
            const Extent outer = task / bands / cuts, cut = task / bands % cuts,
                         column = task % bands * sum_band,
                         width = std::min(sum_band, lines.inner - column);
            const Extent row = lines.length * cut / cuts, to = outer * lines.inner + column;
            double totals[sum_band];
            std::fill_n(totals, width, 0.0);
            add(launch, (outer * lines.length + row) * lines.inner + column,
                lines.length * (cut + 1) / cuts - row, width, totals, sound);
            if (cuts > 1) std::copy_n(totals, width, parts + cut * size + to);
            for (Extent i = 0; cuts == 1 && i < width; ++i)
              out[to + i] = static_cast<float>(totals[i] / divisor);
          }
        },
        cuts > 1 ? 1 : 0);
    for (Extent i = 0; cuts > 1 && i < size; ++i) {
      double total = 0;
      for (Extent cut = 0; cut < cuts; ++cut) total += parts[cut * size + i];
      out[i] = static_cast<float>(total / divisor);
    }
  }

  void operator()(const Launch& launch) const {
    std::atomic<bool> sound = true;
    if (lines.inner == 1 && lines.length > 0 && lines.length <= piece / 2)
      sum_short_rows(launch, sound);
    else
      sum_lines(launch, sound);
    if (epilogue) epilogue->run(launch, 0, lines.outer * lines.inner);
    core::check(sound, Errc::invalid_arguments, "an integer is divided by zero");
  }
};

bool has_ops_before(const Task& task) { return task.first().op->is_elementwise; }
/// Whether the terms have to be computed or converted.
bool needs_map(const Task& task) { return has_ops_before(task) || task[0].dtype != DType::f32; }

KernelPtr sum_kernel(const Request& request, const Lines& lines, bool is_mean) {
  const Task& task = request.task;
  Sum sum{lines, {}, {}, is_mean ? static_cast<double>(lines.length) : 1};
  if (!has_ops_before(task)) sum.epilogue.emplace(request);
  if (needs_map(task)) {
    const auto node = has_ops_before(task) ? task.nodes.end() - 1 : task.nodes.begin();
    const core::NodeId input = node->inputs[0];
    Task terms{task.operands, {task.nodes.begin(), node}};
    if (task.dtype(input) != DType::f32) append_cast_to_f32(terms, input);
    sum.map.emplace(terms, 0, core::strides_in_order(task.shape(input), lines.order));
  }
  auto kernel = make_kernel(sum.map ? "elementwise and sum" : "sum", sum);
  kernel->scratch_size = sum.cuts > 1 ? sum.cuts * task.result().shape.product() * 8 : 0;
  kernel->can_fail = sum.map && sum.map->can_fail();
  return kernel;
}
}  // namespace

void offer_sum(const Offers& offers, const Node& node, const Dims& axes, bool is_mean) {
  const Task& task = offers.task;
  const Dims& shape = task.shape(node.inputs[0]);
  const Lines lines = reduction_lines(
      has_ops_before(task) ? Operand{DType::f32, shape, Map::natural_strides(task, shape)}
                           : task[0],
      axes);
  Candidate& candidate =
      offers.add([=](const Request& request) { return sum_kernel(request, lines, is_mean); });
  if (!needs_map(task)) candidate.reads[0] = core::strides_in_order(shape, lines.order);
  candidate.writes[0] = core::strides_in_order(node.shape, lines.order);
}
}  // namespace onednnl::native
