// The inner loop of a matrix product: a few rows by one panel, summed in registers. Included once
// for each target.
#if defined(ONEDNNL_SIMD_TILE) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_TILE
#undef ONEDNNL_SIMD_TILE
#else
#define ONEDNNL_SIMD_TILE
#endif

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
/// The columns of a panel.
inline constexpr Index panel = Index{2} * lanes;
/// Twelve sums keep two FMA units busy, and leave the operands room in sixteen registers.
inline constexpr int tile_rows = 6;

/// How far apart columns that are copied for a product lie. It is an odd number of cache lines,
/// which spreads them over the sets of the cache.
inline constexpr Index column_gap = 80;

constexpr Index panels_in(Index columns) { return (columns + panel - 1) / panel; }

/// Things that follow one another.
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
};

/// Left to itself, g++ reorders the steps of an unrolled loop, and moves or spills the sums.
HWY_INLINE void add_product(Vec& sum, Vec x, Vec y) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
#else
  sum = hn::MulAdd(x, y, sum);
#endif
}

template <int Rows, int Vectors>
struct Sums {
  Vec all[Rows * Vectors];

  HWY_INLINE Sums() {
    each(0, [](Vec& sum, Index) HWY_ATTR { sum = splat(0); });
  }

  /// Calls `change` on each sum, with its offset in rows that lie `stride` apart.
  template <class Change>
  HWY_INLINE void each(Index stride, const Change& change) {
#pragma GCC unroll 24
    for (Index i = 0; i < Index{Rows} * Vectors; ++i)
      change(all[i], i / Vectors * stride + i % Vectors * lanes);
  }

  /// Calls `visit` on the offset of each cache line that the sums would fill.
  template <class Visit>
  static HWY_INLINE void each_line(Index stride, const Visit& visit) {
    constexpr Index lines = (Vectors * lanes + 15) / 16;
#pragma GCC unroll 12
    for (Index i = 0; i < Rows * lines; ++i) visit(i / lines * stride + i % lines * 16);
  }

  HWY_INLINE void add_step(const float* const* rows, Index at, const float* b) {
    const Vec left = hn::LoadU(tag, b), right = hn::LoadU(tag, b + lanes);
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) {
      const Vec x = splat(rows[r][at]);
      add_product(all[r * Vectors], x, left);
      if constexpr (Vectors > 1) add_product(all[r * Vectors + 1], x, right);
    }
  }

  /// Four steps. Too few sums would wait for each other, so with one vector `other` takes turns.
  HWY_INLINE void add_steps(Sums& other, const float* const* rows, Index at, const float* b) {
#pragma GCC unroll 4
    for (Index k = 0; k < 4; ++k)
      (Vectors == 1 && k % 2 == 1 ? other : *this).add_step(rows, at + k, b + k * panel);
  }
  HWY_INLINE void join(const Sums& other) {
#pragma GCC unroll 6
    for (Index r = 0; Vectors == 1 && r < Rows; ++r) all[r] = all[r] + other.all[r];
  }

  HWY_INLINE void add(const float* from, Index stride) {
    each(stride, [=](Vec& sum, Index at) HWY_ATTR { sum = sum + hn::LoadU(tag, from + at); });
  }
  HWY_INLINE void store(float* to, Index stride) {
    each(stride, [=](Vec& sum, Index at) HWY_ATTR { hn::StoreU(sum, tag, to + at); });
  }
};

inline void scale_panel(float* values, Index depth, const float* scale, Index columns) {
  for (Index half = 0; half < HWY_MIN(columns, panel); half += lanes) {
    const Vec factor = load(scale + half, columns - half);
    for (Index i = half; i < depth * panel; i += panel)
      hn::Store(hn::Load(tag, values + i) * factor, tag, values + i);
  }
}

// matmul.cpp
void multiply_panel(const PanelProduct& p, Index rows);
/// Copies up to `column_gap` rows of a matrix whose columns are contiguous.
Matrix pack_transposed(const Matrix& from, Index rows, Index depth, float* to);
/// Lays `depth` rows of up to a panel's columns out as a panel, padded with zeros.
void pack_columns(const Matrix& from, Index depth, Index columns, float* to);
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
