// Ops that take their indices from a tensor. The kernels check the indices' values.
module;
#include <initializer_list>
#include <span>
#include <vector>
module onednnl.ops;

namespace onednnl::ops {
namespace {
Value as_indices(const Value& indices) {
  check(indices.dtype() == DType::s64 || indices.dtype() == DType::s32, Errc::invalid_data_type,
        "the indices {} are neither s32 nor s64", indices);
  return cast(indices, DType::s64);
}

/// `x` cut down to the indices' extents on every axis but `axis`, which may be -1 for none.
Value cut_to(const Value& x, const Value& indices, int axis) {
  check(indices.rank() == x.rank(), Errc::invalid_shape, "the indices {} and {} differ in rank",
        indices, x);
  Value out = x;
  for (int i = 0; i < x.rank(); ++i) {
    if (i == axis) continue;
    check(indices.shape()[i] <= x.shape()[i], Errc::invalid_shape,
          "the indices {} are larger than {} on axis {}", indices, x, i);
    out = slice(out, i, 0, indices.shape()[i]);
  }
  return out;
}

void check_indexable(const Value& x, int axis, const Value& indices) {
  check(x.shape()[axis] > 0 || indices.size() == 0, Errc::out_of_range,
        "axis {} of {} is empty, so every index is out of range", axis, x);
}
}  // namespace

Value take(const Value& x, int axis, const Value& indices) {
  axis = checked_axis(axis, x.rank());
  check_rank(indices, 0, max_rank + 1 - x.rank(), "the indices");
  check_indexable(x, axis, indices);
  const Value picked = emit({.op = Op::take,
                             .dtype = x.dtype(),
                             .shape = x.shape().with(axis, indices.size()),
                             .params = {.axis = axis}},
                            {x, reshape(as_indices(indices), {indices.size()})});
  return reshape(picked, rules::take(x.shape(), indices.shape(), axis));
}

Value gather(const Value& x, int axis, const Value& indices) {
  axis = checked_axis(axis, x.rank());
  const Value part = cut_to(x, indices, axis);
  check_indexable(x, axis, indices);
  return emit(
      {.op = Op::gather, .dtype = x.dtype(), .shape = indices.shape(), .params = {.axis = axis}},
      {part, as_indices(indices)});
}

Value scatter(Op op, const Value& x, int axis, const Value& indices, const Value& source) {
  axis = checked_axis(axis, x.rank());
  check_same_dtype(x, source);
  if (op == Op::scatter_add) check_numeric(x);
  cut_to(x, indices, axis);
  check_indexable(x, axis, indices);
  return emit({.op = op, .dtype = x.dtype(), .shape = x.shape(), .params = {.axis = axis}},
              {x, as_indices(indices), cut_to(source, indices, -1)});
}

// Where very many elements meet, their totals are kept in f64.
Value decompose_scatter_add(const Node& node, std::span<const Value> inputs) {
  Node wide = node;
  wide.dtype = DType::f64;
  return cast(emit(wide, {cast(inputs[0], wide.dtype), inputs[1], cast(inputs[2], wide.dtype)}),
              node.dtype);
}

Value update_slice(const Value& x, int axis, const Value& part, Term at) {
  axis = checked_axis(axis, x.rank());
  check_same_dtype(x, part);
  check(bool(rules::concat(x.shape(), part.shape(), axis)), Errc::invalid_shape,
        "the target {} and the new part {} differ outside axis {}", x, part, axis);
  const Extent last = x.shape()[axis] - part.shape()[axis];
  check(last >= 0, Errc::invalid_shape, "{} is longer than {} on axis {}", part, x, axis);
  const Value start = as_indices(value_of(at, DType::s64, x));
  check_rank(start, 0, 0, "the position");
  check(at.tensor || (at.real >= 0 && at.real <= static_cast<double>(last)), Errc::out_of_range,
        "{} does not fit into {} at index {} of axis {}", part, x, at.integer, axis);
  return emit(
      {.op = Op::update_slice, .dtype = x.dtype(), .shape = x.shape(), .params = {.axis = axis}},
      {x, part, start});
}

Value untake(const Value& gradient, int axis, const Value& indices, const Value& like) {
  const Value spread =
      reshape(indices, Dims{indices.size()} + Dims::filled(like.rank() - axis - 1, 1));
  return scatter(Op::scatter_add, filled_like(like, gradient.dtype(), like.shape(), 0), axis,
                 broadcast_to(spread, gradient.shape()), gradient);
}

Gradients indexing_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  const auto axis = static_cast<int>(node.params.axis);
  const auto zeros_like = [&](const Value& like) {
    return filled_like(like, like.dtype(), like.shape(), 0);
  };
  switch (node.op) {
    case Op::take:
      return {untake(g, axis, x[1], x[0])};
    case Op::gather:
      return {scatter(Op::scatter_add, zeros_like(x[0]), axis, x[1], g)};
    case Op::scatter_add:
      return {g, {}, gather(g, axis, x[1])};
    case Op::scatter: {  // Of equal indices, only the last one's element is in the result.
      const Value turn =
          broadcast_to(reshape(iota(x[1].shape()[axis], g),
                               Dims::filled(g.rank(), 1).with(axis, x[1].shape()[axis])),
                       x[1].shape());
      const Value last =
          scatter(Op::scatter, filled_like(g, DType::s64, g.shape(), 0), axis, x[1], turn);
      return {scatter(Op::scatter, g, axis, x[1], zeros_like(x[2])),
              {},
              where(binary(Op::equal, gather(last, axis, x[1]), turn), gather(g, axis, x[1]), 0)};
    }
    default:  // update_slice
      return {update_slice(g, axis, zeros_like(x[1]), x[2]),
              take(g, axis, iota(x[1].shape()[axis], g) + x[2])};
  }
}
}  // namespace onednnl::ops
