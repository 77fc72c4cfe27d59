// Finds convolutions and products of dequantised operands, and makes layers of integers of them. If
// no kernel runs those, their weight becomes one of static int8, with the input's own step and zero
// point, so the precision pass recovers exactly the same codes.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
std::optional<Dequantized> as_dequantized(NodeCursor x) {
  if (x.algebra() != ops::plain_product || x[0].algebra() != ops::plain_difference ||
      x[0][0].algebra().kind != Algebra::conversion)
    return std::nullopt;
  const Dequantized parts{x[0][0][0], x[0][1], x[1]};
  if ((!parts.is_signed() && parts.codes.node().dtype != DType::u8) ||
      parts.codes.shape() != x.shape() || parts.zero_point.is_variable() ||
      parts.scale.is_variable())
    return std::nullopt;
  return parts;
}

bool is_rounding(NodeCursor y) {
  static const auto& rounded =
      *new Formula{[](const Formula::Wildcards& w) { return ops::round(w.x); }};
  return rounded.match(y).has_value();
}

namespace {
bool is_whole_number(double number) { return number == std::floor(number); }

/// Whether all elements of a constant are from `low` to `high`.
bool lies_within(NodeCursor constant, double low, double high) {
  const core::Recording eager{nullptr};
  const Value data = ops::cast(constant.data(), DType::f32);
  return number_in(ops::reduce(ops::Reducer::min, data, {}, false)) >= low &&
         number_in(ops::reduce(ops::Reducer::max, data, {}, false)) <= high;
}

/// Products of two such scales, and of a sum of s32, neither overflow nor vanish in f32.
bool is_ordinary_scale(NodeCursor scale) { return lies_within(scale, 1e-14, 1e14); }

/// Whether a weight's codes are symmetric, and the target multiplies them exactly.
bool has_exact_products(const Dequantized& weight, const core::Target& target) {
  const double centre = weight.is_signed() ? 0 : 128;
  return lies_within(weight.zero_point, centre, centre) &&
         (target.device->provider().sums_int8_exactly() ||
          lies_within(weight.codes, centre - 64, centre + 64));
}

bool are_equal(const Value& a, const Value& b) {
  return number_in(ops::all(ops::equal(a, b), {}, false)) != 0;
}

/// Whether a constant holds only numbers that the codes' dtype has.
bool holds_codes(NodeCursor constant, DType dtype) {
  const core::Recording eager{nullptr};
  const Value data = constant.data();
  return are_equal(ops::cast(ops::cast(data, dtype), DType::f32), data);
}

/// A layer of dequantised operands, the input with one step and one zero point.
struct QuantizedLayer {
  NodeCursor y;
  Dequantized input, weight;
  double step, zero_point;  ///< Of the input as u8.
  bool reads_codes;         ///< No op lies between the input's dequantisation and the layer.
  int outputs_axis;         ///< Of the weight's codes.

  Extent outputs() const { return weight.codes.shape()[outputs_axis]; }
  Dims per_output() const {
    return Dims::filled(weight.codes.shape().rank(), 1).with(outputs_axis, outputs());
  }
  Value vector_of(NodeCursor numbers) const {
    return ops::reshape(ops::broadcast_to(numbers.value(), per_output()), {outputs()});
  }
  /// Whether the bias is a whole number of the sums' steps, as quantisers make it, and s32 has
  /// room.
  bool has_whole_bias() const;

  /// Each of these gives an empty value if the target cannot run it exactly.
  Value in_integers(const core::Target& target) const;
  Value in_static_int8(const core::Target& target) const;
};

bool QuantizedLayer::has_whole_bias() const {
  const int bias = y.node().position(ops::Layer::bias);
  if (bias < 0 || y[bias].is_variable()) return false;
  const core::Recording eager{nullptr};
  const Value numbers = y[bias].data(), unit = ops::reshape(weight.scale.data(), {-1}) * step;
  const Extent terms = weight.codes.shape().product() / outputs();
  const auto room = static_cast<double>((Extent{1} << 31) - 1024 - terms * 255 * 255);
  return are_equal(ops::clamp(ops::round(numbers / unit), -room, room) * unit, numbers);
}

Value QuantizedLayer::in_integers(const core::Target& target) const {
  using Layer = ops::IntegerLayer;
  std::optional<core::Op> op = ops::in_integers(y.node().op);
  const DType dtype = weight.codes.node().dtype;
  constexpr Extent max_terms = 1 << 15;  // With zero points, any more could overflow.
  if (!op || weight.codes.shape().product() > max_terms * outputs() ||
      !core::rules::broadcast_to(weight.zero_point.shape(), per_output()) ||
      !holds_codes(weight.zero_point, dtype))
    return {};
  op->as<Layer>().gives = DType::f32;
  const bool is_signed = reads_codes && input.is_signed();
  std::vector<Value> slots = y.slots(Layer::offset);
  slots[Layer::x] = reads_codes ? input.codes.value()
                                : ops::quantize(slots[Layer::x], DType::u8, step, zero_point);
  slots[Layer::weight] = ops::swap_axes(weight.codes.value(), outputs_axis, (*op)->layer->outputs);
  slots[Layer::scale.index] = vector_of(weight.scale) * step;
  if (has_whole_bias()) {
    const Value bias = std::exchange(slots[Layer::bias.index], {});
    slots[Layer::offset.index] =
        ops::cast(ops::round(bias / slots[Layer::scale.index]), DType::s32);
  }
  slots[Layer::x_zero.index] = ops::scalar(is_signed ? DType::s8 : DType::u8,
                                           static_cast<int>(zero_point) - (is_signed ? 128 : 0));
  slots[Layer::weight_zero.index] = ops::cast(vector_of(weight.zero_point), dtype);
  const core::Node node = ops::infer(*op, slots);
  return core::supports(node, slots, target) ? ops::emit(node, slots).first : Value{};
}

Value QuantizedLayer::in_static_int8(const core::Target& target) const {
  using ops::Layer;
  if (!has_exact_products(weight, target)) return {};
  const auto filled = [](Extent count, double number) {
    return ops::broadcast_to(ops::scalar(DType::f32, number), {count});
  };
  Value codes = weight.codes.value();
  if (!weight.is_signed()) codes = ops::cast(ops::cast(codes, DType::f32) - 128, DType::s8);
  codes = ops::swap_axes(codes, 0, outputs_axis);
  const Value decoded =
      ops::decode({.format = ops::WeightFormat::of(Precision::static_int8).value(),
                   .shape = codes.shape(),
                   .codes = codes,
                   .scale = vector_of(weight.scale) * step,
                   .step = filled(y[Layer::x].shape()[y.def().layer->channels], step),
                   .offset = filled(outputs(), 0),
                   .zero_point = static_cast<Extent>(zero_point)});
  std::vector<Value> slots = y.slots({0});
  slots[Layer::weight] = y.is_matrix_product() ? ops::swap_axes(decoded, 0, 1) : decoded;
  return ops::apply(core::Op{y.node().op}, slots);
}
}  // namespace

Replacement as_int8(NodeCursor y, const core::Target& target) {
  using ops::Layer;
  if (!y.def().layer || !y.def().multiplies || y[Layer::weight].is_variable()) return nullptr;
  // These ops only move or choose elements, which so stay on their steps.
  NodeCursor source = y[Layer::x];
  while (source.node().is_view() || (source.def().picks && source.def().picks(source.node().op)))
    source = source[0];
  const std::optional<Dequantized> input = as_dequantized(source);
  const bool is_product = y.is_matrix_product();
  if (!input || (is_product && y[Layer::weight].shape().rank() != 2)) return nullptr;
  const std::optional<double> step = input->scale.number();
  const double zero_point =
      input->zero_point.number().value_or(0.5) + (input->is_signed() ? 128 : 0);
  if (!step || !is_ordinary_scale(input->scale) || zero_point < 0 || zero_point > 255 ||
      !is_whole_number(zero_point))
    return nullptr;

  const NodeCursor transposed = is_product ? y[Layer::weight].transposed_from() : NodeCursor{};
  const std::optional<Dequantized> weight =
      as_dequantized(transposed ? transposed : y[Layer::weight]);
  if (!weight) return nullptr;
  const QuantizedLayer layer{y,
                             *input,
                             *weight,
                             *step,
                             zero_point,
                             source == y[Layer::x],
                             is_product && !transposed ? 1 : 0};
  constexpr Extent max_terms = 1 << 16;  // Any more could overflow a sum of s32.
  if (!core::rules::broadcast_to(weight->scale.shape(), layer.per_output()) ||
      weight->codes.shape().product() > max_terms * layer.outputs() ||
      !is_ordinary_scale(weight->scale))
    return nullptr;
  return [layer, &target] {
    Value result = leaves_layers_to_onednn(target) ? Value{} : layer.in_integers(target);
    if (!result.ok()) result = layer.in_static_int8(target);
    return result.ok() ? result : layer.y.value();
  };
}

Replacement as_rounding(NodeCursor y) {
  const std::optional<Dequantized> parts = as_dequantized(y);
  if (!parts || parts->codes.algebra().kind != Algebra::conversion || parts->codes.uses() > 1 ||
      parts->codes[0].algebra() != ops::plain_sum)
    return nullptr;
  const NodeCursor levels = parts->codes[0][0];
  const std::optional<double> zero = parts->zero_point.number();
  if (!zero || !is_whole_number(*zero) || parts->codes[0][1].number() != zero ||
      levels.shape() != y.shape() || !is_rounding(levels))
    return nullptr;
  return [=] {
    const double lowest = (parts->is_signed() ? -128 : 0) - *zero;
    // The cast gives the code 0 for NaN.
    const Value whole = ops::where(ops::is_nan(levels.value()), -*zero, levels.value());
    return ops::clamp(whole, lowest, lowest + 255) * parts->scale.value();
  };
}
}  // namespace onednnl::passes
