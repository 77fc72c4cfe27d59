// Attention and its gradient, a block of queries at a time, so that only one block's scores are
// ever held.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/attention.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/math-inl.hpp"
#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
constexpr Index query_rows = Index{4} * tile_rows;

/// Sums over the keys are taken in runs of so many, for accuracy.
constexpr Index key_run = 512;

/// As `load`, of keys or values in any of their types.
template <class T>
HWY_INLINE Vec load_as(const T* from, Index left) {
  if constexpr (std::is_same_v<T, float>) {
    return load(from, left);
  } else {
    const hn::Rebind<std::uint16_t, Tag> halves;
    const auto* bits = reinterpret_cast<const std::uint16_t*>(from);
    return hn::PromoteTo(
        tag, hn::BitCast(hn::Rebind<T, Tag>{},
                         left >= lanes ? hn::LoadU(halves, bits) : hn::LoadN(halves, bits, left)));
  }
}

HWY_INLINE hn::Mask<Tag> is_false(const std::uint8_t* booleans, Index left) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  const hn::RebindToSigned<Tag> words;
  const auto given = left >= lanes ? hn::LoadU(bytes, booleans) : hn::LoadN(bytes, booleans, left);
  return hn::RebindMask(tag, hn::PromoteTo(words, given) == hn::Zero(words));
}

/// `multiply_panel` for a depth of any number of keys.
void multiply_over_keys(PanelProduct p, Index rows) {
  for (Index left = p.depth;; left -= key_run, p.a += key_run, p.b += key_run * panel) {
    p.depth = HWY_MIN(left, key_run);
    multiply_panel(p, rows);
    if (left <= key_run) return;
    p.start = p.c;
    p.start_stride = p.c_stride;
  }
}

/// With so few queries, packing the keys would cost more than it saves.
bool packs(const AttentionProblem& p) { return p.queries > 3; }
Index padded(Index count) { return panels_in(count) * panel; }

Index keys_seen(const AttentionProblem& p, Index query) {
  return p.causal ? HWY_MAX(query + 1 + p.keys - p.queries, 0) : p.keys;
}

/// Turns a query's products into weights, and returns the factor that makes them sum to 1, or 0 if
/// it sees no key. The row has room for whole panels, and gets zeros up to `width`.
float weigh(const AttentionProblem& p, float* row, Index batch, Index head, Index query,
            Index width) {
  const Index seen = keys_seen(p, query);
  const Vec scale = splat(p.scale);
  Vec top = splat(-infinity), other = top;
  const auto put_scores = [&](const auto& masked) HWY_ATTR {
    const auto put = [&](Vec score, Index i) HWY_ATTR {
      hn::StoreU(score, tag, row + i);
      // A NaN may be lost here. It stays in its own weight, and so in the sum.
      take_turn(top, other, hn::Max(score, other));
    };
    Index i = 0;
    for (; i + lanes <= seen; i += lanes) put(masked(hn::LoadU(tag, row + i), i, lanes), i);
    if (i < seen)
      put(hn::IfThenElse(hn::FirstN(tag, seen - i), masked(hn::LoadU(tag, row + i), i, seen - i),
                         splat(-infinity)),
          i);
  };
  if (!p.mask.data) {
    put_scores([&](Vec x, Index, Index) HWY_ATTR { return x * scale; });
  } else if (p.counted.data) {
    const auto* mask = p.mask.at<const float>(batch, head) + query * p.mask.row_stride;
    const auto* counted =
        p.counted.at<const std::uint8_t>(batch, head) + query * p.counted.row_stride;
    put_scores([&](Vec x, Index i, Index left) HWY_ATTR {
      const Vec added = load(mask + i, left);
      return hn::IfThenElse(is_false(counted + i, left), added, hn::MulAdd(x, scale, added));
    });
  } else {
    const auto* mask = p.mask.at<const float>(batch, head) + query * p.mask.row_stride;
    put_scores([&](Vec x, Index i, Index left)
                   HWY_ATTR { return hn::MulAdd(x, scale, load(mask + i, left)); });
  }
  top = hn::MaxOfLanes(tag, hn::Max(top, other));
  top = hn::IfThenZeroElse(top == splat(-infinity), top);
  double sum = 0;
  Index i = 0;
  while (i < seen) {
    Vec sums = splat(0);
    for (const Index end = HWY_MIN(seen, i + key_run); i < end; i += lanes) {
      const Vec weight = decay(hn::LoadU(tag, row + i) - top);
      hn::StoreU(weight, tag, row + i);
      sums = sums + weight;
    }
    sum += hn::ReduceSum(tag, sums);
  }
  for (; i < width; i += lanes) hn::StoreU(splat(0), tag, row + i);
  return sum == 0 ? p.if_no_key : 1 / static_cast<float>(sum);
}

HWY_INLINE bool has_nan(const float* row, Index length) {
  for (Index i = 0; i < length; i += lanes)
    if (!hn::AllFalse(tag, hn::IsNaN(load(row + i, length - i)))) return true;
  return false;
}

HWY_INLINE void scale_row(float* row, Index length, float factor) {
  for (Index i = 0; i < length; i += lanes)
    store(load(row + i, length - i) * splat(factor), row + i, length - i);
}

template <class T>
void attend_one(const AttentionProblem& p, Index batch, Index head, Index query, float* scores) {
  const Index shared = head / (p.heads / p.key_heads), seen = keys_seen(p, query);
  const float* q = p.q.at(batch, head) + query * p.q.row_stride;
  const T* keys = p.k.at<const T>(batch, shared);
  const Index depth = p.depth, key_stride = p.k.row_stride;
  for (Index j = 0; j < seen; j += 4) {
    Vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (Index i = 0; i < depth; i += lanes) {
      const Vec x = load(q + i, depth - i);
#pragma GCC unroll 4
      for (Index n = 0; n < 4; ++n)
        sums[n] = hn::MulAdd(
            x, load_as(keys + HWY_MIN(j + n, seen - 1) * key_stride + i, depth - i), sums[n]);
    }
#pragma GCC unroll 4
    for (Index n = 0; n < 4; ++n) scores[j + n] = hn::ReduceSum(tag, sums[n]);
  }
  const float factor = weigh(p, scores, batch, head, query, 0);

  constexpr int width = 8;
  float* out = p.out.at(batch, head) + query * p.out.row_stride;
  const T* values = p.v.at<const T>(batch, shared);
  std::fill_n(out, p.value_depth, 0.0F);
  for (Index start = 0; start < seen; start += key_run) {
    for (Index i = 0; i < p.value_depth; i += Index{width} * lanes) {
      const Index left = p.value_depth - i;
      Vec sums[width];
#pragma GCC unroll 8
      for (Vec& sum : sums) sum = splat(0);
      for (Index j = start; j < HWY_MIN(seen, start + key_run); ++j) {
        const T* v = values + j * p.v.row_stride + i;
#pragma GCC unroll 8
        for (Index w = 0; w < width; ++w)
          if (w * lanes < left)
            sums[w] =
                hn::MulAdd(splat(scores[j]), load_as(v + w * lanes, left - w * lanes), sums[w]);
      }
#pragma GCC unroll 8
      for (Index w = 0; w < width; ++w)
        if (const Index rest = left - w * lanes; rest > 0)
          store(sums[w] + load(out + i + w * lanes, rest), out + i + w * lanes, rest);
    }
  }
  scale_row(out, p.value_depth, factor);
}

/// Lays all the columns of a matrix out as panels.
void pack_panels(const Matrix& from, Index depth, Index columns, float* to) {
  for (Index i = 0; i < columns; i += panel)
    pack_columns(from.from(0, i), depth, columns - i, to + i * depth);
}

/// Lays one head's keys out as panels of keys, and its values as panels of their columns.
template <class T>
void pack_head(const AttentionProblem& p, const T* k, const T* v, float* keys, float* values) {
  if constexpr (std::is_same_v<T, float>) {
    pack_panels({k, 1, p.k.row_stride}, p.depth, p.keys, keys);
  } else {
    constexpr Index step = 128;
    alignas(64) float widened[panel * step];
    for (Index j = 0; j < p.keys; j += panel) {
      for (Index start = 0; start < p.depth; start += step) {
        const Index count = HWY_MIN(panel, p.keys - j), depth = HWY_MIN(step, p.depth - start);
        for (Index n = 0; n < count; ++n)
          for (Index i = 0; i < depth; i += lanes)
            hn::Store(load_as(k + (j + n) * p.k.row_stride + start + i, depth - i), tag,
                      widened + n * step + i);
        pack_columns({widened, 1, step}, depth, count, keys + j * p.depth + start * panel);
      }
    }
  }
  for (Index i = 0; i < padded(p.value_depth); i += lanes) {
    float* to = values + i / panel * panel * p.keys + i % panel;
    const Index left = p.value_depth - i;
    for (Index j = 0; j < p.keys; ++j)
      hn::StoreU(left > 0 ? load_as(v + j * p.v.row_stride + i, left) : splat(0), tag,
                 to + j * panel);
  }
}

template <class T>
void attend_block(const AttentionProblem& p, Index batch, Index head, Index first,
                  const float* keys, const float* values, float* scores) {
  const Index rows = HWY_MIN(query_rows, p.queries - first), stride = padded(p.keys) + panel;
  const Index seen = keys_seen(p, first + rows - 1);
  const float* q = p.q.at(batch, head) + first * p.q.row_stride;
  for (Index j = 0; j < seen; j += panel)
    multiply_panel({q, p.q.row_stride, keys + j * p.depth, p.depth, scores + j, stride, panel},
                   rows);
  float factors[query_rows];
  for (Index r = 0; r < rows; ++r)
    factors[r] = weigh(p, scores + r * stride, batch, head, first + r, seen);
  float* out = p.out.at(batch, head) + first * p.out.row_stride;
  for (Index i = 0; i < p.value_depth; i += panel)
    multiply_over_keys(
        {scores, stride, values + i * p.keys, seen, out + i, p.out.row_stride, p.value_depth - i},
        rows);
  for (Index r = 0; r < rows; ++r, out += p.out.row_stride) {
    scale_row(out, p.value_depth, factors[r]);
    // The block gave a later query's values the weight 0, which is NaN if they are not finite.
    if (keys_seen(p, first + r) < seen && has_nan(out, p.value_depth))
      attend_one<T>(p, batch, head, first + r, scores);
  }
}

constexpr Index gradient_rows = 2 * query_rows;

/// Adds the transpose of `weights` [rows, seen] times `x` [rows, width] to `out`.
void add_transposed(const Matrix& weights, const Matrix& x, Index rows, Index seen, Index width,
                    float* out, Index out_stride) {
  alignas(64) float packed[gradient_rows * panel];
  for (Index i = 0; i < width; i += panel) {
    pack_columns(x.from(0, i), rows, width - i, packed);
    multiply_panel({weights.data, 1, packed, rows, out + i, out_stride, width - i, out + i,
                    out_stride, weights.row_stride},
                   seen);
  }
}
}  // namespace

Index attention_gradient_scratch(const AttentionProblem& p) {
  return (padded(p.keys) + panel) * (p.depth + p.value_depth + padded(p.depth) + 2 * gradient_rows);
}

/// For one head of keys and all the queries that share it. The weights are computed again.
void gradient_of_head(const AttentionProblem& p, const AttentionGradient& d, Index batch,
                      Index shared, float* scratch) {
  const Index stride = padded(p.keys) + panel, sharing = p.heads / p.key_heads;
  float *keys = scratch, *values = keys + stride * p.depth,
        *columns = values + stride * p.value_depth;
  float *weights = columns + stride * padded(p.depth), *slopes = weights + stride * gradient_rows;
  const auto *k = p.k.at<const float>(batch, shared), *v = p.v.at<const float>(batch, shared);
  pack_panels({k, 1, p.k.row_stride}, p.depth, p.keys, keys);
  pack_panels({v, 1, p.v.row_stride}, p.value_depth, p.keys, values);
  pack_panels({k, p.k.row_stride, 1}, p.keys, p.depth, columns);

  for (Index head = shared * sharing; head < (shared + 1) * sharing; ++head) {
    for (Index first = 0; first < p.queries; first += gradient_rows) {
      const Index rows = HWY_MIN(gradient_rows, p.queries - first),
                  seen = keys_seen(p, first + rows - 1);
      const Matrix q{p.q.at(batch, head) + first * p.q.row_stride, p.q.row_stride, 1};
      const Matrix g{d.upstream.at(batch, head) + first * d.upstream.row_stride,
                     d.upstream.row_stride, 1};
      for (Index j = 0; j < seen; j += panel) {
        multiply_panel(
            {q.data, q.row_stride, keys + j * p.depth, p.depth, weights + j, stride, panel}, rows);
        multiply_panel({g.data, g.row_stride, values + j * p.value_depth, p.value_depth, slopes + j,
                        stride, panel},
                       rows);
      }
      for (Index r = 0; r < rows; ++r) {
        float *weight = weights + r * stride, *slope = slopes + r * stride;
        scale_row(weight, padded(seen), weigh(p, weight, batch, head, first + r, padded(seen)));
        std::fill(slope + keys_seen(p, first + r), slope + padded(seen), 0.0F);
        double total = 0;
        for (Index start = 0; start < seen; start += key_run) {
          Vec sums = splat(0);
          for (Index j = start; j < HWY_MIN(seen, start + key_run); j += lanes)
            sums = hn::MulAdd(hn::LoadU(tag, weight + j), hn::LoadU(tag, slope + j), sums);
          total += hn::ReduceSum(tag, sums);
        }
        const Vec sum = splat(static_cast<float>(total));
        for (Index j = 0; j < seen; j += lanes)
          hn::StoreU(
              (hn::LoadU(tag, slope + j) - sum) * hn::LoadU(tag, weight + j) * splat(p.scale), tag,
              slope + j);
      }
      float* to_q = d.q.at(batch, head) + first * d.q.row_stride;
      for (Index i = 0; i < p.depth; i += panel)
        multiply_over_keys(
            {slopes, stride, columns + i * p.keys, seen, to_q + i, d.q.row_stride, p.depth - i},
            rows);
      add_transposed({slopes, stride, 1}, q, rows, seen, p.depth, d.k.at(batch, shared),
                     d.k.row_stride);
      add_transposed({weights, stride, 1}, g, rows, seen, p.value_depth, d.v.at(batch, shared),
                     d.v.row_stride);
    }
  }
}

Index attention_scratch(const AttentionProblem& p) {
  const Index row = padded(p.keys) + panel;
  return packs(p) ? row * (p.depth + padded(p.value_depth) + query_rows) : row;
}

template <class T>
void attend_tasks(const AttentionProblem& p, Index begin, Index end, float* scratch) {
  const Index blocks = (p.queries + query_rows - 1) / query_rows, sharing = p.heads / p.key_heads;
  Index packed = -1;
  for (Index task = begin; task < end; ++task) {
    const Index batch = task / blocks / p.heads, head = task / blocks % p.heads;
    if (!packs(p)) {
      for (Index query = 0; query < p.queries; ++query)
        attend_one<T>(p, batch, head, query, scratch);
      continue;
    }
    float* values = scratch + padded(p.keys) * p.depth;
    if (packed != task / blocks / sharing)
      pack_head(p, p.k.at<const T>(batch, head / sharing), p.v.at<const T>(batch, head / sharing),
                scratch, values);
    packed = task / blocks / sharing;
    // Early and late blocks alternate, so that under a causal mask threads get even shares.
    const Index turn = task % blocks, block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
    attend_block<T>(p, batch, head, block * query_rows, scratch, values,
                    values + p.keys * padded(p.value_depth));
  }
}

void attend_range(const AttentionProblem& p, Index begin, Index end, float* scratch) {
  (p.key_type == KeyType::f32    ? attend_tasks<float>
   : p.key_type == KeyType::bf16 ? attend_tasks<hwy::bfloat16_t>
                                 : attend_tasks<hwy::float16_t>)(p, begin, end, scratch);
}

Index attention_tasks(const AttentionProblem& p) {
  return p.batches * p.heads * ((p.queries + query_rows - 1) / query_rows);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(attention_scratch);
HWY_EXPORT(attention_tasks);
HWY_EXPORT(attend_range);
HWY_EXPORT(attention_gradient_scratch);
HWY_EXPORT(gradient_of_head);

Index attention_scratch(const AttentionProblem& problem) {
  return HWY_DYNAMIC_DISPATCH(attention_scratch)(problem);
}

Index attention_gradient_scratch(const AttentionProblem& problem) {
  return HWY_DYNAMIC_DISPATCH(attention_gradient_scratch)(problem);
}

void attention_gradient(const AttentionProblem& problem, const AttentionGradient& gradient,
                        float* scratch) {
  const Index share = attention_gradient_scratch(problem), heads = problem.key_heads;
  const auto run = [&](Index begin, Index end, int thread) {
    for (Index task = begin; task < end; ++task)
      HWY_DYNAMIC_DISPATCH(gradient_of_head)(problem, gradient, task / heads, task % heads,
                                             scratch + thread * share);
  };
  core::parallel_for(problem.batches * heads,
                     std::min<Index>(problem.queries, 48) * problem.keys * problem.depth, run, 1);
}

void attend(const AttentionProblem& problem, float* scratch) {
  const Index share = attention_scratch(problem);
  const Index cost = std::min<Index>(problem.queries, 24) * problem.keys * problem.depth;
  const Index tasks = HWY_DYNAMIC_DISPATCH(attention_tasks)(problem),
              heads = problem.batches * problem.key_heads;
  // With enough heads of keys, threads take them one by one.
  const Index grain = heads >= Index{4} * core::available_threads() && cost * tasks > 65536 * heads
                          ? tasks / heads
                          : 0;
  core::parallel_for(
      tasks, cost,
      [&](Index begin, Index end, int thread) {
        HWY_DYNAMIC_DISPATCH(attend_range)(problem, begin, end, scratch + thread * share);
      },
      grain);
}
}  // namespace onednnl::native::simd
#endif
