// Tells what kind of file some bytes are.
module;
#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
using namespace std::string_view_literals;

constexpr std::pair<std::string_view, std::string_view> other_kinds[] = {
    {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"},
    {"lmgg", "in GGML's format, which came before GGUF"},
    {"tjgg", "in GGML's format, which came before GGUF"},
    {"\x89HDF", "an HDF5 file"},
    {"\x1f\x8b", "compressed with gzip"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
    {"\xff\xfe", "text in UTF-16 or UTF-32, and an index of shards must be UTF-8"},
    {"\xfe\xff", "text in UTF-16, and an index of shards must be UTF-8"},
    {"\0\0\0\0\0\0\0\0"sv, "blank at its start, as an unfinished download can be"},
};

std::string_view without_margin(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  return start.substr(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
}

// Its header's length can begin like any other kind of file, but no other has these zeros.
bool is_safetensors(std::string_view start) {
  return start.size() >= 8 && start.substr(4, 4) == "\0\0\0\0"sv &&
         start.substr(0, 4) != "\0\0\0\0"sv &&
         (start.size() == 8 || without_margin(start.substr(8)).starts_with('{'));
}

bool is_text(std::string_view start) {
  return std::all_of(start.begin(), start.end(), [](unsigned char byte) {
    return byte >= ' ' || byte == '\t' || byte == '\r' || byte == '\n';
  });
}
}  // namespace

void refuse_pickle(const Source& source) {
  source.refuse("is a pickle, as PyTorch's .bin and .pt files are; convert it to safetensors");
}

Format format_of(const Source& source) {
  const std::string start = source.read(0, 512);
  if (start.empty()) source.refuse("is empty");
  if (is_safetensors(start)) return Format::safetensors;
  if (start.starts_with("GGUF")) return Format::gguf;
  if (start.starts_with(npy_magic)) return Format::npy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::npz;
  for (const auto& [magic, kind] : other_kinds)
    if (start.starts_with(magic)) source.refuse("holds no tensors to read: it is {}", kind);
  if (start.size() >= 8 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    refuse_pickle(source);
  if (source.name.ends_with(".onnx")) source.refuse("is an ONNX model, not a file of tensors");
  if (is_text(start)) {
    const std::string_view words = without_margin(start);
    if (words.starts_with('{')) return Format::json;
    if (words.starts_with('<'))
      source.refuse("is an HTML or XML page, such as a server sends when a download fails");
    source.refuse("is text, not a file of tensors: {}", quote(words.substr(0, 60)));
  }
  if (start.size() < 8) source.refuse("is truncated: it has only {} bytes", start.size());
  if (start.substr(4, 4) == "\0\0\0\0"sv) return Format::safetensors;
  source.refuse("is not a safetensors, GGUF, npy or npz file");
}
}  // namespace onednnl::io
