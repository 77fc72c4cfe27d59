// Ops on each element.
module;
#include <initializer_list>
#include <limits>
#include <span>
module onednnl.ops;

namespace onednnl::ops {
namespace {
constexpr double infinity = std::numeric_limits<double>::infinity();

void check_dtype_for(Op op, const Value& x) {
  switch (op) {
    case Op::bitwise_not:
    case Op::bitwise_and:
    case Op::bitwise_or:
    case Op::bitwise_xor:
      return check(!core::is_floating(x.dtype()), Errc::invalid_data_type,
                   "{} is neither boolean nor integer", x);
    case Op::neg:
    case Op::abs:
    case Op::sign:
    case Op::relu:
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::floor_divide:
    case Op::remainder:
    case Op::pow:
      return check_numeric(x);
    case Op::maximum:
    case Op::minimum:
      return;
    default:
      if (!core::is_comparison(op)) check_floating(x);
  }
}

const Value& tensor_among(const Term& a, const Term& b) {
  check(a.tensor || b.tensor, Errc::invalid_arguments, "one of the operands must be a tensor");
  if (a.tensor && b.tensor) check_same_dtype(*a.tensor, *b.tensor);
  return a.tensor ? *a.tensor : *b.tensor;
}

Value within(const Value& result, const Value& x) {
  check(result.shape() == x.shape(), Errc::invalid_shape,
        "the scale and the zero point must broadcast to {}", x);
  return result;
}
}  // namespace

Value unary(Op op, const Value& x, double alpha, double beta) {
  check_dtype_for(op, x);
  check(op != Op::softplus || alpha > 0, Errc::invalid_arguments, "beta {} is not positive", alpha);
  return emit(
      {.op = op, .dtype = x.dtype(), .shape = x.shape(), .params = {.alpha = alpha, .beta = beta}},
      {x});
}

Value binary(Op op, Term a, Term b) {
  const Value& like = tensor_among(a, b);
  check_dtype_for(op, like);
  if (op == Op::pow && !b.tensor && b.real == 2) return square(like);
  // As in PyTorch, a factor is not first rounded to bf16 or f16.
  const bool precise = core::is_floating(like.dtype()) && (op == Op::multiply || op == Op::divide);
  const DType dtype = precise ? DType::f32 : like.dtype();
  const Value x = value_of(a, dtype, like), y = value_of(b, dtype, like);
  return emit({.op = op,
               .dtype = core::is_comparison(op) ? DType::boolean : like.dtype(),
               .shape = checked(rules::broadcast(x.shape(), y.shape()), x, y)},
              {x, y});
}

Value where(const Value& condition, Term a, Term b) {
  check(condition.dtype() == DType::boolean, Errc::invalid_data_type,
        "the condition {} is not boolean", condition);
  const Value& like = tensor_among(a, b);
  const Value x = value_of(a, like.dtype(), like), y = value_of(b, like.dtype(), like);
  const Dims choices = checked(rules::broadcast(x.shape(), y.shape()), x, y);
  const rules::Inferred all = rules::broadcast(condition.shape(), choices);
  check(bool(all), Errc::invalid_shape, "the condition {} does not broadcast with {}", condition,
        choices);
  return emit({.op = Op::where, .dtype = like.dtype(), .shape = all.shape}, {condition, x, y});
}

Value cast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : emit({.op = Op::cast, .dtype = dtype, .shape = x.shape()}, {x});
}

Value clamp(const Value& x, Term low, Term high) {
  check_numeric(x);
  if (core::is_floating(x.dtype()) && !low.tensor && !high.tensor && low.real <= high.real)
    return unary(Op::clamp, x, low.real, high.real);
  return binary(Op::minimum, binary(Op::maximum, x, low), high);
}

Value square(const Value& x) { return x * x; }
Value is_inf(const Value& x) { return binary(Op::equal, unary(Op::abs, x), infinity); }
Value is_finite(const Value& x) { return binary(Op::less, unary(Op::abs, x), infinity); }

Value is_nan(const Value& x) {
  check_floating(x);
  return binary(Op::not_equal, x, x);
}

Value prelu(const Value& x, const Value& slope) {
  check_floating(x);
  const bool one = slope.shape() == Dims{1};
  check_parameter(&slope, x, one || x.rank() < 2 ? 1 : x.shape()[1], "slope");
  return where(binary(Op::greater, x, 0), x,
               x * (one ? reshape(slope, {}) : per_channel(slope, x.rank())));
}

Value quantize(const Value& x, DType dtype, Term scale, Term zero_point) {
  check_floating(x);
  check(scale.tensor || scale.real > 0, Errc::invalid_arguments, "the scale {} is not positive",
        scale.real);
  return cast(within(unary(Op::round, cast(x, DType::f32) / scale) + zero_point, x), dtype);
}

Value dequantize(const Value& x, Term scale, Term zero_point) {
  check(x.dtype() == DType::s8 || x.dtype() == DType::u8, Errc::invalid_data_type,
        "{} is neither s8 nor u8", x);
  return within((cast(x, DType::f32) - zero_point) * scale, x);
}
}  // namespace onednnl::ops
