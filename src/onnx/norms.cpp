// Importers of softmax and the normalisations.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::cast;
using ops::reshape;

double epsilon(In n) { return n.real("epsilon", 1e-5F); }

Value hardmax(const Value& x, int axis) {
  return cast(ops::equal(ops::argmax(x, {axis}, true), positions(x.shape()[axis], axis, x.rank())),
              x.dtype());
}

/// Before opset 13, the axis and all that follow it count as one.
template <Value (*apply)(const Value& x, int axis)>
Value over_rows(In n) {
  const int axis = n.axis(n.version() < 13 ? 1 : -1);
  if (n.version() >= 13) return apply(n[0], axis);
  return reshape(apply(ops::flatten(n[0], axis, -1), axis), n[0].shape());
}

Value batch_norm(In n) {
  // Before opset 14, only the outputs tell the mode.
  check(!n.flag("training_mode") && n.outputs() == 1, Errc::unimplemented,
        "the training mode is not supported");
  DType dtype = n.ranked(0, 2).dtype();
  for (int i = 1; i < 5; ++i)
    if (n[i].dtype() == DType::f64) dtype = DType::f64;
  // Before opset 9, each element of an image may have statistics of its own.
  const bool is_spatial = n.flag("spatial", true);
  const auto operand = [&](int i) {
    const Value x = cast(n[i], dtype);
    return is_spatial ? x : i == 0 ? as_matrix(x, 1) : reshape(x, {x.size()});
  };
  const Value weight = operand(1), bias = operand(2);
  const Value y = ops::batch_norm(operand(0), operand(3), operand(4), &weight, &bias, epsilon(n));
  return cast(reshape(y, n[0].shape()), n[0].dtype());
}

/// The input in the type of its statistics: its own, or `stash_type` if that is wider.
Value stashed(In n) {
  return checked_dtype(n.integer("stash_type", 1)) == DType::f64 ? cast(n[0], DType::f64) : n[0];
}

Value group_norm(In n) {
  const Value x = stashed(n);
  const Extent groups = n.integer("num_groups", 0), channels = n.ranked(0, 2).shape()[1];
  const auto per_channel = [&](int operand) {
    Value given = cast(n.ranked(operand, 1, 1), x.dtype());
    // Before opset 21, there is one for each group.
    if (n.version() >= 21 || given.size() != groups || groups <= 0) return given;
    return ops::flatten(ops::broadcast_to(ops::unsqueeze(given, 1), {groups, channels / groups}), 0,
                        1);
  };
  const Value weight = per_channel(1), bias = per_channel(2);
  return cast(ops::group_norm(x, groups, &weight, &bias, epsilon(n)), n[0].dtype());
}

/// The standard's function for it subtracts two large squares, and has constants of f32 alone.
Value standardize(In n) {
  const Dims axes = n.attribute("axes") ? dims_of(n.integers("axes")) : Dims{0, 2, 3};
  const Value centred = n[0] - ops::reduce(ops::Reducer::mean, n[0], axes, true);
  const Value variance = ops::reduce(ops::Reducer::mean, ops::square(centred), axes, true);
  return centred / (ops::sqrt(variance) + 1e-9);
}

/// A weight or a bias that covers the normalised axes goes inside the op, in a later pass.
Value scaled(In n, const Value& normal) {
  for (int i = 1; i <= 2 && n.optional(i); ++i)
    check(bool(core::rules::broadcast_to(n[i].shape(), n[0].shape())), Errc::invalid_shape,
          "the scale or bias {} does not broadcast to {}", n[i], n[0]);
  const Value y = cast(reshape(normal, n[0].shape()), n[1].dtype()) * n[1];
  return n.optional(2) ? y + n[2] : y;
}

Values layer_norm(In n) {
  const int axis = n.axis(-1);
  const Value rows = ops::flatten(stashed(n), axis, -1);
  Values results{scaled(n, ops::layer_norm(rows, nullptr, nullptr, epsilon(n)))};
  if (!n.wants(1) && !n.wants(2)) return results;
  const Dims kept = n[0].shape().slice(0, axis) + Dims::filled(n[0].rank() - axis, 1);
  const DType dtype = checked_dtype(n.integer("stash_type", 1));
  for (const Value& each : {ops::reduce(ops::Reducer::mean, rows, {-1}, true),
                            ops::rsqrt(ops::variance(rows, {-1}, true, 0) + epsilon(n))})
    results.push_back(cast(reshape(each, kept), dtype));
  return results;
}

Value rms_norm(In n) {
  const Value rows = ops::flatten(stashed(n), n.axis(-1), -1);
  return scaled(n, ops::rms_norm(rows, nullptr, epsilon(n)));
}

Value lp_normalize(In n) {
  const Extent order = n.integer("p", 2);
  check(order == 1 || order == 2, Errc::invalid_arguments, "p is {}, not 1 or 2", order);
  const Value length = ops::norm(static_cast<int>(order), n[0], {n.axis(-1)}, true);
  return ops::where(ops::equal(length, 0), 0, n[0] / length);
}

Value local_response(In n) {
  const Dims& shape = n.ranked(0, 2).shape();
  const Extent size = n.sizes("size", 1, 1)[0];
  const Value squares =
      reshape(ops::square(n[0]), {shape[0], 1, shape[1], shape.slice(2, shape.rank()).product()});
  const Value means = ops::avg_pool(squares, {.window = {size, 1},
                                              .stride = 1,
                                              .padding = {(size - 1) / 2, 0},
                                              .padding_end = Spatial{size / 2, 0}});
  return n[0] / ops::pow(reshape(means, shape) * n.real("alpha", 1e-4F) + n.real("bias", 1),
                         n.real("beta", 0.75));
}

constexpr Importer norm_table[] = {
    {"BatchNormalization", batch_norm},
    {"GroupNormalization", group_norm},
    {"Hardmax", over_rows<hardmax>},
    {"InstanceNormalization",
     [](In n) {
       return ops::group_norm(n[0], n.ranked(0, 2).shape()[1], &n[1], &n[2], epsilon(n));
     }},
    {"LRN", local_response},
    {"LayerNormalization", layer_norm},
    {"LogSoftmax", over_rows<ops::log_softmax>},
    {"LpNormalization", lp_normalize},
    {"MeanVarianceNormalization", standardize},
    {"RMSNormalization", rms_norm},
    {"Softmax", over_rows<ops::softmax>},
};
}  // namespace

std::span<const Importer> norm_importers() { return norm_table; }
}  // namespace onednnl::importer
