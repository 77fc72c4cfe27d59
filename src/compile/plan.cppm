// Plans: flat lists of kernels over one arena.
module;
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>
export module onednnl.passes:plan;
import onednnl.core;
import onednnl.ops;

export namespace onednnl::passes {
/// Where a run finds an array: at an offset from one of its bases, or in a constant. The bases are
/// the arena, then the arguments, then the results.
struct Address {
  int base = -1;
  Extent offset = 0;
  const std::byte* constant = nullptr;
};

struct Step {
  std::shared_ptr<const core::Kernel> kernel;
  std::vector<Address> inputs = {};
  std::vector<Address> outputs = {};
  Extent scratch = 0;     ///< Its offset in the arena.
  bool on_state = false;  ///< It writes into the caller's state, and must be undone on a failure.
  core::DType dtype = {};
  core::Dims shape = {};
  std::vector<core::TensorSpec> extra_outputs = {};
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
  std::vector<core::TensorSpec> results;
  std::vector<StateOutput> state;
  /// The arena starts with room for the addresses of any one step's inputs and outputs.
  Extent arena_size = 0;
  int threads = 1;
  bool check_finite = false;
  /// The bytes of each constant that it holds or has packed. Plans share those with equal digests.
  std::vector<std::pair<core::Digest, Extent>> constants;
  /// For a runner whose kernels may go stale: makes the plan again, for so many threads.
  std::function<Plan(int threads)> remake;

  /// Whether no kernel allocates or locks on one thread.
  bool has_realtime_kernels() const;
  std::string explain() const;
};

struct PlanOptions {
  core::Target target = {};
  /// Every op is then a step of its own, with a gapless result.
  bool check_finite = false;
  ops::PrecisionOptions precision = {};
};

/// Runs the whole pipeline on a recording, whose last outputs are the new values of the arguments
/// that `state` lists. Throws `StaleKernel` if `exit` begins meanwhile.
Plan compile_plan(const core::Program& program, std::span<const core::Dims> argument_strides,
                  std::span<const int> state, const PlanOptions& options);
}  // namespace onednnl::passes
