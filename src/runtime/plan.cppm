// Plans: flat lists of kernels over one arena. Internal to the runtime.
module;
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>
export module onednnl.runtime.plan;
import onednnl.core;

export namespace onednnl::runtime {
// routes.cpp
/// The back ends that may run a task's first node, best first.
std::vector<const core::Backend*> backends_for(const core::Task& task, const core::Target& target);
/// A kernel for a group of elementwise nodes, or for one node from the first back end that can make
/// one. Null if none can.
std::shared_ptr<const core::Kernel> prepare(const core::Task& task, const core::Target& target);

// finite_guard.cpp
/// The same back end, for kernels that are right only on finite numbers. Each run of such a kernel
/// looks at its operands first, and computes the ops one by one if they could meet any other.
std::unique_ptr<const core::Backend> with_finite_guard(const core::Backend& backend);

// grouping.cpp
/// Nodes that one kernel is to run, in order. Only the last one's value is stored.
struct Group {
  std::vector<core::NodeId> nodes;
  /// The back end that fuses the chain. Null for a lone node or a group of elementwise ones.
  const core::Backend* backend = nullptr;
};

/// The task of some nodes. `sources` gets the node behind each operand; strides are left empty.
core::Task task_of(const core::Graph& graph, std::span<const core::NodeId> nodes,
                   std::vector<core::NodeId>& sources);
/// For each node, the group that ends with it, or an empty one. Views and constants are in none.
std::vector<Group> form_groups(const core::Program& program, std::span<const int> uses,
                               const core::Target& target, bool fuse);

/// Where a run finds an array: at an offset from one of its bases, or in a constant.
struct Address {
  int base = -1;
  Extent offset = 0;
  const std::byte* constant = nullptr;
};

struct Step {
  std::shared_ptr<const core::Kernel> kernel;
  std::vector<Address> inputs = {};
  Address output = {};
  Extent scratch = 0;     ///< Its offset in the arena.
  bool on_state = false;  ///< It writes into the caller's state, and must be undone on a failure.
  core::DType dtype = {};
  core::Dims shape = {};
  std::vector<core::Site> sites = {};  ///< Of its ops.
  core::Site blamed = {};              ///< The one that its errors name.
  bool computes = true;                ///< False for a copy.
  std::vector<int> after = {};         ///< The steps whose results it reads.

  /// Its ops, with their source lines.
  std::string ops() const;
};

/// An argument that the function assigns to.
struct StateOutput {
  int argument = 0;
  bool in_place = false;
  Extent offset = 0;  ///< Else where in the arena its new value waits until the run has succeeded.
};

struct Plan {
  std::vector<Step> steps;
  std::vector<std::shared_ptr<const void>> held;  ///< Constants, and the names of users' ops.
  std::vector<std::pair<core::DType, core::Dims>> results;
  std::vector<StateOutput> state;
  Extent arena_size = 0;
  int threads = 1;
  bool check_finite = false;
  /// The bytes of each constant that it holds or has packed. Plans share those with equal digests.
  std::vector<std::pair<core::Digest, Extent>> constants;
  /// For a runner whose kernels may go stale: makes the plan again, for so many threads.
  std::function<Plan(int threads)> remake;

  /// Whether no kernel allocates or locks on one thread. None of these is oneDNN's.
  bool has_realtime_kernels() const;
  /// The bases are the arena, then the arguments, then the results. On a failure, the state is as
  /// it was. New state that waits in the arena is the caller's to commit.
  /// `milliseconds` is empty, or gets the time of each step.
  void run(std::span<std::byte* const> bases, std::span<double> milliseconds = {}) const;
  std::string explain() const;
};

// planner.cpp
/// The program's last outputs are the new values of the arguments that `state` lists.
Plan make_plan(const core::Program& program, std::span<const core::Dims> argument_strides,
               std::span<const int> state, const core::Target& target, bool check_finite);

// cache.cpp
struct Compilation {
  Plan plan;
  std::shared_ptr<const void> result;  ///< Without its tensors.
  Extent model_bytes = 0;              ///< Of the tensors that the callable holds or refers to.
};

/// The plans of one function, and the arenas that they share. Any thread may use it.
class PlanCache {
 public:
  PlanCache();
  ~PlanCache();

  /// Threads that want one new plan wait for the first of them. No other call does.
  std::shared_ptr<const Compilation> find(const core::Digest& key, std::size_t capacity,
                                          core::FunctionRef<Compilation()> compile);
  /// The one that was found last, or null.
  std::shared_ptr<const Compilation> latest() const;
  std::size_t size() const;

  /// An arena for one call, of at least so many bytes.
  std::unique_ptr<core::Buffer> lease(const core::Device& device, Extent size);
  void give_back(std::unique_ptr<core::Buffer> arena);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// captures.cpp
/// Finds the tensors that a callable reads from outside itself, from its construction to `stop`.
class CaptureWatch {
 public:
  struct Capture {
    const void* holder;  ///< The tensor object that was read.
    core::Value value;
  };

  CaptureWatch();
  ~CaptureWatch();
  std::vector<Capture> stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// What the recordings of one function have read. Any thread may use it.
class CaptureHistory {
 public:
  CaptureHistory();
  ~CaptureHistory();
  /// Fails if a tensor is not what an earlier recording found in its place. Returns the bytes of
  /// all the tensors that have been read.
  Extent add(std::span<const CaptureWatch::Capture> captures);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// memory.cpp
/// An array that steps read or write. Views of it are layouts over the same storage.
struct Storage {
  enum class Kind { temporary, argument, result, constant };
  Kind kind = Kind::temporary;
  Extent bytes = 0;
  int index = 0;  ///< Of the argument or the result; for a constant, its node.
};

/// A value before the memory is laid out.
struct Placed {
  int storage = -1;
  core::Layout layout = {};
  core::DType dtype = {};
};

/// A step before the memory is laid out. An input that is a constant has its address already.
struct Wiring {
  std::vector<Placed> inputs;
  int output = 0;
};

/// Gives every step of the plan its addresses, reusing the arena by lifetime. `state` holds the
/// storage of the new value of each of `plan.state`.
void lay_out(Plan& plan, std::span<const Wiring> wiring, std::vector<Storage> storages,
             std::span<const int> state, int argument_count);
}  // namespace onednnl::runtime
