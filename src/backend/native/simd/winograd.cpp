// Convolutions of 3 by 3 as Winograd's F(4x4, 3x3), after Lavin and Gray: a tile of 4 by 4 outputs
// takes 36 multiplications for each pair of channels, and not 144. Each of the 36 is a plane, in
// which the tiles and the channels make a matrix product.
//
// Filters are transformed in the cache, just before they are used. So they take no more memory
// than they do for a direct convolution, and may change between runs.
#include "backend/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstring>

#include "backend/native/simd/kernels.hpp"
#include "backend/native/simd/transpose.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/native/simd/winograd.cpp"
#include <hwy/foreach_target.h>
//
#include "backend/native/simd/tile-inl.hpp"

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

// The transposes of `to_output` and `from_filter`, for the gradient of the filters.
HWY_INLINE void from_output(const Vec* y, Vec* m) {
  const Vec even_a = mix(at_a, y[0], aa * at_a, y[2]), odd_a = mix(aa, y[3], y[1]);
  const Vec even_b = mix(at_b, y[0], bb * at_b, y[2]), odd_b = mix(bb, y[3], y[1]);
  m[0] = splat(at_0) * y[0];
  m[1] = mix(a * at_a, odd_a, even_a);
  m[2] = mix(-a * at_a, odd_a, even_a);
  m[3] = mix(b * at_b, odd_b, even_b);
  m[4] = mix(-b * at_b, odd_b, even_b);
  m[5] = y[3];
}

HWY_INLINE void to_filter(const Vec* u, Vec* g) {
  const Vec sum_a = u[1] + u[2], sum_b = u[3] + u[4];
  g[0] = u[0] + sum_a + sum_b;
  g[1] = mix(a, u[1] - u[2], b, u[3] - u[4]);
  g[2] = mix(aa, sum_a, mix(bb, sum_b, u[5]));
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

/// The offsets of the pixels of a square in an image, or -1 for those outside it.
template <int Side>
struct Square {
  Index at[Side * Side];

  /// For a tile of `tiled`, moved up and left.
  Square(const Image& image, const Image& tiled, Index tile, Index up = 0, Index back = 0) {
    const Index across = parts_in(tiled.width, 4), down = parts_in(tiled.height, 4);
    const Index top = tile / across % down * 4 - up, left = tile % across * 4 - back;
    const Index first = (tile / across / down * image.height + top) * image.width + left;
    for (Index i = 0; i < Side; ++i) {
      for (Index j = 0; j < Side; ++j) {
        const bool inside =
            top + i >= 0 && top + i < image.height && left + j >= 0 && left + j < image.width;
        at[i * Side + j] = inside ? (first + i * image.width + j) * image.channels : -1;
      }
    }
  }
};

/// Transforms some channels of one square. Vector `v` of them goes to `to + place(v)` in each
/// plane.
template <int Side, void (*Line)(const Vec*, Vec*), class Place>
HWY_INLINE void spread(const Square<Side>& square, const float* x, Index channels, float* to,
                       Index plane, const Place& place) {
  for (Index c = 0; c < channels; c += lanes) {
    float* out = to + place(c);
    transform<Side, 6, Line>(
        [&](int i) HWY_ATTR {
          return square.at[i] < 0 ? splat(0) : load(x + square.at[i] + c, channels - c);
        },
        [&](int i, Vec v) HWY_ATTR { hn::StoreU(v, tag, out + i * plane); });
  }
}

/// Writes planes [tiles, `stride`] for the channels from `first` on.
HWY_NOINLINE void spread_inputs(const Winograd& p, Index tile, Index tiles, Index first,
                                Index channels, float* to, Index stride, Index plane) {
  for (Index t = 0; t < tiles; ++t)
    spread<6, from_input>({p.input, p.output, tile + t, p.top, p.left}, p.x + first, channels,
                          to + t * stride, plane, [](Index c) { return c; });
}

/// How a thread's scratch memory is laid out for a convolution.
struct Forward {
  static constexpr Index most_tiles = Index{9} * tile_rows, most_depth = 256;
  Index tiles, blocks, height, chunk, input_plane, filter_plane, output_plane;

  explicit Forward(const Winograd& p)
      : tiles(tiles_in(p.output)),
        blocks(parts_in(tiles, most_tiles)),
        height(parts_in(tiles, blocks)),
        chunk(height * row_gap),
        input_plane(spaced(chunk * parts_in(p.input.channels, most_depth))),
        filter_plane(spaced(HWY_MIN(most_depth, p.input.channels) * panel)),
        output_plane(spaced(height * panel)) {}
  Index size() const { return planes * (input_plane + output_plane) + 6 * filter_plane; }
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

void gather_outputs(const Winograd& p, const Convolution& run, Index tile, Index tiles,
                    Index column, const float* sums, Index plane) {
  const float* const addend = run.finish.addend;
  float* const out = run.out;
  const bool clips = run.finish.relu;

  for (Index t = 0; t < tiles; ++t) {
    const Square<4> square{p.output, p.output, tile + t};
    for (Index c = column; c < HWY_MIN(column + panel, p.output.channels); c += lanes) {
      const Index left = p.output.channels - c;
      const Vec scale = run.scale ? load(run.scale + c, left) : splat(1);
      const Vec bias = run.bias ? load(run.bias + c, left) : splat(0);
      const float* from = sums + t * panel + (c - column);
      transform<6, 4, to_output>([&](int i) HWY_ATTR { return hn::LoadU(tag, from + i * plane); },
                                 [&](int i, Vec y) HWY_ATTR {
                                   if (square.at[i] < 0) return;
                                   y = hn::MulAdd(y, scale, bias);
                                   if (addend) y = y + load(addend + square.at[i] + c, left);
                                   store(clips ? relu(y) : y, out + square.at[i] + c, left);
                                 });
    }
  }
}

/// One block of tiles, by the panels from column `first` to `last`.
void convolve_block(const Winograd& p, const Convolution& run, const Forward& f, Index block,
                    Index first, Index last, float* inputs) {
  float *sums = inputs + planes * f.input_plane, *filters = sums + planes * f.output_plane;
  const Index tile = block * f.height, tiles = HWY_MIN(f.height, f.tiles - tile);
  const Index channels = p.input.channels, panel_floats = channels * 9 * panel;
  const auto inputs_at = [&](Index k) { return inputs + k / Forward::most_depth * f.chunk; };
  for (Index k = 0; k < channels; k += Forward::most_depth)
    spread_inputs(p, tile, tiles, k, HWY_MIN(Forward::most_depth, channels - k), inputs_at(k),
                  row_gap, f.input_plane);
  for (Index column = first; column < last; column += panel) {
    for (Index k = 0; k < channels; k += Forward::most_depth) {
      const Index depth = HWY_MIN(Forward::most_depth, channels - k);
      const float* own = run.filters + column / panel * panel_floats + k * 9 * panel;
      const bool more = k + depth < channels || column + panel < last;
      for (Index i = 0; i < planes; ++i) {
        if (i % 6 == 0)
          spread_filters(own, depth, static_cast<int>(i / 6), filters, f.filter_plane);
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
          product.next = own + depth * 9 * panel + i * depth * panel / 4;
          product.next_bytes = depth * panel;
        }
        multiply_panel(product, tiles);
      }
    }
    gather_outputs(p, run, tile, tiles, column, sums, f.output_plane);
  }
  for (Index t = 0; run.finish.call && !run.finish.is_plain() && t < tiles; ++t) {
    const Square<4> square{p.output, p.output, tile + t};
    for (Index i = 0; i < 16 && square.at[i] >= 0; i += 4) {
      const Index pixels = 4 - std::count(square.at + i, square.at + i + 4, -1);
      run.finish.rows(square.at[i] + first, pixels, last - first, p.output.channels);
    }
  }
}

/// The gradient of the filters is cut into squares of channels, and those along the tiles if they
/// are too few for the threads. All parts but the first are summed in scratch memory.
struct Backward {
  static constexpr Index side = 64, height = 64, stride = column_gap;
  static constexpr Index input_plane = spaced(height * stride), plane = spaced(side * side);
  static constexpr Index size = planes * (input_plane + 2 * plane);
  Index tiles, across, squares, cuts, weights;

  Backward(const Winograd& p, Index threads)
      : tiles(tiles_in(p.output)),
        across(parts_in(p.output.channels, side)),
        squares(across * parts_in(p.input.channels, side)),
        cuts(squares % threads == 0 || squares >= 4 * threads ? 1 : HWY_MIN(threads, tiles)),
        weights(p.input.channels * p.output.channels * 9) {}
};

void correlate(const Winograd& p, const Backward& f, const float* gradient, Index square, Index cut,
               float* out, float* inputs) {
  constexpr Index side = Backward::side, plane = Backward::plane;
  float *outputs = inputs + planes * Backward::input_plane, *sums = outputs + planes * plane;
  const Index row = square / f.across * side, rows = HWY_MIN(side, p.input.channels - row);
  const Index column = square % f.across * side,
              columns = HWY_MIN(side, p.output.channels - column);
  const Index begin = f.tiles * cut / f.cuts, end = f.tiles * (cut + 1) / f.cuts;
  const Index height = parts_in(end - begin, 4 * parts_in(end - begin, Backward::height)) * 4;
  // A panel's unused half would else hold denormals, which are slow.
  if (columns % panel != 0) std::fill_n(outputs, planes * plane, 0.0F);
  for (Index tile = begin; tile < end; tile += height) {
    const Index tiles = HWY_MIN(height, end - tile);
    spread_inputs(p, tile, tiles, row, rows, inputs, Backward::stride, Backward::input_plane);
    for (Index t = 0; t < tiles; ++t)
      spread<4, from_output>({p.output, p.output, tile + t}, gradient + column, columns,
                             outputs + t * panel, plane,
                             [](Index c) { return c / panel * panel * side + c % panel; });
    for (Index i = 0; i < planes; ++i) {
      for (Index j = 0; j < columns; j += panel) {
        float* c = sums + i * plane + j * side;
        multiply_panel(
            {inputs + i * Backward::input_plane, 1, outputs + i * plane + j * side, tiles, c, panel,
             panel, tile > begin ? c : nullptr, panel, Backward::stride},
            rows);
      }
    }
  }
  for (Index j = 0; j < columns; j += panel) {
    for (Index at = 0; at < rows * panel; at += lanes) {
      float* to = inputs + at / panel * 9 * panel + at % panel;
      transform<6, 3, to_filter>(
          [&](int i) HWY_ATTR { return hn::LoadU(tag, sums + i * plane + j * side + at); },
          [&](int i, Vec g) HWY_ATTR { hn::StoreU(g, tag, to + i * panel); });
    }
    transpose(inputs, panel, out + ((column + j) * p.input.channels + row) * 9,
              p.input.channels * 9, rows * 9, HWY_MIN(panel, columns - j));
  }
}
}  // namespace

WinogradSizes winograd_sizes(const Winograd& p, Index threads) {
  const Backward backward{p, threads};
  return {panels_in(p.output.channels) * panel * p.input.channels * 9, Forward{p}.size() * threads,
          Backward::size * threads + (threads - 1) * (backward.cuts > 1 ? backward.weights : 0)};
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

void filter_gradient(const Winograd& p, const float* gradient, float* out, Index threads,
                     float* scratch) {
  const Backward f{p, threads};
  float* partial = scratch + threads * Backward::size;
  core::parallel_for(
      f.squares * f.cuts, f.tiles * f.weights / f.squares / f.cuts,
      [&](Index begin, Index end, int thread) {
        for (Index task = begin; task < end; ++task) {
          const Index cut = task / f.squares;
          correlate(p, f, gradient, task % f.squares, cut,
                    cut == 0 ? out : partial + (cut - 1) * f.weights,
                    scratch + thread * Backward::size);
        }
      },
      1);
  if (f.cuts > 1) simd::add_rows(partial, f.cuts - 1, f.weights, f.weights, out);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(winograd_sizes);
HWY_EXPORT(pack_filters);
HWY_EXPORT(convolve);
HWY_EXPORT(filter_gradient);

WinogradSizes winograd_sizes(const Winograd& problem, Index threads) {
  return HWY_DYNAMIC_DISPATCH(winograd_sizes)(problem, threads);
}

void pack_filters(const Winograd& problem, const void* weights, bool transposed, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_filters)(problem, weights, transposed, packed);
}

void convolve(const Winograd& problem, const Convolution& run, float* scratch) {
  HWY_DYNAMIC_DISPATCH(convolve)(problem, run, scratch);
}

void filter_gradient(const Winograd& problem, const float* gradient, float* out, Index threads,
                     float* scratch) {
  HWY_DYNAMIC_DISPATCH(filter_gradient)(problem, gradient, out, threads, scratch);
}
}  // namespace onednnl::native::simd
#endif
