// Moves convolutions and products with constant weights to a lower precision.
module;
#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Dims;
using core::DType;
using core::Node;
using core::NodeId;
using ops::Encoded;

/// A copy, for recording more nodes moves those of the graph.
Node node_of(const Value& value) { return (*value.graph())[value.node()]; }

std::vector<Value> inputs_of(const Value& value) {
  std::vector<Value> inputs;
  for (const NodeId input : node_of(value).inputs) inputs.emplace_back(value.graph(), input);
  return inputs;
}

/// The `decode` that a weight of another floating dtype was cast from, or else the weight.
Value before_casts(const Value& weight) {
  Value source = weight;
  while (node_of(source).op.is<ops::Cast>() && core::is_floating(source.dtype()))
    source = inputs_of(source)[0];
  return node_of(source).op.is<ops::Decode>() && core::is_floating(weight.dtype()) ? source
                                                                                   : weight;
}

/// The codes that a weight was decoded from, or else new ones, unless it is to stay as it is.
std::optional<Encoded> encoding_of(const Value& weight, const ops::PrecisionOptions& options) {
  const Value decoded = before_casts(weight);
  const Node node = node_of(decoded);
  if (node.op.is<ops::Decode>()) return ops::encoded_in(node, inputs_of(decoded));
  const Precision precision = ops::precision_for(node.shape, options.precision);
  if (precision == Precision::f32) return std::nullopt;
  if (precision != Precision::static_int8) return ops::encode(weight, precision, nullptr);
  // Calibration knows a weight by its data, so views of one are applied to that.
  const std::vector<Value> source = node.is_view() ? inputs_of(weight) : std::vector{weight};
  Value data = node_of(source[0]).constant;
  if (!data.ok()) return std::nullopt;
  if (const core::Recording eager{nullptr}; node.is_view()) data = ops::apply(node.op, {data});
  const auto range = options.ranges->find(core::digest_of(data));
  if (range == options.ranges->end()) return std::nullopt;
  return ops::encode(weight, precision, &range->second);
}

Value as_operand(const Node& node, const Value& weight) {
  return node.op.is<ops::Matmul>() ? ops::swap_axes(weight, 0, 1) : weight;
}

std::optional<Value> if_supported(const core::Op& op, std::vector<Value> slots,
                                  const core::Target& target) {
  const Node node = ops::infer(op, slots);
  if (!core::supports(node, slots, target)) return std::nullopt;
  return ops::emit(node, slots).first;
}

std::optional<Value> in_int8(const Node& node, std::span<const Value> inputs, const Encoded& weight,
                             const core::Target& target) {
  const int after_channels = node.op.is<ops::Conv>() ? node.shape.rank() - 2 : 0;
  if (inputs[0].shape()[-1 - after_channels] != weight.step.size()) return std::nullopt;
  const Value step =
      ops::reshape(weight.step, weight.step.shape() + Dims::filled(after_channels, 1));
  Value levels = ops::round(ops::multiply(inputs[0], ops::reciprocal(step)));
  if (weight.zero_point != 0) levels = ops::add(levels, weight.zero_point);
  const auto folded = [&](const Value& x) {
    return node.has(ops::Layer::scale) ? ops::multiply(x, inputs[3]) : x;
  };
  const Value offset = folded(weight.offset);
  const std::vector<Value> operands{
      ops::cast(levels, DType::u8), as_operand(node, weight.codes),
      node.has(ops::Layer::bias) ? ops::add(inputs[2], offset) : offset, folded(weight.scale)};
  core::Op op = node.op;
  op.as<ops::Layer>() = {weight.zero_point, true};
  return if_supported(op, operands, target);
}

/// Only where the CPU computes in bf16, and there are rows enough for that to pay. The sums stay
/// f32.
std::optional<Value> product_in_bf16(const Node& node, std::span<const Value> inputs,
                                     const Encoded& weight, const core::Target& target) {
  if (node.shape.product() < 32 * node.shape[-1]) return std::nullopt;
  const std::vector<Value> operands{ops::cast(inputs[0], DType::bf16),
                                    as_operand(node, weight.codes)};
  const std::optional<Value> sums = if_supported(ops::Matmul{{0, true}}, operands, target);
  return sums && node.has(ops::Layer::bias) ? ops::add(*sums, inputs[2]) : sums;
}

/// The bf16 value that one was widened from, if there is one.
std::optional<Value> source_in_bf16(const Value& value) {
  if (!node_of(value).op.is<ops::Cast>()) return std::nullopt;
  const Value source = inputs_of(value)[0];
  return source.dtype() == DType::bf16 ? std::optional{source} : std::nullopt;
}

Node narrowed(Node node) {
  node.dtype = DType::bf16;
  return node;
}

std::vector<Value> narrowed(std::span<const Value> values) {
  std::vector<Value> narrow;
  for (const Value& value : values) {
    const std::optional<Value> source = source_in_bf16(value);
    narrow.push_back(source ? *source : ops::cast(value, DType::bf16));
  }
  return narrow;
}

/// Computes in bf16, and gives the result as f32.
Value through_bf16(const Node& node, std::span<const Value> operands) {
  return ops::cast(ops::emit(narrowed(node), operands).first, DType::f32);
}

/// Only where the CPU computes in bf16. oneDNN gives no f32 result here.
std::optional<Value> conv_in_bf16(const Node& node, std::span<const Value> inputs,
                                  const Encoded& weight, const core::Target& target) {
  std::vector<Value> operands = narrowed(inputs.first(std::min<std::size_t>(inputs.size(), 3)));
  operands[1] = weight.codes;
  if (node.has(ops::Layer::scale)) {
    const Value scale =
        ops::reshape(inputs[3], inputs[3].shape() + Dims::filled(node.shape.rank() - 1, 1));
    operands[1] = ops::cast(ops::multiply(inputs[1], scale), DType::bf16);
  }
  const std::optional<Value> result = if_supported(node.op, operands, target);
  return result ? ops::cast(*result, DType::f32) : result;
}

/// Whether an op should stay in the bf16 of the convolution before it, so that the two fuse.
bool follows_conv(const core::Graph& graph, const Node& node, const std::vector<bool>& in_bf16) {
  const bool activates = node.op.is(ops::relu) || node.op.is<ops::LeakyRelu>() ||
                         node.op.is<ops::Clamp>() || node.op.is(ops::silu) ||
                         node.op.is(ops::hardswish);
  if (!activates && !node.op.is(ops::add)) return false;
  bool follows = false;
  for (const NodeId input : node.inputs) {
    const Node& before = graph[input];
    if (before.shape != node.shape) return false;
    follows |=
        in_bf16[input] && (before.op.is<ops::Conv>() || (activates && before.op.is(ops::add)));
  }
  return follows;
}

/// Rows are looked up in their codes, so that the table is never decoded whole.
std::optional<Value> rows_from_codes(const Node& node, std::span<const Value> inputs) {
  const Value decoded = before_casts(inputs[0]);
  Node table = node_of(decoded);
  if (node.op.as<ops::Take>().axis != 0 || !table.op.is<ops::Decode>() ||
      table.has(ops::Decode::scale))
    return std::nullopt;
  table.op.as<ops::Decode>().shape = node.shape;
  return ops::apply(table.op, {ops::take(inputs_of(decoded)[0], 0, inputs[1])});
}

/// The node and its inputs are f32. So is the result.
std::optional<Value> on_codes(const Node& node, std::span<const Value> inputs,
                              const Encoded& encoded, const core::Target& target) {
  const bool product = node.op.is<ops::Matmul>();
  if (encoded.precision == Precision::static_int8) return in_int8(node, inputs, encoded, target);
  if (encoded.precision == Precision::bf16)
    if (auto value = (product ? product_in_bf16 : conv_in_bf16)(node, inputs, encoded, target))
      return value;
  if (!product) return std::nullopt;

  std::vector<Value> operands{inputs.begin(), inputs.end()};
  operands[1] = encoded.codes;
  return ops::apply(ops::CodedMatmul{{}, ops::bits_of(encoded.precision)}, operands);
}

/// Whether the node multiplies by something that could be a weight, and a large one.
bool has_sizeable_weight(const core::Graph& graph, const Node& node) {
  if (node.op.is<ops::Recurrent>()) return ops::is_sizeable(graph[node.inputs[3]].shape);
  if (node.op.is<ops::Conv>() || node.op.is<ops::ConvTranspose>())
    return ops::is_sizeable(graph[node.inputs[1]].shape);
  if (!node.op.is<ops::Matmul>()) return false;
  const Node &left = graph[node.inputs[0]], &right = graph[node.inputs[1]];
  return ops::is_sizeable({1, left.shape[-1]}) &&
         (!left.variable || !right.variable || right.shape.rank() == 2);
}

/// The result has any floating dtype. `applies` is set if the weight has the precision asked for.
std::optional<Value> lowered(const Node& node, std::span<const Value> inputs,
                             const ops::PrecisionOptions& options, const core::Target& target,
                             bool& applies) {
  if (!node.variable || !core::is_floating(node.dtype)) return std::nullopt;
  if (node.op.is<ops::Take>()) return rows_from_codes(node, inputs);
  const bool multiplies = node.op.is<ops::Matmul>() || node.op.is<ops::Conv>() ||
                          node.op.is<ops::ConvTranspose>() || node.op.is<ops::ConvWeightGradient>();
  if (!multiplies) return std::nullopt;
  const bool product = node.op.is<ops::Matmul>() && inputs[1].rank() == 2;
  const bool fixed = !node_of(inputs[1]).variable;
  if (options.precision == Precision::bf16 && (node.dtype == DType::bf16 || !fixed)) {
    applies = true;
    // The weights are being trained. They stay as they are, and each use rounds them anew.
    if (node.dtype != DType::bf16) return through_bf16(node, narrowed(inputs));
    return std::nullopt;
  }
  if ((!product && !node.op.is<ops::Conv>()) || !fixed) return std::nullopt;
  const Value weight = !product ? inputs[1]
                       : node_of(inputs[1]).op.is<ops::Transpose>()
                           ? inputs_of(inputs[1])[0]
                           : ops::swap_axes(inputs[1], 0, 1);
  const std::optional<Encoded> encoded = encoding_of(weight, options);
  if (!encoded) return std::nullopt;
  applies |= encoded->precision == ops::precision_for(weight.shape(), options.precision);

  Node in_f32 = node;
  in_f32.dtype = DType::f32;
  std::vector<Value> operands;
  for (const Value& input : inputs) operands.push_back(ops::cast(input, DType::f32));
  return on_codes(in_f32, operands, *encoded, target);
}
}  // namespace

Program lower_precision(const Program& program, const ops::PrecisionOptions& options,
                        const core::Target& target) {
  const core::Graph& graph = *program.graph;
  bool wanted = options.precision != Precision::f32, changed = false;
  bool applies = options.precision == Precision::f32, passes_over = false;
  for (NodeId id = 0; id < graph.size(); ++id) wanted |= graph[id].op.is<ops::Decode>();
  if (!wanted) return program;
  std::vector<bool> in_bf16(graph.size());
  const Program next = rewrite(program, [&](NodeId id, std::span<const Value> inputs) -> Outputs {
    const Node& node = graph[id];
    in_bf16[id] = follows_conv(graph, node, in_bf16);
    if (in_bf16[id]) return through_bf16(node, narrowed(inputs));
    const std::optional<Value> value = lowered(node, inputs, options, target, applies);
    changed |= value.has_value();
    passes_over |=
        node.variable && core::is_floating(node.dtype) && has_sizeable_weight(graph, node);
    in_bf16[id] = value && node.op.is<ops::Conv>() && node.dtype == DType::f32 &&
                  !graph[node.inputs[1]].variable && source_in_bf16(*value).has_value();
    return value ? Outputs{ops::cast(*value, node.dtype)} : same(node, inputs);
  });
  core::check(changed || options.precision != Precision::static_int8, Errc::invalid_arguments,
              "the calibration has seen none of this function's weights");
  if (passes_over && !applies && options.precision != Precision::static_int8)
    ops::refuse_idle(options.precision);
  return next;
}
}  // namespace onednnl::passes
