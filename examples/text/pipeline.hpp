#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <variant>
#include <vector>

#include "added_tokens.hpp"
#include "models.hpp"
#include "normalizers.hpp"
#include "pre_tokenizers.hpp"
#include "vocabulary.hpp"

namespace text {

/// The content of a tokenizer file. The steps are listed in the order in which text meets them.
struct Pipeline {
  AddedTokens raw_tokens;                    ///< Looked for in the text as given.
  std::vector<Normalizer> normalizers;       ///< Applied one after another.
  AddedTokens normalized_tokens;             ///< Looked for in the normalized text.
  std::vector<PreTokenizer> pre_tokenizers;  ///< Each cuts the pieces of the one before.
  std::variant<WordPiece, Bpe> model;        ///< Turns a piece into ids.
  Ids prefix;                                ///< The special tokens before a text.
  Ids suffix;                                ///< The special tokens after it.
  bool truncates_left = false;  ///< A text that is too long loses its start, and not its end.

  std::string file;                          ///< The file's name, for messages.
  Vocabulary vocabulary;                     ///< The model's tokens.
  Vocabulary added;                          ///< The added tokens, which the model does not see.
  std::unordered_set<std::int64_t> special;  ///< The added tokens that are marked special.

  /// `input` after all normalizers.
  std::string normalize(std::string_view input) const;
};

}  // namespace text
