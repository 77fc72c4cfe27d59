// The gradient of a convolution's filters: the transpose of its windows, times the gradient of its
// output. The depth of that product is the pixels, which come a block at a time. The input of a
// block is copied once, with its padding, into a plane for each channel. Any tap of any pixel then
// lies at the sum of two offsets.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstdint>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/copies.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/filter_gradient.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
constexpr Index block_pixels = 256;

constexpr Index parts_in(Index length, Index most) { return (length + most - 1) / most; }
/// The length of even parts, in whole units, that are about `most` long at most.
constexpr Index even_part(Index length, Index most, Index unit = 1) {
  return parts_in(length, parts_in(length, HWY_MAX(most, 1)) * unit) * unit;
}

/// One axis of the planes. It is a run of the input, or where that would be longer, a run of the
/// block's `places` for each tap.
struct PlaneAxis {
  Windows::Axis window;
  Index places, reach = (places - 1) * window.stride + (window.size - 1) * window.dilation + 1;
  bool is_whole = reach <= places * window.size;
  Index runs = is_whole ? 1 : window.size, run = is_whole ? reach : places, length = runs * run;
  Index step = is_whole ? 1 : window.stride;  ///< In the input, along a run.

  Index offset(Index place, Index tap) const {
    return is_whole ? place * window.stride + tap * window.dilation : tap * places + place;
  }
  /// Where a run starts in the input, for a block that starts at this place.
  Index source(Index place, Index which) const {
    return place * window.stride - window.before + which * window.dilation;
  }
};

/// So many lines or columns, from `first` on.
struct Range {
  Index first, count;
};

/// Rows that will be needed soon. Each tile fetches one cache line of some of them.
struct ComingRows {
  const float* data;
  Index rows, stride, width;
};

struct GradientTile {
  const float* rows[tile_rows];
  const std::int32_t* offsets;  ///< Of each pixel.
  const float* b;
  Index depth;
  float* c;
  const float* next;
  Index next_stride;
};

/// Adds to a tile of c, whose rows are as long as those of b.
template <int Vectors>
HWY_NOINLINE void add_gradient_tile(const GradientTile& t) {
  constexpr Index width = Index{Vectors} * lanes, count = Index{tile_rows} * Vectors;
  Vec sums[count];
  const float* rows[tile_rows];
#pragma GCC unroll 24
  for (Vec& sum : sums) sum = splat(0);
#pragma GCC unroll 6
  for (Index r = 0; r < tile_rows; ++r) rows[r] = t.rows[r];
  for (Index i = 0; i < count * lanes; i += 16) __builtin_prefetch(t.c + i, 1, 2);
  const float *b = t.b, *next = t.next;
  const std::int32_t *offset = t.offsets, *end = offset + t.depth;
  for (; end - offset >= 4; offset += 4, b += 4 * width, next += t.next_stride) {
    __builtin_prefetch(next, 0, 2);
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i)
      add_strip_row<tile_rows, Vectors>(rows, offset[i], b + i * width, sums);
  }
  for (; offset < end; ++offset, b += width)
    add_strip_row<tile_rows, Vectors>(rows, *offset, b, sums);
  float* c = t.c;
#pragma GCC unroll 24
  for (Index i = 0; i < count; ++i)
    hn::StoreU(hn::LoadU(tag, c + i * lanes) + sums[i], tag, c + i * lanes);
}

/// A task is some filters by some rows, which are the taps of each channel. It goes through all the
/// pixels, so the result does not depend on the threads.
class FilterGradient {
 public:
  FilterGradient(const Windows& windows, Index threads) : w_(as_one_line(windows)) {
    const Index most = HWY_MIN(HWY_MAX(planes_room / plane_, 1) * taps_, 576);
    Index tasks = parts_in(rows_, most);
    task_filters_ = even_part(filters_, HWY_MAX(65536 / HWY_MIN(rows_, most), 128), strip);
    while (tasks * parts_in(filters_, task_filters_) % threads != 0 &&
           tasks * 4 * tile_rows < rows_)
      ++tasks;
    task_rows_ = parts_in(rows_, tasks * tile_rows) * tile_rows;
  }

  Index tasks() const { return parts_in(rows_, task_rows_) * parts_in(filters_, task_filters_); }
  Index cost() const {
    return w_.output.batch * w_.output.height * w_.output.width * task_rows_ * task_filters_ / 8;
  }
  Index scratch() const {
    return (block_pixels * strip + task_rows_ * task_filters_ + (task_rows_ / taps_ + 2) * plane_ +
            15) /
           16 * 16;
  }

  void run(Index task, const float* x, const float* gradient, float* out, float* scratch) const {
    const Index groups = parts_in(filters_, task_filters_), row = task / groups * task_rows_,
                filter = task % groups * task_filters_;
    const Range rows{row, HWY_MIN(task_rows_, rows_ - row)},
        filters{filter, HWY_MIN(task_filters_, filters_ - filter)};
    const Range channels{row / taps_, (row + rows.count - 1) / taps_ + 1 - row / taps_};
    float *packed = scratch, *sums = packed + block_pixels * strip,
          *planes = sums + task_rows_ * task_filters_;
    std::fill(sums, planes, 0.0F);
    Index row_offsets[576];
    for (Index r = 0; r < task_rows_; ++r) {
      const Index at = row + HWY_MIN(r, rows.count - 1), tap = at % taps_;
      row_offsets[r] = (at / taps_ - channels.first) * plane_ +
                       down_.offset(0, tap / w_.across.size) * across_.length +
                       across_.offset(0, tap % w_.across.size);
    }
    const Index pixels = w_.output.batch * w_.output.height * w_.output.width;
    for (Index pixel = 0, depth = 0; pixel < pixels; pixel += depth) {
      std::int32_t offsets[block_pixels];
      depth = copy_block(x, pixel, channels, planes, offsets);
      const ComingRows coming[] = {
          {gradient + (pixel + depth) * filters_ + filter, depth, filters_, filters.count},
          rows_of_input(x, pixel + depth, depth, channels)};
      for (Index j = 0, turn = 0; j < filters.count; j += strip) {
        const Index left = HWY_MIN(strip, filters.count - j), width = in_vectors(left);
        for (Index k = 0; k < depth; ++k)
          for (Index i = 0; i < width; i += lanes)
            hn::StoreU(load(gradient + (pixel + k) * filters_ + filter + j + i, left - i), tag,
                       packed + k * width + i);
        for (Index r = 0; r < rows.count; r += tile_rows) {
          GradientTile tile{{},     offsets, packed, depth, sums + j * task_rows_ + r * width,
                            packed, 0};
          for (Index i = 0; i < tile_rows; ++i) tile.rows[i] = planes + row_offsets[r + i];
          if (pixel + depth < pixels) aim(tile, coming, turn++);
          tiles[width / lanes - 1](tile);
        }
      }
    }
    for (Index j = 0; j < filters.count; j += strip) {
      const Index left = HWY_MIN(strip, filters.count - j);
      simd::copy_words({sums + j * task_rows_, 1, in_vectors(left),
                        out + (filter + j) * rows_ + row, rows_, left, rows.count});
    }
  }

 private:
  /// So many floats stay in the second-level cache.
  static constexpr Index planes_room = 40960;
  static constexpr void (*tiles[])(const GradientTile&) = {
      add_gradient_tile<1>, add_gradient_tile<2>, add_gradient_tile<HWY_MIN(3, strip_vectors)>,
      add_gradient_tile<strip_vectors>};

  /// Where each pixel is its own window, the lines of small images need not be kept apart.
  static Windows as_one_line(Windows w) {
    const auto is_plain = [](const Windows::Axis& axis) {
      return axis.size == 1 && axis.stride == 1 && axis.before == 0;
    };
    if (!is_plain(w.down) || !is_plain(w.across) || w.input.height != w.output.height ||
        w.input.width != w.output.width)
      return w;
    for (Image* image : {&w.input, &w.output}) {
      image->width *= image->batch * image->height;
      image->batch = image->height = 1;
    }
    return w;
  }

  static void aim(GradientTile& tile, const ComingRows (&coming)[2], Index turn) {
    const Index each = HWY_MAX(tile.depth / 4, 1);
    for (const auto& [data, rows, stride, width] : coming) {
      const Index lines = parts_in(width, 16), turns = parts_in(rows, each) * lines;
      if (turn < turns) {
        tile.next = data + turn / lines * each * stride + turn % lines * 16;
        tile.next_stride = stride;
        return;
      }
      turn -= turns;
    }
  }

  /// About those that so many pixels of the output read.
  ComingRows rows_of_input(const float* x, Index pixel, Index count, Range channels) const {
    const Image &in = w_.input, &out = w_.output;
    const Index line = pixel / out.width, y = line % out.height * w_.down.stride;
    const Index first = (line / out.height * in.height + HWY_MIN(y, in.height)) * in.width +
                        HWY_MIN(pixel % out.width * w_.across.stride, in.width);
    return {x + first * in.stride + channels.first,
            count * HWY_MIN(w_.down.stride * w_.across.stride, 4) * 5 / 4, in.stride,
            channels.count};
  }

  /// Fills the planes and the offsets of the block that starts at `pixel`, and returns its size.
  Index copy_block(const float* x, Index pixel, Range channels, float* planes,
                   std::int32_t* offsets) const {
    const Image &in = w_.input, &out = w_.output;
    const Index left = pixel % out.width, top = pixel / out.width % out.height,
                image = pixel / out.width / out.height,
                images = HWY_MIN(images_, out.batch - image);
    const Index lines = HWY_MIN(down_.places, out.height - top),
                columns = HWY_MIN(across_.places, out.width - left);
    std::fill_n(planes, channels.count * plane_, 0.0F);
    for (Index n = 0; n < images; ++n) {
      const Index start = n * down_.length * across_.length;
      for (Index i = 0; i < lines; ++i)
        for (Index j = 0; j < columns; ++j)
          *offsets++ = static_cast<std::int32_t>(start + down_.offset(i, 0) * across_.length +
                                                 across_.offset(j, 0));
      for (Index i = 0; i < down_.length; ++i) {
        const Index y = down_.source(top, i / down_.run) + i % down_.run * down_.step;
        for (Index run = 0; y >= 0 && y < in.height && run < across_.runs; ++run) {
          const Index from = across_.source(left, run), step = across_.step;
          const Index first = parts_in(HWY_MAX(-from, 0), step),
                      end = HWY_MIN(parts_in(HWY_MAX(in.width - from, 0), step), across_.run);
          if (first >= end) continue;
          const Index source = ((image + n) * in.height + y) * in.width + from + first * step;
          simd::copy_words({x + source * in.stride + channels.first, 1, step * in.stride,
                            planes + start + i * across_.length + run * across_.run + first, plane_,
                            channels.count, end - first});
        }
      }
    }
    return images * lines * columns;
  }

  Windows w_;
  Index taps_ = w_.down.size * w_.across.size, rows_ = w_.input.channels * taps_,
        filters_ = w_.output.channels;
  /// With one tap, a task needs many more channels to repay its copies.
  Index block_ = taps_ == 1 ? block_pixels / 2 : block_pixels;
  /// A block is a part of a line, some lines, or some images.
  PlaneAxis across_{w_.across, even_part(w_.output.width, block_)};
  PlaneAxis down_{w_.down, w_.output.width > block_
                               ? 1
                               : even_part(w_.output.height, block_ / w_.output.width)};
  Index images_ = even_part(w_.output.batch, block_ / (w_.output.height * w_.output.width));
  /// An odd number of cache lines, which spreads the planes over the sets of the cache.
  Index plane_ = (parts_in(images_ * down_.length * across_.length, 16) | 1) * 16;
  Index task_rows_, task_filters_;
};
}  // namespace

Index filter_gradient_scratch(const Windows& windows, Index threads) {
  return FilterGradient{windows, threads}.scratch() * threads;
}

void filter_gradient(const Windows& windows, Index threads, const float* x, const float* gradient,
                     float* out, float* scratch) {
  const FilterGradient job{windows, threads};
  core::parallel_for(
      job.tasks(), job.cost(),
      [&](Index begin, Index end, int thread) HWY_ATTR {
        for (Index task = begin; task < end; ++task)
          job.run(task, x, gradient, out, scratch + thread * job.scratch());
      },
      1);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(filter_gradient_scratch);
HWY_EXPORT(filter_gradient);

Index filter_gradient_scratch(const Windows& windows, Index threads) {
  return HWY_DYNAMIC_DISPATCH(filter_gradient_scratch)(windows, threads);
}

void filter_gradient(const Windows& windows, Index threads, const float* x, const float* gradient,
                     float* out, float* scratch) {
  HWY_DYNAMIC_DISPATCH(filter_gradient)(windows, threads, x, gradient, out, scratch);
}
}  // namespace onednnl::native::simd
#endif
