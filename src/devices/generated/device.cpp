// A device whose queue is a driver's. The host goes on while it works.
module;
#include <dlfcn.h>

#include <chrono>
#include <mutex>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
namespace {
using core::Address;
using core::Command;

const DeviceKernel& kernel_of(const Command& command) {
  return static_cast<const DeviceKernel&>(*command.kernel);
}
bool is_on_host(const Command& command) { return !kernel_of(command).host_sizes.empty(); }

class DriverDevice final : public core::Device {
 public:
  DriverDevice(std::unique_ptr<Driver> driver, std::span<const std::byte> blob)
      : Device(driver->traits.name, driver->traits.kind, 1, false),
        driver_(std::move(driver)),
        programs_(*driver_, blob) {}

  core::Memory allocate(Extent size) const override {
    const Lock lock = locked();
    return pool_.take(size);
  }
  void free(core::Memory memory, Extent size) const noexcept override {
    core::attempt({}, [&] {
      const Lock lock = locked();
      pool_.give_back(memory, size);
    });
  }

  void enqueue(const core::Work& work) const override {
    Lock lock = locked();
    // The queue holds memory for each launch, so a host that never reads is held back.
    queued_ += std::ssize(work.commands);
    if (queued_ > 1 << 16) {
      table_.settle();
      queued_ = 0;
    }
    if (!table_.begin(work)) return;
    std::size_t done = 0;
    const auto run_all = [&] {
      for (done = 0; done < work.commands.size(); ++done) run(work, done, lock);
      undo(work, done);
      // If they were only captured and their graph fails to launch, there is nothing to undo.
      done = 0;
    };
    try {
      if (work.commands.size() > 1 && work.milliseconds.empty() &&
          std::none_of(work.commands.begin(), work.commands.end(), is_on_host))
        driver_->replay(key_of(work), run_all);
      else
        run_all();
    } catch (...) {
      core::attempt({}, [&] {
        table_.fail();
        undo(work, done);
        table_.end(work, true);
      });
      throw;
    }
    table_.end(work, false);
    driver_->flush();
  }
  void wait() const override {
    const Lock lock = locked();
    table_.settle();
    queued_ = 0;
  }
  void finish() const noexcept override {
    core::attempt({}, [&] {
      const Lock lock = locked();
      driver_->finish();
    });
  }
  void download(Address from, std::span<std::byte> to) const override {
    const Lock lock = locked();
    if (!to.empty()) driver_->download(from, to);
  }
  void upload(std::vector<std::byte> from, Address to) const override {
    const Lock lock = locked();
    if (!from.empty()) driver_->upload(std::move(from), to);
  }

  const core::Provider& provider() const override { return *provider_; }
  std::shared_ptr<const core::Kernel> copy_kernel(DType dtype, const core::Layout& from,
                                                  const Dims& to) const override {
    Recipe recipe;
    if (!from.shape.contains(0))
      write_copy({recipe, driver_->traits}, {{Place::input}, dtype, from.shape, from.strides},
                 {{Place::output}, dtype, from.shape, to});
    return kernel("copy", std::move(recipe));
  }
  std::shared_ptr<const core::Kernel> finite_check(DType dtype, const Dims& shape) const override {
    Recipe recipe;
    if (!shape.contains(0))
      write_finite_check({recipe, driver_->traits}, {{Place::input}, dtype, shape});
    return kernel("finite check", std::move(recipe));
  }

  int ordinal() const override { return driver_->traits.ordinal; }
  std::vector<std::byte> cache_blob() const override {
    const Lock lock = locked();
    return programs_.blob();
  }
  Extent kernels_built() const override { return programs_.built(); }

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;

  Lock locked() const {
    core::check(core::fork_count() == forks_, Errc::unimplemented,
                "{} belongs to the process that this one was forked from", name);
    return Lock{mutex_};
  }

  std::shared_ptr<const core::Kernel> kernel(const char* what, Recipe recipe) const {
    return std::make_shared<const DeviceKernel>(
        core::text("{} {}", provider_name(driver_->traits), what), std::move(recipe), programs_);
  }

  Dispatch dispatch(const core::Work& work, std::size_t position) const {
    return {*driver_, work.commands[position], work.bases, table_.memory(),
            static_cast<Extent>(position)};
  }

  /// The same for works that launch the same. A plan has its own kernels, and fixed constants.
  static core::Digest key_of(const core::Work& work) {
    core::Digest key;
    key.add(kernel_of(work.commands[0]).serial, work.commands.size());
    return key.add_bytes(work.bases.data(), work.bases.size_bytes());
  }

  void run(const core::Work& work, std::size_t position, Lock& lock) const {
    using Clock = std::chrono::steady_clock;
    const Command& command = work.commands[position];
    const core::SiteScope site{command.site};
    const bool is_timed = !work.milliseconds.empty();
    const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point{};
    if (is_on_host(command))
      run_on_host(dispatch(work, position), lock);
    else
      kernel_of(command).launch(dispatch(work, position));
    if (!is_timed) return;
    driver_->finish();
    work.milliseconds[position] =
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }

  /// A user's op never sees what failed work has left. While it runs, others may use the queue.
  void run_on_host(const Dispatch& dispatch, Lock& lock) const {
    if (table_.has_failed()) return;
    const DeviceKernel& kernel = kernel_of(dispatch.command);
    std::vector<std::vector<std::byte>> held;
    std::vector<const void*> inputs;
    for (int i = 0; i < std::ssize(dispatch.command.inputs); ++i) {
      download(dispatch.address({Place::input, i}), held.emplace_back(kernel.host_sizes[i]));
      inputs.push_back(held.back().data());
    }
    std::vector<std::byte> result(kernel.host_sizes.back());
    void* const output = result.data();
    lock.unlock();
    const core::Status status = core::attempt(dispatch.command.site, [&] {
      const core::Recording eager{nullptr};
      const core::DeviceScope host{nullptr};
      kernel.run({inputs, {&output, 1}, nullptr});
    });
    lock.lock();
    table_.make_room();
    if (status) core::raise(*status);
    upload(std::move(result), dispatch.address({Place::output}));
  }

  /// Each of these does nothing unless the work has failed.
  void undo(const core::Work& work, std::size_t done) const {
    while (done-- > 0)
      if (const Command& command = work.commands[done];
          command.writes_state && command.kernel->can_undo)
        kernel_of(command).launch_undo(dispatch(work, done));
  }

  std::unique_ptr<Driver> driver_;
  mutable Programs programs_;
  mutable MemoryPool pool_{*driver_};
  mutable FaultTable table_{*driver_, programs_, pool_, faults};
  std::unique_ptr<const core::Provider> provider_ = make_provider(*driver_, programs_);
  mutable std::recursive_mutex mutex_;
  mutable Extent queued_ = 0;
  std::uint64_t forks_ = core::fork_count();
};

/// When the main thread ends, no driver may still be at work while its statics are destroyed.
struct ThreadsDevices {
  ~ThreadsDevices() {
    for (const auto& each : devices)
      if (const core::DevicePtr device = each.lock()) device->finish();
  }
  std::vector<std::weak_ptr<const core::Device>> devices;
};
}  // namespace

core::DevicePtr make_device(std::unique_ptr<Driver> driver, std::span<const std::byte> cache_blob) {
  // A child of `fork` has none of the driver's threads, and would wait for them forever. During
  // `exit`, the driver's own objects may be gone.
  const core::DevicePtr device{new DriverDevice{std::move(driver), cache_blob},
                               [forks = core::fork_count()](const core::Device* old) {
                                 if (core::fork_count() == forks && !core::is_exiting()) delete old;
                               }};
  if (!core::is_ending()) {
    thread_local ThreadsDevices made;
    std::erase_if(made.devices, [](const auto& each) { return each.expired(); });
    made.devices.push_back(device);
  }
  return device;
}

SharedLibrary::SharedLibrary(std::string file, std::string_view role)
    : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!handle_) core::fail(Errc::unimplemented, "{} is missing: {}", role, dlerror());
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  core::check(address != nullptr, Errc::unimplemented, "{} is too old: it lacks {}", file_, name);
  return {address};
}
}  // namespace onednnl::generated
