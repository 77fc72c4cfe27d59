// Weighted sums of the rows of a matrix.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "devices/cpu/native/simd/blend.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/blend.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// So many vectors of one sum, of which the last has `left` floats or more.
template <Index count>
HWY_INLINE void blend_columns(const Blending& problem, Index sum, Index column, Index left) {
  Vec totals[count];
#pragma GCC unroll 8
  for (Index v = 0; v < count; ++v) totals[v] = splat(0);
  for (Index at = sum; at < problem.taps * problem.sums; at += problem.sums) {
    if (problem.indices[at] < 0) continue;
    const float* row = problem.table + problem.indices[at] * problem.width + column;
    const Vec weight = splat(problem.weights[at]);
#pragma GCC unroll 8
    for (Index v = 0; v < count; ++v)
      totals[v] = hn::MulAdd(load(row + v * lanes, left), weight, totals[v]);
  }
#pragma GCC unroll 8
  for (Index v = 0; v < count; ++v)
    store(totals[v], problem.out + sum * problem.width + column + v * lanes, left);
}
}  // namespace

void blend(const Blending& problem, Index begin, Index end) {
  const Blending own = problem;  // No store can change it.
  for (Index sum = begin; sum < end; ++sum) {
    Index column = 0;
    for (; column + Index{4} * lanes <= own.width; column += Index{4} * lanes)
      blend_columns<4>(own, sum, column, lanes);
    for (; column < own.width; column += lanes)
      blend_columns<1>(own, sum, column, own.width - column);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(blend);

void blend(const Blending& problem, Index begin, Index end) {
  HWY_DYNAMIC_DISPATCH(blend)(problem, begin, end);
}
}  // namespace onednnl::native::simd
#endif
