// Ops over [batch, channels, ...] with one to three spatial axes. The rank says how many.
module;
#include <optional>
export module onednnl:spatial;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;
import :verdict;

namespace onednnl::detail {
/// The type that keeps the batch and the channels, and forgets the spatial extents.
template <class D, Dims S>
using Resampled = Shaped<D, S.slice(0, 2) + Dims::filled(S.rank() - 2, dyn)>;

constexpr rules::Inferred channels(const Dims& input, const Dims& weight) {
  return rules::conv({dyn, input[0]}, {dyn, weight[0]}, dyn);
}

template <Extent Input, Extent Weight>
using ChannelsMatch = Verdict<"channels_match", channels, Dims{Input}, Dims{Weight}>;
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::ConvOptions;
using onednnl::ConvTransposeOptions;
using onednnl::InterpolateMode;
using onednnl::InterpolateOptions;
using onednnl::PoolOptions;
using onednnl::Spatial;

/// The input's channels are a multiple of those of the weight, which has one group's.
template <Extent Input, Extent Weight>
concept channels_match = detail::Rule<detail::shown<detail::ChannelsMatch<Input, Weight>>>::holds;

/// Convolution with a weight [outputs, inputs / groups, window...].
template <floating D, int R, Extent... E, any_tensor W, optional_tensor Bias>
  requires same_dtype<D, typename W::value_type> && rank_in_range<R, 3, 5> &&
           same_rank<R, W::rank> &&
           channels_match<detail::without_name(detail::extent<1, R, E...>), W::static_extents[1]> &&
           vector_of<Bias, D, W::static_extents[0]>
auto conv(const Tensor<D, R, E...>& x, const W& weight, const Bias& bias,
          const ConvOptions& options = {}, Where where = Where::current()) {
  detail::must_hold<detail::BatchAt<Tensor<D, R, E...>, 0>,
                    detail::NameFits<Tensor<D, R, E...>, 1, W::static_extents[1]>>();
  using Out =
      detail::Shaped<D,
                     detail::rules::conv(detail::extents<R, E...>, W::static_extents, dyn).shape>;
  return detail::call<Out>("conv", where, ops::conv, x, weight, detail::maybe(bias), options);
}
template <floating D, int R, Extent... E, any_tensor W>
  requires same_dtype<D, typename W::value_type> && rank_in_range<R, 3, 5> &&
           same_rank<R, W::rank> &&
           channels_match<detail::without_name(detail::extent<1, R, E...>), W::static_extents[1]>
auto conv(const Tensor<D, R, E...>& x, const W& weight, const ConvOptions& options = {},
          Where where = Where::current()) {
  return conv(x, weight, std::nullopt, options, where);
}

/// The transpose of `conv`, with a weight [inputs, outputs / groups, window...].
template <floating D, int R, Extent... E, any_tensor W, optional_tensor Bias>
  requires same_dtype<D, typename W::value_type> && rank_in_range<R, 3, 5> &&
           same_rank<R, W::rank> &&
           extents_match<detail::without_name(detail::extent<1, R, E...>), W::static_extents[0]> &&
           vector_of<Bias, D, dyn>
auto conv_transpose(const Tensor<D, R, E...>& x, const W& weight, const Bias& bias,
                    const ConvTransposeOptions& options = {}, Where where = Where::current()) {
  detail::must_hold<detail::BatchAt<Tensor<D, R, E...>, 0>,
                    detail::NameFits<Tensor<D, R, E...>, 1, W::static_extents[0]>>();
  using Out = detail::Shaped<
      D, detail::rules::conv_transpose(detail::extents<R, E...>, W::static_extents, dyn).shape>;
  return detail::call<Out>("conv_transpose", where, ops::conv_transpose, x, weight,
                           detail::maybe(bias), options);
}
template <floating D, int R, Extent... E, any_tensor W>
  requires same_dtype<D, typename W::value_type> && rank_in_range<R, 3, 5> &&
           same_rank<R, W::rank> &&
           extents_match<detail::without_name(detail::extent<1, R, E...>), W::static_extents[0]>
auto conv_transpose(const Tensor<D, R, E...>& x, const W& weight,
                    const ConvTransposeOptions& options = {}, Where where = Where::current()) {
  return conv_transpose(x, weight, std::nullopt, options, where);
}

/// The largest value in each window, or NaN if it holds one. Padding is never chosen.
template <numeric D, int R, Extent... E>
  requires rank_in_range<R, 3, 5> && batch_axis_at<Tensor<D, R, E...>, 0>
auto max_pool(const Tensor<D, R, E...>& x, const PoolOptions& options = {},
              Where where = Where::current()) {
  using Out = detail::Resampled<D, detail::extents<R, E...>>;
  return detail::call<Out>("max_pool", where, ops::max_pool, x, options);
}

/// The mean of each window.
template <floating D, int R, Extent... E>
  requires rank_in_range<R, 3, 5> && batch_axis_at<Tensor<D, R, E...>, 0>
auto avg_pool(const Tensor<D, R, E...>& x, const PoolOptions& options = {},
              Where where = Where::current()) {
  using Out = detail::Resampled<D, detail::extents<R, E...>>;
  return detail::call<Out>("avg_pool", where, ops::avg_pool, x, options);
}

/// `max_pool` with the windows that give an output of `size`.
template <numeric D, int R, Extent... E>
  requires rank_in_range<R, 3, 5> && batch_axis_at<Tensor<D, R, E...>, 0>
auto adaptive_max_pool(const Tensor<D, R, E...>& x, const Spatial& size,
                       Where where = Where::current()) {
  using Out = detail::Resampled<D, detail::extents<R, E...>>;
  return detail::call<Out>("adaptive_max_pool", where, ops::adaptive_max_pool, x, size);
}

/// `avg_pool` with the windows that give an output of `size`.
template <floating D, int R, Extent... E>
  requires rank_in_range<R, 3, 5> && batch_axis_at<Tensor<D, R, E...>, 0>
auto adaptive_avg_pool(const Tensor<D, R, E...>& x, const Spatial& size,
                       Where where = Where::current()) {
  using Out = detail::Resampled<D, detail::extents<R, E...>>;
  return detail::call<Out>("adaptive_avg_pool", where, ops::adaptive_avg_pool, x, size);
}

/// Resamples the spatial axes to `size`. The linear mode needs a floating dtype.
template <class D, int R, Extent... E>
  requires rank_in_range<R, 3, 5> && batch_axis_at<Tensor<D, R, E...>, 0>
auto interpolate(const Tensor<D, R, E...>& x, const Spatial& size,
                 const InterpolateOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Resampled<D, detail::extents<R, E...>>;
  return detail::call<Out>("interpolate", where, ops::interpolate, x, size, options);
}
}  // namespace onednnl
