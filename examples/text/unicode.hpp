#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace text {

/// A Unicode code point, in utf8proc's type.
using CodePoint = std::int32_t;

/// A code point and the number of bytes that it takes in UTF-8.
struct Character {
  CodePoint code;
  std::size_t size;
};

/// `bytes` with U+FFFD for each stray byte and each character that is cut short.
std::string repaired_utf8(std::string_view bytes);

/// Throws std::runtime_error, with the offset, unless `input` is UTF-8. The rest of this header
/// takes only text that would pass.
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

}  // namespace text
