#include "chat.hpp"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <fstream>
#include <iterator>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace text {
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
  if (source.ends_with('\n')) source.remove_suffix(1);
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

std::optional<ChatFormat> recognize_chatml(std::span<const std::string> rest,
                                           const Settings& settings) {
  ChatFormat format{"", "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n",
                    "<|im_end|>\n"};
  const auto next = [&](std::string_view known) {
    return consume_known(rest, known, format.opening);
  };
  const auto start_token = [&] {
    if (!next("{{ bos_token }}")) return;
    const auto token = settings.named_tokens.find("bos_token");
    if (token == settings.named_tokens.end())
      settings.config.refuse("the chat template needs bos_token, which is missing");
    format.opening += token->second;
  };
  start_token();
  next(
      "{% if not add_generation_prompt is defined %}{% set add_generation_prompt = false %}{% "
      "endif %}");
  start_token();
  if (!next("{% for message in messages %}")) return std::nullopt;
  next("{% if loop.first and messages[0]['role'] != 'system' %}{{ ANY }}{% endif %}");
  const bool known = next(
      R"({{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }})"
      R"({% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})");
  return known && rest.empty() ? std::optional(format) : std::nullopt;
}

std::optional<std::string> read_template(const Settings& settings) {
  if (const auto file = settings.folder / "chat_template.jinja"; exists(symlink_status(file))) {
    std::ifstream stream(file, std::ios::binary);
    if (!stream) throw std::runtime_error(file.string() + ": cannot open the file");
    return std::string(std::istreambuf_iterator<char>(stream), {});
  }
  const models::Config given = settings.config.at("chat_template");
  if (!given.has()) return std::nullopt;
  if (given.is_text()) return given.text("");
  for (const models::Config& named : given.members()) {
    if (named.text("name") == "default") return named.text("template");
  }
  given.reject("", "a template, or a list in which one is named default");
}

/// Jinja reads each kind of line end as a line feed, also inside a literal.
std::string with_line_feeds(std::string_view source) {
  std::string out;
  while (!source.empty()) {
    if (consume(source, "\r\n") || consume(source, "\r")) {
      out += '\n';
    } else {
      out += source.front();
      source.remove_prefix(1);
    }
  }
  return out;
}

}  // namespace

std::optional<ChatFormat> ChatFormat::read(const Settings& settings) {
  const auto source = read_template(settings);
  if (!source) return std::nullopt;
  if (const auto lexemes = lex(with_line_feeds(*source))) {
    if (auto format = recognize_chatml(*lexemes, settings)) return format;
  }
  throw std::runtime_error(settings.folder.string() +
                           ": the chat template is not supported, only plain ChatML. "
                           "Write the conversation out for --prompt instead");
}

}  // namespace text
