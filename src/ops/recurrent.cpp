// Recurrent layers. The node takes its weights as oneDNN does, with the gates in oneDNN's order:
//   x, h, weight_ih [gates * hidden, inputs], weight_hh, bias [4 * hidden], then c or attention.
// For an LSTM that is PyTorch's i, f, g, o. For a GRU it is z, r, n, and the fourth bias is the
// part of n's that the reset gate multiplies.
module;
#include <initializer_list>
#include <span>
#include <vector>
module onednnl.ops;

namespace onednnl::ops {
namespace {
using core::Cell;

void check_shape_of(const Value& value, const Value& x, const Dims& shape, const char* role) {
  check_same_dtype(x, value);
  check(value.shape() == shape, Errc::invalid_shape, "{} is {}, where the input {} needs {}", role,
        value, x, shape);
}

Value swap_first_gates(const Value& gates) {
  return concat({chunk(gates, 0, 3, 1), chunk(gates, 0, 3, 0), chunk(gates, 0, 3, 2)}, 0);
}
}  // namespace

Value recurrent(Cell cell, const Value& x, const Value& h, const Value* extra,
                const Value& weight_ih, const Value& weight_hh, const Value* bias_ih,
                const Value* bias_hh, bool reverse) {
  check_floating(x);
  check_rank(x, 3, 3);
  check_rank(weight_hh, 2, 2, "weight_hh");
  const Extent steps = x.shape()[0], batch = x.shape()[1], hidden = weight_hh.shape()[1];
  const Extent rows = (cell == Cell::lstm ? 4 : 3) * hidden;
  check_shape_of(weight_hh, x, {rows, hidden}, "weight_hh");
  check_shape_of(weight_ih, x, {rows, x.shape()[2]}, "weight_ih");
  check(weight_ih.size() > 0, Errc::invalid_shape, "weight_ih {} is empty", weight_ih);
  check_shape_of(h, x, {batch, hidden}, "the state h");
  check((extra != nullptr) == (cell != Cell::gru), Errc::invalid_arguments,
        "an LSTM needs c, an AUGRU its attention, and a GRU neither");
  if (cell == Cell::lstm) check_shape_of(*extra, x, {batch, hidden}, "the state c");
  if (cell == Cell::augru) check_shape_of(*extra, x, {steps, batch}, "the attention");
  const auto bias = [&](const Value* given, const char* role) {
    if (given) check_shape_of(*given, x, {rows}, role);
    return in_working_type(given ? *given : filled_like(x, x.dtype(), {rows}, 0));
  };
  const Value input_bias = bias(bias_ih, "bias_ih"), hidden_bias = bias(bias_hh, "bias_hh");
  if (steps == 0) return cell == Cell::lstm ? stack(std::vector{h, *extra}, 0) : unsqueeze(h, 0);
  // oneDNN runs an AUGRU forwards only.
  if (cell == Cell::augru && reverse) {
    const Value attention = flip(*extra, {0});
    const Value all =
        recurrent(cell, flip(x, {0}), h, &attention, weight_ih, weight_hh, bias_ih, bias_hh, false);
    return concat({flip(slice(all, 0, 0, steps), {0}), slice(all, 0, steps, steps + 1)}, 0);
  }

  std::vector<Value> inputs{x, h, weight_ih, weight_hh, input_bias + hidden_bias};
  if (cell != Cell::lstm) {
    inputs[2] = swap_first_gates(weight_ih);
    inputs[3] = swap_first_gates(weight_hh);
    inputs[4] = concat({chunk(inputs[4], 0, 3, 1), chunk(inputs[4], 0, 3, 0),
                        chunk(input_bias, 0, 3, 2), chunk(hidden_bias, 0, 3, 2)},
                       0);
  }
  if (extra) inputs.push_back(*extra);
  return emit({.op = Op::recurrent,
               .dtype = x.dtype(),
               .shape = {steps + (cell == Cell::lstm ? 2 : 1), batch, hidden},
               .params = {.cell = cell, .flags = reverse ? core::Flag::backwards : Extent{0}}},
              inputs);
}

Value decompose_recurrent(const Node& node, std::span<const Value> inputs) {
  const Cell cell = node.params.cell;
  const Extent steps = inputs[0].shape()[0], hidden = node.shape[2];
  const auto gate = [&](const Value& gates, Extent i) {
    return slice(gates, -1, i * hidden, (i + 1) * hidden);
  };
  const auto sigmoid = [](const Value& x) { return unary(Op::sigmoid, x); };
  const Value bias = slice(inputs[4], 0, 0, inputs[2].shape()[0]);
  const Value projected = linear(inputs[0], inputs[2], &bias);
  Value h = inputs[1], c = cell == Cell::lstm ? inputs[5] : h;
  std::vector<Value> states(steps);
  for (Extent i = 0; i < steps; ++i) {
    const Extent step = node.params.has(core::Flag::backwards) ? steps - 1 - i : i;
    const Value from_x = select(projected, 0, step), from_h = linear(h, inputs[3], nullptr);
    const auto both = [&](Extent g) { return gate(from_x, g) + gate(from_h, g); };
    if (cell == Cell::lstm) {
      c = sigmoid(both(1)) * c + sigmoid(both(0)) * unary(Op::tanh, both(2));
      h = sigmoid(both(3)) * unary(Op::tanh, c);
    } else {
      Value keep = sigmoid(both(0));
      if (cell == Cell::augru) keep = keep * (1 - unsqueeze(select(inputs[5], 0, step), 1));
      const Value fresh =
          gate(from_x, 2) + sigmoid(both(1)) * (gate(from_h, 2) + gate(inputs[4], 3));
      h = keep * h + (1 - keep) * unary(Op::tanh, fresh);
    }
    states[step] = h;
  }
  states.push_back(h);
  if (cell == Cell::lstm) states.push_back(c);
  return stack(states, 0);
}
}  // namespace onednnl::ops
