#include "regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstdint>
#include <format>
#include <limits>
#include <new>
#include <stdexcept>
#include <string>

#include "unicode.hpp"

namespace text {
namespace {

std::string describe(int error) {
  PCRE2_UCHAR message[256];
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

/// The files are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's adds U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string out;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    if (item == R"(\s)") {
      out += R"(\p{White_Space})";
    } else if (item == R"(\S)") {
      out += R"(\P{White_Space})";
    } else {
      out += item;
    }
    pattern.remove_prefix(item.size());
  }
  return out;
}

/// The default limit counts steps, so a long enough run of spaces would reach it.
pcre2_match_context* unlimited_context() {
  static const auto context = [] {
    std::shared_ptr<pcre2_match_context> made(pcre2_match_context_create(nullptr),
                                              pcre2_match_context_free);
    if (!made) throw std::bad_alloc();
    pcre2_set_match_limit(made.get(), std::numeric_limits<std::uint32_t>::max());
    return made;
  }();
  return context.get();
}

}  // namespace

Regex::Regex(std::string_view pattern, bool literal) {
  const std::string source = literal ? std::string(pattern) : with_unicode_spaces(pattern);
  const std::uint32_t options =
      PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    throw std::runtime_error(
        std::format("the pattern {} is not valid: {}", pattern, describe(error)));
  }
  // Where this fails, pcre2_match interprets the pattern.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Regex::for_each_match(std::string_view input,
                           const std::function<void(std::size_t, std::size_t)>& visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  std::size_t previous_end = std::string_view::npos;
  for (std::size_t at = 0; at < input.size();) {
    // The UTF check would go over the rest of the input again for every match.
    const int status =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(input.data()), input.size(), at,
                    PCRE2_NO_UTF_CHECK, match.get(), unlimited_context());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) throw std::runtime_error("cannot split the text: " + describe(status));
    // As in Oniguruma, an empty match does not count right after another match.
    if (bounds[1] != previous_end) visit(bounds[0], bounds[1]);
    at = previous_end = bounds[1];
    if (bounds[0] == at && at < input.size()) at += first_character(input.substr(at)).size;
  }
}

}  // namespace text
