// What a path holds: a model's folder, or a GGUF file.
module;
#include <fstream>
#include <nlohmann/json.hpp>

#include "text/standard.hpp"
module onednnl.text.core;
import onednnl.io;

namespace onednnl::text::inner {
namespace {
/// Longer lists are those of a tokenizer.
constexpr Extent most_listed = 1024;

Config config_of(const io::Checkpoint& file, const std::string& name) {
  nlohmann::json root = nlohmann::json::object();
  for (const auto& [given, value] : file.gguf) {
    const std::string key = repaired_utf8(given);
    const std::size_t dot = std::min(key.find('.'), key.size());
    if (value.count <= most_listed)
      root[key.substr(0, dot)][key.substr(std::min(dot + 1, key.size()))] =
          nlohmann::json::parse(value.json());
  }
  return Config::of_text(name, root.dump());
}

bool starts_as_gguf(const std::filesystem::path& file) {
  std::string magic = "GGUF";  // The reader names what is wrong with a shorter file.
  std::ifstream{file, std::ios::binary}.read(magic.data(), 4);
  return magic == "GGUF";
}

bool has_gguf_file(const std::filesystem::path& folder) {
  std::error_code error;
  return std::any_of(std::filesystem::directory_iterator{folder, error}, {},
                     [](const auto& entry) { return entry.path().extension() == ".gguf"; });
}
}  // namespace

Origin Origin::open(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path) &&
      (exists(symlink_status(path / "config.json")) || !has_gguf_file(path)))
    return {path, false, Config::if_present(path / "config.json")};
  const auto refuse = [&] {
    throw ConfigError{
        path.string() +
        " is no GGUF file: for other weights, give the folder that has their config.json"};
  };
  if (is_regular_file(path) && path.extension() != ".gguf" && !starts_as_gguf(path)) refuse();
  const auto file = std::make_shared<const io::Checkpoint>(io::read_checkpoint(path));
  if (file->gguf.empty()) refuse();
  return {path, true, config_of(*file, path.string()), file};
}

std::string Origin::architecture() const {
  if (!config.has()) config.refuse("cannot open the file");
  // One line says it, where `load` would list each tensor.
  if (file)
    for (const auto& [key, stored] : static_cast<const io::Checkpoint*>(file.get())->tensors)
      if (!stored.value.ok())
        core::fail(Errc::invalid_data_type, "{}: {} {}", path.string(), repaired_utf8(key),
                   stored.value.error().message);
  return config.text(is_gguf ? "general/architecture" : "model_type");
}

bool Origin::has_codes() const {
  const auto is_coded = [](const auto& entry) {
    return entry.second.value.ok() && entry.second.value.encoding();
  };
  return file &&
         std::ranges::any_of(static_cast<const io::Checkpoint*>(file.get())->tensors, is_coded);
}

std::vector<std::string> Origin::keys() const {
  const auto own = file ? std::static_pointer_cast<const io::Checkpoint>(file)
                        : std::make_shared<io::Checkpoint>(io::read_checkpoint(path));
  std::vector<std::string> all;
  for (const auto& [key, stored] : own->tensors) all.push_back(key);
  return all;
}

void Origin::settle_common() const {
  // The tokenizer and the options of generation deal with their own parts.
  if (is_gguf) return config.ignore("general tokenizer quantize split mradermacher");
  config.expect(
      R"({"quantization_config": null, "auto_map": null, "pruned_heads": {}, "add_cross_attention": false})");
  if (config.text("model_type", "") != "whisper") config.expect(R"({"is_encoder_decoder": false})");
  if (std::filesystem::exists(path / "adapter_config.json"))
    config.refuse(
        "adapter_config.json lies beside it, and adapters are not supported there: move it to a "
        "folder of its own, and use `merge_lora`");
  // Where the files came from, and how Python stores and returns things.
  config.ignore(
      "_* *_version architectures model_type name_or_path tokenizer_class unsloth_* "
      "transformers.js_config dtype torch_dtype use_bfloat16 torchscript xla_device use_cache "
      "attn_implementation chunk_size_feed_forward return_dict return_dict_in_generate "
      "output_attentions output_hidden_states output_past output_scores");
  // Training.
  config.ignore(
      "*dropout* *_pdrop layerdrop initializer_range gradient_checkpointing finetuning_task "
      "tf_legacy_loss tie_encoder_decoder tie_word_embeddings");
  // Old files hold the defaults of every task. The reader for a task reads those that are its own.
  config.ignore(
      "id2label label2id num_labels problem_type task_specific_params prefix *_token_id "
      "eos_token_ids do_sample temperature top_k top_p typical_p *_penalty *no_repeat_ngram_size "
      "min_length max_length num_beams num_beam_groups early_stopping num_return_sequences "
      "bad_words_ids *suppress_tokens remove_invalid_values");
}
}  // namespace onednnl::text::inner
