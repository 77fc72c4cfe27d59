// What the ready-made models share.
module;
#include <optional>
#include <source_location>
export module onednnl.models:options;
import onednnl.text;

namespace onednnl::models {
using Where = std::source_location;
}  // namespace onednnl::models

export namespace onednnl::models {
/// The activation functions that configurations name.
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

/// Applies one of them.
template <int Rank, Extent... E>
Tensor<f32, Rank, E...> activate(Activation kind, const Tensor<f32, Rank, E...>& x) {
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

/// The dtype in which a language model keeps its keys and values.
enum class CacheDtype { f32, bf16, f16, s8 };

/// How a ready-made model is run. It is quantized if it has a `precision` of int8 or int4, or comes
/// from a GGUF file with quantized weights.
struct ModelOptions {
  /// With `f32`, the weights are used as the file has them.
  Precision precision = Precision::f32;
  /// The default is `any` for a quantized model, whose products then round their inputs to 8 bits,
  /// as llama.cpp does. For others, and for Whisper, it is `strict`.
  std::optional<AccumulationMode> accumulation_mode = {};
  /// For a language model. The default is f16 if it is quantized, and else f32.
  std::optional<CacheDtype> cache = {};
  Extent max_batch = 16;  ///< As in `text::ServingOptions`.
};
}  // namespace onednnl::models
