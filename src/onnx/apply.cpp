// Applies a node to the values of a frame. Shapes are concrete then, so arithmetic on them runs at
// once, also while a segment is recorded.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
bool is_narrow(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// These compute nothing, and so a table of f16 is not copied as f32 for them.
bool takes_narrow(const Node& node) {
  return node.op == "Gather" || node.op == "Shape" || node.op == "Size";
}

/// The operand whose declared type an output has, or -1.
int type_source(const Node& node, std::size_t output, const Use& use) {
  if (!node.typed_like.empty())
    return output < node.typed_like.size() ? node.typed_like[output] : -1;
  for (int i = 0; i < std::ssize(node.inputs); ++i)
    if (use.optional(i) && core::is_floating(use.declared_type(i))) return i;
  return -1;
}
}  // namespace

bool is_tiny(const Value& x) { return !x.ok() || (!x.graph() && x.size() <= 32); }

Operand as_given(const Value& value) { return {value, value.ok() ? value.dtype() : DType::f32}; }

Value widened(const Value& x) {
  if (!x.ok() || !is_narrow(x.dtype())) return x;
  std::optional<core::Recording> eager;
  if (is_tiny(x)) eager.emplace(nullptr);
  return ops::cast(x, DType::f32);
}

const Value& tensor_in(const Operand& operand) {
  check(operand.value.ok(), Errc::invalid_data_type, "it needs a tensor, and has {}",
        operand.items ? "a sequence" : "an optional that holds nothing");
  return operand.value;
}

const Importer* importer_for(std::string_view op) {
  for (const auto table : {control_importers, sequence_importers})
    for (const Control& control : table())
      if (control.op == op) return &control;
  for (const auto table :
       {elementwise_importers, indexing_importers, norm_importers, product_importers,
        quantized_importers, random_importers, recurrent_importers, reduction_importers,
        resize_importers, shaping_importers, spatial_importers, transformer_importers,
        signal_importers, vision_importers, rare_importers, microsoft_attention_importers,
        microsoft_fused_importers, microsoft_quantized_importers})
    for (const Importer& importer : table())
      if (importer.op == op) return &importer;
  return nullptr;
}

Value as_op(std::string_view op, In n) {
  const Importer* importer = importer_for(op);
  check(importer != nullptr, Errc::unimplemented, "{} is not supported", op);
  return importer->one ? importer->one(n) : importer->several(n)[0];
}

Value as_op(std::string_view op, const Values& operands) {
  std::vector<DType> types;
  for (const Value& operand : operands) types.push_back(as_given(operand).declared);
  return as_op(op, Use{{.version = std::numeric_limits<int>::max()}, operands, types});
}

Operand Frame::get(Slot slot) {
  if (const auto found = operands_.find(slot); found != operands_.end()) return found->second;
  if (!run.facts.makers[slot]) return as_given(run.model.constants[slot]);
  make_constant(slot);
  return operands_.at(slot);
}

void Frame::set(Slot slot, Operand operand) {
  if (slot != absent) operands_.insert_or_assign(slot, std::move(operand));
}

// No recursion, for a chain may be very long.
void Frame::make_constant(Slot slot) {
  std::vector<Slot> wanted{slot};
  while (!wanted.empty()) {
    const std::size_t count = wanted.size();
    const Node& node = *run.facts.makers[wanted.back()];
    if (!operands_.contains(wanted.back())) {
      for_each_operand(node, [&](Slot input) {
        if (run.facts.makers[input] && !operands_.contains(input)) wanted.push_back(input);
      });
      if (wanted.size() > count) continue;
      apply(node);
    }
    wanted.pop_back();
  }
}

void Frame::apply(const Node& node) {
  apply(node, [&](const Block& block) {
    for (const Node& each : block.nodes)
      if (!any_marked(each.outputs, run.facts.is_constant)) apply(each);
  });
}

void Frame::apply(const Node& node, BlockRunner run_block) {
  const core::SiteScope site{{node.label, run.options.where}};
  if (const Control* control = Control::of(node))
    control->run({node, *this, run_block});
  else
    apply_to_tensors(node);
}

void Frame::apply_to_tensors(const Node& node) {
  Values operands;
  std::vector<DType> types;
  operands.reserve(node.inputs.size());
  types.reserve(node.inputs.size());
  for (const Slot input : node.inputs) {
    Operand operand = input == absent ? Operand{} : get(input);
    if (input != absent) tensor_in(operand);
    operands.push_back(std::move(operand.value));
    types.push_back(operand.declared);
  }
  // Ops on weights are recorded, not run: what folding makes of them is shared between plans.
  std::optional<core::Recording> eager;
  if (any_marked(node.outputs, run.facts.decides_shapes) || std::ranges::all_of(operands, is_tiny))
    eager.emplace(nullptr);
  if (std::ranges::any_of(types, is_narrow) && !takes_narrow(node))
    for (Value& operand : operands) operand = widened(operand);
  const Use use{node, operands, types};
  const Values results =
      node.importer->one ? Values{node.importer->one(use)} : node.importer->several(use);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    check(i < results.size() && results[i].ok(), Errc::unimplemented,
          "its output {} is not supported", i);
    Operand result = as_given(results[i]);
    if (const int like = type_source(node, i, use);
        like >= 0 && result.declared == DType::f32 && is_narrow(types[like]))
      result.declared = types[like];
    set(node.outputs[i], std::move(result));
  }
}

Operand Flow::operator[](std::size_t input) const {
  check(has(input), Errc::invalid_file, "its input {} is missing", input);
  return frame.get(node.inputs[input]);
}

Value Flow::tensor(std::size_t input) const { return tensor_in((*this)[input]); }

std::vector<Operand> Flow::call(const Block& block, std::vector<Operand> inputs) const {
  check(inputs.size() == block.inputs.size(), Errc::invalid_file,
        "it has {} values for a subgraph of {} inputs", inputs.size(), block.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    frame.set(block.inputs[i].slot, std::move(inputs[i]));
  run_block(block);
  inputs.clear();
  for (const Port& output : block.outputs) inputs.push_back(frame.get(output.slot));
  return inputs;
}

void Flow::give(std::size_t output, Operand operand) const {
  if (output < node.outputs.size()) frame.set(node.outputs[output], std::move(operand));
}
}  // namespace onednnl::importer
