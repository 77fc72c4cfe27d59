// Prints the words that are spoken in a recording.
#include <cmath>
#include <iostream>
#include <sndfile.hh>

#include "command_line.hpp"
//
#include "models/wav2vec2.hpp"

namespace {
using namespace models;
using Signal = Tensor<f32, 3>;

constexpr int model_rate = 16000;
constexpr int most_seconds = 120;  // Attention takes time with the square of the length.

/// A windowed sinc first removes what the model's rate cannot hold.
Signal resampled(const Signal& x, int rate) {
  if (rate == model_rate) return x;
  const double ratio = static_cast<double>(model_rate) / rate;
  const auto at = arange<f32>(-32, 33) * std::numbers::pi;
  const auto phase = at * std::min(ratio, 1.0);
  const auto taps = where(at == 0, 1, sin(phase) / phase) * (1 + cos(at / 33));
  const auto length = static_cast<Extent>(static_cast<double>(x.size()) * ratio);
  return interpolate(conv(x, reshape(taps, {1, 1, -1}), {.padding = 32}), length,
                     {InterpolateMode::linear});
}

/// The mean of the channels, with mean 0 and variance 1.
Tensor<f32, 2> read_samples(const std::string& path) {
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
  return layer_norm(squeeze<1>(resampled(mono, file.samplerate())), std::nullopt, std::nullopt,
                    {.eps = 1e-7});
}

/// A letter lasts for several frames, and a blank parts two equal ones.
std::string spelled(const std::vector<s64>& frames, const Config& vocabulary, s64 blank) {
  std::map<s64, std::string> letters = vocabulary.keys_by_value();
  std::string text;
  s64 last = blank;
  for (const s64 id : frames)
    if (std::exchange(last, id) != id && id != blank)
      text += letters[id] == "|" ? " " : letters[id];
  return text;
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
    const Tensor<f32, 2> samples = read_samples(recording);
    const std::filesystem::path folder = find_model(name);
    const Config config{folder / "config.json"};
    const auto model =
        compile(Wav2Vec2::read(folder, config), {.precision = precisions.at(precision)});
    const std::vector<s64> frames = must(argmax<2>(must(model(samples))).to_vector());
    std::cout << spelled(frames, Config{folder / "vocab.json"}, config.integer("pad_token_id", 0))
              << '\n';
    return 0;
  });
}
