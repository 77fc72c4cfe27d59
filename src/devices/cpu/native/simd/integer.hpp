// The vector kernels that multiply bytes, and those that make bytes of a tensor by its range.
#pragma once
#include <cstddef>
#include <cstdint>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
/// Weights [depth, columns]. The depth of filters runs over the channels of each tap in turn.
struct BytePacking {
  Index depth, columns;
  bool is_depthwise;  ///< Each column has a channel of its own, and the depth counts the taps.
};

/// Elements of u8 or s8.
struct Bytes {
  const std::uint8_t* data = nullptr;
  bool is_signed = false;
};

struct ByteSource {
  Bytes codes;
  Index depth_stride, column_stride;
  const std::uint8_t* zero_points;  ///< Of each column, signed if the codes are. May be null.
};

/// The numbers of `ops::Requantization`.
struct Levels {
  float low, high, zero_point, own_factor, addend_factor, addend_zero, total_low, total_high;
};

/// What `ops::IntegerLayer` describes. The pointers to vectors and to the addend may be null.
struct ByteProduct {
  enum class Gives { sums, floats, codes };

  BytePacking packing;
  Index rows, x_stride, out_stride, addend_stride;
  Gives gives;
  Levels levels;
  /// If not null, x is an image, and each of its windows is a row.
  const Windows* windows = nullptr;
  const void* weights = nullptr;
  Bytes x = {}, addend = {};
  std::uint8_t x_zero = 0;
  float x_step = 1;
  const std::int32_t* offset = nullptr;
  const float *scale = nullptr, *bias = nullptr;
  void* out = nullptr;
  Epilogue epilogue = {};
};

// byte_packing.cpp
Index packed_integer_bytes(const BytePacking& packing);
void pack_integers(const BytePacking& packing, const ByteSource& source, void* packed);

// integer.cpp
/// The bytes of scratch memory that each thread needs.
Index integer_scratch(const BytePacking& packing, Index rows);
void multiply_integers(const ByteProduct& product, std::byte* scratch);

struct Range {
  float low = 0, high = 0;
};
/// The least range that holds 0 and the numbers. With a NaN among them, both ends are NaN.
Range range_of(const float* x, Index count);
/// `round(x / step) + zero_point`, saturated, and 0 for NaN.
void quantize_run(const float* x, Index count, float step, float zero_point, std::uint8_t* out);
}  // namespace onednnl::native::simd
