// The kernels of attention and of its gradient, in f32.
module;
#include <algorithm>
#include <memory>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
Dims head_strides(const Operand& x) {
  return x.shape[3] <= 1 || x.strides[3] == 1 ? x.strides : core::row_major(x.shape);
}

template <class T = const void>
simd::Heads<T> heads_of(const Operand& x) {
  const Dims s = core::broadcast_strides(x.shape, head_strides(x), x.shape);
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
  core::Params params;
  bool masked;
  simd::Attention most;
  bool fills;  ///< The fifth input is `simd::Attention::counted`.

  explicit Attention(const Task& task)
      : params(task.first().params),
        masked(params.has(core::Flag::masked)),
        most{.batches = task[0].shape[0],
             .heads = task[0].shape[1],
             .key_heads = task[1].shape[1],
             .queries = task[0].shape[2],
             .keys = task[1].shape[2],
             .depth = task[0].shape[3],
             .value_depth = task[2].shape[3],
             .scale = static_cast<float>(params.alpha),
             .causal = params.has(core::Flag::causal),
             .key_type = task[1].dtype == DType::bf16  ? simd::KeyType::bf16
                         : task[1].dtype == DType::f16 ? simd::KeyType::f16
                                                       : simd::KeyType::f32,
             .q = heads_of<const float>(task[0]),
             .k = heads_of(task[1]),
             .v = heads_of(task[2]),
             .mask = masked ? heads_of(task[3]) : simd::Heads<const void>{},
             .out = {},
             .blind = static_cast<float>(params.beta)} {
    fills = task.operands.size() > 4 && task[4].dtype == DType::boolean;
    if (fills) most.counted = heads_of(task[4]);
  }

  simd::Attention bind(const Launch& launch) const {
    simd::Attention problem = most;
    problem.keys = key_count(params, most.keys, launch);
    problem.q.data = launch.input<float>(0);
    problem.k.data = launch.inputs[1];
    problem.v.data = launch.inputs[2];
    if (masked) problem.mask.data = launch.inputs[3];
    if (fills) problem.counted.data = launch.inputs[4];
    return problem;
  }
};

KernelPtr finished(KernelPtr kernel, const Task& task, Extent scratch, const Target& target) {
  for (std::size_t i = 0; i < task.operands.size(); ++i)
    if (task[i].shape.rank() == 4) kernel->reads[i] = head_strides(task[i]);
  core::check_shape({scratch, target.threads});
  kernel->scratch_size = scratch * 4 * target.threads;
  return kernel;
}
}  // namespace

Extent key_count(const core::Params& params, Extent capacity, const Launch& launch) {
  if (!params.has(core::Flag::limited)) return capacity;
  const Extent keys = *launch.input<s64>(params.has(core::Flag::masked) ? 4 : 3);
  core::check(keys >= 0 && keys <= capacity, Errc::out_of_range,
              "the key length {} is not between 0 and the {} keys there are", keys, capacity);
  return keys;
}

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
      [attention, upstream = heads_of<const float>(task.operands.back()), q = task[0].shape,
       k = task[1].shape, v = task[2].shape](const Launch& launch) {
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
