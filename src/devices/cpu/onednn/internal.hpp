// What the files of this module share. Include it after `module onednnl.cpu.onednn;`, with
// context.hpp before that. It is a header because oneDNN's types may appear in no module interface.
#pragma once

namespace onednnl::onednn {
using core::Candidate;
using core::Dims;
using core::DType;
using core::Node;
using core::NodeId;
using core::Target;
using core::Task;
using dnnl::algorithm;
using dnnl::memory;
using dnnl::graph::logical_tensor;
using ops::Layer;
using Kind = dnnl::graph::op::kind;
using KernelPtr = std::shared_ptr<const core::Kernel>;

/// The tensors of a convolution or a product, as its primitive sees them.
struct LayerDescs {
  memory::desc x, weight, bias, result;
};

/// All that this folder knows of an op. A hook that is given a task is about its first node.
struct OpRule {
  const core::OpDef* op;
  /// Tells apart the rules of an op that is several ops to oneDNN.
  bool (*matches)(const Node&) = nullptr;

  Kind kind = Kind::Wildcard;
  /// For an op that Graph has only as `kind(x, gate(x))`.
  std::optional<Kind> gate = {};
  void (*set_attributes)(dnnl::graph::op&, const Node&, const Attributes&) = nullptr;
  /// What it must meet to start a task, beyond the dtypes and sizes that every op must have.
  bool (*is_proven)(const Task&) = nullptr;
  /// Whether it is too inaccurate in a task, as the first node or a later one.
  bool (*is_coarse)(const Task&) = nullptr;
  /// Only convolutions, products and recurrent layers count theirs.
  double (*multiplications)(const Task&) = nullptr;

  /// `undef` unless it is proven to fuse with an op that `takes_post_ops`.
  algorithm post_op = algorithm::undef;
  /// The post-op's alpha and beta, if they are not the node's.
  std::optional<std::array<double, 2>> coefficients = {};
  bool takes_post_ops = false;
  bool commutes = false;
  /// Whether NaN and infinity come out as they should.
  bool passes_nan = false;
  /// The magnitudes of its operands do not tell whether its result is finite.
  bool is_unbounded = false;

  /// The strides of its first input and of its result. An elementwise op follows its input.
  Dims (*layout)(const Dims& shape) = core::row_major;
  /// Those of an input, if not `layout` for the first and row-major for the others.
  Dims (*reads)(const Task&, NodeId input) = nullptr;

  /// For a `Layer`: its row-major weight with the axes that its primitive counts, or nothing if
  /// that cannot be packed once.
  std::optional<core::Layout> (*weight_layout)(const Task&) = nullptr;
  dnnl::primitive_desc (*describe)(const Node&, const LayerDescs&,
                                   const dnnl::primitive_attr&) = nullptr;
  /// For an op that Graph lacks: the candidate for a task of that one node.
  std::optional<Candidate> (*offer)(const Task&, const Target&) = nullptr;

  mutable std::atomic<int> exit_watches = 0;  ///< For `Session`.

  bool is_heavy() const { return multiplications != nullptr; }
};

// op_table.cpp
/// Null for an op that oneDNN is not given.
const OpRule* rule_for(const Node& node);
// recurrent.cpp
extern const OpRule recurrent_rule;

inline memory::dims dims_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

inline memory::data_type type_of(DType dtype) {
  using Type = memory::data_type;
  return dtype == DType::bf16 ? Type::bf16
         : dtype == DType::u8 ? Type::u8
         : dtype == DType::s8 ? Type::s8
                              : Type::f32;
}

inline bool has_scale(const Node& node) { return node.op->layer && node.has(Layer::scale); }
/// Whether a task starts with a convolution or a product of u8 and s8 that gives f32.
inline bool is_int8(const Task& task) {
  return has_scale(task.first()) && task[Layer::x].dtype == DType::u8;
}
/// Whether it starts with a convolution that has a batch norm's factor for each filter.
inline bool has_folded_scale(const Task& task) { return has_scale(task.first()) && !is_int8(task); }
inline bool has_constant_weights(const Task& task) {
  return task[Layer::weight].constant && (!has_folded_scale(task) || task[Layer::scale].constant);
}

/// What a post-op reads beside the node before it, which has a higher number than any operand.
inline std::optional<NodeId> other_operand(const Task& task, const Node& node) {
  const NodeId lowest = std::min(node.inputs.front(), node.inputs.back());
  return task.is_operand(lowest) ? std::optional{lowest} : std::nullopt;
}

// guards.cpp
/// Whether the result may take an operand's memory: it is as large, and one post-op alone reads it.
bool is_residual(const Task& task, NodeId operand);
bool has_isa(dnnl::cpu_isa isa);
/// Whether oneDNN runs all of a task correctly. Its first node has a rule, and is an op of Graph.
bool is_proven(const Task& task, const Target& target);

// primitives.cpp
/// The memory for one run of a primitive.
class Arguments {
 public:
  void bind(int name, const memory::desc& layout, const void* address);
  void execute(const dnnl::primitive& primitive) const;

 private:
  std::unordered_map<int, memory> bound_;
};

/// Throws our `Error` for one of oneDNN's.
[[noreturn]] void rethrow(const dnnl::error& error);
/// Copies elements from one layout to another.
void reorder(const memory::desc& from, const void* source, const memory::desc& to, void* target);
/// The weights that `digest` names, in the layout `packed`. If no living plan has them so, `data`
/// gives them in the layout `plain`.
std::shared_ptr<core::DeviceBuffer> packed_weights(core::Digest digest, const Target& target,
                                                   const memory::desc& plain,
                                                   const memory::desc& packed,
                                                   core::FunctionRef<core::Value()> data);
dnnl::fpmath_mode fpmath_of(const Attributes& attributes);
/// The mode for a primitive, and its name in Graph.
std::pair<dnnl::accumulation_mode, const char*> accumulation_of(const Attributes& attributes);
dnnl::primitive_attr primitive_attributes(const Attributes& attributes);

// prepacked.cpp
/// The constant weights of a task, row-major on the target's device, times any folded scale.
core::Value copy_of_weights(const Task& task, const Target& target);
/// Whether a task is a `Layer` with constant weights that a primitive packs, and its post-ops.
bool can_prepack(const Task& task);
KernelPtr prepacked_kernel(const Task& task, const Target& target, const Candidate& candidate);
/// The implementation that oneDNN picks for a convolution or a product, and else the op's name.
/// Graph has no such query, so this asks for the primitive that a partition is built on.
std::string implementation(const Task& task, const Target& target);

// lowering.cpp
/// Adds the ops of a task to a graph. Returns a logical tensor for each operand and then each node,
/// with ids from `first_id` on. The ops take the ids after those.
std::vector<logical_tensor> lower(const Task& task, const Attributes& attributes,
                                  std::size_t first_id, dnnl::graph::graph& graph);
/// A logical tensor of `lower`, with its shape and strides filled in.
logical_tensor with_layout(const logical_tensor& tensor, const Dims& shape, const Dims& strides);

// partition.cpp
/// Null if oneDNN makes anything but one supported partition of the task.
KernelPtr partition_kernel(const Task& task, const Target& target, const Candidate& candidate);

// finite_guard.cpp
/// The kernel itself if it cannot lose NaN, and else one that runs it only where it does not.
KernelPtr with_finite_guard(KernelPtr kernel, const Task& task, const Target& target,
                            const Candidate& candidate);
}  // namespace onednnl::onednn
