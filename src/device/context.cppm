// What steers the ops that one thread calls.
module;
#include <memory>
#include <type_traits>
#include <utility>
export module onednnl.core:context;
import :device;

export namespace onednnl::core {
class Graph;

/// Sees each copy of a value that holds data. A callable's captures cannot be listed, but copying
/// the callable copies them, and so does every op on them.
class CopyObserver {
 public:
  virtual void copied(const Value& source, Value& copy) = 0;

 protected:
  ~CopyObserver() = default;
};

struct ThreadContext {
  /// For new tensors. Null stands for the process's default.
  DevicePtr device = {};
  /// If not null, every op is recorded in it.
  Graph* graph = nullptr;
  CopyObserver* copy_observer = nullptr;
  /// The `ops::Ranges` that eager layers add their inputs to.
  void* calibration = nullptr;
  /// The state of the innermost `train::Tape`.
  void* tape = nullptr;
};

ThreadContext& thread_context() noexcept;

/// While one lives, a field of this thread's context has another value.
template <auto Field>
class ContextScope {
 public:
  using Type = std::remove_reference_t<decltype(std::declval<ThreadContext&>().*Field)>;

  explicit ContextScope(Type value) noexcept
      : outer_(std::exchange(thread_context().*Field, std::move(value))) {}
  ~ContextScope() { thread_context().*Field = std::move(outer_); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  const Type& outer() const { return outer_; }

 private:
  Type outer_;
};

using DeviceScope = ContextScope<&ThreadContext::device>;
using CopyObserverScope = ContextScope<&ThreadContext::copy_observer>;

/// The device of this thread's innermost `DeviceScope`, or the process's default.
const DevicePtr& current_device();
}  // namespace onednnl::core
