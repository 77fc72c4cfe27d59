// A number with a bound on how far a correct computation may be from it. Every operation passes
// the bound on and adds its own rounding, so a test's tolerance follows from the arithmetic itself.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

namespace reference {
using Extent = std::int64_t;
/// Wider than `double` so that it holds every s64.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// While one lives, it says whether kernels compute in f64. Else they compute in f32.
class WorkingType {
 public:
  explicit WorkingType(bool f64) : outer_(std::exchange(f64_, f64)) {}
  ~WorkingType() { f64_ = outer_; }
  WorkingType(const WorkingType&) = delete;
  WorkingType& operator=(const WorkingType&) = delete;

  static bool is_f64() { return f64_; }

 private:
  static inline thread_local bool f64_ = false;
  bool outer_;
};

/// The relative error of one rounding. In f64 that is the kernel's and the reference's own.
inline double unit() { return WorkingType::is_f64() ? 0x1p-52 : 0x1p-24; }
/// Kernels may flush what is below this.
inline double smallest_normal() { return WorkingType::is_f64() ? 0x1p-1022 : 0x1p-126; }

struct Number {
  Real value = 0;
  /// Infinite if rounding decides whether the number is finite, infinite or NaN.
  double error = 0;
  /// Of an exact sum: its error once a batch norm is folded into its terms.
  double error_if_scaled = 0;

  constexpr Number(Real value = 0, double error = 0) : value(value), error(error) {}
  double real() const { return static_cast<double>(value); }
  double size() const { return std::abs(real()); }
  Extent integer() const { return static_cast<Extent>(value); }
};

/// Whether rounding could change the order of the two.
inline bool too_close(Number a, Number b) {
  return a.error + b.error > 0 && std::abs(a.value - b.value) <= a.error + b.error;
}

/// The result of an operation that inherits an error and rounds so many times.
inline Number inexact(double value, double inherited, double roundings = 1) {
  if (!std::isfinite(inherited)) return {value, infinity};
  return {value, std::isfinite(value) ? inherited + roundings * unit() * std::abs(value) : 0};
}

/// What a product inherits. Infinity times a number of unknown sign can be anything.
inline double error_of_product(const Number& a, const Number& b) {
  if (std::isfinite(a.real() * b.real()))
    return a.size() * b.error + b.size() * a.error + a.error * b.error;
  const bool open =
      (std::isinf(a.value) && too_close(b, 0)) || (std::isinf(b.value) && too_close(a, 0));
  return open ? infinity : a.error + b.error;
}

inline Number operator-(Number a) { return {-a.value, a.error}; }
inline Number operator+(Number a, Number b) {
  return inexact(a.real() + b.real(), a.error + b.error);
}
inline Number operator-(Number a, Number b) { return a + -b; }
inline Number operator*(Number a, Number b) {
  return inexact(a.real() * b.real(), error_of_product(a, b));
}
/// Rounds twice, because a kernel may multiply by the reciprocal.
inline Number operator/(Number a, Number b) {
  if (b.value == 1 && b.error == 0) return a;
  const double quotient = a.real() / b.real();
  if (!std::isnan(a.value) && (too_close(b, 0) || (b.value == 0 && too_close(a, 0))))
    return {quotient, infinity};
  if (!std::isfinite(quotient)) return inexact(quotient, a.error + b.error);
  return inexact(quotient, (a.error + std::abs(quotient) * b.error) / (b.size() - b.error), 2);
}

/// `f` of a number, by a kernel whose relative error is so many roundings.
template <class F>
Number through(const F& f, Number x, double roundings) {
  const double y = f(x.real());
  if (std::isinf(x.error)) return {y, infinity};
  double spread = 0;
  if (x.error > 0) {
    for (const double share : {-1.0, -0.3, 0.3, 1.0}) {
      const double other = f(x.real() + share * x.error), moved = std::abs(other - y);
      if (other == y || (std::isnan(other) && std::isnan(y))) continue;
      spread = std::isnan(moved) ? infinity : std::max(spread, moved);
    }
  }
  return inexact(y, spread, roundings);
}

/// The error of a polynomial approximation, in roundings: in f32, one part in a million.
inline constexpr double approximated = 16;

inline Number exp(Number x) {
  Number y = through([](double v) { return std::exp(v); }, x, approximated);
  if (std::isfinite(x.value) && std::isfinite(y.value)) y.error += smallest_normal();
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

/// The larger, or NaN if either is.
inline Number larger(Number a, Number b) {
  const Number& top = std::isnan(a.value) || a.value > b.value ? a : b;
  return {top.value, too_close(a, b) ? std::max(a.error, b.error) : top.error};
}
inline Number smaller(Number a, Number b) { return -larger(-a, -b); }

/// The orders in which a kernel may add. All but the last are PyTorch's.
enum class Order {
  wide,      ///< In doubles, as `cumsum` does.
  cascade,   ///< Short runs, then runs of their sums, and so on, as `sum` does.
  blocked,   ///< Blocks of some hundred terms, one after the other, as BLAS does.
  winograd,  ///< Through transforms, which round a few times as much, short fractions too.
};

class Sum {
 public:
  void add(Number term) { add(term.real(), term.error, 1); }
  void add_product(const Number& a, const Number& b) {
    add(a.real() * b.real(), error_of_product(a, b), 2);
  }

  /// Counts each of the terms so far this many times.
  Sum& repeat(Extent times) {
    for (double* part : {&total_, &magnitude_, &inherited_, &count_, &operations_})
      *part *= static_cast<double>(times);
    return *this;
  }

  /// One term among zeros has nothing to round, and nor has a sum of short fractions.
  Number total(Order order = Order::cascade) const {
    if (!std::isfinite(total_)) return inexact(total_, inherited_);
    const double error = inherited_ + roundings(order) * unit() * (magnitude_ + inherited_);
    const bool fits = short_fractions_ && magnitude_ < 0x1p18 && order != Order::winograd;
    if (inherited_ != 0 || (operations_ > 1 && !fits)) return inexact(total_, error, 0);
    Number exact{total_};
    exact.error_if_scaled = error;
    return exact;
  }

 private:
  void add(double term, double error, double operations) {
    total_ += term;
    magnitude_ += std::abs(term);
    inherited_ += error;
    count_ += 1;
    operations_ += term != 0 ? operations : 0;
    short_fractions_ = short_fractions_ && term * 64 == std::trunc(term * 64);
  }

  /// At worst n terms round n times. Roundings fall both ways, so a short run gets a few times the
  /// root of that. Equal terms all round one way, which is why PyTorch keeps its runs short.
  double roundings(Order order) const {
    if (WorkingType::is_f64()) return count_ + 3;
    const double run = std::min(count_ + 3, 8 + 4 * std::sqrt(count_));
    if (order == Order::wide) return 2;
    if (order == Order::cascade) return std::min(run, 64.0);
    return std::min(run, 128 + count_ / 1024) * (order == Order::winograd ? 4 : 1);
  }

  double total_ = 0, magnitude_ = 0, inherited_ = 0, count_ = 0, operations_ = 0;
  bool short_fractions_ = true;
};
}  // namespace reference
