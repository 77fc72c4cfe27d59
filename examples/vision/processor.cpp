#include "processor.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <format>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace vision {
namespace {

using nlohmann::json;

enum class Kind { convnext, vit };

constexpr int max_side = 16384;

// From this size on, ConvNext models were trained on stretched pictures, with no crop.
constexpr int convnext_stretch_size = 384;

/// A JSON settings file. A null counts as an absent setting, as Python's None does.
class Settings {
 public:
  explicit Settings(const std::filesystem::path& file) : name_(file.string()) {
    std::ifstream stream(file, std::ios::binary);
    if (!stream || std::filesystem::is_directory(file)) fail("cannot open the file");
    try {
      root_ = json::parse(stream);
    } catch (const json::exception& error) {
      fail(std::format("not valid JSON: {}", error.what()));
    }
    if (!root_.is_object()) fail("expected a JSON object");
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw std::runtime_error(std::format("{}: {}", name_, cause));
  }

  [[noreturn]] void reject(const char* key, std::string_view expected) const {
    fail(std::format("{} is {}; expected {}", key, get<json>(key, nullptr).dump(), expected));
  }

  template <class T>
  T get(const char* key, const T& fallback) const {
    const auto found = root_.find(key);
    if (found == root_.end() || found->is_null()) return fallback;
    try {
      return found->get<T>();
    } catch (const json::type_error&) {
      reject(key, std::format("a {}", json(fallback).type_name()));
    }
  }

 private:
  std::string name_;
  json root_;
};

Kind read_kind(const Settings& settings, const std::filesystem::path& folder) {
  const std::string name =
      settings.get("image_processor_type", settings.get<std::string>("feature_extractor_type", ""));
  if (name.empty()) {
    if (!std::filesystem::exists(folder / "config.json")) {
      settings.fail("no image_processor_type, and no config.json beside it to give the model_type");
    }
    const Settings model(folder / "config.json");
    const auto type = model.get<std::string>("model_type", "");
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
  settings.fail(std::format("{} is not supported, only the ConvNext and ViT processors", name));
}

Size read_size(const Settings& settings, Kind kind) {
  const auto side = [&settings](const json& value) {
    const double length = value.is_number() ? value.get<double>() : 0;
    if (length < 1 || length > max_side || length != std::floor(length)) {
      settings.reject("size", std::format("whole numbers from 1 to {}", max_side));
    }
    return static_cast<std::int64_t>(length);
  };
  const json size = settings.get("size", json(kind == Kind::convnext ? 384 : 224));
  if (size.is_primitive()) return {side(size), side(size)};
  if (kind == Kind::convnext) {
    if (!size.contains("shortest_edge")) settings.reject("size", "a number or a shortest_edge");
    return {side(size["shortest_edge"]), side(size["shortest_edge"])};
  }
  if (size.is_array() && size.size() == 2) return {side(size[1]), side(size[0])};
  if (!size.contains("height") || !size.contains("width")) {
    settings.reject("size", "a number, or a height and a width");
  }
  return {side(size["width"]), side(size["height"])};
}

Filter read_filter(const Settings& settings, Kind kind) {
  const double number = settings.get("resample", kind == Kind::convnext ? 3.0 : 2.0);
  if (number != 2 && number != 3) settings.reject("resample", "2 (bilinear) or 3 (bicubic)");
  return number == 2 ? Filter::bilinear : Filter::bicubic;
}

std::array<float, 3> read_channels(const Settings& settings, const char* key) {
  json values = settings.get(key, json(0.5));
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
  result.file_ = folder / "preprocessor_config.json";
  const Settings settings(result.file_);
  const Kind kind = read_kind(settings, folder);
  for (const char* step : {"do_center_crop", "do_pad"}) {
    if (settings.get(step, false)) settings.fail(std::format("{} is not supported", step));
  }

  result.size_ = read_size(settings, kind);
  result.resize_ = settings.get("do_resize", true);
  if (result.resize_) result.filter_ = read_filter(settings, kind);
  if (result.resize_ && kind == Kind::convnext && result.width() < convnext_stretch_size) {
    const double share = settings.get("crop_pct", 0.875);
    if (share < 0.01 || share > 1) settings.reject("crop_pct", "a number from 0.01 to 1");
    result.short_side_ = static_cast<std::int64_t>(result.width() / share);
  }
  if (settings.get("do_rescale", true)) result.rescale_ = settings.get("rescale_factor", 1.0 / 255);
  if (settings.get("do_normalize", true)) {
    result.mean_ = read_channels(settings, "image_mean");
    result.deviation_ = read_channels(settings, "image_std");
    if (std::ranges::min(result.deviation_) <= 0) settings.reject("image_std", "positive numbers");
  }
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
                    file_.string(), width(), height(), image.width, image.height));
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
