// Stacks of recurrent layers, under PyTorch's keys (`weight_ih_l0`, `bias_hh_l1_reverse`).
module;
#include <cstddef>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:recurrent_layers;
import onednnl.core;
import :concepts;
import :engine;
import :error;
import :layers;
import :model;
import :recurrent;
import :shaping;
import :tensor;

export namespace onednnl::nn {
/// The form of a stack that `init` makes, as in PyTorch.
struct RecurrentStackOptions {
  int layers = 1;
  Bias bias = Bias::yes;
  bool batch_first = false;
  bool bidirectional = false;
};

/// The stack behind `LSTM`, `GRU` and `AUGRU`. Its state is [layers * directions, batch, hidden],
/// and zero unless given.
template <floating D, ops::Cell Cell>
struct RecurrentStack {
  using Sequence = Tensor<D, 3>;
  using State = std::conditional_t<Cell == ops::Cell::lstm, LstmState<D, 3>, Tensor<D, 3>>;

  std::vector<RecurrentWeights<D>> layers = {};
  std::vector<RecurrentWeights<D>> reverse = {};  ///< Empty unless the stack is bidirectional.
  bool batch_first = false;                       ///< Sequences are [batch, steps, features].

  static RecurrentStack init(Rng& rng, Extent inputs, Extent hidden,
                             const RecurrentStackOptions& options = {},
                             Where where = Where::current()) {
    const auto draw = [&]<class T>(T& tensor, const core::Dims& shape) {
      tensor = detail::initial<T>(rng, shape, static_cast<double>(hidden), where);
    };
    const auto times = [&](Extent factor) {
      return hidden > core::max_elements || hidden < 0 ? hidden : factor * hidden;
    };
    const Extent rows = times(Cell == ops::Cell::lstm ? 4 : 3);
    RecurrentStack stack{.batch_first = options.batch_first};
    for (int layer = 0; layer < options.layers; ++layer) {
      for (int direction = 0; direction <= int{options.bidirectional}; ++direction) {
        auto& weights = (direction == 0 ? stack.layers : stack.reverse).emplace_back();
        draw(weights.weight_ih, {rows, layer == 0 ? inputs : times(options.bidirectional ? 2 : 1)});
        draw(weights.weight_hh, {rows, hidden});
        if (options.bias == Bias::no) continue;
        draw(weights.bias_ih.emplace(), {rows});
        draw(weights.bias_hh.emplace(), {rows});
      }
    }
    return stack;
  }

  Unrolled<Sequence, State> operator()(const Sequence& x, const std::optional<State>& state = {},
                                       Where where = Where::current()) const
    requires(Cell != ops::Cell::augru)
  {
    return run(x, {}, state, where);
  }
  /// `attention` has one number for each step of each sequence, with its axes in the order of x's.
  Unrolled<Sequence, State> operator()(const Sequence& x, const Tensor<D, 2>& attention,
                                       const std::optional<State>& state = {},
                                       Where where = Where::current()) const
    requires(Cell == ops::Cell::augru)
  {
    return run(x, batch_first ? swap_axes<0, 1>(attention, where) : attention, state, where);
  }

  void describe(Fields& fields) const {
    fields.rename(layers, "*_l#");
    fields.rename(reverse, "*_l#_reverse");
  }

 private:
  Unrolled<Sequence, State> run(Sequence x, const Tensor<D, 2>& attention,
                                const std::optional<State>& state, const Where& where) const {
    const EngineScope scope{x.engine()};
    const bool both = !reverse.empty();
    const Extent count = std::ssize(layers) * (both ? 2 : 1);
    if (layers.empty() || (both && reverse.size() != layers.size())) {
      x = require(x, false, "the stack has no layers, or not as many in each direction", where);
      if constexpr (Cell == ops::Cell::lstm)
        return {x, {x, x}};
      else
        return {x, x};
    }
    if (batch_first) x = swap_axes<0, 1>(x, where);
    std::vector<Tensor<D, 2>> hs, cs;
    const auto layer = [&](const RecurrentWeights<D>& weights, bool backwards) -> Sequence {
      const auto first = [&](auto part) {
        if (!state) return Tensor<D, 2>::zeros({x.shape()[1], weights.weight_hh.shape()[1]}, where);
        const Sequence& all = part(*state);
        return select<0>(require(all, all.shape()[0] == count,
                                 "the state needs one row for each layer and direction", where),
                         std::ssize(hs), where);
      };
      if constexpr (Cell == ops::Cell::lstm) {
        const LstmState<D> from{first([](const State& s) { return s.h; }),
                                first([](const State& s) { return s.c; })};
        const auto [output, last] = lstm(x, from, weights, {backwards}, where);
        hs.push_back(last.h);
        cs.push_back(last.c);
        return output;
      } else {
        const auto from = first([](const State& s) { return s; });
        const auto [output, last] = Cell == ops::Cell::gru
                                        ? gru(x, from, weights, {backwards}, where)
                                        : augru(x, attention, from, weights, {backwards}, where);
        hs.push_back(last);
        return output;
      }
    };
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Sequence forwards = layer(layers[i], false);
      x = both ? concat<2>(forwards, layer(reverse[i], true), where) : forwards;
    }
    if (batch_first) x = swap_axes<0, 1>(x, where);
    if constexpr (Cell == ops::Cell::lstm)
      return {x, {stack<0>(hs, where), stack<0>(cs, where)}};
    else
      return {x, stack<0>(hs, where)};
  }
};

/// Layers of `lstm`.
template <floating D>
using LSTM = RecurrentStack<D, ops::Cell::lstm>;
/// Layers of `gru`.
template <floating D>
using GRU = RecurrentStack<D, ops::Cell::gru>;
/// Layers of `augru`, which all get the same attention.
template <floating D>
using AUGRU = RecurrentStack<D, ops::Cell::augru>;
}  // namespace onednnl::nn
