// Engines: a device, with its threads and its allocator.
module;
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>
export module onednnl:engine;
import onednnl.core;
import :error;

namespace onednnl::detail {
struct EngineAccess;
}

export namespace onednnl {
using onednnl::EngineKind;
using onednnl::EngineOptions;

/// Where tensors are allocated and how many threads work on them. Copies are the same engine, and
/// whatever was made on an engine may outlive it.
class Engine {
 public:
  /// Fails on a kind that this build lacks, a missing driver, a thread count outside 0 to 1024,
  /// half a pair of callbacks, an option that the kind does not take, or a blob that is not the
  /// device's.
  static Result<Engine> create(const EngineOptions& options = {}, Where where = Where::current()) {
    return detail::attempt("Engine", where, [&] { return Engine{core::make_device(options)}; });
  }
  /// The engine of this thread's innermost `EngineScope`, or else the process's default.
  static Engine current() { return Engine{core::current_device()}; }

  // Moving copies, so that no engine is ever empty.
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;

  /// The one that it was created with, or the one that `gpu` found.
  EngineKind kind() const { return device_->kind; }
  /// The count in force, never 0.
  int threads() const { return device_->threads; }
  /// As errors have it, such as "the CPU".
  const std::string& name() const { return device_->name; }

  /// Waits for all that the engine has queued. Fails with the first fault that no read has
  /// reported.
  Result<void> wait(Where where = Where::current()) const {
    return detail::attempt("wait", where, [&] { core::wait_for(*device_); });
  }
  /// The kernels that an OpenCL or CUDA engine has built, for `EngineOptions::cache_blob`.
  Result<std::vector<std::byte>> cache_blob(Where where = Where::current()) const {
    return detail::attempt("cache_blob", where, [&] { return device_->cache_blob(); });
  }
  /// How many kernels it has built from their source, and not taken from its blob.
  Extent kernels_built() const { return device_->kernels_built(); }

  bool operator==(const Engine& other) const { return device_.get() == other.device_.get(); }

 private:
  friend detail::EngineAccess;
  explicit Engine(core::DevicePtr device) : device_(std::move(device)) {}
  core::DevicePtr device_;
  bool is_unnamed_ = false;  ///< It stands in an option that the user has not set.
};
}  // namespace onednnl

namespace onednnl::detail {
struct EngineAccess {
  static const core::DevicePtr& device(const Engine& engine) { return engine.device_; }
  static Engine engine(const core::DevicePtr& device) { return Engine{device}; }
  static Engine unnamed() {
    Engine engine = Engine::current();
    engine.is_unnamed_ = true;
    return engine;
  }
  static bool is_unnamed(const Engine& engine) { return engine.is_unnamed_; }
};
}  // namespace onednnl::detail

export namespace onednnl {
/// While it lives, this thread makes new tensors and compiled functions on `engine`.
class [[nodiscard]] EngineScope {
 public:
  explicit EngineScope(const Engine& engine) : scope_(detail::EngineAccess::device(engine)) {}

 private:
  core::DeviceScope scope_;
};
}  // namespace onednnl
