// Moves factors and terms that are the same for each row or channel into the op before them.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
using ops::Layer;

/// The slot of `head` that can take the place of a multiplication or an addition after it.
std::optional<core::Slot> free_slot(NodeCursor head, bool multiplies, bool is_variable) {
  if (head.is_matrix_product()) {
    const bool takes_bias =
        !head.node().has(Layer::bias) && head[Layer::weight].shape().rank() == 2;
    if (takes_bias && !multiplies && !is_variable) return Layer::bias;
  } else if (const std::optional<core::RowAffine>& affine = head.def().row_affine) {
    const auto holds = [&](core::Slot slot, double number) {
      return head.node().has(slot) && head[head.node().position(slot)].number() == number;
    };
    if (!multiplies && holds(affine->bias, 0)) return affine->bias;
    const bool is_unbiased = !head.node().has(affine->bias) || holds(affine->bias, 0);
    if (multiplies && is_unbiased && holds(affine->weight, 1)) return affine->weight;
  }
  return std::nullopt;
}

bool has_constant_parameters(NodeCursor y) {
  for (int i = 1; i < y.input_count(); ++i)
    if (y[i].is_variable()) return false;
  return true;
}

/// Whether it is a convolution that can take constants after it into its own.
bool takes_constants(NodeCursor conv) {
  return conv.def().layer && conv.def().layer->channels == 1 && conv.uses() == 1 &&
         has_constant_parameters(conv);
}

bool is_finite(const Value& data) {
  const core::Recording eager{nullptr};
  return number_in(ops::all(ops::is_finite(data), {}, false)) != 0;
}

/// The sums of such a filter can be exact, which a factor in it would spoil.
bool has_filter_of_short_fractions(NodeCursor conv) {
  const core::Recording eager{nullptr};
  const Value filters = ops::flatten(conv[Layer::weight].data(), 1, -1) * 64;
  const Value is_whole = ops::all(ops::equal(ops::round(filters), filters), {1}, false);
  const Value is_used = ops::any(ops::not_equal(filters, 0), {1}, false);
  return number_in(ops::any(ops::bitwise_and(is_whole, is_used), {}, false)) != 0;
}

/// An infinite factor does not distribute over a convolution's sum.
bool has_finite_factors(NodeCursor norm) {
  const core::Recording eager{nullptr};
  std::vector<Value> inputs{Value{}};
  for (int i = 1; i < norm.input_count(); ++i) inputs.push_back(norm[i].data());
  return is_finite(norm.def().channel_affine(norm.node().op, {norm.node().given, inputs}).scale);
}
}  // namespace

Replacement with_weight_or_bias(NodeCursor y) {
  const bool multiplies = y.algebra() == ops::plain_product;
  if (!multiplies && y.algebra() != ops::plain_sum) return nullptr;
  for (const int side : {0, 1}) {
    const NodeCursor head = y[side], row = y[1 - side];
    if (!head.is_variable() || head.uses() > 1 || head.shape() != y.shape() ||
        !row.is_row_of(y.shape()))
      continue;
    if (const std::optional<core::Slot> slot = free_slot(head, multiplies, row.is_variable()))
      return [head, row, slot] {
        const core::SiteScope site{head.node().site};
        std::vector<Value> slots = head.slots(*slot);
        slots[slot->index] = ops::reshape(row.value(), {-1});
        return ops::apply(core::Op{head.node().op}, slots);
      };
  }
  return nullptr;
}

Replacement with_batch_norm_folded(NodeCursor y) {
  if (!y.def().channel_affine) return nullptr;
  const NodeCursor conv = y[0];
  if (!takes_constants(conv) || conv.node().has(Layer::scale) || !has_constant_parameters(y) ||
      !has_finite_factors(y))
    return nullptr;
  return [y, conv] {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): recording moves the nodes.
    const core::Node norm = y.node();
    const auto [scale, shift] = norm.op->channel_affine(norm.op, {norm.given, y.slots({0})});
    std::vector<Value> slots = conv.slots(Layer::scale);
    Value& bias = slots[Layer::bias.index];
    bias = bias.ok() ? bias * scale + shift : shift;
    slots[Layer::scale.index] = scale;
    const core::SiteScope site{conv.node().site};
    return ops::apply(core::Op{conv.node().op}, slots);
  };
}

Replacement with_channel_constant_folded(NodeCursor y) {
  const bool multiplies = y.algebra() == ops::plain_product;
  if (!multiplies && y.algebra() != ops::plain_sum) return nullptr;
  const int side = y[0].is_variable() ? 0 : 1, rank = y.shape().rank();
  const NodeCursor conv = y[side], constant = y[1 - side];
  if (constant.is_variable() || !takes_constants(conv) || conv.shape() != y.shape() ||
      conv[Layer::x].node().dtype != DType::f32 || conv.def().layer->outputs != 0 ||
      Dims::filled(rank - constant.shape().rank(), 1) + constant.shape() !=
          Dims::filled(rank, 1).with(1, y.shape()[1]) ||
      !is_finite(constant.data()) ||
      (multiplies && (conv.node().has(Layer::scale) || has_filter_of_short_fractions(conv))))
    return nullptr;
  return [=] {
    const Value vector = ops::reshape(constant.value(), {-1});
    std::vector<Value> slots = conv.slots(Layer::scale);
    Value& bias = slots[Layer::bias.index];
    if (multiplies) slots[Layer::scale.index] = vector;
    if (!bias.ok()) bias = vector * 0;
    bias = multiplies ? bias * vector : bias + vector;
    const core::SiteScope site{conv.node().site};
    return ops::apply(core::Op{conv.node().op}, slots);
  };
}
}  // namespace onednnl::passes
