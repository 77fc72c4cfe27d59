module;
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/process.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
// The finaliser of SplitMix64.
std::uint64_t mixed(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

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

Digest& Digest::add_bytes(const void* bytes, std::size_t size) {
  for (std::size_t i = 0; i < size; i += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(bytes) + i, std::min<std::size_t>(8, size - i));
    low = mixed(low + word + 0x9e3779b97f4a7c15U);
    high = mixed(std::rotl(high, 23) ^ word ^ 0xd1b54a32d192ed03U) + low;
  }
  return *this;
}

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
