// From the scores of a query to its weights. Included once for each target.
#if defined(ONEDNNL_SIMD_SCORES) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_SCORES
#undef ONEDNNL_SIMD_SCORES
#else
#define ONEDNNL_SIMD_SCORES
#endif

#include <cstdint>
#include <numbers>

#include "devices/cpu/native/simd/math-inl.hpp"
#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
inline constexpr Index query_rows = Index{4} * tile_rows;
/// Sums over the keys are taken in runs of so many.
inline constexpr Index key_run = 256;

constexpr Index padded(Index count) { return panels_in(count) * panel; }

struct Query {
  Index batch, head, index;
};

struct Keys {
  Index begin, end;

  bool is_empty() const { return begin >= end; }
  /// Those in the run that starts at `first`, counted from there.
  Keys in_run(Index first) const {
    const Index last = HWY_MAX(HWY_MIN(end - first, key_run), 0);
    return {HWY_MIN(HWY_MAX(begin - first, 0), last), last};
  }
  bool operator==(const Keys&) const = default;
};

inline Keys keys_seen(const AttentionProblem& p, Index batch, Index query) {
  const Index keys = p.lengths ? p.lengths[batch] : p.keys;
  const Index end = p.causal ? HWY_MAX(query + 1 + keys - p.queries, 0) : keys;
  return {p.window > 0 ? HWY_MAX(end - p.window, 0) : 0, end};
}

/// The weights of some keys are exp(score - top), and add up to `sum`.
struct Weights {
  float top = -infinity;
  double sum = 0;

  /// What makes them add up to 1.
  float factor(const AttentionProblem& p) const {
    return sum == 0 ? p.if_no_key : 1 / static_cast<float>(sum);
  }
};

HWY_INLINE hn::Mask<Tag> is_false(const std::uint8_t* booleans, Index left) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  const hn::RebindToSigned<Tag> words;
  const auto given = left >= lanes ? hn::LoadU(bytes, booleans) : hn::LoadN(bytes, booleans, left);
  return hn::RebindMask(tag, hn::PromoteTo(words, given) == hn::Zero(words));
}

/// The rows of some queries that follow one another. Each starts at key `first`, and has room for
/// whole vectors.
struct ScoreRows {
  Query query;
  Index count, first;
  float* data;
  Index stride;
  const Keys* seen;  ///< By each.
};

/// Replaces each product that is seen by `score(product, row, key, left)`.
template <class Score>
HWY_NOINLINE void put_scores(const ScoreRows rows, float* tops, const Score score) {
  for (Index r = 0; r < rows.count; ++r) {
    const Keys seen = rows.seen[r];
    float* row = rows.data + r * rows.stride;
    // A NaN may be lost in this. It stays in its own weight, and so in the sum.
    Vec top = splat(-infinity);
    for (Index i = seen.begin & -Index{lanes}; i < seen.end; i += lanes) {
      for (; i >= seen.begin && i + lanes <= seen.end; i += lanes) {
        const Vec whole = score(hn::LoadU(tag, row + i), r, i, lanes);
        hn::StoreU(whole, tag, row + i);
        top = hn::Max(whole, top);
      }
      if (i >= seen.end) break;
      const auto is_seen = hn::AndNot(hn::FirstN(tag, HWY_MAX(seen.begin - i, 0)),
                                      hn::FirstN(tag, HWY_MIN(seen.end - i, lanes)));
      const Vec part = hn::IfThenElse(is_seen, score(hn::LoadU(tag, row + i), r, i, seen.end - i),
                                      splat(-infinity));
      hn::StoreU(part, tag, row + i);
      top = hn::Max(part, top);
    }
    hn::StoreU(top, tag, tops + r * lanes);
  }
}

/// Turns products of queries and keys into scores. `tops` gets a vector for each row, of which one
/// lane has its largest score.
inline void score_rows(const AttentionProblem& p, const ScoreRows& rows, float* tops) {
  for (Index r = 0; p.soft_cap > 0 && r < rows.count; ++r) {
    float* row = rows.data + r * rows.stride;
    for (Index i = rows.seen[r].begin / lanes * lanes; i < rows.seen[r].end; i += lanes) {
      const Vec x = hn::LoadU(tag, row + i) * splat(p.scale / p.soft_cap);
      hn::StoreU(nan_or(x, hn::Tanh(tag, x)), tag, row + i);
    }
  }
  const float scale = p.soft_cap > 0 ? p.soft_cap : p.scale;
  if (!p.mask.data)
    return put_scores(rows, tops,
                      [=](Vec x, Index, Index, Index) HWY_ATTR { return x * splat(scale); });
  const auto row_of = [&]<class T>(const Heads<const void>& array, T /*element*/) {
    const auto [batch, head, index] = rows.query;
    return array.at<const T>(batch, head) + index * array.row_stride + rows.first;
  };
  const float* mask = row_of(p.mask, 0.0F);
  const Index mask_stride = p.mask.row_stride, counted_stride = p.counted.row_stride;
  if (!p.counted.data)
    return put_scores(rows, tops, [=](Vec x, Index r, Index i, Index left) HWY_ATTR {
      return hn::MulAdd(x, splat(scale), load(mask + r * mask_stride + i, left));
    });
  const std::uint8_t* counted = row_of(p.counted, std::uint8_t{});
  put_scores(rows, tops, [=](Vec x, Index r, Index i, Index left) HWY_ATTR {
    const Vec added = load(mask + r * mask_stride + i, left);
    return hn::IfThenElse(is_false(counted + r * counted_stride + i, left), added,
                          hn::MulAdd(x, splat(scale), added));
  });
}

/// Half of the lanes of a, and half of b's, each combined with one of the others.
template <bool Adds>
HWY_INLINE Vec fold_pair(Vec a, Vec b) {
  const Vec low = hn::InterleaveWholeLower(tag, a, b), high = hn::InterleaveWholeUpper(tag, a, b);
  return Adds ? low + high : hn::Max(low, high);
}

/// The sum or the largest of each of `lanes` vectors.
template <bool Adds, Index Count = lanes>
HWY_INLINE Vec fold_vectors(const float* x) {
  if constexpr (Count == 1)
    return hn::LoadU(tag, x);
  else
    return fold_pair<Adds>(fold_vectors<Adds, Count / 2>(x),
                           fold_vectors<Adds, Count / 2>(x + lanes / Count * lanes));
}

/// The same for one, in the same order.
template <bool Adds>
HWY_INLINE float fold_vector(Vec x) {
  for (Index count = lanes; count > 1; count /= 2) x = fold_pair<Adds>(x, x);
  return hn::GetLane(x);
}

/// Replaces `Count` vectors of scores by exp(score - top), and adds those to `sums`. Their steps
/// take turns, for each waits for the one before it. A weight is 0 below the normal range.
template <int Count>
HWY_INLINE void weigh_vectors(float* row, Vec top, Vec& sums) {
  // The polynomial is within 1e-7 of the power of two of a rest between -1/2 and 1/2.
  // NOLINTNEXTLINE(modernize-use-std-numbers): its terms are fitted.
  constexpr float terms[] = {0.009671513F, 0.055507336F, 0.24022242F, 0.693147F, 1};
  const Vec magic = splat(exponent_shift), log2e = splat(std::numbers::log2e_v<float>);
  Vec x[Count], rest[Count], power[Count], sum[Count];
#pragma GCC unroll 4
  for (Index i = 0; i < Count; ++i) {
    x[i] = hn::LoadU(tag, row + i * lanes) - top;
    const Vec shifted = hn::MulAdd(x[i], log2e, magic);
    rest[i] = hn::MulSub(x[i], log2e, shifted - magic);
    power[i] = power_of_two(shifted);
    sum[i] = splat(0.0013264727F);
  }
#pragma GCC unroll 5
  for (const float term : terms) {
#pragma GCC unroll 4
    for (Index i = 0; i < Count; ++i) sum[i] = hn::MulAdd(sum[i], rest[i], splat(term));
  }
#pragma GCC unroll 4
  for (Index i = 0; i < Count; ++i) {
    const Vec weight = hn::IfThenZeroElse(x[i] < splat(-87.33F), sum[i] * power[i]);
    hn::StoreU(weight, tag, row + i * lanes);
    sums = sums + weight;
  }
}

/// Turns the scores from the vector at `i` up to `end` into weights, and returns their sums.
HWY_INLINE Vec weigh_scores(float* row, float top, Index i, Index end) {
  constexpr Index together = lanes > 8 ? 4 : 2;
  const Vec level = hn::IfThenZeroElse(splat(top) == splat(-infinity), splat(top));
  Vec sums = splat(0);
  for (; i + (together - 1) * lanes < end; i += together * lanes)
    weigh_vectors<together>(row + i, level, sums);
  for (; i < end; i += lanes) weigh_vectors<1>(row + i, level, sums);
  return sums;
}

/// Gives the weight 0 to the vectors of keys that are to be `read`, and of which none is `seen`.
HWY_INLINE void clear_unseen(float* row, Keys seen, Keys read) {
  for (Index i = read.begin & -Index{lanes}; i + lanes <= seen.begin; i += lanes)
    hn::StoreU(splat(0), tag, row + i);
  for (Index i = (seen.end + lanes - 1) & -Index{lanes}; i < read.end; i += lanes)
    hn::StoreU(splat(0), tag, row + i);
}

/// Turns the products of one query and the keys that it has `seen` into weights, and gives the
/// others that are to be `read` the weight 0.
inline Weights weigh(const AttentionProblem& p, const Query& query, float* row, Index first,
                     Keys seen, Keys read) {
  float tops[lanes];
  score_rows(p, {query, 1, first, row, 0, &seen}, tops);
  Weights weights{fold_vector<false>(hn::LoadU(tag, tops))};
  for (Index i = seen.begin / lanes * lanes; i < seen.end; i += key_run)
    weights.sum +=
        fold_vector<true>(weigh_scores(row, weights.top, i, HWY_MIN(seen.end, i + key_run)));
  clear_unseen(row, seen, read);
  return weights;
}

HWY_INLINE void scale_row(const float* row, float* out, Index length, float factor) {
  for (Index i = 0; i < length; i += lanes)
    store(load(row + i, length - i) * splat(factor), out + i, length - i);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
