// Rules for runs of views that keep every element: reshapes and transposes.
module;
#include <range/v3/view/reverse.hpp>

#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"
#include "compile/patterns/views.hpp"

namespace onednnl::passes {
namespace {
using core::Layout;

/// The run that ends with x, from its first view on. Nothing else needs those before x.
std::vector<NodeCursor> run_of_views(NodeCursor x) {
  std::vector<NodeCursor> run;
  for (; x.is_variable() && x.node().is_view() && x.shape().product() == x[0].shape().product() &&
         (run.empty() || x.uses() == 1) && run.size() < 12;
       x = x[0])
    run.insert(run.begin(), x);
  return run;
}

/// Of a transpose: the axis of its input that each of its own is.
Dims order_of(NodeCursor view) {
  const Dims input = view[0].shape();
  return core::view_layout(view.node(), {input, Dims::iota(input.rank())}).value().strides;
}

Dims inverse_of(const Dims& order) {
  Dims back = order;
  for (int i = 0; i < back.rank(); ++i) back[order[i]] = i;
  return back;
}

/// How many of the views have to copy, if their source has this layout.
int copies_in(std::span<const NodeCursor> run, Layout layout) {
  int copies = 0;
  for (const NodeCursor view : run) {
    const std::optional<Layout> next = core::view_layout(view.node(), layout);
    copies += !next;
    layout = next.value_or(Layout{view.shape(), core::row_major(view.shape())});
  }
  return copies;
}

/// The layer whose kernel could run x as a part of its epilogue.
NodeCursor layer_behind(NodeCursor x, int limit = 5) {
  if (!x.is_variable() || x.uses() > 1 || x.node().dtype != DType::f32) return {};
  if (x.def().layer) return x;
  for (int i = 0; x.def().is_elementwise && limit > 0 && i < x.input_count(); ++i)
    if (x[i].shape() == x.shape())
      if (const NodeCursor layer = layer_behind(x[i], limit - 1)) return layer;
  return {};
}

/// The strides before a run of views that has these after it.
std::optional<Dims> strides_before_run(std::span<const NodeCursor> run,
                                       std::optional<Dims> strides) {
  for (const NodeCursor view : ranges::views::reverse(run))
    if (strides) strides = strides_before(view.node(), view[0].shape(), *strides);
  return strides;
}

/// A part of an axis of the source of some views.
struct Digit {
  Extent extent, unit;  ///< The unit counts the source's elements in row-major order.
};

/// Cuts digits so that each axis of a shape is some of them. Returns where each axis ends, or
/// nothing if they do not divide.
std::optional<Dims> cut_for(const Dims& shape, std::vector<Digit>& digits) {
  Dims ends;
  Extent at = 0;
  for (Extent left : shape) {
    for (; left > 1; left /= digits[at++].extent) {
      const Digit digit = digits[at];
      if (left % digit.extent == 0) continue;
      if (digit.extent % left != 0) return std::nullopt;
      digits[at].extent /= left;
      digits.insert(digits.begin() + at, {left, digit.unit * digits[at].extent});
    }
    ends.push_back(at);
  }
  return ends;
}

/// The digits of the source in the order in which a run leaves them.
std::optional<std::vector<Digit>> digits_after(std::span<const NodeCursor> run) {
  const Dims source = run[0][0].shape(), units = core::row_major(source);
  std::vector<Digit> digits;
  for (int axis = 0; axis < source.rank(); ++axis)
    if (source[axis] > 1) digits.push_back({source[axis], units[axis]});
  for (const NodeCursor view : run) {
    if (view.is_reshape()) continue;
    const std::optional<Dims> ends = cut_for(view[0].shape(), digits);
    if (!ends) return std::nullopt;
    std::vector<Digit> moved;
    for (const Extent axis : order_of(view))
      moved.insert(moved.end(), digits.begin() + (axis > 0 ? (*ends)[axis - 1] : 0),
                   digits.begin() + (*ends)[axis]);
    digits = std::move(moved);
  }
  if (std::ssize(digits) > max_rank) return std::nullopt;
  return digits;
}
}  // namespace

std::optional<Dims> strides_before(const core::Node& view, const Dims& input, const Dims& strides) {
  if (input.product() != view.shape.product()) return std::nullopt;
  // The view of a row-major input tells in which of the view's axes each of the input's starts.
  const Dims units = core::row_major(input);
  const Dims moved = core::view_layout(view, {input, units})->strides;
  Dims found = units;
  for (int from = 0; from < input.rank(); ++from)
    for (int to = 0; to < view.shape.rank(); ++to)
      if (moved[to] <= units[from] && units[from] < moved[to] * view.shape[to])
        found[from] = strides[to] * (units[from] / moved[to]);
  const std::optional<core::Layout> check = core::view_layout(view, {input, found});
  if (!check || !core::same_layout(view.shape, check->strides, strides)) return std::nullopt;
  return found;
}

Replacement with_views_joined(NodeCursor y) {
  const std::vector<NodeCursor> run = run_of_views(y);
  if (run.size() < 3) return nullptr;
  // Which layout the source will have is not known yet. Images mostly have their channels last.
  const NodeCursor source = run[0][0];
  const Dims shape = source.shape();
  const int copies =
      std::max(copies_in(run, {shape, core::row_major(shape)}),
               shape.rank() > 2 ? copies_in(run, {shape, core::strides_with_last(shape, 1)}) : 0);
  const std::optional<std::vector<Digit>> digits = copies > 1 ? digits_after(run) : std::nullopt;
  if (!digits) return nullptr;
  return [=] {
    Dims extents, units;
    for (const auto [extent, unit] : *digits) extents.push_back(extent), units.push_back(unit);
    const Dims order = core::memory_order(extents, units);
    const Value split = ops::reshape(source.value(), extents.permuted(order));
    return ops::reshape(ops::transpose(split, inverse_of(order)), y.shape());
  };
}

Replacement with_views_after(NodeCursor y) {
  const Dims shape = y.shape();
  for (int side = 0; y.def().is_elementwise && side < y.input_count(); ++side) {
    const std::vector<NodeCursor> run = run_of_views(y[side]);
    if (run.empty() || y[side].uses() > 1 || y[side].shape() != shape) continue;
    const NodeCursor source = run[0][0], layer = layer_behind(source);
    if (!layer) continue;
    const int channels =
        (layer.def().layer->channels + source.shape().rank()) % source.shape().rank();
    if (copies_in(run, {source.shape(), core::strides_with_last(source.shape(), channels)}) > 0)
      continue;
    // The strides of each operand that is broadcast, as it would be read before the views.
    std::vector<Dims> strides(y.input_count(), Dims::filled(source.shape().rank(), 1));
    bool fits = true;
    for (int i = 0; i < y.input_count(); ++i) {
      const Dims own = y[i].shape();
      if (own.product() == shape.product()) continue;
      const std::optional<Dims> before =
          strides_before_run(run, core::broadcast_strides(own, core::row_major(own), shape));
      if (before) strides[i] = *before;
      fits &= before.has_value();
    }
    if (!fits) continue;
    return [=] {
      const auto operand = [&](int i) {
        if (i == side) return source.value();
        if (y[i].shape().rank() == 0) return y[i].value();
        Value x = ops::broadcast_to(y[i].value(), shape);
        for (const NodeCursor view : ranges::views::reverse(run))
          x = view.is_reshape() ? ops::reshape(x, view[0].shape())
                                : ops::transpose(x, inverse_of(order_of(view)));
        for (int axis = 0; axis < x.rank(); ++axis)
          if (strides[i][axis] == 0) x = ops::slice(x, axis, 0, 1);
        return x;
      };
      std::vector<Value> inputs;
      for (int i = 0; i < y.input_count(); ++i) inputs.push_back(operand(i));
      core::Node node = y.node();
      node.shape = source.shape();
      Value result = same(node, inputs).first;
      for (const NodeCursor view : run) {
        node = view.node();
        const core::SiteScope site{node.site};
        result = same(node, {&result, 1}).first;
      }
      return result;
    };
  }
  return nullptr;
}
}  // namespace onednnl::passes
