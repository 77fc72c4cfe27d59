// The files beside a tokenizer.json.
module;
#include <charconv>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

/// Empty for none. Refuses classes that have steps of their own in Python, such as a Japanese word
/// splitter.
std::string family_of(const Config& config) {
  std::string name = config.text("tokenizer_class", "");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (name.empty() || name == "TokenizersBackend") return name.empty() ? "" : "PreTrained";
  for (const std::string family :
       {"Albert",  "Bart", "Bert",     "Camembert",   "CodeGen", "DistilBert", "Electra",
        "Gemma",   "GPT2", "GPTNeoX",  "Llama",       "MPNet",   "PreTrained", "Qwen2",
        "Roberta", "T5",   "Wav2Vec2", "Wav2Vec2CTC", "Whisper", "XLMRoberta"})
    if (name == family + "Tokenizer") return family;
  config.reject("tokenizer_class", "one that runs tokenizer.json with no steps of its own");
}

void read_special_tokens(const Config& config, Settings& settings) {
  const auto add = [&settings](const Config& entry) {
    settings.special_tokens.push_back(TokenEntry::read(entry, -1, true));
    settings.named_tokens[entry.name()] = settings.special_tokens.back().token.content;
  };
  for (const Config& member : config.members()) {
    const std::string& key = member.name();
    if (key.ends_with("_token") && (member.is_text() || member.has("content"))) add(member);
  }
  for (const char* list :
       {"additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"}) {
    for (const Config& entry : config.members(list)) add(entry);
  }
}

}  // namespace

TokenEntry TokenEntry::read(const Config& entry, std::int64_t id, bool special) {
  entry.ignore("__type");
  special = entry.flag("special", false) || special;
  return {{entry.text(entry.is_text() ? "" : "content"), id, entry.flag("single_word", false),
           entry.flag("lstrip", false), entry.flag("rstrip", false)},
          special,
          entry.flag("normalized", !special)};
}

Settings Settings::read(const std::filesystem::path& folder) {
  Settings settings;
  settings.folder = folder;
  const Config& config = settings.config = Config::if_present(folder / "tokenizer_config.json");
  settings.family = family_of(
      config.has("tokenizer_class") ? config : Config::if_present(folder / "config.json"));
  settings.generic = settings.family == "PreTrained";
  read_special_tokens(config, settings);
  for (const Config& entry : config.members("added_tokens_decoder")) {
    const std::string& key = entry.name();
    std::int64_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0) config.refuse("added_tokens_decoder has " + key + " for an id");
    settings.added_tokens.push_back(TokenEntry::read(entry, id, false));
  }
  // transformers reads the older files only if this key is absent.
  if (!config.has("added_tokens_decoder")) {
    const Config special = Config::if_present(folder / "special_tokens_map.json");
    read_special_tokens(special, settings);
    special.finish();
    for (const Config& entry : Config::if_present(folder / "added_tokens.json").members()) {
      settings.added_tokens.push_back(
          {{entry.name(), entry.integer(""), false, false, false}, false, true});
    }
  }

  config.expect(R"({"split_special_tokens": false, "do_basic_tokenize": true, "errors": "replace",
                    "fix_mistral_regex": false})");
  // Where the files came from.
  config.ignore(
      "name_or_path *_file is_local local_files_only backend from_slow use_fast "
      "vocab_size processor_class unsloth_*");
  // The form of a batch, and the arguments of the last call before the file was saved.
  config.ignore(
      "model_input_names padding padding_side pad_to_multiple_of pad_token_type_id "
      "max_length stride truncation truncation_strategy trim_offsets return_attention_mask");
  // For making tokenizer.json, which holds their effect, and for a template that the class once
  // had.
  config.ignore(
      "extra_ids keep_accents remove_space sp_model_kwargs use_default_system_prompt "
      "spaces_between_special_tokens");
  // These are read where they matter.
  config.ignore("legacy model_max_length max_len chat_template clean_up_tokenization_spaces");
  return settings;
}

bool Settings::amend(std::string_view key, bool in_tokenizer_json) const {
  if (generic) confirm(key, in_tokenizer_json);
  return config.flag(key, in_tokenizer_json);
}

void Settings::confirm(std::string_view key, bool in_tokenizer_json) const {
  if (config.flag(key, in_tokenizer_json) == in_tokenizer_json) return;
  config.reject(key, std::string(in_tokenizer_json ? "true" : "false") +
                         ", as in tokenizer.json: make the two files agree");
}
}  // namespace onednnl::text::inner
