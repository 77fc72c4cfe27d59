// Prints the words that are spoken in a recording.
#include <cmath>
#include <iostream>

#include "command_line.hpp"
#include "text/ctc.hpp"
//
#include "recording.hpp"
//
#include "models/wav2vec2.hpp"

namespace {
using namespace models;

constexpr int most_minutes = 2;  // Attention takes time with the square of the length.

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
    const FeatureExtractor extractor = FeatureExtractor::read(folder);
    Tensor<f32, 2> samples = examples::read_recording(recording, extractor.rate, most_minutes);
    if (extractor.normalizes)
      samples = layer_norm(samples, std::nullopt, std::nullopt, {.eps = 1e-7});
    const auto model = compile(Wav2Vec2::read(folder, Config{folder / "config.json"}),
                               {.precision = precisions.at(precision)});
    const text::CtcDecoder decoder{text::Settings::read(folder)};
    const std::vector<s64> frames = must(argmax<2>(must(model(samples))).to_vector());
    std::cout << decoder(frames) << '\n';
    return 0;
  });
}
