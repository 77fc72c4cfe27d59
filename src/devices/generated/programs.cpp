// Compiled kernels, and the blob that carries them to the next run. docs/gpu.md has its format.
module;
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <mutex>

#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
namespace {
constexpr std::string_view magic = "onednnl kernels 1\n";

void append_word(std::string& out, std::uint64_t word) {
  out.append(reinterpret_cast<const char*>(&word), sizeof word);
}

void append_text(std::string& out, std::string_view text) {
  append_word(out, text.size());
  out += text;
}

/// Reads from the front of a blob.
struct Cursor {
  std::string_view left;

  std::string_view bytes(std::uint64_t count) {
    core::check(count <= left.size(), Errc::invalid_file,
                "the cache blob is damaged: it is cut short");
    return std::exchange(left, left.substr(count)).substr(0, count);
  }
  std::uint64_t word() {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view text() { return bytes(word()); }
};

/// What every kernel starts with. A release that changes it finds none of its kernels in old blobs.
std::string prelude_of(const Traits& traits) {
  return in_dialect(traits.kind == EngineKind::cuda ? Dialect::cuda : Dialect::opencl, "");
}
}  // namespace

Programs::Programs(Driver& driver, std::span<const std::byte> blob) : driver_(driver) {
  if (blob.empty()) return;
  Cursor cursor{{reinterpret_cast<const char*>(blob.data()), blob.size()}};
  core::check(cursor.left.starts_with(magic), Errc::invalid_file,
              "the cache blob is not one that an engine gave");
  cursor.bytes(magic.size());
  // A driver may crash on a damaged binary, so none sees any before this holds.
  const std::uint64_t checksum = cursor.word();
  core::check(checksum == XXH3_64bits(cursor.left.data(), cursor.left.size()), Errc::invalid_file,
              "the cache blob is damaged: its checksum is wrong");
  const std::string_view identity = cursor.text();
  core::check(identity == driver.traits.identity, Errc::invalid_file,
              "the cache blob is for another device or driver: it is from {}, and this is {}",
              identity, driver.traits.identity);
  if (cursor.text() != prelude_of(driver.traits)) return;
  while (!cursor.left.empty()) {
    Entry& entry = entries_[std::string{cursor.text()}];
    entry.binary = cursor.text();
  }
}

Program Programs::get(const std::string& source) {
  const std::scoped_lock lock{mutex_};
  const auto found = entries_.find(source);
  if (found == entries_.end()) {
    const Program program = driver_.build(source);
    ++built_;
    return entries_[source].program = program;
  }
  Entry& entry = found->second;
  if (!entry.program) entry.program = driver_.load(entry.binary);
  return entry.program;
}

std::vector<std::byte> Programs::blob() {
  const std::scoped_lock lock{mutex_};
  std::string body;
  append_text(body, driver_.traits.identity);
  append_text(body, prelude_of(driver_.traits));
  for (auto& [source, entry] : entries_) {
    if (entry.binary.empty()) entry.binary = driver_.binary(entry.program);
    append_text(body, source);
    append_text(body, entry.binary);
  }
  std::string whole{magic};
  append_word(whole, XXH3_64bits(body.data(), body.size()));
  const auto bytes = std::as_bytes(std::span{whole += body});
  return {bytes.begin(), bytes.end()};
}

Extent Programs::built() const {
  const std::scoped_lock lock{mutex_};
  return built_;
}
}  // namespace onednnl::generated
