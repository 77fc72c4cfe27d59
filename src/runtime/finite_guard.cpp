// oneDNN's activations, extremes and recurrent layers lose NaN and infinity. They run only where
// the magnitudes of their operands rule both out.
module;
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>
module onednnl.runtime.plan;
import onednnl.cpu.native;
import onednnl.ops;

namespace onednnl::runtime {
namespace {
using core::Dims;
using core::DType;
using core::Node;
using core::Op;
using core::Task;
using core::Value;
using KernelPtr = std::shared_ptr<const core::Kernel>;

bool passes_nan(const Node& node) {
  switch (node.op) {  // clang-format off
    case Op::add: case Op::subtract: case Op::multiply: case Op::divide: case Op::abs:
    case Op::sqrt: case Op::sum: case Op::mean: case Op::avg_pool:
    case Op::matmul: case Op::conv: case Op::conv_transpose: case Op::conv_weight_gradient:
      return true;
    default:
      return false;
  }  // clang-format on
}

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
        return std::make_shared<double>(magnitude(data.dtype(), data.bytes(), data.size()));
      }));
      product *= *held.back();
    }
  }
};

/// A convolution or a product with a factor for each output, which may be of integers, in floats.
Value with_factors(Node node, std::span<const Value> inputs) {
  const Value x = ops::binary(Op::subtract, ops::cast(inputs[0], DType::f32),
                              std::exchange(node.params.zero_point, 0));
  const Dims each =
      inputs[3].shape() + Dims::filled(node.op == Op::conv ? node.shape.rank() - 1 : 0, 1);
  const Value weights =
      ops::binary(Op::multiply, ops::cast(inputs[1], DType::f32), ops::reshape(inputs[3], each));
  return ops::emit(node, {x, weights, inputs[2]});
}

class Guarded final : public core::Kernel {
 public:
  Guarded(KernelPtr fast, const Task& task, core::Device device, KnownMagnitudes known)
      : Kernel(task),
        fast_(std::move(fast)),
        task_(task),
        device_(std::move(device)),
        known_(std::move(known)),
        constants_(task.operands.size()) {
    reads = fast_->reads;
    writes = fast_->writes;
    scratch_size = fast_->scratch_size;
    overwrites = fast_->overwrites;
    for (std::size_t i = 0; i < reads.size(); ++i)
      if (!reads[i]) constants_[i] = task[i].constant();
  }

  void run(const core::Launch& launch) const override {
    double bound = known_.product;
    for (std::size_t i = 0; i < reads.size(); ++i)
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
    for (std::size_t i = 0; i < reads.size(); ++i)
      if (reads[i])
        values[i] = Value::wrap(task_[i].dtype, task_[i].shape, *reads[i], launch.inputs[i],
                                task_[i].shape.product());
    for (const Node& node : task_.nodes) {
      std::vector<Value> inputs;
      for (const core::NodeId input : node.inputs) inputs.push_back(values[input]);
      // Eagerly, only a recurrent layer would come back to a guarded kernel.
      values.push_back(node.op == Op::recurrent ? ops::decompose(node, inputs)
                       : inputs.size() == 4     ? with_factors(node, inputs)
                                                : ops::emit(node, inputs));
    }
    core::executor().copy_to(values.back(), launch.output, writes);
  }

  KernelPtr fast_;
  Task task_;  ///< Its constants are never called.
  core::Device device_;
  KnownMagnitudes known_;
  std::vector<Value> constants_;  ///< Those that a run is not given.
};

class GuardedBackend final : public core::Backend {
 public:
  explicit GuardedBackend(const core::Backend& inner) : inner_(inner) {}

  bool supports(const Task& task, const core::Target& target) const override {
    return inner_.supports(task, target);
  }
  bool fuses(const Task& task, const core::Target& target) const override {
    return inner_.fuses(task, target);
  }

  KernelPtr prepare(const Task& task, const core::Target& target) const override {
    KernelPtr fast = inner_.prepare(task, target);
    if (!fast || !target.guard_fusions ||
        std::all_of(task.nodes.begin(), task.nodes.end(), passes_nan))
      return fast;
    KnownMagnitudes known{task};
    if (known.product < safe_product &&
        std::none_of(task.operands.begin(), task.operands.end(), is_unknown))
      return fast;
    return std::make_shared<Guarded>(std::move(fast), task, target.device, std::move(known));
  }

 private:
  const core::Backend& inner_;
};
}  // namespace

std::unique_ptr<const core::Backend> with_finite_guard(const core::Backend& backend) {
  return std::make_unique<GuardedBackend>(backend);
}
}  // namespace onednnl::runtime
