// Random graphs whose results the reference knows to within a small share of their size.
#pragma once
#include <cstdint>

#include "harness/program.hpp"

namespace graphs {
harness::Program generate(std::uint64_t seed);
}  // namespace graphs
