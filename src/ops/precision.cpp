// What a precision asks of a weight, and observing the ranges that static int8 needs.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// Fewer inputs than a block of int4 are not worth encoding.
constexpr Extent fewest_inputs = 32;

float only_element(const Value& x) { return *core::to_host<float>(x); }
}  // namespace

bool Observer::is_active() { return core::thread_context().calibration != nullptr; }

void Observer::observe(const Value& weight, const Value& input, int axis) {
  auto* observed = static_cast<Ranges*>(core::thread_context().calibration);
  if (!observed || !core::is_floating(input.dtype()) || input.size() == 0 ||
      core::Recording::graph_for(std::array{weight, input}))
    return;
  const Value x = cast(input, DType::f32);
  // A layer on so few channels, such as the first on an image, loses most. Unless its windows are
  // large, it also gains least.
  if (x.shape()[axis] < 8 && weight.shape().without(0).product() < 128) return;
  const Value rows = unsqueeze(x, 0);
  const Dims others = Dims::iota(rows.rank()).without(checked_axis(axis, x.rank()) + 1);
  const Value magnitude = reduce(Reducer::max, abs(rows), others, false);
  check(std::isfinite(only_element(reduce(Reducer::max, magnitude, {}, false))), Errc::not_finite,
        "its input {} holds a NaN or an infinity, and so has no range", x);
  InputRange& range = (*observed)[identity_of(weight)];
  range.magnitude = range.magnitude.ok() ? maximum(range.magnitude, magnitude) : magnitude;
  const Value sum = reduce(Reducer::sum, rows, others, false);
  range.sum = range.sum.ok() ? range.sum + sum : sum;
  range.count += x.size() / sum.size();
  range.has_negatives |= only_element(reduce(Reducer::min, x, {}, false)) < 0;
}

void PrecisionOptions::check() const {
  core::check(precision == Precision::f32 || WeightFormat::of(precision), Errc::invalid_arguments,
              "the precision is none of its enumerators");
  core::check((precision == Precision::static_int8) == (ranges != nullptr), Errc::invalid_arguments,
              ranges ? "a calibration serves static_int8 alone"
                     : "static_int8 needs a calibration, from `calibrate`");
}

std::optional<WeightFormat> format_for(const Dims& shape, Precision wanted, bool is_table) {
  const std::optional<WeightFormat> format = WeightFormat::of(wanted);
  if (!format || shape.rank() < 2 || shape.contains(0)) return std::nullopt;
  if ((*format)->block == 0) return format;
  if (shape.rank() > 2 || shape[1] < fewest_inputs) return std::nullopt;
  // Tables, and the layer that scores a vocabulary, lose too much at four bits.
  return is_table || shape[0] >= 16 * shape[1] ? WeightFormat::of(Precision::int8) : format;
}

bool is_worth_encoding(const Dims& shape) {
  return shape.rank() >= 2 && shape.product() >= fewest_inputs * shape[0] && shape[0] > 0;
}

void refuse_unused(Precision wanted) {
  const WeightFormat format = WeightFormat::of(wanted).value();
  fail(Errc::invalid_arguments,
       "the precision {} would change nothing: it applies to the constant, unquantized weights of "
       "{}",
       format->name,
       format->block == 0 ? "convolutions and matrix products"
                          : "matrix products, and convolutions take bf16 or static_int8");
}
}  // namespace onednnl::ops
