// Chooses the format to read or to write.
module;
#include <filesystem>
#include <system_error>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
bool is_setting(const Metadata::value_type& entry) {
  return entry.first.starts_with(setting_prefix);
}

Checkpoint read_any(const Path& path) {
  std::error_code error;
  const Path file = is_directory(path, error) ? checkpoint_in(path) : path;
  const Source source = open_file(file);
  switch (format_of(source)) {
    case Format::json:
      return read_shards(source, file.parent_path());
    case Format::gguf:
      return read_gguf(source, file);
    case Format::npy:
      return {.tensors = {{"", parse_npy(source)}}};
    case Format::npz:
      return parse_npz(source);
    case Format::safetensors:
      break;
  }
  return parse_safetensors(source);
}
}  // namespace

Checkpoint read_checkpoint(const Path& path) {
  Checkpoint file = read_any(path);
  for (const auto& entry : file.metadata)
    if (is_setting(entry)) file.settings[entry.first.substr(setting_prefix.size())] = entry.second;
  std::erase_if(file.metadata, is_setting);
  return file;
}

void write_checkpoint(const Path& path, const NamedValues& tensors, const Metadata& metadata) {
  const std::string extension = path.extension().native();
  check(std::all_of(metadata.begin(), metadata.end(), is_setting) ||
            (extension != ".npy" && extension != ".npz"),
        Errc::invalid_arguments, "an {} file has no place for metadata", extension);
  check(extension != ".pt" && extension != ".pth", Errc::invalid_arguments,
        "cannot write {}: PyTorch would take it for a pickle; use .safetensors", path.native());
  check(extension != ".gguf", Errc::invalid_arguments,
        "cannot write {}: GGUF files are only read; use .safetensors", path.native());
  if (extension == ".npy") {
    check(tensors.size() == 1, Errc::invalid_arguments,
          "an .npy file holds one tensor, not {}; use .npz or .safetensors", tensors.size());
    if (!metadata.empty())
      fail(Errc::invalid_arguments,
           "an .npy file has no place for the setting {}; use .npz or .safetensors",
           quote(metadata.begin()->first.substr(setting_prefix.size())));
    const Value& only = tensors.begin()->second;
    replace_file(path, npy_header(only), {&only, 1});
  } else if (tensors.size() == 1 && tensors.begin()->first.empty()) {
    // NumPy's name for an array that was given none.
    return write_checkpoint(path, {{"arr_0", tensors.begin()->second}}, metadata);
  } else if (extension == ".npz") {
    write_npz(path, tensors, metadata);
  } else {
    write_safetensors(path, tensors, metadata);
  }
  for (const auto& [key, value] : tensors)
    core::report_lost_update(*value.device(), core::Updates::of_any_thread, "The file is written");
}

void write_model(const Path& path, core::Walk model, const Metadata& metadata) {
  // Settings at their defaults are all that an npy file can stand for.
  const Settings which = path.extension() == ".npy" ? Settings::changed : Settings::all;
  const NamedValues tensors = collect(model);
  write_checkpoint(path, tensors, with_settings(metadata, model, which));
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
