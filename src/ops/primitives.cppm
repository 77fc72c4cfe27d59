// The attributes and the inputs of each primitive op. Its definition is in its family's file. An op
// that names no inputs has one.
module;
#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>
export module onednnl.ops:primitives;
import onednnl.core;
import :precision;

export namespace onednnl::ops {
using core::Dims;
using core::DType;
using core::Node;
using core::Op;
using core::OpDef;
using core::Outputs;
using core::Slot;
using core::Value;
using core::Word;

/// An operand that is a tensor or a plain number. It refers to its tensor.
struct Term {
  const Value* tensor = nullptr;
  double real = 0;
  std::int64_t integer = 0;
  bool is_integer = false;

  Term(const Value& value) : tensor(&value) {}
  Term(double number) : real(number) {}
  template <std::integral T>
  Term(T number)
      : real(static_cast<double>(number)),
        integer(static_cast<std::int64_t>(number)),
        is_integer(std::is_signed_v<T> || integer >= 0) {}
};

// unary.cpp, binary.cpp and activations.cpp
/// What patterns may know of an elementwise op.
struct Algebra {
  enum Kind {
    other,
    sum,         ///< Of its operands, each times its number.
    product,     ///< Of its operands, each to the power of its number.
    power,       ///< The first operand to the power of the second.
    choice,      ///< The second operand where the first is true, and else the third.
    conversion,  ///< To another dtype.
  };
  Kind kind = other;
  std::array<double, 2> numbers = {};

  bool operator==(const Algebra&) const = default;
};
inline constexpr Algebra plain_sum{Algebra::sum, {1, 1}}, plain_difference{Algebra::sum, {1, -1}},
    plain_product{Algebra::product, {1, 1}};

/// The definition of every op that `is_elementwise`.
struct Elementwise : OpDef {
  enum class Takes { floats, numbers, bits, any };
  /// An element of each operand, and the op for its attributes.
  struct Scalars {
    double x, y;
    const Op& op;
  };

  Takes takes = Takes::floats;
  int arity = 1;
  bool compares = false;  ///< Its result is boolean.
  /// What it means on floats, which serves as its kernel for f64. Casts, `where` and the bitwise
  /// ops have none.
  double (*formula)(Scalars s) = nullptr;
  Algebra algebra = {};

  static const Elementwise& of(const Op& op) { return static_cast<const Elementwise&>(op.def()); }
};
/// Those without attributes are functions too.
struct Unary : Elementwise {
  Value operator()(const Value& x) const;
};
struct Binary : Elementwise {
  Value operator()(Term a, Term b) const;
};

extern const Unary neg, abs, sign, sqrt, rsqrt, reciprocal, exp, expm1, log, log1p, round, floor,
    ceil, trunc, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf,
    bitwise_not, relu, gelu, gelu_tanh, sigmoid, silu, mish, hardswish;
/// `if_positive(x, y)` is y where x > 0, and else 0. `gelu_gradient(x, y)` is y times GELU's slope.
/// A factor or a divisor that is a number stays f32 beside a tensor of bf16 or f16.
extern const Binary add, subtract, multiply, divide, floor_divide, remainder, pow, atan2, maximum,
    minimum, bitwise_and, bitwise_or, bitwise_xor, equal, not_equal, less, less_equal, greater,
    greater_equal, if_positive, gelu_gradient;

struct Cast {
  Word<DType> to;
  static const Elementwise def;
};
struct Choose {
  enum { condition, if_true, if_false };
  static const Elementwise def;
};
struct Clamp {
  double low = 0, high = 0;
  static const Elementwise def;
};
struct LeakyRelu {
  double slope = 0;
  static const Elementwise def;
};
struct Elu {
  double alpha = 1;
  static const Elementwise def;
};
struct Softplus {
  double beta = 1;
  static const Elementwise def;
};
struct Hardsigmoid {
  double slope = 0, offset = 0;
  static const Elementwise def;
};

// creation.cpp
/// A vector of `start + i * step`: of s64 from the integers, and else from the reals. No input.
struct Iota {
  Word<DType> dtype;
  Extent count = 0, start = 0, step = 1;
  double real_start = 0, real_step = 1;
  static const OpDef def;
};
/// f32 or f64 numbers, uniform in [0, 1) or normal, or 63 random bits as s64.
struct Random {
  enum { state };
  Word<DType> dtype;
  Dims shape;
  Word<bool> is_normal;
  static const OpDef def;
};

// views.cpp
struct Reshape {
  Dims shape;
  static const OpDef def;
};
struct Transpose {
  Dims order;
  static const OpDef def;
};
struct Broadcast {
  Dims shape;
  static const OpDef def;
};
struct Slice {
  Extent axis = 0, start = 0, step = 1, count = 0;
  static const OpDef def;
};

// shaping.cpp
/// Of any number of inputs.
struct Concat {
  Extent axis = 0;
  static const OpDef def;
};

// indexing.cpp. Indices are s64.
/// The indices are a vector.
struct Take {
  enum { x, indices };
  Extent axis = 0;
  static const OpDef def;
};
struct Gather {
  enum { x, indices };
  Extent axis = 0;
  static const OpDef def;
};
struct Scatter {
  enum { x, indices, source };
  Extent axis = 0;
  Word<bool> adds;
  static const OpDef def;
};
/// The start is one number, or has one for each entry of the part's first axis. With `rows`, those
/// entries go to these distinct entries of x.
struct UpdateSlice {
  enum { x, part, start };
  static constexpr Slot rows{3};
  Extent axis = 0;
  static const OpDef def;
};

// reductions.cpp. The reduced axes stay, with extent 1.
enum class Reducer { sum, mean, prod, max, min };
/// It reads a narrow input as it is. Sums of floats give their working type, and those of integers
/// s64.
struct Reduce {
  Word<Reducer> kind;
  Dims axes;  ///< Ascending.
  static const OpDef def;
};
struct ArgExtreme {
  Extent axis = 0;
  Word<bool> largest;
  static const OpDef def;
};
struct Argsort {
  Extent axis = 0, count = 0;
  Word<bool> descending;
  static const OpDef def;
};
struct Cumsum {
  Extent axis = 0;
  static const OpDef def;
};

// norms.cpp
struct Softmax {
  Extent axis = 0;
  Word<bool> logarithm;
  static const OpDef def;
};
/// Over the last axis: a layer norm, or else an RMS norm, which has no bias.
struct RowNorm {
  enum { x, weight };
  static constexpr Slot bias{2};
  double eps = 0;
  Word<bool> centres;
  static const OpDef def;
};
struct BatchNorm {
  enum { x, weight, bias, mean, variance };
  double eps = 0;
  Word<bool> has_own_statistics;  ///< The mean and the variance are those of x.
  static const OpDef def;
};
struct GroupNorm {
  enum { x, weight, bias };
  double eps = 0;
  Extent groups = 1;
  static const OpDef def;
};

/// What products and convolutions share: `(x - zero_point) weight * scale + bias`, where the last
/// two have an element for each output channel. The scale is that of a folded batch norm, or of
/// weights in s8, beside which x is u8.
struct Layer {
  enum { x, weight };
  static constexpr Slot bias{2}, scale{3};
  Extent zero_point = 0;
  Word<bool> gives_f32;  ///< Else the result has the dtype of x.
};

// products.cpp
/// A stack of rows by one matrix, or without a bias, two stacks of matrices of one rank.
struct Matmul : Layer {
  static const OpDef def;
};

// convolutions.cpp
using Windows = std::array<core::Window, 3>;
struct Convolution : Layer {
  Windows windows;
  Extent groups = 1;
};
struct Conv : Convolution {
  static const OpDef def;
};
/// A window's `after` is less the output padding, and so may be negative.
struct ConvTranspose : Convolution {
  Word<bool> is_gradient;  ///< Of a convolution's input.
  static const OpDef def;
};
/// The gradient of a convolution's weight.
struct ConvWeightGradient {
  enum { x, upstream };
  Windows windows;
  Extent groups = 1;
  static const OpDef def;
};

// pools.cpp
struct Pool {
  Word<bool> averages;  ///< Else it takes the maximum.
  Word<bool> adaptive;  ///< The windows follow from the sizes of the input and the result.
  Word<bool> counts_padding;
  Windows windows;
  std::array<Extent, 3> size = {};  ///< Of the result's spatial axes.
  static const OpDef def;
};
/// The gradient of a pool's input. That of a max pool also reads the pool's input and its result.
struct Unpool {
  enum { upstream };
  static constexpr Slot x{1}, pooled{2};
  Pool pool;
  std::array<Extent, 3> size = {};  ///< Of the pool's input.
  static const OpDef def;
};
/// Picks from `source` where a max pool picked from x: the transpose of its `Unpool`.
struct MaxPick {
  enum { source, x, pooled };
  Pool pool;
  static const OpDef def;
};
/// Linear interpolation.
struct Interpolate {
  Dims shape;
  Word<bool> align_corners;
  static const OpDef def;
};

// attention.cpp
/// On [batch, heads, length, depth]. The mask is added to the scores, in the working type, and
/// where the booleans `counted` are false, it is the whole score. The key length is one s64, or one
/// for each sequence, and `rows` says where in k and v each sequence has its keys.
///
/// Beside f32 queries, k and v may be narrower. A row of s8 has one more element e, and its codes
/// count steps of 2^(e / 4). With e = -128 they stand for NaN.
struct Attention {
  enum { q, k, v };
  static constexpr Slot mask{3}, key_length{4}, counted{5}, rows{6};
  double scale = 1;
  double if_no_key = 0;  ///< What a query gives whose scores are all -infinity: 0 or NaN.
  Word<bool> causal;
  Extent window = 0;  ///< This and the cap are 0 if there is none.
  double soft_cap = 0;
  static const OpDef def;

  /// Whether it needs nothing that the kernels of other libraries, and those of the gradient, lack.
  bool is_plain(const Node& node) const { return window == 0 && soft_cap == 0 && !node.has(rows); }
};
/// Its outputs are the gradients of q, k and v. It always has `upstream`. It is plain, and has no
/// `counted` and at most one key length.
struct AttentionGradient : Attention {
  static constexpr Slot upstream{7};
  static const OpDef def;
};

// transformer.cpp
/// Turns the pairs of x [batch, heads, length, depth]: `x * cosines + partner * sines`, where the
/// tables are [batch or 1, 1, length, depth]. A pair is two neighbours, or lies half the depth
/// apart.
struct Rotate {
  enum { x, cosines, sines };
  Word<bool> interleaved;
  static const OpDef def;
};

// low_rank.cpp
/// `weight + up down * scale`. `linear` takes it apart, and so never forms it.
struct LowRankUpdate {
  enum { weight, down, up };
  double scale = 1;
  static const OpDef def;
};

// recurrent.cpp
/// A `classic_gru` resets the state before its product, and a `gru` after. `tanh` has no gates.
enum class Cell { lstm, gru, augru, classic_gru, tanh };
/// One layer in one direction, on [steps, batch, inputs]. Its outputs are h after each step, the
/// last h, and for an LSTM the last c. The weights are [gates * hidden, inputs], with the gates in
/// oneDNN's order: i, f, g, o, or for a GRU z, r, n. So is the bias, but that a `gru` and an
/// `augru` have a fourth part: that of n's which the reset gate multiplies.
struct Recurrent {
  enum { x, h, weight_ih, weight_hh, bias };
  static constexpr Slot c{5}, attention{6};
  Word<Cell> cell;
  Word<bool> reverse;
  static const OpDef def;
};

// formats.cpp
/// f32 rows to the rows of codes of a format that has blocks.
struct Encode {
  WeightFormat format;
  static const OpDef def;
};
/// The parts of an `Encoded` to f32. The codes decide the number of rows.
struct Decode {
  enum { codes };
  static constexpr Slot scale{1}, step{2}, offset{3};
  WeightFormat format;
  Dims shape;
  Extent zero_point = 0;
  static const OpDef def;
};
/// The rows of a matrix that a vector of indices names, as f32.
struct CodedRows {
  enum { codes, indices };
  WeightFormat format;
  Extent width = 0;
  static const OpDef def;
};
/// A product of f32 rows and the codes of a weight, which have a row for each output.
struct CodedMatmul : Layer {
  WeightFormat format;
  static const OpDef def;
};

/// The same with codes as other libraries write them. They are u8 [outputs, bytes], the first of
/// two of 4 bits in the low half, and stand for `(code - zero) * step`. Steps and zeros are f32
/// [outputs, blocks]. Without zeros, the middle code stands for 0.
struct BlockMatmul : Layer {
  static constexpr Slot steps{4}, zeros{5};
  Extent bits = 4;       ///< Or 8.
  Extent block = 32;     ///< A power of two, from 16 on.
  Extent row_bits = 32;  ///< Each block of x may be rounded to integers of 16 or of 8 bits.
  static const OpDef def;
};

// integers.cpp
/// f32 as u8 codes that span its range and 0. Its further outputs are their step and zero point.
struct DynamicQuantize {
  static const OpDef def;
};
/// Replaces each u8 or s8 by its entry in a table of 256 bytes, whose first is for the lowest code.
struct Recode {
  enum { codes, table };
  static const OpDef def;
};
/// How the f32 result y of a layer becomes codes: `clamp(round(y), low, high) + zero_point`, or
/// with a table its entry of that number. With an addend, `(code - own_zero) * own_factor` and
/// `(addend - addend_zero) * addend_factor` are then added, and become codes in their turn.
struct Requantization {
  float low = 0, high = 0, zero_point = 0;
  float own_zero = 0, own_factor = 0, addend_zero = 0, addend_factor = 0;
  float total_low = 0, total_high = 0, total_zero = 0;
};
/// The s32 sums of `(x - x_zero) (weight - weight_zero)` and `offset`, where x and the weight are
/// u8 or s8, as their zero points are. If it `gives` f32, they are multiplied by `x_step * scale`,
/// and the bias is added. If it gives u8 or s8, that is then held under the ceiling and
/// requantised. With an `x_factor` for each channel, x is f32, and first becomes the u8
/// `round(x * x_factor) + x_zero`. The other inputs that belong to x have rank 0, the addend has
/// the result's shape, the table has 256 bytes, and the rest are vectors over the outputs.
struct IntegerLayer : Convolution {
  static constexpr Slot x_zero{4}, x_step{5}, weight_zero{6}, offset{7}, addend{8}, table{9},
      ceiling{10}, x_factor{11};
  Word<DType> gives = DType::s32;
  Requantization codes = {};
};
/// A stack of rows by one matrix.
struct IntegerMatmul : IntegerLayer {
  static const OpDef def;
};
struct IntegerConv : IntegerLayer {
  static const OpDef def;
};

// custom.cpp. The code is in `Op::custom`.
struct Custom {
  std::uint64_t serial = 0;
  Word<DType> dtype;
  Dims shape;
  static const OpDef def;
};
}  // namespace onednnl::ops
