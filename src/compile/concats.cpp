// Concats that extend one another, as those of a DenseNet block do.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
Program nest_concats(const Program& program) {
  using core::NodeId;
  const core::Graph& graph = *program.graph;
  std::map<std::pair<Extent, std::vector<NodeId>>, NodeId> by_parts;
  std::map<NodeId, NodeId> prefix_of;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const core::Op& op = graph[id].op;
    if (!op->joined_axis || !graph[id].variable) continue;
    const std::vector<NodeId>& parts = graph[id].inputs;
    const auto prefix = by_parts.find({op->joined_axis(op), {parts.begin(), parts.end() - 1}});
    if (prefix != by_parts.end()) prefix_of[id] = prefix->second;
    by_parts[{op->joined_axis(op), parts}] = id;
  }
  if (prefix_of.empty()) return program;
  std::map<NodeId, Value> concats;
  return rewrite(program, [&](NodeId id, std::span<const Value> inputs) -> Outputs {
    if (!graph[id].op->joined_axis) return same(graph[id], inputs);
    // A prefix that nothing needs has not been rewritten.
    const auto prefix = prefix_of.contains(id) ? concats.find(prefix_of[id]) : concats.end();
    return concats[id] = prefix == concats.end()
                             ? same(graph[id], inputs).first
                             : ops::apply(graph[id].op, {prefix->second, inputs.back()});
  });
}
}  // namespace onednnl::passes
