// Recognising the many templates that are plain ChatML. None is interpreted: its whole text must be
// known.
module;
#include <cctype>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

using Lexemes = std::vector<std::string>;
constexpr std::size_t npos = std::string_view::npos;
constexpr std::string_view white_space = " \t\n";

bool consume(std::string_view& source, std::string_view start) {
  if (!source.starts_with(start)) return false;
  source.remove_prefix(start.size());
  return true;
}

void skip(std::string_view& source, std::string_view characters) {
  source.remove_prefix(std::min(source.find_first_not_of(characters), source.size()));
}

/// The value of the string literal that `source` starts with. Nothing for a rarer escape.
std::optional<std::string> consume_literal(std::string_view& source) {
  constexpr std::string_view escapes = "ntr\\'\"", meanings = "\n\t\r\\'\"";
  std::string value;
  for (std::size_t at = 1; at + 1 < source.size(); ++at) {
    if (source[at] == source.front()) {
      source.remove_prefix(at + 1);
      return value;
    }
    if (source[at] != '\\') {
      value += source[at];
    } else if (const std::size_t escape = escapes.find(source[++at]); escape != npos) {
      value += meanings[escape];
    } else {
      break;
    }
  }
  return std::nullopt;
}

/// Appends the names, signs and literals up to the `end` of a tag, which `source` then starts with.
bool lex_tag(std::string_view& source, const std::string& end, Lexemes& lexemes) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (skip(source, white_space); !source.empty(); skip(source, white_space)) {
    if (source.starts_with(end) || source.starts_with('-' + end)) return true;
    if (source.front() == '\'' || source.front() == '"') {
      const auto literal = consume_literal(source);
      if (!literal) return false;
      lexemes.push_back('\'' + *literal);
    } else {
      const auto name = std::ranges::find_if_not(source, in_name) - source.begin();
      const auto size = static_cast<std::size_t>(std::max<std::ptrdiff_t>(name, 1));
      lexemes.emplace_back(source.substr(0, size));
      source.remove_prefix(size);
    }
  }
  return false;
}

/// Jinja's lexemes, under the trim_blocks and lstrip_blocks that transformers sets. A literal is a
/// quote and its value. Nothing if the template has text outside its tags, as no known one does.
std::optional<Lexemes> lex(std::string_view source) {
  Lexemes lexemes;
  for (bool starts_line = true; !source.empty();) {
    const std::string_view gap = source.substr(0, source.find_first_not_of(white_space));
    source.remove_prefix(gap.size());
    const bool block = consume(source, "{%");
    if (!block && !consume(source, "{{")) return std::nullopt;
    const bool is_indent = block && starts_line && gap.find('\n') == npos;
    if (!consume(source, "-") && !gap.empty() && !is_indent) return std::nullopt;
    const std::string end = block ? "%}" : "}}";
    if (!lex_tag(source, end, lexemes)) return std::nullopt;
    const bool strips = consume(source, "-");
    consume(source, end);
    lexemes.push_back(end);
    if (strips) skip(source, white_space);
    starts_line = block && consume(source, "\n");
  }
  return lexemes;
}

/// Takes the lexemes of `known` off the front, if they are there. The name `ANY` stands for one
/// literal, whose value is appended to `any`.
bool consume_known(std::span<const std::string>& rest, std::string_view known, std::string& any) {
  const Lexemes wanted = *lex(known);
  if (rest.size() < wanted.size()) return false;
  std::string value;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == "ANY" && rest[i].starts_with('\'')) {
      value = rest[i].substr(1);
    } else if (wanted[i] == "ANY" || wanted[i] != rest[i]) {
      return false;
    }
  }
  any += value;
  rest = rest.subspan(wanted.size());
  return true;
}

}  // namespace

std::optional<ChatMl> ChatMl::recognize(std::string_view source) {
  const std::optional<Lexemes> lexemes = lex(source);
  if (!lexemes) return std::nullopt;
  std::span<const std::string> rest = *lexemes;
  ChatMl found;
  const auto next = [&](std::string_view known) {
    return consume_known(rest, known, found.without_system);
  };
  found.has_start_token = next("{{ bos_token }}");
  next(
      "{% if not add_generation_prompt is defined %}{% set add_generation_prompt = false %}{% "
      "endif %}");
  found.has_start_token = found.has_start_token || next("{{ bos_token }}");
  if (!next("{% for message in messages %}")) return std::nullopt;
  next("{% if loop.first and messages[0]['role'] != 'system' %}{{ ANY }}{% endif %}");
  const bool known = next(
      R"({{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }})"
      R"({% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})");
  return known && rest.empty() ? std::optional(found) : std::nullopt;
}
}  // namespace onednnl::text::inner
