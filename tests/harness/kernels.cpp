// Holds the native kernels to one of Highway's targets.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <hwy/targets.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "devices/cpu/native/simd/kernels.hpp"
#include "harness/kernels.hpp"

namespace harness {
void choose_kernels() noexcept {
  const char* wanted = std::getenv("ONEDNNL_KERNELS");
  if (!wanted) return;
  const auto stop = [&](int status, const char* reason) {
    std::fprintf(stderr, "ONEDNNL_KERNELS=%s: %s\n", wanted, reason);
    std::_Exit(status);
  };
  constexpr int skipped = 77;
  const std::string_view name{wanted};
  if (name != "baseline" && name != "avx2") stop(EXIT_FAILURE, "it must be baseline or avx2");
  const std::int64_t target = name == "avx2" ? HWY_AVX2 : HWY_STATIC_TARGET;
  if ((target & HWY_TARGETS & hwy::SupportedTargets()) == 0)
    stop(skipped, "skipped, for this CPU or this build lacks it");
  hwy::SetSupportedTargetsForTest(target);
  // The name comes from a kernel, and so through the same dispatch as they all do.
  const std::string_view expected = target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target);
  if (onednnl::native::simd::target_name() != expected)
    stop(EXIT_FAILURE, "the kernels run on another target");
}
}  // namespace harness
