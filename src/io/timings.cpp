// The file of `CompileOptions::timings_file`: how long each candidate of each task took.
module;
#include <filesystem>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr std::string_view timings_version_key = "onednnl.timings.version",
                           times_key = "nanoseconds";
constexpr Extent max_timings_bytes = Extent{1} << 28;

/// By the machine, the task and the candidate.
using TimesByCandidate = std::map<std::string, std::int64_t>;
using TimingTable = std::map<std::string, std::map<std::string, TimesByCandidate>>;

TimingTable read_timings(const Path& path) {
  const Source source = open_file(path);
  if (source.size() > max_timings_bytes) source.refuse("is too large for a timings file");
  const std::string json = source.read(0, source.size());
  TimingTable table;
  if (json.empty()) return table;  // As `mktemp` leaves it.

  using Kind = JsonItem::Kind;
  std::optional<std::uint64_t> version;
  bool is_well_formed = true;
  read_json(source, json, [&](JsonPath at, const JsonItem& item) {
    const bool is_number = item.kind == Kind::natural && item.natural >> 63 == 0;
    if (at.size() == 1 && at[0] == timings_version_key && is_number)
      version = item.natural;
    else if (at.size() == 4 && at[0] == times_key && is_number)
      table[at[1]][at[2]][at[3]] = static_cast<std::int64_t>(item.natural);
    else
      is_well_formed &=
          item.kind == Kind::object && (at.empty() || (at.size() < 4 && at[0] == times_key));
  });
  if (!version) source.refuse("is not a timings file, for it has no {}", timings_version_key);
  if (*version != 1)
    source.refuse("has format version {}, and this release reads version 1", *version);
  if (!is_well_formed) source.refuse("has an entry that is not a whole number of nanoseconds");
  return table;
}

std::string indented_json(std::int64_t number, std::size_t /*depth*/) {
  return std::to_string(number);
}

template <class Item>
std::string indented_json(const std::map<std::string, Item>& items, std::size_t depth) {
  std::string out;
  for (const auto& [key, item] : items)
    out += text("{}\n{}{}: {}", out.empty() ? "" : ",", std::string(depth + 1, ' '),
                json_string(key), indented_json(item, depth + 1));
  return "{" + out + "}";
}
}  // namespace

void sync_timings(const Path& path, std::vector<core::Timing>& timings) {
  check_path(path);
  TimingTable table;
  if (std::error_code ignored; std::filesystem::exists(path, ignored)) table = read_timings(path);
  bool has_news = false;
  for (const auto& [machine, task, candidate, nanoseconds] : timings)
    has_news |= table[machine][task].try_emplace(candidate, nanoseconds).second;
  if (has_news)
    replace_file(path,
                 text("{{\"{}\": 1,\n \"{}\": {}}}\n", timings_version_key, times_key,
                      indented_json(table, 1)),
                 {});
  timings.clear();
  for (const auto& [machine, tasks] : table)
    for (const auto& [task, candidates] : tasks)
      for (const auto& [candidate, nanoseconds] : candidates)
        timings.push_back({machine, task, candidate, nanoseconds});
}
}  // namespace onednnl::io
