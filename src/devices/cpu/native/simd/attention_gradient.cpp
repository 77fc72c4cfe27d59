// The gradient of attention, a block of queries at a time.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstdint>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/attention_gradient.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/scores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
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

/// Lays all the columns of a matrix out as panels.
void pack_panels(const Matrix& from, Index depth, Index columns, float* to) {
  for (Index i = 0; i < columns; i += panel)
    pack_columns(from.from(0, i), depth, columns - i, to + i * depth);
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
                  seen = keys_seen(p, batch, first + rows - 1).end;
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
        const Keys own = keys_seen(p, batch, first + r);
        const Weights all = weigh(p, {batch, head, first + r}, weight, 0, own, {0, padded(seen)});
        scale_row(weight, weight, padded(seen), all.factor(p));
        std::fill(slope + own.end, slope + padded(seen), 0.0F);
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
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(attention_gradient_scratch);
HWY_EXPORT(gradient_of_head);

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
}  // namespace onednnl::native::simd
#endif
