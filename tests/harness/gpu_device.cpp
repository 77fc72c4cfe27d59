#include <any>
#include <cstdlib>
#include <functional>
#include <memory>
#include <span>
#include <string>

// Last, because it imports.
#include "harness/gpu_device.hpp"
#ifdef ONEDNNL_OPENCL
import onednnl.generated;
#endif

namespace harness {
using namespace onednnl;

const core::DevicePtr& gpu_device() {
  static const core::DevicePtr device = [] {
#ifdef ONEDNNL_OPENCL
    if (std::getenv("ONEDNNL_LONG_INDICES")) {
      auto driver = generated::open_opencl({}, false);
      driver->traits.largest_short_index = 0;
      return generated::make_device(std::move(driver), {});
    }
#endif
    const char* chosen = std::getenv("ONEDNNL_DEVICE");
    return core::make_device(
        {.kind = chosen && std::string{chosen} == "cuda" ? EngineKind::cuda : EngineKind::opencl});
  }();
  return device;
}
}  // namespace harness
