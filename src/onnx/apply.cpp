// Records a model node by node. Shapes are concrete then, so arithmetic on them runs at once.
module;
#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// Ops on weights are recorded, not run: what folding makes of them is shared between plans.
bool runs_at_once(const Model& model, const Node& node, const Values& operands) {
  constexpr Extent tiny = 32;
  const auto decides = [&](Slot slot) { return slot != absent && model.decides_shapes[slot]; };
  const auto is_tiny = [](const Value& x) { return !x.ok() || (!x.graph() && x.size() <= tiny); };
  return std::any_of(node.outputs.begin(), node.outputs.end(), decides) ||
         std::all_of(operands.begin(), operands.end(), is_tiny);
}

void apply_node(const Model& model, const Node& node, Values& values) {
  if (node.guard != absent && (!values[node.guard].ok() || integer_in(values[node.guard]) == 0))
    return;
  Values operands;
  for (const Slot input : node.inputs)
    operands.push_back(input == absent ? Value{} : values[input]);
  std::optional<core::Recording> eager;
  if (runs_at_once(model, node, operands)) eager.emplace(nullptr);
  const Use use{node, operands};
  const Values results =
      node.importer->one ? Values{node.importer->one(use)} : node.importer->several(use);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    check(i < results.size() && results[i].ok(), Errc::unimplemented,
          "its output {} is not supported", i);
    values[node.outputs[i]] = recognised(results[i]);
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
  for (const auto table :
       {elementwise_importers, indexing_importers, norm_importers, product_importers,
        quantized_importers, recurrent_importers, reduction_importers, resize_importers,
        shaping_importers, spatial_importers, transformer_importers})
    for (const Importer& importer : table())
      if (importer.op == op) return &importer;
  return nullptr;
}

Values apply(const Model& model, std::span<const Value> inputs, const core::Where& where) {
  Values values = model.constants;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const Value& input = values[port.slot] = inputs[i];
    const bool typed = port.dtype.value_or(input.dtype()) == input.dtype();
    if (!typed || !core::rules::same(port.extents.value_or(input.shape()), input.shape()))
      fail(typed ? Errc::invalid_shape : Errc::invalid_data_type,
           "the input \"{}\" is {}, and the model takes {}", printable(port.name), input,
           describe(port));
  }
  for (const Node& node : model.nodes) {
    if (auto error = core::attempt({node.label, where}, [&] { apply_node(model, node, values); })) {
      error->message += broken_symbol(model, inputs);
      core::raise(*error);
    }
  }
  Values outputs;
  for (const Port& port : model.outputs) {
    const Value& output = outputs.emplace_back(values[port.slot]);
    // Not the extents, which exporters often take from their example.
    check(port.dtype.value_or(output.dtype()) == output.dtype() &&
              port.extents.value_or(output.shape()).rank() == output.rank(),
          Errc::invalid_file, "the output \"{}\" is {}, and the model declares {}",
          printable(port.name), output, describe(port));
  }
  return outputs;
}
}  // namespace onednnl::importer
