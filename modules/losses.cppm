// Losses, as in PyTorch. Each gives the mean unless told otherwise: `mse_loss<Reduction::sum>`. A
// target has the shape of the prediction, and is never broadcast.
module;
#include <type_traits>
export module onednnl:losses;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;
import :verdict;

namespace onednnl::detail {
template <Reduction How, class Each>
using Loss = std::conditional_t<How == Reduction::none, Each, Tensor<typename Each::value_type, 0>>;

constexpr const char* labels_fit(const Dims& logits, const Dims& labels) {
  return rules::same(logits, labels.inserted(1, dyn))
             ? nullptr
             : "the logits {} must be [batch, classes, ...] for labels {} of [batch, ...]";
}
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::CrossEntropyOptions;
using onednnl::Reduction;

/// Labels have the extents of their logits, less axis 1.
template <class Logits, class Labels>
concept labels_match = detail::Rule<
    detail::shown<detail::Among<"labels_match", detail::labels_fit, Logits, Labels>>>::holds;

/// Of logits [batch, classes, ...] and labels [batch, ...].
template <Reduction How = Reduction::mean, floating D, int R, Extent... E, index_dtype I, int S,
          Extent... F>
  requires rank_in_range<R, 2> && same_rank<R - 1, S> &&
           labels_match<Tensor<D, R, E...>, Tensor<I, S, F...>>
auto cross_entropy(const Tensor<D, R, E...>& logits, const Tensor<I, S, F...>& labels,
                   const CrossEntropyOptions& options = {}, Where where = Where::current()) {
  using Each = detail::Shaped<
      D, detail::rules::same(detail::extents<S, F...>, detail::extents<R, E...>.without(1)).shape>;
  return detail::call<detail::Loss<How, Each>>("cross_entropy", where, ops::cross_entropy, logits,
                                               labels, options, How);
}

/// The cross entropy of `sigmoid(logits)` and targets from 0 to 1.
template <Reduction How = Reduction::mean, floating D, int R, Extent... E, any_tensor Target>
  requires same_dtype<D, typename Target::value_type> && shapes_match<Tensor<D, R, E...>, Target>
auto binary_cross_entropy_with_logits(const Tensor<D, R, E...>& logits, const Target& target,
                                      Where where = Where::current()) {
  return detail::call<detail::Loss<How, Tensor<D, R, E...>>>(
      "binary_cross_entropy_with_logits", where, ops::loss, ops::Loss::binary_cross_entropy, logits,
      target, 1.0, How);
}

/// The squared difference.
template <Reduction How = Reduction::mean, floating D, int R, Extent... E, any_tensor Target>
  requires same_dtype<D, typename Target::value_type> && shapes_match<Tensor<D, R, E...>, Target>
auto mse_loss(const Tensor<D, R, E...>& x, const Target& target, Where where = Where::current()) {
  return detail::call<detail::Loss<How, Tensor<D, R, E...>>>(
      "mse_loss", where, ops::loss, ops::Loss::squared, x, target, 1.0, How);
}

/// The absolute difference.
template <Reduction How = Reduction::mean, floating D, int R, Extent... E, any_tensor Target>
  requires same_dtype<D, typename Target::value_type> && shapes_match<Tensor<D, R, E...>, Target>
auto l1_loss(const Tensor<D, R, E...>& x, const Target& target, Where where = Where::current()) {
  return detail::call<detail::Loss<How, Tensor<D, R, E...>>>(
      "l1_loss", where, ops::loss, ops::Loss::absolute, x, target, 1.0, How);
}

/// Half the squared difference up to `delta`, and linear beyond it.
template <Reduction How = Reduction::mean, floating D, int R, Extent... E, any_tensor Target>
  requires same_dtype<D, typename Target::value_type> && shapes_match<Tensor<D, R, E...>, Target>
auto huber_loss(const Tensor<D, R, E...>& x, const Target& target, double delta = 1,
                Where where = Where::current()) {
  return detail::call<detail::Loss<How, Tensor<D, R, E...>>>(
      "huber_loss", where, ops::loss, ops::Loss::huber, x, target, delta, How);
}
}  // namespace onednnl
