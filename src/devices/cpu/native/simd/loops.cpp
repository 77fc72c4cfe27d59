// The elementwise ops on f32. Those that networks use seldom call <cmath> on each element.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cmath>
#include <numbers>

#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/loops.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
using core::Op;

HWY_INLINE Vec truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE Vec erf(Vec x) {
  // Near 0 the tail's absolute error is too large a share, and Taylor's series takes over.
  const Vec s = x * x;
  Vec series = hn::MulAdd(s, splat(-1.0F / 1320), splat(1.0F / 216));
  series = hn::MulAdd(s, series, splat(-1.0F / 42));
  series = hn::MulAdd(s, series, splat(1.0F / 10));
  series = hn::MulAdd(s, series, splat(-1.0F / 3));
  series = hn::MulAdd(s, series, splat(1)) * x * splat(2 * std::numbers::inv_sqrtpi_v<float>);
  return hn::IfThenElse(s < splat(0.25F), series, hn::CopySign(splat(1) - erf_tail(x), x));
}

HWY_INLINE Vec log(Vec x) {
  const Vec special = hn::IfThenElse(x == splat(0), splat(-infinity),
                                     hn::IfThenElse(x < splat(0), hn::NaN(tag), x));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(infinity)), hn::Log(tag, x), special);
}

template <Op Kind>
HWY_INLINE Vec apply(Vec x, Vec y, Vec z, float alpha, float beta) {
  const Vec zero = splat(0), one = splat(1);
  // clang-format off
  if constexpr (Kind == Op::neg) return hn::Neg(x);
  if constexpr (Kind == Op::abs) return hn::Abs(x);
  if constexpr (Kind == Op::sign) return truth(x > zero) - truth(x < zero);
  if constexpr (Kind == Op::sqrt) return hn::Sqrt(x);
  if constexpr (Kind == Op::rsqrt) return one / hn::Sqrt(x);
  if constexpr (Kind == Op::reciprocal) return one / x;
  if constexpr (Kind == Op::exp) return exp(x);
  if constexpr (Kind == Op::log) return log(x);
  if constexpr (Kind == Op::round) return hn::Round(x);
  if constexpr (Kind == Op::floor) return hn::Floor(x);
  if constexpr (Kind == Op::ceil) return hn::Ceil(x);
  if constexpr (Kind == Op::trunc) return hn::Trunc(x);
  if constexpr (Kind == Op::tanh) return nan_or(x, hn::Tanh(tag, x));
  if constexpr (Kind == Op::erf) return erf(x);
  if constexpr (Kind == Op::relu) return relu(x);
  if constexpr (Kind == Op::leaky_relu) return hn::IfThenElse(x > zero, x, x * splat(alpha));
  if constexpr (Kind == Op::elu) return hn::IfThenElse(x < zero, hn::Expm1(tag, hn::Min(x, zero)) * splat(alpha), x);
  if constexpr (Kind == Op::sigmoid) return sigmoid(x);
  if constexpr (Kind == Op::silu) return x / (one + exp(hn::Neg(x)));
  if constexpr (Kind == Op::hardsigmoid) return clamp(hn::MulAdd(x, splat(alpha), splat(beta)), 0, 1);
  if constexpr (Kind == Op::hardswish) return x * clamp(x + splat(3), 0, 6) * splat(1.0F / 6);
  if constexpr (Kind == Op::clamp) return clamp(x, alpha, beta);
  if constexpr (Kind == Op::bitwise_not) return one - x;
  if constexpr (Kind == Op::add) return x + y;
  if constexpr (Kind == Op::subtract) return x - y;
  if constexpr (Kind == Op::multiply) return x * y;
  if constexpr (Kind == Op::divide) return x / y;
  if constexpr (Kind == Op::maximum) return maximum(x, y);
  if constexpr (Kind == Op::minimum) return minimum(x, y);
  if constexpr (Kind == Op::if_positive) return hn::IfThenZeroElse(x <= zero, y);
  if constexpr (Kind == Op::equal) return truth(x == y);
  if constexpr (Kind == Op::not_equal) return one - truth(x == y);
  if constexpr (Kind == Op::less) return truth(x < y);
  if constexpr (Kind == Op::less_equal) return truth(x <= y);
  if constexpr (Kind == Op::greater) return truth(x > y);
  if constexpr (Kind == Op::greater_equal) return truth(x >= y);
  if constexpr (Kind == Op::where) return hn::IfThenElse(x == zero, z, y);
  // clang-format on
  if constexpr (Kind == Op::gelu) {
    const Vec tail = splat(0.5F) * erf_tail(x * splat(1 / std::numbers::sqrt2_v<float>));
    return x * hn::IfThenElse(x < zero, tail, one - tail);
  }
  if constexpr (Kind == Op::gelu_gradient) {
    constexpr float root_half = 1 / std::numbers::sqrt2_v<float>;
    const Vec bell = decay(x * x * splat(-0.5F));
    const Vec tail = splat(0.5F) * scaled_erf_tail(x * splat(root_half)) * bell;
    return y * hn::MulAdd(x * bell, splat(root_half * std::numbers::inv_sqrtpi_v<float>),
                          hn::IfThenElse(x < zero, tail, one - tail));
  }
  if constexpr (Kind == Op::gelu_tanh) {
    constexpr float factor = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    return x * sigmoid(x * hn::MulAdd(x * x, splat(factor * 0.044715F), splat(factor)));
  }
  if constexpr (Kind == Op::softplus) {
    const Vec scaled = x * splat(alpha);
    const Vec soft = hn::Log1p(tag, exp(hn::Min(scaled, splat(20)))) / splat(alpha);
    return hn::IfThenElse(scaled <= splat(20), soft, x);
  }
  if constexpr (Kind == Op::mish) {
    const Vec e = exp(hn::Min(x, splat(20))), n = e * (e + splat(2));
    return x * (n / (n + splat(2)));
  }
}

constexpr bool is_cheap(Op op) {
  return (op >= Op::add && op <= Op::multiply) || op == Op::relu || op == Op::clamp ||
         op == Op::hardswish || op == Op::if_positive || op == Op::round;
}

template <Op Kind>
bool vector_loop(const Stream* operands, void* out, int count, double first, double second) {
  const auto alpha = static_cast<float>(first), beta = static_cast<float>(second);
  constexpr int last = Kind == Op::where ? 2 : Kind >= Op::add ? 1 : 0;
  const Stream x = operands[0], y = operands[HWY_MIN(1, last)], z = operands[last];
  const auto at = [](const Stream& s, Index i) {
    return static_cast<const float*>(s.data) + i * s.step;
  };
  Index i = 0;
  // The cheap ops wait on their own loop, so the common strides get lean ones.
  const auto sweep = [&](const auto& other) HWY_ATTR {
    for (; i + Index{4} * lanes <= count; i += Index{4} * lanes) {
#pragma GCC unroll 4
      for (Index j = i; j < i + Index{4} * lanes; j += lanes)
        hn::StoreU(apply<Kind>(hn::LoadU(tag, static_cast<const float*>(x.data) + j), other(j),
                               splat(0), alpha, beta),
                   tag, static_cast<float*>(out) + j);
    }
  };
  if constexpr (is_cheap(Kind)) {
    if (x.step == 1 && y.step == 1)
      sweep([&](Index j)
                HWY_ATTR { return hn::LoadU(tag, static_cast<const float*>(y.data) + j); });
    else if (last == 1 && x.step == 1)
      sweep([number = hn::LoadU(tag, at(y, 0))](Index) HWY_ATTR { return number; });
  }
  for (; i < count; i += lanes) {
    const Index left = count - i;

    store(
        apply<Kind>(load(at(x, i), left), load(at(y, i), left), load(at(z, i), left), alpha, beta),
        static_cast<float*>(out) + i, left);
  }
  return true;
}

template <float (*Function)(float)>
bool unary_loop(const Stream* operands, void* out, int count, double /*alpha*/, double /*beta*/) {
  const auto* x = static_cast<const float*>(operands[0].data);
  for (Index i = 0; i < count; ++i) static_cast<float*>(out)[i] = Function(x[i * operands[0].step]);
  return true;
}

template <float (*Function)(float, float)>
bool binary_loop(const Stream* operands, void* out, int count, double /*alpha*/, double /*beta*/) {
  const auto* x = static_cast<const float*>(operands[0].data);
  const auto* y = static_cast<const float*>(operands[1].data);
  for (Index i = 0; i < count; ++i)
    static_cast<float*>(out)[i] = Function(x[i * operands[0].step], y[i * operands[1].step]);
  return true;
}

// Python's rules: the remainder has the divisor's sign, and the quotient goes with it.
float remainder_of(float a, float b) {
  const float rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

float floor_quotient(float a, float b) {
  if (b == 0) return a / b;
  const float rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1.0F : 0.0F);
}
}  // namespace

Loop float_loop(Op op) {
  // clang-format off
#define VECTOR(name) case Op::name: return vector_loop<Op::name>;
#define CMATH(name) case Op::name: return unary_loop<::name##f>;
  switch (op) {
    VECTOR(neg) VECTOR(abs) VECTOR(sign) VECTOR(sqrt) VECTOR(rsqrt) VECTOR(reciprocal) VECTOR(exp)
    VECTOR(log) VECTOR(round) VECTOR(floor) VECTOR(ceil) VECTOR(trunc) VECTOR(tanh) VECTOR(erf)
    VECTOR(relu) VECTOR(leaky_relu) VECTOR(elu) VECTOR(gelu) VECTOR(gelu_tanh) VECTOR(sigmoid)
    VECTOR(silu) VECTOR(softplus) VECTOR(mish) VECTOR(hardsigmoid) VECTOR(hardswish) VECTOR(clamp)
    VECTOR(bitwise_not) VECTOR(add) VECTOR(subtract) VECTOR(multiply) VECTOR(divide)
    VECTOR(maximum) VECTOR(minimum) VECTOR(equal) VECTOR(not_equal) VECTOR(less)
    VECTOR(less_equal) VECTOR(greater) VECTOR(greater_equal) VECTOR(where) VECTOR(if_positive)
    VECTOR(gelu_gradient)
    CMATH(expm1) CMATH(log1p) CMATH(sin) CMATH(cos) CMATH(tan) CMATH(asin) CMATH(acos) CMATH(atan)
    CMATH(sinh) CMATH(cosh) CMATH(asinh) CMATH(acosh) CMATH(atanh)
    case Op::bitwise_and: return vector_loop<Op::minimum>;
    case Op::bitwise_or: return vector_loop<Op::maximum>;
    case Op::bitwise_xor: return vector_loop<Op::not_equal>;
    case Op::pow: return binary_loop<::powf>;
    case Op::atan2: return binary_loop<::atan2f>;
    case Op::remainder: return binary_loop<remainder_of>;
    case Op::floor_divide: return binary_loop<floor_quotient>;
    default: return nullptr;
  }
#undef VECTOR
#undef CMATH
  // clang-format on
}

const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(float_loop);
HWY_EXPORT(target_name);
Loop float_loop(core::Op op) { return HWY_DYNAMIC_DISPATCH(float_loop)(op); }
const char* target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }
}  // namespace onednnl::native::simd
#endif
