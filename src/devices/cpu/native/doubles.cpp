// The elementwise ops on f64, one element at a time.
module;
#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double normal_share(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double soft(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }

double unary_f64(Op op, double x, double alpha, double beta) {
  constexpr double tanh_factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (op) {  // clang-format off
#define CMATH(name) case Op::name: return std::name(x);
    CMATH(abs) CMATH(sqrt) CMATH(exp) CMATH(expm1) CMATH(log) CMATH(log1p) CMATH(floor) CMATH(ceil)
    CMATH(trunc) CMATH(sin) CMATH(cos) CMATH(tan) CMATH(asin) CMATH(acos) CMATH(atan) CMATH(sinh)
    CMATH(cosh) CMATH(tanh) CMATH(asinh) CMATH(acosh) CMATH(atanh) CMATH(erf)
#undef CMATH
    case Op::neg: return -x;
    case Op::sign: return (x > 0) - (x < 0);
    case Op::rsqrt: return 1 / std::sqrt(x);
    case Op::reciprocal: return 1 / x;
    case Op::round: return std::nearbyint(x);
    case Op::relu: return x < 0 ? 0 : x;
    case Op::leaky_relu: return x > 0 ? x : x * alpha;
    case Op::elu: return x < 0 ? std::expm1(x) * alpha : x;
    case Op::gelu: return x * normal_share(x);
    case Op::gelu_tanh: return x * logistic(tanh_factor * x * (1 + 0.044715 * x * x));
    case Op::sigmoid: return logistic(x);
    case Op::silu: return x / (1 + std::exp(-x));
    case Op::softplus: return x * alpha > 20 ? x : soft(x * alpha) / alpha;
    case Op::mish: return x * std::tanh(soft(x));
    case Op::hardsigmoid: return std::clamp(x * alpha + beta, 0.0, 1.0);
    case Op::hardswish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    default: return std::clamp(x, alpha, beta);
  }  // clang-format on
}

double binary_f64(Op op, double x, double y) {
  // Python's rules: the remainder has the divisor's sign, and the quotient goes with it.
  const double rest = op == Op::remainder || op == Op::floor_divide ? std::fmod(x, y) : 0;
  const bool wraps = rest != 0 && (rest < 0) != (y < 0);
  constexpr double bell_height = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  switch (op) {  // clang-format off
    case Op::add: return x + y;
    case Op::subtract: return x - y;
    case Op::multiply: return x * y;
    case Op::divide: return x / y;
    case Op::floor_divide: return y == 0 ? x / y : std::round((x - rest) / y) - (wraps ? 1 : 0);
    case Op::remainder: return wraps ? rest + y : rest;
    case Op::pow: return std::pow(x, y);
    case Op::atan2: return std::atan2(x, y);
    case Op::maximum: return std::isnan(y) ? y : std::max(x, y);
    case Op::minimum: return std::isnan(y) ? y : std::min(x, y);
    case Op::if_positive: return x <= 0 ? 0 : y;
    case Op::gelu_gradient: return y * (normal_share(x) + x * std::exp(-x * x / 2) * bell_height);
    case Op::equal: return x == y;
    case Op::not_equal: return x != y;
    case Op::less: return x < y;
    case Op::less_equal: return x <= y;
    case Op::greater: return x > y;
    default: return x >= y;
  }  // clang-format on
}

template <Op Kind>
bool loop(const simd::Stream* in, void* output, int count, double alpha, double beta) {
  using Out = std::conditional_t<core::is_comparison(Kind), float, double>;
  auto* out = static_cast<Out*>(output);
  for (Extent i = 0; i < count; ++i) {
    const auto at = [&](int n) { return static_cast<const double*>(in[n].data)[i * in[n].step]; };
    if constexpr (Kind == Op::where)
      out[i] = at(static_cast<const float*>(in[0].data)[i * in[0].step] != 0 ? 1 : 2);
    else if constexpr (core::is_binary(Kind))
      out[i] = static_cast<Out>(binary_f64(Kind, at(0), at(1)));
    else
      out[i] = unary_f64(Kind, at(0), alpha, beta);
  }
  return true;
}
}  // namespace

simd::Loop f64_loop(Op op) {
  switch (op) {  // clang-format off
#define LOOP(name) case Op::name: return loop<Op::name>;
    ONEDNNL_UNARY_OPS(LOOP) ONEDNNL_BINARY_OPS(LOOP) LOOP(where)
#undef LOOP
    default: return nullptr;
  }  // clang-format on
}
}  // namespace onednnl::native
