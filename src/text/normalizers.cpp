// Steps that rewrite a text before it is cut into words.
module;
#include <utf8proc.h>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

int combining_class(CodePoint code) { return utf8proc_get_property(code)->combining_class; }

/// Form D or KD. utf8proc's own takes quadratic time to order a long run of combining marks.
std::vector<CodePoint> decompose(const std::vector<CodePoint>& codes, bool is_compatible = false) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  std::vector<CodePoint> parts;
  for (const CodePoint code : codes) {
    CodePoint buffer[18];  // Unicode's longest decomposition.
    const auto count = utf8proc_decompose_char(code, buffer, std::ssize(buffer), options, nullptr);
    parts.insert(parts.end(), buffer, buffer + std::min(count, std::ssize(buffer)));
  }
  for (auto run = parts.begin(); run != parts.end();) {
    const auto end = std::ranges::find(run + 1, parts.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
  return parts;
}

bool is_junk(CodePoint code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return code == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

bool is_han(CodePoint code) {
  // Hugging Face starts extension E at U+2B920, although the block starts at U+2B820.
  static constexpr std::pair<CodePoint, CodePoint> blocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
  };
  return std::ranges::any_of(
      blocks, [code](const auto& block) { return code >= block.first && code <= block.second; });
}

}  // namespace

Normalizer normal_form(bool composes, bool is_compatible) {
  return [=](std::string_view input) {
    std::vector<CodePoint> codes = decompose(to_code_points(input), is_compatible);
    if (composes)
      codes.resize(utf8proc_normalize_utf32(
          codes.data(), std::ssize(codes),
          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
    std::string out;
    for (const CodePoint code : codes) append_utf8(out, code);
    return out;
  };
}

std::string without_marks(std::string_view input) {
  std::string out;
  for (const CodePoint code : to_code_points(input))
    if (!core::is_one_of(utf8proc_category(code), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MC,
                         UTF8PROC_CATEGORY_ME))
      append_utf8(out, code);
  return out;
}

Normalizer replacing(Regex pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](std::string_view input) {
    std::string out;
    std::size_t done = 0;
    pattern.for_each_match(input, [&](std::size_t start, std::size_t end) {
      out.append(input.substr(done, start - done)).append(content);
      done = end;
    });
    return out.append(input.substr(done));
  };
}

Normalizer prepending(std::string content) {
  return [content = std::move(content)](std::string_view input) {
    return input.empty() ? "" : content + std::string{input};
  };
}

std::string lowercased(std::string_view input) {
  std::string out;
  for (const CodePoint code : to_code_points(input)) {
    append_utf8(out, utf8proc_tolower(code));
    // The dotted capital I alone lowers to two code points, and utf8proc gives the first.
    if (code == 0x130) append_utf8(out, 0x307);
  }
  return out;
}

std::string SpaceCleaner::push(std::string part, bool is_last) {
  auto* next = held_.data();
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    std::string& held = *next++;
    held += std::exchange(part, {});
    std::string_view rest = held;
    while (!rest.empty()) {
      if (rest.starts_with(spaced)) {
        part += spaced.substr(1, spaced.find_last_not_of(' '));
        rest.remove_prefix(spaced.size());
      } else if (!is_last && spaced.starts_with(rest)) {
        break;
      } else {
        part += rest.front();
        rest.remove_prefix(1);
      }
    }
    held.erase(0, held.size() - rest.size());
  }
  return part;
}

std::string clean_up_spaces(std::string decoded) {
  return SpaceCleaner{}.push(std::move(decoded), true);
}

std::string BertNormalizer::operator()(std::string_view input) const {
  std::vector<CodePoint> codes;
  for (const CodePoint code : to_code_points(input)) {
    if (clean_text && is_junk(code)) continue;
    if (handle_chinese_chars && is_han(code)) {
      codes.insert(codes.end(), {' ', code, ' '});
    } else {
      codes.push_back(clean_text && is_white_space(code) ? ' ' : code);
    }
  }
  if (strip_accents) {
    codes = decompose(codes);
    std::erase_if(codes,
                  [](CodePoint code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_MN; });
  }
  std::string out;
  for (const CodePoint code : codes) append_utf8(out, code);
  return lowercase ? lowercased(out) : out;
}
}  // namespace onednnl::text::inner
