// Vector functions that treat NaN and infinity as <cmath> does. Included once for each target.
#if defined(ONEDNNL_SIMD_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_MATH
#undef ONEDNNL_SIMD_MATH
#else
#define ONEDNNL_SIMD_MATH
#endif

#include <hwy/contrib/math/math-inl.h>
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

HWY_INLINE Vec splat(float x) { return hn::Set(tag, x); }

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

HWY_INLINE Vec nan_or(Vec x, Vec y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }
HWY_INLINE Vec maximum(Vec a, Vec b) { return nan_or(a, nan_or(b, hn::Max(a, b))); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return nan_or(a, nan_or(b, hn::Min(a, b))); }

HWY_INLINE Vec clamp(Vec x, float low, float high) {
  return nan_or(x, hn::Min(hn::Max(x, splat(low)), splat(high)));
}

HWY_INLINE Vec exp(Vec x) { return nan_or(x, hn::Exp(tag, hn::Min(x, splat(89)))); }
HWY_INLINE Vec sigmoid(Vec x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

/// 1 - erf(|x|) to within 1.5e-7: Abramowitz and Stegun, formula 7.1.26.
HWY_INLINE Vec erf_tail(Vec x) {
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1));
  Vec sum = hn::MulAdd(t, splat(1.061405429F), splat(-1.453152027F));
  sum = hn::MulAdd(t, sum, splat(1.421413741F));
  sum = hn::MulAdd(t, sum, splat(-0.284496736F));
  sum = hn::MulAdd(t, sum, splat(0.254829592F));
  return t * sum * hn::Exp(tag, hn::Neg(x * x));
}

/// The largest of a row that is not NaN, or -infinity.
HWY_INLINE float largest_number(const float* x, Index length) {
  Vec top = splat(-infinity);
  for (Index i = 0; i < length; i += lanes) {
    const Vec next = load(x + i, length - i, -infinity);
    top = hn::IfThenElse(next > top, next, top);
  }
  return hn::ReduceMax(tag, top);
}

/// Writes exp(x - shift) unless `out` is null, and returns the sum of that.
HWY_INLINE float exponentiate(const float* x, float shift, float* out, Index length) {
  constexpr Index run = 4096;  // Long rows are summed in two levels, for accuracy.
  double total = 0;
  for (Index start = 0; start < length; start += run) {
    Vec sum = splat(0);
    for (Index i = start; i < HWY_MIN(length, start + run); i += lanes) {
      const Vec e = exp(load(x + i, length - i, -infinity) - splat(shift));
      if (out) store(e, out + i, length - i);
      sum = sum + e;
    }
    total += hn::ReduceSum(tag, sum);
  }
  return static_cast<float>(total);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
