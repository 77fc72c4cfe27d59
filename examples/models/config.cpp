#include "models/config.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <unordered_set>

namespace models {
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

const Json* child(const Json& parent, std::string_view key) {
  if (const auto found = parent.find(key); found != parent.end()) return &*found;
  std::size_t index = 0;
  const bool is_index =
      std::from_chars(key.data(), key.data() + key.size(), index).ec == std::errc{};
  return parent.is_array() && is_index && index < parent.size() ? &parent[index] : nullptr;
}
}  // namespace

std::filesystem::path find_model(const std::string& name) {
  if (std::filesystem::is_directory(name)) return name;
  const char* store = std::getenv("ONEDNNL_MODELS");
  if (store && std::filesystem::is_directory(std::filesystem::path{store} / name))
    return std::filesystem::path{store} / name;
  throw std::runtime_error{name +
                           " is neither a folder nor a model that `./dev example` has fetched"};
}

struct Config::File {
  std::string name;
  Json root;
  std::unordered_set<const Json*> dealt_with;
};

Config Config::parse(const std::filesystem::path& file) {
  Config config;
  config.file_ = std::make_shared<File>();
  config.file_->name = file.string();
  config.value_ = &config.file_->root;
  if (std::filesystem::is_directory(file)) config.refuse("cannot open it: it is a directory");
  std::ifstream stream{file, std::ios::binary};
  if (!stream) config.refuse("cannot open the file");
  try {
    config.file_->root = Json::parse(stream);
  } catch (const Json::exception& error) {
    config.refuse(std::string{"not valid JSON: "} + error.what());
  }
  return config;
}

Config::Config(const std::filesystem::path& file) : Config(parse(file)) {
  if (!value_->is_object()) refuse("expected a JSON object");
}

Config Config::if_present(const std::filesystem::path& file) {
  // A link that leads nowhere stands for a file that is needed.
  if (std::filesystem::exists(std::filesystem::symlink_status(file))) return Config{file};
  Config absent;
  absent.file_ = std::make_shared<File>();
  absent.file_->name = file.string();
  return absent;
}

Config Config::list(const std::filesystem::path& file) {
  Config config = parse(file);
  if (!config.value_->is_array()) config.refuse("expected a JSON list");
  return config;
}

const Json* Config::find(std::string_view key) const {
  const Json* value = value_;
  while (value && !key.empty()) {
    const std::size_t slash = std::min(key.find('/'), key.size());
    value = child(*value, key.substr(0, slash));
    key.remove_prefix(std::min(slash + 1, key.size()));
  }
  return value && !value->is_null() ? value : nullptr;
}

const Json* Config::take(std::string_view key) const {
  const Json* value = find(key);
  if (value) file_->dealt_with.insert(value);
  return value;
}

Config Config::part(const std::string& name, const Json* value) const {
  Config result = *this;
  result.value_ = value;
  result.path_ = joined(path_, name);
  result.name_ = name;
  return result;
}

Config Config::at(std::string_view key) const { return part(std::string{key}, find(key)); }

std::vector<Config> Config::members(std::string_view key) const {
  const Config whole = at(key);
  if (!whole.has()) return {};
  if (!whole.value_->is_structured()) reject(key, "a list or an object");
  std::vector<Config> parts;
  for (const auto& item : whole.value_->items())
    parts.push_back(whole.part(item.key(), &item.value()));
  return parts;
}

bool Config::is_text(std::string_view key) const { return has(key) && find(key)->is_string(); }

const Json& Config::json(std::string_view key) const {
  if (!has(key)) refuse(joined(path_, key) + " is missing");
  return *take(key);
}

template <class T>
T Config::get(std::string_view key, std::optional<T> otherwise, bool (Json::*is)() const noexcept,
              const char* kind) const {
  if (otherwise && !has(key)) return *otherwise;
  const Json& value = json(key);
  if (!(value.*is)()) reject(key, kind);
  return value.get<T>();
}

std::int64_t Config::integer(std::string_view key, std::optional<std::int64_t> otherwise) const {
  return get(key, otherwise, &Json::is_number_integer, "an integer");
}

std::int64_t Config::count(std::string_view key, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(key, otherwise);
  if (value < 1 || value > 1'000'000) reject(key, "a number from 1 to a million");
  return value;
}

std::vector<std::int64_t> Config::integers(std::string_view key) const {
  if (has(key) && !find(key)->is_array()) return {integer(key)};
  std::vector<std::int64_t> values;
  for (const Config& member : members(key)) values.push_back(member.integer(""));
  return values;
}

double Config::number(std::string_view key, std::optional<double> otherwise) const {
  return get(key, otherwise, &Json::is_number, "a number");
}

bool Config::flag(std::string_view key, std::optional<bool> otherwise) const {
  return get(key, otherwise, &Json::is_boolean, "a boolean");
}

std::string Config::text(std::string_view key, std::optional<std::string> otherwise) const {
  return get(key, std::move(otherwise), &Json::is_string, "a string");
}

void Config::expect(std::string_view neutral) const {
  const Json values = Json::parse(neutral);
  for (const auto& item : values.items()) {
    const Json* given = take(item.key());
    if (!given || *given == item.value()) continue;
    refuse(joined(path_, item.key()) + " is " + shown(*given) + ", and only " +
           shown(item.value()) + " is supported");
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
  if (!has() || !value_->is_object()) return;
  std::istringstream patterns{std::string{keys}};
  for (std::string pattern; patterns >> pattern;)
    for (const auto& item : value_->items())
      if (fnmatch(pattern.c_str(), item.key().c_str(), 0) == 0)
        file_->dealt_with.insert(&item.value());
}

void Config::list_unknown(std::vector<std::string>& found, int depth) const {
  constexpr std::size_t most = 10;
  constexpr int deepest = 16;
  if (!has() || file_->dealt_with.contains(value_) || found.size() == most) return;
  if (value_->is_primitive())
    found.push_back(path_ + " (" + shown(*value_) + ")");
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
           ". If you know that one has no effect on the result, delete it from the file");
}

void Config::write_with_labels(const std::filesystem::path& file,
                               const std::vector<std::string>& labels) const {
  Json copy = *value_;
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
  refuse(joined(path_, key) + " is " + (has(key) ? shown(*find(key)) : "missing") + "; expected " +
         expected);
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

}  // namespace models
