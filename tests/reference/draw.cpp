#include "reference/draw.hpp"

#include <numeric>

namespace reference {
using Size = Style::Size;

// SplitMix64. The standard distributions differ between libraries.
std::uint64_t Draw::bits() {
  std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

Extent Draw::between(Extent low, Extent high) {
  return low + static_cast<Extent>(bits() % static_cast<std::uint64_t>(high - low + 1));
}

bool Draw::chance(double probability) {
  return static_cast<double>(bits() >> 11) * 0x1p-53 < probability;
}

Extent Draw::positive(Extent most) {
  Extent extent = between(1, style.size == Size::tiny ? 4 : 7);
  if (style.size == Size::small && chance(0.25)) extent = pick({8, 9, 16, 16, 17, 32});
  if (style.size == Size::large && chance(0.75))
    extent = pick({16, 24, 32, 48, 64, 64, 128, 256, 1024, 4096, 65536}) + between(-1, 1);
  return extent <= most ? extent : between((most + 1) / 2, std::max<Extent>(most, 1));
}

Extent Draw::extent(Extent most) {
  return style.empty && chance(0.3) ? 0 : positive(std::max<Extent>(most, 1));
}

Extent Draw::budget() const {
  return style.size == Size::tiny ? 24 : style.size == Size::small ? 1200 : 70000;
}

Shape Draw::shape(Extent rank) {
  Shape shape(rank);
  Extent room = budget();
  for (const Extent axis : order(rank)) {
    shape[axis] = extent(rank > 5 ? std::min<Extent>(room, 3) : room);
    room /= std::max<Extent>(shape[axis], 1);
  }
  return shape;
}

Shape Draw::within(const Shape& shape) {
  if (chance(style.full ? 0.9 : 0.3)) return shape;
  const Extent rank = std::ssize(shape);
  Shape out = part(shape, chance(0.5) ? 0 : between(0, rank), rank);
  for (Extent& extent : out)
    if (chance(0.45)) extent = 1;
  return out;
}

Index Draw::order(Extent count) {
  Index out(count);
  std::iota(out.begin(), out.end(), 0);
  for (Extent i = 1; i < count; ++i) std::swap(out[i], out[between(0, i)]);
  return out;
}

Index Draw::axes(Extent rank) {
  Index out = order(rank);
  out.resize(chance(0.5) ? 1 : between(1, rank));
  for (Extent& axis : out)
    if (chance(0.3)) axis -= rank;
  return out;
}

Real Draw::element(Type type, double low, double high) {
  if (type == Type::boolean) return chance(0.6);
  if (!is_floating(type)) {
    if (!style.wide) return type == Type::u8 ? between(0, 9) : between(-6, 6);
    return chance(0.1) ? pick({lowest(type), highest(type)}) : wrapped(type, bits());
  }
  const double steps = style.coarse ? 8 : type == Type::f64 ? 0x1p50 : 0x1p26;
  const Extent step =
      between(std::llround(std::ceil(low * steps)), std::llround(std::ceil(high * steps)));
  return nearest(type, static_cast<double>(step) / steps);
}

Array Draw::array(Type type, const Shape& shape, double low, double high) {
  const Shape distinct =
      !shape.empty() && chance(0.06) ? with(shape, axis(std::ssize(shape)), 1) : shape;
  Array drawn = copied(type, distinct, [&](const Index&) { return element(type, low, high); });
  if (distinct == shape) return drawn;
  return copied(type, shape, [&](const Index& index) { return drawn[index]; });
}

Array Draw::number(Type type, double low, double high) {
  Array out = array(type, {}, low, high);
  out.form = Array::Form::number;
  return out;
}

Array Draw::indices(const Shape& shape, Extent limit) {
  return copied(pick({Type::s32, Type::s64}), shape,
                [&](const Index&) { return static_cast<Real>(between(0, limit - 1)); });
}

void Draw::spoil(Array& array, bool extremes) {
  if (!is_floating(array.type)) return;
  // When they are rare, each is seen by itself in a reduction.
  const double rate =
      extremes ? 0.6 : pick({0.4, 0.1, 1.5 / static_cast<double>(array.values.size() + 1)});
  const double only = chance(0.5) ? pick({not_a_number, infinity, -infinity}) : 0;
  for (Number& number : array.values) {
    if (!chance(rate)) continue;
    double value = only != 0 && !extremes ? only : pick({not_a_number, infinity, -infinity});
    if (extremes && chance(0.7))
      value = pick({0.0, 1.0, 0x1p-12, 0x1p-100, 12.0, 30.0, 88.0, 100.0, 1e4, 0x1p31, 0x1p100}) *
              pick({-1, 1});
    number = nearest(array.type, value);
  }
}

Index Draw::region(const Array& array) {
  Index offsets{0};
  for (const Extent extent : array.shape) {
    const Extent length = chance(0.5) ? extent : between((extent + 1) / 2, extent),
                 start = between(0, extent - length);
    Index longer;
    for (const Extent offset : offsets)
      for (Extent at = start; at < start + length; ++at) longer.push_back(offset * extent + at);
    offsets = longer;
  }
  return offsets;
}

void Draw::fill_region(Array& array, double value) {
  for (const Extent at : region(array)) array.values[at] = value;
}

void Draw::spread(Array& array) {
  if (array.values.empty()) return;
  std::vector<bool> large(array.values.size());
  if (chance(0.5)) {
    large.assign(large.size(), true);
    for (const Extent at : region(array)) large[at] = false;
  }
  for (Extent count = between(1, 2); count > 0; --count)
    large[between(0, std::ssize(large) - 1)] = true;
  for (std::size_t i = 0; i < large.size(); ++i) {
    const Real scaled = array.values[i].value * (large[i] ? 0x1p14 : 0x1p-13);
    array.values[i] =
        nearest(array.type, std::clamp(scaled, lowest(array.type), highest(array.type)));
  }
}

void Draw::make_integers(Array& array) {
  const auto [low, high] = pick<std::pair<int, int>>({{1, 1}, {0, 1}, {0, 9}, {0, 255}, {-3, 3}});
  // What was drawn positive may have to be.
  const bool signs = std::ranges::any_of(array.values, [](Number x) { return x.value < 0; });
  for (Number& number : array.values) number = Real(between(signs ? low : std::max(low, 0), high));
}
}  // namespace reference
