// Importers of the ops that ONNX Runtime's quantisers write. Most are a standard op between a
// dequantisation and a quantisation, and are spelled so, for the pattern rewriter to find.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/quantized.hpp"

namespace onednnl::importer {
namespace {
const Value& bytes_at(In n, int operand) {
  const Value& x = n[operand];
  check(x.dtype() == DType::u8 || x.dtype() == DType::s8, Errc::invalid_data_type,
        "{} is neither s8 nor u8", x);
  return x;
}

const Value& floats_at(In n, int operand) {
  check(n[operand].dtype() == DType::f32, Errc::invalid_data_type, "{} is not of f32, f16 or bf16",
        n[operand]);
  return n[operand];
}

/// The one scale that an operand holds. The next one is absent, or one zero point of this dtype.
Value lone_scale(In n, int operand, DType dtype) {
  check(floats_at(n, operand).size() == 1, Errc::invalid_shape, "the scale {} should be one number",
        n[operand]);
  if (const Value* zero = n.optional(operand + 1))
    check(zero->dtype() == dtype && zero->size() == 1, Errc::invalid_arguments,
          "the zero point {} should be one number of {}", *zero, dtype);
  return ops::reshape(n[operand], {});
}

/// An operand of codes, which its scale and its zero point follow.
Value dequantized_at(In n, int operand) {
  const Value& codes = bytes_at(n, operand);
  const Value scale = lone_scale(n, operand + 1, codes.dtype());
  return (ops::cast(codes, DType::f32) - spread(n, operand + 2, codes, 0)) * scale;
}

/// With the scale at this position, and the zero point after it.
Value quantized_by(In n, const Value& y, int scale, DType dtype) {
  return as_codes(n, y / lone_scale(n, scale, dtype), scale + 1, dtype);
}

/// What a standard op gives for other operands, with some of this node's attributes.
Values as_standard(In n, const char* op, std::initializer_list<const char*> attributes,
                   const Values& operands) {
  Node node{.op = op, .version = 22};
  node.outputs.assign(n.outputs(), 0);
  for (const char* name : attributes)
    if (const Attribute* given = n.attribute(name)) node.attributes[name] = *given;
  std::vector<DType> types;
  for (const Value& operand : operands)
    types.push_back(operand.ok() ? operand.dtype() : DType::f32);
  const Use use{node, operands, types};
  const Importer& importer = *importer_for(op);
  return importer.one ? Values{importer.one(use)} : importer.several(use);
}

Value unary_on_codes(In n, core::FunctionRef<Value(const Value&)> function) {
  return quantized_by(n, function(dequantized_at(n, 0)), 3, n[0].dtype());
}

Value binary_on_codes(In n, const ops::Binary& function) {
  const Value a = dequantized_at(n, 0);
  return quantized_by(n, function(a, dequantized_at(n, 3)), 6, n[0].dtype());
}

Value pool_on_codes(In n, const char* op) {
  const int rank = n.ranked(0, 3).rank();
  const bool is_last = n.flag("channels_last");
  const Dims to_first = Dims::iota(rank - 1).inserted(1, rank - 1),
             to_last = Dims::iota(rank).without(1) + Dims{1};
  return unary_on_codes(n, [&](const Value& x) {
    const Value y = as_standard(
        n, op, {"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"},
        {is_last ? ops::transpose(x, to_first) : x})[0];
    return is_last ? ops::transpose(y, to_last) : y;
  });
}

Value average_on_codes(In n) {
  check(!n.integers("kernel_shape").empty(), Errc::invalid_file,
        "its attribute kernel_shape is missing");
  return pool_on_codes(n, "AveragePool");
}

Value softmax_on_codes(In n) {
  check(n.attribute("opset") != nullptr, Errc::invalid_file, "its attribute opset is missing");
  const int axis = n.axis(-1);
  return unary_on_codes(n, [&](const Value& x) {
    return n.integer("opset", 0) >= 13
               ? ops::softmax(x, axis)
               : ops::reshape(ops::softmax(as_matrix(x, axis), 1), x.shape());
  });
}

Value mean_on_codes(In n) {
  return unary_on_codes(n, [&](const Value& x) {
    return ops::reduce(Reducer::mean, x, dims_of(n.integers("axes")), n.flag("keepdims", true));
  });
}

Value concat_on_codes(In n) {
  const auto count = static_cast<int>(n.operands().size());
  check(count >= 5 && count % 3 == 2 && n.attribute("axis"), Errc::invalid_file,
        "it needs an axis, and a scale and a zero point for each tensor");
  Values parts;
  for (int i = 2; i < count; i += 3)
    parts.push_back(quantized_by(n, dequantized_at(n, i), 0, bytes_at(n, 1).dtype()));
  return ops::concat(parts, checked_axis(n.integer("axis", 0), parts[0].rank()));
}

Value choice_on_codes(In n) {
  const Value x = dequantized_at(n, 1);
  return quantized_by(n, ops::where(n[0], x, dequantized_at(n, 4)), 7, n[1].dtype());
}

/// `y * factor + bias`, where the bias is an optional operand, and neither enlarges the sums.
Value scaled_sums(In n, const Value& sums, const Value& factor, int bias) {
  Value y = ops::cast(sums, DType::f32) * factor;
  if (n.optional(bias)) y = y + floats_at(n, bias);
  check(y.shape() == sums.shape(), Errc::invalid_shape,
        "its scales or its bias do not fit the product {}", sums);
  return y;
}

Value dynamic_product(In n) {
  const core::Outputs x = ops::quantize_dynamically(n[0]);
  const Value sums = ops::integer_matmul({x[0], x[2]}, with_zero_point(n, n[1], 3, -1));
  return scaled_sums(n, sums, x[1] * floats_at(n, 2), 4);
}

Value product_to_floats(In n) {
  const Value sums =
      ops::integer_matmul(with_zero_point(n, n[0], 4, -2), with_zero_point(n, n[1], 5, -1));
  return scaled_sums(n, sums, floats_at(n, 2) * floats_at(n, 3), 6);
}

Value gemm_on_codes(In n) {
  const auto matrix = [&](int operand, const char* transposes) {
    return ops::swap_axes(n.ranked(operand, 2, 2), 0, n.flag(transposes) ? 1 : 0);
  };
  const Value a = matrix(0, "transA"), b = matrix(3, "transB"), step = lone_scale(n, 1, a.dtype());
  const Value* c = n.optional(6);
  const Dims shape{a.shape()[0], b.shape()[1]};
  check(!c || (c->dtype() == DType::s32 && core::rules::broadcast_to(c->shape(), shape)),
        Errc::invalid_shape, "C should be of s32, and broadcast to {}", shape);
  const bool is_row = c && core::rules::broadcast_to(c->shape(), shape.with(0, 1));
  Value sums = ops::integer_matmul(
      with_zero_point(n, a, 2, 0), with_zero_point(n, b, 5, 1),
      is_row ? ops::reshape(ops::broadcast_to(*c, shape.with(0, 1)), {shape[1]}) : Value{});
  if (c && !is_row) sums = sums + *c;
  floats_at(n, 4);
  const Value factor = step * n.real("alpha", 1) * spread(n, 4, b, 1);
  check(!n.optional(7) == !n.optional(8), Errc::invalid_file,
        "it needs both y_scale and y_zero_point, or neither");
  if (!n.optional(7)) return scaled_sums(n, sums, factor, -1);
  return as_codes(n, scaled_sums(n, sums, factor / lone_scale(n, 7, bytes_at(n, 8).dtype()), -1),
                  8);
}

/// Only the weights are as the file rounds them. The inputs and the states stay f32.
Values lstm_on_codes(In n) {
  const auto weight = [&](int operand, int scale) {
    const Dims& shape = n.ranked(operand, 3, 3).shape();
    const auto per_gate = [&](const Value& numbers) {
      check(numbers.shape() == Dims{shape[0]} || numbers.shape() == shape.without(1),
            Errc::invalid_shape, "the scale or zero point {} does not fit {}", numbers, n[operand]);
      return ops::reshape(ops::cast(numbers, DType::f32),
                          {shape[0], 1, numbers.rank() == 1 ? 1 : shape[2]});
    };
    const Value levels =
        ops::cast(bytes_at(n, operand), DType::f32) - per_gate(bytes_at(n, scale + 1));
    return ops::swap_axes(levels * per_gate(floats_at(n, scale)), 1, 2);
  };
  Values operands{floats_at(n, 0), weight(1, 8), weight(2, 10)};
  for (int i = 3; i < 8; ++i) operands.push_back(n.optional(i) ? n[i] : Value{});
  return as_standard(n, "LSTM",
                     {"activation_alpha", "activation_beta", "activations", "clip", "direction",
                      "hidden_size", "input_forget"},
                     operands);
}

Value contributed_quantize(In n) {
  floats_at(n, 0), floats_at(n, 1);
  if (n.optional(2)) bytes_at(n, 2);
  return quantize_linear(n);
}

Value contributed_dequantize(In n) {
  if (n[0].dtype() != DType::s32) bytes_at(n, 0);
  floats_at(n, 1);
  check(!n.optional(2) || n[2].dtype() == n[0].dtype(), Errc::invalid_data_type,
        "the zero point is not of {}", n[0].dtype());
  return dequantize_linear(n);
}

constexpr Importer microsoft_quantized_table[] = {
    {"com.microsoft.DequantizeLinear", contributed_dequantize, 0, "axis"},
    {"com.microsoft.DynamicQuantizeLSTM", lstm_on_codes, 0,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_product, 0, ""},
    {"com.microsoft.GatherBlockQuantized", gather_from_blocks, 0,
     "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulBnb4", product_of_listed_numbers, 0,
     "K N block_size quant_type training_mode transB"},
    {"com.microsoft.MatMulIntegerToFloat", product_to_floats, 0, ""},
    {"com.microsoft.MatMulNBits", product_of_blocks, 0,
     "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft.QGemm", gemm_on_codes, 0, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", [](In n) { return binary_on_codes(n, ops::add); }, 0, ""},
    {"com.microsoft.QLinearAveragePool", average_on_codes, 0,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", concat_on_codes, 0, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool",
     [](In n) { return pool_on_codes(n, "GlobalAveragePool"); }, 0, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu",
     [](In n) {
       return unary_on_codes(
           n, [&](const Value& x) { return ops::leaky_relu(x, n.real("alpha", 0.01)); });
     },
     0, "alpha"},
    {"com.microsoft.QLinearMul", [](In n) { return binary_on_codes(n, ops::multiply); }, 0, ""},
    {"com.microsoft.QLinearReduceMean", mean_on_codes, 0, "axes keepdims"},
    {"com.microsoft.QLinearSigmoid",
     [](In n) { return unary_on_codes(n, [](const Value& x) { return ops::sigmoid(x); }); }, 0, ""},
    {"com.microsoft.QLinearSoftmax", softmax_on_codes, 0, "axis opset"},
    {"com.microsoft.QLinearWhere", choice_on_codes, 0, ""},
    {"com.microsoft.QuantizeLinear", contributed_quantize, 0, "axis"},
};
}  // namespace

std::span<const Importer> microsoft_quantized_importers() { return microsoft_quantized_table; }
}  // namespace onednnl::importer
