// A row of a table of loops.
#pragma once
#include <algorithm>
#include <span>
#include <string_view>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
struct NamedLoop {
  std::string_view name;
  Loop loop;
};

inline Loop find_loop(std::span<const NamedLoop> loops, std::string_view name) {
  const auto found = std::ranges::find(loops, name, &NamedLoop::name);
  return found == loops.end() ? nullptr : found->loop;
}
}  // namespace onednnl::native::simd
