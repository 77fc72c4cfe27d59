// Patterns from tokenizer files, on PCRE2.
module;
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

std::string pcre2_message(int error) {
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

/// The default limit on the steps of a match is too low for a long run of spaces, and too high for
/// a pattern that backtracks without end.
auto context_for(std::size_t size) {
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!context) throw std::bad_alloc();
  pcre2_set_match_limit(
      context.get(),
      std::min<std::size_t>(100'000 + 64 * size, std::numeric_limits<std::uint32_t>::max()));
  return context;
}

}  // namespace

Regex::Regex(std::string_view pattern, bool literal) {
  check_utf8(pattern);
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
        core::text("the pattern {} is not valid: {}", pattern, pcre2_message(error)));
  }
  // Where this fails, pcre2_match interprets the pattern.
  pcre2_jit_compile(static_cast<pcre2_code*>(code_.get()), PCRE2_JIT_COMPLETE);
}

void Regex::for_each_match(std::string_view input,
                           const std::function<void(std::size_t, std::size_t)>& visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const auto context = context_for(input.size());
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  std::size_t previous_end = std::string_view::npos;
  for (std::size_t at = 0; at < input.size();) {
    // The UTF check would go over the rest of the input again for every match.
    const int status = pcre2_match(static_cast<pcre2_code*>(code_.get()),
                                   reinterpret_cast<PCRE2_SPTR>(input.data()), input.size(), at,
                                   PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) throw std::runtime_error("cannot split the text: " + pcre2_message(status));
    // As in Oniguruma, an empty match does not count right after another match.
    if (bounds[0] < at || bounds[1] < bounds[0])
      throw std::runtime_error("cannot split the text: the pattern matches backwards");
    if (bounds[1] != previous_end) visit(bounds[0], bounds[1]);
    at = previous_end = bounds[1];
    if (bounds[0] == at && at < input.size()) at += first_character(input.substr(at)).size;
  }
}
}  // namespace onednnl::text::inner
