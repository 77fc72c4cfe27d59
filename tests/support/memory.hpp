// Ways to watch memory.
#pragma once
#include <malloc.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <limits>
#include <memory_resource>
#include <new>

namespace checks {
/// Counts what is held, and fails the allocation that `fail_in` counts down to.
class CountingResource final : public std::pmr::memory_resource {
 public:
  std::atomic<std::int64_t> bytes = 0;
  std::atomic<std::int64_t> peak = 0;  ///< Exact while one thread allocates.
  std::atomic<std::int64_t> allocations = 0;
  std::atomic<std::int64_t> fail_in = std::numeric_limits<std::int64_t>::max();

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (fail_in-- == 0) throw std::bad_alloc{};
    ++allocations;
    if (const std::int64_t now = bytes += static_cast<std::int64_t>(size); now > peak) peak = now;
    return std::pmr::new_delete_resource()->allocate(size, alignment);
  }
  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
    bytes -= static_cast<std::int64_t>(size);
    std::pmr::new_delete_resource()->deallocate(block, size, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

/// The process's resident memory that no file backs, without the free blocks that malloc keeps.
inline double private_megabytes() {
  malloc_trim(0);
  std::int64_t size = 0, resident = 0, shared = 0;
  std::ifstream{"/proc/self/statm"} >> size >> resident >> shared;
  return static_cast<double>(resident - shared) * 4096 / 1e6;
}

/// AddressSanitizer holds freed memory back, so that the resident size says nothing.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
inline constexpr bool memory_is_measurable = false;
#else
inline constexpr bool memory_is_measurable = true;
#endif
}  // namespace checks
