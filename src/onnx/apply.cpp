// Records a model node by node. Shapes are concrete then, so arithmetic on them runs at once.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// `If` passes values on as they are, so `apply_node` does its work.
constexpr Importer choice{"If", static_cast<Value (*)(In)>(nullptr), reads<0, 1>};

bool is_tiny(const Value& x) { return !x.ok() || (!x.graph() && x.size() <= 32); }

/// Ops on weights are recorded, not run: what folding makes of them is shared between plans.
bool runs_at_once(const Model& model, const Node& node, const Values& operands) {
  const auto decides = [&](Slot slot) { return slot != absent && model.decides_shapes[slot]; };
  return std::any_of(node.outputs.begin(), node.outputs.end(), decides) ||
         std::all_of(operands.begin(), operands.end(), is_tiny);
}

/// A value of the model. As in ONNX Runtime, one of f16 or bf16 is rounded only by a cast or as an
/// output, so it may be held as f32.
struct Operand {
  Value value = {};
  DType declared = DType::f32;
};

Operand as_given(const Value& value) { return {value, value.ok() ? value.dtype() : DType::f32}; }

bool is_narrow(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// These compute nothing, and so a table of f16 is not copied as f32 for them.
bool takes_narrow(const Node& node) {
  return node.op == "Gather" || node.op == "Identity" || node.op == "Shape" || node.op == "Size";
}

Value widened(const Value& x) {
  if (!x.ok() || !is_narrow(x.dtype())) return x;
  std::optional<core::Recording> eager;
  if (is_tiny(x)) eager.emplace(nullptr);
  return ops::cast(x, DType::f32);
}

/// TorchScript writes `squeeze` as a choice by an extent. proto.cpp has laid out the operands.
void choose_branch(const Node& node, std::vector<Operand>& slots) {
  const std::size_t count = node.outputs.size();
  const std::size_t first = integer_in(slots[node.inputs[0]].value) != 0 ? 2 : 2 + count;
  for (std::size_t i = 0; i < count; ++i)
    if (node.outputs[i] != absent) slots[node.outputs[i]] = slots[node.inputs[first + i]];
}

void apply_node(const Model& model, const Node& node, std::vector<Operand>& slots) {
  if (node.guard != absent &&
      (!slots[node.guard].value.ok() || integer_in(slots[node.guard].value) == 0))
    return;
  if (node.importer == &choice) return choose_branch(node, slots);
  Values operands;
  std::vector<DType> types;
  for (const Slot input : node.inputs) {
    const Operand operand = input == absent ? Operand{} : slots[input];
    operands.push_back(operand.value);
    types.push_back(operand.declared);
  }
  std::optional<core::Recording> eager;
  if (runs_at_once(model, node, operands)) eager.emplace(nullptr);
  if (!takes_narrow(node))
    for (Value& operand : operands) operand = widened(operand);
  const Use use{node, operands, types};
  const Values results =
      node.importer->one ? Values{node.importer->one(use)} : node.importer->several(use);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    check(i < results.size() && results[i].ok(), Errc::unimplemented,
          "its output {} is not supported", i);
    Operand& result = slots[node.outputs[i]] = as_given(results[i]);
    int like = i < node.typed_like.size() ? node.typed_like[i] : -1;
    for (int j = 0; node.typed_like.empty() && like < 0 && j < std::ssize(types); ++j)
      if (operands[j].ok() && core::is_floating(types[j])) like = j;
    if (like >= 0 && result.declared == DType::f32 && is_narrow(types[like]))
      result.declared = types[like];
  }
}

/// Exporters reuse a name for axes that are free to differ, so this only explains a failure.
std::string broken_symbol(const Model& model, std::span<const Value> inputs) {
  std::map<std::string_view, std::pair<const Port*, Extent>> seen;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    for (int axis = 0; axis < std::ssize(port.symbols); ++axis) {
      const Extent extent = inputs[i].shape()[axis];
      const auto [other, before] =
          seen.try_emplace(port.symbols[axis], &port, extent).first->second;
      if (before != extent && !port.symbols[axis].empty())
        return text(R"(; "{}" is {} in the input "{}" and {} in "{}")",
                    printable(port.symbols[axis]), before, printable(other->name), extent,
                    printable(port.name));
    }
  }
  return {};
}
}  // namespace

const Importer* importer_for(std::string_view op) {
  if (op == choice.op) return &choice;
  for (const auto table :
       {elementwise_importers, indexing_importers, norm_importers, product_importers,
        quantized_importers, recurrent_importers, reduction_importers, resize_importers,
        shaping_importers, spatial_importers, transformer_importers, signal_importers,
        vision_importers, rare_importers, microsoft_attention_importers, microsoft_fused_importers,
        microsoft_quantized_importers})
    for (const Importer& importer : table())
      if (importer.op == op) return &importer;
  return nullptr;
}

Values apply(const Model& model, std::span<const Value> inputs, const core::Where& where) {
  std::vector<Operand> slots;
  for (const Value& constant : model.constants) slots.push_back(as_given(constant));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const Value& input = inputs[i];
    slots[port.slot] = as_given(input);
    const bool typed = port.dtype.value_or(input.dtype()) == input.dtype();
    if (!typed || !core::rules::same(port.extents.value_or(input.shape()), input.shape()))
      fail(typed ? Errc::invalid_shape : Errc::invalid_data_type,
           "the input \"{}\" is {}, and the model takes {}", printable(port.name), input,
           describe(port));
  }
  for (const Node& node : model.nodes) {
    if (auto error = core::attempt({node.label, where}, [&] { apply_node(model, node, slots); })) {
      error->message += broken_symbol(model, inputs);
      core::raise(*error);
    }
  }
  Values outputs;
  for (const Port& port : model.outputs) {
    const Value& output =
        outputs.emplace_back(ops::cast(slots[port.slot].value, slots[port.slot].declared));
    // Not the extents, which exporters often take from their example.
    check(port.dtype.value_or(output.dtype()) == output.dtype() &&
              port.extents.value_or(output.shape()).rank() == output.rank(),
          Errc::invalid_file, "the output \"{}\" is {}, and the model declares {}",
          printable(port.name), output, describe(port));
  }
  return outputs;
}
}  // namespace onednnl::importer
