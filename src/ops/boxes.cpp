// Pooling the pixels of boxes.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// The bins of all boxes along one axis of the image. Its tensors end in [boxes, bins].
class Bins {
 public:
  Bins(const RoiAlign& op, const Value& x, const Value& boxes, int axis)
      : length_(x.shape()[axis]), size_(slice(boxes, 1, 5 - axis, 6 - axis)) {
    start_ = slice(boxes, 1, 3 - axis, 4 - axis) +
             cast(iota(axis == 2 ? op.height : op.width, x), boxes.dtype()) * size_;
    samples_ = op.samples > 0 ? value_of(op.samples, boxes.dtype(), x) : relu(ceil(size_));
  }

  /// The two pixels of each of so many samples.
  Taps taps(Extent count, Extent stride) const {
    const Value at = place(numbered(count)), near = nearest_inside(at), below = floor(near);
    const Value side = unsqueeze(numbered(2), 1), share = near - below;
    const Value pixels = cast(minimum(below + side, length_ - 1), DType::s64);
    return {flatten(where(counts(at), pixels * stride, no_pixel), 0, 1),
            flatten(where(greater(side, 0), share, 1 - share), 0, 1)};
  }

  /// The share of each pixel in the mean of each bin: [length, boxes, bins]. Where a bin has
  /// several samples they are more than half a pixel apart, so at most five reach a pixel.
  Value shares() const {
    const Value pixel = numbered(length_);
    const Value first = relu(floor((pixel - 1 - start_) * samples_ / size_ - 0.5));
    Value total = filled_like(pixel, pixel.dtype(), {}, 0);
    for (int i = 0; i < 6; ++i) {
      const Value sample = first + i, at = place(sample);
      total = total + where(bitwise_and(less(sample, samples_), counts(at)),
                            relu(1 - abs(nearest_inside(at) - pixel)), 0);
    }
    return where(greater(total, 0), total / samples_, 0);
  }

 private:
  Value numbered(Extent count) const {
    return reshape(cast(iota(count, start_), start_.dtype()), {count, 1, 1});
  }
  Value place(const Value& sample) const { return start_ + (sample + 0.5) * size_ / samples_; }
  Value counts(const Value& at) const {
    return bitwise_and(greater_equal(at, -1), less_equal(at, length_));
  }
  Value nearest_inside(const Value& at) const { return clamp(at, 0, length_ - 1); }

  Extent length_;
  Value size_, start_, samples_;
};

/// For a fixed number of samples: [taps, boxes, height, width].
Taps taps_of_bins(const RoiAlign& op, const Value& x, const Value& boxes, const Value& images) {
  const Extent height = x.shape()[2], width = x.shape()[3];
  const Taps down = Bins{op, x, boxes, 2}.taps(op.samples, width);
  const Taps across = Bins{op, x, boxes, 3}.taps(op.samples, 1);
  return crossed({unsqueeze(down.offsets + unsqueeze(images * (height * width), 1), 3),
                  unsqueeze(down.weights, 3)},
                 {unsqueeze(across.offsets, 2), unsqueeze(across.weights, 2)});
}

Outputs decompose_roi_align(const Node& node, const Inputs& in) {
  const auto& op = node.op.as<RoiAlign>();
  const Value &x = in[RoiAlign::x], &boxes = in[RoiAlign::boxes], &images = in[RoiAlign::images];
  if (op.samples > 0)
    return transpose(blended(pixel_rows(x), taps_of_bins(op, x, boxes, images)), {0, 3, 1, 2}) /
           (op.samples * op.samples);
  // The data decide how many pixels a bin reads, so each gets a weight.
  const Value is_own = equal(reshape(iota(x.shape()[0], x), {-1, 1, 1, 1}), unsqueeze(images, 1));
  const Value down = where(is_own, Bins{op, x, boxes, 2}.shares(), 0);
  return einsum("nyki,ncyx,xkj->kcij", std::array{down, x, Bins{op, x, boxes, 3}.shares()});
}
}  // namespace

constinit const OpDef RoiAlign::def{.name = "roi_align",
                                    .infer =
                                        [](Node& node, const Inputs& in) {
                                          const auto& op = node.op.as<RoiAlign>();
                                          node.shape = {in[images].size(), node.shape[1], op.height,
                                                        op.width};
                                        },
                                    .decompose = decompose_roi_align,
                                    .has_gradient_by_parts = true};

Value pool_boxes(Reducer kind, const Value& x, const Value& corners, const Value& images,
                 const Spatial& size, const RoiAlignOptions& options) {
  check_floating(x);
  check_floating(corners);
  check_rank(x, 4, 4);
  check_image(x);
  check(images.rank() == 1 && corners.shape() == Dims{images.size(), 4}, Errc::invalid_shape,
        "the boxes {} are not four numbers for each of the indices {}", corners, images);
  check(options.sampling_ratio <= 256, Errc::invalid_arguments,
        "the sampling ratio {} is more than 256", options.sampling_ratio);
  check(std::max(x.shape()[2], x.shape()[3]) <= 1 << 24, Errc::invalid_shape,
        "a side of {} is longer than 2^24", x);
  const RoiAlign op{spatial_option(size, x, 0, 1, "size"), spatial_option(size, x, 1, 1, "size"),
                    std::max<Extent>(options.sampling_ratio, 0)};
  const Dims shape{images.size(), x.shape()[1], op.height, op.width};
  if (shape.contains(0)) return filled_like(x, x.dtype(), shape, 0);

  const Value wide = in_working_type(x);
  const Value scaled =
      cast(detach(corners), wide.dtype()) * options.spatial_scale - (options.aligned ? 0.5 : 0);
  const Value first = slice(scaled, 1, 0, 2), sides = slice(scaled, 1, 2, 4) - first;
  const Value spans = options.aligned ? sides : maximum(sides, 1);
  const Value boxes =
      concat({first, slice(spans, 1, 0, 1) / op.width, slice(spans, 1, 1, 2) / op.height}, 1);
  // Looking an index up checks it.
  const Value valid = take(iota(x.shape()[0], x), 0, images);
  if (kind == Reducer::mean) return cast(apply(op, {wide, boxes, valid}), x.dtype());
  check(op.samples > 0, Errc::unimplemented, "the maximum needs a positive sampling ratio");
  const Value terms = weighted_rows(pixel_rows(wide), taps_of_bins(op, wide, boxes, valid));
  return cast(transpose(reduce(kind, terms, {0}, false), {0, 3, 1, 2}), x.dtype());
}

Value roi_align(const Value& x, const Value& boxes, const Spatial& size,
                const RoiAlignOptions& options) {
  check(boxes.rank() == 2 && boxes.shape()[1] == 5, Errc::invalid_shape,
        "the boxes {} are not rows of an image's index and four numbers", boxes);
  return pool_boxes(Reducer::mean, x, slice(boxes, 1, 1, 5), cast(select(boxes, 1, 0), DType::s64),
                    size, options);
}
}  // namespace onednnl::ops
