// Convolutions as sums over their windows, which are read where they lie. Pixels whose windows have
// the same taps in the image are multiplied together, so that no tap in the padding ever is.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/convolution.hpp"
#include "devices/cpu/native/simd/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/direct.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/direct-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
using Taps = Sweep::Axis::Taps;

/// The depth is cut into parts of at most so many numbers, and so many taps.
constexpr Index longest_part = 768, most_taps = 254;

Index panels_of(const Sweep& s) { return has_few_filters(s, lanes) ? 1 : panels_in(s.filters); }

/// The pixels of a block, sorted by the taps that they have in the image.
struct SortedPixels {
  struct Kind {
    std::array<Taps, 3> taps;
    Index begin, end;
  };
  Kind kinds[block_pixels];
  Index kind_count = 0;
  /// For each pixel: where its first tap in the image lies, and its number in the output.
  Index corners[block_pixels], pixels[block_pixels];

  SortedPixels(const Sweep& s, std::span<const Stretch> given) {
    struct Alike {
      Index kind, corner, pixel, count;
    } runs[block_pixels];
    Index run_count = 0;
    const auto& [deep, down, across] = s.axes;
    const auto first_place = [](const Sweep::Axis& axis, Index at, Taps taps) {
      return taps.end == 0 ? 0 : at * axis.stride - axis.before + taps.first * axis.dilation;
    };
    // No window from here on has all of its taps.
    const Index reach = across.inputs + across.before - (across.size - 1) * across.dilation;
    const Index inner_end = reach > 0 ? (reach - 1) / across.stride + 1 : 0;
    for (auto [pixel, left] : given) {
      while (left > 0) {
        const Index line = pixel / across.outputs, slice = line / down.outputs;
        const Index y = line % down.outputs, z = slice % deep.outputs;
        std::array taps{deep.taps_of(z), down.taps_of(y), Taps{}};
        const Index in_line =
            (slice / deep.outputs * deep.inputs + first_place(deep, z, taps[0])) * down.inputs +
            first_place(down, y, taps[1]);
        Index x = pixel % across.outputs;
        for (const Index end = HWY_MIN(x + left, across.outputs); x < end;) {
          taps[2] = across.taps_of(x);
          Index next = taps[2] == Taps{0, across.size} ? HWY_MIN(inner_end, end) : x + 1;
          while (next < end && across.taps_of(next) == taps[2]) ++next;
          const Index kind = kind_of(taps), count = next - x;
          kinds[kind].end += count;
          runs[run_count++] = {
              kind, (in_line * across.inputs + first_place(across, x, taps[2])) * s.in_stride,
              pixel, count};
          x = next, pixel += count, left -= count;
        }
      }
    }
    for (Index i = 0, begin = 0; i < kind_count; ++i) {
      kinds[i].begin = begin;
      begin += std::exchange(kinds[i].end, begin);
    }
    for (const auto& [kind, corner, pixel, count] : std::span{runs, runs + run_count}) {
      const Index at = std::exchange(kinds[kind].end, kinds[kind].end + count);
      const Index step = kinds[kind].taps[2].end == 0 ? 0 : across.stride * s.in_stride;
      for (Index i = 0; i < count; ++i) {
        corners[at + i] = corner + i * step;
        pixels[at + i] = pixel + i;
      }
    }
  }

 private:
  Index kind_of(const std::array<Taps, 3>& taps) {
    for (Index i = kind_count - 1; i >= 0; --i)
      if (kinds[i].taps == taps) return i;
    kinds[kind_count] = {taps, 0, 0};
    return kind_count++;
  }
};

/// Numbers of a window that follow one another in the image.
struct Strand {
  Index offset;  ///< From its first tap in the image.
  Index depth, length;
};

/// Those from `begin` to `end` of the depth. Returns how many there are.
Index find_strands(const Sweep& s, const std::array<Taps, 3>& taps, Index begin, Index end,
                   Strand* out) {
  const auto& [deep, down, across] = s.axes;
  const Index line_depth = across.size * s.channels, step = across.dilation * s.in_stride;
  const Index length = step == s.channels ? (taps[2].end - taps[2].first) * s.channels : s.channels;
  Index count = 0, line = begin / line_depth;
  for (Index z = line / down.size, y = line % down.size; line * line_depth < end; ++line) {
    if (z >= taps[0].first && z < taps[0].end && y >= taps[1].first && y < taps[1].end) {
      Index offset = ((z - taps[0].first) * deep.dilation * down.inputs +
                      (y - taps[1].first) * down.dilation) *
                     across.inputs * s.in_stride;
      const Index last = HWY_MIN(line * line_depth + taps[2].end * s.channels, end);
      for (Index k = line * line_depth + taps[2].first * s.channels; k < last;
           k += length, offset += step)
        if (const Index first = HWY_MAX(k, begin); first < HWY_MIN(k + length, last))
          out[count++] = {offset + first - k, first, HWY_MIN(k + length, last) - first};
    }
    if (++y == down.size) y = 0, ++z;
  }
  return count;
}

/// Pixels of one kind by one panel, over a part of the depth. The pointers are at the panel.
struct WindowProduct {
  const SortedPixels& sorted;
  std::span<const Strand> strands;
  const float *x, *filters;
  Index filter_depth, columns;
  float* out;
  Index out_stride;
  bool resumes;  ///< The sums go on from what `out` holds.
  const float *bias, *addend;
  Index addend_stride;
  bool relu;

  /// Stores the sums of a pixel for the columns from `column` on.
  HWY_INLINE void finish(Vec sum, Index pixel, Index column, Index left) const {
    float* to = out + pixel * out_stride + column;
    if (resumes) sum = sum + load(to, left);
    if (bias) sum = sum + load(bias + column, left);
    if (addend) sum = sum + load(addend + pixel * addend_stride + column, left);
    store(relu ? HWY_NAMESPACE::relu(sum) : sum, to, left);
  }
};

/// The pixels from `row` to `end`. For every four steps it fetches so many bytes from `fetched` on.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_windows(const WindowProduct& given, Index row, Index end,
                                   const char*& fetched, Index fetch_step) {
  const WindowProduct p = given;
  for (; row < end; row += Rows) {
    Sums<Rows, Vectors> sums, others;
    const float* rows[Rows];
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) {
      rows[r] = p.x + p.sorted.corners[row + r];
      const Index pixel = p.sorted.pixels[row + r];
      Sums<1, Vectors>::each_line(0, [&](Index at) HWY_ATTR {
        claim(p.out + pixel * p.out_stride + at);
        if (p.addend) __builtin_prefetch(p.addend + pixel * p.addend_stride + at);
      });
    }
    const char* next = fetched;
    for (const Strand& strand : p.strands) {
      const float* b = p.filters + strand.depth * panel;
      const float* last = b + strand.length * panel;
      Index at = strand.offset;
      for (; last - b > 3 * panel; at += 4, b += 4 * panel, next += fetch_step) {
        __builtin_prefetch(next, 0, 2);
        sums.add_steps(others, rows, at, b);
      }
      for (; b < last; ++at, b += panel) sums.add_step(rows, at, b);
    }
    fetched = next;
    sums.join(others);
    asm volatile("" : "+r"(row));  // Else the addresses below are made early, and spilled.
    const Index* pixels = p.sorted.pixels + row;
    if (p.columns >= Index{Vectors} * lanes) {
      const auto add_rows = [&](const float* from, Index stride) HWY_ATTR {
#pragma GCC unroll 12
        for (Index i = 0; i < Index{Rows} * Vectors; ++i)
          sums.all[i] = sums.all[i] +
                        hn::LoadU(tag, from + pixels[i / Vectors] * stride + i % Vectors * lanes);
      };
      if (p.resumes) add_rows(p.out, p.out_stride);
      if (p.bias) sums.add(p.bias, 0);
      if (p.addend) add_rows(p.addend, p.addend_stride);
      if (p.relu) sums.each(0, [](Vec& sum, Index) HWY_ATTR { sum = relu(sum); });
#pragma GCC unroll 12
      for (Index i = 0; i < Index{Rows} * Vectors; ++i)
        hn::StoreU(sums.all[i], tag,
                   p.out + pixels[i / Vectors] * p.out_stride + i % Vectors * lanes);
      continue;
    }
    alignas(64) float held[Rows * panel];
    sums.store(held, panel);
    for (Index r = 0; r < Rows; ++r)
      for (Index c = 0; c < p.columns; c += lanes)
        p.finish(hn::Load(tag, held + r * panel + c), pixels[r], c, p.columns - c);
  }
}

template <int Vectors>
void multiply_kind(const WindowProduct& p, Index begin, Index end, const char*& fetched,
                   Index fetch_step) {
  static constexpr void (*loops[])(const WindowProduct&, Index, Index, const char*&, Index) = {
      multiply_windows<1, Vectors>, multiply_windows<2, Vectors>, multiply_windows<3, Vectors>,
      multiply_windows<4, Vectors>, multiply_windows<5, Vectors>, multiply_windows<6, Vectors>};
  const Index rows = end - begin, tiles = (rows + tile_rows - 1) / tile_rows;
  const Index height = rows / tiles, taller = begin + rows % tiles * (height + 1);
  if (taller > begin) loops[height](p, begin, taller, fetched, fetch_step);
  loops[height - 1](p, taller, end, fetched, fetch_step);
}

/// The same for few filters, three pixels at a time. The last pixel stands in for any that lack.
template <int Columns>
void dot_kind(const WindowProduct& p, Index row, Index end, const char*& /*fetched*/,
              Index /*fetch_step*/) {
  for (; row < end; row += 3) {
    Sums<3, Columns> sums;
    const float* rows[3];
    for (Index r = 0; r < 3; ++r) rows[r] = p.x + p.sorted.corners[HWY_MIN(row + r, end - 1)];
    for (const auto [offset, depth, length] : p.strands) {
      const auto add = [&](Index at, const float* weights, Index left) HWY_ATTR {
        const Vec x[3] = {load(rows[0] + at, left), load(rows[1] + at, left),
                          load(rows[2] + at, left)};
#pragma GCC unroll 4
        for (Index c = 0; c < Columns; ++c) {
          const Vec weight = load(weights + c * p.filter_depth, left);
#pragma GCC unroll 3
          for (Index r = 0; r < 3; ++r)
            sums.all[r * Columns + c] = hn::MulAdd(x[r], weight, sums.all[r * Columns + c]);
        }
      };
      Index k = 0;
      for (; k + lanes <= length; k += lanes) add(offset + k, p.filters + depth + k, lanes);
      if (k < length) add(offset + k, p.filters + depth + k, length - k);
    }
    Vec totals[3] = {splat(0), splat(0), splat(0)};
#pragma GCC unroll 12
    for (Index i = 0; i < 3L * Columns; ++i)
      totals[i / Columns] = hn::IfThenElse(hn::FirstN(tag, i % Columns), totals[i / Columns],
                                           hn::SumOfLanes(tag, sums.all[i]));
    for (Index r = 0; r < HWY_MIN(3, end - row); ++r)
      p.finish(totals[r], p.sorted.pixels[row + r], 0, Columns);
  }
}
}  // namespace

void convolve_pixels(const Sweep& s, const Convolution& run, std::span<const Stretch> pixels,
                     Index first, Index end) {
  static constexpr decltype(&dot_kind<1>) dots[] = {dot_kind<1>, dot_kind<2>, dot_kind<3>,
                                                    dot_kind<4>};
  const SortedPixels sorted{s, pixels};
  const bool is_few = has_few_filters(s, lanes);
  const Index depth = s.depth(), panels = panels_of(s), width = is_few ? s.filters : panel;
  const Index cuts = (depth - 1) / HWY_MIN(longest_part, most_taps * s.channels) + 1;
  const Index part = HWY_MIN(((depth - 1) / cuts / 4 + 1) * 4, most_taps * s.channels);
  const Index tiles = (sorted.kinds[sorted.kind_count - 1].end - 1) / tile_rows + 1;
  const Index fetch_step = HWY_MIN(4 * panel * 4 / tiles + 4, 64);
  const Epilogue& epilogue = run.epilogue;
  Strand strands[most_taps + 2];
  for (Index k = 0; k < depth; k += part) {
    const bool ends = k + part >= depth;
    for (Index i = first; i < end; ++i) {
      const Index group = i / panels, own = i % panels * panel, column = group * s.filters + own;
      WindowProduct p{sorted,
                      {},
                      run.x + group * s.channels,
                      run.filters + i * depth * width,
                      depth,
                      HWY_MIN(panel, s.filters - own),
                      run.out + column,
                      s.out_stride,
                      k > 0,
                      k == 0 && run.bias ? run.bias + column : nullptr,
                      ends && epilogue.addend ? epilogue.addend + column : nullptr,
                      epilogue.addend_stride,
                      ends && epilogue.relu};
      const Index next = i + 1 < end ? (i + 1) * depth + k : first * depth + (ends ? 0 : k + part);
      const auto* fetched = reinterpret_cast<const char*>(run.filters + next * width);
      const auto multiply = is_few               ? dots[s.filters - 1]
                            : p.columns <= lanes ? multiply_kind<1>
                                                 : multiply_kind<2>;
      for (const auto& kind : std::span{sorted.kinds, sorted.kinds + sorted.kind_count}) {
        p.strands = {strands,
                     strands + find_strands(s, kind.taps, k, HWY_MIN(k + part, depth), strands)};
        if (!p.strands.empty() || k == 0 || ends)
          multiply(p, kind.begin, kind.end, fetched, fetch_step);
      }
    }
  }
}

Index direct_filter_floats(const Sweep& s) {
  return s.groups * s.depth() * (has_few_filters(s, lanes) ? s.filters : panels_of(s) * panel);
}

void pack_direct_filters(const Sweep& s, const FilterSource& source, float* packed) {
  const Index taps = s.taps(), depth = s.depth(), panels = panels_of(s);
  const bool is_few = has_few_filters(s, lanes), flips = source.is_transposed;
  const Index filter_step = flips ? taps : depth, channel_step = flips ? s.filters * taps : taps;
  core::parallel_for(s.groups * panels, depth * panel, [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) {
      const Index own = i % panels * panel, columns = HWY_MIN(panel, s.filters - own);
      const char* from = static_cast<const char*>(source.weights) +
                         (i / panels * s.filters * depth + own * filter_step) * 4;
      if (is_few) {
        for (Index f = 0; f < columns; ++f)
          transpose(from + f * filter_step * 4, channel_step,
                    packed + (i * columns + f) * depth + (flips ? depth - s.channels : 0),
                    flips ? -s.channels : s.channels, s.channels, taps);
        continue;
      }
      float* to = packed + i * depth * panel;
      if (columns < panel) std::fill_n(to, depth * panel, 0.0F);
      for (Index c = 0; c < s.channels; ++c)
        transpose(from + c * channel_step * 4, filter_step,
                  to + (c + (flips ? depth - s.channels : 0)) * panel,
                  (flips ? -s.channels : s.channels) * panel, columns, taps);
    }
  });
  if (source.scale) HWY_NAMESPACE::scale_filters(s, source.scale, packed);
}

void scale_filters(const Sweep& s, const float* scale, float* packed) {
  const Index depth = s.depth(), panels = panels_of(s);
  if (has_few_filters(s, lanes)) {
    for (Index i = 0; i < s.groups * s.filters * depth; ++i) packed[i] *= scale[i / depth];
    return;
  }
  core::parallel_for(s.groups * panels, depth * 4, [&](Index begin, Index end, int) HWY_ATTR {
    for (Index i = begin; i < end; ++i)
      scale_panel(packed + i * depth * panel, depth,
                  scale + i / panels * s.filters + i % panels * panel,
                  s.filters - i % panels * panel);
  });
}

void convolve_directly(const Sweep& s, const Convolution& run) {
  const Index pixels = s.pixels(), threads = core::available_threads(), own = panels_of(s);
  const Index panels = s.groups * own, columns = s.groups * s.filters;
  if (pixels == 0) return;
  Index blocks = (pixels - 1) / block_pixels + 1;
  if (blocks > 1 || panels < threads) blocks = (blocks + threads - 1) / threads * threads;
  const Index height = (pixels - 1) / blocks + 1, cost = height * (s.depth() + 16) * panel / 8;
  const auto column_of = [&](Index i) { return i / own * s.filters + i % own * panel; };
  // A task is one block by one panel. Those of a thread are joined where they can be.
  const Index tasks = ((pixels - 1) / height + 1) * panels;
  const Index grain = HWY_MAX(HWY_MIN(panels, 256 / panel), 100'000 / cost / panels * panels);
  core::parallel_for(
      tasks, cost,
      [&](Index task, Index end, int) {
        while (task < end) {
          const Index first = task % panels, top = task / panels * height;
          const Index last = first + std::min({end - task, panels - first, 512 / panel});
          const Stretch block{top, HWY_MIN(height, pixels - top)};
          convolve_pixels(s, run, {&block, 1}, first, last);
          if (!run.epilogue.is_plain())
            run.epilogue.rows(top * columns + column_of(first), block.length,
                              column_of(last) - column_of(first), columns);
          task += last - first;
        }
      },
      threads > 1 && tasks >= 4 * threads * grain ? grain : 0);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(direct_filter_floats);
HWY_EXPORT(pack_direct_filters);
HWY_EXPORT(convolve_directly);

Index direct_filter_floats(const Sweep& sweep) {
  return HWY_DYNAMIC_DISPATCH(direct_filter_floats)(sweep);
}

void pack_direct_filters(const Sweep& sweep, const FilterSource& source, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_direct_filters)(sweep, source, packed);
}

void convolve_directly(const Sweep& sweep, const Convolution& run) {
  HWY_DYNAMIC_DISPATCH(convolve_directly)(sweep, run);
}
}  // namespace onednnl::native::simd
#endif
