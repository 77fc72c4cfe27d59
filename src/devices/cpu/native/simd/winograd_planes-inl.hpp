// The planes of Winograd's convolution: how they are laid out, and their products with the filters.
// Included once for each target.
#if defined(ONEDNNL_SIMD_WINOGRAD_PLANES) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_WINOGRAD_PLANES
#undef ONEDNNL_SIMD_WINOGRAD_PLANES
#else
#define ONEDNNL_SIMD_WINOGRAD_PLANES
#endif

#include <algorithm>

#include "devices/cpu/native/simd/tile-inl.hpp"
#include "devices/cpu/native/simd/winograd_transforms-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
/// The distance between rows or planes of so many floats: an odd number of cache lines.
constexpr Index spaced(Index floats) { return ((floats + 15) / 16 | 1) * 16; }
constexpr Index parts_in(Index count, Index size) { return (count + size - 1) / size; }
inline constexpr Index most_tiles = Index{16} * tile_rows, longest_chunk = 256;
/// With 32 registers, the sums of six planes for so many tiles fit beside the filters' transform.
/// Their inputs have a fixed layout.
inline constexpr Index few_tiles = 4, few_depth = 64, few_row = few_depth,
                       few_plane = spaced(few_tiles * few_row);

/// How the work is cut, and how a thread's scratch memory is laid out. A slab is some channels of
/// a piece, and a chunk is the slabs that one product sums.
struct Blocking {
  Index planes, pieces, tiles, panels;
  Index height, blocks;  ///< A block has so many tiles.
  bool is_few;
  Index slab, slabs;  ///< The channels of a slab, and how many slabs a piece has.
  Index chunk_slabs, chunks;
  Index row, input_plane, filter_plane, sum_plane;
  Index sums_at, filters_at, live_at, size;

  Blocking(const Winograd& p, Index threads)
      : planes(p.planes()),
        pieces(p.pieces()),
        tiles(p.tiles()),
        panels(panels_in(p.sweep.filters)) {
    const Index channels = p.sweep.channels;
    Index most = p.is_flat ? most_tiles : Index{lanes > 8 ? 12 : 9} * tile_rows;
    most = std::clamp<Index>(1'500'000 / (planes * pieces * channels), 24, most);
    // The first and the last slice of a volume skip the pieces in the padding, if they are apart.
    if (const Index slice = p.tiles_on(1) * p.tiles_on(2); p.sweep.axes[0].size > 1 && slice >= 12)
      most = HWY_MIN(most, slice);
    blocks = parts_in(tiles, most);
    if (blocks > 1 || (panels % threads != 0 && tiles >= 6 * threads))
      blocks = parts_in(blocks, threads) * threads;
    height = blocks > 4 * threads ? most : parts_in(tiles, blocks);
    blocks = parts_in(tiles, height);
    is_few = lanes > 8 && height <= few_tiles;
    const Index longest = is_few ? few_depth : height <= tile_rows ? 32 : Index{16} * lanes;
    slab = channels <= longest
               ? channels
               : parts_in(parts_in(channels, parts_in(channels, longest)), lanes) * lanes;
    slabs = parts_in(channels, slab);
    chunk_slabs = slabs > 1 || is_few ? 1 : parts_in(pieces, parts_in(pieces, longest / slab));
    chunks = parts_in(pieces * slabs, chunk_slabs);
    row = (chunk_slabs - 1) * slab + parts_in(slab, lanes) * lanes;
    if (row % 256 == 0) row += 16;
    if (is_few) row = few_row;
    input_plane = is_few ? few_plane : spaced((height + 3) * row);
    filter_plane = spaced(chunk_slabs * slab * panel);
    sum_plane = spaced((height + 3) * panel);
    sums_at = chunks * planes * input_plane;
    filters_at = sums_at + planes * sum_plane;
    live_at = filters_at + 6 * filter_plane;
    size = live_at + spaced(chunks);
  }
};

/// The taps of a piece for some channels of a panel. Those that it lacks are zeros, with no step.
struct PieceTaps {
  const float* at[3][3];
  Index steps[3][3];
};

/// Walks the channels of a piece, and gives a line of six planes for each. That comes of one line
/// of taps, or with `Lines` of 3, of all three as a polynomial at the line's point.
template <int Lines>
class FilterLine {
 public:
  HWY_INLINE FilterLine(const PieceTaps& taps, Index line)
      : point_(splat(transforms::points[line])) {
#pragma GCC unroll 9
    for (Index i = 0; i < Lines * 3L; ++i) {
      const Index row = line == 5 ? 2 : i / 3;
      at_[i] = taps.at[row][i % 3];
      steps_[i] = taps.steps[row][i % 3];
    }
  }

  HWY_INLINE void get(Index column, Vec* u) const {
    Vec g[3];
#pragma GCC unroll 3
    for (Index j = 0; j < 3; ++j) {
      g[j] = hn::LoadU(tag, at_[(Lines - 1) * 3L + j] + column);
#pragma GCC unroll 2
      for (Index i = Lines - 2; i >= 0; --i)
        g[j] = hn::MulAdd(g[j], point_, hn::LoadU(tag, at_[i * 3 + j] + column));
    }
    transforms::from_filter(g, u);
  }
  HWY_INLINE void advance() {
#pragma GCC unroll 9
    for (Index i = 0; i < Lines * 3L; ++i) at_[i] += steps_[i];
  }

 private:
  Vec point_;
  const float* at_[Lines * 3];
  Index steps_[Lines * 3];
};

/// Writes such a line. It fetches half as many floats as a tap has, from `next` on.
template <int Lines>
HWY_NOINLINE void spread_filters(const PieceTaps& taps, Index line, Index channels, float* to,
                                 Index plane, const float* next) {
  FilterLine<Lines> filters{taps, line};
  for (Index c = 0; c < channels; ++c, to += panel, filters.advance()) {
    __builtin_prefetch(next + c * (panel / 2), 0, 2);
#pragma GCC unroll 2
    for (Index half = 0; half < panel; half += lanes) {
      Vec u[6];
      filters.get(half, u);
#pragma GCC unroll 6
      for (Index j = 0; j < 6; ++j) hn::StoreU(u[j], tag, to + j * plane + half);
    }
  }
}

/// The products of six planes, for one panel and one chunk.
struct PlaneProducts {
  const float *inputs, *filters;
  float* sums;
  Index depth;
  bool resumes;  ///< The sums go on from what they hold.
  /// Memory to fetch meanwhile: so many bytes for every four steps.
  const char* next;
  Index fetch_step;
};

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_planes(const Blocking& b, PlaneProducts& p, Index plane, Index top,
                                  Index end) {
  const float *inputs = p.inputs + plane * b.input_plane,
              *filters = p.filters + plane * b.filter_plane;
  const float* const last = filters + p.depth * panel;
  const Index fetch_step = p.fetch_step, gap = b.row;
  const char* next = p.next;
  for (; top < end; top += Rows) {
    Sums<Rows, Vectors> sums, others;
    const float* rows[Rows];
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) rows[r] = inputs + (top + r) * gap;
    const float* weights = filters;
    Index at = 0;
    for (; last - weights > 3 * panel; at += 4, weights += 4 * panel, next += fetch_step) {
      __builtin_prefetch(next, 0, 2);
      sums.add_steps(others, rows, at, weights);
    }
    for (; weights < last; ++at, weights += panel) sums.add_step(rows, at, weights);
    sums.join(others);
    float* to = p.sums + plane * b.sum_plane + top * panel;
    if (p.resumes) sums.add(to, panel);
    sums.store(to, panel);
  }
  p.next = next;
}

/// Fewer than four rows take as long as four, so it may multiply up to three more than `rows`.
template <int Vectors>
void multiply_line(const Blocking& b, PlaneProducts p, Index rows) {
  static constexpr decltype(&multiply_planes<4, 1>) loops[] = {
      multiply_planes<4, Vectors>, multiply_planes<5, Vectors>, multiply_planes<6, Vectors>};
  const Index tiles = parts_in(rows, tile_rows), height = HWY_MAX(rows / tiles, 4);
  const Index taller = HWY_MAX(rows - tiles * height, 0) * (height + 1);
  for (Index plane = 0; plane < 6; ++plane) {
    if (taller > 0) loops[height - 3](b, p, plane, 0, taller);
    loops[height - 4](b, p, plane, taller, rows);
  }
}

/// A line of a piece by `few_tiles` tiles, without storing the transformed filters: that would take
/// longer than these few products. It fetches as `spread_filters` does, and a whole tap beside.
template <int Lines>
HWY_NOINLINE void multiply_few_tiles(const Blocking& b, const PlaneProducts& p,
                                     const PieceTaps& taps, Index line, const float* next) {
  for (Index half = 0; half < panel; half += lanes) {
    FilterLine<Lines> filters{taps, line};
    Sums<6, few_tiles> sums;
    const float* inputs = p.inputs;
    for (Index k = 0; k < p.depth; ++k, ++inputs, filters.advance()) {
      __builtin_prefetch(p.next + (half * p.depth + k * lanes) * 4, 0, 2);
      __builtin_prefetch(next + (half * p.depth + k * lanes) / 2, 0, 2);
      Vec u[6];
      filters.get(half, u);
#pragma GCC unroll 24
      for (Index i = 0; i < 6 * few_tiles; ++i)
        sums.all[i] = hn::MulAdd(splat(inputs[i / few_tiles * few_plane + i % few_tiles * few_row]),
                                 u[i / few_tiles], sums.all[i]);
    }
#pragma GCC unroll 24
    for (Index i = 0; i < 6 * few_tiles; ++i) {
      float* to = p.sums + i / few_tiles * b.sum_plane + i % few_tiles * panel + half;
      hn::Store(p.resumes ? sums.all[i] + hn::Load(tag, to) : sums.all[i], tag, to);
    }
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
