// The vector type, and loads and stores of part of one. Included once for each target.
#if defined(ONEDNNL_SIMD_VECTOR) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_VECTOR
#undef ONEDNNL_SIMD_VECTOR
#else
#define ONEDNNL_SIMD_VECTOR
#endif

#include <hwy/highway.h>

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
inline constexpr Tag tag;
inline constexpr int lanes = hn::MaxLanes(tag);
inline constexpr float infinity = std::numeric_limits<float>::infinity();
/// Whether the target has instructions that convert f16.
inline constexpr bool converts_f16 = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : HWY_ARCH_ARM_A64;

HWY_INLINE Vec splat(float x) { return hn::Set(tag, x); }

/// `older` becomes `newer`, and that `next`. No template of the standard library may take or give a
/// vector: it is compiled for no instruction set, and unless it is inlined passes it in another
/// way.
HWY_INLINE void take_turn(Vec& newer, Vec& older, Vec next) {
  older = newer;
  newer = next;
}

/// Loads a vector, or if fewer than that are `left`, those and then `fill`.
HWY_INLINE Vec load(const float* from, Index left, float fill = 0) {
  return left >= lanes ? hn::LoadU(tag, from) : hn::LoadNOr(splat(fill), tag, from, left);
}

HWY_INLINE void store(Vec x, float* to, Index left) {
  if (left >= lanes)
    hn::StoreU(x, tag, to);
  else
    hn::StoreN(x, tag, to, left);
}

/// Fetches a cache line to write to. Another core may hold it, and then has to give it up.
HWY_INLINE void claim(const float* line) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

HWY_INLINE Vec nan_or(Vec x, Vec y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }
HWY_INLINE Vec maximum(Vec a, Vec b) { return nan_or(a, nan_or(b, hn::Max(a, b))); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return nan_or(a, nan_or(b, hn::Min(a, b))); }

HWY_INLINE Vec relu(Vec x) { return hn::IfThenZeroElse(x < splat(0), x); }

HWY_INLINE Vec clamp(Vec x, float low, float high) {
  return nan_or(x, hn::Min(hn::Max(x, splat(low)), splat(high)));
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
