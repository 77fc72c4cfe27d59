// Joins the products of one input with several constant weights, such as a transformer's queries,
// keys and values. One wide product forks the threads once, and reads memory in longer runs.
module;
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Node;
using core::NodeId;

bool can_merge(const core::Graph& graph, const Node& node) {
  if (!node.op->layer || node.op->layer->channels != -1 || !node.variable) return false;
  if (graph[node.inputs[0]].dtype != core::DType::f32 || graph[node.inputs[1]].shape.rank() != 2)
    return false;
  return !graph[node.inputs[1]].variable &&
         (!node.has(ops::Layer::bias) || !graph[node.inputs[2]].variable);
}
}  // namespace

Program merge_products(const Program& program) {
  const core::Graph& graph = *program.graph;
  const std::vector<int> uses = program.count_uses();
  const auto kind_of = [&](NodeId id) {
    return std::tuple{
        graph[id].inputs[0],
        graph[id].op.is<ops::CodedMatmul>() ? graph[id].op.as<ops::CodedMatmul>().bits : 0,
        graph[id].has(ops::Layer::bias)};
  };
  std::map<decltype(kind_of(0)), std::vector<NodeId>> siblings;
  bool any = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 || !can_merge(graph, graph[id])) continue;
    any |= siblings.contains(kind_of(id));
    siblings[kind_of(id)].push_back(id);
  }
  if (!any) return program;

  // The constants are all there before the first product, which makes the values of its siblings.
  std::vector<Outputs> made(uses.size());
  return rewrite(program, [&](NodeId id, std::span<const Value> inputs) {
    if (made[id].first.ok()) return made[id];
    if (!can_merge(graph, graph[id]) || siblings[kind_of(id)].size() == 1)
      return made[id] = same(graph[id], inputs);
    const std::vector<NodeId>& group = siblings[kind_of(id)];
    // Weights are joined as [outputs, inputs], which is how models and codes have them.
    const auto turned = [&](const Value& weight) {
      return graph[id].op->layer->outputs != 0 ? ops::swap_axes(weight, 0, 1) : weight;
    };
    std::vector<Value> weights, biases;
    for (const NodeId member : group) {
      weights.push_back(turned(made[graph[member].inputs[1]].first));
      if (graph[id].has(ops::Layer::bias)) biases.push_back(made[graph[member].inputs[2]].first);
    }
    const Value joined = ops::concat(weights, 0);
    std::vector<Value> operands{inputs[0], turned(joined)};
    if (!biases.empty()) operands.push_back(ops::concat(biases, 0));
    const Value product = ops::apply(graph[id].op, operands);
    Extent start = 0;
    for (const NodeId member : group) {
      made[member] = ops::slice(product, -1, start, start + graph[member].shape[-1]);
      start += graph[member].shape[-1];
    }
    return made[id];
  });
}
}  // namespace onednnl::passes
