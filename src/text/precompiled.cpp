// SentencePiece's normalizer: a double-array trie whose leaves point into a list of replacements.
module;
#include <utf8proc.h>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
struct CharacterMap {
  std::vector<std::uint32_t> units;
  std::string replacements;  ///< Each ends in a zero.

  /// That of the shortest start of `input` which has one, as Hugging Face takes it.
  std::optional<std::string_view> find(std::string_view input) const {
    const auto unit_at = [this](std::size_t node) {
      return node < units.size() ? units[node] : 1U << 31;
    };
    const auto offset = [](std::uint32_t unit) { return unit >> 10 << ((unit & 1U << 9) >> 6); };
    std::size_t node = offset(unit_at(0));
    for (const unsigned char byte : input) {
      const std::uint32_t unit = unit_at(node ^= byte);
      if (byte == 0 || (unit & (1U << 31 | 0xff)) != byte) break;
      node ^= offset(unit);
      if ((unit >> 8 & 1) == 0) continue;
      const std::size_t start = unit_at(node) & 0x7fffffff;
      if (start >= replacements.size() || !starts_character(replacements[start]))
        throw ConfigError("the tokenizer's precompiled_charsmap is damaged");
      return replacements.c_str() + start;
    }
    return std::nullopt;
  }
};

std::size_t size_of_grapheme(std::string_view input) {
  Character last = first_character(input);
  utf8proc_int32_t state = 0;
  for (std::size_t size = last.size;; size += last.size) {
    if (size == input.size()) return size;
    const Character next = first_character(input.substr(size));
    if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) return size;
    last = next;
  }
}
}  // namespace

Normalizer precompiled(std::string_view table) {
  std::uint32_t size = 0;
  if (table.size() >= sizeof size) std::memcpy(&size, table.data(), sizeof size);
  if (size == 0 || size % 4 != 0 || size > table.size() - sizeof size)
    throw std::runtime_error("the precompiled_charsmap is damaged");
  const auto map = std::make_shared<CharacterMap>();
  map->units.resize(size / 4);
  std::memcpy(map->units.data(), table.data() + sizeof size, size);
  map->replacements = table.substr(sizeof size + size);
  check_utf8(map->replacements);
  return [map](std::string_view input) {
    std::string out;
    while (!input.empty()) {
      // A short grapheme is replaced as a whole if it can be, and else character by character.
      std::string_view grapheme = input.substr(0, size_of_grapheme(input));
      input.remove_prefix(grapheme.size());
      const auto whole = grapheme.size() < 6 ? map->find(grapheme) : std::nullopt;
      if (whole) out += *whole;
      while (!whole && !grapheme.empty()) {
        const std::string_view character = grapheme.substr(0, first_character(grapheme).size);
        out += map->find(character).value_or(character);
        grapheme.remove_prefix(character.size());
      }
    }
    return out;
  };
}
}  // namespace onednnl::text::inner
