// Quantized models as safetensors. docs/precision.md describes the format.
module;
#include <filesystem>

#include "base/standard.hpp"
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
constexpr std::string_view version = "1", version_key = "onednnl.quantized.version",
                           weight_key = "onednnl.quantized.weight.";
/// The parts of a weight, by the ends of their keys.
constexpr std::pair<const char*, Value ops::Encoded::*> weight_parts[] = {
    {".codes", &ops::Encoded::codes},
    {".scale", &ops::Encoded::scale},
    {".step", &ops::Encoded::step},
    {".offset", &ops::Encoded::offset}};

/// The weight in the shape that a plain file would have it in.
Value read_weight(const std::string& key, std::string_view json, StoredTensors& tensors,
                  const std::string& origin) {
  const Source source{json, nullptr, text("the entry for {} in {}", quote(key), origin)};
  ops::Encoded weight;
  std::optional<ops::WeightFormat> format;
  bool transposed = false;
  read_json(source, json, [&](JsonPath path, const JsonItem& item) {
    if (path.empty() || item.kind == JsonItem::Kind::array) return;
    if (path[0] == "scheme") {
      format = ops::WeightFormat::named(item.string);
      if (!format || (*format)->is_exact())
        source.refuse("has the unknown scheme {}", quote(item.string));
      return;
    }
    if (item.kind != JsonItem::Kind::natural ||
        std::cmp_greater(item.natural, core::max_elements) ||
        (path[0] == "shape" && weight.shape.rank() == max_rank))
      source.refuse("has an invalid {}", quote(path[0]));
    const auto number = static_cast<Extent>(item.natural);
    if (path[0] == "shape") weight.shape.push_back(number);
    if (path[0] == "zero_point") weight.zero_point = number;
    if (path[0] == "transposed") transposed = number != 0;
  });
  if (!format) source.refuse("names no scheme");
  weight.format = *format;
  for (const auto& [suffix, part] : weight_parts)
    if (auto entry = tensors.extract(key + suffix)) {
      seal(entry.mapped());
      weight.*part = entry.mapped().value;
    }
  if (!ops::is_consistent(weight) || (transposed && weight.shape.rank() != 2))
    source.refuse("lacks a tensor, or has one that does not fit it");
  const core::Recording eager{nullptr};
  const Value value = ops::encoded_value(std::move(weight), DType::f32);
  return transposed ? ops::swap_axes(value, 0, 1) : value;
}
}  // namespace

void write_quantized(const Path& path, core::Walk model, Metadata metadata) {
  NamedValues tensors;
  // Metadata that was read from another quantized file describes that file's weights.
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(weight_key); });
  metadata[std::string{version_key}] = version;
  const auto add = [&](const std::string& key, const Value& value) {
    if (value.is_empty()) return;
    check(tensors.emplace(key, value).second, Errc::key_mismatch, "two tensors have the key {}",
          quote(key));
  };
  for (const auto& [key, value] : collect(model)) {
    const ops::Encoded* weight = ops::quantized_parts_of(value);
    add(key, weight ? Value{} : value);
    if (!weight) continue;
    for (const auto& [suffix, part] : weight_parts) add(key + suffix, weight->*part);
    metadata[std::string{weight_key} + key] = text(
        R"({{"scheme":"{}","shape":{},"transposed":{},"zero_point":{}}})", weight->format->name,
        weight->shape, value.shape() != weight->shape ? 1 : 0, weight->zero_point);
  }

  write_checkpoint(path, tensors, with_settings(metadata, model));
}

void read_model(const Path& path, core::Walk model, const LoadOptions& options,
                bool must_be_quantized) {
  Checkpoint file = read_checkpoint(path);
  const auto is_encoded = [](const auto& entry) {
    return ops::parts_of(entry.second.value) != nullptr;
  };
  if (!file.metadata.contains(std::string{version_key}) &&
      (!must_be_quantized || std::any_of(file.tensors.begin(), file.tensors.end(), is_encoded)))
    return match(model, std::move(file), options, path.native());
  check_version(path, file.metadata, version_key, version,
                "holds no quantized model: load it into the model, and quantize that");
  for (const auto& [name, json] : file.metadata) {
    if (!name.starts_with(weight_key)) continue;
    const std::string key = name.substr(weight_key.size());
    const Value weight = read_weight(key, json, file.tensors, path.native());
    file.tensors[key] = {weight};
  }
  match(model, std::move(file), options, path.native());
  // Codes lie as the model has the weight. A square one is never marked as transposed, and so
  // `match` has transposed it if its field is.
  for (const Slot& slot : slots_of(model)) {
    Value& value = *slot.value;
    const ops::Encoded* weight = ops::quantized_parts_of(value);
    if (weight && value.shape() == weight->shape && !value.layout().is_row_major())
      value = {value.dtype(), {weight->shape, core::row_major(weight->shape)}, value.buffer()};
  }
}
}  // namespace onednnl::io
