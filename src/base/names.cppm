// The names of axes. A name is packed into an `Extent`, so that it passes through the same shape
// rules as a size.
module;
#include <cstddef>
#include <cstdint>
#include <string_view>
export module onednnl.core:names;
import :dims;

export namespace onednnl::core::names {
/// A name is a numeral in the first alphabet that has its characters. The codes start near the
/// lowest `Extent` and end before half of it, so `2 * name` overflows and `name / 2` is no name.
struct Alphabet {
  std::string_view characters;
  std::size_t longest;
  Extent first;  ///< The code of the empty name.

  constexpr Extent base() const { return static_cast<Extent>(characters.size()); }
  constexpr Extent last() const {
    Extent count = 0;
    for (std::size_t i = 0; i < longest; ++i) count = (count + 1) * base();
    return first + count;
  }
};
inline constexpr Alphabet lower{"_abcdefghijklmnopqrstuvwxyz", 13, INT64_MIN + 1024};
inline constexpr Alphabet mixed{"_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789",
                                9, lower.last()};
/// A name that knows its parts is shorter. Each hash of parts has such a range of codes.
inline constexpr Alphabet compound{lower.characters, 8, mixed.last()};
inline constexpr Extent compound_range = compound.last() - compound.first + 1, hashes = 1'000'003;
inline constexpr Extent last = compound.first + compound_range * hashes - 1;
static_assert(last < INT64_MIN / 2);

/// The extent of this name, or `dyn` if it is empty, too long or has other characters.
constexpr Extent encode(std::string_view name, const Alphabet& alphabet) {
  if (name.empty() || name.size() > alphabet.longest) return dyn;
  Extent code = 0;
  for (std::size_t i = name.size(); i-- > 0;) {
    Extent digit = 0;
    while (digit < alphabet.base() && alphabet.characters[digit] != name[i]) ++digit;
    if (digit == alphabet.base()) return dyn;
    code = code * alphabet.base() + digit + 1;
  }
  return alphabet.first + code;
}
constexpr Extent encode(std::string_view name) {
  const Extent code = encode(name, lower);
  return code != dyn ? code : encode(name, mixed);
}

/// Two lists share one with a chance of one in a million, and a mistake then goes unnoticed.
constexpr Extent hash_of(const Dims& parts) {
  std::uint64_t hash = 0;
  for (const Extent part : parts) {
    hash = (hash + static_cast<std::uint64_t>(part) + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return static_cast<Extent>(hash % hashes);
}
constexpr Extent encode(std::string_view name, const Dims& parts) {
  const Extent code = encode(name, compound);
  return code == dyn ? dyn : code + hash_of(parts) * compound_range;
}
/// False if the extent is a name that knows its parts, and these are not they.
constexpr bool may_consist_of(Extent extent, const Dims& parts) {
  return extent <= compound.first || extent > last || parts.contains(dyn) ||
         (extent - compound.first) / compound_range == hash_of(parts);
}

/// The characters of a name, and a null after them.
struct Spelling {
  char text[lower.longest + 1] = {};

  constexpr bool operator==(const Spelling&) const = default;
};

constexpr Spelling decode(Extent name) {
  if (name > compound.first) name = lower.first + (name - compound.first) % compound_range;
  const Alphabet& alphabet = name <= mixed.first ? lower : mixed;
  Spelling spelling;
  char* next = spelling.text;
  for (Extent code = name - alphabet.first; code > 0; code = (code - 1) / alphabet.base())
    *next++ = alphabet.characters[(code - 1) % alphabet.base()];
  return spelling;
}
}  // namespace onednnl::core::names

export namespace onednnl::core {
constexpr bool is_name(Extent extent) {
  return extent <= names::last && extent > names::lower.first;
}
/// Neither `dyn` nor a name.
constexpr bool is_size(Extent extent) { return extent >= 0; }

constexpr bool has_names(const Dims& extents) {
  for (const Extent extent : extents)
    if (is_name(extent)) return true;
  return false;
}
}  // namespace onednnl::core
