// Which tasks oneDNN is offered, in which layouts, and as a partition or a primitive.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
Dims strides_to_write(const Task& task, const OpRule& rule) {
  const Dims& shape = task.result().shape;
  const bool follows = task.first().op->is_elementwise && shape.rank() > 2 &&
                       task[0].shape == shape && task[0].strides == core::channels_last(shape);
  return follows ? task[0].strides : rule.layout(shape);
}

/// Convolutions and their kin are fastest channels last. Other strides than these and row-major
/// land on `ref` kernels.
Dims strides_to_read(const Task& task, const OpRule& rule, NodeId id, const Dims& writes) {
  const Dims& shape = task[id].shape;
  if (id >= std::ssize(task.first().inputs) || task.first().op->is_elementwise)
    return shape == task.result().shape ? writes : core::row_major(shape);
  if (rule.reads) return rule.reads(task, id);
  return id == 0 ? rule.layout(shape) : core::row_major(shape);
}

std::optional<Candidate> graph_candidate(const Task& task, const Target& target,
                                         const OpRule& rule) {
  if (!is_proven(task, target)) return std::nullopt;
  Candidate candidate{task};
  candidate.writes[0] = strides_to_write(task, rule);
  for (NodeId id = 0; id < std::ssize(task.operands); ++id)
    candidate.reads[id] = strides_to_read(task, rule, id, candidate.writes[0]);
  // A partition packs its weights on every run, and one in int8 has constants of its own.
  const bool prepacks = is_int8(task) || (target.route == Route::fastest && can_prepack(task));
  candidate.build = prepacks ? prepacked_kernel : partition_kernel;
  const auto keep_copy = [&](int id) {
    if (task[id].constant) candidate.reads[id].reset();
  };
  if (prepacks || has_folded_scale(task)) keep_copy(Layer::weight);
  if (has_folded_scale(task)) keep_copy(task.position(Layer::scale));
  return candidate;
}

KernelPtr build_guarded(const OpRule& rule, const decltype(Candidate::build)& build,
                        const Task& task, const Target& target, const Candidate& candidate) {
  KernelPtr kernel;
  try {
    const Session session{rule.exit_watches, target.threads};
    kernel = build(task, target, candidate);
  } catch (const dnnl::error& error) {
    // Some partitions say that they are supported and then fail to compile.
    if (error.status == dnnl_out_of_memory || !target.guard_fusions) rethrow(error);
  }
  if (!kernel || !target.guard_fusions) return kernel;
  return with_finite_guard(std::move(kernel), task, target, candidate);
}

class OnednnProvider final : public core::Provider {
 public:
  void offer(const Task& task, const Target& target,
             std::vector<Candidate>& candidates) const override {
    const OpRule* rule = rule_for(task.first());
    // In the light ops it loses NaN (activations, pools, softmax, extremes), or lands on `ref`
    // kernels (broadcasts, strides, reductions), or costs more for each call and each new shape
    // than the work itself (norms).
    if (!rule || (target.route != Route::graph && !rule->is_heavy()) || core::is_ending()) return;
    std::optional<Candidate> candidate =
        rule->offer ? rule->offer(task, target) : graph_candidate(task, target, *rule);
    if (!candidate) return;
    const double multiplications = rule->is_heavy() ? rule->multiplications(task) : 0;
    candidate->estimate = 2 * core::ideal_time(task, multiplications) + 20;
    candidate->is_slow_to_build = true;
    candidate->build = [rule, build = std::move(candidate->build)](const auto&... arguments) {
      return build_guarded(*rule, build, arguments...);
    };
    candidates.push_back(std::move(*candidate));
  }

#ifdef __x86_64__
  // Without VNNI, two products of u8 and s8 are summed in 16 bits, which saturate.
  bool sums_int8_exactly() const override {
    return !core::is_ending() &&
           (has_isa(dnnl::cpu_isa::avx512_core_vnni) || has_isa(dnnl::cpu_isa::avx2_vnni));
  }
#endif
};
}  // namespace

const core::Provider& provider() {
  static const OnednnProvider& instance = *new OnednnProvider;  // Ops may run as statics end.
  return instance;
}
}  // namespace onednnl::onednn
