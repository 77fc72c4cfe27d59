// The vector kernels. Each is compiled once for each instruction set, and Highway picks one at run
// time. They know plain pointers and sizes alone.
#pragma once
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "devices/cpu/native/simd/codes.hpp"

namespace onednnl::native::simd {

/// The instruction set in use.
const char* target_name();
/// The floats in one of its vectors.
int float_lanes();
bool has_fma();
/// The processor's own, if it tells it.
std::string processor_name();

// loops.cpp
/// The most floats in a vector.
inline constexpr int max_lanes = 16;

/// An operand of a loop. With step 0 it is one value, repeated `max_lanes` times.
struct Stream {
  const void* data = nullptr;
  int step = 1;

  template <class T>
  T at(Index i) const {
    return static_cast<const T*>(data)[i * step];
  }
};

/// Computes `count` elements, and returns false if it met an integer division by zero. `out` may
/// be one of the operands that has step 1.
using Loop = bool (*)(const Stream* operands, void* out, int count, double alpha, double beta);

/// The loop of the elementwise op of this name on f32, with booleans as 0 and 1. May be null.
Loop float_loop(std::string_view name);
/// The same on s64. Comparisons give f32 booleans.
Loop integer_loop(std::string_view name);
/// The loop that picks its second or its third operand, of 4 or 8 bytes, by an f32 boolean.
Loop choice_loop(Index bytes);

/// The loops with which reductions and pools combine two rows of f32, f64 or s64.
struct Combiners {
  Loop sum, product, largest, smallest;
};
Combiners combiners(float type);
Combiners combiners(double type);
Combiners combiners(std::int64_t type);

/// Whether the op of this name is one that the registers of a product can apply: see `Epilogue`.
bool is_addition(std::string_view name);
bool is_rectifier(std::string_view name);

// encode.cpp
enum class Narrow { s8, u8, bf16, f16 };
/// The loop that casts f32 to such elements. The loops for f16 are null if the CPU cannot convert
/// it.
Loop narrowing_loop(Narrow to);
/// The loop that casts such elements, which it reads as they are stored, to f32.
Loop widening_loop(Narrow from);
/// The loop that rounds f32 to f16, and gives f32.
Loop f16_rounding_loop();
/// Writes the codes of up to 256 weights, and the four bytes of their scale and offset.
void encode_group(const float* x, Index count, int bits, std::uint8_t* header, std::uint8_t* codes);

// rows.cpp
/// Sums are kept in f64, so that they do not drift and the mean of equal numbers is that number.
double sum_row(const float* x, Index length);
/// Writes the sum of each row, over the divisor.
void sum_rows(const float* x, Index rows, Index length, double divisor, float* out);
/// Adds the sum of some rows to `totals`.
void add_rows(const float* x, Index rows, Index stride, Index width, double* totals);
void add_row(const float* x, Index length, float* to);
/// Of f32 or bf16 numbers, which have so many bytes. NaN if there is one.
float largest_magnitude(const void* x, Index length, Index bytes);
/// Moves each of `pending` to `out`, adding it, where x is the maximum `top` or is NaN.
void claim_row(const float* x, const float* top, float* pending, float* out, Index length);
/// NaN if there is one.
float extreme_row(const float* x, Index length, bool largest);
void softmax_rows(const float* x, float* out, Index rows, Index length, bool logarithm);
/// A layer norm, or without a bias an RMS norm.
void normalise_rows(const float* x, const float* weight, const float* bias, float* out, Index rows,
                    Index length, float eps);
/// Turns each of `pairs` pairs of a row by its angle. A pair is two neighbours if `interleaved`,
/// and else lies `pairs` apart. The tables have a number for each element, and the first sine of a
/// pair is negated.
void rotate_row(const float* x, const float* cosines, const float* sines, float* out, Index pairs,
                bool interleaved);

// attention.cpp
/// A [batch, heads, length, width] array whose last axis is contiguous.
template <class T>
struct Heads {
  T* data = nullptr;
  Index batch_stride = 0;
  Index head_stride = 0;
  Index row_stride = 0;

  template <class As = T>
  As* at(Index batch, Index head) const {
    return static_cast<As*>(data) + batch * batch_stride + head * head_stride;
  }
};

/// A row of s8 ends in one more element, from which its step follows: see `ops::Attention`.
enum class KeyType { f32, bf16, f16, s8 };

struct AttentionProblem {
  Index batches, heads, key_heads, queries, keys, depth, value_depth;
  float scale;
  bool causal;
  KeyType key_type;  ///< Of the keys and the values. A gradient takes f32 alone.
  Heads<const float> q;
  Heads<const void> k, v, mask;  ///< The mask holds floats, and its data may be null.
  Heads<float> out;
  /// Booleans beside a mask of floats, or null. Where one is false, the mask is the whole score.
  Heads<const void> counted = {};
  float if_no_key = 0;  ///< What a query gives whose scores are all -infinity: 0 or NaN.
  /// A gradient takes none of the rest. The lists have a number for each batch, or are null.
  const Index *lengths = nullptr, *rows = nullptr;
  Index window = 0;
  float soft_cap = 0;
};

/// The floats of scratch memory that so many threads need.
Index attention_scratch(const AttentionProblem& problem, Index threads);
void attend(const AttentionProblem& problem, float* scratch);

// attention_gradient.cpp
/// The gradients of the queries, the keys and the values, from that of the result.
struct AttentionGradient {
  Heads<const float> upstream;
  Heads<float> q, k, v;
};

/// The floats of scratch memory that each thread needs.
Index attention_gradient_scratch(const AttentionProblem& problem);
/// Writes the queries' gradient, and adds to the other two. `problem.out` is not used.
void attention_gradient(const AttentionProblem& problem, const AttentionGradient& gradient,
                        float* scratch);

/// What a kernel calls on each finished run of its output, while that is still in the cache. The
/// elements are numbered as they lie in memory, and gaps do not count.
struct Epilogue {
  void (*call)(const Epilogue& self, Index begin, Index end) = nullptr;
  const void* code = nullptr;
  const void* launch = nullptr;
  /// If all that `call` does is to add an array with the output's rows, to apply ReLU, or both, a
  /// product or a convolution may do that in its registers instead.
  const float* addend = nullptr;
  Index addend_stride = 0;  ///< Between its rows, or its pixels.
  bool relu = false;
  bool is_costly = false;  ///< A call costs as much as a run of a hundred numbers or more.

  bool is_plain() const { return addend || relu; }

  /// On `width` elements of each of `count` rows of this `length`, from element `first` on.
  void rows(Index first, Index count, Index width, Index length) const {
    if (!call) return;
    if (width == length) return call(*this, first, first + count * width);
    for (Index i = 0; i < count; ++i) call(*this, first + i * length, first + i * length + width);
  }
};

// matmul.cpp
/// One of its strides is 1.
struct Matrix {
  const float* data;
  Index row_stride;
  Index column_stride;

  Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

struct BatchedProduct {
  struct Axis {
    Index extent, a_stride, b_stride;
  };
  std::span<const Axis> batch;
  Index rows, depth, columns;
  Matrix a, b;
  const float* bias = nullptr;
  float* out = nullptr;  ///< Row-major.
  Epilogue epilogue = {};
};

/// The floats of scratch memory that each thread needs.
Index matmul_scratch(const BatchedProduct& problem);
void matmul(const BatchedProduct& problem, float* scratch);

// filter_gradient.cpp
/// Its channels are innermost.
struct Image {
  Index batch, channels, height, width;
  Index stride = channels;  ///< Between pixels: more, if it is a slice of a larger image.
};

/// The windows of a convolution over an image.
struct Windows {
  struct Axis {
    Index size, stride, dilation, before;
  };
  Image input, output;
  Axis down, across;
};

/// The floats of scratch memory that so many threads need.
Index filter_gradient_scratch(const Windows& windows, Index threads);
/// Writes [output channels, input channels, taps], from the gradient of the output.
void filter_gradient(const Windows& windows, Index threads, const float* x, const float* gradient,
                     float* out, float* scratch);

// packed.cpp, and coded.cpp with code_packing.cpp
/// Weights [depth, columns], in panels of a few columns that are each read from start to end.
struct Packing {
  Index bits;  ///< Of each weight: 32 or 16 for floats, and 8, 6, 5 or 4 for codes.
  Index depth;
  Index columns;
  Index group;  ///< A power of two from 16 to 256, and 0 for floats.
  Header header = Header::affine;
  bool is_f16 = false;  ///< Else floats of 16 bits are bf16.
};

/// Unpacked weights. Strides count elements. A column of codes is a row as files have it.
struct WeightSource {
  const void* data;
  Index depth_stride;
  Index column_stride;
  const float* scale = nullptr;  ///< Of each f32 column.
  /// [columns, blocks], for codes whose header is not in their rows. A block is one group or more.
  const float *steps = nullptr, *zeros = nullptr;
  Index block = 0;
};

// stored_codes.cpp
/// The stretch of a column that starts at `first`, as its format has stored it.
void read_codes(const Packing& packing, const WeightSource& source, Index column, Index first,
                CodeStretch& out);
/// All the weights of a column.
void decode_column(const Packing& packing, const WeightSource& source, Index column, float* out);

/// What rows of x become before they meet coded weights. No row is rounded if one holds a
/// NaN or an infinity.
enum class Rounding {
  none,
  halves,  ///< 16-bit integers.
  bytes,   ///< 8-bit integers, which are faster still if `multiplies_bytes()`.
  /// The same, but without VNNI so small that four products with 8-bit codes sum in 16 bits.
  small_bytes,
};

/// Computes the elements of a product's x from `begin` to `end`, row-major.
struct Prologue {
  void (*call)(const Prologue& self, Index begin, Index end, float* to) = nullptr;
  const void* code = nullptr;
  const void* launch = nullptr;
};

/// The floats of scratch memory that each thread needs for one.
inline Index prologue_scratch(const Packing& packing, Index rows) {
  return ((rows < 72 ? rows : 72) * packing.depth / 16 + 1) * 16;
}

struct Product {
  Packing packing;
  const void* weights;
  const float* x;
  Index rows;
  Index x_stride;
  const float* bias;  ///< May be null.
  float* out;         ///< [rows, columns]
  Index out_stride;
  Epilogue epilogue;
  Rounding rounding = Rounding::none;
  Index x_step = 1;  ///< Along the depth. If it is not 1, `x_stride` is, and the weights are f32.
  Prologue prologue = {};  ///< In the place of x, for f32 weights and several rows.
};

struct PackedKernels {
  Index (*bytes)(const Packing& packing);
  void (*pack)(const Packing& packing, const WeightSource& source, void* packed);
  /// The floats of scratch memory that a product needs.
  Index (*scratch)(const Packing& packing, Index rows, Index threads);
  void (*multiply)(const Product& product, float* scratch);
  /// Writes the weights of one column.
  void (*look_up)(const Packing& packing, const void* packed, Index column, float* out);
};
/// Every target's panels end at a multiple of so many columns, so these can be packed by
/// themselves.
inline constexpr Index packed_columns = 32;

PackedKernels float_kernels();
/// A packing in 16 bits that loses nothing of weights that were packed as f32, if there is one.
std::optional<Packing> exact_halves(const Packing& packing, const float* packed);
void pack_as_halves(const Packing& halves, const float* packed, void* out);
PackedKernels coded_kernels();
/// Those of them that do not multiply.
PackedKernels code_packers();
/// Whether the CPU has VNNI.
bool multiplies_bytes();
}  // namespace onednnl::native::simd
