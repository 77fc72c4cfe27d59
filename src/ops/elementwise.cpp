// Ops on each element.
module;
#include <initializer_list>
#include <limits>
#include <numbers>
#include <span>
#include <vector>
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

constexpr double bell_height = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

Value above(Term a, Term b) { return binary(Op::greater, a, b); }

Value activation_gradient(const Node& node, const Value& x, const Value& y, const Value& g) {
  const double alpha = node.params.alpha;
  switch (node.op) {
    case Op::relu:
      return binary(Op::if_positive, y, g);
    case Op::leaky_relu:
      return where(above(x, 0), g, g * alpha);
    case Op::elu:
      return where(above(x, 0), g, g * (y + alpha));
    case Op::gelu:
      return binary(Op::gelu_gradient, x, g);
    case Op::gelu_tanh: {
      constexpr double linear = 4 * bell_height, cubic = 0.044715 * linear;
      const Value s = unary(Op::sigmoid, (x * x * cubic + linear) * x);
      return g * (s * (1 - s) * x * (x * x * (3 * cubic) + linear) + s);
    }
    case Op::sigmoid:
      return g * (y * (1 - y));
    case Op::silu: {
      const Value s = unary(Op::sigmoid, x);
      return g * (s * (x * (1 - s) + 1));
    }
    case Op::softplus:
      return g * unary(Op::sigmoid, x * alpha);
    case Op::mish: {
      const Value t = unary(Op::tanh, unary(Op::softplus, x, 1));
      return g * (t + x * unary(Op::sigmoid, x) * (1 - t * t));
    }
    case Op::hardsigmoid:
      return binary(Op::if_positive, y * (1 - y), g * alpha);
    case Op::hardswish:
      return binary(Op::if_positive, x + 3, where(above(3, x), g * (x / 3 + 0.5), g));
    default:  // clamp
      return where(binary(Op::equal, x, y), g, 0);
  }
}

Value unary_gradient(const Node& node, const Value& x, const Value& y, const Value& g) {
  switch (node.op) {  // clang-format off
    case Op::cast: return g;
    case Op::neg: return unary(Op::neg, g);
    case Op::abs: return g * unary(Op::sign, x);
    case Op::sign: case Op::round: case Op::floor: case Op::ceil: case Op::trunc: return {};
    case Op::sqrt: return g / (y * 2);
    case Op::rsqrt: return g * (y * y * y * -0.5);
    case Op::reciprocal: return g * (y * y * -1);
    case Op::exp: return g * y;
    case Op::expm1: return g * unary(Op::exp, x);
    case Op::log: return g / x;
    case Op::log1p: return g / (x + 1);
    case Op::sin: return g * unary(Op::cos, x);
    case Op::cos: return g * unary(Op::sin, x) * -1;
    case Op::tan: return g * (y * y + 1);
    case Op::asin: return g * unary(Op::rsqrt, 1 - x * x);
    case Op::acos: return g * unary(Op::rsqrt, 1 - x * x) * -1;
    case Op::atan: return g / (x * x + 1);
    case Op::sinh: return g * unary(Op::cosh, x);
    case Op::cosh: return g * unary(Op::sinh, x);
    case Op::tanh: return g * (1 - y * y);
    case Op::asinh: return g * unary(Op::rsqrt, x * x + 1);
    case Op::acosh: return g * unary(Op::rsqrt, x * x - 1);
    case Op::atanh: return g / (1 - x * x);
    case Op::erf: return g * unary(Op::exp, x * x * -1) * (2 * std::numbers::inv_sqrtpi);
    default: return activation_gradient(node, x, y, g);
  }  // clang-format on
}

Gradients binary_gradients(Op op, const Value& a, const Value& b, const Value& y, const Value& g) {
  switch (op) {
    case Op::add:
      return {g, g};
    case Op::subtract:
      return {g, unary(Op::neg, g)};
    case Op::multiply:
      return {g * b, g * a};
    case Op::divide:
      return {g / b, g * y / b * -1};
    case Op::remainder:
      return {g, g * binary(Op::floor_divide, a, b) * -1};
    case Op::pow:  // As in PyTorch, the limits at 0 stand in for 0 times infinity.
      return {where(binary(Op::equal, b, 0), 0, g * b * binary(Op::pow, a, b - 1)),
              g * y * unary(Op::log, where(binary(Op::equal, a, 0), 1, a))};
    case Op::atan2:
      return {g * b / (a * a + b * b), g * a / (a * a + b * b) * -1};
    case Op::maximum:
    case Op::minimum: {  // A tie shares the gradient.
      const Value share = where(binary(Op::equal, a, b), g * 0.5, g);
      const Op loses = op == Op::maximum ? Op::less : Op::greater;
      return {where(binary(loses, a, b), 0, share), where(binary(loses, b, a), 0, share)};
    }
    case Op::if_positive:
      return {{}, binary(op, a, g)};
    case Op::gelu_gradient:
      return {g * b * unary(Op::exp, a * a * -0.5) * (2 - a * a) * bell_height, binary(op, a, g)};
    default:  // floor_divide
      return {};
  }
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
  const DType dtype = precise ? core::working_type(like.dtype()) : like.dtype();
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
  const Value wide = in_working_type(x);
  const auto beside = [&](Term term) {
    return cast(value_of(term, wide.dtype(), x), wide.dtype());
  };
  return cast(within(unary(Op::round, wide / beside(scale)) + beside(zero_point), x), dtype);
}

Value dequantize(const Value& x, Term scale, Term zero_point) {
  check(x.dtype() == DType::s8 || x.dtype() == DType::u8, Errc::invalid_data_type,
        "{} is neither s8 nor u8", x);
  return within((cast(x, DType::f32) - zero_point) * scale, x);
}

Gradients elementwise_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  if (node.op == Op::where) return {{}, where(x[0], g, 0), where(x[0], 0, g)};
  if (core::is_binary(node.op)) return binary_gradients(node.op, x[0], x[1], y, g);
  return {unary_gradient(node, x[0], y, g)};
}
}  // namespace onednnl::ops
