// Reading the tokenizer of a GGUF file, which names its steps where tokenizer.json spells them out.
module;

#include "text/standard.hpp"
module onednnl.text.core;
import onednnl.io;

namespace onednnl::text::inner {
namespace {
enum class TokenType { normal = 1, unknown, control, user_defined };

/// The ways to cut a text before byte-level BPE, by their names in `tokenizer.ggml.pre`.
struct WordCutter {
  std::string_view names;    ///< Each with a space on both sides.
  std::string_view pattern;  ///< Empty for GPT-2's.
  bool splits_digits = false, composes = false, takes_whole_words = false;
};
constexpr WordCutter word_cutters[] = {
    {" gpt-2 phi-2 olmo mpt roberta-bpe ", ""},
    {" smollm starcoder refact ", "", true},
    {" llama-bpe llama3 llama-v3 ",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     false, false, true},
    {" qwen2 deepseek-r1-qwen ",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     false, true},
    {" tekken ",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     false, false, true},
};

class GgufTokenizer {
 public:
  GgufTokenizer(const Origin& origin, Pipeline& pipeline)
      : file_(*static_cast<const io::Checkpoint*>(origin.file.get())),
        config_(origin.config.at("tokenizer")),
        architecture_(origin.config.text("general/architecture", "")),
        pipeline_(pipeline) {}

  void read() {
    const std::string model = config_.text("ggml.model", "none");
    if (model != "gpt2" && model != "llama" && model != "bert" && model != "t5")
      config_.reject("ggml.model", "a tokenizer of the kind gpt2, llama, bert or t5");
    std::vector<TokenEntry> added = read_vocabulary(model == "bert");
    if (model == "gpt2") read_byte_level();
    if (model == "llama") read_sentence_piece();
    if (model == "bert") read_word_piece();
    if (model == "t5") read_unigram();
    // No setting tells it, but most of Phi-3's added tokens take the white space after them along.
    if (model == "llama" && architecture_ == "phi3")
      for (TokenEntry& entry : added)
        entry.token.strip_right = !core::is_one_of(std::string_view{entry.token.content}, "<unk>",
                                                   "<s>", "<|endoftext|>");
    pipeline_.add_tokens(std::move(added));
    const auto start = id("bos"),
               end = model == "bert" && id("seperator") ? id("seperator") : id("eos");
    const auto frame = [&](const char* key, std::optional<std::int64_t> token, bool usual,
                           Ids& side) {
      if (!config_.flag(key, usual) && model != "bert") return;
      if (!token)
        config_.refuse(core::text("tokenizer.{} needs a token that the file does not name", key));
      side = {*token};
    };
    frame("ggml.add_bos_token", model == "bert" && id("cls") ? id("cls") : start,
          model == "llama" || starts_texts_, pipeline_.prefix);
    frame("ggml.add_eos_token", end, model == "t5", pipeline_.suffix);
    if (start) pipeline_.start_token = *pipeline_.token(*start);
    if (end) pipeline_.end_token = *pipeline_.token(*end);
    if (config_.has("chat_template")) pipeline_.chat_template = config_.text("chat_template");
    // They are for other kinds of tokenizer, for pairs of texts, or for other uses of the model.
    config_.ignore(
        "ggml.*_token_id ggml.token_type_count ggml.add_sep_token ggml.pre ggml.scores ggml.merges "
        "ggml.add_space_prefix "
        "ggml.remove_extra_whitespaces ggml.clean_spaces ggml.add_unknown_token ggml.tokens "
        "ggml.token_type "
        "ggml.precompiled_charsmap chat_template* huggingface.json");
    config_.finish();
  }

 private:
  const io::GgufValue& list(const std::string& name, bool of_strings, Extent count = -1) const {
    const auto found = file_.gguf.find("tokenizer.ggml." + name);
    if (found == file_.gguf.end() ||
        (found->second.kind == io::GgufValue::Kind::string) != of_strings)
      config_.refuse(core::text("tokenizer.ggml.{} is missing, or is no list of {}", name,
                                of_strings ? "strings" : "numbers"));
    if (count >= 0 && found->second.count != count)
      config_.refuse(core::text("tokenizer.ggml.{} has {} entries, and there are {} tokens", name,
                                found->second.count, count));
    return found->second;
  }

  std::vector<double> scores() const {
    return list("scores", false, pipeline_.vocabulary.end_id()).numbers();
  }

  std::optional<std::int64_t> id(const std::string& role) const {
    const std::string key = "ggml." + role + "_token_id";
    if (!config_.has(key)) return role == "unknown" ? unknown_ : std::nullopt;
    if (!pipeline_.token(config_.integer(key))) config_.reject(key, "the id of a token");
    return config_.integer(key);
  }

  /// Returns the added tokens. BERT's tokens have a mark where they start a word, and not where
  /// they go on.
  std::vector<TokenEntry> read_vocabulary(bool is_bert) {
    const std::vector<std::string_view> tokens = list("tokens", true).strings();
    const std::vector<double> types = list("token_type", false, std::ssize(tokens)).numbers();
    std::vector<TokenEntry> added;
    pipeline_.vocabulary.reserve(tokens.size());
    for (std::int64_t id = 0; id < std::ssize(tokens); ++id) {
      const auto is = [&](TokenType type) { return types[id] == static_cast<double>(type); };
      const bool is_special = is(TokenType::unknown) || is(TokenType::control);
      const std::string_view token = tokens[id];
      check_utf8(token);
      if (!is_bert || is_special)
        pipeline_.vocabulary.add(token, id);
      else
        pipeline_.vocabulary.add(token.starts_with(space_mark)
                                     ? std::string{token.substr(space_mark.size())}
                                     : "##" + std::string{token},
                                 id);
      if (is(TokenType::unknown) && !unknown_) unknown_ = id;
      if (!is_special && !is(TokenType::user_defined)) continue;
      const std::string& content = *pipeline_.vocabulary.token(id);
      pipeline_.added.add(content, id);
      added.push_back({{content, id, false, false, false}, is_special, false});
    }
    return added;
  }

  void read_byte_level() {
    const std::string given = config_.text("ggml.pre", ""), name = " " + given + " ";
    const auto* cutter = std::find_if(
        std::begin(word_cutters), std::end(word_cutters),
        [&](const WordCutter& each) { return each.names.find(name) != std::string_view::npos; });
    if (cutter == std::end(word_cutters) || given.find(' ') != std::string::npos)
      config_.reject("ggml.pre", "gpt-2, smollm, llama-bpe, qwen2, tekken or a synonym");
    if (config_.flag("ggml.normalizer.nfc", cutter->composes))
      pipeline_.normalizers.push_back(normal_form(true, false));
    if (cutter->splits_digits) pipeline_.pre_tokenizers.push_back(digits(true));
    if (!cutter->pattern.empty())
      pipeline_.pre_tokenizers.push_back(split(Regex(cutter->pattern), Delimiters::isolated));
    pipeline_.pre_tokenizers.push_back(
        byte_level(config_.flag("ggml.add_space_prefix", false), cutter->pattern.empty()));
    pipeline_.spelling = {Spelling::Kind::byte_level};
    Bpe& bpe = pipeline_.model.emplace<Bpe>();
    starts_texts_ = bpe.ignore_merges = cutter->takes_whole_words;
    for (const std::string_view merge : list("merges", true).strings()) {
      const std::size_t space = merge.find(' ', 1);
      if (space == std::string_view::npos)
        config_.refuse("a merge is not two tokens: " + repaired_utf8(merge));
      bpe.add_merge(merge.substr(0, space), merge.substr(space + 1), pipeline_.vocabulary);
    }
  }

  void read_sentence_piece() {
    const std::string mark{space_mark};
    const bool prepends = config_.flag("ggml.add_space_prefix", true);
    if (prepends) pipeline_.normalizers.push_back(prepending(mark));
    pipeline_.pre_tokenizers.push_back(metaspace(mark, Prepend::never, false));
    pipeline_.spelling = {Spelling::Kind::marked, mark, true, prepends};
    Bpe& bpe = pipeline_.model.emplace<Bpe>();
    for (const double score : scores()) bpe.scores.push_back(static_cast<float>(score));
    bpe.bytes.emplace(pipeline_.vocabulary);
    bpe.unknown = id("unknown");
    bpe.fuse_unknown = true;
  }

  void read_word_piece() {
    // Where no setting tells it, a vocabulary for lowered texts has no capitals.
    const bool lowers = config_.flag("ggml.normalizer.lowercase", !pipeline_.vocabulary.find("A")),
               strips = config_.flag("ggml.normalizer.strip_accents", lowers);
    pipeline_.normalizers.emplace_back(BertNormalizer{true, true, strips, lowers});
    pipeline_.pre_tokenizers.push_back(bert_words());
    pipeline_.spelling = {.kind = Spelling::Kind::word_piece, .mark = "##", .cleans_up = true};
    if (!id("unknown")) config_.refuse("tokenizer.ggml.unknown_token_id is missing");
    pipeline_.model = WordPiece{*id("unknown"), "##", 100};
  }

  void read_unigram() {
    const std::string mark{space_mark};
    const bool prepends = config_.flag("ggml.add_space_prefix", false);
    if (file_.gguf.contains("tokenizer.ggml.precompiled_charsmap"))
      pipeline_.normalizers.push_back(precompiled(list("precompiled_charsmap", false).bytes));
    if (config_.flag("ggml.remove_extra_whitespaces", false)) {
      pipeline_.normalizers.push_back(replacing(Regex(" {2,}"), " "));
      pipeline_.normalizers.push_back(replacing(Regex(R"(\A | \z)"), ""));
    }
    pipeline_.pre_tokenizers.push_back(
        metaspace(mark, prepends ? Prepend::always : Prepend::never, true));
    pipeline_.spelling = {Spelling::Kind::marked, mark, false, prepends};
    pipeline_.model = Unigram{pipeline_.vocabulary, scores(), id("unknown"), false};
  }

  const io::Checkpoint& file_;
  Config config_;
  std::string architecture_;
  Pipeline& pipeline_;
  std::optional<std::int64_t> unknown_;
  bool starts_texts_ = false;
};
}  // namespace

PipelinePtr read_gguf_tokenizer(const Origin& origin) {
  const auto pipeline = std::make_shared<Pipeline>();
  pipeline->file = origin.config.file();
  try {
    GgufTokenizer{origin, *pipeline}.read();
  } catch (const ConfigError&) {
    throw;
  } catch (const std::runtime_error& error) {
    origin.config.refuse(repaired_utf8(error.what()));
  } catch (const std::invalid_argument& error) {
    origin.config.refuse(std::string{"in its tokenizer, "} + error.what());
  }
  return pipeline;
}
}  // namespace onednnl::text::inner
