// The loops on lanes of eight bytes: the elementwise ops on s64, and the combiners of f64.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "devices/cpu/native/simd/kernels.hpp"
#include "devices/cpu/native/simd/named_loop.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/wide_loops.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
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

Loop wide_choice_loop() { return choose_wide; }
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

HWY_EXPORT(wide_vector_loop);
HWY_EXPORT(wide_choice_loop);

Loop integer_loop(std::string_view name) {
  const Loop loop = HWY_DYNAMIC_DISPATCH(wide_vector_loop)(name);
  return loop ? loop : find_loop(scalar_loops, name);
}
Loop wide_choice_loop() { return HWY_DYNAMIC_DISPATCH(wide_choice_loop)(); }

Combiners combiners(double /*type*/) { return double_combiners; }
Combiners combiners(s64 /*type*/) {
  return {integer_loop("add"), integer_loop("multiply"), integer_loop("maximum"),
          integer_loop("minimum")};
}
}  // namespace onednnl::native::simd
#endif
