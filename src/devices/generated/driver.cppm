// What a device that runs generated kernels needs of OpenCL or CUDA, and of their libraries.
module;
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.generated:driver;
import onednnl.core;

export namespace onednnl::generated {
/// The threads of every group. Groups are counted along one axis.
inline constexpr int group_size = 256;
/// Of every kernel.
inline constexpr const char* kernel_name = "run";

enum class Dialect { opencl, cuda };
/// A generated kernel, after the few lines that make it OpenCL C or CUDA C++.
std::string in_dialect(Dialect dialect, std::string_view kernel);

struct Traits {
  EngineKind kind = EngineKind::opencl;
  std::string name = {};
  /// The device, the driver and the compiler's options. A binary holds only where this is the same.
  std::string identity = {};
  int ordinal = 0;    ///< Among the machine's CUDA devices.
  Extent memory = 0;  ///< In bytes.
  bool has_f64 = true;
  /// Kernels count in 32 bits while none of their numbers is above this.
  Extent largest_short_index = Extent{1} << 29;
};

/// A library's kernel for one shape.
struct LibraryCall {
  std::string name;
  Extent workspace = 0;  ///< In bytes.
  /// Queues it. The pointers are aligned as the two constants below say.
  std::function<void(std::span<void* const> operands, void* result, void* workspace)> run;
};
inline constexpr Extent library_alignment = 16, workspace_alignment = 256;

/// How a library would run a task's first op, without its scale and its bias.
struct LibraryOffer {
  const char* name;
  std::vector<core::Dims>
      reads;  ///< The strides of the first operands, which are all that it reads.
  core::Dims writes;
  core::DType dtype;
  /// Nothing, if the library has no kernel for it after all.
  std::function<std::optional<LibraryCall>()> build;
};

class Library {
 public:
  virtual ~Library() = default;
  /// Whether it has an offer may not depend on strides.
  virtual std::optional<LibraryOffer> offer(const core::Task& task,
                                            const Attributes& attributes) const = 0;
};

/// A compiled kernel, which lives as long as its driver.
using Program = struct LoadedProgram*;

/// One queue, in order, on one device. Its calls are made by one thread at a time, but for `build`
/// and `load`. Faults are thrown.
class Driver {
 public:
  Driver() = default;
  virtual ~Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  virtual Program build(std::string_view kernel) = 0;
  /// From what `binary` gave on a device of the same identity.
  virtual Program load(std::string_view binary) = 0;
  virtual std::string binary(Program program) = 0;

  /// Null if there is none.
  virtual core::Memory allocate(Extent size) = 0;
  /// Nothing in the queue uses it.
  virtual void free(core::Memory memory, Extent size) noexcept = 0;
  virtual void upload(std::vector<std::byte> from, core::Address to) = 0;
  /// Waits for the queue.
  virtual void download(core::Address from, std::span<std::byte> to) = 0;

  /// A kernel's parameters are its buffers, and then one struct of all its numbers.
  virtual void launch(Program program, Extent groups, std::span<const core::Memory> buffers,
                      std::span<const Extent> numbers) = 0;
  /// Queues what `launches` does, which is the same whenever the key is.
  virtual void replay(const core::Digest& /*key*/, core::FunctionRef<void()> launches) {
    launches();
  }
  /// Sees to it that the queue starts.
  virtual void flush() {}
  virtual void finish() = 0;

  Traits traits;
  std::vector<std::unique_ptr<const Library>> libraries;
};

/// Fails if the blob is damaged or foreign, or if the device gets a small kernel wrong.
core::DevicePtr make_device(std::unique_ptr<Driver> driver, std::span<const std::byte> cache_blob);

/// A shared library that is opened at run time, and never closed.
class SharedLibrary {
 public:
  /// Fails if it is not installed. `role` says what it is, for that error.
  SharedLibrary(std::string file, std::string_view role);

  /// Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  /// Fails if it has none of that name.
  Symbol operator[](const char* name) const;

 private:
  std::string file_;
  void* handle_;
};

// Each is defined beside its driver.
/// With `only_gpu`, the default device is never a CPU.
extern "C++" std::unique_ptr<Driver> open_opencl(const EngineOptions& options, bool only_gpu);
extern "C++" std::unique_ptr<Driver> open_cuda(const EngineOptions& options);
}  // namespace onednnl::generated
