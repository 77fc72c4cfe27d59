// What a device's queue is given: kernels, and the addresses that they work on.
module;
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>
export module onednnl.core:queue;
import :dims;
import :error;

export namespace onednnl::core {
class Kernel;

/// A block of a device's memory. Only that device knows what the handle stands for.
using Memory = struct MemoryBlock*;

struct Address {
  Memory memory = nullptr;
  Extent offset = 0;  ///< In bytes.

  /// The caller's own memory, for a device that shares the host's.
  static Address on_host(const void* bytes) {
    return {static_cast<Memory>(const_cast<void*>(bytes))};
  }
  /// The pointer that kernels get, on a device whose handles are pointers.
  inline std::byte* kernel_bytes() const { return reinterpret_cast<std::byte*>(memory) + offset; }
};

/// Whether two ranges of the host's memory have a byte in common.
bool overlap_on_host(Address a, Extent a_size, Address b, Extent b_size);

/// Where a command finds an array: at an offset from a base that each run chooses, or if `base` is
/// -1, in the same memory every time.
struct RelativeAddress {
  int base = -1;
  Address address = {};

  inline Address in(std::span<const Address> bases) const {
    return base < 0 ? address : Address{bases[base].memory, bases[base].offset + address.offset};
  }
};

/// One run of a kernel.
struct Command {
  std::shared_ptr<const Kernel> kernel;
  std::vector<RelativeAddress> inputs = {};
  std::vector<RelativeAddress> outputs = {};
  RelativeAddress scratch = {};
  Site site = {};  ///< The one that its errors name.
  /// It overwrites a tensor of the caller's, which a failure has to leave as it was.
  bool writes_state = false;

  inline std::size_t operand_count() const { return inputs.size() + outputs.size(); }
};

/// Never 0, and no other thread ever has it.
std::uint64_t thread_serial();

/// What a late queue has found. All the work that it fails shares it.
struct Fault {
  explicit Fault(Error cause) : error(std::move(cause)) {}

  const Error error;
  // The log's mutex guards these.
  bool is_unheard = false;    ///< It has failed some work since a caller last got it.
  std::uint64_t updater = 0;  ///< That of the work.
};

/// How some work on a late queue has ended. The host may look once it has waited for the queue.
struct StatusWord {
  std::shared_ptr<Fault> fault;
  std::uint64_t updater = 0;  ///< If the work writes state, the serial of the thread that sent it.
};

/// A device's faults that no caller has got, for nothing that they spoiled has been read.
class FaultLog {
 public:
  /// When some work has ended.
  void add(const StatusWord& status);
  /// Throws the work's fault, if it has one, which is then heard.
  void report(const StatusWord& status);
  /// Forgets those that are wanted, and gives the first of them.
  Status take(FunctionRef<bool(const Fault&)> is_wanted);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Fault>> faults_;
  std::size_t tidy_at_ = 0;
};

/// Commands that succeed or fail together. After a fault no command writes state, and those that
/// have are undone, the last first.
struct Work {
  std::span<const Command> commands;
  std::span<const Address> bases = {};
  /// With room here for the operands of any one command, the CPU allocates nothing.
  std::span<void*> pointers = {};
  /// Empty, or gets the time of each command. It must last until they have run.
  std::span<double> milliseconds = {};

  /// On a late queue, gets the first fault, where the CPU would throw it.
  std::shared_ptr<StatusWord> status = {};
  /// Those of the work that made its inputs. A fault in one of them is its own from the start.
  std::vector<std::shared_ptr<const StatusWord>> sources = {};
};
}  // namespace onednnl::core
