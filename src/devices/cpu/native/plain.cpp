// Products, convolutions and attention as plain loops: in f64, and exactly in s64, which oneDNN
// would compute through f32.
module;
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <utility>

#include "base/parallel.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using u64 = std::uint64_t;  // Overflow wraps around in it.

/// The offset of a row-major index into `shape`, in an array with these strides.
Extent offset_in(Extent index, const Dims& shape, const Dims& strides) {
  Extent offset = 0;
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--])
    offset += index % shape[axis] * strides[axis];
  return offset;
}

/// The strides with which a row-major operand moves over the rows of a result.
Dims over_rows(const Dims& operand, const Dims& rows) {
  return core::broadcast_strides(operand, core::row_major(operand), rows);
}

template <class T>
void multiply(const Dims& a, const Dims& b, const Dims& shape, const Launch& launch) {
  const Extent depth = a[-1], columns = shape[-1];
  const Dims rows = shape.with(-1, 1), a_strides = over_rows(a, rows),
             b_strides = over_rows(b, rows).with(-2, 0);
  core::parallel_for(rows.product(), depth * columns, [&](Extent begin, Extent end, int) {
    for (Extent row = begin; row < end; ++row) {
      const T* x = launch.input<T>(0) + offset_in(row, rows, a_strides);
      const T* y = launch.input<T>(1) + offset_in(row, rows, b_strides);
      T* out = static_cast<T*>(launch.output) + row * columns;
      if (launch.inputs.size() > 2)
        std::copy_n(launch.input<T>(2), columns, out);
      else
        std::fill_n(out, columns, 0);
      for (Extent k = 0; k < depth; ++k)
        for (Extent j = 0; j < columns; ++j) out[j] += x[k] * y[k * columns + j];
    }
  });
}

/// Row-major, and with three spatial axes: those that it lacks come first, with one pixel.
struct Convolution {
  Dims image, weight, output;
  Extent groups;
  std::array<core::Window, 3> windows = {};

  Convolution(const Dims& x, const Dims& w, const Dims& y, const core::Params& params)
      : image(in_3d(x)), weight(in_3d(w)), output(in_3d(y)), groups(params.groups) {
    std::copy_n(params.windows.begin(), x.rank() - 2, windows.end() - (x.rank() - 2));
  }
  static Dims in_3d(const Dims& shape) {
    return shape.slice(0, 2) + Dims::filled(5 - shape.rank(), 1) + shape.slice(2, shape.rank());
  }
  static Extent pixels(const Dims& shape) { return shape[2] * shape[3] * shape[4]; }

  /// Calls `visit(image offset, output offset)` for each pair that an element of the weight joins.
  template <class Visit>
  void each_pair(Extent batch, Extent element, const Visit& visit) const {
    Extent first[3], end[3], shift[3];
    for (int i = 2; i >= 0; element /= weight[2 + i--]) {
      const core::Window& w = windows[i];
      shift[i] = element % weight[2 + i] * w.dilation - w.before;
      first[i] = core::ceil_div(std::max<Extent>(-shift[i], 0), w.stride);
      end[i] = std::min(core::ceil_div(image[2 + i] - shift[i], w.stride), output[2 + i]);
    }
    const Extent filter = element / weight[1],
                 channel = filter / (weight[0] / groups) * weight[1] + element % weight[1];
    const auto place = [&](int i, Extent at) { return at * windows[i].stride + shift[i]; };
    for (Extent d = first[0]; d < end[0]; ++d) {
      for (Extent h = first[1]; h < end[1]; ++h) {
        const Extent from =
            (((batch * image[1] + channel) * image[2] + place(0, d)) * image[3] + place(1, h)) *
            image[4];
        const Extent to =
            (((batch * output[1] + filter) * output[2] + d) * output[3] + h) * output[4];
        for (Extent w = first[2]; w < end[2]; ++w) visit(from + place(2, w), to + w);
      }
    }
  }
};

template <class T>
void convolve(const Convolution& c, const Launch& launch) {
  const Extent plane = Convolution::pixels(c.output), depth = c.weight.product() / c.weight[0];
  const T *x = launch.input<T>(0), *weight = launch.input<T>(1);
  auto* out = static_cast<T*>(launch.output);
  core::parallel_for(c.output[0] * c.output[1], plane * depth, [&](Extent begin, Extent end, int) {
    for (Extent task = begin; task < end; ++task) {
      const Extent filter = task % c.output[1];
      std::fill_n(out + task * plane, plane,
                  launch.inputs.size() > 2 ? launch.input<T>(2)[filter] : 0);
      for (Extent i = filter * depth; i < (filter + 1) * depth; ++i)
        c.each_pair(task / c.output[1], i, [&, factor = weight[i]](Extent from, Extent to) {
          out[to] += x[from] * factor;
        });
    }
  });
}

void correlate(const Convolution& c, const Launch& launch) {
  const auto *x = launch.input<double>(0), *gradient = launch.input<double>(1);
  core::parallel_for(
      c.weight.product(), c.output.product() / c.output[1], [&](Extent begin, Extent end, int) {
        for (Extent i = begin; i < end; ++i) {
          double sum = 0;
          for (Extent batch = 0; batch < c.output[0]; ++batch)
            c.each_pair(batch, i, [&](Extent from, Extent to) { sum += x[from] * gradient[to]; });
          static_cast<double*>(launch.output)[i] = sum;
        }
      });
}

/// Each query's scores are computed twice, so that none is stored.
struct PlainAttention {
  core::Params params;
  Dims q, k, v, mask, counted;

  void attend(const Launch& launch, Extent row, Extent keys) const {
    constexpr double never = -std::numeric_limits<double>::infinity();
    const Dims rows = q.with(3, 1);
    const Extent first = row / q[2] / (q[1] / k[1]) * k[2], depth = q[3], width = v[3];
    const Extent seen = params.has(core::Flag::causal) ? row % q[2] + 1 + keys - q[2] : keys;
    const auto row_of = [&](const Dims& shape) {
      return shape.rank() > 0 ? offset_in(row, rows, over_rows(shape, rows)) : 0;
    };
    const Extent mask_at = row_of(mask), counted_at = row_of(counted);
    const auto score = [&](Extent key) {
      const double added = mask.rank() > 0 ? launch.input<double>(3)[mask_at + key] : 0;
      if (counted.rank() > 0 && !launch.input<bool>(4)[counted_at + key]) return added;
      double sum = 0;
      for (Extent i = 0; i < depth; ++i)
        sum += launch.input<double>(0)[row * depth + i] *
               launch.input<double>(1)[(first + key) * depth + i];
      return sum * params.alpha + added;
    };
    double top = never, total = 0;
    for (Extent key = 0; key < seen; ++key) top = std::max(top, score(key));
    double* out = static_cast<double*>(launch.output) + row * width;
    std::fill_n(out, width, 0.0);
    for (Extent key = 0; key < seen; ++key) {
      const double weight = std::exp(score(key) - (top == never ? 0 : top));
      total += weight;
      for (Extent i = 0; i < width; ++i)
        out[i] += weight * launch.input<double>(2)[(first + key) * width + i];
    }
    for (Extent i = 0; i < width; ++i) out[i] = total != 0 ? out[i] / total : out[i] * params.beta;
  }

  void operator()(const Launch& launch) const {
    const Extent keys = key_count(params, k[2], launch);
    core::parallel_for(q.product() / q[3], keys * q[3], [&](Extent begin, Extent end, int) {
      for (Extent row = begin; row < end; ++row) attend(launch, row, keys);
    });
  }
};
}  // namespace

KernelPtr plain_matmul_kernel(const Task& task) {
  const Node& node = task.first();
  return make_kernel(task, Dims::iota(node.shape.rank()), "plain matmul",
                     std::bind_front(node.dtype == DType::f64 ? multiply<double> : multiply<u64>,
                                     task[0].shape, task[1].shape, node.shape));
}

KernelPtr plain_conv_kernel(const Task& task) {
  const Node& node = task.first();
  const bool forward = node.op == Op::conv;
  const Convolution shapes{task[0].shape, forward ? task[1].shape : node.shape,
                           forward ? node.shape : task[1].shape, node.params};
  const auto run = !forward                   ? correlate
                   : node.dtype == DType::f64 ? convolve<double>
                                              : convolve<u64>;
  return make_kernel(task, Dims::iota(node.shape.rank()), "plain convolution",
                     std::bind_front(run, shapes));
}

KernelPtr plain_attention_kernel(const Task& task) {
  const core::Params& params = task.first().params;
  // A key length has no axes.
  const auto shape_of = [&](std::size_t input) {
    return input < task.operands.size() ? task[input].shape : Dims{};
  };
  return make_kernel(
      task, Dims::iota(4), "plain attention",
      PlainAttention{params, shape_of(0), shape_of(1), shape_of(2), shape_of(3), shape_of(4)});
}
}  // namespace onednnl::native
