// The stages from a final graph to its plan. Shared by the files of this module alone.
module;
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>
export module onednnl.passes:planner;
import onednnl.core;
import :plan;

namespace onednnl::passes {
/// A program in which every node has a kernel, and the layouts in which its caller has its ends.
struct PlanRequest {
  const core::Program& program;
  const PlanOptions& options;
  std::span<const core::Dims> argument_strides;
  std::span<const int> state;
  std::vector<int> uses = program.count_uses();
  /// The candidates whose build has failed, each by its `Group::key`.
  std::set<std::array<std::size_t, 4>> rejected = {};

  /// Results are row-major, and new state is laid out as the old.
  core::Dims output_strides(std::size_t output) const;
};

// concats.cpp
/// Turns `concat(a, b, c)` after `concat(a, b)` into a concat of that and c, so that one array can
/// hold them both.
core::Program nest_concats(const core::Program& program);

// grouping.cpp
/// Nodes that one kernel is to run, in order. Only the last one's outputs are stored.
export struct Group {
  Group(const core::Graph& graph, std::vector<core::NodeId> members);

  /// Identifies one of its candidates, by its position among them.
  std::array<std::size_t, 4> key(std::size_t candidate) const;

  std::vector<core::NodeId> nodes;
  std::vector<core::NodeId> sources;  ///< The node behind each operand.
  core::Task task;
};
/// In the order of their last nodes. Views and constants are in none.
std::vector<Group> form_groups(const PlanRequest& request);

// measure.cpp
/// Times candidates on made-up operands, once for each task.
class Measurer {
 public:
  explicit Measurer(const PlanOptions& options);
  ~Measurer();
  /// The microseconds of each candidate, with infinity for one that does not build. Empty if there
  /// is nothing to choose between.
  std::vector<double> times(const core::Task& task, std::span<const core::Candidate> candidates);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// selection.cpp
/// The microseconds of a step that copies a node.
double copy_time(const core::Node& node);

/// An input of a concat.
struct ConcatPart {
  core::NodeId concat = -1;
  int position = 0;

  bool operator==(const ConcatPart&) const = default;
};

/// How a group is run.
struct Choice {
  std::optional<core::Candidate> candidate = {};
  std::size_t position = 0;  ///< Among those that were offered.
  Verdict verdict = {};
  std::optional<core::Dims> wanted = {};
  ConcatPart destination = {};  ///< Where it is asked to write its result, if that is in a concat.
  /// Of a concat: it has no kernel, and the parts that are not written in place are copied there.
  bool is_in_place = false;
};

struct Selection {
  std::vector<Choice> choices;        ///< For each group.
  std::vector<core::Layout> layouts;  ///< For each node.
  /// For each node, the group that ends with it, or -1.
  std::vector<int> group_of;
};
/// Chooses the kernels and the layouts, and builds nothing. A group may be left with no candidate.
Selection select_kernels(const PlanRequest& request, std::span<Group> groups);

// planner.cpp
Plan make_plan(PlanRequest request);

// memory.cpp
/// An array that steps read or write. Views of it are layouts over the same storage.
struct Storage {
  enum class Kind { temporary, argument, result, constant };
  Kind kind = Kind::temporary;
  Extent bytes = 0;
  int index = 0;  ///< Of the argument or the result; for a constant, its node.
  /// For a part of a concat: the storage of the whole, which is a later one, and its offset there.
  int parent = -1;
  Extent offset = 0;
};

/// An array before the memory is laid out: so many bytes into a storage.
struct Location {
  int storage = -1;
  Extent offset = 0;
};

/// A step before the memory is laid out. An input that is a constant has its address already.
struct Wiring {
  std::vector<Location> inputs;
  std::vector<Location> outputs;
};

/// Gives every step of the plan its addresses, reusing the arena by lifetime. `state` holds the
/// storage of the new value of each of `plan.state`.
void lay_out(Plan& plan, std::vector<Wiring> wiring, std::vector<Storage> storages,
             std::span<const int> state, int argument_count);
}  // namespace onednnl::passes
