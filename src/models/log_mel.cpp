// From samples to Whisper's features, as transformers' WhisperFeatureExtractor gets there.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
inner::LogMel::LogMel(const Config& config, const Whisper& model)
    : rate(config.count("sampling_rate", 16000)),
      hop(config.count("hop_length", 160)),
      frames(2 * model.encoder.positions.shape()[0]),
      width_(config.count("n_fft", 400)) {
  const Extent mels = model.encoder.conv1.weight.shape()[1];
  config.expect(
      R"({"feature_extractor_type": "WhisperFeatureExtractor", "dither": 0, "padding_value": 0, "padding_side": "right", "do_normalize": false})");
  config.match("feature_size", mels);
  config.match("nb_max_frames", frames);
  config.match("n_samples", frames * hop);
  if (config.count("chunk_length", 30) * rate != frames * hop)
    config.reject("chunk_length", "the length that the encoder takes");
  if (width_ >= frames * hop) config.reject("n_fft", "less than a chunk");
  // transformers computes the filters anew.
  config.ignore("mel_filters return_attention_mask _processor_class");
  config.finish();
  const auto filters =
      mel_filters(width_ / 2 + 1, mels, rate,
                  {.f_max = 8000, .mel_scale = MelScale::slaney, .slaney_norm = true});
  const auto window =
      0.5 - 0.5 * cos(arange<f32>(width_) * (2 * std::numbers::pi / static_cast<double>(width_)));
  of_window_ =
      compile([=, width = width_, step = hop](const Tensor<f32, 2>& samples) -> Tensor<f32, 3> {
        const auto spectrum = stft(samples, width, window, {.hop_length = step, .center = false});
        const auto power = square(select<3>(spectrum, 0)) + square(select<3>(spectrum, 1));
        return log(maximum(matmul(swap_axes<1, 2>(power), filters), 1e-10)) * std::numbers::log10e;
      });
}

Tensor<f32, 3> inner::LogMel::operator()(std::span<const float> samples) const {
  // A short recording is filled up with silence, and then both ends are mirrored.
  const Extent given = std::ssize(samples), length = std::max(given, frames * hop),
               count = length / hop;
  std::vector<float> part((frames - 1) * hop + width_);
  std::vector<Tensor<f32, 3>> parts;
  for (Extent first = 0; first < count; first += frames) {
    for (Extent i = 0; i < std::ssize(part); ++i) {
      const Extent place = std::abs(first * hop - width_ / 2 + i),
                   at = place < length ? place : 2 * length - 2 - place;
      part[i] = at >= 0 && at < given ? samples[at] : 0;
    }
    parts.push_back(slice<1>(must((*of_window_)(Tensor<f32, 2>::from(part, {1, part.size()}))), 0,
                             count - first));
  }
  const Tensor<f32, 3> levels = concat<1>(std::exchange(parts, {}));
  const float top = must(max(levels).item());
  core::check(std::isfinite(top), Errc::not_finite, "the samples hold a NaN or an infinity");
  return swap_axes<1, 2>((maximum(levels, top - 8) + 4) / 4);
}
}  // namespace onednnl::models
