#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <vector>

#include "image.hpp"
#include "resample.hpp"

namespace vision {

/// Turns pictures into a model's input, as its Hugging Face image processor does.
class Processor {
 public:
  /// Reads the image processor's settings in a model's folder, and config.json if they name no
  /// processor. Supports the ConvNext processor (which ResNet uses) and the ViT one, and throws
  /// std::runtime_error, with the file's name and the cause, for any other kind or setting.
  static Processor read(const std::filesystem::path& folder);

  /// The height of the model's input.
  int height() const { return static_cast<int>(size_.height); }

  /// The width of the model's input.
  int width() const { return static_cast<int>(size_.width); }

  /// The 3 x height() x width() input values for `image`. If the configuration turns do_resize off,
  /// an image of another size is an error.
  std::vector<float> operator()(const Image& image) const;

 private:
  Processor() = default;

  Size scaled_size(const Image& image) const;

  std::filesystem::path folder_;
  Size size_;
  bool resize_ = true;
  /// The length of the shorter side before the crop. Without it, pictures are stretched to size_.
  std::optional<std::int64_t> short_side_;
  Filter filter_ = Filter::bilinear;
  double rescale_ = 1;
  std::array<float, 3> mean_{0, 0, 0};
  std::array<float, 3> deviation_{1, 1, 1};
};

}  // namespace vision
