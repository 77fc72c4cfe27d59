// Tokens that are picked out of a text, and the white space around them.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

bool is_word_character(std::string_view character) {
  // Unicode's definition of \w, which is wider than PCRE2's.
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  bool found = false;
  word.for_each_match(character, [&found](std::size_t, std::size_t) { found = true; });
  return found;
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() &&
          is_word_character(before.substr(before.size() - last_character(before).size))) ||
         (!after.empty() && is_word_character(after.substr(0, first_character(after).size)));
}

std::string_view trim_end(std::string_view input) {
  while (!input.empty() && is_white_space(last_character(input).code)) {
    input.remove_suffix(last_character(input).size);
  }
  return input;
}

std::size_t skip_white_space(std::string_view input, std::size_t at) {
  while (at < input.size()) {
    const auto [code, size] = first_character(input.substr(at));
    if (!is_white_space(code)) break;
    at += size;
  }
  return at;
}

}  // namespace

Normalizer stripping(bool left, bool right) {
  return [=](std::string_view input) {
    if (left) input.remove_prefix(skip_white_space(input, 0));
    return std::string{right ? trim_end(input) : input};
  };
}

void AddedTokens::assign(std::vector<AddedToken> tokens) {
  tokens_ = std::move(tokens);
  std::vector<std::pair<std::string_view, std::int64_t>> entries;
  for (const AddedToken& token : tokens_) entries.emplace_back(token.content, std::ssize(entries));
  contents_.assign(std::move(entries));
}

void AddedTokens::extract(std::string_view input, Ids& ids, const PieceSink& between) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < input.size();) {
    const std::size_t start = at;
    const AddedToken* token = nullptr;
    contents_.each_prefix(input.substr(start),
                          [&](std::size_t, std::int64_t i) { token = &tokens_[i]; });
    at += token == nullptr ? 1 : token->content.size();
    if (token == nullptr) continue;
    if (token->single_word && touches_word(input.substr(0, start), input.substr(at))) continue;

    std::string_view before = input.substr(done, start - done);
    if (token->strip_left) before = trim_end(before);
    if (!before.empty()) between(before);
    ids.push_back(token->id);
    if (token->strip_right) at = skip_white_space(input, at);
    done = at;
  }
  if (done < input.size()) between(input.substr(done));
}
}  // namespace onednnl::text::inner
