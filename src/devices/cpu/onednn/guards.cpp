// What oneDNN Graph is trusted with. It accepts more, and gets some of that wrong with no error.
module;
#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
/// Its f32 sums are taken in one run, whose error grows with its length. Its reductions
/// and pools do not even spread that over the lanes of a vector.
constexpr Extent longest_sum = 4096, longest_scalar_sum = 128;

bool is_activation(Op op) {
  switch (op) {  // clang-format off
    case Op::abs: case Op::clamp: case Op::elu: case Op::gelu: case Op::gelu_tanh:
    case Op::hardsigmoid: case Op::hardswish: case Op::leaky_relu: case Op::mish: case Op::relu:
    case Op::sigmoid: case Op::tanh:
      return true;
    default:
      return false;
  }  // clang-format on
}

bool is_arithmetic(Op op) {
  return (op >= Op::add && op <= Op::divide) || op == Op::maximum || op == Op::minimum;
}

bool rank_within(const Node& node, int least, int most) {
  return node.shape.rank() >= least && node.shape.rank() <= most;
}

bool is_plain_pool(const Node& node, const Dims& input) {
  if (node.params.has(core::Flag::adaptive)) return false;
  Extent taps = 1;
  for (int axis = 2; axis < input.rank(); ++axis) {
    // It lacks ceil mode's divisor, and gives -FLT_MAX for a dilated window that sees only padding.
    const core::Window& window = node.params.windows[axis - 2];
    if (window.dilation != 1 || core::rules::places(input[axis], window, false) != node.shape[axis])
      return false;
    taps *= std::min(window.size, longest_scalar_sum + 1);
  }
  return taps <= longest_scalar_sum;
}

bool has(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

/// Its Mish, and with AVX-512 its GELU, are off by 1e-6 or more, which only narrow inputs hide.
bool is_coarse(Op op, const Task& task) {
  return task[0].dtype == DType::f32 &&
         (op == Op::mish || (op == Op::gelu && has(dnnl::cpu_isa::avx512_core)));
}

/// The hardware multiplies pairs. An odd length is filled up with 0 times whatever comes next in
/// memory, which may be NaN.
bool suits_bf16(const Task& task) {
  const Node& node = task.first();
  const Extent length =
      node.op == Op::matmul ? task[0].shape[-1] : task[0].shape[1] / node.params.groups;
  return has(dnnl::cpu_isa::avx512_core_bf16) &&
         (length % 2 == 0 || node.op == Op::conv_weight_gradient);
}
}  // namespace

bool is_proven(const Task& task) {
  const Node& node = task.first();
  const bool heavy = node.op == Op::conv || node.op == Op::conv_transpose ||
                     node.op == Op::conv_weight_gradient || node.op == Op::matmul;
  // Integers go through f32 there, and bf16 needs the hardware.
  const bool narrow = heavy && task[0].dtype == DType::bf16;
  if (narrow ? !suits_bf16(task) : node.dtype != DType::f32) return false;
  for (NodeId id = 0; id <= std::ssize(task.operands); ++id) {
    if (task.dtype(id) != node.dtype && !is_int8(task) && !narrow) return false;
    for (const Extent extent : task.shape(id))
      if (extent == 0 || extent >= Extent{1} << 31) return false;
  }
  // A strided transposed convolution can write past its scratch memory, and one with more output
  // padding than padding is refused.
  for (const core::Window& window : node.params.windows)
    if (node.op == Op::conv_transpose && !is_conv_gradient(node) &&
        (window.stride > 1 || window.after < 0))
      return false;
  if (node.op == Op::matmul && task[0].dtype == DType::f32) return task[0].shape[-1] <= longest_sum;
  if (heavy) return true;
  if (node.shape.rank() == 0) return false;
  if (is_activation(node.op)) return !is_coarse(node.op, task);
  // A broadcast first operand lands on a `ref` kernel.
  if (is_arithmetic(node.op)) return task[0].shape == node.shape;
  switch (node.op) {
    case Op::sqrt:
      return true;
    case Op::softmax:  // Its log_softmax is off by 3e-6, which is much of a small loss.
      return node.shape[node.params.axis] <= longest_sum;
    case Op::sum:
    case Op::mean:
    case Op::max:
    case Op::min:  // Other axes than the last ones land on a `ref` kernel.
      return node.params.axes[0] + node.params.axes.rank() == node.shape.rank() &&
             (!core::is_float_sum(node) ||
              task[0].shape.product() / node.shape.product() <= longest_scalar_sum);
    case Op::max_pool:
    case Op::avg_pool:
      return is_plain_pool(node, task[0].shape);
    case Op::layer_norm:
    case Op::rms_norm:
      return rank_within(node, 2, 5) && node.params.alpha > 0 && node.shape[-1] <= longest_sum;
    // Its group norm is inaccurate on a large image, and its interpolation on a long axis. Its
    // batch norm gives infinity where PyTorch's gives NaN.
    default:
      return false;
  }
}

bool is_proven_fusion(const Task& task) {
  // Pools get a following add or multiply wrong, norms fail to compile with one, a product with a
  // softmax is taken for attention, and two elementwise ops land on a `ref` kernel.
  const Node &head = task.first(), &next = task.result();
  if (head.op != Op::conv && head.op != Op::matmul) return false;
  if (task.nodes.size() > 5 || next.dtype != head.dtype || next.shape != head.shape) return false;
  // The magnitudes of the operands do not tell whether a quotient is finite, and only arithmetic is
  // sure to pass on a NaN.
  const bool passes_nan = next.op >= Op::add && next.op <= Op::divide;
  for (const Node& node : task.nodes)
    if (node.op == Op::divide && !passes_nan) return false;
  if (is_activation(next.op) || next.op == Op::silu) return !is_coarse(next.op, task);
  if (!is_arithmetic(next.op)) return false;
  // Its SSE kernels read the other operand as if it were aligned, and crash where it is not.
  if (has(dnnl::cpu_isa::sse41) && !has(dnnl::cpu_isa::avx)) return false;

  const bool chain_first = !task.is_operand(next.inputs[0]);
  if (!chain_first && (next.op == Op::subtract || next.op == Op::divide)) return false;
  // After a product, any other broadcast is read from the wrong place.
  const core::Operand& other = task[next.inputs[chain_first ? 1 : 0]];
  const int channels = head.op == Op::conv ? 1 - head.shape.rank() : -1;
  const bool per_channel =
      other.shape.rank() >= -channels && other.shape[channels] == other.shape.product();
  return other.dtype == head.dtype &&
         (other.shape == head.shape || other.shape.product() == 1 || per_channel);
}
}  // namespace onednnl::onednn
