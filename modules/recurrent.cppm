// One recurrent layer in one direction, over [steps, batch, inputs], with PyTorch's equations.
module;
#include <optional>
#include <type_traits>
export module onednnl:recurrent;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;
import :shaping;
import :tensor;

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
template <floating D, int Rank = 2>
struct LstmState {
  Tensor<D, Rank> h;
  Tensor<D, Rank> c;
};

/// The hidden state after each step, and the state after the last.
template <class Output, class State>
struct Unrolled {
  Output output;
  State state;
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

template <ops::Cell Cell, class D, int R, Extent... E>
auto unroll(const char* name, const Where& where, const Tensor<D, R, E...>& x,
            const Tensor<D, 2>& h, const Value* extra, const RecurrentWeights<D>& weights,
            const RecurrentOptions& options) {
  using Output = Resized<D, extents<R, E...>, 2>;
  core::Outputs all;
  const auto output =
      call<Output>(name, where, run_recurrent, &all, Cell, x, h, extra, weights.weight_ih,
                   weights.weight_hh, weights.bias_ih, weights.bias_hh, options.reverse);
  // After no step it is the given state, whose memory may be borrowed.
  const auto state = [&](std::size_t index) {
    const Value& sequence = Access::value(output);
    return call<Tensor<D, 2>>(name, where, ops::claim, sequence.ok() ? all[index] : sequence,
                              core::Dims{dyn, dyn});
  };
  if constexpr (Cell == ops::Cell::lstm)
    return Unrolled<Output, LstmState<D>>{output, {state(1), state(2)}};
  else
    return Unrolled<Output, Tensor<D, 2>>{output, state(1)};
}
}  // namespace onednnl::detail

export namespace onednnl {
/// A long short-term memory, from the given state.
template <floating D, int R, Extent... E, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3>
auto lstm(const Tensor<D, R, E...>& x, const LstmState<std::type_identity_t<D>>& state,
          const RecurrentWeights<W>& weights, const RecurrentOptions& options = {},
          Where where = Where::current()) {
  return detail::unroll<ops::Cell::lstm>("lstm", where, x, state.h, detail::maybe(state.c), weights,
                                         options);
}

/// A gated recurrent unit, from the state `h`.
template <floating D, int R, Extent... E, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3>
auto gru(const Tensor<D, R, E...>& x, const std::type_identity_t<Tensor<D, 2>>& h,
         const RecurrentWeights<W>& weights, const RecurrentOptions& options = {},
         Where where = Where::current()) {
  return detail::unroll<ops::Cell::gru>("gru", where, x, h, nullptr, weights, options);
}

/// A GRU whose update gate z becomes `(1 - attention) * z`, as in oneDNN. `attention` is
/// [steps, batch].
template <floating D, int R, Extent... E, class W>
  requires same_dtype<D, W> && rank_in_range<R, 3, 3>
auto augru(const Tensor<D, R, E...>& x, const std::type_identity_t<Tensor<D, 2>>& attention,
           const std::type_identity_t<Tensor<D, 2>>& h, const RecurrentWeights<W>& weights,
           const RecurrentOptions& options = {}, Where where = Where::current()) {
  return detail::unroll<ops::Cell::augru>("augru", where, x, h, detail::maybe(attention), weights,
                                          options);
}
}  // namespace onednnl
