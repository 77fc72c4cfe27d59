// How long the f32 convolutions, products and attention take, ours and oneDNN's side by side. All
// other estimates are simpler, and are their providers' own.
module;
#include "base/standard.hpp"
module onednnl.cpu;
import onednnl.cpu.native;
import onednnl.ops;

namespace onednnl::cpu {
namespace {
using core::Dims;
using core::Task;
using ops::Layer;

enum class Family {
  product,    ///< With a constant matrix.
  batched,    ///< Any other product.
  pointwise,  ///< A convolution of 1 by 1.
  stem,       ///< One of a few channels.
  window,
  depthwise,
  grouped,
  filters,  ///< The gradient of a convolution's.
  points,   ///< The same for one of 1 by 1.
  attention,
};

/// The time of a kernel is a sum of these, each times what it counts.
struct Pace {
  double multiplication;  ///< Over the least that `core::arithmetic_time` allows.
  /// Microseconds for 10,000 elements. For attention, the scores count as the weights.
  double input, weight, output;
  double call;  ///< Microseconds.
};

struct Paces {
  Family family;
  Pace native, onednn, tuned;
};

// Fitted to what `measure_kernels` finds on AVX2: docs/architecture.md says how.
// clang-format off
constexpr Paces paces[] = {
    {Family::product,   {1.15, 1.5, 0.5,  0.5, 0}, {1.42, 0.5, 1.45, 0.5, 5},  {1.25, 1.25, 1.4, 0.5, 5}},
    {Family::batched,   {1.2,  1.5, 1.5,  0.5, 0}, {1.42, 1.5, 1.5,  0.5, 20}, {1.42, 1.5,  1.5, 0.5, 20}},
    {Family::pointwise, {1.2,  0.2, 0.45, 2.5, 0}, {1.38, 1.1, 0.7,  2.4, 14}, {1.21, 0.7,  1.2, 1.5, 11}},
    {Family::stem,      {1.25, 1,   0.9,  2,   0}, {1.7,  3,   0.75, 1.5, 15}, {1.19, 4.8,  8.3, 0.5, 11}},
    {Family::window,    {1.15, 1,   0.75, 1,   1}, {1.3,  3,   2.5,  4.8, 20}, {1.76, 6.4,  4.2, 1,   11}},
    {Family::depthwise, {1.55, 0.6, 1.7,  1.5, 1}, {3.1,  1.6, 8.6,  3.2, 8},  {1.6,  0.7,  2.8, 3.9, 8}},
    {Family::grouped,   {1.4,  1,   0.75, 1.5, 1}, {2.5,  9.5, 0.4,  2.1, 10}, {1.46, 13.4, 3.8, 9.8, 10}},
    {Family::filters,   {1.45, 11,  0,    1,   5}, {2.6,  11,  0,    1,   20}, {2.6,  11,   0,   1,   20}},
    {Family::points,    {1.45, 11,  0,    1,   5}, {1.9,  1.5, 0,    1,   20}, {1.9,  1.5,  0,   1,   20}},
    {Family::attention, {0.85, 14,  9,    0,   4}, {0.9,  45,  17,   0,   80}, {0.9,  45,   17,  0,   80}},
};
// With AVX-512, only this family needs other numbers to choose well.
constexpr Paces wide_windows =
    {Family::window,    {1.15, 1,   0.75, 0.5, 0}, {1.35, 2,   1.85, 0,   1},  {}};
// clang-format on

Family family_of(const Task& task) {
  const core::OpDef& op = task.first().op.def();
  const Dims &x = task[Layer::x].shape, &weight = task[Layer::weight].shape;
  if (!op.multiplies) return Family::attention;
  const auto is_pointwise = [](const Dims& filters) {
    return filters.product() == filters[0] * filters[1];
  };
  if (!op.layer && op.weight_input < 0)
    return is_pointwise(task.first().shape) ? Family::points : Family::filters;
  if (!op.layer) return Family::window;  // A transposed convolution.
  if (op.layer->channels == -1)
    return task[Layer::weight].constant && weight.rank() == 2 ? Family::product : Family::batched;
  if (weight[1] < x[1]) return weight[1] == 1 ? Family::depthwise : Family::grouped;
  if (is_pointwise(weight)) return Family::pointwise;
  return x[1] < 8 ? Family::stem : Family::window;
}

/// Its multiplications, with those of the lanes that no output channel fills.
double padded_multiplications(const Task& task, Family family, Extent block) {
  const core::Node& node = task.first();
  const double count = node.op->multiplications(task);
  if (!node.op->layer) return count;
  Extent channels = node.shape[node.op->layer->channels];
  if (family == Family::grouped) channels /= task[Layer::x].shape[1] / task[Layer::weight].shape[1];
  return count * static_cast<double>(core::round_up(channels, block)) /
         static_cast<double>(channels);
}

/// The table's entry for a kernel, with what a CPU other than the table's changes in it.
Pace pace_of(const Task& task, Family family, std::string_view name,
             const native::Vectors& vectors) {
  const bool is_wide = vectors.lanes > 8, has_fma = vectors.rate >= vectors.lanes;
  const Paces& row = is_wide && family == Family::window
                         ? wide_windows
                         : *std::ranges::find(paces, family, &Paces::family);
  const bool is_first_pick = is_wide || (name == "oneDNN" && has_fma);
  Pace pace = name == "native" ? row.native : is_first_pick ? row.onednn : row.tuned;
  // These wait for their loads, and so lose little without FMA.
  if (!has_fma && family == Family::depthwise)
    pace.multiplication *= 1.4 * vectors.rate / vectors.lanes;
  if (name == "oneDNN tuned") {
    // It adds a batch norm's shift by a post-op.
    if (task.has(Layer::scale)) pace.output += 1.5;
    // With AVX-512 it is seldom the better one, so there only measuring picks it.
    if (is_wide) pace.multiplication *= 1.1;
  }
  // Before AVX2 oneDNN has only the older kernels. They skip no pixels, and want whole blocks of
  // channels.
  if (name == "oneDNN" && !has_fma && family == Family::pointwise) {
    const Dims &x = task[Layer::x].shape, &shape = task.first().shape;
    if (shape.without(1) != x.without(1)) pace.multiplication *= 2;
    if (shape[1] % 8 != 0 || x[1] % 8 != 0) pace.output += 12;
  }
#ifdef __x86_64__
  // Its products there are an eighth faster than ours on AMD's CPUs, and as much slower on Intel's.
  if (name == "oneDNN" && !has_fma && family == Family::product && __builtin_cpu_is("intel"))
    pace.multiplication *= 1.25;
#endif
  return pace;
}

double time_of(const Task& task, std::string_view name, const native::Vectors& vectors) {
  const Family family = family_of(task);
  const Pace pace = pace_of(task, family, name, vectors);
  const Extent vectors_per_block =
      name.starts_with("native") && family != Family::depthwise ? 2 : 1;
  const Dims &shape = task.first().shape, &second = task[Layer::weight].shape;
  double multiplications = padded_multiplications(task, family, vectors_per_block * vectors.lanes);
  if (name == "native" && task.first().op->layer && task.first().op->layer->channels == 1)
    multiplications = native::window_multiplications(task).value_or(multiplications);
  const Dims weights = family == Family::attention ? shape.with(3, second[2]) : second;
  const auto each = [](const Dims& dims) {
    double count = 1e-4;
    for (const Extent extent : dims) count *= static_cast<double>(extent);
    return count;
  };
  return pace.multiplication * core::arithmetic_time(multiplications, vectors.rate) +
         pace.input * each(task[Layer::x].shape) + pace.weight * each(weights) +
         pace.output * each(shape) + pace.call;
}
}  // namespace

void refine_estimate(core::Candidate& candidate, const Task& task, const native::Vectors& vectors) {
  const core::Node& head = task.first();
  if (!head.op->multiplications || !head.extra_outputs.empty() || head.shape.contains(0) ||
      task[0].dtype != core::DType::f32 || (head.op->layer && !head.op->multiplies))
    return;
  // That one has counted its own work, and runs at the pace of a direct sum.
  if (std::string_view{candidate.name} == "native Winograd") {
    candidate.estimate = 1.15 * candidate.estimate + core::memory_time(task.only(head)) / 2;
    return;
  }
  candidate.estimate = time_of(task, candidate.name, vectors);
  for (const core::Node& node : std::span{task.nodes}.subspan(1))
    if (node.op->multiplications)
      candidate.estimate += time_of(task.only(node), candidate.name, vectors);
}
}  // namespace onednnl::cpu
