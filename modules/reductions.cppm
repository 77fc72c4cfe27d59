// Reductions, scans and sorting. With no axes chosen, a reduction covers all of them.
module;
#include <type_traits>
export module onednnl:reductions;
import onednnl.core;
import onednnl.ops;
import :axes;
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
template <Extent... Axes, class D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto sum(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<detail::Total<D>, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("sum", where, ops::reduce, ops::Reducer::sum, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The product; s64 for integers and booleans. That of nothing is 1.
template <Extent... Axes, class D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto prod(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
          Where where = Where::current()) {
  using Out = detail::Reduced<detail::Total<D>, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("prod", where, ops::reduce, ops::Reducer::prod, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The mean. That of nothing is NaN.
template <Extent... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto mean(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
          Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("mean", where, ops::reduce, ops::Reducer::mean, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The largest value, or NaN if there is one. An empty axis is an error.
template <Extent... Axes, class D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto max(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("max", where, ops::reduce, ops::Reducer::max, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The smallest value, or NaN if there is one. An empty axis is an error.
template <Extent... Axes, class D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto min(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("min", where, ops::reduce, ops::Reducer::min, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// Whether some element is not 0.
template <Extent... Axes, class D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto any(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<boolean, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("any", where, ops::any, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// Whether no element is 0.
template <Extent... Axes, class D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto all(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {}, Where where = Where::current()) {
  using Out = detail::Reduced<boolean, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("all", where, ops::all, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The variance, by default the unbiased one.
template <Extent... Axes, floating D, int R, Extent... E, bool Keep>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto variance(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> /*keep*/,
              const VarianceOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("variance", where, ops::variance, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep,
                           options.correction);
}
template <Extent... Axes, floating D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto variance(const Tensor<D, R, E...>& x, const VarianceOptions& options = {},
              Where where = Where::current()) {
  return variance<Axes...>(x, detail::KeepDims<false>{}, options, where);
}

/// The square root of `variance`.
template <Extent... Axes, floating D, int R, Extent... E, bool Keep>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto stddev(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> /*keep*/,
            const VarianceOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("stddev", where, ops::deviation, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep,
                           options.correction);
}
template <Extent... Axes, floating D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto stddev(const Tensor<D, R, E...>& x, const VarianceOptions& options = {},
            Where where = Where::current()) {
  return stddev<Axes...>(x, detail::KeepDims<false>{}, options, where);
}

/// The sum of magnitudes.
template <Extent... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto l1_norm(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
             Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("l1_norm", where, ops::norm, 1, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The square root of the sum of squares.
template <Extent... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto l2_norm(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
             Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("l2_norm", where, ops::norm, 2, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// log(sum(exp(x))), without overflow.
template <Extent... Axes, floating D, int R, Extent... E, bool Keep = false>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto logsumexp(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
               Where where = Where::current()) {
  using Out = detail::Reduced<D, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("logsumexp", where, ops::logsumexp, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The index of the first largest value or NaN: along one axis, or in the flattened tensor.
template <Extent... Axes, numeric D, int R, Extent... E, bool Keep = false>
  requires at_most_one_axis<sizeof...(Axes)> && has_axes<Tensor<D, R, E...>, Axes...>
auto argmax(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
            Where where = Where::current()) {
  using Out = detail::Reduced<s64, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("argmax", where, ops::argmax, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The index of the first smallest value or NaN: along one axis, or in the flattened tensor.
template <Extent... Axes, numeric D, int R, Extent... E, bool Keep = false>
  requires at_most_one_axis<sizeof...(Axes)> && has_axes<Tensor<D, R, E...>, Axes...>
auto argmin(const Tensor<D, R, E...>& x, detail::KeepDims<Keep> = {},
            Where where = Where::current()) {
  using Out = detail::Reduced<s64, detail::extents<R, E...>,
                              detail::positions<Tensor<D, R, E...>, Axes...>, Keep>;
  return detail::call<Out>("argmin", where, ops::argmin, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, Keep);
}

/// The running sum along an axis; s64 for integers and booleans.
template <Extent Axis, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto cumsum(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<detail::Total<D>, R, E...>>("cumsum", where, ops::cumsum, x,
                                                         detail::position<Axis, R, E...>);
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
template <Extent Axis = -1, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto sort(const Tensor<D, R, E...>& x, const SortOptions& options = {},
          Where where = Where::current()) {
  return detail::ranked("sort", where, x, detail::position<Axis, R, E...>,
                        detail::call<Tensor<s64, R, E...>>("sort", where, ops::argsort, x,
                                                           detail::position<Axis, R, E...>,
                                                           extent_of<Axis>(x), options.descending));
}

/// The `k` largest values along an axis, best first. Of equal values the earlier comes first.
template <Extent Axis = -1, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto topk(const Tensor<D, R, E...>& x, Extent k, const TopkOptions& options = {},
          Where where = Where::current()) {
  using Indices = detail::Resized<s64, detail::extents<R, E...>, Axis>;
  return detail::ranked("topk", where, x, detail::position<Axis, R, E...>,
                        detail::call<Indices>("topk", where, ops::argsort, x,
                                              detail::position<Axis, R, E...>, k, options.largest));
}
}  // namespace onednnl
