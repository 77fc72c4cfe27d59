// The CPU as a device: the host's memory, a queue that runs at once, and its kernels. A SYCL device
// differs only in its memory, which the host can reach too, and in oneDNN's engine.
module;
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.cpu;
import onednnl.cpu.native;

namespace onednnl::cpu {
namespace {
using core::Address;
using core::alignment;
using core::check;
using core::Dims;
using core::DType;
using core::Value;

constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t page = std::size_t{64} << 10;  // The largest small page of x86 and Arm.

std::size_t padded(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Large blocks are mapped, so that they go back to the system when freed, and start on a huge
// page, which makes first touch several times cheaper.
void* system_allocate(std::size_t bytes, std::size_t boundary) {
  if (bytes < page) return std::aligned_alloc(boundary, padded(bytes, boundary));
  if (bytes < huge_page) {
    // glibc's aligned_alloc does not reuse a freed block for the same size, so its heap would grow.
    auto* whole =
        static_cast<std::byte*>(std::malloc(padded(bytes, boundary) + sizeof(void*) + boundary));
    if (!whole) return nullptr;
    const auto address = reinterpret_cast<std::uintptr_t>(whole);
    std::byte* block = whole + (padded(address + sizeof(void*), boundary) - address);
    std::memcpy(block - sizeof(void*), static_cast<const void*>(&whole), sizeof(void*));
    return block;
  }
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
  if (bytes < page)
    std::free(block);
  else if (bytes < huge_page)
    std::free(static_cast<void**>(block)[-1]);
  else
    munmap(block, padded(bytes, page));
}

std::size_t block_size(Extent size) { return std::max<std::size_t>(size, 1); }

/// Turns the addresses of one command at a time into pointers.
class Launcher {
 public:
  explicit Launcher(const core::Work& work) : work_(work) {}

  core::Launch operator()(const core::Command& command) {
    const std::size_t count = command.operand_count(), inputs = command.inputs.size();
    void** first = count <= std::size(few_) ? few_ : room_for_many(count);
    void** next = first;
    for (const auto& input : command.inputs) *next++ = input.in(work_.bases).kernel_bytes();
    for (const auto& output : command.outputs) *next++ = output.in(work_.bases).kernel_bytes();
    return {
        {first, inputs}, {first + inputs, next}, command.scratch.in(work_.bases).kernel_bytes()};
  }

 private:
  void** room_for_many(std::size_t count) {
    if (count <= work_.pointers.size()) return work_.pointers.data();
    if (count > many_.size()) many_.resize(count);
    return many_.data();
  }

  const core::Work& work_;
  void* few_[16];
  std::vector<void*> many_;
};

class FiniteCheck final : public core::Kernel {
 public:
  FiniteCheck(DType dtype, const Dims& shape) : dtype_(dtype), shape_(shape) { is_realtime = true; }

  void run(const core::Launch& launch) const override {
    check(native::all_finite(dtype_, launch.inputs[0], shape_.product()), Errc::not_finite,
          "its result {}{} holds a NaN or an infinity", dtype_, shape_);
  }
  std::string name() const override { return "finite check"; }

 private:
  DType dtype_;
  Dims shape_;
};

class Cpu final : public core::Device {
 public:
  /// The options have their thread count and both callbacks.
  Cpu(std::string device_name, std::shared_ptr<const onednn::Library> library,
      EngineOptions options)
      : Device(std::move(device_name), options.kind, options.threads,
               options.kind == EngineKind::cpu),
        options_(std::move(options)),
        provider_(make_provider(std::move(library), !is_host())) {}

  core::Memory allocate(Extent size) const override {
    void* block = options_.allocate(block_size(size), alignment);
    check(block != nullptr, Errc::out_of_memory, "out of memory: cannot allocate {} bytes", size);
    if (reinterpret_cast<std::uintptr_t>(block) % alignment != 0) {
      options_.free(block, block_size(size), alignment);
      core::fail(Errc::invalid_arguments, "the allocator ignored the alignment of {} bytes",
                 alignment);
    }
    return static_cast<core::Memory>(block);
  }
  void free(core::Memory memory, Extent size) const noexcept override {
    options_.free(memory, block_size(size), alignment);
  }

  bool has_huge_pages() const override {
    const auto* function = options_.allocate.target<decltype(&system_allocate)>();
    return is_host() && function && *function == &system_allocate;
  }

  void enqueue(const core::Work& work) const override {
    using Clock = std::chrono::steady_clock;
    const bool is_timed = !work.milliseconds.empty();
    const core::Recording eager{nullptr};
    Launcher launch_of{work};
    std::size_t done = 0;
    try {
      for (const core::Command& command : work.commands) {
        const core::SiteScope site{command.site};
        const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point{};
        command.kernel->run(launch_of(command));
        if (is_timed)
          work.milliseconds[done] =
              std::chrono::duration<double, std::milli>(Clock::now() - start).count();
        ++done;
      }
    } catch (...) {
      while (done-- > 0)
        if (const core::Command& command = work.commands[done]; command.writes_state)
          command.kernel->undo(launch_of(command));
      throw;
    }
  }
  void download(Address from, std::span<std::byte> to) const override {
    std::copy_n(from.kernel_bytes(), to.size(), to.data());
  }
  void upload(std::vector<std::byte> from, Address to) const override {
    std::copy(from.begin(), from.end(), to.kernel_bytes());
  }

  const core::Provider& provider() const override { return *provider_; }
  std::shared_ptr<const core::Kernel> copy_kernel(DType dtype, const core::Layout& from,
                                                  const Dims& to) const override {
    return native::copy_kernel({dtype, from.shape, from.strides}, to);
  }
  std::shared_ptr<const core::Kernel> finite_check(DType dtype, const Dims& shape) const override {
    return std::make_shared<FiniteCheck>(dtype, shape);
  }

  void copy(const Value& from, const Value& to, bool /*is_state*/) const override {
    const core::ThreadScope scope{core::usable_threads(threads)};
    native::copy(from.dtype(), from.shape(), from.kernel_bytes(), from.strides(), to.kernel_bytes(),
                 to.strides());
  }
  std::optional<Value> run_small(const core::Node& node,
                                 std::span<const Value> inputs) const override {
    return native::run_small(node, inputs);
  }

 private:
  EngineOptions options_;
  std::unique_ptr<const core::Provider> provider_;
};
}  // namespace

core::DevicePtr make_device(EngineOptions options) {
  const bool is_sycl = options.kind == EngineKind::sycl;
  check(is_sycl || (!options.device.has_value() && !options.context.has_value()),
        Errc::invalid_arguments, "a CPU engine takes no device and no context");
  check(!is_sycl || options.threads == 0, Errc::invalid_arguments,
        "a SYCL engine takes no thread count: its runtime chooses that");
  check(options.threads >= 0 && options.threads <= core::max_threads, Errc::invalid_arguments,
        "the thread count {} is not between 0 and {}", options.threads, core::max_threads);
  const int standard = std::min(core::current_threads(), core::max_threads);
  core::attach_to_process();
  if (options.threads == 0) options.threads = standard;
  if (is_sycl) {
    auto [name, library, with_allocator] = onednn::open_sycl(std::move(options));
    return std::make_shared<const Cpu>(name, library, std::move(with_allocator));
  }
  if (!options.allocate) {
    options.allocate = system_allocate;
    options.free = system_free;
  }
  return std::make_shared<const Cpu>("the CPU", onednn::host_library(), std::move(options));
}
}  // namespace onednnl::cpu
