// The loops of the elementwise ops on f32 and s64, by the names of the ops. Those that networks use
// seldom call <cmath> on each element. An op that has no loop on floats runs through its formula.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <hwy/timer.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>

#include "devices/cpu/native/simd/kernels.hpp"

#ifndef ONEDNNL_SIMD_NAMED_LOOP  // This file is read once for each target.
#define ONEDNNL_SIMD_NAMED_LOOP
namespace onednnl::native::simd {
namespace {
struct NamedLoop {
  std::string_view name;
  Loop loop;
};

Loop find_loop(std::span<const NamedLoop> loops, std::string_view name) {
  const auto found = std::ranges::find(loops, name, &NamedLoop::name);
  return found == loops.end() ? nullptr : found->loop;
}
}  // namespace
}  // namespace onednnl::native::simd
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/loops.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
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

/// Highway's sine and cosine hold up to 39,000. The lanes beyond that go to `exact`.
HWY_INLINE Vec periodic(Vec x, Vec near, float (*exact)(float)) {
  const auto is_near = hn::Abs(x) < splat(30'000);
  if (HWY_LIKELY(hn::AllTrue(tag, is_near))) return near;
  HWY_ALIGN float each[lanes];
  hn::Store(x, tag, each);
  for (float& value : each) value = exact(value);
  return hn::IfThenElse(is_near, near, hn::Load(tag, each));
}

/// A vector of each operand, and the op's coefficients.
struct Operands {
  Vec x, y, z;
  float alpha, beta;
};

// clang-format off
#define VECTOR_OP(name, result)                                       \
  HWY_INLINE Vec name##_op(const Operands& operands) {                \
    [[maybe_unused]] const auto& [x, y, z, alpha, beta] = operands;   \
    [[maybe_unused]] const Vec zero = splat(0), one = splat(1);       \
    return result;                                                    \
  }
VECTOR_OP(copy, x)
VECTOR_OP(neg, hn::Neg(x))
VECTOR_OP(abs, hn::Abs(x))
VECTOR_OP(sign, truth(x > zero) - truth(x < zero))
VECTOR_OP(sqrt, hn::Sqrt(x))
VECTOR_OP(rsqrt, one / hn::Sqrt(x))
VECTOR_OP(reciprocal, one / x)
VECTOR_OP(exp, exp(x))
VECTOR_OP(log, log(x))
VECTOR_OP(round, hn::Round(x))
VECTOR_OP(floor, hn::Floor(x))
VECTOR_OP(ceil, hn::Ceil(x))
VECTOR_OP(trunc, hn::Trunc(x))
VECTOR_OP(tanh, nan_or(x, hn::Tanh(tag, x)))
VECTOR_OP(erf, erf(x))
VECTOR_OP(sin, periodic(x, hn::Sin(tag, x), ::sinf))
VECTOR_OP(cos, periodic(x, hn::Cos(tag, x), ::cosf))
VECTOR_OP(relu, relu(x))
VECTOR_OP(leaky_relu, hn::IfThenElse(x > zero, x, x * splat(alpha)))
VECTOR_OP(elu, hn::IfThenElse(x < zero, hn::Expm1(tag, hn::Min(x, zero)) * splat(alpha), x))
VECTOR_OP(sigmoid, sigmoid(x))
VECTOR_OP(silu, x / sigmoid_divisor(x))
VECTOR_OP(hardsigmoid, clamp(hn::MulAdd(x, splat(alpha), splat(beta)), 0, 1))
VECTOR_OP(hardswish, x * clamp(x + splat(3), 0, 6) * splat(1.0F / 6))
VECTOR_OP(clamp, clamp(x, alpha, beta))
VECTOR_OP(bitwise_not, one - x)
VECTOR_OP(add, x + y)
VECTOR_OP(subtract, x - y)
VECTOR_OP(multiply, x * y)
VECTOR_OP(divide, x / y)
VECTOR_OP(maximum, maximum(x, y))
VECTOR_OP(minimum, minimum(x, y))
VECTOR_OP(if_positive, hn::IfThenZeroElse(x <= zero, y))
VECTOR_OP(equal, truth(x == y))
VECTOR_OP(not_equal, one - truth(x == y))
VECTOR_OP(less, truth(x < y))
VECTOR_OP(less_equal, truth(x <= y))
VECTOR_OP(greater, truth(x > y))
VECTOR_OP(greater_equal, truth(x >= y))
VECTOR_OP(choice, hn::IfThenElse(x == zero, z, y))
#undef VECTOR_OP
// clang-format on

HWY_INLINE Vec gelu_op(const Operands& operands) {
  const Vec x = operands.x;
  const Vec tail = normal_tail(x);
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Vec gelu_gradient_op(const Operands& operands) {
  constexpr float root_half = 1 / std::numbers::sqrt2_v<float>;
  const Vec x = operands.x, bell = decay(x * x * splat(-0.5F));
  const Vec tail = splat(0.5F) * scaled_erf_tail(x * splat(root_half)) * bell;
  return operands.y * hn::MulAdd(x * bell, splat(root_half * std::numbers::inv_sqrtpi_v<float>),
                                 hn::IfThenElse(x < splat(0), tail, splat(1) - tail));
}

HWY_INLINE Vec gelu_tanh_op(const Operands& operands) {
  constexpr float factor = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const Vec x = operands.x;
  return x / sigmoid_divisor(x * hn::MulAdd(x * x, splat(factor * 0.044715F), splat(factor)));
}

HWY_INLINE Vec softplus_op(const Operands& operands) {
  const Vec scaled = operands.x * splat(operands.alpha);
  const Vec soft = hn::Log1p(tag, exp(hn::Min(scaled, splat(20)))) / splat(operands.alpha);
  return hn::IfThenElse(scaled <= splat(20), soft, operands.x);
}

HWY_INLINE Vec mish_op(const Operands& operands) {
  const Vec e = exp(hn::Min(operands.x, splat(20))), n = e * (e + splat(2));
  return operands.x * (n / (n + splat(2)));
}

template <Vec (*Apply)(const Operands&), int Arity, bool IsLean = false>
bool vector_loop(const Stream* operands, void* out, int count, double first, double second) {
  const auto alpha = static_cast<float>(first), beta = static_cast<float>(second);
  constexpr int last = Arity - 1;
  const Stream x = operands[0], y = operands[HWY_MIN(1, last)], z = operands[last];
  const auto at = [](const Stream& s, Index i) {
    return static_cast<const float*>(s.data) + i * s.step;
  };
  Index i = 0;
  // For the cheap ops and the commonest, the usual strides get lean loops.
  const auto sweep = [&](const auto& other) HWY_ATTR {
    for (; i + Index{4} * lanes <= count; i += Index{4} * lanes) {
#pragma GCC unroll 4
      for (Index j = i; j < i + Index{4} * lanes; j += lanes)
        hn::StoreU(Apply({hn::LoadU(tag, static_cast<const float*>(x.data) + j), other(j), splat(0),
                          alpha, beta}),
                   tag, static_cast<float*>(out) + j);
    }
  };
  if constexpr (IsLean) {
    if (x.step == 1 && y.step == 1)
      sweep([&](Index j)
                HWY_ATTR { return hn::LoadU(tag, static_cast<const float*>(y.data) + j); });
    else if (last == 1 && x.step == 1)
      sweep([number = hn::LoadU(tag, at(y, 0))](Index) HWY_ATTR { return number; });
  }
  for (; i < count; i += lanes) {
    const Index left = count - i;
    store(Apply({load(at(x, i), left), load(at(y, i), left), load(at(z, i), left), alpha, beta}),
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

Loop float_loop(std::string_view name) {
  // clang-format off
#define VECTOR(name, arity) {#name, vector_loop<name##_op, arity>},
#define LEAN(name, arity) {#name, vector_loop<name##_op, arity, true>},
#define CMATH(name) {#name, unary_loop<::name##f>},
  static constexpr NamedLoop loops[] = {
    LEAN(add, 2) LEAN(subtract, 2) LEAN(multiply, 2) LEAN(if_positive, 2)
    LEAN(relu, 1) LEAN(clamp, 1) LEAN(hardswish, 1) LEAN(round, 1) LEAN(copy, 1)
    LEAN(leaky_relu, 1) LEAN(silu, 1) LEAN(gelu, 1)
    VECTOR(neg, 1) VECTOR(abs, 1) VECTOR(sign, 1) VECTOR(sqrt, 1) VECTOR(rsqrt, 1) VECTOR(exp, 1)
    VECTOR(reciprocal, 1) VECTOR(log, 1) VECTOR(floor, 1) VECTOR(ceil, 1) VECTOR(trunc, 1)
    VECTOR(tanh, 1) VECTOR(erf, 1) VECTOR(elu, 1)
    VECTOR(gelu_tanh, 1) VECTOR(sigmoid, 1) VECTOR(softplus, 1) VECTOR(mish, 1)
    VECTOR(hardsigmoid, 1) VECTOR(sin, 1) VECTOR(cos, 1) VECTOR(bitwise_not, 1)
    VECTOR(divide, 2) VECTOR(maximum, 2) VECTOR(minimum, 2) VECTOR(gelu_gradient, 2)
    VECTOR(equal, 2) VECTOR(not_equal, 2) VECTOR(less, 2) VECTOR(less_equal, 2) VECTOR(greater, 2)
    VECTOR(greater_equal, 2)
    // Their formulas are in f64, which takes longer.
    CMATH(expm1) CMATH(log1p) CMATH(tan) CMATH(asin) CMATH(acos) CMATH(atan)
    CMATH(sinh) CMATH(cosh) CMATH(asinh) CMATH(acosh) CMATH(atanh)
    {"pow", binary_loop<::powf>},
    {"atan2", binary_loop<::atan2f>},
    {"remainder", binary_loop<remainder_of>},
    {"floor_divide", binary_loop<floor_quotient>},
    {"bitwise_and", vector_loop<minimum_op, 2>},
    {"bitwise_or", vector_loop<maximum_op, 2>},
    {"bitwise_xor", vector_loop<not_equal_op, 2>},
  };
#undef VECTOR
#undef LEAN
#undef CMATH
  // clang-format on
  return find_loop(loops, name);
}

Combiners float_combiners() {
  return {vector_loop<add_op, 2, true>, vector_loop<multiply_op, 2, true>,
          vector_loop<maximum_op, 2>, vector_loop<minimum_op, 2>};
}

int float_lanes() { return static_cast<int>(lanes); }
bool has_fma() { return HWY_NATIVE_FMA; }

const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

namespace {
using LongTag = hn::ScalableTag<std::int64_t>;
using Longs = hn::Vec<LongTag>;
constexpr LongTag long_tag;
constexpr hn::Rebind<float, LongTag> truth_tag;
constexpr hn::RebindToFloat<LongTag> double_tag;

template <class D>
HWY_INLINE hn::Vec<D> lanes_at(D d, const Stream& from, Index i, Index left) {
  const auto* first = static_cast<const hn::TFromD<D>*>(from.data) + i * from.step;
  return left >= lanes / 2 ? hn::LoadU(d, first) : hn::LoadN(d, first, left);
}

template <class V>
HWY_INLINE void put(V x, void* out, Index i, Index left) {
  auto* first = static_cast<hn::TFromV<V>*>(out) + i;
  if (left >= lanes / 2)
    hn::StoreU(x, hn::DFromV<V>{}, first);
  else
    hn::StoreN(x, hn::DFromV<V>{}, first, left);
}

HWY_INLINE hn::Vec<decltype(truth_tag)> as_boolean(hn::Mask<LongTag> mask) {
  return hn::DemoteTo(truth_tag,
                      hn::IfThenElseZero(hn::RebindMask(double_tag, mask), hn::Set(double_tag, 1)));
}

// clang-format off
#define WIDE_LOOP(name, result)                                                                  \
  bool name##_wide(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {  \
    const Stream first = in[0], second = in[1];                                                  \
    for (Index i = 0; i < count; i += lanes / 2) {                                               \
      const Longs x = lanes_at(long_tag, first, i, count - i),                                    \
                 y = lanes_at(long_tag, second, i, count - i);                                   \
      put(result, out, i, count - i);                                                            \
    }                                                                                            \
    return true;                                                                                 \
  }
WIDE_LOOP(add, x + y)
WIDE_LOOP(subtract, x - y)
WIDE_LOOP(maximum, hn::Max(x, y))
WIDE_LOOP(minimum, hn::Min(x, y))
WIDE_LOOP(bitwise_and, hn::And(x, y))
WIDE_LOOP(bitwise_or, hn::Or(x, y))
WIDE_LOOP(bitwise_xor, hn::Xor(x, y))
WIDE_LOOP(equal, as_boolean(x == y))
WIDE_LOOP(not_equal, as_boolean(x != y))
WIDE_LOOP(less, as_boolean(x < y))
WIDE_LOOP(less_equal, as_boolean(x <= y))
WIDE_LOOP(greater, as_boolean(x > y))
WIDE_LOOP(greater_equal, as_boolean(x >= y))
#undef WIDE_LOOP
// clang-format on

bool choose_wide(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  for (Index i = 0; i < count; i += lanes / 2) {
    const Index left = count - i;
    const auto truths = hn::PromoteTo(double_tag, lanes_at(truth_tag, in[0], i, left));
    put(hn::IfThenElse(hn::RebindMask(long_tag, truths == hn::Zero(double_tag)),
                       lanes_at(long_tag, in[2], i, left), lanes_at(long_tag, in[1], i, left)),
        out, i, left);
  }
  return true;
}
}  // namespace

Loop wide_vector_loop(std::string_view name) {
  // clang-format off
#define WIDE(name) {#name, name##_wide},
  static constexpr NamedLoop loops[] = {
    WIDE(add) WIDE(subtract) WIDE(maximum) WIDE(minimum) WIDE(bitwise_and) WIDE(bitwise_or)
    WIDE(bitwise_xor) WIDE(equal) WIDE(not_equal) WIDE(less) WIDE(less_equal) WIDE(greater)
    WIDE(greater_equal)
  };
#undef WIDE
  // clang-format on
  return find_loop(loops, name);
}

Loop choice_loop(Index bytes) { return bytes == 8 ? choose_wide : vector_loop<choice_op, 3>; }
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
namespace {
using s64 = std::int64_t;
using u64 = std::uint64_t;  // Overflow wraps around in it, as it does in PyTorch.

s64 negated(s64 x) { return static_cast<s64>(0 - static_cast<u64>(x)); }
s64 floor_remainder(s64 x, s64 y) {
  return y == -1 ? 0 : x % y != 0 && (x < 0) != (y < 0) ? x % y + y : x % y;
}
s64 floor_quotient(s64 x, s64 y) {
  return y == -1 ? negated(x) : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

s64 power(s64 base, s64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1, square = base;
  for (u64 bits = exponent; bits != 0; bits >>= 1, square *= square)
    if (bits & 1) result *= square;
  return static_cast<s64>(result);
}

template <auto Function>
bool unary(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  for (Index i = 0; i < count; ++i) static_cast<s64*>(out)[i] = Function(in[0].at<s64>(i));
  return true;
}

template <auto Function, bool Divides = false, class T = s64>
bool binary(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  for (Index i = 0; i < count; ++i) {
    if (Divides && in[1].at<T>(i) == 0) return false;
    static_cast<T*>(out)[i] = static_cast<T>(Function(in[0].at<T>(i), in[1].at<T>(i)));
  }
  return true;
}

template <auto Function>
constexpr Loop on_doubles = binary<Function, false, double>;

constexpr NamedLoop scalar_loops[] = {
    {"multiply", binary<+[](u64 x, u64 y) { return x * y; }>},
    {"floor_divide", binary<floor_quotient, true>},
    {"remainder", binary<floor_remainder, true>},
    {"pow", binary<power>},
    {"neg", unary<negated>},
    {"abs", unary<+[](s64 x) { return x < 0 ? negated(x) : x; }>},
    {"sign", unary<+[](s64 x) { return s64{(x > 0) - (x < 0)}; }>},
    {"relu", unary<+[](s64 x) { return std::max<s64>(x, 0); }>},
    {"bitwise_not", unary<+[](s64 x) { return ~x; }>},
};

constexpr Combiners double_combiners = {
    on_doubles<+[](double x, double y) { return x + y; }>,
    on_doubles<+[](double x, double y) { return x * y; }>,
    on_doubles<+[](double x, double y) { return std::isnan(y) ? y : std::max(x, y); }>,
    on_doubles<+[](double x, double y) { return std::isnan(y) ? y : std::min(x, y); }>};
}  // namespace

HWY_EXPORT(float_loop);
HWY_EXPORT(wide_vector_loop);
HWY_EXPORT(choice_loop);
HWY_EXPORT(float_combiners);
HWY_EXPORT(float_lanes);
HWY_EXPORT(has_fma);
HWY_EXPORT(target_name);

Loop float_loop(std::string_view name) { return HWY_DYNAMIC_DISPATCH(float_loop)(name); }
Loop integer_loop(std::string_view name) {
  const Loop loop = HWY_DYNAMIC_DISPATCH(wide_vector_loop)(name);
  return loop ? loop : find_loop(scalar_loops, name);
}
Loop choice_loop(Index bytes) { return HWY_DYNAMIC_DISPATCH(choice_loop)(bytes); }

Combiners combiners(float /*type*/) { return HWY_DYNAMIC_DISPATCH(float_combiners)(); }
Combiners combiners(double /*type*/) { return double_combiners; }
Combiners combiners(s64 /*type*/) {
  return {integer_loop("add"), integer_loop("multiply"), integer_loop("maximum"),
          integer_loop("minimum")};
}

bool is_addition(std::string_view name) { return name == "add"; }
bool is_rectifier(std::string_view name) { return name == "relu"; }
const char* target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }
int float_lanes() { return HWY_DYNAMIC_DISPATCH(float_lanes)(); }
bool has_fma() { return HWY_DYNAMIC_DISPATCH(has_fma)(); }
std::string processor_name() {
  char name[100] = {};
  hwy::platform::GetCpuString(name);
  return name;
}
}  // namespace onednnl::native::simd
#endif
