// Prints the words that are spoken in a recording.
#include <cmath>
#include <iostream>
#include <sndfile.hh>

#include "command_line.hpp"
#include "text/ctc.hpp"
//
#include "models/wav2vec2.hpp"

namespace {
using namespace models;
using Signal = Tensor<f32, 3>;

constexpr int most_seconds = 120;  // Attention takes time with the square of the length.

/// What the model expects of its samples.
struct FeatureExtractor {
  Extent rate = 0;
  bool normalizes = true;  ///< To mean 0 and variance 1.

  static FeatureExtractor read(const std::filesystem::path& folder) {
    const Config config = preprocessor_config(folder, "feature_extractor");
    const FeatureExtractor extractor{config.count("sampling_rate", 16000),
                                     config.flag("do_normalize", true)};
    config.expect(R"({"feature_extractor_type": "Wav2Vec2FeatureExtractor", "feature_size": 1})");
    // One recording is never padded.
    config.ignore("padding_side padding_value return_attention_mask _processor_class");
    config.finish();
    return extractor;
  }
};

/// A windowed sinc first removes what the model's rate cannot hold.
Signal resampled(const Signal& x, Extent rate, Extent model_rate) {
  if (rate == model_rate) return x;
  const double ratio = static_cast<double>(model_rate) / static_cast<double>(rate);
  const auto at = arange<f32>(-32, 33) * std::numbers::pi;
  const auto phase = at * std::min(ratio, 1.0);
  const auto taps = where(at == 0, 1, sin(phase) / phase) * (1 + cos(at / 33));
  const auto length = static_cast<Extent>(static_cast<double>(x.size()) * ratio);
  return interpolate(conv(x, reshape(taps / sum(taps), {1, 1, -1}), {.padding = 32}), length,
                     {InterpolateMode::linear});
}

/// The mean of the channels.
Tensor<f32, 2> read_samples(const std::string& path, const FeatureExtractor& extractor) {
  SndfileHandle file{path};
  if (file.error()) throw std::runtime_error{path + ": " + file.strError()};
  if (file.frames() > sf_count_t{most_seconds} * file.samplerate())
    throw std::runtime_error{path + ": it is longer than two minutes"};
  std::vector<f32> values(file.frames() * file.channels());
  const Extent count = file.readf(values.data(), file.frames());
  if (count * 10 < file.samplerate())
    throw std::runtime_error{path + ": it is shorter than a tenth of a second"};
  values.resize(count * file.channels());
  const Signal mono = mean<3>(must(Tensor<f32, 4>::from(values, {1, 1, count, file.channels()})));
  const Tensor<f32, 2> samples = squeeze<1>(resampled(mono, file.samplerate(), extractor.rate));
  return extractor.normalizes ? layer_norm(samples, std::nullopt, std::nullopt, {.eps = 1e-7})
                              : samples;
}

}  // namespace

int main(int argc, char** argv) {
  std::string recording, name = "facebook/wav2vec2-base-960h", precision = "f32";
  const examples::Program program{"transcribe",
                                  "Prints the words that are spoken in a recording.",
                                  {{"RECORDING", &recording, "A WAV, FLAC, Ogg or MP3 file"},
                                   examples::model_option(name),
                                   examples::precision_option(precision)}};
  return program.run(argc, argv, [&] {
    const std::filesystem::path folder = find_model(name);
    const Tensor<f32, 2> samples = read_samples(recording, FeatureExtractor::read(folder));
    const auto model = compile(Wav2Vec2::read(folder, Config{folder / "config.json"}),
                               {.precision = precisions.at(precision)});
    const text::CtcDecoder decoder{text::Settings::read(folder)};
    const std::vector<s64> frames = must(argmax<2>(must(model(samples))).to_vector());
    std::cout << decoder(frames) << '\n';
    return 0;
  });
}
