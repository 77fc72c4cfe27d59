// How a convolution or a matrix product runs on the codes of its weight.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Dims;
using core::DType;
using core::Inputs;
using core::Node;
using ops::Encoded;
using ops::Layer;

/// An empty value if no kernel runs it.
Value apply_if_supported(const core::Op& op, std::vector<Value> slots, const core::Target& target) {
  const Node node = ops::infer(op, slots);
  return core::supports(node, slots, target) ? ops::emit(node, slots).first : Value{};
}

core::Op with_f32_result(core::Op op, Extent zero_point) {
  op.as<Layer>() = {zero_point, true};
  return op;
}

Value with_unit_axes(const Value& vector, int count) {
  return ops::reshape(vector, vector.shape() + Dims::filled(count, 1));
}

/// A layer of integers that quantises its own input, if a kernel runs that.
Value as_integer_layer(const Node& layer, std::vector<Value> slots, const Encoded& weight,
                       const core::Target& target) {
  using ops::IntegerLayer;
  constexpr Extent max_terms = 1 << 16;  // Any more could overflow a sum of s32.
  std::optional<core::Op> op = ops::in_integers(layer.op);
  if (!op || leaves_layers_to_onednn(target) || slots[Layer::x].size() == 0 ||
      weight.shape.without(0).product() > max_terms)
    return {};
  op->as<IntegerLayer>().gives = DType::f32;
  slots.resize(IntegerLayer::x_factor.index + 1);
  slots[IntegerLayer::x_zero.index] = ops::scalar(DType::u8, weight.zero_point);
  slots[IntegerLayer::x_factor.index] = ops::reciprocal(weight.step);
  return apply_if_supported(*op, std::move(slots), target);
}

Value layer_in_int8(const Node& layer, const Inputs& in, const Encoded& weight,
                    const core::Target& target) {
  const int channels = ops::checked_axis(layer.op->layer->channels, in[Layer::x].rank());
  if (in[Layer::x].shape()[channels] != weight.step.size()) return {};
  const auto scaled = [&](const Value& vector) {
    return in.has(Layer::scale) ? ops::multiply(vector, in[Layer::scale]) : vector;
  };
  const Value offset = scaled(weight.offset);
  std::vector<Value> slots{in[Layer::x], oriented_for(layer, weight.codes),
                           in.has(Layer::bias) ? ops::add(in[Layer::bias], offset) : offset,
                           scaled(weight.scale)};
  if (Value result = as_integer_layer(layer, slots, weight, target); result.ok()) return result;

  core::Op op = with_f32_result(layer.op, weight.zero_point);
  // What the layer does not read needs no codes.
  const Value x = op->without_skipped ? op->without_skipped(op, in[Layer::x]) : in[Layer::x];
  const Value step = with_unit_axes(weight.step, x.rank() - 1 - channels);
  Value levels = ops::round(ops::multiply(x, ops::reciprocal(step)));
  if (weight.zero_point != 0) levels = ops::add(levels, weight.zero_point);
  slots[Layer::x] = ops::cast(levels, DType::u8);
  return apply_if_supported(op, std::move(slots), target);
}

/// Only where the CPU computes in bf16, and there are rows enough for that to pay. The sums stay
/// f32.
Value product_in_bf16(const Node& layer, const Inputs& in, const Encoded& weight,
                      const core::Target& target) {
  if (layer.shape.product() < 32 * layer.shape[-1]) return {};
  const Value sums = apply_if_supported(
      with_f32_result(layer.op, 0),
      {ops::cast(in[Layer::x], DType::bf16), oriented_for(layer, weight.codes)}, target);
  return sums.ok() && in.has(Layer::bias) ? ops::add(sums, in[Layer::bias]) : sums;
}

/// Only where the CPU computes in bf16. oneDNN gives no f32 result here, and takes no scale.
Value conv_in_bf16(const Node& layer, const Inputs& in, const Encoded& weight,
                   const core::Target& target) {
  const Value x = in_bf16(in[Layer::x]);
  const Value bias = in.has(Layer::bias) ? in_bf16(in[Layer::bias]) : Value{};
  Value filters = weight.codes;
  if (in.has(Layer::scale)) {
    const Value scale = with_unit_axes(in[Layer::scale], filters.rank() - 1);
    filters = ops::cast(ops::multiply(in[Layer::weight], scale), DType::bf16);
  }
  const Value result = apply_if_supported(layer.op, {x, filters, bias}, target);
  return result.ok() ? ops::cast(result, DType::f32) : result;
}
}  // namespace

bool is_matrix_product(const Node& node) {
  return node.op->layer && node.op->layer->channels == -1;
}

Value oriented_for(const Node& layer, const Value& weight) {
  return ops::swap_axes(weight, 0, layer.op->layer->outputs);
}

Value layer_on_codes(const Node& layer, std::span<const Value> inputs, const Encoded& weight,
                     const core::Target& target) {
  std::vector<Value> in_f32;
  for (const Value& input : inputs) in_f32.push_back(ops::cast(input, DType::f32));
  const Inputs in{layer.given, in_f32};
  if (weight.format->quantizes_input) return layer_in_int8(layer, in, weight, target);
  const bool is_bf16 = weight.format->precision == Precision::bf16;
  if (!is_matrix_product(layer)) return is_bf16 ? conv_in_bf16(layer, in, weight, target) : Value{};
  const Value result = is_bf16 ? product_in_bf16(layer, in, weight, target) : Value{};
  return result.ok() ? result : ops::coded_matmul(in[Layer::x], weight, in[Layer::bias]);
}

Value before_cast(const Value& value) {
  const Node& node = (*value.graph())[value.node()];
  const bool casts = node.op->is_elementwise &&
                     ops::Elementwise::of(node.op).algebra.kind == ops::Algebra::conversion;
  return casts ? Value{value.graph(), node.inputs[0]} : Value{};
}

Value in_bf16(const Value& value) {
  const Value source = before_cast(value);
  return source.ok() && source.dtype() == DType::bf16 ? source : ops::cast(value, DType::bf16);
}
}  // namespace onednnl::passes
