// Importers of the ops on each element.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::cast;
using ops::where;
constexpr double infinity = std::numeric_limits<double>::infinity();

template <const ops::Unary& op>
Value map(In n) {
  return op(n[0]);
}

template <const ops::Binary& op>
Value fold(In n) {
  Value total = n[0];
  for (int i = 1; i < std::ssize(n.operands()); ++i) total = op(total, n[i]);
  return total;
}

Value is_negative(const Value& x) { return ops::less(x, 0); }

/// Where rounding a quotient towards zero gives one more than rounding it down.
Value rounds_up(const Value& a, const Value& b) {
  return ops::bitwise_and(ops::not_equal(ops::remainder(a, b), 0),
                          ops::not_equal(is_negative(a), is_negative(b)));
}

Value divide(In n) {
  if (core::is_floating(n[0].dtype())) return n[0] / n[1];
  return ops::floor_divide(n[0], n[1]) + cast(rounds_up(n[0], n[1]), n[0].dtype());
}

Value modulo(In n) {
  if (n.flag("fmod") && core::is_floating(n[0].dtype())) {
    const Value size = ops::remainder(ops::abs(n[0]), ops::abs(n[1]));
    return where(is_negative(n[0]), ops::neg(size), size);
  }
  const Value rest = ops::remainder(n[0], n[1]);
  return n.flag("fmod") ? where(rounds_up(n[0], n[1]), rest - n[1], rest) : rest;
}

Value is_odd(const Value& x) { return ops::equal(ops::bitwise_and(x, 1), 1); }

/// Whole powers of an integer are exact. Any other is real, and rounded towards zero.
Value integer_power(const Value& base, const Value& exponent) {
  Value exact = ops::pow(cast(base, DType::s64), cast(exponent, DType::s64));
  if (!core::is_floating(exponent.dtype())) return exact;
  const Value real = ops::pow(as_real(base), cast(exponent, DType::f64));
  return where(ops::equal(ops::trunc(exponent), exponent), exact, cast(real, DType::s64));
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
  if (fits) return ops::pow(base, cast(exponent, dtype));
  Value y = cast(ops::pow(cast(base, DType::f64), cast(exponent, DType::f64)), dtype);
  if (exponent.dtype() != DType::s64) return y;
  // Beyond 2^53, an odd exponent has become an even one.
  return where(ops::bitwise_and(is_negative(base), is_odd(exponent)), ops::neg(ops::abs(y)), y);
}

Value celu(In n) {
  const double alpha = n.real("alpha", 1);
  return where(ops::greater(n[0], 0), n[0], ops::expm1(n[0] / alpha) * alpha);
}

/// The standard's function for it would round both attributes to the type of an integer input.
Value shrink(In n) {
  const double limit = n.real("lambd", 0.5), bias = n.real("bias", 0);
  const Value real = as_real(n[0]);
  const bool whole = !core::is_floating(n[0].dtype()) && bias == std::trunc(bias);
  const Value x = whole ? cast(n[0], DType::s64) : real;
  return cast(
      where(ops::less(real, -limit), x + bias, where(ops::greater(real, limit), x - bias, 0)),
      n[0].dtype());
}

Value sign(In n) {
  Value y = ops::sign(n[0]);
  return core::is_floating(y.dtype()) ? where(ops::is_nan(n[0]), n[0], y) : y;
}

Value clip(In n) {
  using Limits = std::numeric_limits<float>;
  if (n.version() < 11)
    return ops::clamp(n[0], n.real("min", Limits::lowest()), n.real("max", Limits::max()));
  const Value *low = n.optional(1), *high = n.optional(2);
  if (low && high && known_number(*low) && known_number(*high))
    return ops::clamp(n[0], *known_number(*low), *known_number(*high));
  const Value raised = low ? ops::maximum(n[0], ops::reshape(*low, {})) : n[0];
  return high ? ops::minimum(raised, ops::reshape(*high, {})) : raised;
}

Value is_infinite(In n) {
  const auto equals = [&](const char* wanted, double end) {
    return n.flag(wanted, true) ? ops::equal(n[0], end) : filled(DType::boolean, n[0].shape(), 0);
  };
  return ops::bitwise_or(equals("detect_negative", -infinity), equals("detect_positive", infinity));
}

Value shift(In n) {
  const Value x = cast(n[0], DType::s64);
  const Value factor = ops::pow(2, ops::minimum(cast(n[1], DType::s64), 8));
  check(n[0].dtype() == DType::u8, Errc::invalid_data_type, "{} is not unsigned", n[0]);
  return cast(n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? ops::bitwise_and(x * factor, 255)
                                                                 : ops::floor_divide(x, factor),
              DType::u8);
}

Values dropout(In n) {
  const bool training = n.optional(2) && integer_in(n[2]) != 0;
  check(!training, Errc::unimplemented, "the training mode is not supported");
  return {n[0], filled(n.version() < 10 ? n[0].dtype() : DType::boolean, n[0].shape(), 1)};
}

constexpr Importer elementwise_table[] = {
    {"Abs", map<ops::abs>},
    {"Acos", map<ops::acos>},
    {"Acosh", map<ops::acosh>},
    {"Add", fold<ops::add>},
    {"And", fold<ops::bitwise_and>},
    {"Asin", map<ops::asin>},
    {"Asinh", map<ops::asinh>},
    {"Atan", map<ops::atan>},
    {"Atanh", map<ops::atanh>},
    {"BitShift", shift},
    {"BitwiseAnd", fold<ops::bitwise_and>},
    {"BitwiseNot", map<ops::bitwise_not>},
    {"BitwiseOr", fold<ops::bitwise_or>},
    {"BitwiseXor", fold<ops::bitwise_xor>},
    {"Cast", [](In n) { return cast(n[0], checked_dtype(n.integer("to", 0))); }},
    {"CastLike", [](In n) { return cast(n[0], n.declared_type(1)); }},
    {"Ceil", map<ops::ceil>},
    {"Celu", celu},
    {"Clip", clip},
    {"Cos", map<ops::cos>},
    {"Cosh", map<ops::cosh>},
    {"Div", divide},
    {"Dropout", dropout, reads<2>},
    {"Elu", [](In n) { return ops::elu(n[0], n.real("alpha", 1)); }},
    {"Equal", fold<ops::equal>},
    {"Erf", [](In n) { return cast(ops::erf(as_real(n[0])), n[0].dtype()); }},
    {"Exp", map<ops::exp>},
    {"Floor", map<ops::floor>},
    {"Gelu",
     [](In n) {
       const bool exact = n.choice("approximate", {"none", "tanh"}) == "none";
       return (exact ? ops::gelu : ops::gelu_tanh)(n[0]);
     }},
    {"Greater", fold<ops::greater>},
    {"GreaterOrEqual", fold<ops::greater_equal>},
    {"HardSigmoid",
     [](In n) { return ops::hardsigmoid(n[0], n.real("alpha", 0.2F), n.real("beta", 0.5)); }},
    {"HardSwish", map<ops::hardswish>},
    {"Identity", [](In n) { return n[0]; }},
    {"IsInf", is_infinite},
    {"IsNaN", [](In n) { return ops::is_nan(n[0]); }},
    {"LeakyRelu", [](In n) { return ops::leaky_relu(n[0], n.real("alpha", 0.01F)); }},
    {"Less", fold<ops::less>},
    {"LessOrEqual", fold<ops::less_equal>},
    {"Log", map<ops::log>},
    {"Max", fold<ops::maximum>},
    {"Mean", [](In n) { return fold<ops::add>(n) / n.operands().size(); }},
    {"Min", fold<ops::minimum>},
    {"Mish", map<ops::mish>},
    {"Mod", modulo},
    {"Mul", fold<ops::multiply>},
    {"Neg", map<ops::neg>},
    {"Not", map<ops::bitwise_not>},
    {"Or", fold<ops::bitwise_or>},
    {"PRelu", [](In n) { return where(is_negative(n[0]), n[0] * n[1], n[0]); }},
    {"Pow", power},
    {"Reciprocal", map<ops::reciprocal>},
    {"Relu", map<ops::relu>},
    {"Round", map<ops::round>},
    {"Shrink", shrink},
    {"Sigmoid", map<ops::sigmoid>},
    {"Sign", sign},
    {"Sin", map<ops::sin>},
    {"Sinh", map<ops::sinh>},
    {"Softplus", [](In n) { return ops::softplus(n[0], 1); }},
    {"Sqrt", map<ops::sqrt>},
    {"Sub", fold<ops::subtract>},
    {"Sum", fold<ops::add>},
    {"Tan", map<ops::tan>},
    {"Tanh", map<ops::tanh>},
    {"Where", [](In n) { return where(n[0], n[1], n[2]); }},
    {"Xor", fold<ops::bitwise_xor>},
};
}  // namespace

std::span<const Importer> elementwise_importers() { return elementwise_table; }
}  // namespace onednnl::importer
