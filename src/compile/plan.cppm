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
/// What `explain` and profiles say of a kernel that computes or copies.
struct Step {
  std::size_t command = 0;  ///< Its index in the plan.
  core::DType dtype = {};
  core::Dims shape = {};
  std::vector<core::TensorSpec> extra_outputs = {};
  std::vector<core::Site> sites = {};  ///< Of its ops.
  bool computes = true;                ///< False for a copy.
  std::vector<int> after = {};         ///< The steps whose results it reads.

  /// Its ops, with their source lines.
  std::string ops() const;
};

/// An argument that the function assigns to.
struct StateOutput {
  int argument = 0;
  bool in_place = false;
  Extent offset = 0;  ///< Else where in the arena its new value waits for the last commands.
};

struct Plan {
  /// Their bases are the arena, then the arguments, then the results.
  std::vector<core::Command> commands;
  std::vector<Step> steps;
  /// Of the work on a late queue that has made its constants.
  std::vector<std::shared_ptr<const core::StatusWord>> sources;
  std::vector<std::shared_ptr<const void>> held;  ///< Constants, and the names of users' ops.
  std::vector<core::TensorSpec> results;
  std::vector<StateOutput> state;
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
