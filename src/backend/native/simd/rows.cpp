// Kernels over one contiguous row.
#include "backend/native/simd/targets.hpp"
//
#include <cmath>

#include "backend/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/native/simd/rows.cpp"
#include <hwy/foreach_target.h>
//
#include "backend/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// The sum of x - centre, or of its squares. Short runs are summed in f32, and the runs in f64.
template <bool Squared>
HWY_INLINE double sum_around(const float* x, Index length, float centre) {
  constexpr Index run = 1024;
  double total = 0;
  for (Index start = 0; start < length; start += run) {
    Vec sum = splat(0), other = splat(0);
    for (Index i = start; i < HWY_MIN(length, start + run); i += lanes) {
      const Vec term = load(x + i, length - i, centre) - splat(centre);
      const Vec next = Squared ? hn::MulAdd(term, term, other) : other + term;
      other = sum;  // Two sums take turns, so that neither waits for its last addition.
      sum = next;
    }
    total += hn::ReduceSum(tag, sum + other);
  }
  return total;
}
}  // namespace

double sum_row(const float* x, Index length) { return sum_around<false>(x, length, 0); }

void add_rows(const float* x, Index rows, Index stride, Index width, float* totals) {
  for (Index i = 0; i < width; i += lanes) {
    Vec sum = load(totals + i, width - i), other = splat(0);
    for (Index row = 0; row < rows; ++row) {
      const Vec next = other + load(x + row * stride + i, width - i);
      other = sum;
      sum = next;
    }
    store(sum + other, totals + i, width - i);
  }
}

void claim_row(const float* x, const float* top, float* pending, float* out, Index length) {
  for (Index i = 0; i < length; i += lanes) {
    const Index left = length - i;
    const Vec value = load(x + i, left), waiting = load(pending + i, left);
    const auto hit = hn::Or(value == load(top + i, left), hn::IsNaN(value));
    store(load(out + i, left) + hn::IfThenElseZero(hit, waiting), out + i, left);
    store(hn::IfThenZeroElse(hit, waiting), pending + i, left);
  }
}

float extreme_row(const float* x, Index length, bool largest) {
  const Vec sign = splat(largest ? 1 : -1);
  Vec top = splat(x[0]) * sign;
  for (Index i = 0; i < length; i += lanes)
    top = maximum(top, load(x + i, length - i, x[0]) * sign);
  if (!hn::AllFalse(tag, hn::IsNaN(top))) return NAN;
  return hn::ReduceMax(tag, top) * hn::GetLane(sign);
}

void softmax_row(const float* x, float* out, Index length, bool logarithm) {
  const float top = largest_number(x, length);
  const float sum = exponentiate(x, top, logarithm ? nullptr : out, length);
  const Vec factor = splat(logarithm ? std::log(sum) : 1 / sum);
  for (Index i = 0; i < length; i += lanes) {
    const Index left = length - i;
    store(logarithm ? load(x + i, left) - splat(top) - factor : load(out + i, left) * factor,
          out + i, left);
  }
}

void normalise_row(const float* x, const float* weight, const float* bias, float* out, Index length,
                   float eps) {
  const auto count = static_cast<double>(length);
  const float mean = bias ? static_cast<float>(sum_row(x, length) / count) : 0;
  const double variance = sum_around<true>(x, length, mean) / count;
  const Vec factor = splat(static_cast<float>(1 / std::sqrt(variance + eps)));
  for (Index i = 0; i < length; i += lanes) {
    const Index left = length - i;
    const Vec y = (load(x + i, left) - splat(mean)) * factor * load(weight + i, left);
    store(bias ? y + load(bias + i, left) : y, out + i, left);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(sum_row);
HWY_EXPORT(add_rows);
HWY_EXPORT(claim_row);
HWY_EXPORT(extreme_row);
HWY_EXPORT(softmax_row);
HWY_EXPORT(normalise_row);

double sum_row(const float* x, Index length) { return HWY_DYNAMIC_DISPATCH(sum_row)(x, length); }

void add_rows(const float* x, Index rows, Index stride, Index width, float* totals) {
  HWY_DYNAMIC_DISPATCH(add_rows)(x, rows, stride, width, totals);
}

void claim_row(const float* x, const float* top, float* pending, float* out, Index length) {
  HWY_DYNAMIC_DISPATCH(claim_row)(x, top, pending, out, length);
}

float extreme_row(const float* x, Index length, bool largest) {
  return HWY_DYNAMIC_DISPATCH(extreme_row)(x, length, largest);
}

void softmax_row(const float* x, float* out, Index length, bool logarithm) {
  HWY_DYNAMIC_DISPATCH(softmax_row)(x, out, length, logarithm);
}

void normalise_row(const float* x, const float* weight, const float* bias, float* out, Index length,
                   float eps) {
  HWY_DYNAMIC_DISPATCH(normalise_row)(x, weight, bias, out, length, eps);
}
}  // namespace onednnl::native::simd
#endif
