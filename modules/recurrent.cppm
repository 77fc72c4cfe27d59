// One recurrent layer in one direction, over [steps, batch, inputs], with PyTorch's equations.
module;
#include <initializer_list>
#include <optional>
#include <type_traits>
export module onednnl:recurrent;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :shaping;
import :tensor;
import :verdict;

export namespace onednnl {
using onednnl::RecurrentOptions;

/// The gates are stacked on the first axis in PyTorch's order: i, f, g, o or r, z, n.
template <floating D>
struct RecurrentWeights {
  Tensor<D, 2> weight_ih = {};  ///< [gates * hidden, inputs]
  Tensor<D, 2> weight_hh = {};  ///< [gates * hidden, hidden]
  std::optional<Tensor<D, 1>> bias_ih = {};
  std::optional<Tensor<D, 1>> bias_hh = {};
};

/// An LSTM's hidden and cell state: [batch, hidden], or for `nn::LSTM` one of those for each layer
/// and direction.
template <floating D, int Rank = 2, Extent... Extents>
struct LstmState {
  Tensor<D, Rank, Extents...> h;
  Tensor<D, Rank, Extents...> c;

  /// Forgetting extents is implicit. To claim them, use `as` on `h` and `c`.
  template <Extent... Fewer>
    requires extents_known<Tensor<D, Rank, Extents...>, Tensor<D, Rank, Fewer...>>
  operator LstmState<D, Rank, Fewer...>() const {
    return {h, c};
  }
  // For the compiler's message, as in `Tensor`.
  template <Extent... More, auto Why = detail::shown<detail::ExtentsKnown<
                                detail::extents<Rank, Extents...>, detail::extents<Rank, More...>>>>
    requires(core::has_names({More...}) &&
             !extents_known<Tensor<D, Rank, Extents...>, Tensor<D, Rank, More...>>)
  operator LstmState<D, Rank, More...>() const = delete;
};

/// The hidden state after each step, and the state after the last.
template <class Output, class State>
struct Unrolled {
  Output output;
  State state;

  /// Forgetting extents is implicit.
  template <class O, class S>
    requires std::is_convertible_v<Output, O> && std::is_convertible_v<State, S>
  operator Unrolled<O, S>() const {
    return {output, state};
  }
};
}  // namespace onednnl

namespace onednnl::detail {
/// Gives a recurrent layer's first output, and leaves its last states in `outputs`.
inline Value run_recurrent(core::Outputs* outputs, ops::Cell cell, const Value& x, const Value& h,
                           const Value* extra, const Value& weight_ih, const Value& weight_hh,
                           const Value* bias_ih, const Value* bias_hh, bool reverse) {
  *outputs = ops::recurrent(cell, x, h, extra, weight_ih, weight_hh, bias_ih, bias_hh, reverse);
  return outputs->first;
}

template <class D, int R, Extent... E>
LstmState<D, R, E...> pair_of(const Tensor<D, R, E...>& h, const Tensor<D, R, E...>& c) {
  return {h, c};
}

/// Unless there are two, both are uninitialised, which is then the error.
template <class T>
auto pair_in(std::initializer_list<T> list) {
  return list.size() == 2 ? pair_of(list.begin()[0], list.begin()[1]) : pair_of(T{}, T{});
}

template <class Output, class State>
Unrolled<Output, State> unrolled(const Output& output, const State& state) {
  return {output, state};
}

constexpr const char* state_fits(const Dims& x, const Dims& state) {
  if (const int batch = batch_position(x); batch >= 0 && batch != 1)
    return "the input {} must be [steps, batch, inputs]: transpose it";
  return rules::same(x.slice(0, 2), {dyn, state[0]}) && batch_position(state) < 1
             ? nullptr
             : "for the input {}, the state {} must be [batch, hidden]";
}

template <ops::Cell Cell, class D, int R, Extent... E, Extent... H>
auto unroll(const char* name, const Where& where, const Tensor<D, R, E...>& x,
            const Tensor<D, 2, H...>& h, const Value* extra, const RecurrentWeights<D>& weights,
            const RecurrentOptions& options) {
  constexpr Extent hidden = extent<1, 2, H...>;
  using Output = Resized<D, extents<R, E...>, 2, hidden>;
  using State = Shaped<D, Dims{rules::known(extent<0, 2, H...>, extent<1, R, E...>), hidden}>;
  core::Outputs all;
  const auto output =
      call<Output>(name, where, run_recurrent, &all, Cell, x, h, extra, weights.weight_ih,
                   weights.weight_hh, weights.bias_ih, weights.bias_hh, options.reverse);
  // After no step it is the given state, whose memory may be borrowed.
  const auto state = [&](std::size_t index) {
    const Value& sequence = Access::value(output);
    return call<State>(name, where, ops::claim, sequence.ok() ? all[index] : sequence,
                       core::Dims{dyn, dyn});
  };
  if constexpr (Cell == ops::Cell::lstm)
    return unrolled(output, pair_of(state(1), state(2)));
  else
    return unrolled(output, state(1));
}

template <class Input, class State>
using StateFits = Among<"state_matches", state_fits, Input, State>;
}  // namespace onednnl::detail

export namespace onednnl {
/// An input [steps, batch, inputs] and a state [batch, hidden] have one batch.
template <class Input, class State>
concept state_matches = detail::Rule<detail::shown<detail::StateFits<Input, State>>>::holds;

/// A long short-term memory, from an `LstmState` or from `{h, c}`.
template <floating D, int R, Extent... E, Extent... H, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3>
auto lstm(const Tensor<D, R, E...>& x, const LstmState<D, 2, H...>& state,
          const RecurrentWeights<W>& weights, const RecurrentOptions& options = {},
          Where where = Where::current()) {
  detail::must_hold<detail::StateFits<Tensor<D, R, E...>, Tensor<D, 2, H...>>>();
  return detail::unroll<ops::Cell::lstm>("lstm", where, x, state.h, detail::maybe(state.c), weights,
                                         options);
}
template <floating D, int R, Extent... E, Extent... H, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3>
auto lstm(const Tensor<D, R, E...>& x, std::initializer_list<Tensor<D, 2, H...>> state,
          const RecurrentWeights<W>& weights, const RecurrentOptions& options = {},
          Where where = Where::current()) {
  return lstm(x, detail::pair_in(state), weights, options, where);
}

/// A gated recurrent unit, from the state `h`.
template <floating D, int R, Extent... E, Extent... H, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3> &&
           state_matches<Tensor<D, R, E...>, Tensor<D, 2, H...>>
auto gru(const Tensor<D, R, E...>& x, const Tensor<D, 2, H...>& h,
         const RecurrentWeights<W>& weights, const RecurrentOptions& options = {},
         Where where = Where::current()) {
  return detail::unroll<ops::Cell::gru>("gru", where, x, h, nullptr, weights, options);
}

/// A GRU whose update gate z becomes `(1 - attention) * z`, as in oneDNN. `attention` is
/// [steps, batch].
template <floating D, int R, Extent... E, Extent... A, Extent... H, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3> &&
           state_matches<Tensor<D, R, E...>, Tensor<D, 2, H...>> &&
           shapes_match<detail::Shaped<D, detail::extents<R, E...>.slice(0, 2)>, Tensor<D, 2, A...>>
auto augru(const Tensor<D, R, E...>& x, const Tensor<D, 2, A...>& attention,
           const Tensor<D, 2, H...>& h, const RecurrentWeights<W>& weights,
           const RecurrentOptions& options = {}, Where where = Where::current()) {
  return detail::unroll<ops::Cell::augru>("augru", where, x, h, detail::maybe(attention), weights,
                                          options);
}
}  // namespace onednnl
