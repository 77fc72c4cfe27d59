#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
// Last, because it imports.
#include "harness/late_device.hpp"

namespace harness {
namespace {
using namespace onednnl;
using core::Address;
using core::Value;

std::atomic<int> kernels_in_queues = 0;

/// Blocks whose sizes are powers of two, in one mapping that is locked and unlocked as a whole.
class ProtectedMemory {
 public:
  /// Null if it is full.
  std::byte* take(Extent size) {
    const std::size_t length = length_for(size);
    if (auto found = spare_.find(length); found != spare_.end())
      return spare_.extract(found).mapped();
    if (length > capacity - used_) return nullptr;
    return first_ + std::exchange(used_, used_ + length);
  }
  void give_back(std::byte* block, Extent size) { spare_.emplace(length_for(size), block); }

  void while_unlocked(core::FunctionRef<void()> work) const {
    const std::size_t length = used_;
    if (mprotect(first_, length, PROT_READ | PROT_WRITE) != 0) std::abort();
    work();
    if (mprotect(first_, length, PROT_NONE) != 0) std::abort();
  }

 private:
  static constexpr std::size_t capacity = std::size_t{1} << 30;
  static std::size_t length_for(Extent size) {
    return std::bit_ceil(std::max<std::size_t>(size, core::alignment));
  }

  std::byte* first_ = static_cast<std::byte*>(
      mmap(nullptr, capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used_ = 0;
  std::multimap<std::size_t, std::byte*> spare_;
};

/// Offers the CPU's kernels, and builds them from constants that it has brought to the host.
class BorrowedKernels final : public core::Provider {
 public:
  explicit BorrowedKernels(core::DevicePtr cpu) : cpu_(std::move(cpu)) {}

  void offer(const core::Task& task, const core::Target& target,
             std::vector<core::Candidate>& candidates) const override {
    const std::size_t first = candidates.size();
    cpu_->provider().offer(task, target, candidates);
    for (core::Candidate& candidate : std::span{candidates}.subspan(first)) {
      candidate.build = [this, build = candidate.build](core::Task on_host, core::Target on_cpu,
                                                        const core::Candidate& chosen) {
        for (core::Operand& operand : on_host.operands) {
          if (operand.constant)
            operand.constant = [this, get = operand.constant] { return host_copy(get()); };
          if (operand.constant_rows)
            operand.constant_rows = [this, get = operand.constant_rows](Extent begin, Extent end) {
              return host_copy(get(begin, end));
            };
        }
        on_cpu.device = cpu_;
        const core::DeviceScope scope{cpu_};
        return build(on_host, on_cpu, chosen);
      };
    }
  }
  bool sums_int8_exactly() const override { return cpu_->provider().sums_int8_exactly(); }

 private:
  Value host_copy(const Value& value) const {
    const auto bytes = core::to_host(value);
    const core::DeviceScope scope{cpu_};
    return Value::wrap(value.dtype(), value.shape(), value.strides(), bytes.get(),
                       core::footprint(value.shape(), value.strides()), bytes);
  }

  core::DevicePtr cpu_;
};

/// A command with its addresses resolved.
struct Dispatch {
  Dispatch(const core::Command& given, std::span<const Address> bases)
      : command(given), scratch(given.scratch.in(bases).kernel_bytes()) {
    for (const core::RelativeAddress& input : given.inputs)
      inputs.push_back(input.in(bases).kernel_bytes());
    for (const core::RelativeAddress& output : given.outputs)
      outputs.push_back(output.in(bases).kernel_bytes());
  }
  core::Launch launch() const { return {inputs, outputs, scratch}; }

  core::Command command;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::byte* scratch;
};

/// As on a GPU, a fault stops nothing. It sets the status word, which only the commands that write
/// state look at.
void run_dispatches(std::span<const Dispatch> dispatches, std::shared_ptr<core::Fault>& fault,
                    std::span<double> milliseconds) {
  using Clock = std::chrono::steady_clock;
  std::vector<const Dispatch*> state_writers;
  for (const Dispatch& dispatch : dispatches) {
    const core::Command& command = dispatch.command;
    if (command.writes_state && fault) continue;
    const Clock::time_point start = Clock::now();
    const core::Status thrown =
        core::attempt(command.site, [&] { command.kernel->run(dispatch.launch()); });
    if (!milliseconds.empty())
      milliseconds[&dispatch - dispatches.data()] =
          std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    if (command.writes_state && !thrown) state_writers.push_back(&dispatch);
    if (thrown && !fault) fault = std::make_shared<core::Fault>(*thrown);
  }
  for (; fault && !state_writers.empty(); state_writers.pop_back())
    state_writers.back()->command.kernel->undo(state_writers.back()->launch());
}

class LateDevice final : public core::Device {
 public:
  explicit LateDevice(int count)
      : Device("the late device " + std::to_string(count), EngineKind::gpu, count, false),
        cpu_(core::make_device({.threads = count})) {}

  core::Memory allocate(Extent size) const override {
    const std::scoped_lock lock{mutex_};
    std::byte* block = memory_.take(size);
    core::check(block != nullptr, Errc::out_of_memory, "out of memory: cannot allocate {} bytes",
                size);
    queue_.emplace_back([=] { poison(block, size); });
    return reinterpret_cast<core::Memory>(block);
  }
  void free(core::Memory memory, Extent size) const noexcept override {
    const std::scoped_lock lock{mutex_};
    queue_.emplace_back([this, block = reinterpret_cast<std::byte*>(memory), size] {
      poison(block, size);
      memory_.give_back(block, size);
    });
  }

  void enqueue(const core::Work& work) const override {
    std::vector<Dispatch> dispatches;
    for (const core::Command& command : work.commands) dispatches.emplace_back(command, work.bases);
    const std::scoped_lock lock{mutex_};
    if (queue_.size() > 500) run_queue();
    kernels_in_queues += static_cast<int>(dispatches.size());
    queue_.emplace_back([this, dispatches = std::move(dispatches), status = work.status,
                         sources = work.sources, milliseconds = work.milliseconds,
                         team = core::current_threads()] {
      for (const auto& source : sources)
        if (!status->fault) status->fault = source->fault;
      const core::ThreadScope scope{team};
      run_dispatches(dispatches, status->fault, milliseconds);
      faults.add(*status);
      kernels_in_queues -= static_cast<int>(dispatches.size());
    });
  }
  void wait() const override {
    const std::scoped_lock lock{mutex_};
    run_queue();
  }
  void download(Address from, std::span<std::byte> to) const override {
    const std::scoped_lock lock{mutex_};
    memory_.while_unlocked([&] { cpu_->download(from, to); });
  }
  void upload(std::vector<std::byte> from, Address to) const override {
    const std::scoped_lock lock{mutex_};
    queue_.emplace_back([this, from = std::move(from), to] { cpu_->upload(from, to); });
  }

  const core::Provider& provider() const override { return kernels_; }
  std::shared_ptr<const core::Kernel> copy_kernel(core::DType dtype, const core::Layout& from,
                                                  const core::Dims& to) const override {
    return cpu_->copy_kernel(dtype, from, to);
  }
  std::shared_ptr<const core::Kernel> finite_check(core::DType dtype,
                                                   const core::Dims& shape) const override {
    return cpu_->finite_check(dtype, shape);
  }

 private:
  // Memory that is fresh or freed reads as NaN.
  static void poison(std::byte* block, Extent size) {
    std::memset(block, 0xff, std::min<Extent>(size, 1 << 20));
  }

  void run_queue() const {
    if (queue_.empty()) return;
    // A kernel may call eager ops of its own, which are no part of what the caller is doing.
    const core::Recording eager{nullptr};
    const core::DeviceScope scope{cpu_};
    const core::CopyObserverScope unobserved{nullptr};
    memory_.while_unlocked([&] {
      for (; !queue_.empty(); queue_.pop_front()) queue_.front()();
    });
  }

  core::DevicePtr cpu_;
  BorrowedKernels kernels_{cpu_};
  mutable std::recursive_mutex mutex_;
  mutable ProtectedMemory memory_;
  mutable std::deque<std::function<void()>> queue_;
};
}  // namespace

const core::DevicePtr& late_device(int threads) {
  // Never destroyed: what is left in their queues refers to them.
  static const auto& devices = *new std::array<core::DevicePtr, 3>{std::make_shared<LateDevice>(1),
                                                                   std::make_shared<LateDevice>(2),
                                                                   std::make_shared<LateDevice>(3)};
  return devices.at(threads - 1);
}

int queued_kernels() { return kernels_in_queues; }
}  // namespace harness
