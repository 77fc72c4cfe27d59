// A number with a bound on how far a correct f32 computation may be from it. Every operation passes
// the bound on and adds its own rounding, so a test's tolerance follows from the arithmetic itself.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace reference {
using Extent = std::int64_t;
/// Wider than `double` so that it holds every s64.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// The relative error of one rounding to f32.
inline constexpr double unit = 0x1p-24;

struct Number {
  Real value = 0;
  double error = 0;

  constexpr Number(Real value = 0, double error = 0) : value(value), error(error) {}
  double real() const { return static_cast<double>(value); }
  double size() const { return std::abs(real()); }
  Extent integer() const { return static_cast<Extent>(value); }
};

/// The result of an operation that inherits an error and rounds so many times.
inline Number inexact(double value, double inherited, double roundings = 1) {
  if (!std::isfinite(value)) return {value};
  return {value,
          (std::isnan(inherited) ? infinity : inherited) + roundings * unit * std::abs(value)};
}

inline Number operator-(Number a) { return {-a.value, a.error}; }
inline Number operator+(Number a, Number b) {
  return inexact(a.real() + b.real(), a.error + b.error);
}
inline Number operator-(Number a, Number b) { return a + -b; }
inline Number operator*(Number a, Number b) {
  return inexact(a.real() * b.real(), a.size() * b.error + b.size() * a.error + a.error * b.error);
}
/// Rounds twice, because a kernel may multiply by the reciprocal.
inline Number operator/(Number a, Number b) {
  const double quotient = a.real() / b.real();
  return inexact(quotient,
                 (a.error + std::abs(quotient) * b.error) / std::max(b.size() - b.error, 0.0), 2);
}

/// `f` of a number, by a kernel whose relative error is so many roundings.
template <class F>
Number through(const F& f, Number x, double roundings) {
  const double y = f(x.real());
  double spread = 0;
  if (x.error > 0) {
    for (const double share : {-1.0, -0.3, 0.3, 1.0}) {
      const double moved = std::abs(f(x.real() + share * x.error) - y);
      spread = std::isnan(moved) ? infinity : std::max(spread, moved);
    }
  }
  return inexact(y, spread, roundings);
}

/// The error of a polynomial approximation, in roundings: about one part in a million.
inline constexpr double approximated = 16;

inline Number exp(Number x) {
  Number y = through([](double v) { return std::exp(v); }, x, approximated);
  y.error += std::numeric_limits<float>::min();
  return y;
}
inline Number log(Number x) {
  return through([](double v) { return std::log(v); }, x, approximated);
}
inline Number tanh(Number x) {
  return through([](double v) { return std::tanh(v); }, x, approximated);
}
inline Number sigmoid(Number x) {
  return through([](double v) { return 1 / (1 + std::exp(-v)); }, x, approximated);
}
/// Of a sum of squares, which no rounding makes negative.
inline Number root(Number x) {
  return through([](double v) { return v < 0 ? 0 : std::sqrt(v); }, x, 2);
}

/// Whether rounding could change the order of the two.
inline bool too_close(Number a, Number b) {
  return a.error + b.error > 0 && std::abs(a.value - b.value) <= a.error + b.error;
}

/// The larger, or NaN if either is.
inline Number larger(Number a, Number b) {
  const Number& top = std::isnan(a.value) || a.value > b.value ? a : b;
  return {top.value, too_close(a, b) ? std::max(a.error, b.error) : top.error};
}
inline Number smaller(Number a, Number b) { return -larger(-a, -b); }

/// A sum that a kernel may take in any order.
class Sum {
 public:
  void add(Number term) { add(term.real(), term.error); }
  void add_product(const Number& a, const Number& b) {
    add(a.real() * b.real(), a.size() * b.error + b.size() * a.error + a.error * b.error);
  }

  /// At worst n terms round n times. Roundings fall both ways, so a long sum gets a few times the
  /// root of that, and one of short fractions has nothing to round.
  Number total() const {
    const bool exact = short_fractions_ && inherited_ == 0 && magnitude_ < 0x1p18;
    const double roundings = exact ? 4 : std::min(count_ + 3, 8 + 4 * std::sqrt(count_));
    return inexact(total_, inherited_ + roundings * unit * magnitude_, 0);
  }

 private:
  void add(double term, double error) {
    total_ += term;
    magnitude_ += std::abs(term);
    inherited_ += error;
    count_ += 1;
    short_fractions_ = short_fractions_ && term * 64 == std::trunc(term * 64);
  }

  double total_ = 0, magnitude_ = 0, inherited_ = 0, count_ = 0;
  bool short_fractions_ = true;
};
}  // namespace reference
