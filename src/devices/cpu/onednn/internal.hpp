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

using GraphOp = dnnl::graph::op;
using Attr = dnnl::graph::op::attr;
class Lowering;

/// How oneDNN runs a task.
enum class Form {
  partition,
  primitive,
  /// A primitive for which oneDNN's first choice is overruled: a product gets narrower blocks of
  /// weights, and a convolution the kernel that is next after the brgemm ones.
  tuned,
};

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
  void (*set_attributes)(GraphOp&, const Node&, const Attributes&) = nullptr;
  /// For an op that is not one `kind` of its inputs, in their order.
  void (*lower)(Lowering&, const Node&, std::span<const logical_tensor> inputs,
                const logical_tensor& result) = nullptr;
  /// Whether it takes the dtypes, for an op that has others than f32.
  bool (*takes_dtypes)(const Task&) = nullptr;
  /// What it must meet to start a task, beyond the dtypes and sizes that every op must have.
  bool (*is_proven)(const Task&) = nullptr;
  /// Whether it lands on a `ref` kernel, or is otherwise never worth a step of a plan. Users'
  /// partitions have it all the same.
  bool (*is_slow)(const Task&) = nullptr;
  /// The same for one that rounds more than ours, as a task's first node or a later one.
  bool (*is_coarse)(const Task&) = nullptr;
  /// Its time over that of moving its tensors through memory, if it is not heavy.
  double slowdown = 1;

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
  /// An f32 input of a task's first node of which the finite guard asks something else than that
  /// its elements are small.
  core::Slot checked = {0};
  bool (*are_safe)(const Node&, std::span<const float> elements) = nullptr;

  /// The strides of its first input and of its result. An elementwise op follows its input.
  Dims (*layout)(const Dims& shape) = core::row_major;
  /// Those of an input, if not `layout` for the first and row-major for the others.
  Dims (*reads)(const Task&, const Target&, NodeId input) = nullptr;
  /// Those of its result, if not `layout`.
  Dims (*writes)(const Task&, const Target&) = nullptr;

  /// For a `Layer`: its row-major weight with the axes that its primitive counts, or nothing if
  /// that cannot be packed once.
  std::optional<core::Layout> (*weight_layout)(const Task&) = nullptr;
  dnnl::primitive_desc (*describe)(const Node&, const LayerDescs&,
                                   const dnnl::primitive_attr&) = nullptr;
  /// For an op that Graph lacks: the candidate for a task of that one node.
  std::optional<Candidate> (*offer)(const Task&, const Target&) = nullptr;

  mutable std::atomic<int> exit_watches = 0;  ///< For `Session`.

  inline bool is_heavy() const { return op->multiplications != nullptr; }
};

// op_table.cpp
/// Null for an op that oneDNN is not given.
const OpRule* rule_for(const Node& node);
// attention.cpp and recurrent.cpp
extern const OpRule attention_rule, recurrent_rule;

inline memory::dims dims_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

inline memory::data_type type_of(DType dtype) {
  using Type = memory::data_type;
  switch (dtype) {  // clang-format off
    case DType::bf16: return Type::bf16;
    case DType::f16: return Type::f16;
    case DType::u8: return Type::u8;
    case DType::s8: return Type::s8;
    default: return Type::f32;
  }  // clang-format on
}
inline bool is_narrow(DType dtype) { return core::is_one_of(dtype, DType::bf16, DType::f16); }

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
/// Whether the task has several products, which is proven only of a gated MLP.
bool is_gated_mlp(const Task& task);
/// Whether the task ends by rounding an int8 layer's result to the u8 codes for the next.
bool ends_in_codes(const Task& task);
/// Whether oneDNN runs all of a task correctly. Its first node has a rule, and is an op of Graph.
bool is_proven(const Task& task, const Target& target);

// estimates.cpp
bool has_isa(dnnl::cpu_isa isa);
bool has_vnni();
native::Vectors vectors_for(const Task& task, const Target& target);
/// Whether a task that a primitive can run has the form `tuned` on this CPU.
bool can_tune(const Task& task, const Target& target);
/// Sets the times of a candidate.
void estimate(Candidate& candidate, const Task& task, const Target& target);

// primitives.cpp
/// The memory objects of a primitive's last run. Making them anew takes as long as a small kernel.
struct SpareMemory {
  std::atomic_flag is_taken;
  std::unordered_map<int, memory> bound;
};

/// The memory for one run of a primitive. A name must have the same layout in every run.
class Arguments {
 public:
  /// Uses the spare objects, unless another thread has them.
  explicit Arguments(SpareMemory& spare);
  ~Arguments();
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  void bind(int name, const memory::desc& layout, const void* address);
  void execute(const dnnl::primitive& primitive) const;

 private:
  SpareMemory* spare_;
  std::unordered_map<int, memory> own_;
  std::unordered_map<int, memory>& bound_;
};

/// Throws our `Error` for one of oneDNN's.
[[noreturn]] void rethrow(const dnnl::error& error);
/// Copies elements from one layout to another.
void reorder(const memory::desc& from, const void* source, const memory::desc& to, void* target);
dnnl::fpmath_mode fpmath_of(const Attributes& attributes);
/// The mode for a primitive, and its name in Graph.
std::pair<dnnl::accumulation_mode, const char*> accumulation_of(const Attributes& attributes);
dnnl::primitive_attr primitive_attributes(const Attributes& attributes);

// packing.cpp
/// Tells apart the weights of a task's `Layer`, with any folded scale.
core::Digest weights_digest(const Task& task, const Node& layer);
/// The constant weights of a task's `Layer`, row-major on the target's device, times any folded
/// scale.
core::Value copy_of_weights(const Task& task, const Node& layer, const Target& target);
/// The weights that `digest` names, in the layout `packed`. If no living plan has them so, `data`
/// gives them in the layout `plain`.
std::shared_ptr<core::DeviceBuffer> packed_weights(core::Digest digest, const Target& target,
                                                   const memory::desc& plain,
                                                   const memory::desc& packed,
                                                   core::FunctionRef<core::Value()> data);
/// Whether a partition can take the weights of a task's node in a layout of its own choice.
bool packs_in_graph(const Task& task, const Node& node);
/// Those weights in the layout that a compiled partition has chosen.
std::shared_ptr<core::DeviceBuffer> packed_weights(const Task& task, const Node& layer,
                                                   const Target& target,
                                                   const logical_tensor& chosen);

// prepacked.cpp
/// Whether a task is a `Layer` with constant weights that a primitive packs, and its post-ops.
bool can_prepack(const Task& task);
KernelPtr prepacked_kernel(const Task& task, const Target& target, Form form);
/// The implementation that oneDNN picks for a convolution or a product, and else the op's name.
/// Graph has no such query, so this asks for the primitive that a partition is built on.
std::string implementation(const Task& task, const Target& target);

// lowering.cpp
/// A graph of oneDNN's ops, as it is built. No tensor is called constant: oneDNN would keep it in
/// the host program's cache.
class Lowering {
 public:
  /// A tensor that no operand of ours stands for.
  struct Constant {
    logical_tensor tensor;
    Dims shape;
    std::function<float(Extent index)> element;
  };

  /// Ops, temporaries and constants take the ids from `first_id` on.
  Lowering(const Attributes& attributes, std::size_t first_id);

  static logical_tensor tensor(std::size_t id, DType dtype, const Dims& shape);
  inline logical_tensor temporary(const Dims& shape) {
    return tensor(next_id++, DType::f32, shape);
  }
  logical_tensor constant(const Dims& shape, std::function<float(Extent)> element);
  logical_tensor constant(double number);
  /// The op is added by the next call, so that its attributes can be set until then.
  GraphOp& add(Kind kind, const std::vector<logical_tensor>& inputs, const logical_tensor& result);
  void add(const Node& node, std::vector<logical_tensor> inputs, const logical_tensor& result);
  std::vector<dnnl::graph::partition> partitions();

  std::size_t next_id;
  std::vector<Constant> constants;

 private:
  void flush();

  Attributes attributes_;
  dnnl::graph::graph graph_{engine().get_kind()};
  std::optional<GraphOp> last_;
};

/// A task of which oneDNN has made one partition.
struct LoweredTask {
  dnnl::graph::partition partition;
  std::vector<logical_tensor> values;  ///< For each operand, and then for each node.
  std::vector<Lowering::Constant> constants;

  const Lowering::Constant& constant(std::size_t id) const;
  /// The partition's inputs, row-major, in its order. One may come twice.
  std::vector<core::PortSpec> ports(const Task& task) const;
};
/// Nothing if oneDNN makes anything but one supported partition. `ids` is empty, or has one for
/// each of the `values`.
std::optional<LoweredTask> lower(const Task& task, const Attributes& attributes,
                                 std::span<const std::size_t> ids = {});
/// A logical tensor of a `Lowering`, with its strides filled in.
logical_tensor with_strides(const logical_tensor& tensor, const Dims& strides);
/// As `partition.compile`, which leaks its handle if it fails.
dnnl::graph::compiled_partition compile_for(const dnnl::graph::partition& partition,
                                            std::span<const logical_tensor> inputs,
                                            const logical_tensor& output,
                                            const dnnl::engine& engine);

// partition.cpp
/// The ports have the layouts of the candidate, but for weights that are packed.
core::BuiltPartition compile_partition(const Task& task, const Target& target,
                                       const Candidate& candidate, const LoweredTask& lowered);

// provider.cpp
/// The layouts of a task. The candidate has no times, and no way to build.
Candidate graph_layouts(const Task& task, const Target& target, Form form);
std::shared_ptr<const Library> make_library(ContextPtr context);

// partitioner.cpp
std::vector<std::vector<NodeId>> fused_sets(const core::Graph& graph, std::span<const NodeId> nodes,
                                            const Target& target, const ContextPtr& context);
std::shared_ptr<const core::LibraryPartition> users_partition(const Task& task,
                                                              std::span<const std::size_t> ids,
                                                              const Target& target,
                                                              const ContextPtr& context);

// finite_guard.cpp
/// Whether the finite guard would wrap a kernel for the task.
bool may_lose_nan(const Task& task);
/// Whether this thread is doing the work of a kernel that the guard has passed over.
bool is_avoiding_nan_loss();
/// For each operand, whether the guard reads it.
std::vector<bool> guarded_operands(const Task& task);
/// The kernel itself if it cannot lose NaN, and else one that runs it only where it does not.
KernelPtr with_finite_guard(KernelPtr kernel, const Task& task, const Target& target,
                            const Candidate& candidate);
}  // namespace onednnl::onednn
