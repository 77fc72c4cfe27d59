// Importers of the ops on each element.
module;
#include <cmath>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::binary;
using ops::cast;
using ops::unary;
using ops::where;
constexpr double infinity = std::numeric_limits<double>::infinity();

template <Op op>
Value map(In n) {
  return unary(op, n[0]);
}

template <Op op>
Value fold(In n) {
  Value total = n[0];
  for (int i = 1; i < std::ssize(n.operands()); ++i) total = binary(op, total, n[i]);
  return total;
}

Value is_negative(const Value& x) { return binary(Op::less, x, 0); }

/// Where rounding a quotient towards zero gives one more than rounding it down.
Value rounds_up(const Value& a, const Value& b) {
  return binary(Op::bitwise_and, binary(Op::not_equal, binary(Op::remainder, a, b), 0),
                binary(Op::not_equal, is_negative(a), is_negative(b)));
}

Value divide(In n) {
  if (core::is_floating(n[0].dtype())) return n[0] / n[1];
  return binary(Op::floor_divide, n[0], n[1]) + cast(rounds_up(n[0], n[1]), n[0].dtype());
}

Value modulo(In n) {
  if (n.flag("fmod") && core::is_floating(n[0].dtype())) {
    const Value size = binary(Op::remainder, unary(Op::abs, n[0]), unary(Op::abs, n[1]));
    return where(is_negative(n[0]), unary(Op::neg, size), size);
  }
  const Value rest = binary(Op::remainder, n[0], n[1]);
  return n.flag("fmod") ? where(rounds_up(n[0], n[1]), rest - n[1], rest) : rest;
}

Value is_odd(const Value& x) { return binary(Op::equal, binary(Op::bitwise_and, x, 1), 1); }

/// Whole powers of an integer are exact. Any other is real, and rounded towards zero.
Value integer_power(const Value& base, const Value& exponent) {
  Value exact = binary(Op::pow, cast(base, DType::s64), cast(exponent, DType::s64));
  if (!core::is_floating(exponent.dtype())) return exact;
  const Value real = binary(Op::pow, as_real(base), cast(exponent, DType::f64));
  return where(binary(Op::equal, unary(Op::trunc, exponent), exponent), exact,
               cast(real, DType::s64));
}

Value power(In n) {
  const Value &base = n[0], &exponent = n[1];
  const DType dtype = base.dtype();
  if (!core::is_floating(dtype)) return cast(integer_power(base, exponent), dtype);
  bool fits = core::is_floating(exponent.dtype()) &&
              core::size_of(exponent.dtype()) <= core::size_of(dtype);
  if (exponent.size() == 1 && exponent.rank() <= base.rank() && !exponent.graph()) {
    const double number = real_in(exponent);
    if (number == 2) return base * base;
    if (number == 3) return base * base * base;
    fits |= std::abs(number) < 0x1p24 && static_cast<float>(number) == number;
  }
  if (fits) return binary(Op::pow, base, cast(exponent, dtype));
  Value y = cast(binary(Op::pow, cast(base, DType::f64), cast(exponent, DType::f64)), dtype);
  if (exponent.dtype() != DType::s64) return y;
  // Beyond 2^53, an odd exponent has become an even one.
  return where(binary(Op::bitwise_and, is_negative(base), is_odd(exponent)),
               unary(Op::neg, unary(Op::abs, y)), y);
}

Value celu(In n) {
  const double alpha = n.real("alpha", 1);
  return where(binary(Op::greater, n[0], 0), n[0], unary(Op::expm1, n[0] / alpha) * alpha);
}

/// The standard's function for it would round both attributes to the type of an integer input.
Value shrink(In n) {
  const double limit = n.real("lambd", 0.5), bias = n.real("bias", 0);
  const Value real = as_real(n[0]);
  const bool whole = !core::is_floating(n[0].dtype()) && bias == std::trunc(bias);
  const Value x = whole ? cast(n[0], DType::s64) : real;
  return cast(where(binary(Op::less, real, -limit), x + bias,
                    where(binary(Op::greater, real, limit), x - bias, 0)),
              n[0].dtype());
}

Value sign(In n) {
  Value y = unary(Op::sign, n[0]);
  return core::is_floating(y.dtype()) ? where(ops::is_nan(n[0]), n[0], y) : y;
}

Value clip(In n) {
  using Limits = std::numeric_limits<float>;
  if (n.version() < 11)
    return ops::clamp(n[0], n.real("min", Limits::lowest()), n.real("max", Limits::max()));
  const Value *low = n.optional(1), *high = n.optional(2);
  if (low && high && known_number(*low) && known_number(*high))
    return ops::clamp(n[0], *known_number(*low), *known_number(*high));
  const Value raised = low ? binary(Op::maximum, n[0], ops::reshape(*low, {})) : n[0];
  return high ? binary(Op::minimum, raised, ops::reshape(*high, {})) : raised;
}

Value is_infinite(In n) {
  const auto equals = [&](const char* wanted, double end) {
    return n.flag(wanted, true) ? binary(Op::equal, n[0], end)
                                : filled(DType::boolean, n[0].shape(), 0);
  };
  return binary(Op::bitwise_or, equals("detect_negative", -infinity),
                equals("detect_positive", infinity));
}

Value shift(In n) {
  const Value x = cast(n[0], DType::s64);
  const Value factor = binary(Op::pow, 2, binary(Op::minimum, cast(n[1], DType::s64), 8));
  check(n[0].dtype() == DType::u8, Errc::invalid_data_type, "{} is not unsigned", n[0]);
  return cast(n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT"
                  ? binary(Op::bitwise_and, x * factor, 255)
                  : binary(Op::floor_divide, x, factor),
              DType::u8);
}

Values dropout(In n) {
  const bool training = n.optional(2) && integer_in(n[2]) != 0;
  check(!training, Errc::unimplemented, "the training mode is not supported");
  return {n[0], filled(n.version() < 10 ? n[0].dtype() : DType::boolean, n[0].shape(), 1)};
}

constexpr Importer elementwise_table[] = {
    {"Abs", map<Op::abs>},
    {"Acos", map<Op::acos>},
    {"Acosh", map<Op::acosh>},
    {"Add", fold<Op::add>},
    {"And", fold<Op::bitwise_and>},
    {"Asin", map<Op::asin>},
    {"Asinh", map<Op::asinh>},
    {"Atan", map<Op::atan>},
    {"Atanh", map<Op::atanh>},
    {"BitShift", shift},
    {"BitwiseAnd", fold<Op::bitwise_and>},
    {"BitwiseNot", map<Op::bitwise_not>},
    {"BitwiseOr", fold<Op::bitwise_or>},
    {"BitwiseXor", fold<Op::bitwise_xor>},
    {"Cast", [](In n) { return cast(n[0], checked_dtype(n.integer("to", 0))); }},
    {"CastLike", [](In n) { return cast(n[0], n.declared_type(1)); }},
    {"Ceil", map<Op::ceil>},
    {"Celu", celu},
    {"Clip", clip},
    {"Cos", map<Op::cos>},
    {"Cosh", map<Op::cosh>},
    {"Div", divide},
    {"Dropout", dropout, reads<2>},
    {"Elu", [](In n) { return unary(Op::elu, n[0], n.real("alpha", 1)); }},
    {"Equal", fold<Op::equal>},
    {"Erf", [](In n) { return cast(unary(Op::erf, as_real(n[0])), n[0].dtype()); }},
    {"Exp", map<Op::exp>},
    {"Floor", map<Op::floor>},
    {"Gelu",
     [](In n) {
       const bool exact = n.choice("approximate", {"none", "tanh"}) == "none";
       return unary(exact ? Op::gelu : Op::gelu_tanh, n[0]);
     }},
    {"Greater", fold<Op::greater>},
    {"GreaterOrEqual", fold<Op::greater_equal>},
    {"HardSigmoid",
     [](In n) { return unary(Op::hardsigmoid, n[0], n.real("alpha", 0.2F), n.real("beta", 0.5)); }},
    {"HardSwish", map<Op::hardswish>},
    {"Identity", [](In n) { return n[0]; }},
    {"IsInf", is_infinite},
    {"IsNaN", [](In n) { return ops::is_nan(n[0]); }},
    {"LeakyRelu", [](In n) { return unary(Op::leaky_relu, n[0], n.real("alpha", 0.01F)); }},
    {"Less", fold<Op::less>},
    {"LessOrEqual", fold<Op::less_equal>},
    {"Log", map<Op::log>},
    {"Max", fold<Op::maximum>},
    {"Mean", [](In n) { return fold<Op::add>(n) / n.operands().size(); }},
    {"Min", fold<Op::minimum>},
    {"Mish", map<Op::mish>},
    {"Mod", modulo},
    {"Mul", fold<Op::multiply>},
    {"Neg", map<Op::neg>},
    {"Not", map<Op::bitwise_not>},
    {"Or", fold<Op::bitwise_or>},
    {"PRelu", [](In n) { return where(is_negative(n[0]), n[0] * n[1], n[0]); }},
    {"Pow", power},
    {"Reciprocal", map<Op::reciprocal>},
    {"Relu", map<Op::relu>},
    {"Round", map<Op::round>},
    {"Shrink", shrink},
    {"Sigmoid", map<Op::sigmoid>},
    {"Sign", sign},
    {"Sin", map<Op::sin>},
    {"Sinh", map<Op::sinh>},
    {"Softplus", [](In n) { return unary(Op::softplus, n[0], 1); }},
    {"Sqrt", map<Op::sqrt>},
    {"Sub", fold<Op::subtract>},
    {"Sum", fold<Op::add>},
    {"Tan", map<Op::tan>},
    {"Tanh", map<Op::tanh>},
    {"Where", [](In n) { return where(n[0], n[1], n[2]); }},
    {"Xor", fold<Op::bitwise_xor>},
};
}  // namespace

std::span<const Importer> elementwise_importers() { return elementwise_table; }
}  // namespace onednnl::importer
