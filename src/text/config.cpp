// Reading settings, and noting which have been dealt with.
module;
#include <fnmatch.h>

#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
using Json = nlohmann::json;

namespace {
std::string joined(const std::string& path, std::string_view key) {
  return path + (path.empty() || key.empty() ? "" : "/") + std::string{key};
}

/// Short enough for a message.
std::string shown(const Json& value) {
  constexpr std::size_t longest = 80;
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

const Json& json_at(const void* value) { return *static_cast<const Json*>(value); }

template <class T>
T setting(const Config& config, std::string_view key, std::optional<T> otherwise,
          bool (Json::*is)() const noexcept, const char* kind) {
  if (otherwise && !config.has(key)) return *otherwise;
  const Json& value = json_at(config.tree(key));
  if (!(value.*is)()) config.reject(key, kind);
  return value.get<T>();
}

/// The library copies, compares and prints a value by recursion.
bool is_too_deep(const Json& value, int depth = 0) {
  const auto is_deeper = [&](const Json& part) { return is_too_deep(part, depth + 1); };
  return value.is_structured() &&
         (depth == 64 || std::any_of(value.begin(), value.end(), is_deeper));
}

const Json* child(const Json& parent, std::string_view key) {
  if (const auto found = parent.find(key); found != parent.end()) return &*found;
  std::size_t index = 0;
  const bool is_index =
      std::from_chars(key.data(), key.data() + key.size(), index).ec == std::errc{};
  return parent.is_array() && is_index && index < parent.size() ? &parent[index] : nullptr;
}
}  // namespace

struct Config::File {
  std::string name;
  Json root;
  std::unordered_set<const void*> dealt_with;
};

Config Config::named(const std::string& name) {
  Config config;
  config.file_ = std::make_shared<File>();
  config.file_->name = name;
  return config;
}

Config Config::of_text(const std::string& name, std::string_view json) {
  Config config = named(name);
  config.value_ = &config.file_->root;
  try {
    config.file_->root = Json::parse(json);
  } catch (const Json::exception& error) {
    config.refuse(repaired_utf8(std::string{"not valid JSON: "} + error.what()).substr(0, 300));
  }
  if (is_too_deep(config.file_->root)) config.refuse("its JSON is nested more than 64 deep");
  return config;
}

std::string read_file(const std::filesystem::path& file) {
  if (std::filesystem::is_directory(file))
    throw ConfigError{file.string() + ": cannot open it: it is a directory"};
  std::ifstream stream{file, std::ios::binary};
  if (!stream) throw ConfigError{file.string() + ": cannot open the file"};
  std::ostringstream all;
  all << stream.rdbuf();
  return std::move(all).str();
}

Config Config::parse(const std::filesystem::path& file) {
  return of_text(file.string(), read_file(file));
}

Config::Config(const std::filesystem::path& file) : Config(parse(file)) {
  if (!json_at(value_).is_object()) refuse("expected a JSON object");
}

Config Config::if_present(const std::filesystem::path& file) {
  // A link that leads nowhere stands for a file that is needed.
  if (std::filesystem::exists(std::filesystem::symlink_status(file))) return Config{file};
  return named(file.string());
}

Config Config::list(const std::filesystem::path& file) {
  Config config = parse(file);
  if (!json_at(config.value_).is_array()) config.refuse("expected a JSON list");
  return config;
}

const void* Config::find(std::string_view key) const {
  const auto* value = static_cast<const Json*>(value_);
  while (value && !key.empty()) {
    const std::size_t slash = std::min(key.find('/'), key.size());
    value = child(*value, key.substr(0, slash));
    key.remove_prefix(std::min(slash + 1, key.size()));
  }
  return value && !value->is_null() ? value : nullptr;
}

bool Config::mentions(std::string_view key) const {
  return has() && child(json_at(value_), key) != nullptr;
}

Config Config::part(const std::string& name, const void* value) const {
  Config result = *this;
  result.value_ = value;
  result.path_ = joined(path_, name);
  result.name_ = name;
  return result;
}

std::string Config::file() const { return file_ ? file_->name : ""; }

Config Config::at(std::string_view key) const { return part(std::string{key}, find(key)); }

std::vector<Config> Config::members(std::string_view key) const {
  const Config whole = at(key);
  if (!whole.has()) return {};
  if (!json_at(whole.value_).is_structured()) reject(key, "a list or an object");
  std::vector<Config> parts;
  for (const auto& item : json_at(whole.value_).items())
    parts.push_back(whole.part(item.key(), &item.value()));
  return parts;
}

bool Config::is_text(std::string_view key) const {
  return has(key) && json_at(find(key)).is_string();
}

const void* Config::tree(std::string_view key) const {
  if (!has(key)) refuse(joined(path_, key) + " is missing");
  file_->dealt_with.insert(find(key));
  return find(key);
}

std::string Config::json(std::string_view key) const { return json_at(tree(key)).dump(); }

std::int64_t Config::integer(std::string_view key, std::optional<std::int64_t> otherwise) const {
  return setting(*this, key, otherwise, &Json::is_number_integer, "an integer");
}

std::int64_t Config::count(std::string_view key, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(key, otherwise);
  if (value < 1 || value > 1'000'000) reject(key, "a number from 1 to a million");
  return value;
}

std::vector<std::int64_t> Config::integers(std::string_view key) const {
  if (has(key) && !json_at(find(key)).is_array()) return {integer(key)};
  std::vector<std::int64_t> values;
  for (const Config& member : members(key)) values.push_back(member.integer(""));
  return values;
}

double Config::number(std::string_view key, std::optional<double> otherwise) const {
  return setting(*this, key, otherwise, &Json::is_number, "a number");
}

bool Config::flag(std::string_view key, std::optional<bool> otherwise) const {
  return setting(*this, key, otherwise, &Json::is_boolean, "a boolean");
}

std::string Config::text(std::string_view key, std::optional<std::string> otherwise) const {
  return setting(*this, key, std::move(otherwise), &Json::is_string, "a string");
}

void Config::expect(std::string_view neutral) const {
  const Json values = Json::parse(neutral);
  for (const auto& item : values.items()) {
    if (!has(item.key())) continue;
    const Json& given = json_at(tree(item.key()));
    if (given == item.value()) continue;
    refuse(joined(path_, item.key()) + " is " + shown(given) + ", and only " + shown(item.value()) +
           " is supported");
  }
}

void Config::match(std::string_view key, std::int64_t in_weights) const {
  if (integer(key, in_weights) != in_weights)
    reject(key, std::to_string(in_weights) + ", as in the weights");
}

void Config::match_flag(std::string_view key, bool otherwise, bool in_weights) const {
  if (flag(key, otherwise) != in_weights)
    reject(key, in_weights ? "true, as in the weights" : "false, as in the weights");
}

void Config::ignore(std::string_view keys) const {
  if (!has() || !json_at(value_).is_object()) return;
  std::istringstream patterns{std::string{keys}};
  for (std::string pattern; patterns >> pattern;)
    for (const auto& item : json_at(value_).items())
      if (fnmatch(pattern.c_str(), item.key().c_str(), 0) == 0)
        file_->dealt_with.insert(&item.value());
}

void Config::list_unknown(std::vector<std::string>& found, int depth) const {
  constexpr std::size_t most = 10;
  constexpr int deepest = 16;
  if (!has() || file_->dealt_with.contains(value_) || found.size() == most) return;
  if (json_at(value_).is_primitive())
    found.push_back(path_ + " (" + shown(json_at(value_)) + ")");
  else if (depth == deepest)
    found.push_back(path_);
  else
    for (const Config& member : members()) member.list_unknown(found, depth + 1);
}

void Config::finish() const {
  std::vector<std::string> unknown;
  for (const Config& member : members()) member.list_unknown(unknown, 0);
  std::string names;
  for (const std::string& name : unknown) names += (names.empty() ? "" : ", ") + name;
  if (!names.empty())
    refuse("these settings are not supported: " + names +
           (file().ends_with(".gguf")
                ? ""
                : ". If you know that one has no effect on the result, delete it from the file"));
}

void Config::write_with_labels(const std::filesystem::path& file,
                               const std::vector<std::string>& labels) const {
  Json copy = json_at(value_);
  copy.erase("num_labels");
  copy["problem_type"] = "single_label_classification";
  copy["id2label"] = copy["label2id"] = Json::object();
  for (std::size_t id = 0; id < labels.size(); ++id) {
    copy["id2label"][std::to_string(id)] = labels[id];
    copy["label2id"][labels[id]] = id;
  }
  std::ofstream stream{file};
  if (!(stream << copy.dump(2, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush))
    throw std::runtime_error{"cannot write " + file.string()};
}

void Config::refuse(const std::string& problem) const {
  throw ConfigError{file_ ? file_->name + ": " + problem : problem};
}

void Config::reject(std::string_view key, const std::string& expected) const {
  refuse(joined(path_, key) + " is " + (has(key) ? shown(json_at(find(key))) : "missing") +
         "; expected " + expected);
}

Config preprocessor_config(const std::filesystem::path& folder, std::string_view part) {
  const Config processor = Config::if_present(folder / "processor_config.json");
  const Config settings = processor.has(part)
                              ? processor.at(part)
                              : Config::if_present(folder / "preprocessor_config.json");
  for (const Config& config : {processor, settings}) {
    if (config.text("processor_class", "").ends_with("WithLM"))
      config.reject("processor_class", "one that decodes without a language model");
  }
  processor.ignore(part);
  processor.finish();
  return settings;
}
}  // namespace onednnl::text::inner
