// Matrix products.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
Value product(const Value& a, const Value& b, const Value* bias, const Dims& shape) {
  core::check_shape(shape);
  const Extent inner = a.shape()[-1];
  if (inner == 0 || shape.contains(0))
    return bias ? broadcast_to(*bias, shape) : filled_like(a, a.dtype(), shape, 0);
  const Value right = b.rank() == 1 ? unsqueeze(b, 1) : b;
  if (right.rank() == 2 && Observer::is_active()) Observer::observe(swap_axes(right, 0, 1), a, -1);
  const int rank = right.rank() == 2 ? a.rank() : std::max(a.rank(), b.rank());
  const auto raised = [&](const Value& x, int to) {
    return reshape(x, Dims::filled(to - x.rank(), 1) + x.shape());
  };
  return reshape(
      apply(Matmul{}, {raised(a, std::max(rank, 2)),
                       right.rank() == 2 ? right : raised(right, rank), or_absent(bias)}),
      shape);
}

Value transposed(const Value& matrix) { return swap_axes(matrix, -2, -1); }

Gradients matmul_gradients(const Backward& b) {
  const Value &x = b.inputs[Matmul::x], &weight = b.inputs[Matmul::weight], &g = b.upstream;
  const auto rows = [&](const Value& stack) {
    return weight.rank() == 2 ? flatten(stack, 0, -2) : stack;
  };
  // A layer multiplies by its weight's transpose, and the gradient should lie as the weight does.
  const bool by_transpose = (*weight.graph())[weight.node()].op.is<Transpose>();
  return {matmul(g, transposed(weight)),
          by_transpose ? transposed(matmul(transposed(rows(g)), rows(x)))
                       : matmul(transposed(rows(x)), rows(g)),
          g};
}

// A depth that is too long for one kernel to sum accurately is cut in halves.
Outputs decompose_matmul(const Node& node, const Inputs& in) {
  const Value &x = in[Matmul::x], &weight = in[Matmul::weight];
  const Extent depth = x.shape()[-1];
  const Value sum = sum_of_halves(node, x, depth, depth, [&](Extent start, Extent end) {
    return apply(node.op, {slice(x, -1, start, end), slice(weight, -2, start, end)});
  });
  return in.has(Matmul::bias) ? sum + in[Matmul::bias] : sum;
}
}  // namespace

double product_multiplications(const core::Task& task) {
  return static_cast<double>(task.first().shape.product()) *
         static_cast<double>(task[Layer::x].shape[-1]);
}

Value without_scale(const Node& node, const Inputs& in) {
  Op op = node.op;
  Value x = cast(in[Layer::x], DType::f32);
  if (const Extent zero_point = std::exchange(op.as<Layer>().zero_point, 0)) x = x - zero_point;
  const Value weight = cast(in[Layer::weight], DType::f32), scale = in[Layer::scale];
  const Dims per_output = Dims::filled(weight.rank(), 1).with(op->layer->outputs, scale.size());
  return apply(op, {x, weight * reshape(scale, per_output), in[Layer::bias]});
}

constinit const OpDef Matmul::def{
    .name = "matmul",
    .infer =
        [](Node& node, const Inputs& in) {
          node.shape = rules::matmul(in[x].shape(), in[weight].shape()).shape;
          if (node.op.as<Layer>().gives_f32) node.dtype = DType::f32;
        },
    .gradient = matmul_gradients,
    .decompose = decompose_matmul,
    .sums_too_long =
        [](const core::Task& task) {
          return core::is_floating(task.first().dtype) && task[x].shape[-1] > longest_sum;
        },
    .multiplications = product_multiplications,
    .layer = core::LayerAxes{.channels = -1, .outputs = -1},
    .multiplies = true};

Value matmul(const Value& a, const Value& b) {
  check_same_dtype(a, b);
  check_numeric(a);
  check_rank(a, 1, max_rank);
  check_rank(b, 1, max_rank);
  return product(a, b, nullptr, checked(rules::matmul(a.shape(), b.shape()), a, b));
}

Value linear(const Value& x, const Value& weight, const Value* bias) {
  check_same_dtype(x, weight);
  check_floating(x);
  check_rank(x, 1, max_rank);
  check_rank(weight, 2, 2, "the weight");
  const Value matrix = swap_axes(weight, 0, 1);
  const rules::Inferred out = rules::matmul(x.shape(), matrix.shape());
  check(bool(out), Errc::invalid_shape, "the last axis of {} is not the {} inputs of the weight {}",
        x, weight.shape()[1], weight);
  check_parameter(bias, weight, weight.shape()[0], "bias");
  if (Value adapted = low_rank_linear(x, weight, bias); adapted.ok()) return adapted;
  return product(x, matrix, bias, out.shape);
}

}  // namespace onednnl::ops
