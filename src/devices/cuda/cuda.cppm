// NVIDIA's compiler and libraries. Each is opened when it is first needed, and fails by name if it
// is missing.
module;
#include <memory>
#include <string>
#include <string_view>
export module onednnl.cuda;
import onednnl.core;
import onednnl.generated;

export namespace onednnl::cuda {
// compiler.cpp. It needs no GPU and no driver.
/// The cubin of a generated kernel. The architecture is a number such as 90.
std::string compile(std::string_view kernel, int architecture);
/// Its version and its options.
std::string compiler_identity();

/// What a library needs of the driver that it works for.
class Queue {
 public:
  /// Runs `work` with the device's context current.
  virtual void in_context(core::FunctionRef<void()> work) const = 0;
  /// The `CUstream` that launches go to at this moment.
  virtual void* stream() const = 0;
  /// Waits for all that was queued. Any thread may call it.
  virtual void drain() const noexcept = 0;

 protected:
  ~Queue() = default;
};

/// Whether operands in f32 may be rounded to TF32. Every narrower type permits that too.
inline bool allows_tf32(const Attributes& attributes) {
  return attributes.fpmath_mode != FpmathMode::strict;
}

// blas.cpp
std::unique_ptr<const generated::Library> open_blas(const Queue& queue);

// dnn.cpp
std::unique_ptr<const generated::Library> open_dnn(const Queue& queue);
/// For a device that is not there, from cuDNN's JSON of its properties. It builds plans that cannot
/// be run.
std::unique_ptr<const generated::Library> open_dnn_for(const std::string& properties);
}  // namespace onednnl::cuda
