// The partitions that users hold: those that oneDNN makes of a whole graph.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
std::atomic<int> partitioner_watches = 0;

std::vector<core::PortSpec> each_once(const std::vector<core::PortSpec>& ports) {
  std::vector<core::PortSpec> distinct;
  for (const core::PortSpec& port : ports)
    if (std::ranges::find(distinct, port.id, &core::PortSpec::id) == distinct.end())
      distinct.push_back(port);
  return distinct;
}

class UsersPartition final : public core::LibraryPartition {
 public:
  UsersPartition(const Task& task, Target target, LoweredTask lowered)
      : target_(std::move(target)), lowered_(std::move(lowered)) {
    inputs = each_once(lowered_.ports(task));
  }

  const void* handle() const override { return &lowered_.partition; }
  Dims writes(const Task& task) const override { return layouts(task, target_).writes[0]; }

  core::BuiltPartition compile(const Task& task, const Target& target) const override try {
    const Candidate candidate = layouts(task, target);
    const Session session{rule_for(task.first())->exit_watches, target.threads, context_};
    core::BuiltPartition built = compile_partition(task, target, candidate, lowered_);
    built.kernel = with_finite_guard(built.kernel, task, target, candidate);
    built.inputs = each_once(built.inputs);
    return built;
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

 private:
  /// Operands that are one value are one port, and so have one layout.
  Candidate layouts(const Task& task, const Target& target) const {
    Candidate candidate = graph_layouts(task, target, Form::partition);
    for (std::size_t i = 0; i < task.operands.size(); ++i) {
      for (std::size_t first = 0; first < i; ++first) {
        if (lowered_.values[first].get_id() != lowered_.values[i].get_id()) continue;
        if (!candidate.reads[first]) candidate.reads[first] = core::row_major(task[i].shape);
        candidate.reads[i] = candidate.reads[first];
      }
    }
    return candidate;
  }

  ContextPtr context_ = current_context();
  Target target_;
  LoweredTask lowered_;
};
}  // namespace

std::vector<std::vector<NodeId>> fused_sets(const core::Graph& graph, std::span<const NodeId> nodes,
                                            const Target& target, const ContextPtr& context) try {
  const Session session{partitioner_watches, target.threads, context};
  Lowering lowering{target.attributes, static_cast<std::size_t>(graph.size())};
  const auto tensor_of = [&](NodeId id) {
    return Lowering::tensor(id, graph[id].dtype, graph[id].shape);
  };
  std::unordered_map<std::size_t, NodeId> by_last_op;
  for (const NodeId id : nodes) {
    std::vector<logical_tensor> inputs;
    for (const NodeId input : graph[id].inputs) inputs.push_back(tensor_of(input));
    lowering.add(graph[id], std::move(inputs), tensor_of(id));
    by_last_op[lowering.next_id - 1] = id;
  }
  std::vector<std::vector<NodeId>> sets;
  for (const dnnl::graph::partition& partition : lowering.partitions()) {
    std::vector<NodeId> set;
    for (const std::size_t op : partition.get_ops())
      if (const auto node = by_last_op.find(op); node != by_last_op.end())
        set.push_back(node->second);
    std::ranges::sort(set);
    if (!set.empty()) sets.push_back(std::move(set));
  }
  return sets;
} catch (const dnnl::error& error) {
  rethrow(error);
}

std::shared_ptr<const core::LibraryPartition> users_partition(const Task& task,
                                                              std::span<const std::size_t> ids,
                                                              const Target& target,
                                                              const ContextPtr& context) try {
  const OpRule* rule = rule_for(task.first());
  const auto sums_too_long = task.first().op->sums_too_long;
  if (!rule || rule->offer || (sums_too_long && sums_too_long(task)) || !is_proven(task, target))
    return nullptr;
  const Session session{partitioner_watches, target.threads, context};
  std::optional<LoweredTask> lowered = lower(task, target.attributes, ids);
  return lowered ? std::make_shared<UsersPartition>(task, target, std::move(*lowered)) : nullptr;
} catch (const dnnl::error& error) {
  rethrow(error);
}
}  // namespace onednnl::onednn
