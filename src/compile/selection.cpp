// Chooses a candidate for each group and a layout for each value, so that the sum of the estimates
// and of the copies is small. A first sweep takes the cheapest candidate for the operands as they
// come. Then each concat asks its parts to be written in place, and each copy asks the kernels
// or the copying reshape before it for the layout that it makes. Such a change is followed through
// all that it affects, and is kept only if the whole graph gets cheaper. It has a bounded reach, so
// the time stays linear.
module;
#include <set>

#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/views.hpp"

namespace onednnl::passes {
namespace {
using core::Dims;
using core::Node;
using core::NodeId;
using core::same_layout;

/// A node, and the strides in which something would like to read it.
struct Wish {
  NodeId node;
  Dims strides;
};

/// The microseconds that a step takes, however small it is.
constexpr double step_time = 0.1;

std::string_view provider_of(const core::Candidate& candidate) {
  const std::string_view name = candidate.name;
  return name.substr(0, name.find(' '));
}

/// The times of a task's candidates, in the scale of the estimates and so of the copies.
std::vector<double> scaled_to_estimates(std::vector<double> times,
                                        std::span<const core::Candidate> offers) {
  double estimate = std::numeric_limits<double>::infinity();
  for (const core::Candidate& offer : offers) estimate = std::min(estimate, offer.estimate);
  const double fastest = *std::min_element(times.begin(), times.end());
  for (double& time : times) time = std::isinf(time) ? time : time / fastest * estimate;
  return times;
}

/// In which a reshape that has to copy writes, unless it is asked for others. If it keeps the axis
/// that is innermost in its input, that stays innermost.
Dims strides_of_copy(const Node& view, const core::Layout& input) {
  const Dims from = core::row_major(input.shape), to = core::row_major(view.shape);
  for (int inner = 0; inner < from.rank(); ++inner) {
    if (input.strides[inner] != 1 || input.shape[inner] == 1) continue;
    for (int axis = 0; axis < to.rank(); ++axis) {
      if (to[axis] != from[inner] || view.shape[axis] != input.shape[inner]) continue;
      const Dims strides = core::strides_with_last(view.shape, axis);
      if (strides_before(view, input.shape, strides)) return strides;
    }
  }
  return to;
}

class Selector {
 public:
  Selector(const PlanRequest& request, std::span<Group> groups)
      : request_(request),
        graph_(*request.program.graph),
        groups_(groups),
        end_(graph_.size() + static_cast<NodeId>(request.program.outputs.size())),
        choices_(groups.size()),
        layouts_(graph_.size()),
        copied_as_(graph_.size()),
        group_of_(end_, -1),
        costs_(end_) {
    if (request.options.timings) measurer_.emplace(request.options);
    for (int g = 0; g < std::ssize(groups); ++g) group_of_[groups[g].nodes.back()] = g;
    for (std::size_t i = 0; i < request.program.inputs.size(); ++i) {
      const NodeId id = request.program.inputs[i];
      layouts_[id] = {graph_[id].shape, request.argument_strides[i]};
    }
  }

  Selection select() {
    for (NodeId id = 0; id < end_; ++id)
      if (is_live(id)) evaluate(id);
    if (is_complete_) {
      place_concats();
      if (remove_copies()) place_concats();
    }
    return {std::move(choices_), std::move(layouts_), std::move(group_of_)};
  }

 private:
  /// How many nodes one change may affect, and through how many kernels a wish goes back.
  static constexpr int max_reach = 256, max_depth = 8;
  /// A concat in place has a step for each part that is copied.
  static constexpr int max_copied_parts = 16;

  // The outputs of the program count as nodes, after those of the graph.
  bool is_output(NodeId id) const { return id >= graph_.size(); }
  bool is_live(NodeId id) const { return is_output(id) || request_.uses[id] > 0; }
  Choice& choice_of(NodeId id) { return choices_[group_of_[id]]; }

  /// The stored values that a node reads.
  std::span<const NodeId> sources_of(NodeId id) const {
    if (is_output(id)) return std::span{request_.program.outputs}.subspan(id - graph_.size(), 1);
    if (group_of_[id] >= 0) return groups_[group_of_[id]].sources;
    const Node& node = graph_[id];
    if (node.is_view() || node.is_extra_output()) return node.inputs;
    return {};
  }

  /// A constant is laid out once, when the plan is made.
  bool needs_copy(NodeId source, const std::optional<Dims>& strides) const {
    return strides && graph_[source].variable &&
           !same_layout(layouts_[source].shape, layouts_[source].strides, *strides);
  }

  /// The copies that come before a node.
  std::vector<Wish> copies_for(NodeId id) {
    std::vector<Wish> copies;
    const std::span<const NodeId> sources = sources_of(id);
    const auto reads = [&](std::size_t i, const std::optional<Dims>& strides) {
      if (needs_copy(sources[i], strides)) copies.push_back({sources[i], *strides});
    };
    if (is_output(id)) {
      reads(0, request_.output_strides(id - graph_.size()));
    } else if (group_of_[id] >= 0) {
      for (std::size_t i = 0; i < sources.size() && !choice_of(id).is_in_place; ++i)
        reads(i, choice_of(id).candidate->reads[i]);
    } else if (costs_[id] > 0) {
      reads(0, core::row_major(graph_[sources[0]].shape));
    }
    return copies;
  }

  /// Finds a node's layout and its cost from the layouts of its sources.
  void evaluate(NodeId id) {
    total_ -= std::exchange(costs_[id], 0);
    if (is_output(id)) {
      for (const Wish& copy : copies_for(id)) costs_[id] = copy_time(graph_[copy.node]);
    } else if (group_of_[id] >= 0) {
      choose(id);
    } else if (const Node& node = graph_[id]; node.is_constant()) {
      layouts_[id] = {node.shape, node.constant.strides()};
    } else if (!node.is_input()) {
      std::optional<core::Layout> layout;
      if (node.is_view()) layout = core::view_layout(node, layouts_[node.inputs[0]]);
      if (node.is_view() && !layout && node.variable) {
        layout = {node.shape,
                  copied_as_[id].value_or(strides_of_copy(node, layouts_[node.inputs[0]]))};
        // A concat in place counts a copy for every part.
        costs_[id] = layout->is_dense() ? copy_time(node) : step_time;
      }
      if (const NodeId from = node.is_extra_output() ? node.inputs[0] : id;
          group_of_[from] >= 0 && choice_of(from).candidate)
        layout = {node.shape, choice_of(from).candidate->writes[id - from]};
      layouts_[id] = layout ? *layout : core::Layout{node.shape, core::row_major(node.shape)};
    }
    total_ += costs_[id];
  }

  void choose(NodeId id) {
    Group& group = groups_[group_of_[id]];
    Choice& choice = choice_of(id);
    const Node& result = graph_[id];
    for (std::size_t i = 0; i < group.sources.size(); ++i)
      group.task.operands[i].strides = layouts_[group.sources[i]].strides;
    group.task.wanted = choice.wanted;
    std::vector<core::Candidate> offers = core::candidates(group.task, request_.options.target);

    const std::vector<double> measured =
        measurer_ ? measurer_->times(group.task, offers) : std::vector<double>{};
    const std::vector<double> scaled =
        measured.empty() ? measured : scaled_to_estimates(measured, offers);
    const auto is_rejected = [&](std::size_t c) {
      return !request_.rejected.empty() && request_.rejected.contains(group.key(c));
    };
    const auto estimate = [&](std::size_t c) {
      return scaled.empty() ? offers[c].estimate : scaled[c];
    };

    double best = std::numeric_limits<double>::infinity();
    for (std::size_t c = 0; c < offers.size(); ++c) {
      if (is_rejected(c)) continue;
      double cost = step_time + offers[c].cost(estimate(c));
      for (std::size_t i = 0; i < group.sources.size(); ++i)
        if (needs_copy(group.sources[i], offers[c].reads[i]))
          cost += copy_time(graph_[group.sources[i]]);
      const bool saves_copy =
          choice.wanted && same_layout(result.shape, offers[c].writes[0], *choice.wanted);
      const double net = saves_copy ? cost - copy_time(result) : cost;
      if (net >= best) continue;
      best = net;
      // Any other reader counts its own copy, but a concat in place counts one for every part.
      costs_[id] = choice.destination.concat >= 0 ? net : cost;
      choice.position = c;
    }
    if (!std::isinf(best)) {
      const auto time = [&](std::size_t c) { return measured.empty() ? estimate(c) : measured[c]; };
      core::Candidate& chosen = offers[choice.position];
      Verdict& verdict = choice.verdict = {.estimate = estimate(choice.position),
                                           .time = time(choice.position),
                                           .is_measured = !measured.empty(),
                                           .reason = chosen.reason};
      for (std::size_t c = 0; c < offers.size(); ++c) {
        if (is_rejected(c) || std::isinf(time(c)) || provider_of(offers[c]) == provider_of(chosen))
          continue;
        if (!verdict.rival || time(c) < verdict.rival_time)
          std::tie(verdict.rival, verdict.rival_time) = std::pair{offers[c].name, time(c)};
      }
      choice.candidate = std::move(chosen);
    }
    is_complete_ &= choice.candidate.has_value();
    layouts_[id] = {result.shape,
                    choice.candidate ? choice.candidate->writes[0] : core::row_major(result.shape)};
  }

  struct Checkpoint {
    std::size_t changes;
    double total;
  };
  Checkpoint checkpoint() const { return {undo_log_.size(), total_}; }
  bool is_cheaper_than(const Checkpoint& before) const { return total_ < before.total - 1e-6; }

  void save(NodeId id) {
    undo_log_.push_back({id, costs_[id], is_output(id) ? core::Layout{} : layouts_[id],
                         group_of_[id] >= 0 ? choice_of(id) : Choice{},
                         is_output(id) ? std::nullopt : copied_as_[id]});
  }

  void roll_back(const Checkpoint& before) {
    for (; undo_log_.size() > before.changes; undo_log_.pop_back()) {
      Saved& saved = undo_log_.back();
      costs_[saved.node] = saved.cost;
      if (!is_output(saved.node)) {
        layouts_[saved.node] = saved.layout;
        copied_as_[saved.node] = saved.copied_as;
      }
      if (group_of_[saved.node] >= 0) choice_of(saved.node) = std::move(saved.choice);
    }
    total_ = before.total;
  }

  /// Evaluates some nodes again, and then the readers of every layout that changes. False if that
  /// reaches too far.
  bool propagate(std::set<NodeId> pending) {
    if (readers_.empty()) {
      readers_.resize(graph_.size());
      for (NodeId id = 0; id < end_; ++id)
        for (const NodeId source : sources_of(id))
          if (is_live(id) && graph_[source].variable) readers_[source].push_back(id);
    }
    for (int count = 0; !pending.empty(); ++count) {
      const NodeId id = pending.extract(pending.begin()).value();
      if (count == max_reach) return false;
      if (group_of_[id] >= 0 && choice_of(id).is_in_place) continue;
      save(id);
      evaluate(id);
      if (is_output(id)) continue;
      const core::Layout &before = undo_log_.back().layout, &now = layouts_[id];
      if (now.strides == before.strides && now.offset == before.offset &&
          graph_[id].extra_outputs.empty())
        continue;
      if (readers_[id].size() > max_reach) return false;
      pending.insert(readers_[id].begin(), readers_[id].end());
    }
    return true;
  }

  /// Carries a wish back through views, to a kernel whose layout is still free. Unless it has to be
  /// `exact`, it passes a slice or a broadcast as an order of the axes. If it `stops_at_copy`, it
  /// goes to a reshape that copies instead.
  std::optional<Wish> at_producer(Wish wish, bool exact, bool stops_at_copy = false) {
    for (int depth = 0; graph_[wish.node].is_view() && depth < max_reach; ++depth) {
      const Node& view = graph_[wish.node];
      const Dims& input = graph_[view.inputs[0]].shape;
      std::optional<Dims> strides = strides_before(view, input, wish.strides);
      if (stops_at_copy && costs_[wish.node] > 0)
        return strides && layouts_[wish.node].is_dense() ? std::optional{wish} : std::nullopt;
      if (!strides && !exact && input.rank() == view.shape.rank())
        strides = core::strides_in_order(input, core::memory_order(view.shape, wish.strides));
      if (!strides) return std::nullopt;
      wish = {view.inputs[0], *strides};
    }
    if (group_of_[wish.node] < 0 || stops_at_copy) return std::nullopt;
    const Choice& choice = choice_of(wish.node);
    if (choice.is_in_place || choice.destination.concat >= 0) return std::nullopt;
    return wish;
  }

  /// Returns whether anything has changed.
  bool remove_copies() {
    const Checkpoint start = checkpoint();
    for (NodeId id = end_ - 1; id >= 0; --id) {
      if (costs_[id] == 0) continue;
      for (const Wish& copy : copies_for(id)) try_wish(copy);
      undo_log_.clear();
      for (const Wish& copy : copies_for(id))
        try_copying_as(at_producer(
            {copy.node, core::dense_like(graph_[copy.node].shape, copy.strides)}, false, true));
    }
    return is_cheaper_than(start);
  }

  /// Asks a reshape that copies anyway for a layout. Returns whether it will write that.
  bool try_copying_as(const std::optional<Wish>& wish) {
    if (!wish) return false;
    const Checkpoint before = checkpoint();
    save(wish->node);
    copied_as_[wish->node] = wish->strides;
    if (propagate({wish->node}) && is_cheaper_than(before)) return true;
    roll_back(before);
    return false;
  }

  /// Asks the producer for a layout, then also the producers of its operands, and so on.
  void try_wish(const Wish& first) {
    undo_log_.clear();
    Checkpoint best = checkpoint();
    std::vector<Wish> wishes{
        {first.node, core::dense_like(graph_[first.node].shape, first.strides)}};
    for (int depth = 0; depth < max_depth && !wishes.empty(); ++depth) {
      std::set<NodeId> asked;
      for (const Wish& each : std::exchange(wishes, {})) {
        const std::optional<Wish> wish = at_producer(each, false);
        if (!wish || !asked.insert(wish->node).second) continue;
        save(wish->node);
        choice_of(wish->node).wanted = wish->strides;
        // The layouts of a product's operands and of its result have nothing to do with each other.
        const Group& group = groups_[group_of_[wish->node]];
        if (group.task.first().op->multiplies) continue;
        const Dims order = core::memory_order(graph_[wish->node].shape, wish->strides);
        for (const NodeId source : group.sources)
          if (const Dims& shape = graph_[source].shape; shape.rank() == order.rank())
            if (const Dims strides = core::strides_in_order(shape, order);
                needs_copy(source, strides))
              wishes.push_back({source, strides});
      }
      if (asked.empty() || !propagate(std::move(asked))) break;
      if (is_cheaper_than(best)) best = checkpoint();
    }
    roll_back(best);
  }

  /// From the last to the first, so that a concat knows its place in another before its parts do.
  void place_concats() {
    if (request_.options.check_finite) return;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (group_of_[id] < 0 || !graph_[id].op->joined_axis || choice_of(id).is_in_place) continue;
      undo_log_.clear();
      const Checkpoint before = checkpoint();
      const int parts = static_cast<int>(graph_[id].inputs.size());
      save(id);
      choice_of(id).is_in_place = true;
      total_ += (parts - 1) * step_time;
      int copied = 0;
      for (int i = 0; i < parts && copied <= max_copied_parts; ++i) copied += !try_part({id, i});
      if (copied > max_copied_parts || !is_cheaper_than(before)) roll_back(before);
    }
  }

  /// Asks the producer of a part to write into the concat. Returns whether it will.
  bool try_part(const ConcatPart& part) {
    const Node& concat = graph_[part.concat];
    const NodeId input = concat.inputs[part.position];
    const Dims& strides = layouts_[part.concat].strides;
    if (graph_[input].is_view() && costs_[input] > 0 && request_.uses[input] == 1 &&
        !core::Layout{graph_[input].shape, strides}.is_dense() &&
        try_copying_as(at_producer({input, strides}, true, true)))
      return true;
    const std::optional<Wish> wish = at_producer({input, strides}, true);
    // The caller needs an output in memory of its own.
    const std::vector<NodeId>& outputs = request_.program.outputs;
    if (!wish || std::find(outputs.begin(), outputs.end(), wish->node) != outputs.end())
      return false;
    // An elementwise loop would scatter runs that are shorter than a cache line one by one, and its
    // readers would gather them.
    const Extent axis = concat.op->joined_axis(concat.op);
    const core::Layout place{graph_[input].shape, strides};
    const auto is_elementwise = [](const Node& node) { return node.op->is_elementwise; };
    if (std::ranges::all_of(groups_[group_of_[wish->node]].task.nodes, is_elementwise) &&
        !place.is_dense() &&
        place.shape[axis] * strides[axis] * core::size_of(concat.dtype) < Extent{core::alignment})
      return false;
    const Checkpoint before = checkpoint();
    save(wish->node);
    choice_of(wish->node).wanted = wish->strides;
    choice_of(wish->node).destination = part;
    if (propagate({wish->node}) && !needs_copy(input, strides) && is_cheaper_than(before))
      return true;
    roll_back(before);
    return false;
  }

  struct Saved {
    NodeId node;
    double cost;
    core::Layout layout;
    Choice choice;
    std::optional<Dims> copied_as;
  };

  const PlanRequest& request_;
  const core::Graph& graph_;
  std::span<Group> groups_;
  NodeId end_;
  std::vector<Choice> choices_;
  std::vector<core::Layout> layouts_;
  /// For a reshape that has to copy: the strides that it writes, if some were asked for.
  std::vector<std::optional<Dims>> copied_as_;
  std::vector<int> group_of_;
  std::vector<double> costs_;  ///< For each node, of its kernel and of the copies before it.
  double total_ = 0;
  bool is_complete_ = true;  ///< Every group has a candidate.
  std::vector<std::vector<NodeId>> readers_;
  std::vector<Saved> undo_log_;
  std::optional<Measurer> measurer_;
};
}  // namespace

double copy_time(const Node& node) {
  return step_time + core::memory_time({{{node.dtype, node.shape}},
                                        {Node{.dtype = node.dtype, .shape = node.shape}}});
}

Selection select_kernels(const PlanRequest& request, std::span<Group> groups) {
  return Selector{request, groups}.select();
}
}  // namespace onednnl::passes
