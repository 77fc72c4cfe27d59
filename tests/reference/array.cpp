#include "reference/array.hpp"

#include <cfloat>
#include <sstream>

namespace reference {
namespace {
struct Format {
  const char* name;
  Real lowest, highest;
  int digits = 0, least_exponent = 0;
};

const Format& format_of(Type type) {
  static constexpr Format formats[type_count] = {
      {"f32", -FLT_MAX, FLT_MAX, 24, -126},
      {"bf16", -0x1.fep127, 0x1.fep127, 8, -126},
      {"f16", -65504, 65504, 11, -14},
      {"f64", -DBL_MAX, DBL_MAX, 53, -1022},
      {"s8", -128, 127},
      {"u8", 0, 255},
      {"s32", INT32_MIN, INT32_MAX},
      {"s64", static_cast<Real>(INT64_MIN), static_cast<Real>(INT64_MAX)},
      {"boolean", 0, 1}};
  return formats[static_cast<int>(type)];
}

/// The distance between neighbouring values of a floating type.
double spacing(Type type, double value) {
  const Format& format = format_of(type);
  return std::ldexp(2.0, std::max(std::ilogb(value), format.least_exponent) - format.digits);
}
}  // namespace

const char* name_of(Type type) { return format_of(type).name; }
Real lowest(Type type) { return format_of(type).lowest; }
Real highest(Type type) { return format_of(type).highest; }

Real nearest(Type type, Real value) {
  if (!std::isfinite(value)) return value;
  if (std::abs(value) <= FLT_MAX && type == Type::f32) return static_cast<float>(value);
  const double step = spacing(type, static_cast<double>(value));
  const Real rounded = std::rint(value / step) * step;
  return std::abs(rounded) > highest(type) ? rounded * infinity : rounded;
}

Real wrapped(Type type, std::uint64_t bits) {
  switch (type) {  // clang-format off
    case Type::s8: return static_cast<std::int8_t>(bits);
    case Type::u8: return static_cast<std::uint8_t>(bits);
    case Type::s32: return static_cast<std::int32_t>(bits);
    case Type::s64: return static_cast<std::int64_t>(bits);
    default: return bits & 1U;
  }  // clang-format on
}

Number stored(Type type, Number number) {
  if (!is_floating(type) || !std::isfinite(number.value)) return number;
  if (number.error == 0 || number.size() > highest(type)) {
    const Real rounded = nearest(type, number.value);
    if (rounded == number.value && number.error == 0) return number;
    // An overflow is expected, but not certain enough to go on with: a fusion may not round here.
    if (std::isinf(rounded)) return {rounded, std::isinf(number.error) ? infinity : 1};
  }
  const auto reach =
      static_cast<double>(std::min<Real>(number.size() + number.error, highest(type)));
  number.error += spacing(type, reach) / 2 + (type == Type::f64 ? DBL_MIN : FLT_MIN);
  return number;
}

Extent size_of(const Shape& shape) {
  Extent size = 1;
  for (const Extent extent : shape) size *= extent;
  return size;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape out = a;
  for (std::size_t i = 0; i < b.size(); ++i)
    if (b[i] != 1) out[a.size() - b.size() + i] = b[i];
  return out;
}

Shape with(Shape shape, Extent axis, Extent value) {
  shape[axis < 0 ? axis + std::ssize(shape) : axis] = value;
  return shape;
}

Shape part(const Shape& shape, Extent first, Extent last) {
  return last > first ? Shape(shape.begin() + first, shape.begin() + last) : Shape{};
}

Shape operator+(Shape head, const Shape& tail) {
  for (const Extent extent : tail) head.push_back(extent);
  return head;
}

void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit) {
  Index index(shape.size());
  for (Extent left = size_of(shape); left > 0; --left) {
    visit(index);
    for (std::size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];)
      index[axis] = 0;
  }
}

Extent Array::offset(const Index& index) const {
  Extent at = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1) at = at * shape[axis] + index[index.size() - shape.size() + axis];
  return at;
}

Array copied(Type type, const Shape& shape, const Element& element) {
  Array out{type, shape};
  out.values.reserve(size_of(shape));
  for_each_index(shape, [&](const Index& index) { out.values.push_back(element(index)); });
  return out;
}

Array computed(Type type, const Shape& shape, const Element& element) {
  return copied(type, shape, [&](const Index& index) { return stored(type, element(index)); });
}

bool is_finite(const Array& array) {
  return std::ranges::all_of(array.values, [](Number n) { return std::isfinite(n.value); });
}

bool is_sharp(const Array& array, double share, double limit) {
  double largest = 0, worst = 0;
  for (const Number& number : array.values) {
    if (!std::isfinite(number.value) && number.error != 0) return false;
    if (std::isfinite(number.value)) largest = std::max(largest, number.size());
    worst = std::max(worst, number.error);
  }
  if (!is_floating(array.type)) return worst == 0;
  return largest + worst < std::min<Real>(limit, highest(array.type)) && worst <= share * largest;
}

std::string difference(const Array& actual, const Array& expected) {
  if (actual.type != expected.type || actual.shape != expected.shape)
    return "the result is " + describe(actual) + " and should be " + describe(expected);
  for (std::size_t i = 0; i < actual.values.size(); ++i) {
    const Real got = actual.values[i].value;
    const Real value = expected.values[i].value;
    const double error = expected.values[i].error;
    if (got == value || (std::isnan(got) && std::isnan(value)) || std::abs(got - value) <= error ||
        std::isinf(error))
      continue;
    std::ostringstream text;
    text.precision(actual.type < Type::f64 ? 9 : 19);
    text << "element " << i << " of " << describe(actual) << " is " << got << " and should be "
         << value << " within " << error;
    return text.str();
  }
  return {};
}

std::string describe(const Array& array) {
  std::string extents;
  for (const Extent extent : array.shape)
    extents += (extents.empty() ? "" : ",") + std::to_string(extent);
  return name_of(array.type) + ("[" + extents + "]");
}
}  // namespace reference
