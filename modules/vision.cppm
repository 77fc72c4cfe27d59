// Ops that warp images, and those of object detection.
export module onednnl:vision;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;

export namespace onednnl {
using onednnl::GridPadding;
using onednnl::GridSampleMode;
using onednnl::GridSampleOptions;
using onednnl::RoiAlignOptions;

/// Reads [batch, channels, ...] at the places of a grid [batch, ..., spatial axes]. A place lists
/// the last axis first, and runs from -1 to 1 across the image.
template <floating D, int R, Extent... E, floating G, int S, Extent... F>
  requires rank_in_range<R, 3, 5> && same_rank<R, S> &&
           extents_match<detail::extent<0, R, E...>, detail::extent<0, S, F...>> &&
           extents_match<detail::extent<-1, S, F...>, R - 2>
auto grid_sample(const Tensor<D, R, E...>& x, const Tensor<G, S, F...>& grid,
                 const GridSampleOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.slice(0, 2) +
                                    detail::extents<S, F...>.slice(1, S - 1)>;
  return detail::call<Out>("grid_sample", where, ops::grid_sample, x, grid, options);
}

/// Averages each box of [batch, channels, height, width] into [boxes, channels, size...]. A box is
/// a row of five: its image's index, x1, y1, x2 and y2. The boxes get no gradient.
template <floating D, int R, Extent... E, floating B, int S, Extent... F>
  requires rank_in_range<R, 4, 4> && rank_in_range<S, 2, 2> &&
           extents_match<detail::extent<1, S, F...>, 5>
auto roi_align(const Tensor<D, R, E...>& x, const Tensor<B, S, F...>& boxes, const Spatial& size,
               const RoiAlignOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::Dims{detail::extent<0, S, F...>, detail::extent<1, R, E...>,
                                             dyn, dyn}>;
  return detail::call<Out>("roi_align", where, ops::roi_align, x, boxes, size, options);
}

/// The indices of the boxes that overlap no kept box of a higher score by more than
/// `iou_threshold`, best first. A box is x1, y1, x2 and y2. A compiled function cannot call it, for
/// the data decide its shape.
template <floating D, int R, Extent... E, any_tensor Scores>
  requires rank_in_range<R, 2, 2> && extents_match<detail::extent<1, R, E...>, 4> &&
           vector_of<Scores, D, detail::extent<0, R, E...>>
Tensor<s64, 1> nms(const Tensor<D, R, E...>& boxes, const Scores& scores, double iou_threshold,
                   Where where = Where::current()) {
  return detail::call<Tensor<s64, 1>>("nms", where, ops::nms, boxes, scores, iou_threshold);
}
}  // namespace onednnl
