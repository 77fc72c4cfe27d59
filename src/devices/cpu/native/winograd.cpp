// Which convolutions run as Winograd's, and their kernels.
module;
#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
simd::Winograd problem_of(const Task& task) {
  const Node& node = task.first();
  const auto image = [](const Dims& x) { return simd::Image{x[0], x[1], x[2], x[3]}; };
  const auto padding = [&](int axis) {
    const Extent before = node.params.windows[axis].before;
    return node.op == Op::conv_transpose ? 2 - before : before;
  };
  return {image(task[0].shape), image(node.shape), padding(0), padding(1)};
}

KernelPtr convolution_kernel(const Task& task, const Target& target) {
  const simd::Winograd most = problem_of(task);
  const simd::WinogradSizes sizes = simd::winograd_sizes(most, target.threads);
  const bool transposed = task.first().op == Op::conv_transpose;
  const std::size_t inputs = task.first().inputs.size();
  std::shared_ptr<core::Buffer> packed;
  if (task[1].constant) {
    const core::Digest digest =
        core::Digest{}.add("Winograd", transposed, task[1].digest, target.device.get());
    packed = core::shared<core::Buffer>(digest, [&] {
      const core::Value weights = core::in_row_major(task[1].constant());
      auto buffer = std::make_shared<core::Buffer>(target.device, sizes.filters * 4);
      simd::pack_filters(most, weights.raw_bytes(), transposed,
                         reinterpret_cast<float*>(buffer->bytes()));
      return buffer;
    });
  }
  const Dims writes = core::channels_last(task.first().shape);
  auto kernel = std::make_shared<NativeKernel>(
      task, core::text("Winograd convolution, {}", simd::target_name()),
      [=, after = Epilogue{task, writes}](const Launch& launch) {
        simd::Winograd problem = most;
        problem.x = launch.input<float>(0);
        auto* scratch = reinterpret_cast<float*>(launch.scratch);
        float* filters =
            packed ? reinterpret_cast<float*>(packed->bytes()) : scratch + sizes.scratch;
        if (!packed) simd::pack_filters(problem, launch.inputs[1], transposed, filters);
        simd::convolve(problem,
                       {filters, inputs > 3 ? launch.input<float>(3) : nullptr,
                        inputs > 2 ? launch.input<float>(2) : nullptr,
                        static_cast<float*>(launch.output), after.bind(launch)},
                       scratch);
      });
  kernel->reads[0] = core::channels_last(task[0].shape);
  for (std::size_t i = 1; i < inputs; ++i) kernel->reads[i] = core::row_major(task[i].shape);
  if (packed) kernel->reads[1].reset();
  kernel->writes = writes;
  kernel->scratch_size = (sizes.scratch + (packed ? 0 : sizes.filters)) * 4;
  return kernel;
}

class Winograd final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& target) const override {
    const Node& node = task.first();
    if (task[0].dtype != DType::f32 || node.shape.rank() != 4 || node.params.groups != 1 ||
        target.attributes.fpmath_mode != FpmathMode::strict)
      return false;
    for (const core::Window& window : std::span{node.params.windows}.first(2))
      if (window.size != 3 || window.stride != 1 || window.dilation != 1) return false;
    // The work for a pair of channels, in multiplications. Transforming a filter is worth some
    // hundred, and the tiles' transforms a third on top.
    const simd::Winograd p = problem_of(task);
    // A tile with an output that sees little but padding would be summed directly.
    if (std::max(p.top, p.left) > 1 || p.output.height - p.top >= p.input.height ||
        p.output.width - p.left >= p.input.width)
      return false;
    const Extent tiles = core::ceil_div(p.output.height, 4) * core::ceil_div(p.output.width, 4);
    return std::min(p.input.channels, p.output.channels) >= 16 &&
           48 * p.output.batch * tiles + 130 <
               9 * p.output.batch * p.output.height * p.output.width;
  }

  bool fuses(const Task& task, const Target& /*target*/) const override {
    return Epilogue::takes(task);
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task,
                                              const Target& target) const override {
    return convolution_kernel(task, target);
  }
};
}  // namespace

const core::Backend& winograd_backend() {
  static const Winograd& instance = *new Winograd;
  return instance;
}
}  // namespace onednnl::native
