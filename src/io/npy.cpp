// NumPy's npy format: a Python dict that describes one array, and then its elements.
module;
#include <charconv>
#include <system_error>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr std::size_t max_preamble_bytes = 12, max_header_bytes = 65535;

struct Type {
  std::string_view code;
  DType dtype;
};

constexpr Type types[] = {
    {"f4", DType::f32},     {"f2", DType::f16}, {"i1", DType::s8},
    {"u1", DType::u8},      {"i4", DType::s32}, {"i8", DType::s64},
    {"b1", DType::boolean}, {"f8", DType::f64}, {"V2", DType::bf16},
};

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> shape;
};

class HeaderParser {
 public:
  HeaderParser(const Source& source, std::string_view dict) : source_(source), rest_(dict) {}

  /// Of a structured array, it gives only a `descr` that names no type of ours.
  Header parse() {
    Header header;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) return {"structured", {}, {}};
        header.descr = string();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = tuple();
      } else {
        source_.refuse("has the unknown key {} in its npy header", quote(key));
      }
      if (!accept(",") && !rest_.starts_with('}')) refuse("a comma");
    }
    skip_space();
    if (!rest_.empty()) refuse("the end");
    if (!header.descr || !header.fortran_order.has_value() || !header.shape)
      source_.refuse("lacks descr, fortran_order or shape in its npy header");
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    source_.refuse("has an invalid npy header: expected {} at {}", expected,
                   quote(rest_.substr(0, 20)));
  }
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) refuse(token);
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) refuse("a string");
    const std::string_view contents = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return contents;
  }

  Dims tuple() {
    Dims dims;
    expect("(");
    while (!accept(")")) {
      Extent extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc{} || extent < 0) refuse("a size");
      if (dims.rank() == max_rank) source_.refuse("has more than {} axes", max_rank);
      dims.push_back(extent);
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 marks long integers.
      if (!accept(",") && !rest_.starts_with(')')) refuse("a comma");
    }
    return dims;
  }

  const Source& source_;
  std::string_view rest_;
};

/// Takes the dict off the front of `rest`, which is left with the elements.
std::string_view take_dict(const Source& source, std::string_view& rest) {
  const auto take = [&](std::size_t count) {
    if (rest.size() < count) source.refuse("is truncated within its npy header");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  };
  if (take(npy_magic.size()) != npy_magic) source.refuse("is not an npy file");
  const std::string_view version = take(2);
  const int major = static_cast<unsigned char>(version[0]);
  const int minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0)
    source.refuse("has npy version {}.{}, and only 1.0, 2.0 and 3.0 are known", major, minor);
  const std::string_view field = take(major == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  if (length > max_header_bytes)
    source.refuse("has an npy header of {} bytes, past the limit of {}", length, max_header_bytes);
  return take(length);
}

Value byte_swapped(const Value& value) {
  Value swapped = Value::allocate(value.dtype(), value.shape(), value.strides(), value.device());
  const Extent width = core::size_of(value.dtype()), size = value.size() * width;
  const auto from = core::to_host(value);
  core::to_device(swapped, [&](std::byte* to) {
    for (Extent at = 0; at < size; at += width)
      std::reverse_copy(from.get() + at, from.get() + at + width, to + at);
  });
  return swapped;
}
}  // namespace

Stored parse_npy(const Source& source) {
  const std::string head = source.read(0, max_preamble_bytes + max_header_bytes);
  std::string_view rest = head;
  const Header header = HeaderParser{source, take_dict(source, rest)}.parse();
  const Extent start = std::ssize(head) - std::ssize(rest), present = source.size() - start;
  std::string_view code = *header.descr;
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const Type* type = std::find_if(std::begin(types), std::end(types),
                                  [&](const Type& known) { return known.code == code; });
  if (type == std::end(types)) return unsupported(code == "O" ? "pickled object" : *header.descr);

  const Dims& shape = *header.shape;
  if (!within_limit(shape))
    source.refuse("has the shape {}, past the limit of 2^48 elements", shape);
  const Extent size = shape.product() * core::size_of(type->dtype);
  if (present < size) source.refuse("is truncated: it has {} of {} bytes of data", present, size);
  if (present > size) source.refuse("has {} trailing bytes after its array", present - size);

  Dims order;
  for (int axis = 0; axis < shape.rank(); ++axis)
    order.push_back(*header.fortran_order ? shape.rank() - 1 - axis : axis);
  Stored stored = source.tensor(type->dtype, shape, core::strides_in_order(shape, order), start);
  if (big_endian) stored = {byte_swapped(stored.value)};
  stored.opaque = type->dtype == DType::bf16;
  return stored;
}

std::string npy_header(const Value& value) {
  const Type* type = std::find_if(std::begin(types), std::end(types),
                                  [&](const Type& known) { return known.dtype == value.dtype(); });
  std::string extents;
  for (const Extent extent : value.shape())
    extents += text(extents.empty() ? "{}" : ", {}", extent);
  if (value.rank() == 1) extents += ',';
  std::string head = std::string{npy_magic} + std::string{'\1', '\0', '\0', '\0'};
  const std::size_t preamble = head.size();
  head += text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
               core::size_of(value.dtype()) == 1 ? "|" : "<", type->code, extents);
  head.resize(core::round_up(std::ssize(head) + 1, core::alignment), ' ');
  head.back() = '\n';
  const auto length = static_cast<std::uint16_t>(head.size() - preamble);
  std::memcpy(&head[preamble - sizeof length], &length, sizeof length);
  return head;
}
}  // namespace onednnl::io
