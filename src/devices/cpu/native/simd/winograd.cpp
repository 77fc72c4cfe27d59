// Winograd's convolution, on one axis or on two. A tile of 4 outputs takes 6 multiplications for
// three taps, and one of 4 by 4 takes 36 for nine. Each of those is a plane, in which the tiles and
// the channels make a matrix product. A larger window is cut into pieces, which add to its depth.
//
// Filters are packed as for a direct convolution, and each run transforms them in the cache. So
// they take no more memory, and may change between runs. Where the transforms would spoil an
// output, as winograd_guard-inl.hpp decides, its tile is summed directly.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cmath>
#include <span>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/winograd_tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/winograd.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/direct-inl.hpp"
#include "devices/cpu/native/simd/winograd_guard-inl.hpp"
#include "devices/cpu/native/simd/winograd_planes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// What follows the packed filters, by where it starts.
struct Extras {
  Index importance;  ///< Of each channel.
  Index suits;       ///< 1 if the filters suit the transforms, and else 0.
  Index zeros, end;

  explicit Extras(const Sweep& s)
      : importance(panels_in(s.filters) * panel * s.depth()),
        suits(importance + s.channels),
        zeros(importance + spaced(s.channels + 1)),
        end(zeros + spaced(HWY_MAX(s.channels, panel))) {}
};

/// Writes the planes of so many channels of a tile, and up to a vector beyond them.
template <bool IsFlat>
HWY_NOINLINE void spread_inputs(const float* const* pixels, Index first, Index count, float* to,
                                Index plane) {
  constexpr int size = IsFlat ? 6 : 36;
  alignas(64) float last[size][lanes];
  const float* padded[size];
  for (Index c = first, end = first + count; c < end; c += lanes, to += lanes) {
    Index at = c;
    if (end - c < lanes) {
      for (int i = 0; i < size; ++i) {
        hn::Store(load(pixels[i] + c, end - c), tag, last[i]);
        padded[i] = last[i];
      }
      pixels = padded, at = 0;
    }
    float* next = to;
    transforms::apply<IsFlat, 6, 6, transforms::from_input>(
        [&](int i) HWY_ATTR { return hn::LoadU(tag, pixels[i] + at); },
        [&](Vec v) HWY_ATTR {
          hn::StoreU(v, tag, next);
          next += plane;
          asm("" : "+r"(next));  // Else each plane's address is kept in memory.
        });
  }
}

/// Transforms the sums of some tiles for the panel at `column`, and finishes and stores them.
template <bool IsFlat>
HWY_NOINLINE void gather_outputs(const Sweep& s, const TileAxes& t, const Convolution& given,
                                 std::span<const TileOutputs> tiles, Index column,
                                 const float* sums, Index plane) {
  const Convolution run = given;
  const Index down = t.axes[1].dilation * t.axes[1].out_step,
              across = t.axes[2].dilation * t.axes[2].out_step;
  const Index stride = s.out_stride, addend_stride = run.epilogue.addend_stride;
  const Index end = HWY_MIN(column + panel, s.filters);
  for (const auto [pixel, rows, columns] : tiles) {
    for (Index c = column; c < end; c += lanes) {
      const Index left = end - c;
      const Vec bias = run.bias ? load(run.bias + c, left) : splat(0);
      Vec y[IsFlat ? 4 : 16];
      Vec* next = y;
      transforms::apply<IsFlat, 6, 4, transforms::to_output>(
          [&](int i) HWY_ATTR { return hn::LoadU(tag, sums + c - column + i * plane); },
          [&](Vec v) HWY_ATTR { *next++ = v + bias; });
      const auto put = [&](Vec v, Index at, Index count) HWY_ATTR {
        if (run.epilogue.addend) v = v + load(run.epilogue.addend + at * addend_stride + c, count);
        store(run.epilogue.relu ? relu(v) : v, run.out + at * stride + c, count);
      };
      for (Index i = 0; i < rows; ++i) {
        if (columns == 4 && left >= lanes) {
#pragma GCC unroll 4
          for (Index j = 0; j < 4; ++j) put(y[i * 4 + j], pixel + i * down + j * across, lanes);
        } else {
          for (Index j = 0; j < columns; ++j)
            put(y[i * 4 + j], pixel + i * down + j * across, left);
        }
      }
    }
    sums += panel;
  }
}

/// One thread's work on blocks of tiles.
template <bool IsFlat>
class Transformer {
 public:
  Transformer(const Winograd& p, const Convolution& run, const Blocking& b, float* scratch)
      : p_(p),
        s_(p.sweep),
        t_(p),
        run_(run),
        b_(b),
        extras_(s_),
        limits_(TileLimits::of(p)),
        scratch_(scratch),
        is_live_(scratch + b.live_at) {}

  /// For the panels from `first` to `end`.
  void run_block(Index block, Index first, Index end) {
    const Index count = HWY_MIN(b_.height, b_.tiles - block * b_.height);
    TileOutputs all[most_tiles], even[most_tiles], uneven[most_tiles];
    Index evens = 0;
    std::fill_n(is_live_, b_.chunks, 0.0F);
    TileCursor tile{p_, block * b_.height};
    for (Index i = 0; i < count; ++i, tile.advance()) {
      all[i] = tile.outputs(t_);
      if (spread_tile(tile, all[i], evens))
        even[evens++] = all[i];
      else
        uneven[i - evens] = all[i];
    }
    for (Index i = first; i < end && evens > 0; ++i) {
      multiply(i, evens, i + 1 < end ? i + 1 : first);
      gather_outputs<IsFlat>(s_, t_, run_, {even, even + evens}, i * panel, scratch_ + b_.sums_at,
                             b_.sum_plane);
    }
    sum_directly({uneven, uneven + (count - evens)}, first, end);
    if (!run_.epilogue.call || run_.epilogue.is_plain()) return;
    const Index width = HWY_MIN(end * panel, s_.filters) - first * panel;
    each_stretch({all, all + count}, [&](Stretch pixels) {
      run_.epilogue.rows(pixels.offset * s_.filters + first * panel, pixels.length, width,
                         s_.filters);
    });
  }

 private:
  static constexpr int lines = IsFlat ? 1 : 6;

  /// Writes a tile's inputs as this row of the planes. False if they do not suit the transforms.
  HWY_INLINE bool spread_tile(const TileCursor& tile, const TileOutputs& outputs, Index row) {
    if (s_.channels < limits_.terms && tile.fewest_taps(t_) * s_.channels < limits_.terms)
      return false;
    TileWeight<IsFlat> weight;
    Piece piece;
    for (Index i = 0, chunk = 0, place = 0; i < b_.pieces; ++i, piece.advance(t_)) {
      const float* pixels[lines * 6];
      const bool has_pixels =
          tile.find_inputs<lines>(t_, piece, run_.x, run_.filters + extras_.zeros, pixels);
      if (has_pixels)
        weight.add(pixels, piece.taps_on(t_, 1), piece.taps_on(t_, 2),
                   run_.filters + extras_.importance, s_.channels);
      for (Index c = 0; c < s_.channels; c += b_.slab) {
        spread_inputs<IsFlat>(pixels, c, HWY_MIN(b_.slab, s_.channels - c),
                              inputs_of(chunk) + row * b_.row + place * b_.slab, b_.input_plane);
        if (has_pixels) is_live_[chunk] = 1;
        if (++place == b_.chunk_slabs) place = 0, ++chunk;
      }
    }
    return weight.is_even(outputs.rows, outputs.columns, limits_.ratio);
  }

  float* inputs_of(Index chunk) const { return scratch_ + chunk * b_.planes * b_.input_plane; }
  Stretch slabs_of(Index chunk) const {
    return {chunk * b_.chunk_slabs,
            HWY_MIN(b_.chunk_slabs, b_.pieces * b_.slabs - chunk * b_.chunk_slabs)};
  }
  Index channels_of(Index slab) const {
    return HWY_MIN(b_.slab, s_.channels - slab % b_.slabs * b_.slab);
  }

  PieceTaps taps_of(Index column, Index slab) const {
    const Piece piece{t_, slab / b_.slabs};
    Index first = 0;
    for (int i = 0; i < 3; ++i) first += piece.first[i] * t_.axes[i].tap_step;
    const float* filters = run_.filters + (column * s_.depth() + slab % b_.slabs * b_.slab) * panel;
    PieceTaps taps;
    for (Index i = 0; i < 3; ++i) {
      for (Index j = 0; j < 3; ++j) {
        const bool has = i < piece.taps_on(t_, 1) && j < piece.taps_on(t_, 2);
        const Index tap = first + i * t_.axes[1].tap_step + j * t_.axes[2].tap_step;
        taps.at[i][j] = has ? filters + tap * s_.channels * panel : run_.filters + extras_.zeros;
        taps.steps[i][j] = has ? panel : 0;
      }
    }
    return taps;
  }

  /// The sums of so many tiles for one panel. Meanwhile the filters that come next are fetched.
  void multiply(Index column, Index tiles, Index next_column) const {
    const Index columns = s_.filters - column * panel <= lanes ? lanes : panel;
    const auto live_from = [&](Index chunk) {
      return std::find(is_live_ + chunk, is_live_ + b_.chunks, 1.0F) - is_live_;
    };
    const Index first = live_from(0) % b_.chunks;
    float* filters = scratch_ + b_.filters_at;
    for (Index chunk = first, next = 0; chunk < b_.chunks; chunk = next) {
      next = live_from(chunk + 1);
      const bool is_last = next == b_.chunks;
      const Stretch slabs = slabs_of(chunk);
      const Index channels = channels_of(slabs.offset);
      PieceTaps taps[longest_chunk / 16];
      for (Index i = 0; i < slabs.length; ++i) taps[i] = taps_of(column, slabs.offset + i);
      const PieceTaps coming =
          taps_of(is_last ? next_column : column, slabs_of(is_last ? first : next).offset);
      // A line's transform fetches half of one of the first three taps, and its products another.
      // On one axis those fetch all the taps, which follow one another.
      const auto tap = [&](Index i) { return coming.at[i / 3][i % 3]; };
      const Index fetch_step =
          HWY_MIN(panel * 16 * (IsFlat ? 3 : 1) / 6 / parts_in(tiles, tile_rows) + 1, 64);
      for (Index line = 0; line < lines; ++line) {
        const float* fetched = tap(line / 2) + line % 2 * b_.slab * panel / 2;
        const PlaneProducts products{inputs_of(chunk) + line * 6 * b_.input_plane,
                                     filters,
                                     scratch_ + b_.sums_at + line * 6 * b_.sum_plane,
                                     slabs.length * channels,
                                     chunk > first,
                                     reinterpret_cast<const char*>(tap(IsFlat ? 0 : 3 + line)),
                                     fetch_step};
        const bool is_end = line % 5 == 0;
        if constexpr (lanes > 8) {
          if (b_.is_few) {
            (is_end ? multiply_few_tiles<1> : multiply_few_tiles<3>)(b_, products, taps[0], line,
                                                                     fetched);
            continue;
          }
        }
        for (Index i = 0; i < slabs.length; ++i)
          (is_end ? spread_filters<1> : spread_filters<3>)(taps[i], line, channels,
                                                           filters + i * channels * panel,
                                                           b_.filter_plane, fetched);
        (columns == lanes ? multiply_line<1> : multiply_line<2>)(b_, products, tiles);
      }
    }
  }

  /// Calls `visit` on the outputs of some tiles, joined where they follow one another.
  template <class Visit>
  void each_stretch(std::span<const TileOutputs> tiles, const Visit& visit) const {
    const Index down = t_.axes[1].dilation * t_.axes[1].out_step,
                across = t_.axes[2].dilation * t_.axes[2].out_step;
    Stretch held{0, 0};
    const auto add = [&](Index pixel, Index count) {
      if (pixel != held.offset + held.length) {
        if (held.length > 0) visit(held);
        held = {pixel, 0};
      }
      held.length += count;
    };
    for (Index i = 0; i < (IsFlat ? 1 : 4); ++i)
      for (Index j = 0; j < (across == 1 ? 1 : 4); ++j)
        for (const auto [pixel, rows, columns] : tiles)
          if (i < rows && j < columns)
            add(pixel + i * down + j * across, across == 1 ? columns : 1);
    if (held.length > 0) visit(held);
  }

  void sum_directly(std::span<const TileOutputs> tiles, Index first, Index end) const {
    constexpr std::size_t most = block_pixels / (IsFlat ? 4 : 16);
    for (std::size_t i = 0; i < tiles.size(); i += most) {
      Stretch pixels[block_pixels];
      Stretch* last = pixels;
      each_stretch(tiles.subspan(i, std::min(most, tiles.size() - i)),
                   [&](Stretch stretch) { *last++ = stretch; });
      convolve_pixels(s_, run_, {pixels, last}, first, end);
    }
  }

  const Winograd& p_;
  const Sweep& s_;
  TileAxes t_;
  const Convolution& run_;
  const Blocking& b_;
  Extras extras_;
  TileLimits limits_;
  float* scratch_;
  float* is_live_;  ///< For each chunk: whether some tile of the block has pixels under it.
};

template <bool IsFlat>
void run_tasks(const Winograd& p, const Convolution& run, const Blocking& b, float* scratch,
               Index task, Index end) {
  Transformer<IsFlat> transformer{p, run, b, scratch};
  while (task < end) {
    const Index first = task % b.panels, count = HWY_MIN(end - task, b.panels - first);
    transformer.run_block(task / b.panels, first, first + count);
    task += count;
  }
}
}  // namespace

WinogradSizes winograd_sizes(const Winograd& p, Index threads) {
  const Blocking b{p, threads};
  return {Extras{p.sweep}.end, b.size * threads, b.blocks};
}

void pack_winograd_filters(const Winograd& p, const FilterSource& source, float* packed) {
  const Sweep& s = p.sweep;
  const Extras extras{s};
  HWY_NAMESPACE::pack_direct_filters(s, {source.weights, source.is_transposed, nullptr}, packed);
  std::fill(packed + extras.importance, packed + extras.end, 0.0F);
  rate_channels(s, packed, packed + extras.importance);
  bool suits = are_dense_filters(s, packed, packed + extras.importance);
  for (Index i = 0; source.scale && i < s.filters; ++i)
    suits = suits && std::abs(source.scale[i]) < largest_weight;
  packed[extras.suits] = suits ? 1 : 0;
  if (source.scale) scale_filters(s, source.scale, packed);
}

void convolve_transformed(const Winograd& p, const Convolution& run, Index threads,
                          float* scratch) {
  if (run.filters[Extras{p.sweep}.suits] == 0)
    return HWY_NAMESPACE::convolve_directly(p.sweep, run);
  const Blocking b{p, threads};
  // A task is one block by one panel. Threads that share a block each transform its input.
  core::parallel_for(
      b.blocks * b.panels, b.height * b.pieces * p.sweep.channels * b.planes * panel / 8,
      [&](Index task, Index end, int thread) {
        (p.is_flat ? run_tasks<true> : run_tasks<false>)(p, run, b, scratch + thread * b.size, task,
                                                         end);
      },
      b.blocks >= 4 * threads ? b.panels : 0);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(winograd_sizes);
HWY_EXPORT(pack_winograd_filters);
HWY_EXPORT(convolve_transformed);

WinogradSizes winograd_sizes(const Winograd& problem, Index threads) {
  return HWY_DYNAMIC_DISPATCH(winograd_sizes)(problem, threads);
}

void pack_winograd_filters(const Winograd& problem, const FilterSource& source, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_winograd_filters)(problem, source, packed);
}

void convolve_transformed(const Winograd& problem, const Convolution& run, Index threads,
                          float* scratch) {
  HWY_DYNAMIC_DISPATCH(convolve_transformed)(problem, run, threads, scratch);
}
}  // namespace onednnl::native::simd
#endif
