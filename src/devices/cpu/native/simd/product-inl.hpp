// How the products with packed weights share their work out. Included once for each target.
#if defined(ONEDNNL_SIMD_PRODUCT) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_PRODUCT
#undef ONEDNNL_SIMD_PRODUCT
#else
#define ONEDNNL_SIMD_PRODUCT
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
using Word = std::uint32_t;
using Words = hn::Vec<hn::RebindToUnsigned<Tag>>;
inline constexpr hn::RebindToUnsigned<Tag> word_tag;
inline constexpr Index block_rows = Index{12} * tile_rows;

/// The two bf16 numbers of each word.
HWY_INLINE Vec low_half(Words words) { return hn::BitCast(tag, hn::ShiftLeft<16>(words)); }
HWY_INLINE Vec high_half(Words words) {
  return hn::BitCast(tag, hn::And(words, hn::Set(word_tag, 0xffff0000U)));
}

HWY_INLINE Vec bias_at(const Product& product, Index column) {
  const Index left = product.packing.columns - column;
  return product.bias && left > 0 ? load(product.bias + column, left) : splat(0);
}

/// With a plain epilogue.
HWY_INLINE void store_sum(const Product& product, Vec sum, Index column, Index row = 0) {
  const Index left = product.packing.columns - column;
  if (left <= 0) return;
  const Epilogue& epilogue = product.epilogue;
  if (epilogue.addend)
    sum = sum + load(epilogue.addend + row * epilogue.addend_stride + column, left);
  store(epilogue.relu ? relu(sum) : sum, product.out + row * product.out_stride + column, left);
}

/// Of the depth from `k` on, for the panel at `column`. The caller sets `b`.
HWY_INLINE PanelProduct share_of(const Product& product, Index row, Index column, Index k,
                                 Index depth) {
  PanelProduct tiles{product.x ? product.x + row * product.x_stride + k : nullptr,
                     product.x_stride,
                     nullptr,
                     depth,
                     product.out + row * product.out_stride + column,
                     product.out_stride,
                     product.packing.columns - column};
  tiles.start = k > 0 ? tiles.c : product.bias ? product.bias + column : nullptr;
  tiles.start_stride = k > 0 ? product.out_stride : 0;
  if (k + depth < product.packing.depth) return tiles;
  tiles.addend_stride = product.epilogue.addend_stride;
  if (product.epilogue.addend)
    tiles.addend = product.epilogue.addend + row * tiles.addend_stride + column;
  tiles.relu = product.epilogue.relu;
  return tiles;
}

/// For one row: calls `run(streams, first, gap)` on so many panels that lie `gap` columns apart.
/// One stream of reads does not keep memory busy.
template <int MaxStreams, class Run>
void each_stream(const Product& product, const Run& run) {
  const Packing& p = product.packing;
  core::parallel_for(panels_in(p.columns), p.depth * panel / 2, [&](Index begin, Index end, int) {
    const Index share = (end - begin) / MaxStreams, rest = begin + MaxStreams * share;
    for (Index i = begin; i < begin + share; ++i)
      run(std::integral_constant<int, MaxStreams>{}, i * panel, share * panel);
    if (MaxStreams > 3 && end - rest == 3)
      run(std::integral_constant<int, 3>{}, rest * panel, panel);

    if (MaxStreams > 2 && end - rest == 2)
      run(std::integral_constant<int, 2>{}, rest * panel, panel);
    if (end - rest == 1) run(std::integral_constant<int, 1>{}, rest * panel, 0);
    if (!product.epilogue.is_plain())
      product.epilogue.rows(begin * panel, 1, HWY_MIN(end * panel, p.columns) - begin * panel, 0);
  });
}

/// For more rows: calls `run(row, rows, first, last, thread)` on blocks of rows and columns. With
/// `wide`, each call has a cost of its own that many columns should share.
template <class Run>
void each_block(const Product& product, bool wide, const Run& run) {
  // A task is one panel by one block of rows. Those of a thread are joined where they can be.
  const Packing& p = product.packing;
  const Index panels = panels_in(p.columns), threads = core::available_threads();
  Index blocks = (product.rows + block_rows - 1) / block_rows;
  // Unless that has them read many more weights, threads keep their own rows from step to step.
  const Index weights = p.depth * p.columns;
  const bool by_rows = weights < 500'000 && product.rows >= threads * (weights < 200'000 ? 20 : 48);
  if (by_rows || (wide && blocks > threads)) blocks = (blocks + threads - 1) / threads * threads;
  const Index height = (product.rows + blocks - 1) / blocks, cost = height * p.depth * panel / 8;
  blocks = (product.rows + height - 1) / height;
  const Index least = HWY_MIN(panels, (wide || product.epilogue.is_costly ? 512 : 64) / panel);
  Index grain = HWY_MAX(least, 50'000 / (cost + 1));
  if (grain > panels / 2) grain = (grain + panels - 1) / panels * panels;
  // Below this, agreeing on the shares takes longer than a slow thread does.
  const bool is_long = blocks * panels * cost > 1 << 21;
  core::parallel_for(
      blocks * panels, cost,
      [&](Index task, Index end, int thread) {
        while (task < end) {
          const Index row = task / panels * height, rows = HWY_MIN(height, product.rows - row);
          const Index count = std::min({end - task, panels - task % panels, 1024 / panel});
          const Index first = task % panels * panel,
                      last = HWY_MIN(first + count * panel, p.columns);
          run(row, rows, first, last, thread);
          if (!product.epilogue.is_plain())
            product.epilogue.rows(row * p.columns + first, rows, last - first, p.columns);
          task += count;
        }
      },
      threads > 1 && blocks * panels >= 3 * threads * grain && is_long ? grain : 0);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
