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
/// Why a step has its kernel. The times are microseconds.
struct Verdict {
  double estimate = 0;
  double time = 0;  ///< The estimate again, unless it `is_measured`.
  bool is_measured = false;
  const char* rival = nullptr;  ///< The best candidate of another provider, if there is one.
  double rival_time = 0;
  const char* reason = nullptr;  ///< Where the times do not tell.
};

/// What `explain` and profiles say of a kernel that computes or copies.
struct Step {
  std::size_t command = 0;  ///< Its index in the plan.
  core::DType dtype = {};
  core::Dims shape = {};
  std::vector<core::TensorSpec> extra_outputs = {};
  std::vector<core::Site> sites = {};  ///< Of its ops.
  bool computes = true;                ///< False for a copy.
  std::vector<int> after = {};         ///< The steps whose results it reads.
  Verdict verdict = {};

  /// Its ops, with their source lines.
  std::string ops() const;
};

/// An argument that the function assigns to.
struct StateOutput {
  int argument = 0;
  bool in_place = false;
  Extent offset = 0;  ///< Else where in the arena its new value waits for the last commands.
};

/// What has become of a precision other than f32 and static int8.
struct PrecisionUse {
  bool has_large_weight = false;
  bool is_used = false;  ///< Some weight has it.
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
  PrecisionUse precision_use;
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
  /// If not null, candidates are measured. This has the known timings, and gets the new ones.
  std::vector<core::Timing>* timings = nullptr;
};

/// Runs the whole pipeline on a recording, whose last outputs are the new values of the arguments
/// that `state` lists. Throws `StaleKernel` if `exit` begins meanwhile.
Plan compile_plan(const core::Program& program, std::span<const core::Dims> argument_strides,
                  std::span<const int> state, const PlanOptions& options);
/// Runs the passes that come before a library cuts a recording into its own partitions.
core::Program prepare_partitions(const core::Program& program, const core::Target& target);
}  // namespace onednnl::passes
