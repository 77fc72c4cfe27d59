// Convolutions. Those with constant filters in one or two dimensions run here, channels last: as
// products of windows and packed filters, or depthwise. No code is generated for them, so a plan is
// made at once. The gradient of the filters is such a product too.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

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

bool is_depthwise(const Task& task) {
  const Extent groups = task.first().op.as<ops::Conv>().groups;
  return groups > 1 && groups == task.first().shape[1] && task[Layer::weight].shape[1] == 1;
}

simd::Packing packing_of(const Task& task) {
  const Dims& filters = task[Layer::weight].shape;
  return {32, filters.product() / filters[0], filters[0], 0};
}

/// With the scale of a folded batch norm.
std::shared_ptr<core::DeviceBuffer> packed_filters(const Task& task, const Target& target) {
  const bool scaled = task.has(Layer::scale), depthwise = is_depthwise(task);
  core::Digest digest =
      core::Digest{}.add("filters", depthwise, task[Layer::weight].digest, target.device.get());
  if (scaled) digest.add(task[Layer::scale].digest);
  return core::shared<core::DeviceBuffer>(digest, [&] {
    const core::Value filters = core::in_row_major(task[Layer::weight].constant());
    const core::Value factors =
        scaled ? core::owned_copy(task[Layer::scale].constant()) : core::Value{};
    const auto* scale = scaled ? reinterpret_cast<const float*>(factors.kernel_bytes()) : nullptr;
    const simd::Packing packing = packing_of(task);
    const Extent depth = packing.depth, outputs = packing.columns;
    const simd::PackedKernels kernels = simd::float_kernels();
    auto buffer = std::make_shared<core::DeviceBuffer>(
        target.device, depthwise ? filters.size() * 4 : kernels.bytes(packing));
    if (depthwise) {
      auto* taps = reinterpret_cast<float*>(buffer->kernel_bytes());
      copy(DType::f32, {outputs, depth}, filters.kernel_bytes(), {depth, 1}, taps, {1, outputs});
      for (Extent i = 0; scale && i < filters.size(); ++i) taps[i] *= scale[i % outputs];
    } else {
      kernels.pack(packing,
                   {filters.kernel_bytes(), 1, depth, depth / task[Layer::weight].shape[1], scale},
                   buffer->kernel_bytes());
    }
    return buffer;
  });
}

KernelPtr direct_kernel(const Request& request) {
  const auto& [task, target, writes] = request;
  const Node& node = task.first();
  const simd::Windows windows =
      windows_of(node.op.as<ops::Conv>().windows, task[Layer::x], {node.dtype, node.shape, writes});
  const simd::Packing packing = packing_of(task);
  const simd::PackedKernels kernels = simd::float_kernels();
  const Extent rows = node.shape.product() / packing.columns;
  const bool depthwise = is_depthwise(task);
  const auto is_pixel = [](const simd::Windows::Axis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.before == 0;
  };
  const bool pointwise = is_pixel(windows.down) && is_pixel(windows.across) &&
                         rows * packing.depth == task[Layer::x].shape.product();

  auto kernel = make_kernel(
      core::text("{} convolution, {}", depthwise ? "depthwise" : "packed", simd::target_name()),
      [=, filters = packed_filters(task, target), bias_at = task.position(Layer::bias),
       epilogue = Epilogue{request, 1}](const Launch& launch) {
        const auto *x = launch.input<float>(Layer::x), *bias = launch.input<float>(bias_at);
        auto* out = launch.output<float>();
        if (depthwise)
          return simd::convolve_depthwise(windows, x,
                                          {reinterpret_cast<float*>(filters->kernel_bytes()),
                                           nullptr, bias, out, epilogue.bind(launch)});
        kernels.multiply({packing, filters->kernel_bytes(), x, rows, windows.input.stride, bias,
                          out, windows.output.stride, epilogue.bind(launch), simd::Rounding::none,
                          pointwise ? nullptr : &windows},
                         reinterpret_cast<float*>(launch.scratch));
      });
  kernel->scratch_size = depthwise ? 0 : kernels.scratch(packing, rows, target.threads) * 4;
  return kernel;
}

KernelPtr filter_gradient_kernel(const Request& request) {
  using Gradient = ops::ConvWeightGradient;
  const Task& task = request.task;
  const simd::Windows windows = windows_of(task.first().op.as<Gradient>().windows,
                                           task[Gradient::x], task[Gradient::upstream]);
  const Dims shape = task.first().shape, spatial = Dims::iota(shape.rank()).slice(2, shape.rank());
  const Extent sums = core::round_up(shape.product(), core::alignment);
  auto kernel = make_kernel(
      core::text("filter gradient, {}", simd::target_name()),
      [=, strides = core::strides_in_order(shape, spatial + Dims{1, 0})](const Launch& launch) {
        auto* scratch = reinterpret_cast<float*>(launch.scratch);
        simd::filter_gradient(windows, launch.input<float>(Gradient::x),
                              launch.input<float>(Gradient::upstream), scratch, scratch + sums);
        copy(DType::f32, shape, scratch, strides, launch.outputs[0], core::row_major(shape));
      });
  kernel->scratch_size =
      (sums + simd::filter_gradient_scratch(windows) * request.target.threads) * 4;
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
  const Dims& shape = task.first().shape;
  offer_plain_conv<ops::Conv>(offers);
  if (task[Layer::x].dtype != DType::f32) return;
  offer_winograd(offers, false);

  const bool scaled = task.has(Layer::scale);
  if (shape.rank() > 4 || (op.groups > 1 && !is_depthwise(task)) || !task[Layer::weight].constant ||
      (scaled && !task[Layer::scale].constant))
    return;
  Candidate& candidate = offers.in_row_major(offers.add(direct_kernel));
  // Gaps cut the lines of a window into its taps, which costs more than a copy if those are short.
  const Operand& x = task[Layer::x];
  const bool has_short_taps = op.groups == 1 && x.shape[1] < 8 && task[Layer::weight].shape[-1] > 1;
  candidate.reads[Layer::x] =
      has_short_taps ? core::channels_last(x.shape) : as_rows(x.shape, x.strides, 1);
  candidate.reads[Layer::weight].reset();
  if (scaled) candidate.reads[task.position(Layer::scale)].reset();
  candidate.writes[0] = offers.rows_to_write(1);
}

// Winograd's would give each tap the rounding errors, and the NaN, of the other eight.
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

bool has_few_filters(Extent filters, Extent depth) {
  return simd::has_few_columns(filters, depth, simd::float_lanes());
}

void offer_convolution(const Offers& offers) {
  const Task& task = offers.task;
  const Op& op = task.first().op;
  if (const auto* conv = op.get_if<ops::Conv>()) offer_forward(offers, *conv);
  if (const auto* gradient = op.get_if<ops::ConvWeightGradient>())
    offer_weight_gradient(offers, *gradient);
  if (op.is<ops::ConvTranspose>() && task[Layer::x].dtype == DType::f32)
    offer_winograd(offers, true);
}
}  // namespace onednnl::native
