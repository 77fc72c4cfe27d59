// Softmax and the normalisations. A weight or a bias is a vector, an optional one or
// `std::nullopt`.
module;
#include <optional>
export module onednnl:norms;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;

export namespace onednnl {
using onednnl::NormOptions;

/// exp(x) divided by its sum along an axis.
template <Extent Axis, floating D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto softmax(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("softmax", where, ops::softmax, x,
                                          detail::position<Axis, R, E...>);
}

/// The logarithm of `softmax`, without its underflow.
template <Extent Axis, floating D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto log_softmax(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("log_softmax", where, ops::log_softmax, x,
                                          detail::position<Axis, R, E...>);
}

/// Gives the last axis mean 0 and variance 1, then scales and shifts it.
template <floating D, int R, Extent... E, optional_tensor W = std::nullopt_t,
          optional_tensor B = std::nullopt_t>
  requires rank_in_range<R, 1> && vector_of<W, D, detail::extent<-1, R, E...>> &&
           vector_of<B, D, detail::extent<-1, R, E...>>
auto layer_norm(const Tensor<D, R, E...>& x, const W& weight = std::nullopt,
                const B& bias = std::nullopt, const NormOptions& options = {},
                Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("layer_norm", where, ops::layer_norm, x,
                                          detail::maybe(weight), detail::maybe(bias), options.eps);
}

/// Divides the last axis by its root mean square, then scales it.
template <floating D, int R, Extent... E, optional_tensor W = std::nullopt_t>
  requires rank_in_range<R, 1> && vector_of<W, D, detail::extent<-1, R, E...>>
auto rms_norm(const Tensor<D, R, E...>& x, const W& weight = std::nullopt,
              const NormOptions& options = {}, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("rms_norm", where, ops::rms_norm, x,
                                          detail::maybe(weight), options.eps);
}

/// Normalises each sample over each of `groups` runs of channels (axis 1) with all later axes.
template <floating D, int R, Extent... E, optional_tensor W = std::nullopt_t,
          optional_tensor B = std::nullopt_t>
  requires rank_in_range<R, 2> && batch_axis_at<Tensor<D, R, E...>, 0> &&
           vector_of<W, D, detail::extent<1, R, E...>> &&
           vector_of<B, D, detail::extent<1, R, E...>>
auto group_norm(const Tensor<D, R, E...>& x, Extent groups, const W& weight = std::nullopt,
                const B& bias = std::nullopt, const NormOptions& options = {},
                Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("group_norm", where, ops::group_norm, x, groups,
                                          detail::maybe(weight), detail::maybe(bias), options.eps);
}

/// Normalises each channel (axis 1) by the given statistics, as PyTorch does in evaluation.
template <floating D, int R, Extent... E, any_tensor M, any_tensor V,
          optional_tensor W = std::nullopt_t, optional_tensor B = std::nullopt_t>
  requires rank_in_range<R, 2> && batch_axis_at<Tensor<D, R, E...>, 0> &&
           vector_of<M, D, detail::extent<1, R, E...>> &&
           vector_of<V, D, detail::extent<1, R, E...>> &&
           vector_of<W, D, detail::extent<1, R, E...>> &&
           vector_of<B, D, detail::extent<1, R, E...>>
auto batch_norm(const Tensor<D, R, E...>& x, const M& mean, const V& variance,
                const W& weight = std::nullopt, const B& bias = std::nullopt,
                const NormOptions& options = {}, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("batch_norm", where, ops::batch_norm, x, mean, variance,
                                          detail::maybe(weight), detail::maybe(bias), options.eps);
}
}  // namespace onednnl
