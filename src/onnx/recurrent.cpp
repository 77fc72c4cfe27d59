// Importers of recurrent layers. Those with the usual activations are one op, and the rest are
// unrolled.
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

struct Activation {
  std::string name;
  double alpha = 0, beta = 0;

  Value operator()(const Value& x) const {
    if (name == "Sigmoid") return ops::sigmoid(x);
    if (name == "Tanh") return ops::tanh(x);
    if (name == "Relu") return ops::relu(x);
    if (name == "Affine") return x * alpha + beta;
    if (name == "LeakyRelu") return ops::leaky_relu(x, alpha);
    if (name == "ThresholdedRelu") return ops::where(ops::less(x, alpha), 0, x);
    if (name == "ScaledTanh") return ops::tanh(x * beta) * alpha;
    if (name == "HardSigmoid") return ops::hardsigmoid(x, alpha, beta);
    if (name == "Elu") return ops::elu(x, alpha);
    if (name == "Softsign") return x / (ops::abs(x) + 1);
    check(name == "Softplus", Errc::unimplemented, "the activation \"{}\" is not supported",
          printable(name));
    return ops::softplus(x, 1);
  }
  bool operator==(const Activation&) const = default;
};

/// Those of all directions. Each takes the next alpha and the next beta if it has a use for them.
std::vector<Activation> stated_activations(In n) {
  struct Numbers {
    const char* attribute;
    std::map<std::string, double> defaults;  ///< NaN where the standard has none.
    std::size_t used = 0;
  };
  constexpr double none = std::numeric_limits<double>::quiet_NaN();
  Numbers alphas{"activation_alpha",
                 {{"Affine", 1},
                  {"Elu", 1},
                  {"HardSigmoid", 0.2F},
                  {"LeakyRelu", 0.01F},
                  {"ScaledTanh", none},
                  {"ThresholdedRelu", 1}}};
  Numbers betas{"activation_beta", {{"Affine", 0}, {"HardSigmoid", 0.5}, {"ScaledTanh", none}}};
  const auto next = [&](Numbers& numbers, const std::string& name) -> double {
    if (!numbers.defaults.contains(name)) return 0;
    const Attribute* given = n.attribute(numbers.attribute);
    if (given && numbers.used < given->reals.size()) return given->reals[numbers.used++];
    check(!std::isnan(numbers.defaults[name]), Errc::invalid_arguments, "{} needs an {}", name,
          numbers.attribute);
    return numbers.defaults[name];
  };
  std::vector<Activation> all;
  for (const std::string& name : n.attribute("activations")->texts)
    all.push_back({name, next(alphas, name), next(betas, name)});
  return all;
}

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
    if (n.optional(4)) take_lengths();

    const int count = kind == Kind::simple ? 1 : gates_ - 1;
    usual_.assign(count, {"Tanh"});
    if (kind != Kind::simple) usual_[0] = {"Sigmoid"};
    activations_ = usual_;
    if (!n.attribute("activations")) return;
    const std::vector<Activation> stated = stated_activations(n);
    check(std::ssize(stated) / count > index, Errc::invalid_arguments,
          "it needs {} activations for each direction", count);
    std::copy_n(stated.begin() + Extent{index} * count, count, activations_.begin());
  }

  States run() const {
    if (activations_ != usual_ || n_.attribute("clip") || peepholes_.ok() ||
        n_.flag("input_forget"))
      return unrolled();
    return lengths_.ok() ? ragged() : whole(x_, input_weight_, reverse_);
  }

 private:
  Value time_first(const Value& x) const { return n_.flag("layout") ? ops::swap_axes(x, 0, 1) : x; }

  /// Lengths that are known to be full are as good as none.
  void take_lengths() {
    const Extent steps = x_.shape()[0];
    check(n_[4].shape() == Dims{x_.shape()[1]}, Errc::invalid_shape,
          "the lengths {} are not one for each sequence of {}", n_[4], n_[0]);
    if (!is_variable(n_[4]) && integers_in(n_[4]) == Extents(n_[4].size(), steps)) return;
    // Looking a length up checks it.
    if (steps > 0) lengths_ = along(ops::take(positions(steps + 1), 0, n_[4]), 1, 3);
  }

  States whole(const Value& x, const Value& input_weight, bool reverse) const {
    const bool is_lstm = kind_ == Kind::lstm;
    // ONNX's gates in PyTorch's order.
    const auto sorted = [&](const Value& gates) {
      Values parts;
      for (const Extent gate : is_lstm              ? Dims{0, 2, 3, 1}
                               : kind_ == Kind::gru ? Dims{1, 0, 2}
                                                    : Dims{0})
        parts.push_back(chunk(gates, 0, gates_, static_cast<int>(gate)));
      return ops::concat(parts, 0);
    };
    const Value input_bias = sorted(input_bias_), hidden_bias = sorted(hidden_bias_);
    const ops::Cell cell = is_lstm                          ? ops::Cell::lstm
                           : kind_ == Kind::simple          ? ops::Cell::tanh
                           : n_.flag("linear_before_reset") ? ops::Cell::gru
                                                            : ops::Cell::classic_gru;
    const core::Outputs states =
        ops::recurrent(cell, x, first_.h, is_lstm ? &first_.c : nullptr, sorted(input_weight),
                       sorted(hidden_weight_), &input_bias, &hidden_bias, reverse);
    return {states.first, states.rest.front(), states.rest.back()};
  }

  /// Sequences of any lengths as one op too. Each runs forwards, and on past its end.
  States ragged() const {
    const Value at = positions(x_.shape()[0], 0, 3), within = ops::less(at, lengths_);
    const auto in_order = [&](const Value& x) {
      const Value from = ops::where(within, lengths_ - 1 - at, at);
      return ops::where(within, reverse_ ? picked(x, from) : x, 0);
    };
    Value x = in_order(x_), weight = input_weight_;
    if (kind_ == Kind::lstm && n_.wants(2)) {
      // One more input shuts the input gate and opens the forget gate after the end, so that c
      // stays.
      const Value pushes = tensor_of(std::array{-1e9, 0.0, 1e9, 0.0}, {4, 1});
      const Value column = ops::tile(ops::cast(pushes, x.dtype()), {1, first_.h.shape()[1]});
      x = ops::concat({x, ops::cast(ops::bitwise_not(within), x.dtype())}, 2);
      weight = ops::concat({weight, ops::reshape(column, {column.size(), 1})}, 1);
    }
    const States states = whole(x, weight, false);
    const Value last = picked(states.all, ops::relu(lengths_ - 1));
    return {in_order(states.all),
            ops::squeeze(ops::where(ops::greater(lengths_, 0), last, first_.h), 0), states.c};
  }

  /// The rows of [steps, batch, width] at the steps [count, batch, 1].
  static Value picked(const Value& x, const Value& steps) {
    const Extent batch = x.shape()[1];
    return ops::take(as_matrix(x, 2), 0, ops::squeeze(steps, 2) * batch + positions(batch));
  }

  Value activated(int which, const Value& x) const {
    const double limit = n_.real("clip", 0);
    return activations_[which](limit > 0 ? ops::clamp(x, -limit, limit) : x);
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
    return {.h = peeping(1, next) * activations_[2](next), .c = next};
  }

  States unrolled() const {
    const Extent steps = x_.shape()[0];
    check(steps <= 4096, Errc::unimplemented,
          "more than 4096 steps are not supported with other activations than the default ones, "
          "clip, input_forget or peepholes");
    const Value projected = ops::linear(x_, input_weight_, &input_bias_);
    States now = first_;
    Values all(steps);
    for (Extent i = 0; i < steps; ++i) {
      const Extent at = reverse_ ? steps - 1 - i : i;
      States next = step(select(projected, 0, at), now.h, now.c);
      all[at] = next.h;
      if (lengths_.ok()) {
        const Value within = ops::greater(ops::squeeze(lengths_, 0), at);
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
  Value lengths_;  ///< [1, batch, 1], or empty if every sequence is whole.
  States first_;
  std::vector<Activation> usual_, activations_;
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
