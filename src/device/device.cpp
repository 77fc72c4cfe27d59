module;
#include <atomic>
#include <mutex>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
void read_into(const DeviceBuffer& buffer, const DeviceBuffer::Reader& reader, Extent offset) {
  const ThreadScope threads{usable_threads(buffer.device()->threads)};
  to_device(*buffer.device(), buffer.address(), buffer.size(), [&](std::byte* first) {
    reader(offset, {first, static_cast<std::size_t>(buffer.size())});
  });
}
}  // namespace

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

Device::Device(std::string device_name, EngineKind device_kind, int thread_count, bool on_host)
    : name(std::move(device_name)),
      kind(device_kind),
      threads(thread_count),
      memory_space(on_host ? 0 : next_serial()) {}

std::optional<Value> Device::run_small(const Node& /*node*/,
                                       std::span<const Value> /*inputs*/) const {
  return std::nullopt;
}

std::vector<std::byte> Device::cache_blob() const {
  fail(Errc::unimplemented, "{} builds no programs, and so has no cache blob", name);
}

int usable_threads(int wanted) { return allowed_threads(wanted); }

ThreadScope::ThreadScope(int threads) : outer_(exchange_threads(threads)) {}
ThreadScope::~ThreadScope() { exchange_threads(outer_); }

DeviceBuffer::DeviceBuffer(DevicePtr device, std::int64_t size)
    : device_(std::move(device)),
      memory_(device_->allocate(size)),
      size_(size),
      owned_(true),
      serial_(next_serial()) {}

DeviceBuffer::DeviceBuffer(DevicePtr device, const void* bytes, std::int64_t size,
                           std::shared_ptr<const void> owner)
    : device_(std::move(device)),
      memory_(Address::on_host(bytes).memory),
      size_(size),
      owned_(false),
      serial_(next_serial()),
      owner_(std::move(owner)) {}

DeviceBuffer::DeviceBuffer(DevicePtr device, std::int64_t size, Reader reader)
    : device_(std::move(device)),
      memory_(nullptr),
      size_(size),
      owned_(true),
      serial_(next_serial()),
      reader_(std::move(reader)) {}

DeviceBuffer::~DeviceBuffer() {
  MemoryBlock* resident = memory_.load(std::memory_order_relaxed);
  if (owned_ && resident) device_->free(resident, size_);
}

Memory DeviceBuffer::read_in() const {
  const CriticalSection section;
  const std::scoped_lock lock{reading_};
  if (!reader_) return memory_;
  DeviceBuffer filled{device_, size_};
  read_into(filled, reader_, 0);
  reader_ = nullptr;
  return memory_ = filled.memory_.exchange(nullptr);
}

std::shared_ptr<DeviceBuffer> DeviceBuffer::peek(std::int64_t offset, std::int64_t size) const {
  const CriticalSection section;
  std::unique_lock lock{reading_};
  const Reader reader = reader_;
  lock.unlock();
  if (!reader) return nullptr;
  // Kernels that keep their copy, one for each shape, then keep the same one.
  return shared<DeviceBuffer>(Digest{}.add("peek", serial_, offset, size), [&] {
    auto part = std::make_shared<DeviceBuffer>(device_, size);
    read_into(*part, reader, offset);
    return part;
  });
}

void DeviceBuffer::touch() { serial_ = next_serial(); }

std::shared_ptr<DeviceBuffer> lasting_buffer(const DevicePtr& device, Extent size) {
  constexpr Extent least = 32 << 10, huge_page = 2 << 20, largest_slab = 16 * huge_page;
  if (!device->has_huge_pages() || size < least || size > 4 * huge_page)
    return std::make_shared<DeviceBuffer>(device, size);
  // Each slab has twice the size of the one before, so a small model takes little more than it
  // needs.
  static constinit Mutex mutex;
  static std::weak_ptr<DeviceBuffer>& latest = *new std::weak_ptr<DeviceBuffer>;
  static constinit Extent used = 0;
  std::shared_ptr<DeviceBuffer> slab, full;
  const std::scoped_lock lock{mutex};
  slab = latest.lock();
  if (!slab || slab->device() != device || size > slab->size() - used) {
    full = std::move(slab);
    latest = slab = std::make_shared<DeviceBuffer>(
        device, std::clamp(full ? 2 * full->size() : 0, size, largest_slab));
    used = 0;
  }
  std::byte* first = slab->kernel_bytes() + std::exchange(used, used + round_up(size, alignment));
  return std::make_shared<DeviceBuffer>(device, first, size, slab);
}
}  // namespace onednnl::core
