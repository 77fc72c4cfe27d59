// Moves what follows a layer of integers into it, so that its sums never leave the cache: their
// scale and bias, and the ops that make the next layer's codes of them.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
using ops::IntegerLayer;

/// Whether it is such a layer, and only `user` needs its result.
bool is_open_layer(NodeCursor layer, NodeCursor user) {
  return ops::is_integer_layer(layer.node().op) && layer.is_variable() && layer.uses() == 1 &&
         layer.shape() == user.shape();
}

/// The layer anew, after `change(attributes, slots)`.
template <class Change>
Replacement changed(NodeCursor layer, Change change) {
  return [=] {
    const core::SiteScope site{layer.node().site};
    core::Op op = layer.node().op;
    std::vector<Value> slots = layer.slots(IntegerLayer::x_factor);
    change(op.as<IntegerLayer>(), slots);
    return ops::apply(op, slots);
  };
}

/// The shape of what has one number for each of a layer's outputs.
Dims outputs_of(NodeCursor layer) {
  const Dims shape = layer.shape();
  const int axis = layer.def().layer.value_or(core::LayerAxes{}).channels;
  return Dims::filled(shape.rank(), 1).with(axis, shape[axis]);
}

Value as_outputs(NodeCursor numbers, NodeCursor layer) {
  return ops::reshape(ops::broadcast_to(numbers.value(), outputs_of(layer)), {-1});
}

Replacement with_factor(NodeCursor layer, NodeCursor factor) {
  if (layer.node().has(IntegerLayer::scale)) return nullptr;
  // The step of a dynamic quantisation stays apart, so that the scale is a constant.
  NodeCursor step;
  for (const int side : {0, 1})
    if (!step && factor.algebra() == ops::plain_product && factor[side].is_variable() &&
        factor[side].shape().product() == 1) {
      step = factor[side];
      factor = factor[1 - side];
    }
  return changed(layer, [=](IntegerLayer& /*op*/, std::vector<Value>& slots) {
    slots[IntegerLayer::scale.index] = as_outputs(factor, layer);
    if (step) slots[IntegerLayer::x_step.index] = ops::reshape(step.value(), {});
  });
}

/// `cast(round(clamp(x) / step) + zero_point)`, whose rounded numbers lie from `low` to `high`.
struct Quantization {
  NodeCursor x;
  float step, zero_point, low, high;
};

/// The ends of the range to which an op holds its operand, if that is all it does.
std::optional<std::array<double, 2>> bounds_of(NodeCursor y) {
  static const auto& rectified =
      *new Formula{[](const Formula::Wildcards& w) { return ops::relu(w.x); }};
  if (const auto* clamp = y.node().op.get_if<ops::Clamp>(); clamp && clamp->low <= clamp->high)
    return std::array{clamp->low, clamp->high};
  if (rectified.match(y)) return std::array{0.0, std::numeric_limits<double>::infinity()};
  return std::nullopt;
}

/// A constant that is one number, whose square and whose reciprocal f32 holds.
std::optional<float> step_in(NodeCursor constant) {
  const double step = constant.number().value_or(0);
  return step > 1e-14 && step < 1e14 ? std::optional{static_cast<float>(step)} : std::nullopt;
}

std::optional<float> zero_in(NodeCursor constant) {
  const auto zero = static_cast<float>(constant.number().value_or(0.5));
  return zero == std::floor(zero) && std::abs(zero) <= 255 ? std::optional{zero} : std::nullopt;
}

std::optional<Quantization> as_quantization(NodeCursor y) {
  if (y.algebra().kind != Algebra::conversion || y[0].algebra() != ops::plain_sum ||
      y[0].node().dtype != DType::f32 || y[0].uses() > 1 || y[0][0].uses() > 1 ||
      !is_rounding(y[0][0]))
    return std::nullopt;
  const auto zero = static_cast<float>(y[0][1].number().value_or(0.5));
  const float low = (y.node().dtype == DType::s8 ? -128.0F : 0.0F) - zero, high = low + 255;
  if (zero != std::floor(zero) || low > 0 || high < 0) return std::nullopt;
  Quantization found{y[0][0][0], 1, zero, low, high};
  if (found.x.uses() == 1 && found.x.algebra() == Algebra{Algebra::product, {1, -1}}) {
    const std::optional<float> step = step_in(found.x[1]);
    if (!step) return std::nullopt;
    found.step = *step;
    found.x = found.x[0];
  }
  if (const auto bounds = found.x.uses() == 1 ? bounds_of(found.x) : std::nullopt) {
    const auto level = [&](double bound) {
      return std::clamp(std::nearbyint(static_cast<float>(bound) / found.step), low, high);
    };
    found = {found.x[0], found.step, zero, level((*bounds)[0]), level((*bounds)[1])};
  }
  return found;
}

/// `to.x` is a sum of dequantised codes, of which a layer makes those on one side.
Replacement with_addend(NodeCursor y, const Quantization& to, int side) {
  const NodeCursor term = to.x[side];
  const std::optional<Dequantized> own = as_dequantized(term),
                                   other = as_dequantized(to.x[1 - side]);
  if (!own || !other || !is_open_layer(own->codes, y) || other->codes.shape() != y.shape() ||
      own->codes.node().has(IntegerLayer::addend) || term.uses() > 1 || term[0].uses() > 1 ||
      term[0][0].uses() > 1)
    return nullptr;
  const std::optional<float> own_step = step_in(own->scale), step = step_in(other->scale);
  const std::optional<float> own_zero = zero_in(own->zero_point), zero = zero_in(other->zero_point);
  if (!own_step || !step || !own_zero || !zero) return nullptr;
  return changed(own->codes,
                 [=, addend = other->codes](IntegerLayer& op, std::vector<Value>& slots) {
                   op.gives = y.node().dtype;
                   op.codes = {op.codes.low,
                               op.codes.high,
                               op.codes.zero_point,
                               *own_zero,
                               *own_step / to.step,
                               *zero,
                               *step / to.step,
                               to.low,
                               to.high,
                               to.zero_point};
                   slots[IntegerLayer::addend.index] = addend.value();
                 });
}

/// A NaN would have no code.
bool has_finite_scale_and_bias(NodeCursor layer) {
  for (const core::Slot slot : {IntegerLayer::scale, IntegerLayer::bias}) {
    if (!layer.node().has(slot)) continue;
    const NodeCursor numbers = layer[layer.node().position(slot)];
    const core::Recording eager{nullptr};
    if (numbers.is_variable() ||
        number_in(ops::all(ops::less(ops::abs(numbers.data()), 1e14), {}, false)) == 0)
      return false;
  }
  return layer.node().has(IntegerLayer::scale) && !layer.node().has(IntegerLayer::x_step);
}
}  // namespace

Replacement with_sums_scaled(NodeCursor y) {
  const Algebra algebra = y.algebra();
  if (algebra.kind == Algebra::conversion && y[0].node().dtype == DType::s32 &&
      is_open_layer(y[0], y))
    return changed(y[0],
                   [](IntegerLayer& op, std::vector<Value>& /*slots*/) { op.gives = DType::f32; });
  if (algebra != ops::plain_product && algebra != ops::plain_sum) return nullptr;
  for (const int side : {0, 1}) {
    const NodeCursor layer = y[side], other = y[1 - side];
    if (!is_open_layer(layer, y) || layer.node().has(IntegerLayer::bias) ||
        !core::rules::broadcast_to(other.shape(), outputs_of(layer)))
      continue;
    if (algebra == ops::plain_product) return with_factor(layer, other);
    if (!other.is_variable())
      return changed(layer, [=](IntegerLayer& /*op*/, std::vector<Value>& slots) {
        slots[IntegerLayer::bias.index] = as_outputs(other, layer);
      });
  }
  return nullptr;
}

Replacement with_codes_written(NodeCursor y) {
  const std::optional<Quantization> found = as_quantization(y);
  if (!found) return nullptr;
  const Quantization& to = *found;
  if (to.x.algebra() == ops::plain_sum && to.x.uses() == 1) {
    const Replacement first = with_addend(y, to, 0);
    return first ? first : with_addend(y, to, 1);
  }
  if (!is_open_layer(to.x, y) || !has_finite_scale_and_bias(to.x)) return nullptr;
  return changed(to.x, [y, to](IntegerLayer& op, std::vector<Value>& slots) {
    op.gives = y.node().dtype;
    op.codes = {to.low, to.high, to.zero_point};
    for (const core::Slot slot : {IntegerLayer::scale, IntegerLayer::bias})
      if (slots[slot.index].ok() && to.step != 1) slots[slot.index] = slots[slot.index] / to.step;
  });
}

Replacement with_table_applied(NodeCursor y) {
  const auto parts = as_look_up(y);
  if (!parts) return nullptr;
  const NodeCursor layer = (*parts)[0], table = (*parts)[1];
  if (!is_open_layer(layer, y) || layer.node().has(IntegerLayer::addend)) return nullptr;
  return changed(layer, [y, table](IntegerLayer& op, std::vector<Value>& slots) {
    Value& own = slots[IntegerLayer::table.index];
    if (!own.ok() && op.gives == DType::s8) op.codes.zero_point += 128;
    own = own.ok() ? looked_up(own, table.value()) : table.value();
    op.gives = y.node().dtype;
  });
}

Replacement with_input_written(NodeCursor y) {
  if (!ops::is_integer_layer(y.node().op) || !y.node().has(IntegerLayer::x_factor)) return nullptr;
  const NodeCursor x = y[IntegerLayer::x];
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto bounds = x.uses() == 1 ? bounds_of(x) : std::nullopt;
  const double least = bounds ? (*bounds)[0] : -infinity, most = bounds ? (*bounds)[1] : infinity;
  const NodeCursor layer = bounds ? x[0] : x;
  // Any other lower bound would be a different code in each channel.
  if (!is_open_layer(layer, x) || !layer.node().op.is(y.def()) ||
      (least != 0 && least != -infinity) || !layer.node().has(IntegerLayer::scale) ||
      !layer.node().has(IntegerLayer::bias))
    return nullptr;
  const auto zero =
      static_cast<float>(number_in(y[y.node().position(IntegerLayer::x_zero)].data()));
  return [=] {
    std::vector<Value> slots = y.slots(IntegerLayer::x_factor);
    const Value factor = std::exchange(slots[IntegerLayer::x_factor.index], {});
    slots[IntegerLayer::x] = changed(layer, [&](IntegerLayer& op, std::vector<Value>& own) {
      op.gives = DType::u8;
      op.codes = {least == 0 ? 0 : -zero, 255 - zero, zero};
      for (const core::Slot slot : {IntegerLayer::scale, IntegerLayer::bias})
        own[slot.index] = own[slot.index] * factor;
      if (most != infinity) own[IntegerLayer::ceiling.index] = factor * most;
    })();
    return ops::apply(core::Op{y.node().op}, slots);
  };
}
}  // namespace onednnl::passes
