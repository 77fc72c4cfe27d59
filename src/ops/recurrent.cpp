// Recurrent layers.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
void check_shape_of(const Value& value, const Value& x, const Dims& shape, const char* role) {
  check_same_dtype(x, value);
  check(value.shape() == shape, Errc::invalid_shape, "{} is {}, where the input {} needs {}", role,
        value, x, shape);
}

Value swap_first_gates(const Value& gates) {
  return concat({chunk(gates, 0, 3, 1), chunk(gates, 0, 3, 0), chunk(gates, 0, 3, 2)}, 0);
}

Outputs with_states(Cell cell, const Value& sequence, const Value& h, const Value& c) {
  return {sequence, cell == Cell::lstm ? std::vector{h, c} : std::vector{h}};
}

Outputs decompose_recurrent(const Node& node, const Inputs& in) {
  const Cell cell = node.op.as<Recurrent>().cell;
  const Extent steps = node.shape[0], hidden = node.shape[2];
  const auto gate = [&](const Value& gates, Extent i) {
    return slice(gates, -1, i * hidden, (i + 1) * hidden);
  };
  const Value bias = slice(in[Recurrent::bias], 0, 0, in[Recurrent::weight_ih].shape()[0]);
  const Value projected = linear(in[Recurrent::x], in[Recurrent::weight_ih], &bias);
  Value h = in[Recurrent::h], c = in[Recurrent::c];
  std::vector<Value> states(steps);
  for (Extent i = 0; i < steps; ++i) {
    const Extent step = node.op.as<Recurrent>().reverse ? steps - 1 - i : i;
    const Value from_x = select(projected, 0, step),
                from_h = linear(h, in[Recurrent::weight_hh], nullptr);
    const auto both = [&](Extent g) { return gate(from_x, g) + gate(from_h, g); };
    if (cell == Cell::lstm) {
      c = sigmoid(both(1)) * c + sigmoid(both(0)) * tanh(both(2));
      h = sigmoid(both(3)) * tanh(c);
    } else if (cell == Cell::tanh) {
      h = tanh(both(0));
    } else if (cell == Cell::classic_gru) {
      const Value keep = sigmoid(both(0));
      const Value recalled =
          linear(sigmoid(both(1)) * h, chunk(in[Recurrent::weight_hh], 0, 3, 2), nullptr);
      h = keep * h + (1 - keep) * tanh(gate(from_x, 2) + recalled);
    } else {
      Value keep = sigmoid(both(0));
      if (cell == Cell::augru)
        keep = keep * (1 - unsqueeze(select(in[Recurrent::attention], 0, step), 1));
      const Value fresh =
          gate(from_x, 2) + sigmoid(both(1)) * (gate(from_h, 2) + gate(in[Recurrent::bias], 3));
      h = keep * h + (1 - keep) * tanh(fresh);
    }
    states[step] = h;
  }
  return with_states(cell, stack(states, 0), h, c);
}
}  // namespace

constinit const OpDef Recurrent::def{
    .name = "recurrent",
    .infer =
        [](Node& node, const Inputs& in) {
          node.shape[2] = in[h].shape()[1];
          node.extra_outputs.assign(in.has(c) ? 2 : 1, {node.dtype, in[h].shape()});
        },
    .decompose = decompose_recurrent,
    .multiplications =
        [](const core::Task& task) {
          return static_cast<double>(task[x].shape.without(2).product()) *
                 static_cast<double>(task[weight_ih].shape.product() +
                                     task[weight_hh].shape.product());
        },
    .weight_input = weight_hh,
    .has_gradient_by_parts = true,
};

Outputs recurrent(Cell cell, const Value& x, const Value& h, const Value* extra,
                  const Value& weight_ih, const Value& weight_hh, const Value* bias_ih,
                  const Value* bias_hh, bool reverse) {
  check_floating(x);
  check_rank(x, 3, 3);
  check_rank(weight_hh, 2, 2, "weight_hh");
  const Extent steps = x.shape()[0], batch = x.shape()[1], hidden = weight_hh.shape()[1];
  const Extent rows = (cell == Cell::lstm ? 4 : cell == Cell::tanh ? 1 : 3) * hidden;
  check_shape_of(weight_hh, x, {rows, hidden}, "weight_hh");
  check_shape_of(weight_ih, x, {rows, x.shape()[2]}, "weight_ih");
  check(weight_ih.size() > 0, Errc::invalid_shape, "weight_ih {} is empty", weight_ih);
  check_shape_of(h, x, {batch, hidden}, "the state h");
  check((extra != nullptr) == (cell == Cell::lstm || cell == Cell::augru), Errc::invalid_arguments,
        "an LSTM needs c, an AUGRU its attention, and a GRU neither");
  if (cell == Cell::lstm) check_shape_of(*extra, x, {batch, hidden}, "the state c");
  if (cell == Cell::augru) check_shape_of(*extra, x, {steps, batch}, "the attention");
  const auto bias = [&](const Value* given, const char* role) {
    if (given) check_shape_of(*given, x, {rows}, role);
    return in_working_type(given ? *given : filled_like(x, x.dtype(), {rows}, 0));
  };
  const Value input_bias = bias(bias_ih, "bias_ih"), hidden_bias = bias(bias_hh, "bias_hh");
  if (steps == 0)
    return with_states(cell, filled_like(x, x.dtype(), {0, batch, hidden}, 0), h, or_absent(extra));
  // oneDNN runs an AUGRU forwards only.
  if (cell == Cell::augru && reverse) {
    const Value attention = flip(*extra, {0});
    Outputs forwards =
        recurrent(cell, flip(x, {0}), h, &attention, weight_ih, weight_hh, bias_ih, bias_hh, false);
    forwards.first = flip(forwards.first, {0});
    return forwards;
  }

  const Recurrent op{cell, reverse};
  const Value both = input_bias + hidden_bias;
  if (cell == Cell::lstm)
    return apply_all(op, std::array{x, h, weight_ih, weight_hh, both, *extra});
  if (cell == Cell::tanh) return apply_all(op, std::array{x, h, weight_ih, weight_hh, both});
  const Value biases = cell == Cell::classic_gru
                           ? swap_first_gates(both)
                           : concat({chunk(both, 0, 3, 1), chunk(both, 0, 3, 0),
                                     chunk(input_bias, 0, 3, 2), chunk(hidden_bias, 0, 3, 2)},
                                    0);
  return apply_all(op, std::array{x, h, swap_first_gates(weight_ih), swap_first_gates(weight_hh),
                                  biases, Value{}, or_absent(extra)});
}
}  // namespace onednnl::ops
