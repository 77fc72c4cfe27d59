// Kernels over contiguous rows.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cmath>
#include <cstdint>
#include <utility>

#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/rows.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/doubles-inl.hpp"
#include "devices/cpu/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// The sum of the squares of x - centre. Short runs are summed in f32, and the runs in f64.
HWY_INLINE double squares_around(const float* x, Index length, float centre) {
  constexpr Index run = Index{32} * lanes;
  double total = 0;
  for (Index start = 0; start < length; start += run) {
    Vec sum = splat(0), other = splat(0);
    for (Index i = start; i < HWY_MIN(length, start + run); i += lanes) {
      const Vec term = load(x + i, length - i, centre) - splat(centre);
      // Two sums take turns, so that neither waits for its last addition.
      take_turn(sum, other, hn::MulAdd(term, term, other));
    }
    total += hn::ReduceSum(tag, sum + other);
  }
  return total;
}

/// The bits of the largest magnitude, of floats as wide as `Word`.
template <class Word>
Word largest_bits(const Word* x, Index length) {
  const hn::ScalableTag<Word> words;
  constexpr Index step = hn::MaxLanes(words);
  const auto unsigned_part = hn::Set(words, hwy::LimitsMax<Word>());
  auto top = hn::Zero(words);
  Index i = 0;
  for (; i + step <= length; i += step)
    top = hn::Max(top, hn::And(hn::LoadU(words, x + i), unsigned_part));
  return hn::ReduceMax(words,
                       hn::Max(top, hn::And(hn::LoadN(words, x + i, length - i), unsigned_part)));
}

HWY_INLINE double sum_of(const float* x, Index length) {
  auto a = hn::Zero(wide), b = a, c = a, d = a;
  Index i = 0;
  for (; i + 4 * wide_lanes <= length; i += 4 * wide_lanes) {
    a = a + load_wide(x + i, wide_lanes);
    b = b + load_wide(x + i + wide_lanes, wide_lanes);
    c = c + load_wide(x + i + 2 * wide_lanes, wide_lanes);
    d = d + load_wide(x + i + 3 * wide_lanes, wide_lanes);
  }
  for (; i < length; i += wide_lanes) a = a + load_wide(x + i, length - i);
  return hn::ReduceSum(wide, (a + b) + (c + d));
}

/// Each pass over a row waits for the one before it, so short rows take a pass together.
constexpr Index most_together = 16;
constexpr Index rows_together(Index length) {
  return HWY_MIN(2048 / (length + 1) + 1, most_together);
}
}  // namespace

double sum_row(const float* x, Index length) { return sum_of(x, length); }

void sum_rows(const float* x, Index rows, Index length, double divisor, float* out) {
  for (Index r = 0; r < rows; ++r)
    out[r] = static_cast<float>(sum_of(x + r * length, length) / divisor);
}

void add_rows(const float* x, Index rows, Index stride, Index width, double* totals) {
  Index i = 0;
  for (; i + 4 * wide_lanes <= width; i += 4 * wide_lanes) {
    WideVec sums[4];
#pragma GCC unroll 4
    for (Index v = 0; v < 4; ++v) sums[v] = hn::LoadU(wide, totals + i + v * wide_lanes);
    for (Index row = 0; row < rows; ++row) {
#pragma GCC unroll 4
      for (Index v = 0; v < 4; ++v)
        sums[v] = sums[v] + load_wide(x + row * stride + i + v * wide_lanes, wide_lanes);
    }
#pragma GCC unroll 4
    for (Index v = 0; v < 4; ++v) hn::StoreU(sums[v], wide, totals + i + v * wide_lanes);
  }
  for (; i < width; i += wide_lanes) {
    auto sum = hn::LoadN(wide, totals + i, width - i);
    for (Index row = 0; row < rows; ++row) sum = sum + load_wide(x + row * stride + i, width - i);
    hn::StoreN(sum, wide, totals + i, width - i);
  }
}

void add_row(const float* x, Index length, float* to) {
  for (Index i = 0; i < length; i += lanes)
    store(load(to + i, length - i) + load(x + i, length - i), to + i, length - i);
}

float largest_magnitude(const void* x, Index length, Index bytes) {
  return hwy::BitCastScalar<float>(
      bytes == 4 ? largest_bits(static_cast<const std::int32_t*>(x), length)
                 : largest_bits(static_cast<const std::int16_t*>(x), length) << 16);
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

void softmax_rows(const float* x, float* out, Index rows, Index length, bool logarithm) {
  for (Index count = rows_together(length); rows > 0;
       rows -= count, x += count * length, out += count * length) {
    count = HWY_MIN(count, rows);
    float tops[most_together], sums[most_together];
    for (Index r = 0; r < count; ++r) tops[r] = largest_number(x + r * length, length);
    for (Index r = 0; r < count; ++r)
      sums[r] =
          exponentiate(x + r * length, tops[r], logarithm ? nullptr : out + r * length, length);
    for (Index r = 0; r < count; ++r) {
      const Vec factor = splat(logarithm ? std::log(sums[r]) : 1 / sums[r]);
      for (Index i = r * length, left = length; left > 0; i += lanes, left -= lanes)
        store(
            logarithm ? load(x + i, left) - splat(tops[r]) - factor : load(out + i, left) * factor,
            out + i, left);
    }
  }
}

void normalise_rows(const float* x, const float* weight, const float* bias, float* out, Index rows,
                    Index length, float eps) {
  const auto size = static_cast<double>(length);
  for (Index count = rows_together(length); rows > 0; rows -= count) {
    count = HWY_MIN(count, rows);
    float means[most_together] = {}, factors[most_together];
    double squares[most_together];
    if (bias) HWY_NAMESPACE::sum_rows(x, count, length, size, means);
    for (Index r = 0; r < count; ++r) squares[r] = squares_around(x + r * length, length, means[r]);
    for (Index r = 0; r < count; ++r)
      factors[r] = static_cast<float>(1 / std::sqrt(squares[r] / size + eps));
    const Index ahead = rows > count ? count * length : 0;
    for (Index r = 0; r < count; ++r, x += length, out += length) {
      const Vec mean = splat(means[r]), factor = splat(factors[r]);
      for (Index i = 0; i < length; i += lanes) {
        const Index left = length - i;
        __builtin_prefetch(x + ahead + i);
        const Vec y = (load(x + i, left) - mean) * factor * load(weight + i, left);
        store(bias ? y + load(bias + i, left) : y, out + i, left);
      }
    }
  }
}

void rotate_row(const float* x, const float* cosines, const float* sines, float* out, Index pairs,
                bool interleaved) {
  const auto turn = [&](Index at, Vec own, Vec other, Index left) HWY_ATTR {
    store(hn::MulAdd(own, load(cosines + at, left), other * load(sines + at, left)), out + at,
          left);
  };
  for (Index i = 0; interleaved && i < 2 * pairs; i += lanes) {
    const Vec own = load(x + i, 2 * pairs - i);
    turn(i, own, hn::Reverse2(tag, own), 2 * pairs - i);
  }
  for (Index i = 0; !interleaved && i < pairs; i += lanes) {
    const Vec first = load(x + i, pairs - i), second = load(x + pairs + i, pairs - i);
    turn(i, first, second, pairs - i);
    turn(pairs + i, second, first, pairs - i);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(sum_row);
HWY_EXPORT(add_rows);
HWY_EXPORT(add_row);
HWY_EXPORT(largest_magnitude);
HWY_EXPORT(claim_row);
HWY_EXPORT(extreme_row);
HWY_EXPORT(sum_rows);
HWY_EXPORT(softmax_rows);
HWY_EXPORT(normalise_rows);
HWY_EXPORT(rotate_row);

double sum_row(const float* x, Index length) { return HWY_DYNAMIC_DISPATCH(sum_row)(x, length); }

void add_rows(const float* x, Index rows, Index stride, Index width, double* totals) {
  HWY_DYNAMIC_DISPATCH(add_rows)(x, rows, stride, width, totals);
}

void add_row(const float* x, Index length, float* to) {
  HWY_DYNAMIC_DISPATCH(add_row)(x, length, to);
}

float largest_magnitude(const void* x, Index length, Index bytes) {
  return HWY_DYNAMIC_DISPATCH(largest_magnitude)(x, length, bytes);
}

void claim_row(const float* x, const float* top, float* pending, float* out, Index length) {
  HWY_DYNAMIC_DISPATCH(claim_row)(x, top, pending, out, length);
}

float extreme_row(const float* x, Index length, bool largest) {
  return HWY_DYNAMIC_DISPATCH(extreme_row)(x, length, largest);
}

void sum_rows(const float* x, Index rows, Index length, double divisor, float* out) {
  HWY_DYNAMIC_DISPATCH(sum_rows)(x, rows, length, divisor, out);
}

void softmax_rows(const float* x, float* out, Index rows, Index length, bool logarithm) {
  HWY_DYNAMIC_DISPATCH(softmax_rows)(x, out, rows, length, logarithm);
}

void normalise_rows(const float* x, const float* weight, const float* bias, float* out, Index rows,
                    Index length, float eps) {
  HWY_DYNAMIC_DISPATCH(normalise_rows)(x, weight, bias, out, rows, length, eps);
}

void rotate_row(const float* x, const float* cosines, const float* sines, float* out, Index pairs,
                bool interleaved) {
  HWY_DYNAMIC_DISPATCH(rotate_row)(x, cosines, sines, out, pairs, interleaved);
}
}  // namespace onednnl::native::simd
#endif
