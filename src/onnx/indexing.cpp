// Importers of the ops that take their indices from a tensor.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::reshape;
using ops::where;

/// The least that broadcasts to `x`, as far as is known. Exporters expand indices to whole rows.
Value unrepeated(Value x) {
  if (x.graph())
    return (*x.graph())[x.node()].op.is<ops::Broadcast>() ? x.graph()->inputs_of(x.node())[0] : x;
  const core::Recording eager{nullptr};
  for (int axis = 0; axis < x.rank(); ++axis)
    if (x.strides()[axis] == 0) x = ops::slice(x, axis, 0, 1);
  return x;
}

/// Negative indices count from the end. One that is too low stays as it is, for the message.
Value from_start(const Value& given, Extent length) {
  check(core::is_integer(given.dtype()), Errc::invalid_data_type, "the indices {} are no integers",
        given);
  const Value indices = ops::cast(unrepeated(given), DType::s64), raised = indices + length;
  const Value wraps = ops::bitwise_and(ops::less(indices, 0), ops::greater_equal(raised, 0));
  return ops::broadcast_to(where(wraps, raised, indices), given.shape());
}

Value gather(In n) {
  const int axis = n.axis(0);
  if (n[1].rank() == 0 && !n[1].graph()) return ops::select(n[0], axis, integer_in(n[1]));
  return ops::take(n[0], axis, from_start(n[1], n[0].shape()[axis]));
}

Value gather_elements(In n) {
  return ops::gather(n[0], n.axis(0), from_start(n[1], n[0].shape()[n.axis(0)]));
}

/// A node of GatherND or ScatterND as one on the rows of a matrix.
struct Rows {
  Value matrix;
  Value indices;
  Dims picked;  ///< The shape of the rows that the indices name.
};

Rows rows_of(In n, Extent batches) {
  const Dims &shape = n[0].shape(), &tuples = n.ranked(1, 1).shape();
  check(batches >= 0 && batches < tuples.rank() && tuples[-1] <= shape.rank() - batches,
        Errc::invalid_shape, "{} cannot index {} with {} batch axes", n[1], n[0], batches);
  const auto first = static_cast<int>(batches), last = static_cast<int>(batches + tuples[-1]);
  check(tuples.slice(0, first) == shape.slice(0, first), Errc::invalid_shape,
        "{} and {} differ in their batch axes", n[0], n[1]);
  const Dims places = tuples.without(tuples.rank() - 1);
  const auto index_on = [&](int axis) {
    return from_start(ops::select(n[1], -1, axis - first), shape[axis]);
  };
  Value row;
  if (first == 0 && last == 1) {
    row = index_on(0);
  } else {
    row = reshape(positions(shape.slice(0, first).product()),
                  shape.slice(0, first) + Dims::filled(places.rank() - first, 1));
    // Looking an index up checks it against its own axis.
    for (int axis = first; axis < last; ++axis)
      row = row * shape[axis] + ops::take(positions(shape[axis]), 0, index_on(axis));
  }
  Extents picked{places.begin(), places.end()};
  picked.insert(picked.end(), shape.begin() + last, shape.end());
  return {as_matrix(n[0], last), reshape(ops::broadcast_to(row, places), {places.product()}),
          dims_of(picked)};
}

Value gather_nd(In n) {
  const Rows rows = rows_of(n, n.integer("batch_dims", 0));
  return reshape(ops::take(rows.matrix, 0, rows.indices), rows.picked);
}

/// The updates are sorted by their indices. Each round then doubles how many of those with one
/// index an element has met, until the last has met them all, and it is the last that stays.
Value scatter_by(const ops::Binary& op, const Value& x, int axis, const Value& indices,
                 const Value& updates) {
  const Extent count = indices.shape()[axis];
  const Value few = unrepeated(indices);
  const Value keys = ops::broadcast_to(
      few, (Dims::filled(x.rank() - few.rank(), 1) + few.shape()).with(axis, count));
  const auto spread = [&](const Value& each) { return ops::broadcast_to(each, indices.shape()); };
  const Value order = ops::argsort(keys, axis, count, false),
              sorted = ops::gather(keys, axis, order);
  Value met = ops::gather(updates, axis, spread(order));
  for (Extent by = 1; by < count; by *= 2) {
    const auto earlier = [&](const Value& of, double fill) {
      return ops::pad(of, {axis}, by, -by, {.value = fill});
    };
    met = where(ops::equal(sorted, earlier(sorted, -1)), op(earlier(met, 0), met), met);
  }
  return ops::scatter(x, axis, spread(sorted), op(ops::gather(x, axis, spread(sorted)), met));
}

/// Each term is divided before it is added, for the sum could overflow. Integers round down.
Value scatter_mean(const Value& x, int axis, const Value& indices, const Value& updates) {
  check(x.dtype() != DType::boolean, Errc::invalid_data_type, "{} has no mean", x);
  const DType wide = core::is_floating(x.dtype()) ? DType::f64 : DType::s64;
  const Value counts =
      ops::scatter_add(filled(wide, x.shape(), 1), axis, indices, filled(wide, indices.shape(), 1));
  const auto total = [&](const ops::Binary& part) {
    return ops::scatter_add(part(ops::cast(x, wide), counts), axis, indices,
                            part(ops::cast(updates, wide), ops::gather(counts, axis, indices)));
  };
  return ops::cast(wide == DType::f64 ? total(ops::divide)
                                      : total(ops::floor_divide) +
                                            ops::floor_divide(total(ops::remainder), counts),
                   x.dtype());
}

Value scatter(In n, const Value& x, int axis, const Value& indices, const Value& updates) {
  const std::string_view how = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (how == "none" || how == "add" || indices.size() == 0)
    return (how == "add" ? ops::scatter_add : ops::scatter)(x, axis, indices, updates);
  if (how == "mean") return scatter_mean(x, axis, indices, updates);
  const ops::Binary& op = how == "mul" ? ops::multiply : how == "max" ? ops::maximum : ops::minimum;
  return scatter_by(op, x, axis, indices, updates);
}

Value scatter_elements(In n) {
  const int axis = n.axis(0), rank = n[0].rank();
  return scatter(n, n[0], axis, from_start(n.ranked(1, rank, rank), n[0].shape()[axis]), n[2]);
}

Value scatter_nd(In n) {
  const Rows rows = rows_of(n, 0);
  check(n[2].shape() == rows.picked, Errc::invalid_shape, "the updates {} should have the shape {}",
        n[2], rows.picked);
  const Dims shape{rows.indices.size(), rows.matrix.shape()[1]};
  const Value indices = ops::broadcast_to(ops::unsqueeze(rows.indices, 1), shape);
  return reshape(scatter(n, rows.matrix, 0, indices, reshape(n[2], shape)), n[0].shape());
}

Value tensor_scatter(In n) {
  const int axis = n.axis(-2), rank = n[0].rank();
  Value at = positions(n.ranked(1, rank, rank).shape()[axis], axis, rank);
  if (n.optional(2)) at = at + along(n[2], 0, rank);
  if (n.choice("mode", {"linear", "circular"}) == "circular")
    at = ops::remainder(at, n[0].shape()[axis]);
  return ops::scatter(n[0], axis, ops::broadcast_to(at, n[1].shape()), n[1]);
}

Value one_hot(In n) {
  const Extent depth = integer_in(n[1]);
  check(depth > 0 && n[2].size() == 2, Errc::invalid_arguments,
        "it needs a positive depth and two values, and has {} and {}", depth, n[2]);
  const int axis = checked_axis(n.integer("axis", -1), n[0].rank() + 1);
  const Value given = ops::unsqueeze(ops::cast(n[0], DType::s64), axis);
  const Value indices = n.version() < 11 ? given : from_start(given, depth);
  return where(ops::equal(indices, positions(depth, axis, given.rank())),
               ops::select(n.ranked(2, 1, 1), 0, 1), ops::select(n[2], 0, 0));
}

Value reverse_sequence(In n) {
  const int rank = n[0].rank(), time = checked_axis(n.integer("time_axis", 0), rank);
  const Value at = positions(n[0].shape()[time], time, rank);
  const Value lengths = along(n[1], checked_axis(n.integer("batch_axis", 1), rank), rank);
  const Value from = where(ops::less(at, lengths), lengths - 1 - at, at);
  return ops::gather(n[0], time, ops::broadcast_to(from, n[0].shape()));
}

/// [rank, count].
Value places_set(const Value& x) {
  return ops::swap_axes(ops::nonzero(runtime::readable(x)), 0, 1);
}

Value compress(In n) {
  const Value places = ops::squeeze(places_set(n.ranked(1, 1, 1)), 0);
  if (n.attribute("axis")) return ops::take(n[0], n.axis(0), places);
  return ops::take(reshape(n[0], {n[0].size()}), 0, places);
}

constexpr Importer indexing_table[] = {
    {"Compress", compress, reads<1>},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"NonZero", [](In n) { return places_set(n[0]); }, reads<0>},
    {"OneHot", one_hot, reads<1>},
    {"ReverseSequence", reverse_sequence},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", tensor_scatter},
};
}  // namespace

std::span<const Importer> indexing_importers() { return indexing_table; }
}  // namespace onednnl::importer
