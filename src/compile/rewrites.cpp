// The passes that rebuild a graph node by node, with ordinary ops.
module;
#include <range/v3/algorithm/any_of.hpp>
#include <range/v3/view/iota.hpp>

#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Graph;
using core::Node;
using core::NodeId;

std::vector<Value> apply_rule(const Program& program, std::span<const Value> inputs, Rewrite rule) {
  const Graph& graph = *program.graph;
  const std::vector<int> uses = program.count_uses();
  std::vector<Value> values(uses.size()), operands;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[program.inputs[i]] = inputs[i];
  for (const bool variable : {false, true}) {
    for (NodeId id = 0; id < std::ssize(uses); ++id) {
      const Node& node = graph[id];
      if (uses[id] == 0 || node.variable != variable || node.is_input() || node.is_extra_output())
        continue;
      operands.clear();
      for (const NodeId input : node.inputs) operands.push_back(values[input]);
      const core::SiteScope site{node.site};
      const Outputs outputs = rule(id, operands);
      for (std::size_t i = 0; i <= outputs.rest.size(); ++i) values[id + i] = outputs[i];
    }
  }
  std::vector<Value> outputs;
  for (const NodeId output : program.outputs) outputs.push_back(values[output]);
  return outputs;
}
}  // namespace

Outputs same(const Node& node, std::span<const Value> inputs) {
  return node.is_constant() ? Outputs{node.constant} : ops::emit(node, inputs);
}

std::vector<Value> replay(const Program& program, std::span<const Value> inputs) {
  return apply_rule(program, inputs, [&](NodeId id, std::span<const Value> operands) {
    return same((*program.graph)[id], operands);
  });
}

Program rewrite(const Program& program, Rewrite rule) {
  Program next{std::make_shared<Graph>(program.graph->device())};
  const core::Recording recording{next.graph.get()};
  std::vector<Value> inputs;
  for (const NodeId id : program.inputs) {
    const Node& input = (*program.graph)[id];
    const core::SiteScope site{input.site};
    inputs.push_back(next.graph->input(input.dtype, input.shape));
    next.inputs.push_back(inputs.back().node());
  }
  const auto adopted = [&](NodeId id, std::span<const Value> operands) {
    Outputs outputs = rule(id, operands);
    outputs.first = next.graph->adopt(outputs.first);
    for (Value& output : outputs.rest) output = next.graph->adopt(output);
    return outputs;
  };
  for (const Value& output : apply_rule(program, inputs, adopted))
    next.outputs.push_back(output.node());
  return next;
}

Program simplify(const Program& program, bool is_final) {
  std::unordered_map<core::Digest, Outputs, core::Digest::Hash> known;
  return rewrite(program, [&](NodeId id, std::span<const Value> inputs) {
    const Node& node = (*program.graph)[id];
    if (node.is_collective()) return same(node, inputs);
    core::Digest digest = core::digest_of(node);
    for (const Value& input : inputs) digest.add(input.node());
    Outputs& outputs = known[digest];
    if (outputs.first.ok()) return outputs;
    if (node.op->simplify) outputs = node.op->simplify(node, {node.given, inputs}, is_final);
    if (!outputs.first.ok()) outputs = same(node, inputs);
    outputs.first = core::Recording::graph_for({})->adopt(outputs.first);
    return outputs;
  });
}

Program expand(const Program& program, const core::Target& target) {
  const Graph& graph = *program.graph;
  const std::vector<int> uses = program.count_uses();
  const auto runs_whole = [&](const Node& node, std::span<const Value> inputs) {
    return node.is_input() || node.is_constant() || node.is_extra_output() ||
           core::supports(node, inputs, target);
  };
  const auto needs_expanding = [&](NodeId id) {
    if (uses[id] == 0 || graph[id].op->is_elementwise || graph[id].is_view()) return false;
    return !runs_whole(graph[id], program.graph->inputs_of(id));
  };
  if (!ranges::any_of(ranges::views::iota(NodeId{0}, graph.size()), needs_expanding))
    return program;
  // The parts may need decomposing in their turn, as a bf16 batch norm does.
  return expand(rewrite(program,
                        [&](NodeId id, std::span<const Value> inputs) {
                          return runs_whole(graph[id], inputs) ? same(graph[id], inputs)
                                                               : ops::decompose(graph[id], inputs);
                        }),
                target);
}
}  // namespace onednnl::passes
