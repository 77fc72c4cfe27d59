#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pre_tokenizers.hpp"
#include "vocabulary.hpp"

namespace text {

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
  /// Enters a token. One with no content never matches.
  void add(AddedToken token);

  /// Goes through `input`, appending the ids of added tokens to `ids` and passing the text between
  /// them to `between`.
  void extract(std::string_view input, Ids& ids, const PieceSink& between) const;

 private:
  const AddedToken* longest_at_start(std::string_view input) const;

  /// By first byte, and within that the longest first.
  std::array<std::vector<AddedToken>, 256> tokens_;
};

}  // namespace text
