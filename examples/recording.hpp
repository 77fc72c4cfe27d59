// Reading a recording at a model's rate. Include this last: it imports.
#pragma once
#include <sndfile.hh>
//
#include "models/common.hpp"

namespace examples {
/// A windowed sinc first removes what the new rate cannot hold.
inline onednnl::Tensor<float, 3> resampled(const onednnl::Tensor<float, 3>& x, double ratio) {
  using namespace onednnl;
  const auto at = arange<f32>(-32, 33) * std::numbers::pi;
  const auto phase = at * std::min(ratio, 1.0);
  const auto taps = where(at == 0, 1, sin(phase) / phase) * (1 + cos(at / 33));
  const auto length = static_cast<Extent>(static_cast<double>(x.size()) * ratio);
  return interpolate(conv(x, reshape(taps / sum(taps), {1, 1, -1}), {.padding = 32}), length,
                     {InterpolateMode::linear});
}

/// The mean of the channels, as one row.
inline onednnl::Tensor<float, 2> read_recording(const std::string& path, onednnl::Extent rate,
                                                int most_minutes) {
  using namespace models;
  SndfileHandle file{path};
  if (file.error()) throw std::runtime_error{path + ": " + file.strError()};
  if (file.frames() > sf_count_t{60} * most_minutes * file.samplerate())
    throw std::runtime_error{path + ": it is longer than " + std::to_string(most_minutes) +
                             " minutes"};
  std::vector<f32> values(file.frames() * file.channels());
  const Extent count = file.readf(values.data(), file.frames());
  if (count * 10 < file.samplerate())
    throw std::runtime_error{path + ": it is shorter than a tenth of a second"};
  values.resize(count * file.channels());
  const auto mono = mean<3>(must(Tensor<f32, 4>::view(values, {1, 1, count, file.channels()})));
  const double ratio = static_cast<double>(rate) / file.samplerate();
  return squeeze<1>(ratio == 1 ? mono : resampled(mono, ratio));
}
}  // namespace examples
