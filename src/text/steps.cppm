// The steps that prepare a text for a tokenizer's model, and what they need of Unicode.
module;
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.text.core:steps;

export namespace onednnl::text::inner {
// unicode.cpp
/// `bytes` with U+FFFD for each stray byte and each character that is cut short.
std::string repaired_utf8(std::string_view bytes);

// normalizers.cpp
/// Lowers each character, regardless of its neighbours.
std::string lowercased(std::string_view input);

/// Takes away the space that decoding puts before punctuation and English contractions, in a text
/// that comes in parts.
class SpaceCleaner {
 public:
  /// Holds back what the next part may change, unless this one `is_last`.
  std::string push(std::string part, bool is_last);

 private:
  std::array<std::string, 10> held_;  ///< For each of its replacements.
};

/// The same for a whole text.
std::string clean_up_spaces(std::string decoded);
}  // namespace onednnl::text::inner

// Shared by the files of this module alone.
namespace onednnl::text::inner {
// config.cpp
std::string read_file(const std::filesystem::path& file);

// unicode.cpp
/// A Unicode code point, in utf8proc's type.
using CodePoint = std::int32_t;

/// A code point and the number of bytes that it takes in UTF-8.
struct Character {
  CodePoint code;
  std::size_t size;
};

/// Throws std::invalid_argument, with the offset, unless `input` is UTF-8. The functions after it
/// take only text that would pass.
void check_utf8(std::string_view input);

/// Whether `byte` is the first of a character.
inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// The first character of a text that is not empty.
Character first_character(std::string_view input);

/// The last character of a text that is not empty.
Character last_character(std::string_view input);

/// Decodes UTF-8.
std::vector<CodePoint> to_code_points(std::string_view input);

/// Encodes one code point at the end of `out`.
void append_utf8(std::string& out, CodePoint code);

/// Whether `code` has Unicode's White_Space property.
bool is_white_space(CodePoint code);

// regex.cpp
/// A compiled pattern from a tokenizer file, for text that is known to be UTF-8.
class Regex {
 public:
  /// Compiles `pattern`, as plain text if `literal`. Throws std::runtime_error if it is malformed.
  explicit Regex(std::string_view pattern, bool literal = false);

  /// Calls `visit` with the start and end offsets of each match, from the left.
  void for_each_match(std::string_view input,
                      const std::function<void(std::size_t, std::size_t)>& visit) const;

 private:
  std::shared_ptr<void> code_;
};

// normalizers.cpp and precompiled.cpp
/// A step that rewrites text before it is cut into words.
using Normalizer = std::function<std::string(std::string_view)>;

/// One of Unicode's four normalization forms.
Normalizer normal_form(bool composes, bool is_compatible);
/// Drops all combining marks.
std::string without_marks(std::string_view input);
Normalizer replacing(Regex pattern, std::string content);
/// Leaves an empty text as it is.
Normalizer prepending(std::string content);
Normalizer stripping(bool left, bool right);
/// SentencePiece's table of replacements. Throws std::runtime_error if it is malformed.
Normalizer precompiled(std::string_view table);

/// BERT's normalizer. The steps run in the order of the members.
struct BertNormalizer {
  bool clean_text;            ///< Drops control characters and turns white space into spaces.
  bool handle_chinese_chars;  ///< Puts spaces around each Han character.
  bool strip_accents;         ///< Decomposes characters and drops the non-spacing marks.
  bool lowercase;             ///< As `lowercased`.

  /// The normalized text.
  std::string operator()(std::string_view input) const;
};

// byte_level.cpp
/// Spells bytes in GPT-2's alphabet, which has one printable character for each byte.
std::string to_byte_alphabet(std::string_view bytes);

/// The inverse of to_byte_alphabet. A token with a character outside the alphabet is kept as it is.
std::string from_byte_alphabet(std::string_view token);

// pre_tokenizers.cpp
/// Receives the pieces of a text in order. A piece lasts only for the call.
using PieceSink = std::function<void(std::string_view)>;

/// A step that cuts text into pieces, none of them empty, that no token may span. It is told
/// whether its piece is the start of the whole text.
using PreTokenizer = std::function<void(std::string_view, bool, const PieceSink&)>;

/// What becomes of the delimiters at which a text is split.
enum class Delimiters { removed, isolated, merged_with_previous, merged_with_next, contiguous };

/// Splits at the matches of `pattern` or, with `invert`, at what lies between them.
PreTokenizer split(Regex pattern, Delimiters delimiters, bool invert = false);

/// Splits at white space, which is dropped, and around each punctuation mark.
PreTokenizer bert_words();

/// Splits around each run of numerals, or around each one if `individual`.
PreTokenizer digits(bool individual);

/// Splits as GPT-2 does if `use_regex`, and spells the pieces in the byte alphabet.
PreTokenizer byte_level(bool add_prefix_space, bool use_regex);

/// What SentencePiece writes for a space.
inline constexpr std::string_view space_mark = "▁";
/// Which pieces get a mark in front, if they lack one.
enum class Prepend { always, first, never };
/// Writes `mark` for each space, and if it `splits`, starts a piece at each.
PreTokenizer metaspace(std::string mark, Prepend prepend, bool splits);
}  // namespace onednnl::text::inner
