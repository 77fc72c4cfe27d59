// What ops and passes ask of the runtime, and what the runtime asks of a back end.
module;
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>
export module onednnl.core:executor;
import :device;
import :digest;
import :dims;
import :dtype;
import :graph;
import :value;

export namespace onednnl {
/// The type in which oneDNN may accumulate a matrix product. `strict` is f32 for floats.
enum class AccumulationMode { strict, relaxed, any, s32, f32, f16 };

/// The narrowest type to which oneDNN may round f32 operands, on CPUs where that is faster.
enum class FpmathMode { strict, bf16, f16, tf32, any };

/// oneDNN's numerical controls. They permit shortcuts; the defaults permit none.
struct Attributes {
  AccumulationMode accumulation_mode = AccumulationMode::strict;
  bool deterministic = false;  ///< Results repeat bit for bit at one thread count.
  FpmathMode fpmath_mode = FpmathMode::strict;

  bool operator==(const Attributes&) const = default;
};

/// Which kernels a compiled function uses.
enum class Route {
  fastest,  ///< The quickest correct kernel for each op.
  graph,    ///< oneDNN Graph partitions wherever they are correct.
};
}  // namespace onednnl

export namespace onednnl::core {
/// What kernels are made for.
struct Target {
  Device device;
  int threads = 1;
  Attributes attributes = {};
  Route route = Route::fastest;
  /// For a runner: kernels that allocate nothing come before faster ones.
  bool wants_realtime = false;
  /// Off, any chain of ops that oneDNN accepts is fused. Tests use that to show that they catch
  /// the fusions which oneDNN gets wrong.
  bool guard_fusions = true;
};

struct Operand {
  DType dtype = DType::f32;
  Dims shape = {};
  Dims strides = {};
  /// For a constant, computes its data. A kernel that packs it should first look under `digest`.
  /// It may be called only while the kernel is being made.
  std::function<Value()> constant = {};
  Digest digest = {};
};

/// The work of one kernel. In the nodes' `inputs`, the operands are numbered first and the nodes
/// after them. The last node is the result.
struct Task {
  std::vector<Operand> operands = {};
  std::vector<Node> nodes = {};

  bool is_operand(NodeId id) const { return id < static_cast<NodeId>(operands.size()); }
  const Node& node(NodeId id) const { return nodes[id - operands.size()]; }
  const Dims& shape(NodeId id) const {
    return is_operand(id) ? operands[id].shape : node(id).shape;
  }
  DType dtype(NodeId id) const { return is_operand(id) ? operands[id].dtype : node(id).dtype; }
  /// An input of the first node. Those are the first operands, in order, one for each.
  const Operand& operator[](std::size_t input) const { return operands[input]; }
  const Node& first() const { return nodes.front(); }
  const Node& result() const { return nodes.back(); }
};

/// The memory for one run of a kernel.
struct Launch {
  std::span<const void* const> inputs;
  void* output;
  std::byte* scratch;

  template <class T>
  const T* input(std::size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  /// Safe to call from many threads at once. A kernel that throws has not touched its operands.
  virtual void run(const Launch& launch) const = 0;
  /// Restores the operand that a finished run overwrote, from that run's scratch memory.
  virtual void undo(const Launch& /*launch*/) const {}
  /// For `explain`: the back end and the implementation.
  virtual std::string name() const = 0;

  /// The strides in which it reads each operand; nothing for a constant of which it has a copy.
  std::vector<std::optional<Dims>> reads;
  /// The gapless strides in which it writes its result.
  Dims writes;
  std::int64_t scratch_size = 0;
  /// The operands whose memory may serve as the output's.
  std::vector<int> overwrites;
  bool can_undo = false;
  bool can_fail = true;
  bool is_realtime = false;  ///< On one thread, a run allocates nothing and takes no lock.

 protected:
  /// Starts out reading the operands as they are, and writing row-major.
  explicit Kernel(const Task& task) : writes(row_major(task.result().shape)) {
    for (const Operand& operand : task.operands) reads.emplace_back(operand.strides);
  }
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// Whether it has a kernel for the task's one node. Strides are not known yet.
  virtual bool supports(const Task& task, const Target& target) const = 0;
  /// Whether the last node of a task may join the chain of nodes before it.
  virtual bool fuses(const Task& /*task*/, const Target& /*target*/) const { return false; }
  /// Null if it cannot run the task after all.
  virtual std::shared_ptr<const Kernel> prepare(const Task& task, const Target& target) const = 0;
};

class Executor {
 public:
  virtual ~Executor() = default;
  /// Whether some back end runs the node whole. If none does, it has to be decomposed.
  virtual bool supports(const Node& node, std::span<const Value> inputs,
                        const Target& target) const = 0;
  /// Runs a node at once. Nothing, if it has to be decomposed.
  virtual std::optional<Value> run(const Node& node, std::span<const Value> inputs) const = 0;
  /// A copy of a value's data with the given gapless strides.
  virtual Value copy(const Value& value, const Dims& strides) const = 0;
  /// Writes a value's data to memory with the given strides.
  virtual void copy_to(const Value& value, void* to, const Dims& strides) const = 0;
};

/// The runtime defines it.
extern "C++" const Executor& executor();
}  // namespace onednnl::core
