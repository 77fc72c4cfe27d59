// What each value of a model depends on: constants, the shapes of the inputs, or their data.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
void follow_forwards(Facts& facts, const Block& block) {
  for (const Node& node : block.nodes) {
    bool from_data = false, from_host = false;
    for (const Block& inner : node.blocks) {
      for (const Port& input : inner.inputs)
        facts.from_data[input.slot] = facts.from_host[input.slot] = true;
      follow_forwards(facts, inner);
      for (const Port& output : inner.outputs) {
        from_data |= facts.from_data[output.slot];
        from_host |= facts.from_host[output.slot];
      }
    }
    const bool is_on_host = facts.is_on_host(node);
    bool is_constant = !is_on_host && node.blocks.empty();
    Extent bytes = 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Slot input = node.inputs[i];
      if (input == absent) continue;
      is_constant &= facts.is_constant[input];
      from_data |= facts.from_data[input] && !reads_only_the_type(node, i);
      bytes = std::min(bytes + facts.bytes[input], core::max_elements);
    }
    for (const Slot output : node.outputs) {
      if (output == absent) continue;
      facts.from_data[output] = from_data || is_on_host;
      facts.from_host[output] = from_host || is_on_host;
      if (!is_constant) continue;
      facts.is_constant[output] = true;
      facts.makers[output] = &node;
      facts.bytes[output] = bytes;
    }
  }
}

void follow_backwards(Facts& facts, const Block& block) {
  const auto mark = [&](Slot slot) {
    if (slot != absent && !facts.from_data[slot]) facts.decides_shapes[slot] = true;
  };
  for (std::size_t left = block.nodes.size(); left > 0; --left) {
    const Node& node = block.nodes[left - 1];
    for (const Block& inner : node.blocks) {
      for (std::size_t i = 0; i < std::min(inner.outputs.size(), node.outputs.size()); ++i)
        if (node.outputs[i] != absent && facts.decides_shapes[node.outputs[i]])
          mark(inner.outputs[i].slot);
      follow_backwards(facts, inner);
    }
    const bool decides = any_marked(node.outputs, facts.decides_shapes);
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      if (reads_data(node, i) || (decides && !reads_only_the_type(node, i))) mark(node.inputs[i]);
  }
}
}  // namespace

bool any_marked(const std::vector<Slot>& slots, const std::vector<bool>& marks) {
  return std::ranges::any_of(slots, [&](Slot slot) { return slot != absent && marks[slot]; });
}

bool reads_data(const Node& node, std::size_t operand) {
  return node.importer && operand < 32 && (node.importer->data_read >> operand & 1U) != 0;
}

bool reads_only_the_type(const Node& node, std::size_t operand) {
  return node.op == "Shape" || node.op == "Size" || node.op == "EyeLike" ||
         node.op == "SequenceLength" || (node.op == "CastLike" && operand == 1);
}

Facts::Facts(const Model& model, std::span<const Port> inputs)
    : is_constant(model.names.size()),
      makers(model.names.size()),
      bytes(model.names.size()),
      from_data(model.names.size()),
      decides_shapes(model.names.size()),
      from_host(model.names.size()) {
  for (const Port& input : inputs) from_data[input.slot] = true;
  for (std::size_t slot = 0; slot < model.constants.size(); ++slot) {
    const Value& constant = model.constants[slot];
    is_constant[slot] = constant.ok() && !from_data[slot];
    if (is_constant[slot]) bytes[slot] = constant.size() * core::size_of(constant.dtype());
  }
  follow_forwards(*this, model);
  follow_backwards(*this, model);
}

bool Facts::is_on_host(const Node& node) const {
  if (const Control* control = Control::of(node)) {
    if (control->host == Control::Host::always) return true;
    if (control->host == Control::Host::with_sequences && !node.inputs.empty() &&
        node.inputs[0] != absent && from_host[node.inputs[0]])
      return true;
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    if (node.inputs[i] != absent && from_data[node.inputs[i]] && reads_data(node, i)) return true;
  return std::ranges::any_of(node.blocks, [&](const Block& inner) {
    return std::ranges::any_of(inner.nodes, [&](const Node& each) { return is_on_host(each); });
  });
}
}  // namespace onednnl::importer
