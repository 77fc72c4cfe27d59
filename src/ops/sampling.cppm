// The attributes and the inputs of the primitives that read an image between its pixels.
export module onednnl.ops:sampling;
import onednnl.core;
import :primitives;

export namespace onednnl::ops {
// sampling.cpp
/// Weighted sums of the pixels of [batch, channels, ...], as [batch, points, channels]. After x
/// come two inputs for each spatial axis, both [taps, batch, points]: whole places along it, and
/// their weights. Each tap of one axis meets each of the others. One that is outside is left out,
/// and one that is NaN is at 0.
struct Blend {
  enum { x };
  static constexpr int places(int axis) { return 1 + 2 * axis; }
  static constexpr int weights(int axis) { return 2 + 2 * axis; }
  static const OpDef def;
};

// boxes.cpp
/// The mean of the samples in each bin of each box. The boxes are [count, 4]: the left and the top,
/// and the width and the height of a bin, in pixels. `images` are valid indices into the batch.
struct RoiAlign {
  enum { x, boxes, images };
  Extent height = 1, width = 1;
  Extent samples = 0;  ///< Along each side of a bin. With 0, its length rounded up.
  static const OpDef def;
};
}  // namespace onednnl::ops
