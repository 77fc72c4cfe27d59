// Finds the speech in a recording with Silero's voice detector, an ONNX model that has a state.
#include <cstdio>
#include <tuple>

#include "command_line.hpp"
//
#include "recording.hpp"

import onednnl.onnx;

namespace {
using namespace examples;
using Samples = Tensor<f32, 2>;
using State = Tensor<f32, 3>;
/// From a chunk, the state and the rate, to the chance of speech and the next state.
using Detector = std::tuple<Tensor<f32, 2>, State>(Samples, State, Tensor<s64, 0>);

/// The model sees each chunk after the last samples of the one before.
constexpr Extent rate = 16000, chunk = 512, context = 64;
/// Speech ends once its chance has stayed this far under the threshold for so many samples.
constexpr double margin = 0.15;
constexpr Extent pause_length = rate / 10;

void print_speech(const std::string& model, const std::vector<float>& samples, double threshold) {
  const Samples recording = must(Samples::view(samples, {1, samples.size()}));
  const auto detect = must(onnx::load<Detector>(model));
  const Extent length = recording.size();
  const Samples padded = pad<1>(recording, context, chunk);
  State state = State::zeros({2, 1, 128});
  Extent start = -1, end = 0;
  for (Extent at = 0; at < length; at += chunk) {
    const auto [chances, next] =
        must(detect(slice<1>(padded, at, at + context + chunk), state, scalar<s64>(rate)));
    state = next;
    const double chance = must(chances.to_vector())[0];
    if (start < 0 && chance >= threshold) start = at;
    if (chance >= std::max(threshold - margin, threshold / 2)) end = std::min(at + chunk, length);
    if (start >= 0 && (at + chunk - end >= pause_length || at + chunk >= length))
      std::printf("%.3f %.3f\n", static_cast<double>(std::exchange(start, -1)) / rate,
                  static_cast<double>(end) / rate);
  }
}
}  // namespace

int main(int argc, char** argv) {
  std::string recording;
  std::optional<std::string> model;
  std::optional<double> threshold;
  const Program program{
      "vad",
      "Prints the second at which each stretch of speech starts, and at which it ends.",
      {{"RECORDING", &recording, "A WAV, FLAC, Ogg or MP3 file"},
       {"--model", &model, "A copy of silero_vad.onnx"},
       {"--threshold", &threshold, "The chance at which speech starts; 0.5 by default", 0, 1}}};
  return program.run(argc, argv, [&] {
    print_speech(model ? *model : (find_model("silero-vad") / "silero_vad.onnx").string(),
                 read_recording(recording, rate, 120), threshold.value_or(0.5));
    return 0;
  });
}
