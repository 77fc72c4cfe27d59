// Attention, and the exact product of integer matrices, which oneDNN computes through f32.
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

KernelPtr attention_kernel(const Task& task, const Target& target) {
  const core::Params& params = task.first().params;
  const bool masked = params.has(core::Flag::masked), limited = params.has(core::Flag::limited);
  const auto strides_of = [&](std::size_t i) {
    const Operand& x = task[i];
    return x.shape[3] <= 1 || x.strides[3] == 1 ? x.strides : core::row_major(x.shape);
  };
  const auto heads_of = [&](std::size_t i) {
    const Dims s = core::broadcast_strides(task[i].shape, strides_of(i), task[i].shape);
    return simd::Heads<const float>{nullptr, s[0], s[1], s[2]};
  };
  // With the heads inside the queries, joining them afterwards needs no copy.
  const Dims &q = task[0].shape, &k = task[1].shape;
  const Dims writes = core::strides_in_order(task.first().shape, {0, 2, 1, 3});
  const simd::Attention most{.batches = q[0],
                             .heads = q[1],
                             .key_heads = k[1],
                             .queries = q[2],
                             .keys = k[2],
                             .depth = q[3],
                             .value_depth = task[2].shape[3],
                             .scale = static_cast<float>(params.alpha),
                             .causal = params.has(core::Flag::causal),
                             .q = heads_of(0),
                             .k = heads_of(1),
                             .v = heads_of(2),
                             .mask = masked ? heads_of(3) : simd::Heads<const float>{},
                             .out = {nullptr, writes[0], writes[1], writes[2]}};
  auto kernel = std::make_shared<NativeKernel>(task, "attention", [=](const Launch& launch) {
    simd::Attention problem = most;
    if (limited) problem.keys = *launch.input<s64>(launch.inputs.size() - 1);
    core::check(problem.keys >= 0 && problem.keys <= most.keys, Errc::out_of_range,
                "the key length {} is not between 0 and the {} keys there are", problem.keys,
                most.keys);
    problem.q.data = launch.input<float>(0);
    problem.k.data = launch.input<float>(1);
    problem.v.data = launch.input<float>(2);
    if (masked) problem.mask.data = launch.input<float>(3);
    problem.out.data = static_cast<float*>(launch.output);
    simd::attend(problem, reinterpret_cast<float*>(launch.scratch));
  });
  for (std::size_t i = 0; i < (masked ? 4U : 3U); ++i) kernel->reads[i] = strides_of(i);
  kernel->writes = writes;
  core::check_shape({simd::attention_scratch(most), target.threads});
  kernel->scratch_size = simd::attention_scratch(most) * 4 * target.threads;
  return kernel;
}
}  // namespace onednnl::native
