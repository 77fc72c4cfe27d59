// What reading any published model involves.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
/// One matrix of a checkpoint.
struct StoredMatrix {
  std::string key;
  Tensor<f32, 2> value = {};

  void describe(Fields& fields) const { fields.rename(value, key); }
  Tensor<f32, 2> read(const std::filesystem::path& path) {
    inner::must(load(*this, path, {.convert = true, .ignore = {"*"}}));
    return value;
  }
};
}  // namespace

Activation inner::read_activation(const Config& config, std::string_view key,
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

bool inner::is_tied(const Origin& origin, bool configured, const std::string& embedding) {
  const std::vector<std::string> keys = origin.keys();
  const auto has = [&](const char* key) { return std::ranges::count(keys, key) > 0; };
  if (origin.is_gguf) return !has("output.weight");
  const auto table =
      std::ranges::find_if(keys, [&](const std::string& key) { return key.ends_with(embedding); });
  if (!configured || !has("lm_head.weight") || table == keys.end()) return configured;
  const auto head = StoredMatrix{"lm_head.weight"}.read(origin.path),
             other = StoredMatrix{*table}.read(origin.path);
  if (head.shape() != other.shape()) return false;
  // A few rows at a time, for they are widened to be compared.
  constexpr Extent step = 1024;
  for (Extent row = 0; row < head.shape()[0]; row += step)
    if (!must(all(slice<0>(head, row, row + step) == slice<0>(other, row, row + step)).item()))
      return false;
  return true;
}

inner::Config inner::gguf_settings(const Origin& origin) {
  const Config config = origin.config.at(origin.architecture());
  config.expect(R"({"expert_count": 0, "expert_used_count": 0})");
  config.ignore("rope.scaling.finetuned tensor_data_layout");
  return config;
}

bool inner::is_quantized(const Origin& origin, const ModelOptions& options) {
  return options.precision == Precision::int8 || options.precision == Precision::int4 ||
         origin.has_codes();
}

CompileOptions inner::compile_options(const Origin& origin, const ModelOptions& options) {
  core::check(options.precision == Precision::f32 || !origin.has_codes(), Errc::invalid_arguments,
              "{} is quantized already: leave the precision as it is", origin.path.string());
  const AccumulationMode usual =
      is_quantized(origin, options) ? AccumulationMode::any : AccumulationMode::strict;
  return {.precision = options.precision,
          .attributes = {options.accumulation_mode.value_or(usual)}};
}

void inner::refuse_architecture(const Origin& origin, const char* supported) {
  core::fail(Errc::unimplemented, "{}: the architecture \"{}\" is not supported here, only {}",
             origin.config.file(), origin.architecture(), supported);
}
}  // namespace onednnl::models
