// A task as a compiled partition of oneDNN Graph.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
/// The ids follow from the task, so that oneDNN's cache has one entry for equal tasks, and never
/// takes a partition for another, or for one of the host's.
std::size_t first_id_for(const Task& task, const Attributes& attributes) {
  core::Digest digest = core::Digest{}.add(attributes.accumulation_mode, attributes.fpmath_mode);
  for (const core::Operand& operand : task.operands) digest.add(operand.dtype, operand.shape);
  for (const Node& node : task.nodes)
    digest.add(core::digest_of(node))
        .add_bytes(node.inputs.data(), node.inputs.size() * sizeof(NodeId));
  return digest.low / 4;
}

class Partition final : public core::Kernel {
 public:
  Partition(const Task& task, const Target& target, const Candidate& candidate,
            const dnnl::graph::partition& partition, const std::vector<logical_tensor>& values)
      : rule_(*rule_for(task.first())), target_(target), task_(task) {
    if (has_folded_scale(task)) {
      const auto digest = core::Digest{}.add("scaled", task[Layer::weight].digest,
                                             task[Layer::scale].digest, target.device.get());
      scaled_ = core::shared<core::Value>(
          digest, [&] { return std::make_shared<core::Value>(copy_of_weights(task, target)); });
    }

    const auto operand_of = [&](std::size_t id) {
      return static_cast<NodeId>(id - values.front().get_id());
    };
    std::vector<logical_tensor> declared;
    for (const logical_tensor& port : partition.get_input_ports()) {
      const NodeId id = operand_of(port.get_id());
      core::Operand& operand = task_.operands[id];
      operand.strides = candidate.reads[id].value_or(core::row_major(operand.shape));
      declared.push_back(with_layout(values[id], operand.shape, operand.strides));
      ports_.emplace_back(id, declared.back());
    }
    output_ = with_layout(values.back(), task.result().shape, candidate.writes[0]);
    // This one may take another's place in oneDNN's cache of compiled partitions.
    destroying_partitions([&] { compiled_ = partition.compile(declared, {output_}, engine()); });
    scratchpad_ = compiled_.get_scratchpad_logical_tensor();
    scratch_size = static_cast<Extent>(scratchpad_.get_mem_size());
    for (const auto& [input, output] : compiled_.get_inplace_ports())
      if (const NodeId id = operand_of(input); is_residual(task, id)) overwrites = {id};
  }

  ~Partition() override {
    destroying_partitions([this] { compiled_ = {}; });
  }

  void run(const core::Launch& launch) const override try {
    const Session session{rule_.exit_watches, target_.threads};
    std::vector<dnnl::graph::tensor> inputs;
    inputs.reserve(ports_.size());
    for (const auto& [id, port] : ports_)
      inputs.emplace_back(port, engine(),
                          scaled_ && id == Layer::weight ? scaled_->kernel_bytes()
                                                         : const_cast<void*>(launch.inputs[id]));
    const auto execute = [&] {
      dnnl::stream stream{engine()};
      compiled_.execute(stream, inputs, {{output_, engine(), launch.outputs[0]}},
                        {scratchpad_, engine(), launch.scratch});
      stream.wait();
    };
    executing_partition(std::cref(execute));
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override try {
    const Session session{rule_.exit_watches, core::usable_threads(target_.threads)};
    return "oneDNN partition, " + implementation(task_, target_);
  } catch (const dnnl::error&) {
    return "oneDNN partition";
  } catch (const core::StaleKernel&) {
    return "oneDNN partition";
  }

 private:
  const OpRule& rule_;
  Target target_;
  Task task_;                                  ///< Its constants may no longer be called.
  std::shared_ptr<const core::Value> scaled_;  ///< The weights, if a batch norm is folded in.
  std::vector<std::pair<NodeId, logical_tensor>> ports_;
  logical_tensor output_, scratchpad_;
  dnnl::graph::compiled_partition compiled_;
};
}  // namespace

KernelPtr partition_kernel(const Task& task, const Target& target, const Candidate& candidate) {
  if (has_folded_scale(task) && !has_constant_weights(task)) return nullptr;
  dnnl::graph::graph graph{dnnl::engine::kind::cpu};
  const std::vector<logical_tensor> values =
      lower(task, target.attributes, first_id_for(task, target.attributes), graph);
  graph.finalize();
  const std::vector<dnnl::graph::partition> found = graph.get_partitions();
  if (found.size() != 1 || !found[0].is_supported()) return nullptr;
  return std::make_shared<Partition>(task, target, candidate, found[0], values);
}
}  // namespace onednnl::onednn
