#include <cstddef>
#include <format>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "pipeline.hpp"
#include "tokenizer.hpp"

namespace text {
namespace {

using nlohmann::json;

/// The member `key`, or null: files of different ages leave a setting out or write null for it.
const json& member(const json& object, const char* key) {
  static const json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

template <class T>
T setting(const json& object, const char* key, const T& fallback) {
  const json& value = member(object, key);
  try {
    return value.is_null() ? fallback : value.get<T>();
  } catch (const json::type_error&) {
    throw std::runtime_error(
        std::format("{} is {}; expected a {}", key, value.dump(), json(fallback).type_name()));
  }
}

[[noreturn]] void refuse(std::string_view part, std::string_view name, std::string_view supported) {
  throw std::runtime_error(
      std::format("the {} {} is not supported, only {}", part, name, supported));
}

/// Calls `visit(type, step)` for `step` or, if it is a Sequence, for each step in its `list`.
void for_each_step(const json& step, const char* list, const auto& visit) {
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const json& inner : step.at(list)) for_each_step(inner, list, visit);
  } else {
    visit(type, step);
  }
}

/// Older files do not name the model, so its members have to tell.
std::string model_type(const json& model) {
  if (model.contains("type")) return model["type"];
  if (model.contains("merges")) return "BPE";
  if (model.contains("max_input_chars_per_word")) return "WordPiece";
  return model.at("vocab").is_array() ? "Unigram" : "WordLevel";
}

WordPiece read_word_piece(const json& model, const Vocabulary& vocabulary) {
  return {vocabulary.require(setting<std::string>(model, "unk_token", "[UNK]"), "unk_token"),
          setting<std::string>(model, "continuing_subword_prefix", "##"),
          setting<std::size_t>(model, "max_input_chars_per_word", 100)};
}

Bpe read_bpe(const json& model, const Vocabulary& vocabulary) {
  const auto forbid = [&model](const char* key, const auto& neutral) {
    if (setting(model, key, neutral) != neutral) refuse("BPE option", key, "plain byte-level BPE");
  };
  forbid("byte_fallback", false);
  forbid("dropout", 0.0);
  forbid("continuing_subword_prefix", std::string());
  forbid("end_of_word_suffix", std::string());

  Bpe bpe;
  if (const auto name = setting<std::string>(model, "unk_token", ""); !name.empty()) {
    bpe.unknown = vocabulary.require(name, "unk_token");
  }
  bpe.fuse_unknown = setting(model, "fuse_unk", false);
  bpe.ignore_merges = setting(model, "ignore_merges", false);
  for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
    if (merge.is_array() && merge.size() == 2) {
      bpe.add_merge(merge[0].get<std::string_view>(), merge[1].get<std::string_view>(), vocabulary);
      continue;
    }
    const auto line = merge.is_string() ? merge.get<std::string_view>() : std::string_view();
    if (line.starts_with("#version")) continue;
    const std::size_t space = line.find(' ');
    if (space == std::string_view::npos) {
      throw std::runtime_error(std::format("the merge {} is not two tokens", merge.dump()));
    }
    bpe.add_merge(line.substr(0, space), line.substr(space + 1), vocabulary);
  }
  return bpe;
}

std::int64_t read_id(const json& id) {
  if (id.is_number_integer()) return id;
  throw std::runtime_error(std::format("the id {} is not a whole number", id.dump()));
}

void read_model(const json& model, Pipeline& pipeline) {
  const std::string type = model_type(model);
  if (type != "WordPiece" && type != "BPE") refuse("model", type, "WordPiece and byte-level BPE");
  for (const auto& [token, id] : model.at("vocab").get_ref<const json::object_t&>()) {
    pipeline.vocabulary.add(token, read_id(id));
  }
  if (type == "BPE") {
    pipeline.model = read_bpe(model, pipeline.vocabulary);
  } else {
    pipeline.model = read_word_piece(model, pipeline.vocabulary);
  }
}

Normalizer read_normalizer(const std::string& type, const json& step) {
  if (type == "NFC") return nfc;
  if (type != "BertNormalizer") refuse("normalizer", type, "BertNormalizer and NFC");
  const bool lowercase = setting(step, "lowercase", true);
  return BertNormalizer{setting(step, "clean_text", true),
                        setting(step, "handle_chinese_chars", true),
                        setting(step, "strip_accents", lowercase), lowercase};
}

Delimiters read_delimiters(const std::string& behavior) {
  if (behavior == "Removed") return Delimiters::removed;
  if (behavior == "Isolated") return Delimiters::isolated;
  if (behavior == "MergedWithPrevious") return Delimiters::merged_with_previous;
  if (behavior == "MergedWithNext") return Delimiters::merged_with_next;
  if (behavior == "Contiguous") return Delimiters::contiguous;
  throw std::runtime_error(std::format("the Split behavior {} is unknown", behavior));
}

PreTokenizer read_pre_tokenizer(const std::string& type, const json& step) {
  if (type == "BertPreTokenizer") return bert_words();
  if (type == "Digits") return digits(setting(step, "individual_digits", false));
  if (type == "ByteLevel") {
    return byte_level(setting(step, "add_prefix_space", true), setting(step, "use_regex", true));
  }
  if (type != "Split")
    refuse("pre-tokenizer", type, "BertPreTokenizer, ByteLevel, Digits and Split");
  const json& pattern = step.at("pattern");
  const bool literal = pattern.contains("String");
  return split(Regex(pattern.at(literal ? "String" : "Regex").get<std::string_view>(), literal),
               read_delimiters(step.at("behavior")), setting(step, "invert", false));
}

void read_pre_tokenizers(const json& steps, Pipeline& pipeline) {
  bool bytes = false;
  for_each_step(steps, "pretokenizers", [&](const std::string& type, const json& step) {
    pipeline.pre_tokenizers.push_back(read_pre_tokenizer(type, step));
    bytes = bytes || type == "ByteLevel";
  });
  if (bytes != std::holds_alternative<Bpe>(pipeline.model)) {
    refuse("model", bytes ? "WordPiece with ByteLevel" : "BPE without ByteLevel",
           "WordPiece and byte-level BPE");
  }
}

/// The ids that a TemplateProcessing step puts before and after a single text.
std::pair<Ids, Ids> read_template(const json& step) {
  std::pair<Ids, Ids> frame;
  int texts = 0;
  for (const json& item : step.at("single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const json& id : step.at("special_tokens").at(name).at("ids")) {
      (texts == 0 ? frame.first : frame.second).push_back(read_id(id));
    }
  }
  if (texts != 1) throw std::runtime_error("the single template must hold the text exactly once");
  return frame;
}

std::pair<Ids, Ids> read_frame(const std::string& type, const json& step) {
  // As a post-processor, ByteLevel changes offsets alone.
  if (type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return read_template(step);
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    refuse("post-processor", type,
           "TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
  }
  return {Ids{read_id(step.at("cls").at(1))}, Ids{read_id(step.at("sep").at(1))}};
}

void read_added_token(const json& entry, Pipeline& pipeline) {
  AddedToken token{entry.at("content"), read_id(entry.at("id")),
                   setting(entry, "single_word", false), setting(entry, "lstrip", false),
                   setting(entry, "rstrip", false)};
  // Hugging Face lets the model's id win where the two disagree.
  token.id = pipeline.vocabulary.find(token.content).value_or(token.id);
  pipeline.added.add(token.content, token.id);
  const bool special = setting(entry, "special", false);
  if (special) pipeline.special.insert(token.id);
  if (setting(entry, "normalized", !special)) {
    token.content = pipeline.normalize(token.content);
    pipeline.normalized_tokens.add(std::move(token));
  } else {
    pipeline.raw_tokens.add(std::move(token));
  }
}

void read_pipeline(const json& root, Pipeline& pipeline) {
  if (!member(root, "model").is_object()) {
    throw std::runtime_error("not a tokenizer.json file: it has no model");
  }
  read_model(root["model"], pipeline);
  for_each_step(member(root, "normalizer"), "normalizers",
                [&](const std::string& type, const json& step) {
                  pipeline.normalizers.push_back(read_normalizer(type, step));
                });
  read_pre_tokenizers(member(root, "pre_tokenizer"), pipeline);
  for_each_step(member(root, "post_processor"), "processors",
                [&](const std::string& type, const json& step) {
                  const auto [before, after] = read_frame(type, step);
                  pipeline.prefix.insert(pipeline.prefix.begin(), before.begin(), before.end());
                  pipeline.suffix.insert(pipeline.suffix.end(), after.begin(), after.end());
                });
  for (const json& entry : member(root, "added_tokens")) read_added_token(entry, pipeline);
}

}  // namespace

Tokenizer Tokenizer::read(const std::filesystem::path& tokenizer_json) {
  auto pipeline = std::make_shared<Pipeline>();
  pipeline->file = tokenizer_json.string();
  const auto failure = [&pipeline](std::string_view cause, std::string_view detail = {}) {
    return std::runtime_error(std::format("{}: {}{}", pipeline->file, cause, detail));
  };
  if (std::filesystem::is_directory(tokenizer_json))
    throw failure("is a directory, not a tokenizer.json file");
  std::ifstream stream(tokenizer_json, std::ios::binary);
  if (!stream) throw failure("cannot open the file");
  try {
    read_pipeline(json::parse(stream), *pipeline);
  } catch (const json::parse_error& error) {
    throw failure("not valid JSON: ", error.what());
  } catch (const json::exception& error) {
    throw failure("not a well-formed tokenizer: ", error.what());
  } catch (const std::runtime_error& error) {
    throw failure(error.what());
  }
  return Tokenizer(std::move(pipeline));
}

}  // namespace text
