// Joins the products of one input with several constant weights, such as a transformer's queries,
// keys and values. One wide product forks the threads once, and reads memory in longer runs.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Node;
using core::NodeId;
using ops::Layer;

/// Such an input says what the rows' codes stand for, and so is not joined.
bool is_shared(const Node& input) { return input.shape.rank() == 0; }

bool can_merge(const core::Graph& graph, const Node& node) {
  if (!is_matrix_product(node) || !node.variable) return false;
  // These are not vectors over the outputs.
  if (node.has(ops::IntegerLayer::table) || node.has(ops::IntegerLayer::x_factor)) return false;
  for (const NodeId parameter : std::span{node.inputs}.subspan(Layer::weight))
    if (graph[parameter].variable && !is_shared(graph[parameter])) return false;
  return (graph[node.inputs[Layer::x]].dtype == core::DType::f32 ||
          ops::is_integer_layer(node.op)) &&
         graph[node.inputs[Layer::weight]].shape.rank() == 2;
}
}  // namespace

Program merge_products(const Program& program, const core::Target& target) {
  const core::Graph& graph = *program.graph;
  const std::vector<int> uses = program.count_uses();
  // oneDNN fuses the elementwise ops after a product, but not those after a slice of one.
  std::vector<bool> stays_apart(uses.size());
  for (NodeId id = 0; id < graph.size() && target.route == Route::graph; ++id)
    for (const NodeId input : graph[id].inputs)
      if (uses[id] > 0 && graph[id].op->is_elementwise && graph[input].op->multiplies)
        stays_apart[input] = uses[input] == 1;
  // Siblings have one input, one op with the same attributes, and the same slots.
  std::unordered_map<core::Digest, std::vector<NodeId>, core::Digest::Hash> groups;
  std::vector<const std::vector<NodeId>*> siblings(uses.size());
  bool any = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 || stays_apart[id] || !can_merge(graph, graph[id])) continue;
    core::Digest key;
    graph[id].op.add_to(key.add(graph[id].inputs[Layer::x], graph[id].given));
    for (const NodeId input : graph[id].inputs)
      key.add(is_shared(graph[input]) ? input : -1, graph[input].dtype);
    std::vector<NodeId>& group = groups[key];
    any |= !group.empty();
    group.push_back(id);
    siblings[id] = &group;
  }
  if (!any) return program;

  // The constants are all there before the first product, which gives the values of its siblings.
  std::vector<Value> values(uses.size());
  return rewrite(program, [&](NodeId id, std::span<const Value> inputs) -> Outputs {
    const Node& node = graph[id];
    if (values[id].ok()) return values[id];
    if (!siblings[id] || siblings[id]->size() == 1) {
      const Outputs outputs = same(node, inputs);
      for (std::size_t i = 0; i <= outputs.rest.size(); ++i) values[id + i] = outputs[i];
      return outputs;
    }
    // Weights are joined as [outputs, inputs], which is how models and codes have them.
    std::vector<Value> joined{inputs[Layer::x]};
    for (std::size_t i = Layer::weight; i < inputs.size(); ++i) {
      if (is_shared(graph[node.inputs[i]])) {
        joined.push_back(inputs[i]);
        continue;
      }
      const auto oriented = [&](const Value& part) {
        return i == Layer::weight ? oriented_for(node, part) : part;
      };
      std::vector<Value> parts;
      for (const NodeId member : *siblings[id])
        parts.push_back(oriented(values[graph[member].inputs[i]]));
      joined.push_back(oriented(ops::concat(parts, 0)));
    }
    const Value product = ops::apply(node.op, core::Inputs{node.given, joined}.by_slot());
    Extent start = 0;
    for (const NodeId member : *siblings[id]) {
      values[member] = ops::slice(product, -1, start, start + graph[member].shape[-1]);
      start += graph[member].shape[-1];
    }
    return values[id];
  });
}
}  // namespace onednnl::passes
