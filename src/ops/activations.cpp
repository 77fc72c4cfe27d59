// Activations, and the two ops that their gradients are made of.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// Of the normal distribution: its density at 0, and its cumulative share.
constexpr double bell_height = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
double normal_share(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
/// The coefficients of x and x³ under the sigmoid in `gelu_tanh`.
constexpr double gelu_linear = 4 * bell_height, gelu_cubic = 0.044715 * gelu_linear;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
/// With PyTorch's threshold.
double soft_ramp(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }

template <class Kind, class Rule>
constexpr Kind fused_in_bf16(const char* name, Takes takes, double (*formula)(Scalars), Rule rule) {
  Kind def = elementwise<Kind>(name, takes, formula, rule);
  def.fuses_in_bf16 = true;
  return def;
}
}  // namespace

constinit const Unary relu = fused_in_bf16<Unary>(
    "relu", Takes::numbers, [](Scalars s) { return s.x < 0 ? 0 : s.x; },
    [](Point p) { return if_positive(p.out, p.g); });
constinit const Unary sigmoid = elementwise(
    "sigmoid", Takes::floats, [](Scalars s) { return logistic(s.x); },
    [](Point p) { return p.g * (p.out * (1 - p.out)); });
constinit const Unary silu = fused_in_bf16<Unary>(
    "silu", Takes::floats, [](Scalars s) { return s.x / (1 + std::exp(-s.x)); },
    [](Point p) {
      const Value gate = sigmoid(p.x);
      return p.g * (gate * (p.x * (1 - gate) + 1));
    });
constinit const Unary gelu = elementwise(
    "gelu", Takes::floats, [](Scalars s) { return s.x * normal_share(s.x); },
    [](Point p) { return gelu_gradient(p.x, p.g); });
constinit const Unary gelu_tanh = elementwise(
    "gelu_tanh", Takes::floats,
    [](Scalars s) { return s.x * logistic(gelu_linear * s.x * (1 + 0.044715 * s.x * s.x)); },
    [](Point p) {
      const Value gate = sigmoid((p.x * p.x * gelu_cubic + gelu_linear) * p.x);
      return p.g * (gate * (1 - gate) * p.x * (p.x * p.x * (3 * gelu_cubic) + gelu_linear) + gate);
    });
constinit const Unary mish = elementwise(
    "mish", Takes::floats, [](Scalars s) { return s.x * std::tanh(soft_ramp(s.x)); },
    [](Point p) {
      const Value gate = tanh(softplus(p.x, 1));
      return p.g * (gate + p.x * sigmoid(p.x) * (1 - gate * gate));
    });
constinit const Unary hardswish = fused_in_bf16<Unary>(
    "hardswish", Takes::floats, [](Scalars s) { return s.x * std::clamp(s.x + 3, 0.0, 6.0) / 6; },
    [](Point p) {
      return if_positive(p.x + 3, where(greater(3, p.x), p.g * (p.x / 3 + 0.5), p.g));
    });

constinit const Elementwise Clamp::def = fused_in_bf16<Elementwise>(
    "clamp", Takes::floats,
    [](Scalars s) { return std::clamp(s.x, s.op.as<Clamp>().low, s.op.as<Clamp>().high); },
    [](Point p) { return where(equal(p.x, p.out), p.g, 0); });
constinit const Elementwise LeakyRelu::def = fused_in_bf16<Elementwise>(
    "leaky_relu", Takes::floats,
    [](Scalars s) { return s.x > 0 ? s.x : s.x * s.op.as<LeakyRelu>().slope; },
    [](Point p) { return where(greater(p.x, 0), p.g, p.g * p.op.as<LeakyRelu>().slope); });
constinit const Elementwise Elu::def = elementwise<Elementwise>(
    "elu", Takes::floats,
    [](Scalars s) { return s.x < 0 ? std::expm1(s.x) * s.op.as<Elu>().alpha : s.x; },
    [](Point p) { return where(greater(p.x, 0), p.g, p.g * (p.out + p.op.as<Elu>().alpha)); });
constinit const Elementwise Softplus::def = elementwise<Elementwise>(
    "softplus", Takes::floats,
    [](Scalars s) {
      const double sharpness = s.op.as<Softplus>().beta;
      return s.x * sharpness > 20 ? s.x : soft_ramp(s.x * sharpness) / sharpness;
    },
    [](Point p) { return p.g * sigmoid(p.x * p.op.as<Softplus>().beta); });
constinit const Elementwise Hardsigmoid::def = elementwise<Elementwise>(
    "hardsigmoid", Takes::floats,
    [](Scalars s) {
      const auto& line = s.op.as<Hardsigmoid>();
      return std::clamp(s.x * line.slope + line.offset, 0.0, 1.0);
    },
    [](Point p) { return if_positive(p.out * (1 - p.out), p.g * p.op.as<Hardsigmoid>().slope); });

constinit const Binary if_positive = elementwise<Binary>(
    "if_positive", Takes::floats, [](Scalars s) { return s.x <= 0 ? 0 : s.y; },
    [](Point p) { return Gradients{{}, if_positive(p.x, p.g)}; });
constinit const Binary gelu_gradient = elementwise<Binary>(
    "gelu_gradient", Takes::floats,
    [](Scalars s) {
      return s.y * (normal_share(s.x) + s.x * std::exp(-s.x * s.x / 2) * bell_height);
    },
    [](Point p) {
      return Gradients{p.g * p.y * exp(p.x * p.x * -0.5) * (2 - p.x * p.x) * bell_height,
                       gelu_gradient(p.x, p.g)};
    });

Value clamp(const Value& x, Term low, Term high) {
  check_numeric(x);
  if (core::is_floating(x.dtype()) && !low.tensor && !high.tensor && low.real <= high.real)
    return apply_unary(Clamp{low.real, high.real}, x);
  return minimum(maximum(x, low), high);
}

Value leaky_relu(const Value& x, double slope) { return apply_unary(LeakyRelu{slope}, x); }
Value elu(const Value& x, double alpha) { return apply_unary(Elu{alpha}, x); }

Value softplus(const Value& x, double beta) {
  check_floating(x);
  check(beta > 0, Errc::invalid_arguments, "beta {} is not positive", beta);
  return apply_unary(Softplus{beta}, x);
}

Value hardsigmoid(const Value& x, double slope, double offset) {
  return apply_unary(Hardsigmoid{slope, offset}, x);
}

Value prelu(const Value& x, const Value& slope) {
  check_floating(x);
  const bool one = slope.shape() == Dims{1};
  check_parameter(&slope, x, one || x.rank() < 2 ? 1 : x.shape()[1], "slope");
  return where(less_equal(x, 0), x * (one ? reshape(slope, {}) : per_channel(slope, x.rank())), x);
}
}  // namespace onednnl::ops
