// Which nodes share a kernel.
module;
#include <algorithm>
#include <range/v3/algorithm/find.hpp>
#include <span>
#include <vector>
module onednnl.runtime.plan;
import onednnl.backend.native;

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
  Grouper(const core::Program& program, const core::Target& target)
      : graph_(*program.graph),
        target_(target),
        uses_(program.count_uses()),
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

  /// An elementwise node joins a group that has all of its uses, if that repeats none of its work.
  void form_elementwise_groups(std::span<const NodeId> outputs) {
    constexpr std::size_t largest = 32;
    std::vector<NodeId> used_by(uses_.size(), none);
    for (const NodeId output : outputs) used_by[output] = several;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (uses_[id] == 0) continue;
      NodeId last = several;
      if (is_open(id) && core::is_elementwise(graph_[id].op)) {
        last = used_by[id];
        if (last < 0 || graph_[last].shape != graph_[id].shape ||
            groups_[last].nodes.size() == largest)
          last = id;
        groups_[last].nodes.insert(groups_[last].nodes.begin(), id);
        taken_[id] = true;
      }
      for (const NodeId input : graph_[id].inputs)
        used_by[input] = used_by[input] == none || used_by[input] == last ? last : several;
    }
  }

  std::vector<Group> finish() {
    for (NodeId id = 0; id < graph_.size(); ++id)
      if (is_open(id)) groups_[id].nodes = {id};
    return std::move(groups_);
  }

 private:
  const Graph& graph_;
  const core::Target& target_;
  std::vector<int> uses_;
  std::vector<bool> taken_;
  std::vector<Group> groups_;
};
}  // namespace

std::vector<Group> form_groups(const core::Program& program, const core::Target& target,
                               bool fuse) {
  Grouper grouper{program, target};
  if (fuse) {
    grouper.form_chains();
    grouper.form_elementwise_groups(program.outputs);
  }
  return grouper.finish();
}
}  // namespace onednnl::runtime
