// The CPU's kernels: our own and oneDNN's.
module;
#include <memory>
export module onednnl.cpu;
import onednnl.core;
import onednnl.cpu.native;
import onednnl.cpu.onednn;

namespace onednnl::cpu {
// device.cpp
/// Of the kind `cpu` or `sycl`. Any allocator is given as the callbacks.
export core::DevicePtr make_device(EngineOptions options);

// cpu.cpp
/// Offers what both have, and steers the choice between them. If it `prefers_onednn`, every route
/// is `Route::graph`.
std::unique_ptr<const core::Provider> make_provider(std::shared_ptr<const onednn::Library> library,
                                                    bool prefers_onednn);

// estimates.cpp
/// Replaces the estimate of a heavy op in f32 by one from the table. `vectors` are its provider's.
void refine_estimate(core::Candidate& candidate, const core::Task& task,
                     const native::Vectors& vectors);
}  // namespace onednnl::cpu
