// Which nodes share a kernel.
module;
#include <algorithm>
#include <range/v3/algorithm/find.hpp>
#include <span>
#include <vector>
module onednnl.runtime.plan;
import onednnl.cpu.native;

namespace onednnl::runtime {
using core::Graph;
using core::Node;
using core::NodeId;

core::Task task_of(const Graph& graph, std::span<const NodeId> nodes,
                   std::vector<NodeId>& sources) {
  const auto position = [](std::span<const NodeId> list, NodeId id) {
    return static_cast<NodeId>(ranges::find(list, id) - list.begin());
  };
  const auto among = [&](std::span<const NodeId> list, NodeId id) {
    return position(list, id) < std::ssize(list);
  };
  sources = graph[nodes[0]].inputs;
  const std::size_t firsts = sources.size();
  // Later nodes do not share the first one's operands, which its kernel may lay out or pack.
  const auto later = [&] { return std::span{sources}.subspan(firsts); };
  for (const NodeId id : nodes.subspan(1))
    for (const NodeId input : graph[id].inputs)
      if (!among(nodes, input) && !among(later(), input)) sources.push_back(input);

  core::Task task;
  for (const NodeId source : sources) {
    task.operands.push_back({graph[source].dtype, graph[source].shape});
    if (!graph[source].variable) task.operands.back().constant = [] { return core::Value{}; };
  }
  for (const NodeId id : nodes) {
    std::vector<NodeId>& inputs = task.nodes.emplace_back(graph[id]).inputs;
    for (NodeId i = 0; i < std::ssize(inputs); ++i) {
      inputs[i] = id == nodes[0] ? i
                  : among(nodes, inputs[i])
                      ? static_cast<NodeId>(sources.size()) + position(nodes, inputs[i])
                      : static_cast<NodeId>(firsts) + position(later(), inputs[i]);
    }
  }
  return task;
}

namespace {
constexpr NodeId none = -1, several = -2;

class Grouper {
 public:
  Grouper(const core::Program& program, std::span<const int> uses, const core::Target& target)
      : graph_(*program.graph),
        target_(target),
        uses_(uses),
        taken_(uses_.size()),
        groups_(uses_.size()) {}

  bool is_open(NodeId id) const {
    const Node& node = graph_[id];
    return uses_[id] > 0 && node.variable && !taken_[id] && node.op != core::Op::input &&
           !core::is_view(node.op) && node.shape.product() > 0;
  }

  /// Gives each op that is not for the elementwise kernel the chain that its back end fuses.
  void form_chains() {
    std::vector<NodeId> consumer(uses_.size(), none), sources;
    for (NodeId id = 0; id < graph_.size(); ++id)
      if (uses_[id] > 0)
        for (const NodeId input : graph_[id].inputs)
          consumer[input] = uses_[input] == 1 ? id : several;

    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_open(id) || (core::is_elementwise(graph_[id].op) && target_.route == Route::fastest))
        continue;
      Group group{{id}};
      const auto backends = backends_for(task_of(graph_, group.nodes, sources), target_);
      if (backends.empty() || backends[0] == &native::backend()) continue;
      for (NodeId next = consumer[id]; next >= 0 && is_open(next); next = consumer[next]) {
        group.nodes.push_back(next);
        if (backends[0]->fuses(task_of(graph_, group.nodes, sources), target_)) continue;
        group.nodes.pop_back();
        break;
      }
      if (group.nodes.size() > 1) group.backend = backends[0];
      for (const NodeId member : group.nodes) taken_[member] = true;
      groups_[group.nodes.back()] = std::move(group);
    }
  }

  /// An elementwise node joins the group that has all of its uses. A cheap one joins a few groups,
  /// for computing it again costs less than storing it.
  void form_elementwise_groups(std::span<const NodeId> outputs) {
    // For each node, the groups that use it, by their last nodes.
    std::vector<std::vector<NodeId>> users(uses_.size());
    for (const NodeId output : outputs) users[output] = {none};
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (uses_[id] == 0) continue;
      const Node& node = graph_[id];
      std::vector<NodeId> homes{none};
      if (is_open(id) && (core::is_elementwise(node.op) || core::is_float_sum(node))) {
        homes = can_join(node, users[id]) ? std::move(users[id]) : std::vector{id};
        for (const NodeId last : homes) groups_[last].nodes.insert(groups_[last].nodes.begin(), id);
        taken_[id] = true;
      }
      for (const NodeId input : node.inputs)
        for (const NodeId last : homes)
          if (std::vector<NodeId>& known = users[input];
              known.size() <= most_copies && ranges::find(known, last) == known.end())
            known.push_back(last);
    }
  }

  std::vector<Group> finish() {
    for (NodeId id = 0; id < graph_.size(); ++id)
      if (is_open(id)) groups_[id].nodes = {id};
    return std::move(groups_);
  }

 private:
  static constexpr std::size_t most_copies = 4, largest = 32;

  bool can_join(const Node& node, std::span<const NodeId> groups) const {
    using enum core::Op;
    const auto is_full = [&](NodeId id) { return graph_[id].shape == node.shape; };
    const bool cheap = (node.op == add || node.op == subtract || node.op == multiply) &&
                       node.dtype == core::DType::f32 &&
                       std::count_if(node.inputs.begin(), node.inputs.end(), is_full) == 1;
    return core::is_elementwise(node.op) && groups.size() <= (cheap ? most_copies : 1) &&
           std::all_of(groups.begin(), groups.end(), [&](NodeId last) {
             return last != none && groups_[last].nodes.size() < largest &&
                    is_full(core::is_float_sum(graph_[last]) ? graph_[last].inputs[0] : last);
           });
  }

  const Graph& graph_;
  const core::Target& target_;
  std::span<const int> uses_;
  std::vector<bool> taken_;
  std::vector<Group> groups_;
};
}  // namespace

std::vector<Group> form_groups(const core::Program& program, std::span<const int> uses,
                               const core::Target& target, bool fuse) {
  Grouper grouper{program, uses, target};
  if (fuse) {
    grouper.form_chains();
    grouper.form_elementwise_groups(program.outputs);
  }
  return grouper.finish();
}
}  // namespace onednnl::runtime
