// Attention and its gradient, and the exact product of integer matrices, which oneDNN computes
// through f32.
module;
#include <algorithm>
#include <cstdint>
#include <memory>

#include "backend/native/simd/kernels.hpp"
#include "core/parallel.hpp"
module onednnl.backend.native;

namespace onednnl::native {
KernelPtr integer_matmul_kernel(const Task& task) {
  const Dims a = task[0].shape, b = task[1].shape, shape = task.first().shape;
  const Extent depth = a[-1], columns = shape[-1];
  // Over the result's rows, how far each operand moves.
  const Dims rows = shape.with(-1, 1);
  const Dims a_strides = core::broadcast_strides(a, core::row_major(a), rows);
  const Dims b_strides = core::broadcast_strides(b, core::row_major(b), rows).with(-2, 0);
  return make_kernel(task, Dims::iota(shape.rank()), "integer matmul", [=](const Launch& launch) {
    using u64 = std::uint64_t;
    core::parallel_for(rows.product(), depth * columns, [&](Extent begin, Extent end, int) {
      for (Extent row = begin; row < end; ++row) {
        const u64 *x = launch.input<u64>(0), *y = launch.input<u64>(1);
        for (Extent axis = rows.rank() - 1, index = row; axis >= 0; index /= rows[axis--]) {
          x += index % rows[axis] * a_strides[axis];
          y += index % rows[axis] * b_strides[axis];
        }
        u64* out = static_cast<u64*>(launch.output) + row * columns;
        std::fill_n(out, columns, 0);
        for (Extent k = 0; k < depth; ++k)
          for (Extent j = 0; j < columns; ++j) out[j] += x[k] * y[k * columns + j];
      }
    });
  });
}

namespace {
Dims strides_to_read(const Operand& x) {
  return x.shape[3] <= 1 || x.strides[3] == 1 ? x.strides : core::row_major(x.shape);
}

simd::Heads<const float> heads_of(const Operand& x) {
  const Dims s = core::broadcast_strides(x.shape, strides_to_read(x), x.shape);
  return {nullptr, s[0], s[1], s[2]};
}

/// With the heads inside the rows, joining them afterwards needs no copy.
Dims heads_inside(const Dims& shape) { return core::strides_in_order(shape, {0, 2, 1, 3}); }

simd::Heads<float> written(const Dims& shape, void* to) {
  const Dims s = heads_inside(shape);
  return {static_cast<float*>(to), s[0], s[1], s[2]};
}

/// What attention and its gradient have in common: q, k and v, then any mask and any key length.
struct Attention {
  bool masked, limited;
  simd::Attention most;

  explicit Attention(const Task& task)
      : masked(task.first().params.has(core::Flag::masked)),
        limited(task.first().params.has(core::Flag::limited)),
        most{.batches = task[0].shape[0],
             .heads = task[0].shape[1],
             .key_heads = task[1].shape[1],
             .queries = task[0].shape[2],
             .keys = task[1].shape[2],
             .depth = task[0].shape[3],
             .value_depth = task[2].shape[3],
             .scale = static_cast<float>(task.first().params.alpha),
             .causal = task.first().params.has(core::Flag::causal),
             .q = heads_of(task[0]),
             .k = heads_of(task[1]),
             .v = heads_of(task[2]),
             .mask = masked ? heads_of(task[3]) : simd::Heads<const float>{},
             .out = {}} {}

  simd::Attention bind(const Launch& launch) const {
    simd::Attention problem = most;
    if (limited) problem.keys = *launch.input<s64>(masked ? 4 : 3);
    core::check(problem.keys >= 0 && problem.keys <= most.keys, Errc::out_of_range,
                "the key length {} is not between 0 and the {} keys there are", problem.keys,
                most.keys);
    problem.q.data = launch.input<float>(0);
    problem.k.data = launch.input<float>(1);
    problem.v.data = launch.input<float>(2);
    if (masked) problem.mask.data = launch.input<float>(3);
    return problem;
  }
};

KernelPtr finished(KernelPtr kernel, const Task& task, Extent scratch, const Target& target) {
  for (std::size_t i = 0; i < task.operands.size(); ++i)
    if (task[i].shape.rank() == 4) kernel->reads[i] = strides_to_read(task[i]);
  core::check_shape({scratch, target.threads});
  kernel->scratch_size = scratch * 4 * target.threads;
  return kernel;
}
}  // namespace

KernelPtr attention_kernel(const Task& task, const Target& target) {
  const Attention attention{task};
  auto kernel = std::make_shared<NativeKernel>(
      task, "attention",
      [attention, out = written(task.first().shape, nullptr)](const Launch& launch) {
        simd::Attention problem = attention.bind(launch);
        problem.out = out;
        problem.out.data = static_cast<float*>(launch.output);
        simd::attend(problem, reinterpret_cast<float*>(launch.scratch));
      });
  kernel->writes = heads_inside(task.first().shape);
  return finished(kernel, task, simd::attention_scratch(attention.most), target);
}

KernelPtr attention_gradient_kernel(const Task& task, const Target& target) {
  const Attention attention{task};
  auto kernel = std::make_shared<NativeKernel>(
      task, "attention gradient",
      [attention, upstream = heads_of(task.operands.back()), q = task[0].shape, k = task[1].shape,
       v = task[2].shape](const Launch& launch) {
        auto* keys = static_cast<float*>(launch.output) + q.product();
        simd::AttentionGradient gradient{upstream, written(q, launch.output), written(k, keys),
                                         written(v, keys + k.product())};
        gradient.upstream.data = static_cast<const float*>(launch.inputs.back());
        core::parallel_for(k.product() + v.product(), 1, [&](Extent begin, Extent end, int) {
          std::fill(keys + begin, keys + end, 0.0F);
        });
        simd::attention_gradient(attention.bind(launch), gradient,
                                 reinterpret_cast<float*>(launch.scratch));
      });
  return finished(kernel, task, simd::attention_gradient_scratch(attention.most), target);
}
}  // namespace onednnl::native
