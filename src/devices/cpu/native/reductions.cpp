// Kernels along an axis: reductions other than sums in f32, softmax and norms, scans and sorting.
module;
#include <numeric>

#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using ops::Reducer;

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
Wide<T> reduce_row(Reducer kind, const T* x, Extent length) {
  if (kind == Reducer::sum) return static_cast<Wide<T>>(fold(x, length, std::plus{}));
  if (kind == Reducer::prod) return static_cast<Wide<T>>(fold(x, length, std::multiplies{}));
  if constexpr (std::is_same_v<T, float>)
    return simd::extreme_row(x, length, kind == Reducer::max);
  else
    return x[extreme_at(x, length, kind == Reducer::max)];
}

/// Combines the rows of a band of columns, in halves too.
template <class T>
void reduce_columns(simd::Loop combine, const T* x, Extent rows, Extent stride, int width,
                    Wide<T>* out) {
  Wide<T> buffer[band];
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
void reduce(Reducer kind, DType dtype, const Lines& lines, const T* x, void* out) {
  const auto put = [&](Extent at, Wide<T> result) {
    if (dtype == DType::s64)
      static_cast<s64*>(out)[at] = static_cast<s64>(result);
    else
      static_cast<T*>(out)[at] = static_cast<T>(result);
  };
  if (lines.inner == 1) {
    return core::parallel_for(lines.outer, lines.length, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i)
        put(i, reduce_row(kind, x + i * lines.length, lines.length));
    });
  }
  const simd::Combiners loops = simd::combiners(Wide<T>{});
  const simd::Loop combine = kind == Reducer::prod  ? loops.product
                             : kind == Reducer::max ? loops.largest
                             : kind == Reducer::min ? loops.smallest
                                                    : loops.sum;
  const Extent bands = core::ceil_div(lines.inner, band);
  const auto run = [&](Extent begin, Extent end, int) {
    for (Extent task = begin; task < end; ++task) {
      const Extent outer = task / bands, first = task % bands * band;
      const auto width = static_cast<int>(std::min(band, lines.inner - first));
      Wide<T> results[band];
      reduce_columns(combine, x + outer * lines.length * lines.inner + first, lines.length,
                     lines.inner, width, results);
      for (int i = 0; i < width; ++i) put(outer * lines.inner + first + i, results[i]);
    }
  };
  core::parallel_for(lines.outer * bands, lines.length * std::min(band, lines.inner), run);
}

template <class T>
void scan_line(const Op& op, const T* x, Extent length, void* output, Extent line, s64* order) {
  if (const auto* extreme = op.get_if<ops::ArgExtreme>()) {
    static_cast<s64*>(output)[line] = extreme_at(x, length, extreme->largest);
  } else if constexpr (std::is_same_v<T, Wide<T>>) {
    if (op.is<ops::Cumsum>()) {
      Total<T> total = 0;
      for (Extent i = 0; i < length; ++i)
        static_cast<T*>(output)[line * length + i] = static_cast<T>(total += x[i]);
      return;
    }
    const Extent count = op.as<ops::Argsort>().count;
    const bool descending = op.as<ops::Argsort>().descending;
    const auto comes_first = [&](s64 i, s64 j) {
      return below(x[i], x[j]) ? !descending : below(x[j], x[i]) ? descending : i < j;
    };
    // Whenever enough have gathered, the best stay, and the last of those bars later ones.
    const Extent room = std::min(length, 2 * count + 64);
    std::iota(order, order + room, 0);
    for (Extent next = room, held = room;;) {
      std::nth_element(order, order + count - 1, order + held, comes_first);
      if (next == length) break;
      const T bar = x[order[count - 1]];
      for (held = count; next < length && held < room; ++next)
        if (descending ? below(bar, x[next]) : below(x[next], bar)) order[held++] = next;
    }
    std::sort(order, order + count, comes_first);
    std::copy_n(order, count, static_cast<s64*>(output) + line * count);
  }
}

/// The operand's order of axes, with `axis` moved to the inside.
Lines rows_along(const Operand& x, Extent axis) {
  if (axis < 0) axis += x.shape.rank();
  Dims order;
  for (const Extent other : core::memory_order(x.shape, x.strides))
    if (other != axis) order.push_back(other);
  return lines_of(x.shape, order + Dims{axis}, axis);
}

/// Of an op on rows.
Extent axis_of(const Op& op) {
  return op.is<ops::Softmax>()      ? op.as<ops::Softmax>().axis
         : op.is<ops::ArgExtreme>() ? op.as<ops::ArgExtreme>().axis
         : op.is<ops::Argsort>()    ? op.as<ops::Argsort>().axis
         : op.is<ops::Cumsum>()     ? op.as<ops::Cumsum>().axis
                                    : -1;
}

KernelPtr reduce_kernel(const Request& request) {
  const Task& task = request.task;
  const auto& reduction = task.first().op.as<ops::Reduce>();
  return make_kernel("reduction", [kind = reduction.kind, from = task[0].dtype,
                                   to = task.first().dtype,
                                   lines = reduction_lines(task[0], reduction.axes),
                                   epilogue = Epilogue{request}](const Launch& launch) {
    core::with_type(
        from, [&]<class T>(T) { reduce(kind, to, lines, launch.input<T>(0), launch.outputs[0]); });
    epilogue.run(launch, 0, lines.outer * lines.inner);
  });
}

KernelPtr row_kernel(const Request& request) {
  const Task& task = request.task;
  const Op& op = task.first().op;
  const Lines lines = rows_along(task[0], axis_of(op));
  const bool is_norm = op.is<ops::RowNorm>();
  const bool logarithm = !is_norm && op.as<ops::Softmax>().logarithm;
  const auto eps = static_cast<float>(is_norm ? op.as<ops::RowNorm>().eps : 0);
  const int bias = task.position(ops::RowNorm::bias);
  const char* name =
      is_norm ? (bias < 0 ? "rms_norm" : "layer_norm") : (logarithm ? "log_softmax" : "softmax");
  auto kernel = make_kernel(name, [=, epilogue = Epilogue{request}](const Launch& launch) {
    epilogue.after_blocks(launch, lines.outer, lines.length, lines.length * (is_norm ? 2 : 6),
                          [&](Extent begin, Extent end, int) {
                            const float* x = launch.input<float>(0) + begin * lines.length;
                            float* out = launch.output<float>() + begin * lines.length;
                            if (is_norm)
                              simd::normalise_rows(x, launch.input<float>(ops::RowNorm::weight),
                                                   launch.input<float>(bias), out, end - begin,
                                                   lines.length, eps);
                            else
                              simd::softmax_rows(x, out, end - begin, lines.length, logarithm);
                          });
  });
  kernel->overwrites = {0};
  return kernel;
}

KernelPtr scan_kernel(const Request& request) {
  const Operand& x = request.task[0];
  const Op& op = request.task.first().op;
  const Lines lines = rows_along(x, axis_of(op));
  const Extent share = op.is<ops::Argsort>() ? lines.length : 0;
  const auto* extreme = op.get_if<ops::ArgExtreme>();
  const char* name = !extreme ? op->name : extreme->largest ? "argmax" : "argmin";
  auto kernel = make_kernel(name, [=, dtype = x.dtype](const Launch& launch) {
    core::parallel_for(lines.outer, lines.length * 4, [&](Extent begin, Extent end, int thread) {
      s64* order = reinterpret_cast<s64*>(launch.scratch) + thread * share;
      core::with_type(dtype, [&]<class T>(T) {
        for (Extent i = begin; i < end; ++i)
          scan_line(op, launch.input<T>(0) + i * lines.length, lines.length, launch.outputs[0], i,
                    order);
      });
    });
  });
  kernel->scratch_size = share * 8 * std::min<Extent>(request.target.threads, lines.outer);
  return kernel;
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

void offer_reduction(const Offers& offers) {
  const Task& task = offers.task;
  const bool comes_first = !task.first().op->is_elementwise;
  const Node& node = comes_first ? task.first() : task.result();
  const auto* reduction = node.op.get_if<ops::Reduce>();
  if (!reduction) return;
  // Beside a large input, an epilogue saves nothing, and keeps the ops before a sum from joining.
  if (comes_first && task.nodes.size() > 1 && task[0].shape.product() > Epilogue::small) return;
  const Reducer kind = reduction->kind;
  if ((kind == Reducer::sum || kind == Reducer::mean) && node.dtype == DType::f32)
    return offer_sum(offers, node, reduction->axes, kind == Reducer::mean);
  if (comes_first && kind != Reducer::mean)
    offers.in_order(reduction_lines(task[0], reduction->axes).order, offers.add(reduce_kernel));
}

void offer_rows(const Offers& offers) {
  const Task& task = offers.task;
  const Op& op = task.first().op;
  const auto offer = [&](auto build) -> Candidate& {
    return offers.in_order(rows_along(task[0], axis_of(op)).order, offers.add(build));
  };
  if (op.is<ops::Softmax>() || op.is<ops::RowNorm>()) {
    // The loop centres a row if it has a bias.
    const auto* norm = op.get_if<ops::RowNorm>();
    if (norm && norm->centres != task.has(ops::RowNorm::bias)) return;
    const Extent rows = task[0].shape.with(axis_of(op), 1).product();
    constexpr double microseconds_per_norm = 0.004;
    if (task[0].dtype == DType::f32 && Epilogue::pays(task, rows))
      offer(row_kernel).estimate += norm ? static_cast<double>(rows) * microseconds_per_norm : 0;
  }
  if (task.nodes.size() > 1) return;
  if (op.is<ops::Argsort>() || op.is<ops::Cumsum>()) {
    if (is_lane_type(task[0].dtype)) offer(scan_kernel);
  } else if (op.is<ops::ArgExtreme>()) {
    offer(scan_kernel);
  }
}
}  // namespace onednnl::native
