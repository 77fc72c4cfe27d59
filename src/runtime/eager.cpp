// Eager execution: each op is a task of one node.
module;
#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/process.hpp"
module onednnl.runtime;
import onednnl.cpu;
import onednnl.cpu.native;

namespace onednnl::runtime {
namespace {
using core::Dims;
using core::Node;
using core::Target;
using core::Task;
using KernelPtr = std::shared_ptr<const core::Kernel>;

Task task_for(const Node& node, std::span<const Value> inputs) {
  Task task{.nodes = {node}};
  task.operands.reserve(inputs.size());
  task.nodes[0].inputs.clear();
  for (const Value& input : inputs) {
    task.nodes[0].inputs.push_back(static_cast<core::NodeId>(task.operands.size()));
    task.operands.push_back({input.dtype(), input.shape(),
                             input.graph() ? core::row_major(input.shape()) : input.strides()});
  }
  return task;
}

/// oneDNN's kernels are slow to make, so recent ones are kept. When the newer of the two
/// generations is full, the older is dropped. A kernel holds code and no data, so their count
/// bounds their bytes.
class KernelCache {
 public:
  KernelPtr get(const Task& task, const Target& target, const core::Candidate& candidate) {
    core::Digest key = core::digest_of(task.first()).add(target.threads);
    for (const core::Operand& operand : task.operands)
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
  core::Mutex mutex_;
  std::unordered_map<core::Digest, KernelPtr, core::Digest::Hash> newer_, older_;
};

class Eager final : public core::Executor {
 public:
  std::vector<core::Candidate> candidates(const Task& task, const Target& target) const override {
    std::vector<core::Candidate> found;
    const auto sums_too_long = task.first().op->sums_too_long;
    if (!sums_too_long || !sums_too_long(task)) cpu::provider().offer(task, target, found);
    return found;
  }

  KernelPtr copy_kernel(const core::Operand& from, const Dims& strides) const override {
    return native::copy_kernel(from, strides);
  }

  bool sums_int8_exactly(const Target& /*target*/) const override {
    return cpu::provider().sums_int8_exactly();
  }

  bool supports(const Node& node, std::span<const Value> inputs,
                const Target& target) const override {
    if (node.is_view() || node.shape.contains(0)) return true;
    Task task = task_for(node, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      if (!inputs[i].graph() || !(*inputs[i].graph())[inputs[i].node()].variable)
        task.operands[i].constant = [] { return Value{}; };
    return !candidates(task, target).empty();
  }

  std::optional<core::Outputs> run(const Node& node, std::span<const Value> inputs) const override {
    const core::Device& device = inputs.empty() ? core::current_device() : inputs[0].device();
    if (node.shape.contains(0)) {
      core::Outputs empty =
          Value::allocate(node.dtype, node.shape, core::row_major(node.shape), device);
      for (const auto& [dtype, shape] : node.extra_outputs)
        empty.rest.push_back(Value::allocate(dtype, shape, core::row_major(shape), device));
      return empty;
    }
    if (node.is_view()) {
      const Value& x = inputs[0];
      if (const auto layout = core::view_layout(node, x.layout()))
        return Value{node.dtype, *layout, x.buffer()};
      return Value{
          node.dtype, {node.shape, core::row_major(node.shape)}, core::owned_copy(x).buffer()};
    }

    if (std::optional<Value> result = native::run_small(node, inputs)) return std::move(*result);
    return core::with_fresh_kernels([&] { return launch(node, inputs, device); });
  }

  Value copy(const Value& value, const Dims& strides) const override {
    Value result = Value::allocate(value.dtype(), value.shape(), strides, value.device());
    copy_to(value, result.raw_bytes(), strides);
    return result;
  }

  void copy_to(const Value& value, void* to, const Dims& strides) const override {
    const core::ThreadScope threads{core::usable_threads(value.device()->threads)};
    native::copy(value.dtype(), value.shape(), value.raw_bytes(), value.strides(), to, strides);
  }

 private:
  std::optional<core::Outputs> launch(const Node& node, std::span<const Value> inputs,
                                      const core::Device& device) const {
    const Target target{device, core::usable_threads(device->threads)};
    Task task = task_for(node, inputs);
    const std::vector<core::Candidate> offers = candidates(task, target);
    if (offers.empty()) return std::nullopt;
    const core::Candidate& best =
        *std::min_element(offers.begin(), offers.end(),
                          [](const auto& a, const auto& b) { return a.estimate < b.estimate; });
    // First, so that a result too large to hold is refused before oneDNN meets its sizes.
    core::Outputs outputs = Value::allocate(node.dtype, node.shape, best.writes[0], device);
    std::vector<void*> addresses(inputs.size());
    addresses.push_back(outputs.first.raw_bytes());
    for (const auto& [dtype, shape] : node.extra_outputs) {
      outputs.rest.push_back(
          Value::allocate(dtype, shape, best.writes[outputs.rest.size() + 1], device));
      addresses.push_back(outputs.rest.back().raw_bytes());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) task.operands[i].strides = *best.reads[i];
    const core::ThreadScope threads{target.threads};
    const KernelPtr kernel =
        best.is_slow_to_build ? kernels_.get(task, target, best) : best.build(task, target, best);
    if (!kernel) return std::nullopt;

    std::vector<Value> copies;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Dims& wanted = *best.reads[i];
      const Value& input = core::same_layout(inputs[i].shape(), inputs[i].strides(), wanted)
                               ? inputs[i]
                               : copies.emplace_back(copy(inputs[i], wanted));
      addresses[i] = input.raw_bytes();
    }
    std::optional<core::Buffer> scratch;
    if (kernel->scratch_size > 0) scratch.emplace(device, kernel->scratch_size);
    kernel->run({{addresses.data(), inputs.size()},
                 std::span{addresses}.subspan(inputs.size()),
                 scratch ? scratch->bytes() : nullptr});
    return outputs;
  }

  mutable KernelCache kernels_;
};
}  // namespace
}  // namespace onednnl::runtime

namespace onednnl::core {
extern "C++" const Executor& executor() {
  static const runtime::Eager& instance = *new runtime::Eager;  // Tensors may outlive statics.
  return instance;
}
}  // namespace onednnl::core
