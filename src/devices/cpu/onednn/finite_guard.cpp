// oneDNN's activations, extremes and recurrent layers lose NaN and infinity. They run only where
// the magnitudes of their operands rule both out.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using core::Value;

/// No sum has more than 2^31 terms, so if the product of the operands' magnitudes is below this,
/// nothing in a chain overflows.
constexpr double safe_product = 0x1p60;

thread_local bool avoids_nan_loss = false;

/// A factor of the bound on all that a task computes: at least 1, and NaN if an element is unsafe.
double bound_from(const Task& task, std::size_t operand, const void* elements,
                  const Dims& strides) {
  const OpRule& rule = *rule_for(task.first());
  const core::Operand& x = task[operand];
  if (rule.are_safe && x.dtype == DType::f32 &&
      std::cmp_equal(task.position(rule.checked), operand)) {
    const std::span all{static_cast<const float*>(elements),
                        static_cast<std::size_t>(x.shape.product())};
    return rule.are_safe(task.first(), all) ? 1 : std::numeric_limits<double>::quiet_NaN();
  }
  return native::largest_magnitude(x.dtype, elements, x.shape, strides) + 1.0;
}

/// The factors of the constants and of the bytes, and which operands a run has yet to read.
struct KnownBound {
  double product = 1;
  std::vector<std::size_t> unknown;
  std::vector<std::shared_ptr<double>> held;  ///< So that other plans find them.

  explicit KnownBound(const Task& task) {
    const std::vector<bool> is_guarded = guarded_operands(task);
    for (std::size_t i = 0; i < is_guarded.size(); ++i) {
      if (!is_guarded[i]) continue;
      if (!core::is_floating(task.dtype(static_cast<NodeId>(i))))
        product *= 256;
      else if (task[i].constant)
        product *= *held.emplace_back(of_constant(task, i));
      else
        unknown.push_back(i);
    }
  }

  static std::shared_ptr<double> of_constant(const Task& task, std::size_t i) {
    core::Digest digest = core::Digest{task[i].digest}.add("bound");
    if (rule_for(task.first())->are_safe) digest.add(core::digest_of(task.first()), i);
    return core::shared<double>(digest, [&] {
      Value data = task[i].constant();
      if (!data.layout().is_dense()) data = core::owned_copy(data);
      return std::make_shared<double>(bound_from(task, i, data.kernel_bytes(), data.strides()));
    });
  }
};

class FiniteGuard final : public core::Kernel {
 public:
  FiniteGuard(KernelPtr fast, const Task& task, const Candidate& candidate, core::DevicePtr device,
              KnownBound known)
      : fast_(std::move(fast)),
        task_(task),
        reads_(candidate.reads),
        writes_(candidate.writes),
        device_(std::move(device)),
        known_(std::move(known)),
        constants_(task.operands.size()) {
    scratch_size = fast_->scratch_size;
    overwrites = fast_->overwrites;
    for (std::size_t i = 0; i < reads_.size(); ++i)
      if (!reads_[i]) constants_[i] = task[i].constant();
  }

  void run(const core::Launch& launch) const override {
    double bound = known_.product;
    for (const std::size_t i : known_.unknown)
      bound *= bound_from(task_, i, launch.inputs[i], *reads_[i]);
    bound < safe_product ? fast_->run(launch) : run_each(launch);
  }

  std::string name() const override { return fast_->name(); }

 private:
  void run_each(const core::Launch& launch) const {
    const core::Recording eager{nullptr};
    const core::DeviceScope scope{device_ ? device_ : core::current_device()};
    std::vector<Value> values = constants_;
    for (std::size_t i = 0; i < reads_.size(); ++i)
      if (reads_[i])
        values[i] = Value::wrap(task_[i].dtype, task_[i].shape, *reads_[i], launch.inputs[i],
                                core::footprint(task_[i].shape, *reads_[i]));
    // Else an op could come back to oneDNN, and so to here.
    const std::unique_ptr<bool, void (*)(bool*)> avoiding{&(avoids_nan_loss = true),
                                                          [](bool* flag) { *flag = false; }};
    core::Outputs results;
    for (const Node& node : task_.nodes) {
      std::vector<Value> inputs;
      for (const NodeId input : node.inputs) inputs.push_back(values[input]);
      results = has_scale(node) ? ops::without_scale(node, {node.given, inputs})
                                : ops::emit(node, inputs);
      values.push_back(results.first);
    }
    for (std::size_t i = 0; i < writes_.size(); ++i)
      native::copy(results[i].dtype(), results[i].shape(), results[i].kernel_bytes(),
                   results[i].strides(), launch.outputs[i], writes_[i]);
  }

  KernelPtr fast_;
  Task task_;  ///< Its constants are never called.
  std::vector<std::optional<Dims>> reads_;
  std::vector<Dims> writes_;
  core::DevicePtr device_;
  KnownBound known_;
  std::vector<Value> constants_;  ///< Those that a run is not given.
};
}  // namespace

bool is_avoiding_nan_loss() { return avoids_nan_loss; }

bool may_lose_nan(const Task& task) {
  return std::ranges::any_of(task.nodes,
                             [](const Node& node) { return !rule_for(node)->passes_nan; });
}

// What comes after the last such op passes NaN on.
std::vector<bool> guarded_operands(const Task& task) {
  std::vector<bool> matters(task.operands.size() + task.nodes.size());
  for (std::size_t n = task.nodes.size(); n-- > 0;)
    if (matters[task.operands.size() + n] || !rule_for(task.nodes[n])->passes_nan)
      for (const NodeId input : task.nodes[n].inputs) matters[input] = true;
  matters.resize(task.operands.size());
  return matters;
}

KernelPtr with_finite_guard(KernelPtr kernel, const Task& task, const Target& target,
                            const Candidate& candidate) {
  if (!may_lose_nan(task)) return kernel;
  KnownBound known{task};
  if (known.product < safe_product && known.unknown.empty()) return kernel;
  return std::make_shared<FiniteGuard>(std::move(kernel), task, candidate, target.device,
                                       std::move(known));
}
}  // namespace onednnl::onednn
