// The table of weight formats, the ops on their codes, and values that stay encoded.
module;
#include "base/standard.hpp"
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

void encode_static(Encoded& e, const Value& given, const InputRange* range) {
  const Value weight = cast(given, DType::f32);
  const Value grouped = in_groups(weight, range->magnitude.size());
  const Value magnitude = over_inputs(range->magnitude, grouped);
  // A channel with large inputs and small weights hands half of the gap to them, as SmoothQuant
  // (Xiao et al.) does. The floor leaves room for channels that calibration found quiet.
  const Value filters = maximum(largest(grouped, {2, 3}), 1e-30);
  const Value balance = sqrt(floored(magnitude, 1.0 / 64)) /
                        sqrt(floored(largest(grouped / filters, {1, 3}), 1.0 / 64));
  // The floor is for a layer that calibration saw only zeros of.
  const Value step = maximum(
      balance * largest(magnitude / balance, {}) / (range->has_negatives ? 127 : 255), 1e-30);
  // Seven bits: without VNNI, two products of u8 and full s8 overflow the 16 bits that sum them.
  const Value scaled = grouped * step;
  const Value scale = maximum(largest(scaled, {2, 3}) / 63, 1e-37);
  // Neighbouring pixels are alike, so each tap's rounding error is passed on to the next. That can
  // give a code of 64, which still fits.
  const Value running = round(cumsum(scaled / scale, 3));
  const Value codes = running - pad(running, {3}, 1, -1, {});
  const Value mean = over_inputs(range->sum, grouped) / range->count / step;
  e.codes = reshape(cast(codes, DType::s8), e.shape);
  e.scale = reshape(scale, {-1});
  e.step = reshape(step, {-1});
  e.offset = reshape(reduce(Reducer::sum, (scaled - codes * scale) * mean, {2, 3}, false), {-1});
  e.zero_point = range->has_negatives ? 128 : 0;
}

Value decode_static(const Encoded& e) {
  const Value grouped = in_groups(cast(e.codes, DType::f32), e.step.size());
  const Value scale = reshape(e.scale, {grouped.shape()[0], -1, 1, 1});
  return reshape(grouped * scale / over_inputs(e.step, grouped), e.shape);
}

void encode_by_cast(Encoded& e, const Value& weight, const InputRange* /*range*/) {
  e.codes = cast(weight, e.format->dtype);
}

Value decode_by_cast(const Encoded& e) { return cast(e.codes, DType::f32); }

void encode_by_kernel(Encoded& e, const Value& weight, const InputRange* /*range*/) {
  e.codes = apply(Encode{e.format}, {cast(weight, DType::f32)});
}

// clang-format off
constexpr FormatDef format_table[] = {
  // name         precision               dtype      bits block scale  input  encode, decode
  {"bf16",        Precision::bf16,        DType::bf16, 16,   0,   0,   false, encode_by_cast, decode_by_cast},
  {"int8",        Precision::int8,        DType::u8,    8, 128,   4,   false, encode_by_kernel},
  {"int4",        Precision::int4,        DType::u8,    4,  32,   4,   false, encode_by_kernel},
  {"static_int8", Precision::static_int8, DType::s8,    8,   0,   0,   true,  encode_static, decode_static},
  {"stored_bf16", std::nullopt,           DType::bf16, 16,   0,   0,   false, nullptr, decode_by_cast},
  {"stored_f16",  std::nullopt,           DType::f16,  16,   0,   0,   false, nullptr, decode_by_cast},
  {"Q8_0",        std::nullopt,           DType::u8,    8,  32,   2},
  {"Q4_0",        std::nullopt,           DType::u8,    4,  32,   2},
  {"Q4_1",        std::nullopt,           DType::u8,    4,  32,   4},
  {"Q5_0",        std::nullopt,           DType::u8,    5,  32,   2},
  {"Q5_1",        std::nullopt,           DType::u8,    5,  32,   4},
  {"Q4_K",        std::nullopt,           DType::u8,    4, 256,  16},
  {"Q5_K",        std::nullopt,           DType::u8,    5, 256,  16},
  {"Q6_K",        std::nullopt,           DType::u8,    6, 256,  18},
};
// clang-format on

template <class Field, class Key>
std::optional<WeightFormat> find_format(Field FormatDef::* field, Key key) {
  for (Extent row = 0; row < std::ssize(format_table); ++row)
    if (format_table[row].*field == key) return WeightFormat{row};
  return std::nullopt;
}

Encoded parts_in(const Decode& op, const Inputs& in) {
  return {op.format,        op.shape,           in[Decode::codes], in[Decode::scale],
          in[Decode::step], in[Decode::offset], op.zero_point};
}

class EncodedWeight final : public core::Encoding {
 public:
  explicit EncodedWeight(Encoded encoded) : parts(std::move(encoded)) {}

  Value decode(DType dtype, const core::Layout& view) const override {
    const Dims& shape = parts.shape;
    const Extent width = shape.product() / shape[0];
    const bool is_whole = view.shape == shape && view.is_row_major();
    const bool is_transposed =
        view.shape == Dims{width, shape[0]} && view.strides == Dims{1, width};
    if (core::Recording::graph_for({}) && (is_whole || (is_transposed && shape.rank() == 2)))
      return swap_axes(cast(ops::decode(parts), dtype), 0, is_whole ? 0 : 1);

    // Only the rows that the view reaches.
    const core::Recording eager{nullptr};
    Encoded rows = parts;
    const Extent first = parts.format->quantizes_input ? 0 : view.offset / width;
    if (!parts.format->quantizes_input) {
      const Extent end = view.offset + core::footprint(view.shape, view.strides);
      rows.codes = slice(parts.codes, 0, first, core::ceil_div(end, width));
      rows.codes = core::transient(rows.codes);
      rows.shape[0] = rows.codes.shape()[0];
    }
    const Value data = core::in_row_major(cast(ops::decode(rows), dtype));
    const Extent offset = data.layout().offset + view.offset - first * width;
    return {dtype, {view.shape, view.strides, offset}, data.buffer()};
  }

  Encoded parts;
};
}  // namespace

std::optional<WeightFormat> WeightFormat::of(Precision precision) {
  return find_format(&FormatDef::precision, precision);
}

std::optional<WeightFormat> WeightFormat::keeping(DType dtype) {
  return named(core::text("stored_{}", dtype));
}

std::optional<WeightFormat> WeightFormat::named(std::string_view name) {
  return find_format(&FormatDef::name, name);
}

const FormatDef* WeightFormat::operator->() const { return &format_table[row]; }

constinit const OpDef Encode::def{
    .name = "encode",
    .infer =
        [](Node& node, const Inputs&) {
          const WeightFormat format = node.op.as<Encode>().format;
          node.dtype = format->dtype;
          node.shape = format->shape_of_codes(node.shape);
        },
    .is_by_rows = [](const Node&) { return true; },
};

constinit const OpDef Decode::def{
    .name = "decode",
    .infer =
        [](Node& node, const Inputs&) {
          node.dtype = DType::f32;
          Dims& shape = node.op.as<Decode>().shape;
          shape[0] = node.shape[0];
          node.shape = shape;
        },
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const auto& op = node.op.as<Decode>();
      if (!op.format->decode) fail_without_kernel(node, in[codes]);
      return op.format->decode(parts_in(op, in));
    },
    .is_by_rows = [](const Node& node) { return !node.has(scale); },
    .widened_inputs = 0,
};

constinit const OpDef CodedRows::def{
    .name = "coded_rows",
    .infer =
        [](Node& node, const Inputs& in) {
          node.dtype = DType::f32;
          node.shape = {in[indices].size(), node.op.as<CodedRows>().width};
        },
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      return decode({node.op.as<CodedRows>().format, node.shape, take(in[codes], 0, in[indices])});
    },
    .widened_inputs = 0,
};

constinit const OpDef CodedMatmul::def{
    .name = "coded_matmul",
    .infer = [](Node& node, const Inputs& in) { node.shape[-1] = in[weight].shape()[0]; },
    .multiplications = product_multiplications,
    .layer = core::LayerAxes{.channels = -1, .outputs = 0}};

constinit const OpDef BlockMatmul::def{
    .name = "block_matmul",
    .infer = [](Node& node, const Inputs& in) { node.shape[-1] = in[weight].shape()[0]; },
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const auto& op = node.op.as<BlockMatmul>();
      const Value blocks = reshape(cast(unpacked_codes(in[weight], op.bits), DType::f32),
                                   in[steps].shape() + Dims{-1});
      const Value levels =
          in.has(zeros) ? blocks - unsqueeze(in[zeros], 2) : blocks - (1 << (op.bits - 1));
      const Value matrix = flatten(levels * unsqueeze(in[steps], 2), 1, 2), added = in[bias];
      return linear(in[x], slice(matrix, 1, 0, in[x].shape()[-1]), added.ok() ? &added : nullptr);
    },
    .multiplications = product_multiplications,
    .layer = core::LayerAxes{.channels = -1, .outputs = 0}};

Value unpacked_codes(const Value& bytes, Extent bits) {
  if (bits == 8) return bytes;
  const Value whole = cast(bytes, DType::f32);
  std::vector<Value> parts;
  for (Extent shift = 0; shift < 8; shift += bits) {
    const Value rest = floor(whole / (1 << shift));
    parts.push_back(cast(rest - floor(rest / (1 << bits)) * (1 << bits), DType::u8));
  }
  return flatten(stack(parts, -1), -2, -1);
}

Encoded encode(const Value& weight, WeightFormat format, const InputRange* range) {
  Encoded encoded{format, weight.shape()};
  format->encode(encoded, weight, range);
  return encoded;
}

bool is_consistent(const Encoded& e) {
  const auto is = [](const Value& part, DType dtype, const Dims& shape) {
    return part.ok() && part.dtype() == dtype && part.shape() == shape;
  };
  core::check_shape(e.shape);
  if (e.shape.rank() < 2 || e.shape.contains(0) || (e.format->block > 0 && e.shape.rank() > 2) ||
      (e.format->has_whole_blocks() && e.shape[1] % e.format->block != 0) ||
      !is(e.codes, e.format->dtype, e.format->shape_of_codes(e.shape)))
    return false;
  if (!e.format->quantizes_input) return true;
  const Extent channels = e.step.ok() ? e.step.size() : 0;
  return is(e.scale, DType::f32, {e.shape[0]}) && is(e.offset, DType::f32, {e.shape[0]}) &&
         is(e.step, DType::f32, {channels}) && channels > 0 && channels % e.shape[1] == 0 &&
         e.shape[0] % (channels / e.shape[1]) == 0 && (e.zero_point == 0 || e.zero_point == 128);
}

Value decode(const Encoded& e) {
  if (!e.format->quantizes_input) return apply(Decode{e.format, e.shape}, {e.codes});
  return apply(Decode{e.format, e.shape, e.zero_point}, {e.codes, e.scale, e.step, e.offset});
}

std::optional<Encoded> decoded_from(core::Graph& graph, core::NodeId id) {
  const auto* op = graph[id].op.get_if<Decode>();
  if (!op) return std::nullopt;
  return parts_in(*op, {graph[id].given, graph.inputs_of(id)});
}

Value coded_matmul(const Value& x, const Encoded& weight, const Value& bias) {
  return apply(CodedMatmul{{}, weight.format}, {x, weight.codes, bias});
}

Value coded_rows(const Encoded& table, const Value& indices) {
  return apply(CodedRows{table.format, table.shape[1]}, {table.codes, indices});
}

Value encoded_value(Encoded encoded, DType dtype) {
  const auto weight = std::make_shared<const EncodedWeight>(std::move(encoded));
  return Value::encoded(dtype, weight->parts.shape, weight->parts.codes.device(), weight);
}

const Encoded* parts_of(const Value& value) {
  const auto* weight = value.ok() ? dynamic_cast<const EncodedWeight*>(value.encoding()) : nullptr;
  return weight ? &weight->parts : nullptr;
}

const Encoded* quantized_parts_of(const Value& value) {
  const Encoded* parts = parts_of(value);
  return parts && !parts->format->is_exact() ? parts : nullptr;
}

core::Digest identity_of(const Value& weight) {
  const Encoded* parts = parts_of(weight);
  if (!parts || !parts->format->is_exact()) return core::digest_of(weight);
  return core::digest_of(Value{parts->codes.dtype(), weight.layout(), parts->codes.buffer()});
}
}  // namespace onednnl::ops
