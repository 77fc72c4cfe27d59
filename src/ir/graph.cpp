module;
#include <bit>

#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
constinit const OpDef graph_input{"input"}, graph_constant{"constant"}, extra_output{"output"};

namespace {
/// Its number tells an extra output from its siblings, which may have its dtype and its shape.
struct ExtraOutput {
  Extent number = 0;
  static constexpr const OpDef& def = extra_output;
};
}  // namespace

std::size_t GivenSlots::index_at(std::size_t position) const {
  std::uint64_t later = bits_;
  for (std::size_t skipped = 0; skipped < position && later != 0; ++skipped) later &= later - 1;
  return later != 0 ? std::countr_zero(later) : position;
}

std::vector<Value> Inputs::by_slot(Slot last) const {
  std::vector<Value> slots;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    slots.resize(given_.index_at(i));
    slots.push_back(values_[i]);
  }
  if (std::ssize(slots) <= last.index) slots.resize(last.index + 1);
  return slots;
}

Digest digest_of(const Node& node) {
  Digest digest;
  node.op.add_to(digest.add(node.dtype, node.shape, node.given));
  return node.is_constant() ? digest.add(digest_of(node.constant)) : digest;
}

Digest digest_of(const Value& value) {
  // Scalars and short lists are made anew each time that a function is recorded.
  constexpr Extent tiny = 256;
  Digest digest;
  digest.add(value.dtype(), value.layout());
  const DeviceBuffer& buffer = *value.buffer();
  if (buffer.size() > tiny) return digest.add(buffer.serial());
  return digest.add(buffer.size())
      .add_bytes(to_host(value.buffer(), 0, buffer.size()).get(), buffer.size());
}

std::optional<Layout> view_layout(const Node& node, const Layout& input) {
  if (node.shape.contains(0)) return Layout{node.shape, row_major(node.shape)};
  return node.op->view(node, input);
}

Value Graph::append(Node node) {
  check(
      !closed_, Errc::invalid_graph,
      "a tensor has escaped from the compiled or differentiated function in which it was recorded");
  node.site = current_site();
  nodes_.push_back(std::move(node));
  return {shared_from_this(), size() - 1};
}

Value Graph::input(DType dtype, const Dims& shape) {
  check_shape(shape);
  return append({.op = graph_input, .dtype = dtype, .shape = shape, .variable = true});
}

Outputs Graph::record(Node node, std::span<const Value> inputs) {
  node.inputs.clear();
  node.variable = node.is_collective();
  for (const Value& input : inputs) {
    node.inputs.push_back(adopt(input).node());
    node.variable |= nodes_[node.inputs.back()].variable;
  }
  const std::vector<TensorSpec> extras = node.extra_outputs;
  Outputs outputs = append(std::move(node));
  const NodeId id = outputs.first.node();
  for (const auto& [dtype, shape] : extras) {
    Node extra{.op = ExtraOutput{size() - id}, .dtype = dtype, .shape = shape, .inputs = {id}};
    extra.variable = nodes_[id].variable;
    outputs.rest.push_back(append(std::move(extra)));
  }
  return outputs;
}

std::vector<Value> Graph::inputs_of(NodeId id) {
  std::vector<Value> values;
  for (const NodeId input : nodes_[id].inputs) values.emplace_back(shared_from_this(), input);
  return values;
}

Value Graph::adopt(const Value& value) {
  if (value.graph()) {
    check(value.graph().get() == this, Errc::invalid_graph,
          "the tensors belong to two different graphs. A function that is differentiated has one "
          "of its own, unless an argument is recorded: pass it what it captures");
    return value;
  }
  check_reach(*device_, value);
  if (value.encoding()) {
    const Recording here{this};
    const SiteScope site{{"quantized weight", current_site().where}};
    return adopt(value.encoding()->decode(value.dtype(), value.layout()));
  }
  return append({.op = graph_constant,
                 .dtype = value.dtype(),
                 .shape = value.shape(),
                 .constant = value.buffer()->is_borrowed() ? owned_copy(value) : value});
}

std::vector<int> Program::count_uses() const {
  std::vector<int> uses(graph->size());
  for (const NodeId output : outputs) ++uses[output];
  for (NodeId id = graph->size() - 1; id >= 0; --id) {
    if ((*graph)[id].is_collective()) ++uses[id];
    if (uses[id] == 0) continue;
    for (const NodeId input : (*graph)[id].inputs) ++uses[input];
  }
  return uses;
}

Graph* Recording::graph_for(std::span<const Value> inputs) {
  if (Graph* graph = thread_context().graph) return graph;
  for (const Value& input : inputs)
    if (input.graph()) return input.graph().get();
  return nullptr;
}
}  // namespace onednnl::core
