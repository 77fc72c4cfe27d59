// Kernels along an axis: reductions other than sums in f32, softmax and norms, scans and sorting.
module;
#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
/// What sums and products are kept in: f64, or an integer that may wrap around.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
/// What a reduction of `T` is computed as. Unlike in a tile, booleans are integers.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, s64, Lane<T>>;

/// The order of `argsort`: NaN is above every number.
template <class T>
bool below(T a, T b) {
  return a < b || (a == a && b != b);  // NOLINT(misc-redundant-expression)
}

/// The index of the first largest or smallest element, or of the first NaN.
template <class T>
Extent extreme_at(const T* x, Extent length, bool largest) {
  Extent best = 0;
  auto top = Wide<T>{x[0]};
  for (Extent i = 1; i < length && top == top; ++i) {  // NOLINT(misc-redundant-expression)
    const auto next = Wide<T>{x[i]};
    if (largest ? !(next <= top) : !(next >= top)) best = i, top = next;
  }
  return best;
}

/// In halves, so that rounding errors stay small.
template <class T, class Combine>
Total<T> fold(const T* x, Extent length, Combine combine) {
  if (const Extent half = length / 2; half > 32)
    return combine(fold(x, half, combine), fold(x + half, length - half, combine));
  auto total = static_cast<Total<T>>(Wide<T>{x[0]});
  for (Extent i = 1; i < length; ++i) total = combine(total, static_cast<Total<T>>(Wide<T>{x[i]}));
  return total;
}

template <class T>
Wide<T> reduce_row(Op op, const T* x, Extent length) {
  if (op == Op::sum) return static_cast<Wide<T>>(fold(x, length, std::plus{}));
  if (op == Op::prod) return static_cast<Wide<T>>(fold(x, length, std::multiplies{}));
  if constexpr (std::is_same_v<T, float>)
    return simd::extreme_row(x, length, op == Op::max);
  else
    return x[extreme_at(x, length, op == Op::max)];
}

constexpr Extent fold_band = 256;

/// Combines the rows of a band of columns, in halves too.
template <class T>
void reduce_columns(simd::Loop combine, const T* x, Extent rows, Extent stride, int width,
                    Wide<T>* out) {
  Wide<T> buffer[fold_band];
  const auto add = [&](const Wide<T>* row) {
    const simd::Stream operands[] = {{out}, {row}};
    combine(operands, out, width, 0, 0);
  };
  if (rows <= 64) {
    std::copy_n(as_lanes(x, width, buffer), width, out);
    for (Extent row = 1; row < rows; ++row) add(as_lanes(x + row * stride, width, buffer));
    return;
  }
  reduce_columns(combine, x, rows / 2, stride, width, out);
  reduce_columns(combine, x + rows / 2 * stride, rows - rows / 2, stride, width, buffer);
  add(buffer);
}

/// The input is read as it is, however narrow. The result has its type, or else is s64.
template <class T>
void reduce(const Node& node, const Lines& lines, const T* x, void* out) {
  const Op op = node.op;
  const auto put = [&](Extent at, Wide<T> result) {
    if (node.dtype == DType::s64)
      static_cast<s64*>(out)[at] = static_cast<s64>(result);
    else
      static_cast<T*>(out)[at] = static_cast<T>(result);
  };
  if (lines.inner == 1) {
    return core::parallel_for(lines.outer, lines.length, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i)
        put(i, reduce_row(op, x + i * lines.length, lines.length));
    });
  }
  const Op step = op == Op::prod  ? Op::multiply
                  : op == Op::max ? Op::maximum
                  : op == Op::min ? Op::minimum
                                  : Op::add;
  const simd::Loop combine = loop_for(step, core::dtype_of<Wide<T>>);
  const Extent bands = core::ceil_div(lines.inner, fold_band);
  const auto run = [&](Extent begin, Extent end, int) {
    for (Extent task = begin; task < end; ++task) {
      const Extent outer = task / bands, first = task % bands * fold_band;
      const auto width = static_cast<int>(std::min(fold_band, lines.inner - first));
      Wide<T> results[fold_band];
      reduce_columns(combine, x + outer * lines.length * lines.inner + first, lines.length,
                     lines.inner, width, results);
      for (int i = 0; i < width; ++i) put(outer * lines.inner + first + i, results[i]);
    }
  };
  core::parallel_for(lines.outer * bands, lines.length * std::min(fold_band, lines.inner), run);
}

template <class T>
void scan_line(const Node& node, const T* x, Extent length, void* output, Extent line, s64* order) {
  if (node.op == Op::argmax || node.op == Op::argmin) {
    static_cast<s64*>(output)[line] = extreme_at(x, length, node.op == Op::argmax);
  } else if constexpr (std::is_same_v<T, Wide<T>>) {
    if (node.op == Op::cumsum) {
      Total<T> total = 0;
      for (Extent i = 0; i < length; ++i)
        static_cast<T*>(output)[line * length + i] = static_cast<T>(total += x[i]);
      return;
    }
    const Extent count = node.shape[node.params.axis];
    const bool descending = node.params.has(core::Flag::descending);
    const auto comes_first = [&](s64 i, s64 j) {
      return below(x[i], x[j]) ? !descending : below(x[j], x[i]) ? descending : i < j;
    };
    std::iota(order, order + length, 0);
    std::nth_element(order, order + count, order + length, comes_first);
    std::sort(order, order + count, comes_first);
    std::copy_n(order, count, static_cast<s64*>(output) + line * count);
  }
}

/// The operand's order of axes, with `axis` moved to the inside.
Lines rows_along(const Operand& x, Extent axis) {
  Dims order;
  for (const Extent other : core::memory_order(x.shape, x.strides))
    if (other != axis) order.push_back(other);
  return lines_of(x.shape, order + Dims{axis}, axis);
}
}  // namespace

Lines reduction_lines(const Operand& x, const Dims& axes) {
  Dims before, reduced, after;
  bool split = false;
  for (const Extent axis : core::memory_order(x.shape, x.strides)) {
    if (axes.contains(axis)) split |= x.shape[axis] > 1 && x.shape.permuted(after).product() > 1;
    (axes.contains(axis)                        ? reduced
     : x.shape.permuted(reduced).product() == 1 ? before
                                                : after)
        .push_back(axis);
  }
  const auto size = [&](const Dims& part) { return x.shape.permuted(part).product(); };
  // A few columns would not fill a vector.
  if (split || size(after) < 8)
    return {before + after + reduced, size(before + after), size(reduced), 1};
  return {before + reduced + after, size(before), size(reduced), size(after)};
}

KernelPtr reduce_kernel(const Task& task) {
  const Lines lines = reduction_lines(task[0], task.first().params.axes);
  return make_kernel(task, lines.order, "reduction",
                     [node = task.first(), dtype = task[0].dtype, lines](const Launch& launch) {
                       core::with_type(dtype, [&]<class T>(T) {
                         reduce(node, lines, launch.input<T>(0), launch.output);
                       });
                     });
}

KernelPtr row_kernel(const Task& task) {
  const Op op = task.first().op;
  const bool norm = op == Op::layer_norm || op == Op::rms_norm;
  const Lines lines =
      rows_along(task[0], norm ? task[0].shape.rank() - 1 : task.first().params.axis);
  const auto eps = static_cast<float>(task.first().params.alpha);
  auto kernel = make_kernel(task, lines.order, core::name_of(op), [=](const Launch& launch) {
    core::parallel_for(
        lines.outer, lines.length * (norm ? 2 : 6), [&](Extent begin, Extent end, int) {
          for (Extent i = begin; i < end; ++i) {
            const float* x = launch.input<float>(0) + i * lines.length;
            float* out = static_cast<float*>(launch.output) + i * lines.length;
            if (norm)
              simd::normalise_row(x, launch.input<float>(1),
                                  op == Op::layer_norm ? launch.input<float>(2) : nullptr, out,
                                  lines.length, eps);
            else
              simd::softmax_row(x, out, lines.length, op == Op::log_softmax);
          }
        });
  });
  kernel->overwrites = {0};
  return kernel;
}

KernelPtr scan_kernel(const Task& task, const Target& target) {
  const Node& node = task.first();
  const Lines lines = rows_along(task[0], node.params.axis);
  const Extent share = node.op == Op::argsort ? lines.length : 0;
  auto kernel = make_kernel(
      task, lines.order, core::name_of(node.op), [=, dtype = task[0].dtype](const Launch& launch) {
        core::parallel_for(lines.outer, lines.length * 4,
                           [&](Extent begin, Extent end, int thread) {
                             s64* order = reinterpret_cast<s64*>(launch.scratch) + thread * share;
                             core::with_type(dtype, [&]<class T>(T) {
                               for (Extent i = begin; i < end; ++i)
                                 scan_line(node, launch.input<T>(0) + i * lines.length,
                                           lines.length, launch.output, i, order);
                             });
                           });
      });
  kernel->scratch_size = share * 8 * std::min<Extent>(target.threads, lines.outer);
  return kernel;
}
}  // namespace onednnl::native
