// Encoding weights, and observing the ranges that static int8 needs.
module;
#include <array>
#include <cmath>
#include <initializer_list>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// A weight as [groups, outputs of a group, inputs of a group, taps].
Value in_groups(const Value& weight, Extent channels) {
  const Extent groups = channels / weight.shape()[1];
  return reshape(weight, {groups, weight.shape()[0] / groups, weight.shape()[1], -1});
}

Value over_inputs(const Value& vector, const Value& grouped) {
  return reshape(vector, {grouped.shape()[0], 1, grouped.shape()[2], 1});
}

Value largest(const Value& x, const Dims& axes) { return reduce(Reducer::max, abs(x), axes, true); }

/// No less than a share of the largest element, and never 0.
Value floored(const Value& x, double share) {
  return maximum(x, maximum(largest(x, {}) * share, 1e-30));
}

Encoded encode_static(const Value& weight, const InputRange& range) {
  const Value grouped = in_groups(weight, range.reach.size());
  const Value reach = over_inputs(range.reach, grouped);
  // A channel with large inputs and small weights hands half of the gap to them, as SmoothQuant
  // (Xiao et al.) does. The floor leaves room for channels that calibration found quiet.
  const Value filters = maximum(largest(grouped, {2, 3}), 1e-30);
  const Value balance =
      sqrt(floored(reach, 1.0 / 64)) / sqrt(floored(largest(grouped / filters, {1, 3}), 1.0 / 64));
  // The floor is for a layer that calibration saw only zeros of.
  const Value step =
      maximum(balance * largest(reach / balance, {}) / (range.has_negatives ? 127 : 255), 1e-30);
  // Seven bits: without VNNI, two products of u8 and full s8 overflow the 16 bits that sum them.
  const Value scaled = grouped * step;
  const Value scale = maximum(largest(scaled, {2, 3}) / 63, 1e-37);
  // Neighbouring pixels are alike, so each tap's rounding error is passed on to the next. That can
  // give a code of 64, which still fits.
  const Value running = round(cumsum(scaled / scale, 3));
  const Value codes = running - pad(running, {3}, 1, -1, {});
  const Value mean = over_inputs(range.sum, grouped) / range.count / step;
  return {
      .precision = Precision::static_int8,
      .shape = weight.shape(),
      .codes = reshape(cast(codes, DType::s8), weight.shape()),
      .scale = reshape(scale, {-1}),
      .step = reshape(step, {-1}),
      .offset = reshape(reduce(Reducer::sum, (scaled - codes * scale) * mean, {2, 3}, false), {-1}),
      .zero_point = range.has_negatives ? 128 : 0};
}

float only_element(const Value& x) { return *core::to_host<float>(x); }
}  // namespace

bool Observer::is_active() { return core::thread_context().calibration != nullptr; }

void Observer::observe(const Value& weight, const Value& input, int axis) {
  auto* observed = static_cast<Ranges*>(core::thread_context().calibration);
  if (!observed || !core::is_floating(input.dtype()) || input.size() == 0 ||
      core::Recording::graph_for(std::array{weight, input}))
    return;
  const Value x = cast(input, DType::f32);
  // A layer on so few channels, such as the first on an image, loses most and gains least.
  if (x.shape()[axis] < 8) return;
  const Value rows = unsqueeze(x, 0);
  const Dims others = Dims::iota(rows.rank()).without(checked_axis(axis, x.rank()) + 1);
  const Value reach = reduce(Reducer::max, abs(rows), others, false);
  check(std::isfinite(only_element(reduce(Reducer::max, reach, {}, false))), Errc::not_finite,
        "its input {} holds a NaN or an infinity, and so has no range", x);
  InputRange& range = (*observed)[core::digest_of(weight)];
  range.reach = range.reach.ok() ? maximum(range.reach, reach) : reach;
  const Value sum = reduce(Reducer::sum, rows, others, false);
  range.sum = range.sum.ok() ? range.sum + sum : sum;
  range.count += x.size() / sum.size();
  range.has_negatives |= only_element(reduce(Reducer::min, x, {}, false)) < 0;
}

void PrecisionOptions::check() const {
  core::check(precision >= Precision::f32 && precision <= Precision::static_int8,
              Errc::invalid_arguments, "the precision is none of its enumerators");
  core::check((precision == Precision::static_int8) == (ranges != nullptr), Errc::invalid_arguments,
              ranges ? "a calibration serves static_int8 alone"
                     : "static_int8 needs a calibration, from `calibrate`");
}

Precision precision_for(const Dims& shape, Precision wanted, bool table) {
  if (shape.rank() < 2 || shape.contains(0)) return Precision::f32;
  if (wanted != Precision::int8 && wanted != Precision::int4) return wanted;
  if (shape.rank() > 2 || shape[1] < coded_group(4)) return Precision::f32;
  // Tables, and the layer that scores a vocabulary, lose too much at four bits.
  return table || shape[0] >= 16 * shape[1] ? Precision::int8 : wanted;
}

void refuse_idle(Precision wanted) {
  fail(Errc::invalid_arguments,
       "the precision {} would change nothing: it applies to the constant, unquantized weights of "
       "{}",
       wanted == Precision::bf16   ? "bf16"
       : wanted == Precision::int8 ? "int8"
                                   : "int4",
       wanted == Precision::bf16 ? "convolutions and matrix products"
                                 : "matrix products, and convolutions take bf16 or static_int8");
}

Encoded encode(const Value& given, Precision precision, const InputRange* range) {
  if (precision == Precision::bf16) return {precision, given.shape(), cast(given, DType::bf16)};
  const Value weight = cast(given, DType::f32);
  if (precision == Precision::static_int8) return encode_static(weight, *range);
  return {precision, weight.shape(), apply(Encode{bits_of(precision)}, {weight})};
}

bool is_whole(const Encoded& e) {
  const auto is = [](const Value& part, DType dtype, const Dims& shape) {
    return part.ok() && part.dtype() == dtype && part.shape() == shape;
  };
  core::check_shape(e.shape);
  bool fits = e.shape.rank() >= 2 && e.shape.product() > 0;
  if (fits && e.precision == Precision::static_int8) {
    const Extent channels = e.step.ok() ? e.step.size() : 0;
    fits = is(e.codes, DType::s8, e.shape) && is(e.scale, DType::f32, {e.shape[0]}) &&
           is(e.offset, DType::f32, {e.shape[0]}) && is(e.step, DType::f32, {channels}) &&
           channels > 0 && channels % e.shape[1] == 0 &&
           e.shape[0] % (channels / e.shape[1]) == 0 && (e.zero_point == 0 || e.zero_point == 128);
  } else if (fits) {
    fits = e.precision == Precision::bf16
               ? is(e.codes, DType::bf16, e.shape)
               : e.shape.rank() == 2 &&
                     is(e.codes, DType::u8,
                        {e.shape[0], coded_row_bytes(e.shape[1], bits_of(e.precision))});
  }
  return fits;
}

Value decode(const Encoded& e) {
  return apply(Decode{e.precision, e.shape, e.zero_point}, {e.codes, e.scale, e.step, e.offset});
}

Encoded encoded_in(const Node& node, std::span<const Value> inputs) {
  const Inputs in{node.given, inputs};
  const auto& op = node.op.as<Decode>();
  return {op.precision,     op.shape,           in[Decode::codes], in[Decode::scale],
          in[Decode::step], in[Decode::offset], op.zero_point};
}

constinit const OpDef Encode::def{.name = "encode", .infer = [](Node& node, const Inputs&) {
                                    node.dtype = DType::u8;
                                    node.shape[1] =
                                        coded_row_bytes(node.shape[1], node.op.as<Encode>().bits);
                                  }};

constinit const OpDef Decode::def{
    .name = "decode",
    .infer =
        [](Node& node, const Inputs&) {
          node.dtype = DType::f32;
          node.shape = node.op.as<Decode>().shape;
        },
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const Value numbers = cast(in[codes], DType::f32);
      if (!in.has(scale)) return numbers;
      const Value grouped = in_groups(numbers, in[step].size());
      const Value factors = reshape(in[scale], {grouped.shape()[0], -1, 1, 1});
      return reshape(grouped * factors / over_inputs(in[step], grouped), node.shape);
    },
    .widened_inputs = 0};

constinit const OpDef CodedMatmul::def{
    .name = "coded_matmul",
    .infer = [](Node& node, const Inputs& in) { node.shape[-1] = in[weight].shape()[0]; },
    .layer = core::LayerAxes{.channels = -1, .outputs = 0}};
}  // namespace onednnl::ops
