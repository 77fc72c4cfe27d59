// A stand-in for a GPU. The host faults if it touches its memory, and its queue runs only at a wait
// or when it is long. Its kernels are the CPU's. Include this last: it imports.
#pragma once

import onednnl.core;

namespace harness {
/// One for each thread count from 1 to 3. No two of them share their memory.
const onednnl::core::DevicePtr& late_device(int threads = 1);
/// How many kernels are queued on the late devices, and have yet to run.
int queued_kernels();
}  // namespace harness
