// Stacks of recurrent layers, under PyTorch's keys (`weight_ih_l0`, `bias_hh_l1_reverse`).
module;
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:recurrent_layers;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :engine;
import :error;
import :layers;
import :model;
import :recurrent;
import :shaping;
import :tensor;
import :verdict;

namespace onednnl::detail {
template <class State>
inline constexpr Dims state_extents = is_tensor<State> ? extents_of<State> : Dims::filled(3, dyn);
template <class D, Extent... E>
inline constexpr Dims state_extents<LstmState<D, 3, E...>> = extents<3, E...>;
template <class State>
inline constexpr Dims state_extents<std::optional<State>> = state_extents<State>;

/// Which of the first two axes of a sequence is the batch, if its names or the state's say so.
constexpr int batch_of(const Dims& x, const Dims& state) {
  const bool is_shared = core::is_name(state[1]) && x[0] != x[1] && x.contains(state[1]);
  return is_shared ? position_in(x, state[1]) : batch_position(x);
}

constexpr const char* stack_fits(const Dims& x, const Dims& state) {
  const int named = batch_position(x), batch = batch_of(x, state);
  const bool clash = core::is_name(state[1]) && core::is_name(x[0]) && core::is_name(x[1]) &&
                     !x.contains(state[1]);
  return batch > 1 || (named >= 0 && (named != batch || !rules::agree(x[named], state[1]))) ||
                 clash || (batch_position(state) >= 0 && batch_position(state) != 1)
             ? "for the input {}, the state {} must be [layers, batch, hidden]"
             : nullptr;
}

/// `Batch` is the position that the type of a stack gives the batch, or -1.
template <int Batch>
constexpr const char* layout_fits(const Dims& x, const Dims& state) {
  if (const int batch = batch_of(x, state); Batch < 0 || batch < 0 || batch == Batch)
    return stack_fits(x, state);
  return Batch == 0 ? "the input {} must be [batch, steps, inputs]: transpose it"
                    : "the input {} must be [steps, batch, inputs], unless the type of the layer "
                      "ends in nn::SequenceLayout::batch_first";
}

template <class Input, class State, int Batch>
using StackFits =
    Verdict<"state_matches", layout_fits<Batch>, Input::static_extents, state_extents<State>>;
}  // namespace onednnl::detail

export namespace onednnl::nn {
/// The order of a sequence's first two axes, in the type of a recurrent stack.
enum class SequenceLayout { steps_first, batch_first };

/// The form of a stack that `init` makes, as in PyTorch.
struct RecurrentStackOptions {
  int layers = 1;
  Bias bias = Bias::yes;
  bool batch_first = false;
  bool bidirectional = false;
};

/// The stack behind `LSTM`, `GRU` and `AUGRU`. Its state is [layers * directions, batch, hidden],
/// and zero unless given. `In` and `Out` are the last axes of its input and its output, so with two
/// directions `Out` is twice the hidden size. A type that states either also states the `Layout`,
/// which the compiler checks against the names of the input.
template <floating D, ops::Cell Cell, Extent In = dyn, Extent Out = dyn,
          SequenceLayout Layout = SequenceLayout::steps_first>
struct RecurrentStack {
  using Sequence = Tensor<D, 3>;
  using State = std::conditional_t<Cell == ops::Cell::lstm, LstmState<D, 3>, Tensor<D, 3>>;

  std::vector<RecurrentWeights<D>> layers = {};
  std::vector<RecurrentWeights<D>> reverse = {};  ///< Empty unless the stack is bidirectional.
  /// Sequences are [batch, steps, features].
  bool batch_first = Layout == SequenceLayout::batch_first;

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
    RecurrentStack stack;
    stack.batch_first |= options.batch_first;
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

  /// Gives an `Unrolled`. If names say which axis is the batch, `batch_first` must agree with them.
  template <Extent... E, class Given = std::optional<State>>
    requires(Cell != ops::Cell::augru) && std::is_convertible_v<const Given&, std::optional<State>>
  auto operator()(const Tensor<D, 3, E...>& x, const Given& state = {},
                  Where where = Where::current()) const {
    detail::must_hold<detail::NameFits<Tensor<D, 3, E...>, 2, In>,
                      detail::ExtentsMatch<detail::extent<2, 3, E...>, In>,
                      detail::StackFits<Tensor<D, 3, E...>, Given, stated_batch>>();
    return typed<detail::state_extents<Given>>(x, {}, state, where);
  }
  /// An LSTM also takes its state as `{h, c}`.
  template <Extent... E, Extent... H>
    requires(Cell == ops::Cell::lstm)
  auto operator()(const Tensor<D, 3, E...>& x, std::initializer_list<Tensor<D, 3, H...>> state,
                  Where where = Where::current()) const {
    std::optional<LstmState<D, 3, H...>> given;
    if (state.size() > 0) given = detail::pair_in(state);
    return (*this)(x, given, where);
  }
  /// `attention` has one number for each step of each sequence, with its axes in the order of x's.
  template <Extent... E, Extent... A, class Given = std::optional<State>>
    requires(Cell == ops::Cell::augru) && std::is_convertible_v<const Given&, std::optional<State>>
  auto operator()(const Tensor<D, 3, E...>& x, const Tensor<D, 2, A...>& attention,
                  const Given& state = {}, Where where = Where::current()) const {
    using X = Tensor<D, 3, E...>;
    detail::must_hold<detail::NameFits<X, 2, In>, detail::ExtentsMatch<X::static_extents[2], In>,
                      detail::StackFits<X, Given, stated_batch>,
                      detail::ShapesMatch<detail::Shaped<D, X::static_extents.slice(0, 2)>,
                                          Tensor<D, 2, A...>>>();
    const Tensor<D, 2>& plain = attention;
    return typed<detail::state_extents<Given>>(
        x, batch_first ? swap_axes<0, 1>(plain, where) : plain, state, where);
  }

  void describe(Fields& fields) const {
    fields.rename(layers, "*_l#");
    fields.rename(reverse, "*_l#_reverse");
  }

 private:
  static constexpr int stated_batch = Layout == SequenceLayout::batch_first ? 0
                                      : In != dyn || Out != dyn             ? 1
                                                                            : -1;

  /// `run`, with the extents that the operands' types give its result.
  template <core::Dims From, Extent... E>
  auto typed(const Tensor<D, 3, E...>& x, const Tensor<D, 2>& attention,
             const std::optional<State>& state, const Where& where) const {
    constexpr core::Dims sequence = detail::extents<3, E...>;
    constexpr int batch = detail::batch_of(sequence, From);
    const char* const fault =
        batch_first ? "`batch_first` is set, and the batch is the input's second axis"
                    : "`batch_first` is not set, and the batch is the input's first axis";
    const auto [output, last] = run(
        batch < 0 ? Sequence{x}
                  : detail::call<Sequence>("recurrent stack", where, ops::require, x,
                                           batch_first == (batch == 0), std::string_view{fault}),
        attention, state, where);
    const auto claim = [&]<class T>(std::type_identity<T>, const Sequence& result) {
      return detail::call<T>("recurrent stack", where, ops::claim, result, T::static_extents);
    };
    constexpr std::type_identity<detail::Shaped<D, sequence.with(2, Out)>> outputs;
    constexpr std::type_identity<detail::Shaped<
        D, From.with(1, detail::rules::known(From[1], batch < 0 ? dyn : sequence[batch]))>>
        states;
    if constexpr (Cell == ops::Cell::lstm)
      return detail::unrolled(claim(outputs, output),
                              detail::pair_of(claim(states, last.h), claim(states, last.c)));
    else
      return detail::unrolled(claim(outputs, output), claim(states, last));
  }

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
template <floating D, Extent In = dyn, Extent Out = dyn,
          SequenceLayout Layout = SequenceLayout::steps_first>
using LSTM = RecurrentStack<D, ops::Cell::lstm, In, Out, Layout>;
/// Layers of `gru`.
template <floating D, Extent In = dyn, Extent Out = dyn,
          SequenceLayout Layout = SequenceLayout::steps_first>
using GRU = RecurrentStack<D, ops::Cell::gru, In, Out, Layout>;
/// Layers of `augru`, which all get the same attention.
template <floating D, Extent In = dyn, Extent Out = dyn,
          SequenceLayout Layout = SequenceLayout::steps_first>
using AUGRU = RecurrentStack<D, ops::Cell::augru, In, Out, Layout>;
}  // namespace onednnl::nn
