// What ops and passes ask of the runtime.
module;
#include <memory>
#include <optional>
#include <span>
#include <vector>
export module onednnl.core:executor;
import :dims;
import :graph;
import :op;
import :provider;
import :value;

export namespace onednnl::core {
class Executor {
 public:
  virtual ~Executor() = default;
  /// The ways to run a task. There are none for a node whose sums would be too long.
  virtual std::vector<Candidate> candidates(const Task& task, const Target& target) const = 0;
  /// A kernel that copies its operand into the given strides. Either side may have gaps.
  virtual std::shared_ptr<const Kernel> copy_kernel(const Operand& from,
                                                    const Dims& strides) const = 0;
  /// Whether some kernel runs the node whole. If none does, it has to be decomposed.
  virtual bool supports(const Node& node, std::span<const Value> inputs,
                        const Target& target) const = 0;
  /// As `Provider::sums_int8_exactly`, of all the target's providers.
  virtual bool sums_int8_exactly(const Target& target) const = 0;
  /// Runs a node at once. Nothing, if it has to be decomposed.
  virtual std::optional<Outputs> run(const Node& node, std::span<const Value> inputs) const = 0;
  /// A copy of a value's data with the given gapless strides.
  virtual Value copy(const Value& value, const Dims& strides) const = 0;
  /// Writes a value's data to memory with the given strides.
  virtual void copy_to(const Value& value, void* to, const Dims& strides) const = 0;
};

/// The runtime defines it.
extern "C++" const Executor& executor();
}  // namespace onednnl::core
