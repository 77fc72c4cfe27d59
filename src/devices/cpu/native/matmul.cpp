// Products of two variables. They are read in the strides that they have, so that the transposes in
// a gradient cost nothing, and no code is generated for a new shape.
module;
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
/// The operand's own strides if its rows or its columns are contiguous.
Dims strides_to_read(const Operand& x) {
  if (x.shape[-1] == 1 && x.strides[-2] != 1) return x.strides.with(-1, 1);
  if (x.strides[-1] == 1 || x.strides[-2] == 1) return x.strides;
  return x.shape[-2] == 1 ? x.strides.with(-2, 1) : core::row_major(x.shape);
}

/// For one product of many rows. Its right operand is packed whole at each run, so that the threads
/// can share the rest out finely.
KernelPtr tall_kernel(const Task& task, const Target& target, const simd::Matmul& p) {
  const simd::Packing packing{simd::Format::f32, p.depth, p.columns, 0};
  const simd::PackedKernels kernels = simd::float_kernels();
  const Extent bytes = core::round_up(kernels.bytes(packing), core::alignment);
  const bool biased = task.first().inputs.size() > 2;
  auto kernel = std::make_shared<NativeKernel>(
      task, core::text("matmul, {}", simd::target_name()),
      [=, after = Epilogue{task, core::row_major(task.first().shape)}](const Launch& launch) {
        kernels.pack(packing, {launch.inputs[1], p.b.row_stride, p.b.column_stride},
                     launch.scratch);
        kernels.multiply(
            {packing, launch.scratch, launch.input<float>(0), p.rows, p.a.row_stride,
             biased ? launch.input<float>(2) : nullptr, static_cast<float*>(launch.output),
             after.bind(launch), simd::Rounding::none, nullptr, p.a.column_stride},
            reinterpret_cast<float*>(launch.scratch + bytes));
      });
  kernel->scratch_size = bytes + kernels.scratch(packing, p.rows, target.threads) * 4;
  return kernel;
}

KernelPtr batched_kernel(const Task& task, const Target& target, const simd::Matmul& most,
                         const std::vector<simd::Matmul::Axis>& batch) {
  const bool biased = task.first().inputs.size() > 2;
  auto kernel = std::make_shared<NativeKernel>(
      task, core::text("matmul, {}", simd::target_name()),
      [=, after = Epilogue{task, core::row_major(task.first().shape)}](const Launch& launch) {
        simd::Matmul problem = most;
        problem.batch = batch;
        problem.a.data = launch.input<float>(0);
        problem.b.data = launch.input<float>(1);
        if (biased) problem.bias = launch.input<float>(2);
        problem.out = static_cast<float*>(launch.output);
        problem.finish = after.bind(launch);
        simd::matmul(problem, reinterpret_cast<float*>(launch.scratch));
      });
  kernel->scratch_size = simd::matmul_scratch(most) * 4 * target.threads;
  return kernel;
}

class Matmul final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& target) const override {
    // A caller who permits narrower arithmetic wants oneDNN's kernels for it.
    return task[0].dtype == DType::f32 && target.attributes.fpmath_mode == FpmathMode::strict;
  }

  bool fuses(const Task& task, const Target& /*target*/) const override {
    return Epilogue::takes(task);
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task,
                                              const Target& target) const override {
    const Dims& shape = task.first().shape;
    // A stack of rows by one matrix is one product.
    const bool stacked = task[1].shape.rank() < shape.rank();
    const Dims a = stacked ? core::row_major(task[0].shape) : strides_to_read(task[0]);
    const Dims b = strides_to_read(task[1]);
    std::vector<simd::Matmul::Axis> batch;
    for (int axis = 0; !stacked && axis < shape.rank() - 2; ++axis)
      batch.push_back({shape[axis], task[0].shape[axis] > 1 ? a[axis] : 0,
                       task[1].shape[axis] > 1 ? b[axis] : 0});
    const simd::Matmul most{{},
                            stacked ? shape.product() / shape[-1] : shape[-2],
                            task[0].shape[-1],
                            shape[-1],
                            {nullptr, a[-2], a[-1]},
                            {nullptr, b[-2], b[-1]}};
    const bool tall =
        most.rows >= 128 && most.rows * most.columns == shape.product() && most.depth > 0;
    const KernelPtr kernel =
        tall ? tall_kernel(task, target, most) : batched_kernel(task, target, most, batch);
    kernel->reads[0] = a;
    kernel->reads[1] = b;
    if (task.first().inputs.size() > 2) kernel->reads[2] = Dims{1};
    return kernel;
  }
};
}  // namespace

const core::Backend& matmul_backend() {
  static const Matmul& instance = *new Matmul;
  return instance;
}
}  // namespace onednnl::native
