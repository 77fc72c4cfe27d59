// $ONEDNNL_KERNELS may hold our native kernels to "avx2", or to the "baseline" instruction set.
#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

namespace {
[[maybe_unused]] const bool is_held = []() noexcept {
  const char* given = std::getenv("ONEDNNL_KERNELS");
  const std::string_view wanted = given ? given : "";
  if (wanted != "avx2" && wanted != "baseline") return false;
  hwy::SetSupportedTargetsForTest(wanted == "avx2" ? HWY_AVX2 : HWY_STATIC_TARGET);
  return true;
}();
}  // namespace
