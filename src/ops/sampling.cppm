// The attributes and the inputs of the primitives that read an image between its pixels.
export module onednnl.ops:sampling;
import onednnl.core;
import :primitives;

export namespace onednnl::ops {
// sampling.cpp
/// Weighted sums of the rows of a matrix. The s64 indices and the weights are [taps, sums], and a
/// tap whose index is negative is left out.
struct Blend {
  enum { table, indices, weights };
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
