#include <limits>
#include <numbers>

#include "reference/op.hpp"

namespace reference {
namespace {
using Bits = std::uint64_t;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double ramp(double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }

struct Unary {
  const char* name;
  double (*function)(double x, double alpha);
  double roundings = approximated;
  double low = -3, high = 3;
  double may_vanish_below = -std::numeric_limits<double>::infinity();
};

// clang-format off
#define OF_X(expression) [](double x, [[maybe_unused]] double alpha) -> double { return expression; }
const Unary functions[] = {
    {"sqrt", OF_X(std::sqrt(x)), 2, 0},
    {"rsqrt", OF_X(1 / std::sqrt(x)), 4, 0.1},
    {"reciprocal", OF_X(1 / x), 2, 0.1},
    {"exp", OF_X(std::exp(x))},
    {"expm1", OF_X(std::expm1(x))},
    {"log", OF_X(std::log(x)), approximated, 0.1},
    {"log1p", OF_X(std::log1p(x)), approximated, -0.9},
    {"round", OF_X(std::nearbyint(x)), 0},
    {"floor", OF_X(std::floor(x)), 0},
    {"ceil", OF_X(std::ceil(x)), 0},
    {"trunc", OF_X(std::trunc(x)), 0},
    {"sin", OF_X(std::sin(x)), approximated, -20, 20},
    {"cos", OF_X(std::cos(x)), approximated, -20, 20},
    {"tan", OF_X(std::tan(x))},
    {"asin", OF_X(std::asin(x)), approximated, -1, 1},
    {"acos", OF_X(std::acos(x)), approximated, -1, 1},
    {"atan", OF_X(std::atan(x))},
    {"sinh", OF_X(std::sinh(x))},
    {"cosh", OF_X(std::cosh(x))},
    {"tanh", OF_X(std::tanh(x))},
    {"asinh", OF_X(std::asinh(x))},
    {"acosh", OF_X(std::acosh(x)), approximated, 1, 5},
    {"atanh", OF_X(std::atanh(x)), approximated, -0.875, 0.875},
    {"erf", OF_X(std::erf(x))},
    {"leaky_relu", OF_X(x > 0 ? x : alpha * x), 2},
    // The sigmoid may underflow just above the least normal number, and so before the product does.
    // PyTorch gives -0 at -89 too.
    {"sigmoid", OF_X(logistic(x)), approximated, -8, 8, -86.9},
    {"silu", OF_X(x * logistic(x)), approximated, -8, 8, -86.9}};

// Their usual formulas add to 1 or take from it, so they have an absolute error too.
const Unary cancelling[] = {
    {"elu", OF_X(x > 0 ? x : alpha * std::expm1(x))},
    {"gelu", OF_X(x / 2 * (1 + std::erf(x / std::numbers::sqrt2)))},
    {"gelu_tanh", OF_X(x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))))},
    {"softplus", OF_X(softplus(alpha * x) / alpha)},
    {"mish", OF_X(x * std::tanh(softplus(x)))},
    {"hardsigmoid", OF_X(ramp(x)), 4},
    {"hardswish", OF_X(x * ramp(x)), 4}};
#undef OF_X
// clang-format on

Array mapped(const Call& call, Type type, const std::function<Number(Number)>& function) {
  return computed(type, call.x().shape, [&](const Index& i) { return function(call.x()[i]); });
}

Op floating_unary(const Unary& unary, bool cancels) {
  const std::string name = unary.name;
  const bool has_alpha = name == "leaky_relu" || name == "elu" || name == "softplus";
  return {.name = name,
          .kind = Kind::floating,
          .complete =
              [=](Draw& draw, Call& call) {
                if (has_alpha)
                  call.options.set("alpha", draw.setting(call.x().type, {0.25, 1.0, 2.0}));
                return true;
              },
          .evaluate =
              [=](const Call& call) {
                const double alpha = has_alpha ? call.options.real("alpha") : 0;
                return mapped(call, call.x().type, [&](Number x) {
                  Number y = through([&](double v) { return unary.function(v, alpha); }, x,
                                     unary.roundings);
                  if (name == "reciprocal" && too_close(x, 0)) y.error = infinity;
                  if (name == "tan" && std::abs(std::cos(x.real())) <= x.error) y.error = infinity;
                  if (!std::isfinite(y.value) || (x.value == 0 && y.value == 0 && x.error == 0))
                    return y;
                  if (cancels) y.error += unary.roundings * unit();
                  // From its threshold on, PyTorch's is x itself.
                  if (name == "softplus" && alpha * x.real() > 19)
                    y.error += std::exp(-alpha * x.real()) / alpha;
                  if (x.value < unary.may_vanish_below && !WorkingType::is_f64())
                    y.error += y.size();
                  return y;
                });
              },
          .low = cancels ? -6 : unary.low,
          .high = cancels ? 6 : unary.high,
          .special = Special::extremes_too};
}

/// An op whose function also serves integers, and may change the type.
Op exact_unary(const char* name, Kind kind, Number (*function)(Number, Type),
               bool predicate = false) {
  return {.name = name,
          .kind = kind,
          .evaluate =
              [=](const Call& call) {
                const Type type = call.x().type;
                return copied(predicate ? Type::boolean : type, call.x().shape,
                              [&](const Index& i) { return function(call.x()[i], type); });
              },
          .special = Special::extremes_too};
}

Number negated(Number x, Type type) {
  return is_floating(type) ? -x : wrapped(type, 0 - bits_of(x));
}

/// A second operand that broadcasts with `x`: a number, or a tensor that may enlarge it.
Array partner(Draw& draw, const Array& x, double low = -3, double high = 3) {
  if (draw.chance(0.2)) return draw.number(x.type, low, high);
  Shape shape = draw.within(x.shape);
  if (draw.chance(0.15) && size_of(x.shape) * 3 <= draw.budget()) {
    shape = Shape(x.rank() - std::ssize(shape), 1) + shape;
    for (Extent axis = 0; axis < x.rank(); ++axis)
      if (x.shape[axis] == 1 && size_of(broadcast(x.shape, shape)) * 3 <= draw.budget())
        shape[axis] = draw.extent(3);
    if (x.rank() < 6 && draw.chance(0.5)) shape = Shape{2} + shape;
  }
  return draw.array(x.type, shape, low, high);
}

bool complete_binary(Draw& draw, Call& call) {
  const bool divides = call.op == "divide" || call.op == "floor_divide" || call.op == "remainder";
  const bool floats = is_floating(call.x().type);
  call.add(partner(draw, call.x(), divides && floats ? 0.3 : -3));
  if (divides && floats && draw.chance(0.5))
    for (Number& number : call.inputs[1].values) number = -number;
  if (draw.chance(0.3)) std::swap(call.inputs[0], call.inputs[1]);
  if (call.op == "pow" && floats && call.inputs[0].id < 0 && !draw.style.coarse)
    for (Number& number : call.inputs[0].values) number = number.size();
  if (!divides || floats) return true;
  for (Number& divisor : call.inputs[1].values) {
    if (divisor.value != 0) continue;
    if (call.inputs[1].id >= 0) return false;
    divisor = 1;
  }
  return true;
}

Op binary(const char* name, Kind kind, const std::function<Number(Number, Number, Type)>& function,
          bool predicate = false) {
  return {.name = name,
          .kind = kind,
          .complete = complete_binary,
          .evaluate =
              [=](const Call& call) {
                const Array &a = call.inputs[0], &b = call.inputs[1];
                return computed(predicate ? Type::boolean : a.type, broadcast(a.shape, b.shape),
                                [&](const Index& i) { return function(a[i], b[i], a.type); });
              },
          .special = Special::extremes_too};
}

Op arithmetic(const char* name, Kind kind, Number (*real)(Number, Number),
              Bits (*integer)(Extent, Extent)) {
  return binary(name, kind, [=](Number a, Number b, Type type) {
    return is_floating(type) ? real(a, b) : wrapped(type, integer(a.integer(), b.integer()));
  });
}

template <class Compare>
Op comparison(const char* name) {
  const auto compare = [](Number a, Number b, Type) {
    return Number(Compare{}(a.value, b.value), too_close(a, b));
  };
  return binary(name, Kind::any, compare, true);
}

template <class Combine>
Bits on_bits(Extent a, Extent b) {
  return Combine{}(static_cast<Bits>(a), static_cast<Bits>(b));
}

/// A function of two numbers: each operand's error is passed on with the other held still.
Number through_both(double (*function)(double, double), Number a, Number b, double roundings) {
  Number y = through([&](double v) { return function(v, b.real()); }, a, roundings);
  y.error += through([&](double v) { return function(a.real(), v); }, b, 0).error;
  y.error *= a.error > 0 && b.error > 0 ? 2 : 1;
  return y;
}

double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double floored_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

Number real_remainder(Number a, Number b) {
  const Number quotient = through_both(floored_quotient, a, b, 0);
  const double inherited = a.error + (b.error > 0 ? quotient.size() * b.error : 0);
  return inexact(floored_remainder(a.real(), b.real()), quotient.error > 0 ? infinity : inherited);
}

// Beyond 2^24 a quotient is rounded.
Number real_quotient(Number a, Number b) {
  Number quotient = through_both(floored_quotient, a, b, 2);
  if (too_close(b, 0)) quotient.error = infinity;
  return quotient;
}

Number real_power(Number base, Number exponent) {
  Number power = through_both(std::pow, base, exponent, approximated);
  // It has a pole or a jump at 0, and below 0 it is NaN but for whole exponents.
  if ((too_close(base, 0) && exponent.value <= exponent.error) ||
      (base.value <= base.error && too_close(exponent, std::round(exponent.value))))
    power.error = infinity;
  return power;
}

Bits integer_quotient(Extent a, Extent b) {
  if (b == -1) return 0 - static_cast<Bits>(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Bits integer_power(Extent base, Extent exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1, factor = base;
  for (Bits left = exponent; left > 0; left /= 2, factor *= factor)
    if (left % 2 == 1) result *= factor;
  return result;
}

Number converted(Number x, Type from, Type to) {
  if (to == Type::boolean) return Number(x.value != 0, too_close(x, 0));
  if (is_floating(to)) {
    if (x.error != 0) return x;
    // Integers reach the narrow floats through f32, and in PyTorch so do doubles.
    const Real direct = nearest(to, x.value), twice = nearest(to, nearest(Type::f32, x.value));
    if (to == Type::f64 || !std::isfinite(direct)) return direct;
    return {twice, from == Type::f64 ? static_cast<double>(std::abs(direct - twice)) : 0};
  }
  if (!is_floating(from)) return wrapped(to, bits_of(x));
  if (std::isnan(x.value)) return 0;
  const auto saturated = [&](Real v) { return std::clamp(std::trunc(v), lowest(to), highest(to)); };
  return {saturated(x.value),
          static_cast<double>(saturated(x.value + x.error) - saturated(x.value - x.error))};
}

Type type_option(const Call& call) { return static_cast<Type>(call.options.integer("type")); }

bool complete_scaling(Draw& draw, Call& call) {
  const Shape shape = draw.within(call.x().shape);
  call.add(draw.chance(0.5) ? draw.number(Type::f32, 0.01, 0.2)
                            : draw.array(Type::f32, shape, 0.01, 0.2));
  call.add(draw.chance(0.5) ? draw.number(Type::f32) : draw.array(Type::f32, shape));
  for (Number& zero_point : call.inputs[2].values) zero_point = std::round(zero_point.value * 30);
  if (call.op == "quantize")
    call.options.set("type", static_cast<int>(draw.pick({Type::s8, Type::u8})));
  return true;
}

Array quantize(const Call& call) {
  const WorkingType as_its_scale{false};
  return copied(type_option(call), call.x().shape, [&](const Index& i) {
    const Number steps = through([](double v) { return std::nearbyint(v); },
                                 stored(Type::f32, call.x()[i]) / call.inputs[1][i], 0);
    const Number zero_point = call.inputs[2][i];
    // A zero point with a fraction can round the f32 sum up to a whole number.
    Number sum = nearest(Type::f32, steps.value + zero_point.value);
    sum.error = steps.error + zero_point.error;
    return converted(sum, Type::f32, type_option(call));
  });
}

Array dequantize(const Call& call) {
  return computed(Type::f32, call.x().shape, [&](const Index& i) {
    return (call.x()[i] - call.inputs[2][i]) * call.inputs[1][i];
  });
}

bool complete_where(Draw& draw, Call& call) {
  const Array x = call.x(), other = partner(draw, x);
  const Shape shape = broadcast(x.shape, other.shape);
  const bool enlarge = shape.size() < 4 && draw.chance(0.1);
  call.inputs = {draw.array(Type::boolean, enlarge ? Shape{2} + shape : draw.within(shape)), x,
                 other};
  if (draw.chance(0.4)) std::swap(call.inputs[1], call.inputs[2]);
  return true;
}

Shape common_shape(const Call& call) {
  return broadcast(broadcast(call.inputs[0].shape, call.inputs[1].shape), call.inputs[2].shape);
}

Array where(const Call& call) {
  return copied(call.inputs[1].type, common_shape(call),
                [&](const Index& i) { return call.inputs[call.x()[i].value != 0 ? 1 : 2][i]; });
}

bool complete_clamp(Draw& draw, Call& call) {
  const Type type = call.x().type;
  const bool numbers = draw.chance(0.6);
  for (const double middle : {-0.8, 0.8})
    call.add(numbers ? draw.number(type, middle - 1, middle + 1)
                     : draw.array(type, draw.within(call.x().shape), middle - 1, middle + 1));
  return true;
}

Array clamp(const Call& call) {
  return copied(call.x().type, common_shape(call), [&](const Index& i) {
    return smaller(larger(call.x()[i], call.inputs[1][i]), call.inputs[2][i]);
  });
}

bool complete_prelu(Draw& draw, Call& call) {
  const Extent count = call.x().rank() > 1 && draw.chance(0.7) ? call.x().shape[1] : 1;
  call.add(draw.array(call.x().type, {count}, -1, 1));
  return true;
}

Array prelu(const Call& call) {
  const std::vector<Number>& slopes = call.inputs[1].values;
  return computed(call.x().type, call.x().shape, [&](const Index& i) {
    const Number x = call.x()[i], below = x * slopes[slopes.size() == 1 ? 0 : i[1]];
    if (too_close(x, 0)) return Number{x.value > 0 ? x.value : below.value, x.error + below.error};
    return x.value > 0 ? x : below;
  });
}
}  // namespace

void add_elementwise(std::vector<Op>& ops) {
  using enum Kind;
  for (const Unary& unary : functions) ops.push_back(floating_unary(unary, false));
  for (const Unary& unary : cancelling) ops.push_back(floating_unary(unary, true));
  const Op others[] = {
      exact_unary("neg", numeric, negated),
      exact_unary("abs", numeric,
                  [](Number x, Type type) { return x.value < 0 ? negated(x, type) : x; }),
      exact_unary("sign", numeric,
                  [](Number x, Type) {
                    return Number((x.value > 0) - (x.value < 0), too_close(x, 0) ? 2 : 0);
                  }),
      exact_unary("relu", numeric, [](Number x, Type) { return larger(x, 0); }),
      exact_unary("square", numeric,
                  [](Number x, Type type) {
                    return is_floating(type) ? stored(type, x * x)
                                             : wrapped(type, bits_of(x) * bits_of(x));
                  }),
      exact_unary("bitwise_not", bitwise,
                  [](Number x, Type type) -> Number { return wrapped(type, ~bits_of(x)); }),
      exact_unary(
          "isnan", floating, [](Number x, Type) { return Number(std::isnan(x.value)); }, true),
      exact_unary(
          "isinf", floating, [](Number x, Type) { return Number(std::isinf(x.value)); }, true),
      exact_unary(
          "isfinite", floating, [](Number x, Type) { return Number(std::isfinite(x.value)); },
          true),
      arithmetic("add", numeric, operator+, on_bits<std::plus<>>),
      arithmetic("subtract", numeric, operator-, on_bits<std::minus<>>),
      arithmetic("multiply", numeric, operator*, on_bits<std::multiplies<>>),
      arithmetic("divide", floating, operator/, nullptr),
      arithmetic("floor_divide", numeric, real_quotient, integer_quotient),
      arithmetic("remainder", numeric, real_remainder,
                 [](Extent a, Extent b) {
                   return static_cast<Bits>(a) - integer_quotient(a, b) * static_cast<Bits>(b);
                 }),
      arithmetic("pow", numeric, real_power, integer_power),
      arithmetic(
          "atan2", floating,
          [](Number a, Number b) { return through_both(std::atan2, a, b, approximated); }, nullptr),
      arithmetic("bitwise_and", bitwise, nullptr, on_bits<std::bit_and<>>),
      arithmetic("bitwise_or", bitwise, nullptr, on_bits<std::bit_or<>>),
      arithmetic("bitwise_xor", bitwise, nullptr, on_bits<std::bit_xor<>>),
      binary("maximum", any, [](Number a, Number b, Type) { return larger(a, b); }),
      binary("minimum", any, [](Number a, Number b, Type) { return smaller(a, b); }),
      comparison<std::equal_to<>>("equal"),
      comparison<std::not_equal_to<>>("not_equal"),
      comparison<std::less<>>("less"),
      comparison<std::less_equal<>>("less_equal"),
      comparison<std::greater<>>("greater"),
      comparison<std::greater_equal<>>("greater_equal"),
      {.name = "where",
       .complete = complete_where,
       .evaluate = where,
       .special = Special::extremes_too},
      {.name = "clamp",
       .kind = numeric,
       .complete = complete_clamp,
       .evaluate = clamp,
       .special = Special::extremes_too},
      {.name = "prelu", .kind = floating, .complete = complete_prelu, .evaluate = prelu},
      {.name = "quantize", .kind = floating, .complete = complete_scaling, .evaluate = quantize},
      {.name = "dequantize",
       .kind = quantized,
       .complete = complete_scaling,
       .evaluate = dequantize},
      {.name = "cast",
       .complete =
           [](Draw& draw, Call& call) {
             call.options.set("type", draw.between(0, draw.chance(0.5) ? 3 : type_count - 1));
             return true;
           },
       .evaluate =
           [](const Call& call) {
             return mapped(call, type_option(call), [&](Number x) {
               return converted(x, call.x().type, type_option(call));
             });
           },
       .low = -300,
       .high = 300,
       .special = Special::extremes_too}};
  ops.insert(ops.end(), std::begin(others), std::end(others));
}
}  // namespace reference
