#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "vocabulary.hpp"

namespace text {

/// Cuts a word into the longest pieces that the vocabulary has, from the left.
struct WordPiece {
  std::int64_t unknown = 0;    ///< Stands for a whole word that cannot be cut.
  std::string prefix;          ///< Marks the pieces after a word's first.
  std::size_t max_length = 0;  ///< A word of more characters is unknown.
  bool clean_up = false;       ///< Punctuation is decoded without a space before it.

  /// Appends the ids of `word` to `ids`.
  void encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const;

  /// The text that `token` adds to the tokens before it.
  std::string decode(const std::string& token) const;
};

/// Joins neighbouring symbols of a word, in the order of a list of merges.
class Bpe {
 public:
  std::optional<std::int64_t> unknown;  ///< Stands for an unlisted symbol, which else is dropped.
  bool fuse_unknown = false;            ///< A run of unlisted symbols gives one id.
  bool ignore_merges = false;           ///< A word that is a token is taken whole.

  /// Adds a merge that ranks after all earlier ones.
  void add_merge(std::string_view left, std::string_view right, const Vocabulary& vocabulary);

  /// Appends the ids of `word` to `ids`, in O(n log n) time.
  void encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const;

 private:
  struct Merge {
    std::size_t rank;
    std::int64_t result;
  };

  const Merge* find_merge(std::int64_t left, std::int64_t right) const;
  Ids symbols_of(std::string_view word, const Vocabulary& vocabulary) const;

  std::unordered_map<std::int64_t, Merge> merges_;
  std::size_t next_rank_ = 0;
};

}  // namespace text
