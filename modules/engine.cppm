// Engines: a thread count and an allocator.
module;
#include <memory>
#include <utility>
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
  /// Fails on a kind that this build lacks, a thread count outside 0 to 1024, half a pair of
  /// callbacks, or an option that the kind does not take.
  static Result<Engine> create(const EngineOptions& options = {}, Where where = Where::current()) {
    return detail::attempt("Engine", where, [&] { return Engine{core::make_device(options)}; });
  }
  /// The engine of this thread's innermost `EngineScope`, or else the process's default.
  static Engine current() { return Engine{core::current_device()}; }

  // Moving copies, so that no engine is ever empty.
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;

  /// The one that it was created with.
  EngineKind kind() const { return device_->kind; }
  /// The count in force, never 0.
  int threads() const { return device_->threads; }
  bool operator==(const Engine& other) const { return device_.get() == other.device_.get(); }

 private:
  friend detail::EngineAccess;
  explicit Engine(core::DevicePtr device) : device_(std::move(device)) {}
  core::DevicePtr device_;
};
}  // namespace onednnl

namespace onednnl::detail {
struct EngineAccess {
  static const core::DevicePtr& device(const Engine& engine) { return engine.device_; }
  static Engine engine(const core::DevicePtr& device) { return Engine{device}; }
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
