// Vectors of integers, and the step of their products. Included once for each target.
#if defined(ONEDNNL_SIMD_INTEGER) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_INTEGER
#undef ONEDNNL_SIMD_INTEGER
#else
#define ONEDNNL_SIMD_INTEGER
#endif

#include <cstdint>

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
using IntegerTag = hn::RebindToSigned<Tag>;
using Integers = hn::Vec<IntegerTag>;
using HalfTag = hn::Repartition<std::int16_t, Tag>;
using Pairs = hn::Vec<HalfTag>;

inline constexpr bool may_have_bytes = HWY_TARGET == HWY_AVX3;

inline bool has_vnni() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

/// Adds two products of s16 to each sum, or with `Bytes`, four of the u8 in `a` and the s8 in `b`.
/// Left to itself, g++ regroups the sums of an unrolled loop, and spills them.
template <bool Bytes = false>
HWY_INLINE Integers add_products(Integers sum, Pairs a, Pairs b) {
#if HWY_TARGET == HWY_AVX3
  // Highway has this only in a further target, for which every kernel would be compiled again.
  if constexpr (Bytes) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  const Integers products = hn::WidenMulPairwiseAdd(IntegerTag{}, a, b);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  return sum;
#else
  return sum + products;
#endif
}

/// Rounds numbers of less than 2^22 to the nearest, and halves to even.
HWY_INLINE Integers nearest_within_range(Vec x) {
  const Vec shift = splat(0x1.8p23F);
  return hn::BitCast(IntegerTag{}, x + shift) - hn::BitCast(IntegerTag{}, shift);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
