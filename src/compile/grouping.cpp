// Which nodes share a kernel. A group grows for as long as some provider offers to run it.
module;
#include <range/v3/algorithm/find.hpp>
#include <range/v3/view/filter.hpp>
#include <range/v3/view/iota.hpp>

#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
using core::Node;
using core::NodeId;

Group::Group(const core::Graph& graph, std::vector<NodeId> members)
    : nodes(std::move(members)), sources(graph[nodes[0]].inputs) {
  const auto position = [](std::span<const NodeId> list, NodeId id) {
    return static_cast<NodeId>(ranges::find(list, id) - list.begin());
  };
  const auto among = [&](std::span<const NodeId> list, NodeId id) {
    return position(list, id) < std::ssize(list);
  };
  const std::size_t firsts = sources.size();
  // Later nodes do not share the first one's operands, which its kernel may lay out or pack. Only
  // two products share their rows.
  const auto shares_rows = [&](NodeId id, NodeId i) {
    return i == ops::Layer::x && graph[id].op->layer && graph[nodes[0]].op->layer &&
           graph[id].inputs[i] == sources[i];
  };
  const auto later = [&] { return std::span{sources}.subspan(firsts); };
  for (const NodeId id : std::span{nodes}.subspan(1))
    for (NodeId i = 0; i < std::ssize(graph[id].inputs); ++i)
      if (const NodeId input = graph[id].inputs[i];
          !among(nodes, input) && !among(later(), input) && !shares_rows(id, i))
        sources.push_back(input);

  task.operands.reserve(sources.size());
  for (const NodeId source : sources) {
    const Node& node = graph[source];
    task.operands.push_back({node.dtype, node.shape, core::row_major(node.shape)});
    if (!node.variable) task.operands.back().constant = [] { return Value{}; };
  }
  task.nodes.reserve(nodes.size());
  for (const NodeId id : nodes) {
    std::vector<NodeId>& inputs = task.nodes.emplace_back(graph[id]).inputs;
    for (NodeId i = 0; i < std::ssize(inputs); ++i) {
      inputs[i] = id == nodes[0] || shares_rows(id, i) ? i
                  : among(nodes, inputs[i])
                      ? static_cast<NodeId>(sources.size()) + position(nodes, inputs[i])
                      : static_cast<NodeId>(firsts) + position(later(), inputs[i]);
    }
  }
}

std::array<std::size_t, 4> Group::key(std::size_t candidate) const {
  return {static_cast<std::size_t>(nodes.front()), static_cast<std::size_t>(nodes.back()),
          nodes.size(), candidate};
}

namespace {
class Grouper {
 public:
  explicit Grouper(const PlanRequest& request)
      : request_(request),
        graph_(*request.program.graph),
        uses_(request.uses),
        is_grouped_(uses_.size()),
        members_(uses_.size()) {}

  std::vector<Group> form() {
    if (!request_.options.check_finite) {
      form_gated_products();
      form_epilogues();
      if (request_.options.target.guard_fusions) form_prologues();
      form_elementwise_groups();
    }
    std::size_t count = 0;
    for (const NodeId id : live_nodes()) {
      if (is_open(id)) members_[id] = {id};
      count += !members_[id].empty();
    }
    std::vector<Group> groups;
    groups.reserve(count);
    for (std::vector<NodeId>& nodes : members_)
      if (!nodes.empty()) groups.emplace_back(graph_, std::move(nodes));
    return groups;
  }

 private:
  static constexpr NodeId none = -1;
  static constexpr double not_offered = std::numeric_limits<double>::infinity();
  static constexpr std::size_t max_recomputations = 4, max_group_size = 32;

  struct IsLive {
    const int* uses;
    bool operator()(NodeId id) const { return uses[id] > 0; }
  };
  ranges::filter_view<ranges::iota_view<NodeId, NodeId>, IsLive> live_nodes() const {
    return {ranges::views::iota(NodeId{0}, graph_.size()), IsLive{uses_.data()}};
  }

  /// Whether the node needs a kernel, and has no group yet.
  bool is_open(NodeId id) const {
    const Node& node = graph_[id];
    return node.variable && !is_grouped_[id] && !node.is_input() && !node.is_extra_output() &&
           !node.is_view() && node.shape.product() > 0;
  }

  /// A concat stays alone, so that its parts can be written in place.
  bool can_fuse(NodeId id) const {
    return is_open(id) && graph_[id].extra_outputs.empty() && !graph_[id].op->joined_axis;
  }

  /// The cost of the best candidate that has not been rejected.
  double estimate(const Group& group) const {
    const auto offers = core::candidates(group.task, request_.options.target);
    double best = not_offered;
    for (std::size_t c = 0; c < offers.size(); ++c)
      if (!request_.rejected.contains(group.key(c))) best = std::min(best, offers[c].cost());
    return best;
  }

  /// A gated MLP is a product whose rows are an elementwise function of two other products.
  void form_gated_products() {
    for (const NodeId id : live_nodes()) {
      if (!is_matrix_product(graph_[id]) || !can_fuse(id)) continue;
      std::vector<NodeId> nodes{id}, pending{graph_[id].inputs[ops::Layer::x]};
      int products = 0;
      while (!pending.empty() && nodes.size() < max_group_size) {
        const NodeId next = pending.back();
        const Node& node = graph_[next];
        pending.pop_back();
        if (uses_[next] > 1 || !can_fuse(next)) continue;
        if (node.op->is_elementwise)
          pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
        products += is_matrix_product(node);
        if (node.op->is_elementwise || is_matrix_product(node)) nodes.push_back(next);
      }
      std::sort(nodes.begin(), nodes.end());
      if (products != 2) continue;
      double apart = 0;
      for (const NodeId member : nodes)
        if (is_matrix_product(graph_[member])) apart += estimate({graph_, {member}});
      if (!(estimate({graph_, nodes}) < apart)) continue;
      for (const NodeId member : nodes) is_grouped_[member] = true;
      members_[id] = std::move(nodes);
    }
  }

  /// Gives each op that is not elementwise the chain of elementwise ones after it.
  void form_epilogues() {
    std::vector<NodeId> only_consumer(uses_.size(), none);
    for (const NodeId id : live_nodes())
      for (const NodeId input : graph_[id].inputs)
        if (uses_[input] == 1) only_consumer[input] = id;

    const auto may_follow = [&](NodeId id) {
      return id != none && can_fuse(id) &&
             (graph_[id].op->is_elementwise || !request_.options.target.guard_fusions);
    };
    // A sum gains more from the ops before it, whose result is then never stored.
    const auto takes_ops_before = [&](NodeId id) {
      const std::vector<NodeId>& inputs = graph_[id].inputs;
      return !graph_[id].op->multiplies && !inputs.empty() && may_follow(only_consumer[id]) &&
             graph_[inputs[0]].op->is_elementwise && is_open(inputs[0]) &&
             estimate({graph_, {inputs[0], id}}) < not_offered;
    };
    for (const NodeId id : live_nodes()) {
      if (graph_[id].op->is_elementwise || !can_fuse(id) || takes_ops_before(id)) continue;
      std::vector<NodeId> chain{id};
      double before = 0;
      for (NodeId next = only_consumer[id]; may_follow(next); next = only_consumer[next]) {
        chain.push_back(next);
        const Group longer{graph_, chain};
        const double after = estimate(longer);
        if (after < not_offered && chain.size() == 2) before = estimate({graph_, {id}});
        // One more op must not leave the chain to a kernel that is slower by more than it saves.
        if (after == not_offered ||
            after > before + 4 * core::memory_time(longer.task.only(longer.task.result()))) {
          chain.pop_back();
          break;
        }
        before = after;
      }
      if (chain.size() == 1) continue;
      for (const NodeId member : chain) is_grouped_[member] = true;
      members_[chain.back()] = chain;
    }
  }

  /// Gives each layer the chain of elementwise ops before it, if nothing else needs those.
  void form_prologues() {
    for (const NodeId last : live_nodes()) {
      const std::vector<NodeId> after = members_[last].empty() ? std::vector{last} : members_[last];
      const Node& head = graph_[after[0]];
      if (!head.op->layer || (members_[last].empty() && !can_fuse(last))) continue;
      const auto may_precede = [&](NodeId id) {
        return uses_[id] == 1 && can_fuse(id) && graph_[id].op->is_elementwise &&
               graph_[id].shape == graph_[head.inputs[ops::Layer::x]].shape;
      };
      std::vector<NodeId> before;
      for (auto inputs = std::span{head.inputs}.first(1); before.size() < 8;) {
        const auto input = std::find_if(inputs.begin(), inputs.end(), may_precede);
        if (input == inputs.end()) break;
        before.insert(before.begin(), *input);
        inputs = graph_[*input].inputs;
      }
      if (before.empty()) continue;
      std::vector<NodeId> nodes = before;
      nodes.insert(nodes.end(), after.begin(), after.end());
      const double joined = estimate({graph_, nodes});
      if (joined == not_offered || joined >= estimate({graph_, before}) + estimate({graph_, after}))
        continue;
      for (const NodeId member : nodes) is_grouped_[member] = true;
      members_[last] = std::move(nodes);
    }
  }

  /// An elementwise node joins the group that has all of its uses. A cheap one joins a few groups,
  /// for computing it again costs less than storing it. A group may end in another op, such as a
  /// sum, whose first input it then computes.
  void form_elementwise_groups() {
    // For each node, the groups that use it, by their last nodes.
    std::vector<std::vector<NodeId>> users(uses_.size());
    for (const NodeId output : request_.program.outputs) users[output] = {none};
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (uses_[id] == 0 || !graph_[id].variable) continue;
      const Node& node = graph_[id];
      std::vector<NodeId> groups{none};
      if (can_fuse(id)) {
        groups = can_join(id, users[id]) ? std::move(users[id]) : std::vector{id};
        for (const NodeId last : groups) members_[last].insert(members_[last].begin(), id);
        is_grouped_[id] = true;
      }
      for (const NodeId input : node.inputs) {
        for (const NodeId last : groups)
          if (std::vector<NodeId>& known = users[input];
              known.size() <= max_recomputations && ranges::find(known, last) == known.end())
            known.push_back(last);
        if (!node.op->is_elementwise) groups = {none};
      }
    }
  }

  bool can_join(NodeId id, std::span<const NodeId> groups) const {
    const Node& node = graph_[id];
    const auto is_full = [&](NodeId other) { return graph_[other].shape == node.shape; };
    const auto has_room = [&](NodeId last) {
      return last != none && members_[last].size() < max_group_size &&
             is_full(graph_[last].op->is_elementwise ? last : graph_[last].inputs[0]);
    };
    // Asking at each node takes time, and so waits until an offer has failed.
    const bool trusts = request_.rejected.empty();
    const auto accepts = [&](NodeId last) {
      if (trusts && (graph_[last].op->is_elementwise || members_[last].size() > 1)) return true;
      std::vector<NodeId> nodes{id};
      nodes.insert(nodes.end(), members_[last].begin(), members_[last].end());
      return estimate({graph_, std::move(nodes)}) < not_offered;
    };
    const bool is_cheap = node.op->is_cheap && node.dtype == core::DType::f32 &&
                          std::count_if(node.inputs.begin(), node.inputs.end(), is_full) == 1;
    return node.op->is_elementwise && groups.size() <= (is_cheap ? max_recomputations : 1) &&
           std::all_of(groups.begin(), groups.end(), has_room) &&
           std::all_of(groups.begin(), groups.end(), accepts);
  }

  const PlanRequest& request_;
  const core::Graph& graph_;
  std::span<const int> uses_;
  std::vector<bool> is_grouped_;
  std::vector<std::vector<NodeId>> members_;  ///< For each node, of the group that ends with it.
};
}  // namespace

std::vector<Group> form_groups(const PlanRequest& request) { return Grouper{request}.form(); }
}  // namespace onednnl::passes
