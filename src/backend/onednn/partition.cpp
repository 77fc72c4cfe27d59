// A task as a compiled partition of oneDNN Graph.
module;
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backend/onednn/context.hpp"
#include "core/parallel.hpp"
module onednnl.backend.onednn;
#include "backend/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using dnnl::graph::logical_tensor;
using Property = logical_tensor::property_type;

logical_tensor::data_type graph_type(DType dtype) {
  return static_cast<logical_tensor::data_type>(type_of(dtype));
}

/// Graph is not dependable at rank 0.
Dims with_an_axis(const Dims& dims) { return dims.rank() == 0 ? Dims{1} : dims; }

bool has_constant_weights(const Task& task) {
  const Op op = task.first().op;
  return (op == Op::conv || op == Op::conv_transpose || op == Op::matmul) && task[1].constant &&
         !is_conv_gradient(task.first());
}

/// A partition whose shapes are left open. The plans for all shapes compile this one object, which
/// is what makes oneDNN share their packed weights.
struct Family {
  PackedWeights packed;
  std::vector<std::size_t> ids;  ///< Of the operands, then of the nodes.
  std::optional<dnnl::graph::partition> partition;
  std::mutex compiling;
  std::atomic<bool> has_packed = false;

  Family(const Task& task, const Attributes& attributes) {
    std::vector<logical_tensor> values;
    for (NodeId id = 0; id < std::ssize(task.operands) + std::ssize(task.nodes); ++id) {
      ids.push_back(fresh_id());
      constexpr auto open = logical_tensor::layout_type::undef;
      if (id == 1 && has_constant_weights(task))
        values.emplace_back(ids.back(), graph_type(task.dtype(id)), dims_of(task.shape(id)), open,
                            Property::constant);
      else
        values.emplace_back(ids.back(), graph_type(task.dtype(id)),
                            with_an_axis(task.shape(id)).rank(), open);
    }
    dnnl::graph::graph graph{dnnl::engine::kind::cpu};
    lower(task, values, attributes, graph);
    graph.finalize();
    const std::vector<dnnl::graph::partition> found = graph.get_partitions();
    if (found.size() == 1 && found[0].is_supported()) partition = found[0];
  }
};

std::shared_ptr<Family> family_of(const Task& task, const Target& target) {
  const auto make = [&] { return std::make_shared<Family>(task, target.attributes); };
  if (!has_constant_weights(task)) return make();
  core::Digest digest;
  digest.add("partition", target.device.get(), target.attributes.fpmath_mode,
             target.attributes.accumulation_mode, task[1].digest);
  if (task.first().inputs.size() == 4) digest.add(task[3].digest);
  for (const core::Operand& operand : task.operands) digest.add(operand.dtype, operand.shape.count);
  for (const Node& node : task.nodes)
    digest.add(node.op, node.params)
        .add_bytes(node.inputs.data(), node.inputs.size() * sizeof(NodeId));
  return core::shared<Family>(digest, make);
}

/// The constant weights of a convolution, with the scale of a folded batch norm. oneDNN reads them
/// only to pack them, so they are written to scratch memory just then, and no folded copy is kept.
class StagedWeights {
 public:
  explicit StagedWeights(const Task& task) : weights_(task[1].constant()) {
    weights_ = core::in_row_major(weights_);
    if (task.first().inputs.size() == 4) scale_ = core::owned_copy(task[3].constant());
    // With a gap after each filter no kernel can use the weights as they are, so all pack them.
    strides_ = core::row_major(weights_.shape());
    strides_[0] += 16;
  }

  const Dims& strides() const { return strides_; }
  Extent bytes() const { return weights_.shape()[0] * strides_[0] * 4; }
  /// One filter has no gap that counts, and oneDNN may read it on every run.
  bool is_one_filter() const { return weights_.shape()[0] == 1; }

  void write(std::byte* to) const {
    const Extent length = weights_.size() / weights_.shape()[0];
    const auto* scale = scale_.ok() ? reinterpret_cast<const float*>(scale_.bytes()) : nullptr;
    core::parallel_for(weights_.shape()[0], length, [&](Extent begin, Extent end, int) {
      for (Extent filter = begin; filter < end; ++filter) {
        float* out = reinterpret_cast<float*>(to) + filter * strides_[0];
        std::memcpy(out, weights_.raw_bytes() + filter * length * 4, length * 4);
        if (!scale) continue;
        const float factor = scale[filter];
        for (Extent i = 0; i < length; ++i) out[i] *= factor;
      }
    });
  }

 private:
  core::Value weights_, scale_;
  Dims strides_;
};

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
  const bool follows = (core::is_elementwise(head.op) || head.op == Op::batch_norm) &&
                       shape.rank() > 2 && task[0].shape == shape &&
                       task[0].strides == core::channels_last(shape);
  return spatial || follows ? core::channels_last(shape) : core::row_major(shape);
}

class Partition final : public core::Kernel {
 public:
  Partition(const Task& task, const Target& target, std::shared_ptr<Family> family)
      : Kernel(task), family_(std::move(family)), target_(target), task_(task) {
    const Node& head = task.first();
    if (head.op == Op::conv && task[1].dtype == DType::f32 && task[1].constant)
      staged_.emplace(task);
    writes = strides_to_write(task);
    for (NodeId id = 0; id < std::ssize(task.operands); ++id) {
      strides_.push_back(staged_ && id == 1 ? staged_->strides()
                                            : strides_to_read(task, id, writes));
      reads[id] = strides_.back();
      if (staged_ && (id == 1 || (id == 3 && head.inputs.size() == 4))) reads[id].reset();
    }

    const auto tensor_of = [&](NodeId id, const Dims& strides, bool constant) {
      return logical_tensor{family_->ids[id], graph_type(task.dtype(id)),
                            dims_of(with_an_axis(task.shape(id))), dims_of(with_an_axis(strides)),
                            constant ? Property::constant : Property::variable};
    };
    const auto operand_of = [&](std::size_t id) {
      return static_cast<NodeId>(std::find(family_->ids.begin(), family_->ids.end(), id) -
                                 family_->ids.begin());
    };
    const std::scoped_lock lock{family_->compiling};
    std::vector<logical_tensor> declared;
    for (const logical_tensor& port : family_->partition->get_input_ports()) {
      const NodeId id = operand_of(port.get_id());
      const bool constant = id == 1 && has_constant_weights(task);
      declared.push_back(tensor_of(id, strides_[id], constant));
      // The cache's key takes in the address of each tensor that a run calls constant, and the
      // address of staged weights changes with the arena.
      ports_.emplace_back(id, tensor_of(id, strides_[id], constant && !staged_));
    }
    output_ = tensor_of(static_cast<NodeId>(family_->ids.size()) - 1, writes, false);
    compiled_ = family_->partition->compile(declared, {output_}, engine());
    scratchpad_ = compiled_.get_scratchpad_logical_tensor();
    stage_at_ = core::round_up(static_cast<Extent>(scratchpad_.get_mem_size()), core::alignment);
    scratch_size = stage_at_ + (staged_ ? staged_->bytes() : 0);
    for (const auto& [input, output] : compiled_.get_inplace_ports()) {
      const NodeId id = operand_of(input);
      if (id >= std::ssize(head.inputs) && task[id].shape == task.result().shape) overwrites = {id};
    }
  }

  ~Partition() override { retire(compiled_); }

  void run(const core::Launch& launch) const override try {
    std::byte* stage = launch.scratch + stage_at_;
    std::vector<dnnl::graph::tensor> inputs;
    inputs.reserve(ports_.size());
    for (const auto& [id, port] : ports_)
      inputs.emplace_back(port, engine(),
                          staged_ && id == 1 ? stage : const_cast<void*>(launch.inputs[id]));
    const auto execute = [&] {
      compiled_.execute(stream(), inputs, {{output_, engine(), launch.output}},
                        {scratchpad_, engine(), launch.scratch});
      stream().wait();
    };

    const bool stage_now = staged_ && (staged_->is_one_filter() || !family_->has_packed);
    if (stage_now) staged_->write(stage);
    const auto allocate = [&](std::size_t size) {
      if (staged_ && !stage_now) staged_->write(stage);
      const auto buffer = std::make_shared<core::Buffer>(target_.device, size);
      family_->has_packed = true;
      return Block{buffer->bytes(), buffer};
    };
    family_->packed.run(std::cref(execute), std::cref(allocate));
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override try {
    const core::ThreadScope threads{target_.threads};
    return "oneDNN partition, " + implementation(task_, strides_, target_) +
           (is_int8(task_) ? ", int8" : "");
  } catch (const dnnl::error&) {
    return "oneDNN partition";
  }

 private:
  std::shared_ptr<Family> family_;
  Target target_;
  Task task_;  ///< For `name` alone, which calls none of its constants.
  std::vector<Dims> strides_;
  std::optional<StagedWeights> staged_;
  Extent stage_at_ = 0;
  std::vector<std::pair<NodeId, logical_tensor>> ports_;
  logical_tensor output_, scratchpad_;
  dnnl::graph::compiled_partition compiled_;
};

class GraphBackend final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& /*target*/) const override {
    return is_proven(task);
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
    engine();
    std::shared_ptr<Family> family = family_of(task, target);
    return family->partition ? std::make_shared<Partition>(task, target, std::move(family))
                             : nullptr;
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
