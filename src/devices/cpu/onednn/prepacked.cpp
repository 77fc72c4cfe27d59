// Convolutions and products with constant weights, as primitives. A partition can keep packed
// weights only in oneDNN's constant cache, which is the host program's to size or to turn off.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
/// In a product with a matrix, all other tensors have their leading axes joined.
bool has_weight_matrix(const Task& task) { return task[Layer::weight].shape.rank() == 2; }

/// The input, the result or a post-op's operand, as the primitive sees it.
memory::desc described(const Task& task, Dims shape, DType dtype) {
  shape = Dims::filled(std::max(task.first().shape.rank() - shape.rank(), 0), 1) + shape;
  if (has_weight_matrix(task)) shape = {shape.product() / shape[-1], shape[-1]};
  return {dims_of(shape), type_of(dtype), dims_of(rule_for(task.first())->layout(shape))};
}

/// The layout of the weight is left to the primitive.
LayerDescs layer_descs(const Task& task, const Dims& weight_shape) {
  LayerDescs descs{
      described(task, task[Layer::x].shape, task[Layer::x].dtype),
      {dims_of(weight_shape), type_of(task[Layer::weight].dtype), memory::format_tag::any},
      {},
      described(task, task.first().shape, task.first().dtype)};
  if (!task.has(Layer::bias)) return descs;
  const Extent outputs = task[Layer::bias].shape.product();
  const Dims shape = has_weight_matrix(task) ? Dims{1, outputs} : Dims{outputs};
  descs.bias = {dims_of(shape), type_of(task[Layer::bias].dtype), dims_of(core::row_major(shape))};
  return descs;
}

class Prepacked final : public core::Kernel {
 public:
  Prepacked(const Task& task, const Target& target)
      : rule_(*rule_for(task.first())), threads_(target.threads) {
    const core::Layout weight = *rule_.weight_layout(task);
    const LayerDescs descs = layer_descs(task, weight.shape);
    read(DNNL_ARG_SRC, Layer::x, descs.x);
    if (task.has(Layer::bias)) read(DNNL_ARG_BIAS, task.position(Layer::bias), descs.bias);
    output_ = descs.result;

    dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(post_ops_of(task));
    if (is_int8(task)) dequantize(task, weight.shape, attributes);
    const dnnl::primitive_desc description = rule_.describe(task.first(), descs, attributes);
    primitive_ = dnnl::primitive{description};
    name_ = std::string{"oneDNN primitive, "} + description.impl_info_str() +
            (is_int8(task) ? ", int8" : "");
    scratchpad_ = description.scratchpad_desc();
    scratch_size = static_cast<Extent>(scratchpad_.get_size());
    packed_layout_ = description.weights_desc(0);
    const memory::desc plain{dims_of(weight.shape), descs.weight.get_data_type(),
                             dims_of(weight.strides)};
    core::Digest digest = core::Digest{}.add("prepacked", rule_.op, task[Layer::weight].digest);
    if (has_folded_scale(task)) digest.add(task[Layer::scale].digest);
    packed_ = packed_weights(digest, target, plain, packed_layout_,
                             [&] { return copy_of_weights(task, target); });
  }

  void run(const core::Launch& launch) const override try {
    const Session session{rule_.exit_watches, threads_};
    auto* output = launch.output<std::byte>();
    Arguments arguments;
    for (const Port& port : ports_)
      arguments.bind(port.name, port.layout, launch.inputs[port.operand]);
    arguments.bind(DNNL_ARG_WEIGHTS, packed_layout_, packed_->kernel_bytes());
    arguments.bind(DNNL_ARG_DST, output_, output);
    arguments.bind(DNNL_ARG_SCRATCHPAD, scratchpad_, launch.scratch);
    if (zero_point_ != 0)
      arguments.bind(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
                     {{1}, memory::data_type::s32, memory::format_tag::a}, &zero_point_);
    if (!overwrites.empty() && launch.inputs[overwrites[0]] != output) {
      const auto* residual = launch.input<std::byte>(overwrites[0]);
      const auto bytes = static_cast<Extent>(output_.get_size());
      core::parallel_for(bytes, 1, [&](Extent begin, Extent end, int) {
        std::copy(residual + begin, residual + end, output + begin);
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

  memory::desc read(int name, NodeId operand, const memory::desc& layout) {
    ports_.push_back({name, operand, layout});
    return layout;
  }

  dnnl::post_ops post_ops_of(const Task& task) {
    dnnl::post_ops chain;
    for (const Node& node : std::span{task.nodes}.subspan(1)) {
      const OpRule& rule = *rule_for(node);
      const std::optional<NodeId> other = other_operand(task, node);
      if (!other) {
        const auto [alpha, beta] = rule.coefficients.value_or(node.op.coefficients());
        chain.append_eltwise(rule.post_op, static_cast<float>(alpha), static_cast<float>(beta));
      } else if (rule.post_op == algorithm::binary_add && chain.len() == 0 &&
                 is_residual(task, *other)) {
        // Every kernel can add to what its output holds, and some can add nothing else.
        chain.append_sum();
        overwrites = {*other};
      } else {
        const int name = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1;
        const memory::desc layout = described(task, task[*other].shape, task[*other].dtype);
        chain.append_binary(rule.post_op, read(name, *other, layout));
      }
    }
    return chain;
  }

  void dequantize(const Task& task, const Dims& weight_shape, dnnl::primitive_attr& attributes) {
    const bool has_groups = weight_shape.rank() > task[Layer::weight].shape.rank();
    const int output_axes = has_weight_matrix(task) ? 0b10 : has_groups ? 0b11 : 0b01;
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, output_axes);
    read(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, task.position(Layer::scale),
         {{task[Layer::scale].shape.product()}, memory::data_type::f32, memory::format_tag::a});
    zero_point_ = static_cast<std::int32_t>(task.first().op.as<Layer>().zero_point);
    if (zero_point_ != 0) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  }

  const OpRule& rule_;
  int threads_;
  std::int32_t zero_point_ = 0;
  std::string name_;
  std::vector<Port> ports_;
  memory::desc output_, scratchpad_, packed_layout_;
  std::shared_ptr<core::DeviceBuffer> packed_;
  dnnl::primitive primitive_;
};
}  // namespace

core::Value copy_of_weights(const Task& task, const Target& target) {
  const Dims &shape = task[Layer::weight].shape, strides = core::row_major(shape);
  core::Value copy =
      core::Value::allocate(task[Layer::weight].dtype, shape, strides, target.device);
  core::overwrite(copy, task[Layer::weight].constant());
  if (!has_folded_scale(task)) return copy;
  const core::Value scale = core::owned_copy(task[Layer::scale].constant());
  const auto* factors = reinterpret_cast<const float*>(scale.kernel_bytes());
  auto* weights = reinterpret_cast<float*>(copy.kernel_bytes());
  const Extent length = shape.product() / shape[0];
  for (Extent filter = 0; filter < shape[0]; ++filter)
    for (Extent i = 0; i < length; ++i) weights[filter * length + i] *= factors[filter];
  return copy;
}

bool can_prepack(const Task& task) {
  const auto is_post_op = [](const Node& node) {
    return rule_for(node)->post_op != algorithm::undef;
  };
  const OpRule& rule = *rule_for(task.first());
  return rule.weight_layout && rule.weight_layout(task) && has_constant_weights(task) &&
         std::all_of(task.nodes.begin() + 1, task.nodes.end(), is_post_op);
}

KernelPtr prepacked_kernel(const Task& task, const Target& target, const Candidate& /*candidate*/) {
  return can_prepack(task) ? std::make_shared<Prepacked>(task, target) : nullptr;
}

std::string implementation(const Task& task, const Target& target) {
  const OpRule& rule = *rule_for(task.first());
  if (!rule.takes_post_ops) return rule.op->name;
  const core::Operand& weight = task[Layer::weight];
  const std::optional<core::Layout> layout = rule.weight_layout(task);
  LayerDescs descs = layer_descs(task, layout ? layout->shape : weight.shape);
  // A product reads a variable second operand where it is.
  if (!weight.constant && (!layout || has_weight_matrix(task)))
    descs.weight = {dims_of(weight.shape), type_of(weight.dtype), dims_of(weight.strides)};
  // What decides the choice is that there is an activation, and how an operand broadcasts.
  dnnl::post_ops chain;
  for (const Node& node : std::span{task.nodes}.subspan(1)) {
    if (const std::optional<NodeId> other = other_operand(task, node))
      chain.append_binary(algorithm::binary_add,
                          described(task, task[*other].shape, task.first().dtype));
    else
      chain.append_eltwise(algorithm::eltwise_relu, 0, 0);
  }
  dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
  attributes.set_post_ops(chain);
  return rule.describe(task.first(), descs, attributes).impl_info_str();
}
}  // namespace onednnl::onednn
