// Attention, a run of keys at a time, so that only a few scores are ever held.
//
// Many queries go in blocks through packed keys and values, and a few read them in place. Both ways
// add the same numbers in the same order, so a query's result does not depend on the other queries.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/attention.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/scores-inl.hpp"
#include "devices/cpu/native/simd/square-inl.hpp"
#include "devices/cpu/native/simd/strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// The keys or the values of one head, in any of their types.
struct HeadRows {
  KeyType type;
  const char* data;
  Index stride;  ///< In bytes.
  Index width;

  HeadRows(const AttentionProblem& p, const Heads<const void>& array, Index columns, Index batch,
           Index shared, Index first)
      : type(p.key_type), width(columns) {
    const Index row = p.rows ? p.rows[batch] : batch;
    stride = array.row_stride * size();
    data = static_cast<const char*>(array.data) + first * stride +
           (row * array.batch_stride + shared * array.head_stride) * size();
  }

  void fetch(Index rows) const {
    for (Index i = 0; i < HWY_MIN(rows * stride, 16384); i += 64)
      __builtin_prefetch(data + i, 0, 2);
  }

  void list(Index row, Index end, Lookahead& ahead) const {
    ahead.add(data + row * stride, end - row, stride, width * size());
  }
  Index size() const { return type == KeyType::f32 ? 4 : type == KeyType::s8 ? 1 : 2; }

  /// Calls `visit` with a function that loads a vector of a row, with zeros past its end.
  template <class Visit>
  HWY_INLINE void with_loader(const Visit& visit) const {
    const auto as = [&]<class T>(T /*element*/) HWY_ATTR {
      visit([rows = *this](Index row, Index column)
                HWY_ATTR { return rows.template loaded<T>(row, column); });
    };
    if (type == KeyType::f32) as(0.0F);
    if (type == KeyType::bf16) as(hwy::bfloat16_t{});
    if (type == KeyType::f16) as(hwy::float16_t{});
    if (type == KeyType::s8) as(std::int8_t{});
  }

 private:
  template <class T>
  HWY_INLINE Vec loaded(Index row, Index column) const {
    using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;
    const hn::Rebind<Bits, Tag> bits;
    const auto* from = reinterpret_cast<const Bits*>(data + row * stride);
    const Index left = width - column;
    const auto given = left >= lanes ? hn::LoadU(bits, from + column)
                                     : hn::LoadN(bits, from + column, HWY_MAX(left, 0));
    if constexpr (sizeof(T) == 4)
      return given;
    else if constexpr (sizeof(T) == 2)
      return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<T, Tag>{}, given));
    else
      return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>{}, given)) *
             splat(step_of(from[width]));
  }

  static HWY_INLINE float step_of(std::int8_t code) {
    static constexpr float quarters[] = {1, 1.18920712F, std::numbers::sqrt2_v<float>, 1.68179283F};
    const auto power = static_cast<std::uint32_t>(127 + (code >> 2)) << 23;
    return code == -128 ? NAN : hwy::BitCastScalar<float>(power) * quarters[code & 3];
  }
};

/// Writes `depth` columns, from `column` on, of the keys from `key` to `end` as rows that lie
/// `stride` apart. It takes whole vectors both ways, and repeats the last key.
void transpose_keys(const HeadRows& keys, Index key, Index end, Index column, Index depth,
                    float* to, Index stride) {
  keys.with_loader([=](const auto loaded) HWY_ATTR {
    for (Index j = key; j < end; j += lanes) {
      for (Index k = 0; k < depth; k += lanes) {
        Vec rows[lanes];
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) rows[i] = loaded(HWY_MIN(j + i, end - 1), column + k);
        store_transposed(rows, to + k * stride + j - key, stride);
      }
    }
  });
}

/// Writes `width` columns, from `column` on, of the values from `key` to `end`.
void widen_values(const HeadRows& values, Index key, Index end, Index column, Index width,
                  float* to) {
  values.with_loader([=](const auto loaded) HWY_ATTR {
    for (Index j = key; j < end; ++j)
      for (Index i = 0; i < width; i += lanes)
        hn::StoreU(loaded(j, column + i), tag, to + (j - key) * width + i);
  });
}

/// A few rows are multiplied by four vectors, of keys or of the values' columns, and by so much of
/// the depth at a time.
constexpr Index wide = Index{4} * lanes, piece = 64, most_rows = lanes > 8 ? 4 : 3;
constexpr Index wide_padded(Index count) { return (count + wide - 1) / wide * wide; }

struct WideProduct : StripProduct {
  bool resumes;      ///< The sums go on from what `c` holds.
  const char* next;  ///< Memory to fetch meanwhile: so many bytes for each step of the depth.
  Index fetched;
};

template <int Rows>
HWY_NOINLINE void multiply_wide_tile(const WideProduct& p, Index row) {
  Vec sums[Rows * 4];
  float* c = p.c + row * p.c_stride;
#pragma GCC unroll 16
  for (Index v = 0; v < Rows * 4L; ++v)
    sums[v] = p.resumes ? hn::LoadU(tag, c + v / 4 * p.c_stride + v % 4 * lanes) : splat(0);
  const Index fetched = row == 0 ? p.fetched : 0;
  for (Index k = 0; k < p.depth; ++k) {
    for (Index i = 0; i < fetched; i += 64) __builtin_prefetch(p.next + k * fetched + i, 0, 2);
#pragma GCC unroll 16
    for (Index v = 0; v < Rows * 4L; ++v)
      sums[v] = hn::MulAdd(splat(p.a[(row + v / 4) * p.a_stride + k]),
                           hn::LoadU(tag, p.b + k * p.b_stride + v % 4 * lanes), sums[v]);
  }
#pragma GCC unroll 16
  for (Index v = 0; v < Rows * 4L; ++v)
    hn::StoreU(sums[v], tag, c + v / 4 * p.c_stride + v % 4 * lanes);
}

void multiply_wide(const WideProduct& p, Index rows) {
  static constexpr void (*tiles[])(const WideProduct&, Index) = {
      multiply_wide_tile<1>, multiply_wide_tile<2>, multiply_wide_tile<3>,
      multiply_wide_tile<most_rows>};
  for (Index row = 0; row < rows; row += most_rows)
    tiles[HWY_MIN(most_rows, rows - row) - 1](p, row);
}

constexpr Index score_gap = key_run + wide + 16;

/// For a query of `heads` heads that share their keys: the weights of the run from key `first` on,
/// and the sums of its values by those, which lie `wide_padded` apart.
void attend_run(const AttentionProblem& p, const Query& query, Index heads, Index first,
                Weights* weights, float* sums) {
  const Keys seen = keys_seen(p, query.batch, query.index).in_run(first);
  const Index shared = query.head / (p.heads / p.key_heads);
  const HeadRows keys{p, p.k, p.depth, query.batch, shared, first},
      values{p, p.v, p.value_depth, query.batch, shared, first};
  const float* q = p.q.at(query.batch, query.head) + query.index * p.q.row_stride;
  alignas(64) float scores[query_rows * score_gap], tile[piece * wide];
  for (Index j = seen.begin / wide * wide; j < seen.end; j += wide) {
    const Index end = HWY_MIN(j + wide, seen.end);
    for (Index i = (end - j + lanes - 1) / lanes * lanes; i < wide; i += lanes)
      for (Index r = 0; r < piece; ++r) hn::Store(splat(0), tag, tile + r * wide + i);
    // The next keys are fetched meanwhile, and after the last the first values.
    const char* next =
        end < seen.end ? keys.data + end * keys.stride : values.data + seen.begin * values.stride;
    const Index fetched = HWY_MIN(wide * keys.stride / p.depth, 256);
    for (Index k = 0; k < p.depth; k += piece) {
      const Index depth = HWY_MIN(piece, p.depth - k);
      transpose_keys(keys, j, end, k, depth, tile, wide);
      multiply_wide({{q + k, p.q.head_stride, tile, wide, depth, scores + j, score_gap},
                     k > 0,
                     next + k * fetched,
                     fetched},
                    heads);
    }
  }
  for (Index r = 0; r < heads; ++r)
    weights[r] = weigh(p, {query.batch, query.head + r, query.index}, scores + r * score_gap, first,
                       seen, seen);
  for (Index j = seen.begin; j < seen.end; j += piece) {
    const Index end = HWY_MIN(j + piece, seen.end), fetched = HWY_MIN(values.stride, 1024);
    const char* next =
        end < seen.end ? values.data + end * values.stride : keys.data + end * keys.stride;
    for (Index i = 0; i < p.value_depth; i += wide) {
      WideProduct product{
          {scores + j, score_gap, tile, wide, end - j, sums + i, wide_padded(p.value_depth)},
          j > seen.begin,
          next,
          i == 0 ? fetched : 0};
      if (p.key_type == KeyType::f32 && i + wide <= p.value_depth) {
        product.b = reinterpret_cast<const float*>(values.data + j * values.stride) + i;
        product.b_stride = p.v.row_stride;
      } else {
        widen_values(values, j, end, i, wide, tile);
      }
      multiply_wide(product, heads);
    }
  }
}

/// Adds the sums of a run to those of the runs before it, in `out`. After the last, that is the
/// result.
HWY_INLINE void add_run(const AttentionProblem& p, Weights& all, const Weights& run,
                        const float* sums, float* out, bool is_first, bool is_last) {
  if (is_first) {
    all = run;
    return scale_row(sums, out, p.value_depth, is_last ? all.factor(p) : 1);
  }
  const float top = HWY_MAX(all.top, run.top), level = top == -infinity ? 0 : top;
  const Vec before = decay(splat(all.top - level)), own = decay(splat(run.top - level));
  all = {top, std::fma(all.sum, double{hn::GetLane(before)}, run.sum * hn::GetLane(own))};
  const Vec factor = splat(is_last ? all.factor(p) : 1);
  for (Index i = 0, left = p.value_depth; left > 0; i += lanes, left -= lanes)
    store(hn::MulAdd(load(out + i, left), before, load(sums + i, left) * own) * factor, out + i,
          left);
}

float* result_of(const AttentionProblem& p, const Query& query) {
  return p.out.at(query.batch, query.head) + query.index * p.out.row_stride;
}

/// With so few queries, packing the keys would cost more than it saves.
bool packs(const AttentionProblem& p) { return p.queries > 3; }
constexpr Index runs_in(Index keys) { return (keys + key_run - 1) / key_run; }
constexpr Index weight_floats = sizeof(Weights) / 4;
Index task_floats(const AttentionProblem& p) {
  return HWY_MIN(query_rows, p.heads / HWY_MAX(p.key_heads, 1)) * wide_padded(p.value_depth);
}

/// The runs of a head of keys are tasks of their own, so that threads get even shares.
void attend_few(const AttentionProblem& p, float* scratch) {
  const Index sharing = p.heads / p.key_heads, gap = wide_padded(p.value_depth),
              depth = p.value_depth;
  const Index queries = p.batches * p.queries * p.heads;
  Index runs = 0, keys = 0;
  for (Index batch = 0; batch < p.batches; ++batch) {
    for (Index index = 0; index < p.queries; ++index) {
      const Keys seen = keys_seen(p, batch, index);
      runs = HWY_MAX(runs, runs_in(seen.end) - seen.begin / key_run);
      keys = HWY_MAX(keys, seen.end - seen.begin);
    }
  }
  // Each thread has room for the padded sums of a task. Those of all runs are kept without padding.
  auto* weights = reinterpret_cast<Weights*>(scratch + core::available_threads() * task_floats(p));
  auto* sums = reinterpret_cast<float*>(weights + queries * runs);
  // Queries are numbered with their heads innermost.
  const auto query_at = [&](Index i) {
    return Query{i / p.heads / p.queries, i % p.heads, i / p.heads % p.queries};
  };
  // In a batch of short texts, each task would start by waiting for memory.
  const auto fetch = [&](Index task) HWY_ATTR {
    const Query query = query_at(task * sharing);
    const Keys seen = keys_seen(p, query.batch, query.index);
    const Index shared = query.head / sharing, count = HWY_MIN(seen.end - seen.begin, wide);
    HeadRows{p, p.k, p.depth, query.batch, shared, seen.begin}.fetch(count);
    HeadRows{p, p.v, p.value_depth, query.batch, shared, seen.begin}.fetch(count);
  };
  const auto run = [&](Index begin, Index end, int thread) HWY_ATTR {
    float* own = scratch + thread * task_floats(p);
    if (runs == 1) fetch(begin);
    for (Index task = begin; task < end; ++task) {
      if (runs == 1 && task + 1 < end) fetch(task + 1);
      for (Index head = 0; head < sharing; head += query_rows) {
        const Index i = task / runs * sharing + head, place = task % runs * queries + i;
        const Query query = query_at(i);
        const Keys seen = keys_seen(p, query.batch, query.index);
        const Index first = (seen.begin / key_run + task % runs) * key_run;
        if (first >= seen.end) continue;
        const Index heads = HWY_MIN(query_rows, sharing - head);
        attend_run(p, query, heads, first, weights + place, own);
        for (Index r = 0; r < heads; ++r)
          std::copy_n(own + r * gap, depth, sums + (place + r) * depth);
      }
    }
  };
  const Index cost = HWY_MIN(keys, key_run) * p.depth * (2 + sharing / 4);
  core::parallel_for(queries / sharing * runs, cost, run, runs > 1 ? 1 : 0);
  core::parallel_for(queries, runs * gap / 2, [&](Index begin, Index end, int) HWY_ATTR {
    for (Index i = begin; i < end; ++i) {
      const Query query = query_at(i);
      const Keys seen = keys_seen(p, query.batch, query.index);
      const Index count = runs_in(seen.end) - seen.begin / key_run;
      if (count == 0) std::fill_n(result_of(p, query), p.value_depth, p.if_no_key);
      Weights all;
      for (Index r = 0; r < count; ++r)
        add_run(p, all, weights[r * queries + i], sums + (r * queries + i) * depth,
                result_of(p, query), r == 0, r + 1 == count);
    }
  });
}

HWY_INLINE bool has_nan(const float* row, Index length) {
  for (Index i = 0; i < length; i += lanes)
    if (!hn::AllFalse(tag, hn::IsNaN(load(row + i, length - i)))) return true;
  return false;
}

/// Blocks are about even, and made of whole tiles.
Index block_rows(const AttentionProblem& p) {
  const Index blocks = (p.queries + query_rows - 1) / query_rows;
  return (p.queries + blocks * tile_rows - 1) / (blocks * tile_rows) * tile_rows;
}

/// A thread's memory for blocks of queries.
struct Packed {
  float *keys, *values;  ///< Of one run, as strips.
  float *scores, *sums;  ///< Of one block.
  Weights* weights;      ///< So far, of each query that shares a head of keys.
  Index depth, gap, run;
  Index rows;  ///< Of a block.

  Packed(const AttentionProblem& p, float* scratch)
      : depth(in_vectors(p.depth)),
        gap(wide_padded(p.value_depth)),
        run(longest_run(p)),
        rows(block_rows(p)) {
    keys = scratch;
    values = keys + run * depth;
    scores = values + run * gap;
    sums = scores + query_rows * score_gap;
    weights = reinterpret_cast<Weights*>(sums + query_rows * gap);
  }

  static Index longest_run(const AttentionProblem& p) {
    return HWY_MIN(key_run, wide_padded(p.keys));
  }

  static Index floats(const AttentionProblem& p) {
    return wide_padded(longest_run(p) * (padded(p.depth) + wide_padded(p.value_depth)) +
                       query_rows * (score_gap + wide_padded(p.value_depth)) +
                       p.heads / p.key_heads * p.queries * weight_floats);
  }
};

/// What `Weights` has, for a block of queries and one run of keys.
struct BlockWeights {
  static constexpr Index most = in_vectors(query_rows);
  alignas(64) float tops[most], sums[most];
};

/// As `weigh` for each row. No row waits for its own maximum or sum: those are folded together.
HWY_NOINLINE void weigh_block(const AttentionProblem& p, const ScoreRows rows, Keys read,
                              BlockWeights& weights) {
  alignas(64) float vectors[BlockWeights::most * lanes];
  for (Index r = rows.count; r < in_vectors(rows.count); ++r)
    hn::Store(splat(0), tag, vectors + r * lanes);
  score_rows(p, rows, vectors);
  for (Index r = 0; r < rows.count; r += lanes)
    hn::Store(fold_vectors<false>(vectors + r * lanes), tag, weights.tops + r);
  for (Index r = 0; r < rows.count; ++r) {
    float* row = rows.data + r * score_gap;
    const Keys seen = rows.seen[r];
    hn::Store(weigh_scores(row, weights.tops[r], seen.begin & -Index{lanes}, seen.end), tag,
              vectors + r * lanes);
    if (seen != read) clear_unseen(row, seen, read);
  }
  for (Index r = 0; r < rows.count; r += lanes)
    hn::Store(fold_vectors<true>(vectors + r * lanes), tag, weights.sums + r);
}

/// The block that starts at `query`, and the run from key `first` on.
HWY_NOINLINE void attend_block(const AttentionProblem& p, const Query& query, Index first,
                               const Packed& packed, Lookahead& ahead) {
  const Index rows = HWY_MIN(packed.rows, p.queries - query.index);
  const auto seen_by = [&](Index r) { return keys_seen(p, query.batch, query.index + r); };
  const Keys all{seen_by(0).begin, seen_by(rows - 1).end}, read = all.in_run(first);
  if (read.is_empty()) return;
  const bool are_alike = seen_by(0) == seen_by(rows - 1);
  Keys seen[query_rows];
  for (Index r = 0; r < rows; ++r) seen[r] = are_alike ? read : seen_by(r).in_run(first);
  const float* q = p.q.at(query.batch, query.head) + query.index * p.q.row_stride;
  for (Index j = read.begin / strip * strip; j < read.end; j += strip)
    multiply_strip({q, p.q.row_stride, packed.keys + j * packed.depth, strip, p.depth,
                    packed.scores + j, score_gap},
                   rows, read.end - j, ahead);
  BlockWeights weights;
  weigh_block(p, {query, rows, first, packed.scores, score_gap, seen}, read, weights);

  // With one run, the product can give the result.
  const bool ends =
      are_alike && all.end - all.begin == read.end - read.begin && p.value_depth % lanes == 0;
  for (Index r = 0; ends && r < rows; r += lanes) {
    const Vec sum = hn::Load(tag, weights.sums + r);
    hn::Store(hn::IfThenElse(sum == splat(0), splat(p.if_no_key), splat(1) / sum), tag,
              weights.sums + r);
  }
  float* out = result_of(p, query);
  for (Index i = 0; i < p.value_depth; i += strip) {
    const Index width = HWY_MIN(strip, in_vectors(p.value_depth - i));
    multiply_strip(
        {packed.scores + read.begin, score_gap, packed.values + i * packed.run + read.begin * width,
         width, read.end - read.begin, (ends ? out : packed.sums) + i,
         ends ? p.out.row_stride : packed.gap, ends ? weights.sums : nullptr},
        rows, width, ahead);
  }
  if (ends) return;
  Weights* before = packed.weights + query.head % (p.heads / p.key_heads) * p.queries + query.index;
  for (Index r = 0; r < rows; ++r, out += p.out.row_stride) {
    if (seen[r].is_empty()) continue;
    float* sums = packed.sums + r * packed.gap;
    Weights own{weights.tops[r], weights.sums[r]};
    // The block gave another query's values the weight 0, which is NaN if they are not finite.
    if (seen[r] != read && has_nan(sums, p.value_depth))
      attend_run(p, {query.batch, query.head, query.index + r}, 1, first, &own, sums);
    const Keys whole = are_alike ? all : seen_by(r);
    add_run(p, before[r], own, sums, out, whole.begin >= first, whole.end <= first + key_run);
  }
}

/// A task is a block of one head.
Query block_of(const AttentionProblem& p, Index task, Index blocks, Index rows) {
  // Under a causal mask early and late blocks alternate, so that threads get even shares.
  const Index turn = task % blocks;
  const Index block = !p.causal ? turn : turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
  return {task / blocks / p.heads, task / blocks % p.heads, block * rows};
}

/// The keys and the values of a query's head, in the run from key `first` on.
struct KeyRun {
  Index first;
  Keys seen;  ///< By any query.
  HeadRows keys, values;

  KeyRun(const AttentionProblem& p, const Query& query, Index key)
      : first(key),
        seen(seen_by_all(p, query.batch).in_run(first)),
        keys(p, p.k, p.depth, query.batch, query.head / (p.heads / p.key_heads), first),
        values(p, p.v, p.value_depth, query.batch, query.head / (p.heads / p.key_heads), first) {}

  static Keys seen_by_all(const AttentionProblem& p, Index batch) {
    return {keys_seen(p, batch, 0).begin, keys_seen(p, batch, p.queries - 1).end};
  }

  void pack(const Packed& packed) const {
    for (Index j = seen.begin / strip * strip; j < seen.end; j += strip)
      transpose_keys(keys, j, HWY_MIN(j + strip, seen.end), 0, keys.width,
                     packed.keys + j * packed.depth, strip);
    for (Index i = 0; i < values.width; i += strip) {
      const Index width = HWY_MIN(strip, in_vectors(values.width - i));
      widen_values(values, seen.begin, seen.end, i, width,
                   packed.values + i * packed.run + seen.begin * width);
    }
  }

  /// One of so many parts.
  void list(Index part, Index parts, Lookahead& ahead) const {
    const Index count = seen.end - seen.begin;
    for (const HeadRows* rows : {&keys, &values})
      rows->list(seen.begin + count * part / parts, seen.begin + count * (part + 1) / parts, ahead);
  }
};

/// These tasks share their keys.
void attend_blocks(const AttentionProblem& p, Index begin, Index end, Index blocks,
                   const Packed& packed) {
  const Query start = block_of(p, begin, blocks, packed.rows);
  const Keys all = KeyRun::seen_by_all(p, start.batch);
  for (Index task = begin; keys_seen(p, start.batch, 0).is_empty() && task < end; ++task) {
    Query query = block_of(p, task, blocks, packed.rows);
    for (const Index last = HWY_MIN(query.index + packed.rows, p.queries);
         query.index < last && keys_seen(p, query.batch, query.index).is_empty(); ++query.index)
      std::fill_n(result_of(p, query), p.value_depth, p.if_no_key);
  }
  Lookahead ahead;
  for (Index first = all.begin / key_run * key_run; first < all.end; first += key_run) {
    KeyRun{p, start, first}.pack(packed);
    // The last blocks fetch the next run, or else the first of the next head.
    const bool goes_on = first + key_run < all.end;
    const bool ends = !goes_on && end == p.batches * p.heads * blocks;
    const Query later = goes_on || ends ? start : block_of(p, end, blocks, packed.rows);
    const KeyRun coming{
        p, later,
        goes_on ? first + key_run : keys_seen(p, later.batch, 0).begin / key_run * key_run};
    const Index parts = std::clamp<Index>(end - begin - 1, 1, 8);
    Query query = start;
    for (Index task = begin; task < end; ++task) {
      const Query next = task + 1 < end ? block_of(p, task + 1, blocks, packed.rows) : later;
      const Index rows = HWY_MIN(packed.rows, p.queries - next.index);
      ahead.add(p.q.at(next.batch, next.head) + next.index * p.q.row_stride, rows,
                p.q.row_stride * 4, p.depth * 4);
      ahead.add(result_of(p, next), rows, p.out.row_stride * 4, p.value_depth * 4);
      if (p.mask.data && p.mask.row_stride > 0) {
        const Index key = task + 1 < end ? first : coming.first;
        ahead.add(
            p.mask.at<const float>(next.batch, next.head) + next.index * p.mask.row_stride + key,
            rows, p.mask.row_stride * 4, HWY_MIN(p.keys - key, key_run) * 4);
      }
      if (const Index part = task - HWY_MAX(end - 1 - parts, begin);
          !ends && part >= 0 && part < parts)
        coming.list(part, parts, ahead);
      attend_block(p, query, first, packed, ahead);
      ahead.finish();
      query = next;
    }
  }
}
}  // namespace

Index attention_scratch(const AttentionProblem& p, Index threads) {
  if (packs(p)) return Packed::floats(p) * threads;
  return threads * task_floats(p) +
         p.batches * p.queries * p.heads * runs_in(p.keys) * (p.value_depth + weight_floats);
}

void attend(const AttentionProblem& p, float* scratch) {
  if (!packs(p)) return attend_few(p, scratch);
  const Index blocks = (p.queries + query_rows - 1) / query_rows, heads = p.batches * p.key_heads;
  const Index shared = p.heads / p.key_heads * blocks;
  const Index cost = HWY_MIN(p.queries, query_rows) * p.keys * p.depth;
  // With enough heads of keys, threads take them one by one.
  const bool by_heads = heads >= Index{4} * core::available_threads() && cost * shared > 65536;
  const auto run = [&](Index begin, Index end, int thread) HWY_ATTR {
    const Packed packed{p, scratch + thread * Packed::floats(p)};
    for (Index next = 0; begin < end; begin = next) {
      next = HWY_MIN(end, (begin / shared + 1) * shared);
      attend_blocks(p, begin, next, blocks, packed);
    }
  };
  core::parallel_for(heads * shared, cost, run, by_heads ? shared : 0);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(attention_scratch);
HWY_EXPORT(attend);

Index attention_scratch(const AttentionProblem& problem, Index threads) {
  return HWY_DYNAMIC_DISPATCH(attention_scratch)(problem, threads);
}

void attend(const AttentionProblem& problem, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend)(problem, scratch);
}
}  // namespace onednnl::native::simd
#endif
