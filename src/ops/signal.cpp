// Spectra of the frames of a signal, and filters for them.
module;
#include <numeric>

#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// Frames as lists of blocks, which are as long as the frames' length and the hop allow.
struct Framing {
  Extent frames, length, hop;
  Extent block = std::gcd(length, hop);
  Extent span = (frames - 1) * hop + length;

  /// [frames, blocks].
  Value blocks(const Value& like) const {
    return unsqueeze(iota(frames, like) * (hop / block), 1) + iota(length / block, like);
  }
  /// The sum of [count, frames, length], each in its place: [count, span].
  Value overlapped(const Value& x) const {
    const Extent count = x.shape()[0];
    const Value like = filled_like(x, x.dtype(), {count, span / block, block}, 0);
    return reshape(untake(reshape(x, {count, frames * (length / block), block}), 1,
                          flatten(blocks(x), 0, 1), like),
                   {count, span});
  }
};

Extent hop_of(const std::optional<Extent>& given, Extent n_fft) {
  check(n_fft >= 1 && n_fft <= 1 << 26, Errc::invalid_arguments,
        "n_fft must be from 1 to 2^26, and is {}", n_fft);
  return given.value_or(n_fft / 4);
}

/// In the working type, and in the middle of a frame.
Value whole_window(const Value* window, const Value& x, Extent n_fft) {
  if (!window) return filled_like(x, core::working_type(x.dtype()), {n_fft}, 1);
  check_same_dtype(x, *window);
  const Extent spare = n_fft - window->size();
  check(window->rank() == 1 && window->size() > 0 && spare >= 0, Errc::invalid_shape,
        "the window {} is not a vector of 1 to {} numbers", *window, n_fft);
  return pad(in_working_type(*window), {0}, spare / 2, spare - spare / 2, {});
}

// Slaney's scale has 15 mels up to 1000 Hz, and then 27 for each factor of 6.4.
double mel_of(double hertz, MelScale scale) {
  if (scale == MelScale::htk) return 2595 * std::log10(1 + hertz / 700);
  return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}

Value hertz_of(const Value& mels, MelScale scale) {
  if (scale == MelScale::htk) return expm1(mels * (std::numbers::ln10 / 2595)) * 700;
  return where(less(mels, 15), mels * 1000 / 15, exp((mels - 15) * (std::log(6.4) / 27)) * 1000);
}
}  // namespace

Value frames_of(const Value& x, Extent length, Extent hop) {
  check_rank(x, 1, max_rank - 2);
  const Extent samples = x.shape()[-1];
  check(hop >= 1, Errc::invalid_arguments, "the hop {} is not positive", hop);
  check(length >= 1 && length <= samples, Errc::invalid_shape,
        "a frame of {} samples does not fit a signal of {}", length, samples);
  const Framing framing{(samples - length) / hop + 1, length, hop};
  const Value blocks =
      reshape(slice(x, -1, 0, framing.span),
              x.shape().with(-1, framing.span / framing.block) + Dims{framing.block});
  return flatten(take(blocks, -2, framing.blocks(x)), -2, -1);
}

Value stft(const Value& x, Extent n_fft, const Value* window, const StftOptions& options) {
  check_floating(x);
  check_rank(x, 1, max_rank - 2);
  const Extent hop = hop_of(options.hop_length, n_fft);
  Value taper = whole_window(window, x, n_fft), signal = in_working_type(x);
  if (options.normalized) taper = taper / std::sqrt(static_cast<double>(n_fft));
  if (options.center) signal = pad(signal, {-1}, n_fft / 2, n_fft / 2, {.mode = options.pad_mode});
  const Complex spectrum =
      fourier({frames_of(signal, n_fft, hop) * taper}, n_fft, options.onesided);
  return cast(swap_axes(stack(std::array{spectrum.real, spectrum.imaginary}, -1), -3, -2),
              x.dtype());
}

Value istft(const Value& spectrum, Extent n_fft, const Value* window, const IstftOptions& options) {
  check_floating(spectrum);
  check_rank(spectrum, 3, max_rank);
  const Dims& shape = spectrum.shape();
  const Extent hop = hop_of(options.hop_length, n_fft), widest = window ? window->size() : n_fft;
  check((shape[-3] == n_fft / 2 + 1 || shape[-3] == n_fft) && shape[-2] > 0 && shape[-1] == 2,
        Errc::invalid_shape, "{} is not [..., {} or {} frequencies, some frames, 2]", spectrum,
        n_fft / 2 + 1, n_fft);
  const Value taper = whole_window(window, spectrum, n_fft);
  check(hop >= 1 && hop <= widest, Errc::invalid_arguments,
        "the hop must be from 1 to the window's {}, and is {}", widest, hop);
  check(options.length.value_or(1) >= 1, Errc::invalid_arguments, "the length {} is not positive",
        options.length.value_or(1));
  core::check_shape({shape[-2], n_fft});

  const Dims batch = shape.slice(0, shape.rank() - 3);
  const Value parts = swap_axes(
      reshape(in_working_type(spectrum), {batch.product(), shape[-3], shape[-2], 2}), 1, 2);
  const Value frames =
      inverse_fourier({select(parts, 3, 0), select(parts, 3, 1)}, n_fft, true).real;
  const Framing framing{shape[-2], n_fft, hop};
  const Extent start = options.center ? n_fft / 2 : 0;
  const Extent length = options.length.value_or(framing.span - 2 * start);
  core::check_shape({length});
  const auto summed = [&](const Value& x) {
    return slice(framing.overlapped(x), 1, start, start + length);
  };
  const Value cover = summed(broadcast_to(square(taper), {1, framing.frames, n_fft}));
  const Value gaps =
      where(less(cover, 1e-11), std::numeric_limits<double>::infinity(), detach(cover));
  const double gain = options.normalized ? std::sqrt(static_cast<double>(n_fft)) : 1;
  const Value factor =
      finite_guard(squeeze(gaps, 0), value_of(gain, gaps.dtype(), gaps), [](Extent sample) {
        fail(Errc::invalid_arguments, "the windows are 0 or not finite at sample {}", sample);
      });
  const Value signal = summed(frames * taper) * (factor / cover);
  return cast(reshape(pad(signal, {1}, 0, length - signal.shape()[1], {}), batch + Dims{length}),
              spectrum.dtype());
}

Value mel_filters(DType dtype, Extent frequencies, Extent mels, Extent sample_rate,
                  const MelOptions& options) {
  check(frequencies >= 2 && mels >= 1 && sample_rate >= 2, Errc::invalid_arguments,
        "{} frequencies, {} mels and a sample rate of {} are too few", frequencies, mels,
        sample_rate);
  core::check_shape({frequencies, mels});
  check(core::is_one_of(options.mel_scale, MelScale::htk, MelScale::slaney),
        Errc::invalid_arguments, "the scale is none of its enumerators");
  const double top = std::floor(static_cast<double>(sample_rate) / 2);
  const double f_max = options.f_max.value_or(top);
  check(options.f_min >= 0 && options.f_min < f_max && std::isfinite(f_max),
        Errc::invalid_arguments, "from {} to {} is no range of frequencies", options.f_min, f_max);
  const auto spaced = [](double first, double last, Extent count) {
    return arange(DType::f64, 0, count, 1) * (last - first) / (count - 1) + first;
  };
  const Value edges = hertz_of(
      spaced(mel_of(options.f_min, options.mel_scale), mel_of(f_max, options.mel_scale), mels + 2),
      options.mel_scale);
  const auto edge = [&](Extent first) { return slice(edges, 0, first, first + mels); };
  const Value at = unsqueeze(spaced(0, top, frequencies), 1);
  const Value peaks =
      relu(minimum((at - edge(0)) / (edge(1) - edge(0)), (edge(2) - at) / (edge(2) - edge(1))));
  return cast(options.slaney_norm ? peaks * 2 / (edge(2) - edge(0)) : peaks, dtype);
}
}  // namespace onednnl::ops
