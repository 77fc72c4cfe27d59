// A task as a compiled partition of oneDNN Graph.
module;
#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using dnnl::graph::logical_tensor;

logical_tensor::data_type graph_type(DType dtype) {
  return static_cast<logical_tensor::data_type>(type_of(dtype));
}

/// Graph is not dependable at rank 0.
Dims with_an_axis(const Dims& dims) { return dims.rank() == 0 ? Dims{1} : dims; }

/// The one partition that oneDNN makes of a task, if it does. `ids` gets those of the operands, and
/// then of the nodes. No tensor is called constant: oneDNN would keep it in the host's cache.
std::optional<dnnl::graph::partition> partition_of(const Task& task, const Attributes& attributes,
                                                   std::vector<std::size_t>& ids) {
  // The ids follow from the task, so that oneDNN's cache has one entry for equal tasks, and never
  // takes a partition for another, or for one of the host's.
  core::Digest digest = core::Digest{}.add(attributes.accumulation_mode, attributes.fpmath_mode);
  for (const core::Operand& operand : task.operands) digest.add(operand.dtype, operand.shape);
  for (const Node& node : task.nodes)
    digest.add(core::digest_of(node))
        .add_bytes(node.inputs.data(), node.inputs.size() * sizeof(NodeId));
  const std::size_t first = digest.low / 4;
  std::vector<logical_tensor> values;
  for (NodeId id = 0; id < std::ssize(task.operands) + std::ssize(task.nodes); ++id)
    values.emplace_back(ids.emplace_back(first + id), graph_type(task.dtype(id)),
                        with_an_axis(task.shape(id)).rank(), logical_tensor::layout_type::undef);
  dnnl::graph::graph graph{dnnl::engine::kind::cpu};
  lower(task, values, attributes, graph);
  graph.finalize();
  const std::vector<dnnl::graph::partition> found = graph.get_partitions();
  if (found.size() != 1 || !found[0].is_supported()) return std::nullopt;
  return found[0];
}

/// Convolutions and their kin are fastest channels last. Other strides than these and row-major
/// land on `ref` kernels, but for a transposed matrix.
Dims strides_to_read(const Task& task, NodeId id, const Dims& writes) {
  const core::Operand& operand = task[id];
  const Dims& shape = operand.shape;
  const auto is = [&](const Dims& strides) {
    return core::same_layout(shape, operand.strides, strides);
  };
  const Dims plain = core::row_major(shape);
  const Node& head = task.first();
  if (id >= std::ssize(head.inputs) || core::is_binary(head.op))
    return shape == task.result().shape ? writes : plain;
  if (head.op == Op::conv_weight_gradient) return core::channels_last(shape);
  if (head.op == Op::matmul && id == 1 && !is(plain) &&
      is(core::strides_with_last(shape, shape.rank() - 2)))
    return core::strides_with_last(shape, shape.rank() - 2);
  if (id > 0 || head.op == Op::matmul) return plain;
  return core::strides_in_order(shape, core::memory_order(Dims::filled(shape.rank(), 2), writes));
}

Dims strides_to_write(const Task& task) {
  const Node& head = task.first();
  const Dims& shape = task.result().shape;
  const bool spatial = head.op >= Op::conv && head.op <= Op::avg_pool;
  const bool follows = core::is_elementwise(head.op) && shape.rank() > 2 &&
                       task[0].shape == shape && task[0].strides == core::channels_last(shape);
  return spatial || follows ? core::channels_last(shape) : core::row_major(shape);
}

class Partition final : public core::Kernel {
 public:
  Partition(const Task& task, const Target& target, const dnnl::graph::partition& partition,
            const std::vector<std::size_t>& ids)
      : Kernel(task), target_(target), task_(task) {
    const Node& head = task.first();
    writes = strides_to_write(task);
    for (NodeId id = 0; id < std::ssize(task.operands); ++id)
      reads[id] = strides_.emplace_back(strides_to_read(task, id, writes));
    if (has_folded_scale(task)) {
      const auto digest =
          core::Digest{}.add("scaled", task[1].digest, task[3].digest, target.device.get());
      scaled_ = core::shared<core::Value>(
          digest, [&] { return std::make_shared<core::Value>(copy_of_weights(task, target)); });
      reads[1] = reads[3] = std::nullopt;
    }

    const auto tensor_of = [&](NodeId id, const Dims& strides) {
      return logical_tensor{ids[id], graph_type(task.dtype(id)),
                            dims_of(with_an_axis(task.shape(id))), dims_of(with_an_axis(strides))};
    };
    const auto operand_of = [&](std::size_t id) {
      return static_cast<NodeId>(std::find(ids.begin(), ids.end(), id) - ids.begin());
    };
    std::vector<logical_tensor> declared;
    for (const logical_tensor& port : partition.get_input_ports()) {
      const NodeId id = operand_of(port.get_id());
      ports_.emplace_back(id, declared.emplace_back(tensor_of(id, strides_[id])));
    }
    output_ = tensor_of(static_cast<NodeId>(ids.size()) - 1, writes);
    // This one may take another's place in oneDNN's cache of compiled partitions.
    destroying_partitions([&] { compiled_ = partition.compile(declared, {output_}, engine()); });
    scratchpad_ = compiled_.get_scratchpad_logical_tensor();
    scratch_size = static_cast<Extent>(scratchpad_.get_mem_size());
    for (const auto& [input, output] : compiled_.get_inplace_ports()) {
      const NodeId id = operand_of(input);
      if (id >= std::ssize(head.inputs) && task[id].shape == task.result().shape) overwrites = {id};
    }
  }

  ~Partition() override {
    destroying_partitions([this] { compiled_ = {}; });
  }

  void run(const core::Launch& launch) const override try {
    const Session session{task_.first().op, target_.threads};
    std::vector<dnnl::graph::tensor> inputs;
    inputs.reserve(ports_.size());
    for (const auto& [id, port] : ports_)
      inputs.emplace_back(
          port, engine(),
          scaled_ && id == 1 ? scaled_->raw_bytes() : const_cast<void*>(launch.inputs[id]));
    const auto execute = [&] {
      dnnl::stream stream{engine()};
      compiled_.execute(stream, inputs, {{output_, engine(), launch.output}},
                        {scratchpad_, engine(), launch.scratch});
      stream.wait();
    };
    executing_partition(std::cref(execute));
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override try {
    const Session session{task_.first().op, core::usable_threads(target_.threads)};
    return "oneDNN partition, " + implementation(task_, strides_, target_);
  } catch (const dnnl::error&) {
    return "oneDNN partition";
  } catch (const core::StaleKernel&) {
    return "oneDNN partition";
  }

 private:
  Target target_;
  Task task_;  ///< Its constants may no longer be called.
  std::vector<Dims> strides_;
  std::shared_ptr<const core::Value> scaled_;  ///< The weights, if a batch norm is folded in.
  std::vector<std::pair<NodeId, logical_tensor>> ports_;
  logical_tensor output_, scratchpad_;
  dnnl::graph::compiled_partition compiled_;
};

class GraphBackend final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& /*target*/) const override {
    return !core::is_ending() && is_proven(task);
  }

  bool fuses(const Task& task, const Target& target) const override {
    if (target.guard_fusions) return is_proven_fusion(task);
    Task alone{.nodes = {task.result()}};
    for (const NodeId input : task.result().inputs)
      alone.operands.push_back({task.dtype(input), task.shape(input)});
    return task.nodes.size() <= 8 && (is_proven(alone) || (core::is_binary(task.result().op) &&
                                                           task.result().op <= Op::divide &&
                                                           task.result().dtype == DType::f32));
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task, const Target& target) const override
      try {
    const Session session{task.first().op, target.threads};
    // A partition packs its weights on every run, and one in int8 has constants of its own.
    if (is_int8(task) || (target.route == Route::fastest && can_prepack(task)))
      return prepacked_kernel(task, target);
    std::vector<std::size_t> ids;
    const auto partition = partition_of(task, target.attributes, ids);
    return partition ? std::make_shared<Partition>(task, target, *partition, ids) : nullptr;
  } catch (const dnnl::error& error) {
    // Some partitions say that they are supported and then fail to compile. The caller tries less.
    if (error.status == dnnl_out_of_memory || !target.guard_fusions) rethrow(error);
    return nullptr;
  }
};
}  // namespace

const core::Backend& graph_backend() {
  static const GraphBackend& instance = *new GraphBackend;
  return instance;
}
}  // namespace onednnl::onednn
