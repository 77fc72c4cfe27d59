// Kernels along an axis: reductions other than f32 sums, softmax and norms, scans and sorting.
module;
#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <type_traits>

#include "backend/native/simd/kernels.hpp"
#include "core/parallel.hpp"
module onednnl.backend.native;

namespace onednnl::native {
namespace {
/// What sums and products are kept in: f64, or an integer that may wrap around.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, std::uint64_t>;

template <class T>
T reduce_row(Op op, const T* x, Extent length) {
  if (op == Op::prod)
    return static_cast<T>(
        std::accumulate(x, x + length, Total<T>{1}, [](Total<T> a, T b) { return a * b; }));
  if constexpr (std::is_same_v<T, float>) {
    return simd::extreme_row(x, length, op == Op::max);
  } else {
    if (op == Op::sum)
      return static_cast<T>(
          std::accumulate(x, x + length, Total<T>{0}, [](Total<T> a, T b) { return a + b; }));
    return op == Op::max ? *std::max_element(x, x + length) : *std::min_element(x, x + length);
  }
}

constexpr Extent band = 256;

/// Combines the rows of a band of columns, in halves, so that rounding errors stay small.
template <class T>
void reduce_columns(simd::Loop combine, const T* x, Extent rows, Extent stride, int width, T* out) {
  const auto add = [&](const T* row) {
    const simd::Stream operands[] = {{out}, {row}};
    combine(operands, out, width, 0, 0);
  };
  if (rows <= 64) {
    std::copy_n(x, width, out);
    for (Extent row = 1; row < rows; ++row) add(x + row * stride);
    return;
  }
  T rest[band];
  reduce_columns(combine, x, rows / 2, stride, width, out);
  reduce_columns(combine, x + rows / 2 * stride, rows - rows / 2, stride, width, rest);
  add(rest);
}

template <class T>
void reduce(Op op, const Lines& lines, const T* x, T* out) {
  if (lines.inner == 1) {
    return core::parallel_for(lines.outer, lines.length, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i)
        out[i] = reduce_row(op, x + i * lines.length, lines.length);
    });
  }
  const Op step = op == Op::prod  ? Op::multiply
                  : op == Op::max ? Op::maximum
                  : op == Op::min ? Op::minimum
                                  : Op::add;
  const simd::Loop combine = std::is_same_v<T, float> ? simd::float_loop(step) : integer_loop(step);
  const Extent bands = core::ceil_div(lines.inner, band);
  core::parallel_for(lines.outer * bands, lines.length * std::min(band, lines.inner),
                     [&](Extent begin, Extent end, int) {
                       for (Extent task = begin; task < end; ++task) {
                         const Extent outer = task / bands, first = task % bands * band;
                         const auto width = static_cast<int>(std::min(band, lines.inner - first));
                         T* to = out + outer * lines.inner + first;
                         reduce_columns(combine, x + outer * lines.length * lines.inner + first,
                                        lines.length, lines.inner, width, to);
                       }
                     });
}

/// The order of `argsort`: NaN is above every number.
template <class T>
bool below(T a, T b) {
  return a < b || (a == a && b != b);  // NOLINT(misc-redundant-expression)
}

template <class T>
void scan_line(const Node& node, const T* x, Extent length, void* output, Extent line, s64* order) {
  if (node.op == Op::cumsum) {
    Total<T> total = 0;
    for (Extent i = 0; i < length; ++i)
      static_cast<T*>(output)[line * length + i] = static_cast<T>(total += x[i]);
  } else if (node.op == Op::argsort) {
    const Extent count = node.shape[node.params.axis];
    const bool descending = node.params.has(core::Flag::descending);
    const auto comes_first = [&](s64 i, s64 j) {
      return below(x[i], x[j]) ? !descending : below(x[j], x[i]) ? descending : i < j;
    };
    std::iota(order, order + length, 0);
    std::nth_element(order, order + count, order + length, comes_first);
    std::sort(order, order + count, comes_first);
    std::copy_n(order, count, static_cast<s64*>(output) + line * count);
  } else {
    const auto beats = [&](T a, T b) { return node.op == Op::argmax ? !(a <= b) : !(a >= b); };
    Extent best = 0;
    for (Extent i = 1; i < length && x[best] == x[best]; ++i)  // NOLINT(misc-redundant-expression)
      if (beats(x[i], x[best])) best = i;
    static_cast<s64*>(output)[line] = best;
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
                     [op = task.first().op, dtype = task[0].dtype, lines](const Launch& launch) {
                       if (dtype == DType::f32)
                         reduce(op, lines, launch.input<float>(0),
                                static_cast<float*>(launch.output));
                       else
                         reduce(op, lines, launch.input<s64>(0), static_cast<s64*>(launch.output));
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
                             for (Extent i = begin; i < end; ++i) {
                               if (dtype == DType::f32)
                                 scan_line(node, launch.input<float>(0) + i * lines.length,
                                           lines.length, launch.output, i, order);
                               else
                                 scan_line(node, launch.input<s64>(0) + i * lines.length,
                                           lines.length, launch.output, i, order);
                             }
                           });
      });
  kernel->scratch_size = share * 8 * std::min<Extent>(target.threads, lines.outer);
  return kernel;
}
}  // namespace onednnl::native
