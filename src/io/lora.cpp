// Which weights LoRA adapts, and the folders in which PEFT keeps adapters.
module;
#include <filesystem>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/standard.hpp"
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
constexpr std::string_view adapter_weights = "adapter_model.safetensors",
                           adapter_config = "adapter_config.json";

/// The name of a slot's layer, if the slot is a matrix that can be adapted.
std::string_view layer_of(const Slot& slot) {
  constexpr std::string_view ending = ".weight";
  const bool fits = slot.key.ends_with(ending) && !slot.skipped && !slot.type.table &&
                    slot.type.extents.rank() == 2 && core::is_floating(slot.type.dtype);
  return fits ? std::string_view{slot.key}.substr(0, slot.key.size() - ending.size()) : "";
}

bool ends_in(std::string_view layer, std::string_view name) {
  return layer == name || (layer.ends_with(name) && layer[layer.size() - name.size() - 1] == '.');
}

void check_adaptable(std::span<const Slot> slots, std::size_t i) {
  for (std::size_t other = 0; other < slots.size(); ++other)
    check(other == i || slots[other].source != slots[i].source, Errc::invalid_arguments,
          "{} is tied to {}, and so cannot be adapted by itself", slots[i].key, slots[other].key);
  if (!slots[i].value->ok()) core::raise(slots[i].value->error());
}

/// The scale of the update for rank 1, and whether it falls with the root of the rank.
std::pair<double, bool> read_adapter_config(const Source& source) {
  const auto config = nlohmann::json::parse(source.read(0, max_json_bytes), nullptr, false);
  if (!config.is_object()) source.refuse("is not a JSON object");
  // The weights say which layers are adapted, and the rest is for training or for PEFT's records.
  constexpr std::string_view known[] = {"auto_mapping",
                                        "base_model_name_or_path",
                                        "exclude_modules",
                                        "fan_in_fan_out",
                                        "inference_mode",
                                        "layers_pattern",
                                        "layers_to_transform",
                                        "lora_dropout",
                                        "megatron_core",
                                        "peft_version",
                                        "qalora_group_size",
                                        "r",
                                        "revision",
                                        "target_modules",
                                        "task_type"};
  for (const auto& [key, value] : config.items()) {
    const bool is_fine =
        key == "peft_type"    ? value == "LORA"
        : key == "lora_alpha" ? value.is_number()
        : key == "use_rslora" ? value.is_boolean()
        : key == "bias"       ? value == "none"
        // Its other ways to start change the weights that are adapted.
        : key == "init_lora_weights"
            ? value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal"
            : value.empty() || value == false ||
                  std::find(std::begin(known), std::end(known), key) != std::end(known);
    if (!is_fine)
      source.refuse("has the setting {}, which is not supported",
                    quote(key + ": " + (value.is_primitive() ? value.dump() : "...")));
  }
  return {config.value("lora_alpha", 8.0), config.value("use_rslora", false)};
}
}  // namespace

std::vector<Slot> layers_to_adapt(core::Walk model, std::span<const std::string> targets) {
  check(!targets.empty(), Errc::invalid_arguments, "there are no targets");
  const std::vector<Slot> slots = slots_of(model);
  std::vector<Slot> chosen;
  std::vector<std::string> unmet{targets.begin(), targets.end()};
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const std::string_view layer = layer_of(slots[i]);
    const auto names_it = [&](const std::string& target) {
      return !layer.empty() && ends_in(layer, target);
    };
    if (std::none_of(targets.begin(), targets.end(), names_it)) continue;
    std::erase_if(unmet, names_it);
    check_adaptable(slots, i);
    chosen.emplace_back(slots[i]).key = layer;
  }
  check(unmet.empty(), Errc::key_mismatch, "the model has no linear layer named {}",
        list_some(unmet));
  return chosen;
}

void adapt(core::Walk model, std::span<const Adapter> adapters, double scale) {
  const std::vector<Slot> slots = slots_of(model);
  for (const auto& [key, down, up] : adapters) {
    // An adapter that was trained on a bare encoder lacks the prefix of the model's keys.
    const auto found = std::find_if(slots.begin(), slots.end(), [&](const Slot& slot) {
      const std::string_view layer = layer_of(slot);
      return !layer.empty() && (layer == key || layer.substr(layer.find('.') + 1) == key);
    });
    check(found != slots.end(), Errc::key_mismatch, "the model has no linear layer {}", quote(key));
    check_adaptable(slots, found - slots.begin());
    for (const Value* part : {&down, &up})
      if (!part->ok()) core::raise(part->error());
    *found->value = ops::with_low_rank(*found->value, down, up, scale);
  }
}

void write_adapters(const Path& folder, std::span<const Adapter> adapters, double scale) {
  check(!adapters.empty(), Errc::invalid_arguments, "there are no adapters");
  NamedValues tensors;
  nlohmann::json layers = nlohmann::json::array();
  const Extent rank = runtime::readable(adapters[0].down).shape()[0];
  for (const auto& [key, down, up] : adapters) {
    json_string(key);  // It refuses a key that is not UTF-8.
    const std::string start = std::string{adapter_prefix} + key;
    check((tensors[start + ".lora_A.weight"] = runtime::readable(down)).shape()[0] == rank,
          Errc::invalid_shape, "the adapter of {} has another rank than {}", quote(key), rank);
    tensors[start + ".lora_B.weight"] = runtime::readable(up);
    layers.push_back(key);
  }
  const nlohmann::json config{{"peft_type", "LORA"},
                              {"r", rank},
                              {"lora_alpha", scale * static_cast<double>(rank)},
                              {"target_modules", layers},
                              {"inference_mode", true}};
  check_path(folder);
  std::error_code error;
  create_directories(folder, error);
  check(!error, Errc::io_error, "cannot make the folder {}: {}", folder.native(), error.message());
  write_checkpoint(folder / adapter_weights, tensors, {{"format", "pt"}});
  replace_file(folder / adapter_config, config.dump(2) + "\n", {});
}

std::vector<Adapter> read_adapters(const Path& folder, double& scale) {
  const auto [alpha, is_stabilised] = read_adapter_config(open_file(folder / adapter_config));
  const Path path = folder / adapter_weights;
  const StoredTensors tensors = read_checkpoint(path).tensors;
  const auto matrix = [&](const std::string& key) {
    const auto found = tensors.find(key);
    check(found != tensors.end(), Errc::invalid_file, "{} lacks {}", path.native(), quote(key));
    check(obstacle(found->second, DType::f32, true).empty() && found->second.value.rank() == 2 &&
              found->second.value.size() > 0,
          Errc::invalid_file, "{} in {} is no matrix of floats", quote(key), path.native());
    return core::decoded(decode(found->second, DType::f32));
  };
  std::vector<Adapter> adapters;
  for (const auto& [key, stored] : tensors) {
    constexpr std::string_view down = ".lora_A.weight", up = ".lora_B.weight";
    check(key.starts_with(adapter_prefix) && key.size() > adapter_prefix.size() + up.size() &&
              (key.ends_with(down) || key.ends_with(up)),
          Errc::invalid_file, "{} has {}, which is no part of an adapter of a linear layer",
          path.native(), quote(key));
    const std::string start = key.substr(0, key.size() - up.size()),
                      layer = start.substr(adapter_prefix.size());
    if (!adapters.empty() && adapters.back().key == layer) continue;
    adapters.push_back({layer, matrix(start + std::string{down}), matrix(start + std::string{up})});
    check(adapters.back().down.shape()[0] == adapters[0].down.shape()[0], Errc::invalid_file,
          "the adapters in {} differ in their ranks", path.native());
  }
  check(!adapters.empty(), Errc::invalid_file, "{} has no adapters", path.native());
  const auto rank = static_cast<double>(adapters[0].down.shape()[0]);
  scale = alpha / (is_stabilised ? std::sqrt(rank) : rank);
  return adapters;
}
}  // namespace onednnl::io
