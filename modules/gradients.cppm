// Gradients of functions of tensors and of models.
module;
#include <boost/pfr/core.hpp>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
export module onednnl:gradients;
import onednnl.core;
import onednnl.ops;
import onednnl.train;
import :call;
import :compile;
import :concepts;
import :error;
import :model;
import :signature;
import :tensor;
import :verdict;

namespace onednnl::detail {
template <class T>
auto first_of(const T& result) {
  if constexpr (is_a<T, std::tuple> || is_a<T, std::pair>)
    return std::get<0>(result);
  else if constexpr (std::is_class_v<T> && std::is_aggregate_v<T>)
    return boost::pfr::get<0>(result);
  else
    return result;
}

template <class T>
inline constexpr bool is_loss = false;
template <floating D>
inline constexpr bool is_loss<Tensor<D, 0>> = true;

template <class T>
void walk_if_tensor(const T& argument, core::Walker& walker) {
  if constexpr (is_tensor<T>) walker_over(argument)(walker);
}
}  // namespace onednnl::detail

export namespace onednnl {
/// What can be differentiated: a floating tensor of rank 0, alone or first in a tuple or a struct.
template <class T>
concept scalar_loss = detail::is_loss<decltype(detail::first_of(std::declval<T>()))>;

/// What a function gave, and the gradient of its loss. A failure is carried by all their tensors.
template <class Value, class Model>
struct ValueAndGrad {
  Value value = {};
  /// Frozen fields hold zeros, and tied ones their joint gradient. A `Buffer` holds the value that
  /// it is to have next, which an optimiser's step assigns.
  Model gradient = {};
};
}  // namespace onednnl

namespace onednnl::detail {
template <class F, class Model, class... Args>
using LossOf = decltype(invoke_unwrapped(std::declval<const F&>(), std::declval<const Model&>(),
                                         std::declval<Args&>()...));

template <class F, bool WithValue>
struct Differentiated {
  F function;
  Where where;

  template <model_field Model, class... Args>
    requires Rule<shown<ArgumentsKnown<F, Model, Args...>>>::holds &&
             std::is_invocable_v<const F&, const Model&, Args&...> &&
             scalar_loss<LossOf<F, Model, Args...>>
  auto operator()(const Model& model, Args&&... args) const {
    ValueAndGrad<LossOf<F, Model, Args...>, Model> both{.gradient = model};
    const auto others = [&]([[maybe_unused]] core::Walker& walker) {
      (walk_if_tensor(args, walker), ...);
    };
    const auto differentiate = [&] {
      train::Tape tape{walker_over<true>(both.gradient), others};
      both.value = invoke_unwrapped(function, std::as_const(both.gradient), args...);
      tape.finish(walker_over(both.value));
    };
    const core::Status status = core::attempt({"grad", where}, differentiate);
    const auto spoil = [&] { train::spoil(walker_over(both), *status); };
    if (status) core::attempt({}, spoil);
    if constexpr (WithValue)
      return both;
    else
      return both.gradient;
  }
};
}  // namespace onednnl::detail

export namespace onednnl {
/// A function that takes the arguments of `function`, and gives its result and the gradient with
/// respect to the first of them, a tensor or a model. Further outputs may follow the loss.
template <class F>
auto value_and_grad(const F& function, Where where = Where::current()) {
  return detail::Differentiated<std::decay_t<const F&>, true>{function, where};
}

/// As `value_and_grad`, and gives the gradient alone.
template <class F>
auto grad(const F& function, Where where = Where::current()) {
  return detail::Differentiated<std::decay_t<const F&>, false>{function, where};
}

/// `x`, as a constant to every gradient.
template <class D, int R, Extent... E>
auto stop_gradient(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("stop_gradient", where, ops::detach, x);
}
}  // namespace onednnl
