// Weighted sums of the rows of a matrix.
#pragma once
#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
struct Blending {
  const float* table;
  Index width;
  /// Both [taps, sums]. A negative index is left out, and the others are rows of the table.
  const Index* indices;
  const float* weights;
  Index taps, sums;
  float* out;
};

/// Writes the sums from `begin` to `end`.
void blend(const Blending& problem, Index begin, Index end);
}  // namespace onednnl::native::simd
