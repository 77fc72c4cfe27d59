// What a rule can ask about a node.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
/// The layout that a run of views gives to a row-major source.
std::optional<core::Layout> layout_over(NodeCursor view, NodeCursor source) {
  if (view == source) return core::Layout{source.shape(), core::row_major(source.shape())};
  const std::optional<core::Layout> input = layout_over(view[0], source);
  return input ? core::view_layout(view.node(), *input) : std::nullopt;
}

Dims with_last_two_swapped(const Dims& dims) { return dims.with(-1, dims[-2]).with(-2, dims[-1]); }
}  // namespace

double number_in(const Value& data) {
  const core::Recording eager{nullptr};
  return *core::to_host<float>(ops::cast(data, DType::f32));
}

std::vector<Value> NodeCursor::slots(core::Slot last) const {
  return core::Inputs{node().given, in_->graph->inputs_of(id_)}.by_slot(last);
}

std::optional<double> NodeCursor::number() const {
  if (is_variable() || node().dtype != DType::f32) return std::nullopt;
  if (node().is_view()) return (*this)[0].number();
  if (shape().product() != 1) return std::nullopt;
  return number_in(node().is_constant() ? node().constant : data());
}

bool NodeCursor::is_row_of(const Dims& shape) const {
  const Dims& row = node().shape;
  return row.rank() > 0 && row[-1] == shape[-1] && row.product() == shape[-1];
}

bool NodeCursor::is_reshape() const {
  if (!node().is_view() || shape().product() != (*this)[0].shape().product()) return false;
  const std::optional<core::Layout> layout = layout_over(*this, (*this)[0]);
  return layout && layout->is_row_major();
}

// torch.export joins the batch and the heads to transpose keys, which makes three views.
NodeCursor NodeCursor::transposed_from() const {
  const Dims wanted = with_last_two_swapped(shape());
  const Dims strides = with_last_two_swapped(core::row_major(wanted));
  NodeCursor source = *this;
  for (int views = 0; views < 3 && source.node().is_view(); ++views) {
    source = source[0];
    if (source.shape() != wanted) continue;
    const std::optional<core::Layout> layout = layout_over(*this, source);
    if (layout && layout->offset == 0 && core::same_layout(shape(), layout->strides, strides))
      return source;
  }
  return {};
}
}  // namespace onednnl::passes
