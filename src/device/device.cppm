// Where tensors live and kernels run, and the buffers that come from there.
module;
#include <any>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>
export module onednnl.core:device;
import :dims;
import :dtype;
import :error;
import :queue;

export namespace onednnl {
/// What an engine runs on. `sycl`, `opencl` and `cuda` need the Meson options of those names. `gpu`
/// takes the first GPU that CUDA finds, or else OpenCL.
enum class EngineKind { cpu, gpu, sycl, opencl, cuda };

/// Give `memory`, or both callbacks, or neither. An allocator is called from any thread that uses
/// the engine, and fails by throwing or by returning null. For OpenCL its blocks are `cl_mem`s, and
/// for CUDA pointers to the device's memory.
struct EngineOptions {
  EngineKind kind = EngineKind::cpu;
  int threads = 0;  ///< 0 takes OpenMP's default, which `OMP_NUM_THREADS` sets.
  std::pmr::memory_resource* memory = nullptr;  ///< Must outlive everything made on the engine.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate = {};
  std::function<void(void* pointer, std::size_t bytes, std::size_t alignment)> free = {};
  /// A `sycl::device`, a `cl_device_id` or CUDA's number of a GPU. Nothing takes the default one.
  std::any device = {};
  /// A `sycl::context` or a `cl_context` that has the device, or nothing for one of the engine's.
  std::any context = {};
  /// For a CUDA engine: the `cudaStream_t` for all its work, or nothing for one of its own.
  std::any stream = {};
  /// For OpenCL and CUDA: what `Engine::cache_blob` gave. It is not needed once the engine is made.
  std::span<const std::byte> cache_blob = {};
};
}  // namespace onednnl

export namespace onednnl::core {
inline constexpr int max_threads = 1024;
/// Of every buffer that the library allocates.
inline constexpr std::size_t alignment = 64;

/// An option that names one of a driver's objects. Fails if it holds another type.
template <class T>
std::optional<T> option_as(const std::any& option, const char* name, const char* type) {
  if (!option.has_value()) return std::nullopt;
  const T* value = std::any_cast<T>(&option);
  check(value != nullptr, Errc::invalid_arguments, "the option `{}` is not {}", name, type);
  return *value;
}

/// Greater than every number that it gave before, on any thread.
std::uint64_t next_serial();

class Provider;
class Value;
struct Node;

/// Memory, a queue that runs kernels in order, and the providers of those kernels. Any thread may
/// use it.
///
/// A host device, such as the CPU, shares the host's memory, and has run its work when `enqueue`
/// returns. The memory of any other is out of the host's reach, and its queue may run late.
class Device {
 public:
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  inline bool is_host() const { return memory_space == 0; }

  /// Uninitialised. Throws if there is none.
  virtual Memory allocate(Extent size) const = 0;
  /// The work that is already queued may still use the memory.
  virtual void free(Memory memory, Extent size) const noexcept = 0;

  /// A late queue keeps its own copy of the commands, and so their kernels. Call `submit`.
  virtual void enqueue(const Work& work) const = 0;
  /// Finishes the queued work, and gives each status its fault and adds it to `faults`.
  virtual void wait() const {}
  /// Finishes the queued work, and leaves its faults to the next wait.
  virtual void finish() const noexcept {}
  /// After a wait. Call `to_host`.
  virtual void download(Address from, std::span<std::byte> to) const = 0;
  /// Takes its turn in the queue. Call `to_device`.
  virtual void upload(std::vector<std::byte> from, Address to) const = 0;

  /// It gathers the candidates of all the libraries that the device has.
  virtual const Provider& provider() const = 0;
  /// A kernel that copies its input into other strides. It cannot fail.
  virtual std::shared_ptr<const Kernel> copy_kernel(DType dtype, const Layout& from,
                                                    const Dims& to) const = 0;
  /// A kernel that fails if its gapless, floating input holds a NaN or an infinity.
  virtual std::shared_ptr<const Kernel> finite_check(DType dtype, const Dims& shape) const = 0;

  /// Copies the elements of a value into another, which is new unless it `is_state`.
  virtual void copy(const Value& from, const Value& to, bool is_state) const;
  /// The result of an op so small that making a kernel would take longer than the work, if the
  /// device has a shortcut for it.
  virtual std::optional<Value> run_small(const Node& node, std::span<const Value> inputs) const;

  /// Whether its large blocks lie on huge pages, and its others in the C library's heap.
  virtual bool has_huge_pages() const { return false; }
  /// Among the machine's devices of its kind.
  virtual int ordinal() const { return 0; }
  /// The programs that it has built or was made with. Fails for a device that builds none.
  virtual std::vector<std::byte> cache_blob() const;
  /// How many it has built from their source.
  virtual Extent kernels_built() const { return 0; }

  const std::string name;  ///< For errors.
  const EngineKind kind;
  const int threads;
  /// Devices with one number can read each other's memory. The host's is 0.
  const std::uint64_t memory_space;
  mutable FaultLog faults;

 protected:
  Device(std::string device_name, EngineKind device_kind, int thread_count, bool on_host);
};

/// Whatever was made on a device shares it, so that tensors and plans may outlive their `Engine`.
using DevicePtr = std::shared_ptr<const Device>;

// A later layer defines these.
extern "C++" DevicePtr make_device(EngineOptions options);
/// A `cudnnTensorDescriptor_t` of four axes.
extern "C++" std::shared_ptr<void> make_cudnn_descriptor(DType dtype, const Layout& layout);
extern "C++" Layout read_cudnn_descriptor(DType dtype, void* descriptor);

/// Refuses a feature that works on the caller's own memory.
inline void require_host(const Device& device) {
  check(device.is_host(), Errc::unimplemented,
        "it needs the host's memory, which {} does not share", device.name);
}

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

class Encoding;

/// Bytes: our own, or someone else's, which we only read.
class DeviceBuffer {
 public:
  /// Fills `to` with the bytes from `offset` on, the same each time, or throws. Any thread may
  /// call.
  using Reader = std::function<void(std::int64_t offset, std::span<std::byte> to)>;

  /// Allocates, uninitialised.
  DeviceBuffer(DevicePtr device, std::int64_t size);
  /// Memory that the device can reach. Without an `owner` to keep them alive, the bytes are
  /// borrowed.
  DeviceBuffer(DevicePtr device, const void* bytes, std::int64_t size,
               std::shared_ptr<const void> owner);
  /// Allocates and reads on first use, and keeps the bytes from then on.
  DeviceBuffer(DevicePtr device, std::int64_t size, Reader reader);
  ~DeviceBuffer();
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;

  inline const DevicePtr& device() const { return device_; }
  inline std::int64_t size() const { return size_; }
  inline bool is_owned() const { return owned_; }
  inline bool is_borrowed() const { return !owned_ && !owner_; }
  /// Throws if the bytes have yet to be read, and cannot be.
  inline Address address() const {
    MemoryBlock* resident = memory_.load(std::memory_order_acquire);
    return {resident ? resident : read_in()};
  }
  /// For a device's own kernels. All other code goes through `to_host` and `to_device`.
  inline std::byte* kernel_bytes() const { return address().kernel_bytes(); }
  /// A copy of a part of a buffer that has yet to be read, which stays so. Null for any other.
  std::shared_ptr<DeviceBuffer> peek(std::int64_t offset, std::int64_t size) const;

  /// Names the contents: no other buffer has this number, and `touch` replaces it.
  std::uint64_t serial() const { return serial_; }
  void touch();

  /// That of the work which fills it, on a late queue. After a fault the bytes mean nothing.
  std::shared_ptr<const StatusWord> status;
  /// What the reader decodes, if the bytes are those of an encoded value.
  std::shared_ptr<const Encoding> encoding;
  /// For a key-value cache: the run of tokens that was last written to copies of it.
  std::atomic<std::int64_t> copied_from = 0, copied_to = 0;

 private:
  Memory read_in() const;

  DevicePtr device_;
  mutable std::atomic<Memory> memory_;
  std::int64_t size_;
  bool owned_;
  std::uint64_t serial_;
  std::shared_ptr<const void> owner_;
  mutable std::mutex reading_;
  mutable Reader reader_;
};

/// For packed weights, which stay and are read from end to end. Those that are too small for huge
/// pages of their own share some, which makes a language model a sixth faster, and keeps them out
/// of the gaps that short-lived blocks leave in the heap.
std::shared_ptr<DeviceBuffer> lasting_buffer(const DevicePtr& device, std::int64_t size);
}  // namespace onednnl::core
