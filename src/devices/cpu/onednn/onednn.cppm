// The kernels of oneDNN. Only this folder includes it.
module;
#include <memory>
#include <string>
export module onednnl.cpu.onednn;
import onednnl.core;
import onednnl.cpu.native;
import onednnl.ops;
export import onednnl.partitioner;

export namespace onednnl::onednn {
/// oneDNN on one of its engines. It offers a partition or a primitive for a task, where that is
/// proven right.
class Library : public core::Provider, public core::Partitioner {
 public:
  /// What it uses of this CPU for a task's multiplications.
  virtual native::Vectors vectors(const core::Task& task, const core::Target& target) const = 0;
};

/// On its CPU engine.
std::shared_ptr<const Library> host_library();

struct SyclEngine {
  std::string name;
  std::shared_ptr<const Library> library;
  /// With both callbacks, whose memory the device and the host can both read.
  EngineOptions options;
};
/// Fails if the build has no SYCL.
SyclEngine open_sycl(EngineOptions options);
}  // namespace onednnl::onednn
