// The elementwise ops before a convolution of 1 by 1. They run on a block of pixels just before it
// is multiplied, so that their result never leaves the cache.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/convolution.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/conv.hpp"

namespace onednnl::native {
namespace {
/// A block of pixels with more channels would leave the cache.
constexpr Extent most_channels = 2048;
constexpr std::size_t most_operands = 32;

/// A task as two, with one list of operands: the inputs of the convolution, and then the task's
/// own.
struct Halves {
  Task before, rest;
  /// For each of the convolution's inputs, its place among the task's operands, or -1.
  std::vector<core::NodeId> places;
};

std::optional<Halves> halves_of(const Task& task) {
  const auto head = std::find_if(task.nodes.begin(), task.nodes.end(),
                                 [](const Node& node) { return !node.op->is_elementwise; });
  if (head == task.nodes.begin() || head == task.nodes.end() || !head->op->layer)
    return std::nullopt;
  const auto count = static_cast<core::NodeId>(head->inputs.size()),
             skipped = static_cast<core::NodeId>(head - task.nodes.begin());
  if (head->inputs[Layer::x] != std::ssize(task.operands) + skipped - 1) return std::nullopt;
  Halves halves{.before = {}, .rest = task.only(*head), .places = head->inputs};
  auto& [before, rest, places] = halves;
  places[Layer::x] = -1;
  rest.operands.insert(rest.operands.end(), task.operands.begin(), task.operands.end());
  rest.operands[Layer::x].strides = core::strides_with_last(rest[Layer::x].shape, 1);
  rest.wanted = task.wanted;
  before.operands = rest.operands;
  bool are_apart = std::all_of(places.begin(), places.end(),
                               [&](core::NodeId id) { return task.is_operand(id); });
  for (auto node = task.nodes.begin(); node != task.nodes.end(); ++node) {
    if (node == head) continue;
    for (core::NodeId& input : (node < head ? before : rest).nodes.emplace_back(*node).inputs) {
      const bool is_later = node > head && !task.is_operand(input);
      are_apart &= std::find(places.begin(), places.end(), input) == places.end() &&
                   (!is_later || input >= std::ssize(task.operands) + skipped);
      input += count - (is_later ? skipped : 0);
    }
  }
  return are_apart ? std::optional{std::move(halves)} : std::nullopt;
}

KernelPtr prologue_kernel(const Request& request) {
  const auto [before, rest, places] = halves_of(request.task).value();
  const KernelPtr inner = pointwise_kernel({rest, request.target, request.writes},
                                           Map{before, 0, rest[Layer::x].strides});
  auto kernel = make_kernel(
      core::text("elementwise and packed convolution, {}", simd::target_name()),
      [inner, own = places](const Launch& launch) {
        const void* inputs[most_operands];
        const void** end = std::transform(own.begin(), own.end(), inputs, [&](core::NodeId place) {
          return launch.input<void>(place);
        });
        end = std::copy(launch.inputs.begin(), launch.inputs.end(), end);
        inner->run({{inputs, end}, launch.outputs, launch.scratch});
      });
  kernel->scratch_size = inner->scratch_size;
  return kernel;
}
}  // namespace

std::optional<Task> without_prologue(const Task& task) {
  std::optional<Halves> halves = halves_of(task);
  return halves ? std::optional{std::move(halves->rest)} : std::nullopt;
}

void offer_prologue(const Offers& offers) {
  const std::optional<Halves> halves =
      offers.target.route == Route::fastest ? halves_of(offers.task) : std::nullopt;
  if (!halves) return;
  const auto& [before, rest, places] = *halves;
  const Dims& shape = rest[Layer::x].shape;
  const auto is_float = [&](const Node& node) {
    return node.dtype == DType::f32 && node.shape == shape;
  };
  if (!is_pointwise(rest) || !Epilogue::takes(rest) || shape[1] > most_channels ||
      shape.product() <= shape[1] || rest.operands.size() > most_operands ||
      !std::all_of(before.nodes.begin(), before.nodes.end(), is_float))
    return;
  Candidate& candidate = offers.add(prologue_kernel);
  for (const Node& node : std::span{offers.task.nodes}.first(before.nodes.size()))
    for (const core::NodeId input : node.inputs)
      if (offers.task.is_operand(input) && offers.task[input].shape == shape)
        candidate.reads[input] = as_rows(shape, offers.task[input].strides, 1);
  for (std::size_t i = Layer::weight; i < places.size(); ++i) {
    candidate.reads[places[i]] = core::row_major(rest[i].shape);
    if (std::cmp_not_equal(i, rest.position(Layer::bias))) candidate.reads[places[i]].reset();
  }
  candidate.writes[0] = offers.rows_to_write(1);
}
}  // namespace onednnl::native
