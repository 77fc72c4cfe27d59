// Chooses the format to read or to write.
module;
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
module onednnl.io;

namespace onednnl::io {
Checkpoint read_checkpoint(const Path& path) {
  std::error_code error;
  const Path file = is_directory(path, error) ? checkpoint_in(path) : path;
  const Source source = map_file(file);
  switch (format_of(source)) {
    case Format::json:
      return read_shards(source, file.parent_path());
    case Format::npy:
      return {.tensors = {{"", parse_npy(source)}}};
    case Format::npz:
      return parse_npz(source);
    case Format::safetensors:
      break;
  }
  return parse_safetensors(source);
}

void write_checkpoint(const Path& path, const NamedValues& tensors, const Metadata& metadata) {
  const std::string extension = path.extension().native();
  check(metadata.empty() || (extension != ".npy" && extension != ".npz"), Errc::invalid_arguments,
        "an {} file has no place for metadata", extension);
  check(extension != ".pt" && extension != ".pth", Errc::invalid_arguments,
        "cannot write {}: PyTorch would take it for a pickle; use .safetensors", path.native());
  if (extension == ".npy") {
    check(tensors.size() == 1, Errc::invalid_arguments,
          "an .npy file holds one tensor, not {}; use .npz or .safetensors", tensors.size());
    const Value& only = tensors.begin()->second;
    replace_file(path, npy_header(only), {&only, 1});
  } else if (tensors.size() == 1 && tensors.begin()->first.empty()) {
    // NumPy's name for an array that was given none.
    write_checkpoint(path, {{"arr_0", tensors.begin()->second}}, metadata);
  } else if (extension == ".npz") {
    write_npz(path, tensors);
  } else {
    write_safetensors(path, tensors, metadata);
  }
}

void check_version(const Path& path, const Metadata& metadata, std::string_view key,
                   std::string_view version, std::string_view absent) {
  const auto found = metadata.find(std::string{key});
  check(found != metadata.end(), Errc::invalid_file, "{} {}", path.native(), absent);
  check(found->second == version, Errc::invalid_file,
        "{} has format version {}, and this release reads version {}", path.native(),
        quote(found->second), version);
}
}  // namespace onednnl::io
