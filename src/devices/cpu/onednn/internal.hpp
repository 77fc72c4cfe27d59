// What the files of this module share. Include it after `module onednnl.cpu.onednn;`, with
// context.hpp before that. It is a header because oneDNN's types may appear in no module interface.
#pragma once

namespace onednnl::onednn {
using core::Dims;
using core::DType;
using core::Node;
using core::NodeId;
using core::Op;
using core::Target;
using core::Task;

inline dnnl::memory::dims dims_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

/// Whether a task starts with a convolution or a product of u8 and s8 that gives f32.
inline bool is_int8(const Task& task) {
  const Node& head = task.first();
  return (head.op == Op::conv || head.op == Op::matmul) && head.dtype == DType::f32 &&
         task[0].dtype == DType::u8;
}

/// Whether it runs as ConvolutionBackwardData, which fails to compile with groups.
inline bool is_conv_gradient(const Node& node) {
  return node.op == Op::conv_transpose && node.params.has(core::Flag::backwards) &&
         node.params.groups == 1;
}

inline dnnl::memory::data_type type_of(DType dtype) {
  using Type = dnnl::memory::data_type;
  return dtype == DType::bf16 ? Type::bf16
         : dtype == DType::u8 ? Type::u8
         : dtype == DType::s8 ? Type::s8
                              : Type::f32;
}

/// One member of the windows of a node, over its spatial axes.
inline dnnl::memory::dims of_windows(const Node& node, Extent core::Window::* member) {
  dnnl::memory::dims values;
  for (int axis = 0; axis < node.shape.rank() - 2; ++axis)
    values.push_back(node.params.windows[axis].*member);
  return values;
}

// primitives.cpp
/// The memory for one run of a primitive.
class Arguments {
 public:
  void bind(int name, const dnnl::memory::desc& layout, const void* address);
  void execute(const dnnl::primitive& primitive) const;

 private:
  std::unordered_map<int, dnnl::memory> bound_;
};

/// Throws our `Error` for one of oneDNN's.
[[noreturn]] void rethrow(const dnnl::error& error);
/// Copies elements from one layout to another.
void reorder(const dnnl::memory::desc& from, const void* source, const dnnl::memory::desc& to,
             void* target);
dnnl::fpmath_mode fpmath_of(const Attributes& attributes);
dnnl::primitive_attr primitive_attributes(const Attributes& attributes);

// prepacked.cpp
/// Whether a task starts with an f32 convolution whose fourth input is a factor for each filter.
inline bool has_folded_scale(const Task& task) {
  const Node& head = task.first();
  return head.op == Op::conv && head.inputs.size() == 4 && task[1].dtype == DType::f32;
}
/// The constant weights of a task, row-major on the target's device, times any such factors.
core::Value copy_of_weights(const Task& task, const Target& target);
/// Whether a task starts with a convolution by constant filters or a product with a constant
/// matrix.
bool can_prepack(const Task& task);
/// A primitive for such a task, with weights that are packed once. Null if a node cannot be fused.
std::shared_ptr<const core::Kernel> prepacked_kernel(const Task& task, const Target& target);

// lowering.cpp
/// Adds the ops of a task to a graph. `values` has a logical tensor for each operand and node.
/// The ops take the ids after the last one's.
void lower(const Task& task, const std::vector<dnnl::graph::logical_tensor>& values,
           const Attributes& attributes, dnnl::graph::graph& graph);

// implementation.cpp
/// The implementation that oneDNN picks for a convolution or a product. Graph has no such query, so
/// this asks for the primitive that a partition is built on.
std::string implementation(const Task& task, const std::vector<Dims>& strides,
                           const Target& target);

// guards.cpp
/// Whether oneDNN Graph runs the task's one node correctly.
bool is_proven(const Task& task);
/// Whether the task's last node is proven to fuse with the chain before it.
bool is_proven_fusion(const Task& task);
}  // namespace onednnl::onednn
