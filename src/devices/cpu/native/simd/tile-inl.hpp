// The inner loop of a matrix product: a few rows by one panel, summed in registers. Included once
// for each target.
#if defined(ONEDNNL_SIMD_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_TILE
#undef ONEDNNL_SIMD_TILE
#else
#define ONEDNNL_SIMD_TILE
#endif

#include <span>

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
/// The columns of a panel.
inline constexpr Index panel = Index{2} * lanes;
/// Twelve sums keep two FMA units busy, and leave the operands room in sixteen registers.
inline constexpr int tile_rows = 6;

/// How far apart rows or columns that are copied for a product lie. Each is an odd number of cache
/// lines, which spreads them over the sets of the cache.
inline constexpr Index row_gap = 272, column_gap = 80;

constexpr Index panels_in(Index columns) { return (columns + panel - 1) / panel; }

/// Numbers of a row that follow one another along the depth.
struct Stretch {
  Index offset, length;
};

/// c = start + a b, for `columns` of one panel.
struct PanelProduct {
  const float* a;
  Index a_stride;
  const float* b;  ///< `depth` rows of a whole panel.
  Index depth;
  float* c;
  Index c_stride;
  Index columns;
  const float* start = nullptr;  ///< Null for zeros.
  Index start_stride = 0;
  Index a_step = 1;  ///< Along the depth.
  /// Memory to fetch meanwhile, spread over the work.
  const void* next = nullptr;
  Index next_bytes = 0;
  const float* addend = nullptr;
  Index addend_stride = 0;
  bool relu = false;
  /// If there are any, a row of `a` is these, which are `depth` long together.
  std::span<const Stretch> stretches = {};
};

// matmul.cpp
void multiply_panel(const PanelProduct& p, Index rows);
/// Copies up to `column_gap` rows of a matrix whose columns are contiguous.
Matrix pack_transposed(const Matrix& from, Index rows, Index depth, float* to);
/// Lays `depth` rows of up to a panel's columns out as a panel, padded with zeros.
void pack_columns(const Matrix& from, Index depth, Index columns, float* to);
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
