// The vector kernels. Each is compiled once for each instruction set, and Highway picks one at run
// time. They know plain pointers and sizes alone.
#pragma once
#include <cstdint>

#include "core/op.hpp"

namespace onednnl::native::simd {
using Index = std::int64_t;

/// The instruction set in use.
const char* target_name();

// loops.cpp
/// The most floats in a vector.
inline constexpr int max_lanes = 16;

/// An operand of a loop. With step 0 it is one value, repeated `max_lanes` times.
struct Stream {
  const void* data = nullptr;
  int step = 1;
};

/// Computes `count` elements, and returns false if it met an integer division by zero. `out` may
/// be one of the operands that has step 1.
using Loop = bool (*)(const Stream* operands, void* out, int count, float alpha, float beta);

/// The loop of an elementwise op on f32, with booleans as 0 and 1.
Loop float_loop(core::Op op);

// encode.cpp
/// The loop that casts f32 to s8 or u8 elements.
Loop byte_loop(bool is_signed);
/// Writes the codes of up to 256 weights, and the four bytes of their scale and offset.
void encode_group(const float* x, Index count, int bits, std::uint8_t* header, std::uint8_t* codes);

// rows.cpp
double sum_row(const float* x, Index length);
/// NaN if there is one.
float extreme_row(const float* x, Index length, bool largest);
void softmax_row(const float* x, float* out, Index length, bool logarithm);
/// A layer norm, or without a bias an RMS norm.
void normalise_row(const float* x, const float* weight, const float* bias, float* out, Index length,
                   float eps);

// attention.cpp
/// A [batch, heads, length, width] array whose last axis is contiguous.
template <class T>
struct Heads {
  T* data = nullptr;
  Index batch_stride = 0;
  Index head_stride = 0;
  Index row_stride = 0;

  T* at(Index batch, Index head) const { return data + batch * batch_stride + head * head_stride; }
};

struct Attention {
  Index batches, heads, key_heads, queries, keys, depth, value_depth;
  float scale;
  bool causal;
  Heads<const float> q, k, v, mask;  ///< The mask's data may be null.
  Heads<float> out;
};

/// The floats of scratch memory that each thread needs.
Index attention_scratch(const Attention& problem);
void attend(const Attention& problem, float* scratch);

// packed.cpp
/// How the weights of a product are stored. The integer forms stand for `code * scale + offset`,
/// with a bf16 scale and offset for each group of a column.
enum class Format { f32, bf16, int8, int4 };

/// Weights [depth, columns], in panels of a few columns that are each read from start to end.
struct Packing {
  Format format;
  Index depth;
  Index columns;
  Index group;  ///< A multiple of 8 that divides 256.
};

/// Unpacked weights, possibly misaligned. Strides count elements; two int4 codes share a byte.
struct WeightSource {
  const void* data;
  Index depth_stride;
  Index column_stride;
  const void* headers;  ///< For the integer forms: each column's scales and offsets, in turn.
};

Index packed_bytes(const Packing& packing);
void pack(const Packing& packing, const WeightSource& source, void* packed);

struct Product {
  Packing packing;
  const void* weights;
  const float* x;
  Index rows;
  Index x_stride;
  const float* bias;  ///< May be null.
  float* out;         ///< [rows, columns]
  /// If not null, called on each finished run of `out`, while that is still in the cache.
  void (*finish)(const void* self, Index begin, Index end);
  const void* self;
};

/// The floats of scratch memory that a product needs.
Index product_scratch(const Packing& packing);
void multiply(const Product& product, float* scratch);
}  // namespace onednnl::native::simd
