module;
#include <atomic>
#include <new>

#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
// Never destroyed: the destructors of other thread-local objects may still use it.
ThreadContext& thread_context() noexcept {
  alignas(ThreadContext) thread_local std::byte room[sizeof(ThreadContext)];
  thread_local ThreadContext* context = nullptr;
  if (!context) [[unlikely]]
    context = new (room) ThreadContext;
  return *context;
}

const DevicePtr& current_device() {
  if (const DevicePtr& scoped = thread_context().device) return scoped;
  // Never destroyed: other threads and static destructors may still make tensors at exit. It has no
  // guard, which a child of `fork` could inherit held.
  static std::atomic<const DevicePtr*> standard = nullptr;
  if (!standard) {
    const DevicePtr *none = nullptr, *created = new DevicePtr{make_device({})};
    if (!standard.compare_exchange_strong(none, created)) delete created;
  }
  return *standard;
}
}  // namespace onednnl::core
