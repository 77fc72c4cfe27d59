// Shapes of a known rank.
module;
#include <concepts>
#include <cstddef>
#include <format>
#include <limits>
#include <utility>
export module onednnl:shape;
import onednnl.core;
import :error;

namespace onednnl::detail {
/// An integer of any type in a braced list, whose length then gives a rank.
struct AnyExtent {
  Extent value;

  // An unsigned number that is too large stays too large: it must not become the -1 of `reshape`.
  template <std::integral I>
  constexpr AnyExtent(I number)
      : value(number > I{0} && static_cast<Extent>(number) < 0 ? std::numeric_limits<Extent>::max()
                                                               : static_cast<Extent>(number)) {}
};

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wgcc-compat"
#else
/// Never defined: the optimiser removes each call of it that is right.
[[gnu::error("axis_in_range: the shape has no such axis; for a name use extent_of<name>(x)")]]
void no_such_axis();
#endif

/// A subscript of a shape. C++ cannot constrain an argument's value, but clang can check a constant
/// one, and so can g++ where it optimises.
template <int Rank>
struct Subscript {
  [[gnu::always_inline]] constexpr Subscript(Extent given, Where at = Where::current())
#ifdef __clang__
      __attribute__((diagnose_if(
          given < -Rank || given >= Rank,
          "axis_in_range: the shape has no such axis; for a name use extent_of<name>(x)", "error")))
#endif
      : axis(given), is_valid(given >= -Rank && given < Rank) {
#ifndef __clang__
    if (__builtin_constant_p(given) && (given < -Rank || given >= Rank)) no_such_axis();
#endif
    if (!is_valid) core::note_missing_axis(given, Rank, at);
  }

  Extent axis;
  bool is_valid;
};
#ifdef __clang__
#pragma clang diagnostic pop
#endif

template <std::size_t N>
constexpr core::Dims dims_of(const AnyExtent (&extents)[N]) {
  core::Dims dims;
  for (const AnyExtent& extent : extents) dims.push_back(extent.value);
  return dims;
}
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::dyn;
using onednnl::Extent;
using onednnl::max_rank;

/// Exactly `Rank` extents, given as integers of any type. It works in structured bindings.
template <int Rank>
class Shape {
 public:
  template <std::integral... I>
    requires(sizeof...(I) == Rank)
  constexpr Shape(I... extents) : dims_{detail::AnyExtent{extents}.value...} {}
  constexpr explicit Shape(const core::Dims& dims) : dims_(dims) {}

  /// A negative axis counts from the end. A constant axis that is out of range does not compile,
  /// under clang or an optimising g++. Any other makes this thread's next op fail with
  /// `out_of_range`.
  constexpr Extent operator[](detail::Subscript<Rank> axis) const {
    return axis.is_valid ? dims_[axis.axis] : 1;
  }
  /// The extent of a checked axis.
  template <std::size_t Axis>
    requires(Axis < Rank)
  constexpr Extent get() const {
    return dims_[Axis];
  }
  constexpr const Extent* begin() const { return dims_.begin(); }
  constexpr const Extent* end() const { return dims_.end(); }
  constexpr bool operator==(const Shape&) const = default;

 private:
  core::Dims dims_;
};

template <std::integral... I>
Shape(I...) -> Shape<sizeof...(I)>;
}  // namespace onednnl

namespace onednnl::detail {
template <int Rank>
constexpr core::Dims dims_of(const Shape<Rank>& shape) {
  core::Dims dims;
  for (const Extent extent : shape) dims.push_back(extent);
  return dims;
}
}  // namespace onednnl::detail

template <int Rank>
struct std::tuple_size<onednnl::Shape<Rank>> : std::integral_constant<std::size_t, Rank> {};

template <std::size_t Axis, int Rank>
struct std::tuple_element<Axis, onednnl::Shape<Rank>> {
  using type = onednnl::Extent;
};

template <int Rank>
struct std::formatter<onednnl::Shape<Rank>> : onednnl::detail::PlainFormatter {
  auto format(const onednnl::Shape<Rank>& shape, auto& context) const {
    return write(onednnl::core::describe(onednnl::detail::dims_of(shape)), context);
  }
};
