// The safetensors format: a length, a JSON header, and the elements of each tensor without gaps.
module;
#include <bit>
#include <filesystem>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
static_assert(std::endian::native == std::endian::little, "files are read as they are");

using Kind = JsonItem::Kind;
constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t length_bytes = 8;

struct HeaderType {
  std::string_view name;
  int bits;
  std::optional<DType> dtype = {};
};

// clang-format off
constexpr HeaderType header_types[] = {
    {"F32", 32, DType::f32}, {"BF16", 16, DType::bf16}, {"F16", 16, DType::f16},
    {"I8", 8, DType::s8}, {"U8", 8, DType::u8}, {"I32", 32, DType::s32}, {"I64", 64, DType::s64},
    {"BOOL", 8, DType::boolean}, {"F64", 64, DType::f64},
    {"I16", 16}, {"U16", 16}, {"U32", 32}, {"U64", 64}, {"C64", 64},
    {"F4", 4}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
};
// clang-format on

struct HeaderEntry {
  const HeaderType* type = nullptr;
  std::optional<Dims> shape = {};
  Dims offsets = {};
};
using Entries = std::map<std::string, HeaderEntry>;

/// Takes in one item at or below a field of an entry. Fields that the format lacks are passed over.
void read_field(const Source& source, HeaderEntry& entry, JsonPath path, const JsonItem& item) {
  const std::string &key = path[0], &field = path[1];
  if (field == "dtype") {
    entry.type = std::find_if(std::begin(header_types), std::end(header_types),
                              [&](const HeaderType& type) { return type.name == item.string; });
    if (entry.type == std::end(header_types))
      source.refuse("gives {} the unknown dtype {}", quote(key), quote(item.string));
  } else if (field == "shape" || field == "data_offsets") {
    if (item.kind != (path.size() == 2 ? Kind::array : Kind::natural) || item.natural > INT64_MAX)
      source.refuse("has a {} of {} that is not a list of sizes", field, quote(key));
    if (field == "shape" && path.size() == 2) entry.shape.emplace();
    Dims& list = field == "shape" ? *entry.shape : entry.offsets;
    if (path.size() == 2)
      list = {};
    else if (list.rank() < max_rank)
      list.push_back(static_cast<Extent>(item.natural));
    else
      source.refuse("has a {} of {} with more than {} numbers", field, quote(key), max_rank);
  }
}

Entries read_header(const Source& source, std::string_view header, Metadata& metadata) {
  Entries entries;
  HeaderEntry* entry = nullptr;
  read_json(source, header, [&](JsonPath path, const JsonItem& item) {
    if (path.empty()) {
      if (item.kind != Kind::object) source.refuse("has a header that is not a JSON object");
    } else if (path[0] == metadata_key) {
      if (path.size() == 2 && item.kind == Kind::string)
        metadata[path[1]] = item.string;
      else if (path.size() > 1 || (item.kind != Kind::object && item.kind != Kind::null))
        source.refuse("has metadata that is not a string: {}", quote(path.back()));
    } else if (path.size() == 1) {
      if (item.kind != Kind::object) source.refuse("does not describe {}", quote(path[0]));
      // Of two entries with one key the last counts, as in the format's own reader.
      entry = &(entries[path[0]] = {});
    } else {
      read_field(source, *entry, path, item);
    }
  });
  return entries;
}

void check_entry(const Source& source, const std::string& key, const HeaderEntry& entry) {
  if (!entry.type || !entry.shape || entry.offsets.rank() != 2)
    source.refuse("lacks the dtype, the shape or the two data_offsets of {}", quote(key));
  if (!within_limit(*entry.shape))
    source.refuse("gives {} the shape {}, past the limit of 2^48 elements", quote(key),
                  *entry.shape);
  const Extent bits = entry.shape->product() * entry.type->bits;
  if (bits % 8 != 0 || bits / 8 != entry.offsets[1] - entry.offsets[0])
    source.refuse("gives {} the data_offsets {}, and {}{} takes {} bytes", quote(key),
                  entry.offsets, entry.type->name, *entry.shape, core::ceil_div(bits, 8));
}

void check_coverage(const Source& source, const Entries& entries, Extent size) {
  std::vector<std::tuple<Extent, Extent, std::string_view>> spans;
  spans.reserve(entries.size());
  for (const auto& [key, entry] : entries)
    spans.emplace_back(entry.offsets[0], entry.offsets[1], key);
  std::sort(spans.begin(), spans.end());
  Extent covered = 0;
  for (const auto& [begin, end, key] : spans) {
    if (begin < covered) source.refuse("has data of {} that overlaps another's", quote(key));
    if (begin > covered)
      source.refuse("has a gap of {} bytes before {}", begin - covered, quote(key));
    covered = end;
  }
  if (covered > size)
    source.refuse("is truncated, as by an unfinished download: it has {} of {} bytes of data", size,
                  covered);
  if (covered < size) source.refuse("has {} trailing bytes after its tensors", size - covered);
}

std::string_view type_name(DType dtype) {
  return std::find_if(std::begin(header_types), std::end(header_types),
                      [&](const HeaderType& type) { return type.dtype == dtype; })
      ->name;
}
}  // namespace

Checkpoint parse_safetensors(const Source& source) {
  const std::string field = source.read(0, length_bytes);
  if (field.size() < length_bytes)
    source.refuse("is truncated: it has only {} bytes", field.size());
  std::uint64_t length = 0;
  std::memcpy(&length, field.data(), length_bytes);
  if (length > max_json_bytes)
    source.refuse("has a header of {} bytes, past the limit of {}", length, max_json_bytes);
  const std::string header = source.read(length_bytes, static_cast<Extent>(length));
  if (header.size() < length)
    source.refuse("is truncated, as by an unfinished download: it has {} of {} bytes of header",
                  header.size(), length);
  const auto data = static_cast<Extent>(length_bytes + length);

  Checkpoint checkpoint;
  const Entries entries = read_header(source, header, checkpoint.metadata);
  for (const auto& [key, entry] : entries) check_entry(source, key, entry);
  check_coverage(source, entries, source.size() - data);
  for (const auto& [key, entry] : entries) {
    const Dims& shape = *entry.shape;
    checkpoint.tensors.emplace_hint(
        checkpoint.tensors.end(), key,
        entry.type->dtype ? source.tensor(*entry.type->dtype, shape, core::row_major(shape),
                                          data + entry.offsets[0])
                          : unsupported(entry.type->name));
  }
  return checkpoint;
}

void write_safetensors(const Path& path, const NamedValues& tensors, const Metadata& metadata) {
  const auto add = [](std::string& object, const std::string& key, const std::string& value) {
    object += (object.empty() ? "" : ",") + json_string(key) + ":" + value;
  };
  std::string strings, members;
  for (const auto& [key, value] : metadata) add(strings, key, json_string(value));
  if (!metadata.empty()) add(members, std::string{metadata_key}, "{" + strings + "}");

  std::vector<Value> in_order;
  Extent end = 0;
  // With the widest elements first, every tensor is aligned.
  for (const Extent width : {8, 4, 2, 1}) {
    for (const auto& [key, value] : tensors) {
      if (core::size_of(value.dtype()) != width) continue;
      check(key != metadata_key, Errc::invalid_arguments, "no tensor may have the key {}", key);
      const Extent begin = end;
      check(!__builtin_add_overflow(begin, value.size() * width, &end), Errc::invalid_shape,
            "the tensors are too large for one file");
      add(members, key,
          text(R"({{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", type_name(value.dtype()),
               value.shape(), begin, end));
      in_order.push_back(value);
    }
  }

  std::string head = std::string(length_bytes, '\0') + "{" + members + "}";
  head.resize(core::round_up(std::ssize(head), core::alignment), ' ');
  const std::uint64_t length = head.size() - length_bytes;
  check(length <= max_json_bytes, Errc::invalid_arguments,
        "the keys, the settings and the metadata take {} bytes, past the limit of {}", length,
        max_json_bytes);
  std::memcpy(head.data(), &length, length_bytes);
  replace_file(path, head, in_order);
}
}  // namespace onednnl::io
