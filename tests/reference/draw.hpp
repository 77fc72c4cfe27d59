// Seeded random shapes and arrays.
#pragma once
#include <cstdint>
#include <initializer_list>

#include "reference/array.hpp"

namespace reference {
/// What kind of operands to draw.
struct Style {
  enum class Size {
    tiny,   ///< A few dozen elements, to be written to a file.
    small,  ///< Up to a vector or two on each axis.
    large,  ///< On either side of vector, tile and thread boundaries.
  };
  Size size = Size::small;
  bool coarse = false;   ///< Floats are eighths, so that ties occur and sums are exact.
  bool wide = false;     ///< Integers fill their type.
  bool empty = false;    ///< Some extents are 0.
  bool special = false;  ///< Some floats are NaN, infinite or extreme.
  bool full = false;     ///< Few operands broadcast, as in the patterns that oneDNN looks for.
};

class Draw {
 public:
  explicit Draw(std::uint64_t seed, Style style = {}) : style(style), state_(seed) {}

  std::uint64_t bits();
  /// Both ends are included.
  Extent between(Extent low, Extent high);
  bool chance(double probability);
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  template <class T>
  const T& pick(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  /// At least 1, and at most `most`.
  Extent positive(Extent most = 1 << 20);
  /// As `positive`, or in the empty style possibly 0.
  Extent extent(Extent most = 1 << 20);
  /// The most elements that an array of this style should have.
  Extent budget() const;
  Shape shape(Extent rank);
  /// A shape that broadcasts to the given one.
  Shape within(const Shape& shape);
  /// An axis, counted from either end.
  Extent axis(Extent rank) { return between(-rank, rank - 1); }
  /// The numbers below `count` in a random order.
  Index order(Extent count);
  /// At least one axis, and none twice.
  Index axes(Extent rank);

  /// The bounds are for floats. Some arrays repeat along an axis, as a broadcast one does.
  Array array(Type type, const Shape& shape, double low = -3, double high = 3);
  /// The array, or one time in three an absent one.
  Array maybe(const Array& array) { return chance(1.0 / 3) ? absent : array; }
  Array number(Type type, double low = -3, double high = 3);
  /// s32 or s64 indices below `limit`.
  Array indices(const Shape& shape, Extent limit);
  /// Replaces some floats by NaN and infinity, and if `extremes`, by very large and small values.
  void spoil(Array& array, bool extremes);
  /// Sets a box of floats, which takes in at least half of each axis, to one value.
  void fill_region(Array& array, double value);
  /// Makes a box or a few of the floats 10^8 times as large as the others.
  void spread(Array& array);
  /// Makes the floats small integers: a mask, pixels or weights.
  void make_integers(Array& array);
  /// One of the choices, which for f64 is moved to where no f32 lies.
  double setting(Type type, std::initializer_list<double> choices) {
    return pick(choices) * (type == Type::f64 ? 1.1 : 1);
  }

  Style style;

 private:
  Real element(Type type, double low, double high);
  /// The offsets of a box in an array.
  Index region(const Array& array);

  std::uint64_t state_;
};
}  // namespace reference
