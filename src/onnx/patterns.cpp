// Finds the biases, activations and norms that exporters spell out. Each pattern is tried on the op
// that would end it. The ops that it replaces are dropped unless something else needs them.
module;
#include <array>
#include <cmath>
#include <initializer_list>
#include <memory>
#include <numbers>
#include <optional>
#include <span>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using Found = std::optional<Value>;

/// Within the rounding of a few f32 constants.
bool near(double a, double b) { return std::abs(a - b) <= 4e-7 * std::abs(b); }

/// For `explain`, and for messages.
core::Site named(const char* name) { return {name, core::current_site().where}; }

/// The coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

std::optional<Cubic> cubic_in(const Made& x, const Made& y, int depth = 6) {
  if (y.is(x)) return Cubic{0, 1};
  // Terms that cancel, or that are multiplied by 0, would make NaN of a large x.
  if (const auto number = known_number(y.value()))
    return *number >= 0x1p-8 && *number <= 0x1p8 ? std::optional{Cubic{*number}} : std::nullopt;
  if (depth == 0 || (y.op() != Op::add && y.op() != Op::multiply && y.op() != Op::divide))
    return {};
  const auto a = cubic_in(x, y[0], depth - 1), b = a ? cubic_in(x, y[1], depth - 1) : a;
  if (!b || (y.op() == Op::divide && y[1].is_variable())) return {};
  Cubic out{};
  for (int i = 0; i < 4; ++i) {
    if (y.op() == Op::add) out[i] = (*a)[i] + (*b)[i];
    if (y.op() == Op::divide) out[i] = (*a)[i] / (*b)[0];
    for (int j = 0; j < 4 && y.op() == Op::multiply; ++j) {
      const double term = (*a)[i] * (*b)[j];
      if (i + j >= 4 && term != 0) return {};
      if (i + j < 4) out[i + j] += term;
    }
  }
  return out;
}

/// The activation that `factor * x * gate` is, or else `Op::multiply`.
Op gated(double factor, const Made& x, const Made& gate) {
  if (factor == 1 && gate.op() == Op::sigmoid && gate[0].is(x)) return Op::silu;
  if (factor == 1 && gate.op() == Op::hardsigmoid && gate[0].is(x) &&
      near(gate.node().params.alpha, 1.0 / 6) && gate.node().params.beta == 0.5)
    return Op::hardswish;
  if (!near(factor, 0.5) || gate.op() != Op::add) return Op::multiply;
  for (const int side : {0, 1}) {
    const Made curve = gate[side];
    if ((curve.op() != Op::erf && curve.op() != Op::tanh) || !gate[1 - side].is_number(1)) continue;
    const std::optional<Cubic> inner = cubic_in(x, curve[0]);
    if (!inner || (*inner)[0] != 0 || (*inner)[2] != 0) continue;
    const double slope = (*inner)[1], cubed = (*inner)[3];
    if (curve.op() == Op::erf && near(slope, 1 / std::numbers::sqrt2) && cubed == 0)
      return Op::gelu;
    if (curve.op() == Op::tanh && near(slope, std::sqrt(2 / std::numbers::pi)) &&
        near(cubed, 0.044715 * slope))
      return Op::gelu_tanh;
  }
  return Op::multiply;
}

Found as_activation(const Made& y) {
  const auto [outer, product] = without_factors(y);
  if (product.op() != Op::multiply) return {};
  for (const int side : {0, 1}) {
    const Scaled x = without_factors(product[side]), gate = without_factors(product[1 - side]);
    const Op op = gated(outer * x.factor * gate.factor, x.rest, gate.rest);
    if (op == Op::multiply || x.rest.shape() != y.shape()) continue;
    const core::SiteScope site{named(core::name_of(op))};
    return ops::unary(op, x.rest.value());
  }
  return {};
}

bool is_row_mean(const Made& y) {
  return y.op() == Op::mean && y.node().params.axes == Dims{y.shape().rank() - 1};
}

/// `x / root`, where that is `sqrt(mean(x * x) + eps)`. It is a layer norm if x was centred.
Found as_norm(const Made& x, const Made& root) {
  if (root.op() != Op::sqrt || root[0].op() != Op::add || root.shape().rank() != x.shape().rank())
    return {};
  for (const int side : {0, 1}) {
    const Made mean = root[0][side];
    const std::optional<double> eps = known_number(root[0][1 - side].value());
    if (!eps || !std::isfinite(*eps) || *eps < 0 || !is_row_mean(mean) ||
        mean.shape() != root.shape() || mean[0].op() != Op::multiply || !mean[0][0].is(x) ||
        !mean[0][1].is(x))
      continue;
    const bool centred = x.op() == Op::subtract && is_row_mean(x[1]) && x[1][0].is(x[0]);
    const core::SiteScope site{named(centred ? "layer_norm" : "rms_norm")};
    return centred ? ops::layer_norm(x[0].value(), nullptr, nullptr, *eps)
                   : ops::rms_norm(x.value(), nullptr, *eps);
  }
  return {};
}

Found as_norm(const Made& y) {
  if (y.op() == Op::divide) return as_norm(y[0], y[1]);
  for (const int side : {0, 1}) {
    const Made inverse = y[side];
    const bool divided = inverse.op() == Op::divide && inverse[0].is_number(1) &&
                         inverse[1].shape() == inverse.shape();
    if (!divided && inverse.op() != Op::reciprocal) continue;
    if (Found norm = as_norm(y[1 - side], inverse[divided ? 1 : 0])) return norm;
  }
  return {};
}

/// The input of `head` that a following multiplication or addition can be, or 0 if there is none.
int free_input(const Made& head, Op next) {
  const bool norm = head.op() == Op::layer_norm || head.op() == Op::rms_norm;
  const bool unbiased = head.op() == Op::rms_norm || (norm && head[2].is_number(0));
  if (next == Op::multiply) return unbiased && head[1].is_number(1) ? 1 : 0;
  if (head.op() == Op::layer_norm) return unbiased ? 2 : 0;
  return head.op() == Op::matmul && head.node().inputs.size() == 2 && head[1].shape().rank() == 2
             ? 2
             : 0;
}

/// Puts a weight or a bias inside the norm or the product before it.
Found with_vector(const Made& y) {
  for (const int side : {0, 1}) {
    const Made head = y[side], vector = y[1 - side];
    if (!head.is_variable() || vector.is_variable() || head.shape() != y.shape() ||
        vector.shape().rank() == 0 || vector.shape()[-1] != y.shape()[-1] ||
        vector.value().size() != y.shape()[-1])
      continue;
    const int input = free_input(head, y.op());
    if (input == 0) continue;
    const core::Node node = head.node();
    const core::SiteScope site{node.site};
    Values inputs;
    for (int i = 0; i < std::ssize(node.inputs); ++i) inputs.push_back(head[i].value());
    if (input == std::ssize(inputs)) inputs.emplace_back();
    inputs[input] = ops::reshape(vector.value(), {y.shape()[-1]});
    return ops::emit(node, inputs);
  }
  return {};
}
}  // namespace

Value recognised(const Value& y) {
  const Made made = y;
  if (!made.is_variable() || y.dtype() != DType::f32 || y.size() == 0) return y;
  const Op op = made.op();
  Found found;
  if (op == Op::multiply || op == Op::divide) found = as_activation(made);
  if (!found && (op == Op::multiply || op == Op::divide)) found = as_norm(made);
  if (!found && (op == Op::multiply || op == Op::add)) found = with_vector(made);
  if (!found && op == Op::multiply) found = as_rounding(made);
  if (op == Op::matmul) found = as_attention(made);
  if (!found && (op == Op::matmul || op == Op::conv)) found = as_int8(made);
  return found.value_or(y);
}
}  // namespace onednnl::importer
