#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace vision {

/// An 8-bit colour picture: rows from the top, three bytes (red, green, blue) a pixel.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> rgb;
};

/// The most pixels that read_image accepts. A 200-megapixel phone photo fits.
inline constexpr std::int64_t max_pixels = 250'000'000;

/// Reads a JPEG or PNG file, whatever its extension, and turns it upright by its EXIF orientation.
/// As in transformers' load_image, alpha is dropped and colour profiles are ignored. 16-bit samples
/// are scaled to 8 bits. Throws std::runtime_error with the file's name and the cause.
Image read_image(const std::filesystem::path& file);

}  // namespace vision
