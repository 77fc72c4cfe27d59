// UTF-8, on utf8proc.
module;
#include <utf8proc.h>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
std::string repaired_utf8(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    auto [code, size] = first_character(bytes);
    if (code < 0) {
      // The longest start that more bytes could have made a character.
      size = 1;
      while (size < bytes.size() &&
             first_character(std::string{bytes.substr(0, size + 1)} + "\x80\x80").code >= 0)
        ++size;
    }
    append_utf8(out, code < 0 ? 0xFFFD : code);
    bytes.remove_prefix(size);
  }
  return out;
}

void check_utf8(std::string_view input) {
  for (std::size_t at = 0; at < input.size();) {
    const Character character = first_character(input.substr(at));
    if (character.code < 0) {
      const auto byte = static_cast<unsigned char>(input[at]);
      const std::string digits{"0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
      throw std::invalid_argument(
          core::text("the text is not valid UTF-8: byte 0x{} at offset {}", digits, at));
    }
    at += character.size;
  }
}

Character first_character(std::string_view input) {
  CodePoint code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(input.data()),
                                     std::ssize(input), &code);
  return {code, static_cast<std::size_t>(size)};
}

Character last_character(std::string_view input) {
  std::size_t at = input.size() - 1;
  while (!starts_character(input[at])) --at;
  return first_character(input.substr(at));
}

std::vector<CodePoint> to_code_points(std::string_view input) {
  std::vector<CodePoint> codes;
  while (!input.empty()) {
    const auto [code, size] = first_character(input);
    codes.push_back(code);
    input.remove_prefix(size);
  }
  return codes;
}

void append_utf8(std::string& out, CodePoint code) {
  utf8proc_uint8_t bytes[4];
  const auto size = static_cast<std::size_t>(utf8proc_encode_char(code, bytes));
  out.append(reinterpret_cast<const char*>(bytes), size);
}

bool is_white_space(CodePoint code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}
}  // namespace onednnl::text::inner
