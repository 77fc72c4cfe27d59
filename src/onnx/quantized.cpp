// Importers of the ops on quantised tensors. What surrounds their sums is written in f32, where the
// pattern rewriter finds it.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/quantized.hpp"

namespace onednnl::importer {
namespace {
using ops::cast;

Value real(const Value& x) { return cast(x, DType::f32); }

/// Repeats the number of each block along an axis of `x`, by views that the rewriter sees through.
Value for_each_in_block(const Value& numbers, const Value& x, int axis, Extent block) {
  const Extent length = x.shape()[axis];
  check(numbers.rank() == x.rank() && numbers.shape()[axis] == core::ceil_div(length, block),
        Errc::invalid_shape, "the scale or zero point {} does not fit {} in blocks of {}", numbers,
        x, block);
  const Value column = ops::unsqueeze(numbers, axis + 1);
  const Value repeated = ops::flatten(
      ops::broadcast_to(column, column.shape().with(axis + 1, std::min(block, length))), axis,
      axis + 1);
  return repeated.shape()[axis] == length ? repeated : ops::slice(repeated, axis, 0, length);
}

Values quantize_dynamically(In n) {
  const core::Outputs parts = ops::quantize_dynamically(n[0]);
  return {parts[0], parts[1], parts[2]};
}

/// The exact sums of the operands at these positions, each with its zero point.
Value product_sums(In n, int a, int a_zero, int b, int b_zero) {
  return ops::integer_matmul(with_zero_point(n, n[a], a_zero, -2),
                             with_zero_point(n, n[b], b_zero, -1));
}

Value conv_sums(In n, int x, int x_zero, int weight, int weight_zero, const Value& offset = {}) {
  return ops::integer_conv(with_zero_point(n, n[x], x_zero, 1),
                           with_zero_point(n, n[weight], weight_zero, 0), offset,
                           conv_options(n, n[weight]));
}

/// Exact sums as the codes of a QLinear op. The scales of its operands lie along these axes.
Value requantized(In n, const Value& sums, Extent first_axis, Extent second_axis) {
  const Value factor =
      spread(n, 1, sums, first_axis) * spread(n, 4, sums, second_axis) / spread(n, 6, sums, 1);
  return as_codes(n, real(sums) * factor, 7);
}

Value linear_conv(In n) {
  return requantized(n, conv_sums(n, 0, 2, 3, 5, n.optional(8) ? n[8] : Value{}), 1, 1);
}

constexpr Importer quantized_table[] = {
    {"ConvInteger", [](In n) { return conv_sums(n, 0, 2, 1, 3); }},
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger", [](In n) { return product_sums(n, 0, 2, 1, 3); }},
    {"QLinearConv", linear_conv},
    {"QLinearMatMul", [](In n) { return requantized(n, product_sums(n, 0, 2, 3, 5), -2, -1); }},
    {"QuantizeLinear", quantize_linear},
};
}  // namespace

Value spread(In n, int operand, const Value& x, Extent given_axis, DType dtype) {
  if (!n.optional(operand)) return ops::scalar(dtype, 0);
  Value numbers = cast(n[operand], dtype);
  if (numbers.size() == 1) return ops::reshape(numbers, {});
  const int axis = checked_axis(given_axis, x.rank());
  if (const Extent block = n.integer("block_size", 0); block > 0)
    numbers = for_each_in_block(numbers, x, axis, block);
  else if (numbers.rank() == 1)
    numbers = along(numbers, axis, x.rank());
  check(bool(core::rules::broadcast_to(numbers.shape(), x.shape())), Errc::invalid_shape,
        "the scale or zero point {} does not fit {}", n[operand], x);
  return numbers;
}

ops::Codes with_zero_point(In n, const Value& codes, int zero_point, Extent axis) {
  if (!n.optional(zero_point)) return {codes};
  return {codes, spread(n, zero_point, codes, axis, n[zero_point].dtype())};
}

Value as_codes(In n, const Value& levels, int zero_point, DType usual) {
  const Extent stated = n.integer("output_dtype", 0);
  const DType dtype = n.optional(zero_point) ? n[zero_point].dtype()
                      : stated != 0          ? checked_dtype(stated)
                                             : usual;
  check(stated == 0 || checked_dtype(stated) == dtype, Errc::invalid_data_type,
        "output_dtype is not the zero point's type, {}", dtype);
  return cast(real(ops::round(levels)) + spread(n, zero_point, levels, n.integer("axis", 1)),
              dtype);
}

Value quantize_linear(In n) {
  const Extent stated = n.integer("precision", 0);
  const DType precision = stated != 0 ? checked_dtype(stated) : as_real(n[1]).dtype();
  check(core::is_floating(precision), Errc::unimplemented, "the precision {} is not supported",
        precision);
  const Value scale = spread(n, 1, n[0], n.integer("axis", 1), precision);
  return as_codes(n, cast(n[0], precision) / scale, 2);
}

Value dequantize_linear(In n) {
  const Extent stated = n.integer("output_dtype", 0), axis = n.integer("axis", 1);
  const DType exact = n[0].dtype() == DType::s32 && n.optional(2) ? DType::s64 : DType::f32;
  const Value centred = real(cast(n[0], exact) - spread(n, 2, n[0], axis, exact));
  return cast(centred * spread(n, 1, n[0], axis), stated != 0 ? checked_dtype(stated) : DType::f32);
}

std::span<const Importer> quantized_importers() { return quantized_table; }
}  // namespace onednnl::importer
