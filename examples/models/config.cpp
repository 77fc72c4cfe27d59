#include "models/config.hpp"

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace models {
using Json = nlohmann::json;

std::filesystem::path find_model(const std::string& name) {
  if (std::filesystem::is_directory(name)) return name;
  const char* store = std::getenv("ONEDNNL_MODELS");
  if (store && std::filesystem::is_directory(std::filesystem::path{store} / name))
    return std::filesystem::path{store} / name;
  throw std::runtime_error{name +
                           " is neither a folder nor a model that `./dev example` has fetched"};
}

Config::Config(const std::filesystem::path& file) : file_(file) {
  std::ifstream stream{file};
  if (!stream || std::filesystem::is_directory(file)) refuse("cannot be opened");
  try {
    json_ = std::make_shared<Json>(Json::parse(stream));
  } catch (const Json::exception& error) {
    refuse(std::string{"is not JSON: "} + error.what());
  }
  if (!json_->is_object()) refuse("is not a JSON object");
}

void Config::refuse(const std::string& problem) const {
  throw std::runtime_error{file_.string() + ": " + problem};
}

void Config::write_with_labels(const std::filesystem::path& file,
                               const std::vector<std::string>& labels) const {
  Json copy = *json_;
  copy.erase("num_labels");
  copy["id2label"] = copy["label2id"] = Json::object();
  for (std::size_t id = 0; id < labels.size(); ++id) {
    copy["id2label"][std::to_string(id)] = labels[id];
    copy["label2id"][labels[id]] = id;
  }
  std::ofstream stream{file};
  if (!(stream << copy.dump(2, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush))
    throw std::runtime_error{"cannot write " + file.string()};
}

const Json* Config::find(const std::string& key) const {
  const Json::json_pointer path{"/" + key};
  return json_->contains(path) && !json_->at(path).is_null() ? &json_->at(path) : nullptr;
}

template <class T>
T Config::get(const std::string& key, std::optional<T> otherwise, bool (Json::*is)() const noexcept,
              const char* kind) const {
  const Json* value = find(key);
  if (!value && !otherwise) refuse(key + " is missing");
  if (value && !(value->*is)()) refuse(key + " is not " + kind);
  return value ? value->get<T>() : *otherwise;
}

std::map<std::int64_t, std::string> Config::keys_by_value() const {
  std::map<std::int64_t, std::string> keys;
  for (const auto& [key, value] : json_->items()) {
    if (!value.is_number_integer()) refuse(key + " is not an integer");
    keys[value.get<std::int64_t>()] = key;
  }
  return keys;
}

bool Config::has(const std::string& key) const { return find(key) != nullptr; }

std::int64_t Config::integer(const std::string& key, std::optional<std::int64_t> otherwise) const {
  return get(key, otherwise, &Json::is_number_integer, "an integer");
}

std::int64_t Config::count(const std::string& key, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(key, otherwise);
  if (value < 1 || value > 1'000'000) refuse(key + " is not between 1 and a million");
  return value;
}

double Config::number(const std::string& key, std::optional<double> otherwise) const {
  return get(key, otherwise, &Json::is_number, "a number");
}

bool Config::flag(const std::string& key, std::optional<bool> otherwise) const {
  return get(key, otherwise, &Json::is_boolean, "true or false");
}

std::string Config::text(const std::string& key, std::optional<std::string> otherwise) const {
  return get(key, std::move(otherwise), &Json::is_string, "a string");
}

void Config::expect(const std::string& key, const std::string& supported) const {
  if (const std::string given = text(key, supported); given != supported)
    refuse(key + " is \"" + given + "\", and only \"" + supported + "\" is supported");
}

}  // namespace models
