// The activation function that a configuration names.
#pragma once
#include "models/common.hpp"

namespace models {
enum class Activation {
  identity,
  gelu,
  gelu_tanh,
  quick_gelu,
  relu,
  squared_relu,
  leaky_relu,
  silu,
  mish,
  hardswish,
  sigmoid,
  tanh
};

/// By transformers' names.
inline Activation read_activation(const Config& config, std::string_view key,
                                  const std::string& otherwise) {
  using A = Activation;
  return config.choice<A>(key,
                          {{"gelu", A::gelu},
                           {"gelu_python", A::gelu},
                           {"gelu_new", A::gelu_tanh},
                           {"gelu_fast", A::gelu_tanh},
                           {"gelu_accurate", A::gelu_tanh},
                           {"gelu_pytorch_tanh", A::gelu_tanh},
                           {"quick_gelu", A::quick_gelu},
                           {"relu", A::relu},
                           {"relu2", A::squared_relu},
                           {"leaky_relu", A::leaky_relu},
                           {"silu", A::silu},
                           {"swish", A::silu},
                           {"mish", A::mish},
                           {"hardswish", A::hardswish},
                           {"sigmoid", A::sigmoid},
                           {"tanh", A::tanh},
                           {"linear", A::identity}},
                          otherwise);
}

template <int Rank>
Tensor<f32, Rank> activate(Activation kind, const Tensor<f32, Rank>& x) {
  switch (kind) {
    case Activation::identity:
      break;
    case Activation::gelu:
      return gelu(x);
    case Activation::gelu_tanh:
      return gelu_tanh(x);
    case Activation::quick_gelu:
      return x * sigmoid(1.702 * x);
    case Activation::relu:
      return relu(x);
    case Activation::squared_relu:
      return square(relu(x));
    case Activation::leaky_relu:
      return leaky_relu(x);
    case Activation::silu:
      return silu(x);
    case Activation::mish:
      return mish(x);
    case Activation::hardswish:
      return hardswish(x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::tanh:
      return tanh(x);
  }
  return x;
}
}  // namespace models
