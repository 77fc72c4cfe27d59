// Importers of matrix products.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
Value gemm(In n) {
  const auto matrix = [&](int operand, const char* transposes) {
    return n.flag(transposes) ? ops::swap_axes(n.ranked(operand, 2, 2), 0, 1)
                              : n.ranked(operand, 2, 2);
  };
  const double alpha = n.real("alpha", 1), beta = n.optional(2) ? n.real("beta", 1) : 0;
  // Integers stay integers, unless a factor is a fraction.
  const bool whole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto scaled = [&](const Value& x, double factor) {
    const Value wide = whole ? x : as_real(x);
    return factor == 1 ? wide : wide * factor;
  };
  Value y = scaled(ops::matmul(matrix(0, "transA"), matrix(1, "transB")), alpha);
  if (beta != 0) {
    check(bool(core::rules::broadcast_to(n[2].shape(), y.shape())), Errc::invalid_shape,
          "{} does not broadcast to {}", n[2], y);
    y = y + scaled(n[2], beta);
  }
  return ops::cast(y, n[0].dtype());
}

Value einsum(In n) {
  Values operands;
  for (int i = 0; i < std::ssize(n.operands()); ++i) operands.push_back(n[i]);
  return ops::einsum(n.attribute("equation")->texts.at(0), operands);
}

constexpr Importer product_table[] = {
    {"Einsum", einsum},
    {"Gemm", gemm},
    {"MatMul", [](In n) { return ops::matmul(n[0], n[1]); }},
};
}  // namespace

std::span<const Importer> product_importers() { return product_table; }
}  // namespace onednnl::importer
