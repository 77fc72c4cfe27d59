// Compiles the partitions that users hold, and runs them on their bindings.
module;
#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.runtime.partitions;
import onednnl.ops;
import onednnl.passes;
#include "runtime/cutting.hpp"

namespace onednnl::runtime {
namespace {
using core::NodeId;
using core::Value;

class CutPartition final : public Partition, public std::enable_shared_from_this<CutPartition> {
 public:
  CutPartition(std::shared_ptr<const PreparedGraph> from, Piece nodes)
      : prepared(std::move(from)), piece(std::move(nodes)) {
    const passes::Group& group = piece.group;
    for (const core::Node& node : group.task.nodes)
      ops.push_back({node.site.name, node.site.where, node.op->name});
    for (NodeId i = 0; i <= std::ssize(group.task.result().extra_outputs); ++i)
      outputs.push_back(prepared->port(group.nodes.back() + i));
    if (piece.library) {
      handle = piece.library->handle();
      for (const core::PortSpec& spec : piece.library->inputs) inputs.push_back(input_port(spec));
      return;
    }
    for (const NodeId source : group.sources)
      if (Port port = prepared->port(source);
          std::ranges::find(inputs, port.id, &Port::id) == inputs.end())
        inputs.push_back(std::move(port));
  }

  std::shared_ptr<const CompiledPartition> compile() const override;

  void run_eagerly(Bindings& bindings) const override {
    const core::Recording eager{nullptr};
    const core::DeviceScope scope{prepared->target.device};
    std::vector<Value> values;
    for (const NodeId source : piece.group.sources) {
      const Port port = prepared->port(source);
      values.push_back(port.is_constant ? *prepared->constants.value(source)
                                        : input(bindings, port));
    }
    for (const Port& output : outputs) bindings.destination(output);  // Before any is written.
    core::Outputs results;
    for (const core::Node& node : piece.group.task.nodes) {
      std::vector<Value> operands;
      for (const NodeId id : node.inputs) operands.push_back(values[id]);
      const core::SiteScope site{node.site};
      results = ops::emit(node, operands);
      values.push_back(results.first);
    }
    // A view must not change when the caller reuses the memory of its input.
    if (results.first.buffer()->is_borrowed()) results.first = core::owned_copy(results.first);
    for (std::size_t i = 0; i < outputs.size(); ++i) bindings.deliver(outputs[i], results[i]);
  }

  const Value& input(const Bindings& bindings, const Port& port) const {
    const Value& value = bindings.get(port);
    core::check_reach(*prepared->target.device, value);
    return value;
  }

  Port input_port(const core::PortSpec& spec) const {
    Port port = spec.operand < 0 ? Port{{}, nullptr, -1, true}
                                 : prepared->port(piece.group.sources[spec.operand]);
    static_cast<core::PortSpec&>(port) = spec;
    return port;
  }

  std::shared_ptr<const PreparedGraph> prepared;
  Piece piece;
};

class BuiltCutPartition final : public CompiledPartition {
 public:
  explicit BuiltCutPartition(std::shared_ptr<const CutPartition> partition)
      : partition_(std::move(partition)), target_(partition_->prepared->target) {
    const passes::Group& group = partition_->piece.group;
    passes::Constants& constants = partition_->prepared->constants;
    target_.threads = core::usable_threads(target_.device->threads);
    const core::Recording eager{nullptr};
    const core::DeviceScope scope{target_.device};
    const core::ThreadScope threads{target_.threads};
    core::Task task = group.task;
    for (std::size_t i = 0; i < group.sources.size(); ++i) {
      if (!task[i].constant) continue;
      task.operands[i].digest = constants.digest(group.sources[i]);
      task.operands[i].constant = [&constants, source = group.sources[i]] {
        return core::transient(*constants.value(source, true));
      };
    }
    const core::BuiltPartition built = partition_->piece.library->compile(task, target_);
    kernel_ = built.kernel;
    handle = built.handle;
    engine = built.engine;
    output = partition_->outputs[0];
    static_cast<core::PortSpec&>(output) = built.output;

    for (std::size_t i = 0; i < group.sources.size(); ++i) {
      Operand& operand =
          operands_.emplace_back(partition_->prepared->port(group.sources[i]), built.reads[i]);
      if (task[i].constant && operand.strides)
        operand.constant = core::copy(task[i].constant(), *operand.strides);
    }
    for (const core::PortSpec& spec : built.inputs) {
      Port port = partition_->input_port(spec);
      if (port.is_constant && !port.data) port.data = operands_[spec.operand].constant.buffer();
      if (!port.is_constant && std::ranges::count(kernel_->overwrites, spec.operand) > 0)
        in_place.push_back(static_cast<int>(inputs.size()));
      inputs.push_back(std::move(port));
    }
  }

  void run(Bindings& bindings) const override try {
    const core::Recording eager{nullptr};
    const core::ThreadScope threads{core::usable_threads(target_.threads)};
    const Value* memory = bindings.destination(output);
    std::vector<Value> values;
    core::Command command{.kernel = kernel_, .site = core::current_site()};
    for (const Operand& operand : operands_) {
      Value value = operand.constant;
      if (!operand.port.is_constant) {
        value = partition_->input(bindings, operand.port);
        if (memory) check_apart(operand.port, value, *memory);
        if (!has_strides(value, *operand.strides)) value = core::copy(value, *operand.strides);
      }
      command.inputs.push_back({.address = value.ok() ? value.address() : core::Address{}});
      if (value.ok()) values.push_back(std::move(value));
    }
    const Value result =
        memory && has_strides(*memory, *output.strides)
            ? *memory
            : Value::allocate(output.dtype, output.shape, *output.strides, target_.device);
    const core::DeviceBuffer scratch{target_.device, kernel_->scratch_size};
    command.outputs = {{.address = result.address()}};
    command.scratch.address = scratch.address();
    core::submit(*target_.device, {{&command, 1}}, values, {&result, 1});
    bindings.deliver(output, result);
  } catch (const core::StaleKernel&) {
    // Inside a parallel region, or at exit, oneDNN cannot have the threads that it compiled for.
    partition_->run_eagerly(bindings);
  }

 private:
  struct Operand {
    Port port;
    std::optional<core::Dims> strides;  ///< Nothing if the kernel has a copy.
    Value constant = {};
  };

  static bool has_strides(const Value& value, const core::Dims& strides) {
    return core::same_layout(value.shape(), value.strides(), strides);
  }

  void check_apart(const Port& port, const Value& value, const Value& memory) const {
    const Extent bytes = core::footprint(value.shape(), value.strides()) * size_of(value.dtype());
    if (!core::overlap_on_host(value.address(), bytes, memory.address(), output.bytes)) return;
    const bool is_pair =
        std::ranges::any_of(in_place, [&](int i) { return inputs[i].id == port.id; });
    core::check(is_pair && core::to_host(value) == core::to_host(memory), Errc::invalid_arguments,
                is_pair ? "the ports {} and {} share only a part of their memory"
                        : "the ports {} and {} share memory, and are no in-place pair",
                port.id, output.id);
  }

  std::shared_ptr<const CutPartition> partition_;
  core::Target target_;
  std::shared_ptr<const core::Kernel> kernel_;
  std::vector<Operand> operands_;
};

std::shared_ptr<const CompiledPartition> CutPartition::compile() const {
  const core::Task& task = piece.group.task;
  core::check(piece.library != nullptr, Errc::unimplemented,
              "oneDNN does not support this {} of {}, which gives {}{}: use run_eagerly",
              ops[0].name, ops[0].where, task.result().dtype, task.result().shape);
  return core::with_fresh_kernels(
      [&] { return std::make_shared<BuiltCutPartition>(shared_from_this()); });
}
}  // namespace

std::shared_ptr<const Partition> make_partition(std::shared_ptr<const PreparedGraph> prepared,
                                                Piece piece) {
  return std::make_shared<CutPartition>(std::move(prepared), std::move(piece));
}

Value run_on(const CompiledPartition& partition, std::span<const Value> inputs) {
  const auto needed = std::ranges::count(partition.inputs, false, &Port::is_constant);
  core::check(std::ssize(inputs) == needed, Errc::invalid_arguments,
              "the partition takes {} tensors beside its constants, and is given {}", needed,
              inputs.size());
  Bindings bindings;
  auto next = inputs.begin();
  for (const Port& port : partition.inputs)
    if (!port.is_constant) bindings.set(port, *next++);
  partition.run(bindings);
  return bindings.get(partition.output);
}
}  // namespace onednnl::runtime
