// Products and convolutions of bytes, which sum exactly, and quantising by a tensor's own range.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// f32 holds every sum of this many products of two bytes.
constexpr Extent exact_terms = 256;

void check_codes(const Codes& x) {
  check(x.codes.dtype() == DType::s8 || x.codes.dtype() == DType::u8, Errc::invalid_data_type,
        "{} is neither s8 nor u8", x.codes);
  if (!x.zero_point.ok()) return;
  check_same_dtype(x.codes, x.zero_point);
  check(bool(rules::broadcast_to(x.zero_point.shape(), x.codes.shape())), Errc::invalid_shape,
        "the zero point {} does not fit {}", x.zero_point, x.codes);
}

Value centred(const Value& codes, const Value& zero_point) {
  const Value real = cast(codes, DType::f32);
  return zero_point.ok() ? real - cast(zero_point, DType::f32) : real;
}

/// The sum of `part(start, end)` over a depth, in runs of at most `run`.
Value in_runs(Extent depth, Extent run, core::FunctionRef<Value(Extent, Extent)> part) {
  check(depth <= 1 << 20, Errc::unimplemented, "a depth of {} is not supported", depth);
  Value total = cast(part(0, run), DType::s32);
  for (Extent start = run; start < depth; start += run)
    total = total + cast(part(start, start + run), DType::s32);
  return total;
}

Value product_in_runs(const Value& a, const Value& b) {
  return in_runs(a.shape()[-1], exact_terms, [&](Extent start, Extent end) {
    return matmul(slice(a, -1, start, end), slice(b, b.rank() > 1 ? -2 : 0, start, end));
  });
}

ConvOptions options_of(const Convolution& op, int rank) {
  const auto each = [&](Extent core::Window::* field) {
    const auto& [a, b, c] = op.windows;
    return rank == 3   ? Spatial{a.*field}
           : rank == 4 ? Spatial{a.*field, b.*field}
                       : Spatial{a.*field, b.*field, c.*field};
  };
  return {.stride = each(&core::Window::stride),
          .padding = each(&core::Window::before),
          .padding_end = each(&core::Window::after),
          .dilation = each(&core::Window::dilation),
          .groups = op.groups};
}

/// It counts on Winograd's kernel to sum filters of small integers directly, without fractions.
Value conv_in_runs(const ConvOptions& options, const Value& x, const Value& filters) {
  const Dims& shape = filters.shape();
  const Extent depth = shape[1], taps = shape.slice(2, shape.rank()).product();
  if (taps > exact_terms)
    return cast(conv(cast(x, DType::s64), cast(filters, DType::s64), nullptr, options), DType::s32);
  const Value groups = reshape(x, x.shape().with(1, depth).inserted(1, options.groups));
  return in_runs(depth, exact_terms / taps, [&](Extent start, Extent end) {
    return conv(flatten(slice(groups, 2, start, end), 1, 2), slice(filters, 1, start, end), nullptr,
                options);
  });
}

/// A vector that may be empty, shaped to broadcast along one axis.
Value on_axis(const Value& vector, int axis, int rank) {
  return vector.ok() ? reshape(vector, Dims::filled(rank, 1).with(axis, vector.size())) : vector;
}

/// The entries of a table at whole numbers of f32.
Value entries_of(const Value& table, const Value& places) {
  return reshape(take(table, 0, reshape(cast(places, DType::s64), {-1})), places.shape());
}

Value requantized(const IntegerLayer& op, const Value& y, const Inputs& in) {
  const Requantization& to = op.codes;
  Value codes = clamp(round(y), to.low, to.high) + to.zero_point;
  if (in.has(IntegerLayer::table)) codes = entries_of(in[IntegerLayer::table], codes);
  if (!in.has(IntegerLayer::addend)) return cast(codes, op.gives);
  const auto term = [](const Value& x, float zero, float factor) {
    return (cast(x, DType::f32) - zero) * factor;
  };
  const Value total = term(codes, to.own_zero, to.own_factor) +
                      term(in[IntegerLayer::addend], to.addend_zero, to.addend_factor);
  return cast(clamp(round(total), to.total_low, to.total_high) + to.total_zero, op.gives);
}

Outputs decompose_integer_layer(const Node& node, const Inputs& in) {
  using Op = IntegerLayer;
  const auto& op = node.op.as<Op>();
  const core::LayerAxes axes = node.op->layer.value_or(core::LayerAxes{});
  const auto per_channel = [&](Slot slot) {
    return on_axis(in[slot], axes.channels, node.shape.rank());
  };
  Value x = in[Op::x];
  if (in.has(Op::x_factor))
    x = cast(round(x * per_channel(Op::x_factor)) + cast(in[Op::x_zero], DType::f32), DType::u8);
  x = centred(x, in[Op::x_zero]);
  const Value weight =
      centred(in[Op::weight], on_axis(in[Op::weight_zero], axes.outputs, in[Op::weight].rank()));
  Value y = node.op.is<IntegerConv>() ? conv_in_runs(options_of(op, x.rank()), x, weight)
                                      : product_in_runs(x, weight);
  if (in.has(Op::offset)) y = y + per_channel(Op::offset);
  if (node.dtype == DType::s32) return y;

  y = cast(y, DType::f32);
  Value factor = per_channel(Op::scale);
  if (in.has(Op::x_step)) factor = factor.ok() ? in[Op::x_step] * factor : in[Op::x_step];
  if (factor.ok()) y = y * factor;
  if (in.has(Op::bias)) y = y + per_channel(Op::bias);
  if (in.has(Op::ceiling)) y = minimum(y, per_channel(Op::ceiling));
  return node.dtype == DType::f32 ? y : requantized(op, y, in);
}

/// Whether a weight's zero point is absent, or varies along this axis at most.
bool has_zero_by_output(const Codes& weight, int axis) {
  const Dims& shape = weight.codes.shape();
  return !weight.zero_point.ok() ||
         rules::broadcast_to(weight.zero_point.shape(),
                             Dims::filled(shape.rank(), 1).with(axis, shape[axis]));
}

bool has_one_zero(const Codes& x) { return !x.zero_point.ok() || x.zero_point.size() == 1; }

Value apply_integer_layer(const Op& op, const Codes& x, const Codes& weight, const Value& offset,
                          Extent outputs) {
  std::vector<Value> slots{x.codes, weight.codes};
  slots.resize(IntegerLayer::addend.index);
  if (x.zero_point.ok()) slots[IntegerLayer::x_zero.index] = reshape(x.zero_point, {});
  if (weight.zero_point.ok())
    slots[IntegerLayer::weight_zero.index] =
        broadcast_to(reshape(weight.zero_point, {-1}), {outputs});
  slots[IntegerLayer::offset.index] = offset;
  return ops::apply(op, slots);
}

void check_offset(const Value& offset, Extent outputs) {
  if (!offset.ok()) return;
  check(offset.dtype() == DType::s32, Errc::invalid_data_type, "the bias {} is not s32", offset);
  check(offset.shape() == Dims{outputs}, Errc::invalid_shape, "the bias {} does not fit {} outputs",
        offset, outputs);
}
}  // namespace

constinit const OpDef DynamicQuantize::def{
    .name = "dynamic_quantize",
    .infer =
        [](Node& node, const Inputs&) {
          node.dtype = DType::u8;
          node.extra_outputs = {{DType::f32, {}}, {DType::u8, {}}};
        },
    .decompose = [](const Node&, const Inputs& in) -> Outputs {
      const Value low = minimum(reduce(Reducer::min, in[0], {}, false), 0);
      const Value range = maximum(reduce(Reducer::max, in[0], {}, false), 0) - low;
      const Value step = where(equal(range, 0), 1, range / 255);
      const Value zero_point = cast(round((0 - low) / step), DType::u8);
      return {quantize(in[0], DType::u8, step, cast(zero_point, DType::f32)), {step, zero_point}};
    }};

constinit const OpDef Recode::def{
    .name = "recode",
    .infer = [](Node& node, const Inputs& in) { node.dtype = in[table].dtype(); },
    .decompose = [](const Node&, const Inputs& in) -> Outputs {
      return entries_of(in[table],
                        cast(in[codes], DType::f32) + (in[codes].dtype() == DType::s8 ? 128 : 0));
    },
    .widened_inputs = 0};

constinit const OpDef IntegerMatmul::def{.name = "integer_matmul",
                                         .infer =
                                             [](Node& node, const Inputs& in) {
                                               node.dtype = node.op.as<IntegerLayer>().gives;
                                               node.shape[-1] = in[weight].shape()[1];
                                             },
                                         .decompose = decompose_integer_layer,
                                         .multiplications = product_multiplications,
                                         .layer = core::LayerAxes{.channels = -1, .outputs = -1},
                                         .widened_inputs = 0};

constinit const OpDef IntegerConv::def{
    .name = "integer_conv",
    .infer =
        [](Node& node, const Inputs& in) {
          const auto& op = node.op.as<IntegerLayer>();
          node.dtype = op.gives;
          node.shape[1] = in[weight].shape()[0];
          for (int axis = 2; axis < node.shape.rank(); ++axis)
            node.shape[axis] = rules::places(node.shape[axis], op.windows[axis - 2], false);
        },
    .decompose = decompose_integer_layer,
    .multiplications =
        [](const core::Task& task) {
          return static_cast<double>(task.first().shape.product()) *
                 static_cast<double>(task[weight].shape.without(0).product());
        },
    .layer = core::LayerAxes{.channels = 1, .outputs = 0},
    .widened_inputs = 0};

Outputs quantize_dynamically(const Value& x) {
  check(x.dtype() == DType::f32, Errc::invalid_data_type, "{} is not f32", x);
  if (x.size() > 0) return apply_all(DynamicQuantize{}, {&x, 1});
  return {cast(x, DType::u8),
          {filled_like(x, DType::f32, {}, 1), filled_like(x, DType::u8, {}, 0)}};
}

Value integer_matmul(const Codes& a, const Codes& b, const Value& offset) {
  check_codes(a);
  check_codes(b);
  check_rank(a.codes, 1, max_rank);
  check_rank(b.codes, 1, max_rank);
  const Dims shape = checked(rules::matmul(a.codes.shape(), b.codes.shape()), a.codes, b.codes);
  check_offset(offset, b.codes.rank() > 1 ? shape[-1] : 1);
  if (b.codes.rank() == 2 && a.codes.size() > 0 && b.codes.size() > 0 && has_one_zero(a) &&
      has_zero_by_output(b, 1))
    return apply_integer_layer(IntegerMatmul{}, a, b, offset, shape[-1]);
  const Value sums =
      product_in_runs(centred(a.codes, a.zero_point), centred(b.codes, b.zero_point));
  return offset.ok() ? reshape(sums + offset, shape) : sums;
}

Value integer_conv(const Codes& x, const Codes& weight, const Value& offset,
                   const ConvOptions& options) {
  check_codes(x);
  check_codes(weight);
  check_image(x.codes);
  const Dims& filters = weight.codes.shape();
  check_rank(weight.codes, x.codes.rank(), x.codes.rank(), "the weight");
  check(weight.codes.size() > 0 && options.groups > 0 && filters[0] % options.groups == 0,
        Errc::invalid_shape, "the weight {} is empty, or does not divide into {} groups",
        weight.codes, options.groups);
  checked(rules::conv(x.codes.shape(), filters, options.groups), x.codes, weight.codes);
  IntegerConv op;
  op.groups = options.groups;
  for (int axis = 0; axis < filters.rank() - 2; ++axis) {
    op.windows[axis] = window_of(options, options.stride, filters[axis + 2], x.codes, axis);
    checked_places(x.codes, axis, op.windows[axis], false);
  }
  check(has_one_zero(x) && has_zero_by_output(weight, 0), Errc::invalid_shape,
        "the input must have one zero point, and the weight one or one for each output");
  check_offset(offset, filters[0]);
  return apply_integer_layer(op, x, weight, offset, filters[0]);
}

std::optional<Op> in_integers(const Op& layer) {
  if (!layer->layer || !layer->multiplies) return std::nullopt;
  if (layer->layer->channels == -1) return IntegerMatmul{};
  return IntegerConv{{layer.as<Convolution>()}};
}

bool is_integer_layer(const Op& op) { return op.is<IntegerMatmul>() || op.is<IntegerConv>(); }
}  // namespace onednnl::ops
