// Reductions, scans and sorting. Their nodes keep the reduced axes, with extent 1.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
Dims ascending(const Value& x, const Dims& axes) {
  if (axes.rank() == 0) return Dims::iota(x.rank());
  Dims named, sorted;
  for (const Extent axis : axes) named.push_back(checked_axis(axis, x.rank()));
  check(rules::distinct(named, x.rank()), Errc::invalid_arguments, "an axis is named twice in {}",
        named);
  for (int axis = 0; axis < x.rank(); ++axis)
    if (named.contains(axis)) sorted.push_back(axis);
  return sorted;
}

Extent count_in(const Value& x, const Dims& axes) {
  return x.shape().permuted(ascending(x, axes)).product();
}

DType total_of(DType dtype) { return core::is_floating(dtype) ? dtype : DType::s64; }

void check_not_empty(const Value& x, Extent count) {
  check(count > 0, Errc::invalid_shape, "an empty axis of {} has no extreme value", x);
}

Value checked_wide(const Value& x) {
  check_floating(x);
  return in_working_type(x);
}

/// As in PyTorch, the gradient of a length at 0 is 0, and not that of a square root.
Value length_from(const Value& squares) {
  const Value none = less_equal(squares, 0);
  return where(none, 0, sqrt(where(none, 1, squares)));
}

Value wide_variance(const Value& x, const Dims& axes, bool keep, double correction) {
  const Value wide = checked_wide(x);
  const Value squares = square(wide - reduce(Reducer::mean, wide, axes, true));
  return reduce(Reducer::sum, squares, axes, keep) /
         std::max(static_cast<double>(count_in(x, axes)) - correction, 0.0);
}

bool is_extreme(Reducer kind) { return kind == Reducer::max || kind == Reducer::min; }

Gradients reduce_gradients(const Backward& b) {
  const Value &x = b.inputs[0], &g = b.upstream;
  const auto& [kind, axes] = b.node.op.as<Reduce>();
  if (kind == Reducer::sum) return {broadcast_to(g, x.shape())};
  if (kind == Reducer::mean) return {broadcast_to(g / count_in(x, axes), x.shape())};
  const Value hit = kind == Reducer::prod ? equal(x, 0) : equal(x, b.output);
  const Value ones = cast(hit, g.dtype()), hits = reduce(Reducer::sum, ones, axes, true);
  // Equal extremes share the gradient.
  if (is_extreme(kind)) return {ones * (g / hits)};
  // The product of the others, which a division alone cannot give beside a 0.
  const Value safe = where(hit, 1, x);
  return {where(equal(hits - ones, 0), g * reduce(Reducer::prod, safe, axes, true) / safe, 0)};
}

/// "Any" is the maximum of booleans, and "all" their minimum.
Value quantify(Reducer kind, const Value& x, const Dims& axes, bool keep) {
  if (count_in(x, axes) == 0)
    return filled_like(x, DType::boolean, rules::reduce(x.shape(), ascending(x, axes), keep),
                       kind == Reducer::min);
  // Of unsigned numbers, the extreme tells it without a copy.
  return cast(reduce(kind, x.dtype() == DType::u8 ? x : cast(x, DType::boolean), axes, keep),
              DType::boolean);
}

Value arg_extreme(bool largest, const Value& x, const Dims& axes, bool keep) {
  check_numeric(x);
  check(axes.rank() <= 1, Errc::invalid_arguments, "it takes one axis or none");
  const Value input = axes.rank() == 0 ? reshape(x, {x.size()}) : x;
  const int axis = axes.rank() == 0 ? 0 : checked_axis(axes[0], x.rank());
  check_not_empty(x, input.shape()[axis]);
  return reshape(apply(ArgExtreme{axis, largest}, {input}), rules::reduce(x.shape(), axes, keep));
}
}  // namespace

constinit const OpDef Reduce::def{
    .name = "reduce",
    .infer =
        [](Node& node, const Inputs&) {
          const auto& op = node.op.as<Reduce>();
          node.shape = rules::reduce(node.shape, op.axes, true);
          if (is_extreme(op.kind)) return;
          const bool adds_floats = core::is_floating(node.dtype) && op.kind != Reducer::prod;
          node.dtype = adds_floats ? core::working_type(node.dtype) : total_of(node.dtype);
        },
    .gradient = reduce_gradients,
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const auto& op = node.op.as<Reduce>();
      if (op.kind != Reducer::mean) fail_without_kernel(node, in[0]);
      return reduce(Reducer::sum, in[0], op.axes, true) / count_in(in[0], op.axes);
    },
    .has_wide_gradient = true};

constinit const OpDef ArgExtreme::def{
    .name = "argmax or argmin",
    .infer =
        [](Node& node, const Inputs&) {
          node.dtype = DType::s64;
          node.shape[node.op.as<ArgExtreme>().axis] = 1;
        },
};

constinit const OpDef Argsort::def{
    .name = "argsort",
    .infer =
        [](Node& node, const Inputs&) {
          node.dtype = DType::s64;
          node.shape[node.op.as<Argsort>().axis] = node.op.as<Argsort>().count;
        },
};

constinit const OpDef Cumsum::def{
    .name = "cumsum",
    .gradient = [](const Backward& b) -> Gradients {
      const Extent along = b.node.op.as<Cumsum>().axis;
      return {flip(cumsum(flip(b.upstream, {along}), static_cast<int>(along)), {along})};
    },
    .has_wide_gradient = true};

Value reduce(Reducer kind, const Value& x, const Dims& axes, bool keep) {
  if (kind == Reducer::mean) check_floating(x);
  const Dims sorted = ascending(x, axes);
  const Dims shape = rules::reduce(x.shape(), sorted, keep);
  const DType dtype = is_extreme(kind) ? x.dtype() : total_of(x.dtype());
  const Extent count = count_in(x, sorted);
  if (is_extreme(kind)) check_not_empty(x, count);
  if (count == 1) return reshape(cast(x, dtype), shape);
  if (count == 0) {
    const double nothing =
        kind == Reducer::mean ? std::numeric_limits<double>::quiet_NaN() : kind == Reducer::prod;
    return filled_like(x, dtype, shape, nothing);
  }
  return reshape(cast(apply(Reduce{kind, sorted}, {x}), dtype), shape);
}

Value any(const Value& x, const Dims& axes, bool keep) {
  return quantify(Reducer::max, x, axes, keep);
}
Value all(const Value& x, const Dims& axes, bool keep) {
  return quantify(Reducer::min, x, axes, keep);
}

Value variance(const Value& x, const Dims& axes, bool keep, double correction) {
  return cast(wide_variance(x, axes, keep, correction), x.dtype());
}

Value deviation(const Value& x, const Dims& axes, bool keep, double correction) {
  return cast(length_from(wide_variance(x, axes, keep, correction)), x.dtype());
}

Value norm(int order, const Value& x, const Dims& axes, bool keep) {
  const Value wide = checked_wide(x);
  const Value total = reduce(Reducer::sum, order == 1 ? abs(wide) : square(wide), axes, keep);
  return cast(order == 1 ? total : length_from(total), x.dtype());
}

Value logsumexp(const Value& x, const Dims& axes, bool keep) {
  const Value wide = checked_wide(x);
  const Value top = reduce(count_in(x, axes) > 0 ? Reducer::max : Reducer::sum, wide, axes, true);
  const Value shift = detach(where(is_inf(top), 0, top));
  const Value total = reduce(Reducer::sum, exp(wide - shift), axes, true);
  return cast(reshape(log(total) + shift, rules::reduce(x.shape(), axes, keep)), x.dtype());
}

Value argmax(const Value& x, const Dims& axes, bool keep) {
  return arg_extreme(true, x, axes, keep);
}
Value argmin(const Value& x, const Dims& axes, bool keep) {
  return arg_extreme(false, x, axes, keep);
}

Value argsort(const Value& x, int axis, Extent count, bool descending) {
  axis = checked_axis(axis, x.rank());
  check(count >= 0 && count <= x.shape()[axis], Errc::out_of_range,
        "axis {} of {} has no {} elements to take", axis, x, count);
  return apply(Argsort{axis, count, descending}, {x});
}

Value cumsum(const Value& x, int axis) {
  return apply(Cumsum{checked_axis(axis, x.rank())}, {cast(x, total_of(x.dtype()))});
}
}  // namespace onednnl::ops
