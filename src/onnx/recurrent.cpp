// Importers of recurrent layers. Those that PyTorch writes are one op, and the rest are unrolled.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::chunk;
using ops::select;

/// By their numbers of gates.
enum class Kind { simple = 1, gru = 3, lstm = 4 };

/// The states after each step, and the last h and c.
struct States {
  Value all = {}, h = {}, c = {};
};

/// One direction of a layer, with time as the first axis.
class Direction {
 public:
  Direction(In n, Kind kind, int index, bool reverse)
      : n_(n),
        kind_(kind),
        gates_(static_cast<int>(kind)),
        reverse_(reverse),
        x_(time_first(n.ranked(0, 3, 3))),
        input_weight_(select(n.ranked(1, 3, 3), 0, index)),
        hidden_weight_(select(n.ranked(2, 3, 3), 0, index)) {
    const Extent hidden = hidden_weight_.shape()[1];
    check(n.integer("hidden_size", hidden) == hidden, Errc::invalid_shape,
          "hidden_size is {}, and its weight {}", n.integer("hidden_size", 0), n[2]);
    const Value biases = n.optional(3) ? select(n.ranked(3, 2, 2), 0, index)
                                       : filled(x_.dtype(), {hidden * 2 * gates_}, 0);
    input_bias_ = chunk(biases, 0, 2, 0);
    hidden_bias_ = chunk(biases, 0, 2, 1);
    const auto state = [&](int operand) {
      return n.optional(operand) ? select(time_first(n.ranked(operand, 3, 3)), 0, index)
                                 : filled(x_.dtype(), {x_.shape()[1], hidden}, 0);
    };
    first_ = {.h = state(5), .c = state(6)};
    if (n.optional(7)) peepholes_ = select(n.ranked(7, 2, 2), 0, index);

    const std::size_t count = kind == Kind::simple ? 1 : gates_ - 1;
    usual_.assign(count, &ops::tanh);
    if (kind != Kind::simple) usual_[0] = &ops::sigmoid;
    activations_ = usual_;
    const Attribute* named = n.attribute("activations");
    check(!named || named->texts.size() >= (index + 1) * count, Errc::invalid_arguments,
          "it needs {} activations for each direction", count);
    for (std::size_t i = 0; named && i < count; ++i) {
      const std::string& name = named->texts[index * count + i];
      check(name == "Sigmoid" || name == "Tanh" || name == "Relu", Errc::unimplemented,
            "the activation \"{}\" is not supported", printable(name));
      activations_[i] = name == "Sigmoid" ? &ops::sigmoid
                        : name == "Tanh"  ? &ops::tanh
                                          : &ops::relu;
    }
  }

  States run() const {
    const bool plain = activations_ == usual_ && !n_.attribute("clip") && !n_.optional(4);
    if (plain && kind_ == Kind::lstm && !peepholes_.ok() && !n_.flag("input_forget"))
      return whole(ops::Cell::lstm, {0, 2, 3, 1});
    if (plain && kind_ == Kind::gru && n_.flag("linear_before_reset"))
      return whole(ops::Cell::gru, {1, 0, 2});
    return unrolled();
  }

 private:
  Value time_first(const Value& x) const { return n_.flag("layout") ? ops::swap_axes(x, 0, 1) : x; }

  /// `order` gives ONNX's gates in PyTorch's order.
  States whole(ops::Cell cell, std::initializer_list<int> order) const {
    const auto sorted = [&](const Value& gates) {
      Values parts;
      for (const int gate : order) parts.push_back(chunk(gates, 0, gates_, gate));
      return ops::concat(parts, 0);
    };
    const Value input_bias = sorted(input_bias_), hidden_bias = sorted(hidden_bias_);
    const core::Outputs states = ops::recurrent(
        cell, x_, first_.h, kind_ == Kind::lstm ? &first_.c : nullptr, sorted(input_weight_),
        sorted(hidden_weight_), &input_bias, &hidden_bias, reverse_);
    return {states.first, states.rest.front(), states.rest.back()};
  }

  Value activated(int which, const Value& x) const {
    const double limit = n_.real("clip", 0);
    return (*activations_[which])(limit > 0 ? ops::clamp(x, -limit, limit) : x);
  }

  States step(const Value& from_x, const Value& h, const Value& c) const {
    const Value from_h = ops::linear(h, hidden_weight_, &hidden_bias_);
    const auto part = [&](const Value& gates, int i) { return chunk(gates, -1, gates_, i); };
    const auto gate = [&](int i) { return part(from_x, i) + part(from_h, i); };
    if (kind_ == Kind::simple) return {.h = activated(0, gate(0)), .c = c};
    if (kind_ == Kind::gru) {
      const Value keep = activated(0, gate(0)), reset = activated(0, gate(1));
      const Value bias = part(hidden_bias_, 2);
      const Value recalled = n_.flag("linear_before_reset")
                                 ? reset * part(from_h, 2)
                                 : ops::linear(reset * h, chunk(hidden_weight_, 0, 3, 2), &bias);
      return {.h = keep * h + (1 - keep) * activated(1, part(from_x, 2) + recalled), .c = c};
    }
    const auto peeping = [&](int i, const Value& cell) {
      return activated(0, peepholes_.ok() ? gate(i) + chunk(peepholes_, 0, 3, i) * cell : gate(i));
    };
    const Value enter = peeping(0, c);
    const Value keep = n_.flag("input_forget") ? 1 - enter : peeping(2, c);
    const Value next = keep * c + enter * activated(1, gate(3));
    return {.h = peeping(1, next) * (*activations_[2])(next), .c = next};
  }

  States unrolled() const {
    const Extent steps = x_.shape()[0];
    check(steps <= 4096, Errc::unimplemented,
          "a layer with these options is not supported for more than 4096 steps");
    const Value projected = ops::linear(x_, input_weight_, &input_bias_);
    States now = first_;
    Values all(steps);
    for (Extent i = 0; i < steps; ++i) {
      const Extent at = reverse_ ? steps - 1 - i : i;
      States next = step(select(projected, 0, at), now.h, now.c);
      all[at] = next.h;
      if (n_.optional(4)) {
        const Value within = ops::greater(along(n_[4], 0, 2), at);
        all[at] = ops::where(within, next.h, 0);
        next = {.h = ops::where(within, next.h, now.h), .c = ops::where(within, next.c, now.c)};
      }
      now = next;
    }
    return {ops::stack(all, 0), now.h, now.c};
  }

  In n_;
  Kind kind_;
  int gates_;
  bool reverse_;
  Value x_, input_weight_, hidden_weight_, input_bias_, hidden_bias_, peepholes_;
  States first_;
  std::vector<const ops::Unary*> usual_, activations_;
};

template <Kind kind>
Values layer(In n) {
  const std::string_view way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  Values all, h, c;
  const int directions = way == "bidirectional" ? 2 : 1;
  check(n.ranked(1, 3, 3).shape()[0] == directions, Errc::invalid_shape,
        "the weight {} does not fit the direction \"{}\"", n[1], way);
  for (int i = 0; i < directions; ++i) {
    const States states = Direction{n, kind, i, way == "reverse" || i == 1}.run();
    all.push_back(states.all);
    h.push_back(states.h);
    c.push_back(states.c);
  }
  const bool batch_first = n.flag("layout");
  return {batch_first ? ops::swap_axes(ops::stack(all, 2), 0, 1) : ops::stack(all, 1),
          ops::stack(h, batch_first ? 1 : 0), ops::stack(c, batch_first ? 1 : 0)};
}

constexpr Importer recurrent_table[] = {
    {"GRU", layer<Kind::gru>},
    {"LSTM", layer<Kind::lstm>},
    {"RNN", layer<Kind::simple>},
};
}  // namespace

std::span<const Importer> recurrent_importers() { return recurrent_table; }
}  // namespace onednnl::importer
