// Cutting nodes into segments, and putting those in order.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
using Nodes = std::vector<const Node*>;

/// Stages of two kinds take turns. Those with even numbers hold the nodes that are set apart.
enum class Side { apart, plain, either };

/// For each node, the earliest stage of its side.
std::vector<int> earliest_stages(const Nodes& nodes, core::FunctionRef<Side(std::size_t)> side_of) {
  std::unordered_map<Slot, int> made_in;
  std::vector<int> stages;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    int stage = -1;
    for_each_operand(*nodes[i], [&](Slot slot) {
      if (const auto found = made_in.find(slot); found != made_in.end())
        stage = std::max(stage, found->second);
    });
    const Side side = side_of(i);
    if (side == Side::apart)
      stage += stage % 2 != 0 ? 1 : 0;
    else if (side == Side::plain || stage < 0)
      stage = std::max(stage, 0) | 1;
    stages.push_back(stage);
    for (const Slot output : nodes[i]->outputs)
      if (output != absent) made_in[output] = stage;
  }
  return stages;
}

/// Moves each node that is set apart to the last such stage that its users allow. So the parts of
/// one layer stay together, and equal those of the next.
void sink_to_users(const Nodes& nodes, std::vector<int>& stages) {
  std::unordered_map<Slot, int> first_use;
  for (std::size_t left = nodes.size(); left > 0; --left) {
    int& stage = stages[left - 1];
    std::optional<int> latest;
    for (const Slot output : nodes[left - 1]->outputs)
      if (const auto found = first_use.find(output); found != first_use.end())
        latest = std::min(latest.value_or(found->second), found->second);
    if (stage % 2 == 0 && latest) stage = *latest & ~1;
    for_each_operand(*nodes[left - 1], [&](Slot slot) {
      int& use = first_use.try_emplace(slot, stage).first->second;
      use = std::min(use, stage);
    });
  }
}

std::vector<Nodes> by_stage(const Nodes& nodes, const std::vector<int>& stages) {
  std::vector<Nodes> groups;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (std::ssize(groups) <= stages[i]) groups.resize(stages[i] + 1);
    groups[stages[i]].push_back(nodes[i]);
  }
  return groups;
}

/// With its inputs in the order of their first uses, and no outputs yet. One that is `to_share`
/// also takes its vectors of weights as inputs, such as biases, which would set it apart from its
/// like.
std::shared_ptr<Segment> segment_of(const Run& run, Nodes nodes,
                                    std::span<const Slot> changing = {}, bool to_share = false) {
  const Facts& facts = run.facts;
  using Known = Segment::Known;
  auto segment = std::make_shared<Segment>();
  std::unordered_map<Slot, int> positions;  // Negative for what it makes.
  const auto take = [&](Slot slot, bool decides) {
    const Value& weight = run.model.constants[slot];
    if (facts.is_constant[slot] &&
        (!to_share || is_tiny(weight) || weight.rank() > 1 || facts.decides_shapes[slot]))
      return;
    const auto [entry, is_new] = positions.try_emplace(slot, segment->inputs.size());
    if (is_new) {
      segment->inputs.push_back(slot);
      const bool is_data = facts.from_data[slot] || std::ranges::binary_search(changing, slot);
      segment->known.push_back(is_data ? Known::never : Known::if_tiny);
    }
    if (entry->second >= 0 && decides && facts.decides_shapes[slot])
      segment->known[entry->second] = Known::always;
  };
  for (const Node* node : nodes) {
    const bool decides = any_marked(node->outputs, facts.decides_shapes);
    for (std::size_t i = 0; i < node->inputs.size(); ++i)
      if (node->inputs[i] != absent)
        take(node->inputs[i], reads_data(*node, i) || (decides && !reads_only_the_type(*node, i)));
    for (const Slot capture : node->captures) take(capture, true);
    for (const Slot output : node->outputs) positions[output] = -1;
  }
  segment->nodes = std::move(nodes);
  return segment;
}

/// Gives each segment the outputs that others need, and each stage the values that die there.
void connect(Schedule& schedule, std::span<const Slot> kept) {
  std::unordered_map<Slot, std::size_t> last_use;
  for (std::size_t s = 0; s < schedule.size(); ++s) {
    if (const Stage& stage = schedule[s]; stage.node)
      for_each_operand(*stage.node, [&](Slot slot) { last_use[slot] = s; });
    else
      for (const Slot slot : stage.segment->inputs) last_use[slot] = s;
  }
  for (const Slot slot : kept) last_use[slot] = schedule.size();
  for (const Stage& stage : schedule) {
    for (const Node* node : stage.node ? Nodes{stage.node} : stage.segment->nodes) {
      for (const Slot output : node->outputs) {
        const auto use = last_use.find(output);
        if (use == last_use.end()) continue;
        if (stage.segment) stage.segment->outputs.push_back(output);
        if (use->second < schedule.size()) schedule[use->second].dead.push_back(output);
      }
    }
  }
}

Schedule node_by_node(const Segment& segment) {
  Schedule schedule;
  for (const Node* node : segment.nodes) schedule.push_back({.node = node});
  connect(schedule, segment.outputs);
  return schedule;
}
}  // namespace

Schedule cut_at_host(const Run& run, const Block& block) {
  Nodes nodes;
  for (const Node& node : block.nodes)
    if (!any_marked(node.outputs, run.facts.is_constant)) nodes.push_back(&node);
  std::vector<Nodes> groups =
      by_stage(nodes, earliest_stages(nodes, [&](std::size_t i) {
                 return run.facts.is_on_host(*nodes[i]) ? Side::apart : Side::plain;
               }));
  Schedule schedule;
  for (std::size_t stage = 0; stage < groups.size(); ++stage) {
    if (stage % 2 == 0) {
      for (const Node* node : groups[stage]) schedule.push_back({.node = node});
    } else if (!groups[stage].empty()) {
      schedule.push_back({segment_of(run, std::move(groups[stage]))});
      schedule.back().segment->watch = std::make_shared<ChangeWatch>();
    }
  }
  std::vector<Slot> outputs;
  for (const Port& output : block.outputs) outputs.push_back(output.slot);
  connect(schedule, outputs);
  for (const Stage& stage : schedule)
    if (stage.segment && Bookkeeping::describes(run, *stage.segment))
      stage.segment->bookkeeping = std::make_shared<Bookkeeping>(node_by_node(*stage.segment));
  return schedule;
}

Schedule cut_at_changes(const Run& run, const Segment& segment, const Changes& changes) {
  const Nodes& nodes = segment.nodes;
  std::vector<int> stages = earliest_stages(nodes, [&](std::size_t i) {
    if (changes.nodes[i]) return Side::apart;
    // Views and arithmetic on shapes cost nothing beside what makes their operands.
    const bool is_free = nodes[i]->op == "Reshape" || nodes[i]->op == "Transpose" ||
                         !any_marked(nodes[i]->outputs, run.facts.from_data);
    return is_free ? Side::either : Side::plain;
  });
  sink_to_users(nodes, stages);
  Schedule schedule;
  std::vector<Segment*> changing;
  std::vector<Nodes> groups = by_stage(nodes, stages);
  for (std::size_t stage = 0; stage < groups.size(); ++stage) {
    if (groups[stage].empty()) continue;
    schedule.push_back(
        {segment_of(run, std::move(groups[stage]), changes.contents, stage % 2 == 0)});
    if (stage % 2 == 0) changing.push_back(schedule.back().segment.get());
  }
  connect(schedule, segment.outputs);
  Likeness likeness{run};
  std::unordered_map<core::Digest, runtime::Plans, core::Digest::Hash> plans;
  for (Segment* part : changing) part->plans = plans[likeness(*part)];
  return schedule;
}
}  // namespace onednnl::importer
