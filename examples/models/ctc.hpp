// The text of a CTC model's frames.
#pragma once
#include "models/common.hpp"

namespace examples {
/// Spells out a speech model's best token of each frame, as Wav2Vec2CTCTokenizer does.
class CtcDecoder {
 public:
  explicit CtcDecoder(const text::inner::Settings& settings) {
    const Config& config = settings.config;
    const auto named = [&settings](const std::string& name, const std::string& otherwise) {
      const auto found = settings.named_tokens.find(name);
      return found == settings.named_tokens.end() ? otherwise : found->second;
    };
    blank_ = named("pad_token", "<pad>");
    unknown_ = named("unk_token", "<unk>");
    delimiter_ = named("word_delimiter_token", "|");
    space_ = config.text("replace_word_delimiter_char", " ");
    lowercase_ = config.flag("do_lower_case", false);
    clean_up_ = config.flag("clean_up_tokenization_spaces", false);
    // The feature extractor's own file decides the first.
    config.ignore("do_normalize truncation_side");
    config.finish();

    bool has_blank = false;
    for (const auto& entry : settings.added_tokens) tokens_[entry.token.id] = entry.token.content;
    const Config vocabulary(settings.folder / "vocab.json");
    for (const Config& entry : vocabulary.members()) tokens_[entry.integer("")] = entry.name();
    for (const auto& [id, token] : tokens_) has_blank = has_blank || token == blank_;
    if (!has_blank) vocabulary.refuse("it lacks the tokenizer's pad_token, " + blank_);
  }

  /// A letter lasts for several frames, and a blank parts two equal ones.
  std::string operator()(const std::vector<std::int64_t>& frames) const {
    std::string out, last = blank_;
    for (const std::int64_t id : frames) {
      const auto found = tokens_.find(id);
      const std::string& token = found == tokens_.end() ? unknown_ : found->second;
      if (std::exchange(last, token) != token && token != blank_)
        out += token == delimiter_ ? space_ : token;
    }
    out.erase(out.find_last_not_of(' ') + 1).erase(0, out.find_first_not_of(' '));
    if (lowercase_) out = text::inner::lowercased(out);
    return clean_up_ ? text::inner::clean_up_spaces(out) : out;
  }

 private:
  std::map<std::int64_t, std::string> tokens_;
  std::string blank_, unknown_, delimiter_, space_;
  bool lowercase_ = false, clean_up_ = false;
};
}  // namespace examples
