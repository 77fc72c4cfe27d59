// A way to learn which tensors a callable reads, though its captures cannot be listed: every op
// copies the handles of its operands.
#pragma once

namespace onednnl::core {
class CopyObserver {
 public:
  /// `source` is a `Value` that holds data, and is being copied.
  virtual void copied(const void* source) = 0;

 protected:
  ~CopyObserver() = default;
};

inline constinit thread_local CopyObserver* copy_observer = nullptr;
}  // namespace onednnl::core
