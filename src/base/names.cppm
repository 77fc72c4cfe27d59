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
inline constexpr Extent last = mixed.last();

/// The extent of this name, or `dyn` if it is empty, too long or has other characters.
constexpr Extent encode(std::string_view name) {
  for (const Alphabet& alphabet : {lower, mixed}) {
    bool fits = !name.empty() && name.size() <= alphabet.longest;
    Extent code = 0;
    for (std::size_t i = name.size(); fits && i-- > 0;) {
      Extent digit = 0;
      while (digit < alphabet.base() && alphabet.characters[digit] != name[i]) ++digit;
      fits = digit < alphabet.base();
      code = code * alphabet.base() + digit + 1;
    }
    if (fits) return alphabet.first + code;
  }
  return dyn;
}

/// The characters of a name, and a null after them.
struct Spelling {
  char text[lower.longest + 1] = {};
};

constexpr Spelling decode(Extent name) {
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
