// Random graphs whose results the reference knows to within a small share of their size.
#pragma once
#include <cstdint>

#include "harness/program.hpp"

namespace graphs {
enum class Data {
  ordinary,  ///< Finite, of one magnitude and at full precision, as finite differences need.
  /// Some graphs also get NaN and infinity, regions of zeros, magnitudes that differ by 10^8,
  /// integers or a lower precision.
  any,
};
harness::Program generate(std::uint64_t seed, Data data);
/// A convolution of 3 by 3, or its transpose, with stride 1 and so many channels on each side.
reference::Call wide_conv(reference::Draw& draw, const reference::Shape& input,
                          reference::Extent outputs, bool transposed);
}  // namespace graphs
