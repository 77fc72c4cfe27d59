// Checkpoints of several files: a model's folder, the index that lists its shards, and split GGUF.
module;
#include <charconv>
#include <filesystem>
#include <system_error>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
using Kind = JsonItem::Kind;

/// For each key, the name of its shard.
std::map<std::string, std::string> read_weight_map(const Source& index) {
  if (std::cmp_greater(index.size(), max_json_bytes))
    index.refuse("is JSON of {} bytes, past the limit of {}", index.size(), max_json_bytes);
  std::map<std::string, std::string> shard_of;
  bool found = false;
  read_json(index, index.read(0, index.size()), [&](JsonPath path, const JsonItem& item) {
    if (path.empty() || path[0] != "weight_map") return;
    found = true;
    if (item.kind != (path.size() == 1 ? Kind::object : Kind::string))
      index.refuse("has a weight_map that does not give a file for {}", quote(path.back()));
    if (path.size() == 1) return;
    const Path shard = Path{item.string}.lexically_normal();
    if (shard.empty() || shard.is_absolute() || *shard.begin() == "..")
      index.refuse("names the shard {}, which is not in its folder", quote(item.string));
    const auto [place, fresh] = shard_of.try_emplace(path[1], shard.native());
    if (!fresh && place->second != shard.native())
      index.refuse("puts {} in two shards", quote(path[1]));
  });
  if (!found) index.refuse("is JSON without a weight_map, so it is no index of shards");
  return shard_of;
}

/// Of "STEM-00002-of-00003.gguf". The numbers are 0 for any other name.
struct SplitName {
  std::string stem = {};
  int part = 0, count = 0;
};

SplitName split_name(const std::string& name) {
  constexpr std::size_t ending = std::string_view{"-00002-of-00003.gguf"}.size();
  if (name.size() < ending) return {};
  const std::string_view end = std::string_view{name}.substr(name.size() - ending);
  SplitName split{name.substr(0, name.size() - ending)};
  const auto number = [&](std::size_t at, int& to) {
    return std::from_chars(&end[at], &end[at + 5], to).ptr == &end[at + 5];
  };
  const bool is_split = end[0] == '-' && end.substr(6, 4) == "-of-" && end.ends_with(".gguf") &&
                        number(1, split.part) && number(10, split.count);
  return is_split ? split : SplitName{};
}

double split_number(const Checkpoint& file, std::string_view key, double otherwise) {
  const auto found = file.gguf.find(key);
  const bool is_number = found != file.gguf.end() &&
                         found->second.kind == GgufValue::Kind::integer && !found->second.is_list;
  return is_number ? found->second.numbers()[0] : otherwise;
}
}  // namespace

Checkpoint read_gguf(const Source& source, const Path& path) {
  Checkpoint given = parse_gguf(source);
  const double count = split_number(given, "split.count", 1);
  if (count <= 1) return given;
  const SplitName name = split_name(path.filename().native());
  if (name.count != count)
    source.refuse("is one of {} parts, whose names must end as in -00001-of-00002.gguf", count);
  Checkpoint whole;
  for (int i = 1; i <= name.count; ++i) {
    const auto digits = [](int number) { return std::to_string(100000 + number).substr(1); };
    const Path own =
        path.parent_path() / text("{}-{}-of-{}.gguf", name.stem, digits(i), digits(name.count));
    if (std::error_code error; !exists(own, error))
      fail(Errc::io_error, "{} is one of {} parts, and {} is missing", source.name, count,
           own.native());
    const Source file = i == name.part ? source : open_file(own);
    if (format_of(file) != Format::gguf) file.refuse("is not a GGUF file");
    Checkpoint part = parse_gguf(file);
    if (split_number(part, "split.no", -1) != i - 1 ||
        split_number(part, "split.count", 1) != count)
      file.refuse("is not part {} of {}, as its name says", i, count);
    whole.tensors.merge(part.tensors);
    if (!part.tensors.empty())
      file.refuse("has {}, as does another part", quote(part.tensors.begin()->first));
    whole.gguf.merge(part.gguf);
  }
  const auto tensors = static_cast<double>(whole.tensors.size());
  if (const double promised = split_number(whole, "split.tensors.count", tensors);
      promised != tensors)
    source.refuse("and its other parts have {} tensors, and should have {}", tensors, promised);
  return whole;
}

Path checkpoint_in(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder, error}, end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename().native());
  check(!error, Errc::io_error, "cannot read {}: {}", folder.native(), error.message());
  std::sort(names.begin(), names.end());

  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"})
    if (std::binary_search(names.begin(), names.end(), usual)) return folder / usual;
  // A pickle is chosen last, so that reading it says what is wrong.
  for (const char* ending :
       {".safetensors.index.json", ".safetensors", ".gguf", "pytorch_model.bin"}) {
    std::vector<std::string> found;
    for (const std::string& name : names)
      if (name.ends_with(ending) && !name.starts_with('.') && split_name(name).part <= 1)
        found.push_back(name);
    if (found.size() == 1) return folder / found[0];
    check(found.empty() || std::string_view{ending} != ".gguf", Errc::invalid_file,
          "the folder {} has several GGUF files, so name one: {}", folder.native(),
          list_some(found));
    check(found.empty(), Errc::invalid_file,
          "the folder {} has no model.safetensors.index.json to choose among {}", folder.native(),
          list_some(found));
  }
  fail(Errc::io_error,
       "the folder {} has no .safetensors file, no index of shards and no .gguf file",
       folder.native());
}

Checkpoint read_shards(const Source& index, const Path& folder) {
  const auto shard_of = read_weight_map(index);
  std::map<std::string_view, std::vector<std::string_view>> keys_in;
  for (const auto& [key, shard] : shard_of) keys_in[shard].push_back(key);

  std::vector<std::string> absent;
  for (const auto& [shard, keys] : keys_in)
    if (std::error_code error; !exists(folder / shard, error)) absent.emplace_back(shard);
  check(absent.empty(), Errc::io_error, "{} lists shards that are missing: {}", index.name,
        list_some(absent));

  Checkpoint whole;
  for (const auto& [shard, keys] : keys_in) {
    const Source source = open_file(folder / shard);
    if (format_of(source) != Format::safetensors) source.refuse("is not a safetensors file");
    Checkpoint part = parse_safetensors(source);
    for (const std::string_view key : keys)
      if (!part.tensors.contains(key))
        source.refuse("lacks {}, which the index puts there", quote(key));
    for (auto& [key, stored] : part.tensors) {
      const auto listed = shard_of.find(key);
      if (listed != shard_of.end() && listed->second != shard) continue;
      if (!whole.tensors.emplace(key, std::move(stored)).second)
        index.refuse("does not say which of two shards to take {} from", quote(key));
    }
    whole.metadata.merge(part.metadata);
    for (const auto& [key, value] : part.metadata)
      if (key.starts_with(setting_prefix) && value != whole.metadata[key])
        source.refuse("disagrees with another shard about {}", quote(key));
  }
  return whole;
}
}  // namespace onednnl::io
