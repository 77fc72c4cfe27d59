// The kernels of attention, of its gradient, and of rotary positions.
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
  int mask, key_length, counted, rows;
  Extent batches, cache_rows, capacity;
  bool is_ragged;

  explicit AttentionInputs(const Task& task)
      : mask(task.position(ops::Attention::mask)),
        key_length(task.position(ops::Attention::key_length)),
        counted(task.position(ops::Attention::counted)),
        rows(task.position(ops::Attention::rows)),
        batches(task[ops::Attention::q].shape[0]),
        cache_rows(task[ops::Attention::k].shape[0]),
        capacity(task[ops::Attention::k].shape[2]),
        is_ragged(key_length >= 0 && task[key_length].shape.rank() > 0) {}

  Extent key_count(const Launch& launch, Extent batch) const {
    return key_length < 0 ? capacity : launch.input<s64>(key_length)[is_ragged ? batch : 0];
  }
  Extent row_of(const Launch& launch, Extent batch) const {
    return rows < 0 ? batch : launch.input<s64>(rows)[batch];
  }

  /// The most keys that a sequence of this run has. Fails if a length or a row is out of range.
  Extent most_keys(const Launch& launch) const {
    Extent most = 0;
    for (Extent batch = 0; batch < (is_ragged || rows >= 0 ? batches : 1); ++batch) {
      const Extent keys = key_count(launch, batch), row = row_of(launch, batch);
      core::check(keys >= 0 && keys <= capacity, Errc::out_of_range,
                  "the key length {} is not between 0 and the {} keys there are", keys, capacity);
      core::check(row >= 0 && row < cache_rows, Errc::out_of_range,
                  "the row {} is not one of the {} that the cache has", row, cache_rows);
      most = std::max(most, keys);
    }
    return most;
  }

  simd::AttentionProblem bind(simd::AttentionProblem problem, const Launch& launch) const {
    problem.keys = most_keys(launch);
    problem.lengths = is_ragged ? launch.input<s64>(key_length) : nullptr;
    problem.rows = launch.input<s64>(rows);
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
          .value_depth = v.shape[3] - (v.dtype == DType::s8 ? 1 : 0),
          .scale = static_cast<float>(op.scale),
          .causal = op.causal,
          .key_type = k.dtype == DType::bf16  ? simd::KeyType::bf16
                      : k.dtype == DType::f16 ? simd::KeyType::f16
                      : k.dtype == DType::s8  ? simd::KeyType::s8
                                              : simd::KeyType::f32,
          .q = heads_of<const float>(q),
          .k = heads_of(k),
          .v = heads_of(v),
          .mask = optional(ops::Attention::mask),
          .out = written_heads(task.first().shape),
          .counted = optional(ops::Attention::counted),
          .if_no_key = static_cast<float>(op.if_no_key),
          .window = op.window,
          .soft_cap = static_cast<float>(op.soft_cap)};
}

KernelPtr with_scratch(KernelPtr kernel, const Dims& floats) {
  core::check_shape(floats);
  kernel->scratch_size = floats.product() * 4;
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
  return with_scratch(make_kernel("attention", run),
                      {simd::attention_scratch(unbound, request.target.threads)});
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
                      {simd::attention_gradient_scratch(unbound), request.target.threads});
}

/// In f64, row-major. Each query's scores are computed twice, so that none is stored.
struct PlainAttention {
  ops::Attention op;
  AttentionInputs inputs;
  Dims q, k, v, mask, counted;

  void attend(const Launch& launch, Extent row) const {
    constexpr double never = -std::numeric_limits<double>::infinity();
    const Dims rows = q.with(3, 1);
    const Extent batch = row / q[2] / q[1], keys = inputs.key_count(launch, batch);
    const Extent head = inputs.row_of(launch, batch) * k[1] + row / q[2] % q[1] / (q[1] / k[1]);
    const Extent first = head * k[2], depth = q[3], width = v[3];
    const Extent seen = op.causal ? row % q[2] + 1 + keys - q[2] : keys;
    const Extent unseen = op.window > 0 ? std::max<Extent>(seen - op.window, 0) : 0;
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
      sum *= op.scale;
      return (op.soft_cap > 0 ? op.soft_cap * std::tanh(sum / op.soft_cap) : sum) + added;
    };
    double top = never, total = 0;
    for (Extent key = unseen; key < seen; ++key) top = std::max(top, score(key));
    double* out = launch.output<double>() + row * width;
    std::fill_n(out, width, 0.0);
    for (Extent key = unseen; key < seen; ++key) {
      const double weight = std::exp(score(key) - (top == never ? 0 : top));
      total += weight;
      for (Extent i = 0; i < width; ++i)
        out[i] += weight * launch.input<double>(ops::Attention::v)[(first + key) * width + i];
    }
    for (Extent i = 0; i < width; ++i) out[i] = total != 0 ? out[i] / total : out[i] * op.if_no_key;
  }

  void operator()(const Launch& launch) const {
    const Extent keys = inputs.most_keys(launch);
    core::parallel_for(q.product() / q[3], keys * q[3], [&](Extent begin, Extent end, int) {
      for (Extent row = begin; row < end; ++row) attend(launch, row);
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

KernelPtr rotate_kernel(const Request& request) {
  const Task& task = request.task;
  const Dims shape = task.first().shape, from = task[ops::Rotate::x].strides, to = request.writes;
  const Extent table_step = task[ops::Rotate::sines].shape[0] > 1 ? shape[2] : 0;
  const bool interleaved = task.first().op.as<ops::Rotate>().interleaved;
  return make_kernel("rotate", [=, epilogue = Epilogue{request}](const Launch& launch) {
    const Extent width = shape[1] * shape[3];
    epilogue.after_blocks(
        launch, shape[0] * shape[2], width, width, [&](Extent begin, Extent end, int) {
          for (Extent token = begin; token < end; ++token) {
            const Extent batch = token / shape[2], i = token % shape[2],
                         at = (batch * table_step + i) * shape[3];
            for (Extent head = 0; head < shape[1]; ++head)
              simd::rotate_row(launch.input<float>(ops::Rotate::x) + batch * from[0] +
                                   head * from[1] + i * from[2],
                               launch.input<float>(ops::Rotate::cosines) + at,
                               launch.input<float>(ops::Rotate::sines) + at,
                               launch.output<float>() + batch * to[0] + head * to[1] + i * to[2],
                               shape[3] / 2, interleaved);
          }
        });
  });
}

void offer_rotation(const Offers& offers) {
  const Operand& x = offers.task[ops::Rotate::x];
  if (x.dtype != DType::f32) return;
  Candidate& candidate = offers.in_row_major(offers.add(rotate_kernel));
  if (x.strides[3] == 1) candidate.reads[ops::Rotate::x] = x.strides;
  candidate.writes = {heads_inside(x.shape)};
}
}  // namespace

void offer_attention(const Offers& offers) {
  const Task& task = offers.task;
  const Node& node = task.first();
  if (node.op.is<ops::Rotate>()) return offer_rotation(offers);
  const bool is_forward = node.op.is<ops::Attention>();
  if (!is_forward && !node.op.is<ops::AttentionGradient>()) return;
  if (is_forward ? !Epilogue::pays(task, 1) : task.nodes.size() > 1) return;
  const Operand& q = task[ops::Attention::q];
  if (is_forward && q.dtype == DType::f64) offers.in_row_major(offers.add(plain_attention_kernel));
  if (q.dtype != DType::f32) return;

  Candidate& candidate = offers.add(is_forward ? attention_kernel : attention_gradient_kernel);
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    if (const Operand& x = task[i]; x.shape.rank() > 0 && x.shape[-1] > 1 && x.strides[-1] != 1)
      candidate.reads[i] = core::row_major(x.shape);
  candidate.writes = {heads_inside(node.shape)};
  for (const core::TensorSpec& output : node.extra_outputs)
    candidate.writes.push_back(heads_inside(output.shape));
}
}  // namespace onednnl::native
