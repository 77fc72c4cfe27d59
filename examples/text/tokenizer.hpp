#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace text {

struct Pipeline;
struct Settings;

/// Turns text into a model's token ids and back. Copies are cheap, and threads may share one.
class Tokenizer {
 public:
  /// Reads a Hugging Face tokenizer.json of the WordPiece or the byte-level BPE kind. Throws
  /// std::runtime_error, with the file's name and the cause, for any other kind or setting.
  static Tokenizer read(const std::filesystem::path& tokenizer_json);

  /// Reads the tokenizer.json of a model's folder, as the files beside it amend it. With
  /// `lowercase`, a text is lowered before all else.
  static Tokenizer read(const Settings& settings, bool lowercase = false);

  /// The ids of `input`, never truncated or padded. `add_special_tokens` puts the model's own
  /// frame, such as [CLS] and [SEP], around them; special tokens written in `input` get their ids
  /// either way. Throws std::runtime_error if `input` is not UTF-8.
  std::vector<std::int64_t> encode(std::string_view input, bool add_special_tokens = true) const;

  /// Cuts the result of `encode` down to `limit` ids, and keeps its frame.
  void truncate(std::vector<std::int64_t>& ids, std::int64_t limit) const;

  /// The bytes to append to the output for one token. A BPE token may hold part of a character. A
  /// WordPiece token has a space in front if it starts a word, and loses its ## if it does not.
  /// Throws std::runtime_error if no token has this id.
  std::string decode(std::int64_t id) const;

  /// The id of a token as the file spells it, such as "<|im_end|>", "##ing" or "Ġthe".
  std::optional<std::int64_t> find(std::string_view token) const;

  /// Whether the file marks this token as special.
  bool is_special(std::int64_t id) const;

 private:
  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace text
