// A published model's folder or GGUF file, and the settings there.
module;
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
export module onednnl.text.core:config;

export namespace onednnl::text::inner {
/// Its text starts with the name of the file.
struct ConfigError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A JSON file of settings, or a part of one. It notes which values its reader has dealt with, by
/// reading them or with `expect`, `match` or `ignore`, and `finish` refuses all others. Copies and
/// parts share these notes.
///
/// A key may be a path, as in "id2label/3" or "strides/0", and the empty key is the part itself. A
/// null counts as absent. A value of the wrong type, or an absent one without a default, throws
/// ConfigError.
class Config {
 public:
  /// Has no settings.
  Config() = default;
  explicit Config(const std::filesystem::path& file);
  /// Has no settings if there is no such file.
  static Config if_present(const std::filesystem::path& file);
  /// For a file that holds a list.
  static Config list(const std::filesystem::path& file);

  /// From JSON text. `name` is for messages.
  static Config of_text(const std::string& name, std::string_view json);

  Config at(std::string_view key) const;
  /// The parts of a list or an object.
  std::vector<Config> members(std::string_view key = {}) const;
  /// The name of its file, for messages.
  std::string file() const;
  /// The key of a member.
  const std::string& name() const { return name_; }

  bool has(std::string_view key = {}) const { return find(key) != nullptr; }
  /// Whether the key is there, if only with a null.
  bool mentions(std::string_view key) const;
  bool is_text(std::string_view key = {}) const;

  std::int64_t integer(std::string_view key, std::optional<std::int64_t> otherwise = {}) const;
  /// An integer from 1 to a million: a number of layers or heads, or a width.
  std::int64_t count(std::string_view key, std::optional<std::int64_t> otherwise = {}) const;
  /// A list of integers, or one, or none.
  std::vector<std::int64_t> integers(std::string_view key) const;
  double number(std::string_view key, std::optional<double> otherwise = {}) const;
  bool flag(std::string_view key, std::optional<bool> otherwise = {}) const;
  std::string text(std::string_view key, std::optional<std::string> otherwise = {}) const;
  /// The meaning of a text that must be one of `choices`.
  template <class T>
  T choice(std::string_view key, std::initializer_list<std::pair<std::string_view, T>> choices,
           std::optional<std::string> otherwise = {}) const {
    const std::string given = text(key, std::move(otherwise));
    std::string names;
    for (const auto& [name, meaning] : choices) {
      if (name == given) return meaning;
      names.append(names.empty() ? "one of " : ", ").append(name);
    }
    reject(key, names);
  }
  /// A value as it is. The caller answers for all that it holds.
  std::string json(std::string_view key) const;
  /// The same as a `nlohmann::json`, whose header this module does not pass on.
  const void* tree(std::string_view key) const;

  /// For features that are not implemented: throws unless each key of the JSON object `neutral` is
  /// absent or has the value that it has there.
  void expect(std::string_view neutral) const;
  /// For a size that the weights give too: throws if it is there and differs.
  void match(std::string_view key, std::int64_t in_weights) const;
  /// Throws unless a flag tells truly whether the weights have a part, such as a bias.
  void match_flag(std::string_view key, bool otherwise, bool in_weights) const;
  /// For keys that cannot change a result. They are parted by spaces, and `*` is any run of
  /// characters.
  void ignore(std::string_view keys) const;
  /// Throws, with their names, if there are settings that nothing has dealt with.
  void finish() const;

  /// Writes a copy for a classifier that picks one of these classes.
  void write_with_labels(const std::filesystem::path& file,
                         const std::vector<std::string>& labels) const;

  [[noreturn]] void refuse(const std::string& problem) const;
  /// Refuses with the key, its value, and what was `expected` of it.
  [[noreturn]] void reject(std::string_view key, const std::string& expected) const;

 private:
  struct File;

  static Config named(const std::string& name);
  static Config parse(const std::filesystem::path& file);
  Config part(const std::string& name, const void* value) const;
  const void* find(std::string_view key) const;
  void list_unknown(std::vector<std::string>& found, int depth) const;

  std::shared_ptr<File> file_;
  const void* value_ = nullptr;
  std::string path_, name_;
};

/// The settings of a model's "image_processor" or "feature_extractor". As in transformers, that
/// part of processor_config.json comes before preprocessor_config.json. Has none without either.
Config preprocessor_config(const std::filesystem::path& folder, std::string_view part);

/// A model's folder with its config.json, or a GGUF file.
struct Origin {
  std::filesystem::path path;
  bool is_gguf = false;
  /// From config.json. GGUF's metadata has a part for the first word of each key, and no long
  /// lists.
  Config config = {};
  std::shared_ptr<const void> file = {};  ///< The `io::Checkpoint` of a GGUF file.

  /// A folder without config.json stands for the GGUF file in it, if it has one. The settings are
  /// empty if there is neither.
  static Origin open(const std::filesystem::path& path);
  /// Its `model_type` or its `general.architecture`.
  std::string architecture() const;
  /// Whether it is a GGUF file with quantized weights.
  bool has_codes() const;
  /// The keys of its weights.
  std::vector<std::string> keys() const;
  /// Deals with the settings that any model may have. Its reader deals with the rest.
  void settle_common() const;
};
}  // namespace onednnl::text::inner
