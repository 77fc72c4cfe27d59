// The elementwise ops of two and three operands.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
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

/// Python's rules: the remainder has the divisor's sign, and the quotient goes with it.
bool remainder_wraps(Scalars s) {
  const double rest = std::fmod(s.x, s.y);
  return rest != 0 && (rest < 0) != (s.y < 0);
}

/// Of a maximum or a minimum. A tie shares the gradient.
Gradients extreme_gradients(const Binary& loses, Point p) {
  const Value share = where(equal(p.x, p.y), p.g * 0.5, p.g);
  return {where(loses(p.x, p.y), 0, share), where(loses(p.y, p.x), 0, share)};
}

constexpr Binary with_trait(bool OpDef::* trait, Binary def) {
  def.*trait = true;
  return def;
}

constexpr Binary comparison(const char* name, double (*formula)(Scalars)) {
  auto def = elementwise<Binary>(name, Takes::any, formula, flat);
  def.compares = true;
  return def;
}
}  // namespace

constinit const Binary add =
    with_trait(&OpDef::is_cheap, elementwise<Binary>(
                                     "add", Takes::numbers, [](Scalars s) { return s.x + s.y; },
                                     [](Point p) { return Gradients{p.g, p.g}; }, plain_sum));
constinit const Binary subtract = with_trait(
    &OpDef::is_cheap, elementwise<Binary>(
                          "subtract", Takes::numbers, [](Scalars s) { return s.x - s.y; },
                          [](Point p) { return Gradients{p.g, neg(p.g)}; }, plain_difference));
constinit const Binary multiply = with_trait(
    &OpDef::is_cheap, elementwise<Binary>(
                          "multiply", Takes::numbers, [](Scalars s) { return s.x * s.y; },
                          [](Point p) { return Gradients{p.g * p.y, p.g * p.x}; }, plain_product));
constinit const Binary divide = elementwise<Binary>(
    "divide", Takes::floats, [](Scalars s) { return s.x / s.y; },
    [](Point p) { return Gradients{p.g / p.y, p.g * p.out / p.y * -1}; },
    {Algebra::product, {1, -1}});
constinit const Binary floor_divide =
    with_trait(&OpDef::divides, elementwise<Binary>(
                                    "floor_divide", Takes::numbers,
                                    [](Scalars s) {
                                      if (s.y == 0) return s.x / s.y;
                                      return std::round((s.x - std::fmod(s.x, s.y)) / s.y) -
                                             (remainder_wraps(s) ? 1 : 0);
                                    },
                                    flat));
constinit const Binary remainder =
    with_trait(&OpDef::divides,
               elementwise<Binary>(
                   "remainder", Takes::numbers,
                   [](Scalars s) {
                     return remainder_wraps(s) ? std::fmod(s.x, s.y) + s.y : std::fmod(s.x, s.y);
                   },
                   [](Point p) { return Gradients{p.g, p.g * floor_divide(p.x, p.y) * -1}; }));
// As in PyTorch, the limits at 0 stand in for 0 times infinity.
constinit const Binary pow = elementwise<Binary>(
    "pow", Takes::numbers, [](Scalars s) { return std::pow(s.x, s.y); },
    [](Point p) {
      return Gradients{where(equal(p.y, 0), 0, p.g * p.y * pow(p.x, p.y - 1)),
                       p.g * p.out * log(where(equal(p.x, 0), 1, p.x))};
    },
    {Algebra::power});
constinit const Binary atan2 = elementwise<Binary>(
    "atan2", Takes::floats, [](Scalars s) { return std::atan2(s.x, s.y); },
    [](Point p) {
      const Value squares = p.x * p.x + p.y * p.y;
      return Gradients{p.g * p.y / squares, p.g * p.x / squares * -1};
    });
constinit const Binary maximum = elementwise<Binary>(
    "maximum", Takes::any, [](Scalars s) { return std::isnan(s.y) ? s.y : std::max(s.x, s.y); },
    [](Point p) { return extreme_gradients(less, p); });
constinit const Binary minimum = elementwise<Binary>(
    "minimum", Takes::any, [](Scalars s) { return std::isnan(s.y) ? s.y : std::min(s.x, s.y); },
    [](Point p) { return extreme_gradients(greater, p); });

constinit const Binary bitwise_and = elementwise<Binary>("bitwise_and", Takes::bits, nullptr, flat);
constinit const Binary bitwise_or = elementwise<Binary>("bitwise_or", Takes::bits, nullptr, flat);
constinit const Binary bitwise_xor = elementwise<Binary>("bitwise_xor", Takes::bits, nullptr, flat);

constinit const Binary equal = comparison("equal", [](Scalars s) -> double { return s.x == s.y; });
constinit const Binary not_equal =
    comparison("not_equal", [](Scalars s) -> double { return s.x != s.y; });
constinit const Binary less = comparison("less", [](Scalars s) -> double { return s.x < s.y; });
constinit const Binary less_equal =
    comparison("less_equal", [](Scalars s) -> double { return s.x <= s.y; });
constinit const Binary greater =
    comparison("greater", [](Scalars s) -> double { return s.x > s.y; });
constinit const Binary greater_equal =
    comparison("greater_equal", [](Scalars s) -> double { return s.x >= s.y; });

constinit const Elementwise Choose::def = [] {
  auto choose = elementwise<Elementwise>("where", Takes::any, nullptr, [](Point p) {
    return Gradients{{}, where(p.x, p.g, 0), where(p.x, 0, p.g)};
  });
  choose.arity = 3;
  choose.algebra.kind = Algebra::choice;
  choose.infer = [](Node& node, const Inputs& in) {
    const Value &a = in[if_true], &b = in[if_false];
    const Dims choices = checked(rules::broadcast(a.shape(), b.shape()), a, b);
    const rules::Inferred result = rules::broadcast(in[condition].shape(), choices);
    check(bool(result), Errc::invalid_shape, "the condition {} does not broadcast with {}",
          in[condition], choices);
    node.dtype = a.dtype();
    node.shape = result.shape;
  };
  return choose;
}();

void infer_broadcast(Node& node, const Inputs& inputs) {
  const Value &x = inputs[0], &y = inputs[1];
  node.shape = checked(rules::broadcast(x.shape(), y.shape()), x, y);
  if (core::size_of(y.dtype()) < core::size_of(x.dtype())) node.dtype = y.dtype();
  if (Elementwise::of(node.op).compares) node.dtype = DType::boolean;
}

Value Binary::operator()(Term a, Term b) const {
  const Value& like = tensor_among(a, b);
  check_takes(*this, like);
  if (this == &pow && !b.tensor && b.real == 2) return square(like);
  // As in PyTorch, a factor is not first rounded to bf16 or f16.
  const bool precise = core::is_floating(like.dtype()) && (this == &multiply || this == &divide);
  const DType dtype = precise ? core::working_type(like.dtype()) : like.dtype();
  return apply(*this, {value_of(a, dtype, like), value_of(b, dtype, like)});
}

Value where(const Value& condition, Term a, Term b) {
  check(condition.dtype() == DType::boolean, Errc::invalid_data_type,
        "the condition {} is not boolean", condition);
  const Value& like = tensor_among(a, b);
  return apply(Choose{},
               {condition, value_of(a, like.dtype(), like), value_of(b, like.dtype(), like)});
}

Value quantize(const Value& x, DType dtype, Term scale, Term zero_point) {
  check_floating(x);
  check(scale.tensor || scale.real > 0, Errc::invalid_arguments, "the scale {} is not positive",
        scale.real);
  const Value wide = in_working_type(x);
  const auto beside = [&](Term term) {
    return cast(value_of(term, wide.dtype(), x), wide.dtype());
  };
  return cast(within(round(wide / beside(scale)) + beside(zero_point), x), dtype);
}

Value dequantize(const Value& x, Term scale, Term zero_point) {
  check(x.dtype() == DType::s8 || x.dtype() == DType::u8, Errc::invalid_data_type,
        "{} is neither s8 nor u8", x);
  return within((cast(x, DType::f32) - zero_point) * scale, x);
}
}  // namespace onednnl::ops
