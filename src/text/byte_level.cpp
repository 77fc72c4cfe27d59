// GPT-2's alphabet for bytes.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

// The bytes that Latin-1 prints stand for themselves; the others take the places from U+0100 on.
constexpr std::array<CodePoint, 256> alphabet = [] {
  std::array<CodePoint, 256> codes{};
  CodePoint byte = 0;
  CodePoint spare = 0x100;
  for (CodePoint& code : codes) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    code = printable ? byte : spare++;
    ++byte;
  }
  return codes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelled;
  for (const char byte : bytes) append_utf8(spelled, alphabet[static_cast<unsigned char>(byte)]);
  return spelled;
}

std::string from_byte_alphabet(std::string_view token) {
  std::string bytes;
  for (const CodePoint code : to_code_points(token)) {
    const auto byte = std::ranges::find(alphabet, code) - alphabet.begin();
    if (byte == std::ssize(alphabet)) return std::string(token);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}
}  // namespace onednnl::text::inner
