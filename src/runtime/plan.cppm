// The plans that a function keeps. Internal to the runtime.
module;
#include <cstddef>
#include <memory>
export module onednnl.runtime.plan;
import onednnl.core;
import onednnl.passes;

export namespace onednnl::runtime {
using passes::Plan;
using passes::StateOutput;
using passes::Step;

// cache.cpp
struct Compilation {
  core::DevicePtr device;  ///< It outlives the plan's kernels.
  Plan plan;
  std::shared_ptr<const void> result;  ///< Without its tensors.
  Extent model_bytes = 0;              ///< Of the tensors that the callable holds or refers to.
};

/// The plans of one callable. Any thread may use it.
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

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The arenas that the calls of one function are not using. Any thread may use it.
class Arenas {
 public:
  Arenas();
  ~Arenas();

  /// One of any size, or null.
  std::unique_ptr<core::DeviceBuffer> take(const core::DevicePtr& device);
  /// It is kept unless it is much larger than its call has `needed`.
  void give_back(std::unique_ptr<core::DeviceBuffer> arena, Extent needed);

 private:
  struct State;
  std::unique_ptr<State> state_;
};
}  // namespace onednnl::runtime
