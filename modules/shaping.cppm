// Ops that rearrange elements. Reshape, transpose, slice and broadcast give views where they can.
module;
#include <array>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:shaping;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;
import :shape;
import :tensor;

namespace onednnl::detail {
/// The type with one extent replaced.
template <class D, Dims S, int Axis, Extent To = dyn>
using Resized = Shaped<D, S.with(Axis, To)>;

constexpr Dims forgetting(Dims shape, const Dims& axes) {
  for (const Extent axis : axes) shape[axis] = dyn;
  return shape;
}

template <class Parts>
using part_of = std::iter_value_t<decltype(std::declval<const Parts&>().begin())>;

using Join = Value (*)(std::span<const Value>, int);

template <class Out, class Parts>
Out join(const char* name, const Where& where, Join op, const Parts& parts, int axis) {
  return Access::make<Out>(core::attempt({name, where}, {}, [&] {
    std::vector<Value> values;
    for (const auto& part : parts) values.push_back(Access::value(part));
    return call_untyped({name, where}, op, std::span<const Value>{values}, axis);
  }));
}
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::PadMode;
using onednnl::PadOptions;

/// Two tensors to be joined have the same extents outside `Axis`.
template <int Axis, class A, class B>
concept other_extents_match =
    bool(detail::rules::concat(A::static_extents, B::static_extents, Axis));
/// The axis `First` does not come after `Last`.
template <int Rank, int First, int Last>
concept axes_in_order =
    detail::all_hold(detail::rules::axis(First, Rank) <= detail::rules::axis(Last, Rank));
/// An axis divides into equal parts.
template <Extent Length, int Parts>
concept extent_divisible = detail::all_hold(Parts > 0 && (Length == dyn || Length % Parts == 0));

/// The same elements in row-major order under a new shape, in which one extent may be -1.
template <class D, int R, Extent... E, int N>
auto reshape(const Tensor<D, R, E...>& x, const Shape<N>& shape, Where where = Where::current()) {
  return detail::call<Tensor<D, N>>("reshape", where, ops::reshape, x, detail::dims_of(shape));
}
template <class D, int R, Extent... E, std::size_t N>
  requires rank_in_range<N>
auto reshape(const Tensor<D, R, E...>& x, const detail::AnyExtent (&shape)[N],
             Where where = Where::current()) {
  return reshape(x, Shape<N>{detail::dims_of(shape)}, where);
}

/// Joins the axes from `First` to `Last` into one.
template <int First = 0, int Last = -1, class D, int R, Extent... E>
  requires axis_in_range<R, First, Last> && axes_in_order<R, First, Last>
auto flatten(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::rules::flatten(detail::extents<R, E...>,
                                                       detail::rules::axis(First, R),
                                                       detail::rules::axis(Last, R))>;
  return detail::call<Out>("flatten", where, ops::flatten, x, First, Last);
}

/// Puts the axes in the given order, as PyTorch's `permute`.
template <int... Order, class D, int R, Extent... E>
  requires one_per_axis<sizeof...(Order), R> && axis_in_range<R, Order...> &&
           axes_distinct<R, Order...>
auto transpose(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.permuted({Order...})>;
  return detail::call<Out>("transpose", where, ops::transpose, x, core::Dims{Order...});
}

/// Exchanges two axes, as PyTorch's `transpose`.
template <int A, int B, class D, int R, Extent... E>
  requires axis_in_range<R, A, B>
auto swap_axes(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  constexpr core::Dims from = detail::extents<R, E...>;
  using Out = detail::Shaped<D, from.with(A, from[B]).with(B, from[A])>;
  return detail::call<Out>("swap_axes", where, ops::swap_axes, x, A, B);
}

/// Removes an axis, whose extent must be 1.
template <int Axis, class D, int R, Extent... E>
  requires axis_in_range<R, Axis> && extents_match<detail::extent<Axis, R, E...>, 1>
auto squeeze(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.without(detail::rules::axis(Axis, R))>;
  return detail::call<Out>("squeeze", where, ops::squeeze, x, Axis);
}

/// Adds an axis of extent 1, which is `Axis` of the result.
template <int Axis, class D, int R, Extent... E>
  requires rank_in_range<R + 1> && axis_in_range<R + 1, Axis>
auto unsqueeze(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  // A tensor that names no extent gets none.
  constexpr Extent one = sizeof...(E) == 0 ? dyn : 1;
  using Out =
      detail::Shaped<D, detail::extents<R, E...>.inserted(detail::rules::axis(Axis, R + 1), one)>;
  return detail::call<Out>("unsqueeze", where, ops::unsqueeze, x, Axis);
}

/// Repeats axes of extent 1, and adds leading ones, without copying.
template <class D, int R, Extent... E, int N>
  requires rank_in_range<N, R>
auto broadcast_to(const Tensor<D, R, E...>& x, const Shape<N>& shape,
                  Where where = Where::current()) {
  return detail::call<Tensor<D, N>>("broadcast_to", where, ops::broadcast_to, x,
                                    detail::dims_of(shape));
}
template <class D, int R, Extent... E, std::size_t N>
  requires rank_in_range<N, R>
auto broadcast_to(const Tensor<D, R, E...>& x, const detail::AnyExtent (&shape)[N],
                  Where where = Where::current()) {
  return broadcast_to(x, Shape<N>{detail::dims_of(shape)}, where);
}

/// Python's `start:end:step` on one axis: negative bounds count from the end, and both are clamped.
template <int Axis, class D, int R, Extent... E>
  requires axis_in_range<R, Axis>
auto slice(const Tensor<D, R, E...>& x, Extent start, Extent end, Extent step = 1,
           Where where = Where::current()) {
  using Out = detail::Resized<D, detail::extents<R, E...>, Axis>;
  return detail::call<Out>("slice", where, ops::slice, x, Axis, start, end, step);
}

/// One index of an axis, which goes. A negative index counts from the end.
template <int Axis, class D, int R, Extent... E>
  requires axis_in_range<R, Axis>
auto select(const Tensor<D, R, E...>& x, Extent index, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.without(detail::rules::axis(Axis, R))>;
  return detail::call<Out>("select", where, ops::select, x, Axis, index);
}

/// An array of slices with the given sizes, which add up to the axis.
template <int Axis, class D, int R, Extent... E, std::size_t N>
  requires axis_in_range<R, Axis>
auto split(const Tensor<D, R, E...>& x, const detail::AnyExtent (&sizes)[N],
           Where where = Where::current()) {
  using Out = detail::Resized<D, detail::extents<R, E...>, Axis>;
  std::array<Extent, N> list{};
  for (std::size_t i = 0; i < N; ++i) list[i] = sizes[i].value;
  std::array<Out, N> parts;
  for (std::size_t i = 0; i < N; ++i)
    parts[i] = detail::call<Out>("split", where, ops::split, x, Axis, list, static_cast<int>(i));
  return parts;
}

/// An array of `Parts` equal slices.
template <int Axis, int Parts, class D, int R, Extent... E>
  requires axis_in_range<R, Axis> && extent_divisible<detail::extent<Axis, R, E...>, Parts>
auto chunk(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  constexpr Extent whole = detail::extent<Axis, R, E...>;
  using Out =
      detail::Resized<D, detail::extents<R, E...>, Axis, whole == dyn ? dyn : whole / Parts>;
  std::array<Out, Parts> parts;
  for (int i = 0; i < Parts; ++i)
    parts[i] = detail::call<Out>("chunk", where, ops::chunk, x, Axis, Parts, i);
  return parts;
}

/// Joins two tensors, or a range or braced list of them, along an axis.
template <int Axis, any_tensor A, any_tensor B>
  requires same_dtype<typename A::value_type, typename B::value_type> &&
           same_rank<A::rank, B::rank> && axis_in_range<A::rank, Axis> &&
           other_extents_match<Axis, A, B>
auto concat(const A& a, const B& b, Where where = Where::current()) {
  using D = A::value_type;
  using Out =
      detail::Shaped<D, detail::rules::concat(A::static_extents, B::static_extents, Axis).shape>;
  return detail::join<Out>("concat", where, ops::concat, std::array<Tensor<D, A::rank>, 2>{a, b},
                           Axis);
}
template <int Axis, class Parts, any_tensor T = detail::part_of<Parts>>
  requires axis_in_range<T::rank, Axis>
auto concat(const Parts& parts, Where where = Where::current()) {
  using Out = detail::Resized<typename T::value_type, T::static_extents, Axis>;
  return detail::join<Out>("concat", where, ops::concat, parts, Axis);
}
template <int Axis, any_tensor T>
auto concat(std::initializer_list<T> parts, Where where = Where::current()) {
  return concat<Axis>(std::span{parts.begin(), parts.size()}, where);
}

/// Joins a range or braced list of tensors of one shape along a new axis.
template <int Axis, class Parts, any_tensor T = detail::part_of<Parts>>
  requires rank_in_range<T::rank + 1> && axis_in_range<T::rank + 1, Axis>
auto stack(const Parts& parts, Where where = Where::current()) {
  using Out =
      detail::Shaped<typename T::value_type,
                     T::static_extents.inserted(detail::rules::axis(Axis, T::rank + 1), dyn)>;
  return detail::join<Out>("stack", where, ops::stack, parts, Axis);
}
template <int Axis, any_tensor T>
auto stack(std::initializer_list<T> parts, Where where = Where::current()) {
  return stack<Axis>(std::span{parts.begin(), parts.size()}, where);
}

/// Repeats the whole tensor so many times along each axis.
template <class D, int R, Extent... E>
auto tile(const Tensor<D, R, E...>& x, const std::type_identity_t<Shape<R>>& repeats,
          Where where = Where::current()) {
  return detail::call<Tensor<D, R>>("tile", where, ops::tile, x, detail::dims_of(repeats));
}

/// Reverses the order of the elements along each of `Axes`.
template <int... Axes, class D, int R, Extent... E>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto flip(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("flip", where, ops::flip, x, core::Dims{Axes...});
}

/// Adds elements at both ends of each of `Axes`. A negative count cuts elements off.
template <int... Axes, class D, int R, Extent... E>
  requires axis_in_range<R, Axes...> && axes_distinct<R, Axes...>
auto pad(const Tensor<D, R, E...>& x, Extent before, Extent after, const PadOptions& options = {},
         Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::forgetting(detail::extents<R, E...>, {Axes...})>;
  return detail::call<Out>("pad", where, ops::pad, x, core::Dims{Axes...}, before, after, options);
}

/// Zeroes what lies above a diagonal of the last two axes. Diagonal 1 is above the main one.
template <class D, int R, Extent... E>
  requires rank_in_range<R, 2>
auto tril(const Tensor<D, R, E...>& x, Extent diagonal = 0, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("tril", where, ops::triangle, x, false, diagonal);
}

/// Zeroes what lies below a diagonal of the last two axes.
template <class D, int R, Extent... E>
  requires rank_in_range<R, 2>
auto triu(const Tensor<D, R, E...>& x, Extent diagonal = 0, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("triu", where, ops::triangle, x, true, diagonal);
}
}  // namespace onednnl
