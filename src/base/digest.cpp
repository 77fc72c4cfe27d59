module;
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/process.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
constinit Mutex mutex;

struct Table {
  std::unordered_map<Digest, std::weak_ptr<void>, Digest::Hash> objects;
  std::size_t sweep_at = 0;
};

Table& table() {
  static Table& instance = *new Table;  // Never destroyed: plans may outlive statics.
  return instance;
}
}  // namespace

Digest Digest::of(const void* bytes, std::size_t size) noexcept {
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  return {hash.low64, hash.high64};
}

Digest& Digest::add_bytes(const void* bytes, std::size_t size) { return add(of(bytes, size)); }

std::shared_ptr<void> find_shared(const Digest& digest) {
  const std::scoped_lock lock{mutex};
  const auto found = table().objects.find(digest);
  return found == table().objects.end() ? nullptr : found->second.lock();
}

std::shared_ptr<void> offer_shared(const Digest& digest, std::shared_ptr<void> object) {
  const std::scoped_lock lock{mutex};
  auto& [objects, sweep_at] = table();
  if (objects.size() >= sweep_at) {
    std::erase_if(objects, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * objects.size() + 64;
  }
  std::weak_ptr<void>& entry = objects[digest];
  if (auto first = entry.lock()) return first;
  entry = object;
  return object;
}
}  // namespace onednnl::core
