#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "added_tokens.hpp"
#include "models/config.hpp"

namespace text {

/// An added token as a file lists it. A negative id stands for the next free one.
struct TokenEntry {
  AddedToken token;
  bool special;
  bool normalized;  ///< Is looked for in the normalized text.

  /// From a string, or an object with its `content` and options.
  static TokenEntry read(const models::Config& entry, std::int64_t id, bool special);
};

/// What a model's folder says of its tokenizer in tokenizer_config.json, and in the older
/// special_tokens_map.json and added_tokens.json.
struct Settings {
  std::filesystem::path folder;
  /// The tokenizer reads the keys of its own kind, and then calls `finish`.
  models::Config config;
  /// Whether transformers runs tokenizer.json as it is, and not a class that rebuilds it.
  bool generic = false;
  std::vector<TokenEntry> added_tokens, special_tokens;
  /// The text of "bos_token", "pad_token" and the like.
  std::map<std::string, std::string> named_tokens;

  static Settings read(const std::filesystem::path& folder);

  /// A flag that overrides the value which tokenizer.json has for it.
  bool amend(std::string_view key, bool in_tokenizer_json) const;

  /// Throws if a flag contradicts tokenizer.json.
  void confirm(std::string_view key, bool in_tokenizer_json) const;
};

}  // namespace text
