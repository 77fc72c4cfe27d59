// Running plans, and keeping them. Internal to the runtime.
module;
#include <cstddef>
#include <memory>
#include <span>
#include <vector>
export module onednnl.runtime.plan;
import onednnl.core;
import onednnl.passes;

export namespace onednnl::runtime {
using passes::Address;
using passes::Plan;
using passes::StateOutput;
using passes::Step;

// plan.cpp
/// The bases are the arena, then the arguments, then the results. On a failure, the state is as it
/// was. New state that waits in the arena is the caller's to commit.
/// `milliseconds` is empty, or gets the time of each step.
void run_plan(const Plan& plan, std::span<std::byte* const> bases,
              std::span<double> milliseconds = {});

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
}  // namespace onednnl::runtime
