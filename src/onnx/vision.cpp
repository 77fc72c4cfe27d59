// Importers of the ops that warp images, and of those of object detection.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
Value grid_sample(In n) {
  const std::string_view mode =
      n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  const Value y = ops::grid_sample(as_real(n[0]), n[1],
                                   {.mode = mode == "nearest"         ? GridSampleMode::nearest
                                            : mode.ends_with("cubic") ? GridSampleMode::cubic
                                                                      : GridSampleMode::linear,
                                    .padding_mode = padding == "zeros"    ? GridPadding::zeros
                                                    : padding == "border" ? GridPadding::border
                                                                          : GridPadding::reflection,
                                    .align_corners = n.flag("align_corners")});
  return ops::cast(y, n[0].dtype());
}

Value affine_grid(In n) {
  const Dims size = dims_of(integers_in(n[1]));
  core::check_shape(size);
  const int axes = size.rank() - 2;
  check((axes == 2 || axes == 3) && n[0].shape() == Dims{size[0], axes, axes + 1},
        Errc::invalid_shape, "{} has no affine map for each image of {}", n[0], size);
  const auto column = [&](int i) {
    return ops::reshape(ops::select(n[0], 2, i),
                        Dims::filled(size.rank(), 1).with(0, size[0]).with(-1, axes));
  };
  Value grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Extent length = size[axis + 2];
    const Value twice = ops::cast(positions(length, axis + 1, size.rank()) * 2, n[0].dtype());
    const Value place = n.flag("align_corners") ? twice / std::max<Extent>(length - 1, 1) - 1
                                                : (twice + 1) / length - 1;
    grid = grid + place * column(axes - 1 - axis);
  }
  return grid;
}

Value roi_align(In n) {
  const bool aligned =
      n.version() >= 16 && n.choice("coordinate_transformation_mode",
                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return ops::pool_boxes(n.choice("mode", {"avg", "max"}) == "avg" ? Reducer::mean : Reducer::max,
                         n[0], n[1], n[2],
                         {n.integer("output_height", 1), n.integer("output_width", 1)},
                         {n.real("spatial_scale", 1), n.integer("sampling_ratio", 0), aligned});
}

Value non_max_suppression(In n) {
  const auto given = [&](int operand) { return n.optional(operand) && n[operand].size() > 0; };
  const Value boxes = runtime::readable(n.ranked(0, 3, 3)), scores = runtime::readable(n[1]);
  const Extent limit = given(2) ? integer_in(n[2]) : 0;
  const double threshold = given(3) ? real_in(n[3]) : 0;
  const std::optional<double> floor = given(4) ? std::optional{real_in(n[4])} : std::nullopt;
  const Extent format = n.integer("center_point_box", 0);
  check(format == 0 || format == 1, Errc::invalid_arguments, "center_point_box is {}, not 0 or 1",
        format);
  check(boxes.shape()[2] == 4, Errc::invalid_shape, "the boxes {} are not of four numbers", boxes);
  const core::Recording eager{nullptr};
  const Value a = ops::slice(boxes, 2, 0, 2), b = ops::slice(boxes, 2, 2, 4);
  const Value corners = format == 1 ? ops::concat({a - b / 2, a + b / 2}, 2)
                                    : ops::concat({ops::minimum(a, b), ops::maximum(a, b)}, 2);
  return ops::nms_by_class(corners, scores, threshold, limit, floor);
}

/// The taps of each window are read first, and then meet the weight in one product for each group.
Value deform_conv(In n) {
  const int axes = n.ranked(0, 3, 5).rank() - 2;
  const Dims &shape = n[0].shape(), &filters = n[1].shape();
  const ConvOptions options = conv_options(n, n[1]);
  const Extent batch = shape[0], groups = options.groups, sets = n.integer("offset_group", 1);
  check(groups >= 1 && sets >= 1 && n[1].size() > 0 && shape[1] > 0 && shape[1] % sets == 0 &&
            filters[0] % groups == 0 && bool(core::rules::conv(shape, filters, groups)),
        Errc::invalid_shape, "{} and the weight {} do not divide into {} groups and {} of offsets",
        n[0], n[1], groups, sets);
  const Dims window = filters.slice(2, axes + 2);
  Dims size;
  for (int i = 0; i < axes; ++i)
    size.push_back(core::rules::places(shape[i + 2],
                                       {window[i], options.stride[i], options.dilation[i],
                                        options.padding[i], (*options.padding_end)[i]},
                                       false));
  core::check_shape(Dims{batch, shape[1], axes} + window + size);
  const Extent taps = window.product(), points = size.product();
  const auto by_set = [&](int operand, Extent count) {
    const Dims wanted = Dims{batch, sets * taps * count} + size;
    check(n[operand].shape() == wanted, Errc::invalid_shape,
          "its input {} should have the shape {}", n[operand], wanted);
    return ops::reshape(n[operand], Dims{batch * sets} + window + Dims{count} + size);
  };
  const auto by_point = [&](const Value& x) {
    return ops::flatten(ops::swap_axes(ops::reshape(x, {batch * sets, taps, points}), 1, 2), 1, 2);
  };
  const Value offsets = by_set(2, axes), mask = n.optional(4) ? by_point(by_set(4, 1)) : Value{};
  Values places;
  for (int i = 0; i < axes; ++i) {
    const Value regular = positions(window[i], i, 2 * axes) * options.dilation[i] +
                          positions(size[i], axes + i, 2 * axes) * options.stride[i] -
                          options.padding[i];
    places.push_back(
        by_point(ops::select(offsets, axes + 1, i) + ops::cast(regular, offsets.dtype())));
  }
  const Value images = ops::reshape(n[0], shape.with(0, batch * sets).with(1, shape[1] / sets));
  const Value read = ops::reshape(ops::sample_at(images, places, mask.ok() ? &mask : nullptr, {}),
                                  {batch, sets, points * taps, shape[1] / sets});
  const Value columns =
      ops::reshape(ops::swap_axes(read, 1, 2), {batch * points, taps, groups, filters[1]});
  const Value weight = ops::reshape(n[1], {groups, filters[0] / groups, filters[1], taps});
  const Value sums = groups == 1 ? ops::linear(as_matrix(columns, 1),
                                               as_matrix(ops::swap_axes(weight, 2, 3), 2), nullptr)
                                 : ops::einsum("ptgc,goct->pgo", std::array{columns, weight});
  Value y = ops::reshape(sums, {batch, points, filters[0]});
  if (n.optional(3)) y = y + ops::reshape(n.ranked(3, 1, 1), {filters[0]});
  return ops::reshape(ops::swap_axes(y, 1, 2), Dims{batch, filters[0]} + size);
}

/// The blocks are added up along one axis at a time.
Value col2im(In n) {
  const Dims image = dims_of(integers_in(n[1])), block = dims_of(integers_in(n[2]));
  const int axes = image.rank();
  check(axes >= 1 && axes <= 5 && block.rank() == axes && !block.contains(0), Errc::invalid_shape,
        "the image {} and the block {} need the same 1 to 5 axes, and a block needs elements",
        image, block);
  core::check_shape(image);
  core::check_shape(block);
  const Extents strides = n.sizes("strides", axes, 1), gaps = n.sizes("dilations", axes, 1);
  const Extents pads = n.sizes("pads", 2 * axes, 0);
  Dims counts, order;
  for (int i = 0; i < axes; ++i) {
    core::check_shape({block[i], gaps[i]});
    counts.push_back(core::rules::places(
        image[i], {block[i], strides[i], gaps[i], pads[i], pads[axes + i]}, false));
    order = order + Dims{1 + i, 1 + axes + i};
  }
  core::check_shape(counts);
  const Dims& shape = n.ranked(0, 3, 3).shape();
  check(shape[1] % block.product() == 0 && shape[2] == counts.product() && shape[2] > 0,
        Errc::invalid_shape, "{} is not {} blocks of {}", n[0], counts, block);
  const Extent channels = shape[1] / block.product();
  Value x = ops::transpose(ops::reshape(n[0], Dims{shape[0] * channels} + block + counts),
                           order + Dims{0});
  for (int i = 0; i < axes; ++i) {
    const Extent rows = block[i] * counts[i], width = x.size() / rows;
    const Value at = positions(block[i], 0, 2) * gaps[i] + positions(counts[i]) * strides[i];
    const Value padded =
        ops::untake(ops::reshape(x, {rows, width}), 0, ops::flatten(at, 0, 1),
                    filled(x.dtype(), {pads[i] + image[i] + pads[axes + i], width}, 0));
    x = ops::swap_axes(ops::slice(padded, 0, pads[i], pads[i] + image[i]), 0, 1);
  }
  return ops::reshape(x, Dims{shape[0], channels} + image);
}

constexpr Importer vision_table[] = {
    {"AffineGrid", affine_grid, reads<1>},
    {"Col2Im", col2im, reads<1, 2>},
    {"DeformConv", deform_conv},
    {"GridSample", grid_sample},
    {"NonMaxSuppression", non_max_suppression, reads<0, 1, 2, 3, 4>},
    {"RoiAlign", roi_align},
};
}  // namespace

std::span<const Importer> vision_importers() { return vision_table; }
}  // namespace onednnl::importer
