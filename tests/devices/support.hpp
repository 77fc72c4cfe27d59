// What the tests of devices share. Include this last: it imports.
#pragma once
#include <algorithm>
#include <cstdlib>
#include <format>
#include <optional>
#include <span>
#include <string_view>
#include <thread>

#include "support/folder.hpp"
//
#include "support/checks.hpp"
//
#include "harness/gpu_device.hpp"
#include "harness/late_device.hpp"

namespace devices {
using namespace checks;
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;
using Images = Tensor<f32, 4>;
using Index = Tensor<s64, 0>;

/// Without them, the CPU rounds the input of a product with quantized weights, and a GPU does not.
inline const Attributes unrounded{AccumulationMode::f32};

/// The kind that ONEDNNL_DEVICE names, `opencl` or `cuda`. Without it, that of the late device.
inline EngineKind chosen_kind() {
  const char* chosen = std::getenv("ONEDNNL_DEVICE");
  return !chosen                              ? EngineKind::gpu
         : std::string_view{chosen} == "cuda" ? EngineKind::cuda
                                              : EngineKind::opencl;
}

inline Engine late_engine() {
  const core::DeviceScope scope{harness::late_device()};
  return Engine::current();
}

inline const Engine& chosen_engine() {
  static const Engine engine = [] {
    if (chosen_kind() == EngineKind::gpu) return late_engine();
    const core::DeviceScope scope{harness::gpu_device()};
    return Engine::current();
  }();
  return engine;
}

struct Classifier {
  nn::Conv2d<f32> convolution;
  nn::BatchNorm2d<f32> norm;
  nn::Linear<f32> head;

  static Classifier init() {
    Rng rng{6};
    return {nn::Conv2d<f32>::init(rng, 8, 16, 3, {.padding = 1}), nn::BatchNorm2d<f32>::init(16),
            nn::Linear<f32>::init(rng, Extent{16} * 36, 40)};
  }
  Matrix operator()(const Images& x, const Context& context = {}) const {
    return head(flatten<1>(relu(norm(convolution(x), context))));
  }
};

inline Images sample_images() {
  Rng rng{7};
  return Images::normal(rng, {3, 8, 6, 6});
}

inline bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}
}  // namespace devices
