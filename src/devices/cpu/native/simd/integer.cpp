// Products and convolutions of bytes, with weights that were packed once, for any number of rows.
//
// Rows become u8 and weights s8, and the zero points are made up for by the sums of the rows and of
// the columns. A panel is a run of rows of 32-bit words, with four weights of a column in each.
// With VNNI one instruction multiplies all four. Without it they are widened to two pairs of 16
// bits, for the instruction that multiplies bytes would saturate.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/integer.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/integer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
using Byte = std::uint8_t;
using Sum = std::int32_t;
constexpr hn::Repartition<Byte, Tag> byte_tag;
/// As many bytes as there are floats in a vector.
constexpr hn::Rebind<Byte, Tag> lane_bytes;
constexpr Index vector_bytes = Index{4} * lanes;

/// A tile of sums leaves room for its operands in 16 registers, or in 32.
constexpr int tile_height = 6, tile_vectors = lanes > 8 ? 4 : 2;
constexpr Index tile_width = Index{tile_vectors} * lanes;

constexpr Index whole(Index count, Index unit) { return (count + unit - 1) / unit * unit; }

/// Where the parts of packed weights start, in words. The panels come first.
struct Parts {
  Index steps;   ///< The rows of words in a panel.
  Index totals;  ///< The sum of each column, less its zero points.
  Index zeros;
  Index has_zeros;  ///< One word.

  explicit Parts(const BytePacking& p)
      : steps(p.is_depthwise ? p.depth : (p.depth + 3) / 4),
        totals(steps * whole(p.columns, tile_width)),
        zeros(totals + whole(p.columns, tile_width)),
        has_zeros(zeros + whole(p.columns, tile_width)) {}
};

/// How rows are copied before they are multiplied.
struct RowBlock {
  Index length;  ///< The codes in a row.
  bool widens;   ///< To 16 bits.
  Index stride;  ///< An odd number of cache lines, with room for a vector beyond the row.
  Index height;

  RowBlock(const BytePacking& p, Index rows)
      : length(p.is_depthwise ? p.depth * p.columns : p.depth),
        widens(!p.is_depthwise && !has_vnni()),
        stride(whole(whole(length, vector_bytes) * (widens ? 2 : 1) + 1, 128) + 64) {
    const Index room = p.is_depthwise ? 1 << 14 : 1 << 18;
    const Index most = std::clamp<Index>(room / stride, p.is_depthwise ? 1 : 24, 96);
    const Index blocks = (rows + most - 1) / most;
    height = whole((rows + blocks - 1) / blocks, tile_height);
  }
  /// The rows, one more in which to gather them, their sums, and the number of the first.
  Index bytes() const { return (height + 1) * stride + whole(height * 4, 64) + 64; }
};

/// Copies codes as u8. It may write a vector beyond them, and reads nothing from `end` on.
class Copier {
 public:
  explicit Copier(const ByteProduct& p) : flip_(p.x.is_signed ? 128 : 0), zero_(p.x_zero ^ flip_) {
    const Image* image = p.windows ? &p.windows->input : nullptr;
    end_ = p.x.data + (image ? (image->batch * image->height * image->width - 1) * image->stride +
                                   image->channels
                             : (p.rows - 1) * p.x_stride + p.packing.depth);
  }

  HWY_INLINE void copy(const Byte* from, Index count, Byte* to) const {
    const auto flip = hn::Set(byte_tag, flip_);
    if (HWY_LIKELY(end_ - from >= count + vector_bytes)) {
      for (Index i = 0; i < count; i += vector_bytes)
        hn::StoreU(hn::Xor(hn::LoadU(byte_tag, from + i), flip), byte_tag, to + i);
    } else {
      for (Index i = 0; i < count; i += vector_bytes)
        hn::StoreU(hn::Xor(hn::LoadN(byte_tag, from + i, count - i), flip), byte_tag, to + i);
    }
  }
  HWY_INLINE void pad(Index count, Byte* to) const {
    for (Index i = 0; i < count; i += vector_bytes)
      hn::StoreU(hn::Set(byte_tag, zero_), byte_tag, to + i);
  }

  /// The window whose first tap is at this place of an image.
  HWY_INLINE void copy_window(const Windows& w, const Byte* image, Index top, Index left,
                              Byte* to) const {
    const Index channels = w.input.channels, pixel = w.input.stride;
    const bool is_one_run = w.across.dilation == 1 && pixel == channels && left >= 0 &&
                            left + w.across.size <= w.input.width;
    const Index down = w.down.dilation * w.input.width * pixel;
    if (is_one_run && top >= 0 && top + (w.down.size - 1) * w.down.dilation < w.input.height) {
      const Byte* from = image + (top * w.input.width + left) * pixel;
      const Index count = w.across.size * channels;
      // Short runs would spend their time on the loop, and on stores that cross cache lines.
      const hn::Half<decltype(byte_tag)> half;
      if (count <= vector_bytes / 2 && end_ - from >= (w.down.size - 1) * down + vector_bytes) {
        for (Index i = 0; i < w.down.size; ++i)
          hn::StoreU(hn::Xor(hn::LoadU(half, from + i * down), hn::Set(half, flip_)), half,
                     to + i * count);
      } else {
        for (Index i = 0; i < w.down.size; ++i) copy(from + i * down, count, to + i * count);
      }
      return;
    }
    const Index runs = is_one_run ? 1 : w.across.size;
    const Index count = is_one_run ? w.across.size * channels : channels;
    for (Index i = 0, line = top; i < w.down.size; ++i, line += w.down.dilation) {
      const bool has_line = line >= 0 && line < w.input.height;
      for (Index j = 0, place = left; j < runs; ++j, place += w.across.dilation, to += count) {
        if (has_line && place >= 0 && place < w.input.width)
          copy(image + (line * w.input.width + place) * pixel, count, to);
        else
          pad(count, to);
      }
    }
  }

 private:
  Byte flip_, zero_;
  const Byte* end_;
};

Sum sum_of_bytes(const Byte* x, Index count) {
  const hn::Repartition<std::uint64_t, Tag> wide;
  auto total = hn::Zero(wide);
  for (Index i = 0; i < count; i += vector_bytes)
    total = total + hn::SumsOf8(hn::Load(byte_tag, x + i));
  return static_cast<Sum>(hn::ReduceSum(wide, total));
}

/// `sums` may be null.
void copy_rows(const ByteProduct& p, const RowBlock& block, Index row, Index rows, Byte* out,
               Sum* sums) {
  // Stores of bytes could alias anything that is not a local copy.
  const Copier copier{p};
  const Windows w = p.windows ? *p.windows : Windows{{}, {1, 1, 1, 1}, {}, {}};
  const bool has_windows = p.windows != nullptr;
  const auto [length, widens, stride, height] = block;
  const Index x_stride = p.x_stride, image_size = w.input.height * w.input.width * w.input.stride;
  Index x = row % w.output.width, y = row / w.output.width % w.output.height;
  const Byte* from = p.x.data + (has_windows ? row / w.output.width / w.output.height * image_size
                                             : row * x_stride);
  Byte* const spare = out + height * stride;
  for (Index r = 0; r < rows; ++r, out += stride) {
    Byte* to = widens ? spare : out;
    if (has_windows) {
      copier.copy_window(w, from, y * w.down.stride - w.down.before,
                         x * w.across.stride - w.across.before, to);
      if (++x == w.output.width) x = 0, ++y;
      if (y == w.output.height) y = 0, from += image_size;
    } else {
      copier.copy(from, length, to);
      from += x_stride;
    }
    if (sums) {
      hn::StoreU(hn::Zero(byte_tag), byte_tag, to + length);
      sums[r] = sum_of_bytes(to, length);
    }
    const hn::Rebind<Byte, HalfTag> narrow;
    for (Index i = 0; widens && i < length; i += vector_bytes / 2)
      hn::Store(hn::PromoteTo(HalfTag{}, hn::Load(narrow, to + i)), HalfTag{},
                reinterpret_cast<std::int16_t*>(out) + i);
  }
}

/// sums [rows, `tile_width`] = start + x weights.
struct Tile {
  const Byte* x;
  Index x_stride;
  const Sum* weights;
  Index steps;
  const Sum* start;
  Sum* sums;
  const Sum* next;  ///< Memory to fetch meanwhile, a cache line at each step.
};

HWY_INLINE Pairs pairs_at(const Sum* words) {
  return hn::BitCast(HalfTag{}, hn::Load(IntegerTag{}, words));
}

template <int Rows, int Vectors, bool Vnni>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  Integers sums[Rows][Vectors];
#pragma GCC unroll 24
  for (Index i = 0; i < Index{Rows} * Vectors; ++i)
    sums[i / Vectors][i % Vectors] = hn::Load(IntegerTag{}, tile.start + i % Vectors * lanes);
  const Byte* x = tile.x;
  const Sum *words = tile.weights, *next = tile.next;
  const Index stride = tile.x_stride;
  for (Index step = tile.steps; step > 0; --step, words += tile_width, next += 16) {
    // One row has no later tiles to share the fetching with.
    for (Index i = 0; i < (Rows == 1 ? tile_width : 1); i += 16)
      __builtin_prefetch(Rows == 1 ? words + 512 + i : next, 0, Rows == 1 ? 3 : 2);
#pragma GCC unroll 2
    for (int half = 0; half < (Vnni ? 1 : 2); ++half, x += 4) {
      Pairs weights[Vectors];
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) {
        const Pairs four = pairs_at(words + v * lanes);
        weights[v] = Vnni ? four : hn::ShiftRight<8>(half == 0 ? hn::ShiftLeft<8>(four) : four);
      }
#pragma GCC unroll 6
      for (Index r = 0; r < Rows; ++r) {
        Sum word;
        std::memcpy(&word, x + r * stride, 4);
        const Pairs codes = hn::BitCast(HalfTag{}, hn::Set(IntegerTag{}, word));
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          sums[r][v] = add_products<Vnni>(sums[r][v], codes, weights[v]);
      }
    }
  }
  Sum* out = tile.sums;
#pragma GCC unroll 24
  for (Index i = 0; i < Index{Rows} * Vectors; ++i)
    hn::Store(sums[i / Vectors][i % Vectors], IntegerTag{},
              out + i / Vectors * tile_width + i % Vectors * lanes);
}

using TileLoop = void (*)(const Tile&);

/// It may multiply a row more than it is asked for, which a block has room for.
template <bool Vnni, int Vectors = tile_vectors>
TileLoop tile_loop(Index rows, Index columns) {
  if constexpr (Vectors > 1)
    if (columns <= Index{Vectors - 1} * lanes) return tile_loop<Vnni, Vectors - 1>(rows, columns);
  return rows > 4    ? multiply_tile<6, Vectors, Vnni>
         : rows > 2  ? multiply_tile<4, Vectors, Vnni>
         : rows == 2 ? multiply_tile<2, Vectors, Vnni>
                     : multiply_tile<1, Vectors, Vnni>;
}

/// The same for filters of one channel each. Their words hold one weight, less its zero point.
void weigh_taps(const Tile& tile, Index columns, Index channels) {
  const Index stride = tile.x_stride;
  for (Index c = 0; c < columns; c += lanes) {
    Integers sums[tile_height];
#pragma GCC unroll 6
    for (Integers& sum : sums) sum = hn::Load(IntegerTag{}, tile.start + c);
    for (Index tap = 0; tap < tile.steps; ++tap) {
      const Pairs weights = pairs_at(tile.weights + tap * tile_width + c);
      const Byte* x = tile.x + tap * channels + c;
#pragma GCC unroll 6
      for (Index r = 0; r < tile_height; ++r) {
        const Integers codes = hn::PromoteTo(IntegerTag{}, hn::LoadU(lane_bytes, x + r * stride));
        sums[r] = add_products(sums[r], hn::BitCast(HalfTag{}, codes), weights);
      }
    }
#pragma GCC unroll 6
    for (Index r = 0; r < tile_height; ++r)
      hn::Store(sums[r], IntegerTag{}, tile.sums + r * tile_width + c);
  }
}

/// What all the tiles of a panel share.
struct Panel {
  alignas(64) Sum start[tile_width];
  alignas(64) float scale[tile_width], bias[tile_width];
  Index first, columns;

  Panel(const ByteProduct& p, const Sum* totals, Index column)
      : first(column), columns(HWY_MIN(tile_width, p.packing.columns - column)) {
    const Integers zero = hn::Set(IntegerTag{}, p.x_zero ^ (p.x.is_signed ? 128 : 0));
    for (Index c = 0; c < columns; c += lanes) {
      const Index at = first + c, left = columns - c;
      const Integers offset =
          p.offset ? hn::LoadN(IntegerTag{}, p.offset + at, left) : hn::Zero(IntegerTag{});
      hn::Store(offset - zero * hn::Load(IntegerTag{}, totals + at), IntegerTag{}, start + c);
      hn::Store(splat(p.x_step) * (p.scale ? load(p.scale + at, left) : splat(1)), tag, scale + c);
      hn::Store(p.bias ? load(p.bias + at, left) : splat(0), tag, bias + c);
    }
  }

  /// Calls `write(row, column, left, y)` on each vector of a tile, as floats.
  template <class Write>
  HWY_INLINE void each_float(const Sum* sums, Index row, Index rows, const Write& write) const {
    const Index width = columns, origin = first;
    for (Index c = 0; c < width; c += lanes) {
      const Vec factor = hn::Load(tag, scale + c), shift = hn::Load(tag, bias + c);
      const auto y = [&](Index r) HWY_ATTR {
        const Integers sum = hn::Load(IntegerTag{}, sums + r * tile_width + c);
        return hn::MulAdd(hn::ConvertTo(tag, sum), factor, shift);
      };
      if (width - c >= lanes)
        for (Index r = 0; r < rows; ++r) write(row + r, origin + c, lanes, y(r));
      else
        for (Index r = 0; r < rows; ++r) write(row + r, origin + c, width - c, y(r));
    }
  }
};

void write_floats(const ByteProduct& p, const Panel& panel, const Sum* sums, Index row,
                  Index rows) {
  auto* const out = static_cast<float*>(p.out);
  const float* const addend = p.epilogue.addend;
  const Index stride = p.out_stride, addend_stride = p.epilogue.addend_stride;
  const bool rectifies = p.epilogue.relu;
  panel.each_float(sums, row, rows, [=](Index r, Index c, Index left, Vec y) HWY_ATTR {
    if (addend) y = y + load(addend + r * addend_stride + c, left);
    store(rectifies ? relu(y) : y, out + r * stride + c, left);
  });
}

HWY_INLINE void store_bytes(Integers codes, Byte* to, Index left) {
  const auto bytes = hn::TruncateTo(lane_bytes, hn::BitCast(hn::RebindToUnsigned<Tag>{}, codes));
  if (left >= lanes)
    hn::StoreU(bytes, lane_bytes, to);
  else
    hn::StoreN(bytes, lane_bytes, to, left);
}

template <bool Adds>
void write_codes(const ByteProduct& p, const Panel& panel, const Sum* sums, Index row, Index rows) {
  auto* const out = static_cast<Byte*>(p.out);
  const Byte* const addend = p.addend.data;
  const Index stride = p.out_stride, addend_stride = p.addend_stride;
  const Levels to = p.levels;
  const auto zero_point = static_cast<Sum>(to.zero_point);
  const Sum flip = p.addend.is_signed ? 128 : 0;
  const float addend_zero = to.addend_zero + static_cast<float>(flip);
  panel.each_float(sums, row, rows, [=](Index r, Index c, Index left, Vec y) HWY_ATTR {
    y = hn::Min(hn::Max(y, splat(to.low)), splat(to.high));
    if constexpr (Adds) {
      const Byte* from = addend + r * addend_stride + c;
      const Integers codes =
          hn::PromoteTo(IntegerTag{}, left >= lanes ? hn::LoadU(lane_bytes, from)
                                                    : hn::LoadN(lane_bytes, from, left));
      const Vec other =
          hn::ConvertTo(tag, hn::Xor(codes, hn::Set(IntegerTag{}, flip))) - splat(addend_zero);
      y = hn::MulAdd(hn::Round(y), splat(to.own_factor), other * splat(to.addend_factor));
      y = hn::Min(hn::Max(y, splat(to.total_low)), splat(to.total_high));
    }
    store_bytes(nearest_within_range(y) + hn::Set(IntegerTag{}, zero_point), out + r * stride + c,
                left);
  });
}

void write_sums(const ByteProduct& p, const Panel& panel, const Sum* sums, Index row, Index rows) {
  for (Index r = 0; r < rows; ++r)
    std::memcpy(static_cast<Sum*>(p.out) + (row + r) * p.out_stride + panel.first,
                sums + r * tile_width, panel.columns * 4);
}

/// Some rows, which `x` holds, by the panel at `column`.
void multiply_panel_of_bytes(const ByteProduct& p, const RowBlock& block, const Byte* x,
                             const Sum* row_sums, Index row, Index rows, Index column) {
  using enum ByteProduct::Gives;
  const Parts parts{p.packing};
  const auto* packed = static_cast<const Sum*>(p.weights);
  const Panel panel{p, packed + parts.totals, column};
  const auto write = p.gives == sums     ? write_sums
                     : p.gives == floats ? write_floats
                     : p.addend.data     ? write_codes<true>
                                         : write_codes<false>;
  const auto loop_for = block.widens ? tile_loop<false> : tile_loop<may_have_bytes>;
  const Sum* weights = packed + column * parts.steps;
  const Sum* next =
      column + tile_width < p.packing.columns ? weights + tile_width * parts.steps : packed;
  alignas(64) Sum results[tile_height * tile_width];
  for (Index top = 0; top < rows; top += tile_height) {
    const Index count = HWY_MIN(tile_height, rows - top), line = top / tile_height * 16;
    const Tile tile{x + top * block.stride + (p.packing.is_depthwise ? column : 0),
                    block.stride,
                    weights,
                    parts.steps,
                    panel.start,
                    results,
                    line < tile_width ? next + line * parts.steps : weights};
    if (p.packing.is_depthwise)
      weigh_taps(tile, panel.columns, p.packing.columns);
    else
      loop_for(count, panel.columns)(tile);
    for (Index c = 0; row_sums && c < panel.columns; c += lanes) {
      const Integers zeros = hn::Load(IntegerTag{}, packed + parts.zeros + column + c);
      for (Index r = 0; r < count; ++r) {
        Sum* at = results + r * tile_width + c;
        hn::Store(hn::Load(IntegerTag{}, at) - zeros * hn::Set(IntegerTag{}, row_sums[top + r]),
                  IntegerTag{}, at);
      }
    }
    write(p, panel, results, row + top, count);
  }
}

void pack_panel_of_bytes(const BytePacking& p, const ByteSource& source, Index first, Sum* packed) {
  const Parts parts{p};
  const Index columns = HWY_MIN(tile_width, p.columns - first);
  const auto [codes, down, across, zero_points] = source;
  const Byte flip = codes.is_signed ? 0 : 128;
  Sum* words = packed + first * parts.steps;
  std::fill_n(words, parts.steps * tile_width, 0);
  Sum zeros[tile_width] = {};
  std::uint32_t totals[tile_width] = {};
  for (Index c = 0; c < columns; ++c)
    zeros[c] = static_cast<std::int8_t>((zero_points ? zero_points[first + c] : 0) ^ flip);
  const bool vnni = has_vnni();
  for (Index k = 0; k < p.depth; ++k) {
    const Byte* from = codes.data + k * down + first * across;
    // Without VNNI the low bytes of a word's halves are the first pair.
    const Index shift = 8 * (vnni ? k % 4 : k % 2 * 2 + k % 4 / 2);
    Sum* row = words + (p.is_depthwise ? k : k / 4) * tile_width;
    for (Index c = 0; c < columns; ++c) {
      const Byte code = from[c * across] ^ flip;
      const Sum level = static_cast<std::int8_t>(code) - zeros[c];
      totals[c] += level;
      row[c] |= p.is_depthwise ? level & 0xffff : Sum{code} << shift;
    }
  }
  std::memcpy(packed + parts.totals + first, totals, sizeof totals);
  std::memcpy(packed + parts.zeros + first, zeros, sizeof zeros);
}
}  // namespace

Index packed_integer_bytes(const BytePacking& p) { return (Parts{p}.has_zeros + 1) * 4; }

void pack_integers(const BytePacking& p, const ByteSource& source, void* packed) {
  auto* words = static_cast<Sum*>(packed);
  core::parallel_for(whole(p.columns, tile_width) / tile_width, p.depth * tile_width,
                     [&](Index begin, Index end, int) {
                       for (Index i = begin; i < end; ++i)
                         pack_panel_of_bytes(p, source, i * tile_width, words);
                     });
  const Parts parts{p};
  words[parts.has_zeros] =
      !p.is_depthwise &&
      std::any_of(words + parts.zeros, words + parts.has_zeros, [](Sum zero) { return zero != 0; });
}

Index integer_scratch(const BytePacking& p, Index rows) { return RowBlock{p, rows}.bytes(); }

void multiply_integers(const ByteProduct& p, std::byte* scratch) {
  const RowBlock block{p.packing, p.rows};
  const Index columns = p.packing.columns, panels = whole(columns, tile_width) / tile_width;
  const Index tasks = whole(p.rows, block.height) / block.height * panels;
  const bool has_zeros = static_cast<const Sum*>(p.weights)[Parts{p.packing}.has_zeros] != 0;
  const auto copied_row = [&](Index thread) -> Index& {
    return *reinterpret_cast<Index*>(scratch + (thread + 1) * block.bytes() - 64);
  };
  // A task is one panel by one block of rows, which a thread copies when it first needs it.
  const auto run = [&](Index task, Index end, int thread) {
    auto* x = reinterpret_cast<Byte*>(scratch + thread * block.bytes());
    Sum* sums = has_zeros ? reinterpret_cast<Sum*>(x + (block.height + 1) * block.stride) : nullptr;
    while (task < end) {
      const Index row = task / panels * block.height, rows = HWY_MIN(block.height, p.rows - row);
      const Index count = std::min({end - task, panels - task % panels, 512 / tile_width});
      const Index first = task % panels * tile_width,
                  last = HWY_MIN(first + count * tile_width, columns);
      if (copied_row(thread) != row) copy_rows(p, block, copied_row(thread) = row, rows, x, sums);
      for (Index column = first; column < last; column += tile_width)
        multiply_panel_of_bytes(p, block, x, sums, row, rows, column);
      if (!p.epilogue.is_plain())
        p.epilogue.rows(row * columns + first, rows, last - first, columns);
      task += count;
    }
  };
  const Index threads = core::available_threads();
  for (Index thread = 0; thread < threads; ++thread) copied_row(thread) = -1;
  const Index height = HWY_MIN(block.height, p.rows);
  const Index cost =
      (height + 4) * (p.packing.depth * (p.packing.is_depthwise ? 8 : 1) + 32) * tile_width / 32;
  const Index grain = panels * (1 + 50'000 / (cost * panels));
  core::parallel_for(tasks, cost, run, threads > 1 && tasks >= 4 * threads * grain ? grain : 0);
}

Range range_of(const float* x, Index count) {
  // Two of each, for a comparison takes longer than a load.
  Vec low[2] = {splat(0), splat(0)}, high[2] = {splat(0), splat(0)};
  auto unordered = hn::IsNaN(splat(0));
  for (Index i = 0; i < count; i += Index{2} * lanes) {
    const Index left = count - i;
    const Vec a = load(x + i, left), b = left > lanes ? load(x + i + lanes, left - lanes) : a;
    low[0] = hn::Min(low[0], a), high[0] = hn::Max(high[0], a);
    low[1] = hn::Min(low[1], b), high[1] = hn::Max(high[1], b);
    unordered = hn::Or(unordered, hn::IsEitherNaN(a, b));
  }
  if (!hn::AllFalse(tag, unordered)) return {NAN, NAN};
  return {hn::ReduceMin(tag, hn::Min(low[0], low[1])),
          hn::ReduceMax(tag, hn::Max(high[0], high[1]))};
}

void quantize_run(const float* x, Index count, float step, float zero_point, Byte* out) {
  const Vec low = splat(-zero_point), high = splat(255 - zero_point);
  const Integers zero = hn::Set(IntegerTag{}, static_cast<Sum>(zero_point));
  for (Index i = 0; i < count; i += lanes) {
    const Vec levels = load(x + i, count - i) / splat(step);
    const Vec within = hn::IfThenElse(levels > low, hn::Min(levels, high), low);
    store_bytes(nearest_within_range(within) + zero, out + i, count - i);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(packed_integer_bytes);
HWY_EXPORT(pack_integers);
HWY_EXPORT(integer_scratch);
HWY_EXPORT(multiply_integers);
HWY_EXPORT(range_of);
HWY_EXPORT(quantize_run);

ByteKernels byte_kernels() {
  target_name();  // Until a first call has chosen the target, each pointer would ask the CPU anew.

  return {HWY_DYNAMIC_POINTER(packed_integer_bytes), HWY_DYNAMIC_POINTER(pack_integers),
          HWY_DYNAMIC_POINTER(integer_scratch), HWY_DYNAMIC_POINTER(multiply_integers)};
}

Range range_of(const float* x, Index count) { return HWY_DYNAMIC_DISPATCH(range_of)(x, count); }

void quantize_run(const float* x, Index count, float step, float zero_point, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(quantize_run)(x, count, step, zero_point, out);
}
}  // namespace onednnl::native::simd
#endif
