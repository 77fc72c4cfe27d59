// Products with codes that were packed once, for any number of rows.
//
// A row of x is rounded to integers of 16 or 8 bits, with a unit for each group. One instruction
// then does two products or four, and their sum over a span is exact. A row by itself meets the
// same sums in the same order as one among many, so its result does not depend on the others.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <atomic>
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
constexpr Index fetched_ahead = 640;
/// So many rows can meet the codes without expanding them first.
constexpr int most_few = 8;
/// The steps of a product that take 16 codes.
template <Form F>
constexpr int steps_of_16 = F == Form::pairs ? 8 : 4;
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

/// False if the row holds a NaN or an infinity, for which there is no code. Codes of 8 bits are
/// `Wide` too if they are to be multiplied in pairs.
template <bool Wide>
bool round_row(const Product& product, const Rounded& rounded, Index row) {
  using Code = std::conditional_t<Wide, std::int16_t, std::int8_t>;
  const Packing& p = product.packing;
  const bool bytes = product.rounding == Rounding::bytes, centred = is_centred(p.header);
  const hn::Rebind<Code, Tag> narrow;
  const Index span = rounded.span, padded = blocks_in(p.depth) * 32;
  const int log_span = __builtin_ctzll(span);
  const float* from = product.x + row * product.x_stride;
  const auto at = [&](Index k)
                      HWY_ATTR { return k < p.depth ? load(from + k, p.depth - k) : splat(0); };
  Vec check = splat(0);
  for (Index start = 0; start < padded; start += p.group) {
    const Index end = HWY_MIN(start + p.group, padded);
    float* to = rounded.at(row, start);
    Vec top = splat(0x1p-100F);
    for (Index k = start; k < end; k += lanes) {
      top = hn::Max(top, hn::Abs(at(k)));
      check = hn::MulAdd(at(k), splat(0), check);
    }
    top = hn::MaxOfLanes(tag, top);
    const Vec unit =
        bytes ? top * splat(1.0F / 127) : hn::And(top, splat(infinity)) * splat(0x1p-14F);
    const Vec factor = bytes ? splat(127) / top : splat(1) / unit;
    for (Index first = start; first < end; first += span) {
      Integers sum = hn::Zero(IntegerTag{});
      for (Index k = first; k < HWY_MIN(first + span, end); k += lanes) {
        Integers codes = nearest_within_range(at(k) * factor);
        if constexpr (Wide)  // A quad's even codes make one pair, and its odd ones the next.
          codes =
              hn::Per4LaneBlockShuffle<3, 1, 2, 0>(hn::Min(codes, hn::Set(IntegerTag{}, 32767)));
        sum = sum + codes;
        hn::StoreU(hn::DemoteTo(narrow, codes), narrow,
                   reinterpret_cast<Code*>(to + integers_at) + k % stretch_depth);
      }
      const Index place = first % stretch_depth >> log_span;
      sum = hn::SumOfLanes(IntegerTag{}, sum);
      to[place] = hn::GetLane(unit);
      to[sums_at + place] = hn::GetLane(
          centred ? hn::BitCast(tag, hn::Neg(hn::ShiftLeftSame(sum, static_cast<int>(p.bits - 1))))
                  : hn::ConvertTo(tag, sum) * unit);
    }
  }
  return hn::AllFalse(tag, hn::IsNaN(check));
}

/// What one step multiplies: a pair of codes or a quad.
template <int Bits, Form F>
HWY_INLINE Pairs step_at(const Word* block, int step) {
  return hn::BitCast(HalfTag{}, F == Form::pairs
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
      __builtin_prefetch(words + i + 2 * fetched_ahead);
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
      for (Index i = 0; i < Bits * panel; i += 16)
        __builtin_prefetch(words + i + 2 * fetched_ahead);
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
  if constexpr (Bits == 8 && F != Form::pairs) return block;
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

/// An expanded stretch of a panel.
struct Expanded {
  const Word* steps;
  const Grids* grids;
  Index depth, span;  ///< Multiples of 16.
  int log_group;
  /// Memory to fetch meanwhile: so many words for each 16 of the depth.
  const Word* next;
  Index fetched;
};

/// Adds some rounded rows times a stretch to `totals` [Rows, panel].
template <int Rows, Form F, bool Centred>
HWY_NOINLINE void multiply_tile(const float* rows, Expanded& stretch, float* totals) {
  constexpr Index gap = rounded_gap<F>;
  // With 32 registers, there is room for the totals beside the sums.
  constexpr bool holds_totals = lanes > 8;
  Vec held[holds_totals ? 2 * Rows : 1];
#pragma GCC unroll 12
  for (Index v = 0; holds_totals && v < 2L * Rows; ++v) held[v] = hn::Load(tag, totals + v * lanes);
  const Word *b = stretch.steps, *next = stretch.next;
  const float *x = rows + integers_at, *factors = rows;
  const Index depth = stretch.depth, span = stretch.span, fetched = stretch.fetched;
  for (Index done = 0; done < depth; ++factors) {
    const float* grid = stretch.grids->rows[done >> stretch.log_group][0];
    SpanSum<F, Centred> sums[2 * Rows];
#pragma GCC unroll 12
    for (Index v = 0; v < 2L * Rows; ++v) sums[v].start(factors + v / 2 * gap);
    const Index end = HWY_MIN(done + span, depth);
    do {
      for (const Word* last = next + fetched; next < last; next += 16)
        __builtin_prefetch(next, 0, 2);
#pragma GCC unroll 8
      for (int step = 0; step < steps_of_16<F>; ++step, ++x, b += panel) {
        const Pairs left = hn::BitCast(HalfTag{}, hn::Load(word_tag, b)),
                    right = hn::BitCast(HalfTag{}, hn::Load(word_tag, b + lanes));
#pragma GCC unroll 6
        for (Index r = 0; r < Rows; ++r) {
          const Pairs own = repeated(x[r * gap]);
          sums[2 * r].add(left, own);
          sums[2 * r + 1].add(right, own);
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
  Index gap;
  bool (*round)(const Product&, const Rounded&, Index);
  void (*vectors[2])(const Product&, const Rounded&, Index, Index);  ///< By their streams.
  const Word* (*expand)(const Word*, Index, Word*);
  void (*tiles[tile_rows])(const float*, Expanded&, float*);
  void (*few[2])(const Product&, const Rounded&, Index, float*);  ///< For 4 and 8 rows, or null.
};

/// Only 32 registers hold its sums, and only quads leave it time to unpack.
template <int Bits, Form F, bool Centred, int Rows>
constexpr auto few_if_fast() -> void (*)(const Product&, const Rounded&, Index, float*) {
  if constexpr (lanes > 8 && F == Form::fours) return multiply_few<Bits, F, Centred, Rows>;
  return nullptr;
}

template <int Bits, Form F, bool Centred>
constexpr CodeKernels code_kernels{
    rounded_gap<F>,
    round_row<F == Form::pairs>,
    {multiply_vector<Bits, F, Centred, 1>, multiply_vector<Bits, F, Centred, 2>},
    expand<Bits, F>,
    {multiply_tile<1, F, Centred>, multiply_tile<2, F, Centred>, multiply_tile<3, F, Centred>,
     multiply_tile<4, F, Centred>, multiply_tile<5, F, Centred>, multiply_tile<6, F, Centred>},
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

/// Adds some rows by the panel at `column` to `totals`.
void multiply_tiles(const Product& product, const CodeKernels& kernels, const Rounded& rounded,
                    Index row, Index rows, Index column, float* totals) {
  const Packing& p = product.packing;
  alignas(64) Word buffer[stretch_depth / 2 * panel];
  const Index tiles = (rows + tile_rows - 1) / tile_rows, least = rows / tiles;
  const Index whole = stretch_words(p, stretch_depth), turns = tiles * most_groups;
  const Word* words = static_cast<const Word*>(product.weights) + column / panel * panel_words(p);
  Grids grids;
  for (Index k = 0; k < p.depth; k += stretch_depth) {
    const Index depth = HWY_MIN(stretch_depth, p.depth - k), blocks = blocks_in(depth);
    const Word* block = grids.read(p, words, depth);
    Expanded stretch{kernels.expand(block, blocks, buffer),
                     &grids,
                     blocks * 32,
                     rounded.span,
                     __builtin_ctzll(p.group),
                     words + whole,
                     (whole + turns - 1) / turns};
    words = block + blocks * p.bits * panel;
    for (Index tile = 0, top = 0; tile < tiles; ++tile) {
      const Index height = least + (tile < rows - least * tiles ? 1 : 0);
      kernels.tiles[height - 1](rounded.at(row + top, k), stretch, totals + top * panel);
      top += height;
    }
  }
}

/// Some rows by the panel at `column`.
void multiply_rows(const Product& product, const CodeKernels& kernels, const Rounded& rounded,
                   Index row, Index rows, Index column) {
  alignas(64) float totals[block_rows * panel];
  const Vec left = bias_at(product, column), right = bias_at(product, column + lanes);
  for (Index v = 0; rows <= most_few && v < 2 * rows; ++v)
    __builtin_prefetch(product.out + (row + v / 2) * product.out_stride + column + v % 2 * lanes,
                       1);
  for (Index r = 0; r < HWY_MAX(rows, most_few); ++r) {
    hn::Store(left, tag, totals + r * panel);
    hn::Store(right, tag, totals + r * panel + lanes);
  }
  if (product.rows <= most_few && kernels.few[0] &&
      rounded.span >= (product.packing.bits == 6 ? 16 : 32))
    kernels.few[rows > 4 ? 1 : 0](product, rounded, column, totals);
  else
    multiply_tiles(product, kernels, rounded, row, rows, column, totals);
  for (Index v = 0; v < 2 * rows; ++v)
    store_sum(product, hn::Load(tag, totals + v * lanes), column + v % 2 * lanes, row + v / 2);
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
  const bool in_bytes = product.rounding == Rounding::bytes && multiplies_fours;
  const bool is_small = in_bytes && !has_vnni() && p.bits <= 5;
  const CodeKernels& kernels = is_small ? kernels_for<if_compiled(Form::small_fours)>(p)
                               : in_bytes && has_vnni() ? kernels_for<if_compiled(Form::fours)>(p)
                                                        : kernels_for<Form::pairs>(p);
  const Rounded rounded{scratch, product.rows, kernels.gap,
                        is_small ? HWY_MIN(p.group, p.bits == 4 ? 32 : 16) : p.group};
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
