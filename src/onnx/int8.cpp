// Finds convolutions and products of dequantised operands. Their weight becomes one of static int8,
// with the input's own step and zero point, so the precision pass recovers exactly the same codes.
module;
#include <cmath>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// `(codes - zero_point) * scale`.
struct Dequantized {
  Made codes, zero_point, scale;
};

std::optional<Dequantized> dequantized(const Made& x) {
  if (x.op() != Op::multiply || x[0].op() != Op::subtract || x[0][0].op() != Op::cast) return {};
  const Dequantized parts{x[0][0][0], x[0][1], x[1]};
  const DType dtype = parts.codes.value().dtype();
  if ((dtype != DType::s8 && dtype != DType::u8) || parts.codes.shape() != x.shape() ||
      parts.zero_point.is_variable() || parts.scale.is_variable())
    return {};
  return parts;
}

/// The values of an activation are `(code - zero_point) * step`, for codes from 0 to 255.
struct Steps {
  double step = 0;
  double zero_point = 0;
};

/// Whether it is rounded, with a whole number in place of NaN, as `as_rounding` writes it.
bool is_whole(const Made& x) {
  if (x.op() != Op::where || !x[0].is_nan_of(x[2]) || x[2].op() != Op::round) return false;
  const double for_nan = known_number(x[1].value()).value_or(0.5);
  return for_nan == std::floor(for_nan);
}

/// Products of two such scales, and of a sum of s32, neither overflow nor vanish in f32.
bool is_ordinary(double scale) { return scale > 1e-14 && scale < 1e14; }

std::optional<Steps> steps_of(const Made& x) {
  if (x.op() != Op::multiply) return {};
  Steps steps{.step = known_number(x[1].value()).value_or(0)};
  if (const std::optional<Dequantized> parts = dequantized(x)) {
    steps.zero_point = known_number(parts->zero_point.value()).value_or(0.5) +
                       (parts->codes.value().dtype() == DType::s8 ? 128 : 0);
  } else if (x[0].op() == Op::clamp && is_whole(x[0][0])) {
    const core::Params bounds = x[0].node().params;
    if (bounds.beta - bounds.alpha != 255) return {};
    steps.zero_point = -bounds.alpha;
  } else {
    return {};
  }
  const bool valid = is_ordinary(steps.step) && steps.zero_point >= 0 && steps.zero_point <= 255 &&
                     steps.zero_point == std::floor(steps.zero_point);
  return valid ? std::optional{steps} : std::nullopt;
}

/// Without VNNI, oneDNN sums two products of u8 and s8 in 16 bits, which saturate.
bool sums_in_32_bits() {
#ifdef __x86_64__
  const bool capped = std::getenv("ONEDNN_MAX_CPU_ISA") || std::getenv("DNNL_MAX_CPU_ISA");
  return !capped && (__builtin_cpu_supports("avx512vnni") || __builtin_cpu_supports("avxvnni"));
#else
  return true;
#endif
}

/// The codes as s8 around zero, if they are symmetric and this CPU multiplies them exactly.
std::optional<Value> symmetric_codes(const Dequantized& weight) {
  const Value &codes = weight.codes.value(), &zero_point = weight.zero_point.value();
  const double centre = codes.dtype() == DType::u8 ? 128 : 0;
  if (extreme(Op::min, zero_point) != centre || extreme(Op::max, zero_point) != centre) return {};
  if (!sums_in_32_bits() &&
      (extreme(Op::min, codes) < centre - 64 || extreme(Op::max, codes) > centre + 64))
    return {};
  return centre == 0 ? codes : ops::cast(ops::cast(codes, DType::f32) - centre, DType::s8);
}
}  // namespace

std::optional<Value> as_rounding(const Made& y) {
  const std::optional<Dequantized> parts = dequantized(y);
  if (!parts || parts->codes.op() != Op::cast || parts->codes[0].op() != Op::add) return {};
  const Made levels = parts->codes[0][0];
  const std::optional<double> zero = known_number(parts->zero_point.value());
  if (!zero || levels.op() != Op::round || levels.value().dtype() != DType::f32 ||
      levels.shape() != y.shape() || !parts->codes[0][1].is_number(*zero) ||
      *zero != std::floor(*zero))
    return {};
  const double least = (parts->codes.value().dtype() == DType::s8 ? -128 : 0) - *zero;
  // The cast gives the code 0 for NaN.
  const Value whole = ops::where(ops::is_nan(levels.value()), -*zero, levels.value());
  return ops::clamp(whole, least, least + 255) * parts->scale.value();
}

std::optional<Value> as_int8(const Made& y) {
  const bool product = y.op() == Op::matmul;
  const bool turned = product && y[1].op() == Op::transpose;
  const std::optional<Dequantized> weight = dequantized(turned ? y[1][0] : y[1]);
  if (!weight || y[1].is_variable() || (product && y[1].shape().rank() != 2)) return {};
  // These ops only move or choose elements, which so stay on their steps.
  Made source = y[0];
  while (core::is_view(source.op()) || source.op() == Op::max_pool) source = source[0];
  const std::optional<Steps> steps = steps_of(source);
  if (!steps) return {};

  const int outputs_axis = product && !turned ? 1 : 0;
  const Dims& stored = weight->codes.shape();
  const Dims per_output = Dims::filled(stored.rank(), 1).with(outputs_axis, stored[outputs_axis]);
  constexpr Extent most_terms = 1 << 16;  // Any more could overflow a sum of s32.
  if (!core::rules::broadcast_to(weight->scale.shape(), per_output) ||
      stored.product() > most_terms * stored[outputs_axis] ||
      !is_ordinary(extreme(Op::min, weight->scale.value())) ||
      !is_ordinary(extreme(Op::max, weight->scale.value())))
    return {};
  const std::optional<Value> symmetric = symmetric_codes(*weight);
  if (!symmetric) return {};

  const Value codes = ops::swap_axes(*symmetric, 0, outputs_axis);
  const Extent outputs = codes.shape()[0];
  const Value scales =
      ops::reshape(ops::broadcast_to(weight->scale.value(), per_output), {outputs});
  const Value decoded =
      ops::decode({.precision = Precision::static_int8,
                   .shape = codes.shape(),
                   .codes = codes,
                   .scale = scales * steps->step,
                   .step = filled(DType::f32, {y[0].shape()[product ? -1 : 1]}, steps->step),
                   .offset = filled(DType::f32, {outputs}, 0),
                   .zero_point = static_cast<Extent>(steps->zero_point)});
  Values inputs{y[0].value(), product ? ops::swap_axes(decoded, 0, 1) : decoded};
  const core::Node node = y.node();
  if (node.inputs.size() > 2) inputs.push_back(y[2].value());
  return ops::emit(node, inputs);
}
}  // namespace onednnl::importer
