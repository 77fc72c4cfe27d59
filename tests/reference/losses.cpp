// The losses. The option "reduction" is 0 for the mean, 1 for the sum and 2 for none.
#include "reference/op.hpp"

namespace reference {
namespace {
/// `each` holds the losses before they are rounded, of which `count` are not ignored.
Array reduced(const Call& call, const Array& each, Extent count) {
  const Extent reduction = call.options.integer("reduction");
  if (reduction == 2)
    return computed(each.type, each.shape, [&](const Index& i) { return each[i]; });
  Sum sum;
  for (const Number& loss : each.values) sum.add(loss);
  const Real divisor = reduction == 0 ? Real(count) * call.repeats : 1;
  return {each.type, {}, {stored(each.type, sum.repeat(call.repeats).total() / divisor)}};
}

bool complete_loss(Draw& draw, Call& call) {
  const bool shares = call.op == "binary_cross_entropy";
  call.add(draw.array(call.x().type, call.x().shape, shares ? 0 : -3, shares ? 1 : 3));
  call.options.set("reduction", draw.between(0, 2));
  if (call.op == "huber_loss") call.options.set("delta", draw.setting(call.x().type, {0.5, 2}));
  return true;
}

Number loss_of(const Call& call, Number x, Number target) {
  if (call.op == "binary_cross_entropy") {
    Number rest =
        through([](double v) { return std::max(-v, 0.0) + std::log1p(std::exp(-std::abs(v))); }, x,
                approximated);
    if (std::isfinite(rest.value)) rest.error += approximated * unit();  // As `softplus` has.
    return (1 - target) * x + rest;
  }
  const Number gap = x - target, distance{std::abs(gap.value), gap.error};
  if (call.op != "huber_loss") return call.op == "l1_loss" ? distance : gap * gap;
  const Number near = smaller(distance, inexact(call.options.real("delta"), 0));
  return near * (distance - near * 0.5);
}

Array loss(const Call& call) {
  const Array each = copied(call.x().type, call.x().shape, [&](const Index& i) {
    return loss_of(call, call.x()[i], call.inputs[1][i]);
  });
  return reduced(call, each, size_of(each.shape));
}

bool complete_cross_entropy(Draw& draw, Call& call) {
  const Shape& shape = call.x().shape;
  if (shape[1] == 0) return false;
  call.add(draw.indices(Shape{shape[0]} + part(shape, 2, call.x().rank()), shape[1]));
  call.options.set("reduction", draw.between(0, 2));
  call.options.set("ignore_index", draw.pick({-100, -100, 1}));
  call.options.set("label_smoothing", draw.setting(call.x().type, {0, 0, 0.125}));
  return true;
}

Array cross_entropy(const Call& call) {
  Call classes{"log_softmax", {call.x()}};
  classes.inputs[0].type = WorkingType::is_f64() ? Type::f64 : Type::f32;
  classes.options.set("axis", 1);
  const Array scores = evaluate(classes), &labels = call.inputs[1];
  const Number smoothing = inexact(call.options.real("label_smoothing"), 0);
  const Extent ignored = call.options.integer("ignore_index");
  Extent count = 0;
  const Array each = copied(call.x().type, labels.shape, [&](const Index& i) -> Number {
    if (labels[i].integer() == ignored) return 0;
    ++count;
    const Index place = Index{i[0], labels[i].integer()} + part(i, 1, labels.rank());
    if (smoothing.value == 0) return -scores[place];
    Sum all;
    for (Extent label = 0; label < scores.shape[1]; ++label) all.add(scores[with(place, 1, label)]);
    return scores[place] * (smoothing - 1) - all.total() / Real(scores.shape[1]) * smoothing;
  });
  return reduced(call, each, count);
}
}  // namespace

void add_losses(std::vector<Op>& ops) {
  for (const char* name : {"binary_cross_entropy", "mse_loss", "l1_loss", "huber_loss"})
    ops.push_back({name, Kind::floating, 0, 12, complete_loss, loss});
  ops.push_back({"cross_entropy", Kind::floating, 2, 12, complete_cross_entropy, cross_entropy});
}
}  // namespace reference
