// Where tensors live: a thread count, an allocator, and the buffers that come from it.
module;
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <span>
export module onednnl.core:device;

export namespace onednnl {
/// The kind of processor that an engine runs on. Only `cpu` is implemented.
enum class EngineKind { cpu, gpu };

/// Give `memory`, or both callbacks, or neither. An allocator is called from any thread that uses
/// the engine, and fails by throwing or by returning null.
struct EngineOptions {
  EngineKind kind = EngineKind::cpu;
  int threads = 0;  ///< 0 takes OpenMP's default, which `OMP_NUM_THREADS` sets.
  std::pmr::memory_resource* memory = nullptr;  ///< Must outlive everything made on the engine.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate = {};
  std::function<void(void* pointer, std::size_t bytes, std::size_t alignment)> free = {};
};
}  // namespace onednnl

export namespace onednnl::core {
inline constexpr int max_threads = 1024;
/// Of every buffer that the library allocates.
inline constexpr std::size_t alignment = 64;

/// Checked options, with `threads` and both callbacks filled in. Whatever was made on a device
/// shares it, so that tensors and plans may outlive their `Engine`.
using Device = std::shared_ptr<const EngineOptions>;

Device make_device(EngineOptions options);
/// The device of this thread's innermost `DeviceScope`, or the process's default.
const Device& current_device();

/// While one lives, this thread makes new tensors on `device`.
class DeviceScope {
 public:
  explicit DeviceScope(Device device) noexcept;
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  Device outer_;
};

/// The thread count to use now: one inside a caller's parallel region, where more can hang oneDNN.
int usable_threads(int wanted);

class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int outer_;
};

/// Bytes: our own, or someone else's, which we only read.
class Buffer {
 public:
  /// Fills `to` with the bytes from `offset` on, the same each time, or throws. Any thread may
  /// call.
  using Reader = std::function<void(std::int64_t offset, std::span<std::byte> to)>;

  /// Allocates, uninitialised.
  Buffer(Device device, std::int64_t size);
  /// Without an `owner` to keep them alive, the bytes are borrowed.
  Buffer(Device device, const void* bytes, std::int64_t size, std::shared_ptr<const void> owner);
  /// Allocates and reads on first use, and keeps the bytes from then on.
  Buffer(Device device, std::int64_t size, Reader reader);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const Device& device() const { return device_; }
  std::int64_t size() const { return size_; }
  bool is_owned() const { return owned_; }
  bool is_borrowed() const { return !owned_ && !owner_; }
  /// Throws if they have yet to be read, and cannot be.
  std::byte* bytes() const {
    std::byte* resident = bytes_.load(std::memory_order_acquire);
    return resident ? resident : read_in();
  }
  /// A copy of a part of a buffer that has yet to be read, which stays so. Null for any other.
  std::shared_ptr<Buffer> peek(std::int64_t offset, std::int64_t size) const;

  /// Names the contents: no other buffer has this number, and `touch` replaces it.
  std::uint64_t serial() const { return serial_; }
  void touch();

 private:
  std::byte* read_in() const;

  Device device_;
  mutable std::atomic<std::byte*> bytes_;
  std::int64_t size_;
  bool owned_;
  std::uint64_t serial_;
  std::shared_ptr<const void> owner_;
  mutable std::mutex reading_;
  mutable Reader reader_;
};
}  // namespace onednnl::core
