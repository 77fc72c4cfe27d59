#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <format>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace text {

/// A sequence of token ids.
using Ids = std::vector<std::int64_t>;

/// Tokens and their ids, to be looked up in either direction.
class Vocabulary {
 public:
  /// Ids lie below this. The largest vocabularies in use have a few hundred thousand tokens.
  static constexpr std::int64_t id_limit = 1 << 22;

  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  /// Enters a token, or throws if its id is out of range.
  void add(const std::string& token, std::int64_t id) {
    if (id < 0 || id >= id_limit) {
      throw std::runtime_error(
          std::format("the id {} of \"{}\" is not from 0 to {}", id, token, id_limit - 1));
    }
    const auto index = static_cast<std::size_t>(id);
    if (index >= tokens_.size()) tokens_.resize(index + 1);
    tokens_[index] = &ids_.insert_or_assign(token, id).first->first;
    longest_ = std::max(longest_, token.size());
  }

  /// The id of `token`, if it has one.
  std::optional<std::int64_t> find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The id of a token that the file's `role` refers to, which therefore must exist.
  std::int64_t require(std::string_view token, std::string_view role) const {
    if (const auto id = find(token)) return *id;
    throw std::runtime_error(std::format("\"{}\" in {} is not in the vocabulary", token, role));
  }

  /// The token with this id, or null.
  const std::string* token(std::int64_t id) const {
    return id >= 0 && id < std::ssize(tokens_) ? tokens_[static_cast<std::size_t>(id)] : nullptr;
  }

  /// One more than the highest id.
  std::int64_t end_id() const { return std::ssize(tokens_); }

  /// The size of the longest token in bytes.
  std::size_t longest() const { return longest_; }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, std::int64_t, Hash, std::equal_to<>> ids_;
  std::vector<const std::string*> tokens_;
  std::size_t longest_ = 0;
};

}  // namespace text
