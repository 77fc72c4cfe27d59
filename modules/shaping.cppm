// Ops that rearrange elements. Reshape, transpose, slice and broadcast give views where they can.
module;
#include <array>
#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:shaping;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :shape;
import :tensor;
import :verdict;

namespace onednnl::detail {
constexpr Dims forgetting(Dims shape, const Dims& axes) {
  for (const Extent axis : axes) shape[axis] = dyn;
  return shape;
}

/// Broadcasting changes only an extent of 1. A name has one size, so it stays too.
constexpr Dims after_broadcast(const Dims& shape, int rank) {
  Dims out = Dims::filled(rank, dyn);
  for (int i = 1; i <= shape.rank(); ++i)
    if (shape[-i] != 1) out[-i] = shape[-i];
  return out;
}

inline Value apply_roll(Value x, const Dims& axes, Extent shift) {
  check_no_name(shift);
  for (int i = 0; i < axes.rank(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Extent size = x.shape()[axis], cut = size == 0 ? 0 : (size - shift % size) % size;
    if (cut == 0) continue;
    const Value parts[] = {ops::slice(x, axis, cut, size), ops::slice(x, axis, 0, cut)};
    x = ops::concat(std::span<const Value>{parts}, axis);
  }
  return x;
}

/// How many tensors a range has, if its type says so and theirs has extents.
template <class Parts>
inline constexpr Extent count_of = dyn;
template <class T, std::size_t N>
  requires(T::static_extents != Dims::filled(T::rank, dyn))
inline constexpr Extent count_of<std::array<T, N>> = N;

template <class Parts>
using part_of = std::iter_value_t<decltype(std::declval<const Parts&>().begin())>;

/// The extents of `T`, with `dyn` where `First` has the axis.
template <Extent Axis, class First, class T>
inline constexpr Dims outside =
    T::static_extents.with(position_in(First::static_extents, Axis), dyn);

using Join = Value (*)(std::span<const Value>, int);

template <class Out, class Parts>
Out join(const char* name, const Where& where, Join op, const Parts& parts, int axis) {
  return Access::make<Out>(core::attempt({name, where}, {}, [&] {
    std::vector<Value> values;
    for (const auto& part : parts) values.push_back(Access::value(part));
    return call_untyped({name, where}, op, std::span<const Value>{values}, axis);
  }));
}

template <Extent Axis, class A, class B>
using OthersMatch =
    Verdict<"other_extents_match", rules::same, outside<Axis, A, A>, outside<Axis, A, B>>;
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::PadMode;
using onednnl::PadOptions;

/// Two tensors to be joined have the same extents outside `Axis`.
template <Extent Axis, class A, class B>
concept other_extents_match = detail::Rule<detail::shown<detail::OthersMatch<Axis, A, B>>>::holds;
/// The axis `First` does not come after `Last`.
template <int Rank, int First, int Last>
concept axes_in_order =
    detail::all_hold(detail::rules::axis(First, Rank) <= detail::rules::axis(Last, Rank));
/// An axis divides into equal parts.
template <Extent Length, int Parts>
concept extent_divisible = detail::all_hold(Parts > 0 && (Length < 0 || Length % Parts == 0));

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
template <Extent First = 0, Extent Last = -1, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, First> && has_axes<Tensor<D, R, E...>, Last> &&
           axes_in_order<R, detail::position<First, R, E...>, detail::position<Last, R, E...>>
auto flatten(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::rules::flatten(detail::extents<R, E...>,
                                                       detail::position<First, R, E...>,
                                                       detail::position<Last, R, E...>)>;
  return detail::call<Out>("flatten", where, ops::flatten, x, detail::position<First, R, E...>,
                           detail::position<Last, R, E...>);
}

/// Puts the axes in the given order, as PyTorch's `permute`.
template <Extent... Order, class D, int R, Extent... E>
  requires one_per_axis<sizeof...(Order), R> && has_axes<Tensor<D, R, E...>, Order...>
auto transpose(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.permuted(
                                    detail::positions<Tensor<D, R, E...>, Order...>)>;
  return detail::call<Out>("transpose", where, ops::transpose, x,
                           detail::positions<Tensor<D, R, E...>, Order...>);
}

/// Exchanges two axes, as PyTorch's `transpose`.
template <Extent A, Extent B, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, A> && has_axes<Tensor<D, R, E...>, B>
auto swap_axes(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  constexpr core::Dims from = detail::extents<R, E...>;
  constexpr int a = detail::position<A, R, E...>, b = detail::position<B, R, E...>;
  using Out = detail::Shaped<D, from.with(a, from[b]).with(b, from[a])>;
  return detail::call<Out>("swap_axes", where, ops::swap_axes, x, a, b);
}

/// Removes an axis, whose extent must be 1.
template <Extent Axis, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis> && extents_match<detail::extent<Axis, R, E...>, 1>
auto squeeze(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.without(detail::position<Axis, R, E...>)>;
  return detail::call<Out>("squeeze", where, ops::squeeze, x, detail::position<Axis, R, E...>);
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
  using Out = detail::Shaped<D, detail::after_broadcast(detail::extents<R, E...>, N)>;
  return detail::call<Out>("broadcast_to", where, ops::broadcast_to, x, detail::dims_of(shape));
}
template <class D, int R, Extent... E, std::size_t N>
  requires rank_in_range<N, R>
auto broadcast_to(const Tensor<D, R, E...>& x, const detail::AnyExtent (&shape)[N],
                  Where where = Where::current()) {
  return broadcast_to(x, Shape<N>{detail::dims_of(shape)}, where);
}

/// Python's `start:end:step` on one axis: negative bounds count from the end, and both are clamped.
template <Extent Axis, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto slice(const Tensor<D, R, E...>& x, Extent start, Extent end, Extent step = 1,
           Where where = Where::current()) {
  using Out = detail::Resized<D, detail::extents<R, E...>, Axis>;
  return detail::call<Out>("slice", where, detail::apply_slice, x, detail::position<Axis, R, E...>,
                           start, end, step);
}

/// One index of an axis, which goes. A negative index counts from the end.
template <Extent Axis, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto select(const Tensor<D, R, E...>& x, Extent index, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.without(detail::position<Axis, R, E...>)>;
  return detail::call<Out>("select", where, ops::select, x, detail::position<Axis, R, E...>, index);
}

/// An array of slices with the given sizes, which add up to the axis.
template <Extent Axis, class D, int R, Extent... E, std::size_t N>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto split(const Tensor<D, R, E...>& x, const detail::AnyExtent (&sizes)[N],
           Where where = Where::current()) {
  using Out = detail::Resized<D, detail::extents<R, E...>, Axis>;
  std::array<Extent, N> list{};
  for (std::size_t i = 0; i < N; ++i) list[i] = sizes[i].value;
  std::array<Out, N> parts;
  for (std::size_t i = 0; i < N; ++i)
    parts[i] = detail::call<Out>("split", where, ops::split, x, detail::position<Axis, R, E...>,
                                 list, static_cast<int>(i));
  return parts;
}

/// An array of `Parts` equal slices.
template <Extent Axis, int Parts, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis> &&
           extent_divisible<detail::extent<Axis, R, E...>, Parts>
auto chunk(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  constexpr Extent whole = detail::extent<Axis, R, E...>;
  using Out = detail::Resized<D, detail::extents<R, E...>, Axis,
                              core::is_size(whole) ? whole / Parts : dyn>;
  std::array<Out, Parts> parts;
  for (int i = 0; i < Parts; ++i)
    parts[i] =
        detail::call<Out>("chunk", where, ops::chunk, x, detail::position<Axis, R, E...>, Parts, i);
  return parts;
}

/// Joins two tensors, or a range or braced list of tensors of one type, along an axis. That axis
/// loses its name.
template <Extent Axis, any_tensor A, any_tensor B>
  requires same_dtype<typename A::value_type, typename B::value_type> &&
           same_rank<A::rank, B::rank> && axis_in_range<A::rank, Axis> &&
           other_extents_match<detail::position_in(A::static_extents, Axis), detail::Unnamed<A>,
                               detail::Unnamed<B>>
auto concat(const A& a, const B& b, Where where = Where::current()) {
  detail::must_hold<detail::NamesOnce<A, Axis>, detail::OthersMatch<Axis, A, B>>();
  using D = A::value_type;
  constexpr int axis = detail::position_in(A::static_extents, Axis);
  using Out =
      detail::Shaped<D, detail::rules::concat(A::static_extents, B::static_extents, axis).shape>;
  return detail::join<Out>("concat", where, ops::concat, std::array<Tensor<D, A::rank>, 2>{a, b},
                           axis);
}
template <Extent Axis, class Parts, any_tensor T = detail::part_of<Parts>>
  requires axis_in_range<T::rank, Axis>
auto concat(const Parts& parts, Where where = Where::current()) {
  detail::must_hold<detail::NamesOnce<T, Axis>>();
  constexpr int axis = detail::position_in(T::static_extents, Axis);
  constexpr core::Dims joined =
      detail::rules::flatten({detail::count_of<Parts>, T::static_extents[axis]}, 0, 1);
  using Out = detail::Resized<typename T::value_type, T::static_extents, axis, joined[0]>;
  return detail::join<Out>("concat", where, ops::concat, parts, axis);
}
template <Extent Axis, any_tensor T, std::size_t N>
auto concat(const T (&parts)[N], Where where = Where::current()) {
  return concat<Axis>(std::to_array(parts), where);
}

/// Joins a range or braced list of tensors of one shape along a new axis.
template <int Axis, class Parts, any_tensor T = detail::part_of<Parts>>
  requires rank_in_range<T::rank + 1> && axis_in_range<T::rank + 1, Axis>
auto stack(const Parts& parts, Where where = Where::current()) {
  using Out = detail::Shaped<typename T::value_type,
                             T::static_extents.inserted(detail::rules::axis(Axis, T::rank + 1),
                                                        detail::count_of<Parts>)>;
  return detail::join<Out>("stack", where, ops::stack, parts, Axis);
}
template <int Axis, any_tensor T, std::size_t N>
auto stack(const T (&parts)[N], Where where = Where::current()) {
  return stack<Axis>(std::to_array(parts), where);
}

/// Repeats the whole tensor so many times along each axis.
template <class D, int R, Extent... E>
auto tile(const Tensor<D, R, E...>& x, const std::type_identity_t<Shape<R>>& repeats,
          Where where = Where::current()) {
  return detail::call<Tensor<D, R>>("tile", where, ops::tile, x, detail::dims_of(repeats));
}

/// Reverses the order of the elements along each of `Axes`.
template <Extent... Axes, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto flip(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("flip", where, ops::flip, x,
                                          detail::positions<Tensor<D, R, E...>, Axes...>);
}

/// Moves the elements along each of `Axes` by `shift`. Those that leave at one end come in at the
/// other.
template <Extent... Axes, class D, int R, Extent... E>
  requires rank_in_range<sizeof...(Axes), 1> && has_axes<Tensor<D, R, E...>, Axes...>
auto roll(const Tensor<D, R, E...>& x, Extent shift, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("roll", where, detail::apply_roll, x,
                                          detail::positions<Tensor<D, R, E...>, Axes...>, shift);
}

/// Adds elements at both ends of each of `Axes`. A negative count cuts elements off.
template <Extent... Axes, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axes...>
auto pad(const Tensor<D, R, E...>& x, Extent before, Extent after, const PadOptions& options = {},
         Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::forgetting(detail::extents<R, E...>,
                                                   detail::positions<Tensor<D, R, E...>, Axes...>)>;
  return detail::call<Out>("pad", where, ops::pad, x,
                           detail::positions<Tensor<D, R, E...>, Axes...>, before, after, options);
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
