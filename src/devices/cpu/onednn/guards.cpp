// What oneDNN Graph is trusted with. It accepts more, and gets some of that wrong with no error.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
bool is_proven_head(const Task& task, const OpRule& rule) {
  const Node& head = task.first();
  // Integers go through f32 there. The rules of the heavy ops say when bf16 will do.
  const bool is_bf16 = rule.is_heavy() && task[0].dtype == DType::bf16;
  if (is_bf16 ? has_scale(head) : head.dtype != DType::f32) return false;
  const auto fits = [](const Dims& shape) {
    return std::all_of(shape.begin(), shape.end(),
                       [](Extent extent) { return extent > 0 && extent < Extent{1} << 31; });
  };
  for (const NodeId input : head.inputs)
    if (!fits(task.shape(input)) || (task.dtype(input) != head.dtype && !is_bf16 && !is_int8(task)))
      return false;
  return fits(head.shape) && (rule.is_heavy() || head.shape.rank() > 0) &&
         (!rule.is_coarse || !rule.is_coarse(task)) && (!rule.is_proven || rule.is_proven(task));
}

/// Whether a node reads the one before it once, and else only operands that the first does not.
bool continues_chain(const Task& task, const Node& node, NodeId previous) {
  return std::count(node.inputs.begin(), node.inputs.end(), previous) == 1 &&
         std::all_of(node.inputs.begin(), node.inputs.end(), [&](NodeId id) {
           return id == previous || (task.is_operand(id) && id >= std::ssize(task.first().inputs));
         });
}

/// Whether it is an addition, a subtraction, a multiplication or a division.
bool is_arithmetic(const Task& task, const Node& node, const OpRule& rule) {
  return rule.post_op != algorithm::undef && rule.passes_nan && other_operand(task, node);
}

bool is_proven_post_op(const Task& task, const Node& node, const OpRule& rule) {
  const Node& head = task.first();
  if (rule.post_op == algorithm::undef || node.dtype != head.dtype || node.shape != head.shape)
    return false;
  const std::optional<NodeId> operand = other_operand(task, node);
  if (!operand) return !rule.is_coarse || !rule.is_coarse(task);
  // Its SSE kernels read the other operand as if it were aligned, and crash where it is not.
  if (has_isa(dnnl::cpu_isa::sse41) && !has_isa(dnnl::cpu_isa::avx)) return false;
  if (node.inputs.front() == *operand && !rule.commutes) return false;

  // After a product, any other broadcast is read from the wrong place.
  const core::Operand& other = task[*operand];
  const int axis = head.op->layer->channels, from_end = axis < 0 ? axis : axis - head.shape.rank();
  const bool per_channel =
      other.shape.rank() >= -from_end && other.shape[from_end] == other.shape.product();
  return other.dtype == head.dtype &&
         (other.shape == head.shape || other.shape.product() == 1 || per_channel);
}

/// All that is asked of a later node while the guards are off.
bool runs_alone(const Task& task, const Node& node, const OpRule& rule) {
  Task alone{.nodes = {node}};
  for (NodeId& input : alone.nodes[0].inputs) {
    alone.operands.push_back({task.dtype(input), task.shape(input)});
    input = static_cast<NodeId>(alone.operands.size()) - 1;
  }
  return is_proven_head(alone, rule) ||
         (is_arithmetic(task, node, rule) && node.dtype == DType::f32);
}
}  // namespace

bool is_residual(const Task& task, NodeId operand) {
  const auto reads_it = [&](const Node& node) { return other_operand(task, node) == operand; };
  return task[operand].shape == task.result().shape &&
         std::count_if(task.nodes.begin() + 1, task.nodes.end(), reads_it) == 1;
}

bool has_isa(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool is_proven(const Task& task, const Target& target) {
  const OpRule& head = *rule_for(task.first());
  const std::size_t longest = !target.guard_fusions ? 8 : head.takes_post_ops ? 5 : 1;
  if (task.nodes.size() > longest || !is_proven_head(task, head)) return false;
  bool may_be_nan = false;
  for (std::size_t n = 1; n < task.nodes.size(); ++n) {
    const Node& node = task.nodes[n];
    const OpRule* rule = rule_for(node);
    const auto previous = static_cast<NodeId>(task.operands.size() + n - 1);
    if (!rule || rule->offer || !continues_chain(task, node, previous)) return false;
    if (!(target.guard_fusions ? is_proven_post_op : runs_alone)(task, node, *rule)) return false;
    // The finite guard cannot foresee a quotient's NaN, and only arithmetic is sure to pass it on.
    if (target.guard_fusions && may_be_nan && !is_arithmetic(task, node, *rule)) return false;
    may_be_nan |= rule->is_unbounded;
  }
  return true;
}
}  // namespace onednnl::onednn
