// A task as the logical tensors and the ops of oneDNN Graph.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
/// Graph is not dependable at rank 0.
Dims with_an_axis(const Dims& dims) { return dims.rank() == 0 ? Dims{1} : dims; }
}  // namespace

std::vector<logical_tensor> lower(const Task& task, const Attributes& attributes,
                                  std::size_t first_id, dnnl::graph::graph& graph) {
  std::size_t next_id = first_id;
  // No tensor is called constant: oneDNN would keep it in the host's cache.
  const auto tensor_like = [&](DType dtype, const Dims& shape) {
    return logical_tensor{next_id++, static_cast<logical_tensor::data_type>(type_of(dtype)),
                          with_an_axis(shape).rank(), logical_tensor::layout_type::undef};
  };
  std::vector<logical_tensor> values;
  for (NodeId id = 0; id < std::ssize(task.operands) + std::ssize(task.nodes); ++id)
    values.push_back(tensor_like(task.dtype(id), task.shape(id)));
  for (std::size_t n = 0; n < task.nodes.size(); ++n) {
    const Node& node = task.nodes[n];
    const OpRule& rule = *rule_for(node);
    std::vector<logical_tensor> inputs;
    for (const NodeId input : node.inputs) inputs.push_back(values[input]);
    // A run is given weights that have been scaled.
    if (has_scale(node)) inputs.erase(inputs.begin() + node.position(Layer::scale));
    if (rule.gate) {
      inputs.push_back(tensor_like(node.dtype, node.shape));
      graph.add_op({next_id++, *rule.gate, {inputs.front()}, {inputs.back()}});
    }
    dnnl::graph::op op{next_id++, rule.kind, inputs, {values[task.operands.size() + n]}};
    if (rule.set_attributes) rule.set_attributes(op, node, attributes);
    graph.add_op(op);
  }
  graph.set_fpmath_mode(fpmath_of(attributes));
  return values;
}

logical_tensor with_layout(const logical_tensor& tensor, const Dims& shape, const Dims& strides) {
  return {tensor.get_id(), tensor.get_data_type(), dims_of(with_an_axis(shape)),
          dims_of(with_an_axis(strides))};
}
}  // namespace onednnl::onednn
