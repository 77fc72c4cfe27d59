// Reading Hugging Face's tokenizer.json.
module;
#include <nlohmann/json.hpp>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

using nlohmann::json;

const json& tree_at(const Config& config, std::string_view key) {
  return *static_cast<const json*>(config.tree(key));
}

[[noreturn]] void refuse(std::string_view part, std::string_view name, std::string_view supported) {
  throw std::runtime_error(
      core::text("the {} {} is not supported, only {}", part, name, supported));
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
  return tree_at(model, "vocab").is_array() ? "Unigram" : "WordLevel";
}

WordPiece read_word_piece(const Config& model, const Vocabulary& vocabulary) {
  return {vocabulary.require(model.text("unk_token", "[UNK]"), "unk_token"),
          model.text("continuing_subword_prefix", "##"),
          static_cast<std::size_t>(model.integer("max_input_chars_per_word", 100))};
}

Bpe read_bpe(const Config& model, const Vocabulary& vocabulary) {
  model.expect(R"({"dropout": 0, "continuing_subword_prefix": "", "end_of_word_suffix": ""})");
  Bpe bpe;
  if (const std::string name = model.text("unk_token", ""); !name.empty()) {
    bpe.unknown = vocabulary.require(name, "unk_token");
  }
  if (model.flag("byte_fallback", false)) bpe.bytes.emplace(vocabulary);
  bpe.fuse_unknown = model.flag("fuse_unk", false);
  bpe.ignore_merges = model.flag("ignore_merges", false);
  for (const json& merge : tree_at(model, "merges").get_ref<const json::array_t&>()) {
    if (merge.is_array() && merge.size() == 2) {
      bpe.add_merge(merge[0].get<std::string_view>(), merge[1].get<std::string_view>(), vocabulary);
      continue;
    }
    const auto line = merge.is_string() ? merge.get<std::string_view>() : std::string_view();
    if (line.starts_with("#version")) continue;
    const std::size_t space = line.find(' ');
    if (space == std::string_view::npos) {
      throw std::runtime_error(core::text("the merge {} is not two tokens", merge.dump()));
    }
    bpe.add_merge(line.substr(0, space), line.substr(space + 1), vocabulary);
  }
  return bpe;
}

std::int64_t read_id(const json& id) {
  if (id.is_number_integer()) return id;
  throw std::runtime_error(core::text("the id {} is not a whole number", id.dump()));
}

Unigram read_unigram(const Config& model, Vocabulary& vocabulary) {
  std::vector<double> scores;
  for (const json& entry : tree_at(model, "vocab").get_ref<const json::array_t&>()) {
    vocabulary.add(entry.at(0).get<std::string_view>(), std::ssize(scores));
    scores.push_back(entry.at(1));
  }
  return {vocabulary, std::move(scores),
          model.has("unk_id") ? std::optional{model.integer("unk_id")} : std::nullopt,
          model.flag("byte_fallback", false)};
}

void read_model(const Config& model, Pipeline& pipeline) {
  const std::string type = model_type(model);
  if (type == "Unigram") return void(pipeline.model = read_unigram(model, pipeline.vocabulary));
  if (type != "WordPiece" && type != "BPE") refuse("model", type, "WordPiece, BPE and Unigram");
  for (const auto& [token, id] : tree_at(model, "vocab").get_ref<const json::object_t&>()) {
    pipeline.vocabulary.add(token, read_id(id));
  }
  if (type == "BPE") {
    pipeline.model = read_bpe(model, pipeline.vocabulary);
  } else {
    pipeline.model = read_word_piece(model, pipeline.vocabulary);
  }
}

Regex read_pattern(const Config& step) {
  const bool literal = step.has("pattern/String");
  return Regex(step.text(literal ? "pattern/String" : "pattern/Regex"), literal);
}

std::string from_base64(std::string_view digits) {
  constexpr std::string_view all =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::size_t bits = 0, count = 0;
  for (const char digit : digits.substr(0, digits.find('='))) {
    if (all.find(digit) == std::string_view::npos)
      throw std::runtime_error("the precompiled_charsmap is not in base 64");
    bits = bits << 6 | all.find(digit);
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

Normalizer read_normalizer(const std::string& type, const Config& step, const Settings& settings) {
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return normal_form(type.back() == 'C', type.size() == 4);
  if (type == "StripAccents") return without_marks;
  if (type == "Replace") return replacing(read_pattern(step), step.text("content"));
  if (type == "Prepend") return prepending(step.text("prepend"));
  if (type == "Strip") return stripping(step.flag("strip_left"), step.flag("strip_right"));
  if (type == "Precompiled") return precompiled(from_base64(step.text("precompiled_charsmap")));
  if (type == "Lowercase") return lowercased;
  if (type != "BertNormalizer")
    refuse("normalizer", type,
           "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, Replace, Strip "
           "and StripAccents");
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
  throw std::runtime_error(core::text("the Split behavior {} is unknown", behavior));
}

std::string read_mark(const Config& step) {
  std::string mark = step.text("replacement", std::string{space_mark});
  if (to_code_points(mark).size() != 1) step.reject("replacement", "one character");
  step.ignore("str_rep");
  return mark;
}

Prepend read_prepend(const Config& step) {
  return step.choice<Prepend>(
      "prepend_scheme",
      {{"always", Prepend::always}, {"first", Prepend::first}, {"never", Prepend::never}},
      step.flag("add_prefix_space", true) ? "always" : "never");
}

PreTokenizer read_pre_tokenizer(const std::string& type, const Config& step,
                                const Settings& settings, bool alone) {
  if (type == "BertPreTokenizer") return bert_words();
  if (type == "WhitespaceSplit") return split(Regex(R"(\s+)"), Delimiters::removed);
  if (type == "Whitespace")
    return split(
        Regex(
            R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]+|[^\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}\s]+)"),
        Delimiters::removed, true);
  if (type == "Punctuation")
    return split(Regex(R"([\p{P}$+<=>^`|~])"), read_delimiters(step.text("behavior", "Isolated")));
  if (type == "Metaspace") {
    const Prepend prepend = read_prepend(step);
    settings.confirm("add_prefix_space", prepend != Prepend::never);
    return metaspace(read_mark(step), prepend, step.flag("split", true));
  }
  if (type == "Digits") return digits(step.flag("individual_digits", false));
  if (type == "ByteLevel") {
    const bool space = step.flag("add_prefix_space", true);
    // Among other steps, it would put a space before each of their pieces.
    if (!alone) settings.confirm("add_prefix_space", space);
    return byte_level(settings.amend("add_prefix_space", space), step.flag("use_regex", true));
  }
  if (type != "Split")
    refuse("pre-tokenizer", type,
           "BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation, Split, Whitespace and "
           "WhitespaceSplit");
  return split(read_pattern(step), read_delimiters(step.text("behavior")),
               step.flag("invert", false));
}

void read_pre_tokenizers(const Config& steps, const Settings& settings, Pipeline& pipeline) {
  for_each_step(steps, "pretokenizers", [&](const std::string& type, const Config& step) {
    pipeline.pre_tokenizers.push_back(
        read_pre_tokenizer(type, step, settings, steps.text("type") == type));
    if (type == "ByteLevel") pipeline.spelling.kind = Spelling::Kind::byte_level;
  });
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
    for (const json& id :
         tree_at(step, "special_tokens").at(item.text("SpecialToken/id")).at("ids")) {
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
  return {Ids{read_id(tree_at(step, "cls").at(1))}, Ids{read_id(tree_at(step, "sep").at(1))}};
}

void read_decoder(const std::string& type, const Config& step, Spelling& spelling) {
  using Kind = Spelling::Kind;
  const bool is_marked = spelling.kind == Kind::marked;
  if (type == "ByteLevel") {
    spelling = {Kind::byte_level};
    step.ignore("add_prefix_space use_regex");
  } else if (type == "WordPiece") {
    spelling = {Kind::word_piece, step.text("prefix", "##")};
    spelling.cleans_up = step.flag("cleanup", true);
  } else if (type == "Metaspace") {
    spelling = {Kind::marked, read_mark(step), false, read_prepend(step) != Prepend::never};
    step.ignore("split");
  } else if (type == "Replace" && !is_marked && step.text("content") == " " &&
             !step.text("pattern/String", "").empty()) {
    spelling = {Kind::marked, step.text("pattern/String")};
  } else if (type == "ByteFallback" && is_marked) {
    spelling.has_bytes = true;
  } else if (type == "Strip" && is_marked) {
    step.expect(R"({"content": " ", "start": 1, "stop": 0})");
    spelling.strips_space = true;
  } else if (type != "Fuse") {
    refuse("decoder", type,
           "ByteLevel, WordPiece, Metaspace, or a Replace of the mark for a space with "
           "ByteFallback, Fuse and Strip after it");
  }
}

/// transformers builds these steps anew for its LlamaTokenizer, whatever the file has.
void follow_llama_class(const Settings& settings, Pipeline& pipeline) {
  const Bpe* bpe = std::get_if<Bpe>(&pipeline.model);
  if (settings.family != "Llama" || !bpe || !bpe->bytes) return;
  const bool prepends = settings.config.flag("add_prefix_space", true);
  const Prepend prepend = !prepends                               ? Prepend::never
                          : settings.config.flag("legacy", false) ? Prepend::always
                                                                  : Prepend::first;
  pipeline.normalizers.clear();
  pipeline.pre_tokenizers = {metaspace(std::string{space_mark}, prepend, false)};
  pipeline.spelling = {Spelling::Kind::marked, std::string{space_mark}, true, prepends};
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
  std::vector<TokenEntry> all;
  for (auto& [content, entry] : entries) all.push_back(std::move(entry));
  pipeline.add_tokens(std::move(all));
}

/// Versions of transformers differ on which file wins here, so the two must agree.
void confirm_frame(const Settings& settings, const Pipeline& pipeline) {
  if (settings.family == "Whisper")
    return settings.config.ignore("add_bos_token");  // It has a frame of its own.
  settings.confirm("add_bos_token", !pipeline.prefix.empty());
  settings.confirm("add_eos_token", !pipeline.suffix.empty());
  const auto* model = std::get_if<WordPiece>(&pipeline.model);
  if (model == nullptr) return;
  const auto named = settings.named_tokens.find("unk_token");
  if (named != settings.named_tokens.end() &&
      pipeline.vocabulary.find(named->second) != model->unknown) {
    settings.config.refuse(
        core::text("unk_token is {}, and tokenizer.json has another", named->second));
  }
}

std::optional<std::string> read_template(const Settings& settings) {
  if (const auto file = settings.folder / "chat_template.jinja";
      !settings.folder.empty() && exists(symlink_status(file))) {
    return read_file(file);
  }
  const Config given = settings.config.at("chat_template");
  if (!given.has()) return std::nullopt;
  if (given.is_text()) return given.text("");
  for (const Config& named : given.members()) {
    if (named.text("name") == "default") return named.text("template");
  }
  given.reject("", "a template, or a list in which one is named default");
}

void read_usage(const Settings& settings, Pipeline& pipeline) {
  for (const auto& [name, token] :
       {std::pair{"bos_token", &pipeline.start_token}, {"eos_token", &pipeline.end_token}})
    if (settings.named_tokens.contains(name)) *token = settings.named_tokens.at(name);
  // transformers passes over this setting for BPE, whose spaces are those of the text.
  pipeline.spelling.cleans_text = !std::holds_alternative<Bpe>(pipeline.model) &&
                                  settings.config.flag("clean_up_tokenization_spaces", false);
  for (const char* key : {"max_len", "model_max_length"})
    if (settings.config.has(key)) pipeline.max_length = settings.config.number(key);
  try {
    pipeline.chat_template = read_template(settings);
  } catch (const ConfigError& error) {
    pipeline.chat_fault = error.what();
  }
}
}  // namespace

PipelinePtr read_json_tokenizer(const Config& root, const Settings& settings, bool lowercase) {
  auto pipeline = std::make_shared<Pipeline>();
  pipeline->file = root.file();
  try {
    if (!root.has("model")) root.refuse("not a tokenizer.json file: it has no model");
    read_model(root.at("model"), *pipeline);
    for_each_step(root.at("normalizer"), "normalizers",
                  [&](const std::string& type, const Config& step) {
                    pipeline->normalizers.push_back(read_normalizer(type, step, settings));
                  });
    if (const auto* model = std::get_if<WordPiece>(&pipeline->model))
      pipeline->spelling = {Spelling::Kind::word_piece, model->prefix};
    read_pre_tokenizers(root.at("pre_tokenizer"), settings, *pipeline);
    for_each_step(root.at("post_processor"), "processors",
                  [&](const std::string& type, const Config& step) {
                    const auto [before, after] = read_frame(type, step);
                    pipeline->prefix.insert(pipeline->prefix.begin(), before.begin(), before.end());
                    pipeline->suffix.insert(pipeline->suffix.end(), after.begin(), after.end());
                  });
    for_each_step(root.at("decoder"), "decoders", [&](const std::string& type, const Config& step) {
      read_decoder(type, step, pipeline->spelling);
    });
    follow_llama_class(settings, *pipeline);
    if (lowercase) pipeline->normalizers.insert(pipeline->normalizers.begin(), lowercased);
    read_added_tokens(root, settings, *pipeline);
    for (const Ids& side : {pipeline->prefix, pipeline->suffix})
      for (const std::int64_t id : side)
        if (!pipeline->token(id))
          root.refuse(core::text("the post-processor adds the id {}, which no token has", id));
  } catch (const ConfigError&) {
    throw;
  } catch (const json::exception& error) {
    root.refuse(std::string("not a well-formed tokenizer: ") + error.what());
  } catch (const std::runtime_error& error) {
    root.refuse(error.what());
  } catch (const std::invalid_argument& error) {
    root.refuse(error.what());
  }
  read_usage(settings, *pipeline);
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
}  // namespace onednnl::text::inner
