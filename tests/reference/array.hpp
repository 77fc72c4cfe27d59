// The reference's tensor. Nothing in this folder uses the library.
#pragma once
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "reference/number.hpp"

namespace reference {
enum class Type { f32, bf16, f16, f64, s8, u8, s32, s64, boolean };
inline constexpr int type_count = 9;

const char* name_of(Type type);
constexpr bool is_floating(Type type) { return type <= Type::f64; }
Real lowest(Type type);
Real highest(Type type);

/// The nearest value of a floating type, with ties going to the even one.
Real nearest(Type type, Real value);
/// The low bits of an integer as a value of an integer type.
Real wrapped(Type type, std::uint64_t bits);
/// The two's complement bits of an integer value.
inline std::uint64_t bits_of(Number number) { return static_cast<std::uint64_t>(number.integer()); }
/// A computed number as an element: its bound allows for the rounding to `type`.
Number stored(Type type, Number number);

using Shape = std::vector<Extent>;
using Index = std::vector<Extent>;

Extent size_of(const Shape& shape);
Shape broadcast(const Shape& a, const Shape& b);
/// A copy with one entry replaced. A negative axis counts from the end.
Shape with(Shape shape, Extent axis, Extent value);
/// The entries from `first` up to `last`.
Shape part(const Shape& shape, Extent first, Extent last);
Shape operator+(Shape head, const Shape& tail);
/// Visits the indices in row-major order.
void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit);

struct Array {
  /// How an op is given it: a `number` has rank 0, and is passed as a plain C++ number.
  enum class Form { tensor, number, absent };

  Type type = Type::f32;
  Shape shape = {};
  std::vector<Number> values = {};  ///< Row-major.
  Form form = Form::tensor;
  int id = -1;  ///< Its place in a program, once it has one.

  Extent rank() const { return std::ssize(shape); }
  /// A negative axis counts from the end.
  Extent extent(Extent axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  bool present() const { return form != Form::absent; }
  /// Broadcasts: the index may be longer, and anything on an axis of extent 1.
  Extent offset(const Index& index) const;
  const Number& operator[](const Index& index) const { return values[offset(index)]; }
};

inline const Array absent{.form = Array::Form::absent};

using Element = std::function<Number(const Index&)>;
/// An array of elements that are copied from somewhere.
Array copied(Type type, const Shape& shape, const Element& element);
/// An array of elements that are computed, and so rounded.
Array computed(Type type, const Shape& shape, const Element& element);

bool is_finite(const Array& array);
/// Whether its finite values are below `limit`, with no bound above `share` of the largest.
/// Integers, NaN and infinity must be certain.
bool is_sharp(const Array& array, double share, double limit = 1e4);
/// Nothing if `actual` is within the bounds of `expected`, and else the first difference.
std::string difference(const Array& actual, const Array& expected);

/// "f32[2,3]".
std::string describe(const Array& array);
}  // namespace reference
