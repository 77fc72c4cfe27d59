// Names for derived data, and the table through which plans share it.
module;
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
export module onednnl.core:digest;
import :error;

export namespace onednnl::core {
/// A 128-bit hash: wide enough to stand for what was hashed.
struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  Digest& add_bytes(const void* bytes, std::size_t size);
  /// The types must have no padding.
  template <class... T>
    requires(std::is_trivially_copyable_v<T> && ...)
  Digest& add(const T&... values) {
    (add_bytes(&values, sizeof values), ...);  // NOLINT(bugprone-sizeof-expression)
    return *this;
  }

  bool operator==(const Digest&) const = default;
  struct Hash {
    std::size_t operator()(const Digest& digest) const noexcept { return digest.low; }
  };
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
