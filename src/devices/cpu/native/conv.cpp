// Convolutions, channels last: as sums over their windows, or as products if each window is a
// pixel. No code is generated for them, so a plan is made at once. The gradient of the filters is
// such a product too.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/convolution.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/conv.hpp"

namespace onednnl::native {
namespace {
simd::Windows windows_of(const ops::Windows& windows, const Operand& input, const Operand& output) {
  const bool flat = input.shape.rank() == 3;
  const auto axis = [](const core::Window& w) {
    return simd::Windows::Axis{w.size, w.stride, w.dilation, w.before};
  };
  return {image_of(input.shape, input.strides), image_of(output.shape, output.strides),
          flat ? simd::Windows::Axis{1, 1, 1, 0} : axis(windows[0]), axis(windows[flat ? 0 : 1])};
}

/// Whether each window is a pixel, and each pixel a window.
bool is_product(const simd::Sweep& s) {
  const auto is_pixel = [](const simd::Sweep::Axis& axis) {
    return axis.size == 1 && axis.before == 0 && axis.inputs == axis.outputs &&
           (axis.stride == 1 || axis.inputs == 1);
  };
  return s.groups == 1 && std::all_of(s.axes.begin(), s.axes.end(), is_pixel) &&
         !simd::has_few_filters(s, simd::float_lanes());
}

KernelPtr lanes_kernel(const Request& request, const simd::Sweep& s) {
  const auto filters = packed_filters(
      request, "by lanes", core::round_up(s.groups * s.filters, simd::float_lanes()) * s.depth(),
      std::bind_front(simd::pack_by_lanes, s));
  return make_kernel(core::text("{} convolution, {}", s.channels == 1 ? "depthwise" : "grouped",
                                simd::target_name()),
                     [=, operands = ConvolutionOperands{request}](const Launch& launch) {
                       simd::convolve_by_lanes(s, operands.bind(launch, filters->kernel_bytes()));
                     });
}

KernelPtr direct_kernel(const Request& request) {
  const simd::Sweep s = sweep_of(request.task, request.task[Layer::x].strides, request.writes);
  if (is_product(s)) return pointwise_kernel(request);
  if (simd::runs_by_lanes(s)) return lanes_kernel(request, s);
  const auto filters = packed_filters(
      request, simd::has_few_filters(s, simd::float_lanes()) ? "few" : "direct",
      simd::direct_filter_floats(s), [&](const simd::FilterSource& source, float* to) {
        simd::pack_direct_filters(s, source, to);
      });
  return make_kernel(core::text("packed convolution, {}", simd::target_name()),
                     [=, operands = ConvolutionOperands{request}](const Launch& launch) {
                       simd::convolve_directly(s, operands.bind(launch, filters->kernel_bytes()));
                     });
}

/// The multiplications that would take as long at the full rate.
double direct_work(const simd::Sweep& s) {
  const auto lanes = static_cast<double>(simd::float_lanes());
  // A window that is alone in the taps that it has takes four times as long.
  auto taps = static_cast<double>(s.batch * s.groups), alone = 0.0, lines = taps;
  for (const simd::Sweep::Axis& axis : s.axes) {
    // Of a long axis, only the ends are counted one by one.
    const Extent ends = std::min<Extent>(axis.outputs, 512);
    Extent inside = (axis.outputs - ends) * axis.size, changes = 0;
    for (Extent i = 0; i < ends; ++i) {
      const Extent at = i < ends / 2 ? i : axis.outputs - ends + i;
      const auto own = axis.taps_of(at);
      inside += own.end - own.first;
      changes += at > 0 && own != axis.taps_of(at - 1);
    }
    lines = taps * static_cast<double>(axis.outputs * (axis.dilation > 1 ? axis.size : 1));
    taps *= static_cast<double>(inside);
    alone = static_cast<double>(changes) / static_cast<double>(std::max<Extent>(axis.outputs, 1));
  }
  const double depth = taps * static_cast<double>(s.channels),
               filters = static_cast<double>(s.filters);
  if (simd::has_few_filters(s, simd::float_lanes()))
    return filters * (depth + lanes * (lines + 6 * static_cast<double>(s.pixels() * s.groups)));
  // So many lines of a block have windows that are alike.
  const Extent width = s.axes[2].outputs,
               rows = std::clamp<Extent>(96 / width, 1, s.pixels() / width + 1);
  const double vectors = std::ceil(filters / lanes);
  return depth * lanes * (vectors + 0.25 * std::fmod(vectors, 2)) *
         (1 + alone * std::max(3 / static_cast<double>(rows) - 1, 0.0));
}

KernelPtr filter_gradient_kernel(const Request& request) {
  using Gradient = ops::ConvWeightGradient;
  const Task& task = request.task;
  const simd::Windows windows = windows_of(task.first().op.as<Gradient>().windows,
                                           task[Gradient::x], task[Gradient::upstream]);
  const int threads = request.target.threads;
  auto kernel = make_kernel(
      core::text("filter gradient, {}", simd::target_name()), [=](const Launch& launch) {
        simd::filter_gradient(windows, threads, launch.input<float>(Gradient::x),
                              launch.input<float>(Gradient::upstream), launch.output<float>(),
                              reinterpret_cast<float*>(launch.scratch));
      });
  kernel->scratch_size = simd::filter_gradient_scratch(windows, threads) * 4;
  return kernel;
}

template <class Attributes>
void offer_plain_conv(const Offers& offers) {
  const auto build = [](const Request& request) {
    const auto& op = request.task.first().op.as<Attributes>();
    return plain_conv_kernel(request.task, op.windows, op.groups,
                             std::is_same_v<Attributes, ops::ConvWeightGradient>);
  };
  const DType dtype = offers.task[0].dtype;
  if ((dtype == DType::f64 || dtype == DType::s64) && !offers.task.has(Layer::scale))
    offers.in_row_major(offers.add(build, scalar_work));
}

void offer_forward(const Offers& offers, const ops::Conv& op) {
  const Task& task = offers.task;
  offer_plain_conv<ops::Conv>(offers);
  if (task[Layer::x].dtype != DType::f32) return;
  offer_winograd(offers);
  if (!task[Layer::weight].constant || !has_constant_scale(task)) return;

  Candidate& candidate = offers.in_row_major(offers.add(direct_kernel));
  // Gaps cut the lines of a window into its taps, which costs more than a copy if those are short.
  const Operand& x = task[Layer::x];
  const bool has_short_taps = op.groups == 1 && x.shape[1] < 8 && task[Layer::weight].shape[-1] > 1;
  candidate.reads[Layer::x] =
      has_short_taps ? core::channels_last(x.shape) : as_rows(x.shape, x.strides, 1);
  candidate.reads[Layer::weight].reset();
  if (task.has(Layer::scale)) candidate.reads[task.position(Layer::scale)].reset();
  candidate.writes[0] = offers.rows_to_write(1);
}

// Winograd's would give each tap the rounding errors, and the NaN, of the others.
void offer_weight_gradient(const Offers& offers, const ops::ConvWeightGradient& op) {
  const Task& task = offers.task;
  const Dims &shape = task.first().shape, &upstream = task[ops::ConvWeightGradient::upstream].shape;
  offer_plain_conv<ops::ConvWeightGradient>(offers);
  if (task[0].dtype != DType::f32 || shape.rank() > 4 || op.groups > 1 || upstream[0] == 0 ||
      task.nodes.size() > 1)
    return;
  offers.in_order(Dims::iota(shape.rank()).without(1) + Dims{1}, offers.add(filter_gradient_kernel))
      .writes[0] = core::row_major(shape);
}
}  // namespace

simd::Sweep sweep_of(const Task& task, const Dims& reads, const Dims& writes) {
  const Dims &x = task[Layer::x].shape, &y = task.first().shape;
  const auto& op = task.first().op.as<ops::Convolution>();
  simd::Sweep s{{},
                x[0],
                op.groups,
                x[1] / op.groups,
                y[1] / op.groups,
                row_stride(x, reads, 1).value(),
                row_stride(y, writes, 1).value()};
  for (int axis = 2; axis < x.rank(); ++axis) {
    const core::Window& w = op.windows[axis - 2];
    s.axes[axis + 3 - x.rank()] = {x[axis],
                                   y[axis],
                                   w.size,
                                   w.stride,
                                   w.size > 1 ? w.dilation : 1,
                                   is_transposed(task) ? w.reach() - 1 - w.before : w.before};
  }
  return s;
}

bool is_transposed(const Task& task) { return task.first().op.is<ops::ConvTranspose>(); }

std::shared_ptr<core::DeviceBuffer> packed_filters(
    const Request& request, std::string_view form, Extent floats,
    core::FunctionRef<void(const simd::FilterSource&, float*)> pack) {
  const auto& [task, target, writes] = request;
  const bool scaled = task.has(Layer::scale);
  core::Digest digest;
  digest
      .add("filters", is_transposed(task), task.first().op.as<ops::Convolution>().groups,
           task[Layer::weight].digest, target.device.get())
      .add_bytes(form.data(), form.size());
  if (scaled) digest.add(task[Layer::scale].digest);
  return core::shared<core::DeviceBuffer>(digest, [&] {
    const core::Value filters = core::in_row_major(task[Layer::weight].constant());
    const core::Value scale =
        scaled ? core::owned_copy(task[Layer::scale].constant()) : core::Value{};
    auto buffer = core::lasting_buffer(target.device, floats * 4);
    pack({filters.kernel_bytes(), is_transposed(task),
          scaled ? reinterpret_cast<const float*>(scale.kernel_bytes()) : nullptr},
         reinterpret_cast<float*>(buffer->kernel_bytes()));
    return buffer;
  });
}

bool is_pointwise(const Task& task) {
  return task.first().op.is<ops::Conv>() && task[Layer::x].dtype == DType::f32 &&
         task[Layer::weight].constant && has_constant_scale(task) &&
         is_product(dense_sweep_of(task));
}

KernelPtr pointwise_kernel(const Request& request, std::optional<Map> prologue) {
  const simd::Sweep s = sweep_of(request.task, request.task[Layer::x].strides, request.writes);
  const simd::Packing packing{32, s.channels, s.filters, 0};
  const simd::PackedKernels kernels = simd::float_kernels();
  const auto filters =
      packed_filters(request, "pointwise", kernels.bytes(packing) / 4,
                     [&](const simd::FilterSource& source, float* to) {
                       kernels.pack(packing, {source.weights, 1, s.channels, source.scale}, to);
                     });
  const Extent scratch =
      prologue ? simd::prologue_scratch(packing, s.pixels()) * request.target.threads : 0;
  auto kernel = make_kernel(
      core::text("packed convolution, {}", simd::target_name()),
      [=, map = std::move(prologue),
       operands = ConvolutionOperands{request}](const Launch& launch) {
        const simd::Convolution run = operands.bind(launch, filters->kernel_bytes());
        simd::Product product{packing,  run.filters, run.x,        s.pixels(),  s.in_stride,
                              run.bias, run.out,     s.out_stride, run.epilogue};
        const auto compute = [](const simd::Prologue& self, Extent begin, Extent end, float* to) {
          static_cast<const Map*>(self.code)->run(*static_cast<const Launch*>(self.launch), begin,
                                                  end, to);
        };
        if (map) product.prologue = {compute, &*map, &launch};
        kernels.multiply(product, reinterpret_cast<float*>(launch.scratch));
      });
  kernel->scratch_size = scratch * 4;
  return kernel;
}

std::optional<double> window_multiplications(const Task& task) {
  const simd::Sweep s = dense_sweep_of(task);
  if (is_product(s)) return std::nullopt;
  if (!simd::runs_by_lanes(s)) return direct_work(s);
  return static_cast<double>(s.pixels()) *
         static_cast<double>(s.depth() * core::round_up(s.groups * s.filters, simd::float_lanes()));
}

void offer_convolution(const Offers& offers) {
  const Task& task = offers.task;
  const Op& op = task.first().op;
  if (const auto* conv = op.get_if<ops::Conv>()) offer_forward(offers, *conv);
  if (const auto* gradient = op.get_if<ops::ConvWeightGradient>())
    offer_weight_gradient(offers, *gradient);
  if (is_transposed(task) && task[Layer::x].dtype == DType::f32) offer_winograd(offers);
}
}  // namespace onednnl::native
