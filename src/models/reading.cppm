// What reading any published model involves. The examples' own models share it.
module;
#include <string>
#include <string_view>
export module onednnl.models:reading;
import onednnl.text;
import onednnl.text.core;
import :options;

export namespace onednnl::models::inner {
using text::inner::attempt;
using text::inner::Config;
using text::inner::must;
using text::inner::Origin;

/// By transformers' names.
Activation read_activation(const Config& config, std::string_view key,
                           const std::string& otherwise);
}  // namespace onednnl::models::inner

// Shared by the files of this module alone.
namespace onednnl::models::inner {
// reading.cpp
/// Whether a language model's head is its embedding. As in transformers, a file that holds two
/// different matrices overrules a configuration that ties them.
bool is_tied(const Origin& origin, bool configured, const std::string& embedding);
/// The settings of a GGUF file's architecture. Those that no reader needs are dealt with.
Config gguf_settings(const Origin& origin);
bool is_quantized(const Origin& origin, const ModelOptions& options);
CompileOptions compile_options(const Origin& origin, const ModelOptions& options);
[[noreturn]] void refuse_architecture(const Origin& origin, const char* supported);

// rotary.cpp
/// Rotary positions as a configuration sets them, with the ways to stretch a context.
struct Rotary {
  Tensor<f32, 1> frequencies;
  double gain = 1;  ///< Multiplies both the queries and the keys.

  /// `rope` is the part of `config` with the settings, and `base` the default for its `rope_theta`.
  static Rotary read(const Config& config, const Config& rope, double base, Extent depth);
  static Rotary read_gguf(const Origin& origin, const Config& config, double base, Extent depth);
};
}  // namespace onednnl::models::inner
