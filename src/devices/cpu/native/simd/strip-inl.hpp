// Products whose tiles take all the registers. Included once for each target.
//
// Those of attention are shallow, and their operands come in short rows that lie far apart, often
// in another core's cache. So a tile also fetches the next rows, from a list.
#if defined(ONEDNNL_SIMD_STRIP) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_STRIP
#undef ONEDNNL_SIMD_STRIP
#else
#define ONEDNNL_SIMD_STRIP
#endif

#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
inline constexpr Index strip_vectors = lanes > 8 ? 4 : 2;
/// The most columns of a strip, which is packed row by row, each in whole vectors.
inline constexpr Index strip = strip_vectors * lanes;

constexpr Index in_vectors(Index count) { return (count + lanes - 1) / lanes * lanes; }

/// Memory that will be needed soon, as pairs of cache lines. What does not fit is left out.
struct Lookahead {
  static constexpr Index room = 512;
  const char* pairs[room];
  Index count = 0, done = 0;

  HWY_INLINE void add(const void* data, Index rows, Index stride, Index bytes) {
    for (Index i = 0; i < bytes; i += 128) {
      const Index taken = HWY_MIN(rows, room - count);
      const char *from = static_cast<const char*>(data) + i, **to = pairs + count;
      for (Index row = 0; row < taken; ++row) to[row] = from + row * stride;
      count += taken;
    }
  }

  /// Fetches what no tile has, and empties the list.
  HWY_INLINE void finish() {
    for (Index i = done; i < count; ++i) {
      __builtin_prefetch(pairs[i], 0, 2);
      __builtin_prefetch(pairs[i] + 64, 0, 2);
    }
    count = done = 0;
  }
};

/// c = a b, where b is a strip. Each sum is taken along the depth, in order.
struct StripProduct {
  const float* a;
  Index a_stride;
  const float* b;
  Index b_stride, depth;
  float* c;
  Index c_stride;
  const float* factors = nullptr;  ///< If not null, each row of c is multiplied by its own.
};

template <int Rows, int Vectors>
HWY_INLINE void add_strip_row(const float* const* rows, Index k, const float* b, Vec* sums) {
  Vec y[Vectors];
#pragma GCC unroll 4
  for (Index v = 0; v < Vectors; ++v) y[v] = hn::LoadU(tag, b + v * lanes);
#pragma GCC unroll 6
  for (Index r = 0; r < Rows; ++r) {
    const Vec x = splat(rows[r][k]);
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) add_product(sums[r * Vectors + v], x, y[v]);
  }
}

/// As many tiles as fit between `row` and `end`. Returns the row after them.
template <int Rows, int Vectors>
HWY_NOINLINE Index multiply_strip_tiles(const StripProduct& p, Index row, Index end,
                                        Lookahead& ahead) {
  const char *const *next = ahead.pairs + ahead.done, *const *last = ahead.pairs + ahead.count;
  for (; row + Rows <= end; row += Rows) {
    Vec sums[Rows * Vectors];
    const float* rows[Rows];
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = splat(0);
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) rows[r] = p.a + (row + r) * p.a_stride;
    const float* b = p.b;
    Index k = 0;
    for (; Rows == 6 && k + 4 <= p.depth; k += 4) {
      if (next < last) {
        __builtin_prefetch(*next, 0, 2);
        __builtin_prefetch(*next++ + 64, 0, 2);
      }
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i, b += p.b_stride)
        add_strip_row<Rows, Vectors>(rows, k + i, b, sums);
    }
    for (; k < p.depth; ++k, b += p.b_stride) add_strip_row<Rows, Vectors>(rows, k, b, sums);
    asm volatile("" : "+r"(row));  // So that the addresses of c take no registers until now.
    if (p.factors) {
#pragma GCC unroll 24
      for (Index i = 0; i < Index{Rows} * Vectors; ++i)
        sums[i] = sums[i] * splat(p.factors[row + i / Vectors]);
    }
    const Index stride = p.c_stride;
    float* c = p.c + row * stride;
#pragma GCC unroll 24
    for (Index i = 0; i < Index{Rows} * Vectors; ++i)
      hn::StoreU(sums[i], tag, c + i / Vectors * stride + i % Vectors * lanes);
  }
  ahead.done = next - ahead.pairs;
  return row;
}

/// Writes whole vectors that cover so many `columns`.
template <int Vectors = strip_vectors>
HWY_INLINE void multiply_strip(const StripProduct& p, Index rows, Index columns, Lookahead& ahead) {
  if constexpr (Vectors > 1) {
    if (columns <= Index{Vectors - 1} * lanes)
      return multiply_strip<Vectors - 1>(p, rows, columns, ahead);
  }
  // Two tiles of four rows are quicker than one of six, and one of two that waits for its sums.
  const Index sixes = rows % 6 == 2 && rows > 2 ? rows - 8 : rows;
  Index row = multiply_strip_tiles<6, Vectors>(p, 0, sixes, ahead);
  if (rows - row > 3) row = multiply_strip_tiles<4, Vectors>(p, row, rows, ahead);
  if (rows - row > 1) row = multiply_strip_tiles<2, Vectors>(p, row, rows, ahead);
  if (row < rows) multiply_strip_tiles<1, Vectors>(p, row, rows, ahead);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
