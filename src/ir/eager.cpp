// Eager execution: each op is a plan of one step.
module;
#include <mutex>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
using KernelPtr = std::shared_ptr<const Kernel>;

Task task_for(const Node& node, std::span<const Value> inputs) {
  Task task{.nodes = {node}};
  task.operands.reserve(inputs.size());
  task.nodes[0].inputs.clear();
  for (const Value& input : inputs) {
    task.nodes[0].inputs.push_back(static_cast<NodeId>(task.operands.size()));
    task.operands.push_back(
        {input.dtype(), input.shape(), input.graph() ? row_major(input.shape()) : input.strides()});
  }
  return task;
}

/// The recent kernels among those that take time to compile. When the newer of the two
/// generations is full, the older is dropped. A kernel holds code and no data, so their count
/// bounds their bytes.
class KernelCache {
 public:
  KernelPtr get(const Task& task, const Target& target, const Candidate& candidate) {
    Digest key = digest_of(task.first()).add(target.threads, target.device->memory_space);
    for (const Operand& operand : task.operands)
      key.add(operand.dtype, operand.shape, operand.strides);
    KernelPtr kernel;
    {
      const std::scoped_lock lock{mutex_};
      if (const auto found = newer_.find(key); found != newer_.end()) return found->second;
      if (const auto found = older_.find(key); found != older_.end()) kernel = found->second;
    }
    // Without constants a kernel allocates nothing, so it need not keep a device alive.
    if (!kernel)
      kernel = candidate.build(task, {.device = nullptr, .threads = target.threads}, candidate);
    decltype(older_) dropped;  // After the lock, for destroying a kernel may wait.
    const std::scoped_lock lock{mutex_};
    if (newer_.size() >= 256) dropped = std::exchange(older_, std::exchange(newer_, {}));
    return newer_[key] = kernel;
  }

 private:
  Mutex mutex_;
  std::unordered_map<Digest, KernelPtr, Digest::Hash> newer_, older_;
};

KernelPtr build_kernel(const Task& task, const Target& target, const Candidate& candidate) {
  if (candidate.compile_time == 0) return candidate.build(task, target, candidate);
  static KernelCache& cache = *new KernelCache;  // Ops may run while statics are destroyed.
  return cache.get(task, target, candidate);
}

/// Builds the cheapest candidate, and submits it.
std::optional<Outputs> run_kernel(const Node& node, std::span<const Value> inputs,
                                  const DevicePtr& device) {
  const Target target{device, usable_threads(device->threads)};
  Task task = task_for(node, inputs);
  const std::vector<Candidate> offers = candidates(task, target);
  if (offers.empty()) return std::nullopt;
  const Candidate& best =
      *std::min_element(offers.begin(), offers.end(),
                        [](const auto& a, const auto& b) { return a.cost() < b.cost(); });
  // First, so that a result too large to hold is refused before a library meets its sizes.
  Outputs outputs = Value::allocate(node.dtype, node.shape, best.writes[0], device);
  for (const auto& [dtype, shape] : node.extra_outputs)
    outputs.rest.push_back(
        Value::allocate(dtype, shape, best.writes[outputs.rest.size() + 1], device));
  for (std::size_t i = 0; i < inputs.size(); ++i) task.operands[i].strides = *best.reads[i];
  const ThreadScope threads{target.threads};
  Command command{.kernel = build_kernel(task, target, best), .site = current_site()};
  if (!command.kernel) return std::nullopt;

  std::vector<Value> copies;
  command.inputs.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = same_layout(inputs[i].shape(), inputs[i].strides(), *best.reads[i])
                             ? inputs[i]
                             : copies.emplace_back(copy(inputs[i], *best.reads[i]));
    command.inputs.push_back({.address = input.address()});
  }
  for (std::size_t i = 0; i <= outputs.rest.size(); ++i)
    command.outputs.push_back({.address = outputs[i].address()});
  std::optional<DeviceBuffer> scratch;
  if (const Extent size = command.kernel->scratch_size; size > 0)
    command.scratch.address = scratch.emplace(device, size).address();
  submit(*device, {{&command, 1}}, inputs, {&outputs.first, 1});
  for (const Value& extra : outputs.rest) extra.buffer()->status = outputs.first.buffer()->status;
  return outputs;
}
}  // namespace

std::vector<Candidate> candidates(const Task& task, const Target& target) {
  std::vector<Candidate> found;
  const auto sums_too_long = task.first().op->sums_too_long;
  if (!sums_too_long || !sums_too_long(task)) target.device->provider().offer(task, target, found);
  for (std::size_t i = 0; target.favourite && i < found.size(); ++i)
    if (std::string_view{found[i].name} == target.favourite)
      found[i].weight = found[i].handicap = 0;
  return found;
}

bool supports(const Node& node, std::span<const Value> inputs, const Target& target) {
  if (node.is_view() || node.shape.contains(0)) return true;
  Task task = task_for(node, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    if (!inputs[i].graph() || !(*inputs[i].graph())[inputs[i].node()].variable)
      task.operands[i].constant = [] { return Value{}; };
  return !candidates(task, target).empty();
}

std::optional<Outputs> run_eagerly(const Node& node, std::span<const Value> inputs) {
  const DevicePtr& device = inputs.empty() ? current_device() : inputs[0].device();
  for (std::size_t i = 1; i < inputs.size(); ++i) check_reach(*device, inputs[i]);
  if (node.shape.contains(0)) {
    Outputs empty = Value::allocate(node.dtype, node.shape, row_major(node.shape), device);
    for (const auto& [dtype, shape] : node.extra_outputs)
      empty.rest.push_back(Value::allocate(dtype, shape, row_major(shape), device));
    return empty;
  }
  if (node.is_view()) {
    const Value& x = inputs[0];
    if (const auto layout = view_layout(node, x.layout()))
      return Value{node.dtype, *layout, x.buffer()};
    return Value{node.dtype, {node.shape, row_major(node.shape)}, owned_copy(x).buffer()};
  }
  if (std::optional<Value> result = device->run_small(node, inputs)) return std::move(*result);
  return with_fresh_kernels([&] { return run_kernel(node, inputs, device); });
}
}  // namespace onednnl::core
