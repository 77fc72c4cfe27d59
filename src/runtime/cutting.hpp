// What cutting a graph leaves for its partitions. Include it after importing onednnl.passes, which
// this module's interface must not import: every user of the library would then need it.
#pragma once

namespace onednnl::runtime {
/// A part of a user's graph after the passes. Any thread may read it.
class PreparedGraph {
 public:
  PreparedGraph(const core::Program& ends, core::Target on);

  /// Whether a node belongs in a partition.
  bool is_computed(core::NodeId id) const;
  /// Row-major.
  Port port(core::NodeId id) const;

  core::Target target;
  core::Program program;
  std::vector<int> uses;
  mutable passes::Constants constants;  ///< It has all its digests, and so no longer changes.

 private:
  bool is_constant(core::NodeId id) const;

  std::shared_ptr<const core::Graph> users_graph_;
  std::map<core::NodeId, core::NodeId> users_nodes_;  ///< Of the inputs and the outputs.
  std::size_t first_id_;                              ///< Of all other ports.
  core::NodeId first_copy_;                           ///< Of an output.
};

/// The nodes of one partition.
struct Piece {
  passes::Group group;
  std::shared_ptr<const core::LibraryPartition> library = {};  ///< Null if it is not supported.
};

std::shared_ptr<const Partition> make_partition(std::shared_ptr<const PreparedGraph> prepared,
                                                Piece piece);
}  // namespace onednnl::runtime
