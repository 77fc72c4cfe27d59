// The name of the kernel that a partition runs, for `explain`.
module;
#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using dnnl::memory;

memory::desc in_any_layout(const Dims& shape, DType dtype) {
  return {dims_of(shape), type_of(dtype), memory::format_tag::any};
}

memory::desc at_rank(int rank, const Dims& shape, const Dims& strides, DType dtype) {
  const int added = rank - shape.rank();
  return {dims_of(Dims::filled(added, 1) + shape), type_of(dtype),
          dims_of(Dims::filled(added, shape.product()) + strides)};
}

/// In a product with a matrix, Graph joins the leading axes of all else.
bool is_flattened(const Task& task) {
  return task.first().op == Op::matmul && task[1].shape.rank() == 2;
}

/// A tensor other than the weights, as the primitive sees it.
memory::desc described(const Task& task, const Dims& shape, const Dims& strides, DType dtype) {
  if (!is_flattened(task)) return at_rank(task.first().shape.rank(), shape, strides, dtype);
  const Extent columns = shape.rank() == 0 ? 1 : shape[-1];
  return {{shape.product() / columns, columns}, type_of(dtype), memory::format_tag::ab};
}

/// What decides the choice is that there is an activation, and how an operand broadcasts.
dnnl::post_ops post_ops_of(const Task& task, const std::vector<Dims>& strides) {
  dnnl::post_ops after;
  for (std::size_t n = 1; n < task.nodes.size(); ++n) {
    const NodeId other =
        *std::min_element(task.nodes[n].inputs.begin(), task.nodes[n].inputs.end());
    if (!task.is_operand(other))
      after.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    else
      after.append_binary(dnnl::algorithm::binary_add,
                          described(task, task[other].shape, strides[other], task.first().dtype));
  }
  return after;
}

std::string of_product(const Task& task, const std::vector<Dims>& strides,
                       const dnnl::primitive_attr& attributes) {
  const Node& head = task.first();
  const Dims& w = task[1].shape;
  const int rank = is_flattened(task) ? 2 : head.shape.rank();
  const dnnl::matmul::primitive_desc product{
      engine(),
      described(task, task[0].shape, strides[0], task[0].dtype),
      task[1].constant ? in_any_layout(Dims::filled(rank - w.rank(), 1) + w, task[1].dtype)
                       : at_rank(rank, w, strides[1], task[1].dtype),
      head.inputs.size() > 2 ? described(task, task[2].shape, {1}, head.dtype) : memory::desc{},
      described(task, head.shape, core::row_major(head.shape), head.dtype),
      attributes};
  return product.impl_info_str();
}

std::string of_convolution(const Task& task, const dnnl::primitive_attr& attributes) {
  const Node& head = task.first();
  const Dims &x = task[0].shape, &w = task[1].shape;
  const Extent groups = head.params.groups;
  memory::dims gaps = of_windows(head, &core::Window::dilation);
  for (auto& gap : gaps) --gap;
  const dnnl::convolution_forward::primitive_desc convolution{
      engine(),
      dnnl::prop_kind::forward_inference,
      dnnl::algorithm::convolution_direct,
      described(task, x, core::channels_last(x), task[0].dtype),
      in_any_layout(groups > 1 ? Dims{groups} + w.with(0, w[0] / groups) : w, task[1].dtype),
      head.inputs.size() > 2 ? in_any_layout(task[2].shape, head.dtype) : memory::desc{},
      described(task, head.shape, core::channels_last(head.shape), head.dtype),
      of_windows(head, &core::Window::stride),
      gaps,
      of_windows(head, &core::Window::before),
      of_windows(head, &core::Window::after),
      attributes};
  return convolution.impl_info_str();
}
}  // namespace

std::string implementation(const Task& task, const std::vector<Dims>& strides,
                           const Target& target) {
  const Op op = task.first().op;
  if (op != Op::conv && op != Op::matmul) return core::name_of(op);
  dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
  attributes.set_post_ops(post_ops_of(task, strides));
  return op == Op::conv ? of_convolution(task, attributes) : of_product(task, strides, attributes);
}
}  // namespace onednnl::onednn
