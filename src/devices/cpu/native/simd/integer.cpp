// Products and convolutions of bytes, with weights that were packed once, for any number of rows.
// Rows are copied as u8, and the zero points are made up for by the sums of the rows and columns.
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
#include "devices/cpu/native/simd/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
constexpr hn::Repartition<Byte, Tag> byte_tag;
/// As many bytes as there are floats in a vector.
constexpr hn::Rebind<Byte, Tag> lane_bytes;
constexpr Index vector_bytes = Index{4} * lanes;

/// How rows are copied before they are multiplied.
struct RowBlock {
  Index length;  ///< The codes in a row.
  bool widens;   ///< To 16 bits.
  Index stride;  ///< An odd number of cache lines, with room for a vector beyond the row.
  Index height;

  RowBlock(const BytePacking& p, Index rows, Form form)
      : length(p.is_depthwise ? p.depth * p.columns : p.depth),
        widens(!p.is_depthwise && form == Form::pairs),
        stride(whole(whole(length, vector_bytes) * (widens ? 2 : 1) + 1, 128) + 64) {
    const Index room = p.is_depthwise ? 1 << 14 : 1 << 18;
    const Index most = std::clamp<Index>(room / stride, p.is_depthwise ? 1 : 24, 96);
    const Index blocks = (rows + most - 1) / most;
    height = whole((rows + blocks - 1) / blocks, tile_height);
  }
  /// A thread's scratch memory holds the rows, one more in which to gather them, their sums, any
  /// widened panel, and the number of the first row.
  Index sums_at() const { return (height + 1) * stride; }
  Index panel_at() const { return sums_at() + whole(height * 4, 64); }
  Index bytes() const { return panel_at() + (widens ? whole(length, 4) * tile_width * 2 : 0) + 64; }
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
    // The even codes of each four come first, as the low bytes of a word's halves do.
    const hn::Rebind<Byte, HalfTag> narrow;
    for (Index i = 0; widens && i < length; i += vector_bytes / 2)
      hn::Store(
          hn::Per4LaneBlockShuffle<3, 1, 2, 0>(hn::PromoteTo(HalfTag{}, hn::Load(narrow, to + i))),
          HalfTag{}, reinterpret_cast<std::int16_t*>(out) + i);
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
  const Sum* next;            ///< Memory to fetch meanwhile, a cache line at each step.
  const Sum *rests, *places;  ///< Further rows of words, and the step to which each belongs.
  Index rest_count;
};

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

template <int Rows, int Vectors, Form F>
HWY_INLINE void add_step(Integers (&sums)[Rows][Vectors], const Byte* x, Index stride,
                         const Sum* words) {
#pragma GCC unroll 2
  for (Index half = 0; half < (F == Form::pairs ? 2 : 1); ++half, x += 4) {
    Pairs weights[Vectors];
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) {
      weights[v] = pairs_at(words + (reads_widened<Rows, F> ? half * tile_width : 0) + v * lanes);
      if (F == Form::pairs && Rows == 1)
        weights[v] = half == 0 ? low_bytes(weights[v]) : high_bytes(weights[v]);
    }
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) {
      Sum word;
      std::memcpy(&word, x + r * stride, 4);
      const Pairs codes = hn::BitCast(HalfTag{}, hn::Set(IntegerTag{}, word));
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = add_products<F>(sums[r][v], codes, weights[v]);
    }
  }
}

template <int Rows, int Vectors, Form F>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  Integers sums[Rows][Vectors];
#pragma GCC unroll 24
  for (Index i = 0; i < Index{Rows} * Vectors; ++i)
    sums[i / Vectors][i % Vectors] = hn::Load(IntegerTag{}, tile.start + i % Vectors * lanes);
  const Byte* x = tile.x;
  const Sum *words = tile.weights, *next = tile.next;
  const Index stride = tile.x_stride;
  for (Index step = tile.steps; step > 0; --step, next += 16) {
    // One row has no later tiles to share the fetching with.
    for (Index i = 0; i < (Rows == 1 ? tile_width : 1); i += 16)
      __builtin_prefetch(Rows == 1 ? words + 512 + i : next, 0, Rows == 1 ? 3 : 2);
    add_step<Rows, Vectors, F>(sums, x, stride, words);
    x += F == Form::pairs ? 8 : 4;
    words += reads_widened<Rows, F> ? 2 * tile_width : tile_width;
  }
  if constexpr (F == Form::small_fours)
    for (Index i = 0; i < tile.rest_count; ++i)
      add_step<Rows, Vectors, F>(sums, tile.x + Index{4} * tile.places[i], stride,
                                 tile.rests + i * tile_width);
  Sum* out = tile.sums;
#pragma GCC unroll 24
  for (Index i = 0; i < Index{Rows} * Vectors; ++i)
    hn::Store(sums[i / Vectors][i % Vectors], IntegerTag{},
              out + i / Vectors * tile_width + i % Vectors * lanes);
}

using TileLoop = void (*)(const Tile&);

/// It may multiply a row more than it is asked for, which a block has room for.
template <Form F, int Vectors = tile_vectors>
TileLoop tile_loop(Index rows, Index columns) {
  if constexpr (Vectors > 1)
    if (columns <= Index{Vectors - 1} * lanes) return tile_loop<F, Vectors - 1>(rows, columns);
  return rows > 4    ? multiply_tile<6, Vectors, F>
         : rows > 2  ? multiply_tile<4, Vectors, F>
         : rows == 2 ? multiply_tile<2, Vectors, F>
                     : multiply_tile<1, Vectors, F>;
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
void multiply_panel_of_bytes(const ByteProduct& p, const RowBlock& block, Byte* x,
                             const Sum* row_sums, Index row, Index rows, Index column) {
  using enum ByteProduct::Gives;
  const Parts parts{p.packing};
  const auto* packed = static_cast<const Sum*>(p.weights);
  const Panel panel{p, packed + parts.totals, column};
  const auto write = p.gives == sums     ? write_sums
                     : p.gives == floats ? write_floats
                     : p.addend.data     ? write_codes<true>
                                         : write_codes<false>;
  const Form form = parts.form_of(packed);
  const auto loop_for = form == Form::pairs   ? tile_loop<Form::pairs>
                        : form == Form::fours ? tile_loop<if_compiled(Form::fours)>
                                              : tile_loop<if_compiled(Form::small_fours)>;
  const Sum* rests = packed + parts.first_rests + column / tile_width;
  const Sum* weights = packed + column * parts.steps;
  const Sum* next =
      column + tile_width < p.packing.columns ? weights + tile_width * parts.steps : packed;
  auto* widened = reinterpret_cast<Sum*>(x + block.panel_at());
  if (block.widens && rows > 1) widen_panel(weights, parts.steps, widened);
  alignas(64) Sum results[tile_height * tile_width];
  for (Index top = 0; top < rows; top += tile_height) {
    const Index count = HWY_MIN(tile_height, rows - top), line = top / tile_height * 16;
    const Tile tile{x + top * block.stride + (p.packing.is_depthwise ? column : 0),
                    block.stride,
                    block.widens && count > 1 ? widened : weights,
                    parts.steps,
                    panel.start,
                    results,
                    line < tile_width ? next + line * parts.steps : weights,
                    packed + parts.rests + rests[0] * tile_width,
                    packed + parts.places + rests[0],
                    rests[1] - rests[0]};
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
}  // namespace

Index integer_scratch(const BytePacking& p, Index rows) {
  return HWY_MAX((RowBlock{p, rows, Form::pairs}.bytes()),
                 (RowBlock{p, rows, Form::fours}.bytes()));
}

void multiply_integers(const ByteProduct& p, std::byte* scratch) {
  const Parts parts{p.packing};
  const auto* packed = static_cast<const Sum*>(p.weights);
  const RowBlock block{p.packing, p.rows, parts.form_of(packed)};
  const Index columns = p.packing.columns, panels = whole(columns, tile_width) / tile_width;
  const Index tasks = whole(p.rows, block.height) / block.height * panels;
  const bool has_zeros = packed[parts.has_zeros] != 0;
  const auto copied_row = [&](Index thread) -> Index& {
    return *reinterpret_cast<Index*>(scratch + (thread + 1) * block.bytes() - 64);
  };
  // A task is one panel by one block of rows, which a thread copies when it first needs it.
  const auto run = [&](Index task, Index end, int thread) {
    auto* x = reinterpret_cast<Byte*>(scratch + thread * block.bytes());
    Sum* sums = has_zeros ? reinterpret_cast<Sum*>(x + block.sums_at()) : nullptr;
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
HWY_EXPORT(integer_scratch);
HWY_EXPORT(multiply_integers);
HWY_EXPORT(range_of);
HWY_EXPORT(quantize_run);

Index integer_scratch(const BytePacking& packing, Index rows) {
  return HWY_DYNAMIC_DISPATCH(integer_scratch)(packing, rows);
}

void multiply_integers(const ByteProduct& product, std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(product, scratch);
}

Range range_of(const float* x, Index count) { return HWY_DYNAMIC_DISPATCH(range_of)(x, count); }

void quantize_run(const float* x, Index count, float step, float zero_point, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(quantize_run)(x, count, step, zero_point, out);
}
}  // namespace onednnl::native::simd
#endif
