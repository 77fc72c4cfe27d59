// Our nodes as oneDNN Graph ops.
module;
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using dnnl::graph::logical_tensor;
using Kind = dnnl::graph::op::kind;
using Attr = dnnl::graph::op::attr;
using core::Window;

Kind kind_of(Op op) {
  switch (op) {  // clang-format off
    case Op::abs: return Kind::Abs;
    case Op::add: return Kind::Add;
    case Op::avg_pool: return Kind::AvgPool;
    case Op::clamp: return Kind::Clamp;
    case Op::conv: return Kind::Convolution;
    case Op::conv_transpose: return Kind::ConvTranspose;
    case Op::conv_weight_gradient: return Kind::ConvolutionBackwardWeights;
    case Op::divide: return Kind::Divide;
    case Op::elu: return Kind::Elu;
    case Op::gelu: case Op::gelu_tanh: return Kind::GELU;
    case Op::hardsigmoid: return Kind::HardSigmoid;
    case Op::hardswish: return Kind::HardSwish;
    case Op::layer_norm: return Kind::LayerNorm;
    case Op::leaky_relu: return Kind::LeakyReLU;
    case Op::matmul: return Kind::MatMul;
    case Op::max: return Kind::ReduceMax;
    case Op::max_pool: return Kind::MaxPool;
    case Op::maximum: return Kind::Maximum;
    case Op::mean: return Kind::ReduceMean;
    case Op::min: return Kind::ReduceMin;
    case Op::minimum: return Kind::Minimum;
    case Op::mish: return Kind::Mish;
    case Op::multiply: case Op::silu: return Kind::Multiply;
    case Op::relu: return Kind::ReLU;
    case Op::rms_norm: return Kind::RMSNorm;
    case Op::sigmoid: return Kind::Sigmoid;
    case Op::softmax: return Kind::SoftMax;
    case Op::sqrt: return Kind::Sqrt;
    case Op::subtract: return Kind::Subtract;
    case Op::sum: return Kind::ReduceSum;
    case Op::tanh: return Kind::Tanh;
    default: return Kind::Wildcard;
  }  // clang-format on
}

void set_windows(dnnl::graph::op& op, const Node& node) {
  op.set_attr(Attr::strides, of_windows(node, &Window::stride));
  op.set_attr(Attr::pads_begin, of_windows(node, &Window::before));
  // Less than none stands for input that a strided convolution did not reach.
  dnnl::memory::dims after = of_windows(node, &Window::after);
  for (auto& each : after) each = std::max<Extent>(each, 0);
  op.set_attr(Attr::pads_end, after);
  if (node.op != Op::avg_pool) op.set_attr(Attr::dilations, of_windows(node, &Window::dilation));
}

void set_attributes(dnnl::graph::op& op, const Node& node, const Attributes& attributes) {
  const core::Params& params = node.params;
  const auto alpha = static_cast<float>(params.alpha), beta = static_cast<float>(params.beta);
  const auto set_text = [&](Attr name, const char* text) { op.set_attr(name, std::string{text}); };
  switch (node.op) {
    case Op::conv:
    case Op::conv_transpose:
    case Op::conv_weight_gradient:
      set_windows(op, node);
      if (is_conv_gradient(node)) op.set_attr(Attr::dst_shape, dims_of(node.shape));
      if (node.op == Op::conv_weight_gradient)
        op.set_attr(Attr::weights_shape, dims_of(node.shape));
      op.set_attr(Attr::groups, params.groups);
      set_text(Attr::weights_format,
               node.op == Op::conv_transpose && !is_conv_gradient(node) ? "IOX" : "OIX");
      return set_text(Attr::data_format, "NCX");
    case Op::avg_pool:
      op.set_attr(Attr::exclude_pad, !params.has(core::Flag::count_padding));
      [[fallthrough]];
    case Op::max_pool:
      set_windows(op, node);
      op.set_attr(Attr::kernel, of_windows(node, &Window::size));
      return set_text(Attr::data_format, "NCX");
    case Op::matmul: {
      constexpr const char* modes[] = {"strict", "relaxed", "any", "s32", "f32", "f16"};
      return set_text(Attr::accumulation_mode,
                      modes[static_cast<int>(attributes.accumulation_mode)]);
    }
    case Op::gelu_tanh:
      return set_text(Attr::mode, "gelu_tanh");
    case Op::layer_norm:
      op.set_attr(Attr::keep_stats, false);
      [[fallthrough]];
    case Op::rms_norm:
      op.set_attr(Attr::epsilon, alpha);
      return;
    case Op::softmax:
      op.set_attr(Attr::axis, params.axis);
      return;
    case Op::hardsigmoid:
      op.set_attr(Attr::beta, beta);
      [[fallthrough]];
    case Op::elu:
    case Op::leaky_relu:
      op.set_attr(Attr::alpha, alpha);
      return;
    case Op::clamp:
      op.set_attr(Attr::min, alpha).set_attr(Attr::max, beta);
      return;
    default:
      if (core::is_reduction(node.op))
        op.set_attr(Attr::axes, dims_of(params.axes)).set_attr(Attr::keep_dims, true);
  }
}
}  // namespace

void lower(const Task& task, const std::vector<logical_tensor>& values,
           const Attributes& attributes, dnnl::graph::graph& graph) {
  std::size_t last_id = values.back().get_id();
  for (std::size_t n = 0; n < task.nodes.size(); ++n) {
    const Node& node = task.nodes[n];
    const logical_tensor& output = values[task.operands.size() + n];
    std::vector<logical_tensor> inputs;
    for (const NodeId input : node.inputs) inputs.push_back(values[input]);
    // By now the weights have their factors.
    if (node.op == Op::conv || node.op == Op::matmul)
      inputs.resize(std::min<std::size_t>(inputs.size(), 3));
    if (node.op == Op::silu) {
      inputs.emplace_back(++last_id, output.get_data_type(), node.shape.rank(),
                          logical_tensor::layout_type::undef);
      graph.add_op({++last_id, Kind::Sigmoid, {inputs[0]}, {inputs[1]}});
    }
    dnnl::graph::op op{++last_id,
                       is_conv_gradient(node) ? Kind::ConvolutionBackwardData : kind_of(node.op),
                       inputs,
                       {output}};
    set_attributes(op, node, attributes);
    graph.add_op(op);
  }
  graph.set_fpmath_mode(fpmath_of(attributes));
}
}  // namespace onednnl::onednn
