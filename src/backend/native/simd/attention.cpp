// Attention, a block of queries at a time, so that only one block's scores are ever held.
#include "backend/native/simd/targets.hpp"
//
#include <algorithm>
#include <cmath>

#include "backend/native/simd/kernels.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/native/simd/attention.cpp"
#include <hwy/foreach_target.h>
//
#include "backend/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
constexpr Index block_rows = Index{4} * tile_rows;

/// With so few queries, packing the keys would cost more than it saves.
bool packs(const Attention& p) { return p.queries > 3; }
Index padded(Index count) { return panels_in(count) * panel; }

Index keys_seen(const Attention& p, Index query) {
  return p.causal ? HWY_MAX(query + 1 + p.keys - p.queries, 0) : p.keys;
}

/// Turns a query's products into weights that sum to 1, or to 0 if it sees no key.
void weigh(const Attention& p, float* row, Index batch, Index head, Index query) {
  const Index seen = keys_seen(p, query);
  const float* mask = p.mask.data ? p.mask.at(batch, head) + query * p.mask.row_stride : nullptr;
  for (Index i = 0; i < seen; i += lanes) {
    const Vec score = load(row + i, seen - i) * splat(p.scale);
    store(mask ? score + load(mask + i, seen - i) : score, row + i, seen - i);
  }
  const float top = largest_number(row, seen);
  const float sum = exponentiate(row, top == -infinity ? 0 : top, row, seen);
  const Vec factor = splat(sum == 0 ? 0 : 1 / sum);
  for (Index i = 0; i < seen; i += lanes)
    store(load(row + i, seen - i) * factor, row + i, seen - i);
}

void attend_one(const Attention& p, Index batch, Index head, Index query, float* scores) {
  const Index shared = head / (p.heads / p.key_heads), seen = keys_seen(p, query);
  const float* q = p.q.at(batch, head) + query * p.q.row_stride;
  for (Index j = 0; j < seen; ++j) {
    const float* k = p.k.at(batch, shared) + j * p.k.row_stride;
    Vec sum = splat(0);
    for (Index i = 0; i < p.depth; i += lanes)
      sum = hn::MulAdd(load(q + i, p.depth - i), load(k + i, p.depth - i), sum);
    scores[j] = hn::ReduceSum(tag, sum);
  }
  weigh(p, scores, batch, head, query);

  constexpr int width = 4;
  float* out = p.out.at(batch, head) + query * p.out.row_stride;
  for (Index i = 0; i < p.value_depth; i += Index{width} * lanes) {
    const Index left = p.value_depth - i;
    Vec sums[width] = {splat(0), splat(0), splat(0), splat(0)};
    for (Index j = 0; j < seen; ++j) {
      const float* v = p.v.at(batch, shared) + j * p.v.row_stride + i;
#pragma GCC unroll 4
      for (Index w = 0; w < width; ++w)
        if (w * lanes < left)
          sums[w] = hn::MulAdd(splat(scores[j]), load(v + w * lanes, left - w * lanes), sums[w]);
    }
#pragma GCC unroll 4
    for (Index w = 0; w < width; ++w)
      if (w * lanes < left) store(sums[w], out + i + w * lanes, left - w * lanes);
  }
}

/// Lays one head's keys out as panels of keys, and its values as panels of their columns.
void pack_head(const Attention& p, const float* k, const float* v, float* keys, float* values) {
  for (Index j = 0; j < padded(p.keys); ++j) {
    float* to = keys + j / panel * panel * p.depth + j % panel;
    for (Index i = 0; i < p.depth; ++i) to[i * panel] = j < p.keys ? k[j * p.k.row_stride + i] : 0;
  }
  for (Index j = 0; j < p.keys; ++j) {
    for (Index i = 0; i < padded(p.value_depth); i += lanes) {
      const Vec part =
          i < p.value_depth ? load(v + j * p.v.row_stride + i, p.value_depth - i) : splat(0);
      hn::StoreU(part, tag, values + (i / panel * p.keys + j) * panel + i % panel);
    }
  }
}

void attend_block(const Attention& p, Index batch, Index head, Index first, const float* keys,
                  const float* values, float* scores) {
  const Index rows = HWY_MIN(block_rows, p.queries - first), stride = padded(p.keys) + panel;
  const Index seen = keys_seen(p, first + rows - 1);
  const float* q = p.q.at(batch, head) + first * p.q.row_stride;
  for (Index j = 0; j < seen; j += panel)
    multiply_panel(
        {q, p.q.row_stride, keys + j * p.depth, panel, p.depth, scores + j, stride, panel}, rows);
  for (Index r = 0; r < rows; ++r) {
    float* row = scores + r * stride;
    weigh(p, row, batch, head, first + r);
    std::fill(row + keys_seen(p, first + r), row + seen, 0.0F);
  }
  float* out = p.out.at(batch, head) + first * p.out.row_stride;
  for (Index i = 0; i < p.value_depth; i += panel)
    multiply_panel({scores, stride, values + i * p.keys, panel, seen, out + i, p.out.row_stride,
                    p.value_depth - i},
                   rows);
}
}  // namespace

Index attention_scratch(const Attention& p) {
  const Index row = padded(p.keys) + panel;
  return packs(p) ? row * (p.depth + padded(p.value_depth) + block_rows) : row;
}

void attend_range(const Attention& p, Index begin, Index end, float* scratch) {
  const Index blocks = (p.queries + block_rows - 1) / block_rows, sharing = p.heads / p.key_heads;
  Index packed = -1;
  for (Index task = begin; task < end; ++task) {
    const Index batch = task / blocks / p.heads, head = task / blocks % p.heads;
    if (!packs(p)) {
      for (Index query = 0; query < p.queries; ++query) attend_one(p, batch, head, query, scratch);
      continue;
    }
    float* values = scratch + padded(p.keys) * p.depth;
    if (packed != task / blocks / sharing)
      pack_head(p, p.k.at(batch, head / sharing), p.v.at(batch, head / sharing), scratch, values);
    packed = task / blocks / sharing;
    // Early and late blocks alternate, so that under a causal mask threads get even shares.
    const Index turn = task % blocks, block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
    attend_block(p, batch, head, block * block_rows, scratch, values,
                 values + p.keys * padded(p.value_depth));
  }
}

Index attention_tasks(const Attention& p) {
  return p.batches * p.heads * ((p.queries + block_rows - 1) / block_rows);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(attention_scratch);
HWY_EXPORT(attention_tasks);
HWY_EXPORT(attend_range);

Index attention_scratch(const Attention& problem) {
  return HWY_DYNAMIC_DISPATCH(attention_scratch)(problem);
}

void attend(const Attention& problem, float* scratch) {
  const Index share = attention_scratch(problem);
  const Index cost = std::min<Index>(problem.queries, 24) * problem.keys * problem.depth;
  core::parallel_for(HWY_DYNAMIC_DISPATCH(attention_tasks)(problem), cost,
                     [&](Index begin, Index end, int thread) {
                       HWY_DYNAMIC_DISPATCH(attend_range)(problem, begin, end,
                                                          scratch + thread * share);
                     });
}
}  // namespace onednnl::native::simd
#endif
