// Ops that take their indices from a tensor. The kernels check the indices' values.
module;
#include "base/standard.hpp"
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

Value zeros_like(const Value& x) { return filled_like(x, x.dtype(), x.shape(), 0); }

Value scatter_with(bool adds, const Value& x, int axis, const Value& indices, const Value& source) {
  axis = checked_axis(axis, x.rank());
  check_same_dtype(x, source);
  if (adds) check_numeric(x);
  cut_to(x, indices, axis);
  check_indexable(x, axis, indices);
  return apply(Scatter{axis, adds}, {x, as_indices(indices), cut_to(source, indices, -1)});
}

Gradients scatter_gradients(const Backward& b) {
  const auto axis = static_cast<int>(b.node.op.as<Scatter>().axis);
  const Value &indices = b.inputs[Scatter::indices], &g = b.upstream;
  if (b.node.op.as<Scatter>().adds) return {g, {}, gather(g, axis, indices)};
  // Of equal indices, only the last one's element is in the result.
  const Extent count = indices.shape()[axis];
  const Value turn = broadcast_to(
      reshape(iota(count, g), Dims::filled(g.rank(), 1).with(axis, count)), indices.shape());
  const Value last = scatter(filled_like(g, DType::s64, g.shape(), 0), axis, indices, turn);
  return {scatter(g, axis, indices, zeros_like(b.inputs[Scatter::source])),
          {},
          where(equal(gather(last, axis, indices), turn), gather(g, axis, indices), 0)};
}
}  // namespace

constinit const OpDef Take::def{
    .name = "take",
    .infer = [](Node& node,
                const Inputs& in) { node.shape[node.op.as<Take>().axis] = in[indices].size(); },
    .gradient = [](const Backward& b) -> Gradients {
      const auto along = static_cast<int>(b.node.op.as<Take>().axis);
      return {untake(b.upstream, along, b.inputs[indices], b.inputs[x])};
    },
    .selects_rows = [](const Node& node) { return node.op.as<Take>().axis == 0; },
    .picks = [](const Op&) { return true; }};

constinit const OpDef Gather::def{
    .name = "gather",
    .infer = [](Node& node, const Inputs& in) { node.shape = in[indices].shape(); },
    .gradient = [](const Backward& b) -> Gradients {
      const auto along = static_cast<int>(b.node.op.as<Gather>().axis);
      return {scatter_add(zeros_like(b.inputs[x]), along, b.inputs[indices], b.upstream)};
    }};

// Where very many elements are added in one place, their totals are kept in f64.
constinit const OpDef Scatter::def{
    .name = "scatter",
    .gradient = scatter_gradients,
    .decompose = [](const Node& node, const Inputs& in) { return widened(node, in, DType::f64); },
    .sums_too_long =
        [](const core::Task& task) {
          const Node& node = task.first();
          const auto& op = node.op.as<Scatter>();
          return op.adds && node.dtype == DType::f32 &&
                 task[indices].shape[op.axis] > 4096 + 4 * node.shape[op.axis];
        }};

constinit const OpDef UpdateSlice::def{
    .name = "update_slice", .gradient = [](const Backward& b) -> Gradients {
      const auto& [node, in, out, g] = b;
      const auto along = static_cast<int>(node.op.as<UpdateSlice>().axis);
      std::vector<Value> slots = in.by_slot();
      slots[x] = g, slots[part] = zeros_like(in[part]);
      const Value steps = iota(in[part].shape()[along], g),
                  own = in.has(rows) ? take(g, 0, in[rows]) : g;
      if (in[start].rank() == 0)
        return {ops::apply(node.op, slots), take(own, along, steps + in[start])};
      const Value places = unsqueeze(steps, 1) + reshape(in[start], {-1, 1, 1, 1});
      return {ops::apply(node.op, slots),
              gather(own, along, broadcast_to(places, in[part].shape()))};
    }};

Value take(const Value& x, int axis, const Value& indices) {
  axis = checked_axis(axis, x.rank());
  check_rank(indices, 0, max_rank + 1 - x.rank(), "the indices");
  check_indexable(x, axis, indices);
  const Value picked = apply(Take{axis}, {x, reshape(as_indices(indices), {indices.size()})});
  return reshape(picked, rules::take(x.shape(), indices.shape(), axis));
}

Value gather(const Value& x, int axis, const Value& indices) {
  axis = checked_axis(axis, x.rank());
  const Value part = cut_to(x, indices, axis);
  check_indexable(x, axis, indices);
  return apply(Gather{axis}, {part, as_indices(indices)});
}

Value scatter(const Value& x, int axis, const Value& indices, const Value& source) {
  return scatter_with(false, x, axis, indices, source);
}

Value scatter_add(const Value& x, int axis, const Value& indices, const Value& source) {
  return scatter_with(true, x, axis, indices, source);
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
  return apply(UpdateSlice{axis}, {x, part, start});
}

Value update_rows(const Value& x, const Value& part, const Value& start, const Value* rows) {
  if (start.rank() == 0 && !rows) return update_slice(x, 2, part, start);
  check_same_dtype(x, part);
  const Extent count = part.shape()[0];
  check(x.shape().with(2, 0) == part.shape().with(2, 0).with(0, rows ? x.shape()[0] : count),
        Errc::invalid_shape, "the target {} and the new part {} differ outside axis 2", x, part);
  check(part.shape()[2] <= x.shape()[2], Errc::invalid_shape, "{} is longer than {} on axis 2",
        part, x);
  for (const Value* list : {&start, rows})
    if (list)
      check(list->shape() == Dims{count}, Errc::invalid_shape,
            "there are {} sequences, and the {} are {}", count, list == rows ? "rows" : "positions",
            *list);
  return apply(UpdateSlice{2}, {x, part, start, or_absent(rows)});
}

Value untake(const Value& gradient, int axis, const Value& indices, const Value& like) {
  const Value spread =
      reshape(indices, Dims{indices.size()} + Dims::filled(like.rank() - axis - 1, 1));
  return scatter_add(filled_like(like, gradient.dtype(), like.shape(), 0), axis,
                     broadcast_to(spread, gradient.shape()), gradient);
}

}  // namespace onednnl::ops
