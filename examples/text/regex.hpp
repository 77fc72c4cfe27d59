#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace text {

/// A compiled pattern from a tokenizer file, for text that is known to be UTF-8.
class Regex {
 public:
  /// Compiles `pattern`, as plain text if `literal`. Throws std::runtime_error if it is malformed.
  explicit Regex(std::string_view pattern, bool literal = false);

  /// Calls `visit` with the start and end offsets of each match, from the left.
  void for_each_match(std::string_view input,
                      const std::function<void(std::size_t, std::size_t)>& visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace text
