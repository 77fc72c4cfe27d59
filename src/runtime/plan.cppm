// The plans and the memory that a function keeps. Internal to the runtime.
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

/// What may be kept for later calls, however small the model or the present call is.
inline constexpr Extent spare_bytes = Extent{32} << 20;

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

// spares.cpp
/// The memory that the calls of one function have finished with. Taking it from the system again
/// would cost a fault for each page. Any thread may use it.
class Spares {
 public:
  Spares();

  /// The memory of one call.
  class Loan {
   public:
    Loan(const Spares& spares, const core::DevicePtr& device) : spares_(spares), device_(device) {}

    /// The plans of a call share one arena, which grows to the largest.
    core::Address arena(Extent size);
    /// Row-major. When the last copy of it goes, its memory may become a spare.
    core::Value result(core::DType dtype, const core::Dims& shape);
    /// After a call that has not failed.
    void end();

   private:
    const Spares& spares_;
    const core::DevicePtr& device_;
    std::unique_ptr<core::DeviceBuffer> arena_;
    Extent arena_needed_ = 0, result_bytes_ = 0;
  };

 private:
  struct State;
  std::shared_ptr<State> state_;
};
}  // namespace onednnl::runtime
