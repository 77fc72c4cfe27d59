module;
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <new>
#include <span>
#include <utility>

#include "base/parallel.hpp"
#include "base/process.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t page = std::size_t{64} << 10;  // The largest small page of x86 and Arm.

std::size_t padded(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Large blocks are mapped, so that they go back to the system when freed, and start on a huge
// page, which makes first touch several times cheaper.
void* system_allocate(std::size_t bytes, std::size_t boundary) {
  if (bytes < huge_page) return std::aligned_alloc(boundary, padded(bytes, boundary));
  const std::size_t size = padded(bytes, page);
  void* mapped =
      mmap(nullptr, size + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t lead = padded(address, huge_page) - address;
  std::byte* block = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(block + size, huge_page - lead);
  madvise(block, size, MADV_HUGEPAGE);
  return block;
}

void system_free(void* block, std::size_t bytes, std::size_t /*boundary*/) {
  if (bytes < huge_page)
    std::free(block);
  else
    munmap(block, padded(bytes, page));
}

std::size_t block_size(std::int64_t size) { return std::max<std::size_t>(size, 1); }

std::byte* allocate(const EngineOptions& device, std::int64_t size) {
  void* block = nullptr;
  try {
    block = device.allocate(block_size(size), alignment);
  } catch (...) {
    block = nullptr;
  }
  check(block != nullptr, Errc::out_of_memory, "out of memory: cannot allocate {} bytes", size);
  if (reinterpret_cast<std::uintptr_t>(block) % alignment != 0) {
    device.free(block, block_size(size), alignment);
    fail(Errc::invalid_arguments, "the allocator ignored the alignment of {} bytes", alignment);
  }
  return static_cast<std::byte*>(block);
}

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

// Never destroyed: the destructors of other thread-local objects may still use it.
Device& scoped_device() {
  alignas(Device) thread_local std::byte room[sizeof(Device)];
  thread_local auto* const device = new (room) Device;
  return *device;
}
}  // namespace

Device make_device(EngineOptions options) {
  check(options.kind == EngineKind::cpu, Errc::unimplemented,
        "there is no GPU engine: it needs a SYCL or OpenCL build of oneDNN with their allocators, "
        "and the library's own kernels run on the CPU only");
  check(options.threads >= 0 && options.threads <= max_threads, Errc::invalid_arguments,
        "the thread count {} is not between 0 and {}", options.threads, max_threads);
  check(!options.allocate == !options.free, Errc::null_pointer,
        "an allocator needs both callbacks, and `{}` is missing",
        options.free ? "allocate" : "free");
  check(!options.memory || !options.allocate, Errc::invalid_arguments,
        "give a memory resource or callbacks, not both");
  const int standard = std::min(current_threads(), max_threads);
  attach_to_process();
  if (options.threads == 0) options.threads = standard;
  if (options.memory) {
    options.allocate = std::bind_front(&std::pmr::memory_resource::allocate, options.memory);
    options.free = std::bind_front(&std::pmr::memory_resource::deallocate, options.memory);
  } else if (!options.allocate) {
    options.allocate = system_allocate;
    options.free = system_free;
  }
  return std::make_shared<const EngineOptions>(std::move(options));
}

const Device& current_device() {
  if (const Device& scoped = scoped_device()) return scoped;
  // Never destroyed: other threads and static destructors may still make tensors at exit. It has no
  // guard, which a child of `fork` could inherit held.
  static std::atomic<const Device*> standard = nullptr;
  if (!standard) {
    const Device *none = nullptr, *made = new Device{make_device({})};
    if (!standard.compare_exchange_strong(none, made)) delete made;
  }
  return *standard;
}

DeviceScope::DeviceScope(Device device) noexcept
    : outer_(std::exchange(scoped_device(), std::move(device))) {}
DeviceScope::~DeviceScope() { scoped_device() = std::move(outer_); }

int usable_threads(int wanted) { return allowed_threads(wanted); }

ThreadScope::ThreadScope(int threads) : outer_(exchange_threads(threads)) {}
ThreadScope::~ThreadScope() { exchange_threads(outer_); }

Buffer::Buffer(Device device, std::int64_t size)
    : device_(std::move(device)),
      bytes_(allocate(*device_, size)),
      size_(size),
      owned_(true),
      serial_(next_serial()) {}

Buffer::Buffer(Device device, const void* bytes, std::int64_t size,
               std::shared_ptr<const void> owner)
    : device_(std::move(device)),
      bytes_(static_cast<std::byte*>(const_cast<void*>(bytes))),
      size_(size),
      owned_(false),
      serial_(next_serial()),
      owner_(std::move(owner)) {}

Buffer::Buffer(Device device, std::int64_t size, Reader reader)
    : device_(std::move(device)),
      bytes_(nullptr),
      size_(size),
      owned_(true),
      serial_(next_serial()),
      reader_(std::move(reader)) {}

Buffer::~Buffer() {
  std::byte* resident = bytes_.load(std::memory_order_relaxed);
  if (owned_ && resident) device_->free(resident, block_size(size_), alignment);
}

std::byte* Buffer::read_in() const {
  const CriticalSection section;
  const std::scoped_lock lock{reading_};
  if (!reader_) return bytes_;
  Buffer filled{device_, size_};
  const ThreadScope threads{usable_threads(device_->threads)};
  reader_(0, {filled.bytes(), static_cast<std::size_t>(size_)});
  reader_ = nullptr;
  return bytes_ = filled.bytes_.exchange(nullptr);
}

std::shared_ptr<Buffer> Buffer::peek(std::int64_t offset, std::int64_t size) const {
  const CriticalSection section;
  std::unique_lock lock{reading_};
  const Reader reader = reader_;
  lock.unlock();
  if (!reader) return nullptr;
  // Kernels that keep their copy, one for each shape, then keep the same one.
  return shared<Buffer>(Digest{}.add("peek", serial_, offset, size), [&] {
    auto part = std::make_shared<Buffer>(device_, size);
    const ThreadScope threads{usable_threads(device_->threads)};
    reader(offset, {part->bytes(), static_cast<std::size_t>(size)});
    return part;
  });
}

void Buffer::touch() { serial_ = next_serial(); }
}  // namespace onednnl::core
