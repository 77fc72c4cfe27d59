// The inner loop of a matrix product: a few rows by one panel, summed in registers. Included once
// for each target.
#if defined(ONEDNNL_SIMD_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_TILE
#undef ONEDNNL_SIMD_TILE
#else
#define ONEDNNL_SIMD_TILE
#endif

#include "backend/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
/// The columns of a panel.
inline constexpr Index panel = Index{2} * lanes;
/// Twelve sums keep two FMA units busy, and leave the operands room in sixteen registers.
inline constexpr int tile_rows = 6;

constexpr Index panels_in(Index columns) { return (columns + panel - 1) / panel; }

/// c = start + a b, for `columns` of one panel.
struct PanelProduct {
  const float* a;
  Index a_stride;
  const float* b;  ///< `depth` rows of a whole panel.
  Index b_stride;
  Index depth;
  float* c;
  Index c_stride;
  Index columns;
  const float* start = nullptr;  ///< Null for zeros.
  Index start_stride = 0;
  /// Memory to fetch meanwhile, spread over the work.
  const char* next = nullptr;
  Index next_bytes = 0;
};

template <int Rows>
HWY_NOINLINE void multiply_tile(const PanelProduct& p, Index row, const char* next,
                                Index next_step) {
  Vec low[Rows], high[Rows];
  const float* a[Rows];
  const bool two = p.columns > lanes;
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    a[r] = p.a + (row + r) * p.a_stride;
    low[r] = high[r] = splat(0);
  }
  const float* b = p.b;
  const Index depth = p.depth, b_stride = p.b_stride;
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k) {
    const Vec left = hn::LoadU(tag, b + k * b_stride),
              right = hn::LoadU(tag, b + k * b_stride + lanes);
    __builtin_prefetch(next + k * next_step, 0, 2);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const Vec x = splat(a[r][k]);
      low[r] = hn::MulAdd(x, left, low[r]);
      high[r] = hn::MulAdd(x, right, high[r]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    if (p.start) {
      const float* start = p.start + (row + r) * p.start_stride;
      low[r] = low[r] + load(start, p.columns);
      if (two) high[r] = high[r] + load(start + lanes, p.columns - lanes);
    }
    float* c = p.c + (row + r) * p.c_stride;
    store(low[r], c, p.columns);
    if (two) store(high[r], c + lanes, p.columns - lanes);
  }
}

HWY_INLINE void multiply_panel(const PanelProduct& p, Index rows) {
  using Tile = void (*)(const PanelProduct&, Index, const char*, Index);
  static constexpr Tile tiles[] = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                   multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};
  Index left = (rows + tile_rows - 1) / tile_rows;
  const Index step = p.next_bytes / HWY_MAX(left * p.depth, 1);
  const char* next = p.next ? p.next : reinterpret_cast<const char*>(p.a);
  for (Index row = 0; row < rows; --left) {
    // The last two tiles share their rows evenly: one of few rows would wait on its own sums.
    const Index count = left == 2 ? (rows - row + 1) / 2 : HWY_MIN(rows - row, tile_rows);
    tiles[count - 1](p, row, next, step);
    next += step * p.depth;
    row += count;
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
