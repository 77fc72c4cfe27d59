// Splitting an axis into parts that a type states, and joining them again.
module;
#include <type_traits>
export module onednnl:parts;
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
/// The extents that an axis of `whole` is split into. One `dyn` among sizes follows from them.
constexpr rules::Inferred unflattened(const Dims& whole, const Dims& parts) {
  if (!core::names::may_consist_of(whole[0], parts))
    return {parts, "the name {} was declared with other parts than {}, or in another order"};
  Extent stated = 1;
  int open = 0, last_open = 0;
  for (int i = 0; i < parts.rank(); ++i) {
    if (core::is_size(parts[i]))
      stated *= parts[i];
    else
      ++open, last_open = i;
  }
  if (!core::is_size(whole[0]) || stated == 0) return {parts};
  if (whole[0] % stated != 0 || (open == 0 && whole[0] != stated))
    return {parts, "the axis {} is not the product of {}"};
  return {open == 1 && parts[last_open] == dyn ? parts.with(last_open, whole[0] / stated) : parts};
}

/// The sizes that `unflatten` takes if it is given none: those of the type, and -1 for the other.
template <Extent... Parts>
  requires pass_the_sizes_that_the_type_does_not_state<((int{!core::is_size(Parts)} + ... + 0) <=
                                                        1)>
constexpr Shape<sizeof...(Parts)> stated_parts() {
  return {(core::is_size(Parts) ? Parts : -1)...};
}

/// Where `parts` last stand side by side in `shape`, or -1.
constexpr int start_of(const Dims& shape, const Dims& parts) {
  int first = shape.rank() - parts.rank();
  while (first >= 0 && shape.slice(first, first + parts.rank()) != parts) --first;
  return first < 0 || parts.rank() == 0 ? -1 : first;
}
constexpr const char* side_by_side(const Dims& shape, const Dims& parts) {
  const int first = start_of(shape, parts);
  if (first < 0) return "the tensor {} does not have {} side by side in this order: transpose it";
  return start_of(shape.slice(0, first + parts.rank() - 1), parts) < 0
             ? nullptr
             : "the tensor {} has {} twice: use flatten";
}

inline Value apply_join(const Value& x, int first, int last, const Dims& extents) {
  return ops::claim(ops::flatten(x, first, last), extents);
}

inline Value apply_unflatten(const Value& x, int axis, Dims sizes, const Dims& extents) {
  const Dims& shape = x.shape();
  // The axis alone decides a -1, which `reshape` could not work out for an empty tensor.
  for (int i = 0; i < sizes.rank(); ++i) {
    if (sizes[i] != -1) continue;
    core::check(!sizes.without(i).contains(-1), Errc::invalid_shape, "only one extent may be -1");
    core::check_shape(sizes.without(i));
    if (const Extent others = sizes.without(i).product(); others > 0)
      sizes[i] = shape[axis] / others;
  }
  core::check_shape(sizes);
  core::check(sizes.product() == shape[axis], Errc::invalid_shape,
              "the parts {} do not make up axis {} of {}", sizes, axis, x);
  return ops::claim(ops::reshape(x, rules::take(shape, sizes, axis)), extents);
}

template <Extent Whole, Extent... Parts>
using PartsFill = Verdict<"parts_fill_axis", unflattened, Dims{Whole}, Dims{Parts...}>;
}  // namespace onednnl::detail

export namespace onednnl {
/// The parts of an axis multiply to its size, and are those that its name was declared with.
template <Extent Whole, Extent... Parts>
concept parts_fill_axis = detail::Rule<detail::shown<detail::PartsFill<Whole, Parts...>>>::holds;

/// Splits an axis into several, with the extents `Parts`: `unflatten<width, head, 64>(x)`. One of
/// the `sizes` may be -1. They are needed only if more than one part is a name or `dyn`.
template <Extent Axis, Extent... Parts, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis> && rank_in_range<R - 1 + sizeof...(Parts), R> &&
           parts_fill_axis<detail::extent<Axis, R, E...>, Parts...>
auto unflatten(
    const Tensor<D, R, E...>& x,
    const std::type_identity_t<Shape<sizeof...(Parts)>>& sizes = detail::stated_parts<Parts...>(),
    Where where = Where::current()) {
  constexpr int axis = detail::position<Axis, R, E...>;
  constexpr core::Dims parts =
      detail::unflattened({detail::extent<Axis, R, E...>}, {Parts...}).shape;
  using Out = detail::Shaped<D, detail::rules::take(detail::extents<R, E...>, parts, axis)>;
  return detail::call<Out>("unflatten", where, detail::apply_unflatten, x, axis,
                           detail::dims_of(sizes), Out::static_extents);
}

/// A tensor type has these sizes and names as neighbouring axes, in this order, in one place.
template <class T, Extent... Parts>
concept axes_adjacent =
    detail::Rule<detail::shown<detail::Verdict<"axes_adjacent", detail::side_by_side,
                                               T::static_extents, core::Dims{Parts...}>>>::holds;

/// The inverse of `unflatten`: joins the axes that have the extents `Parts` into one of the extent
/// `Whole`. Unlike `flatten`, it checks which axes those are, and in what order.
template <Extent Whole, Extent... Parts, class D, int R, Extent... E>
  requires axes_adjacent<Tensor<D, R, E...>, Parts...> && parts_fill_axis<Whole, Parts...>
auto join_axes(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  constexpr core::Dims from = detail::extents<R, E...>;
  constexpr int first = detail::start_of(from, {Parts...}),
                last = first + int{sizeof...(Parts)} - 1;
  constexpr core::Dims joined = detail::rules::flatten(from, first, last);
  using Out = detail::Resized<D, joined, first, detail::rules::known(Whole, joined[first])>;
  return detail::call<Out>("join_axes", where, detail::apply_join, x, first, last,
                           Out::static_extents);
}
}  // namespace onednnl
