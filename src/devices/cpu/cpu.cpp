module;
#include "base/standard.hpp"
module onednnl.cpu;
import onednnl.cpu.native;
import onednnl.cpu.onednn;

namespace onednnl::cpu {
namespace {
/// Whether oneDNN can run one node of a task by itself.
bool suits_onednn(const core::Task& task, const core::Node& node, const core::Target& target) {
  core::Task alone{.nodes = {node}};
  for (core::NodeId& input : alone.nodes[0].inputs) {
    const core::Dims& shape = task.shape(input);
    alone.operands.push_back(task.is_operand(input)
                                 ? task.operands[input]
                                 : core::Operand{task.dtype(input), shape, core::row_major(shape)});
    input = static_cast<core::NodeId>(alone.operands.size()) - 1;
  }
  std::vector<core::Candidate> candidates;
  onednn::provider().offer(alone, target, candidates);
  return !candidates.empty();
}

class CpuProvider final : public core::Provider {
 public:
  void offer(const core::Task& task, const core::Target& target,
             std::vector<core::Candidate>& candidates) const override {
    // oneDNN's come first, for only they can fail to build, and a failure is known by its position.
    onednn::provider().offer(task, target, candidates);
    // An epilogue goes where its producer does.
    const std::span deciding =
        std::span{task.nodes}.first(task.first().op->is_elementwise ? task.nodes.size() : 1);
    const bool is_reserved = target.route == Route::graph &&
                             std::any_of(deciding.begin(), deciding.end(), [&](const auto& node) {
                               return suits_onednn(task, node, target);
                             });
    if (is_reserved && task.nodes.size() > 1) return;
    const std::size_t first_native = candidates.size();
    native::provider().offer(task, target, candidates);
    // Ours stay as the last resort, for a partition that does not compile.
    for (std::size_t i = first_native; is_reserved && i < candidates.size(); ++i)
      candidates[i].estimate += 1e9;
  }

  bool sums_int8_exactly() const override { return onednn::provider().sums_int8_exactly(); }
};
}  // namespace

const core::Provider& provider() {
  static const CpuProvider& instance =
      *new CpuProvider;  // Ops may run while statics are destroyed.
  return instance;
}
}  // namespace onednnl::cpu
