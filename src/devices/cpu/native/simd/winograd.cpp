// Convolutions of 3 by 3 as Winograd's F(4x4, 3x3), after Lavin and Gray: a tile of 4 by 4 outputs
// takes 36 multiplications for each pair of channels, and not 144. Each of the 36 is a plane, in
// which the tiles and the channels make a matrix product.
//
// Filters are transformed in the cache, just before they are used. So they take no more memory
// than they do for a direct convolution, and may change between runs. Where the transforms would
// spoil an output, as winograd_guard-inl.hpp decides, its tile is summed directly.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstring>
#include <span>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
#include "devices/cpu/native/simd/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/winograd.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/winograd_guard-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
// The points are 0, infinity, and plus and minus these two, which round less than 1 and 2 do.
constexpr float a = 0.625F, b = 1.5F, aa = a * a, bb = b * b;
// Lagrange's denominators, which go to the transform of the output.
constexpr float at_0 = 1 / (aa * bb), at_a = 1 / (2 * aa * (aa - bb)),
                at_b = 1 / (2 * bb * (bb - aa));
constexpr int planes = 36;

HWY_INLINE Vec mix(float p, Vec x, Vec y) { return hn::MulAdd(splat(p), x, y); }
HWY_INLINE Vec mix(float p, Vec x, float q, Vec y) { return mix(p, x, splat(q) * y); }

HWY_INLINE void from_input(const Vec* d, Vec* t) {
  const Vec even_a = mix(-bb, d[2], d[4]), odd_a = mix(-bb, d[1], d[3]);
  const Vec even_b = mix(-aa, d[2], d[4]), odd_b = mix(-aa, d[1], d[3]);
  t[0] = mix(-aa, mix(-bb, d[0], d[2]), even_a);
  t[1] = mix(a, odd_a, even_a);
  t[2] = mix(-a, odd_a, even_a);
  t[3] = mix(b, odd_b, even_b);
  t[4] = mix(-b, odd_b, even_b);
  t[5] = mix(-aa, odd_a, mix(-bb, d[3], d[5]));
}

HWY_INLINE void from_filter(const Vec* g, Vec* u) {
  const Vec even_a = mix(aa, g[2], g[0]), even_b = mix(bb, g[2], g[0]);
  u[0] = g[0];
  u[1] = mix(a, g[1], even_a);
  u[2] = mix(-a, g[1], even_a);
  u[3] = mix(b, g[1], even_b);
  u[4] = mix(-b, g[1], even_b);
  u[5] = g[2];
}

HWY_INLINE void to_output(const Vec* m, Vec* y) {
  const Vec sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
  y[0] = mix(at_0, m[0], mix(at_a, sum_a, at_b, sum_b));
  y[1] = mix(a * at_a, gap_a, b * at_b, gap_b);
  y[2] = mix(aa * at_a, sum_a, bb * at_b, sum_b);
  y[3] = mix(a * aa * at_a, gap_a, mix(b * bb * at_b, gap_b, m[5]));
}

/// Applies a transform to the columns of a square and then to its rows.
template <int In, int Out, void (*Line)(const Vec*, Vec*), class Get, class Put>
HWY_INLINE void transform(const Get& get, const Put& put) {
  Vec half[Out][In], from[In], to[Out];
  for (int j = 0; j < In; ++j) {
#pragma GCC unroll 6
    for (int i = 0; i < In; ++i) from[i] = get(i * In + j);
    Line(from, to);
#pragma GCC unroll 6
    for (int i = 0; i < Out; ++i) half[i][j] = to[i];
  }
  for (int i = 0; i < Out; ++i) {
    Line(half[i], to);
#pragma GCC unroll 6
    for (int j = 0; j < Out; ++j) put(i * Out + j, to[j]);
  }
}

/// The distance between planes of so many floats: an odd number of cache lines.
constexpr Index spaced(Index floats) { return ((floats + 15) / 16 | 1) * 16; }
constexpr Index parts_in(Index count, Index size) { return (count + size - 1) / size; }
Index tiles_in(const Image& y) { return y.batch * parts_in(y.height, 4) * parts_in(y.width, 4); }

/// Packed filters are [panels, channels, 9, `panel`]. After so many floats come the importance of
/// each channel, and then 1 if the filters suit the transforms, or else 0.
Index packed_floats(const Winograd& p) {
  return panels_in(p.output.channels) * panel * p.input.channels * 9;
}

/// The offsets of the pixels of a square in an image, or -1 for those outside it.
template <int Side>
struct Square {
  Index at[Side * Side];

  /// For a tile of `tiled`, moved up and left.
  Square(const Image& image, const Image& tiled, Index tile, Index up, Index back, Index stride) {
    const Index across = parts_in(tiled.width, 4), down = parts_in(tiled.height, 4);
    const Index top = tile / across % down * 4 - up, left = tile % across * 4 - back;
    const Index first = (tile / across / down * image.height + top) * image.width + left;
    for (Index i = 0; i < Side; ++i) {
      for (Index j = 0; j < Side; ++j) {
        const bool inside =
            top + i >= 0 && top + i < image.height && left + j >= 0 && left + j < image.width;
        at[i * Side + j] = inside ? (first + i * image.width + j) * stride : -1;
      }
    }
  }
};

HWY_INLINE Square<6> inputs_of(const Winograd& p, Index tile) {
  return {p.input, p.output, tile, p.top, p.left, p.input.stride};
}
/// In pixels, for the output and the addend have strides of their own.
HWY_INLINE Square<4> outputs_of(const Winograd& p, Index tile) {
  return {p.output, p.output, tile, 0, 0, 1};
}

/// Writes planes [tiles, `row_gap`] for the channels from `first` on.
HWY_NOINLINE void spread_inputs(const Winograd& p, std::span<const Index> tiles, Index first,
                                Index channels, float* to, Index plane) {
  const float* x = p.x + first;
  for (const Index tile : tiles) {
    const Square<6> square = inputs_of(p, tile);
    for (Index c = 0; c < channels; c += lanes)
      transform<6, 6, from_input>(
          [&](int i) HWY_ATTR {
            return square.at[i] < 0 ? splat(0) : load(x + square.at[i] + c, channels - c);
          },
          [&](int i, Vec v) HWY_ATTR { hn::StoreU(v, tag, to + c + i * plane); });
    to += row_gap;
  }
}

/// How a thread's scratch memory is laid out for a convolution.
struct Forward {
  static constexpr Index max_tiles = Index{9} * tile_rows, max_depth = 256, direct_tiles = 3;
  Index tiles, blocks, height, chunk, input_plane, filter_plane, output_plane, window_gap;

  explicit Forward(const Winograd& p)
      : tiles(tiles_in(p.output)),
        blocks(parts_in(tiles, max_tiles)),
        height(parts_in(tiles, blocks)),
        chunk(height * row_gap),
        input_plane(spaced(chunk * parts_in(p.input.channels, max_depth))),
        filter_plane(spaced(HWY_MIN(max_depth, p.input.channels) * panel)),
        output_plane(spaced(height * panel)),
        window_gap(spaced(p.input.channels * 9)) {}
  Index size() const {
    return HWY_MAX(planes * (input_plane + output_plane) + 6 * filter_plane,
                   direct_tiles * 16 * window_gap);
  }
};

/// Writes one row of six planes for `depth` channels of a panel of filters.
void spread_filters(const float* filters, Index depth, int row, float* to, Index plane) {
  constexpr float points[6][3] = {{1, 0, 0},  {1, a, aa},  {1, -a, aa},
                                  {1, b, bb}, {1, -b, bb}, {0, 0, 1}};
  const Vec first = splat(points[row][0]), second = splat(points[row][1]),
            third = splat(points[row][2]);
  for (Index k = 0; k < depth; ++k, filters += 9 * panel, to += panel) {
#pragma GCC unroll 2
    for (Index half = 0; half < panel; half += lanes) {
      Vec g[3], u[6];
#pragma GCC unroll 3
      for (Index j = 0; j < 3; ++j) {
        const float* tap = filters + j * panel + half;
        g[j] = hn::MulAdd(
            third, hn::LoadU(tag, tap + 6 * panel),
            hn::MulAdd(second, hn::LoadU(tag, tap + 3 * panel), first * hn::LoadU(tag, tap)));
      }
      from_filter(g, u);
#pragma GCC unroll 6
      for (Index j = 0; j < 6; ++j) hn::StoreU(u[j], tag, to + j * plane + half);
    }
  }
}

/// Finishes and stores the outputs of a tile for a panel. `sums(lane, put)` gives them.
template <class Sums>
HWY_INLINE void store_tile(const Winograd& p, const Convolution& run, Index tile, Index column,
                           const Sums& sums) {
  const float* const addend = run.epilogue.addend;
  float* const out = run.out;
  const Index stride = p.output.stride, addend_stride = run.epilogue.addend_stride;
  const bool clips = run.epilogue.relu;
  const Square<4> square = outputs_of(p, tile);
  for (Index c = column; c < HWY_MIN(column + panel, p.output.channels); c += lanes) {
    const Index left = p.output.channels - c;
    const Vec scale = run.scale ? load(run.scale + c, left) : splat(1);
    const Vec bias = run.bias ? load(run.bias + c, left) : splat(0);
    sums(c - column, [&](int i, Vec y) HWY_ATTR {
      if (square.at[i] < 0) return;
      y = hn::MulAdd(y, scale, bias);
      if (addend) y = y + load(addend + square.at[i] * addend_stride + c, left);
      store(clips ? relu(y) : y, out + square.at[i] * stride + c, left);
    });
  }
}

void gather_outputs(const Winograd& p, const Convolution& run, std::span<const Index> tiles,
                    Index column, const float* sums, Index plane) {
  for (const Index tile : tiles) {
    store_tile(p, run, tile, column, [&](Index lane, const auto& put) HWY_ATTR {
      transform<6, 4, to_output>(
          [&](int i) HWY_ATTR { return hn::LoadU(tag, sums + lane + i * plane); }, put);
    });
    sums += panel;
  }
}

/// Some tiles of a block, by the panels from column `first` to `last`.
void convolve_transformed(const Winograd& p, const Convolution& run, const Forward& f,
                          std::span<const Index> tiles, Index first, Index last, float* inputs) {
  float *sums = inputs + planes * f.input_plane, *filters = sums + planes * f.output_plane;
  const Index channels = p.input.channels, panel_floats = channels * 9 * panel;
  const auto inputs_at = [&](Index k) { return inputs + k / Forward::max_depth * f.chunk; };
  for (Index k = 0; k < channels; k += Forward::max_depth)
    spread_inputs(p, tiles, k, HWY_MIN(Forward::max_depth, channels - k), inputs_at(k),
                  f.input_plane);
  for (Index column = first; column < last; column += panel) {
    for (Index k = 0; k < channels; k += Forward::max_depth) {
      const Index depth = HWY_MIN(Forward::max_depth, channels - k);
      const float* taps = run.filters + column / panel * panel_floats + k * 9 * panel;
      const bool more = k + depth < channels || column + panel < last;
      for (Index i = 0; i < planes; ++i) {
        if (i % 6 == 0)
          spread_filters(taps, depth, static_cast<int>(i / 6), filters, f.filter_plane);
        float* c = sums + i * f.output_plane;
        PanelProduct product{inputs_at(k) + i * f.input_plane,
                             row_gap,
                             filters + i % 6 * f.filter_plane,
                             depth,
                             c,
                             panel,
                             panel,
                             k > 0 ? c : nullptr,
                             panel};
        if (more) {  // The next filters come from memory meanwhile.
          product.next = taps + depth * 9 * panel + i * depth * panel / 4;
          product.next_bytes = depth * panel;
        }
        multiply_panel(product, std::ssize(tiles));
      }
    }
    gather_outputs(p, run, tiles, column, sums, f.output_plane);
  }
}

/// The same for a few tiles as direct sums: each output's window is a row of a product.
void convolve_directly(const Winograd& p, const Convolution& run, const Forward& f,
                       std::span<const Index> tiles, Index first, Index last, float* windows) {
  const Index channels = p.input.channels, depth = channels * 9;
  float* row = windows;
  for (const Index tile : tiles) {
    const Square<6> square = inputs_of(p, tile);
    for (Index i = 0; i < 16; ++i, row += f.window_gap) {
      for (Index tap = 0; tap < 9; ++tap) {
        const Index at = square.at[(i / 4 + tap / 3) * 6 + i % 4 + tap % 3];
        for (Index c = 0; c < channels; ++c) row[c * 9 + tap] = at < 0 ? 0 : p.x[at + c];
      }
    }
  }
  alignas(64) float sums[Forward::direct_tiles * 16 * panel];
  for (Index column = first; column < last; column += panel) {
    for (Index k = 0; k < depth; k += Forward::max_depth)
      multiply_panel({windows + k, f.window_gap, run.filters + column * depth + k * panel,
                      HWY_MIN(Forward::max_depth, depth - k), sums, panel, panel,
                      k > 0 ? sums : nullptr, panel},
                     std::ssize(tiles) * 16);
    for (const float* from = sums; const Index tile : tiles) {
      store_tile(p, run, tile, column, [&](Index lane, const auto& put) HWY_ATTR {
        for (int i = 0; i < 16; ++i) put(i, hn::Load(tag, from + i * panel + lane));
      });
      from += 16 * panel;
    }
  }
}

void convolve_block(const Winograd& p, const Convolution& run, const Forward& f, Index block,
                    Index first, Index last, float* scratch) {
  const Index begin = block * f.height, end = HWY_MIN(begin + f.height, f.tiles);
  const float* importance = run.filters + packed_floats(p);
  const bool filters_suit = importance[p.input.channels] != 0;
  // The tiles that may be transformed come first.
  Index order[Forward::max_tiles], even = 0, count = end - begin;
  for (Index tile = begin, back = count; tile < end; ++tile) {
    const bool suits =
        filters_suit && is_even_tile(p.x, inputs_of(p, tile).at, outputs_of(p, tile).at, importance,
                                     p.input.channels);
    order[suits ? even++ : --back] = tile;
  }
  const std::span<const Index> tiles(order, count);
  if (even > 0) convolve_transformed(p, run, f, tiles.first(even), first, last, scratch);
  for (Index i = even; i < count; i += Forward::direct_tiles)
    convolve_directly(p, run, f, tiles.subspan(i, HWY_MIN(Forward::direct_tiles, count - i)), first,
                      last, scratch);
  for (Index tile = begin; run.epilogue.call && !run.epilogue.is_plain() && tile < end; ++tile) {
    const Square<4> square = outputs_of(p, tile);
    for (Index i = 0; i < 16 && square.at[i] >= 0; i += 4) {
      const Index pixels = 4 - std::count(square.at + i, square.at + i + 4, -1);
      run.epilogue.rows(square.at[i] * p.output.channels + first, pixels, last - first,
                        p.output.channels);
    }
  }
}
}  // namespace

WinogradSizes winograd_sizes(const Winograd& p, Index threads) {
  return {packed_floats(p) + spaced(p.input.channels + 1), Forward{p}.size() * threads};
}

void pack_filters(const Winograd& p, const void* weights, bool transposed, float* packed) {
  const Index inputs = p.input.channels, outputs = p.output.channels;
  const auto at = [&](Index filter) { return static_cast<const char*>(weights) + filter * 9 * 4; };
  core::parallel_for(panels_in(outputs), inputs * 9 * panel, [&](Index begin, Index end, int) {
    for (Index column = begin * panel; column < end * panel; column += panel) {
      const Index columns = HWY_MIN(panel, outputs - column);
      float* to = packed + column * inputs * 9;
      if (columns < panel) std::fill_n(to, inputs * 9 * panel, 0.0F);
      if (!transposed) transpose(at(column * inputs), inputs * 9, to, panel, columns, inputs * 9);
      for (Index k = 0; transposed && k < inputs; ++k)
        transpose(at(k * outputs + column), 9, to + (k * 9 + 8) * panel, -panel, columns, 9);
    }
  });
  float* importance = packed + packed_floats(p);
  rate_channels(packed, panels_in(outputs), inputs, importance);
  importance[inputs] = are_dense_filters(packed, panels_in(outputs), inputs, importance) ? 1 : 0;
}

void convolve(const Winograd& p, const Convolution& run, float* scratch) {
  const Forward f{p};
  const Index panels = panels_in(p.output.channels);
  // A task is one block by one panel. Threads that share a block each transform its input.
  core::parallel_for(
      parts_in(f.tiles, f.height) * panels, f.height * p.input.channels * panel * 4,
      [&](Index task, Index end, int thread) {
        while (task < end) {
          const Index first = task % panels, count = HWY_MIN(end - task, panels - first);
          convolve_block(p, run, f, task / panels, first * panel,
                         HWY_MIN((first + count) * panel, p.output.channels),
                         scratch + thread * f.size());
          task += count;
        }
      },
      parts_in(f.tiles, f.height) >= Index{4} * core::available_threads() ? panels : 0);
}

}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(winograd_sizes);
HWY_EXPORT(pack_filters);
HWY_EXPORT(convolve);

WinogradSizes winograd_sizes(const Winograd& problem, Index threads) {
  return HWY_DYNAMIC_DISPATCH(winograd_sizes)(problem, threads);
}

void pack_filters(const Winograd& problem, const void* weights, bool transposed, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_filters)(problem, weights, transposed, packed);
}

void convolve(const Winograd& problem, const Convolution& run, float* scratch) {
  HWY_DYNAMIC_DISPATCH(convolve)(problem, run, scratch);
}
}  // namespace onednnl::native::simd
#endif
