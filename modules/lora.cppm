// Adapters of low rank for a model's linear layers.
module;
#include <cmath>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>
export module onednnl:lora;
import onednnl.core;
import onednnl.io;
import onednnl.ops;
import onednnl.runtime;
import :call;
import :error;
import :layers;
import :model;
import :tensor;

export namespace onednnl {
/// As in PEFT's `LoraConfig`.
struct LoraOptions {
  Extent rank = 8;
  double alpha = 8;  ///< The update is scaled by `alpha / rank`.
  /// The layers whose keys end in one of these names are adapted.
  std::vector<std::string> targets = {"q_proj", "v_proj"};
};

/// For some layers of a model, an update `lora_B lora_A * scale` of the weight. It is a model of
/// its own, which can be trained while the other stays constant.
struct Lora {
  struct Layer {
    std::string key = {};   ///< Of the layer that is adapted.
    Tensor<f32, 2> a = {};  ///< [rank, inputs]
    Tensor<f32, 2> b = {};  ///< [outputs, rank]

    void describe(Fields& fields) const {
      fields.skip(key);
      fields.rename(a, "lora_A.weight");
      fields.rename(b, "lora_B.weight");
    }
  };

  std::vector<Layer> layers = {};
  double scale = 1;

  /// As PEFT initialises it, so that it changes nothing yet.
  template <model_field Model>
  static Result<Lora> init(const Model& model, Rng& rng, const LoraOptions& options = {},
                           Where where = Where::current());
  /// Reads a folder as PEFT writes it. Settings that are not supported are refused.
  static Result<Lora> read(const std::filesystem::path& folder, Where where = Where::current());
  /// Writes `adapter_model.safetensors` and `adapter_config.json` there, for `read` or for PEFT.
  Result<void> write(const std::filesystem::path& folder, Where where = Where::current()) const;

  void describe(Fields& fields) const {
    fields.rename(layers, "");
    for (const Layer& layer : layers)
      fields.rename(layer, std::string{io::adapter_prefix} + layer.key);
  }
};
}  // namespace onednnl

namespace onednnl::detail {
std::vector<io::Adapter> adapters_of(const Lora& lora) {
  std::vector<io::Adapter> adapters;
  for (const Lora::Layer& layer : lora.layers)
    adapters.push_back({layer.key, Access::value(layer.a), Access::value(layer.b)});
  return adapters;
}

Lora initial_lora(core::Walk model, Rng& rng, const LoraOptions& options, const Where& where) {
  core::check(options.rank > 0 && std::isfinite(options.alpha), Errc::invalid_arguments,
              "the rank {} is not positive, or the alpha {} is not finite", options.rank,
              options.alpha);
  const core::DeviceScope device{runtime::device_for(model)};
  Lora lora{.scale = options.alpha / static_cast<double>(options.rank)};
  for (const io::Slot& slot : io::layers_to_adapt(model, options.targets)) {
    const Extent outputs = slot.value->shape()[0], inputs = slot.value->shape()[1];
    const auto a =
        initial<Tensor<f32, 2>>(rng, {options.rank, inputs}, static_cast<double>(inputs), where);
    lora.layers.push_back(
        {slot.key, unwrapped(a.checked()), Tensor<f32, 2>::zeros({outputs, options.rank}, where)});
  }
  return lora;
}

/// On a failure, every tensor of the model carries the error.
void adapt(core::Walk model, const Lora& lora, const Where& where) {
  const core::Status failure =
      core::attempt({"with_lora", where}, [&] { io::adapt(model, adapters_of(lora), lora.scale); });
  if (failure) runtime::fail_tensors(model, *failure);
}
}  // namespace onednnl::detail

namespace onednnl {
template <model_field Model>
Result<Lora> Lora::init(const Model& model, Rng& rng, const LoraOptions& options, Where where) {
  return detail::attempt("init", where, [&] {
    return detail::initial_lora(detail::walker_over<true>(model), rng, options, where);
  });
}

Result<Lora> Lora::read(const std::filesystem::path& folder, Where where) {
  return detail::attempt("read", where, [&] {
    using Matrix = Tensor<f32, 2>;
    Lora lora;
    for (const auto& [key, down, up] : io::read_adapters(folder, lora.scale))
      lora.layers.push_back(
          {key, detail::Access::make<Matrix>(down), detail::Access::make<Matrix>(up)});
    return lora;
  });
}

Result<void> Lora::write(const std::filesystem::path& folder, Where where) const {
  return detail::attempt("write", where,
                         [&] { io::write_adapters(folder, detail::adapters_of(*this), scale); });
}
}  // namespace onednnl

export namespace onednnl {
/// The model with the adapters applied, for use in a function that is compiled or differentiated.
/// There each `linear` adds its adapter's product to its own, and the weights stay as they are
/// stored. A failure is carried by every tensor of the result.
template <model_field Model>
Model with_lora(Model model, const Lora& lora, Where where = Where::current()) {
  detail::adapt(detail::walker_over<true>(model), lora, where);
  return model;
}

/// The model with the adapters added into its weights. Those become plain, if they were encoded.
template <model_field Model>
Result<Model> merge_lora(Model model, const Lora& lora, Where where = Where::current()) {
  return detail::attempt("merge_lora", where, [&] {
    io::adapt(detail::walker_over<true>(model), detail::adapters_of(lora), lora.scale);
    return model;
  });
}
}  // namespace onednnl
