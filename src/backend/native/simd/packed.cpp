// Products with weights that were packed once, for any number of rows.
//
// A panel is a run of rows of 32-bit words, one word for each of its columns. A word holds one f32,
// two bf16, four int8 or eight int4 values of consecutive depth, so that masks alone unpack it. In
// the integer forms each group starts with a row of scales (low halves) and offsets (high halves).
#include "backend/native/simd/targets.hpp"
//
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "backend/native/simd/kernels.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/native/simd/packed.cpp"
#include <hwy/foreach_target.h>
//
#include "backend/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
using Word = std::uint32_t;
using WordTag = hn::RebindToUnsigned<Tag>;
using IntegerTag = hn::RebindToSigned<Tag>;
using Words = hn::Vec<WordTag>;
constexpr WordTag word_tag;

/// So much of a panel stays in the first-level cache while the rows pass.
constexpr Index block_depth = 256;
constexpr Index block_rows = Index{24} * tile_rows;
constexpr Index block_columns = 256;

constexpr int per_word(Format format) { return 1 << static_cast<int>(format); }
constexpr bool is_coded(Format format) { return format >= Format::int8; }

/// The rows of words that the first `depth` values of a column take, with their scales.
Index word_rows(const Packing& p, Index depth) {
  const Index values = (depth + 7) / 8 * 8 / per_word(p.format);
  return values + (is_coded(p.format) ? (depth + p.group - 1) / p.group : 0);
}

HWY_INLINE Vec low_half(Words words) { return hn::BitCast(tag, hn::ShiftLeft<16>(words)); }
HWY_INLINE Vec high_half(Words words) {
  return hn::BitCast(tag, hn::And(words, hn::Set(word_tag, 0xffff0000U)));
}

/// Value `index` of each word. A code is left where it is, and so is `place` times too large.
template <Format F>
HWY_INLINE Vec unpack(Words words, int index) {
  if constexpr (F == Format::f32) {
    return hn::BitCast(tag, words);
  } else if constexpr (F == Format::bf16) {
    return index == 0 ? low_half(words) : high_half(words);
  } else {
    constexpr int bits = 32 / per_word(F);
    const Words code =
        index == per_word(F) - 1
            ? hn::ShiftRight<32 - bits>(words)
            : hn::And(words, hn::Set(word_tag, ((1U << bits) - 1) << (bits * index)));
    return hn::ConvertTo(tag, hn::BitCast(IntegerTag{}, code));
  }
}

constexpr float place(Format format, int index) {
  if (!is_coded(format) || index == per_word(format) - 1) return 1;
  return static_cast<float>(1U << (32 / per_word(format) * index));
}

/// Writes `depth` rows of a panel as f32, and up to seven more.
template <Format F>
void expand(const Packing& p, const Word* words, Index depth, float* out) {
  for (Index half = 0; half < panel; half += lanes) {
    const Word* from = words + half;
    Vec scale = splat(1), offset = splat(0);
    for (Index k = 0; k < depth; k += per_word(F), from += panel) {
      if (is_coded(F) && (k & (p.group - 1)) == 0) {
        scale = low_half(hn::Load(word_tag, from));
        offset = high_half(hn::Load(word_tag, from));
        from += panel;
      }
#pragma GCC unroll 8
      for (int i = 0; i < per_word(F); ++i) {
        Vec value = unpack<F>(hn::Load(word_tag, from), i);
        if (is_coded(F)) value = hn::MulAdd(value, scale * splat(1 / place(F, i)), offset);
        hn::Store(value, tag, out + (k + i) * panel + half);
      }
    }
  }
}

/// One row of x, ready for `multiply_vector`. For the integer forms it is rounded to 16 bits, in
/// units of a power of two for each group, so that two products take one instruction.
struct Row {
  const float* values;  ///< Padded with zeros. For the integer forms, pairs of 16-bit numbers.
  const float* units;
  const float* sums;  ///< Of x over each group.
};

template <Format F>
Row prepare_row(const Packing& p, const float* x, float* scratch) {
  const Index depth = (p.depth + 7) / 8 * 8, groups = (p.depth + p.group - 1) / p.group;
  float *units = scratch + depth, *sums = units + groups;
  std::fill(std::copy_n(x, p.depth, scratch), units, 0.0F);
  for (Index g = 0; is_coded(F) && g < groups; ++g) {
    const float* from = scratch + g * p.group;
    const Index count = HWY_MIN(p.group, depth - g * p.group);
    Vec top = splat(0x1p-100F), sum = splat(0);
    for (Index k = 0; k < count; k += lanes) top = hn::Max(top, hn::Abs(load(from + k, count - k)));
    const auto exponent = hwy::BitCastScalar<Word>(hn::ReduceMax(tag, top)) & 0x7f800000U;
    units[g] = hwy::BitCastScalar<float>(exponent) * 0x1p-14F;
    alignas(64) std::int32_t whole[block_depth];
    for (Index k = 0; k < count; k += lanes) {
      const Vec rounded =
          clamp(hn::Round(load(from + k, count - k) * splat(1 / units[g])), -32767, 32767);
      sum = sum + rounded;  // A NaN lives on in this.
      hn::Store(hn::ConvertTo(IntegerTag{}, rounded), IntegerTag{}, whole + k);
    }
    sums[g] = hn::ReduceSum(tag, sum) * units[g];
    // A word's low half has the first of its codes, and its high half the rest.
    constexpr int half = HWY_MAX(per_word(F) / 2, 1);
    for (Index k = 0; k < count; k += per_word(F)) {
      for (int i = 0; i < half; ++i) {
        const Word pair = (whole[k + i] & 0xffffU) | static_cast<Word>(whole[k + i + half]) << 16;
        std::memcpy(scratch + g * p.group + k + i, &pair, sizeof pair);
      }
    }
  }
  return {scratch, units, sums};
}

/// Adds the products of one word of each column with the values of x at its depth.
template <Format F, class Sum>
HWY_INLINE Sum add_word(Sum sum, Words words, const float* x) {
  if constexpr (is_coded(F)) {
    constexpr int bits = 32 / per_word(F);
    const hn::Repartition<std::int16_t, Tag> halves;
    auto codes = hn::BitCast(hn::Repartition<std::uint16_t, Tag>{}, words);
#pragma GCC unroll 4
    for (int i = 0; i < 16 / bits; ++i, codes = hn::ShiftRight<bits>(codes)) {
      auto code = hn::BitCast(halves, codes);
      if (i + 1 < 16 / bits) code = hn::And(code, hn::Set(halves, (1 << bits) - 1));
      sum = sum + hn::WidenMulPairwiseAdd(IntegerTag{}, code, hn::BitCast(halves, splat(x[i])));
    }
  } else {
#pragma GCC unroll 2
    for (int i = 0; i < per_word(F); ++i) sum = hn::MulAdd(splat(x[i]), unpack<F>(words, i), sum);
  }
  return sum;
}

/// One row by `Streams` panels that lie `gap` columns apart, straight from the words.
template <Format F, int Streams>
void multiply_vector(const Product& product, const Row& x, Index first, Index gap) {
  using SumTag = hwy::If<is_coded(F), IntegerTag, Tag>;
  constexpr int vectors = 2 * Streams;
  const Packing& p = product.packing;
  const Index apart = gap * word_rows(p, p.depth);
  const Word* words = static_cast<const Word*>(product.weights) + first * word_rows(p, p.depth);
  const auto at = [&](const Word* row, Index v) {
    return hn::Load(word_tag, row + v / 2 * apart + v % 2 * lanes);
  };
  const Index group = is_coded(F) ? p.group : p.depth;
  alignas(64) float totals[vectors][lanes] = {};
  for (Index start = 0, g = 0; start < p.depth; start += group, ++g) {
    const Word* header = words;
    if (is_coded(F)) words += panel;
    hn::Vec<SumTag> part[vectors];
#pragma GCC unroll 8
    for (auto& each : part) each = hn::Zero(SumTag{});
    for (Index k = start; k < HWY_MIN(start + group, p.depth); k += per_word(F), words += panel) {
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) part[v] = add_word<F>(part[v], at(words, v), x.values + k);
    }
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) {
      if constexpr (is_coded(F)) {
        const Vec scaled =
            hn::ConvertTo(tag, part[v]) * splat(x.units[g]) * low_half(at(header, v));
        hn::Store(hn::MulAdd(splat(x.sums[g]), high_half(at(header, v)), scaled) +
                      hn::Load(tag, totals[v]),
                  tag, totals[v]);
      } else {
        hn::Store(part[v], tag, totals[v]);
      }
    }
  }
  for (Index v = 0; v < vectors; ++v) {
    const Index column = first + v / 2 * gap + v % 2 * lanes, left = p.columns - column;
    if (left <= 0) continue;
    const Vec total = hn::Load(tag, totals[v]);
    store(product.bias ? total + load(product.bias + column, left) : total, product.out + column,
          left);
  }
}

/// Some rows by the panels from column `first` to `last`.
template <Format F>
void multiply_block(const Product& product, Index row, Index rows, Index first, Index last) {
  const Packing& p = product.packing;
  alignas(64) float expanded[F == Format::f32 ? 1 : block_depth * panel];
  const Index panel_rows = word_rows(p, p.depth);
  const auto words_at = [&](Index column, Index k) {
    return static_cast<const Word*>(product.weights) + column * panel_rows +
           word_rows(p, k) * panel;
  };
  // With few rows, all of x stays in the cache, and the weights are best read in their order.
  const Index width = rows * p.depth <= 16384 ? panel : last - first;
  for (Index left = first; left < last; left += width) {
    for (Index k = 0; k < p.depth; k += block_depth) {
      const Index depth = HWY_MIN(block_depth, p.depth - k);
      for (Index column = left; column < HWY_MIN(left + width, last); column += panel) {
        const auto* b = reinterpret_cast<const float*>(words_at(column, k));
        if constexpr (F != Format::f32) {
          expand<F>(p, words_at(column, k), depth, expanded);
          b = expanded;
        }
        float* c = product.out + row * p.columns + column;
        PanelProduct tile{product.x + row * product.x_stride + k,
                          product.x_stride,
                          b,
                          panel,
                          depth,
                          c,
                          p.columns,
                          p.columns - column};
        tile.start = k > 0 ? c : product.bias ? product.bias + column : nullptr;
        tile.start_stride = k > 0 ? p.columns : 0;
        const bool same_depth = column + panel < HWY_MIN(left + width, last);
        const Index next_k = same_depth ? k : k + depth < p.depth ? k + depth : 0;
        const Index next_column = same_depth || next_k == 0 ? column + panel : left;
        if (next_column < p.columns) {
          tile.next = reinterpret_cast<const char*>(words_at(next_column, next_k));
          tile.next_bytes = word_rows(p, HWY_MIN(block_depth, p.depth - next_k)) * panel * 4;
        }
        multiply_panel(tile, rows);
      }
    }
  }
}

template <Format F>
void multiply_as(const Product& product, float* scratch) {
  const Packing& p = product.packing;
  const auto finish = [&](Index row, Index first, Index last) {
    if (product.finish)
      product.finish(product.self, row * p.columns + first, row * p.columns + last);
  };
  const Index panels = panels_in(p.columns);
  if (product.rows == 1) {
    const Row x = prepare_row<F>(p, product.x, scratch);
    core::parallel_for(panels, p.depth * panel / 2, [&](Index begin, Index end, int) {
      // One stream of reads does not keep memory busy, and prefetching by hand slows it further.
      constexpr int streams = 3;
      const Index share = (end - begin) / streams;
      for (Index i = begin; i < begin + share; ++i)
        multiply_vector<F, streams>(product, x, i * panel, share * panel);
      for (Index i = begin + streams * share; i < end; ++i)
        multiply_vector<F, 1>(product, x, i * panel, 0);
      finish(0, begin * panel, HWY_MIN(end * panel, p.columns));
    });
    return;
  }
  // A task is one panel by one block of rows. Each thread joins its panels into wider blocks.
  const Index blocks = (product.rows + block_rows - 1) / block_rows;
  const Index height = (product.rows + blocks - 1) / blocks;
  core::parallel_for(
      blocks * panels, height * p.depth * panel / 8, [&](Index task, Index end, int) {
        while (task < end) {
          const Index row = task / panels * height, rows = HWY_MIN(height, product.rows - row);
          const Index count = std::min({end - task, panels - task % panels, block_columns / panel});
          const Index first = task % panels * panel,
                      last = HWY_MIN(first + count * panel, p.columns);
          multiply_block<F>(product, row, rows, first, last);
          for (Index r = 0; r < rows; ++r) finish(row + r, first, last);
          task += count;
        }
      });
}

template <class T>
T read(const void* data, Index index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

/// Word `index` of a column that has `count` elements of type `T`.
template <class T>
HWY_INLINE Word word_at(const WeightSource& source, Index column, Index index, Index count) {
  constexpr Index parts = 4 / sizeof(T);
  const Index at = column * source.column_stride + index * parts * source.depth_stride;
  if (source.depth_stride == 1 && (index + 1) * parts <= count)
    return read<Word>(static_cast<const char*>(source.data) + at * sizeof(T), 0);
  Word word = 0;
  for (Index i = 0; i < parts && index * parts + i < count; ++i)
    word |= Word{read<T>(source.data, at + i * source.depth_stride)} << (i * 8 * sizeof(T));
  return word;
}

template <class T>
void pack_panel(const Packing& p, const WeightSource& source, Index first, Word* out) {
  const Index columns = HWY_MIN(panel, p.columns - first), step = per_word(p.format);
  const Index elements = p.format == Format::int4 ? (p.depth + 1) / 2 : p.depth;
  if (columns < panel) std::fill_n(out, word_rows(p, p.depth) * panel, 0);
  for (Index k = 0, index = 0; k < (p.depth + 7) / 8 * 8; k += step, ++index, out += panel) {
    if (is_coded(p.format) && k % p.group == 0) {
      for (Index c = 0; c < columns; ++c)
        out[c] = read<Word>(
            static_cast<const char*>(source.headers) + (first + c) * source.column_stride,
            k / p.group);
      out += panel;
    }
    for (Index c = 0; c < columns; ++c) out[c] = word_at<T>(source, first + c, index, elements);
  }
}
}  // namespace

Index packed_bytes(const Packing& p) {
  return panels_in(p.columns) * panel * word_rows(p, p.depth) * 4;
}

void pack(const Packing& p, const WeightSource& source, void* packed) {
  const auto each = p.format == Format::f32    ? pack_panel<Word>
                    : p.format == Format::bf16 ? pack_panel<std::uint16_t>
                                               : pack_panel<std::uint8_t>;
  core::parallel_for(panels_in(p.columns), p.depth * panel, [&](Index begin, Index end, int) {
    for (Index first = begin * panel; first < end * panel; first += panel)
      each(p, source, first, static_cast<Word*>(packed) + first * word_rows(p, p.depth));
  });
}

void multiply(const Product& product, float* scratch) {
  constexpr void (*forms[])(const Product&, float*) = {
      multiply_as<Format::f32>, multiply_as<Format::bf16>, multiply_as<Format::int8>,
      multiply_as<Format::int4>};
  forms[static_cast<int>(product.packing.format)](product, scratch);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(packed_bytes);
HWY_EXPORT(pack);
HWY_EXPORT(multiply);

Index packed_bytes(const Packing& packing) { return HWY_DYNAMIC_DISPATCH(packed_bytes)(packing); }
Index product_scratch(const Packing& packing) { return packing.depth + packing.depth / 8 + 16; }

void pack(const Packing& packing, const WeightSource& source, void* packed) {
  HWY_DYNAMIC_DISPATCH(pack)(packing, source, packed);
}

void multiply(const Product& product, float* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply)(product, scratch);
}
}  // namespace onednnl::native::simd
#endif
