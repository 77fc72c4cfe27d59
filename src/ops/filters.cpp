// Ops that keep some of their elements. The data decide the shape of the result, so they run at
// once, on the host.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// The elements in row-major order.
template <class T>
std::shared_ptr<const T> known_elements(const Value& x) {
  check(!x.graph(), Errc::invalid_graph,
        "the data of {} decide the shape of the result, and are not known in a compiled or "
        "differentiated function: call the op outside it",
        x);
  const core::Recording eager{nullptr};
  return core::to_host<T>(core::in_row_major(cast(core::decoded(x), core::dtype_of<T>)));
}

Value index_matrix(const Value& like, const Dims& shape, core::FunctionRef<void(s64*)> fill) {
  const core::DeviceScope device{like.device()};
  Value matrix = Value::allocate(DType::s64, shape);
  if (matrix.size() > 0)
    core::to_device(matrix, [&](std::byte* first) { fill(reinterpret_cast<s64*>(first)); });
  return matrix;
}

/// Writes the indices of the `count` elements that are set, a row for each axis.
void list_set(const bool* set, const Dims& shape, Extent count, s64* out) {
  const int last = shape.rank() - 1;
  Dims line = Dims::filled(last, 0);
  for (Extent found = 0; found < count; set += shape[last]) {
    const Extent before = found;
    // Each place is written, and kept only if it is set: a branch would be mispredicted.
    for (Extent i = 0, length = shape[last]; i < length && found < count; ++i) {
      out[last * count + found] = i;
      found += set[i] ? 1 : 0;
    }
    for (int axis = 0; axis < last; ++axis)
      std::fill(out + axis * count + before, out + axis * count + found, line[axis]);
    for (int axis = last - 1; axis >= 0 && ++line[axis] == shape[axis]; --axis) line[axis] = 0;
  }
}

template <class T>
struct Rectangle {
  T left, top, right, bottom;

  T area() const { return (right - left) * (bottom - top); }
  bool overlaps(const Rectangle& other, double threshold) const {
    const T width = std::min(right, other.right) - std::max(left, other.left);
    const T height = std::min(bottom, other.bottom) - std::max(top, other.top);
    if (!(std::min(width, height) > 0)) return false;
    const T shared = width * height;
    return shared / (area() + other.area() - shared) > threshold;
  }
};

template <class T>
std::vector<s64> unsuppressed(const Value& boxes, const Value& scores, double threshold,
                              Extent limit, std::optional<double> floor) {
  const auto all_boxes = known_elements<T>(boxes), all_scores = known_elements<T>(scores);
  const Extent classes = scores.shape()[1], count = scores.shape()[2];
  std::vector<s64> rows;
  std::vector<std::pair<T, s64>> waiting;
  std::vector<Rectangle<T>> kept;
  for (Extent line = 0; count > 0 && line < scores.shape()[0] * classes; ++line) {
    waiting.clear();
    kept.clear();
    for (Extent i = 0; i < count; ++i) {
      const T score = all_scores.get()[line * count + i];
      if (!floor || score > *floor)
        waiting.emplace_back(std::isnan(score) ? -std::numeric_limits<T>::infinity() : -score, i);
    }
    std::sort(waiting.begin(), waiting.end());
    for (std::size_t i = 0; i < waiting.size() && std::ssize(kept) < limit; ++i) {
      const T* corners = all_boxes.get() + (line / classes * count + waiting[i].second) * 4;
      const Rectangle<T> box{corners[0], corners[1], corners[2], corners[3]};
      const auto hides = [&](const Rectangle<T>& best) { return best.overlaps(box, threshold); };
      if (std::any_of(kept.begin(), kept.end(), hides)) continue;
      kept.push_back(box);
      rows.insert(rows.end(), {line / classes, line % classes, waiting[i].second});
    }
  }
  return rows;
}
}  // namespace

Value nonzero(const Value& x) {
  const auto set = known_elements<bool>(x);
  Extent count = 0;
  for (Extent i = 0, size = x.size(); i < size; ++i) count += set.get()[i] ? 1 : 0;
  const auto fill = [&](s64* out) { list_set(set.get(), x.shape(), count, out); };
  const core::Recording eager{nullptr};
  return swap_axes(index_matrix(x, {x.rank(), count}, fill), 0, 1);
}

Value nms_by_class(const Value& boxes, const Value& scores, double iou_threshold, Extent limit,
                   std::optional<double> floor) {
  check_floating(boxes);
  check_same_dtype(boxes, scores);
  check(scores.rank() == 3 && boxes.shape() == Dims{scores.shape()[0], scores.shape()[2], 4},
        Errc::invalid_shape,
        "the boxes {} and the scores {} are not [batch, count, 4] and [batch, classes, count]",
        boxes, scores);
  check(iou_threshold >= 0 && iou_threshold <= 1, Errc::invalid_arguments,
        "the threshold {} is not between 0 and 1", iou_threshold);
  const std::vector<s64> rows =
      (boxes.dtype() == DType::f64 ? unsuppressed<f64>
                                   : unsuppressed<f32>)(boxes, scores, iou_threshold, limit, floor);
  return index_matrix(boxes, {std::ssize(rows) / 3, 3},
                      [&](s64* out) { std::copy(rows.begin(), rows.end(), out); });
}

Value nms(const Value& boxes, const Value& scores, double iou_threshold) {
  const Extent count = scores.size();
  check(scores.rank() == 1 && boxes.shape() == Dims{count, 4}, Errc::invalid_shape,
        "the boxes {} are not four numbers for each of the scores {}", boxes, scores);
  const core::Recording eager{nullptr};
  const Value rows = nms_by_class(reshape(boxes, {1, count, 4}), reshape(scores, {1, 1, count}),
                                  iou_threshold, count, {});
  return core::in_row_major(select(rows, 1, 2));
}
}  // namespace onednnl::ops
