// Weights in few bits.
module;
#include <memory>
#include <span>
#include <unordered_map>
export module onednnl.ops:precision;
import onednnl.core;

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
/// How many weights share a scale and an offset in codes of 4 or 8 bits.
constexpr Extent coded_group(Extent bits) { return bits == 4 ? 32 : 128; }
/// A row of codes has the scale and the offset of each group, as bf16, and then the codes. A weight
/// is `code * scale + offset`. Of two 4-bit codes, the first is the low half of their byte.
constexpr Extent coded_row_bytes(Extent depth, Extent bits) {
  return 4 * core::ceil_div(depth, coded_group(bits)) + core::ceil_div(depth * bits, 8);
}

/// What a weight has met as its input.
struct InputRange {
  core::Value reach;  ///< The largest magnitude in each channel.
  core::Value sum;    ///< Of each channel, over `count` places.
  Extent count = 0;
  bool has_negatives = false;
};
/// By the digest of the weight.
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

/// A weight [outputs, inputs, ...] in few bits.
struct Encoded {
  Precision precision = Precision::f32;
  core::Dims shape = {};
  /// bf16: the weight. int8 and int4: u8 rows, laid out as `coded_row_bytes` says.
  /// Static int8: s8 in the weight's shape.
  core::Value codes = {};
  /// Static int8 alone. An input x becomes the u8 `x / step + zero_point`, with a step for each
  /// channel, and the sum of products is multiplied by a scale for each output. Its offset
  /// is then added, which makes up for what rounding the weights does to the mean.
  core::Value scale = {};
  core::Value step = {};
  core::Value offset = {};
  Extent zero_point = 0;
};

/// The bits of each weight, for bf16 and the weight-only integer precisions.
constexpr Extent bits_of(Precision precision) {
  return precision == Precision::bf16 ? 16 : precision == Precision::int4 ? 4 : 8;
}
/// The precision that a weight of this shape gets when `wanted` is asked for. `table` says that its
/// rows are looked up.
Precision precision_for(const core::Dims& shape, Precision wanted, bool table = false);
/// Whether a weight [outputs, inputs, ...] has inputs enough for fewer bits to matter. A precision
/// that leaves all such weights as they are is refused.
inline bool is_sizeable(const core::Dims& shape) {
  return shape.rank() >= 2 && shape.product() >= coded_group(4) * shape[0] && shape[0] > 0;
}
/// Fails, for `wanted` has changed nothing, with what it applies to.
[[noreturn]] void refuse_idle(Precision wanted);
/// The weight has any floating dtype. Static int8 needs the range.
Encoded encode(const core::Value& given, Precision precision, const InputRange* range);
/// Whether the parts fit each other, as those from a file may not.
bool is_whole(const Encoded& encoded);
/// The weight as f32. In a graph, the precision pass finds the codes behind it.
core::Value decode(const Encoded& encoded);
/// What a node of `decode` was made from.
Encoded encoded_in(const core::Node& node, std::span<const core::Value> inputs);
}  // namespace onednnl::ops
