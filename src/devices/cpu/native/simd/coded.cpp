// Products with codes that were packed once, for any number of rows.
//
// A row of x is rounded to integers of 16 or 8 bits, with a unit for each group. One instruction
// then does two products or four, and their sum over a span is exact. A row by itself meets the
// same sums in the same order as one among many, so its result does not depend on the others.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/coded.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/coded-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// A rounded stretch of a row has each span's unit, then its sum, and then the integers. For
/// centred codes the sum is what the middle code takes away, as an integer.
constexpr Index sums_at = most_groups, integers_at = 2 * most_groups;
/// In words: one row waits for memory, whose lines it asks for so early.
constexpr Index fetched_ahead = 1024;
/// So many rows can meet the codes without expanding them first.
constexpr int most_few = 8;
/// The steps of a product that take 16 codes.
template <Form F>
constexpr int steps_of_16 = is_of_pairs(F) ? 8 : 4;
/// Between rows. It is an odd number of cache lines.
template <Form F>
constexpr Index rounded_gap = integers_at + 16 * steps_of_16<F> + 16;

/// x as [stretches, rows, gap].
struct Rounded {
  float* data;
  Index rows, gap;
  /// A group, or as much of one as sums without VNNI in 16 bits.
  Index span;

  float* at(Index row, Index k) const { return data + (k / stretch_depth * rows + row) * gap; }
};

/// Small eights sum four products in 16 bits: those of two neighbours in each of two quads. With
/// any codes of 8 bits that is exact if the four's numbers of one sign sum to 128 at most, and so
/// to 126 before they are rounded. This gives what has to become 127 for that.
[[maybe_unused]] HWY_INLINE Vec reach_of_fours(Vec x) {
  const auto sum_of_positives = [](Vec y) HWY_ATTR {
    y = hn::ZeroIfNegative(y);
    y = y + hn::Reverse2(tag, y);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    y = y + hn::SwapAdjacentBlocks(y);
#endif
    return y;
  };
  return hn::Max(sum_of_positives(x), sum_of_positives(hn::Neg(x))) * splat(127.0F / 126);
}

/// What the largest code of a group stands for. It is not finite if one of the numbers is not.
template <Form F>
HWY_INLINE float top_of_group(const float* x, Index count) {
  // As integers, magnitudes keep their order, and a NaN is the largest.
  Integers bits = hn::BitCast(IntegerTag{}, splat(0x1p-100F));
  for (Index k = 0; k < count; k += lanes) {
    bits = hn::Max(bits, hn::BitCast(IntegerTag{}, hn::Abs(hn::LoadU(tag, x + k))));
    if constexpr (F == Form::small_eights)
      bits = hn::Max(bits, hn::BitCast(IntegerTag{}, reach_of_fours(hn::LoadU(tag, x + k))));
  }
  return std::bit_cast<float>(hn::ReduceMax(IntegerTag{}, bits));
}

/// Rounds a group of so many numbers, which starts at `place` in its stretch.
template <Form F>
HWY_INLINE void round_group(const float* x, Index count, const Packing& p, float unit, Vec factor,
                            Index span, Index place, float* stretch) {
  using Code = std::conditional_t<is_of_pairs(F), std::int16_t, std::int8_t>;
  const hn::Rebind<Code, Tag> narrow;
  Code* to = reinterpret_cast<Code*>(stretch + integers_at) + place;
  float* factors = stretch + (place >> __builtin_ctzll(span));
  for (Index first = 0; first < count; first += span, ++factors) {
    Integers sum = hn::Zero(IntegerTag{});
    for (Index k = first; k < HWY_MIN(first + span, count); k += lanes) {
      Integers codes = nearest_within_range(hn::LoadU(tag, x + k) * factor);
      if constexpr (is_of_pairs(
                        F))  // A quad's even codes make one pair, and its odd ones the next.
        codes = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(hn::Min(codes, hn::Set(IntegerTag{}, 32767)));
      sum = sum + codes;
      hn::StoreU(hn::DemoteTo(narrow, codes), narrow, to + k);
    }
    const std::int32_t total = hn::ReduceSum(IntegerTag{}, sum);
    factors[0] = unit;
    factors[sums_at] = is_centred(p.header)
                           ? std::bit_cast<float>(-static_cast<Word>(total) << (p.bits - 1))
                           : static_cast<float>(total) * unit;
  }
}

/// False if the row holds a NaN or an infinity, for which there is no code.
template <Form F>
bool round_row(const Product& product, const Rounded& rounded, Index row) {
  // Stores of bytes could alias anything that is not a local copy.
  const Packing p = product.packing;
  const Rounded to = rounded;
  const bool bytes = product.rounding != Rounding::halves;
  const float* from = product.x + row * product.x_stride;
  const Index padded = blocks_in(p.depth) * 32, whole = p.depth & -p.group;
  float last[stretch_depth];
  for (Index k = whole; k < padded; ++k) last[k - whole] = k < p.depth ? from[k] : 0;
  const auto numbers = [&](Index k) { return k < whole ? from + k : last + (k - whole); };
  // The tops of some groups come first, so that no group waits for its own.
  for (Index first = 0; first < padded; first += most_groups * p.group) {
    const Index end = HWY_MIN(first + most_groups * p.group, padded);
    float tops[most_groups];
    for (Index k = first, i = 0; k < end; k += p.group, ++i)
      tops[i] = top_of_group<F>(numbers(k), HWY_MIN(p.group, end - k));
    for (Index k = first, i = 0; k < end; k += p.group, ++i) {
      if (!std::isfinite(tops[i])) return false;
      const auto power = std::bit_cast<float>(std::bit_cast<Word>(tops[i]) & 0x7f800000U);
      const float unit = bytes ? tops[i] * (1.0F / 127) : power * 0x1p-14F;
      round_group<F>(numbers(k), HWY_MIN(p.group, end - k), p, unit,
                     splat(bytes ? 127 / tops[i] : 1 / unit), to.span, k & (stretch_depth - 1),
                     to.at(row, k));
    }
  }
  return true;
}

/// What one step multiplies: a pair of codes or a quad.
template <int Bits, Form F>
HWY_INLINE Pairs step_at(const Word* block, int step) {
  // The highest code of each half of a word needs no mask.
  if (constexpr int codes = 16 / Bits;
      is_of_pairs(F) && 16 % Bits == 0 && step % codes == codes - 1)
    return hn::BitCast(HalfTag{}, hn::ShiftRight<16 - Bits>(hn::BitCast(
                                      hn::RebindToUnsigned<HalfTag>{},
                                      hn::Load(word_tag, block + step / codes * panel))));
  return hn::BitCast(HalfTag{}, is_of_pairs(F)
                                    ? quad_at<Bits>(block, step / 2, step % 2 * 8, 0x00ff00ff)
                                    : quad_at<Bits>(block, step, 0, ~Word{0}));
}

HWY_INLINE Pairs repeated(float word) { return hn::BitCast(HalfTag{}, splat(word)); }

/// The sum of a span. `x` is the start of a rounded stretch, moved on by the number of the span.
template <Form F, bool Centred>
struct SpanSum {
  Integers sum;

  HWY_INLINE void start(const float* x) {
    sum = Centred && F != Form::small_fours ? hn::BitCast(IntegerTag{}, splat(x[sums_at]))
                                            : hn::Zero(IntegerTag{});
  }

  HWY_INLINE void add(Pairs codes, Pairs x) {
    if constexpr (F == Form::small_fours)
      sum = add_short_products(sum, codes, x);
    else
      sum = add_products<F>(sum, codes, x);
  }

  /// `grid` is that of the group, moved on to the column.
  HWY_INLINE Vec added_to(Vec total, const float* x, const float* grid) const {
    Integers whole = sum;
    if constexpr (F == Form::small_fours) {
      whole =
          hn::WidenMulPairwiseAdd(IntegerTag{}, hn::BitCast(HalfTag{}, sum), hn::Set(HalfTag{}, 1));
      if constexpr (Centred) whole = whole + hn::BitCast(IntegerTag{}, splat(x[sums_at]));
    }
    if constexpr (!Centred)
      total = hn::MulAdd(splat(x[sums_at]), hn::Load(tag, grid + panel), total);
    return hn::MulAdd(hn::ConvertTo(tag, whole), hn::Load(tag, grid) * splat(x[0]), total);
  }
};

/// One row by `Streams` panels that lie `gap` columns apart, straight from the words.
template <int Bits, Form F, bool Centred, int Streams>
void multiply_vector(const Product& product, const Rounded& rounded, Index first, Index gap) {
  constexpr int vectors = 2 * Streams, steps = steps_of_16<F>;
  const Packing p = product.packing;
  const Index apart = gap / panel * panel_words(p), span = rounded.span;
  const int log_group = __builtin_ctzll(p.group);
  const Word* words = static_cast<const Word*>(product.weights) + first / panel * panel_words(p);
  const auto column_of = [&](Index v) { return first + v / 2 * gap + v % 2 * lanes; };
  Vec totals[vectors];
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) totals[v] = bias_at(product, column_of(v));
  Grids grids[Streams];
  for (Index k = 0; k < p.depth; k += stretch_depth) {
    const Index depth = HWY_MIN(stretch_depth, p.depth - k), end = blocks_in(depth) * 32;
    for (int s = 0; s < Streams; ++s) grids[s].read(p, words + s * apart, depth);
    for (Index i = 0; i < header_words(p, depth); i += 16)
      for (int s = 0; s < Streams; ++s) __builtin_prefetch(words + s * apart + i + fetched_ahead);
    words += header_words(p, depth);
    const float *factors = rounded.at(0, k), *x = factors + integers_at;
    SpanSum<F, Centred> sums[vectors];
#pragma GCC unroll 4
    for (auto& sum : sums) sum.start(factors);
    for (Index done = 0; done < end; words += Bits * panel) {
#pragma GCC unroll 16
      for (Index i = 0; i < Bits * panel; i += 16)
        for (int s = 0; s < Streams; ++s) __builtin_prefetch(words + s * apart + i + fetched_ahead);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half, x += steps) {
#pragma GCC unroll 8
        for (int i = 0; i < steps; ++i)
#pragma GCC unroll 4
          for (Index v = 0; v < vectors; ++v)
            sums[v].add(step_at<Bits, F>(words + v / 2 * apart + v % 2 * lanes, half * steps + i),
                        repeated(x[i]));
        done += 16;
        if ((done & (span - 1)) != 0 && done < end) continue;
#pragma GCC unroll 4
        for (Index v = 0; v < vectors; ++v) {
          totals[v] = sums[v].added_to(
              totals[v], factors, grids[v / 2].rows[(done - 1) >> log_group][0] + v % 2 * lanes);
          sums[v].start(factors + 1);
        }
        ++factors;
      }
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) store_sum(product, totals[v], column_of(v));
}

/// Adds so many rows by the panel at `column` to `totals` [Rows, panel], straight from the words.
/// Rows past the last read whatever follows it, and their totals are not used.
template <int Bits, Form F, bool Centred, int Rows>
HWY_NOINLINE void multiply_few(const Product& product, const Rounded& rounded, Index column,
                               float* totals) {
  constexpr int steps = steps_of_16<F>;
  constexpr Index gap = rounded_gap<F>, span = Bits == 6 ? 16 : 32;
  const Packing p = product.packing;
  const int log_group = __builtin_ctzll(p.group);
  const Word* words = static_cast<const Word*>(product.weights) + column / panel * panel_words(p);
  Grids grids;
  for (Index k = 0; k < p.depth; k += stretch_depth) {
    const Index depth = HWY_MIN(stretch_depth, p.depth - k), end = blocks_in(depth) * 32;
    for (Index i = 0; i < header_words(p, depth); i += 16)
      __builtin_prefetch(words + i + fetched_ahead);
    words = grids.read(p, words, depth);
    const float *factors = rounded.at(0, k), *x = factors + integers_at;
    SpanSum<F, Centred> sums[2 * Rows];
    const auto start = [&]() HWY_ATTR {
#pragma GCC unroll 16
      for (Index v = 0; v < 2L * Rows; ++v) sums[v].start(factors + v / 2 * gap);
    };
    start();
    for (Index done = 0; done < end; words += Bits * panel) {
#pragma GCC unroll 16
      for (Index i = 0; i < Bits * panel; i += 16) __builtin_prefetch(words + i + fetched_ahead);
#pragma GCC unroll 2
      for (int first = 0; first < 2 * steps; first += span / 16 * steps) {
#pragma GCC unroll 8
        for (int step = first; step < first + span / 16 * steps; ++step, ++x) {
          const Pairs left = step_at<Bits, F>(words, step),
                      right = step_at<Bits, F>(words + lanes, step);
#pragma GCC unroll 8
          for (Index r = 0; r < Rows; ++r) {
            const Pairs own = repeated(x[r * gap]);
            sums[2 * r].add(left, own);
            sums[2 * r + 1].add(right, own);
          }
        }
        done += span;
        if ((done & (rounded.span - 1)) != 0 && done < end) continue;
        const float* grid = grids.rows[(done - 1) >> log_group][0];
#pragma GCC unroll 16
        for (Index v = 0; v < 2L * Rows; ++v)
          hn::Store(sums[v].added_to(hn::Load(tag, totals + v * lanes), factors + v / 2 * gap,
                                     grid + v % 2 * lanes),
                    tag, totals + v * lanes);
        ++factors;
        start();
      }
    }
  }
}

/// One row that is not rounded by the panel at `column`, whose codes are centred or shifted.
template <int Bits>
void multiply_plain_vector(const Product& product, Index column) {
  const Packing p = product.packing;
  const Word* words = static_cast<const Word*>(product.weights) + column / panel * panel_words(p);
  float last[32] = {};
  std::copy(product.x + p.depth / 32 * 32, product.x + p.depth, last);
  Vec totals[2] = {bias_at(product, column), bias_at(product, column + lanes)};
  const int log_group = __builtin_ctzll(p.group);
  Grids grids;
  for (Index k = 0; k < p.depth; k += 32, words += Bits * panel) {
    if (k % stretch_depth == 0)
      words = grids.read(p, words, HWY_MIN(stretch_depth, p.depth - k), true);
    const float* x = k + 32 <= p.depth ? product.x + k : last;
    for (Index i = 0; i < (Bits + 2) * panel; i += 16) __builtin_prefetch(words + i + 1024);
#pragma GCC unroll 2
    for (int start = 0; start < 32; start += 16) {
      const auto& grid = grids.rows[(k % stretch_depth + start) >> log_group];
#pragma GCC unroll 2
      for (Index v = 0; v < 2; ++v) {
        const Vec zero =
            is_centred(p.header) ? splat(1 << (Bits - 1)) : hn::Load(tag, grid[1] + v * lanes);
        Vec sums[2] = {splat(0), splat(0)};
#pragma GCC unroll 16
        for (int i = start; i < start + 16; ++i)
          sums[i % 2] =
              hn::MulAdd(code_at<Bits>(words + v * lanes, i) - zero, splat(x[i]), sums[i % 2]);
        totals[v] = hn::MulAdd(sums[0] + sums[1], hn::Load(tag, grid[0] + v * lanes), totals[v]);
      }
    }
  }
  store_sum(product, totals[0], column);
  store_sum(product, totals[1], column + lanes);
}

/// Gives a row of words for each step of a product. Quads of 8 bits are such rows already.
template <int Bits, Form F>
const Word* expand(const Word* block, Index blocks, Word* buffer) {
  if constexpr (Bits == 8 && !is_of_pairs(F)) return block;
  for (Word* out = buffer; blocks > 0; --blocks, block += Bits * panel) {
#pragma GCC unroll 16
    for (int step = 0; step < 2 * steps_of_16<F>; ++step, out += panel) {
      hn::Store(hn::BitCast(word_tag, step_at<Bits, F>(block, step)), word_tag, out);
      hn::Store(hn::BitCast(word_tag, step_at<Bits, F>(block + lanes, step)), word_tag,
                out + lanes);
    }
  }
  return buffer;
}

/// Codes that need no expanding are multiplied so many stretches at a time.
constexpr Index most_joined = 3;

/// Some expanded stretches of a panel.
struct Expanded {
  const Word* steps[most_joined];
  const Grids* grids;
  Index depth, span;  ///< Multiples of 16.
  Index rows_apart;   ///< From one stretch of a rounded row to the next.
  int log_group;
  /// Memory to fetch meanwhile: so many words for each 16 of the depth.
  const Word* next;
  Index fetched;
};

/// Adds some rounded rows times the stretches to `totals` [Rows, panel].
template <int Rows, Form F, bool Centred>
HWY_NOINLINE void multiply_tile(const float* rows, Expanded& stretch, float* totals) {
  constexpr Index gap = rounded_gap<F>;
  // With 32 registers, there is room for the totals beside the sums.
  constexpr bool holds_totals = lanes > 8;
  Vec held[holds_totals ? 2 * Rows : 1];
#pragma GCC unroll 12
  for (Index v = 0; holds_totals && v < 2L * Rows; ++v) held[v] = hn::Load(tag, totals + v * lanes);
  const Word *b = nullptr, *next = stretch.next;
  const float *x = nullptr, *factors = nullptr;
  const Index depth = stretch.depth, span = stretch.span, fetched = stretch.fetched;
  for (Index done = 0; done < depth; ++factors) {
    const Index which = done / stretch_depth, within = done & (stretch_depth - 1);
    if (within == 0) {
      b = stretch.steps[which];
      factors = rows + which * stretch.rows_apart;
      x = factors + integers_at;
    }
    const float* grid = stretch.grids[which].rows[within >> stretch.log_group][0];
    SpanSum<F, Centred> sums[2 * Rows];
#pragma GCC unroll 12
    for (Index v = 0; v < 2L * Rows; ++v) sums[v].start(factors + v / 2 * gap);
    const Index end = HWY_MIN(done + span, depth);
    do {
      for (const Word* last = next + fetched; next < last; next += 16)
        __builtin_prefetch(next, 0, 2);
      constexpr int joined = F == Form::small_eights ? 2 : 1;
#pragma GCC unroll 8
      for (int step = 0; step < steps_of_16<F>; step += joined, x += joined, b += joined * panel) {
        Pairs codes[2 * joined];
#pragma GCC unroll 4
        for (Index v = 0; v < 2L * joined; ++v)
          codes[v] = hn::BitCast(HalfTag{}, hn::Load(word_tag, b + v * lanes));
#pragma GCC unroll 6
        for (Index r = 0; r < Rows; ++r) {
          const Pairs own = repeated(x[r * gap]);
#pragma GCC unroll 2
          for (Index v = 0; v < 2; ++v) {
            Integers& sum = sums[2 * r + v].sum;
            if constexpr (joined == 2)
              sum = add_eights(sum, codes[v], own, codes[2 + v], repeated(x[r * gap + 1]));
            else
              sums[2 * r + v].add(codes[v], own);
          }
        }
      }
    } while ((done += 16) < end);
#pragma GCC unroll 12
    for (Index v = 0; v < 2L * Rows; ++v) {
      const Vec total = sums[v].added_to(holds_totals ? held[v] : hn::Load(tag, totals + v * lanes),
                                         factors + v / 2 * gap, grid + v % 2 * lanes);
      if constexpr (holds_totals)
        held[v] = total;
      else
        hn::Store(total, tag, totals + v * lanes);
    }
  }
  stretch.next = next;
#pragma GCC unroll 12
  for (Index v = 0; holds_totals && v < 2L * Rows; ++v) hn::Store(held[v], tag, totals + v * lanes);
}

/// The kernels for one number of bits, one form and one kind of header.
struct CodeKernels {
  Index gap, height, joined;
  bool (*round)(const Product&, const Rounded&, Index);
  void (*vectors[2])(const Product&, const Rounded&, Index, Index);  ///< By their streams.
  const Word* (*expand)(const Word*, Index, Word*);
  void (*tiles[tile_rows])(const float*, Expanded&, float*);
  void (*few[2])(const Product&, const Rounded&, Index, float*);  ///< For 4 and 8 rows, or null.
};

/// One row waits for memory, and so gains nothing from fused pairs.
constexpr Form unfused(Form form) { return is_of_pairs(form) ? Form::pairs : form; }

/// Only 32 registers hold its sums, and only quads leave it time to unpack.
template <int Bits, Form F, bool Centred, int Rows>
constexpr auto few_if_fast() -> void (*)(const Product&, const Rounded&, Index, float*) {
  if constexpr (lanes > 8 && F == Form::fours) return multiply_few<Bits, F, Centred, Rows>;
  return nullptr;
}

template <int Bits, Form F, bool Centred>
constexpr CodeKernels code_kernels{
    rounded_gap<F>,
    height_of(F),
    Bits == 8 && !is_of_pairs(F) ? most_joined : 1,
    round_row<unfused(F)>,
    {multiply_vector<Bits, unfused(F), Centred, 1>, multiply_vector<Bits, unfused(F), Centred, 2>},
    expand<Bits, unfused(F)>,
    {multiply_tile<1, F, Centred>, multiply_tile<2, F, Centred>, multiply_tile<3, F, Centred>,
     multiply_tile<4, F, Centred>, multiply_tile<std::min(5, height_of(F)), F, Centred>,
     multiply_tile<height_of(F), F, Centred>},
    {few_if_fast<Bits, F, Centred, 4>(), few_if_fast<Bits, F, Centred, most_few>()}};

template <Form F>
const CodeKernels& kernels_for(const Packing& p) {
  const bool centred = is_centred(p.header);
  if constexpr (F != Form::small_fours) {
    if (p.bits == 8) return centred ? code_kernels<8, F, true> : code_kernels<8, F, false>;
    if (p.bits == 6) return code_kernels<6, F, true>;
  }
  if (p.bits == 5) return centred ? code_kernels<5, F, true> : code_kernels<5, F, false>;
  return centred ? code_kernels<4, F, true> : code_kernels<4, F, false>;
}

Form form_for(const Packing& p, Rounding rounding) {
  const bool in_bytes = rounding != Rounding::halves && multiplies_fours;
  if (has_vnni()) return in_bytes ? Form::fours : Form::fused_pairs;
  if (in_bytes && p.bits <= 5) return Form::small_fours;
  return in_bytes && rounding == Rounding::small_bytes && p.bits == 8 ? Form::small_eights
                                                                      : Form::pairs;
}

const CodeKernels& kernels_in(Form form, const Packing& p) {
  constexpr Form eights = if_compiled(Form::small_eights);
  if (form == Form::small_eights)
    return is_centred(p.header) ? code_kernels<8, eights, true> : code_kernels<8, eights, false>;
  if (form == Form::small_fours) return kernels_for<if_compiled(Form::small_fours)>(p);
  if (form == Form::fours) return kernels_for<if_compiled(Form::fours)>(p);
  if (form == Form::fused_pairs) return kernels_for<if_compiled(Form::fused_pairs)>(p);
  return kernels_for<Form::pairs>(p);
}

/// Asks for the memory that `store_totals` will touch.
HWY_INLINE void fetch_results(const Product& product, Index row, Index rows, Index column) {
  const Epilogue& epilogue = product.epilogue;
  for (Index r = row; r < row + rows; ++r) {
    for (Index c = column; c < column + panel; c += 16) {
      __builtin_prefetch(product.out + r * product.out_stride + c, 1);
      if (epilogue.addend) __builtin_prefetch(epilogue.addend + r * epilogue.addend_stride + c);
    }
  }
}

HWY_INLINE void store_totals(const Product& product, const float* totals, Index row, Index rows,
                             Index column) {
  if (column + panel > product.packing.columns) {
    for (Index v = 0; v < 2 * rows; ++v)
      store_sum(product, hn::Load(tag, totals + v * lanes), column + v % 2 * lanes, row + v / 2);
    return;
  }
  const Epilogue epilogue = product.epilogue;
  const Index stride = product.out_stride;
  float* const out = product.out + column;
  for (Index r = row; r < row + rows; ++r, totals += panel) {
#pragma GCC unroll 2
    for (Index c = 0; c < panel; c += lanes) {
      Vec sum = hn::Load(tag, totals + c);
      if (epilogue.addend)
        sum = sum + hn::LoadU(tag, epilogue.addend + r * epilogue.addend_stride + column + c);
      hn::StoreU(epilogue.relu ? relu(sum) : sum, tag, out + r * stride + c);
    }
  }
}

HWY_INLINE void start_totals(const Product& product, Index rows, Index column, float* totals) {
  const Vec left = bias_at(product, column), right = bias_at(product, column + lanes);
  for (Index r = 0; r < rows; ++r) {
    hn::Store(left, tag, totals + r * panel);
    hn::Store(right, tag, totals + r * panel + lanes);
  }
}

/// As `multiply_rows`, a tile at a time.
void multiply_tiles(const Product& product, const CodeKernels& kernels, const Rounded& rounded,
                    Index row, Index rows, Index column, float* totals) {
  const Packing& p = product.packing;
  alignas(64) Word buffer[stretch_depth / 2 * panel];
  const Index tiles = (rows + kernels.height - 1) / kernels.height, least = rows / tiles;
  const Index whole = stretch_words(p, stretch_depth), turns = tiles * most_groups;
  const Word* words = static_cast<const Word*>(product.weights) + column / panel * panel_words(p);
  Grids grids[most_joined];
  for (Index k = 0, end = 0; k < p.depth; k = end) {
    end = HWY_MIN(k + kernels.joined * stretch_depth, p.depth);
    Expanded stretch{{},
                     grids,
                     blocks_in(end - k) * 32,
                     rounded.span,
                     rounded.rows * rounded.gap,
                     __builtin_ctzll(p.group),
                     nullptr,
                     (whole + turns - 1) / turns};
    for (Index i = 0, at = k; at < end; ++i, at += stretch_depth) {
      const Index depth = HWY_MIN(stretch_depth, end - at), blocks = blocks_in(depth);
      const Word* block = grids[i].read(p, words, depth);
      stretch.steps[i] = kernels.expand(block, blocks, buffer);
      stretch.next = words = block + blocks * p.bits * panel;
    }
    for (Index tile = 0, top = 0; tile < tiles; ++tile) {
      const Index height = least + (tile < rows - least * tiles ? 1 : 0);
      float* own = k == 0 && end == p.depth ? totals : totals + top * panel;
      if (k == 0) start_totals(product, height, column, own);
      if (end == p.depth) fetch_results(product, row + top, height, column);
      kernels.tiles[height - 1](rounded.at(row + top, k), stretch, own);
      if (end == p.depth) store_totals(product, own, row + top, height, column);
      top += height;
    }
  }
}

/// Some rows by the panel at `column`.
void multiply_rows(const Product& product, const CodeKernels& kernels, const Rounded& rounded,
                   Index row, Index rows, Index column) {
  alignas(64) float totals[block_rows * panel];
  if (product.rows > most_few || !kernels.few[0] ||
      rounded.span < (product.packing.bits == 6 ? 16 : 32))
    return multiply_tiles(product, kernels, rounded, row, rows, column, totals);
  start_totals(product, most_few, column, totals);
  fetch_results(product, row, rows, column);
  kernels.few[rows > 4 ? 1 : 0](product, rounded, column, totals);
  store_totals(product, totals, row, rows, column);
}

/// As `multiply_rows`, in f32.
void multiply_decoded(const Product& product, Index row, Index rows, Index column) {
  const Packing& p = product.packing;
  alignas(64) float decoded[stretch_depth * panel];
  const Word* words = static_cast<const Word*>(product.weights) + column / panel * panel_words(p);
  for (Index k = 0; k < p.depth; k += stretch_depth) {
    const Index depth = HWY_MIN(stretch_depth, p.depth - k);
    words = decode_stretch(p, words, depth, decoded);
    PanelProduct tiles = share_of(product, row, column, k, depth);
    tiles.b = decoded;
    tiles.next = words;
    tiles.next_bytes = stretch_words(p, stretch_depth) * 4;
    multiply_panel(tiles, rows);
  }
}

void multiply_unrounded(const Product& product) {
  const Packing& p = product.packing;
  if (product.rows == 1 && (p.header == Header::centred || p.header == Header::shifted))
    return each_stream<1>(product, [&](auto /*streams*/, Index first, Index /*gap*/) HWY_ATTR {
      (p.bits == 4 ? multiply_plain_vector<4> : multiply_plain_vector<8>)(product, first);
    });
  each_block(product, false,
             [&](Index row, Index rows, Index first, Index last, int /*thread*/) HWY_ATTR {
               for (Index column = first; column < last; column += panel)
                 multiply_decoded(product, row, rows, column);
             });
}
}  // namespace

Index coded_scratch(const Packing& p, Index rows, Index /*threads*/) {
  return ((p.depth + stretch_depth - 1) / stretch_depth * rows + most_few) *
         rounded_gap<Form::pairs>;
}

void multiply_codes(const Product& product, float* scratch) {
  if (product.rounding == Rounding::none) return multiply_unrounded(product);
  const Packing& p = product.packing;
  const Form form = form_for(p, product.rounding);
  const CodeKernels& kernels = kernels_in(form, p);
  const Rounded rounded{
      scratch, product.rows, kernels.gap,
      form == Form::small_fours ? HWY_MIN(p.group, p.bits == 4 ? 32 : 16) : p.group};
  std::atomic<bool> finite = true;
  core::parallel_for(product.rows, p.depth, [&](Index begin, Index end, int) {
    for (Index row = begin; row < end; ++row)
      if (!kernels.round(product, rounded, row)) finite = false;
  });
  if (!finite) return multiply_unrounded(product);
  if (product.rows == 1)
    return each_stream<2>(product, [&](auto streams, Index first, Index gap) HWY_ATTR {
      kernels.vectors[HWY_MIN(streams, 2) - 1](product, rounded, first, gap);
    });
  if (product.rows < most_few && product.rows != 4)
    std::fill_n(rounded.at(product.rows, p.depth - 1), 3 * rounded.gap, 0.0F);
  each_block(product, false,
             [&](Index row, Index rows, Index first, Index last, int /*thread*/) HWY_ATTR {
               // Another core may have rounded them.
               for (const float* x = rounded.data;
                    rows <= most_few && x < rounded.at(rows, p.depth - 1); x += 16)
                 __builtin_prefetch(x);
               for (Index column = first; column < last; column += panel)
                 multiply_rows(product, kernels, rounded, row, rows, column);
             });
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(coded_scratch);
HWY_EXPORT(multiply_codes);
HWY_EXPORT(has_vnni);

bool multiplies_bytes() { return HWY_DYNAMIC_DISPATCH(has_vnni)(); }

PackedKernels coded_kernels() {
  PackedKernels kernels = code_packers();
  kernels.scratch = HWY_DYNAMIC_POINTER(coded_scratch);
  kernels.multiply = HWY_DYNAMIC_POINTER(multiply_codes);
  return kernels;
}
}  // namespace onednnl::native::simd
#endif
