// Importers of the ops that make tensors or rearrange their elements.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::reshape;

/// The axes that a node names, or else the first `count`.
Dims axes_or_first(In n, int operand, std::size_t count) {
  Extents axes = n.integers("axes", operand);
  if (axes.empty())
    while (axes.size() < count) axes.push_back(std::ssize(axes));
  for (Extent& axis : axes) axis = checked_axis(axis, n[0].rank());
  check(axes.size() == count && core::rules::distinct(dims_of(axes), n[0].rank()),
        Errc::invalid_arguments, "it needs {} different axes, and has {}", count, dims_of(axes));
  return dims_of(axes);
}

Value shape(In n) {
  const Extent rank = n[0].rank();
  const auto bound = [&](Extent at) {
    return static_cast<int>(std::clamp<Extent>(at < 0 ? at + rank : at, 0, rank));
  };
  const Dims part = n[0].shape().slice(bound(n.integer("start", 0)), bound(n.integer("end", rank)));
  return tensor_of({part.begin(), part.end()}, {part.rank()});
}

Value reshaped(In n) {
  Dims to = dims_of(integers_in(n[1]));
  for (int axis = 0; axis < to.rank() && !n.flag("allowzero"); ++axis)
    if (to[axis] == 0) to[axis] = n[0].shape()[checked_axis(axis, n[0].rank())];
  return reshape(n[0], to);
}

Value squeeze(In n) {
  const Dims& from = n[0].shape();
  const Extents given = n.integers("axes", 1);
  const Dims axes = axes_or_first(n, 1, given.size());
  Dims to;
  for (int axis = 0; axis < from.rank(); ++axis) {
    check(from[axis] == 1 || !axes.contains(axis), Errc::invalid_shape,
          "axis {} of {} is not of extent 1", axis, n[0]);
    if (given.empty() ? from[axis] != 1 : !axes.contains(axis)) to.push_back(from[axis]);
  }
  return reshape(n[0], to);
}

Value unsqueeze(In n) {
  Extents axes = n.integers("axes", 1);
  const int rank = n[0].rank() + dims_of(axes).rank();
  for (Extent& axis : axes) axis = checked_axis(axis, rank);
  std::sort(axes.begin(), axes.end());
  check(core::rules::distinct(dims_of(axes), rank), Errc::invalid_arguments,
        "an axis is named twice");
  Value x = n[0];
  for (const Extent axis : axes) x = ops::unsqueeze(x, static_cast<int>(axis));
  return x;
}

Value transpose(In n) {
  Extents order = n.integers("perm");
  if (order.empty())
    for (int axis = n[0].rank() - 1; axis >= 0; --axis) order.push_back(axis);
  return ops::transpose(n[0], dims_of(order));
}

Value expand(In n) {
  const Dims wanted = dims_of(integers_in(n[1]));
  core::check_shape(wanted);
  const auto both = core::rules::broadcast(n[0].shape(), wanted);
  check(bool(both), Errc::invalid_shape, "{} does not broadcast with {}", n[0], wanted);
  return ops::broadcast_to(n[0], both.shape);
}

Value concat(In n) {
  for (int i = 0; i < std::ssize(n.operands()); ++i) n.ranked(i, 1);
  return ops::concat(n.operands(), n.axis(0));
}

Values split(In n) {
  const int axis = n.axis(0);
  Extents sizes = n.integers("split", 1);
  check(n.integer("num_outputs", n.outputs()) == n.outputs(), Errc::invalid_arguments,
        "num_outputs is {}, and it has {} outputs", n.integer("num_outputs", 0), n.outputs());
  if (sizes.empty()) {
    const Extent length = n[0].shape()[axis], each = core::ceil_div(length, n.outputs());
    for (int i = 0; i < n.outputs(); ++i)
      sizes.push_back(std::clamp<Extent>(length - i * each, 0, each));
  }
  check(std::ssize(sizes) == n.outputs(), Errc::invalid_arguments, "it has {} sizes for {} outputs",
        sizes.size(), n.outputs());
  Values parts;
  for (int i = 0; i < n.outputs(); ++i) parts.push_back(ops::split(n[0], axis, sizes, i));
  return parts;
}

Value slice_backwards(const Value& x, int axis, Extent start, Extent end, Extent step) {
  const Extent length = x.shape()[axis];
  if (length == 0) return x;
  const auto bound = [&](Extent at, Extent least) {
    return std::clamp<Extent>(at < 0 ? at + length : at, least, length - 1);
  };
  return ops::take(x, axis, ops::arange(DType::s64, bound(start, 0), bound(end, -1), step));
}

Value slice(In n) {
  const Extents starts = n.integers("starts", 1), ends = n.integers("ends", 2);
  const Dims axes = axes_or_first(n, 3, starts.size());
  const Extents steps = n.optional(4) ? integers_in(n[4]) : Extents(starts.size(), 1);
  check(ends.size() == starts.size() && steps.size() == starts.size(), Errc::invalid_arguments,
        "its starts, ends and steps differ in number");
  Value x = n[0];
  for (int i = 0; i < axes.rank(); ++i)
    x = (steps[i] < 0 ? slice_backwards : ops::slice)(x, static_cast<int>(axes[i]), starts[i],
                                                      ends[i], steps[i]);
  return x;
}

/// `number` is a tensor, for no double holds every s64.
Value padded_with(const Value& x, int axis, Extent before, Extent after, const Value& number) {
  for (const Extent count : {before, after})
    check(count >= -core::max_elements && count <= core::max_elements, Errc::invalid_arguments,
          "cannot pad axis {} of {} by {}", axis, x, count);
  const auto margin = [&](Extent count) {
    return ops::broadcast_to(number, x.shape().with(axis, std::max<Extent>(count, 0)));
  };
  return ops::pad(ops::concat({margin(before), x, margin(after)}, axis), {axis},
                  std::min<Extent>(before, 0), std::min<Extent>(after, 0), {});
}

/// As in NumPy, reflections and wraps may go round the axis more than once.
Value padded_from_itself(const Value& x, int axis, Extent before, Extent after, PadMode mode) {
  const Extent length = x.shape()[axis];
  if (mode == PadMode::replicate || length == 0 || std::min(before, after) < 0 ||
      std::max(before, after) < length)
    return ops::pad(x, {axis}, before, after, {.mode = mode});
  core::check_shape({std::max(before, after)});
  const Extent period = mode == PadMode::circular ? length : std::max<Extent>(2 * length - 2, 1);
  const Value at = ops::remainder(positions(before + length + after) - before, period);
  return ops::take(x, axis, mode == PadMode::circular ? at : ops::minimum(at, period - at));
}

Value pad(In n) {
  const Extents pads = n.integers("pads", 1);
  const Dims axes = axes_or_first(n, 3, n.optional(3) ? n[3].size() : n[0].rank());
  check(std::ssize(pads) == 2 * axes.count, Errc::invalid_arguments, "it has {} pads for {} axes",
        pads.size(), axes.rank());
  const std::string_view mode = n.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const PadMode kind = mode == "reflect" ? PadMode::reflect
                       : mode == "edge"  ? PadMode::replicate
                                         : PadMode::circular;
  const Value number = n.optional(2) && n[2].size() > 0
                           ? ops::cast(reshape(n[2], {}), n[0].dtype())
                           : ops::scalar(n[0].dtype(), n.real("value", 0));
  Value x = n[0];
  for (int i = 0; i < axes.rank(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Extent before = pads[i], after = pads[i + axes.rank()];
    if (before == 0 && after == 0) continue;
    x = mode == "constant" ? padded_with(x, axis, before, after, number)
                           : padded_from_itself(x, axis, before, after, kind);
  }
  return x;
}

Value center_crop_pad(In n) {
  const Dims sizes = dims_of(integers_in(n[1])), axes = axes_or_first(n, -1, sizes.rank());
  core::check_shape(sizes);
  Value x = n[0];
  for (int i = 0; i < axes.rank(); ++i) {
    const Extent added = sizes[i] - x.shape()[axes[i]];
    x = ops::pad(x, {axes[i]}, added / 2, added - added / 2, {});
  }
  return x;
}

Value depth_to_space(In n) {
  const Dims& from = n.ranked(0, 4, 4).shape();
  const Extent side = n.sizes("blocksize", 1, 1)[0], channels = from[1] / (side * side);
  const Value blocks =
      n.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? ops::transpose(reshape(n[0], {from[0], side, side, channels, from[2], from[3]}),
                           {0, 3, 4, 1, 5, 2})
          : ops::transpose(reshape(n[0], {from[0], channels, side, side, from[2], from[3]}),
                           {0, 1, 4, 2, 5, 3});
  return ops::flatten(ops::flatten(blocks, 4, 5), 2, 3);
}

Value space_to_depth(In n) {
  const Dims& from = n.ranked(0, 4, 4).shape();
  const Extent side = n.sizes("blocksize", 1, 1)[0];
  const Value blocks =
      reshape(n[0], {from[0], from[1], from[2] / side, side, from[3] / side, side});
  return ops::flatten(ops::transpose(blocks, {0, 3, 5, 1, 2, 4}), 1, 3);
}

Value constant_of_shape(In n) {
  const Attribute* given = n.attribute("value");
  const Value number = given && given->tensor.ok() ? given->tensor : ops::scalar(DType::f32, 0);
  return ops::broadcast_to(reshape(number, {}), dims_of(integers_in(n[0])));
}

Value range(In n) {
  const DType dtype = n[0].dtype();
  if (core::is_floating(dtype))
    return ops::arange(dtype, real_in(n[0]), real_in(n[1]), real_in(n[2]));
  return ops::arange(dtype, integer_in(n[0]), integer_in(n[1]), integer_in(n[2]));
}

Value eye_like(In n) {
  const Dims& shape = n.ranked(0, 2, 2).shape();
  const Value above = positions(shape[1], 1, 2) - positions(shape[0], 0, 2);
  return ops::cast(ops::equal(above, n.integer("k", 0)), n.attribute("dtype")
                                                             ? checked_dtype(n.integer("dtype", 0))
                                                             : n.declared_type(0));
}

constexpr Importer shaping_table[] = {
    {"CenterCropPad", center_crop_pad, reads<1>},
    {"Concat", concat},
    {"ConstantOfShape", constant_of_shape, reads<0>},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand, reads<1>},
    {"EyeLike", eye_like},
    {"Flatten",
     [](In n) {
       return as_matrix(n[0], n.integer("axis", 1) == n[0].rank() ? n[0].rank() : n.axis(1));
     }},
    {"Pad", pad, reads<1, 3>},
    {"Range", range, reads<0, 1, 2>},
    {"Reshape", reshaped, reads<1>},
    {"Shape", shape},
    {"Size", [](In n) { return ops::scalar(DType::s64, n[0].size()); }},
    {"Slice", slice, reads<1, 2, 3, 4>},
    {"SpaceToDepth", space_to_depth},
    {"Split", split, reads<1>},
    {"Squeeze", squeeze, reads<1>},
    {"Tile", [](In n) { return ops::tile(n[0], dims_of(integers_in(n[1]))); }, reads<1>},
    {"Transpose", transpose},
    {"Trilu",
     [](In n) {
       return ops::triangle(n[0], n.flag("upper", true), n.optional(1) ? integer_in(n[1]) : 0);
     },
     reads<1>},
    {"Unsqueeze", unsqueeze, reads<1>},
};
}  // namespace

std::span<const Importer> shaping_importers() { return shaping_table; }
}  // namespace onednnl::importer
