// Names for derived data, and the table through which plans share it.
module;
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
export module onednnl.core:digest;
import :error;

export namespace onednnl::core {
/// A 128-bit hash, by XXH3: wide enough to stand for what was hashed. It may differ between
/// releases, so no file or result may depend on one.
struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  static Digest of(const void* bytes, std::size_t size) noexcept;
  Digest& add_bytes(const void* bytes, std::size_t size);
  /// The types must have no padding. One call with several values is faster than a call for each.
  template <class... T>
    requires(std::is_trivially_copyable_v<T> && ...)
  Digest& add(const T&... values) {
    // Each value starts a word, for a load that spans two recent stores would stall.
    // NOLINTBEGIN(bugprone-sizeof-expression,bugprone-multi-level-implicit-pointer-conversion)
    std::uint64_t words[(2 + ... + ((sizeof(T) + 7) / 8))];
    std::uint64_t* next = words + 2;
    words[0] = low, words[1] = high;
    ((next = put<sizeof(T)>(next, &values)), ...);
    // NOLINTEND(bugprone-sizeof-expression,bugprone-multi-level-implicit-pointer-conversion)
    return *this = of(words, sizeof words);
  }

  bool operator==(const Digest&) const = default;
  struct Hash {
    std::size_t operator()(const Digest& digest) const noexcept { return digest.low; }
  };

 private:
  template <std::size_t Size>
  static std::uint64_t* put(std::uint64_t* words, const void* bytes) {
    constexpr std::size_t whole = Size / 8;
    std::memcpy(words, bytes, whole * 8);
    if (Size % 8 == 0) return words + whole;
    std::uint64_t rest = 0;
    std::memcpy(&rest, static_cast<const char*>(bytes) + whole * 8, Size % 8);
    words[whole] = rest;
    return words + whole + 1;
  }
};

std::shared_ptr<void> find_shared(const Digest& digest);
/// Returns the object that another thread offered first, if one did.
std::shared_ptr<void> offer_shared(const Digest& digest, std::shared_ptr<void> object);

/// The living object with this digest, or else a new one. The table keeps nothing alive: folded
/// and packed weights go when the last plan that uses them does.
template <class T, class Make>
std::shared_ptr<T> shared(const Digest& digest, const Make& make) {
  std::shared_ptr<void> object = find_shared(digest);
  if (!object) object = offer_shared(digest, make());
  return std::static_pointer_cast<T>(object);
}
}  // namespace onednnl::core
