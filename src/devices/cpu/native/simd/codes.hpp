// What all formats of codes have in common: groups of unsigned codes, each with a header.
#pragma once
#include <cstdint>

namespace onednnl::native::simd {
using Index = std::int64_t;

/// What the codes of a group stand for. `middle` is half the number of codes that there can be.
enum class Header {
  affine,   ///< `code * first + second`, in bf16.
  centred,  ///< `(code - middle) * first`, in f32.
  shifted,  ///< `(code - second) * first`, in f32.
  // The rest are GGUF's. Their floats are f16.
  half,           ///< `(code - middle) * first`.
  half_affine,    ///< `code * first + second`.
  nested,         ///< `(code - middle) * outer * first`, where `first` is an s8.
  nested_affine,  ///< `code * outer * first - outer' * second`, where those two are u8.
};

/// The bytes of a header's numbers. The outer ones are f16, and serve a whole stretch.
struct HeaderSizes {
  Index outers, first, second;
};

constexpr HeaderSizes sizes_of(Header header) {
  switch (header) {
    case Header::centred:
      return {0, 4, 0};
    case Header::shifted:
      return {0, 4, 4};
    case Header::half:
      return {0, 2, 0};
    case Header::nested:
      return {1, 1, 0};
    case Header::nested_affine:
      return {2, 1, 1};
    default:
      return {0, 2, 2};
  }
}

constexpr bool is_centred(Header header) { return sizes_of(header).second == 0; }

/// So many codes of a column are read, packed and multiplied at a time.
inline constexpr Index stretch_depth = 256, most_groups = stretch_depth / 16;

/// With a byte for each code, and the header's numbers as their bits.
struct CodeStretch {
  std::uint8_t codes[stretch_depth];
  std::uint32_t first[most_groups], second[most_groups];
  std::uint16_t outer[2];
};
}  // namespace onednnl::native::simd
