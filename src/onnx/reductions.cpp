// Importers of reductions, scans, sorting and losses.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::cast;

Dims axes_of(In n) { return dims_of(n.integers("axes", 1)); }
bool keeps_axes(In n) { return n.flag("keepdims", true); }
bool reduces_nothing(In n) { return n.flag("noop_with_empty_axes") && axes_of(n).rank() == 0; }

/// What `max` or `min` gives for no elements.
Value neutral(Reducer op, DType dtype) {
  return core::with_type(dtype, [&]<class T>(T) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::is_integer)
      return ops::scalar(dtype, op == Reducer::max ? Limits::min() : Limits::max());
    else
      return ops::scalar(dtype, op == Reducer::max ? -infinity : infinity);
  });
}

Value reduced(In n, Reducer op, const Value& x) {
  if (reduces_nothing(n)) return x;
  const Dims axes = axes_of(n);
  if (x.size() == 0 && (op == Reducer::max || op == Reducer::min))
    return ops::broadcast_to(neutral(op, x.dtype()),
                             ops::reduce(ops::Reducer::sum, x, axes, keeps_axes(n)).shape());
  return ops::reduce(op, x, axes, keeps_axes(n));
}

Value in_input_dtype(In n, const Value& result) { return cast(result, n[0].dtype()); }

template <Reducer op>
Value reduce(In n) {
  return in_input_dtype(n, reduced(n, op, n[0]));
}

/// Of integers it is exact, and rounded towards zero. Their quotients and remainders are summed
/// apart, for their own sum could overflow.
Value mean(In n) {
  if (core::is_floating(n[0].dtype()) || reduces_nothing(n)) return reduce<Reducer::mean>(n);
  const Value x = cast(n[0], DType::s64), total = reduced(n, Reducer::sum, x);
  if (x.size() == 0) return in_input_dtype(n, total);
  const Extent count = x.size() / total.size();
  const Value rest = reduced(n, Reducer::sum, ops::remainder(x, count));
  const Value floor =
      reduced(n, Reducer::sum, ops::floor_divide(x, count)) + ops::floor_divide(rest, count);
  const Value rounds_up =
      ops::bitwise_and(ops::less(floor, 0), ops::not_equal(ops::remainder(rest, count), 0));
  return in_input_dtype(n, floor + cast(rounds_up, DType::s64));
}

Value log_sum_exp(In n) {
  if (reduces_nothing(n)) return n[0];
  return in_input_dtype(n, ops::logsumexp(as_real(n[0]), axes_of(n), keeps_axes(n)));
}

template <auto find>
Value arg_extreme(In n) {
  const int axis = n.axis(0);
  if (!n.flag("select_last_index")) return find(n[0], {axis}, keeps_axes(n));
  return n[0].shape()[axis] - 1 - find(ops::flip(n[0], {axis}), {axis}, keeps_axes(n));
}

Values top_k(In n) {
  const Extent count = n.version() < 10 ? n.integer("k", 0) : integer_in(n[1]);
  const Value indices = ops::argsort(n[0], n.axis(-1), count, n.flag("largest", true));
  return {ops::gather(n[0], n.axis(-1), indices), indices};
}

/// `x` moved along an axis, with `fill` in the places that this leaves.
Value shifted(const Value& x, int axis, Extent by, double fill) {
  return ops::pad(x, {axis}, by, -by, {.value = fill});
}

/// Each round doubles the run that a product covers.
Value doubling_products(Value x, int axis) {
  for (Extent by = 1; by < x.shape()[axis]; by *= 2) x = x * shifted(x, axis, by, 1);
  return x;
}

Value running_products(const Value& x, int axis) {
  if (!core::is_floating(x.dtype())) return doubling_products(x, axis);
  // A run in the middle may overflow though the product so far is 0.
  const auto so_far = [&](const Value& hits) { return ops::cumsum(hits, axis); };
  const Value vanished =
      ops::bitwise_and(ops::greater(so_far(ops::equal(x, 0)), 0),
                       ops::equal(so_far(ops::bitwise_not(ops::is_finite(x))), 0));
  return ops::where(vanished, 0, doubling_products(cast(x, DType::f64), axis));
}

template <Reducer op>
Value scan(In n) {
  const int axis = checked_axis(integer_in(n[1]), n[0].rank());
  const auto in_order = [&](const Value& x) {
    return n.flag("reverse") ? ops::flip(x, {axis}) : x;
  };
  if (n[0].size() == 0) return n[0];
  Value x = in_order(n[0]);
  if (n.flag("exclusive")) x = shifted(x, axis, 1, op == Reducer::sum ? 0 : 1);
  return in_input_dtype(
      n, in_order(op == Reducer::sum ? ops::cumsum(x, axis) : running_products(x, axis)));
}

Value likelihood_loss(In n, const Value& logs) {
  const Value labels = cast(n[1], DType::s64);
  const Value counts = n.attribute("ignore_index")
                           ? ops::not_equal(labels, n.integer("ignore_index", 0))
                           : filled(DType::boolean, labels.shape(), 1);
  const Value classes = ops::where(counts, labels, 0);
  const Value weights = n.optional(2)
                            ? ops::where(counts, ops::take(n.ranked(2, 1, 1), 0, classes), 0)
                            : cast(counts, logs.dtype());
  const Value picked = ops::squeeze(ops::gather(logs, 1, ops::unsqueeze(classes, 1)), 1);
  Value losses = ops::where(counts, ops::neg(picked) * weights, 0);
  const std::string_view how = n.choice("reduction", {"mean", "sum", "none"});
  if (how == "none") return losses;
  const Value total = ops::reduce(ops::Reducer::sum, losses, {}, false);
  return how == "sum" ? total : total / ops::reduce(ops::Reducer::sum, weights, {}, false);
}

Values cross_entropy(In n) {
  const Value logs = ops::log_softmax(n[0], 1);
  return {likelihood_loss(n, logs), logs};
}

constexpr Importer reduction_table[] = {
    {"ArgMax", arg_extreme<ops::argmax>},
    {"ArgMin", arg_extreme<ops::argmin>},
    {"CumProd", scan<Reducer::prod>, reads<1>},
    {"CumSum", scan<Reducer::sum>, reads<1>},
    {"NegativeLogLikelihoodLoss", [](In n) { return likelihood_loss(n, n[0]); }},
    {"ReduceL1", [](In n) { return in_input_dtype(n, reduced(n, Reducer::sum, ops::abs(n[0]))); },
     reads<1>},
    {"ReduceL2",
     [](In n) {
       return in_input_dtype(n, ops::sqrt(reduced(n, Reducer::sum, ops::square(as_real(n[0])))));
     },
     reads<1>},
    {"ReduceLogSum",
     [](In n) { return in_input_dtype(n, ops::log(reduced(n, Reducer::sum, as_real(n[0])))); },
     reads<1>},
    {"ReduceLogSumExp", log_sum_exp, reads<1>},
    {"ReduceMax", reduce<Reducer::max>, reads<1>},
    {"ReduceMean", mean, reads<1>},
    {"ReduceMin", reduce<Reducer::min>, reads<1>},
    {"ReduceProd", reduce<Reducer::prod>, reads<1>},
    {"ReduceSum", reduce<Reducer::sum>, reads<1>},
    {"ReduceSumSquare",
     [](In n) { return in_input_dtype(n, reduced(n, Reducer::sum, ops::square(n[0]))); }, reads<1>},
    {"SoftmaxCrossEntropyLoss", cross_entropy},
    {"TopK", top_k, reads<1>},
};
}  // namespace

std::span<const Importer> reduction_importers() { return reduction_table; }
}  // namespace onednnl::importer
