// What oneDNN Graph is trusted with. It accepts more, and gets some of that wrong with no error.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
bool has_usual_dtypes(const Task& task, const OpRule& rule) {
  const Node& head = task.first();
  // Integers go through f32 there. The rules of the heavy ops say when narrow floats will do.
  if (rule.is_heavy() && is_narrow(task[0].dtype)) return !has_scale(head);
  return head.dtype == DType::f32 &&
         (is_int8(task) || std::ranges::all_of(head.inputs, [&](NodeId input) {
            return task.dtype(input) == DType::f32;
          }));
}

bool is_shunned(bool (*flaw)(const Task&), const Task& task, const Target& target) {
  return flaw && !target.wants_partitions && flaw(task);
}

bool is_proven_head(const Task& task, const OpRule& rule, const Target& target) {
  const Node& head = task.first();
  const auto fits = [](const Dims& shape) {
    return std::all_of(shape.begin(), shape.end(),
                       [](Extent extent) { return extent > 0 && extent < Extent{1} << 31; });
  };
  return (rule.takes_dtypes ? rule.takes_dtypes(task) : has_usual_dtypes(task, rule)) &&
         fits(head.shape) &&
         std::ranges::all_of(head.inputs, [&](NodeId input) { return fits(task.shape(input)); }) &&
         (head.shape.rank() > 0 || target.wants_partitions) &&
         (!rule.is_proven || rule.is_proven(task)) && !is_shunned(rule.is_slow, task, target) &&
         !is_shunned(rule.is_coarse, task, target);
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

bool is_proven_post_op(const Task& task, const Node& node, const OpRule& rule,
                       const Target& target) {
  const Node& head = task.first();
  if (rule.post_op == algorithm::undef || node.dtype != head.dtype || node.shape != head.shape)
    return false;
  const std::optional<NodeId> operand = other_operand(task, node);
  if (!operand) return !is_shunned(rule.is_coarse, task, target);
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
bool runs_alone(const Task& task, const Node& node, const OpRule& rule, const Target& target) {
  return is_proven_head(task.only(node), rule, target) ||
         (is_arithmetic(task, node, rule) && node.dtype == DType::f32);
}

/// `down(activation(gate(x)) * up(x))`, with weight matrices of f32. The activation is optional.
bool is_proven_gated_mlp(const Task& task, const Target& target) {
  const auto computed = [&](NodeId id) { return task.is_operand(id) ? nullptr : &task.node(id); };
  const auto is_product = [&](const Node* node) {
    return node && node->op.is(task.first().op.def()) && node->dtype == DType::f32 &&
           task.is_operand(node->inputs[Layer::weight]) && !has_scale(*node) &&
           task.shape(node->inputs[Layer::weight]).rank() == 2 &&
           task.dtype(node->inputs[Layer::x]) == DType::f32 &&
           is_proven_head(task.only(*node), *rule_for(*node), target);
  };
  const Node* joint =
      is_product(&task.result()) ? computed(task.result().inputs[Layer::x]) : nullptr;
  if (!joint || !rule_for(*joint) || rule_for(*joint)->post_op != algorithm::binary_mul)
    return false;
  std::size_t nodes = 4;
  for (const NodeId factor : joint->inputs) {
    const Node* node = computed(factor);
    if (!node || node->shape != joint->shape) return false;
    if (const OpRule* rule = rule_for(*node); rule && node->op->is_elementwise) {
      if (rule->post_op == algorithm::undef || node->inputs.front() != node->inputs.back() ||
          rule->commutes || is_shunned(rule->is_coarse, task, target))
        return false;
      node = computed(node->inputs.front());
      ++nodes;
    }
    if (!is_product(node) || node->inputs[Layer::x] != Layer::x) return false;
  }
  return nodes == task.nodes.size() && nodes <= 5;
}
}  // namespace

bool is_gated_mlp(const Task& task) {
  return task.nodes.size() > 3 && task.first().op->layer && task.result().op->layer;
}

bool ends_in_codes(const Task& task) {
  if (task.result().dtype != DType::u8 || !is_int8(task)) return false;
  const auto post_op = [](const Node& node) {
    return rule_for(node) ? rule_for(node)->post_op : algorithm::undef;
  };
  const Node* node = &task.result();
  if (!rule_for(*node) || rule_for(*node)->kind != Kind::TypeCast) return false;
  if (post_op(*--node) == algorithm::binary_add) {
    const std::optional<NodeId> zero_point = other_operand(task, *node--);
    if (!zero_point || !task[*zero_point].constant || task.shape(*zero_point).product() != 1)
      return false;
  }
  return post_op(*node) == algorithm::eltwise_round;
}

bool is_residual(const Task& task, NodeId operand) {
  const auto reads_it = [&](const Node& node) { return other_operand(task, node) == operand; };
  return task[operand].shape == task.result().shape &&
         std::count_if(task.nodes.begin() + 1, task.nodes.end(), reads_it) == 1;
}

bool is_proven(const Task& task, const Target& target) {
  const OpRule& head = *rule_for(task.first());
  if (is_gated_mlp(task) && target.guard_fusions) return is_proven_gated_mlp(task, target);
  const std::size_t longest = !target.guard_fusions || is_int8(task) ? 8
                              : head.takes_post_ops                  ? 5
                                                                     : 1;
  if (task.nodes.size() > longest || !is_proven_head(task, head, target)) return false;
  bool may_be_nan = false;
  for (std::size_t n = 1; n < task.nodes.size(); ++n) {
    const Node& node = task.nodes[n];
    const OpRule* rule = rule_for(node);
    const auto previous = static_cast<NodeId>(task.operands.size() + n - 1);
    if (!rule || rule->offer || !continues_chain(task, node, previous)) return false;
    const bool makes_codes = &node == &task.result() && ends_in_codes(task);
    if (!makes_codes &&
        !(target.guard_fusions ? is_proven_post_op : runs_alone)(task, node, *rule, target))
      return false;
    // The finite guard cannot foresee a quotient's NaN, and only arithmetic is sure to pass it on.
    if (target.guard_fusions && may_be_nan && !is_arithmetic(task, node, *rule)) return false;
    may_be_nan |= rule->is_unbounded;
  }
  return true;
}
}  // namespace onednnl::onednn
