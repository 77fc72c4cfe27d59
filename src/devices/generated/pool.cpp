// A device's memory. Asking a driver for it is slow, and giving it back has to wait for the queue.
module;
#include <bit>

#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
namespace {
/// At most an eighth more than was asked for.
Extent block_size(Extent size) {
  const auto eighth = static_cast<Extent>(std::bit_floor(static_cast<std::uint64_t>(size)) / 8);
  return core::round_up(std::max<Extent>(size, 1), std::max<Extent>(eighth, 1));
}
}  // namespace

MemoryPool::~MemoryPool() {
  core::attempt({}, [&] { release_idle(); });
}

core::Memory MemoryPool::take(Extent size) {
  const Extent bytes = block_size(size);
  core::Memory memory = nullptr;
  if (const auto found = idle_.find(bytes); found != idle_.end() && !found->second.empty()) {
    memory = found->second.back();
    found->second.pop_back();
    idle_bytes_ -= bytes;
  } else if (used_bytes_ + bytes <= driver_.traits.memory) {
    // Idle blocks of other sizes may add up to twice the most that was ever in use.
    const bool is_hoarding = idle_bytes_ > std::max<Extent>(2 * most_used_, 64 << 20) ||
                             used_bytes_ + idle_bytes_ + bytes > driver_.traits.memory;
    if (!is_hoarding) memory = driver_.allocate(bytes);
    if (!memory && idle_bytes_ > 0) {
      release_idle();
      memory = driver_.allocate(bytes);
    }
  }
  core::check(memory != nullptr, Errc::out_of_memory,
              "out of memory: cannot allocate {} bytes on {}, where tensors and plans hold {}",
              size, driver_.traits.name, used_bytes_);
  most_used_ = std::max(most_used_, used_bytes_ += bytes);
  return memory;
}

void MemoryPool::give_back(core::Memory memory, Extent size) {
  const Extent bytes = block_size(size);
  used_bytes_ -= bytes;
  idle_[bytes].push_back(memory);
  idle_bytes_ += bytes;
}

void MemoryPool::release_idle() {
  driver_.finish();
  for (const auto& [bytes, blocks] : std::exchange(idle_, {}))
    for (const core::Memory block : blocks) driver_.free(block, bytes);
  idle_bytes_ = 0;
}
}  // namespace onednnl::generated
