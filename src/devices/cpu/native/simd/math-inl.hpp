// Vector functions that treat NaN and infinity as <cmath> does. Included once for each target.
#if defined(ONEDNNL_SIMD_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_MATH
#undef ONEDNNL_SIMD_MATH
#else
#define ONEDNNL_SIMD_MATH
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
HWY_INLINE Vec exp(Vec x) { return nan_or(x, hn::Exp(tag, hn::Min(x, splat(89)))); }
HWY_INLINE Vec sigmoid(Vec x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

/// exp of a number that is not positive, in half the steps. It is 0 below the normal range.
HWY_INLINE Vec decay(Vec x) {
  // Adding 1.5 * 2^23 rounds, and leaves the power of two in the low bits.
  const Vec magic = splat(0x1.8p23F),
            shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), magic);
  const Vec power = shifted - magic;
  // The logarithm of 2 in two parts, of which the first has so few bits that its product is exact.
  constexpr float coarse = 355.0F / 512, excess = coarse - std::numbers::ln2;
  const Vec rest = hn::MulAdd(power, splat(excess), hn::MulAdd(power, splat(-coarse), x));
  Vec sum = hn::MulAdd(rest, splat(1.0F / 720), splat(1.0F / 120));
  sum = hn::MulAdd(rest, sum, splat(1.0F / 24));
  sum = hn::MulAdd(rest, sum, splat(1.0F / 6));
  sum = hn::MulAdd(rest, sum, splat(0.5F));
  sum = hn::MulAdd(rest, sum, splat(1));
  const hn::RebindToUnsigned<Tag> words;
  const Vec scale = hn::BitCast(
      tag, hn::ShiftLeft<23>(hn::BitCast(words, shifted)) + hn::BitCast(words, splat(1)));
  return hn::IfThenZeroElse(x < splat(-87.33F), hn::MulAdd(rest * sum, scale, scale));
}

/// (1 - erf(|x|)) / exp(-x * x), to within 1.5e-7 of the first: Abramowitz and Stegun, 7.1.26.
HWY_INLINE Vec scaled_erf_tail(Vec x) {
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1));
  Vec sum = hn::MulAdd(t, splat(1.061405429F), splat(-1.453152027F));
  sum = hn::MulAdd(t, sum, splat(1.421413741F));
  sum = hn::MulAdd(t, sum, splat(-0.284496736F));
  return t * hn::MulAdd(t, sum, splat(0.254829592F));
}
HWY_INLINE Vec erf_tail(Vec x) { return scaled_erf_tail(x) * decay(hn::Neg(x * x)); }

/// The largest of a row that is not NaN, or -infinity.
HWY_INLINE float largest_number(const float* x, Index length) {
  Vec top = splat(-infinity);
  for (Index i = 0; i < length; i += lanes) {
    const Vec next = load(x + i, length - i, -infinity);
    top = hn::IfThenElse(next > top, next, top);
  }
  return hn::ReduceMax(tag, top);
}

/// Writes exp(x - shift) unless `out` is null, and returns the sum of that. No x is above `shift`.
HWY_INLINE float exponentiate(const float* x, float shift, float* out, Index length) {
  constexpr Index run = Index{64} * lanes;  // Long rows are summed in two levels, for accuracy.
  double total = 0;
  for (Index start = 0; start < length; start += run) {
    Vec sum = splat(0);
    for (Index i = start; i < HWY_MIN(length, start + run); i += lanes) {
      const Vec e = decay(load(x + i, length - i, -infinity) - splat(shift));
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
