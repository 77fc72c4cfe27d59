#include <algorithm>
#include <cstddef>
#include <format>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "pipeline.hpp"
#include "settings.hpp"
#include "tokenizer.hpp"

namespace text {
namespace {

using models::Config;
using nlohmann::json;

[[noreturn]] void refuse(std::string_view part, std::string_view name, std::string_view supported) {
  throw std::runtime_error(
      std::format("the {} {} is not supported, only {}", part, name, supported));
}

/// Calls `visit(type, step)` for `step` or, if it is a Sequence, for each step in its `list`.
void for_each_step(const Config& step, const char* list, const auto& visit) {
  if (!step.has()) return;
  const std::string type = step.text("type");
  if (type == "Sequence") {
    for (const Config& inner : step.members(list)) for_each_step(inner, list, visit);
    // A sequence does not hand these on to its steps.
    step.ignore("add_prefix_space use_regex");
  } else {
    visit(type, step);
  }
  // Offsets into the text are not given out.
  step.ignore("trim_offsets");
}

/// Older files do not name the model, so its members have to tell.
std::string model_type(const Config& model) {
  if (model.has("type")) return model.text("type");
  if (model.has("merges")) return "BPE";
  if (model.has("max_input_chars_per_word")) return "WordPiece";
  return model.json("vocab").is_array() ? "Unigram" : "WordLevel";
}

WordPiece read_word_piece(const Config& model, const Vocabulary& vocabulary) {
  return {vocabulary.require(model.text("unk_token", "[UNK]"), "unk_token"),
          model.text("continuing_subword_prefix", "##"),
          static_cast<std::size_t>(model.integer("max_input_chars_per_word", 100))};
}

Bpe read_bpe(const Config& model, const Vocabulary& vocabulary) {
  model.expect(R"({"byte_fallback": false, "dropout": 0,
                   "continuing_subword_prefix": "", "end_of_word_suffix": ""})");
  Bpe bpe;
  if (const std::string name = model.text("unk_token", ""); !name.empty()) {
    bpe.unknown = vocabulary.require(name, "unk_token");
  }
  bpe.fuse_unknown = model.flag("fuse_unk", false);
  bpe.ignore_merges = model.flag("ignore_merges", false);
  for (const json& merge : model.json("merges").get_ref<const json::array_t&>()) {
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

void read_model(const Config& model, Pipeline& pipeline) {
  const std::string type = model_type(model);
  if (type != "WordPiece" && type != "BPE") refuse("model", type, "WordPiece and byte-level BPE");
  for (const auto& [token, id] : model.json("vocab").get_ref<const json::object_t&>()) {
    pipeline.vocabulary.add(token, read_id(id));
  }
  if (type == "BPE") {
    pipeline.model = read_bpe(model, pipeline.vocabulary);
  } else {
    pipeline.model = read_word_piece(model, pipeline.vocabulary);
  }
}

Normalizer read_normalizer(const std::string& type, const Config& step, const Settings& settings) {
  if (type == "NFC") return nfc;
  if (type == "Lowercase") return lowercased;
  if (type != "BertNormalizer") refuse("normalizer", type, "BertNormalizer, Lowercase and NFC");
  const bool lowercase = settings.amend("do_lower_case", step.flag("lowercase", true));
  return BertNormalizer{
      step.flag("clean_text", true),
      settings.amend("tokenize_chinese_chars", step.flag("handle_chinese_chars", true)),
      settings.amend("strip_accents", step.flag("strip_accents", lowercase)), lowercase};
}

Delimiters read_delimiters(const std::string& behavior) {
  if (behavior == "Removed") return Delimiters::removed;
  if (behavior == "Isolated") return Delimiters::isolated;
  if (behavior == "MergedWithPrevious") return Delimiters::merged_with_previous;
  if (behavior == "MergedWithNext") return Delimiters::merged_with_next;
  if (behavior == "Contiguous") return Delimiters::contiguous;
  throw std::runtime_error(std::format("the Split behavior {} is unknown", behavior));
}

PreTokenizer read_pre_tokenizer(const std::string& type, const Config& step,
                                const Settings& settings, bool alone) {
  if (type == "BertPreTokenizer") return bert_words();
  if (type == "Digits") return digits(step.flag("individual_digits", false));
  if (type == "ByteLevel") {
    const bool space = step.flag("add_prefix_space", true);
    // Among other steps, it would put a space before each of their pieces.
    if (!alone) settings.confirm("add_prefix_space", space);
    return byte_level(settings.amend("add_prefix_space", space), step.flag("use_regex", true));
  }
  if (type != "Split")
    refuse("pre-tokenizer", type, "BertPreTokenizer, ByteLevel, Digits and Split");
  const bool literal = step.has("pattern/String");
  return split(Regex(step.text(literal ? "pattern/String" : "pattern/Regex"), literal),
               read_delimiters(step.text("behavior")), step.flag("invert", false));
}

void read_pre_tokenizers(const Config& steps, const Settings& settings, Pipeline& pipeline) {
  bool bytes = false;
  for_each_step(steps, "pretokenizers", [&](const std::string& type, const Config& step) {
    pipeline.pre_tokenizers.push_back(
        read_pre_tokenizer(type, step, settings, steps.text("type") == type));
    bytes = bytes || type == "ByteLevel";
  });
  if (bytes != std::holds_alternative<Bpe>(pipeline.model)) {
    refuse("model", bytes ? "WordPiece with ByteLevel" : "BPE without ByteLevel",
           "WordPiece and byte-level BPE");
  }
}

/// The ids that a TemplateProcessing step puts before and after a single text.
std::pair<Ids, Ids> read_processing_template(const Config& step) {
  std::pair<Ids, Ids> frame;
  int texts = 0;
  for (const Config& item : step.members("single")) {
    item.expect(R"({"Sequence/id": "A", "Sequence/type_id": 0, "SpecialToken/type_id": 0})");
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    for (const json& id : step.json("special_tokens").at(item.text("SpecialToken/id")).at("ids")) {
      (texts == 0 ? frame.first : frame.second).push_back(read_id(id));
    }
  }
  if (texts != 1) throw std::runtime_error("the single template must hold the text exactly once");
  step.ignore("pair special_tokens");
  return frame;
}

std::pair<Ids, Ids> read_frame(const std::string& type, const Config& step) {
  // In a post-processor, these change offsets alone.
  step.ignore("add_prefix_space use_regex");
  if (type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return read_processing_template(step);
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    refuse("post-processor", type,
           "TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
  }
  return {Ids{read_id(step.json("cls").at(1))}, Ids{read_id(step.json("sep").at(1))}};
}

/// Decoding follows from the kind of model, so the file must ask for no other.
void read_decoder(const std::string& type, const Config& step, const Settings& settings,
                  Pipeline& pipeline) {
  auto* word_piece = std::get_if<WordPiece>(&pipeline.model);
  const std::string own = word_piece != nullptr ? "WordPiece" : "ByteLevel";
  if (type != own) refuse("decoder", type, own + " for this model");
  if (word_piece == nullptr) return step.ignore("add_prefix_space use_regex");
  if (step.text("prefix", "##") != word_piece->prefix) step.reject("prefix", word_piece->prefix);
  word_piece->clean_up =
      step.flag("cleanup", true) || settings.config.flag("clean_up_tokenization_spaces", false);
}

void read_added_tokens(const Config& root, const Settings& settings, Pipeline& pipeline) {
  std::map<std::string, TokenEntry> entries;
  const auto enter = [&](TokenEntry entry) {
    const std::string content = entry.token.content;
    const std::int64_t next = std::max(pipeline.vocabulary.end_id(), pipeline.added.end_id());
    // Hugging Face lets the model's id win where the two disagree.
    entry.token.id = pipeline.vocabulary.find(content).value_or(
        pipeline.added.find(content).value_or(entry.token.id < 0 ? next : entry.token.id));
    pipeline.added.add(content, entry.token.id);
    entries.insert_or_assign(content, std::move(entry));
  };
  for (const Config& entry : root.members("added_tokens")) {
    enter(TokenEntry::read(entry, entry.integer("id"), false));
  }
  for (const TokenEntry& entry : settings.added_tokens) {
    if (settings.config.has("added_tokens_decoder") || !entries.contains(entry.token.content))
      enter(entry);
  }
  for (const TokenEntry& entry : settings.special_tokens) {
    if (!entries.contains(entry.token.content)) enter(entry);
    entries.at(entry.token.content).special = true;
  }
  for (auto& [content, entry] : entries) {
    if (entry.special) pipeline.special.insert(entry.token.id);
    if (entry.normalized) entry.token.content = pipeline.normalize(content);
    (entry.normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).add(entry.token);
  }
}

/// Versions of transformers differ on which file wins here, so the two must agree.
void confirm_frame(const Settings& settings, const Pipeline& pipeline) {
  settings.confirm("add_bos_token", !pipeline.prefix.empty());
  settings.confirm("add_eos_token", !pipeline.suffix.empty());
  const auto* model = std::get_if<WordPiece>(&pipeline.model);
  if (model == nullptr) return;
  const auto named = settings.named_tokens.find("unk_token");
  if (named != settings.named_tokens.end() &&
      pipeline.vocabulary.find(named->second) != model->unknown) {
    settings.config.refuse(
        std::format("unk_token is {}, and tokenizer.json has another", named->second));
  }
}

std::shared_ptr<Pipeline> read_pipeline(const std::filesystem::path& file, const Settings& settings,
                                        bool lowercase) {
  const Config root(file);
  auto pipeline = std::make_shared<Pipeline>();
  pipeline->file = file.string();
  try {
    if (!root.has("model")) root.refuse("not a tokenizer.json file: it has no model");
    read_model(root.at("model"), *pipeline);
    if (lowercase) pipeline->normalizers.emplace_back(lowercased);
    for_each_step(root.at("normalizer"), "normalizers",
                  [&](const std::string& type, const Config& step) {
                    pipeline->normalizers.push_back(read_normalizer(type, step, settings));
                  });
    read_pre_tokenizers(root.at("pre_tokenizer"), settings, *pipeline);
    for_each_step(root.at("post_processor"), "processors",
                  [&](const std::string& type, const Config& step) {
                    const auto [before, after] = read_frame(type, step);
                    pipeline->prefix.insert(pipeline->prefix.begin(), before.begin(), before.end());
                    pipeline->suffix.insert(pipeline->suffix.end(), after.begin(), after.end());
                  });
    for_each_step(root.at("decoder"), "decoders", [&](const std::string& type, const Config& step) {
      read_decoder(type, step, settings, *pipeline);
    });
    read_added_tokens(root, settings, *pipeline);
  } catch (const models::ConfigError&) {
    throw;
  } catch (const json::exception& error) {
    root.refuse(std::string("not a well-formed tokenizer: ") + error.what());
  } catch (const std::runtime_error& error) {
    root.refuse(error.what());
  }
  confirm_frame(settings, *pipeline);
  pipeline->truncates_left =
      settings.config.choice<bool>("truncation_side", {{"left", true}, {"right", false}},
                                   lowercased(root.text("truncation/direction", "Right")));
  // These are left over from the last call before the file was saved. Each call sets them anew.
  root.ignore("truncation padding");
  root.expect(R"({"version": "1.0"})");
  root.finish();
  return pipeline;
}

}  // namespace

Tokenizer Tokenizer::read(const std::filesystem::path& tokenizer_json) {
  return Tokenizer(read_pipeline(tokenizer_json, {}, false));
}

Tokenizer Tokenizer::read(const Settings& settings, bool lowercase) {
  auto pipeline = read_pipeline(settings.folder / "tokenizer.json", settings, lowercase);
  // Where they were not read, they are for another kind of tokenizer.
  settings.config.ignore("do_lower_case strip_accents tokenize_chinese_chars add_prefix_space");
  settings.config.finish();
  return Tokenizer(std::move(pipeline));
}

}  // namespace text
