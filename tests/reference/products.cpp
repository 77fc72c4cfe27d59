// Matrix products, attention with its rotary positions, and the recurrent layers.
#include "reference/op.hpp"

namespace reference {
namespace {
/// Weights that keep a sum of `terms` products near the size of its inputs.
Array weights(Draw& draw, Type type, const Shape& shape, Extent terms) {
  const double bound =
      std::max(1.5 / std::sqrt(static_cast<double>(terms + 1)), draw.style.coarse ? 0.25 : 0);
  return draw.array(type, shape, -bound, bound);
}

/// An extent that keeps the work, `size` elements times it, and the other arrays within reason.
Extent affordable(Draw& draw, Extent size, Extent inner) {
  const Extent rows = size / std::max<Extent>(inner, 1);
  return draw.extent(
      std::min(48 * draw.budget() / (size + 1), 2 * draw.budget() / (std::max(rows, inner) + 1)));
}

/// The sum of `count` products of elements that lie the given steps apart.
Sum dot(const Number* a, Extent a_step, const Number* b, Extent b_step, Extent count) {
  Sum sum;
  for (Extent k = 0; k < count; ++k) sum.add_product(a[k * a_step], b[k * b_step]);
  return sum;
}

bool complete_matmul(Draw& draw, Call& call) {
  const Array x = call.x();
  const bool on_left = draw.style.full || draw.chance(0.7);
  const Extent inner = x.extent(on_left || x.rank() == 1 ? -1 : -2),
               free = affordable(draw, size_of(x.shape), inner);
  Shape shape = on_left ? Shape{inner, free} : Shape{free, inner};
  if (const Shape batch = part(x.shape, 0, x.rank() - 2); draw.chance(0.1))
    shape = {inner};
  else if (draw.style.full || draw.chance(0.3))
    shape = (x.rank() < 4 && draw.chance(0.2) ? Shape{2} + batch : draw.within(batch)) + shape;
  if (size_of(shape) > 4 * draw.budget()) return false;
  call.add(weights(draw, x.type, shape, inner));
  if (!on_left) std::swap(call.inputs[0], call.inputs[1]);
  return true;
}

Array matmul(const Call& call) {
  Array a = call.inputs[0], b = call.inputs[1];
  const bool row = a.rank() == 1, column = b.rank() == 1;
  if (row) a.shape = Shape{1} + a.shape;
  if (column) b.shape.push_back(1);
  const Extent inner = a.extent(-1), columns = b.extent(-1);
  const Shape batch = broadcast(part(a.shape, 0, a.rank() - 2), part(b.shape, 0, b.rank() - 2));
  Array out = computed(a.type, batch + Shape{a.extent(-2), columns}, [&](const Index& i) -> Number {
    if (inner == 0) return 0;
    const Number *left = &a[with(i, -1, 0)], *right = &b[with(i, -2, 0)];
    if (is_floating(a.type))
      return dot(left, 1, right, columns, inner).repeat(call.repeats).total(Order::blocked);
    std::uint64_t bits = 0;
    for (Extent k = 0; k < inner; ++k) bits += bits_of(left[k]) * bits_of(right[k * columns]);
    return wrapped(a.type, bits);
  });
  out.shape = batch + (row ? Shape{} : Shape{a.extent(-2)}) + (column ? Shape{} : Shape{columns});
  return out;
}

bool complete_linear(Draw& draw, Call& call) {
  const Extent inner = call.x().extent(-1),
               outputs = affordable(draw, size_of(call.x().shape), inner);
  call.add(weights(draw, call.x().type, {outputs, inner}, inner));
  call.add(draw.maybe(draw.array(call.x().type, {outputs}, -1, 1)));
  return true;
}

/// One row of a weight times a vector, plus that row's bias.
Number affine(const Number* x, const Array& weight, const Array& bias, Extent row,
              Extent repeats = 1) {
  Sum sum = dot(x, 1, weight.values.data() + row * weight.shape[1], 1, weight.shape[1]);
  sum.repeat(repeats);
  if (bias.present()) sum.add(bias.values[row]);
  return sum.total(Order::blocked);
}

Array linear(const Call& call) {
  const Array& x = call.x();
  return computed(x.type, with(x.shape, -1, call.inputs[1].shape[0]), [&](const Index& i) {
    return affine(x.values.data() + x.offset(with(i, -1, 0)), call.inputs[1], call.inputs[2],
                  i.back(), call.repeats);
  });
}

/// The inputs are q, k, v, the mask and the key length.
bool complete_attention(Draw& draw, Call& call) {
  const Array q = call.x();
  const Extent depth = q.extent(-1), size = size_of(q.shape);
  if (depth == 0) return false;
  const Extent keys = affordable(draw, size, depth);
  Shape shape = with(q.shape, -2, keys);
  if (const Extent share = draw.between(1, 4); q.rank() > 2 && q.extent(-3) % share == 0)
    shape = with(shape, -3, q.extent(-3) / share);
  if (size_of(shape) > 4 * draw.budget()) return false;
  call.add(draw.array(q.type, shape, -1, 1));
  call.add(draw.array(q.type, draw.chance(0.6) ? shape : with(shape, -1, draw.extent(depth + 2))));
  call.add(draw.chance(0.4) ? absent
                            : draw.array(draw.pick({Type::boolean, q.type}),
                                         draw.within(with(q.shape, -1, keys))));
  call.add(draw.chance(0.7) ? absent : Array{Type::s64, {}, {Real(draw.between(0, keys))}});
  call.options.set("causal", draw.chance(0.4));
  if (draw.chance(0.3)) call.options.set("scale", draw.setting(q.type, {0.25}));
  return true;
}

Array attention(const Call& call) {
  const Array &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2], &mask = call.inputs[3];
  const Extent keys = call.inputs[4].present() ? call.inputs[4].values[0].integer() : k.extent(-2);
  const Extent depth = q.extent(-1), width = v.extent(-1);
  const Number scale =
      call.options.has("scale") ? call.options.real("scale") : 1 / root(Real(depth));
  Array out{q.type, with(q.shape, -1, width)};
  for_each_index(with(q.shape, -1, 1), [&](const Index& query) {
    const Extent row = query[query.size() - 2];
    Index key = q.rank() > 2
                    ? with(query, -3, query[query.size() - 3] / (q.extent(-3) / k.extent(-3)))
                    : query;
    std::vector<Number> scores(
        call.options.flag("causal") ? std::max<Extent>(keys - (q.extent(-2) - 1 - row), 0) : keys);
    Number top = -infinity;
    for (Extent j = 0; j < std::ssize(scores); ++j) {
      scores[j] = dot(&q[query], 1, &k[with(key, -2, j)], 1, depth).total(Order::blocked) * scale;
      if (mask.present()) {
        const Number given = mask[with(query, -1, j)];
        scores[j] = scores[j] + (mask.type != Type::boolean ? given
                                 : given.value != 0         ? 0
                                                            : -infinity);
      }
      top = larger(top, scores[j]);
    }
    // If no key counts, PyTorch's weights are zeros, which make NaN of a value that is not finite.
    const bool is_blind = top.value == -infinity;
    Sum total;
    for (Number& score : scores) total.add(score = exp(score - top.value));
    const Number divisor = total.repeat(call.repeats).total(Order::blocked);
    for (Extent column = 0; column < width; ++column) {
      const Number* values = v.values.data() + v.offset(with(with(key, -2, 0), -1, column));
      Number mixed = 0;
      for (Extent j = 0; is_blind && j < std::ssize(scores); ++j)
        if (!std::isfinite(values[j * width].value)) mixed = NAN;
      if (!is_blind)
        mixed = dot(scores.data(), 1, values, width, std::ssize(scores))
                    .repeat(call.repeats)
                    .total(Order::blocked) /
                divisor;
      out.values.push_back(stored(out.type, mixed));
    }
  });
  return out;
}

/// The inputs are x, the frequencies and the position of the first row.
bool complete_rotary(Draw& draw, Call& call) {
  const Extent depth = call.x().extent(-1);
  call.add(draw.array(Type::f32, {depth / 2}, 0, 1));
  call.add({Type::s64,
            {},
            {Real(draw.between(0, 40))},
            draw.pick({Array::Form::tensor, Array::Form::number})});
  return depth % 2 == 0;
}

Array rotary(const Call& call) {
  const Array& x = call.x();
  const Extent half = x.extent(-1) / 2;
  return computed(x.type, x.shape, [&](const Index& i) {
    const Number place = call.inputs[2].values[0].value + i[i.size() - 2],
                 frequency = call.inputs[1].values[i.back() % half];
    // Far along, the one rounding of the angle is all that a kernel can be allowed.
    const Number angle =
        stored(WorkingType::is_f64() ? Type::f64 : Type::f32,
               {place.value * frequency.value, error_of_product(place, frequency)});
    const Number cosine = through([](double v) { return std::cos(v); }, angle, approximated),
                 sine = through([](double v) { return std::sin(v); }, angle, approximated);
    const Number other = x[with(i, -1, (i.back() + half) % (2 * half))];
    return x[i] * cosine + (i.back() < half ? -other : other) * sine;
  });
}

/// The inputs are x, h, an LSTM's c or an AUGRU's attention, the two weights and the two biases.
bool complete_recurrent(Draw& draw, Call& call) {
  const Type type = call.x().type;
  const Extent steps = call.x().shape[0], batch = call.x().shape[1], inputs = call.x().shape[2];
  // The bound is that of the worst case, which grows with each step.
  if (inputs == 0 || steps > 5 || inputs > 300 || batch > 70) return false;
  const Extent hidden = draw.positive(draw.style.size == Style::Size::tiny ? 2 : 65),
               rows = (call.op == "lstm" ? 4 : 3) * hidden;
  call.add(draw.array(type, {batch, hidden}, -1, 1));
  call.add(call.op == "gru"    ? absent
           : call.op == "lstm" ? draw.array(type, {batch, hidden}, -1, 1)
                               : draw.array(type, {steps, batch}, 0, 1));
  call.add(weights(draw, type, {rows, inputs}, inputs));
  call.add(weights(draw, type, {rows, hidden}, 4 * hidden));
  for (int i = 0; i < 2; ++i) call.add(draw.maybe(draw.array(type, {rows}, -1, 1)));
  call.options.set("reverse", draw.chance(0.5));
  return true;
}

/// h after each step, then the last h, and for an LSTM the last c.
Array recurrent(const Call& call) {
  const Array& x = call.x();
  const bool lstm = call.op == "lstm";
  const Extent steps = x.shape[0];
  std::vector<Array> states(steps);
  Array h = call.inputs[1], c = call.inputs[2];
  const Extent hidden = h.shape[1];
  for (Extent turn = 0; turn < steps; ++turn) {
    const Extent step = call.options.flag("reverse") ? steps - 1 - turn : turn;
    h = states[step] = copied(x.type, h.shape, [&](const Index& i) {
      const auto from_x = [&](Extent gate) {
        return affine(&x[{step, i[0], 0}], call.inputs[3], call.inputs[5], gate * hidden + i[1]);
      };
      const auto from_h = [&](Extent gate) {
        return affine(&h[{i[0], 0}], call.inputs[4], call.inputs[6], gate * hidden + i[1]);
      };
      const auto gate = [&](Extent which) { return from_x(which) + from_h(which); };
      if (lstm) {
        Number& cell = c.values[c.offset(i)];
        cell = sigmoid(gate(1)) * cell + sigmoid(gate(0)) * tanh(gate(2));
        return sigmoid(gate(3)) * tanh(cell);
      }
      Number update = sigmoid(gate(1));
      if (call.op == "augru") update = update * (1 - call.inputs[2][{step, i[0]}]);
      return update * h[i] + (1 - update) * tanh(from_x(2) + sigmoid(gate(0)) * from_h(2));
    });
  }
  states.push_back(h);
  if (lstm) states.push_back(c);
  return computed(x.type, Shape{std::ssize(states)} + h.shape,
                  [&](const Index& i) { return states[i[0]][i]; });
}
}  // namespace

void add_products(std::vector<Op>& ops) {
  ops.push_back(
      {"matmul", Kind::numeric, 1, 12, complete_matmul, matmul, -3, 3, Special::every_input});
  ops.push_back(
      {"linear", Kind::floating, 1, 12, complete_linear, linear, -3, 3, Special::every_input});
  ops.push_back({"attention", Kind::floating, 2, 12, complete_attention, attention});
  ops.push_back({"rotary", Kind::floating, 2, 11, complete_rotary, rotary});
  for (const char* name : {"lstm", "gru", "augru"})
    ops.push_back({name, Kind::floating, 3, 3, complete_recurrent, recurrent});
}
}  // namespace reference
