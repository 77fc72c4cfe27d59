// Vectors of f64, in which floats are summed. Included once for each target.
#if defined(ONEDNNL_SIMD_DOUBLES) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_DOUBLES
#undef ONEDNNL_SIMD_DOUBLES
#else
#define ONEDNNL_SIMD_DOUBLES
#endif

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
using WideTag = hn::ScalableTag<double>;
using WideVec = hn::Vec<WideTag>;
inline constexpr WideTag wide;
inline constexpr Index wide_lanes = hn::MaxLanes(wide);

HWY_INLINE WideVec load_wide(const float* x, Index left) {
  const hn::Rebind<float, WideTag> half;
  return hn::PromoteTo(wide, left >= wide_lanes ? hn::LoadU(half, x) : hn::LoadN(half, x, left));
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
