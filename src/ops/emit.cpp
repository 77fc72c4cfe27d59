// Where every op ends: a node is recorded or run. Also the checks that the op families share.
module;
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/process.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
// The kernels that lack a narrow type get its values in the widest of its kind.
Value widened(const Node& node, std::span<const Value> inputs) {
  const DType narrow = inputs[0].dtype();
  const bool in_floats = core::is_floating(narrow);
  const DType wide = in_floats ? DType::f32 : DType::s64;
  if (narrow == wide) fail_without_kernel(node, inputs[0]);
  std::vector<Value> cast_inputs{inputs.begin(), inputs.end()};
  // Attention reads its keys and values as they are, for they may be a cache that is mostly unused.
  for (Value& input : std::span{cast_inputs}.first(node.op == Op::attention ? 1 : inputs.size()))
    if (in_floats ? core::is_floating(input.dtype()) : input.dtype() == narrow)
      input = cast(input, wide);
  Node wide_node = node;
  if (node.dtype == narrow) wide_node.dtype = wide;
  return cast(emit(wide_node, cast_inputs), node.dtype);
}

Value in_f64(Node node, std::span<const Value> inputs) {
  std::vector<Value> wide;
  for (const Value& input : inputs) wide.push_back(cast(input, DType::f64));
  node.dtype = DType::f64;
  return cast(emit(node, wide), DType::f32);
}
}  // namespace

Value emit(const Node& node, std::span<const Value> inputs) {
  core::check_shape(node.shape);
  if (core::Graph* graph = core::Recording::graph_for(inputs)) return graph->record(node, inputs);
  if (std::optional<Value> result = core::executor().run(node, inputs)) return std::move(*result);
  return decompose(node, inputs);
}

Value decompose(const Node& node, std::span<const Value> inputs) {
  if (node.op == Op::decode) return decompose_decode(node, inputs);
  if (const DType dtype = inputs[0].dtype(); dtype != core::working_type(dtype))
    return widened(node, inputs);
  // Once oneDNN has ended, only the plain kernels run every convolution.
  if ((node.op == Op::conv || node.op == Op::conv_weight_gradient) && node.dtype == DType::f32 &&
      core::is_ending())
    return in_f64(node, inputs);
  switch (node.op) {  // clang-format off
    case Op::attention_gradient: return decompose_attention_gradient(node, inputs);
    case Op::batch_norm: return decompose_batch_norm(node, inputs);
    case Op::conv: return decompose_conv(node, inputs);
    case Op::conv_transpose: return decompose_conv_transpose(node, inputs);
    case Op::conv_weight_gradient: return decompose_weight_gradient(node, inputs);
    case Op::group_norm: return decompose_group_norm(node, inputs);
    case Op::interpolate: return decompose_interpolate(node, inputs);
    case Op::layer_norm: case Op::rms_norm: return decompose_layer_norm(node, inputs);
    case Op::matmul: return decompose_matmul(node, inputs);
    case Op::mean: return decompose_mean(node, inputs);
    case Op::recurrent: return decompose_recurrent(node, inputs);
    case Op::scatter_add: return decompose_scatter_add(node, inputs);
    case Op::softmax: case Op::log_softmax: return decompose_softmax(node, inputs);
    default: fail_without_kernel(node, inputs[0]);
  }  // clang-format on
}

void fail_without_kernel(const Node& node, const Value& x) {
  fail(Errc::unimplemented, "no kernel runs {} on {}", core::name_of(node.op), x);
}

Value sum_of_halves(Extent count, core::FunctionRef<Value(Extent, Extent)> part) {
  const Value first = part(0, count / 2);
  return first + part(count / 2, count);
}

Value in_working_type(const Value& x) { return cast(x, core::working_type(x.dtype())); }

Value custom(const std::shared_ptr<const core::CustomOp>& op, DType dtype, const Dims& shape,
             std::span<const Value> inputs) {
  return emit({.op = Op::custom, .dtype = dtype, .shape = shape, .custom = op}, inputs);
}

std::uint64_t next_custom_serial() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

Value custom_gradient(const Value& given, const Value& operand) {
  if (!core::is_floating(operand.dtype())) return {};
  if (!given.ok()) core::raise(given.error());
  check(given.shape() == operand.shape(), Errc::invalid_shape,
        "the rule gave {} as the gradient of {}", given, operand);
  return given;
}

int checked_axis(Extent axis, int rank) {
  check(axis >= -rank && axis < rank, Errc::invalid_arguments,
        "the axis {} is out of range for rank {}", axis, rank);
  return rules::axis(axis, rank);
}

Dims checked(const rules::Inferred& inferred, const Value& a, const Value& b) {
  if (!inferred) fail(Errc::invalid_shape, "{} and {}: {}", a, b, inferred.broken);
  return inferred.shape;
}

void check_same_dtype(const Value& a, const Value& b) {
  check(a.dtype() == b.dtype(), Errc::invalid_data_type, "{} and {}: the dtypes differ", a, b);
}

void check_floating(const Value& x) {
  check(core::is_floating(x.dtype()), Errc::invalid_data_type, "{} is not floating", x);
}

void check_numeric(const Value& x) {
  check(x.dtype() != DType::boolean, Errc::invalid_data_type, "{} is not numeric", x);
}

void check_rank(const Value& x, int least, int most, std::string_view role) {
  check(x.rank() >= least && x.rank() <= most, Errc::invalid_shape,
        least == most ? "{} {} must have rank {}" : "{} {} must have rank {} to {}", role, x, least,
        most);
}

void check_parameter(const Value* vector, const Value& x, Extent length, std::string_view role) {
  if (!vector) return;
  check_same_dtype(x, *vector);
  check(vector->shape() == Dims{length}, Errc::invalid_shape,
        "the {} is {}, where {} needs a vector of {}", role, *vector, x, length);
}
}  // namespace onednnl::ops
