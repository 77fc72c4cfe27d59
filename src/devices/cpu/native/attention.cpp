// The kernels of attention and of its gradient.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
template <class T = const void>
simd::Heads<T> heads_of(const Operand& x) {
  const Dims s = core::broadcast_strides(x.shape, x.strides, x.shape);
  return {nullptr, s[0], s[1], s[2]};
}

/// With the heads inside the rows, joining them afterwards needs no copy.
Dims heads_inside(const Dims& shape) { return core::strides_in_order(shape, {0, 2, 1, 3}); }

simd::Heads<float> written_heads(const Dims& shape) {
  const Dims s = heads_inside(shape);
  return {nullptr, s[0], s[1], s[2]};
}

/// Where the optional inputs are among the operands.
struct AttentionInputs {
  int mask, key_length, counted;

  explicit AttentionInputs(const Task& task)
      : mask(task.position(ops::Attention::mask)),
        key_length(task.position(ops::Attention::key_length)),
        counted(task.position(ops::Attention::counted)) {}

  /// The number of keys that a run is to see. Fails if it is out of range.
  Extent key_count(Extent capacity, const Launch& launch) const {
    if (key_length < 0) return capacity;
    const Extent keys = *launch.input<s64>(key_length);
    core::check(keys >= 0 && keys <= capacity, Errc::out_of_range,
                "the key length {} is not between 0 and the {} keys there are", keys, capacity);
    return keys;
  }

  simd::AttentionProblem bind(simd::AttentionProblem problem, const Launch& launch) const {
    problem.keys = key_count(problem.keys, launch);
    problem.q.data = launch.input<float>(ops::Attention::q);
    problem.k.data = launch.inputs[ops::Attention::k];
    problem.v.data = launch.inputs[ops::Attention::v];
    problem.mask.data = launch.input<void>(mask);
    problem.counted.data = launch.input<void>(counted);
    return problem;
  }
};

/// Without its addresses.
simd::AttentionProblem attention_problem(const Task& task) {
  const auto& op = task.first().op.as<ops::Attention>();
  const Operand &q = task[ops::Attention::q], &k = task[ops::Attention::k],
                &v = task[ops::Attention::v];
  const auto optional = [&](core::Slot slot) {
    return task.has(slot) ? heads_of(task[slot]) : simd::Heads<const void>{};
  };
  return {.batches = q.shape[0],
          .heads = q.shape[1],
          .key_heads = k.shape[1],
          .queries = q.shape[2],
          .keys = k.shape[2],
          .depth = q.shape[3],
          .value_depth = v.shape[3],
          .scale = static_cast<float>(op.scale),
          .causal = op.causal,
          .key_type = k.dtype == DType::bf16  ? simd::KeyType::bf16
                      : k.dtype == DType::f16 ? simd::KeyType::f16
                                              : simd::KeyType::f32,
          .q = heads_of<const float>(q),
          .k = heads_of(k),
          .v = heads_of(v),
          .mask = optional(ops::Attention::mask),
          .out = written_heads(task.first().shape),
          .counted = optional(ops::Attention::counted),
          .if_no_key = static_cast<float>(op.if_no_key)};
}

KernelPtr with_scratch(KernelPtr kernel, Extent floats_of_a_thread, const Target& target) {
  core::check_shape({floats_of_a_thread, target.threads});
  kernel->scratch_size = floats_of_a_thread * 4 * target.threads;
  return kernel;
}

KernelPtr attention_kernel(const Request& request) {
  const simd::AttentionProblem unbound = attention_problem(request.task);
  const auto run = [unbound, inputs = AttentionInputs{request.task}, epilogue = Epilogue{request},
                    size = request.task.first().shape.product()](const Launch& launch) {
    simd::AttentionProblem problem = inputs.bind(unbound, launch);
    problem.out.data = launch.output<float>();
    simd::attend(problem, reinterpret_cast<float*>(launch.scratch));
    epilogue.run(launch, 0, size);
  };
  return with_scratch(make_kernel("attention", run), simd::attention_scratch(unbound),
                      request.target);
}

KernelPtr attention_gradient_kernel(const Request& request) {
  const Task& task = request.task;
  const simd::AttentionProblem unbound = attention_problem(task);
  const Dims &k = task[ops::Attention::k].shape, &v = task[ops::Attention::v].shape;
  const int upstream = task.position(ops::AttentionGradient::upstream);
  const simd::AttentionGradient strides{heads_of<const float>(task[upstream]), unbound.out,
                                        written_heads(k), written_heads(v)};
  const auto run = [=, inputs = AttentionInputs{task}, keys = k.product(),
                    values = v.product()](const Launch& launch) {
    simd::AttentionGradient gradient = strides;
    gradient.upstream.data = launch.input<float>(upstream);
    gradient.q.data = launch.output<float>(ops::Attention::q);
    gradient.k.data = launch.output<float>(ops::Attention::k);
    gradient.v.data = launch.output<float>(ops::Attention::v);
    core::parallel_for(std::max(keys, values), 2, [&](Extent begin, Extent end, int) {
      std::fill(gradient.k.data + std::min(begin, keys), gradient.k.data + std::min(end, keys),
                0.0F);
      std::fill(gradient.v.data + std::min(begin, values), gradient.v.data + std::min(end, values),
                0.0F);
    });
    simd::attention_gradient(inputs.bind(unbound, launch), gradient,
                             reinterpret_cast<float*>(launch.scratch));
  };
  return with_scratch(make_kernel("attention gradient", run),
                      simd::attention_gradient_scratch(unbound), request.target);
}

/// In f64, row-major. Each query's scores are computed twice, so that none is stored.
struct PlainAttention {
  ops::Attention op;
  AttentionInputs inputs;
  Dims q, k, v, mask, counted;

  void attend(const Launch& launch, Extent row, Extent keys) const {
    constexpr double never = -std::numeric_limits<double>::infinity();
    const Dims rows = q.with(3, 1);
    const Extent first = row / q[2] / (q[1] / k[1]) * k[2], depth = q[3], width = v[3];
    const Extent seen = op.causal ? row % q[2] + 1 + keys - q[2] : keys;
    const auto row_of = [&](const Dims& shape) {
      return shape.rank() > 0 ? offset_of(row, rows, over_rows(shape, rows)) : 0;
    };
    const Extent mask_at = row_of(mask), counted_at = row_of(counted);
    const auto score = [&](Extent key) {
      const double added = inputs.mask >= 0 ? launch.input<double>(inputs.mask)[mask_at + key] : 0;
      if (inputs.counted >= 0 && !launch.input<bool>(inputs.counted)[counted_at + key])
        return added;
      double sum = 0;
      for (Extent i = 0; i < depth; ++i)
        sum += launch.input<double>(ops::Attention::q)[row * depth + i] *
               launch.input<double>(ops::Attention::k)[(first + key) * depth + i];
      return sum * op.scale + added;
    };
    double top = never, total = 0;
    for (Extent key = 0; key < seen; ++key) top = std::max(top, score(key));
    double* out = launch.output<double>() + row * width;
    std::fill_n(out, width, 0.0);
    for (Extent key = 0; key < seen; ++key) {
      const double weight = std::exp(score(key) - (top == never ? 0 : top));
      total += weight;
      for (Extent i = 0; i < width; ++i)
        out[i] += weight * launch.input<double>(ops::Attention::v)[(first + key) * width + i];
    }
    for (Extent i = 0; i < width; ++i) out[i] = total != 0 ? out[i] / total : out[i] * op.if_no_key;
  }

  void operator()(const Launch& launch) const {
    const Extent keys = inputs.key_count(k[2], launch);
    core::parallel_for(q.product() / q[3], keys * q[3], [&](Extent begin, Extent end, int) {
      for (Extent row = begin; row < end; ++row) attend(launch, row, keys);
    });
  }
};

KernelPtr plain_attention_kernel(const Request& request) {
  const Task& task = request.task;
  const auto optional = [&](core::Slot slot) { return task.has(slot) ? task[slot].shape : Dims{}; };
  return make_kernel("plain attention",
                     PlainAttention{task.first().op.as<ops::Attention>(), AttentionInputs{task},
                                    task[ops::Attention::q].shape, task[ops::Attention::k].shape,
                                    task[ops::Attention::v].shape, optional(ops::Attention::mask),
                                    optional(ops::Attention::counted)});
}
}  // namespace

void offer_attention(const Offers& offers) {
  const Task& task = offers.task;
  const Node& node = task.first();
  const bool is_forward = node.op.is<ops::Attention>();
  if (!is_forward && !node.op.is<ops::AttentionGradient>()) return;
  if (is_forward ? !Epilogue::pays(task, 1) : task.nodes.size() > 1) return;
  const Operand& q = task[ops::Attention::q];
  if (is_forward && q.dtype == DType::f64) offers.in_row_major(offers.add(plain_attention_kernel));
  if (q.dtype != DType::f32) return;

  Candidate& candidate = offers.add(is_forward ? attention_kernel : attention_gradient_kernel);
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    if (const Operand& x = task[i]; x.shape.rank() == 4 && x.shape[3] > 1 && x.strides[3] != 1)
      candidate.reads[i] = core::row_major(x.shape);
  candidate.writes = {heads_inside(node.shape)};
  for (const core::TensorSpec& output : node.extra_outputs)
    candidate.writes.push_back(heads_inside(output.shape));
}
}  // namespace onednnl::native
