// Pools, interpolation and norms, with the vectors along the channels.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "devices/cpu/native/simd/pixels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/pixels.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/doubles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
template <class Visit>
HWY_INLINE void each_tap(const PoolRun& run, const float* x, const Visit& visit) {
  const auto& [deep, down, across] = run.taps;
  for (Index i = 0; i < deep.count; ++i)
    for (Index j = 0; j < down.count; ++j)
      for (Index k = 0; k < across.count; ++k)
        visit(x + i * deep.stride + j * down.stride + k * across.stride);
}

/// So many vectors of channels, each with `left` floats or more.
template <Index Count>
HWY_INLINE void pool_largest(const PoolRun& run, const float* x, float* out, Index left) {
  Vec tops[Count];
  hn::Mask<Tag> lost[Count];
#pragma GCC unroll 4
  for (Index v = 0; v < Count; ++v) tops[v] = splat(-infinity), lost[v] = hn::MaskFalse(tag);
  each_tap(run, x, [&](const float* tap) HWY_ATTR {
#pragma GCC unroll 4
    for (Index v = 0; v < Count; ++v) {
      const Vec next = load(tap + v * lanes, left);
      tops[v] = hn::Max(tops[v], next);
      lost[v] = hn::Or(lost[v], hn::IsNaN(next));
    }
  });
#pragma GCC unroll 4
  for (Index v = 0; v < Count; ++v)
    store(hn::IfThenElse(lost[v], hn::NaN(tag), tops[v]), out + v * lanes, left);
}

template <Index Count>
HWY_INLINE void pool_means(const PoolRun& run, const float* x, float* out, Index left) {
  const hn::Rebind<float, WideTag> half;
  WideVec sums[Count];
#pragma GCC unroll 4
  for (WideVec& sum : sums) sum = hn::Zero(wide);
  each_tap(run, x, [&](const float* tap) HWY_ATTR {
#pragma GCC unroll 4
    for (Index v = 0; v < Count; ++v) sums[v] = sums[v] + load_wide(tap + v * wide_lanes, left);
  });
#pragma GCC unroll 4
  for (Index v = 0; v < Count; ++v) {
    const auto mean = hn::DemoteTo(half, sums[v] / hn::Set(wide, run.divisor));
    if (left >= wide_lanes)
      hn::StoreU(mean, half, out + v * wide_lanes);
    else
      hn::StoreN(mean, half, out, left);
  }
}

template <bool Rows, bool Columns>
void blend_row_as(const BlendedRow row) {
  const float *upper = row.image + row.rows.pixels[0] * row.row_stride,
              *lower = row.image + row.rows.pixels[1] * row.row_stride;
  const auto blend = [](Vec a, Vec b, const Neighbours& by) HWY_ATTR {
    return hn::MulAdd(b, splat(by.weights[1]), a * splat(by.weights[0]));
  };
  for (Index i = 0; i < row.width; ++i) {
    const Neighbours columns = row.columns[i];
    const Index first = columns.pixels[0] * row.pixel_stride,
                second = columns.pixels[1] * row.pixel_stride;
    for (Index c = 0, left = row.channels; left > 0; c += lanes, left -= lanes) {
      const auto along = [&](const float* line) HWY_ATTR {
        const Vec x = load(line + first + c, left);
        return Columns ? blend(x, load(line + second + c, left), columns) : x;
      };
      store(Rows ? blend(along(upper), along(lower), row.rows) : along(upper),
            row.out + i * row.out_stride + c, left);
    }
  }
}

template <Index Count>
HWY_INLINE void add_column_moments(const float* x, Index rows, Index width, Index left,
                                   const float* origins, double* sums, double* squares) {
  WideVec origin[Count], sum[Count], square[Count];
#pragma GCC unroll 4
  for (Index v = 0; v < Count; ++v) {
    origin[v] = load_wide(origins + v * wide_lanes, left);
    sum[v] = square[v] = hn::Zero(wide);
  }
  for (Index row = 0; row < rows; ++row, x += width) {
#pragma GCC unroll 4
    for (Index v = 0; v < Count; ++v) {
      const WideVec term = load_wide(x + v * wide_lanes, left) - origin[v];
      sum[v] = sum[v] + term;
      square[v] = hn::MulAdd(term, term, square[v]);
    }
  }
  const auto add = [&](WideVec part, double* to) HWY_ATTR {
    if (left >= wide_lanes) return hn::StoreU(hn::LoadU(wide, to) + part, wide, to);
    hn::StoreN(hn::LoadN(wide, to, left) + part, wide, to, left);
  };
#pragma GCC unroll 4
  for (Index v = 0; v < Count; ++v) {
    add(sum[v], sums + v * wide_lanes);
    add(square[v], squares + v * wide_lanes);
  }
}
}  // namespace

void pool_pixels(const PoolRun& given) {
  const PoolRun run = given;
  for (Index i = 0; i < run.count; ++i) {
    const float* x = run.x + i * run.step;
    float* out = run.out + i * run.out_step;
    Index c = 0;
    if (run.averages) {
      for (; c + 4 * wide_lanes <= run.channels; c += 4 * wide_lanes)
        pool_means<4>(run, x + c, out + c, wide_lanes);
      for (; c < run.channels; c += wide_lanes)
        pool_means<1>(run, x + c, out + c, run.channels - c);
      continue;
    }
    for (; c + Index{4} * lanes <= run.channels; c += Index{4} * lanes)
      pool_largest<4>(run, x + c, out + c, lanes);
    for (; c < run.channels; c += lanes) pool_largest<1>(run, x + c, out + c, run.channels - c);
  }
}

void blend_row(const BlendedRow& row) {
  if (!row.blends_rows) return blend_row_as<false, true>(row);
  (row.blends_columns ? blend_row_as<true, true> : blend_row_as<true, false>)(row);
}

void add_moments(const float* x, Index rows, Index width, const float* origins, double* sums,
                 double* squares) {
  // A few rows at a time, so that memory is read nearly in its order.
  const Index height = HWY_MAX(1024 / width, 8);
  for (; rows > 0; rows -= height, x += height * width) {
    const Index count = HWY_MIN(height, rows);
    Index i = 0;
    for (; i + 4 * wide_lanes <= width; i += 4 * wide_lanes)
      add_column_moments<4>(x + i, count, width, wide_lanes, origins + i, sums + i, squares + i);
    for (; i < width; i += wide_lanes)
      add_column_moments<1>(x + i, count, width, width - i, origins + i, sums + i, squares + i);
  }
}

void standardise(const float* x, float* out, Index rows, Index width, const Standardising& given) {
  const Standardising by = given;
  for (Index row = 0; row < rows; ++row, x += width, out += width) {
    for (Index i = 0, left = width; left > 0; i += lanes, left -= lanes) {
      const auto own = [&](const float* numbers) HWY_ATTR {
        return by.by_columns ? load(numbers + i, left) : splat(*numbers);
      };
      store(hn::MulAdd(load(x + i, left) - own(by.mean), own(by.scale), own(by.bias)), out + i,
            left);
    }
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(pool_pixels);
HWY_EXPORT(blend_row);
HWY_EXPORT(add_moments);
HWY_EXPORT(standardise);

void pool_pixels(const PoolRun& run) { HWY_DYNAMIC_DISPATCH(pool_pixels)(run); }
void blend_row(const BlendedRow& row) { HWY_DYNAMIC_DISPATCH(blend_row)(row); }

void add_moments(const float* x, Index rows, Index width, const float* origins, double* sums,
                 double* squares) {
  HWY_DYNAMIC_DISPATCH(add_moments)(x, rows, width, origins, sums, squares);
}

void standardise(const float* x, float* out, Index rows, Index width, const Standardising& by) {
  HWY_DYNAMIC_DISPATCH(standardise)(x, out, rows, width, by);
}
}  // namespace onednnl::native::simd
#endif
