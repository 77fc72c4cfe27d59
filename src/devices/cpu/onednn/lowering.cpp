// Our nodes as the logical tensors and the ops of oneDNN Graph.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
/// Graph is not dependable at rank 0.
Dims with_an_axis(const Dims& dims) { return dims.rank() == 0 ? Dims{1} : dims; }

/// The ids follow from the task, so that oneDNN's cache has one entry for equal tasks, and never
/// takes a partition for another, or for one of the host's.
std::size_t first_id_for(const Task& task, const Attributes& attributes) {
  core::Digest digest = core::Digest{}.add(attributes.accumulation_mode, attributes.fpmath_mode,
                                           current_context() ? current_context()->serial : 0);
  for (const core::Operand& operand : task.operands) digest.add(operand.dtype, operand.shape);
  for (const Node& node : task.nodes)
    digest.add(core::digest_of(node))
        .add_bytes(node.inputs.data(), node.inputs.size() * sizeof(NodeId));
  return digest.low / 4;
}
}  // namespace

Lowering::Lowering(const Attributes& attributes, std::size_t first_id)
    : next_id(first_id), attributes_(attributes) {
  graph_.set_fpmath_mode(fpmath_of(attributes));
}

logical_tensor Lowering::tensor(std::size_t id, DType dtype, const Dims& shape) {
  using Type = logical_tensor::data_type;
  return {id, dtype == DType::boolean ? Type::boolean : static_cast<Type>(type_of(dtype)),
          dims_of(with_an_axis(shape)), logical_tensor::layout_type::undef};
}

logical_tensor Lowering::constant(const Dims& shape, std::function<float(Extent)> element) {
  return constants.emplace_back(temporary(shape), shape, std::move(element)).tensor;
}

logical_tensor Lowering::constant(double number) {
  return constant({1}, [number](Extent) { return static_cast<float>(number); });
}

GraphOp& Lowering::add(Kind kind, const std::vector<logical_tensor>& inputs,
                       const logical_tensor& result) {
  flush();
  return last_.emplace(next_id++, kind, inputs, std::vector{result});
}

void Lowering::add(const Node& node, std::vector<logical_tensor> inputs,
                   const logical_tensor& result) {
  const OpRule& rule = *rule_for(node);
  if (rule.lower) return rule.lower(*this, node, inputs, result);
  // A run is given weights that have been scaled.
  if (has_scale(node)) inputs.erase(inputs.begin() + node.position(Layer::scale));
  GraphOp& op = add(rule.kind, inputs, result);
  if (rule.set_attributes) rule.set_attributes(op, node, attributes_);
}

void Lowering::flush() {
  if (const std::optional<GraphOp> op = std::exchange(last_, {})) graph_.add_op(*op);
}

std::vector<dnnl::graph::partition> Lowering::partitions() {
  flush();
  graph_.finalize();
  return graph_.get_partitions();
}

std::optional<LoweredTask> lower(const Task& task, const Attributes& attributes,
                                 std::span<const std::size_t> ids) {
  Lowering lowering{attributes, first_id_for(task, attributes)};
  std::vector<logical_tensor> values;
  for (NodeId id = 0; id < std::ssize(task.operands) + std::ssize(task.nodes); ++id)
    values.push_back(Lowering::tensor(ids.empty() ? lowering.next_id++ : ids[id], task.dtype(id),
                                      task.shape(id)));
  for (std::size_t n = 0; n < task.nodes.size(); ++n) {
    std::vector<logical_tensor> inputs;
    for (const NodeId input : task.nodes[n].inputs) inputs.push_back(values[input]);
    lowering.add(task.nodes[n], std::move(inputs), values[task.operands.size() + n]);
  }
  const std::vector<dnnl::graph::partition> found = lowering.partitions();
  if (found.size() != 1 || !found[0].is_supported()) return std::nullopt;
  return LoweredTask{found[0], std::move(values), std::move(lowering.constants)};
}

const Lowering::Constant& LoweredTask::constant(std::size_t id) const {
  return *std::ranges::find(constants, id, [](const auto& each) { return each.tensor.get_id(); });
}

std::vector<core::PortSpec> LoweredTask::ports(const Task& task) const {
  std::vector<core::PortSpec> found;
  for (const logical_tensor& tensor : partition.get_input_ports()) {
    core::PortSpec& port = found.emplace_back(tensor.get_id());
    const auto value = std::ranges::find(values, port.id, &logical_tensor::get_id);
    if (value != values.end()) {
      port.operand = static_cast<int>(value - values.begin());
      port.dtype = task.dtype(port.operand);
      port.shape = task.shape(port.operand);
    } else {
      port.shape = constant(port.id).shape;
    }
    port.strides = core::row_major(port.shape);
    port.bytes = port.shape.product() * core::size_of(port.dtype);
  }
  return found;
}

logical_tensor with_strides(const logical_tensor& tensor, const Dims& strides) {
  return {tensor.get_id(), tensor.get_data_type(), tensor.get_dims(),
          dims_of(with_an_axis(strides))};
}

dnnl::graph::compiled_partition compile_for(const dnnl::graph::partition& partition,
                                            std::span<const logical_tensor> inputs,
                                            const logical_tensor& output,
                                            const dnnl::engine& engine) {
  using Raw = const dnnl_graph_logical_tensor_t;
  static_assert(std::is_standard_layout_v<logical_tensor> && sizeof(logical_tensor) == sizeof(Raw));
  std::vector<Raw*> raw_inputs;
  for (const logical_tensor& input : inputs) raw_inputs.push_back(reinterpret_cast<Raw*>(&input));
  auto* raw_output = reinterpret_cast<Raw*>(&output);
  dnnl_graph_compiled_partition_t handle = nullptr;
  dnnl::error::wrap_c_api(dnnl_graph_compiled_partition_create(&handle, partition.get()),
                          "could not create a compiled partition");
  const dnnl::graph::compiled_partition compiled{handle};
  dnnl::error::wrap_c_api(
      dnnl_graph_partition_compile(partition.get(), handle, raw_inputs.size(), raw_inputs.data(), 1,
                                   &raw_output, engine.get()),
      "could not compile a partition");
  return compiled;
}
}  // namespace onednnl::onednn
