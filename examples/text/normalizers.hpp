#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace text {

/// A step that rewrites text before it is cut into words.
using Normalizer = std::function<std::string(std::string_view)>;

/// Unicode's normalization form C.
std::string nfc(std::string_view input);

/// Lowers each character, regardless of its neighbours.
std::string lowercased(std::string_view input);

/// Takes away the space that decoding puts before punctuation and English contractions.
std::string clean_up_spaces(std::string decoded);

/// BERT's normalizer. The steps run in the order of the members.
struct BertNormalizer {
  bool clean_text;            ///< Drops control characters and turns white space into spaces.
  bool handle_chinese_chars;  ///< Puts spaces around each Han character.
  bool strip_accents;         ///< Decomposes characters and drops the non-spacing marks.
  bool lowercase;             ///< As `lowercased`.

  /// The normalized text.
  std::string operator()(std::string_view input) const;
};

}  // namespace text
