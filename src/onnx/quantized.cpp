// Importers of the ops on quantised tensors. They are written in f32, where int8.cpp finds them.
module;
#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::cast;

Value real(const Value& x) { return cast(x, DType::f32); }

/// A scale or a zero point as f32 that broadcasts to `x`: one number, or one for each index or
/// block of an axis. An absent one is 0.
Value spread(In n, int operand, const Value& x, Extent given_axis) {
  if (!n.optional(operand)) return ops::scalar(DType::f32, 0);
  Value numbers = real(n[operand]);
  if (numbers.size() == 1) return ops::reshape(numbers, {});
  const int axis = checked_axis(given_axis, x.rank());
  if (const Extent block = n.integer("block_size", 0); block > 0)
    numbers =
        ops::take(numbers, axis, ops::binary(Op::floor_divide, positions(x.shape()[axis]), block));
  else if (numbers.rank() == 1)
    numbers = along(numbers, axis, x.rank());
  check(bool(core::rules::broadcast_to(numbers.shape(), x.shape())), Errc::invalid_shape,
        "the scale or zero point {} does not fit {}", n[operand], x);
  return numbers;
}

/// Of the operand `first`, whose scale and zero point follow it.
Value dequantized(In n, int first, Extent axis) {
  const Value& x = n[first];
  return recognised((real(x) - spread(n, first + 2, x, axis)) * spread(n, first + 1, x, axis));
}

/// By the operand `scale`, which its zero point follows.
Value quantized(In n, const Value& x, int scale) {
  const Extent axis = n.integer("axis", 1), stated = n.integer("output_dtype", 0);
  const DType dtype = n.optional(scale + 1) ? n[scale + 1].dtype()
                      : stated != 0         ? checked_dtype(stated)
                                            : DType::u8;
  return ops::quantize(real(x), dtype, spread(n, scale, x, axis), spread(n, scale + 1, x, axis));
}

Value dequantize(In n) {
  const Extent stated = n.integer("output_dtype", 0);
  return cast(dequantized(n, 0, n.integer("axis", 1)),
              stated != 0 ? checked_dtype(stated) : n[1].dtype());
}

Value linear_conv(In n) {
  const Value bias =
      n.optional(8) ? real(n[8]) * spread(n, 1, n[8], 0) * spread(n, 4, n[8], 0) : Value{};
  const Value y =
      convolve(n, dequantized(n, 0, 1), dequantized(n, 3, 0), bias.ok() ? &bias : nullptr);
  return quantized(n, recognised(y), 6);
}

Value linear_matmul(In n) {
  // The standard's text saturates such a result, and its cases wrap it around.
  check(n[7].dtype() != DType::s8, Errc::unimplemented, "a result in s8 is not supported");
  return quantized(n, recognised(ops::matmul(dequantized(n, 0, -2), dequantized(n, 3, -1))), 6);
}

/// f32 sums this many products of two bytes exactly.
constexpr Extent exact_terms = 256;

/// The s32 sum of `part(start, end)` over a depth, in runs of at most `run`.
Value in_runs(Extent depth, Extent run, core::FunctionRef<Value(Extent, Extent)> part) {
  check(depth <= 1 << 20, Errc::unimplemented, "a depth of {} is not supported", depth);
  Value total = cast(part(0, run), DType::s32);
  for (Extent start = run; start < depth; start += run)
    total = total + cast(part(start, start + run), DType::s32);
  return total;
}

Value integer_matmul(In n) {
  const Value a = real(n.ranked(0, 1)) - spread(n, 2, n[0], -2);
  const Value b = real(n.ranked(1, 1)) - spread(n, 3, n[1], -1);
  check(bool(core::rules::matmul(a.shape(), b.shape())), Errc::invalid_shape,
        "{} and {} cannot be multiplied", n[0], n[1]);
  return in_runs(a.shape()[-1], exact_terms, [&](Extent start, Extent end) {
    return ops::matmul(ops::slice(a, -1, start, end),
                       ops::slice(b, b.rank() > 1 ? -2 : 0, start, end));
  });
}

Value integer_conv(In n) {
  const Value x = real(n.ranked(0, 3, 5)) - spread(n, 2, n[0], 1);
  const Value weight = real(n.ranked(1, 3, 5)) - spread(n, 3, n[1], 0);
  const Extent depth = weight.shape()[1], taps = weight.shape().slice(2, weight.rank()).product();
  const Value groups = ops::reshape(x, x.shape().with(1, depth).inserted(1, n.integer("group", 1)));
  const Extent run = std::max<Extent>(exact_terms / std::max<Extent>(taps, 1), 1);
  return in_runs(depth, run, [&](Extent start, Extent end) {
    return convolve(n, ops::flatten(ops::slice(groups, 2, start, end), 1, 2),
                    ops::slice(weight, 1, start, end), nullptr);
  });
}

constexpr Importer importers[] = {
    {"ConvInteger", integer_conv},
    {"DequantizeLinear", dequantize},
    {"MatMulInteger", integer_matmul},
    {"QLinearConv", linear_conv},
    {"QLinearMatMul", linear_matmul},
    {"QuantizeLinear", [](In n) { return quantized(n, n[0], 1); }},
};
}  // namespace

std::span<const Importer> quantized_importers() { return importers; }
}  // namespace onednnl::importer
