// Named axes: how they are made and chosen, and where ops expect them.
module;
#include <concepts>
#include <string_view>
export module onednnl:axes;
import onednnl.core;
import :concepts;
import :verdict;

namespace onednnl::detail {
// Never defined. That one is no constant function is the compiler's message, at the caller's line.
void a_name_has_at_most_13_lower_case_or_9_mixed_characters();
void a_name_with_parts_has_at_most_8_lower_case_letters();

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

constexpr Extent without_name(Extent extent) { return core::is_name(extent) ? dyn : extent; }
constexpr Dims without_names(Dims shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = without_name(shape[axis]);
  return shape;
}
/// An operand with its sizes alone. An overloaded function constrains only those, and checks the
/// names in a way that lists no other overload.
template <class T>
struct Unnamed {
  static constexpr Dims static_extents = without_names(extents_of<T>);
};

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
    if (!shape.contains(axis))
      return "the tensor {} does not have all of {}; if an op has dropped a name, `as` claims it "
             "again";
    if (shape.without(position_in(shape, axis)).contains(axis))
      return "the tensor {} has a name of {} twice: choose by position";
  }
  return nullptr;
}

/// `wanted` has one extent that is not `dyn`. A name agrees with any size, but not while the tensor
/// has just what is wanted on another axis.
constexpr const char* in_place(const Dims& shape, const Dims& wanted) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Extent has = shape[axis], needs = wanted[axis];
    if (has == needs || has == dyn || needs == dyn) continue;
    if ((core::is_name(has) || core::is_name(needs)) && needs != 1 && shape.contains(needs))
      return "the tensor is {}, where {} is wanted: transpose it";
    if (core::is_name(has) && core::is_name(needs)) return "the tensor is {}, where {} is wanted";
  }
  return nullptr;
}

/// `wanted` has the batch where it may be.
constexpr const char* batch_in_place(const Dims& shape, const Dims& wanted) {
  const int axis = batch_position(shape);
  if (axis < 0 || wanted[axis] != dyn) return nullptr;
  return core::has_names(wanted)
             ? "the tensor is {}, where the batch belongs as in {}: transpose it"
             : "the tensor {} is too low in rank to have a batch: use rename_axis";
}

constexpr Dims with_batch(const Dims& shape, int first, int last) {
  Dims wanted = Dims::filled(shape.rank(), dyn);
  const int axis = batch_position(shape);
  for (int i = first; i <= last && axis >= 0; ++i) wanted[i] = shape[axis];
  return wanted;
}

/// A default argument that the template arguments state. Its constraint is the compiler's message.
template <bool IsStated>
concept pass_the_sizes_that_the_type_does_not_state = IsStated;
template <Extent Size, bool IsStated = !core::is_name(Size)>
  requires pass_the_sizes_that_the_type_does_not_state<IsStated>
constexpr Extent stated() {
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
/// A name for an axis that is the product of these sizes and names, in this order, such as
/// `named("qkv", 3, head, depth)`. It is split into no other parts, and joined from no others. It
/// has up to 8 lower-case letters and underscores.
consteval Extent named(std::string_view name, Extent first, std::integral auto... others) {
  const Extent extent = core::names::encode(name, core::Dims{first, others...});
  if (extent == dyn) detail::a_name_with_parts_has_at_most_8_lower_case_letters();
  return extent;
}

/// Each of `Axes` is a position in the tensor type, or the name of exactly one of its axes. No axis
/// is chosen twice.
template <class T, Extent... Axes>
concept has_axes = axis_in_range<T::rank, Axes...> &&
                   detail::Rule<detail::shown<detail::NamesOnce<T, Axes...>>>::holds &&
                   axes_distinct<T::rank, detail::position_in(T::static_extents, Axes)...>;
/// An axis has no other name than `Wanted`. Where a name meets a size, `Wanted` is on no other
/// axis.
template <class T, int Axis, Extent Wanted>
concept axis_name_fits = detail::Rule<detail::shown<detail::NameFits<T, Axis, Wanted>>>::holds;
/// An axis whose name starts with "batch" is one of those from `First` to `Last`.
template <class T, int First, int Last = First>
concept batch_axis_at = detail::Rule<detail::shown<detail::BatchAt<T, First, Last>>>::holds;
}  // namespace onednnl
