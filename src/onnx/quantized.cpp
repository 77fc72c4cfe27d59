// Importers of the ops on quantised tensors. They are written in f32, where the pattern
// rewriter finds them. Products of codes are summed in runs so short that f32 holds every sum
// exactly.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::cast;

Value real(const Value& x) { return cast(x, DType::f32); }

/// A scale or a zero point that broadcasts to `x`: one number, or one for each index or
/// block of an axis. An absent one is 0.
Value spread(In n, int operand, const Value& x, Extent given_axis, DType dtype = DType::f32) {
  if (!n.optional(operand)) return ops::scalar(dtype, 0);
  Value numbers = cast(n[operand], dtype);
  if (numbers.size() == 1) return ops::reshape(numbers, {});
  const int axis = checked_axis(given_axis, x.rank());
  if (const Extent block = n.integer("block_size", 0); block > 0)
    numbers = ops::take(numbers, axis, ops::floor_divide(positions(x.shape()[axis]), block));
  else if (numbers.rank() == 1)
    numbers = along(numbers, axis, x.rank());
  check(bool(core::rules::broadcast_to(numbers.shape(), x.shape())), Errc::invalid_shape,
        "the scale or zero point {} does not fit {}", n[operand], x);
  return numbers;
}

/// Saturates whole numbers, with the zero point that the operand `zero_point` holds.
Value as_codes(In n, const Value& levels, int zero_point) {
  const Extent stated = n.integer("output_dtype", 0);
  const DType dtype = n.optional(zero_point) ? n[zero_point].dtype()
                      : stated != 0          ? checked_dtype(stated)
                                             : DType::u8;
  check(stated == 0 || checked_dtype(stated) == dtype, Errc::invalid_data_type,
        "output_dtype is not the zero point's type, {}", dtype);
  return cast(real(ops::round(levels)) + spread(n, zero_point, levels, n.integer("axis", 1)),
              dtype);
}

Value quantize(In n) {
  const Extent stated = n.integer("precision", 0);
  const DType precision = stated != 0 ? checked_dtype(stated) : as_real(n[1]).dtype();
  check(core::is_floating(precision), Errc::unimplemented, "the precision {} is not supported",
        precision);
  const Value scale = spread(n, 1, n[0], n.integer("axis", 1), precision);
  return as_codes(n, cast(n[0], precision) / scale, 2);
}

Value dequantize(In n) {
  const Extent stated = n.integer("output_dtype", 0), axis = n.integer("axis", 1);
  const DType exact = n[0].dtype() == DType::s32 && n.optional(2) ? DType::s64 : DType::f32;
  const Value centred = real(cast(n[0], exact) - spread(n, 2, n[0], axis, exact));
  return cast(centred * spread(n, 1, n[0], axis), stated != 0 ? checked_dtype(stated) : DType::f32);
}

/// The function that libonnx has for it divides by 0 if every element is 0.
Values quantize_dynamically(In n) {
  const auto end = [&](Reducer reduction, const ops::Binary& choice) {
    return choice(ops::reduce(reduction, n[0], {}, false), 0);
  };
  const Value low = end(Reducer::min, ops::minimum), range = end(Reducer::max, ops::maximum) - low;
  const Value scale = ops::where(ops::equal(range, 0), 1, range / 255);
  const Value zero_point = cast(ops::round((0 - low) / scale), DType::u8);
  return {ops::quantize(n[0], DType::u8, scale, real(zero_point)), scale, zero_point};
}

/// f32 holds every whole number up to this.
constexpr double exact_limit = 1 << 24;
/// So it sums this many products of two bytes exactly.
constexpr Extent exact_terms = 256;

/// Bytes, and the zero point that broadcasts to them.
struct Codes {
  Value codes, zero_point;

  Codes(In n, int operand, int zero, Extent axis)
      : codes(n[operand]), zero_point(spread(n, zero, n[operand], axis)) {
    check(codes.dtype() == DType::s8 || codes.dtype() == DType::u8, Errc::invalid_data_type,
          "{} is neither s8 nor u8", codes);
  }
  /// A part of the codes as dequantised numbers of scale 1.
  Value centred(const Value& part) const { return (real(part) - zero_point) * 1; }
};

/// Whether a weight is constant, and so small that no sum over `axes` can leave the exact range.
bool sums_at_once(const Codes& weight, const Dims& axes) {
  if (is_variable(weight.codes) || is_variable(weight.zero_point) || weight.codes.size() == 0)
    return false;
  const Value sizes = ops::abs(weight.centred(weight.codes));
  return 255 * extreme(ops::Reducer::max, ops::reduce(ops::Reducer::sum, sizes, axes, false)) <=
         exact_limit;
}

/// The sum of `part(start, end)` over a depth, in runs of at most `run`: f32 if there is one run,
/// and else s32.
Value in_runs(Extent depth, Extent run, core::FunctionRef<Value(Extent, Extent)> part) {
  if (depth <= run) return part(0, depth);
  check(depth <= 1 << 20, Errc::unimplemented, "a depth of {} is not supported", depth);
  Value total = cast(part(0, run), DType::s32);
  for (Extent start = run; start < depth; start += run)
    total = total + cast(part(start, start + run), DType::s32);
  return total;
}

Value exact_matmul(const Codes& a, const Codes& b) {
  check(a.codes.rank() > 0 && b.codes.rank() > 0 &&
            bool(core::rules::matmul(a.codes.shape(), b.codes.shape())),
        Errc::invalid_shape, "{} and {} cannot be multiplied", a.codes, b.codes);
  const int inner = b.codes.rank() > 1 ? -2 : 0;
  const Extent depth = a.codes.shape()[-1];
  const Extent run = depth > exact_terms && sums_at_once(b, {inner}) ? depth : exact_terms;
  return in_runs(depth, run, [&](Extent start, Extent end) {
    return ops::matmul(a.centred(ops::slice(a.codes, -1, start, end)),
                       b.centred(ops::slice(b.codes, inner, start, end)));
  });
}

/// It counts on Winograd's kernel to sum filters of small integers directly, without fractions.
Value exact_conv(In n, const Codes& x, const Codes& weight) {
  const ConvOptions options = conv_options(n, weight.codes);
  const Dims& shape = weight.codes.shape();
  const Extent depth = shape[1], taps = shape.slice(2, shape.rank()).product();
  if (depth * taps <= exact_terms || sums_at_once(weight, Dims::iota(shape.rank()).without(0)))
    return ops::conv(x.centred(x.codes), weight.centred(weight.codes), nullptr, options);
  if (taps > exact_terms)
    return cast(ops::conv(cast(x.centred(x.codes), DType::s64),
                          cast(weight.centred(weight.codes), DType::s64), nullptr, options),
                DType::s32);
  check(x.zero_point.size() == 1, Errc::invalid_shape, "the input must have one zero point");
  const Value groups =
      ops::reshape(x.codes, x.codes.shape().with(1, depth).inserted(1, options.groups));
  return in_runs(depth, exact_terms / taps, [&](Extent start, Extent end) {
    return ops::conv(x.centred(ops::flatten(ops::slice(groups, 2, start, end), 1, 2)),
                     weight.centred(ops::slice(weight.codes, 1, start, end)), nullptr, options);
  });
}

/// Exact sums as the codes of a QLinear op. The scales of its operands lie along these axes.
Value requantized(In n, const Value& sums, Extent first_axis, Extent second_axis) {
  const Value factor =
      spread(n, 1, sums, first_axis) * spread(n, 4, sums, second_axis) / spread(n, 6, sums, 1);
  return as_codes(n, real(sums) * factor, 7);
}

Value linear_conv(In n) {
  Value sums = exact_conv(n, {n, 0, 2, 1}, {n, 3, 5, 0});
  if (n.optional(8)) {
    const Value bias = along(n.ranked(8, 1, 1), 1, sums.rank());
    const bool small = sums.dtype() == DType::f32 && !is_variable(bias) &&
                       std::max(extreme(ops::Reducer::max, bias),
                                -extreme(ops::Reducer::min, bias)) <= exact_limit;
    sums = small ? sums + real(bias) : cast(sums, DType::s32) + bias;
  }
  return requantized(n, sums, 1, 1);
}

constexpr Importer quantized_table[] = {
    {"ConvInteger",
     [](In n) { return cast(exact_conv(n, {n, 0, 2, 1}, {n, 1, 3, 0}), DType::s32); }},
    {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger",
     [](In n) { return cast(exact_matmul({n, 0, 2, -2}, {n, 1, 3, -1}), DType::s32); }},
    {"QLinearConv", linear_conv},
    {"QLinearMatMul",
     [](In n) { return requantized(n, exact_matmul({n, 0, 2, -2}, {n, 3, 5, -1}), -2, -1); }},
    {"QuantizeLinear", quantize},
};
}  // namespace

std::span<const Importer> quantized_importers() { return quantized_table; }
}  // namespace onednnl::importer
