#pragma once

#include <cstdint>

#include "image.hpp"

namespace vision {

/// An interpolation filter, numbered as in PIL.
enum class Filter { bilinear = 2, bicubic = 3 };

/// The size of a picture in pixels.
struct Size {
  std::int64_t width = 0;
  std::int64_t height = 0;
};

/// The central `crop` of `image` scaled to `scaled`, with the bytes that PIL's antialiased resize
/// gives. Only the crop is computed, so `scaled` may be huge. The crop must fit within it.
Image resize_and_crop(const Image& image, Size scaled, Size crop, Filter filter);

}  // namespace vision
