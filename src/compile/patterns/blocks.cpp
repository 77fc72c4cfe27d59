// Finds products whose weight is dequantised with a scale for each block of the depth.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
/// The numbers [blocks, 1, outputs] that are each repeated over a block of a matrix's rows.
NodeCursor numbers_of_blocks(NodeCursor repeated, const Dims& matrix) {
  if (repeated.shape() != matrix || !repeated.is_reshape() || !repeated[0].node().is_view())
    return {};
  const Dims shape = repeated[0].shape();
  if (shape.rank() != 3 || shape[2] != matrix[1]) return {};
  const NodeCursor numbers = repeated[0][0];
  return numbers.shape() == shape.with(1, 1) ? numbers : NodeCursor{};
}

Value by_output(NodeCursor numbers) {
  return ops::swap_axes(ops::squeeze(numbers.value(), 1), 0, 1);
}
}  // namespace

Replacement as_block_product(NodeCursor y) {
  using ops::Layer;
  if (!y.is_matrix_product() || !y.def().multiplies || y.node().has(Layer::scale) ||
      y[Layer::weight].is_variable())
    return nullptr;
  const Dims matrix = y[Layer::weight].shape();
  const std::optional<Dequantized> weight = as_dequantized(y[Layer::weight]);
  if (!weight || matrix.rank() != 2) return nullptr;
  const NodeCursor steps = numbers_of_blocks(weight->scale, matrix);
  if (!steps) return nullptr;
  const NodeCursor zeros = numbers_of_blocks(weight->zero_point, matrix);
  const Extent block = matrix[0] / steps.shape()[0];
  if (block < 16 || (block & (block - 1)) != 0 ||
      (zeros ? zeros.shape() != steps.shape() : weight->zero_point.number() != 0))
    return nullptr;
  return [y, steps, zeros, block, parts = *weight] {
    const int shift = parts.is_signed() ? 128 : 0;
    std::vector<Value> slots = y.slots(ops::BlockMatmul::zeros);
    const Value codes = ops::cast(parts.codes.value(), DType::f32) + shift;
    slots[Layer::weight] = ops::swap_axes(ops::cast(codes, DType::u8), 0, 1);
    const Value scales = slots[ops::BlockMatmul::steps.index] = by_output(steps);
    if (zeros || !parts.is_signed())
      slots[ops::BlockMatmul::zeros.index] =
          zeros ? by_output(zeros) + shift
                : ops::broadcast_to(ops::scalar(DType::f32, 0), scales.shape());
    return ops::apply(ops::BlockMatmul{{}, 8, block}, slots);
  };
}
}  // namespace onednnl::passes
