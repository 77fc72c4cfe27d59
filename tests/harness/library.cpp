#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/library.hpp"

import onednnl.ops;

namespace harness {
namespace {
using namespace onednnl;
using core::Dims;
using core::DType;
using core::Value;

class Arguments {
 public:
  Arguments(const reference::Call& call, std::span<const Value> tensors)
      : call(call), tensors(tensors) {}

  const Value& operator[](int i) const { return tensors[i]; }
  const Value* maybe(int i) const { return call.inputs[i].present() ? &tensors[i] : nullptr; }
  ops::Term term(int i) const {
    const reference::Array& input = call.inputs[i];
    if (input.form != reference::Array::Form::number) return tensors[i];
    if (is_floating(input.type)) return input.values[0].real();
    return input.values[0].integer();
  }

  Extent integer(const char* name) const { return call.options.integer(name); }
  int small(const char* name) const { return static_cast<int>(integer(name)); }
  bool flag(const char* name) const { return call.options.has(name) && call.options.flag(name); }
  double real(const char* name) const {
    return call.options.has(name) ? call.options.real(name) : 0;
  }
  int axis() const { return small("axis"); }
  DType type() const { return static_cast<DType>(integer("type")); }
  Reduction reduction() const { return static_cast<Reduction>(integer("reduction")); }
  Dims dims(const char* name) const {
    Dims out;
    for (const Extent value : call.options.list(name)) out.push_back(value);
    return out;
  }
  Spatial spatial(const char* name) const {
    const Dims v = dims(name);
    return v.rank() == 1   ? Spatial{v[0]}
           : v.rank() == 2 ? Spatial{v[0], v[1]}
                           : Spatial{v[0], v[1], v[2]};
  }
  template <class Options>
  Options windowed(Options options) const {
    options.stride = spatial("stride");
    options.padding = spatial("padding");
    options.padding_end = spatial("padding_end");
    options.dilation = spatial("dilation");
    return options;
  }

  const reference::Call& call;
  std::span<const Value> tensors;
};

PoolOptions pool_options(const Arguments& a) {
  return a.windowed(PoolOptions{.window = a.spatial("window"),
                                .ceil_mode = a.flag("ceil_mode"),
                                .count_include_pad = a.flag("count_include_pad")});
}

/// The reference gives the last states after the sequence, in one array.
Value recurrent(ops::Cell cell, const Arguments& a) {
  const core::Outputs outputs = ops::recurrent(cell, a[0], a[1], a.maybe(2), a[3], a[4], a.maybe(5),
                                               a.maybe(6), a.flag("reverse"));
  return ops::concat({outputs.first, ops::stack(outputs.rest, 0)}, 0);
}

Value attention(const Arguments& a) {
  const double scale = a.real("scale");
  return ops::attention(a[0], a[1], a[2], a.maybe(3), a.maybe(4), a.flag("causal"),
                        a.call.options.has("scale") ? &scale : nullptr);
}

Value loss(ops::Loss kind, const Arguments& a) {
  return ops::loss(kind, a[0], a[1], kind == ops::Loss::huber ? a.real("delta") : 1, a.reduction());
}

// clang-format off
#define BIND(name, ...) {#name, [](const Arguments& a) -> Value { return __VA_ARGS__; }}
const std::map<std::string, Value (*)(const Arguments&)> bindings = {
    BIND(hardsigmoid, ops::hardsigmoid(a[0], 1.0 / 6, 0.5)),
    BIND(leaky_relu, ops::leaky_relu(a[0], a.real("alpha"))),
    BIND(elu, ops::elu(a[0], a.real("alpha"))),
    BIND(softplus, ops::softplus(a[0], a.real("alpha"))),
    BIND(square, ops::square(a[0])),
    BIND(isnan, ops::is_nan(a[0])),
    BIND(isinf, ops::is_inf(a[0])),
    BIND(isfinite, ops::is_finite(a[0])),
    BIND(where, ops::where(a[0], a.term(1), a.term(2))),
    BIND(clamp, ops::clamp(a[0], a.term(1), a.term(2))),
    BIND(prelu, ops::prelu(a[0], a[1])),
    BIND(cast, ops::cast(a[0], a.type())),
    BIND(quantize, ops::quantize(a[0], a.type(), a.term(1), a.term(2))),
    BIND(dequantize, ops::dequantize(a[0], a.term(1), a.term(2))),

    BIND(arange, ops::arange(a.type(), a.real("start"), a.real("end"), a.real("step"))),
    BIND(reshape, ops::reshape(a[0], a.dims("shape"))),
    BIND(flatten, ops::flatten(a[0], a.axis(), a.small("last"))),
    BIND(transpose, ops::transpose(a[0], a.dims("axes"))),
    BIND(swap_axes, ops::swap_axes(a[0], a.axis(), a.small("other"))),
    BIND(squeeze, ops::squeeze(a[0], a.axis())),
    BIND(unsqueeze, ops::unsqueeze(a[0], a.axis())),
    BIND(broadcast_to, ops::broadcast_to(a[0], a.dims("shape"))),
    BIND(slice, ops::slice(a[0], a.axis(), a.integer("start"), a.integer("end"),
                           a.integer("step"))),
    BIND(select, ops::select(a[0], a.axis(), a.integer("index"))),
    BIND(split, ops::split(a[0], a.axis(), a.call.options.list("sizes"), a.small("index"))),
    BIND(chunk, ops::chunk(a[0], a.axis(), a.small("count"), a.small("index"))),
    BIND(concat, ops::concat(a.tensors, a.axis())),
    BIND(stack, ops::stack(a.tensors, a.axis())),
    BIND(tile, ops::tile(a[0], a.dims("repeats"))),
    BIND(flip, ops::flip(a[0], a.dims("axes"))),
    BIND(pad, ops::pad(a[0], a.dims("axes"), a.integer("before"), a.integer("after"),
                       {static_cast<PadMode>(a.small("mode")), a.real("value")})),
    BIND(tril, ops::triangle(a[0], false, a.integer("diagonal"))),
    BIND(triu, ops::triangle(a[0], true, a.integer("diagonal"))),
    BIND(take, ops::take(a[0], a.axis(), a[1])),
    BIND(gather, ops::gather(a[0], a.axis(), a[1])),
    BIND(scatter, ops::scatter(a[0], a.axis(), a[1], a[2])),
    BIND(scatter_add, ops::scatter_add(a[0], a.axis(), a[1], a[2])),
    BIND(update_slice, ops::update_slice(a[0], a.axis(), a[1], a.term(2))),

    BIND(sum, ops::reduce(ops::Reducer::sum, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(mean, ops::reduce(ops::Reducer::mean, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(prod, ops::reduce(ops::Reducer::prod, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(max, ops::reduce(ops::Reducer::max, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(min, ops::reduce(ops::Reducer::min, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(any, ops::any(a[0], a.dims("axes"), a.flag("keep"))),
    BIND(all, ops::all(a[0], a.dims("axes"), a.flag("keep"))),
    BIND(variance, ops::variance(a[0], a.dims("axes"), a.flag("keep"), a.real("correction"))),
    BIND(stddev, ops::deviation(a[0], a.dims("axes"), a.flag("keep"), a.real("correction"))),
    BIND(l1_norm, ops::norm(1, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(l2_norm, ops::norm(2, a[0], a.dims("axes"), a.flag("keep"))),
    BIND(logsumexp, ops::logsumexp(a[0], a.dims("axes"), a.flag("keep"))),
    BIND(argmax, ops::argmax(a[0], a.dims("axes"), a.flag("keep"))),
    BIND(argmin, ops::argmin(a[0], a.dims("axes"), a.flag("keep"))),
    BIND(argsort, ops::argsort(a[0], a.axis(), a.integer("count"), a.flag("descending"))),
    BIND(cumsum, ops::cumsum(a[0], a.axis())),
    BIND(softmax, ops::softmax(a[0], a.axis())),
    BIND(log_softmax, ops::log_softmax(a[0], a.axis())),
    BIND(layer_norm, ops::layer_norm(a[0], a.maybe(1), a.maybe(2), a.real("eps"))),
    BIND(rms_norm, ops::rms_norm(a[0], a.maybe(1), a.real("eps"))),
    BIND(group_norm, ops::group_norm(a[0], a.integer("groups"), a.maybe(1), a.maybe(2),
                                     a.real("eps"))),
    BIND(batch_norm, ops::batch_norm(a[0], a[3], a[4], a.maybe(1), a.maybe(2), a.real("eps"))),

    BIND(matmul, ops::matmul(a[0], a[1])),
    BIND(linear, ops::linear(a[0], a[1], a.maybe(2))),
    BIND(attention, attention(a)),
    BIND(rotary, ops::rotary(a[0], a[1], a.term(2), false)),
    BIND(lstm, recurrent(ops::Cell::lstm, a)),
    BIND(gru, recurrent(ops::Cell::gru, a)),
    BIND(augru, recurrent(ops::Cell::augru, a)),

    BIND(binary_cross_entropy, loss(ops::Loss::binary_cross_entropy, a)),
    BIND(mse_loss, loss(ops::Loss::squared, a)),
    BIND(l1_loss, loss(ops::Loss::absolute, a)),
    BIND(huber_loss, loss(ops::Loss::huber, a)),
    BIND(cross_entropy, ops::cross_entropy(a[0], a[1],
        {a.integer("ignore_index"), a.real("label_smoothing")}, a.reduction())),

    BIND(conv, ops::conv(a[0], a[1], a.maybe(2),
                         a.windowed(ConvOptions{.groups = a.integer("groups")}))),
    BIND(conv_transpose, ops::conv_transpose(a[0], a[1], a.maybe(2),
        a.windowed(ConvTransposeOptions{.output_padding = a.spatial("output_padding"),
                                        .groups = a.integer("groups")}))),
    BIND(max_pool, ops::max_pool(a[0], pool_options(a))),
    BIND(avg_pool, ops::avg_pool(a[0], pool_options(a))),
    BIND(adaptive_max_pool, ops::adaptive_max_pool(a[0], a.spatial("size"))),
    BIND(adaptive_avg_pool, ops::adaptive_avg_pool(a[0], a.spatial("size"))),
    BIND(interpolate_nearest, ops::interpolate(a[0], a.spatial("size"),
        {a.flag("exact") ? InterpolateMode::nearest_exact : InterpolateMode::nearest,
         a.flag("align_corners")})),
    BIND(interpolate_linear, ops::interpolate(a[0], a.spatial("size"),
                                              {InterpolateMode::linear, a.flag("align_corners")}))};
#undef BIND
// clang-format on
}  // namespace

Value call_library(const reference::Call& call, std::span<const Value> tensors) {
  const Arguments a{call, tensors};
  if (const auto bound = bindings.find(call.op); bound != bindings.end()) return bound->second(a);
  // The others are elementwise ops of the same name.
  for (const ops::Unary* op :
       {&ops::neg,        &ops::abs,     &ops::sign,        &ops::sqrt,  &ops::rsqrt,
        &ops::reciprocal, &ops::exp,     &ops::expm1,       &ops::log,   &ops::log1p,
        &ops::round,      &ops::floor,   &ops::ceil,        &ops::trunc, &ops::sin,
        &ops::cos,        &ops::tan,     &ops::asin,        &ops::acos,  &ops::atan,
        &ops::sinh,       &ops::cosh,    &ops::tanh,        &ops::asinh, &ops::acosh,
        &ops::atanh,      &ops::erf,     &ops::bitwise_not, &ops::relu,  &ops::gelu,
        &ops::gelu_tanh,  &ops::sigmoid, &ops::silu,        &ops::mish,  &ops::hardswish})
    if (call.op == op->name) return (*op)(a[0]);
  for (const ops::Binary* op :
       {&ops::add, &ops::subtract, &ops::multiply, &ops::divide, &ops::floor_divide,
        &ops::remainder, &ops::pow, &ops::atan2, &ops::maximum, &ops::minimum, &ops::bitwise_and,
        &ops::bitwise_or, &ops::bitwise_xor, &ops::equal, &ops::not_equal, &ops::less,
        &ops::less_equal, &ops::greater, &ops::greater_equal})
    if (call.op == op->name) return (*op)(a.term(0), a.term(1));
  throw std::logic_error{"the harness cannot call " + call.op};
}
}  // namespace harness
