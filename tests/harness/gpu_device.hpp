// The OpenCL or CUDA device that ONEDNNL_DEVICE names. Include it after the standard headers.
#pragma once
import onednnl.core;

namespace harness {
/// With ONEDNNL_LONG_INDICES set, an OpenCL device counts as it does in huge tensors.
const onednnl::core::DevicePtr& gpu_device();
}  // namespace harness
