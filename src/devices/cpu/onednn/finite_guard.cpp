// oneDNN's activations, extremes and recurrent layers lose NaN and infinity. They run only where
// the magnitudes of their operands rule both out.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
import onednnl.cpu.native;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using core::Value;

/// No sum has more than 2^31 terms, so if the product of the operands' magnitudes is below this,
/// nothing in a chain overflows.
constexpr double safe_product = 0x1p60;

/// At least 1, and NaN if there is one.
double magnitude(DType dtype, const void* elements, Extent count) {
  return native::largest_magnitude(dtype, elements, count) + 1.0;
}

bool is_unknown(const core::Operand& operand) {
  return core::is_floating(operand.dtype) && !operand.constant;
}

/// Those of the constants and of the bytes.
struct KnownMagnitudes {
  double product = 1;
  std::vector<std::shared_ptr<double>> held;  ///< So that other plans find them.

  explicit KnownMagnitudes(const Task& task) {
    for (const core::Operand& operand : task.operands) {
      if (!core::is_floating(operand.dtype)) product *= 256;
      if (!core::is_floating(operand.dtype) || !operand.constant) continue;
      held.push_back(core::shared<double>(core::Digest{operand.digest}.add("magnitude"), [&] {
        const Value data = core::in_row_major(operand.constant());
        return std::make_shared<double>(magnitude(data.dtype(), data.kernel_bytes(), data.size()));
      }));
      product *= *held.back();
    }
  }
};

/// A `Layer` with a scale, whose operands may be integers, as a plain one in floats.
Value scaled_in_floats(const Node& node, const core::Inputs& inputs) {
  core::Op op = node.op;
  const Value x = ops::subtract(ops::cast(inputs[Layer::x], DType::f32),
                                std::exchange(op.as<Layer>().zero_point, 0));
  const Value weight = ops::cast(inputs[Layer::weight], DType::f32), scale = inputs[Layer::scale];
  const Dims per_output = Dims::filled(weight.rank(), 1).with(op->layer->outputs, scale.size());
  return ops::apply(
      op, {x, ops::multiply(weight, ops::reshape(scale, per_output)), inputs[Layer::bias]});
}

core::Outputs run_eagerly(const Node& node, const std::vector<Value>& inputs) {
  if (has_scale(node)) return scaled_in_floats(node, {node.given, inputs});
  // A heavy op would come back to oneDNN.
  const OpRule& rule = *rule_for(node);
  return rule.is_heavy() && !rule.passes_nan ? ops::decompose(node, inputs)
                                             : ops::emit(node, inputs);
}

class FiniteGuard final : public core::Kernel {
 public:
  FiniteGuard(KernelPtr fast, const Task& task, const Candidate& candidate, core::DevicePtr device,
              KnownMagnitudes known)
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
    for (std::size_t i = 0; i < reads_.size(); ++i)
      if (is_unknown(task_[i]))
        bound *= magnitude(task_[i].dtype, launch.inputs[i], task_[i].shape.product());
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
                                task_[i].shape.product());
    core::Outputs results;
    for (const Node& node : task_.nodes) {
      std::vector<Value> inputs;
      for (const NodeId input : node.inputs) inputs.push_back(values[input]);
      results = run_eagerly(node, inputs);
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
  KnownMagnitudes known_;
  std::vector<Value> constants_;  ///< Those that a run is not given.
};
}  // namespace

KernelPtr with_finite_guard(KernelPtr kernel, const Task& task, const Target& target,
                            const Candidate& candidate) {
  const auto passes_nan = [](const Node& node) { return rule_for(node)->passes_nan; };
  if (std::all_of(task.nodes.begin(), task.nodes.end(), passes_nan)) return kernel;
  KnownMagnitudes known{task};
  if (known.product < safe_product &&
      std::none_of(task.operands.begin(), task.operands.end(), is_unknown))
    return kernel;
  return std::make_shared<FiniteGuard>(std::move(kernel), task, candidate, target.device,
                                       std::move(known));
}
}  // namespace onednnl::onednn
