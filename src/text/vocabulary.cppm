// Tokens, and the models that cut a word into them.
module;
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
export module onednnl.text.core:vocabulary;
import onednnl.core;
import :steps;

export namespace onednnl::text::inner {
/// A sequence of token ids.
using Ids = std::vector<std::int64_t>;

// vocabulary.cpp
/// Finds the entries of a list by their hashes. A node for each of a few hundred thousand would
/// take several times the memory, and most of the time to load a tokenizer.
class HashIndex {
 public:
  /// The place of the entry that `matches`, or -1.
  template <class Matches>
  std::int32_t find(std::uint64_t hash, const Matches& matches) const {
    return slots_[slot_of(hash, matches)].place;
  }

  /// Gives that entry this place, or enters it.
  template <class Matches>
  void put(std::uint64_t hash, std::int32_t place, const Matches& matches) {
    if (2 * ++count_ > slots_.size()) grow();
    slots_[slot_of(hash, matches)] = {mixed(hash), place};
  }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::int32_t place = -1;
  };

  static std::uint32_t mixed(std::uint64_t hash) { return hash * 0x9e3779b97f4a7c15 >> 32; }
  template <class Matches>
  std::size_t slot_of(std::uint64_t hash, const Matches& matches) const {
    for (std::size_t at = mixed(hash);; ++at) {
      const Slot& slot = slots_[at &= slots_.size() - 1];
      if (slot.place < 0 || (slot.hash == mixed(hash) && matches(slot.place))) return at;
    }
  }
  void grow();

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::size_t count_ = 0;
};

/// Tokens and their ids, to be looked up in either direction.
class Vocabulary {
 public:
  /// Ids lie below this. The largest vocabularies in use have a few hundred thousand tokens.
  static constexpr std::int64_t id_limit = 1 << 22;

  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  void reserve(std::size_t count) { entries_.reserve(count); }
  /// Enters a token, or throws if its id is out of range. It may move the others.
  void add(std::string_view token, std::int64_t id);
  /// The id of `token`, if it has one.
  std::optional<std::int64_t> find(std::string_view token) const;
  /// The id of a token that the file's `role` refers to, which therefore must exist.
  std::int64_t require(std::string_view token, std::string_view role) const;
  /// The token with this id, or null.
  const std::string* token(std::int64_t id) const;
  /// One more than the highest id.
  std::int64_t end_id() const { return std::ssize(places_); }
  /// The size of the longest token in bytes.
  std::size_t longest() const { return longest_; }

 private:
  std::vector<std::pair<std::string, std::int64_t>> entries_;
  std::vector<std::int32_t> places_;  ///< Of the entry for each id, or -1.
  HashIndex index_;
  std::size_t longest_ = 0;
};

/// Finds the strings of a set with which a text starts.
class PrefixSet {
 public:
  /// The strings must outlive the set. Of equal ones, the last counts.
  void assign(std::vector<std::pair<std::string_view, std::int64_t>> entries);
  /// Calls `visit(size, id)` for each, the shortest first.
  void each_prefix(std::string_view input,
                   core::FunctionRef<void(std::size_t, std::int64_t)> visit) const;

 private:
  std::vector<std::pair<std::string_view, std::int64_t>> sorted_;
  std::array<std::size_t, 257> starts_ = {};  ///< Of those with each first byte.
};

// word_piece.cpp, bpe.cpp and unigram.cpp
/// Cuts a word into the longest pieces that the vocabulary has, from the left.
struct WordPiece {
  std::int64_t unknown = 0;    ///< Stands for a whole word that cannot be cut.
  std::string prefix;          ///< Marks the pieces after a word's first.
  std::size_t max_length = 0;  ///< A word of more characters is unknown.

  /// Appends the ids of `word` to `ids`.
  void encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const;
};

/// The tokens from "<0x00>" to "<0xFF>".
class ByteTokens {
 public:
  explicit ByteTokens(const Vocabulary& vocabulary);
  /// Appends those of `bytes`, unless the vocabulary lacks one of them.
  bool spell(std::string_view bytes, Ids& ids) const;
  /// The byte that a token stands for, if it is one of these.
  static std::optional<char> byte_of(std::string_view token);

 private:
  std::array<std::optional<std::int64_t>, 256> ids_;
};

/// Joins neighbouring symbols of a word, in the order of a list of merges.
class Bpe {
 public:
  std::optional<std::int64_t> unknown;  ///< Stands for an unlisted symbol, which else is dropped.
  bool fuse_unknown = false;            ///< A run of unlisted symbols gives one id.
  bool ignore_merges = false;           ///< A word that is a token is taken whole.

  std::optional<ByteTokens> bytes;  ///< They spell an unlisted symbol, before all else.
  /// SentencePiece has these in the place of merges: any two symbols that make a token are joined,
  /// and the token with the highest score comes first.
  std::vector<float> scores;

  /// Adds a merge that ranks after all earlier ones.
  void add_merge(std::string_view left, std::string_view right, const Vocabulary& vocabulary);

  /// Appends the ids of `word` to `ids`, in O(n log n) time.
  void encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const;

 private:
  struct Merge {
    std::size_t rank;
    std::int64_t result;
  };

  std::optional<Merge> find_merge(std::int64_t left, std::int64_t right,
                                  const Vocabulary& vocabulary) const;
  Ids symbols_of(std::string_view word, const Vocabulary& vocabulary) const;

  struct Listed {
    std::int32_t left, right, result;
  };
  std::vector<Listed> merges_;  ///< By their ranks.
  HashIndex index_;
};

/// Cuts a word into the tokens whose scores have the highest sum.
class Unigram {
 public:
  /// The vocabulary must outlive it. There is a score for each id.
  Unigram(const Vocabulary& vocabulary, std::vector<double> scores,
          std::optional<std::int64_t> unknown, bool spells_bytes);
  void encode(std::string_view word, const Vocabulary& vocabulary, Ids& ids) const;

 private:
  PrefixSet tokens_;
  std::vector<double> scores_;
  double unknown_score_;
  std::optional<std::int64_t> unknown_;
  std::optional<ByteTokens> bytes_;
};
}  // namespace onednnl::text::inner
