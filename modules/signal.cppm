// Spectra of signals. A complex number is a last axis of 2: its real and its imaginary part.
module;
#include <optional>
export module onednnl:signal;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;

export namespace onednnl {
using onednnl::IstftOptions;
using onednnl::MelOptions;
using onednnl::MelScale;
using onednnl::StftOptions;

/// The short-time Fourier transform of [..., samples], as [..., frequencies, frames, 2]. A window
/// shorter than `n_fft` lies in the middle of its frame, and `std::nullopt` is a window of ones.
template <floating D, int R, Extent... E, optional_tensor Window>
  requires rank_in_range<R, 1, max_rank - 2> && vector_of<Window, D, dyn>
auto stft(const Tensor<D, R, E...>& x, Extent n_fft, const Window& window,
          const StftOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.with(-1, dyn) + detail::Dims{dyn, 2}>;
  return detail::call<Out>("stft", where, ops::stft, x, n_fft, detail::maybe(window), options);
}

/// The signal [..., samples] whose `stft` is nearest to [..., frequencies, frames, 2]. It fails if
/// the windows leave a sample uncovered.
template <floating D, int R, Extent... E, optional_tensor Window>
  requires rank_in_range<R, 3> && extents_match<detail::extent<-1, R, E...>, 2> &&
           vector_of<Window, D, dyn>
auto istft(const Tensor<D, R, E...>& spectrum, Extent n_fft, const Window& window,
           const IstftOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.slice(0, R - 2).with(-1, dyn)>;
  return detail::call<Out>("istft", where, ops::istft, spectrum, n_fft, detail::maybe(window),
                           options);
}

/// Triangular filters [frequencies, mels], as torchaudio's `melscale_fbanks`. The frequencies run
/// from 0 to half the sample rate.
template <floating D = f32>
Tensor<D, 2> mel_filters(Extent frequencies, Extent mels, Extent sample_rate,
                         const MelOptions& options = {}, Where where = Where::current()) {
  return detail::call<Tensor<D, 2>>("mel_filters", where, ops::mel_filters, core::dtype_of<D>,
                                    frequencies, mels, sample_rate, options);
}
}  // namespace onednnl
