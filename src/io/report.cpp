// Messages about keys. However large the file, they stay short and take little time.
module;
#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr std::size_t max_quoted = 160;
constexpr std::size_t max_listed = 40;
constexpr std::size_t max_candidates = 20'000;

/// How many characters the two have in common at their starts and at their ends.
std::size_t shared_ends(std::string_view a, std::string_view b) {
  const std::size_t shorter = std::min(a.size(), b.size());
  std::size_t front = 0, back = 0;
  while (front < shorter && a[front] == b[front]) ++front;
  while (front + back < shorter && a[a.size() - 1 - back] == b[b.size() - 1 - back]) ++back;
  return front + back;
}

// A typo, another word for one field and a lost prefix all change one stretch of a key.
std::string near_miss(std::string_view key, std::span<const std::string_view> candidates) {
  std::string_view best;
  std::size_t least = std::string_view::npos;
  for (const std::string_view other :
       candidates.first(std::min(candidates.size(), max_candidates))) {
    const std::size_t shared = shared_ends(key, other);
    const std::size_t different = key.size() + other.size() - 2 * shared;
    const bool near = different <= 2 * shared || (shared > 0 && shared == key.size());
    if (!near || different >= least) continue;
    best = other;
    least = different;
  }
  return best.empty() ? "" : text(" (the file has {})", quote(best));
}

std::string section(std::string_view title, std::size_t count,
                    core::FunctionRef<std::string(std::size_t)> line) {
  std::string lines;
  for (std::size_t i = 0; i < std::min(count, max_listed); ++i)
    lines += text("\n  {}: {}", title, line(i));
  if (count > max_listed) lines += text("\n  {}: {} more", title, count - max_listed);
  return lines;
}
}  // namespace

std::string quote(std::string_view string) {
  std::string shown{string.substr(0, max_quoted)};
  for (char& character : shown)
    if (static_cast<unsigned char>(character) < ' ') character = '?';
  return text("\"{}{}\"", shown, string.size() > max_quoted ? "..." : "");
}

std::string list_some(std::span<const std::string> names) {
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), max_listed)))
    list += (list.empty() ? "" : ", ") + quote(name);
  return names.size() > max_listed ? text("{} and {} more", list, names.size() - max_listed) : list;
}

void report(const Mismatches& mismatches, std::string_view origin) {
  const auto& [missing, misshapen, mistyped, unused] = mismatches;
  std::string lines = section("missing", missing.size(), [&](std::size_t i) {
    return quote(mismatches.missing[i]) + near_miss(mismatches.missing[i], mismatches.unused);
  });
  lines += section("wrong shape", misshapen.size(), [&](std::size_t i) { return misshapen[i]; });
  lines += section("wrong dtype", mistyped.size(), [&](std::size_t i) { return mistyped[i]; });
  lines += section("unused", unused.size(), [&](std::size_t i) { return quote(unused[i]); });
  if (lines.empty()) return;
  if (!unused.empty()) lines += "\n  The option `ignore` lets keys go unused.";
  const Errc code = !missing.empty() || !unused.empty() ? Errc::key_mismatch
                    : !misshapen.empty()                ? Errc::invalid_shape
                                                        : Errc::invalid_data_type;
  fail(code, "{} does not match the model:{}", origin, lines);
}
}  // namespace onednnl::io
