// What oneDNN uses of this CPU, and from that, how long its kernels take.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using Isa = dnnl::cpu_isa;

/// How many times as fast as in f32 it multiplies. These are the ratios of the hardware's peaks,
/// and half of that for AMX, which waits for its operands.
double speedup(const Task& task, const Attributes& attributes) {
  const bool has_amx = has_isa(Isa::avx512_core_amx);
  const DType dtype = task[0].dtype;
  if (dtype == DType::u8) return has_amx ? 32 : has_vnni() ? 4 : 1.33;
  if (dtype == DType::bf16) return has_amx ? 16 : 2;
  if (dtype == DType::f16) return has_isa(Isa::avx512_core_amx_fp16) ? 16 : 1;
  // Only AMX rounds f32 operands to bf16 as it goes, which takes time too.
  const bool may_round = core::is_one_of(attributes.fpmath_mode, FpmathMode::bf16, FpmathMode::any);
  return has_amx && may_round ? 8 : 1;
}
}  // namespace

bool has_isa([[maybe_unused]] dnnl::cpu_isa isa) {
#ifdef __x86_64__
  // Asking is slow, and fixes the answer for good.
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (present & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
#else
  return false;
#endif
}

bool has_vnni() { return has_isa(Isa::avx512_core_vnni) || has_isa(Isa::avx2_vnni); }

native::Vectors vectors_for(const Task& task, const Target& target) {
  const int lanes = has_isa(Isa::avx512_core) ? 16 : has_isa(Isa::avx) ? 8 : 4;
  return {lanes, lanes * (has_isa(Isa::avx2) ? speedup(task, target.attributes) : 0.5)};
}

bool can_tune(const Task& task, const Target& target) {
  return task.first().op->layer && task[Layer::x].dtype == DType::f32 && has_isa(Isa::avx2) &&
         speedup(task, target.attributes) == 1;
}

void estimate(Candidate& candidate, const Task& task, const Target& target) {
  const OpRule& rule = *rule_for(task.first());
  // The finite guard reads the operands once more, but not a heavy op's weights.
  const double guard = may_lose_nan(task) && !rule.is_heavy() ? 1.5 : 1;
  candidate.estimate = core::memory_time(task) * guard * rule.slowdown + 6;
  if (rule.is_heavy())
    candidate.estimate +=
        1.3 * core::arithmetic_time(rule.op->multiplications(task), vectors_for(task, target).rate);
  candidate.compile_time = rule.is_heavy() ? 1000 : 500;
  // Its convolutions try every width of a block, which takes long on a line of audio.
  if (const auto& layer = rule.op->layer; layer && layer->channels == 1)
    candidate.compile_time += 0.55 * static_cast<double>(task[Layer::x].shape[-1]);
}
}  // namespace onednnl::onednn
