// With $ONEDNNL_KERNELS set to "baseline", holds our native kernels to the oldest instruction set.
#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

namespace {
[[maybe_unused]] const bool is_held = []() noexcept {
  const char* wanted = std::getenv("ONEDNNL_KERNELS");
  if (!wanted || std::string_view{wanted} != "baseline") return false;
  hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  return true;
}();
}  // namespace
