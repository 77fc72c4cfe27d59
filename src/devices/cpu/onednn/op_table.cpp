// The ops that oneDNN is given, and all that it needs to know of each. The other files are generic.
module;
#include <bit>

#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using core::Window;
using ops::ConvWeightGradient;
using Tensors = std::span<const logical_tensor>;

/// Its f32 sums are taken in one run, whose error grows with its length. Its reductions
/// and pools do not even spread that over the lanes of a vector.
constexpr Extent longest_vector_sum = 4096, longest_scalar_sum = 128;

bool always(const Task& /*task*/) { return true; }

void set_text(GraphOp& op, Attr name, const char* text) { op.set_attr(name, std::string{text}); }

/// One member of the windows over a node's spatial axes. Less than no padding stands for input that
/// a strided convolution does not reach, and oneDNN takes 0 for that.
memory::dims of_windows(const Node& node, const ops::Windows& windows, Extent Window::* member) {
  memory::dims values;
  for (int axis = 0; axis < node.shape.rank() - 2; ++axis)
    values.push_back(std::max<Extent>(windows[axis].*member, 0));
  return values;
}

void set_windows(GraphOp& op, const Node& node, const ops::Windows& windows, bool has_dilations) {
  op.set_attr(Attr::strides, of_windows(node, windows, &Window::stride));
  op.set_attr(Attr::pads_begin, of_windows(node, windows, &Window::before));
  op.set_attr(Attr::pads_end, of_windows(node, windows, &Window::after));
  if (has_dilations) op.set_attr(Attr::dilations, of_windows(node, windows, &Window::dilation));
  set_text(op, Attr::data_format, "NCX");
}

// Convolutions and products.

/// Narrow floats need the hardware, which multiplies pairs. An odd length is filled up with 0 times
/// whatever comes next in memory, which may be NaN.
bool suits_dtype(const Task& task, bool has_even_length) {
  using enum dnnl::cpu_isa;
  return !is_narrow(task[0].dtype) ||
         (has_even_length &&
          has_isa(task[0].dtype == DType::bf16 ? avx512_core_bf16 : avx512_core_fp16));
}

bool is_proven_conv(const Task& task) {
  const Extent groups = task.first().op.as<ops::Convolution>().groups;
  return suits_dtype(task, task[Layer::x].shape[1] / groups % 2 == 0);
}

/// A strided transposed convolution can write past its scratch memory, and one with more output
/// padding than padding is refused.
bool is_proven_transpose(const Task& task) {
  for (const Window& window : task.first().op.as<ops::Convolution>().windows)
    if (window.stride > 1 || window.after < 0) return false;
  return is_proven_conv(task) && !task.has(Layer::scale);
}

bool is_proven_product(const Task& task) {
  const core::Operand& x = task[Layer::x];
  return !has_folded_scale(task) && suits_dtype(task, x.shape[-1] % 2 == 0) &&
         (x.dtype != DType::f32 || x.shape[-1] <= longest_vector_sum);
}

/// Whether it runs as ConvolutionBackwardData, which fails to compile with groups.
bool is_conv_gradient(const Node& node) {
  const auto& transpose = node.op.as<ops::ConvTranspose>();
  return transpose.is_gradient && transpose.groups == 1 && !node.has(Layer::scale);
}

template <class Conv, bool has_inputs_first = false>
void set_convolution(GraphOp& op, const Node& node, const Attributes& /*attributes*/ = {}) {
  set_windows(op, node, node.op.as<Conv>().windows, true);
  op.set_attr(Attr::groups, node.op.as<Conv>().groups);
  set_text(op, Attr::weights_format, has_inputs_first ? "IOX" : "OIX");
}

/// A primitive counts any groups, then the outputs, then the inputs.
template <bool has_inputs_first>
std::optional<core::Layout> filter_layout(const Task& task) {
  Dims shape = task[Layer::weight].shape;
  const Extent groups = task.first().op.as<ops::Convolution>().groups;
  if (groups > 1) shape = Dims{groups} + shape.with(0, shape[0] / groups);
  Dims order = Dims::iota(shape.rank());
  if (const int first = groups > 1 ? 1 : 0; has_inputs_first)
    std::swap(order[first], order[first + 1]);
  return core::Layout{shape.permuted(order), core::row_major(shape).permuted(order)};
}

std::optional<core::Layout> matrix_layout(const Task& task) {
  const Dims& shape = task[Layer::weight].shape;
  if (shape.rank() != 2) return std::nullopt;
  return core::Layout{shape, core::row_major(shape)};
}

template <class Primitive, algorithm direct>
dnnl::primitive_desc describe_convolution(const Node& node, const LayerDescs& descs,
                                          const dnnl::primitive_attr& attributes) {
  const auto each = [&](Extent Window::* member) {
    return of_windows(node, node.op.as<ops::Convolution>().windows, member);
  };
  memory::dims gaps = each(&Window::dilation);
  for (auto& gap : gaps) --gap;
  return typename Primitive::primitive_desc(engine(), dnnl::prop_kind::forward_inference, direct,
                                            descs.x, descs.weight, descs.bias, descs.result,
                                            each(&Window::stride), gaps, each(&Window::before),
                                            each(&Window::after), attributes);
}

/// Strides other than row-major land on `ref` kernels, but for a transposed second operand.
Dims product_reads(const Task& task, const Target& /*target*/, NodeId input) {
  const Dims &shape = task[input].shape, &strides = task[input].strides;
  const Dims plain = core::row_major(shape);
  if (input != Layer::weight || core::same_layout(shape, strides, plain)) return plain;
  const Dims transposed = core::strides_with_last(shape, shape.rank() - 2);
  return core::same_layout(shape, strides, transposed) ? transposed : plain;
}

// Elementwise ops.

template <Attr... names>
void set_coefficients(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  int next = 0;
  (op.set_attr(names, static_cast<float>(node.op.coefficients()[next++])), ...);
}

/// Its Mish, and with AVX-512 its GELU, are off by 1e-6 or more, which only narrow inputs hide.
bool is_coarse_mish(const Task& task) { return task[0].dtype == DType::f32; }
bool is_coarse_gelu(const Task& task) {
  return is_coarse_mish(task) && has_isa(dnnl::cpu_isa::avx512_core);
}

/// It lands on a `ref` kernel unless the first operand is whole, and the second is whole too, or
/// varies along the channels or the last axis alone.
bool has_slow_broadcast(const Task& task) {
  const Dims &shape = task.first().shape, &second = task[1].shape;
  const auto is_along = [&](int axis) {
    return second.rank() >= -axis && axis < 0 && second[axis] == second.product();
  };
  return task[0].shape != shape ||
         !(second == shape || second.product() == 1 || is_along(-1) || is_along(1 - shape.rank()));
}

void lower_silu(Lowering& graph, const Node& node, Tensors in, const logical_tensor& result) {
  const logical_tensor gate = graph.temporary(node.shape);
  graph.add(Kind::Sigmoid, {in[0]}, gate);
  graph.add(Kind::Multiply, {in[0], gate}, result);
}

/// Its own Reciprocal is unsupported alone.
void lower_reciprocal(Lowering& graph, const Node&, Tensors in, const logical_tensor& result) {
  graph.add(Kind::Divide, {graph.constant(1), in[0]}, result);
}

void lower_less_equal(Lowering& graph, const Node&, Tensors in, const logical_tensor& result) {
  graph.add(Kind::GreaterEqual, {in[1], in[0]}, result);
}

bool has_f32_operands(const Task& task) {
  return task[0].dtype == DType::f32 && task[1].dtype == DType::f32;
}

/// Its condition cannot enlarge the result.
bool is_proven_choice(const Task& task) {
  const Dims &a = task[ops::Choose::if_true].shape, &b = task[ops::Choose::if_false].shape;
  return core::rules::broadcast(a, b).shape == task.first().shape;
}

bool is_byte(DType dtype) { return core::is_one_of(dtype, DType::s8, DType::u8); }

bool is_known_cast(const Task& task) {
  const DType from = task[0].dtype, to = task.first().dtype, other = from == DType::f32 ? to : from;
  return (from == DType::f32 || to == DType::f32) && (is_narrow(other) || is_byte(other));
}

/// To and from bytes it has only a quantisation, here with the scale 1.
void lower_cast(Lowering& graph, const Node& node, Tensors in, const logical_tensor& result) {
  using Type = logical_tensor::data_type;
  const bool from_bytes = core::is_one_of(in[0].get_data_type(), Type::s8, Type::u8);
  const Kind kind = from_bytes            ? Kind::Dequantize
                    : is_byte(node.dtype) ? Kind::Quantize
                                          : Kind::TypeCast;
  GraphOp& op = graph.add(kind, {in[0]}, result);
  if (kind != Kind::TypeCast)
    op.set_attr(Attr::scales, std::vector<float>{1}).set_attr(Attr::zps, std::vector<Extent>{0});
}

/// That rounds a fraction, which our cast cuts off.
bool casts_alike(const Node& node, std::span<const float> elements) {
  return std::ranges::all_of(elements, [&](float x) {
    return is_byte(node.dtype) ? std::abs(x) < 0x1p30F && x == std::trunc(x) : std::isfinite(x);
  });
}

/// Near the ends of f32's range it saturates, or flushes to 0.
bool has_normal_exp(const Node& node, std::span<const float> elements) {
  const double factor = node.op.is(ops::exp) ? 1 : node.op.coefficients()[0];
  return std::ranges::all_of(elements, [&](float x) { return std::abs(x * factor) < 80; });
}

bool are_normal(const Node& /*node*/, std::span<const float> elements) {
  return std::ranges::all_of(elements, [](float x) { return x > 0 && std::isnormal(x); });
}

// Views and concats, which copy.

void set_reshape(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  op.set_attr(Attr::shape, dims_of(node.shape.rank() == 0 ? Dims{1} : node.shape))
      .set_attr(Attr::special_zero, false);
}

bool has_few_axes(const Task& task) {
  return std::max(task[0].shape.rank(), task.first().shape.rank()) <= 6;
}

/// Parts that are all channels last stay so.
Dims concat_layout(const Task& task, const Dims& shape) {
  const auto is_channels_last = [](const core::Operand& part) {
    return part.shape.rank() > 2 && part.strides == core::channels_last(part.shape);
  };
  return std::ranges::all_of(task.operands, is_channels_last) ? core::channels_last(shape)
                                                              : core::row_major(shape);
}

// Reductions, norms and pools.

template <ops::Reducer kind>
bool reduces_by(const Node& node) {
  return node.op.as<ops::Reduce>().kind == kind;
}

void set_reduction(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  op.set_attr(Attr::axes, dims_of(node.op.as<ops::Reduce>().axes)).set_attr(Attr::keep_dims, true);
}

/// Other axes than the last ones land on a `ref` kernel.
bool reduces_other_axes(const Task& task) {
  const Dims& axes = task.first().op.as<ops::Reduce>().axes;
  return axes[0] + axes.rank() != task.first().shape.rank();
}

Extent terms_of(const Task& task) { return task[0].shape.product() / task.first().shape.product(); }

/// It fails to compile if all the axes have one element.
bool has_terms(const Task& task) { return terms_of(task) > 1; }
bool is_proven_sum(const Task& task) {
  return has_terms(task) && terms_of(task) <= longest_scalar_sum;
}

void set_softmax(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  op.set_attr(Attr::axis, node.op.as<ops::Softmax>().axis);
}

bool is_proven_softmax(const Task& task) {
  const Dims& shape = task.first().shape;
  return shape[task.first().op.as<ops::Softmax>().axis] <= longest_vector_sum;
}

template <class Norm>
void set_channel_norm(GraphOp& op, const Node& node, const Attributes& /*attributes*/ = {}) {
  op.set_attr(Attr::epsilon, static_cast<float>(node.op.as<Norm>().eps));
  set_text(op, Attr::data_format, "NCX");
}

/// Without any variance it gives infinity where PyTorch gives NaN.
bool is_safe_variance(const Node& node, std::span<const float> variances) {
  const auto eps = static_cast<float>(node.op.as<ops::BatchNorm>().eps);
  return std::ranges::all_of(variances, [&](float x) { return x + eps > 1e-20F && x < 0x1p60F; });
}

/// It is inaccurate on a large image.
bool is_proven_group_norm(const Task& task) {
  const auto& norm = task.first().op.as<ops::GroupNorm>();
  const Dims& shape = task.first().shape;
  return shape.rank() >= 3 && shape.rank() <= 5 && norm.eps > 0 &&
         shape.without(0).product() / norm.groups <= 16 * longest_vector_sum;
}

void set_interpolation(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  op.set_attr(Attr::sizes, dims_of(node.shape.slice(2, node.shape.rank())));
  set_text(op, Attr::mode, "linear");
  set_text(op, Attr::data_format, "NCX");
}

/// It has no `align_corners`, and its positions are f32. Only where each axis grows by a power of
/// two are they exact; elsewhere the error grows with the differences between neighbours.
bool is_proven_interpolation(const Task& task) {
  const Dims &from = task[0].shape, &to = task.first().shape;
  for (int axis = 2; axis < to.rank(); ++axis)
    if (to[axis] > 1 << 20 || to[axis] % from[axis] != 0 ||
        !std::has_single_bit(static_cast<std::uint64_t>(to[axis] / from[axis])))
      return false;
  return !task.first().op.as<ops::Interpolate>().align_corners;
}

void set_norm(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  const auto& norm = node.op.as<ops::RowNorm>();
  if (norm.centres) op.set_attr(Attr::keep_stats, false);
  op.set_attr(Attr::epsilon, static_cast<float>(norm.eps));
}

bool is_proven_norm(const Task& task) {
  const auto& norm = task.first().op.as<ops::RowNorm>();
  const Dims& shape = task.first().shape;
  return shape.rank() >= 2 && shape.rank() <= 5 && shape[-1] <= longest_vector_sum &&
         norm.eps > 0 && norm.centres == task.has(ops::RowNorm::bias);
}

void set_pool(GraphOp& op, const Node& node, const Attributes& /*attributes*/) {
  const auto& pool = node.op.as<ops::Pool>();
  if (pool.averages) op.set_attr(Attr::exclude_pad, !pool.counts_padding);
  set_windows(op, node, pool.windows, !pool.averages);
  op.set_attr(Attr::kernel, of_windows(node, pool.windows, &Window::size));
}

bool is_plain_pool(const Task& task) {
  const auto& pool = task.first().op.as<ops::Pool>();
  const Dims &input = task[0].shape, &result = task.first().shape;
  if (pool.adaptive) return false;
  Extent taps = 1;
  for (int axis = 2; axis < input.rank(); ++axis) {
    // It lacks ceil mode's divisor, and gives -FLT_MAX for a dilated window that sees only padding.
    const Window& window = pool.windows[axis - 2];
    if (window.dilation != 1 || core::rules::places(input[axis], window, false) != result[axis])
      return false;
    taps *= std::min(window.size, longest_scalar_sum + 1);
  }
  return taps <= longest_scalar_sum;
}

// A node takes the first rule that matches it.
//
// Only convolutions and products take post-ops: pools get a following add or multiply wrong, norms
// fail to compile with one, and two elementwise ops land on a `ref` kernel. Only elementwise ops
// are post-ops, for a product with a softmax is taken for attention.
//
// Left out: Pow, which it does not support alone, and its random numbers, which are not ours.
// clang-format off
constinit const OpRule op_rules[] = {
    {.op = &ops::Conv::def, .kind = Kind::Convolution, .set_attributes = set_convolution<ops::Conv>,
     .is_proven = is_proven_conv,
     .takes_post_ops = true, .passes_nan = true, .layout = core::channels_last,
     .weight_layout = filter_layout<false>,
     .describe = describe_convolution<dnnl::convolution_forward, algorithm::convolution_direct>},
    {.op = &ops::ConvTranspose::def, .matches = is_conv_gradient,
     .kind = Kind::ConvolutionBackwardData,
     .set_attributes = [](GraphOp& op, const Node& node, const Attributes&) {
       set_convolution<ops::Convolution>(op.set_attr(Attr::dst_shape, dims_of(node.shape)), node);
     },
     .is_proven = is_proven_conv,
     .passes_nan = true, .layout = core::channels_last},
    {.op = &ops::ConvTranspose::def, .kind = Kind::ConvTranspose,
     .set_attributes = set_convolution<ops::Convolution, true>,
     .is_proven = is_proven_transpose,
     .passes_nan = true, .layout = core::channels_last, .weight_layout = filter_layout<true>,
     .describe =
         describe_convolution<dnnl::deconvolution_forward, algorithm::deconvolution_direct>},
    {.op = &ConvWeightGradient::def, .kind = Kind::ConvolutionBackwardWeights,
     .set_attributes = [](GraphOp& op, const Node& node, const Attributes&) {
       op.set_attr(Attr::weights_shape, dims_of(node.shape));
       set_convolution<ConvWeightGradient>(op, node);
     },
     .is_proven = [](const Task& task) { return suits_dtype(task, true); },
     .passes_nan = true,
     .reads = [](const Task& task, const Target&, NodeId id) {
       return core::channels_last(task[id].shape);
     }},
    {.op = &ops::Matmul::def, .kind = Kind::MatMul,
     .set_attributes = [](GraphOp& op, const Node&, const Attributes& attributes) {
       set_text(op, Attr::accumulation_mode, accumulation_of(attributes).second);
     },
     .is_proven = is_proven_product,
     .takes_post_ops = true, .passes_nan = true, .reads = product_reads,
     .weight_layout = matrix_layout,
     .describe = [](const Node&, const LayerDescs& descs,
                    const dnnl::primitive_attr& attributes) -> dnnl::primitive_desc {
       return dnnl::matmul::primitive_desc{engine(), descs.x, descs.weight, descs.bias,
                                           descs.result, attributes};
     }},

    {.op = &ops::abs, .kind = Kind::Abs, .post_op = algorithm::eltwise_abs, .passes_nan = true},
    {.op = &ops::Clamp::def, .kind = Kind::Clamp,
     .set_attributes = set_coefficients<Attr::min, Attr::max>,
     .post_op = algorithm::eltwise_clip_v2},
    {.op = &ops::Elu::def, .kind = Kind::Elu, .set_attributes = set_coefficients<Attr::alpha>,
     .post_op = algorithm::eltwise_elu},
    {.op = &ops::gelu, .kind = Kind::GELU, .is_coarse = is_coarse_gelu,
     .post_op = algorithm::eltwise_gelu_erf},
    {.op = &ops::gelu_tanh, .kind = Kind::GELU,
     .set_attributes = [](GraphOp& op, const Node&, const Attributes&) {
       set_text(op, Attr::mode, "gelu_tanh");
     },
     .post_op = algorithm::eltwise_gelu_tanh},
    {.op = &ops::Hardsigmoid::def, .kind = Kind::HardSigmoid,
     .set_attributes = set_coefficients<Attr::alpha, Attr::beta>,
     .post_op = algorithm::eltwise_hardsigmoid},
    {.op = &ops::hardswish, .kind = Kind::HardSwish, .post_op = algorithm::eltwise_hardswish,
     .coefficients = std::array{1.0 / 6, 0.5}},
    {.op = &ops::LeakyRelu::def, .kind = Kind::LeakyReLU,
     .set_attributes = set_coefficients<Attr::alpha>, .post_op = algorithm::eltwise_relu},
    {.op = &ops::mish, .kind = Kind::Mish, .is_coarse = is_coarse_mish,
     .post_op = algorithm::eltwise_mish},
    {.op = &ops::relu, .kind = Kind::ReLU, .post_op = algorithm::eltwise_relu},
    {.op = &ops::sigmoid, .kind = Kind::Sigmoid, .post_op = algorithm::eltwise_logistic},
    // Alone it is two elementwise ops.
    {.op = &ops::silu, .lower = lower_silu, .is_slow = always, .post_op = algorithm::eltwise_swish,
     .coefficients = std::array{1.0, 0.0}},
    {.op = &ops::round, .kind = Kind::Round, .post_op = algorithm::eltwise_round,
     .passes_nan = true},
    {.op = &ops::exp, .kind = Kind::Exp, .is_slow = always, .are_safe = has_normal_exp},
    {.op = &ops::log, .kind = Kind::Log, .is_coarse = always, .are_safe = are_normal},
    {.op = &ops::Softplus::def, .kind = Kind::SoftPlus,
     .set_attributes = set_coefficients<Attr::beta>, .is_slow = always, .are_safe = has_normal_exp},
    {.op = &ops::reciprocal, .lower = lower_reciprocal, .is_slow = always, .passes_nan = true},
    {.op = &ops::Cast::def, .kind = Kind::TypeCast, .lower = lower_cast,
     .takes_dtypes = is_known_cast, .is_slow = always, .are_safe = casts_alike},
    {.op = &ops::sqrt, .kind = Kind::Sqrt, .passes_nan = true},
    {.op = &ops::tanh, .kind = Kind::Tanh, .post_op = algorithm::eltwise_tanh},

    {.op = &ops::add, .kind = Kind::Add, .is_slow = has_slow_broadcast,
     .post_op = algorithm::binary_add, .commutes = true, .passes_nan = true},
    {.op = &ops::subtract, .kind = Kind::Subtract, .is_slow = has_slow_broadcast,
     .post_op = algorithm::binary_sub, .passes_nan = true},
    {.op = &ops::multiply, .kind = Kind::Multiply, .is_slow = has_slow_broadcast,
     .post_op = algorithm::binary_mul, .commutes = true, .passes_nan = true},
    {.op = &ops::divide, .kind = Kind::Divide, .is_slow = has_slow_broadcast,
     .post_op = algorithm::binary_div, .passes_nan = true, .is_unbounded = true},
    {.op = &ops::maximum, .kind = Kind::Maximum, .is_slow = has_slow_broadcast,
     .post_op = algorithm::binary_max, .commutes = true},
    {.op = &ops::minimum, .kind = Kind::Minimum, .is_slow = has_slow_broadcast,
     .post_op = algorithm::binary_min, .commutes = true},
    {.op = &ops::greater_equal, .kind = Kind::GreaterEqual, .takes_dtypes = has_f32_operands,
     .is_slow = always},
    {.op = &ops::less_equal, .lower = lower_less_equal, .takes_dtypes = has_f32_operands,
     .is_slow = always},
    {.op = &ops::Choose::def, .kind = Kind::Select,
     .takes_dtypes = [](const Task& task) { return task.first().dtype == DType::f32; },
     .is_proven = is_proven_choice, .is_slow = always, .passes_nan = true},

    {.op = &ops::Reshape::def, .kind = Kind::StaticReshape, .set_attributes = set_reshape,
     .is_proven = has_few_axes, .is_slow = always, .passes_nan = true},
    {.op = &ops::Transpose::def, .kind = Kind::StaticTranspose,
     .set_attributes = [](GraphOp& op, const Node& node, const Attributes&) {
       op.set_attr(Attr::order, dims_of(node.op.as<ops::Transpose>().order));
     },
     .is_proven = [](const Task& task) { return has_few_axes(task) && task[0].shape.rank() > 0; },
     .is_slow = always, .passes_nan = true},
    {.op = &ops::Concat::def, .kind = Kind::Concat,
     .set_attributes = [](GraphOp& op, const Node& node, const Attributes&) {
       op.set_attr(Attr::axis, node.op.as<ops::Concat>().axis);
     },
     .is_proven = [](const Task& task) { return has_few_axes(task) && task.operands.size() <= 64; },
     .is_slow = always, .passes_nan = true,
     .reads = [](const Task& task, const Target&, NodeId id) {
       return concat_layout(task, task[id].shape);
     },
     .writes = [](const Task& task, const Target&) {
       return concat_layout(task, task.first().shape);
     }},

    {.op = &ops::Reduce::def, .matches = reduces_by<ops::Reducer::prod>, .kind = Kind::ReduceProd,
     .set_attributes = set_reduction, .is_proven = is_proven_sum, .is_slow = always,
     .passes_nan = true},
    {.op = &ops::Reduce::def, .matches = reduces_by<ops::Reducer::sum>, .kind = Kind::ReduceSum,
     .set_attributes = set_reduction, .is_proven = is_proven_sum, .is_slow = reduces_other_axes,
     .slowdown = 8, .passes_nan = true},
    {.op = &ops::Reduce::def, .matches = reduces_by<ops::Reducer::mean>, .kind = Kind::ReduceMean,
     .set_attributes = set_reduction, .is_proven = is_proven_sum, .is_slow = reduces_other_axes,
     .slowdown = 8, .passes_nan = true},
    {.op = &ops::Reduce::def, .matches = reduces_by<ops::Reducer::max>, .kind = Kind::ReduceMax,
     .set_attributes = set_reduction, .is_proven = has_terms, .is_slow = reduces_other_axes,
     .slowdown = 8},
    {.op = &ops::Reduce::def, .matches = reduces_by<ops::Reducer::min>, .kind = Kind::ReduceMin,
     .set_attributes = set_reduction, .is_proven = has_terms, .is_slow = reduces_other_axes,
     .slowdown = 8},
    // Its logarithms are off by 3e-6, which is much of a small loss.
    {.op = &ops::Softmax::def,
     .matches = [](const Node& node) -> bool { return node.op.as<ops::Softmax>().logarithm; },
     .kind = Kind::LogSoftmax, .set_attributes = set_softmax, .is_proven = is_proven_softmax,
     .is_coarse = always},
    {.op = &ops::Softmax::def, .kind = Kind::SoftMax, .set_attributes = set_softmax,
     .is_proven = is_proven_softmax},
    {.op = &ops::BatchNorm::def, .kind = Kind::BatchNormInference,
     .set_attributes = set_channel_norm<ops::BatchNorm>,
     .is_proven = [](const Task& task) { return task[0].shape.rank() <= 5; }, .is_slow = always,
     .checked = {ops::BatchNorm::variance}, .are_safe = is_safe_variance,
     .layout = core::channels_last},
    {.op = &ops::GroupNorm::def, .kind = Kind::GroupNorm,
     .set_attributes = [](GraphOp& op, const Node& node, const Attributes&) {
       op.set_attr(Attr::groups, node.op.as<ops::GroupNorm>().groups);
       set_channel_norm<ops::GroupNorm>(op.set_attr(Attr::keep_stats, false), node);
     },
     .is_proven = is_proven_group_norm, .is_coarse = always, .layout = core::channels_last},
    {.op = &ops::Interpolate::def, .kind = Kind::Interpolate, .set_attributes = set_interpolation,
     .is_proven = is_proven_interpolation, .layout = core::channels_last},
    {.op = &ops::RowNorm::def,
     .matches = [](const Node& node) -> bool { return node.op.as<ops::RowNorm>().centres; },
     .kind = Kind::LayerNorm, .set_attributes = set_norm, .is_proven = is_proven_norm},
    {.op = &ops::RowNorm::def, .kind = Kind::RMSNorm, .set_attributes = set_norm,
     .is_proven = is_proven_norm},
    {.op = &ops::Pool::def,
     .matches = [](const Node& node) -> bool { return node.op.as<ops::Pool>().averages; },
     .kind = Kind::AvgPool, .set_attributes = set_pool, .is_proven = is_plain_pool,
     .passes_nan = true, .layout = core::channels_last},
    {.op = &ops::Pool::def, .kind = Kind::MaxPool, .set_attributes = set_pool,
     .is_proven = is_plain_pool, .layout = core::channels_last},
};
// clang-format on
}  // namespace

const OpRule* rule_for(const Node& node) {
  for (const OpRule& rule : op_rules)
    if (node.op.is(*rule.op) && (!rule.matches || rule.matches(node))) return &rule;
  for (const OpRule* rule : {&attention_rule, &recurrent_rule})
    if (node.op.is(*rule->op)) return rule;
  return nullptr;
}
}  // namespace onednnl::onednn
