// Elementwise loops on integers, and conversions. A tile holds integers as s64 lanes, f64 as
// itself, and other floats and booleans as f32 lanes.
module;
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "devices/cpu/native/simd/kernels.hpp"
#include "base/parallel.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using simd::Stream;
using u64 = std::uint64_t;  // Overflow wraps around in it, as it does in PyTorch.

template <class T>
T at(const Stream& stream, Extent i) {
  return static_cast<const T*>(stream.data)[i * stream.step];
}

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
  for (Extent i = 0; i < count; ++i) static_cast<s64*>(out)[i] = Function(at<s64>(in[0], i));
  return true;
}

template <auto Function, bool Divides = false>
bool binary(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  using Lane = std::conditional_t<std::is_same_v<decltype(Function(0, 0)), bool>, float, s64>;
  for (Extent i = 0; i < count; ++i) {
    if (Divides && at<s64>(in[1], i) == 0) return false;
    static_cast<Lane*>(out)[i] = static_cast<Lane>(Function(at<s64>(in[0], i), at<s64>(in[1], i)));
  }
  return true;
}

bool choose(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  for (Extent i = 0; i < count; ++i)
    static_cast<s64*>(out)[i] = at<s64>(in[at<float>(in[0], i) != 0 ? 1 : 2], i);
  return true;
}

/// An inexact result gets an odd last bit, so that rounding it again is as good as rounding once.
float rounded_to_odd(double wide) {
  const auto nearest = static_cast<float>(wide);
  if (nearest == wide || !std::isfinite(nearest)) return nearest;
  const std::uint32_t away = std::abs(nearest) > std::abs(wide) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - away) | 1U);
}

template <class From, class To>
bool convert(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  using Limits = std::numeric_limits<To>;
  for (Extent i = 0; i < count; ++i) {
    const From x = at<From>(in[0], i);
    if constexpr (std::is_same_v<To, bool>) {
      static_cast<float*>(out)[i] = x != 0;
    } else if constexpr (std::is_floating_point_v<To>) {
      static_cast<To*>(out)[i] = static_cast<To>(x);
    } else if constexpr (!std::is_integral_v<To>) {
      static_cast<float*>(out)[i] =
          To(std::is_same_v<From, float> ? static_cast<float>(x)
                                         : rounded_to_odd(static_cast<double>(x)));
    } else if constexpr (std::is_integral_v<From>) {
      static_cast<s64*>(out)[i] = s64{static_cast<To>(x)};
    } else {
      static_cast<s64*>(out)[i] = std::isnan(x)                           ? 0
                                  : x >= static_cast<From>(Limits::max()) ? s64{Limits::max()}
                                  : x <= static_cast<From>(Limits::min()) ? s64{Limits::min()}
                                                                          : static_cast<s64>(x);
    }
  }
  return true;
}

simd::Loop integer_loop(Op op) {
  switch (op) {  // clang-format off
    case Op::neg: return unary<negated>;
    case Op::abs: return unary<+[](s64 x) { return x < 0 ? negated(x) : x; }>;
    case Op::sign: return unary<+[](s64 x) { return s64{(x > 0) - (x < 0)}; }>;
    case Op::relu: return unary<+[](s64 x) { return std::max<s64>(x, 0); }>;
    case Op::bitwise_not: return unary<+[](s64 x) { return ~x; }>;
    case Op::add: return binary<+[](u64 x, u64 y) { return x + y; }>;
    case Op::subtract: return binary<+[](u64 x, u64 y) { return x - y; }>;
    case Op::multiply: return binary<+[](u64 x, u64 y) { return x * y; }>;
    case Op::floor_divide: return binary<floor_quotient, true>;
    case Op::remainder: return binary<floor_remainder, true>;
    case Op::pow: return binary<power>;
    case Op::maximum: return binary<+[](s64 x, s64 y) { return x > y ? x : y; }>;
    case Op::minimum: return binary<+[](s64 x, s64 y) { return x < y ? x : y; }>;
    case Op::bitwise_and: return binary<+[](s64 x, s64 y) { return x & y; }>;
    case Op::bitwise_or: return binary<+[](s64 x, s64 y) { return x | y; }>;
    case Op::bitwise_xor: return binary<+[](s64 x, s64 y) { return x ^ y; }>;
    case Op::equal: return binary<+[](s64 x, s64 y) { return x == y; }>;
    case Op::not_equal: return binary<+[](s64 x, s64 y) { return x != y; }>;
    case Op::less: return binary<+[](s64 x, s64 y) { return x < y; }>;
    case Op::less_equal: return binary<+[](s64 x, s64 y) { return x <= y; }>;
    case Op::greater: return binary<+[](s64 x, s64 y) { return x > y; }>;
    case Op::greater_equal: return binary<+[](s64 x, s64 y) { return x >= y; }>;
    case Op::where: return choose;
    default: return nullptr;
  }  // clang-format on
}

}  // namespace

simd::Loop loop_for(Op op, DType dtype) {
  return core::is_integer(dtype) ? integer_loop(op)
         : dtype == DType::f64   ? f64_loop(op)
                                 : simd::float_loop(op);
}

simd::Loop cast_loop(DType from, DType to) {
  return core::with_type(to, [&]<class To>(To) -> simd::Loop {
    return core::is_integer(from) ? convert<s64, To>
           : from == DType::f64   ? convert<f64, To>
                                  : convert<f32, To>;
  });
}

float largest_magnitude(DType dtype, const void* elements, Extent count) {
  const Extent size = core::size_of(dtype);
  // The bits of magnitudes are in their order, with NaN above all.
  std::atomic<std::uint32_t> top = 0;
  core::parallel_for(core::ceil_div(count, 64), 8, [&](Extent begin, Extent end, int) {
    const auto own = std::bit_cast<std::uint32_t>(
        simd::largest_magnitude(static_cast<const std::byte*>(elements) + begin * 64 * size,
                                std::min(end * 64, count) - begin * 64, size));
    for (std::uint32_t seen = top; seen < own && !top.compare_exchange_weak(seen, own);) {
    }
  });
  return std::bit_cast<float>(top.load());
}

bool all_finite(DType dtype, const void* elements, Extent count) {
  return core::with_type(dtype, [&]<class T>(T) {
    const auto* first = static_cast<const T*>(elements);
    return std::all_of(first, first + count,
                       [](T x) { return std::isfinite(static_cast<double>(x)); });
  });
}
}  // namespace onednnl::native
