// Quantized models as safetensors. docs/precision.md describes the format.
module;
#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
constexpr std::string_view version = "1", version_key = "onednnl.quantized.version",
                           weight_key = "onednnl.quantized.weight.";
/// In the order of `Precision`.
constexpr std::array<std::string_view, 5> schemes{"f32", "bf16", "int8", "int4", "static_int8"};

ops::Encoded read_weight(const std::string& key, std::string_view json, StoredTensors& tensors,
                         const std::string& origin, bool& transposed) {
  const Source source{json, nullptr, text("the entry for {} in {}", quote(key), origin)};
  ops::Encoded weight;
  read_json(source, json, [&](JsonPath path, const JsonItem& item) {
    if (path.empty() || item.kind == JsonItem::Kind::array) return;
    if (path[0] == "scheme") {
      const auto index =
          std::find(schemes.begin() + 1, schemes.end(), item.string) - schemes.begin();
      if (index == std::ssize(schemes))
        source.refuse("has the unknown scheme {}", quote(item.string));
      weight.precision = static_cast<Precision>(index);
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
  if (weight.precision == Precision::f32) source.refuse("names no scheme");
  for (const auto& [suffix, part] : {std::pair{".codes", &weight.codes},
                                     {".scale", &weight.scale},
                                     {".step", &weight.step},
                                     {".offset", &weight.offset}})
    if (auto entry = tensors.extract(key + suffix)) {
      seal(entry.mapped());
      *part = entry.mapped().value;
    }
  if (!ops::is_whole(weight)) source.refuse("lacks a tensor, or has one that does not fit it");
  return weight;
}
}  // namespace

void write_quantized(const Path& path, core::Walk model, const runtime::Encodings& encodings,
                     Metadata metadata) {
  NamedValues tensors;
  // Metadata that was read from another quantized file describes that file's weights.
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(weight_key); });
  metadata[std::string{version_key}] = version;
  const auto add = [&](const std::string& key, const Value& value) {
    if (value.is_empty()) return;
    check(tensors.emplace(key, value).second, Errc::key_mismatch, "two tensors have the key {}",
          quote(key));
  };
  for (const auto& [key, value] : collect(model, encodings)) {
    const ops::Encoded* weight = encodings.find(value);
    add(key, weight ? Value{} : value);
    if (!weight) continue;
    add(key + ".codes", weight->codes);
    add(key + ".scale", weight->scale);
    add(key + ".step", weight->step);
    add(key + ".offset", weight->offset);
    metadata[std::string{weight_key} + key] =
        text(R"({{"scheme":"{}","shape":{},"transposed":{},"zero_point":{}}})",
             schemes[static_cast<int>(weight->precision)], weight->shape,
             value.shape() != weight->shape ? 1 : 0, weight->zero_point);
  }

  write_checkpoint(path, tensors, with_settings(metadata, model));
}

runtime::Encodings read_quantized(const Path& path, core::Walk model, const LoadOptions& options) {
  Checkpoint file = read_checkpoint(path);
  check_version(path, file.metadata, version_key, version,
                "holds no quantized model: load it into the model, and quantize that");
  runtime::Encodings encodings;
  for (const auto& [name, json] : file.metadata) {
    if (!name.starts_with(weight_key)) continue;
    const std::string key = name.substr(weight_key.size());
    bool transposed = false;
    const ops::Encoded weight = read_weight(key, json, file.tensors, path.native(), transposed);
    const Dims shape = transposed ? weight.shape.permuted({1, 0}) : weight.shape;
    file.tensors[key] = {.value = encodings.add(weight, shape), .stands_in = true};
  }
  match(model, std::move(file), options, path.native());
  return encodings;
}
}  // namespace onednnl::io
