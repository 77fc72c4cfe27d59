// The elementwise ops of one operand, but for the activations.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
template <double (*Function)(double)>
double from_cmath(Scalars s) {
  return Function(s.x);
}
}  // namespace

constinit const Unary neg = elementwise(
    "neg", Takes::numbers, [](Scalars s) { return -s.x; }, [](Point p) { return neg(p.g); },
    {Algebra::sum, {-1}});
constinit const Unary abs = elementwise(
    "abs", Takes::numbers, [](Scalars s) { return std::abs(s.x); },
    [](Point p) { return p.g * sign(p.x); });
constinit const Unary sign = elementwise(
    "sign", Takes::numbers, [](Scalars s) { return s.x > 0   ? 1.0
                                                   : s.x < 0 ? -1.0
                                                             : 0.0; }, flat);
constinit const Unary round =
    elementwise("round", Takes::floats, [](Scalars s) { return std::nearbyint(s.x); }, flat);
constinit const Unary floor = elementwise("floor", Takes::floats, from_cmath<std::floor>, flat);
constinit const Unary ceil = elementwise("ceil", Takes::floats, from_cmath<std::ceil>, flat);
constinit const Unary trunc = elementwise("trunc", Takes::floats, from_cmath<std::trunc>, flat);
constinit const Unary sqrt =
    elementwise("sqrt", Takes::floats, from_cmath<std::sqrt>,
                [](Point p) { return p.g / (p.out * 2); }, {Algebra::product, {0.5}});
constinit const Unary rsqrt = elementwise(
    "rsqrt", Takes::floats, [](Scalars s) { return 1 / std::sqrt(s.x); },
    [](Point p) { return p.g * (p.out * p.out * p.out * -0.5); }, {Algebra::product, {-0.5}});
constinit const Unary reciprocal = elementwise(
    "reciprocal", Takes::floats, [](Scalars s) { return 1 / s.x; },
    [](Point p) { return p.g * (p.out * p.out * -1); }, {Algebra::product, {-1}});
constinit const Unary exp =
    elementwise("exp", Takes::floats, from_cmath<std::exp>, [](Point p) { return p.g * p.out; });
constinit const Unary expm1 = elementwise("expm1", Takes::floats, from_cmath<std::expm1>,
                                          [](Point p) { return p.g * exp(p.x); });
constinit const Unary log =
    elementwise("log", Takes::floats, from_cmath<std::log>, [](Point p) { return p.g / p.x; });
constinit const Unary log1p = elementwise("log1p", Takes::floats, from_cmath<std::log1p>,
                                          [](Point p) { return p.g / (p.x + 1); });
constinit const Unary sin =
    elementwise("sin", Takes::floats, from_cmath<std::sin>, [](Point p) { return p.g * cos(p.x); });
constinit const Unary cos = elementwise("cos", Takes::floats, from_cmath<std::cos>,
                                        [](Point p) { return p.g * sin(p.x) * -1; });
constinit const Unary tan = elementwise("tan", Takes::floats, from_cmath<std::tan>,
                                        [](Point p) { return p.g * (p.out * p.out + 1); });
constinit const Unary asin = elementwise("asin", Takes::floats, from_cmath<std::asin>,
                                         [](Point p) { return p.g * rsqrt(1 - p.x * p.x); });
constinit const Unary acos = elementwise("acos", Takes::floats, from_cmath<std::acos>,
                                         [](Point p) { return p.g * rsqrt(1 - p.x * p.x) * -1; });
constinit const Unary atan = elementwise("atan", Takes::floats, from_cmath<std::atan>,
                                         [](Point p) { return p.g / (p.x * p.x + 1); });
constinit const Unary sinh = elementwise("sinh", Takes::floats, from_cmath<std::sinh>,
                                         [](Point p) { return p.g * cosh(p.x); });
constinit const Unary cosh = elementwise("cosh", Takes::floats, from_cmath<std::cosh>,
                                         [](Point p) { return p.g * sinh(p.x); });
constinit const Unary tanh = elementwise("tanh", Takes::floats, from_cmath<std::tanh>,
                                         [](Point p) { return p.g * (1 - p.out * p.out); });
constinit const Unary asinh = elementwise("asinh", Takes::floats, from_cmath<std::asinh>,
                                          [](Point p) { return p.g * rsqrt(p.x * p.x + 1); });
constinit const Unary acosh = elementwise("acosh", Takes::floats, from_cmath<std::acosh>,
                                          [](Point p) { return p.g * rsqrt(p.x * p.x - 1); });
constinit const Unary atanh = elementwise("atanh", Takes::floats, from_cmath<std::atanh>,
                                          [](Point p) { return p.g / (1 - p.x * p.x); });
constinit const Unary erf = elementwise("erf", Takes::floats, from_cmath<std::erf>, [](Point p) {
  return p.g * exp(p.x * p.x * -1) * (2 * std::numbers::inv_sqrtpi);
});
constinit const Unary bitwise_not = elementwise("bitwise_not", Takes::bits, nullptr, flat);

constinit const Elementwise Cast::def = [] {
  auto cast = elementwise<Elementwise>("cast", Takes::any, nullptr, [](Point p) { return p.g; });
  cast.infer = [](Node& node, const Inputs&) { node.dtype = node.op.as<Cast>().to; };
  cast.algebra.kind = Algebra::conversion;
  cast.is_cheap = true;
  return cast;
}();

Value apply_unary(const Op& op, const Value& x) {
  check_takes(Elementwise::of(op), x);
  return apply(op, {x});
}

Value Unary::operator()(const Value& x) const { return apply_unary(*this, x); }

Value cast(const Value& x, DType dtype) { return x.dtype() == dtype ? x : apply(Cast{dtype}, {x}); }

Value square(const Value& x) { return x * x; }
Value is_inf(const Value& x) { return equal(abs(x), std::numeric_limits<double>::infinity()); }
Value is_finite(const Value& x) { return less(abs(x), std::numeric_limits<double>::infinity()); }

Value is_nan(const Value& x) {
  check_floating(x);
  return not_equal(x, x);
}
}  // namespace onednnl::ops
