// GGUF, versions 2 and 3: a header of typed metadata and tensor entries, and then the tensors.
module;
#include <bit>
#include <charconv>

#include "base/standard.hpp"
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
struct GgufTensorType {
  std::uint32_t number;
  std::string_view name;
  Extent block, bytes;
  std::optional<DType> dtype = {};
};

/// Those without a dtype are read if the table of weight formats has their name.
// clang-format off
constexpr GgufTensorType gguf_tensor_types[] = {
    {0, "F32", 1, 4, DType::f32}, {1, "F16", 1, 2, DType::f16}, {30, "BF16", 1, 2, DType::bf16},
    {28, "F64", 1, 8, DType::f64}, {24, "I8", 1, 1, DType::s8}, {26, "I32", 1, 4, DType::s32},
    {27, "I64", 1, 8, DType::s64}, {25, "I16", 1, 2},
    {2, "Q4_0", 32, 18}, {3, "Q4_1", 32, 20}, {6, "Q5_0", 32, 22}, {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34}, {9, "Q8_1", 32, 40}, {10, "Q2_K", 256, 84}, {11, "Q3_K", 256, 110},
    {12, "Q4_K", 256, 144}, {13, "Q5_K", 256, 176}, {14, "Q6_K", 256, 210}, {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66}, {17, "IQ2_XS", 256, 74}, {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50}, {20, "IQ4_NL", 32, 18}, {21, "IQ3_S", 256, 110}, {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136}, {29, "IQ1_M", 256, 56}, {34, "TQ1_0", 256, 54}, {35, "TQ2_0", 256, 66},
    {39, "MXFP4", 32, 17}, {40, "NVFP4", 64, 36}, {41, "Q1_0", 128, 18},
};
// clang-format on

/// The types of metadata, in GGUF's order.
enum : std::uint32_t {
  gguf_u8,
  gguf_s8,
  gguf_u16,
  gguf_s16,
  gguf_u32,
  gguf_s32,
  gguf_f32,
  gguf_bool,
  gguf_string,
  gguf_list,
  gguf_u64,
  gguf_s64,
  gguf_f64
};
/// The bytes of an element, or for a string those of its length.
constexpr Extent gguf_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

template <class T>
T number_at(const char* bytes) {
  T number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

/// Calls `visit` with each element of a value that is no string, in its own type.
template <class Visit>
void each_number(const GgufValue& value, const Visit& visit) {
  const auto as = [&]<class T>(T /*type*/) {
    for (std::size_t at = 0; at < value.bytes.size(); at += sizeof(T))
      visit(number_at<T>(&value.bytes[at]));
  };
  switch (value.type) {
    case gguf_s8:
      return as(std::int8_t{});
    case gguf_u16:
      return as(std::uint16_t{});
    case gguf_s16:
      return as(std::int16_t{});
    case gguf_u32:
      return as(std::uint32_t{});
    case gguf_s32:
      return as(std::int32_t{});
    case gguf_f32:
      return as(float{});
    case gguf_u64:
      return as(std::uint64_t{});
    case gguf_s64:
      return as(std::int64_t{});
    case gguf_f64:
      return as(double{});
    default:
      return as(std::uint8_t{});
  }
}

/// Reads the header from its start, and holds only a window of it.
class GgufHeader {
 public:
  explicit GgufHeader(const Source& source) : source_(source) {}

  Extent position() const { return position_; }

  /// They last until the next call.
  std::string_view take(Extent count) {
    require(count);
    if (position_ + count > start_ + std::ssize(window_))
      window_ = source_.read(start_ = position_, std::max<Extent>(count, 1 << 16));
    return std::string_view{window_}.substr(std::exchange(position_, position_ + count) - start_,
                                            count);
  }

  template <class T>
  T number() {
    return number_at<T>(&take(sizeof(T)).front());
  }

  /// Of things that take at least so many bytes each.
  Extent count(Extent each) {
    const auto given =
        static_cast<Extent>(std::min<std::uint64_t>(number<std::uint64_t>(), core::max_elements));
    require(given * each);
    return given;
  }

  std::string string() { return std::string{take(count(1))}; }

  GgufValue value(const std::string& key) {
    GgufValue value{.type = number<std::uint32_t>()};
    value.is_list = value.type == gguf_list;
    if (value.is_list) value.type = number<std::uint32_t>();
    if (value.type == gguf_list)
      source_.refuse("has a list of lists in {}, which is not supported", quote(key));
    if (value.type > gguf_f64)
      source_.refuse("gives {} the unknown type {}", quote(key), value.type);
    if (value.is_list) value.count = count(gguf_sizes[value.type]);
    using Kind = GgufValue::Kind;
    value.kind = value.type == gguf_string                          ? Kind::string
                 : value.type == gguf_bool                          ? Kind::boolean
                 : value.type == gguf_f32 || value.type == gguf_f64 ? Kind::real
                                                                    : Kind::integer;
    if (value.kind != Kind::string) value.bytes = take(value.count * gguf_sizes[value.type]);
    for (Extent i = 0; value.kind == Kind::string && i < value.count; ++i) {
      const Extent length = count(1);
      value.bytes.append(reinterpret_cast<const char*>(&length), sizeof length)
          .append(take(length));
    }
    return value;
  }

 private:
  void require(Extent count) const {
    if (count > source_.size() - position_)
      source_.refuse(
          "is truncated or damaged: at byte {} its GGUF header needs {} more, and the file has {} "
          "in all",
          position_, count, source_.size());
    if (std::cmp_greater(position_ + count, max_json_bytes))
      source_.refuse("has a header past the limit of {} bytes", max_json_bytes);
  }

  const Source& source_;
  std::string window_;
  Extent start_ = 0, position_ = 0;
};

struct GgufEntry {
  std::string name;
  Dims shape = {};  ///< With the innermost axis last, where the file has it first.
  const GgufTensorType* type = nullptr;
  Extent offset = 0, bytes = 0;
};

GgufEntry read_entry(const Source& source, GgufHeader& header) {
  GgufEntry entry{header.string()};
  const auto name = [&] { return quote(entry.name); };
  const auto rank = header.number<std::uint32_t>();
  if (rank > 4) source.refuse("gives {} {} axes, and GGUF allows 4", name(), rank);
  const auto bounded = [&] {
    return static_cast<Extent>(
        std::min<std::uint64_t>(header.number<std::uint64_t>(), 16 * core::max_elements));
  };
  for (std::uint32_t i = 0; i < rank; ++i) entry.shape = Dims{bounded()} + entry.shape;
  if (!within_limit(entry.shape))
    source.refuse("gives {} a shape past the limit of 2^48 elements", name());
  const auto number = header.number<std::uint32_t>();
  entry.offset = bounded();
  for (const GgufTensorType& type : gguf_tensor_types)
    if (type.number == number) entry.type = &type;
  if (!entry.type) source.refuse("gives {} the unknown type {}", name(), number);
  if ((rank > 0 ? entry.shape[-1] : 1) % entry.type->block != 0)
    source.refuse(
        "gives {} the shape {}, whose rows are not whole blocks of {}, which have {} weights",
        name(), entry.shape, entry.type->name, entry.type->block);
  entry.bytes = entry.shape.product() / entry.type->block * entry.type->bytes;
  return entry;
}

Stored gguf_tensor(const Source& source, const GgufEntry& entry, Extent start) {
  const Dims& shape = entry.shape;
  if (entry.type->dtype || shape.contains(0)) {
    Stored stored =
        source.tensor(entry.type->dtype.value_or(DType::f32), shape, core::row_major(shape), start);
    stored.widens = entry.type->bytes == 2;
    return stored;
  }
  const auto format = ops::WeightFormat::named(entry.type->name);
  if (!format)
    return {Value{
        Error{Errc::invalid_data_type, text("is {}{}, and that type is not supported: take a file "
                                            "in Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K or Q6_K",
                                            entry.type->name, shape)}}};
  const Dims matrix{shape.product() / shape[-1], shape[-1]},
      bytes = (*format)->shape_of_codes(matrix);
  Stored stored = source.tensor(DType::u8, bytes, core::row_major(bytes), start);
  const Value whole = ops::encoded_value({*format, matrix, stored.value}, DType::f32);
  stored.value = {DType::f32, {shape, core::row_major(shape)}, whole.buffer()};
  return stored;
}

Extent gguf_alignment(const Source& source, const Checkpoint& file) {
  const auto found = file.gguf.find("general.alignment");
  if (found == file.gguf.end()) return 32;
  const GgufValue& value = found->second;
  const auto given =
      value.type == gguf_u32 && !value.is_list ? number_at<std::uint32_t>(value.bytes.data()) : 0;
  if (!std::has_single_bit(given)) source.refuse("has a general.alignment that is no power of two");
  return given;
}
}  // namespace

std::vector<double> GgufValue::numbers() const {
  std::vector<double> all;
  if (kind != Kind::string)
    each_number(*this, [&](auto number) { all.push_back(static_cast<double>(number)); });
  return all;
}

std::vector<std::string_view> GgufValue::strings() const {
  std::vector<std::string_view> all;
  for (std::size_t at = 0; kind == Kind::string && at < bytes.size(); at += 8 + all.back().size())
    all.push_back(std::string_view{bytes}.substr(at + 8, number_at<std::uint64_t>(&bytes[at])));
  return all;
}

std::string GgufValue::json() const {
  std::string out;
  const auto add = [&](std::string_view item) { out.append(out.empty() ? "" : ",").append(item); };
  for (const std::string_view string : strings()) add(repaired_json_string(string));
  if (kind != Kind::string)
    each_number(*this, [&](auto number) {
      char digits[32];
      if (kind == Kind::boolean) return add(number != 0 ? "true" : "false");
      add(std::isfinite(number)
              ? std::string_view{digits, std::to_chars(digits, std::end(digits), number).ptr}
              : "null");
    });
  return is_list ? "[" + out + "]" : out;
}

Metadata all_metadata(const Checkpoint& file) {
  Metadata all = file.metadata;
  for (const auto& [key, value] : file.gguf)
    all[key] = value.kind == GgufValue::Kind::string && !value.is_list
                   ? std::string{value.strings()[0]}
                   : value.json();
  return all;
}

Checkpoint parse_gguf(const Source& source) {
  GgufHeader header{source};
  if (header.take(4) != "GGUF") source.refuse("is not a GGUF file");
  const auto version = header.number<std::uint32_t>();
  if (version != 0 && (version & 0xffff) == 0)
    source.refuse("is a big-endian GGUF file, which is not supported");
  if (version != 2 && version != 3)
    source.refuse("has GGUF version {}, and only 2 and 3 are supported", version);
  const Extent tensors = header.count(24), values = header.count(13);
  Checkpoint file;
  for (Extent i = 0; i < values; ++i) {
    const std::string key = header.string();
    if (!file.gguf.emplace(key, header.value(key)).second)
      source.refuse("has the key {} twice", quote(key));
  }
  std::vector<GgufEntry> entries;
  for (Extent i = 0; i < tensors; ++i) entries.push_back(read_entry(source, header));
  const Extent alignment = gguf_alignment(source, file),
               start = core::round_up(header.position(), alignment);
  std::sort(entries.begin(), entries.end(), [](const GgufEntry& a, const GgufEntry& b) {
    return std::pair{a.offset, a.bytes} < std::pair{b.offset, b.bytes};
  });
  Extent covered = 0;
  for (const GgufEntry& entry : entries) {
    // A tensor whose shape or type has been damaged leaves a gap, or reaches into the next.
    if (const Extent expected = core::round_up(covered, alignment); entry.offset != expected)
      source.refuse("has {} at offset {}, and the tensors before it end at {}", quote(entry.name),
                    entry.offset, expected);
    covered = entry.offset + entry.bytes;
  }
  if (covered > 0 && covered > source.size() - start)
    source.refuse("is truncated, as by an unfinished download: it has {} of {} bytes",
                  source.size(), start + covered);
  if (const Extent rest = source.size() - start - core::round_up(covered, alignment); rest > 0)
    source.refuse("has {} trailing bytes after its tensors", rest);
  for (const GgufEntry& entry : entries)
    if (!file.tensors.emplace(entry.name, gguf_tensor(source, entry, start + entry.offset)).second)
      source.refuse("has two tensors named {}", quote(entry.name));
  return file;
}
}  // namespace onednnl::io
