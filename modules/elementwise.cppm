// Functions that work on each element. Binary ones broadcast, and take a number on either side.
module;
#include <type_traits>
export module onednnl:elementwise;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;
import :verdict;

export namespace onednnl {
/// The magnitude. The lowest value of an integer type stays as it is.
template <numeric D, int R, Extent... E>
auto abs(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::abs, x, where);
}
/// -1, 0 or 1. The sign of NaN is 0.
template <numeric D, int R, Extent... E>
auto sign(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::sign, x, where);
}
/// The square root; NaN below 0.
template <floating D, int R, Extent... E>
auto sqrt(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::sqrt, x, where);
}
/// 1 / sqrt(x).
template <floating D, int R, Extent... E>
auto rsqrt(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::rsqrt, x, where);
}
/// 1 / x.
template <floating D, int R, Extent... E>
auto reciprocal(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::reciprocal, x, where);
}
/// e to the power x.
template <floating D, int R, Extent... E>
auto exp(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::exp, x, where);
}
/// exp(x) - 1, accurate near 0.
template <floating D, int R, Extent... E>
auto expm1(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::expm1, x, where);
}
/// The natural logarithm.
template <floating D, int R, Extent... E>
auto log(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::log, x, where);
}
/// log(1 + x), accurate near 0.
template <floating D, int R, Extent... E>
auto log1p(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::log1p, x, where);
}
/// The nearest integer; halves go to the even one.
template <floating D, int R, Extent... E>
auto round(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::round, x, where);
}
/// Rounds down.
template <floating D, int R, Extent... E>
auto floor(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::floor, x, where);
}
/// Rounds up.
template <floating D, int R, Extent... E>
auto ceil(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::ceil, x, where);
}
/// Rounds towards 0.
template <floating D, int R, Extent... E>
auto trunc(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::trunc, x, where);
}
/// The sine, of radians.
template <floating D, int R, Extent... E>
auto sin(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::sin, x, where);
}
/// The cosine, of radians.
template <floating D, int R, Extent... E>
auto cos(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::cos, x, where);
}
/// The tangent, of radians.
template <floating D, int R, Extent... E>
auto tan(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::tan, x, where);
}
/// The inverse sine; NaN outside [-1, 1].
template <floating D, int R, Extent... E>
auto asin(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::asin, x, where);
}
/// The inverse cosine; NaN outside [-1, 1].
template <floating D, int R, Extent... E>
auto acos(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::acos, x, where);
}
/// The inverse tangent.
template <floating D, int R, Extent... E>
auto atan(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::atan, x, where);
}
/// The hyperbolic sine.
template <floating D, int R, Extent... E>
auto sinh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::sinh, x, where);
}
/// The hyperbolic cosine.
template <floating D, int R, Extent... E>
auto cosh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::cosh, x, where);
}
/// The hyperbolic tangent.
template <floating D, int R, Extent... E>
auto tanh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::tanh, x, where);
}
/// The inverse hyperbolic sine.
template <floating D, int R, Extent... E>
auto asinh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::asinh, x, where);
}
/// The inverse hyperbolic cosine; NaN below 1.
template <floating D, int R, Extent... E>
auto acosh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::acosh, x, where);
}
/// The inverse hyperbolic tangent; NaN outside [-1, 1].
template <floating D, int R, Extent... E>
auto atanh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::atanh, x, where);
}
/// The error function.
template <floating D, int R, Extent... E>
auto erf(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::erf, x, where);
}

/// max(x, 0).
template <numeric D, int R, Extent... E>
auto relu(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::relu, x, where);
}
/// x above 0, and `slope * x` below.
template <floating D, int R, Extent... E>
auto leaky_relu(const Tensor<D, R, E...>& x, double slope = 0.01, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("leaky_relu", where, ops::leaky_relu, x, slope);
}
/// x above 0, and `alpha * (exp(x) - 1)` below.
template <floating D, int R, Extent... E>
auto elu(const Tensor<D, R, E...>& x, double alpha = 1, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("elu", where, ops::elu, x, alpha);
}
/// The exact GELU, through erf.
template <floating D, int R, Extent... E>
auto gelu(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::gelu, x, where);
}
/// GELU in its tanh approximation, which GPT-2 uses.
template <floating D, int R, Extent... E>
auto gelu_tanh(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::gelu_tanh, x, where);
}
/// 1 / (1 + exp(-x)).
template <floating D, int R, Extent... E>
auto sigmoid(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::sigmoid, x, where);
}
/// x * sigmoid(x), also called swish.
template <floating D, int R, Extent... E>
auto silu(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::silu, x, where);
}
/// log(1 + exp(beta * x)) / beta.
template <floating D, int R, Extent... E>
auto softplus(const Tensor<D, R, E...>& x, double beta = 1, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("softplus", where, ops::softplus, x, beta);
}
/// x * tanh(softplus(x)).
template <floating D, int R, Extent... E>
auto mish(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::mish, x, where);
}
/// clamp(x / 6 + 1 / 2, 0, 1).
template <floating D, int R, Extent... E>
auto hardsigmoid(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("hardsigmoid", where, ops::hardsigmoid, x, 1.0 / 6, 0.5);
}
/// x * hardsigmoid(x).
template <floating D, int R, Extent... E>
auto hardswish(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::unary(ops::hardswish, x, where);
}
/// x above 0, and `slope * x` below, with one slope in all or one for each channel (axis 1).
template <floating D, int R, Extent... E, any_tensor S>
  requires vector_of<S, D, dyn>
auto prelu(const Tensor<D, R, E...>& x, const S& slope, Where where = Where::current()) {
  if constexpr (R > 1)
    detail::must_hold<detail::NameFits<Tensor<D, R, E...>, 1, S::static_extents[0]>>();
  return detail::call<Tensor<D, R, E...>>("prelu", where, ops::prelu, x, slope);
}
/// x * x.
template <numeric D, int R, Extent... E>
auto square(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("square", where, ops::square, x);
}
/// minimum(maximum(x, low), high), with numbers or tensors as the bounds.
template <numeric D, int R, Extent... E, tensor_or_number Low, tensor_or_number High>
  requires combinable<Tensor<D, R, E...>, Low> &&
           combinable<detail::Combined<Tensor<D, R, E...>, Low>, High>
auto clamp(const Tensor<D, R, E...>& x, const Low& low, const High& high,
           Where where = Where::current()) {
  using Out = detail::Combined<detail::Combined<Tensor<D, R, E...>, Low>, High>;
  return detail::call<Out>("clamp", where, ops::clamp, x, detail::term(low), detail::term(high));
}

/// True where x is NaN.
template <floating D, int R, Extent... E>
auto isnan(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<boolean, R, E...>>("isnan", where, ops::is_nan, x);
}
/// True where x is infinite, of either sign.
template <floating D, int R, Extent... E>
auto isinf(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<boolean, R, E...>>("isinf", where, ops::is_inf, x);
}
/// True where x is neither NaN nor infinite.
template <floating D, int R, Extent... E>
auto isfinite(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<boolean, R, E...>>("isfinite", where, ops::is_finite, x);
}

/// The larger of two; NaN if either is.
template <tensor_or_number A, tensor_or_number B>
  requires combinable<A, B>
auto maximum(const A& a, const B& b, Where where = Where::current()) {
  return detail::binary<detail::Combined<A, B>>(ops::maximum, a, b, where);
}
/// The smaller of two; NaN if either is.
template <tensor_or_number A, tensor_or_number B>
  requires combinable<A, B>
auto minimum(const A& a, const B& b, Where where = Where::current()) {
  return detail::binary<detail::Combined<A, B>>(ops::minimum, a, b, where);
}
/// a to the power b. For integers, a negative power is rounded towards 0.
template <tensor_or_number A, tensor_or_number B>
  requires combinable<A, B> && numeric<detail::dtype_among<A, B>>
auto pow(const A& a, const B& b, Where where = Where::current()) {
  return detail::binary<detail::Combined<A, B>>(ops::pow, a, b, where);
}
/// a / b rounded down, the partner of `%`. An integer division by zero is an error.
template <tensor_or_number A, tensor_or_number B>
  requires combinable<A, B> && numeric<detail::dtype_among<A, B>>
auto floor_divide(const A& a, const B& b, Where where = Where::current()) {
  return detail::binary<detail::Combined<A, B>>(ops::floor_divide, a, b, where);
}
/// The angle of the point (b, a), from -pi to pi.
template <tensor_or_number A, tensor_or_number B>
  requires combinable<A, B> && floating<detail::dtype_among<A, B>>
auto atan2(const A& a, const B& b, Where where = Where::current()) {
  return detail::binary<detail::Combined<A, B>>(ops::atan2, a, b, where);
}
/// a where the condition holds, else b. At least one of the two is a tensor.
template <class C, int R, Extent... E, tensor_or_number A, tensor_or_number B>
  requires same_dtype<C, boolean> && combinable<A, B> &&
           broadcastable<Tensor<C, R, E...>, detail::Combined<A, B>>
auto where(const Tensor<C, R, E...>& condition, const A& a, const B& b,
           Where at = Where::current()) {
  using Out = detail::Combined<detail::Combined<A, B>, Tensor<C, R, E...>>;
  return detail::call<Out>("where", at, ops::where, condition, detail::term(a), detail::term(b));
}

/// Converts the elements. Floats become integers by truncation, saturating, and NaN becomes 0.
template <dtype To, class D, int R, Extent... E>
auto cast(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<To, R, E...>>("cast", where, ops::cast, x, core::dtype_of<To>);
}
/// round(x / scale) + zero_point, saturated. Both are numbers, or f32 tensors that broadcast to x.
template <quantized_dtype To, floating D, int R, Extent... E, tensor_or_number Scale,
          tensor_or_number Zero = int>
  requires combinable<Tensor<f32, R, E...>, Scale> && combinable<Tensor<f32, R, E...>, Zero>
auto quantize(const Tensor<D, R, E...>& x, const Scale& scale, const Zero& zero_point = 0,
              Where where = Where::current()) {
  return detail::call<Tensor<To, R, E...>>("quantize", where, ops::quantize, x, core::dtype_of<To>,
                                           detail::term(scale), detail::term(zero_point));
}
/// (x - zero_point) * scale as f32: the inverse of `quantize`.
template <quantized_dtype D, int R, Extent... E, tensor_or_number Scale,
          tensor_or_number Zero = int>
  requires combinable<Tensor<f32, R, E...>, Scale> && combinable<Tensor<f32, R, E...>, Zero>
auto dequantize(const Tensor<D, R, E...>& x, const Scale& scale, const Zero& zero_point = 0,
                Where where = Where::current()) {
  return detail::call<Tensor<f32, R, E...>>("dequantize", where, ops::dequantize, x,
                                            detail::term(scale), detail::term(zero_point));
}
}  // namespace onednnl
