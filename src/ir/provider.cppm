// Kernels, and the providers that offer them.
module;
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>
export module onednnl.core:provider;
import :device;
import :digest;
import :dims;
import :dtype;
import :graph;
import :op;
import :value;

export namespace onednnl {
/// The type in which oneDNN may accumulate a matrix product. `strict` is f32 for floats.
enum class AccumulationMode { strict, relaxed, any, s32, f32, f16 };

/// The narrowest type to which oneDNN may round f32 operands, on CPUs where that is faster.
enum class FpmathMode { strict, bf16, f16, tf32, any };

/// oneDNN's numerical controls, which permit shortcuts. By default only quantized products round.
struct Attributes {
  AccumulationMode accumulation_mode = AccumulationMode::strict;
  bool deterministic = false;  ///< Results repeat bit for bit at one thread count.
  FpmathMode fpmath_mode = FpmathMode::strict;

  bool operator==(const Attributes&) const = default;
};

/// Which kernels a compiled function uses.
enum class Route {
  fastest,  ///< The quickest correct kernel for each step: oneDNN's, or the library's own.
  graph,    ///< oneDNN's, wherever it has one that is correct and optimised.
};
}  // namespace onednnl

export namespace onednnl::core {
/// What kernels are made for.
struct Target {
  DevicePtr device;
  int threads = 1;
  Attributes attributes = {};
  Route route = Route::fastest;
  /// For a runner: kernels that allocate nothing come before faster ones.
  bool wants_realtime = false;
  /// Off, any chain of ops that oneDNN accepts is fused. Tests use that to show that they catch
  /// the fusions which oneDNN gets wrong.
  bool guard_fusions = true;
  /// For `Graph::partitions`: oneDNN also gets the ops that it runs slowly, or less accurately.
  bool wants_partitions = false;
  /// The candidates of this name win wherever they are offered. Tests use that to reach a kernel
  /// with tensors too small for it to pay.
  const char* favourite = nullptr;
};

struct Operand {
  DType dtype = DType::f32;
  Dims shape = {};
  Dims strides = {};
  /// For a constant, computes its data. A kernel that packs it should first look under `digest`.
  /// Both serve only while the kernel is being built.
  std::function<Value()> constant = {};
  Digest digest = {};
  /// If not null, computes the constant's rows from `begin` to `end`, and if it can no others.
  std::function<Value(Extent begin, Extent end)> constant_rows = {};
};

/// The work of one kernel: an op with elementwise ops before it, after it or both, or a gated MLP.
/// In the nodes' `inputs`, the operands are numbered first and the nodes after them. Only the
/// outputs of the last node are stored.
struct Task {
  std::vector<Operand> operands = {};
  std::vector<Node> nodes = {};
  /// The strides in which the users of the first output would like it. They have gaps if it is a
  /// part of a larger array. A candidate follows them where that costs it little.
  std::optional<Dims> wanted = {};

  bool is_operand(NodeId id) const { return id < static_cast<NodeId>(operands.size()); }
  const Node& node(NodeId id) const { return nodes[id - operands.size()]; }
  const Dims& shape(NodeId id) const {
    return is_operand(id) ? operands[id].shape : node(id).shape;
  }
  DType dtype(NodeId id) const { return is_operand(id) ? operands[id].dtype : node(id).dtype; }
  /// An input of the first node. Those are the first operands, in order, one for each.
  const Operand& operator[](std::size_t input) const { return operands[input]; }
  const Operand& operator[](Slot slot) const { return operands[position(slot)]; }
  bool has(Slot slot) const { return first().has(slot); }
  /// Among the operands, or -1.
  int position(Slot slot) const { return first().position(slot); }
  const Node& first() const { return nodes.front(); }
  const Node& result() const { return nodes.back(); }
  /// The task of one of its nodes by itself.
  Task only(const Node& node) const;
};

/// The memory for one run of a kernel, on a device whose addresses are pointers.
struct Launch {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::byte* scratch;

  /// Null for the position -1, which is that of an absent input.
  template <class T>
  const T* input(int position) const {
    return position < 0 ? nullptr : static_cast<const T*>(inputs[position]);
  }
  template <class T>
  T* output(int index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

class Kernel {
 public:
  Kernel() = default;
  virtual ~Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  /// Safe to call from many threads at once. A kernel that throws has not touched its operands.
  virtual void run(const Launch& launch) const = 0;
  /// Restores the operand that a finished run overwrote, from that run's scratch memory.
  virtual void undo(const Launch& /*launch*/) const {}
  /// For `explain`: the provider and the implementation.
  virtual std::string name() const = 0;

  std::int64_t scratch_size = 0;
  /// The operands whose memory may serve as that of the first output, if that has no gaps.
  std::vector<int> overwrites;
  bool can_undo = false;
  bool can_fail = true;
  bool is_realtime = false;  ///< On one thread, a run allocates nothing and takes no lock.
};

/// One way to run all of a task. Offering it costs little: nothing is packed or compiled yet.
struct Candidate {
  /// Starts out reading the operands as they are, and writing row-major.
  explicit Candidate(const Task& task);

  /// The strides in which it reads each operand; nothing for a constant of which it keeps a copy.
  std::vector<std::optional<Dims>> reads;
  /// The strides in which it writes each output. Only those that the task wants may have gaps.
  std::vector<Dims> writes;
  /// Its provider, and then which of that provider's kernels it is, if the task has several.
  const char* name = "native";
  /// The microseconds of one run on two cores, without the copies that `reads` may call for.
  double estimate = 0;
  /// The microseconds that generating its code takes. Eager ops keep a kernel that has any.
  double compile_time = 0;
  /// A factor on its time, and microseconds beyond that, by which a device steers the choice.
  double weight = 1, handicap = 0;
  /// Why its rivals have a handicap, if they have one.
  const char* reason = nullptr;
  /// Makes the kernel. The task is the one that it was offered for, now with its constants, and
  /// with the strides of `reads`. Null if it cannot run the task after all.
  std::function<std::shared_ptr<const Kernel>(const Task&, const Target&, const Candidate&)> build;

  /// What the choice goes by, if a run takes so long. The compile time is spread over 100 runs.
  inline double cost(double time) const { return (time + compile_time / 100) * weight + handicap; }
  inline double cost() const { return cost(estimate); }
};

/// The microseconds that it takes to move the task's operands and its result through memory.
double memory_time(const Task& task);
/// Those of so many multiply-adds in f32, with vectors of so many floats.
double arithmetic_time(double multiplications, double lanes);

/// How long a candidate took, when it was measured.
struct Timing {
  std::string machine, task, candidate;
  std::int64_t nanoseconds = 0;  ///< 0 if it could not be built.
};

/// Sums up the times of steps by their providers, which are the first words of their kernels'
/// names.
class ProviderShares {
 public:
  void add(const std::string& kernel, double time);
  /// "native 80% in 12 steps, oneDNN 20% in 1 step".
  std::string text() const;

 private:
  struct Share {
    std::string provider;
    double time = 0;
    int steps = 0;
  };
  std::vector<Share> shares_;
};

/// A source of kernels, such as a library.
class Provider {
 public:
  virtual ~Provider() = default;
  /// Appends its candidates for the task, if it has any. Whether it has may not depend on strides.
  virtual void offer(const Task& task, const Target& target,
                     std::vector<Candidate>& candidates) const = 0;
  /// Whether its static int8 is exact for all weights of s8, and not only for those within ±64.
  virtual bool sums_int8_exactly() const { return true; }
  /// The processor, and what the libraries use of it. Timings hold only where this is the same.
  virtual std::string hardware() const { return {}; }
};

/// The ways to run a task on the target's device. There are none if its sums would be too long.
std::vector<Candidate> candidates(const Task& task, const Target& target);
/// Whether some kernel runs the node whole. If none does, it has to be decomposed.
bool supports(const Node& node, std::span<const Value> inputs, const Target& target);
/// Runs a node on its inputs' device, as a plan of one step. Nothing, if it has to be decomposed.
std::optional<Outputs> run_eagerly(const Node& node, std::span<const Value> inputs);
}  // namespace onednnl::core
