// Weights in few bits: their formats, values that stay encoded, and what a precision asks for.
module;
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
export module onednnl.ops:precision;
import onednnl.core;
import :options;

export namespace onednnl {
/// How the constant weights of a model are stored and multiplied.
enum class Precision {
  f32,          ///< As they are.
  bf16,         ///< Rounded to bf16, as are the operands of products with variable weights.
  int8,         ///< Those of matrix products in 8 bits, with a scale for each 128.
  int4,         ///< The same in 4 bits, with a scale for each 32.
  static_int8,  ///< Convolutions and products in 8-bit arithmetic. Needs a calibration.
};
}  // namespace onednnl

export namespace onednnl::ops {
/// The inputs that calibration has seen a weight multiply.
struct InputRange {
  core::Value magnitude;  ///< The largest in each channel.
  core::Value sum;        ///< Of each channel, over `count` places.
  Extent count = 0;
  bool has_negatives = false;
};

// formats.cpp
struct Encoded;

/// A row of the table of weight formats. A provider finds its kernels for one by its name.
struct FormatDef {
  std::string_view name;               ///< As files and `explain` have it.
  std::optional<Precision> precision;  ///< The one that asks for it.
  core::DType dtype;                   ///< Of the codes.
  Extent bits;                         ///< Of each code.
  /// How many weights of a row share their scales, and the bytes that those take. The weight is
  /// then a matrix, and its codes are rows of bytes. With 0, they have the weight's shape.
  Extent block = 0, scale_bytes = 0;
  /// A layer rounds its input to u8 too. The rows of other formats can be decoded one by one.
  bool quantizes_input = false;
  /// Fills in the parts. The range is there if the format `quantizes_input`. Null for a format that
  /// only comes from files.
  void (*encode)(Encoded& encoded, const core::Value& weight, const InputRange* range) = nullptr;
  /// The weight as f32, from simpler ops. Null if it takes a kernel.
  core::Value (*decode)(const Encoded& encoded) = nullptr;

  /// The floats of a file as it has them. They count as plain f32 weights, which take less memory.
  bool is_exact() const { return !precision && block == 0; }
  /// GGUF's blocks are never cut short.
  bool has_whole_blocks() const { return !precision && block > 0; }
  Extent row_bytes(Extent depth) const {
    return scale_bytes * core::ceil_div(depth, block) + core::ceil_div(depth * bits, 8);
  }
  core::Dims shape_of_codes(const core::Dims& weight) const {
    return block > 0 ? weight.with(1, row_bytes(weight[1])) : weight;
  }
};

/// Refers to a row of the table, and can be an attribute of an op.
struct WeightFormat {
  static std::optional<WeightFormat> of(Precision precision);
  /// The exact one for floats of 16 bits.
  static std::optional<WeightFormat> keeping(core::DType dtype);
  static std::optional<WeightFormat> named(std::string_view name);
  const FormatDef* operator->() const;
  bool operator==(const WeightFormat&) const = default;

  Extent row = 0;
};

/// A weight [outputs, inputs, ...] in few bits. docs/precision.md gives the layouts.
struct Encoded {
  WeightFormat format = {};
  core::Dims shape = {};
  core::Value codes = {};
  /// If the format `quantizes_input`: an input x becomes the u8 `x / step + zero_point`, with a
  /// step for each channel, and the sum of products is multiplied by a scale for each output. Its
  /// offset is then added, which makes up for what rounding the weights does to the mean.
  core::Value scale = {};
  core::Value step = {};
  core::Value offset = {};
  Extent zero_point = 0;
};

/// The weight has any floating dtype.
Encoded encode(const core::Value& weight, WeightFormat format, const InputRange* range);
/// Whether the parts fit each other, as those from a file may not.
bool is_consistent(const Encoded& encoded);
/// The weight as f32. In a graph, the precision pass finds the codes behind it.
core::Value decode(const Encoded& encoded);
/// What a node was decoded from, if `decode` made it.
std::optional<Encoded> decoded_from(core::Graph& graph, core::NodeId id);
/// The product of f32 rows and the codes of a matrix, which have a row for each output.
core::Value coded_matmul(const core::Value& x, const Encoded& weight, const core::Value& bias);
/// Some rows of a matrix, as f32.
core::Value coded_rows(const Encoded& table, const core::Value& indices);
/// A value that has a floating dtype to its user, and stays encoded in memory.
core::Value encoded_value(Encoded encoded, core::DType dtype);
/// The parts of such a value, or of the one that it is a view of. Null for any other.
const Encoded* parts_of(const core::Value& value);
/// The same, but null for an exact format.
const Encoded* quantized_parts_of(const core::Value& value);
/// By what a calibration knows a weight. An exact one goes by its floats, as a graph has them.
core::Digest identity_of(const core::Value& weight);

/// Each byte of the last axis as the u8 codes of 2, 4 or 8 bits in it, the lowest first.
core::Value unpacked_codes(const core::Value& bytes, Extent bits);

// integers.cpp
/// Codes of u8 or s8, and a zero point of their dtype that broadcasts to them, or is empty for 0.
struct Codes {
  core::Value codes;
  core::Value zero_point = {};
};
/// The u8 codes of f32 numbers, their step and their zero point.
core::Outputs quantize_dynamically(const core::Value& x);
/// These give exact sums as s32. The offset is empty, or s32 with an element for each output.
core::Value integer_matmul(const Codes& a, const Codes& b, const core::Value& offset = {});
core::Value integer_conv(const Codes& x, const Codes& weight, const core::Value& offset,
                         const ConvOptions& options);
/// The op that gives a layer's sums from codes, if there is one. The layer is of floats.
std::optional<core::Op> in_integers(const core::Op& layer);
/// Whether the op's attributes are an `IntegerLayer`.
bool is_integer_layer(const core::Op& op);

// precision.cpp
/// By the identity of the weight.
using Ranges = std::unordered_map<core::Digest, InputRange, core::Digest::Hash>;

/// While one lives, this thread's eager convolutions and products note their inputs' ranges.
class Observer {
 public:
  explicit Observer(Ranges& ranges) : scope_(&ranges) {}

  static bool is_active();
  /// `weight` is [outputs, inputs, ...], and `axis` is that of the input's channels.
  static void observe(const core::Value& weight, const core::Value& input, int axis);

 private:
  core::ContextScope<&core::ThreadContext::calibration> scope_;
};

struct PrecisionOptions {
  Precision precision = Precision::f32;
  std::shared_ptr<const Ranges> ranges = {};

  /// Fails unless static int8, and it alone, has ranges.
  void check() const;
};

/// The format that a weight of this shape gets when `wanted` is asked for, unless it stays as it
/// is. `is_table` says that its rows are looked up.
std::optional<WeightFormat> format_for(const core::Dims& shape, Precision wanted,
                                       bool is_table = false);
/// Whether a weight [outputs, inputs, ...] has inputs enough for fewer bits to matter. A precision
/// that leaves all such weights as they are is refused.
bool is_worth_encoding(const core::Dims& shape);
/// Fails, for `wanted` has changed nothing, with what it applies to.
[[noreturn]] void refuse_unused(Precision wanted);
}  // namespace onednnl::ops
