// Products and convolutions of bytes, with weights that were packed once, for any number of rows.
//
// A block of the result reads its input in place, or from one padded copy as u8, in which each line
// of a window is one run. The zero points are made up for by the sums of the rows and the columns.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#if HWY_ARCH_X86
#include <cpuid.h>
#endif

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/integer.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// Some lines of one image of the result, or a part of one line.
struct Block {
  Index image, top, bottom, left, right;

  Index pixels() const { return (bottom - top) * (right - left); }
};

/// The sums of so many pixels are written at a time, where a tile is too quick to do that by
/// itself.
constexpr Index most_held = Index{4} * tile_height;

/// Pixels of a block that are summed `height` at a time, with the lines and the steps that they
/// need.
struct Tile {
  Index first, count, height;
  Index first_line, end_line, first_step, end_step;
};

/// The largest block, the copy of its input, and where a thread's scratch memory has what.
struct BlockLayout {
  Form form;
  Index size;  ///< Of a code, as the tiles read it.
  bool is_in_place;
  Index lines, places;
  Spread down, across;
  Index pitch, line_bytes;  ///< Between the pixels and the lines of the input, in codes.
  Index widened_at, panel_at, starts_at, rows_at, sums_at, tiles_at, bytes;

  BlockLayout(const ByteProduct& p, const Parts& parts)
      : form(parts.form_of(static_cast<const Sum*>(p.weights))), size(form == Form::pairs ? 2 : 1) {
    const Windows& w = p.windows;
    const Index channels = parts.bundle.channels;
    across = {w.across, w.across.dilation == 1 && w.across.stride <= w.across.size};
    const Index each = size * channels * across.stride() * HWY_MIN(w.down.stride, w.down.size);
    // The input stays in the second-level cache, and so do floats until their epilogue has run.
    const Index most =
        std::clamp<Index>((192 << 10) / each, 24, p.gives == ByteProduct::Gives::codes ? 384 : 96);
    places = HWY_MIN(most, w.output.width);
    lines = HWY_MIN(most / places, w.output.height);
    down = Spread::shortest(w.down, lines);
    const auto is_pixel = [](const Windows::Axis& axis, Index input, Index output) {
      return axis.size == 1 && axis.before == 0 && (output - 1) * axis.stride < input;
    };
    // A copy soon pays, for it brings the input nearer in one go.
    is_in_place = is_pixel(w.down, w.input.height, w.output.height) &&
                  is_pixel(w.across, w.input.width, w.output.width) && size == 1 &&
                  !p.x.is_signed && !p.takes_floats && channels % 4 == 0 &&
                  p.packing.columns <= 256 && p.packing.groups == 1;
    if (is_in_place) down.is_dense = across.is_dense = true;
    // Rows that lie a power of two apart would share their places in the cache.
    pitch = is_in_place ? w.input.stride
                        : channels + (w.across.size == 1 && channels % 512 == 0 ? 64 : 0);
    line_bytes = is_in_place ? w.input.width * pitch : whole(across.span(places) * pitch, 64);
    // Copying may write three vectors too many.
    widened_at = is_in_place ? 0 : down.span(lines) * line_bytes + 192;
    panel_at = widened_at * (size == 2 ? 3 : 1);
    starts_at = panel_at + (size == 2 ? parts.steps * tile_width * 8 : 0);
    rows_at = starts_at + lines * places * 8;
    sums_at = rows_at + lines * places * 8;
    tiles_at = sums_at + lines * places * 8;
    bytes = whole(tiles_at + lines * places * Index{sizeof(Tile)}, 64);
  }
};

/// Copies pixels as u8. It may write three vectors beyond them.
class Copier {
 public:
  /// Of so many channels from the `first` on.
  Copier(const ByteProduct& p, Index pitch, Index image, Index first, Index channels)
      : input_(p.windows.input),
        channels_(channels),
        pitch_(pitch),
        plane_(p.is_planar ? input_.height * input_.width : 0),
        start_(image * input_.height * input_.width * (p.is_planar ? 3 : input_.stride) + first),
        end_((input_.batch * input_.height * input_.width - 1) * input_.stride + input_.channels),
        x_(p.x.data),
        floats_(p.x_floats()),
        factors_(p.takes_floats ? p.x_factor + first : nullptr),
        flip_(p.x_flip()),
        zero_(p.unsigned_zero()) {}

  /// So many pixels from a place on, which may lie in the padding. Returns their end.
  HWY_INLINE Byte* copy(Index line, Index place, Index count, Byte* to) const {
    const bool has_line = line >= 0 && line < input_.height;
    const Index before = has_line ? std::clamp<Index>(-place, 0, count) : count;
    const Index end = std::clamp(input_.width - place, before, count);
    pad(before, to);
    if (end > before)
      copy_inside(line * input_.width + place + before, end - before, to + before * pitch_);
    pad(count - end, to + end * pitch_);
    return to + count * pitch_;
  }

 private:
  HWY_INLINE void pad(Index count, Byte* to) const {
    for (Index i = 0; i < count * pitch_; i += vector_bytes)
      hn::StoreU(hn::Set(byte_tag, zero_), byte_tag, to + i);
  }

  HWY_INLINE Codes codes_at(Index at, Index left) const {
    return hn::Xor(load_bytes(byte_tag, x_ + at, left), hn::Set(byte_tag, flip_));
  }

  void copy_planes(Index at, Index count, Byte* to) const {
    float factors[3][vector_bytes];
    for (Index c = 0; factors_ && c < 3; ++c) std::fill_n(factors[c], vector_bytes, factors_[c]);
    for (; count > 0; count -= vector_bytes, at += vector_bytes, to += 3 * vector_bytes) {
      const auto codes = [&](Index c) HWY_ATTR {
        return factors_ ? codes_of_floats(floats_ + at + c * plane_, factors[c], count, zero_)
                        : codes_at(at + c * plane_, count);
      };
      hn::StoreInterleaved3(codes(0), codes(1), codes(2), byte_tag, to);
    }
  }

  HWY_INLINE void copy_inside(Index pixel, Index count, Byte* to) const {
    if (plane_ > 0) return copy_planes(start_ + pixel, count, to);
    const bool is_one_run = !factors_ && input_.stride == channels_ && pitch_ == channels_;
    const Index length = channels_ * (is_one_run ? count : 1);
    Index at = start_ + pixel * input_.stride;
    for (Index run = is_one_run ? 1 : count; run > 0; --run, at += input_.stride, to += pitch_)
      for (Index i = 0; i < length; i += vector_bytes)
        hn::StoreU(factors_ ? codes_of_floats(floats_ + at + i, factors_ + i, length - i, zero_)
                            : codes_at(at + i, end_ - at - i),
                   byte_tag, to + i);
  }

  Image input_;
  Index channels_, pitch_, plane_, start_, end_;
  const Byte* x_;
  const float *floats_, *factors_;
  Byte flip_, zero_;
};

/// Returns the first window of a block, as its tiles read it.
const Byte* input_of(const ByteProduct& p, const BlockLayout& layout, const Block& block,
                     Index first, Index channels, Byte* scratch) {
  const Windows& w = p.windows;
  if (layout.is_in_place)
    return p.x.data +
           (block.image * w.input.height + block.top * w.down.stride) * layout.line_bytes +
           block.left * w.across.stride * layout.pitch;
  // Stores of bytes could alias anything that is not a local copy.
  const Copier copier{p, layout.pitch, block.image, first, channels};
  const Spread across = layout.across;
  Byte* next = scratch;
  layout.down.each_run(block.top, block.bottom - block.top, [&](Index top, Index lines) HWY_ATTR {
    for (Index line = top; line < top + lines; ++line, next += layout.line_bytes) {
      Byte* to = next;
      across.each_run(block.left, block.right - block.left, [&](Index place, Index count) HWY_ATTR {
        to = copier.copy(line, place, count, to);
      });
    }
  });
  if (layout.size == 1) return scratch;
  auto* widened = reinterpret_cast<std::int16_t*>(scratch + layout.widened_at);
  for (Index i = 0, count = next - scratch; i < count; i += vector_bytes / 2)
    hn::Store(hn::PromoteTo(HalfTag{}, hn::Load(hn::Rebind<Byte, HalfTag>{}, scratch + i)),
              HalfTag{}, widened + i);
  return scratch + layout.widened_at;
}

/// The pixels of a block in the order of its tiles.
struct Pixels {
  const Byte** starts;  ///< Of their windows.
  Index* rows;          ///< In the result.
  Sum* sums;            ///< Of their windows, if the weights have zero points.
  Tile* tiles;
  Index count = 0, tile_count = 0;
  Index steps = 0;  ///< Of all tiles.

  /// Makes tiles of the pixels from `first` on, of about one height.
  void add_tiles(Index first, Index most, bool are_quick, Tile tile) {
    const Index parts = units_in(count - first, most), least = (count - first) / parts;
    for (const Index taller_end = first + (count - first - least * parts) * (least + 1);
         first < count; first += tile.count) {
      tile.first = first;
      tile.height = least + (first < taller_end ? 1 : 0);
      tile.count = HWY_MIN((are_quick ? most_held / tile_height : 1) * tile.height,
                           (first < taller_end ? taller_end : count) - first);
      tiles[tile_count++] = tile;
    }
    steps += parts * (tile.end_line - tile.first_line) * (tile.end_step - tile.first_step);
  }
};

/// Where the padding is 0, pixels with the same taps in it share tiles, which skip those taps.
void list_pixels(const ByteProduct& p, const Parts& parts, const BlockLayout& layout,
                 const Block& block, const Byte* x, Pixels& pixels) {
  const Windows w = p.windows;
  const Index channels = parts.bundle.channels;
  const bool skips = p.unsigned_zero() == 0 && channels >= 16;
  const auto end_of_likes = [](const Windows::Axis& axis, Index length, Index at, Index end) {
    const TapRange taps{axis, length, at};
    while (at < end && TapRange{axis, length, at} == taps) ++at;
    return at;
  };
  const Index down = layout.down.stride() * layout.line_bytes * layout.size;
  const Index across = layout.across.stride() * layout.pitch * layout.size;
  for (Index top = block.top, bottom = 0; top < block.bottom; top = bottom) {
    Tile tile{0, 0, 0, 0, p.packing.lines, 0, parts.line_steps};
    bottom = skips ? end_of_likes(w.down, w.input.height, top, block.bottom) : block.bottom;
    if (const TapRange taps{w.down, w.input.height, top}; skips)
      tile.first_line = taps.first, tile.end_line = taps.end;
    // A tile of fewer pixels would wait for its weights.
    const bool splits = skips && (bottom - top) * w.across.before >= 4 * w.across.stride;
    for (Index left = block.left, right = 0; left < block.right; left = right) {
      right = splits ? end_of_likes(w.across, w.input.width, left, block.right) : block.right;
      if (const TapRange taps{w.across, w.input.width, left}; splits)
        tile.first_step = taps.first * channels / 8 * 2,
        tile.end_step = units_in(taps.end * channels, 4);
      Index count = pixels.count;
      for (Index y = top; y < bottom; ++y) {
        const Index row = (block.image * w.output.height + y) * w.output.width;
        const Byte* start = x + (y - block.top) * down;
        for (Index place = left; place < right; ++place, ++count) {
          pixels.starts[count] = start + (place - block.left) * across;
          pixels.rows[count] = row + place;
        }
      }
      pixels.add_tiles(std::exchange(pixels.count, count), height_of(layout.form), parts.steps < 64,
                       tile);
    }
  }
}

/// What all the tiles of a panel share.
struct Pass {
  const Sum* start;
  const Sum* weights;
  Index line_steps, line_bytes;  ///< From one line of a window to the next.
  const Sum *rests, *places;
  Index rest_count;
  const Byte* next;  ///< Memory to fetch meanwhile, so many bytes at each step.
  Index pace;
};

void sum_windows(const BytePacking& p, Index channels, const BlockLayout& layout, Pixels& pixels) {
  const hn::Repartition<std::uint64_t, Tag> wide;
  const Index length = p.taps * channels * layout.size,
              apart = layout.down.dilation() * layout.line_bytes * layout.size;
  for (Index pixel = 0; pixel < pixels.count; ++pixel) {
    auto total = hn::Zero(wide);
    for (Index line = 0; line < p.lines; ++line)
      for (Index i = 0; i < length; i += vector_bytes)
        total = total + hn::SumsOf8(load_bytes(byte_tag, pixels.starts[pixel] + line * apart + i,
                                               length - i));
    pixels.sums[pixel] = static_cast<Sum>(hn::ReduceSum(wide, total));
  }
}

/// Writes each row of words as two of 16 bits, for all the tiles of a panel but those of one row.
void widen_panel(const Sum* words, Index steps, Sum* out) {
  for (; steps > 0; --steps, words += tile_width, out += 2 * tile_width) {
    for (Index c = 0; c < tile_width; c += lanes) {
      const Pairs four = pairs_at(words + c);
      hn::Store(hn::BitCast(IntegerTag{}, low_bytes(four)), IntegerTag{}, out + c);
      hn::Store(hn::BitCast(IntegerTag{}, high_bytes(four)), IntegerTag{}, out + tile_width + c);
    }
  }
}

template <int Rows, Form F>
constexpr bool reads_widened = F == Form::pairs && Rows > 1;

HWY_INLINE Pairs word_at(const Byte* x) {
  Sum word = 0;
  std::memcpy(&word, x, 4);
  return hn::BitCast(HalfTag{}, hn::Set(IntegerTag{}, word));
}

template <int Rows, int Vectors, Form F>
HWY_INLINE void add_step(Integers (&sums)[Rows][Vectors], const Byte* const (&x)[Rows], Index at,
                         const Sum* words) {
#pragma GCC unroll 2
  for (Index half = 0; half < (F == Form::pairs ? 2 : 1); ++half, at += 4) {
    Pairs weights[Vectors];
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) {
      weights[v] = pairs_at(words + (reads_widened<Rows, F> ? half * tile_width : 0) + v * lanes);
      if (F == Form::pairs && Rows == 1)
        weights[v] = half == 0 ? low_bytes(weights[v]) : high_bytes(weights[v]);
    }
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) {
      const Pairs codes = word_at(x[r] + at);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = add_products<F>(sums[r][v], codes, weights[v]);
    }
  }
}

template <int Rows, int Vectors>
HWY_INLINE void add_two_steps(Integers (&sums)[Rows][Vectors], const Byte* const (&x)[Rows],
                              Index at, const Sum* words) {
#pragma GCC unroll 4
  for (Index r = 0; r < Rows; ++r) {
    const Pairs first = word_at(x[r] + at), second = word_at(x[r] + at + 4);
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v)
      sums[r][v] = add_eights(sums[r][v], first, pairs_at(words + v * lanes), second,
                              pairs_at(words + tile_width + v * lanes));
  }
}

/// out [Rows, `tile_width`] = start + windows weights.
template <int Rows, int Vectors, Form F>
HWY_INLINE void multiply_pixels(const Tile& tile, const Byte* const* starts, Pass& pass, Sum* out) {
  constexpr Index unit = F == Form::pairs ? 8 : 4,
                  width = (reads_widened<Rows, F> ? 2 : 1) * tile_width;
  Integers sums[Rows][Vectors];
#pragma GCC unroll 24
  for (Index i = 0; i < Index{Rows} * Vectors; ++i)
    sums[i / Vectors][i % Vectors] = hn::Load(IntegerTag{}, pass.start + i % Vectors * lanes);
  const Byte* x[Rows];
#pragma GCC unroll 6
  for (Index r = 0; r < Rows; ++r) x[r] = starts[r];
  const Byte* next = pass.next;
  const Index pace = pass.pace;
  for (Index line = tile.first_line; line < tile.end_line; ++line) {
    const Sum* words = pass.weights + (line * pass.line_steps + tile.first_step) * width;
    Index at = line * pass.line_bytes + tile.first_step * unit;
    const Index end = line * pass.line_bytes + tile.end_step * unit;
    if constexpr (F == Form::small_eights && Rows > 1) {
      for (; at + unit < end; at += 2 * unit, words += 2 * width, next += 2 * pace) {
        __builtin_prefetch(next, 0, 2);
        add_two_steps(sums, x, at, words);
      }
    }
    for (; at < end; at += unit, words += width, next += pace) {
      // One row has no later tiles to share the fetching with.
      for (Index i = 0; i < (Rows == 1 ? tile_width : 1); i += 16)
        __builtin_prefetch(Rows == 1 ? static_cast<const void*>(words + 512 + i) : next, 0,
                           Rows == 1 ? 3 : 2);
      add_step<Rows, Vectors, F>(sums, x, at, words);
    }
  }
  pass.next = next;
  if constexpr (F == Form::small_fours || F == Form::small_eights)
    for (Index i = 0; i < pass.rest_count; ++i)
      add_step<Rows, Vectors, F>(
          sums, x, pass.places[2 * i] * pass.line_bytes + pass.places[2 * i + 1] * unit,
          pass.rests + i * tile_width);
#pragma GCC unroll 24
  for (Index i = 0; i < Index{Rows} * Vectors; ++i)
    hn::Store(sums[i / Vectors][i % Vectors], IntegerTag{},
              out + i / Vectors * tile_width + i % Vectors * lanes);
}

template <int Rows, int Vectors, Form F>
HWY_NOINLINE void multiply_tile(const Tile& given, const Byte* const* starts, Pass& shared,
                                Sum* out) {
  // Stores of vectors could alias anything that is not a local copy.
  const Tile tile = given;
  Pass pass = shared;
  for (Index r = 0; r < tile.count; r += Rows)
    multiply_pixels<Rows, Vectors, F>(tile, starts + r, pass, out + r * tile_width);
  shared.next = pass.next;
}

using TileLoop = void (*)(const Tile&, const Byte* const*, Pass&, Sum*);

/// By their heights, from 1 on.
template <Form F, int Vectors = tile_vectors>
const TileLoop* tile_loops(Index columns) {
  // Few CPUs have AVX-512 and no VNNI, and so those forms come in fewer widths.
  constexpr int fewer = F == Form::fours ? Vectors - 1 : Vectors / 2;
  if constexpr (fewer > 0)
    if (columns <= Index{fewer} * lanes) return tile_loops<F, fewer>(columns);
  static constexpr TileLoop loops[] = {multiply_tile<1, Vectors, F>,
                                       multiply_tile<2, Vectors, F>,
                                       multiply_tile<3, Vectors, F>,
                                       multiply_tile<4, Vectors, F>,
                                       multiply_tile<std::min(5, height_of(F)), Vectors, F>,
                                       multiply_tile<height_of(F), Vectors, F>};
  return loops;
}

const TileLoop* tile_loops_in(Form form, Index columns) {
  if (form == Form::fours) return tile_loops<if_compiled(Form::fours)>(columns);
  if (form == Form::small_eights) return tile_loops<if_compiled(Form::small_eights)>(columns);
  if (form == Form::small_fours) return tile_loops<if_compiled(Form::small_fours)>(columns);
  return tile_loops<Form::pairs>(columns);
}

/// The memory from the first pixel that a block reads to the last, or for planes the first plane's.
std::span<const Byte> memory_of(const ByteProduct& p, const Block& block) {
  const Windows& w = p.windows;
  const auto at = [&](Index line, Index place) {
    const Index y = std::clamp<Index>(line * w.down.stride - w.down.before, 0, w.input.height - 1);
    const Index x = std::clamp<Index>(place * w.across.stride - w.across.before, 0, w.input.width);
    const Index pixel =
        (block.image * w.input.height * (p.is_planar ? 3 : 1) + y) * w.input.width + x;
    return pixel * (p.is_planar ? 1 : w.input.stride) * (p.takes_floats ? 4 : 1);
  };
  // The block before has read the upper lines of its windows.
  const Index last = w.down.size / 2 * 2 / w.down.stride;
  return {p.x.data + at(block.top + last, block.left),
          p.x.data + at(block.bottom - 1 + last, block.right)};
}

/// A block by one panel. The `following` memory is fetched meanwhile.
void multiply_panel_of_bytes(const ByteProduct& p, const Parts& parts, const BlockLayout& layout,
                             const Pixels& pixels, Index index, std::span<const Byte> following,
                             Byte* scratch) {
  const auto* packed = static_cast<const Sum*>(p.weights);
  const Panel panel{p, parts, index};
  const Index column = index * tile_width;  // As they are packed.
  const Form form = layout.form;
  const TileLoop* loops = tile_loops_in(form, panel.columns);
  const Sum* rests = packed + parts.first_rests + index;
  const Sum* weights = packed + column * parts.steps;
  auto* widened = reinterpret_cast<Sum*>(scratch + layout.panel_at);
  if (form == Form::pairs && pixels.count > 1) widen_panel(weights, parts.steps, widened);
  Pass pass{panel.start,
            weights,
            parts.line_steps,
            layout.down.dilation() * layout.line_bytes * layout.size,
            packed + parts.rests + rests[0] * tile_width,
            packed + parts.places + Index{2} * rests[0],
            rests[1] - rests[0],
            following.data(),
            HWY_MIN(units_in(std::ssize(following), pixels.steps + 1), 64)};
  alignas(64) Sum results[(most_held + 3) * tile_width];
  for (const Tile& tile : std::span{pixels.tiles, static_cast<std::size_t>(pixels.tile_count)}) {
    panel.fetch(pixels.rows + tile.first, tile.count);
    pass.weights = form == Form::pairs && tile.height > 1 ? widened : weights;
    loops[tile.height - 1](tile, pixels.starts + tile.first, pass, results);
    for (Index c = 0; pixels.sums && c < panel.columns; c += lanes) {
      const Integers zeros = hn::Load(IntegerTag{}, packed + parts.zeros + column + c);
      for (Index r = 0; r < tile.count; ++r) {
        Sum* at = results + r * tile_width + c;
        hn::Store(
            hn::Load(IntegerTag{}, at) - zeros * hn::Set(IntegerTag{}, pixels.sums[tile.first + r]),
            IntegerTag{}, at);
      }
    }
    panel.write(panel, results, pixels.rows + tile.first, tile.count);
  }
}

/// Into how many blocks the lines of an image are cut, and each line.
struct Cuts {
  Index down, across;

  /// Threads share out the pixels, so that each finds in its cache what it wrote for the layer
  /// before. They share out the panels if the weights are the larger part, or divide more evenly.
  Cuts(const ByteProduct& p, const Parts& parts, const BlockLayout& layout, Index threads)
      : down(units_in(p.windows.output.height, layout.lines)),
        across(units_in(p.windows.output.width, layout.places)) {
    const Image& out = p.windows.output;
    if (out.batch * down * across % threads == 0) return;
    Index& cut = out.height > 1 ? down : across;
    const Index length = out.height > 1 ? out.height : out.width;
    const auto evenness = [&](Index count, Index unit) {
      return static_cast<double>(count) / static_cast<double>(whole(count, unit * threads));
    };
    const bool is_heavy =
        p.packing.depth() * out.channels >
        HWY_MAX(600 << 10, 4 * out.batch * out.height * out.width * p.windows.input.channels);
    const double by_panels =
        evenness(cut * parts.panels / parts.bundle.panels * parts.bundle.columns,
                 HWY_MIN(parts.bundle.columns, tile_width));
    if (evenness(length, out.height > 1 ? 1 : tile_height) > by_panels * (is_heavy ? 1.15 : 0.85) ||
        parts.panels == 1)
      cut = HWY_MIN(whole(cut, threads), length);
  }

  Block block(const Image& out, Index index) const {
    const Index piece = index % across, part = index / across % down;
    return {index / across / down, out.height * part / down, out.height * (part + 1) / down,
            out.width * piece / across, out.width * (piece + 1) / across};
  }
};
}  // namespace

Index integer_scratch(const ByteProduct& p) {
  return p.packing.is_depthwise() ? depthwise_byte_scratch(p)
                                  : BlockLayout{p, Parts{p.packing}}.bytes;
}

void multiply_integers(const ByteProduct& p, std::byte* scratch) {
  if (p.packing.is_depthwise()) return convolve_bytes_depthwise(p, scratch);
  const Parts parts{p.packing};
  const BlockLayout layout{p, parts};
  const Image& out = p.windows.output;
  const Index columns = out.channels, panels = parts.panels, threads = core::available_threads();
  const Cuts cuts{p, parts, layout, threads};
  const Index blocks = out.batch * cuts.down * cuts.across;
  const bool has_zeros = static_cast<const Sum*>(p.weights)[parts.has_zeros] != 0;
  // A task is one panel by one block.
  const auto run = [&](Index task, Index end, int thread) {
    auto* own = reinterpret_cast<Byte*>(scratch + thread * layout.bytes);
    while (task < end) {
      const Block block = cuts.block(out, task / panels);
      Pixels pixels{reinterpret_cast<const Byte**>(own + layout.starts_at),
                    reinterpret_cast<Index*>(own + layout.rows_at),
                    has_zeros ? reinterpret_cast<Sum*>(own + layout.sums_at) : nullptr,
                    reinterpret_cast<Tile*>(own + layout.tiles_at)};
      const Bundle& bundle = parts.bundle;
      const Index row = (block.image * out.height + block.top) * out.width + block.left;
      Index finished = bundle.first_of(task % panels);
      for (Index panel = task % panels; task < end && panel < panels; ++panel) {
        if (pixels.count == 0 || panel % bundle.panels == 0) {
          const Byte* x = input_of(p, layout, block, panel / bundle.panels * bundle.channels,
                                   bundle.channels, own);
          if (pixels.count == 0) list_pixels(p, parts, layout, block, x, pixels);
          if (has_zeros) sum_windows(p.packing, bundle.channels, layout, pixels);
        }
        // Weights that stay in the cache from block to block leave time for the next one's input.
        const Index size = parts.steps * tile_width * 4, next = task++ / panels + 1;
        std::span following{static_cast<const Byte*>(p.weights) + (panel + 1) % panels * size,
                            static_cast<std::size_t>(task < end ? size : 0)};
        if (panel + 1 == panels && panels * size <= 1 << 18 && next < blocks &&
            (task < end || blocks >= 4 * threads))
          following = memory_of(p, cuts.block(out, next));
        multiply_panel_of_bytes(p, parts, layout, pixels, panel, following, own);
        const Index last = bundle.first_of(panel) + bundle.width_of(panel);
        if (last - finished < 512 && last < columns && task < end) continue;
        if (!p.epilogue.is_plain())
          p.epilogue.rows(row * columns + finished, block.pixels(), last - finished, columns);
        finished = last;
      }
    }
  };
  const Index cost = (cuts.block(out, 0).pixels() + 4) * (p.packing.depth() + 32) * tile_width / 32;
  const Index grain = panels * (1 + 50'000 / (cost * panels));
  core::parallel_for(blocks * panels, cost, run,
                     threads > 1 && blocks * panels >= 4 * threads * grain ? grain : 0);
}

bool has_best_byte_products() {
#if HWY_TARGET == HWY_AVX3
  unsigned a = 0, b = 0, c = 0, features = 0;
  constexpr unsigned amx_int8 = 1U << 25;
  return __get_cpuid_count(7, 0, &a, &b, &c, &features) == 0 || (features & amx_int8) == 0;
#else
  return multiplies_fours;
#endif
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(integer_scratch);
HWY_EXPORT(multiply_integers);
HWY_EXPORT(has_best_byte_products);

Index integer_scratch(const ByteProduct& product) {
  return HWY_DYNAMIC_DISPATCH(integer_scratch)(product);
}

void multiply_integers(const ByteProduct& product, std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(product, scratch);
}

bool has_best_byte_products() {
  static const bool has_best = HWY_DYNAMIC_DISPATCH(has_best_byte_products)();
  return has_best;
}
}  // namespace onednnl::native::simd
#endif
