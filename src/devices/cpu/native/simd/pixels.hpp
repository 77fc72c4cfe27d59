// Light steps on images whose channels are innermost: pools, interpolation and norms.
#pragma once
#include <cstdint>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
/// Windows of one shape, which lie `step` apart.
struct PoolRun {
  struct Axis {
    Index count = 1, stride = 0;
  };
  const float* x = nullptr;  ///< The first tap.
  Axis taps[3] = {};
  Index count, channels, step;
  float* out;
  Index out_step;
  bool averages;  ///< In f64. Else it takes the maximum.
  double divisor;
};
void pool_pixels(const PoolRun& run);

struct Neighbours {
  std::int32_t pixels[2];
  float weights[2];
};

/// One row of a linear interpolation. An axis that does not blend takes its first neighbour.
struct BlendedRow {
  const float* image;
  Index channels, pixel_stride, row_stride;
  Neighbours rows;
  const Neighbours* columns;
  bool blends_rows, blends_columns;
  Index width;
  float* out;
  Index out_stride;
};
void blend_row(const BlendedRow& row);

/// Adds up `x - origins`, and its square, for each column of a matrix.
void add_moments(const float* x, Index rows, Index width, const float* origins, double* sums,
                 double* squares);

/// `(x - mean) * scale + bias`, with numbers for each column, or else the same for all.
struct Standardising {
  const float *mean, *scale, *bias;
  bool by_columns;
};
void standardise(const float* x, float* out, Index rows, Index width, const Standardising& by);
}  // namespace onednnl::native::simd
