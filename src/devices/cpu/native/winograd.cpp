// Convolutions of 3 by 3 and their transposes as Winograd's, with fewer multiplications.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
simd::Winograd winograd_problem(const Task& task, bool transposed, const Dims& reads,
                                const Dims& writes) {
  const Node& node = task.first();
  const auto padding = [&](int axis) {
    const Extent before = node.op.as<ops::Convolution>().windows[axis].before;
    return transposed ? 2 - before : before;
  };
  return {image_of(task[Layer::x].shape, reads), image_of(node.shape, writes), padding(0),
          padding(1)};
}

KernelPtr winograd_kernel(const Request& request, bool transposed) {
  const Task& task = request.task;
  const Target& target = request.target;
  const simd::Winograd unbound =
      winograd_problem(task, transposed, task[Layer::x].strides, request.writes);
  const simd::WinogradSizes sizes = simd::winograd_sizes(unbound, target.threads);
  std::shared_ptr<core::DeviceBuffer> packed;
  if (task[Layer::weight].constant) {
    const core::Digest digest =
        core::Digest{}.add("Winograd", transposed, task[Layer::weight].digest, target.device.get());
    packed = core::shared<core::DeviceBuffer>(digest, [&] {
      const core::Value weights = core::in_row_major(task[Layer::weight].constant());
      auto buffer = std::make_shared<core::DeviceBuffer>(target.device, sizes.filters * 4);
      simd::pack_filters(unbound, weights.kernel_bytes(), transposed,
                         reinterpret_cast<float*>(buffer->kernel_bytes()));
      return buffer;
    });
  }
  auto kernel = make_kernel(
      core::text("Winograd convolution, {}", simd::target_name()),
      [=, scale = task.position(Layer::scale), bias = task.position(Layer::bias),
       epilogue = Epilogue{request, 1}](const Launch& launch) {
        simd::Winograd problem = unbound;
        problem.x = launch.input<float>(Layer::x);
        auto* scratch = reinterpret_cast<float*>(launch.scratch);
        float* filters =
            packed ? reinterpret_cast<float*>(packed->kernel_bytes()) : scratch + sizes.scratch;
        if (!packed) simd::pack_filters(problem, launch.inputs[Layer::weight], transposed, filters);
        simd::convolve(problem,
                       {filters, launch.input<float>(scale), launch.input<float>(bias),
                        launch.output<float>(), epilogue.bind(launch)},
                       scratch);
      });
  kernel->scratch_size = (sizes.scratch + (packed ? 0 : sizes.filters)) * 4;
  return kernel;
}
}  // namespace

void offer_winograd(const Offers& offers, bool transposed) {
  const Task& task = offers.task;
  const auto& op = task.first().op.as<ops::Convolution>();
  const Dims& shape = task.first().shape;
  if (shape.rank() != 4 || op.groups != 1 || task[Layer::x].shape.contains(0)) return;
  for (const core::Window& window : std::span{op.windows}.first(2))
    if (window.size != 3 || window.stride != 1 || window.dilation != 1) return;

  const Dims reads = as_rows(task[Layer::x].shape, task[Layer::x].strides, 1),
             writes = offers.rows_to_write(1);
  const simd::Winograd p = winograd_problem(task, transposed, reads, writes);
  // A tile with an output that sees little but padding is summed directly.
  const bool is_mostly_padding = std::max(p.top, p.left) > 1 ||
                                 p.output.height - p.top >= p.input.height ||
                                 p.output.width - p.left >= p.input.width;
  if (is_mostly_padding || std::min(p.input.channels, p.output.channels) < 16) return;

  Candidate& candidate = offers.in_row_major(offers.add(
      [transposed](const Request& request) { return winograd_kernel(request, transposed); }));
  candidate.name = "native Winograd";
  candidate.reads[Layer::x] = reads;
  if (task[Layer::weight].constant) candidate.reads[Layer::weight].reset();
  candidate.writes[0] = writes;
}
}  // namespace onednnl::native
