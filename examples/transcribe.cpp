// Prints the words that are spoken in a recording.
#include <format>
#include <iostream>

#include "command_line.hpp"
//
#include "recording.hpp"
//
#include "models/ctc.hpp"
#include "models/wav2vec2.hpp"

namespace {
using namespace examples;

void with_whisper(const std::filesystem::path& folder, const std::string& recording,
                  Precision precision, const models::TranscribeOptions& options) {
  const auto model = must(models::Transcriber::read(folder, {precision}));
  const models::Transcript transcript =
      must(model.transcribe(read_recording(recording, model.sample_rate()), options));
  if (!options.timestamps)
    std::cout << transcript.text.substr(transcript.text.starts_with(' ') ? 1 : 0) << '\n';
  for (const auto& [start, end, words] : transcript.segments)
    if (options.timestamps) std::cout << std::format("{:8.2f} {:8.2f} {}\n", start, end, words);
}

void with_wav2vec2(const std::filesystem::path& folder, const std::string& recording,
                   Precision precision) {
  const Config config = text::inner::preprocessor_config(folder, "feature_extractor");
  const Extent rate = config.count("sampling_rate", 16000);
  const bool normalizes = config.flag("do_normalize", true);
  config.expect(R"({"feature_extractor_type": "Wav2Vec2FeatureExtractor", "feature_size": 1})");
  // One recording is never padded.
  config.ignore("padding_side padding_value return_attention_mask _processor_class");
  config.finish();
  // Attention takes time with the square of the length.
  const std::vector<float> values = read_recording(recording, rate, 2);
  Tensor<f32, 2> samples = must(Tensor<f32, 2>::from(values, {1, values.size()}));
  if (normalizes) samples = layer_norm(samples, std::nullopt, std::nullopt, {.eps = 1e-7});
  const auto model =
      compile(Wav2Vec2::read(folder, Config{folder / "config.json"}), {.precision = precision});
  std::cout << CtcDecoder{text::inner::Settings::read(folder)}(
                   must(argmax<2>(must(model(samples))).to_vector()))
            << '\n';
}
}  // namespace

int main(int argc, char** argv) {
  std::string recording, name = "openai/whisper-tiny", precision = "f32";
  models::TranscribeOptions options;
  const Program program{
      "transcribe",
      "Prints the words that are spoken in a recording.",
      {{"RECORDING", &recording, "A WAV, FLAC, Ogg or MP3 file"},
       {"--timestamps", &options.timestamps, "Print each stretch with its seconds"},
       {"--language", &options.language, "A code such as de; by default it is found"},
       {"--translate", &options.translate, "Into English"},
       model_option(name),
       precision_option(precision)}};
  return program.run(argc, argv, [&] {
    const std::filesystem::path folder = find_model(name);
    if (!is_directory(folder))
      throw std::runtime_error{name +
                               " is a file: give a Hugging Face folder, with its config.json"};
    if (Config{folder / "config.json"}.text("model_type") == "whisper")
      with_whisper(folder, recording, precisions.at(precision), options);
    else if (options.timestamps || options.language || options.translate)
      throw std::runtime_error{"--timestamps, --language and --translate need a Whisper model"};
    else
      with_wav2vec2(folder, recording, precisions.at(precision));
    return 0;
  });
}
