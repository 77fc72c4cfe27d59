// Matrix products. Two variables are read in the strides that they have, so that the transposes in
// a gradient cost nothing, and no code is generated for a new shape.
module;
#include "base/standard.hpp"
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
KernelPtr tall_kernel(const Request& request, const simd::BatchedProduct& p) {
  const auto& [task, target, writes] = request;
  const simd::Packing packing{32, p.depth, p.columns, 0};
  const simd::PackedKernels kernels = simd::float_kernels();
  const Extent bytes = core::round_up(kernels.bytes(packing), core::alignment);
  auto kernel = make_kernel(
      core::text("matmul, {}", simd::target_name()),
      [=, bias = task.position(Layer::bias),
       epilogue = Epilogue{request, writes.rank() - 1}](const Launch& launch) {
        kernels.pack(packing, {launch.inputs[Layer::weight], p.b.row_stride, p.b.column_stride},
                     launch.scratch);
        kernels.multiply(
            {packing, launch.scratch, launch.input<float>(Layer::x), p.rows, p.a.row_stride,
             launch.input<float>(bias), launch.output<float>(), p.columns, epilogue.bind(launch),
             simd::Rounding::none, p.a.column_stride},
            reinterpret_cast<float*>(launch.scratch + bytes));
      });
  kernel->scratch_size = bytes + kernels.scratch(packing, p.rows, target.threads) * 4;
  return kernel;
}

KernelPtr batched_kernel(const Request& request, const simd::BatchedProduct& unbound,
                         const std::vector<simd::BatchedProduct::Axis>& batch) {
  const auto& [task, target, writes] = request;
  auto kernel =
      make_kernel(core::text("matmul, {}", simd::target_name()),
                  [=, bias = task.position(Layer::bias),
                   epilogue = Epilogue{request, writes.rank() - 1}](const Launch& launch) {
                    simd::BatchedProduct problem = unbound;
                    problem.batch = batch;
                    problem.a.data = launch.input<float>(Layer::x);
                    problem.b.data = launch.input<float>(Layer::weight);
                    problem.bias = launch.input<float>(bias);
                    problem.out = launch.output<float>();
                    problem.epilogue = epilogue.bind(launch);
                    simd::matmul(problem, reinterpret_cast<float*>(launch.scratch));
                  });
  kernel->scratch_size = simd::matmul_scratch(unbound) * 4 * target.threads;
  return kernel;
}

/// A stack of rows by one matrix is one product.
bool is_stacked(const Task& task) {
  return task[Layer::weight].shape.rank() < task.first().shape.rank();
}

Dims left_strides(const Task& task) {
  return is_stacked(task) ? core::row_major(task[Layer::x].shape) : strides_to_read(task[Layer::x]);
}

KernelPtr matmul_kernel(const Request& request) {
  const Task& task = request.task;
  const Dims &shape = task.first().shape, &left = task[Layer::x].shape,
             &right = task[Layer::weight].shape;
  const Dims a = left_strides(task), b = strides_to_read(task[Layer::weight]);
  const bool stacked = is_stacked(task);
  std::vector<simd::BatchedProduct::Axis> batch;
  for (int axis = 0; !stacked && axis < shape.rank() - 2; ++axis)
    batch.push_back({shape[axis], left[axis] > 1 ? a[axis] : 0, right[axis] > 1 ? b[axis] : 0});
  const simd::BatchedProduct p{{},
                               stacked ? shape.product() / shape[-1] : shape[-2],
                               left[-1],
                               shape[-1],
                               {nullptr, a[-2], a[-1]},
                               {nullptr, b[-2], b[-1]}};
  const bool tall = p.rows >= 128 && p.rows * p.columns == shape.product() && p.depth > 0;
  return tall ? tall_kernel(request, p) : batched_kernel(request, p, batch);
}
}  // namespace

void offer_product(const Offers& offers) {
  const Task& task = offers.task;
  if (!task.first().op.is<ops::Matmul>() || task.has(Layer::scale)) return;
  if (task[Layer::x].dtype == DType::f64 || task[Layer::x].dtype == DType::s64)
    offers.in_row_major(offers.add(plain_matmul_kernel, scalar_work));
  if (task[Layer::x].dtype != DType::f32) return;

  const Operand& weight = task[Layer::weight];
  if (weight.constant && weight.shape.rank() == 2) return offer_packed_product(offers, {"f32", 32});
  Candidate& candidate = offers.in_row_major(offers.add(matmul_kernel));
  candidate.reads[Layer::x] = left_strides(task);
  candidate.reads[Layer::weight] = strides_to_read(weight);
}
}  // namespace onednnl::native
