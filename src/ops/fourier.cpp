// The discrete Fourier transform. A short one is a product with its matrix, and a long one is made
// of short ones.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// Up to here, the matrix is quicker than its factors.
constexpr Extent longest_direct = 512;

/// exp(-2 pi i step / period), which is exact at the quarter turns.
std::array<double, 2> root_of_unity(Extent step, Extent period) {
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * step % period) / static_cast<double>(period);
  std::array root{std::cos(angle), -std::sin(angle)};
  for (Extent turns = 4 * step / period % 4; turns > 0; --turns) root = {root[1], -root[0]};
  return root;
}

/// The roots of unity at `step(row, column)`, which is below `period`.
template <class Step>
Complex roots(const Value& like, Extent rows, Extent columns, Extent period, Step step) {
  const core::DeviceScope device{like.device()};
  const Value both = Value::allocate(like.dtype(), {2, rows, columns});
  std::vector<std::array<double, 2>> known;
  for (Extent i = 0; period <= longest_direct && i < period; ++i)
    known.push_back(root_of_unity(i, period));
  const auto fill = [&]<class T>(T* out) {
    for (Extent row = 0; row < rows; ++row) {
      for (Extent column = 0; column < columns; ++column, ++out) {
        const Extent at = step(row, column);
        const auto [real, imaginary] = known.empty() ? root_of_unity(at, period) : known[at];
        out[0] = static_cast<T>(real);
        out[rows * columns] = static_cast<T>(imaginary);
      }
    }
  };
  core::to_device(both, [&](std::byte* first) {
    like.dtype() == DType::f64 ? fill(reinterpret_cast<f64*>(first))
                               : fill(reinterpret_cast<f32*>(first));
  });
  // With three axes, a lower precision does not take the matrix for a weight.
  return {slice(both, 0, 0, 1), slice(both, 0, 1, 2)};
}

Complex powers_of_root(const Value& like, Extent rows, Extent columns, Extent period) {
  return roots(like, rows, columns, period, [=](Extent i, Extent j) { return i * j % period; });
}

Complex on_parts(const Complex& x, core::FunctionRef<Value(const Value&)> op) {
  return {op(x.real), x.imaginary.ok() ? op(x.imaginary) : Value{}};
}

Complex conjugate(const Complex& x) {
  return {x.real, x.imaginary.ok() ? neg(x.imaginary) : Value{}};
}

/// The product that `times` stands for. `b` has both parts.
Complex complex_product(
    const Complex& a, const Complex& b,
    Value (*times)(const Value&, const Value&) = [](const Value& x, const Value& y) {
      return x * y;
    }) {
  if (!a.imaginary.ok()) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

Complex resized_to(const Complex& x, Extent length) {
  const Extent more = length - x.real.shape()[-1];
  return on_parts(x, [&](const Value& part) { return pad(part, {-1}, 0, more, {}); });
}

Complex spectrum_of(const Complex& x, Extent length, Extent bins);

/// Cooley and Tukey's step: with the signal as a matrix, down its columns and then along its rows.
Complex by_factors(const Complex& x, Extent rows, Extent columns) {
  const Extent length = rows * columns;
  const auto turned = [](const Complex& lines, Extent inner, Extent outer, Extent width) {
    return on_parts(lines, [&](const Value& part) {
      return reshape(swap_axes(reshape(part, {-1, outer, inner}), 1, 2), {1, -1, width});
    });
  };
  const Complex down = spectrum_of(turned(x, columns, rows, rows), rows, rows);
  const Complex twiddled = complex_product(
      on_parts(down, [&](const Value& part) { return reshape(part, {-1, columns, rows}); }),
      powers_of_root(x.real, columns, rows, length));
  const Complex across = spectrum_of(turned(twiddled, rows, columns, columns), columns, columns);
  return turned(across, columns, rows, length);
}

/// Bluestein's way with a prime length: a convolution with a chirp, by transforms of a power of 2.
Complex by_chirp(const Complex& x, Extent length) {
  Extent size = 1;
  while (size < 2 * length) size *= 2;
  const Complex chirp = roots(x.real, 1, size, 2 * length, [=](Extent, Extent at) {
    return std::min(at, size - at) * std::min(at, size - at) % (2 * length);
  });
  const Complex head = resized_to(chirp, length);
  const Complex both = complex_product(spectrum_of(complex_product(x, head), size, size),
                                       spectrum_of(conjugate(chirp), size, size));
  const Complex convolved = conjugate(spectrum_of(conjugate(both), size, length));
  return complex_product(convolved, on_parts(head, [&](const Value& part) { return part / size; }));
}

/// The first frequencies of signals [1, count, at most `length`].
Complex spectrum_of(const Complex& x, Extent length, Extent bins) {
  if (length <= longest_direct)
    return complex_product(x, powers_of_root(x.real, x.real.shape()[-1], bins, length), matmul);
  auto factor = static_cast<Extent>(std::sqrt(static_cast<double>(length)));
  while (length % factor != 0) --factor;
  const Complex whole = resized_to(x, length);
  return resized_to(
      factor > 1 ? by_factors(whole, factor, length / factor) : by_chirp(whole, length), bins);
}

void check_length(Extent length) {
  check(length >= 1 && length <= 1 << 26, Errc::invalid_arguments,
        "the length {} of the transform is not from 1 to 2^26", length);
}
}  // namespace

Complex fourier(const Complex& x, Extent length, bool onesided) {
  check_length(length);
  const Extent bins = onesided ? length / 2 + 1 : length;
  const Dims shape = x.real.shape().with(-1, bins);
  if (x.real.size() == 0) {
    const Value zeros = filled_like(x.real, x.real.dtype(), shape, 0);
    return {zeros, zeros};
  }
  const Complex lines = on_parts(x, [&](const Value& part) {
    return slice(reshape(part, {1, -1, part.shape()[-1]}), -1, 0, length);
  });
  return on_parts(spectrum_of(lines, length, bins),
                  [&](const Value& part) { return reshape(part, shape); });
}

Complex inverse_fourier(const Complex& x, Extent length, bool onesided) {
  check_length(length);
  const Extent bins = std::min(onesided ? length / 2 + 1 : length, x.real.shape()[-1]);
  Value counts = value_of(1, x.real.dtype(), x.real);
  // A frequency stands for its mirror image too, unless it is that itself.
  if (onesided) counts = where(equal(remainder(iota(bins, x.real) * 2, length), 0), counts, 2);
  const Complex weighted = on_parts(conjugate(x), [&](const Value& part) {
    return slice(part, -1, 0, bins) * (counts / length);
  });
  const Complex signal = fourier(weighted, length, false);
  return onesided ? Complex{signal.real} : conjugate(signal);
}
}  // namespace onednnl::ops
