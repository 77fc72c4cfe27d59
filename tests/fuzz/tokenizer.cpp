// A libFuzzer target for tokenizers. An input is a tokenizer.json, or with the macro GGUF a GGUF
// file, and then the mark below and a text. Whatever the bytes, reading gives an error about the
// file, or a tokenizer that turns any UTF-8 into ids which it can turn into UTF-8 again.
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

import onednnl.text;

using namespace onednnl;

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {
constexpr std::string_view mark = "\nTEXT\n";

void require(bool holds, std::string_view what) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", std::string{what}.c_str());
  std::abort();
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    utf8proc_int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                       std::ssize(bytes), &code);
    if (size < 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

/// Whether all the ids are those of tokens.
bool spell(const text::Tokenizer& tokenizer, const std::vector<s64>& ids, bool skip_special) {
  const auto whole = tokenizer.decode(ids, skip_special);
  if (!whole) require(whole.error().code == Errc::out_of_range, whole.error().message);
  text::TextStream stream{tokenizer, skip_special};
  std::string pieces;
  for (const s64 id : ids) {
    const auto piece = stream.push(id);
    if (!piece) {
      require(!whole, "the stream refuses an id that decode takes");
      return false;
    }
    require(is_utf8(*piece), "the stream splits a character");
    pieces += *piece;
  }
  pieces += stream.finish();
  require(whole && *whole == pieces && is_utf8(pieces), "the stream and decode differ");
  return true;
}

void use(const text::Tokenizer& tokenizer, std::string_view words) {
  for (const bool framed : {false, true}) {
    const auto ids = tokenizer.encode(words, framed);
    if (ids) {
      require(is_utf8(words), "encode takes what is not UTF-8");
      require(spell(tokenizer, *ids, framed), "encode gives an id that no token has");
    } else {
      const Error& error = ids.error();
      require(error.code == Errc::invalid_arguments || error.code == Errc::invalid_file ||
                  error.message.find("cannot split the text") != std::string::npos,
              error.message);
    }
  }
  // Ids that no text gives, such as the bytes of half a character.
  std::vector<s64> ids;
  for (const unsigned char byte : words.substr(0, 16)) ids.push_back(byte);
  spell(tokenizer, ids, false);
  if (const auto format = text::ChatFormat::of(tokenizer))
    (void)format->prompt({{"user", std::string{words}}});
}

/// Tokenizers are read from paths alone.
struct Scratch {
#ifdef GGUF
  static constexpr const char* ending = ".gguf";
#else
  static constexpr const char* ending = ".json";
#endif
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("fuzz-" + std::to_string(getpid()) + ending);

  ~Scratch() { std::remove(path.c_str()); }
};
}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Scratch scratch;
  const std::string_view input{reinterpret_cast<const char*>(data), size};
  const std::size_t end = std::min(input.rfind(mark), size);
  std::remove(scratch.path.c_str());
  std::ofstream{scratch.path, std::ios::binary} << input.substr(0, end);
  if (const auto tokenizer = text::Tokenizer::read(scratch.path))
    use(*tokenizer, input.substr(std::min(end + mark.size(), size)));
  else
    require(tokenizer.error().code == Errc::invalid_file, tokenizer.error().message);
  return 0;
}

/// Most changes to a whole file only break its syntax. So a third are to the text alone, and a
/// third to what stands between two quotes or, in GGUF, to a few bytes that keep their number.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  const std::string input{reinterpret_cast<const char*>(data), size};
  const std::size_t at = input.rfind(mark);
  if (at == std::string::npos || at == 0 || seed % 3 == 0)
    return LLVMFuzzerMutate(data, size, most);
  std::size_t begin = at + mark.size(), end = size;
  if (seed % 3 == 1) {
    begin = seed / 3 % at;
    if (input.starts_with("GGUF")) {
      const std::size_t count = std::min<std::size_t>(4, at - begin);
      LLVMFuzzerMutate(data + begin, count, count);
      return size;
    }
    begin = input.rfind('"', begin) + 1;
    end = std::min(input.find('"', begin), at);
  }
  const std::string_view rest = std::string_view{input}.substr(end);
  if (most <= begin + rest.size() || most < size) return LLVMFuzzerMutate(data, size, most);
  end = begin + LLVMFuzzerMutate(data + begin, end - begin, most - begin - rest.size());
  std::memcpy(data + end, rest.data(), rest.size());
  return end + rest.size();
}
