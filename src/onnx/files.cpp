// The files of a model: its own, and those that hold its weights.
module;
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
constexpr std::pair<std::string_view, std::string_view> other_kinds[] = {
    {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"},
    {"<", "an HTML or XML page, such as a server sends when a download fails"},
    {"PK\3\4", "a zip archive, as PyTorch's own files and npz files are"},
    {"\x80\x02", "a pickle, as PyTorch's older files are"},
};

/// Its size. A pipe is refused before it is opened, which would wait for its other end.
Extent open(std::ifstream& file, const Path& path) {
  check(path.native().find('\0') == std::string::npos, Errc::io_error,
        "the path holds a NUL character");
  std::error_code error;
  const bool regular = is_regular_file(path, error);
  check(regular, Errc::io_error, "cannot read {}: {}", printable(path.native()),
        error ? error.message() : "it is not a regular file");
  file.open(path, std::ios::binary);
  check(file.is_open(), Errc::io_error, "cannot read {}: {}", printable(path.native()),
        std::generic_category().message(errno));
  return static_cast<Extent>(file_size(path));
}

Extent natural(const std::string& digits, Extent otherwise, std::string_view role) {
  Extent number = otherwise;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, number);
  check(digits.empty() || (parsed.ec == std::errc{} && parsed.ptr == end && number >= 0),
        Errc::invalid_file, "the {} \"{}\" of its external data is no size", role,
        printable(digits));
  return number;
}

bool is_within(const Path& path, const Path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

/// Links are followed. In Hugging Face's cache the model is one too, and its data lies beside what
/// that points to.
Path beside(const Path& model, const Path& location) {
  const Path folder = canonical(absolute(model).parent_path());
  Path path = folder / location;
  const auto leads_inside = [&] {
    std::error_code error;
    const Path real = weakly_canonical(path, error);
    return !error && (is_within(real, folder) || is_within(real, canonical(model).parent_path()));
  };
  check(location.is_relative() && is_within(path.lexically_normal(), folder) && leads_inside(),
        Errc::invalid_file, "its external data \"{}\" lies outside the model's folder",
        printable(location.native()));
  return path;
}
}  // namespace

void check_model_file(const Path& path) {
  std::ifstream file;
  const Extent size = open(file, path);
  check(size > 0, Errc::invalid_file, "{} is empty", path.native());
  check(size < Extent{1} << 31, Errc::invalid_file,
        "{} is larger than the 2 GiB that an ONNX file can be", path.native());
  char start[32] = {};
  file.read(start, sizeof start);
  for (const auto& [magic, kind] : other_kinds)
    check(!std::string_view{start, sizeof start}.starts_with(magic), Errc::invalid_file,
          "{} is no ONNX model: it is {}", path.native(), kind);
}

Value read_external(const Path& model, const std::string& location, const std::string& offset,
                    const std::string& length, DType dtype, const Dims& shape) {
  check(!location.empty(), Errc::invalid_file, "its external data has no location");
  const Extent bytes = shape.product() * core::size_of(dtype);
  const Extent start = natural(offset, 0, "offset");
  check(natural(length, bytes, "length") == bytes, Errc::invalid_file,
        "its external data has {} bytes, and the shape {} needs {}", length, shape, bytes);
  std::ifstream file;
  const Extent size = open(file, beside(model, location));
  check(start <= size && bytes <= size - start, Errc::invalid_file,
        "\"{}\" is truncated: it has {} bytes, and {} are wanted from {} on", printable(location),
        size, bytes, start);
  Value value = Value::allocate(dtype, shape);
  core::to_device(
      value, [&](std::byte* to) { file.seekg(start).read(reinterpret_cast<char*>(to), bytes); });
  check(file.good(), Errc::io_error, "cannot read \"{}\"", printable(location));
  return value;
}
}  // namespace onednnl::importer
