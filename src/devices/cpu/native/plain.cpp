// Products and convolutions as plain loops: in f64, and exactly in s64, which oneDNN
// would compute through f32.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
template <class T>
void multiply(const Dims& a, const Dims& b, const Dims& shape, int bias, const Launch& launch) {
  const Extent depth = a[-1], columns = shape[-1];
  const Dims rows = shape.with(-1, 1), a_strides = over_rows(a, rows),
             b_strides = over_rows(b, rows).with(-2, 0);
  core::parallel_for(rows.product(), depth * columns, [&](Extent begin, Extent end, int) {
    for (Extent row = begin; row < end; ++row) {
      const T* x = launch.input<T>(0) + offset_of(row, rows, a_strides);
      const T* y = launch.input<T>(1) + offset_of(row, rows, b_strides);
      T* out = launch.output<T>() + row * columns;
      if (bias >= 0)
        std::copy_n(launch.input<T>(bias), columns, out);
      else
        std::fill_n(out, columns, 0);
      for (Extent k = 0; k < depth; ++k)
        for (Extent j = 0; j < columns; ++j) out[j] += x[k] * y[k * columns + j];
    }
  });
}

/// Row-major, and with three spatial axes: those that it lacks come first, with one pixel.
struct PlainConvolution {
  Dims image, weight, output;
  Extent groups;
  int bias;  ///< Among the operands.
  ops::Windows windows = {};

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
void convolve(const PlainConvolution& c, const Launch& launch) {
  const Extent plane = PlainConvolution::pixels(c.output), depth = c.weight.product() / c.weight[0];
  const T *x = launch.input<T>(0), *weight = launch.input<T>(1);
  auto* out = launch.output<T>();
  core::parallel_for(c.output[0] * c.output[1], plane * depth, [&](Extent begin, Extent end, int) {
    for (Extent task = begin; task < end; ++task) {
      const Extent filter = task % c.output[1];
      std::fill_n(out + task * plane, plane, c.bias >= 0 ? launch.input<T>(c.bias)[filter] : 0);
      for (Extent i = filter * depth; i < (filter + 1) * depth; ++i)
        c.each_pair(task / c.output[1], i, [&, factor = weight[i]](Extent from, Extent to) {
          out[to] += x[from] * factor;
        });
    }
  });
}

void correlate(const PlainConvolution& c, const Launch& launch) {
  const auto *x = launch.input<double>(0), *gradient = launch.input<double>(1);
  core::parallel_for(
      c.weight.product(), c.output.product() / c.output[1], [&](Extent begin, Extent end, int) {
        for (Extent i = begin; i < end; ++i) {
          double sum = 0;
          for (Extent batch = 0; batch < c.output[0]; ++batch)
            c.each_pair(batch, i, [&](Extent from, Extent to) { sum += x[from] * gradient[to]; });
          launch.output<double>()[i] = sum;
        }
      });
}
}  // namespace

KernelPtr plain_matmul_kernel(const Request& request) {
  const Task& task = request.task;
  const Node& node = task.first();
  return make_kernel(
      "plain matmul",
      std::bind_front(node.dtype == DType::f64 ? multiply<double> : multiply<u64>, task[0].shape,
                      task[1].shape, node.shape, task.position(Layer::bias)));
}

KernelPtr plain_conv_kernel(const Task& task, const ops::Windows& windows, Extent groups,
                            bool is_weight_gradient) {
  const Node& node = task.first();
  const auto in_3d = PlainConvolution::in_3d;
  PlainConvolution c{in_3d(task[0].shape), in_3d(task[1].shape), in_3d(node.shape), groups,
                     task.position(Layer::bias)};
  if (is_weight_gradient) std::swap(c.weight, c.output);
  const int axes = node.shape.rank() - 2;
  std::copy_n(windows.begin(), axes, c.windows.end() - axes);
  const auto run = is_weight_gradient         ? correlate
                   : node.dtype == DType::f64 ? convolve<double>
                                              : convolve<u64>;
  return make_kernel("plain convolution", std::bind_front(run, c));
}
}  // namespace onednnl::native
