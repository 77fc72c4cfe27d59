// Reductions, scans and sorting. With no axes named, a reduction covers all of them.
module;
#include <type_traits>
export module onednnl:reductions;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;
import :shaping;
import :tensor;

namespace onednnl::detail {
template <bool Keep>
struct KeepDims {};

/// Sums and products of integers and booleans are s64, as in PyTorch.
template <class D>
using Total = std::conditional_t<floating<D>, D, s64>;

// A tensor that names no extent gets none, not even the 1 of a kept axis.
template <class D, Dims S, Dims Axes, bool Keep>
using Reduced = std::conditional_t<S == Dims::filled(S.rank(), dyn),
                                   Tensor<D, rules::reduce(S, Axes, Keep).rank()>,
                                   Shaped<D, rules::reduce(S, Axes, Keep)>>;
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::SortOptions;
using onednnl::TopkOptions;
using onednnl::VarianceOptions;

/// An index runs along one axis, or through the flattened tensor.
template <int Count>
concept at_most_one_axis = Count <= 1;

/// Given to a reduction, keeps each reduced axis with extent 1: `sum<1>(x, keep_dims)`.
inline constexpr detail::KeepDims<true> keep_dims{};

/// The sum; s64 for integers and booleans. That of nothing is 0.
template <int... Axes, class D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto sum(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out =
      detail::Reduced<detail::Total<D>, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("sum", where, ops::reduce, ops::Reducer::sum, x, core::Dims{Axes...},
                           Keep);
}

/// The product; s64 for integers and booleans. That of nothing is 1.
template <int... Axes, class D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto prod(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
          Where where = Where::current()) {
  using Out =
      detail::Reduced<detail::Total<D>, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("prod", where, ops::reduce, ops::Reducer::prod, x, core::Dims{Axes...},
                           Keep);
}

/// The mean. That of nothing is NaN.
template <int... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto mean(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
          Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("mean", where, ops::reduce, ops::Reducer::mean, x, core::Dims{Axes...},
                           Keep);
}

/// The largest value, or NaN if there is one. An empty axis is an error.
template <int... Axes, class D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto max(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("max", where, ops::reduce, ops::Reducer::max, x, core::Dims{Axes...},
                           Keep);
}

/// The smallest value, or NaN if there is one. An empty axis is an error.
template <int... Axes, class D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto min(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("min", where, ops::reduce, ops::Reducer::min, x, core::Dims{Axes...},
                           Keep);
}

/// Whether some element is not 0.
template <int... Axes, class D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto any(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<boolean, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("any", where, ops::any, x, core::Dims{Axes...}, Keep);
}

/// Whether no element is 0.
template <int... Axes, class D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto all(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<boolean, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("all", where, ops::all, x, core::Dims{Axes...}, Keep);
}

/// The variance, by default the unbiased one.
template <int... Axes, floating D, int R, Extent... E, bool Keep>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto variance(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> /*keep*/,
              const VarianceOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("variance", where, ops::variance, x, core::Dims{Axes...}, Keep,
                           options.correction);
}
template <int... Axes, floating D, int R, Extent... E>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto variance(const Tensor<D, R, E...>& x, const VarianceOptions& options = {},
              Where where = Where::current()) {
  return variance<Axes...>(x, detail::KeepDims<false>{}, options, where);
}

/// The square root of `variance`.
template <int... Axes, floating D, int R, Extent... E, bool Keep>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto stddev(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> /*keep*/,
            const VarianceOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("stddev", where, ops::deviation, x, core::Dims{Axes...}, Keep,
                           options.correction);
}
template <int... Axes, floating D, int R, Extent... E>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto stddev(const Tensor<D, R, E...>& x, const VarianceOptions& options = {},
            Where where = Where::current()) {
  return stddev<Axes...>(x, detail::KeepDims<false>{}, options, where);
}

/// The sum of magnitudes.
template <int... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto l1_norm(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
             Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("l1_norm", where, ops::norm, 1, x, core::Dims{Axes...}, Keep);
}

/// The square root of the sum of squares.
template <int... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto l2_norm(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
             Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("l2_norm", where, ops::norm, 2, x, core::Dims{Axes...}, Keep);
}

/// log(sum(exp(x))), without overflow.
template <int... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto logsumexp(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
               Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("logsumexp", where, ops::logsumexp, x, core::Dims{Axes...}, Keep);
}

/// The index of the first largest value or NaN: along one axis, or in the flattened tensor.
template <int... Axes, numeric D, int R, Extent... E, bool Keep = false>
  requires at_most_one_axis<sizeof...(Axes)> && axis_in_range<R, Axes...>
auto argmax(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
            Where where = Where::current()) {
  using Out = detail::Reduced<s64, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("argmax", where, ops::argmax, x, core::Dims{Axes...}, Keep);
}

/// The index of the first smallest value or NaN: along one axis, or in the flattened tensor.
template <int... Axes, numeric D, int R, Extent... E, bool Keep = false>
  requires at_most_one_axis<sizeof...(Axes)> && axis_in_range<R, Axes...>
auto argmin(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
            Where where = Where::current()) {
  using Out = detail::Reduced<s64, detail::extents<R, E...>, core::Dims{Axes...}, Keep>;
  return detail::call<Out>("argmin", where, ops::argmin, x, core::Dims{Axes...}, Keep);
}

/// The running sum along an axis; s64 for integers and booleans.
template <int Axis, class D, int R, Extent... E>
  requires axis_in_range<R, Axis>
auto cumsum(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<detail::Total<D>, R, E...>>("cumsum", where, ops::cumsum, x, Axis);
}

/// What `sort` and `topk` return: values in order, and the index that each had.
template <class D, int R, Extent... E>
struct Ranked {
  Tensor<D, R, E...> values;
  Tensor<s64, R, E...> indices;
};
}  // namespace onednnl

namespace onednnl::detail {
template <class X, int R, Extent... E>
auto ranked(const char* name, const Where& where, const X& x, int axis,
            const Tensor<s64, R, E...>& indices) {
  using D = X::value_type;
  return Ranked<D, R, E...>{call<Tensor<D, R, E...>>(name, where, ops::gather, x, axis, indices),
                            indices};
}
}  // namespace onednnl::detail

export namespace onednnl {
/// Sorts along an axis.
template <int Axis = -1, class D, int R, Extent... E>
  requires axis_in_range<R, Axis>
auto sort(const Tensor<D, R, E...>& x, const SortOptions& options = {},
          Where where = Where::current()) {
  return detail::ranked("sort", where, x, Axis,
                        detail::call<Tensor<s64, R, E...>>("sort", where, ops::argsort, x, Axis,
                                                           x.shape()[Axis], options.descending));
}

/// The `k` largest values along an axis, best first. Of equal values the earlier comes first.
template <int Axis = -1, class D, int R, Extent... E>
  requires axis_in_range<R, Axis>
auto topk(const Tensor<D, R, E...>& x, Extent k, const TopkOptions& options = {},
          Where where = Where::current()) {
  using Indices = detail::Resized<s64, detail::extents<R, E...>, Axis>;
  return detail::ranked(
      "topk", where, x, Axis,
      detail::call<Indices>("topk", where, ops::argsort, x, Axis, k, options.largest));
}
}  // namespace onednnl
