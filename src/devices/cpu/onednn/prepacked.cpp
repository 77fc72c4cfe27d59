// Convolutions and products with constant weights, as primitives.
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
      described(task, task.first().shape, task.result().dtype)};
  if (!task.has(Layer::bias)) return descs;
  const Extent outputs = task[Layer::bias].shape.product();
  const Dims shape = has_weight_matrix(task) ? Dims{1, outputs} : Dims{outputs};
  descs.bias = {dims_of(shape), type_of(task[Layer::bias].dtype), dims_of(core::row_major(shape))};
  return descs;
}

/// A primitive rounds and saturates by itself when it writes integers.
std::span<const Node> post_op_nodes(const Task& task) {
  std::span<const Node> nodes = std::span{task.nodes}.subspan(1);
  if (!ends_in_codes(task)) return nodes;
  nodes = nodes.first(nodes.size() - 1);
  const bool is_rounded = rule_for(nodes.back())->post_op == algorithm::eltwise_round;
  return nodes.first(nodes.size() - (is_rounded ? 1 : 0));
}

/// Our cast cuts a fraction off, which oneDNN would round. So the zero point must have none.
bool has_whole_codes(const Task& task) {
  const std::optional<NodeId> zero_point = other_operand(task, task.nodes[task.nodes.size() - 2]);
  if (!zero_point) return true;
  const core::Value data = task[*zero_point].constant();
  const float number = *reinterpret_cast<const float*>(data.kernel_bytes());
  return number == std::round(number);
}

bool is_pointwise(const Task& task) {
  const auto& conv = task.first().op.as<ops::Convolution>();
  return conv.groups == 1 && std::ranges::all_of(conv.windows, [](const core::Window& window) {
           return window.size == 1 && window.before == 0 && window.after <= 0;
         });
}

/// Nothing if oneDNN has no optimised kernel of that kind for the task.
std::optional<dnnl::primitive_desc> tuned(const Task& task, LayerDescs descs,
                                          const dnnl::primitive_attr& attributes) try {
  const bool is_product = has_weight_matrix(task);
  if (is_product)
    descs.weight = {descs.weight.get_dims(), memory::data_type::f32, memory::format_tag::BA16a32b};
  dnnl::primitive_desc description =
      rule_for(task.first())->describe(task.first(), descs, attributes);
  while (!std::string_view{description.impl_info_str()}.starts_with(is_product ? "brg" : "jit"))
    if (!description.next_impl()) return std::nullopt;
  return description;
} catch (const dnnl::error& error) {
  if (error.status != dnnl_unimplemented) throw;
  return std::nullopt;
}

class Prepacked final : public core::Kernel {
 public:
  Prepacked(const Task& task, const Target& target, Form form)
      : rule_(*rule_for(task.first())), threads_(target.threads) {
    const core::Layout weight = *rule_.weight_layout(task);
    LayerDescs descs = layer_descs(task, weight.shape);
    read(DNNL_ARG_SRC, Layer::x, descs.x);
    // The older kernels for convolutions start their sums from the bias, and but for that of 1 by
    // 1, from a residual too. A batch norm's shift or a residual would be rounded for each term.
    const bool is_older = form == Form::tuned && !has_weight_matrix(task);
    std::span<const Node> post_ops = post_op_nodes(task);
    dnnl::post_ops chain;
    if (!ends_in_codes(task) && (!is_older || is_pointwise(task)) && append_sum(chain, task))
      post_ops = post_ops.subspan(1);
    if (is_older && has_folded_scale(task) && task.has(Layer::bias)) {
      const Dims& shape = task.first().shape;
      append_binary(chain, task, algorithm::binary_add, task.position(Layer::bias),
                    Dims::filled(shape.rank(), 1).with(1, shape[1]));
      descs.bias = {};
    } else if (task.has(Layer::bias)) {
      read(DNNL_ARG_BIAS, task.position(Layer::bias), descs.bias);
    }
    for (const Node& node : post_ops) append_post_op(chain, task, node);
    output_ = descs.result;

    dnnl::primitive_attr attributes = primitive_attributes(target.attributes);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(chain);
    if (is_int8(task)) dequantize(task, weight.shape, attributes);
    dnnl::primitive_desc description = rule_.describe(task.first(), descs, attributes);
    if (form == Form::tuned) description = tuned(task, descs, attributes).value_or(description);
    primitive_ = dnnl::primitive{description};
    name_ = std::string{"oneDNN primitive, "} + description.impl_info_str() +
            (is_int8(task) ? ", int8" : "");
    scratchpad_ = description.scratchpad_desc();
    scratch_size = static_cast<Extent>(scratchpad_.get_size());
    packed_layout_ = description.weights_desc(0);
    const memory::desc plain{dims_of(weight.shape), descs.weight.get_data_type(),
                             dims_of(weight.strides)};
    packed_ =
        packed_weights(weights_digest(task, task.first()).add("prepacked", rule_.op), target, plain,
                       packed_layout_, [&] { return copy_of_weights(task, task.first(), target); });
  }

  void run(const core::Launch& launch) const override try {
    const Session session{rule_.exit_watches, threads_, context_};
    auto* output = launch.output<std::byte>();
    Arguments arguments{spare_};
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

  void append_binary(dnnl::post_ops& chain, const Task& task, algorithm op, NodeId operand,
                     const Dims& shape) {
    const int name = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1;
    chain.append_binary(op, read(name, operand, described(task, shape, task[operand].dtype)));
  }

  /// Every kernel can add to what its output holds, and some can add nothing else.
  bool append_sum(dnnl::post_ops& chain, const Task& task) {
    if (task.nodes.size() == 1 || rule_for(task.nodes[1])->post_op != algorithm::binary_add)
      return false;
    const std::optional<NodeId> other = other_operand(task, task.nodes[1]);
    if (!other || !is_residual(task, *other)) return false;
    chain.append_sum();
    overwrites = {*other};
    return true;
  }

  void append_post_op(dnnl::post_ops& chain, const Task& task, const Node& node) {
    const OpRule& rule = *rule_for(node);
    if (const std::optional<NodeId> other = other_operand(task, node))
      return append_binary(chain, task, rule.post_op, *other, task[*other].shape);
    const auto [alpha, beta] = rule.coefficients.value_or(node.op.coefficients());
    chain.append_eltwise(rule.post_op, static_cast<float>(alpha), static_cast<float>(beta));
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
  ContextPtr context_ = current_context();
  std::int32_t zero_point_ = 0;
  std::string name_;
  std::vector<Port> ports_;
  memory::desc output_, scratchpad_, packed_layout_;
  std::shared_ptr<core::DeviceBuffer> packed_;
  dnnl::primitive primitive_;
  mutable SpareMemory spare_;
};
}  // namespace

bool can_prepack(const Task& task) {
  const auto is_post_op = [](const Node& node) {
    return rule_for(node)->post_op != algorithm::undef;
  };
  const OpRule& rule = *rule_for(task.first());
  return rule.weight_layout && rule.weight_layout(task) && has_constant_weights(task) &&
         std::ranges::all_of(post_op_nodes(task), is_post_op);
}

KernelPtr prepacked_kernel(const Task& task, const Target& target, Form form) {
  if (!can_prepack(task) || (ends_in_codes(task) && !has_whole_codes(task))) return nullptr;
  return std::make_shared<Prepacked>(task, target, form);
}

std::string implementation(const Task& task, const Target& target) {
  const OpRule& rule = *rule_for(task.first());
  if (is_gated_mlp(task)) return "gated MLP";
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
