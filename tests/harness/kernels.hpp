#pragma once

namespace harness {
/// If ONEDNNL_KERNELS is `baseline` or `avx2`, makes the native kernels run on that instruction
/// set. Ends the program as skipped if the CPU or the build lacks it, and as failed if they do not.
/// Every program that runs kernels calls this before `main`.
void choose_kernels() noexcept;
}  // namespace harness
