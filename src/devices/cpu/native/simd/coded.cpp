// Products with int8 or int4 weights that were packed once, for any number of rows.
//
// A panel is a run of rows of 32-bit words, one word for each of its columns. Each group starts
// with its header: a row of bf16 scales (low halves) and offsets (high halves), or a row of steps
// and perhaps one of zeros. A word of codes has the even ones of its depth in its low half and the
// odd ones in its high half, so that a mask gives a pair of them.
//
// A row of x that is rounded to 16 bits has a power of two as its unit for each group. One
// instruction then does two products, or four if it is rounded to bytes, and a group's sum is
// exact.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/coded.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/integer-inl.hpp"
#include "devices/cpu/native/simd/product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// So much of a panel, as pairs, stays in the first-level cache while the rows pass.
constexpr Index block_depth = 512;
/// A rounded row of a block is its pairs, and then the unit and the sum of each group.
constexpr Index rounded_gap = 336, units_at = block_depth / 2, sums_at = units_at + 32;

Index header_rows(const Packing& p) { return p.header == Header::shifted ? 2 : 1; }

/// The rows of words that the first `depth` values of a column take, with their scales.
Index word_rows(const Packing& p, Index depth) {
  return (depth + 7) / 8 * 8 * p.bits / 32 + (depth + p.group - 1) / p.group * header_rows(p);
}

/// The codes of a group stand for `(code - zero) * scale + shift`.
struct Grid {
  Vec zero, scale, shift;

  HWY_INLINE Vec offset() const { return hn::NegMulAdd(zero, scale, shift); }
};

HWY_INLINE Grid grid_at(const Packing& p, const Word* header) {
  const Words first = hn::Load(word_tag, header);
  if (p.header == Header::affine) return {splat(0), low_half(first), high_half(first)};
  return {p.header == Header::centred ? splat(p.bits == 4 ? 8 : 128)
                                      : hn::BitCast(tag, hn::Load(word_tag, header + panel)),
          hn::BitCast(tag, first), splat(0)};
}

/// x as [blocks, rows, `rounded_gap`].
struct Rounded {
  float* data;
  Index rows;

  float* at(Index row, Index k) const {
    return data + (k / block_depth * rows + row) * rounded_gap;
  }
};

/// False if the row holds a NaN or an infinity, for which there is no code. Codes of 8 bits are
/// `Wide` too if they are to be multiplied in pairs.
template <bool Wide>
bool round_row(const Product& product, const Rounded& rounded, Index row) {
  using Code = std::conditional_t<Wide, std::int16_t, std::int8_t>;
  const Packing& p = product.packing;
  const bool bytes = product.rounding == Rounding::bytes;
  const hn::Rebind<Code, Tag> narrow;
  // The order of a word's codes, four at a time.
  static constexpr std::int32_t orders[2][max_lanes] = {
      {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15},
      {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15}};
  for (Index start = 0; start < p.depth; start += p.group) {
    const Index count = HWY_MIN(p.group, p.depth - start), within = start % block_depth;
    const float* from = product.x + row * product.x_stride + start;
    float* to = rounded.at(row, start);
    Vec tops = splat(0x1p-100F), sum = splat(0);
    for (Index k = 0; k < count; k += lanes)
      tops = hn::Max(tops, hn::Abs(load(from + k, count - k)));
    const float top = hn::ReduceMax(tag, tops);
    const auto exponent = hwy::BitCastScalar<Word>(top) & 0x7f800000U;
    const float unit = bytes ? top / 127 : hwy::BitCastScalar<float>(exponent) * 0x1p-14F;
    const Vec factor = splat(bytes ? 127 / top : 1 / unit);
    for (Index k = 0; k < (count + 7) / 8 * 8; k += lanes) {
      const Vec steps = hn::Round(load(from + k, HWY_MAX(count - k, 0)) * factor);
      const Vec whole = hn::IfThenElse(steps > splat(32767), splat(32767), steps);
      sum = sum + whole;  // A NaN lives on in this.
      Integers codes = hn::ConvertTo(IntegerTag{}, whole);
      if constexpr (!Wide)
        codes = hn::TableLookupLanes(codes, hn::SetTableIndices(IntegerTag{}, orders[p.bits / 8]));
      hn::StoreU(hn::DemoteTo(narrow, codes), narrow, reinterpret_cast<Code*>(to) + within + k);
    }
    const Index group = within >> __builtin_ctzll(p.group);
    to[units_at + group] = unit;
    to[sums_at + group] = hn::ReduceSum(tag, sum) * unit;
    if (!std::isfinite(to[sums_at + group])) return false;
  }
  return true;
}

/// The parts of a word that are multiplied at once: pairs of codes, or fours.
template <int Bits, Form F>
constexpr int parts_of_word = (F == Form::pairs ? 16 : 8) / Bits;

template <int Bits, Form F>
HWY_INLINE Pairs part_of(Words words, int index) {
  const auto halves = hn::BitCast(hn::Repartition<std::uint16_t, Tag>{}, words);
  const Pairs codes = hn::BitCast(HalfTag{}, hn::ShiftRightSame(halves, Bits * index));
  if (F == Form::pairs ? index + 1 == 16 / Bits : Bits == 8) return codes;
  return hn::And(codes, hn::Set(HalfTag{}, F == Form::pairs ? (1 << Bits) - 1 : 0x0f0f));
}

HWY_INLINE Pairs repeated(float word) { return hn::BitCast(HalfTag{}, splat(word)); }

template <int Bits>
HWY_INLINE Vec code_of(Words words, int index) {
  const Words moved = hn::ShiftRightSame(words, index % 2 * 16 + index / 2 * Bits);
  return hn::ConvertTo(
      tag, hn::BitCast(IntegerTag{}, hn::And(moved, hn::Set(word_tag, (1 << Bits) - 1))));
}

/// Adds a group's share to a total. `x` is the start of a rounded row, moved on by the group.
HWY_INLINE Vec add_group(Vec total, Integers sum, const float* x, Vec scale, Vec offset) {
  return hn::MulAdd(hn::ConvertTo(tag, sum), scale * splat(x[units_at]),
                    hn::MulAdd(splat(x[sums_at]), offset, total));
}

/// One row by `Streams` panels that lie `gap` columns apart, straight from the words.
template <int Bits, Form F, int Streams>
void multiply_vector(const Product& product, const Rounded& rounded, Index first, Index gap) {
  constexpr int vectors = 2 * Streams, parts = parts_of_word<Bits, F>;
  const Packing p = product.packing;
  const Index apart = gap * word_rows(p, p.depth);
  const Word* words = static_cast<const Word*>(product.weights) + first * word_rows(p, p.depth);
  const auto at = [&](const Word* row, Index v) { return row + v / 2 * apart + v % 2 * lanes; };
  alignas(64) float totals[vectors][lanes] = {};
  for (Index start = 0, g = 0; start < p.depth; start += p.group, ++g) {
    if (start % block_depth == 0) g = 0;
    const Word* header = words;
    words += header_rows(p) * panel;
    Integers sums[vectors];
#pragma GCC unroll 8
    for (Integers& sum : sums) sum = hn::Zero(IntegerTag{});
    const float *row = rounded.at(0, start),
                *x = row + start % block_depth / (F == Form::pairs ? 2 : 4);
    for (Index left = HWY_MIN(p.group, p.depth - start); left > 0; left -= 32 / Bits) {
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) {
#pragma GCC unroll 4
        for (int i = 0; i < parts; ++i)
          sums[v] = add_products<F>(sums[v], part_of<Bits, F>(hn::Load(word_tag, at(words, v)), i),
                                    repeated(x[i]));
      }

#pragma GCC unroll 4
      for (Index v = 0; v < vectors; v += lanes < 16 ? 2 : 1)
        __builtin_prefetch(at(words, v) + 256);
      x += parts;
      words += panel;
    }
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) {
      const Grid grid = grid_at(p, at(header, v));
      hn::Store(add_group(hn::Load(tag, totals[v]), sums[v], row + g, grid.scale, grid.offset()),
                tag, totals[v]);
    }
  }
  for (Index v = 0; v < vectors; ++v)
    store_sum(product, hn::Load(tag, totals[v]), first + v / 2 * gap + v % 2 * lanes);
}

/// One row that is not rounded by the panel at `column`, whose grids have no shift.
template <int Bits>
void multiply_plain_vector(const Product& product, Index column) {
  constexpr int per_word = 32 / Bits;
  const Packing p = product.packing;
  const Word* words = static_cast<const Word*>(product.weights) + column * word_rows(p, p.depth);
  float last[per_word] = {};
  std::copy(product.x + p.depth / per_word * per_word, product.x + p.depth, last);
  Vec totals[2] = {splat(0), splat(0)};
  for (Index k = 0; k < p.depth;) {
    const Grid grids[] = {grid_at(p, words), grid_at(p, words + lanes)};
    words += header_rows(p) * panel;
    Vec sums[2][2] = {{splat(0), splat(0)}, {splat(0), splat(0)}};
    for (const Index end = HWY_MIN(k + p.group, p.depth); k < end; k += per_word, words += panel) {
      const float* x = k + per_word <= p.depth ? product.x + k : last;
      __builtin_prefetch(words + 512);
#pragma GCC unroll 16
      for (int i = 0; i < 2 * per_word; ++i) {
        const Index v = i % 2;
        const Vec level =
            code_of<Bits>(hn::Load(word_tag, words + v * lanes), i / 2) - grids[v].zero;
        sums[v][i / 2 % 2] = hn::MulAdd(level, splat(x[i / 2]), sums[v][i / 2 % 2]);
      }
    }
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v)
      totals[v] = hn::MulAdd(sums[v][0] + sums[v][1], grids[v].scale, totals[v]);
  }
  store_sum(product, totals[0], column);
  store_sum(product, totals[1], column + lanes);
}

/// Writes each group of a block as a row of scales, one of offsets, and one for each part of a
/// word.
template <int Bits, Form F>
void expand(const Packing& p, const Word* words, Index depth, float* out) {
  for (Index start = 0; start < depth; start += p.group) {
    for (Index half = 0; half < panel; half += lanes) {
      const Grid grid = grid_at(p, words + half);
      hn::Store(grid.scale, tag, out + half);
      hn::Store(grid.offset(), tag, out + panel + half);
    }
    words += header_rows(p) * panel;
    out += 2 * panel;
    for (Index left = HWY_MIN(p.group, depth - start); left > 0;
         left -= 32 / Bits, words += panel) {
      const Words low = hn::Load(word_tag, words), high = hn::Load(word_tag, words + lanes);
#pragma GCC unroll 4
      for (int i = 0; i < parts_of_word<Bits, F>; ++i, out += panel) {
        hn::Store(hn::BitCast(tag, part_of<Bits, F>(low, i)), tag, out);
        hn::Store(hn::BitCast(tag, part_of<Bits, F>(high, i)), tag, out + lanes);
      }
    }
  }
}

/// Adds some rounded rows times a block to `totals` [Rows, panel]. The block is expanded, and its
/// depth is a multiple of 8.
template <int Rows, Form F>
HWY_NOINLINE void multiply_tile(const float* rows, const float* b, Index depth, Index group,
                                float* totals) {
  constexpr int steps = F == Form::pairs ? 4 : 2;
  for (const float *x = rows, *factors = rows; depth > 0; depth -= group, ++factors) {
    const float* header = b;
    b += 2 * panel;
    Integers low[Rows], high[Rows];
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) low[r] = high[r] = hn::Zero(IntegerTag{});
    for (const float* end = x + HWY_MIN(group, depth) / 8 * steps; x < end;) {
#pragma GCC unroll 4
      for (int k = 0; k < steps; ++k, ++x, b += panel) {
        const Pairs left = hn::BitCast(HalfTag{}, hn::Load(tag, b)),
                    right = hn::BitCast(HalfTag{}, hn::Load(tag, b + lanes));
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
          const Pairs pair = repeated(x[r * rounded_gap]);
          low[r] = add_products<F>(low[r], left, pair);
          high[r] = add_products<F>(high[r], right, pair);
        }
      }
    }
#pragma GCC unroll 12
    for (int v = 0; v < 2 * Rows; ++v) {
      const float* own = header + v % 2 * Index{lanes};
      float* total = totals + v * Index{lanes};
      hn::Store(
          add_group(hn::Load(tag, total), v % 2 == 0 ? low[v / 2] : high[v / 2],
                    factors + v / 2 * rounded_gap, hn::Load(tag, own), hn::Load(tag, own + panel)),
          tag, total);
    }
  }
}

/// Some rows by the panel at `column`.
template <int Bits, Form F>
void multiply_rows(const Product& product, const Rounded& rounded, Index row, Index rows,
                   Index column) {
  using Tile = void (*)(const float*, const float*, Index, Index, float*);
  static constexpr Tile tiles[] = {multiply_tile<1, F>, multiply_tile<2, F>, multiply_tile<3, F>,
                                   multiply_tile<4, F>, multiply_tile<5, F>, multiply_tile<6, F>};
  const Packing& p = product.packing;
  alignas(64) float expanded[(block_depth / 2 + 64) * panel], totals[block_rows * panel];
  std::fill_n(totals, rows * panel, 0.0F);
  const Word* words = static_cast<const Word*>(product.weights) + column * word_rows(p, p.depth);
  for (Index k = 0; k < p.depth; k += block_depth) {
    const Index depth = (HWY_MIN(block_depth, p.depth - k) + 7) / 8 * 8;
    expand<Bits, F>(p, words, depth, expanded);
    words += word_rows(p, depth) * panel;
    // The next words come from memory meanwhile.
    const Index share = word_rows(p, block_depth) * panel * tile_rows / rows;
    for (Index top = 0; top < rows; top += tile_rows) {
      for (Index i = 0; i < HWY_MIN(share, 1024); i += 16)
        __builtin_prefetch(words + top / tile_rows * share + i, 0, 2);
      tiles[HWY_MIN(tile_rows, rows - top) - 1](rounded.at(row + top, k), expanded, depth, p.group,
                                                totals + top * panel);
    }
  }
  for (Index v = 0; v < 2 * rows; ++v)
    store_sum(product, hn::Load(tag, totals + v * lanes), column + v % 2 * lanes, row + v / 2);
}

/// Writes `depth` rows of a panel as f32, and up to seven more.
template <int Bits>
void decode(const Packing p, const Word* words, Index depth, float* out) {
  for (Index half = 0; half < panel; half += lanes) {
    const Word* from = words + half;
    for (Index k = 0; k < depth;) {
      const Grid grid = grid_at(p, from);
      from += header_rows(p) * panel;
      for (const Index end = HWY_MIN(k + p.group, depth); k < end; k += 32 / Bits, from += panel) {
        const Words word = hn::Load(word_tag, from);
#pragma GCC unroll 8
        for (int i = 0; i < 32 / Bits; ++i)
          hn::Store(hn::MulAdd(code_of<Bits>(word, i) - grid.zero, grid.scale, grid.shift), tag,
                    out + (k + i) * panel + half);
      }
    }
  }
}

/// As `multiply_rows`, in f32.
template <int Bits>
void multiply_decoded(const Product& product, Index row, Index rows, Index column) {
  constexpr Index step = 256;
  const Packing& p = product.packing;
  alignas(64) float decoded[step * panel];
  const Word* words = static_cast<const Word*>(product.weights) + column * word_rows(p, p.depth);
  for (Index k = 0; k < p.depth; k += step) {
    const Index depth = HWY_MIN(step, p.depth - k);
    decode<Bits>(p, words, depth, decoded);
    words += word_rows(p, depth) * panel;
    PanelProduct tiles = share_of(product, row, column, k, depth);
    tiles.b = decoded;
    tiles.next = words;
    tiles.next_bytes = word_rows(p, step) * panel * 4;
    multiply_panel(tiles, rows);
  }
}

template <int Bits, Form F>
void multiply_as(const Product& product, const Rounded& rounded) {
  const bool is_rounded = product.rounding != Rounding::none;
  if (product.rows == 1 && is_rounded)
    return each_stream<2>(product, [&](auto streams, Index first, Index gap) HWY_ATTR {
      multiply_vector<Bits, F, streams>(product, rounded, first, gap);
    });
  if (product.rows == 1 && product.packing.header != Header::affine)
    return each_stream<1>(product, [&](auto /*streams*/, Index first, Index /*gap*/)
                                       HWY_ATTR { multiply_plain_vector<Bits>(product, first); });
  each_block(product, false,
             [&](Index row, Index rows, Index first, Index last, int /*thread*/) HWY_ATTR {
               for (Index column = first; column < last; column += panel)
                 is_rounded ? multiply_rows<Bits, F>(product, rounded, row, rows, column)
                            : multiply_decoded<Bits>(product, row, rows, column);
             });
}

/// Moves the even codes of a word to its low half, and the odd ones to its high half.
HWY_INLINE Words unzipped(Words words, int bits) {
  const auto swapped = [](Words x, int shift, Word mask) HWY_ATTR {
    const Words moved = hn::And(hn::Xor(x, hn::ShiftRightSame(x, shift)), hn::Set(word_tag, mask));
    return hn::Xor3(x, moved, hn::ShiftLeftSame(moved, shift));
  };
  return swapped(bits == 4 ? swapped(words, 4, 0x00f000f0) : words, 8, 0x0000ff00);
}

void pack_panel(const Packing& p, const WeightSource& source, Index first, Word* out) {
  const Index columns = HWY_MIN(panel, p.columns - first), bits = p.bits;
  const Index stride = source.column_stride, bytes = (p.depth * bits + 7) / 8;
  const auto* header = static_cast<const char*>(source.data) + first * stride;
  const bool is_affine = p.header == Header::affine;
  const char* codes = header + (is_affine ? (p.depth + p.group - 1) / p.group * 4 : 0);
  const Index blocks = is_affine ? 0 : (p.depth + source.block - 1) / source.block;
  std::fill_n(out, word_rows(p, p.depth) * panel, 0);
  for (Index at = 0; at < bytes;) {
    for (Index c = 0, start = at * 8 / bits; c < columns; ++c) {
      const Index block = is_affine ? 0 : (first + c) * blocks + start / source.block;
      if (is_affine) std::memcpy(out + c, header + c * stride + start / p.group * 4, 4);
      if (source.steps) std::memcpy(out + c, source.steps + block, 4);
      if (source.zeros) std::memcpy(out + panel + c, source.zeros + block, 4);
    }
    out += header_rows(p) * panel;
    for (const Index end = HWY_MIN(at + p.group * bits / 8, bytes); at < end; at += 4) {
      for (Index c = 0; c < columns && at + 4 <= end; ++c)
        std::memcpy(out + c, codes + c * stride + at, 4);
      for (Index c = 0; c < columns && at + 4 > end; ++c)
        std::memcpy(out + c, codes + c * stride + at, end - at);
      for (int half = 0; half < 2; ++half, out += lanes)
        hn::Store(unzipped(hn::Load(word_tag, out), static_cast<int>(bits)), word_tag, out);
    }
  }
}
}  // namespace

Index coded_bytes(const Packing& p) {
  return panels_in(p.columns) * panel * word_rows(p, p.depth) * 4;
}

void pack_codes(const Packing& p, const WeightSource& source, void* packed) {
  core::parallel_for(panels_in(p.columns), p.depth * panel, [&](Index begin, Index end, int) {
    for (Index first = begin * panel; first < end * panel; first += panel)
      pack_panel(p, source, first, static_cast<Word*>(packed) + first * word_rows(p, p.depth));
  });
}

Index coded_scratch(const Packing& p, Index rows, Index /*threads*/) {
  return (p.depth + block_depth - 1) / block_depth * rows * rounded_gap;
}

void multiply_codes(const Product& given, float* scratch) {
  Product product = given;
  const Packing& p = product.packing;
  const Rounded rounded{scratch, product.rows};
  const Index count = product.rounding != Rounding::none ? product.rows : 0;
  std::atomic<bool> finite = true;
  const bool in_bytes =
      product.rounding == Rounding::bytes && multiplies_fours && (has_vnni() || p.bits == 4);
  const auto round = in_bytes ? round_row<!multiplies_fours> : round_row<true>;
  core::parallel_for(count, p.depth, [&](Index begin, Index end, int) {
    for (Index row = begin; row < end; ++row)
      if (!round(product, rounded, row)) finite = false;
  });
  if (!finite) product.rounding = Rounding::none;
  auto* multiply = p.bits == 8 ? multiply_as<8, Form::pairs> : multiply_as<4, Form::pairs>;
  if (in_bytes)
    multiply = p.bits == 8  ? multiply_as<8, if_compiled(Form::fours)>
               : has_vnni() ? multiply_as<4, if_compiled(Form::fours)>
                            : multiply_as<4, if_compiled(Form::small_fours)>;
  multiply(product, rounded);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(coded_bytes);
HWY_EXPORT(pack_codes);
HWY_EXPORT(coded_scratch);
HWY_EXPORT(multiply_codes);
HWY_EXPORT(has_vnni);

bool multiplies_bytes() { return HWY_DYNAMIC_DISPATCH(has_vnni)(); }

PackedKernels coded_kernels() {
  target_name();  // Until a first call has chosen the target, each pointer would ask the CPU anew.

  return {HWY_DYNAMIC_POINTER(coded_bytes), HWY_DYNAMIC_POINTER(pack_codes),
          HWY_DYNAMIC_POINTER(coded_scratch), HWY_DYNAMIC_POINTER(multiply_codes)};
}
}  // namespace onednnl::native::simd
#endif
