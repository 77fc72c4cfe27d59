// Products with f32, bf16 or f16 weights that were packed once, for any number of rows.
//
// A panel is a run of rows of 32-bit words, one word for each of its columns. A word holds one f32,
// or two bf16 values of consecutive depth. With f16, a row of words is two rows of values.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
#include "devices/cpu/native/simd/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/packed.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// So much of a block of rows stays in the second-level cache while the panels pass.
constexpr Index max_depth = 1024;
/// What is copied first, columns of x or a panel of 16 bits, is cut finer.
constexpr Index copied_depth = 256;
constexpr Index copied_size = copied_depth * column_gap;

constexpr int per_word(Index bits) { return bits == 32 ? 1 : 2; }

/// The rows of words that the first `depth` values of a column take.
Index word_rows(const Packing& p, Index depth) {
  return (depth + per_word(p.bits) - 1) / per_word(p.bits);
}

using Bf16 = hwy::bfloat16_t;
using F16 = hwy::float16_t;
constexpr hn::Rebind<F16, Tag> f16_tag;

/// A vector of the first or the second of the weights that a row of words holds for each column.
template <class T>
HWY_INLINE Vec weights_in(const Word* row, Index column, int which) {
  if constexpr (std::is_same_v<T, F16>)
    return hn::PromoteTo(
        tag, hn::Load(f16_tag, reinterpret_cast<const F16*>(row) + which * panel + column));
  const Words words = hn::Load(word_tag, row + column);
  return sizeof(T) == 4 ? hn::BitCast(tag, words) : which == 0 ? low_half(words) : high_half(words);
}

/// Writes rows of a panel of 16 bits as f32.
template <class T>
void expand(const Word* words, Index depth, float* out) {
  for (Index k = 0; k < depth; k += 2, words += panel, out += 2 * panel) {
    for (Index half = 0; half < panel; half += lanes) {
      hn::Store(weights_in<T>(words, half, 0), tag, out + half);
      hn::Store(weights_in<T>(words, half, 1), tag, out + panel + half);
    }
  }
}

/// The depth is cut into even parts of at most `longest`.
Index part_of_depth(const Packing& p, Index longest) {
  const Index cuts = (p.depth + longest - 1) / longest;
  return (p.depth + cuts * 4 - 1) / (cuts * 4) * 4;
}

/// One row by `Streams` panels that lie `gap` columns apart, straight from the words. It adds in
/// the order of `multiply_block`, so that a row's result does not depend on the other rows.
template <class T, int Streams>
void multiply_vector(const Product& product, Index first, Index gap) {
  constexpr int vectors = 2 * Streams;
  const Packing& p = product.packing;
  const Index apart = gap * word_rows(p, p.depth);
  const Word* words = static_cast<const Word*>(product.weights) + first * word_rows(p, p.depth);
  const auto column_of = [&](Index v) { return first + v / 2 * gap + v % 2 * lanes; };
  const Index step = part_of_depth(p, sizeof(T) == 4 ? max_depth : copied_depth);
  alignas(64) float totals[vectors][lanes];
  for (Index v = 0; v < vectors; ++v) hn::Store(bias_at(product, column_of(v)), tag, totals[v]);
  for (Index k = 0; k < p.depth;) {
    Vec sums[vectors];
#pragma GCC unroll 8
    for (Vec& sum : sums) sum = splat(0);
    for (const Index end = HWY_MIN(k + step, p.depth); k < end;
         k += per_word(8 * sizeof(T)), words += panel) {
      const Vec x = splat(product.x[k]), next = splat(k + 1 < p.depth ? product.x[k + 1] : 0);
#pragma GCC unroll 8
      for (Index v = 0; v < vectors; ++v) {
        const Word* row = words + v / 2 * apart;
        sums[v] = hn::MulAdd(x, weights_in<T>(row, v % 2 * lanes, 0), sums[v]);
        if constexpr (sizeof(T) == 2)
          sums[v] = hn::MulAdd(next, weights_in<T>(row, v % 2 * lanes, 1), sums[v]);
      }
    }
#pragma GCC unroll 8
    for (Index v = 0; v < vectors; ++v)
      hn::Store(hn::Load(tag, totals[v]) + sums[v], tag, totals[v]);
  }
  for (Index v = 0; v < vectors; ++v) store_sum(product, hn::Load(tag, totals[v]), column_of(v));
}

bool is_copied(const Product& product) { return product.x_step != 1; }

/// The rows of x from `row` on, which `block` holds, by the panels from column `first` to `last`.
template <class T>
void multiply_block(const Product& product, const Matrix& block, Index row, Index rows, Index first,
                    Index last, float* scratch) {
  const Packing& p = product.packing;
  alignas(64) float expanded[sizeof(T) == 4 ? 1 : copied_depth * panel];
  const Index panel_rows = word_rows(p, p.depth);
  const auto words_at = [&](Index column, Index k) {
    return static_cast<const Word*>(product.weights) + column * panel_rows +
           word_rows(p, k) * panel;
  };
  const Index step =
      part_of_depth(p, sizeof(T) == 4 && !is_copied(product) ? max_depth : copied_depth);
  // With few rows, all of x stays in the cache, and the weights are best read in their order.
  const Index width = rows * p.depth <= 32768 && !is_copied(product) ? panel : last - first;
  for (Index left = first; left < last; left += width) {
    for (Index k = 0; k < p.depth; k += step) {
      const Index depth = HWY_MIN(step, p.depth - k);
      Matrix x = block.from(0, k);
      if (is_copied(product)) x = pack_transposed(x, rows, depth, scratch);
      for (Index column = left; column < HWY_MIN(left + width, last); column += panel) {
        const auto* b = reinterpret_cast<const float*>(words_at(column, k));
        if constexpr (sizeof(T) == 2) {
          expand<T>(words_at(column, k), depth, expanded);
          b = expanded;
        }
        PanelProduct tile = share_of(product, row, column, k, depth);
        tile.a = x.data;
        tile.a_stride = x.row_stride;
        tile.a_step = x.column_stride;
        tile.b = b;
        const bool same_depth = column + panel < HWY_MIN(left + width, last);
        const Index next_k = same_depth ? k : k + depth < p.depth ? k + depth : 0;
        const Index next_column = same_depth || next_k == 0 ? column + panel : left;
        tile.next = words_at(next_column < p.columns ? next_column : 0, next_k);
        tile.next_bytes = word_rows(p, HWY_MIN(step, p.depth - next_k)) * panel * 4;
        multiply_panel(tile, rows);
      }
    }
  }
}

template <class T>
void multiply_as(const Product& product, float* scratch) {
  if (product.rows == 1 && !is_copied(product))
    return each_stream<4>(product, [&](auto streams, Index first, Index gap) HWY_ATTR {
      multiply_vector<T, streams>(product, first, gap);
    });

  static_assert(block_rows == 72);
  if (product.prologue.call)
    return each_block(
        product, true, [&](Index row, Index rows, Index first, Index last, int thread) HWY_ATTR {
          const Index depth = product.packing.depth;
          float* x = scratch + thread * prologue_scratch(product.packing, product.rows);
          product.prologue.call(product.prologue, row * depth, (row + rows) * depth, x);
          multiply_block<T>(product, {x, depth, 1}, row, rows, first, last, nullptr);
        });
  each_block(product, is_copied(product),
             [&](Index row, Index rows, Index first, Index last, int thread) HWY_ATTR {
               multiply_block<T>(product,
                                 Matrix{product.x, product.x_stride, product.x_step}.from(row, 0),
                                 row, rows, first, last,
                                 is_copied(product) ? scratch + thread * copied_size : nullptr);
             });
}

template <class T>
void pack_panel(const Packing& p, const WeightSource& source, Index first, Word* out) {
  constexpr Index size = sizeof(T), parts = 4 / size;
  const Index columns = HWY_MIN(panel, p.columns - first);
  const auto* from = static_cast<const char*>(source.data) + first * source.column_stride * size;
  if (columns < panel || p.depth % parts != 0) std::fill_n(out, word_rows(p, p.depth) * panel, 0);
  if (source.depth_stride == 1 && (p.depth | source.column_stride) % parts == 0)
    return transpose(from, source.column_stride / parts, out, panel, columns, p.depth / parts);
  for (Index k = 0; k < p.depth; ++k)
    for (Index c = 0; c < columns; ++c)
      std::memcpy(reinterpret_cast<T*>(out + k / parts * panel + c) + k % parts,
                  from + (c * source.column_stride + k * source.depth_stride) * size, size);
}

/// Rows of f32 weights are read whole, and each is dealt out to the panels.
void deal_rows(const Packing& p, const WeightSource& source, Index begin, Index end, float* out) {
  for (Index top = begin; top < end; top += 8) {
    for (Index column = 0; column < p.columns; column += panel) {
      for (Index k = top; k < HWY_MIN(top + 8, end); ++k) {
        const char* from =
            static_cast<const char*>(source.data) + (k * source.depth_stride + column) * 4;
        float* to = out + column * p.depth + k * panel;
        if (column + panel <= p.columns) {
          std::memcpy(to, from, panel * 4);
        } else {
          std::fill_n(to, panel, 0.0F);
          std::memcpy(to, from, (p.columns - column) * 4);
        }
      }
    }
  }
}

/// From two f16 values of a column in each word, to two rows of values.
void split_words(Word* row, Index rows) {
  const hn::Repartition<std::uint16_t, Tag> halves;
  for (const Word* end = row + rows * panel; row < end; row += panel) {
    const auto left = hn::BitCast(halves, hn::Load(word_tag, row)),
               right = hn::BitCast(halves, hn::Load(word_tag, row + lanes));
    hn::Store(hn::BitCast(word_tag, hn::ConcatEven(halves, right, left)), word_tag, row);
    hn::Store(hn::BitCast(word_tag, hn::ConcatOdd(halves, right, left)), word_tag, row + lanes);
  }
}
}  // namespace

Index packed_bytes(const Packing& p) {
  return panels_in(p.columns) * panel * word_rows(p, p.depth) * 4;
}

void pack(const Packing& p, const WeightSource& source, void* packed) {
  if (p.bits == 32 && source.column_stride == 1 && !source.scale)
    return core::parallel_for(p.depth, p.columns, [&](Index begin, Index end, int) {
      deal_rows(p, source, begin, end, static_cast<float*>(packed));
    });
  const auto each = p.bits == 32 ? pack_panel<Word> : pack_panel<std::uint16_t>;
  core::parallel_for(panels_in(p.columns), p.depth * panel, [&](Index begin, Index end, int) {
    for (Index first = begin * panel; first < end * panel; first += panel) {
      Word* words = static_cast<Word*>(packed) + first * word_rows(p, p.depth);
      each(p, source, first, words);
      if (p.is_f16) split_words(words, word_rows(p, p.depth));
      if (source.scale)
        scale_panel(static_cast<float*>(packed) + first * p.depth, p.depth, source.scale + first,
                    p.columns - first);
    }
  });
}

Index product_scratch(const Packing& /*p*/, Index /*rows*/, Index threads) {
  return copied_size * threads;
}

void multiply(const Product& product, float* scratch) {
  if (product.packing.is_f16) return multiply_as<F16>(product, scratch);
  (product.packing.bits == 32 ? multiply_as<float> : multiply_as<Bf16>)(product, scratch);
}

void look_up(const Packing& p, const void* packed, Index column, float* out) {
  const Word* row =
      static_cast<const Word*>(packed) + column / panel * panel * word_rows(p, p.depth);
  const auto weights = p.bits == 32 ? weights_in<float>
                       : p.is_f16   ? weights_in<F16>
                                    : weights_in<Bf16>;
  alignas(64) float numbers[lanes];
  for (Index k = 0; k < p.depth; row += panel) {
    for (int which = 0; which < per_word(p.bits) && k < p.depth; ++which) {
      hn::Store(weights(row, column % panel / lanes * lanes, which), tag, numbers);
      out[k++] = numbers[column % lanes];
    }
  }
}

std::optional<Packing> exact_halves(const Packing& p, const float* packed) {
  bool as_bf16 = true, as_f16 = converts_f16;
  for (Index i = 0, count = packed_bytes(p) / 4; i < count && (as_bf16 || as_f16); i += lanes) {
    const Vec x = hn::Load(tag, packed + i);
    const auto equals = [&](Vec y) HWY_ATTR {
      return hn::AllTrue(word_tag, hn::BitCast(word_tag, x) == hn::BitCast(word_tag, y));
    };
    as_bf16 = as_bf16 && equals(high_half(hn::BitCast(word_tag, x)));
    as_f16 = as_f16 && equals(hn::PromoteTo(tag, hn::DemoteTo(f16_tag, x)));
  }
  if (!as_bf16 && !as_f16) return std::nullopt;
  return Packing{
      .bits = 16, .depth = p.depth, .columns = p.columns, .group = 0, .is_f16 = !as_bf16};
}

void pack_as_halves(const Packing& p, const float* packed, void* out) {
  auto* row = static_cast<Word*>(out);
  for (Index column = 0; column < p.columns; column += panel, packed += p.depth * panel) {
    for (Index k = 0; k < p.depth; k += 2, row += panel) {
      for (Index half = 0; half < panel; half += lanes) {
        const float* from = packed + k * panel + half;
        const Vec first = hn::Load(tag, from),
                  second = k + 1 < p.depth ? hn::Load(tag, from + panel) : splat(0);
        if (p.is_f16) {
          hn::Store(hn::DemoteTo(f16_tag, first), f16_tag, reinterpret_cast<F16*>(row) + half);
          hn::Store(hn::DemoteTo(f16_tag, second), f16_tag,
                    reinterpret_cast<F16*>(row) + panel + half);
        } else {
          hn::Store(hn::Or(hn::ShiftRight<16>(hn::BitCast(word_tag, first)),
                           hn::BitCast(word_tag, second)),
                    word_tag, row + half);
        }
      }
    }
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(packed_bytes);
HWY_EXPORT(pack);
HWY_EXPORT(product_scratch);
HWY_EXPORT(multiply);
HWY_EXPORT(look_up);
HWY_EXPORT(exact_halves);
HWY_EXPORT(pack_as_halves);

std::optional<Packing> exact_halves(const Packing& packing, const float* packed) {
  return HWY_DYNAMIC_DISPATCH(exact_halves)(packing, packed);
}

void pack_as_halves(const Packing& halves, const float* packed, void* out) {
  HWY_DYNAMIC_DISPATCH(pack_as_halves)(halves, packed, out);
}

PackedKernels float_kernels() {
  target_name();  // Until a first call has chosen the target, each pointer would ask the CPU anew.

  return {HWY_DYNAMIC_POINTER(packed_bytes), HWY_DYNAMIC_POINTER(pack),
          HWY_DYNAMIC_POINTER(product_scratch), HWY_DYNAMIC_POINTER(multiply),
          HWY_DYNAMIC_POINTER(look_up)};
}
}  // namespace onednnl::native::simd
#endif
