// Importers of the ops that ONNX Runtime's optimiser fuses.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// An operand that is added to, or multiplies, each row of `x`. Null if it is absent.
const Value* row_operand(In n, int operand, const Value& x) {
  if (!n.optional(operand)) return nullptr;
  check(x.rank() > 0 && n[operand].shape() == Dims{x.shape()[-1]}, Errc::invalid_shape,
        "its input {} is not as long as the rows of {}", n[operand], x);
  return &n[operand];
}

Value with_bias(In n, int operand) {
  const Value* bias = row_operand(n, operand, n[0]);
  return bias ? n[0] + *bias : n[0];
}

Value split_gelu(In n) {
  const Value x = with_bias(n, 1);
  return ops::chunk(x, -1, 2, 0) * ops::gelu(ops::chunk(x, -1, 2, 1));
}

template <bool centres>
Values skip_norm(In n) {
  check(!n.wants(1) && !n.wants(2), Errc::unimplemented,
        "the outputs for training are not supported");
  check(bool(core::rules::broadcast_to(n[1].shape(), n.ranked(0, 2, 3).shape())),
        Errc::invalid_shape, "{} does not broadcast to {}", n[1], n[0]);
  const Value sum = with_bias(n, centres ? 4 : 3) + n[1];
  const double eps = n.real("epsilon", 1e-12F);
  return {
      centres ? ops::layer_norm(sum, &n[2], n.optional(3), eps) : ops::rms_norm(sum, &n[2], eps),
      {},
      {},
      sum};
}

/// The quantised form has a scale and a zero point for each of its five tables and vectors.
template <bool is_quantized>
Values embedding_norm(In n) {
  const Value& ids = n.ranked(0, 2, 2);
  const auto real = [&](int operand, const Value& codes) {
    if (!is_quantized) return codes;
    const auto number = [&](int at) { return ops::cast(ops::reshape(n[at], {}), DType::f32); };
    return (ops::cast(codes, DType::f32) - number(operand + 11)) * number(operand + 6);
  };
  const auto rows = [&](int operand, const Value& at) {
    check(core::is_integer(at.dtype()) && core::rules::broadcast_to(at.shape(), ids.shape()),
          Errc::invalid_shape, "the ids {} do not fit {}", at, ids);
    return real(operand, ops::take(n.ranked(operand, 2, 2), 0, at));
  };
  Value sum =
      rows(2, ids) + rows(3, !is_quantized && n.optional(8) ? n[8] : positions(ids.shape()[1]));
  if (n.optional(1)) sum = sum + rows(4, n[1]);
  const Value weight = real(5, n[5]), bias = real(6, n[6]);
  const Value lengths =
      n.optional(7) ? ops::reduce(Reducer::sum, ops::equal(n.ranked(7, 2, 2), 1), {1}, false)
                    : filled(DType::s32, {ids.shape()[0]}, 0);
  return {ops::layer_norm(sum, &weight, &bias, n.real("epsilon", 1e-12F)),
          ops::cast(lengths, DType::s32), sum};
}

Value fused_matmul(In n) {
  const auto operand = [&](int index, const char* turns, const char* turns_batch) {
    Value x = n[index];
    if (const int rank = x.rank(); n.flag(turns_batch))
      x = ops::transpose(n.ranked(index, 3), Dims::iota(rank).without(0).inserted(rank - 2, 0));
    return n.flag(turns) && x.rank() > 1 ? ops::swap_axes(x, -1, -2) : x;
  };
  const Value y =
      ops::matmul(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB"));
  return n.real("alpha", 1) == 1 ? y : y * n.real("alpha", 1);
}

/// The activation that an attribute names, with its own attributes as numbers.
Value activated(In n, const Value& x, const std::vector<double>& numbers) {
  const Attribute* given = n.attribute("activation");
  const std::string name = given && !given->texts.empty() ? given->texts[0] : "";
  if (name.empty()) return x;
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh" || name == "HardSwish" ||
      name == "Softplus")
    return as_op(name, {x});
  const auto number = [&](std::size_t index) {
    check(index < numbers.size(), Errc::invalid_arguments, "{} lacks a parameter", name);
    return numbers[index];
  };
  if (name == "Clip") return ops::clamp(x, number(0), number(1));
  if (name == "Elu") return ops::elu(x, number(0));
  if (name == "HardSigmoid") return ops::hardsigmoid(x, number(0), number(1));
  if (name == "LeakyRelu") return ops::leaky_relu(x, number(0));
  if (name == "Selu") return ops::elu(x, number(0)) * number(1);
  if (name == "Softsign") return x / (ops::abs(x) + 1);
  check(name == "ThresholdedRelu", Errc::unimplemented, "the activation \"{}\" is not supported",
        printable(name));
  return ops::where(ops::greater(x, number(0)), x, 0);
}

Value fused_conv(In n) {
  const Value y = as_op("Conv", n);
  const Attribute* numbers = n.attribute("activation_params");
  return activated(n, n.optional(3) ? y + n[3] : y,
                   numbers ? numbers->reals : std::vector<double>{});
}

Value fused_gemm(In n) {
  std::vector<double> numbers;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"})
    if (n.attribute(name)) numbers.push_back(n.real(name, 0));
  return activated(n, as_op("Gemm", n), numbers);
}

constexpr const char* matmul_attributes = "alpha transA transB transBatchA transBatchB";
constexpr Importer fused_table[] = {
    {"SimplifiedLayerNormalization", [](In n) { return as_op("RMSNormalization", n); }, 0,
     "axis epsilon stash_type"},
    {"com.microsoft.BiasAdd", [](In n) { return with_bias(n, 1) + n[2]; }, 0, ""},
    {"com.microsoft.BiasGelu", [](In n) { return ops::gelu(with_bias(n, 1)); }, 0, ""},
    {"com.microsoft.BiasSplitGelu", split_gelu, 0, ""},
    {"com.microsoft.EmbedLayerNormalization", embedding_norm<false>, 0, "epsilon mask_index_type"},
    {"com.microsoft.FastGelu", [](In n) { return ops::gelu_tanh(with_bias(n, 1)); }, 0, ""},
    {"com.microsoft.FusedConv", fused_conv, 0,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", fused_gemm, 0,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", fused_matmul, 0, matmul_attributes},
    {"com.microsoft.Gelu", [](In n) { return ops::gelu(n[0]); }, 0, ""},
    {"com.microsoft.QEmbedLayerNormalization", embedding_norm<true>, 0, "epsilon"},
    {"com.microsoft.QuickGelu",
     [](In n) {
       const double alpha = n.real("alpha", 1.702F);
       return alpha == 1 ? ops::silu(n[0]) : n[0] * ops::sigmoid(n[0] * alpha);
     },
     0, "alpha"},
    {"com.microsoft.SkipLayerNormalization", skip_norm<true>, 0, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm<false>, 0, "epsilon"},
    {"com.microsoft.TransposeMatMul", fused_matmul, 0, matmul_attributes},
};
}  // namespace

std::span<const Importer> microsoft_fused_importers() { return fused_table; }
}  // namespace onednnl::importer
