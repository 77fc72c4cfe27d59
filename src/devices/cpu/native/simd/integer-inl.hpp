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

/// How one step of a product of integers multiplies the words of its operands.
enum class Form {
  pairs,        ///< Two s16 by two s16.
  fused_pairs,  ///< The same with VNNI.
  fours,        ///< Four u8 by four s8, with VNNI.
  /// The same without VNNI. The sum of the first two products saturates beyond s16, as does that of
  /// the others, so the operands must rule that out.
  small_fours,
  /// The same, where each of those sums also has room for that of the next step.
  small_eights,
};

constexpr bool is_of_pairs(Form form) { return form == Form::pairs || form == Form::fused_pairs; }

/// The most rows of a tile. Two steps at a time leave fewer registers for the sums.
constexpr int height_of(Form form) { return form == Form::small_eights ? 4 : 6; }

inline constexpr bool multiplies_fours = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
/// The form if the target has it, so that no loop is compiled for one that it lacks.
constexpr Form if_compiled(Form form) { return multiplies_fours ? form : Form::pairs; }

inline bool has_vnni() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_TARGET == HWY_AVX2
  // A CPU with AVX-512 comes here only to stand in for those that have no VNNI.
  return __builtin_cpu_supports("avxvnni") && !__builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

/// The sums of each two products of u8 and s8, saturated.
HWY_INLINE Pairs short_products(Pairs a, Pairs b) {
  return hn::SatWidenMulPairwiseAdd(HalfTag{}, hn::BitCast(hn::Repartition<std::uint8_t, Tag>{}, a),
                                    hn::BitCast(hn::Repartition<std::int8_t, Tag>{}, b));
}

/// Left to itself, g++ regroups the sums of an unrolled loop, and spills them.
template <Form F = Form::pairs>
HWY_INLINE Integers add_products(Integers sum, Pairs a, Pairs b) {
  // Highway has VNNI only in a further target, for which every kernel would be compiled again.
  if constexpr (F == Form::fours) {
#if HWY_TARGET == HWY_AVX3
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
  if constexpr (F == Form::fused_pairs) {
#if HWY_TARGET == HWY_AVX3
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
  if constexpr (F == Form::small_fours || F == Form::small_eights) {
    a = short_products(a, b);
    b = hn::Set(HalfTag{}, 1);
  }
  const Integers products = hn::WidenMulPairwiseAdd(IntegerTag{}, a, b);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  return sum;
#else
  return sum + products;
#endif
}

/// Two steps of small eights.
HWY_INLINE Integers add_eights(Integers sum, Pairs a, Pairs b, Pairs next_a, Pairs next_b) {
  return add_products(sum, short_products(a, b) + short_products(next_a, next_b),
                      hn::Set(HalfTag{}, 1));
}

/// As `add_products` of small fours, but each half of a word keeps its own sum, which must fit.
HWY_INLINE Integers add_short_products(Integers sum, Pairs a, Pairs b) {
  const Pairs products = short_products(a, b);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  return sum;
#else
  return hn::BitCast(IntegerTag{}, hn::BitCast(HalfTag{}, sum) + products);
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
