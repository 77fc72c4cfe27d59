// Weighted sums of the pixels of an image, of which there are fewer than 2^31.
#pragma once
#include <cstdint>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
/// One sum, over an image with its channels innermost.
struct PixelSum {
  const float* image;
  Index channels;
  const std::int32_t* pixels;  ///< A negative one is left out.
  const float* weights;
  Index taps;
  Index step = 1;  ///< From one tap to the next.
};
void sum_pixels(const PixelSum& sum, float* out);

/// `ops::Blend`, with at most four taps on each axis.
struct Blending {
  struct Axis {
    Index length;
    const float *places, *weights;
  };
  std::span<const Axis> axes;
  Index taps, batch, points, channels;
  /// In x and in the result, the channels are outside the pixels, and else innermost.
  bool is_planar;
  const float* x;
  float* out;
};
/// Writes the points of one image from `begin` to `end`.
void blend(const Blending& problem, Index image, Index begin, Index end);
}  // namespace onednnl::native::simd
