// Named axes: how they are made and chosen, and where ops expect them.
module;
#include <string_view>
#include <type_traits>
export module onednnl:axes;
import onednnl.core;
import :concepts;
import :verdict;

namespace onednnl::detail {
/// Never defined. That it is no constant function is the compiler's message.
void a_name_has_at_most_13_lower_case_or_9_mixed_characters();

/// The position of an axis that is given by its name, or by a position that may be negative.
constexpr int position_in(const Dims& shape, Extent axis) {
  if (!core::is_name(axis)) return rules::axis(axis, shape.rank());
  int position = 0;
  while (position < shape.rank() - 1 && shape[position] != axis) ++position;
  return position;
}

template <Extent Axis, int Rank, Extent... E>
inline constexpr int position = position_in(extents<Rank, E...>, Axis);
template <class T, Extent... Axes>
inline constexpr Dims positions = {position_in(T::static_extents, Axes)...};
// In a constraint, clang-format cannot parse a subscript on `extents`.
template <Extent Axis, int Rank, Extent... E>
inline constexpr Extent extent = extents<Rank, E...>[position<Axis, Rank, E...>];

/// The type with one extent replaced.
template <class D, Dims S, Extent Axis, Extent To = dyn>
using Resized = Shaped<D, S.with(position_in(S, Axis), To)>;

/// An overload passes such operands and then asserts its rule by `must_hold`.
template <class... T>
inline constexpr bool any_named = (core::has_names(extents_of<T>) || ...);

/// The position of the axis whose name starts with "batch", or -1.
constexpr int batch_position(const Dims& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (core::is_name(shape[axis]) &&
        std::string_view{core::names::decode(shape[axis]).text}.starts_with("batch"))
      return axis;
  return -1;
}

constexpr const char* names_once(const Dims& shape, const Dims& axes) {
  for (const Extent axis : axes) {
    if (!core::is_name(axis)) continue;
    if (!shape.contains(axis)) return "no axis has the chosen name, which `as` can claim";
    if (shape.without(position_in(shape, axis)).contains(axis))
      return "two axes have the chosen name, so choose by position";
  }
  return nullptr;
}

/// `wanted` has one extent that is not `dyn`. A name agrees with any size, but not while the tensor
/// has just what is wanted on another axis.
constexpr const char* in_place(const Dims& shape, const Dims& wanted) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Extent has = shape[axis], needs = wanted[axis];
    if (has == needs || has == dyn || needs == dyn) continue;
    if (core::is_name(has) && core::is_name(needs)) return "two different names meet";
    if ((core::is_name(has) || core::is_name(needs)) && needs != 1 && shape.contains(needs))
      return "what is wanted is on another axis";
  }
  return nullptr;
}

/// `wanted` has the batch where it may be.
constexpr const char* batch_in_place(const Dims& shape, const Dims& wanted) {
  const int axis = batch_position(shape);
  return axis < 0 || wanted[axis] != dyn ? nullptr : "the batch is on another axis than is wanted";
}

constexpr Dims with_batch(const Dims& shape, int first, int last) {
  Dims wanted = Dims::filled(shape.rank(), dyn);
  const int axis = batch_position(shape);
  for (int i = first; i <= last && axis >= 0; ++i) wanted[i] = shape[axis];
  return wanted;
}

/// What a layer's `init` takes for a size that its type states.
template <Extent Size>
constexpr Extent stated() {
  static_assert(!core::is_name(Size),
                "size_stated: this axis has a name and no size, so pass its size");
  return Size;
}

template <class T, Extent... Axes>
using NamesOnce = Verdict<"has_axes", names_once, T::static_extents, Dims{Axes...}>;
template <class T, int Axis, Extent Wanted>
using NameFits = Verdict<"axis_name_fits", in_place, T::static_extents,
                         Dims::filled(T::rank, dyn).with(Axis, Wanted)>;
template <class T, int First, int Last = First>
using BatchAt = Verdict<"batch_axis_at", batch_in_place, T::static_extents,
                        with_batch(T::static_extents, First, Last)>;
}  // namespace onednnl::detail

export namespace onednnl {
/// An extent that has a name, and a size that is known only at run time. It agrees with itself,
/// with `dyn` and with a number. A name has up to 13 lower-case letters and underscores, or up to 9
/// characters if some are capitals or digits.
consteval Extent named(std::string_view name) {
  const Extent extent = core::names::encode(name);
  if (extent == dyn) detail::a_name_has_at_most_13_lower_case_or_9_mixed_characters();
  return extent;
}

/// Each of `Axes` is a position in the tensor type, or the name of exactly one of its axes. No axis
/// is chosen twice.
template <class T, Extent... Axes>
concept has_axes =
    axis_in_range<T::rank, Axes...> && detail::Checked<detail::NamesOnce<T, Axes...>>::holds &&
    axes_distinct<T::rank, detail::position_in(T::static_extents, Axes)...>;
/// An axis has no other name than `Wanted`. Where a name meets a size, `Wanted` is on no other
/// axis.
template <class T, int Axis, Extent Wanted>
concept axis_name_fits = detail::Checked<detail::NameFits<T, Axis, Wanted>>::holds;
/// An axis whose name starts with "batch" is one of those from `First` to `Last`.
template <class T, int First, int Last = First>
concept batch_axis_at = detail::Checked<detail::BatchAt<T, First, Last>>::holds;
}  // namespace onednnl
