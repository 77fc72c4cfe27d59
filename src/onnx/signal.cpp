// Importers of the Fourier transforms and the mel filters.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// The first operand, whose last axis has a real part and perhaps an imaginary one.
ops::Complex signal_of(In n, bool must_be_real, core::FunctionRef<Value(const Value&)> arrange) {
  const Extent parts = n[0].shape()[-1];
  check(core::is_floating(n[0].dtype()), Errc::invalid_data_type, "{} is not floating", n[0]);
  check(parts == 1 || (parts == 2 && !must_be_real), Errc::invalid_shape,
        must_be_real ? "a one-sided transform needs a real signal, with a last axis of 1, not {}"
                     : "the last axis of {} is neither 1 nor 2",
        n[0]);
  return {arrange(ops::select(n[0], -1, 0)),
          parts == 2 ? arrange(ops::select(n[0], -1, 1)) : Value{}};
}

Value interleaved(const ops::Complex& x) {
  return x.imaginary.ok() ? ops::stack(std::array{x.real, x.imaginary}, -1)
                          : ops::unsqueeze(x.real, -1);
}

Value dft(In n) {
  const int rank = n.ranked(0, 2).rank();
  const int axis = checked_axis(n.version() < 20 ? n.integer("axis", 1)
                                : n.optional(2)  ? integer_in(n[2])
                                                 : -2,
                                rank);
  check(axis < rank - 1, Errc::invalid_arguments, "the last axis of {} is not one of signals",
        n[0]);
  const bool inverse = n.flag("inverse"), onesided = n.flag("onesided");
  const Extent given = n[0].shape()[axis];
  const Extent length = n.optional(1)         ? integer_in(n[1])
                        : inverse && onesided ? 2 * (given - 1)
                                              : given;
  const ops::Complex x = signal_of(
      n, onesided && !inverse, [&](const Value& part) { return ops::swap_axes(part, axis, -1); });
  const auto transform = inverse ? ops::inverse_fourier : ops::fourier;
  return ops::swap_axes(interleaved(transform(x, length, onesided)), axis, -2);
}

Value stft(In n) {
  const Extent samples = n.ranked(0, 2, 3).shape()[1], hop = integer_in(n[1]);
  const Extent length = n.optional(3) ? integer_in(n[3]) : n.optional(2) ? n[2].size() : samples;
  check(!n.optional(2) || n.ranked(2, 1, 1).size() == length, Errc::invalid_shape,
        "the window is not as long as a frame, {}", length);
  const bool onesided = n.flag("onesided", true);
  const auto framed = [&](const Value& part) {
    const Value frames = ops::frames_of(part, length, hop);
    return n.optional(2) ? frames * n[2] : frames;
  };
  // PyTorch's exporter leaves the last axis of a real signal out.
  check(core::is_floating(n[0].dtype()), Errc::invalid_data_type, "{} is not floating", n[0]);
  const ops::Complex x =
      n[0].rank() == 2 ? ops::Complex{framed(n[0])} : signal_of(n, onesided, framed);
  return interleaved(ops::fourier(x, length, onesided));
}

/// Unlike `mel_filters`, its triangles have their corners on whole bins.
Value mel_weights(In n) {
  const Extent mels = integer_in(n[0]), length = integer_in(n[1]), rate = integer_in(n[2]);
  check(mels >= 1 && length >= 1 && rate >= 1, Errc::invalid_arguments,
        "its {} bands, its length {} and its rate {} must be positive", mels, length, rate);
  const Extent bins = length / 2 + 1;
  core::check_shape({bins, mels});
  const double low = real_in(n[3]), high = real_in(n[4]);
  const double bins_per_hertz = (static_cast<double>(length) + 1) / static_cast<double>(rate);
  check(low >= 0 && low <= high && high * bins_per_hertz < static_cast<double>(bins + 1),
        Errc::invalid_arguments, "from {} to {} Hz is no range below half the rate {}", low, high,
        rate);
  const double first = std::log1p(low / 700);
  const double step = (std::log1p(high / 700) - first) / static_cast<double>(mels + 2);
  const Value hertz = ops::expm1(ops::arange(DType::f64, 0, mels + 2, 1) * step + first) * 700;
  // The first corner is the lower edge itself, which rounding must not move into the bin below.
  const Value corners = ops::floor(ops::maximum(hertz, low) * (length + 1) / rate);
  const auto corner = [&](Extent i) { return ops::slice(corners, 0, i, i + mels); };
  const Value at = ops::cast(positions(bins, 0, 2), DType::f64);
  const Value foot = ops::where(ops::less(at, corner(1)), corner(0), corner(2));
  const Value slopes = ops::where(ops::equal(foot, corner(1)), 0, (at - foot) / (corner(1) - foot));
  return ops::cast(ops::where(ops::equal(at, corner(1)), 1, ops::relu(slopes)),
                   checked_dtype(n.integer("output_datatype", 1)));
}

constexpr Importer signal_table[] = {
    {"DFT", dft, reads<1, 2>},
    {"MelWeightMatrix", mel_weights, reads<0, 1, 2, 3, 4>},
    {"STFT", stft, reads<1, 3>},
};
}  // namespace

std::span<const Importer> signal_importers() { return signal_table; }
}  // namespace onednnl::importer
