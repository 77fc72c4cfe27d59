// A published model's folder, and the settings in its JSON files.
#pragma once
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace models {

/// `name` if that is a folder, and else the place where `./dev` keeps the Hugging Face model of
/// that name. Throws std::runtime_error if neither exists.
std::filesystem::path find_model(const std::string& name);

/// A JSON object. A key may be a path, as in "id2label/3" or "strides/0". A null value counts as
/// absent. A value of the wrong type, or an absent one without a default, throws
/// std::runtime_error.
class Config {
 public:
  explicit Config(const std::filesystem::path& file);

  bool has(const std::string& key) const;
  std::int64_t integer(const std::string& key, std::optional<std::int64_t> otherwise = {}) const;
  /// An integer from 1 to a million: a number of layers or heads, or a width.
  std::int64_t count(const std::string& key, std::optional<std::int64_t> otherwise = {}) const;
  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  bool flag(const std::string& key, std::optional<bool> otherwise = {}) const;
  std::string text(const std::string& key, std::optional<std::string> otherwise = {}) const;
  /// The key of each value, in a file whose values are all integers.
  std::map<std::int64_t, std::string> keys_by_value() const;
  /// Throws unless the text is absent or `supported`.
  void expect(const std::string& key, const std::string& supported) const;
  /// Writes a copy in which a classifier has these classes.
  void write_with_labels(const std::filesystem::path& file,
                         const std::vector<std::string>& labels) const;
  /// Throws std::runtime_error with the file's name and `problem`.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  const nlohmann::json* find(const std::string& key) const;
  template <class T>
  T get(const std::string& key, std::optional<T> otherwise,
        bool (nlohmann::json::*is)() const noexcept, const char* kind) const;

  std::filesystem::path file_;
  std::shared_ptr<const nlohmann::json> json_;
};

}  // namespace models
