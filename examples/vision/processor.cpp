#include "processor.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <format>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

import onednnl.text.core;

namespace vision {
namespace {

using nlohmann::json;
using onednnl::text::inner::Config;

enum class Kind { convnext, vit };

constexpr int max_side = 16384;

// From this size on, ConvNext models were trained on stretched pictures, with no crop.
constexpr int convnext_stretch_size = 384;

Kind read_kind(const Config& settings, const std::filesystem::path& folder) {
  const std::string name =
      settings.text("image_processor_type", settings.text("feature_extractor_type", ""));
  if (name.empty()) {
    if (!std::filesystem::exists(folder / "config.json")) {
      settings.refuse(
          "no image_processor_type, and no config.json beside it to give the model_type");
    }
    const Config model(folder / "config.json");
    const auto type = model.text("model_type", "");
    if (type == "vit") return Kind::vit;
    for (const char* user : {"resnet", "regnet", "convnext", "convnextv2", "cvt"}) {
      if (type == user) return Kind::convnext;
    }
    model.reject("model_type", "a model with the ConvNext or ViT image processor");
  }
  const auto belongs_to = [&name](const std::string& family) {
    return name.starts_with(family + "ImageProcessor") || name == family + "FeatureExtractor";
  };
  if (belongs_to("ConvNext")) return Kind::convnext;
  if (belongs_to("ViT")) return Kind::vit;
  settings.refuse(std::format("{} is not supported, only the ConvNext and ViT processors", name));
}

Size read_size(const Config& settings, Kind kind) {
  const auto side = [&settings](const json& value) {
    const double length = value.is_number() ? value.get<double>() : 0;
    if (length < 1 || length > max_side || length != std::floor(length)) {
      settings.reject("size", std::format("whole numbers from 1 to {}", max_side));
    }
    return static_cast<std::int64_t>(length);
  };
  const json size = settings.has("size") ? json::parse(settings.json("size"))
                                         : json(kind == Kind::convnext ? 384 : 224);
  if (size.is_primitive()) {
    // It says whether a lone number means both sides or the shorter one.
    settings.expect(kind == Kind::vit ? R"({"default_to_square": true})"
                                      : R"({"default_to_square": false})");
    return {side(size), side(size)};
  }
  const auto given =
      std::count_if(size.begin(), size.end(), [](const json& v) { return !v.is_null(); });
  if (kind == Kind::convnext) {
    if (!size.contains("shortest_edge") || given != 1)
      settings.reject("size", "a number or a shortest_edge");
    return {side(size["shortest_edge"]), side(size["shortest_edge"])};
  }
  if (size.is_array() && size.size() == 2) return {side(size[1]), side(size[0])};
  if (!size.contains("height") || !size.contains("width") || given != 2) {
    settings.reject("size", "a number, or a height and a width");
  }
  return {side(size["width"]), side(size["height"])};
}

Filter read_filter(const Config& settings, Kind kind) {
  const double number = settings.number("resample", kind == Kind::convnext ? 3.0 : 2.0);
  if (number != 2 && number != 3) settings.reject("resample", "2 (bilinear) or 3 (bicubic)");
  return number == 2 ? Filter::bilinear : Filter::bicubic;
}

std::array<float, 3> read_channels(const Config& settings, const char* key) {
  json values = settings.has(key) ? json::parse(settings.json(key)) : json(0.5);
  if (values.is_number()) values = json::array({values, values, values});
  if (!values.is_array() || values.size() != 3 ||
      !std::all_of(values.begin(), values.end(), [](const json& v) { return v.is_number(); })) {
    settings.reject(key, "one number or three");
  }
  return values.get<std::array<float, 3>>();
}

}  // namespace

Processor Processor::read(const std::filesystem::path& folder) {
  Processor result;
  result.folder_ = folder;
  const Config settings = onednnl::text::inner::preprocessor_config(folder, "image_processor");
  if (!settings.has()) settings.refuse("cannot open the file");
  const Kind kind = read_kind(settings, folder);
  settings.expect(R"({"do_center_crop": false, "do_pad": false, "data_format": "channels_first"})");

  result.size_ = read_size(settings, kind);
  result.resize_ = settings.flag("do_resize", true);
  if (result.resize_) result.filter_ = read_filter(settings, kind);
  if (result.resize_ && kind == Kind::convnext && result.width() < convnext_stretch_size) {
    const double share = settings.number("crop_pct", 0.875);
    if (share < 0.01 || share > 1) settings.reject("crop_pct", "a number from 0.01 to 1");
    result.short_side_ = static_cast<std::int64_t>(result.width() / share);
  }
  if (settings.flag("do_rescale", true))
    result.rescale_ = settings.number("rescale_factor", 1.0 / 255);
  if (settings.flag("do_normalize", true)) {
    result.mean_ = read_channels(settings, "image_mean");
    result.deviation_ = read_channels(settings, "image_std");
    if (std::ranges::min(result.deviation_) <= 0) settings.reject("image_std", "positive numbers");
  }
  // The details of steps that are turned off, and how Python holds its pictures.
  settings.ignore(
      "resample crop_pct crop_size pad_size default_to_square rescale_factor image_mean image_std");
  settings.ignore(
      "do_convert_rgb device disable_grouping return_tensors _processor_class "
      "_valid_processor_keys");
  settings.finish();
  return result;
}

Size Processor::scaled_size(const Image& image) const {
  if (!short_side_) return size_;
  const int shorter = std::min(image.width, image.height);
  return {*short_side_ * image.width / shorter, *short_side_ * image.height / shorter};
}

std::vector<float> Processor::operator()(const Image& image) const {
  if (image.width < 1 || image.height < 1 ||
      image.rgb.size() != std::size_t{3} * image.width * image.height) {
    throw std::runtime_error(std::format("{} bytes are not an RGB image of {} x {} pixels",
                                         image.rgb.size(), image.width, image.height));
  }
  if (!resize_ && (image.width != width() || image.height != height())) {
    throw std::runtime_error(
        std::format("{}: do_resize is false, so the image must be {} x {} pixels, not {} x {}",
                    folder_.string(), width(), height(), image.width, image.height));
  }
  const Image crop = resize_and_crop(image, scaled_size(image), size_, filter_);
  const std::size_t pixels = crop.rgb.size() / 3;
  std::vector<float> values(crop.rgb.size());
  for (std::size_t c = 0; c < 3; ++c) {
    for (std::size_t i = 0; i < pixels; ++i) {
      const auto rescaled = static_cast<float>(crop.rgb[3 * i + c] * rescale_);
      values[c * pixels + i] = (rescaled - mean_[c]) / deviation_[c];
    }
  }
  return values;
}

}  // namespace vision
