// Reductions, scans and sorting. Their nodes keep the reduced axes, with extent 1.
module;
#include <algorithm>
#include <initializer_list>
#include <limits>
#include <span>
#include <vector>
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
  const Value none = binary(Op::equal, squares, 0);
  return where(none, 0, unary(Op::sqrt, where(none, 1, squares)));
}

Value wide_variance(const Value& x, const Dims& axes, bool keep, double correction) {
  const Value wide = checked_wide(x);
  const Value squares = square(wide - reduce(Op::mean, wide, axes, true));
  return reduce(Op::sum, squares, axes, keep) /
         std::max(static_cast<double>(count_in(x, axes)) - correction, 0.0);
}
}  // namespace

Value reduce(Op op, const Value& x, const Dims& axes, bool keep) {
  if (op == Op::mean) check_floating(x);
  const Dims sorted = ascending(x, axes);
  const Dims shape = rules::reduce(x.shape(), sorted, keep);
  const bool extreme = op == Op::max || op == Op::min;
  const DType dtype = extreme ? x.dtype() : total_of(x.dtype());
  const Extent count = count_in(x, sorted);
  if (extreme) check_not_empty(x, count);
  if (count == 1) return reshape(cast(x, dtype), shape);
  if (count == 0) {
    const double nothing =
        op == Op::mean ? std::numeric_limits<double>::quiet_NaN() : op == Op::prod;
    return filled_like(x, dtype, shape, nothing);
  }
  // The node reads a narrow input as it is, and only its result is wide.
  const bool adds_floats = core::is_floating(dtype) && (op == Op::sum || op == Op::mean);
  const Value reduced = emit({.op = op,
                              .dtype = adds_floats ? core::working_type(dtype) : dtype,
                              .shape = rules::reduce(x.shape(), sorted, true),
                              .params = {.axes = sorted}},
                             {x});
  return reshape(cast(reduced, dtype), shape);
}

Value decompose_mean(const Node& node, std::span<const Value> inputs) {
  return reduce(Op::sum, inputs[0], node.params.axes, true) / count_in(inputs[0], node.params.axes);
}

Value quantify(Op op, const Value& x, const Dims& axes, bool keep) {
  if (count_in(x, axes) == 0)
    return filled_like(x, DType::boolean, rules::reduce(x.shape(), ascending(x, axes), keep),
                       op == Op::min);
  // Of unsigned numbers, the extreme tells it without a copy.
  return cast(reduce(op, x.dtype() == DType::u8 ? x : cast(x, DType::boolean), axes, keep),
              DType::boolean);
}

Value variance(const Value& x, const Dims& axes, bool keep, double correction) {
  return cast(wide_variance(x, axes, keep, correction), x.dtype());
}

Value deviation(const Value& x, const Dims& axes, bool keep, double correction) {
  return cast(length_from(wide_variance(x, axes, keep, correction)), x.dtype());
}

Value norm(int order, const Value& x, const Dims& axes, bool keep) {
  const Value wide = checked_wide(x);
  const Value total = reduce(Op::sum, order == 1 ? unary(Op::abs, wide) : square(wide), axes, keep);
  return cast(order == 1 ? total : length_from(total), x.dtype());
}

Value logsumexp(const Value& x, const Dims& axes, bool keep) {
  const Value wide = checked_wide(x);
  const Value top = reduce(count_in(x, axes) > 0 ? Op::max : Op::sum, wide, axes, true);
  const Value shift = detach(where(is_inf(top), 0, top));
  const Value total = reduce(Op::sum, unary(Op::exp, wide - shift), axes, true);
  return cast(reshape(unary(Op::log, total) + shift, rules::reduce(x.shape(), axes, keep)),
              x.dtype());
}

Value arg_extreme(Op op, const Value& x, const Dims& axes, bool keep) {
  check_numeric(x);
  check(axes.rank() <= 1, Errc::invalid_arguments, "it takes one axis or none");
  const Value input = axes.rank() == 0 ? reshape(x, {x.size()}) : x;
  const int axis = axes.rank() == 0 ? 0 : checked_axis(axes[0], x.rank());
  check_not_empty(x, input.shape()[axis]);
  return reshape(emit({.op = op,
                       .dtype = DType::s64,
                       .shape = input.shape().with(axis, 1),
                       .params = {.axis = axis}},
                      {input}),
                 rules::reduce(x.shape(), axes, keep));
}

Value argsort(const Value& x, int axis, Extent count, bool descending) {
  axis = checked_axis(axis, x.rank());
  check(count >= 0 && count <= x.shape()[axis], Errc::out_of_range,
        "axis {} of {} has no {} elements to take", axis, x, count);
  return emit({.op = Op::argsort,
               .dtype = DType::s64,
               .shape = x.shape().with(axis, count),
               .params = {.axis = axis, .flags = descending ? core::Flag::descending : Extent{0}}},
              {x});
}

Value cumsum(const Value& x, int axis) {
  const Value input = cast(x, total_of(x.dtype()));
  return emit({.op = Op::cumsum,
               .dtype = input.dtype(),
               .shape = x.shape(),
               .params = {.axis = checked_axis(axis, x.rank())}},
              {input});
}

Gradients reduction_gradients(const Backward& b) {
  const auto& [node, inputs, y, g] = b;
  const Value& x = inputs[0];
  const Dims& axes = node.params.axes;
  const auto count_of = [&](const Value& hits) {
    return reduce(Op::sum, cast(hits, g.dtype()), axes, true);
  };
  switch (node.op) {
    case Op::sum:
      return {broadcast_to(g, x.shape())};
    case Op::mean:
      return {broadcast_to(g / count_in(x, axes), x.shape())};
    case Op::prod: {  // The product of the others, which a division alone cannot give beside a 0.
      const Value zero = binary(Op::equal, x, 0), safe = where(zero, 1, x);
      const Value other_zeros = count_of(zero) - cast(zero, g.dtype());
      return {where(binary(Op::equal, other_zeros, 0),
                    g * reduce(Op::prod, safe, axes, true) / safe, 0)};
    }
    case Op::cumsum: {
      const Dims axis{node.params.axis};
      return {flip(cumsum(flip(g, axis), static_cast<int>(axis[0])), axis)};
    }
    default: {  // Equal extremes share the gradient.
      const Value hit = binary(Op::equal, x, y);
      return {cast(hit, g.dtype()) * (g / count_of(hit))};
    }
  }
}
}  // namespace onednnl::ops
