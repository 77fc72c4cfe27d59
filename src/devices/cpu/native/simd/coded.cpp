// Products with int8 or int4 weights that were packed once, for any number of rows.
//
// A panel is a run of rows of 32-bit words, one word for each of its columns. Each group starts
// with a row of scales (low halves) and offsets (high halves). A word of codes has the even ones of
// its depth in its low half and the odd ones in its high half, so that a mask gives a pair of them.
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

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/coded.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
using IntegerTag = hn::RebindToSigned<Tag>;
using Integers = hn::Vec<IntegerTag>;
using HalfTag = hn::Repartition<std::int16_t, Tag>;
using Pairs = hn::Vec<HalfTag>;

/// So much of a panel, as pairs, stays in the first-level cache while the rows pass.
constexpr Index block_depth = 512;
/// A rounded row of a block is its pairs, and then the unit and the sum of each group.
constexpr Index rounded_gap = 304, units_at = block_depth / 2, sums_at = units_at + 16;

/// The rows of words that the first `depth` values of a column take, with their scales.
Index word_rows(const Packing& p, Index depth) {
  return (depth + 7) / 8 * 8 * p.bits / 32 + (depth + p.group - 1) / p.group;
}

/// x as [blocks, rows, `rounded_gap`].
struct Rounded {
  float* data;
  Index rows;

  float* at(Index row, Index k) const {
    return data + (k / block_depth * rows + row) * rounded_gap;
  }
};

constexpr bool may_have_bytes = HWY_TARGET == HWY_AVX3;

/// False if the row holds a NaN or an infinity, for which there is no code.
template <class Code>
bool round_row(const Packing& p, const float* x, const Rounded& rounded, Index row) {
  constexpr bool bytes = sizeof(Code) == 1;
  const hn::Rebind<Code, Tag> narrow;
  for (Index start = 0; start < p.depth; start += p.group) {
    const Index count = HWY_MIN(p.group, p.depth - start), within = start % block_depth;
    const float* from = x + start;
    float* to = rounded.at(row, start);
    Vec tops = splat(0x1p-100F), sum = splat(0);
    for (Index k = 0; k < count; k += lanes)
      tops = hn::Max(tops, hn::Abs(load(from + k, count - k)));
    const float top = hn::ReduceMax(tag, tops);
    const auto exponent = hwy::BitCastScalar<Word>(top) & 0x7f800000U;
    const float unit = bytes ? top / 127 : hwy::BitCastScalar<float>(exponent) * 0x1p-14F;
    for (Index k = 0; k < (count + 7) / 8 * 8; k += lanes) {
      const Vec steps = hn::Round(load(from + k, HWY_MAX(count - k, 0)) * splat(1 / unit));
      const Vec whole = hn::IfThenElse(steps > splat(32767), splat(32767), steps);
      sum = sum + whole;  // A NaN lives on in this.
      Integers codes = hn::ConvertTo(IntegerTag{}, whole);
      // Into the order of a word's codes.
      if constexpr (bytes) codes = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(codes);
      hn::StoreU(hn::DemoteTo(narrow, codes), narrow, reinterpret_cast<Code*>(to) + within + k);
    }
    to[units_at + within / p.group] = unit;
    to[sums_at + within / p.group] = hn::ReduceSum(tag, sum) * unit;
    if (!std::isfinite(to[sums_at + within / p.group])) return false;
  }
  return true;
}

template <int Bits>
HWY_INLINE Pairs pair_of(Words words, int index) {
  const auto halves = hn::BitCast(hn::Repartition<std::uint16_t, Tag>{}, words);
  const Pairs codes = hn::BitCast(HalfTag{}, hn::ShiftRightSame(halves, Bits * index));
  return index + 1 == 16 / Bits ? codes : hn::And(codes, hn::Set(HalfTag{}, (1 << Bits) - 1));
}

/// Left to itself, g++ regroups the sums of an unrolled loop, and spills them.
template <bool Bytes = false>
HWY_INLINE Integers add_products(Integers sum, Pairs codes, Vec x) {
#if HWY_TARGET == HWY_AVX3
  // Highway has this only in a further target, for which every kernel would be compiled again.
  if constexpr (Bytes) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(x.raw));
    return sum;
  }
#endif
  const Integers products = hn::WidenMulPairwiseAdd(IntegerTag{}, codes, hn::BitCast(HalfTag{}, x));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  return sum;
#else
  return sum + products;
#endif
}

/// Adds a group's share to a total. `x` is the start of a rounded row, moved on by the group.
HWY_INLINE Vec add_group(Vec total, Integers sum, const float* x, Vec scale, Vec offset) {
  return hn::MulAdd(hn::ConvertTo(tag, sum), scale * splat(x[units_at]),
                    hn::MulAdd(splat(x[sums_at]), offset, total));
}

/// One row by `Streams` panels that lie `gap` columns apart, straight from the words.
template <int Bits, int Streams>
void multiply_vector(const Product& product, const Rounded& rounded, Index first, Index gap) {
  constexpr int vectors = 2 * Streams, pairs = 16 / Bits;
  const Packing& p = product.packing;
  const Index apart = gap * word_rows(p, p.depth);
  const Word* words = static_cast<const Word*>(product.weights) + first * word_rows(p, p.depth);
  const auto at = [&](const Word* row, Index v)
                      HWY_ATTR { return hn::Load(word_tag, row + v / 2 * apart + v % 2 * lanes); };
  alignas(64) float totals[vectors][lanes] = {};
  for (Index start = 0, g = 0; start < p.depth; start += p.group, ++g) {
    if (start % block_depth == 0) g = 0;
    const Word* header = words;
    words += panel;
    Integers sums[vectors];
#pragma GCC unroll 8
    for (Integers& sum : sums) sum = hn::Zero(IntegerTag{});
    const float *row = rounded.at(0, start), *x = row + start % block_depth / 2;
    for (Index left = HWY_MIN(p.group, p.depth - start); left > 0; left -= Index{2} * pairs) {
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) {
#pragma GCC unroll 4
        for (int i = 0; i < pairs; ++i)
          sums[v] = add_products(sums[v], pair_of<Bits>(at(words, v), i), splat(x[i]));
      }

#pragma GCC unroll 4
      for (Index v = 0; v < Streams; ++v) __builtin_prefetch(words + v * apart + 256);
      x += pairs;
      words += panel;
    }
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v)
      hn::Store(add_group(hn::Load(tag, totals[v]), sums[v], row + g, low_half(at(header, v)),
                          high_half(at(header, v))),
                tag, totals[v]);
  }
  for (Index v = 0; v < vectors; ++v)
    store_sum(product, hn::Load(tag, totals[v]), first + v / 2 * gap + v % 2 * lanes);
}

/// Writes each group of a block as a row of scales, one of offsets, and one for each pair.
template <int Bits>
void expand(const Word* words, Index depth, Index group, float* out) {
  for (Index start = 0; start < depth; start += group) {
    for (Index half = 0; half < panel; half += lanes) {
      hn::Store(low_half(hn::Load(word_tag, words + half)), tag, out + half);
      hn::Store(high_half(hn::Load(word_tag, words + half)), tag, out + panel + half);
    }
    words += panel;
    out += 2 * panel;
    for (Index left = HWY_MIN(group, depth - start); left > 0; left -= 32 / Bits, words += panel) {
      const Words low = hn::Load(word_tag, words), high = hn::Load(word_tag, words + lanes);
#pragma GCC unroll 4
      for (int i = 0; i < 16 / Bits; ++i, out += panel) {
        hn::Store(hn::BitCast(tag, pair_of<Bits>(low, i)), tag, out);
        hn::Store(hn::BitCast(tag, pair_of<Bits>(high, i)), tag, out + lanes);
      }
    }
  }
}

/// Adds some rounded rows times a block to `totals` [Rows, panel]. The block is expanded, or for
/// `Bytes` as it was packed. The depth is a multiple of 8.
template <int Rows, bool Bytes>
HWY_NOINLINE void multiply_tile(const float* rows, const float* b, Index depth, Index group,
                                float* totals) {
  constexpr int steps = Bytes ? 2 : 4;
  for (const float *x = rows, *factors = rows; depth > 0; depth -= group, ++factors) {
    const float* header = b;
    b += Bytes ? panel : 2 * panel;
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
          const Vec pair = splat(x[r * rounded_gap]);
          low[r] = add_products<Bytes>(low[r], left, pair);
          high[r] = add_products<Bytes>(high[r], right, pair);
        }
      }
    }
#pragma GCC unroll 12
    for (int v = 0; v < 2 * Rows; ++v) {
      const float* own = header + v % 2 * Index{lanes};
      float* total = totals + v * Index{lanes};
      const Words both = hn::BitCast(word_tag, hn::Load(tag, own));
      hn::Store(
          add_group(hn::Load(tag, total), v % 2 == 0 ? low[v / 2] : high[v / 2],
                    factors + v / 2 * rounded_gap, Bytes ? low_half(both) : hn::Load(tag, own),
                    Bytes ? high_half(both) : hn::Load(tag, own + panel)),
          tag, total);
    }
  }
}

/// Some rows by the panel at `column`.
template <int Bits, bool Bytes = false>
void multiply_rows(const Product& product, const Rounded& rounded, Index row, Index rows,
                   Index column) {
  using Tile = void (*)(const float*, const float*, Index, Index, float*);
  static constexpr Tile tiles[] = {multiply_tile<1, Bytes>, multiply_tile<2, Bytes>,
                                   multiply_tile<3, Bytes>, multiply_tile<4, Bytes>,
                                   multiply_tile<5, Bytes>, multiply_tile<6, Bytes>};
  const Packing& p = product.packing;
  alignas(64) float expanded[(block_depth / 2 + 32) * panel], totals[block_rows * panel];
  std::fill_n(totals, rows * panel, 0.0F);
  const Word* words = static_cast<const Word*>(product.weights) + column * word_rows(p, p.depth);
  for (Index k = 0; k < p.depth; k += block_depth) {
    const Index depth = (HWY_MIN(block_depth, p.depth - k) + 7) / 8 * 8;
    if constexpr (!Bytes) expand<Bits>(words, depth, p.group, expanded);
    const float* block = Bytes ? reinterpret_cast<const float*>(words) : expanded;
    words += word_rows(p, depth) * panel;
    // The next words come from memory meanwhile.
    const Index share = word_rows(p, block_depth) * panel * tile_rows / rows;
    for (Index top = 0; top < rows; top += tile_rows) {
      for (Index i = 0; i < HWY_MIN(share, 1024); i += 16)
        __builtin_prefetch(words + top / tile_rows * share + i, 0, 2);
      tiles[HWY_MIN(tile_rows, rows - top) - 1](rounded.at(row + top, k), block, depth, p.group,
                                                totals + top * panel);
    }
  }
  for (Index v = 0; v < 2 * rows; ++v)
    store_sum(product, hn::Load(tag, totals + v * lanes), column + v % 2 * lanes, row + v / 2);
}

/// Writes `depth` rows of a panel as f32, and up to seven more.
template <int Bits>
void decode(const Word* words, Index depth, Index group, float* out) {
  for (Index half = 0; half < panel; half += lanes) {
    const Word* from = words + half;
    Vec scale = splat(1), offset = splat(0);
    for (Index k = 0; k < depth; k += 32 / Bits, from += panel) {
      if ((k & (group - 1)) == 0) {
        scale = low_half(hn::Load(word_tag, from));
        offset = high_half(hn::Load(word_tag, from));
        from += panel;
      }
#pragma GCC unroll 8
      for (int i = 0; i < 32 / Bits; ++i) {
        const Words moved = hn::ShiftRightSame(hn::Load(word_tag, from), i % 2 * 16 + i / 2 * Bits);
        const Integers code =
            hn::BitCast(IntegerTag{}, hn::And(moved, hn::Set(word_tag, (1 << Bits) - 1)));
        hn::Store(hn::MulAdd(hn::ConvertTo(tag, code), scale, offset), tag,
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
    decode<Bits>(words, depth, p.group, decoded);
    words += word_rows(p, depth) * panel;
    PanelProduct tiles = share_of(product, row, column, k, depth);
    tiles.b = decoded;
    tiles.next = words;
    tiles.next_bytes = word_rows(p, step) * panel * 4;
    multiply_panel(tiles, rows);
  }
}

template <int Bits>
void multiply_as(const Product& product, const Rounded& rounded) {
  if (product.rows == 1 && product.rounding != Rounding::none)
    return each_stream<2>(product, [&](auto streams, Index first, Index gap) HWY_ATTR {
      multiply_vector<Bits, streams>(product, rounded, first, gap);
    });
  constexpr bool has_bytes = may_have_bytes && Bits == 8;
  const auto in_integers =
      product.rounding == Rounding::bytes ? multiply_rows<Bits, has_bytes> : multiply_rows<Bits>;
  each_block(
      product, false, [&](Index row, Index rows, Index first, Index last, int /*thread*/) HWY_ATTR {
        for (Index column = first; column < last; column += panel)
          product.rounding == Rounding::none ? multiply_decoded<Bits>(product, row, rows, column)
                                             : in_integers(product, rounded, row, rows, column);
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
  const char* codes = header + (p.depth + p.group - 1) / p.group * 4;
  std::fill_n(out, word_rows(p, p.depth) * panel, 0);
  for (Index at = 0; at < bytes; header += 4) {
    for (Index c = 0; c < columns; ++c) std::memcpy(out + c, header + c * stride, 4);
    out += panel;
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
  if (product.rows == 1) product.rounding = Rounding::halves;
  const Packing& p = product.packing;
  const Rounded rounded{scratch, product.rows};
  const Index count = product.rounding != Rounding::none ? product.rows : 0;
  std::atomic<bool> finite = true;
  const auto round =
      product.rounding == Rounding::bytes ? round_row<std::int8_t> : round_row<std::int16_t>;
  core::parallel_for(count, p.depth, [&](Index begin, Index end, int) {
    for (Index row = begin; row < end; ++row)
      if (!round(p, product.x + row * product.x_stride, rounded, row)) finite = false;
  });
  if (!finite) product.rounding = Rounding::none;
  (p.bits == 8 ? multiply_as<8> : multiply_as<4>)(product, rounded);
}

bool multiplies_bytes() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(coded_bytes);
HWY_EXPORT(pack_codes);
HWY_EXPORT(coded_scratch);
HWY_EXPORT(multiply_codes);
HWY_EXPORT(multiplies_bytes);

bool multiplies_bytes() { return HWY_DYNAMIC_DISPATCH(multiplies_bytes)(); }

PackedKernels coded_kernels() {
  target_name();  // Until a first call has chosen the target, each pointer would ask the CPU anew.

  return {HWY_DYNAMIC_POINTER(coded_bytes), HWY_DYNAMIC_POINTER(pack_codes),
          HWY_DYNAMIC_POINTER(coded_scratch), HWY_DYNAMIC_POINTER(multiply_codes)};
}
}  // namespace onednnl::native::simd
#endif
