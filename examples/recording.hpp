// Reading a recording at a model's rate. Include this last: it imports.
#pragma once
#include <soxr.h>

#include <numeric>
#include <sndfile.hh>
//
#include "models/common.hpp"

namespace examples {
/// The mean of the channels.
inline std::vector<float> read_recording(const std::string& path, Extent rate,
                                         std::optional<int> most_minutes = {}) {
  SndfileHandle file{path};
  if (file.error()) throw std::runtime_error{path + ": " + file.strError()};
  if (most_minutes && file.frames() > sf_count_t{60} * *most_minutes * file.samplerate())
    throw std::runtime_error{path + ": it is longer than " + std::to_string(*most_minutes) +
                             " minutes"};
  std::vector<float> mono, frames(std::size_t{4096} * file.channels());
  while (const sf_count_t count = file.readf(frames.data(), 4096))
    for (auto frame = frames.begin(); frame < frames.begin() + count * file.channels();
         frame += file.channels())
      mono.push_back(std::accumulate(frame, frame + file.channels(), 0.0F) /
                     static_cast<float>(file.channels()));
  if (std::ssize(mono) * 10 < file.samplerate())
    throw std::runtime_error{path + ": it is shorter than a tenth of a second"};
  if (rate == file.samplerate()) return mono;
  std::vector<float> resampled(mono.size() * rate / file.samplerate());
  if (const char* fault = soxr_oneshot(file.samplerate(), static_cast<double>(rate), 1, mono.data(),
                                       mono.size(), nullptr, resampled.data(), resampled.size(),
                                       nullptr, nullptr, nullptr, nullptr))
    throw std::runtime_error{path + ": " + fault};
  return resampled;
}
}  // namespace examples
