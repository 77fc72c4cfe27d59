// Devices that run generated kernels. The rest of this file is shared by the module's files alone.
module;
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>
export module onednnl.generated;
import onednnl.core;
export import :driver;
import :writer;

namespace onednnl::generated {
// programs.cpp
/// A device's compiled kernels, by their text. Any thread may use it.
class Programs {
 public:
  Programs(Driver& driver, std::span<const std::byte> blob);

  /// Builds it, unless it is here or was in the blob.
  Program get(const std::string& source);
  std::vector<std::byte> blob();
  Extent built() const;

 private:
  struct Entry {
    Program program = nullptr;
    std::string binary = {};
  };
  Driver& driver_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  Extent built_ = 0;
};

// pool.cpp
/// Keeps freed blocks for the next request of their size. The queue runs in order, so a block may
/// be handed out while earlier work still uses it.
class MemoryPool {
 public:
  explicit MemoryPool(Driver& driver) : driver_(driver) {}
  ~MemoryPool();
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  core::Memory take(Extent size);
  void give_back(core::Memory memory, Extent size);

 private:
  void release_idle();

  Driver& driver_;
  std::map<Extent, std::vector<core::Memory>> idle_;
  Extent idle_bytes_ = 0, used_bytes_ = 0, most_used_ = 0;
};

// kernel.cpp
/// What a kernel learns of the command that runs it.
struct Dispatch {
  Driver& driver;
  const core::Command& command;
  std::span<const core::Address> bases;
  core::Memory faults;
  Extent position;  ///< Of the command in its work.

  core::Address address(const Place& place) const;
};

/// The kernels of such a device: a recipe with its programs, or a user's op.
class DeviceKernel final : public core::Kernel {
 public:
  DeviceKernel(std::string name, Recipe recipe, Programs& programs);
  explicit DeviceKernel(const Task& task);

  void run(const core::Launch& launch) const override;
  std::string name() const override { return name_; }

  void launch(const Dispatch& dispatch) const;
  /// Restores what it has overwritten, if the work has failed.
  void launch_undo(const Dispatch& dispatch) const;
  [[noreturn]] void raise(std::size_t fault, Extent number) const;

  const std::uint64_t serial;  ///< No other kernel has it.
  /// For a recipe that calls a library: makes one that takes operands with any alignment.
  std::function<std::shared_ptr<const DeviceKernel>()> make_unaligned;

  /// For a user's op, which `run` runs on the host: the bytes of each input, and of the result.
  std::vector<Extent> host_sizes;

 private:
  std::string name_;
  Recipe recipe_;
  std::vector<Program> programs_;  ///< For each pass, and then for the undo.
  std::function<void(const core::Launch&)> on_host_;
  mutable std::once_flag unaligned_once_;
  mutable std::shared_ptr<const DeviceKernel> unaligned_;
};

// provider.cpp
std::unique_ptr<const core::Provider> make_provider(const Driver& driver, Programs& programs);
/// "OpenCL" or "CUDA".
const char* provider_name(const Traits& traits);

// faults.cpp
/// Which queued work has failed. Kernels report to the first record of a table on the device, and
/// each work that can fail moves that to a record of its own. The host reads them when it waits.
class FaultTable {
 public:
  FaultTable(Driver& driver, Programs& programs, MemoryPool& pool, core::FaultLog& log);
  ~FaultTable();
  FaultTable(const FaultTable&) = delete;
  FaultTable& operator=(const FaultTable&) = delete;

  core::Memory memory() const { return memory_; }
  /// Sees to it that one more work can have a record.
  void make_room();
  /// Before a work's commands. Fails it from the start if one of its sources turns out to fail.
  /// False if one is known to have failed, and the work need not run.
  bool begin(const core::Work& work);
  /// Whether the present work has failed so far. It waits.
  bool has_failed();
  /// Fails the present work from the host, so that it can be undone.
  void fail();
  /// After its commands. Work that is `abandoned` has thrown its error, and reports no other.
  void end(const core::Work& work, bool abandoned);
  /// Waits, and gives every status its fault.
  void settle();

 private:
  struct Fallible {
    std::shared_ptr<const core::Kernel> kernel;
    core::Site site;
  };
  struct Pending {
    std::shared_ptr<core::StatusWord> status;
    int record;  ///< 0 if the host knows its fault already.
  };
  void move(int from, int to);
  std::vector<int> records_of(const core::Work& work) const;

  Driver& driver_;
  MemoryPool& pool_;
  core::FaultLog& log_;
  Program mover_;
  core::Memory memory_;
  std::vector<Pending> pending_;
  std::unordered_map<const core::StatusWord*, int> record_of_;
  /// For each record in use, the commands of its work that can fail, by their positions.
  std::vector<std::map<Extent, Fallible>> fallible_ = decltype(fallible_)(1);
};
}  // namespace onednnl::generated
