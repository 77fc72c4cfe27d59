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
/// The logarithm of 2 in two parts, of which the first has so few bits that its product is exact.
inline constexpr float coarse_log_2 = 355.0F / 512, log_2_excess = coarse_log_2 - std::numbers::ln2;

HWY_INLINE Vec exp(Vec x) { return nan_or(x, hn::Exp(tag, hn::Min(x, splat(89)))); }

/// With the coefficients from the highest power down.
template <class... Numbers>
HWY_INLINE Vec polynomial(Vec x, float first, Numbers... rest) {
  Vec sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// Adding this rounds a number from -127 to 128, and leaves a float's exponent in the low bits.
inline constexpr float exponent_shift = 0x1.8p23F + 127;
/// 2 to that number, but 0 for the least and infinity for the largest.
HWY_INLINE Vec power_of_two(Vec shifted) {
  return hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>{}, shifted)));
}

/// 1 + exp(-x), to within three roundings. It is infinite below -88.4, and anything for NaN.
HWY_INLINE Vec sigmoid_divisor(Vec x) {
  x = hn::Min(hn::Max(x, splat(-89)), splat(64));
  const Vec shifted = hn::MulAdd(x, splat(-std::numbers::log2e_v<float>), splat(exponent_shift));
  const Vec power = shifted - splat(exponent_shift);
  const Vec rest =
      hn::MulAdd(power, splat(log_2_excess), hn::NegMulSub(power, splat(coarse_log_2), x));
  return hn::MulAdd(
      polynomial(rest, 0.008290318F, 0.041897986F, 0.16667637F, 0.49999148F, 0.9999997F, 1.0F),
      power_of_two(shifted), splat(1));
}
HWY_INLINE Vec sigmoid(Vec x) { return nan_or(x, splat(1) / sigmoid_divisor(x)); }

/// The chance that a standard normal number exceeds |x|. Times the larger of 1 and |x|, it is right
/// to within 2.5e-7. The first polynomial is a minimax fit of its logarithm. Anything for NaN.
HWY_INLINE Vec normal_tail(Vec x) {
  const Vec logarithm = hn::Max(
      splat(-127), polynomial(hn::Min(hn::Abs(x), splat(14)), 2.3876239e-5F, -6.894369e-4F,
                              0.007823725F, -0.053027883F, -0.45904142F, -1.1511219F, -1.0F));
  const Vec shifted = logarithm + splat(exponent_shift);
  return polynomial(logarithm - (shifted - splat(exponent_shift)), 0.0013264742F, 0.009671518F,
                    0.055507336F, 0.24022242F, std::numbers::ln2_v<float> - 1.8e-7F, 1.0F) *
         power_of_two(shifted);
}

/// exp of a number that is not positive, in half the steps. It is 0 below the normal range.
HWY_INLINE Vec decay(Vec x) {
  // Adding 1.5 * 2^23 rounds, and leaves the power of two in the low bits.
  const Vec magic = splat(0x1.8p23F),
            shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), magic);
  const Vec power = shifted - magic;
  const Vec rest =
      hn::MulAdd(power, splat(log_2_excess), hn::MulAdd(power, splat(-coarse_log_2), x));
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
