// A task as a compiled partition of oneDNN Graph.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
/// The layer whose weights an operand is, if the kernel is to hold its own copy of those.
const Node* holder_of(const Task& task, const Candidate& candidate, int operand) {
  if (operand < 0 || candidate.reads[operand]) return nullptr;
  return &*std::ranges::find_if(task.nodes, [&](const Node& node) {
    return node.op->layer && node.inputs[Layer::weight] == operand;
  });
}

void fill(const Lowering::Constant& constant, std::byte* to) {
  auto* elements = reinterpret_cast<float*>(to);
  const Extent size = constant.shape.product();
  for (Extent i = 0; i < size; ++i) elements[i] = constant.element(i);
}

std::shared_ptr<core::DeviceBuffer> data_of(const Lowering::Constant& constant,
                                            const core::DevicePtr& device) {
  // Its id follows from the task.
  const core::Digest digest = core::Digest{}.add("lowered", constant.tensor.get_id(), device.get());
  return core::shared<core::DeviceBuffer>(digest, [&] {
    auto buffer = std::make_shared<core::DeviceBuffer>(device, constant.shape.product() * 4);
    fill(constant, buffer->kernel_bytes());
    return buffer;
  });
}

class Partition final : public core::Kernel {
 public:
  Partition(const Task& task, const Target& target, const Candidate& candidate,
            const LoweredTask& lowered)
      : ports(lowered.ports(task)), rule_(*rule_for(task.first())), target_(target), task_(task) {
    const std::vector<logical_tensor> given = lowered.partition.get_input_ports();
    for (std::size_t i = 0; i < ports.size(); ++i) {
      core::PortSpec& port = ports[i];
      const Node* layer = holder_of(task, candidate, port.operand);
      if (port.operand >= 0 && !layer)
        task_.operands[port.operand].strides = *(port.strides = candidate.reads[port.operand]);
      if (layer && packs_in_graph(task, *layer)) port.strides.reset();
      declared_.push_back(port.strides ? with_strides(given[i], *port.strides)
                                       : logical_tensor{port.id, given[i].get_data_type(),
                                                        given[i].get_dims(),
                                                        logical_tensor::layout_type::any});
    }
    output_ = with_strides(lowered.values.back(), candidate.writes[0]);
    // This one may take another's place in oneDNN's cache of compiled partitions.
    destroying_partitions(
        [&] { compiled = compile_for(lowered.partition, declared_, output_, engine()); });
    scratchpad_ = compiled.get_scratchpad_logical_tensor();
    scratch_size = static_cast<Extent>(scratchpad_.get_mem_size());

    for (std::size_t i = 0; i < ports.size(); ++i) {
      core::PortSpec& port = ports[i];
      if (const Node* layer = holder_of(task, candidate, port.operand))
        hold_weights(task, *layer, port, declared_[i]);
      if (port.operand >= 0) continue;
      const Lowering::Constant& constant = lowered.constant(port.id);
      if (target.device) {
        port.data = data_of(constant, target.device);
        continue;
      }
      // An eager op's kernel is kept for good, and so may hold no memory of an engine's.
      scratch_size = core::round_up(scratch_size, core::alignment);
      in_scratch_.emplace(i, std::pair{constant, scratch_size});
      scratch_size += port.bytes;
    }
    for (const auto& [input, output] : compiled.get_inplace_ports())
      if (const auto port = std::ranges::find(ports, input, &core::PortSpec::id);
          port != ports.end() && may_overwrite(task, *port, candidate.writes[0]))
        overwrites = {port->operand};
  }

  ~Partition() override {
    destroying_partitions([this] { compiled = {}; });
  }

  void run(const core::Launch& launch) const override try {
    const Session session{rule_.exit_watches, target_.threads, context_};
    std::vector<dnnl::graph::tensor> inputs;
    inputs.reserve(ports.size());
    for (std::size_t i = 0; i < ports.size(); ++i)
      inputs.emplace_back(declared_[i], engine(), address_of(i, launch));
    const auto execute = [&] {
      dnnl::stream stream = new_stream();
      compiled.execute(stream, inputs, {{output_, engine(), launch.outputs[0]}},
                       {scratchpad_, engine(), launch.scratch});
      stream.wait();
    };
    executing_partition(std::cref(execute));
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override try {
    const Session session{rule_.exit_watches, core::usable_threads(target_.threads), context_};
    return "oneDNN partition, " + implementation(task_, target_);
  } catch (const dnnl::error&) {
    return "oneDNN partition";
  } catch (const core::StaleKernel&) {
    return "oneDNN partition";
  }

  std::vector<core::PortSpec> ports;
  dnnl::graph::compiled_partition compiled;

 private:
  void* address_of(std::size_t port, const core::Launch& launch) const {
    if (ports[port].data) return ports[port].data->kernel_bytes();
    if (ports[port].operand >= 0) return const_cast<void*>(launch.inputs[ports[port].operand]);
    const auto& [constant, offset] = in_scratch_.at(port);
    fill(constant, launch.scratch + offset);
    return launch.scratch + offset;
  }

  static bool may_overwrite(const Task& task, const core::PortSpec& port, const Dims& writes) {
    if (port.operand < 0 || port.data || port.shape != task.result().shape ||
        port.dtype != task.result().dtype || !core::same_layout(port.shape, *port.strides, writes))
      return false;
    return task.nodes.size() == 1 ? task.first().op->is_elementwise
                                  : !is_gated_mlp(task) && is_residual(task, port.operand);
  }

  void hold_weights(const Task& task, const Node& layer, core::PortSpec& port,
                    logical_tensor& declared) const {
    if (port.strides) {
      const core::Digest digest = weights_digest(task, layer).add("scaled", target_.device.get());
      port.data = core::shared<core::DeviceBuffer>(
          digest, [&] { return copy_of_weights(task, layer, target_).buffer(); });
      return;
    }
    declared = compiled.query_logical_tensor(port.id);
    port.data = packed_weights(task, layer, target_, declared);
    port.bytes = port.data->size();
    if (declared.get_layout_type() == logical_tensor::layout_type::opaque) {
      port.layout_id = declared.get_layout_id();
      return;
    }
    port.strides.emplace();
    for (const Extent stride : declared.get_strides()) port.strides->push_back(stride);
  }

  const OpRule& rule_;
  ContextPtr context_ = current_context();
  Target target_;
  Task task_;  ///< Its constants may no longer be called.
  std::vector<logical_tensor> declared_;
  std::map<std::size_t, std::pair<Lowering::Constant, Extent>> in_scratch_;  ///< By port.
  logical_tensor output_, scratchpad_;
};
}  // namespace

core::BuiltPartition compile_partition(const Task& task, const Target& target,
                                       const Candidate& candidate, const LoweredTask& lowered) {
  const auto kernel = std::make_shared<const Partition>(task, target, candidate, lowered);
  const Node& result = task.result();
  return {.kernel = kernel,
          .reads = candidate.reads,
          .inputs = kernel->ports,
          .output = {.id = lowered.values.back().get_id(),
                     .dtype = result.dtype,
                     .shape = result.shape,
                     .strides = candidate.writes[0],
                     .bytes = result.shape.product() * core::size_of(result.dtype)},
          .handle = &kernel->compiled,
          .engine = &engine()};
}
}  // namespace onednnl::onednn
