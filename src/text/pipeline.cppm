// A tokenizer as a whole, and reading one from a model's files.
module;
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>
export module onednnl.text.core:pipeline;
import :config;
import :steps;
import :vocabulary;

export namespace onednnl::text::inner {
// added_tokens.cpp
/// A token that is picked out of the text before the model sees it.
struct AddedToken {
  std::string content;  ///< The text to look for.
  std::int64_t id;      ///< The id that it becomes.
  bool single_word;     ///< Does not match next to a letter, digit or underscore.
  bool strip_left;      ///< Takes the white space before it along.
  bool strip_right;     ///< Takes the white space after it along.
};

/// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokens {
 public:
  /// A token with no content never matches.
  void assign(std::vector<AddedToken> tokens);

  /// Goes through `input`, appending the ids of added tokens to `ids` and passing the text between
  /// them to `between`.
  void extract(std::string_view input, Ids& ids, const PieceSink& between) const;

 private:
  std::vector<AddedToken> tokens_;
  PrefixSet contents_;  ///< With their places among the tokens.
};

// settings.cpp
/// An added token as a file lists it. A negative id stands for the next free one.
struct TokenEntry {
  AddedToken token;
  bool special;
  bool normalized;  ///< Is looked for in the normalized text.

  /// From a string, or an object with its `content` and options.
  static TokenEntry read(const Config& entry, std::int64_t id, bool special);
};

/// What a model's folder says of its tokenizer in tokenizer_config.json, and in the older
/// special_tokens_map.json and added_tokens.json.
struct Settings {
  std::filesystem::path folder;
  /// The tokenizer reads the keys of its own kind, and then calls `finish`.
  Config config;
  /// Whether transformers runs tokenizer.json as it is, and not a class that rebuilds it.
  bool generic = false;
  std::string family = {};  ///< The name of that class, such as "Llama".
  std::vector<TokenEntry> added_tokens, special_tokens;
  /// The text of "bos_token", "pad_token" and the like.
  std::map<std::string, std::string> named_tokens;

  static Settings read(const std::filesystem::path& folder);

  /// A flag that overrides the value which tokenizer.json has for it.
  bool amend(std::string_view key, bool in_tokenizer_json) const;

  /// Throws if a flag contradicts tokenizer.json.
  void confirm(std::string_view key, bool in_tokenizer_json) const;
};

// tokenizer.cpp
/// How a token becomes the bytes of a text.
struct Spelling {
  enum class Kind { spaced, word_piece, byte_level, marked };
  Kind kind = Kind::spaced;
  std::string mark =
      {};  ///< What goes on a word for WordPiece, and what stands for a space if marked.
  bool has_bytes = false;     ///< It has `ByteTokens`.
  bool strips_space = false;  ///< A text's first token loses the space that encoding put before it.
  bool cleans_up = false;     ///< A token that is punctuation gets no space before it.
  bool cleans_text = false;   ///< The tokens' text then goes through a `SpaceCleaner`.

  std::string bytes_of(const std::string& token, bool is_added, bool is_first) const;
};

/// The content of a tokenizer file. The steps are listed in the order in which text meets them.
struct Pipeline {
  AddedTokens raw_tokens;                       ///< Looked for in the text as given.
  std::vector<Normalizer> normalizers;          ///< Applied one after another.
  AddedTokens normalized_tokens;                ///< Looked for in the normalized text.
  std::vector<PreTokenizer> pre_tokenizers;     ///< Each cuts the pieces of the one before.
  std::variant<WordPiece, Bpe, Unigram> model;  ///< Turns a piece into ids.
  Ids prefix;                                   ///< The special tokens before a text.
  Ids suffix;                                   ///< The special tokens after it.
  bool truncates_left = false;  ///< A text that is too long loses its start, and not its end.

  Spelling spelling;
  std::string start_token, end_token;  ///< As chat templates write them, or empty.
  std::optional<std::string> chat_template;
  std::string chat_fault;            ///< Why the template could not be read, if so.
  std::optional<double> max_length;  ///< Of the model's texts, if the files tell it.

  std::string file;                          ///< The file's name, for messages.
  Vocabulary vocabulary;                     ///< The model's tokens.
  Vocabulary added;                          ///< The added tokens, which the model does not see.
  std::unordered_set<std::int64_t> special;  ///< The added tokens that are marked special.

  /// `input` after all normalizers.
  std::string normalize(std::string_view input) const;
  /// Enters the added tokens, which have their ids.
  void add_tokens(std::vector<TokenEntry> entries);

  /// Throws std::invalid_argument if `input` is not UTF-8.
  Ids encode(std::string_view input, bool with_frame) const;
  /// Cuts the result of `encode` down to `limit` ids, and keeps its frame.
  void truncate(Ids& ids, std::int64_t limit) const;
  std::optional<std::int64_t> find(std::string_view token) const;
  /// As the file spells it, or null.
  const std::string* token(std::int64_t id) const;
};
using PipelinePtr = std::shared_ptr<const Pipeline>;

/// Turns ids into text as they come, and holds back a character until it is whole.
class Speller {
 public:
  /// With `continues`, the ids follow others, and so the first keeps its space.
  Speller(PipelinePtr pipeline, bool skips_special, bool continues)
      : pipeline_(std::move(pipeline)), skips_special_(skips_special), is_first_(!continues) {}

  /// Throws std::out_of_range if no token has this id.
  std::string push(std::int64_t id);
  /// What was held back, with U+FFFD if a character was left unfinished.
  std::string finish();

 private:
  PipelinePtr pipeline_;
  std::string pending_;
  SpaceCleaner cleaner_;
  bool skips_special_, is_first_;
};

// tokenizer_json.cpp
/// From a Hugging Face tokenizer.json, as the settings amend it. With `lowercase`, a text is
/// lowered before all else.
PipelinePtr read_json_tokenizer(const Config& root, const Settings& settings,
                                bool lowercase = false);
// tokenizer_gguf.cpp
PipelinePtr read_gguf_tokenizer(const Origin& origin);
// tokenizer.cpp
PipelinePtr read_tokenizer(const Origin& origin, bool lowercase = false);
/// The path may also be that of a tokenizer.json.
PipelinePtr read_tokenizer(const std::filesystem::path& path);
}  // namespace onednnl::text::inner
