// From the scores of a query to its weights. Included once for each target.
#if defined(ONEDNNL_SIMD_SCORES) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_SCORES
#undef ONEDNNL_SIMD_SCORES
#else
#define ONEDNNL_SIMD_SCORES
#endif

#include <cstdint>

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

/// Turns the products of a query and the keys that it has `seen` into weights, and gives the others
/// that are to be `read` the weight 0. The row starts at key `first`, and has room for whole
/// panels.
inline Weights weigh(const AttentionProblem& p, const Query& query, float* row, Index first,
                     Keys seen, Keys read) {
  const Index start = seen.begin / lanes * lanes;
  for (Index i = read.begin / lanes * lanes; i < start; i += lanes)
    hn::StoreU(splat(0), tag, row + i);
  for (Index i = start; p.soft_cap > 0 && i < seen.end; i += lanes) {
    const Vec x = hn::LoadU(tag, row + i) * splat(p.scale / p.soft_cap);
    hn::StoreU(nan_or(x, hn::Tanh(tag, x)), tag, row + i);
  }
  const Vec scale = splat(p.soft_cap > 0 ? p.soft_cap : p.scale);
  Vec top = splat(-infinity), other = top;
  const auto put_scores = [&](const auto& masked) HWY_ATTR {
    const auto put = [&](Vec score, Index i) HWY_ATTR {
      hn::StoreU(score, tag, row + i);
      // A NaN may be lost here. It stays in its own weight, and so in the sum.
      take_turn(top, other, hn::Max(score, other));
    };
    for (Index i = start; i < seen.end; i += lanes) {
      for (; i >= seen.begin && i + lanes <= seen.end; i += lanes)
        put(masked(hn::LoadU(tag, row + i), i, lanes), i);
      if (i >= seen.end) break;
      const auto is_seen = hn::AndNot(hn::FirstN(tag, HWY_MAX(seen.begin - i, 0)),
                                      hn::FirstN(tag, HWY_MIN(seen.end - i, lanes)));
      put(hn::IfThenElse(is_seen, masked(hn::LoadU(tag, row + i), i, seen.end - i),
                         splat(-infinity)),
          i);
    }
  };
  const auto row_of = [&]<class T>(const Heads<const void>& array, T /*element*/) {
    return array.at<const T>(query.batch, query.head) + query.index * array.row_stride + first;
  };
  if (!p.mask.data) {
    put_scores([&](Vec x, Index, Index) HWY_ATTR { return x * scale; });
  } else if (p.counted.data) {
    const float* mask = row_of(p.mask, 0.0F);
    const std::uint8_t* counted = row_of(p.counted, std::uint8_t{});
    put_scores([&](Vec x, Index i, Index left) HWY_ATTR {
      const Vec added = load(mask + i, left);
      return hn::IfThenElse(is_false(counted + i, left), added, hn::MulAdd(x, scale, added));
    });
  } else {
    const float* mask = row_of(p.mask, 0.0F);
    put_scores([&](Vec x, Index i, Index left)
                   HWY_ATTR { return hn::MulAdd(x, scale, load(mask + i, left)); });
  }
  top = hn::MaxOfLanes(tag, hn::Max(top, other));
  Weights weights{hn::GetLane(top)};
  top = hn::IfThenZeroElse(top == splat(-infinity), top);
  Index i = start;
  while (i < seen.end) {
    Vec sums = splat(0);
    for (const Index end = HWY_MIN(seen.end, i + key_run); i < end; i += lanes) {
      const Vec weight = decay(hn::LoadU(tag, row + i) - top);
      hn::StoreU(weight, tag, row + i);
      sums = sums + weight;
    }
    weights.sum += hn::ReduceSum(tag, sums);
  }
  for (; i < read.end; i += lanes) hn::StoreU(splat(0), tag, row + i);
  return weights;
}

HWY_INLINE void scale_row(const float* row, float* out, Index length, float factor) {
  for (Index i = 0; i < length; i += lanes)
    store(load(row + i, length - i) * splat(factor), out + i, length - i);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
