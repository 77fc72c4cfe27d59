// The vector kernels that multiply bytes, and those that make bytes of a tensor by its range.
#pragma once
#include <cstddef>
#include <cstdint>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
/// Weights [depth, columns]. The depth runs over the lines of a window, and within each over the
/// channels of each tap in turn. A matrix has one line of one tap.
struct BytePacking {
  Index lines, taps, channels, columns;
  Index groups = 1;  ///< Each has so many `channels`, and its share of the columns.

  Index depth() const { return lines * taps * channels; }
  bool is_depthwise() const { return groups > 1 && channels == 1 && columns == groups; }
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
  float low, high, zero_point, own_zero, own_factor, addend_zero, addend_factor;
  float total_low, total_high, total_zero;
};

/// What `ops::IntegerLayer` describes. The pointers to vectors and to the addend may be null.
struct ByteProduct {
  enum class Gives { sums, floats, codes };

  BytePacking packing;
  /// The rows of a matrix are an image of one line, and each of them is a window.
  Windows windows;
  /// The input has three channels, each in a row-major plane of its own.
  bool is_planar;
  bool takes_floats;  ///< x holds f32, and there is an `x_factor`.
  Index addend_stride;
  Gives gives;
  bool gives_signed;
  Levels levels;
  const void* weights = nullptr;
  Bytes x = {}, addend = {}, table = {};
  const float* x_factor = nullptr;
  std::uint8_t x_zero = 0;
  float x_step = 1;
  const std::int32_t* offset = nullptr;
  const float *scale = nullptr, *bias = nullptr, *ceiling = nullptr;
  void* out = nullptr;
  Epilogue epilogue = {};

  const float* x_floats() const { return reinterpret_cast<const float*>(x.data); }
  /// What makes u8 of the codes of x, and their zero point then.
  std::uint8_t x_flip() const { return x.is_signed ? 128 : 0; }
  std::uint8_t unsigned_zero() const { return x_zero ^ x_flip(); }
};

// byte_packing.cpp
Index packed_integer_bytes(const BytePacking& packing);
void pack_integers(const BytePacking& packing, const ByteSource& source, void* packed);

// integer.cpp
/// The bytes of scratch memory that each thread needs. The product has its weights.
Index integer_scratch(const ByteProduct& product);
void multiply_integers(const ByteProduct& product, std::byte* scratch);
/// False where oneDNN has instructions for bytes that these kernels lack.
bool has_best_byte_products();

// byte_rows.cpp
/// Rows of `length` bytes, and how far apart they lie.
struct ByteRows {
  Index count, length, x_stride, out_stride;
};
/// What `ops::Recode` describes.
void recode(const ByteRows& rows, Bytes x, const std::uint8_t* table, std::uint8_t* out);
void max_pool_bytes(const Windows& windows, Bytes x, std::uint8_t* out);

struct Range {
  float low = 0, high = 0;
};
/// The least range that holds 0 and the numbers. With a NaN among them, both ends are NaN.
Range range_of(const float* x, Index count);
/// `round(x / step) + zero_point`, saturated, and 0 for NaN.
void quantize_run(const float* x, Index count, float step, float zero_point, std::uint8_t* out);
}  // namespace onednnl::native::simd
