// Pooling and its gradients, channels last. oneDNN's loses NaN and infinity, and lacks some
// divisors and windows.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/pixels.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/integer.hpp"

namespace onednnl::native {
namespace {
/// The input's indices that a window covers on one axis, and its share of a mean's divisor.
struct Cover {
  Extent first = 0, end = 1, step = 1, divisor = 1;
};

/// The window of one output pixel.
struct Taps {
  std::array<Cover, 3> on = {};
  std::array<Extent, 3> stride = {};
  Extent image = 0;  ///< The offset of its image.

  double divisor() const {
    return static_cast<double>(on[0].divisor) * static_cast<double>(on[1].divisor * on[2].divisor);
  }
  /// Visits the offset of each input pixel, in order.
  template <class Visit>
  void each(const Visit& visit) const {
    for (Extent i = on[0].first; i < on[0].end; i += on[0].step)
      for (Extent j = on[1].first; j < on[1].end; j += on[1].step)
        for (Extent k = on[2].first; k < on[2].end; k += on[2].step)
          visit(image + i * stride[0] + j * stride[1] + k * stride[2]);
  }
};

struct Pooling {
  ops::Pool pool;
  Dims input, output;
  Dims strides = core::channels_last(input);
  Extent out_stride = input[1];  ///< Between pixels.
  Extent channels = input[1], pixels = output.product() / channels;

  Cover cover(int axis, Extent place) const {
    const Extent length = input[axis];
    if (pool.adaptive) {
      __extension__ using s128 = __int128;
      const Extent count = output[axis];
      const auto first = static_cast<Extent>(s128{place} * length / count);
      const auto end = static_cast<Extent>((s128{place + 1} * length + count - 1) / count);
      return {first, end, 1, end - first};
    }
    const core::Window& window = pool.windows[axis - 2];
    const Extent start = place * window.stride - window.before, step = window.dilation;
    const Extent first = start < 0 ? start + core::round_up(-start, step) : start;
    const Extent end = std::min(start + window.reach(), length);
    // What ceil mode adds beyond the padding never counts.
    const Extent counted = pool.counts_padding
                               ? std::min(start + window.reach(), length + window.after) - start
                               : std::max<Extent>(end - first, 0);
    return {first, end, step, step == 1 ? counted : core::ceil_div(counted, step)};
  }

  Taps taps(Extent pixel) const {
    Taps taps;
    for (int axis = input.rank() - 1; axis >= 2; pixel /= output[axis--]) {
      taps.on[axis - 2] = cover(axis, pixel % output[axis]);
      taps.stride[axis - 2] = strides[axis];
    }
    taps.image = pixel * strides[0];
    return taps;
  }
};

/// Calls `run(taps, channel, width, at)` for each band of channels of each output pixel, which lies
/// at `at`.
template <class Run>
void each_band(const Pooling& p, Extent begin, Extent end, const Run& run) {
  for (Extent pixel = begin; pixel < end; ++pixel) {
    const Taps taps = p.taps(pixel);
    for (Extent channel = 0; channel < p.channels; channel += band)
      run(taps, channel, std::min(band, p.channels - channel), pixel * p.out_stride + channel);
  }
}

/// In f32. Neighbours whose windows lie within the width of the image go together.
void pool_floats(const Pooling& p, Extent begin, Extent end, const float* x, float* out) {
  const int last = p.input.rank() - 3;
  const core::Window& window = p.pool.windows[last];
  const Extent width = p.output[-1];
  while (begin < end) {
    const Taps taps = p.taps(begin);
    const Extent place = begin % width, start = place * window.stride - window.before;
    const Extent room = p.input[-1] - start - window.reach();
    const Extent count = p.pool.adaptive || start < 0 || room < 0
                             ? 1
                             : std::min({room / window.stride + 1, width - place, end - begin});
    simd::PoolRun run{.count = count,
                      .channels = p.channels,
                      .step = window.stride * taps.stride[last],
                      .out = out + begin * p.out_stride,
                      .out_step = p.out_stride,
                      .averages = p.pool.averages,
                      .divisor = taps.divisor()};
    Extent first = taps.image;
    for (int axis = 0; axis <= last; ++axis) {
      const Cover& on = taps.on[axis];
      run.taps[axis + 2 - last] = {core::ceil_div(std::max<Extent>(on.end - on.first, 0), on.step),
                                   on.step * taps.stride[axis]};
      first += on.end > on.first ? on.first * taps.stride[axis] : 0;
    }
    run.x = x + first;
    simd::pool_pixels(run);
    begin += count;
  }
}

template <class T>
void max_pool(const Pooling& p, Extent begin, Extent end, const T* x, T* out) {
  const simd::Loop maximum = simd::combiners(Lane<T>{}).largest;
  auto lowest = Lane<T>{std::numeric_limits<T>::lowest()};
  if constexpr (!std::is_integral_v<T>) lowest = -std::numeric_limits<Lane<T>>::infinity();
  each_band(p, begin, end, [&](const Taps& taps, Extent channel, Extent width, Extent to) {
    alignas(64) Lane<T> tops[band], buffer[band];
    std::fill_n(tops, width, lowest);
    taps.each([&](Extent at) {
      const simd::Stream operands[] = {{tops}, {as_lanes(x + at + channel, width, buffer)}};
      maximum(operands, tops, static_cast<int>(width), 0, 0);
    });
    if constexpr (std::is_same_v<T, Lane<T>>)
      std::copy_n(tops, width, out + to);
    else
      as_lanes(tops, width, out + to);
  });
}

void avg_pool(const Pooling& p, Extent begin, Extent end, const double* x, double* out) {
  each_band(p, begin, end, [&](const Taps& taps, Extent channel, Extent width, Extent to) {
    std::fill_n(out + to, width, 0.0);
    taps.each([&](Extent at) {
      for (Extent c = 0; c < width; ++c) out[to + c] += x[at + channel + c];
    });
    for (Extent c = 0; c < width; ++c) out[to + c] /= taps.divisor();
  });
}

/// Hands each output's gradient to its window: to the first maximum, or evenly to all.
template <class T>
void unpool(const Pooling& p, int x_at, int pooled_at, const Epilogue& epilogue,
            const Launch& launch) {
  const bool mean = p.pool.averages;
  const T *x = launch.input<T>(x_at), *pooled = launch.input<T>(pooled_at);
  const Extent each = p.pixels / p.input[0], size = p.input.product() / p.input[0];
  auto* out = launch.output<T>();
  const auto hand_out = [&](const Taps& taps, Extent channel, Extent width, Extent from) {
    T pending[band];
    std::copy_n(launch.input<T>(ops::Unpool::upstream) + from, width, pending);
    for (Extent c = 0; mean && c < width; ++c) pending[c] /= static_cast<T>(taps.divisor());
    taps.each([&](Extent pixel) {
      const Extent at = pixel + channel;
      if constexpr (std::is_same_v<T, float>) {
        if (mean) return simd::add_row(pending, width, out + at);
        simd::claim_row(x + at, pooled + from, pending, out + at, width);
      } else {
        for (Extent c = 0; c < width; ++c) {
          if (mean)
            out[at + c] += pending[c];
          else if (x[at + c] == pooled[from + c] || std::isnan(x[at + c]))
            out[at + c] += std::exchange(pending[c], 0);
        }
      }
    });
  };
  // Windows overlap, so one thread has all of an image.
  epilogue.after_blocks(launch, p.input[0], size, 2 * size, [&](Extent begin, Extent end, int) {
    for (Extent image = begin; image < end; ++image) {
      std::fill_n(out + image * size, size, 0);
      each_band(p, image * each, (image + 1) * each, hand_out);
    }
  });
}

/// The transpose of a max pool's gradient, which only a second derivative needs.
template <class T>
void pick(const Pooling& p, const Launch& launch) {
  for (Extent i = 0; i < p.output.product(); ++i) {
    T& out = launch.output<T>()[i] = 0;
    bool found = false;
    p.taps(i / p.channels).each([&](Extent pixel) {
      const Extent at = pixel + i % p.channels;
      if (found || launch.input<T>(ops::MaxPick::x)[at] < launch.input<T>(ops::MaxPick::pooled)[i])
        return;
      out = launch.input<T>(ops::MaxPick::source)[at];
      found = true;
    });
  }
}

KernelPtr pool_kernel(const Request& request) {
  const Node& node = request.task.first();
  const Pooling p{node.op.as<ops::Pool>(), request.task[0].shape, node.shape,
                  request.task[0].strides, row_stride(node.shape, request.writes, 1).value()};
  return make_kernel("pool",
                     [p, dtype = node.dtype, epilogue = Epilogue{request}](const Launch& launch) {
                       const auto run = [&](Extent begin, Extent end, int) {
                         core::with_type(dtype, [&]<class T>(T) {
                           if constexpr (std::is_same_v<T, f32>)
                             pool_floats(p, begin, end, launch.input<T>(0), launch.output<T>());
                           else if (!p.pool.averages)
                             max_pool(p, begin, end, launch.input<T>(0), launch.output<T>());
                           else if constexpr (std::is_same_v<T, f64>)
                             avg_pool(p, begin, end, launch.input<T>(0), launch.output<T>());
                         });
                       };
                       epilogue.after_blocks(launch, p.pixels, p.channels,
                                             p.input.product() / p.pixels + p.channels, run);
                     });
}

KernelPtr unpool_kernel(const Request& request) {
  const Task& task = request.task;
  const Node& node = task.first();
  const Pooling p{node.op.as<ops::Unpool>().pool, node.shape, task[ops::Unpool::upstream].shape};
  return make_kernel(p.pool.averages ? "avg_unpool" : "max_unpool",
                     std::bind_front(node.dtype == DType::f32 ? unpool<f32> : unpool<f64>, p,
                                     task.position(ops::Unpool::x),
                                     task.position(ops::Unpool::pooled), Epilogue{request}));
}

KernelPtr pick_kernel(const Request& request) {
  const Node& node = request.task.first();
  const Pooling p{node.op.as<ops::MaxPick>().pool, request.task[ops::MaxPick::x].shape, node.shape};
  return make_kernel("max_pick",
                     std::bind_front(node.dtype == DType::f32 ? pick<f32> : pick<f64>, p));
}

/// Except in f32, each tap of each pixel is a call of a loop over the channels.
double pooling_time(const ops::Pool& pool, DType dtype, const Dims& input, const Dims& output) {
  auto taps = static_cast<double>((pool.adaptive ? input : output).without(1).product());
  for (int axis = 2; axis < input.rank() && !pool.adaptive; ++axis)
    taps *= static_cast<double>(std::min(pool.windows[axis - 2].size, input[axis]));
  const Extent steps = core::ceil_div(input[1], Extent{vectors().lanes});
  if (dtype == DType::f32) return taps * (0.0003 + 0.00015 * static_cast<double>(steps));
  return taps * (0.007 + 0.00012 * static_cast<double>(input[1]));
}
}  // namespace

void offer_pool(const Offers& offers) {
  const Task& task = offers.task;
  const Node& node = task.first();
  const auto offer = [&](auto build) {
    offers.in_order(Dims::iota(node.shape.rank()).without(1) + Dims{1}, offers.add(build));
  };
  const bool is_wide = node.dtype == DType::f32 || node.dtype == DType::f64;
  if (const auto* pool = node.op.get_if<ops::Pool>()) {
    if (!pool->averages && !pool->adaptive && offer_byte_pool(offers, pool->windows)) return;
    if ((pool->averages && !is_wide) || !Epilogue::pays(task, node.shape.without(1).product()))
      return;
    Candidate& candidate = offers.add(pool_kernel);
    candidate.estimate += pooling_time(*pool, node.dtype, task[0].shape, node.shape);
    candidate.reads[0] = as_rows(task[0].shape, task[0].strides, 1);
    candidate.writes[0] = offers.rows_to_write(1);
  }
  if (node.op.is<ops::Unpool>() && is_wide && Epilogue::pays(task, node.shape[0]))
    offer(unpool_kernel);
  if (node.op.is<ops::MaxPick>() && is_wide && task.nodes.size() == 1) offer(pick_kernel);
}
}  // namespace onednnl::native
