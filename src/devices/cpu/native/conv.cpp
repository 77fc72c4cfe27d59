// Convolutions with constant filters in one or two dimensions, channels last. They are products of
// windows and packed filters, or depthwise. No code is generated for them, so a plan is made at
// once. The gradient of the filters is such a product too.
module;
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
simd::Windows windows_of(const Task& task) {
  const Node& node = task.first();
  const bool flat = node.shape.rank() == 3;
  const auto image = [&](const Dims& x) { return simd::Image{x[0], x[1], flat ? 1 : x[2], x[-1]}; };
  const auto axis = [](const core::Window& w) {
    return simd::Windows::Axis{w.size, w.stride, w.dilation, w.before};
  };
  return {image(task[0].shape), image(node.op == Op::conv ? node.shape : task[1].shape),
          flat ? simd::Windows::Axis{1, 1, 1, 0} : axis(node.params.windows[0]),
          axis(node.params.windows[flat ? 0 : 1])};
}

bool is_depthwise(const Task& task) {
  const Node& node = task.first();
  return node.params.groups > 1 && node.params.groups == node.shape[1] && task[1].shape[1] == 1;
}

simd::Packing packing_of(const Task& task) {
  const Dims& filters = task[1].shape;
  return {simd::Format::f32, filters.product() / filters[0], filters[0], 0};
}

/// With the scale of a folded batch norm.
std::shared_ptr<core::Buffer> packed_filters(const Task& task, const Target& target) {
  const bool scaled = task.first().inputs.size() > 3, depthwise = is_depthwise(task);
  core::Digest digest =
      core::Digest{}.add("filters", depthwise, task[1].digest, target.device.get());
  if (scaled) digest.add(task[3].digest);
  return core::shared<core::Buffer>(digest, [&] {
    const core::Value filters = core::in_row_major(task[1].constant());
    const core::Value factors = scaled ? core::owned_copy(task[3].constant()) : core::Value{};
    const auto* scale = scaled ? reinterpret_cast<const float*>(factors.bytes()) : nullptr;
    const simd::Packing packing = packing_of(task);
    const Extent depth = packing.depth, outputs = packing.columns;
    const simd::PackedKernels kernels = simd::float_kernels();
    auto buffer = std::make_shared<core::Buffer>(
        target.device, depthwise ? filters.size() * 4 : kernels.bytes(packing));
    if (depthwise) {
      auto* taps = reinterpret_cast<float*>(buffer->bytes());
      copy(DType::f32, {outputs, depth}, filters.raw_bytes(), {depth, 1}, taps, {1, outputs});
      for (Extent i = 0; scale && i < filters.size(); ++i) taps[i] *= scale[i % outputs];
    } else {
      kernels.pack(packing, {filters.raw_bytes(), 1, depth, depth / task[1].shape[1], scale},
                   buffer->bytes());
    }
    return buffer;
  });
}

KernelPtr filter_gradient_kernel(const Task& task, const Target& target) {
  const simd::Windows windows = windows_of(task);
  const Dims shape = task.first().shape, spatial = Dims::iota(shape.rank()).slice(2, shape.rank());
  const Extent sums = core::round_up(shape.product(), core::alignment);
  auto kernel = make_kernel(
      task, Dims{0} + spatial + Dims{1}, core::text("filter gradient, {}", simd::target_name()),
      [=, strides = core::strides_in_order(shape, spatial + Dims{1, 0})](const Launch& launch) {
        auto* scratch = reinterpret_cast<float*>(launch.scratch);
        simd::filter_gradient(windows, launch.input<float>(0), launch.input<float>(1), scratch,
                              scratch + sums);
        copy(DType::f32, shape, scratch, strides, launch.output, core::row_major(shape));
      });
  kernel->writes = core::row_major(shape);
  kernel->scratch_size = (sums + simd::filter_gradient_scratch(windows) * target.threads) * 4;
  return kernel;
}

class Direct final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& target) const override {
    const Node& node = task.first();
    if (task[0].dtype != DType::f32 || node.shape.rank() > 4 ||
        target.attributes.fpmath_mode != FpmathMode::strict)
      return false;
    if (node.op == Op::conv_weight_gradient) return node.params.groups == 1 && task[1].shape[0] > 0;
    // A folded batch norm is constant, as its filters are.
    return node.op == Op::conv && task[1].constant &&
           (node.params.groups == 1 || is_depthwise(task));
  }

  bool fuses(const Task& task, const Target& /*target*/) const override {
    return task.first().op == Op::conv && Epilogue::takes(task);
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task,
                                              const Target& target) const override {
    if (task.first().op != Op::conv) return filter_gradient_kernel(task, target);
    const Dims writes = core::channels_last(task.first().shape);
    const simd::Windows windows = windows_of(task);
    const simd::Packing packing = packing_of(task);
    const simd::PackedKernels kernels = simd::float_kernels();
    const Extent rows = task.first().shape.product() / packing.columns;
    const std::size_t inputs = task.first().inputs.size();
    const bool depthwise = is_depthwise(task);
    const auto is_pixel = [](const simd::Windows::Axis& axis) {
      return axis.size == 1 && axis.stride == 1 && axis.before == 0;
    };
    const bool pointwise = is_pixel(windows.down) && is_pixel(windows.across) &&
                           rows * packing.depth == task[0].shape.product();

    auto kernel = std::make_shared<NativeKernel>(
        task,
        core::text("{} convolution, {}", depthwise ? "depthwise" : "packed", simd::target_name()),
        [=, filters = packed_filters(task, target),
         after = Epilogue{task, writes}](const Launch& launch) {
          const float *x = launch.input<float>(0),
                      *bias = inputs > 2 ? launch.input<float>(2) : nullptr;
          auto* out = static_cast<float*>(launch.output);
          if (depthwise)
            return simd::convolve_depthwise(windows, x,
                                            {reinterpret_cast<float*>(filters->bytes()), nullptr,
                                             bias, out, after.bind(launch)});
          kernels.multiply(
              {packing, filters->bytes(), x, rows, packing.depth, bias, out, after.bind(launch),
               simd::Rounding::none, pointwise ? nullptr : &windows},
              reinterpret_cast<float*>(launch.scratch));
        });
    kernel->reads[0] = core::channels_last(task[0].shape);
    kernel->reads[1].reset();
    if (inputs > 2) kernel->reads[2] = Dims{1};
    if (inputs > 3) kernel->reads[3].reset();
    kernel->writes = writes;
    kernel->scratch_size = depthwise ? 0 : kernels.scratch(packing, rows, target.threads) * 4;
    return kernel;
  }
};
}  // namespace

const core::Backend& direct_backend() {
  static const Direct& instance = *new Direct;
  return instance;
}
}  // namespace onednnl::native
