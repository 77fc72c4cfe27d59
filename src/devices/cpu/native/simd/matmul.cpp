// The inner loop of every product, and products whose operands are both packed as they go.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstring>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
#include "devices/cpu/native/simd/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/matmul.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// The end of a tile that has fewer columns than a panel.
HWY_NOINLINE void store_narrow(const PanelProduct& p, const float* sums, Index row, Index rows) {
  for (Index r = row; r < row + rows; ++r, sums += panel) {
    for (Index i = 0; i < p.columns; i += lanes) {
      const Index left = p.columns - i;
      Vec sum = hn::LoadU(tag, sums + i);
      if (p.start) sum = sum + load(p.start + r * p.start_stride + i, left);
      if (p.addend) sum = sum + load(p.addend + r * p.addend_stride + i, left);
      store(p.relu ? relu(sum) : sum, p.c + r * p.c_stride + i, left);
    }
  }
}

/// The tiles from `row` to `end`. A core that is shared runs short of instruction slots before it
/// does of multipliers. So where `a` has this constant `Step`, the loop takes four at a time.
template <int Rows, Index Step, int Vectors = 2>
HWY_NOINLINE void multiply_tiles(const PanelProduct& p, Index row, Index end, const char*& fetched,
                                 Index fetch_step) {
  for (; row < end; row += Rows) {
    Sums<Rows, Vectors> sums;
    const float* rows[Rows];
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      rows[r] = Step == column_gap ? p.a + row + r : p.a + (row + r) * p.a_stride;
    }
    sums.each_line(p.c_stride, [&](Index at) HWY_ATTR { claim(p.c + row * p.c_stride + at); });
    if (p.addend)
      sums.each_line(p.addend_stride,
                     [&](Index at) { __builtin_prefetch(p.addend + row * p.addend_stride + at); });
    const char* next = fetched;
    const float* b = p.b;
    const float* last = b + p.depth * panel;
    Index at = 0;
    for (; Step > 0 && b + 3 * panel < last;
         at += 4 * Step, b += 4 * panel, next += 4 * fetch_step) {
      __builtin_prefetch(next, 0, 2);
#pragma GCC unroll 4
      for (Index k = 0; k < 4; ++k) sums.add_step(rows, at + k * Step, b + k * panel);
    }
    for (; b < last; at += p.a_step, b += panel, next += fetch_step) {
      __builtin_prefetch(next, 0, 2);
      sums.add_step(rows, at, b);
    }
    fetched = next;
    asm volatile("" : "+r"(row));  // Else the addresses below are made early, and spilled.
    if (p.columns < Index{Vectors} * lanes) {
      float narrow[Rows * panel];
      sums.store(narrow, panel);
      store_narrow(p, narrow, row, Rows);
      continue;
    }
    if (p.start) sums.add(p.start + row * p.start_stride, p.start_stride);
    if (p.addend) sums.add(p.addend + row * p.addend_stride, p.addend_stride);
    if (p.relu) sums.each(0, [](Vec& sum, Index) HWY_ATTR { sum = relu(sum); });
    sums.store(p.c + row * p.c_stride, p.c_stride);
  }
}

/// Both blocks stay in the second-level cache.
constexpr Index block_depth = 256, block_rows = Index{12} * tile_rows, block_columns = 256;

/// Rows that lie far apart are fetched so many ahead, for the processor does not foresee them.
constexpr Index ahead = 8;

void pack_block(const Matrix& b, Index depth, Index width, float* to) {
  const Index whole = b.column_stride == 1 ? width / panel * panel : 0;
  for (Index k = 0; whole > 0 && k < depth; ++k) {
    for (Index j = 0; j < whole; j += panel) {
      const float* from = b.from(k, j).data;
      __builtin_prefetch(from + ahead * b.row_stride);
      hn::StoreU(hn::LoadU(tag, from), tag, to + j * depth + k * panel);
      hn::StoreU(hn::LoadU(tag, from + lanes), tag, to + j * depth + k * panel + lanes);
    }
  }
  for (Index j = whole; j < width; j += panel)
    pack_columns(b.from(0, j), depth, width - j, to + j * depth);
}

/// Some rows and columns of one product.
struct Part {
  Matrix a, b;
  Index top;  ///< The row of the output at which the product starts.
  Index row, last_row, column, last_column;
};

/// Adds to `out` the product of a row and four vectors of columns, whose rows are contiguous.
void add_scaled_rows(const float* x, const Matrix& b, Index depth, Index width, float* out) {
  Vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  for (Index k = 0; k < depth; ++k) {
    const float* row = b.from(k, 0).data;
    __builtin_prefetch(row + ahead * b.row_stride);
#pragma GCC unroll 4
    for (Index v = 0; v < 4; ++v)
      if (v * lanes < width)
        sums[v] = hn::MulAdd(splat(x[k]), load(row + v * lanes, width - v * lanes), sums[v]);
  }
  for (Index at = 0; at < width; at += lanes)
    store(load(out + at, width - at) + sums[at / lanes], out + at, width - at);
}

/// The same where the columns are contiguous.
void add_dot_products(const float* x, const Matrix& b, Index depth, Index width, float* out) {
  for (Index j = 0; j < width; ++j) {
    const float* column = b.from(0, j).data;
    Vec sum = splat(0);
    for (Index k = 0; k < depth; k += lanes)
      sum = hn::MulAdd(load(x + k, depth - k), load(column + k, depth - k), sum);
    out[j] += hn::ReduceSum(tag, sum);
  }
}

/// One row reads each element of `b` once, so packing would only double the reads.
void multiply_row(const BatchedProduct& p, const Part& part) {
  const Index count = part.last_column - part.column;
  float* out = p.out + part.top * p.columns + part.column;
  for (Index j = 0; j < count; ++j) out[j] = p.bias ? p.bias[part.column + j] : 0;
  const auto add = part.b.column_stride == 1 ? add_scaled_rows : add_dot_products;
  const Index step = part.b.column_stride == 1 ? block_depth / 2 : 4 * block_depth,
              width = Index{4} * lanes;
  for (Index k = 0; k < p.depth; k += step)
    for (Index j = 0; j < count; j += width)
      add(part.a.data + k, part.b.from(k, part.column + j), HWY_MIN(step, p.depth - k),
          HWY_MIN(width, count - j), out + j);
  p.epilogue.rows(out - p.out, 1, count, p.columns);
}

void multiply_part(const BatchedProduct& p, const Part& part, float* scratch) {
  if (part.column >= part.last_column) return;
  if (p.rows == 1 && part.a.column_stride == 1) return multiply_row(p, part);
  float *left = scratch, *right = scratch + column_gap * block_depth;
  for (Index first = part.column; first < part.last_column; first += block_columns) {
    const Index width = HWY_MIN(block_columns, part.last_column - first);
    for (Index k = 0; k < p.depth; k += block_depth) {
      const Index depth = HWY_MIN(block_depth, p.depth - k);
      pack_block(part.b.from(k, first), depth, width, right);
      for (Index row = part.row; row < part.last_row; row += block_rows) {
        const Index rows = HWY_MIN(block_rows, part.last_row - row);
        Matrix a = part.a.from(row, k);
        if (a.column_stride != 1) a = pack_transposed(a, rows, depth, left);
        const Index at = (part.top + row) * p.columns + first;
        const bool ends = k + depth == p.depth;
        for (Index j = 0; j < width; j += panel) {
          float* c = p.out + at + j;
          const float* bias = p.bias ? p.bias + first + j : nullptr;
          PanelProduct tiles{
              a.data,    a.row_stride,     right + j * depth,     depth,          c, p.columns,
              width - j, k > 0 ? c : bias, k > 0 ? p.columns : 0, a.column_stride};
          tiles.addend_stride = p.epilogue.addend_stride;
          if (ends && p.epilogue.addend)
            tiles.addend = p.epilogue.addend + (part.top + row) * tiles.addend_stride + first + j;
          tiles.relu = ends && p.epilogue.relu;
          multiply_panel(tiles, rows);
        }
        if (ends && !p.epilogue.is_plain()) p.epilogue.rows(at, rows, width, p.columns);
      }
    }
  }
}
}  // namespace

void multiply_panel(const PanelProduct& p, Index rows) {
  using Tiles = void (*)(const PanelProduct&, Index, Index, const char*&, Index);
  static constexpr Tiles plain[] = {multiply_tiles<1, 0>, multiply_tiles<2, 0>,
                                    multiply_tiles<3, 0>, multiply_tiles<4, 0>,
                                    multiply_tiles<5, 0>, multiply_tiles<6, 0>};
  static constexpr Tiles by_rows[] = {multiply_tiles<4, 1>, multiply_tiles<5, 1>,
                                      multiply_tiles<6, 1>};
  static constexpr Tiles by_columns[] = {
      multiply_tiles<4, column_gap>, multiply_tiles<5, column_gap>, multiply_tiles<6, column_gap>};
  static constexpr Tiles halves[] = {multiply_tiles<4, 1, 1>, multiply_tiles<5, 1, 1>,
                                     multiply_tiles<6, 1, 1>};
  if (rows == 0) return;
  const Index tiles = (rows + tile_rows - 1) / tile_rows;
  const Index step = p.next ? (p.next_bytes - 1) / HWY_MAX(tiles * p.depth, 1) + 1 : 0;
  const auto* next = static_cast<const char*>(p.next ? p.next : p.b);
  const Tiles* lean = step > 16       ? nullptr
                      : p.a_step == 1 ? (p.columns <= lanes ? halves : by_rows)
                      : p.a_stride == 1 && p.a_step == column_gap ? by_columns
                                                                  : nullptr;
  const auto run = [&](Index height, Index row, Index end) {
    if (row < end)
      (lean && height > 3 ? lean[height - 4] : plain[height - 1])(p, row, end, next, step);
  };
  // The tiles share the rows evenly: one of few rows would wait on its own sums.
  const Index height = rows / tiles, taller = rows % tiles * (height + 1);
  run(height + 1, 0, taller);
  run(height, taller, rows);
}

Matrix pack_transposed(const Matrix& from, Index rows, Index depth, float* to) {
  for (Index k = 0; k < depth; ++k) {
    const float* column = from.from(0, k).data;
    for (Index r = 0; r < rows; r += lanes) {
      __builtin_prefetch(column + ahead * from.column_stride + r);
      hn::StoreU(load(column + r, rows - r), tag, to + k * column_gap + r);
    }
  }
  return {to, 1, column_gap};
}

void pack_columns(const Matrix& from, Index depth, Index columns, float* to) {
  if (columns < panel) std::fill_n(to, depth * panel, 0.0F);
  if (from.column_stride != 1)
    return transpose(from.data, from.column_stride, to, panel, HWY_MIN(columns, panel), depth);
  for (Index k = 0; k < depth; ++k)
    for (Index i = 0; i < HWY_MIN(columns, panel); i += lanes)
      hn::StoreU(load(from.data + k * from.row_stride + i, columns - i), tag, to + k * panel + i);
}

void matmul(const BatchedProduct& p, float* scratch) {
  Index batches = 1;
  for (const BatchedProduct::Axis& axis : p.batch) batches *= axis.extent;
  // A product is cut along its longer side, unless there are enough of them to go round.
  const Index threads = core::available_threads();
  const bool by_rows = p.rows > p.columns;
  const Index length = by_rows ? p.rows : p.columns, unit = by_rows ? tile_rows : panel;
  const Index cuts = threads == 1 || batches >= 4 * threads
                         ? 1
                         : threads * std::clamp<Index>(length / 256 / threads, 1, 4);
  const Index share = ((length + unit - 1) / unit + cuts - 1) / cuts * unit;
  // Few rows wait on memory.
  const Index cost =
      HWY_MAX(p.rows, 4) * p.columns / cuts / 8 * HWY_MIN(p.depth, 1 << 12) + p.depth;
  core::parallel_for(
      batches * cuts, cost,
      [&](Index begin, Index end, int thread) {
        for (Index task = begin; task < end; ++task) {
          Part part{p.a, p.b, task / cuts * p.rows, 0, p.rows, 0, p.columns};
          Index index = task / cuts;
          for (auto axis = p.batch.rbegin(); axis != p.batch.rend(); index /= axis++->extent) {
            part.a.data += index % axis->extent * axis->a_stride;
            part.b.data += index % axis->extent * axis->b_stride;
          }
          (by_rows ? part.row : part.column) = task % cuts * share;
          (by_rows ? part.last_row : part.last_column) = HWY_MIN((task % cuts + 1) * share, length);
          multiply_part(p, part, scratch + thread * simd::matmul_scratch(p));
        }
      },
      batches * cuts / 16 / threads + 1);
}

static_assert(column_gap == 80 && block_rows <= column_gap && block_depth <= 256 &&
              block_columns <= 256);
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(matmul);

Index matmul_scratch(const BatchedProduct& p) {
  return Index{80} * 256 +
         std::min<Index>(p.depth, 256) * std::min<Index>((p.columns + 31) / 32 * 32, 256);
}

void matmul(const BatchedProduct& problem, float* scratch) {
  HWY_DYNAMIC_DISPATCH(matmul)(problem, scratch);
}
}  // namespace onednnl::native::simd
#endif
