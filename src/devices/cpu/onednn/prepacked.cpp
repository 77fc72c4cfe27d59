// Convolutions and products with constant weights, as primitives. A partition can keep packed
// weights only in oneDNN's constant cache, which is the host program's to size or to turn off.
module;
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using core::Window;
using dnnl::algorithm;
using dnnl::memory;

algorithm algorithm_of(Op op) {
  switch (op) {  // clang-format off
    case Op::abs: return algorithm::eltwise_abs;
    case Op::clamp: return algorithm::eltwise_clip_v2;
    case Op::elu: return algorithm::eltwise_elu;
    case Op::gelu: return algorithm::eltwise_gelu_erf;
    case Op::gelu_tanh: return algorithm::eltwise_gelu_tanh;
    case Op::hardsigmoid: return algorithm::eltwise_hardsigmoid;
    case Op::hardswish: return algorithm::eltwise_hardswish;
    case Op::leaky_relu: case Op::relu: return algorithm::eltwise_relu;
    case Op::mish: return algorithm::eltwise_mish;
    case Op::sigmoid: return algorithm::eltwise_logistic;
    case Op::silu: return algorithm::eltwise_swish;
    case Op::tanh: return algorithm::eltwise_tanh;
    case Op::add: return algorithm::binary_add;
    case Op::divide: return algorithm::binary_div;
    case Op::maximum: return algorithm::binary_max;
    case Op::minimum: return algorithm::binary_min;
    case Op::multiply: return algorithm::binary_mul;
    case Op::subtract: return algorithm::binary_sub;
    default: return algorithm::undef;
  }  // clang-format on
}

void append_activation(dnnl::post_ops& chain, const Node& node) {
  auto alpha = static_cast<float>(node.params.alpha), beta = static_cast<float>(node.params.beta);
  if (node.op == Op::relu) alpha = 0;
  if (node.op == Op::silu) alpha = 1;
  if (node.op == Op::hardswish) alpha = 1.0F / 6, beta = 0.5F;
  chain.append_eltwise(algorithm_of(node.op), alpha, beta);
}

/// Row-major weights as the primitive counts their axes: any groups, then outputs, then inputs.
memory::desc plain_weights(const Task& task) {
  const Node& head = task.first();
  Dims shape = task[1].shape;
  const Extent groups = head.op == Op::matmul ? 1 : head.params.groups;
  if (groups > 1) shape = Dims{groups} + shape.with(0, shape[0] / groups);
  Dims order = Dims::iota(shape.rank());
  if (const int first = groups > 1 ? 1 : 0; head.op == Op::conv_transpose)
    std::swap(order[first], order[first + 1]);
  return {dims_of(shape.permuted(order)), type_of(task[1].dtype),
          dims_of(core::row_major(shape).permuted(order))};
}

class Prepacked final : public core::Kernel {
 public:
  Prepacked(const Task& task, const Target& target)
      : Kernel(task),
        op_(task.first().op),
        dtype_(task.result().dtype),
        shape_(task.result().shape),
        threads_(target.threads) {
    const Node& head = task.first();
    writes = strides_of(shape_);
    for (std::size_t i = 0; i < task.operands.size(); ++i)
      reads[i] = core::row_major(task[i].shape);
    reads[0] = strides_of(task[0].shape);
    reads[1].reset();
    if (has_folded_scale(task)) reads[3].reset();

    dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(chain_of(task));
    if (is_int8(task)) dequantize(task, attributes);
    const memory::desc x = read(DNNL_ARG_SRC, 0, described(task[0].shape, task[0].dtype));
    memory::desc bias;
    if (head.inputs.size() > 2) {
      const Dims shape = op_ == Op::matmul ? Dims{1, shape_[-1]} : Dims{shape_[1]};
      bias = read(DNNL_ARG_BIAS, 2,
                  {dims_of(shape), type_of(task[2].dtype), dims_of(core::row_major(shape))});
    }
    output_ = described(shape_, dtype_);
    const memory::desc plain = plain_weights(task);
    const dnnl::primitive_desc description =
        describe(head, x, {plain.get_dims(), plain.get_data_type(), memory::format_tag::any}, bias,
                 attributes);
    primitive_ = dnnl::primitive{description};
    name_ = std::string{"oneDNN primitive, "} + description.impl_info_str() +
            (is_int8(task) ? ", int8" : "");
    scratchpad_ = description.scratchpad_desc();
    scratch_size = static_cast<Extent>(scratchpad_.get_size());
    pack(task, target, plain, description.weights_desc(0));
  }

  void run(const core::Launch& launch) const override try {
    const Session session{op_, threads_};
    Arguments arguments;
    for (const Port& port : ports_)
      arguments.bind(port.name, port.layout, launch.inputs[port.operand]);
    arguments.bind(DNNL_ARG_WEIGHTS, packed_layout_, packed_->bytes());
    arguments.bind(DNNL_ARG_DST, output_, launch.output);
    arguments.bind(DNNL_ARG_SCRATCHPAD, scratchpad_, launch.scratch);
    if (zero_point_ != 0)
      arguments.bind(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
                     {{1}, memory::data_type::s32, memory::format_tag::a}, &zero_point_);
    if (!overwrites.empty() && launch.inputs[overwrites[0]] != launch.output) {
      const auto* residual = launch.input<std::byte>(overwrites[0]);
      core::parallel_for(shape_.product() * core::size_of(dtype_), 1,
                         [&](Extent begin, Extent end, int) {
                           std::copy(residual + begin, residual + end,
                                     static_cast<std::byte*>(launch.output) + begin);
                         });
    }
    arguments.execute(primitive_);
  } catch (const dnnl::error& error) {
    rethrow(error);
  }

  std::string name() const override { return name_; }

 private:
  struct Port {
    int name;
    NodeId operand;
    memory::desc layout;
  };

  Dims strides_of(const Dims& shape) const {
    return op_ == Op::matmul ? core::row_major(shape) : core::channels_last(shape);
  }

  /// An operand or the result. A product joins all axes but the last.
  memory::desc described(Dims shape, DType dtype) const {
    shape = Dims::filled(std::max(shape_.rank() - shape.rank(), 0), 1) + shape;
    if (op_ == Op::matmul) shape = {shape.product() / shape[-1], shape[-1]};
    return {dims_of(shape), type_of(dtype), dims_of(strides_of(shape))};
  }

  memory::desc read(int name, NodeId operand, const memory::desc& layout) {
    ports_.push_back({name, operand, layout});
    return layout;
  }

  dnnl::post_ops chain_of(const Task& task) {
    dnnl::post_ops chain;
    for (const Node& node : std::span{task.nodes}.subspan(1)) {
      const NodeId other = *std::min_element(node.inputs.begin(), node.inputs.end());
      if (!task.is_operand(other)) {
        append_activation(chain, node);
        continue;
      }
      const bool whole = task[other].shape == shape_;
      if (whole) reads[other] = writes;
      if (whole && node.op == Op::add && chain.len() == 0) {
        // Every kernel can add to what its output holds, and some can add nothing else.
        chain.append_sum();
        overwrites = {other};
      } else {
        const int name = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1;
        chain.append_binary(algorithm_of(node.op),
                            read(name, other, described(task[other].shape, task[other].dtype)));
      }
    }
    return chain;
  }

  void dequantize(const Task& task, dnnl::primitive_attr& attributes) {
    const core::Params& params = task.first().params;
    const int outputs = op_ == Op::matmul ? 0b10 : params.groups > 1 ? 0b11 : 0b01;
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, outputs);
    read(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, 3,
         {{task[3].shape.product()}, memory::data_type::f32, memory::format_tag::a});
    zero_point_ = static_cast<std::int32_t>(params.zero_point);
    if (zero_point_ != 0) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  }

  dnnl::primitive_desc describe(const Node& head, const memory::desc& x,
                                const memory::desc& weights, const memory::desc& bias,
                                const dnnl::primitive_attr& attributes) const {
    if (op_ == Op::matmul)
      return dnnl::matmul::primitive_desc{engine(), x, weights, bias, output_, attributes};
    const memory::dims strides = of_windows(head, &Window::stride),
                       before = of_windows(head, &Window::before);
    memory::dims gaps = of_windows(head, &Window::dilation),
                 after = of_windows(head, &Window::after);
    for (auto& gap : gaps) --gap;
    // Less than none stands for input that a strided convolution does not reach.
    for (auto& each : after) each = std::max<Extent>(each, 0);
    const auto with = [&]<class Description>(algorithm direct) -> dnnl::primitive_desc {
      return Description{engine(), dnnl::prop_kind::forward_inference,
                         direct,   x,
                         weights,  bias,
                         output_,  strides,
                         gaps,     before,
                         after,    attributes};
    };
    if (op_ == Op::conv)
      return with.operator()<dnnl::convolution_forward::primitive_desc>(
          algorithm::convolution_direct);
    return with.operator()<dnnl::deconvolution_forward::primitive_desc>(
        algorithm::deconvolution_direct);
  }

  void pack(const Task& task, const Target& target, const memory::desc& plain,
            const memory::desc& layout) {
    packed_layout_ = layout;
    const auto blob = packed_layout_.get_blob();
    core::Digest digest = core::Digest{}.add("prepacked", op_, task[1].digest, target.device.get());
    if (has_folded_scale(task)) digest.add(task[3].digest);
    packed_ = core::shared<core::Buffer>(digest.add_bytes(blob.data(), blob.size()), [&] {
      auto buffer =
          std::make_shared<core::Buffer>(target.device, static_cast<Extent>(layout.get_size()));
      reorder(plain, copy_of_weights(task, target).bytes(), layout, buffer->bytes());
      return buffer;
    });
  }

  Op op_;
  DType dtype_;
  Dims shape_;
  int threads_;
  std::int32_t zero_point_ = 0;
  std::string name_;
  std::vector<Port> ports_;
  memory::desc output_, scratchpad_, packed_layout_;
  std::shared_ptr<core::Buffer> packed_;
  dnnl::primitive primitive_;
};
}  // namespace

core::Value copy_of_weights(const Task& task, const Target& target) {
  const Dims &shape = task[1].shape, strides = core::row_major(shape);
  core::Value copy = core::Value::allocate(task[1].dtype, shape, strides, target.device);
  core::executor().copy_to(task[1].constant(), copy.raw_bytes(), strides);
  if (!has_folded_scale(task)) return copy;
  const core::Value scale = core::owned_copy(task[3].constant());
  const auto* factors = reinterpret_cast<const float*>(scale.bytes());
  auto* weights = reinterpret_cast<float*>(copy.raw_bytes());
  const Extent length = shape.product() / shape[0];
  for (Extent filter = 0; filter < shape[0]; ++filter)
    for (Extent i = 0; i < length; ++i) weights[filter * length + i] *= factors[filter];
  return copy;
}

bool can_prepack(const Task& task) {
  const Node& head = task.first();
  const bool weighted = head.op == Op::conv ||
                        (head.op == Op::conv_transpose && !is_conv_gradient(head)) ||
                        (head.op == Op::matmul && task[1].shape.rank() == 2);
  return weighted && task[1].constant;
}

std::shared_ptr<const core::Kernel> prepacked_kernel(const Task& task, const Target& target) {
  const auto fuses = [](const Node& node) { return algorithm_of(node.op) != algorithm::undef; };
  if (!can_prepack(task) || !std::all_of(task.nodes.begin() + 1, task.nodes.end(), fuses))
    return nullptr;
  return std::make_shared<Prepacked>(task, target);
}
}  // namespace onednnl::onednn
