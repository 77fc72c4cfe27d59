// Lets a script use a tokenizer. Usage: driver PATH
// Each line of the input is a request in JSON, and each line of the output is its answer.
#include <cstdint>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

import onednnl.text;

namespace {
using nlohmann::json;
using namespace onednnl::text;
using Ids = std::vector<std::int64_t>;

template <class T>
T value(onednnl::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

/// What `decode` gives, if a stream gives the same in pieces that are whole characters.
json decoded(const Tokenizer& tokenizer, const Ids& ids, bool skips_special) {
  TextStream stream{tokenizer, skips_special};
  std::string joined;
  const auto add = [&](const std::string& piece) {
    if (!piece.empty() && (piece[0] & 0xC0) == 0x80)
      throw std::runtime_error("a piece of the stream starts inside a character");
    joined += piece;
  };
  for (const std::int64_t id : ids) add(value(stream.push(id)));
  add(stream.finish());
  if (joined != value(tokenizer.decode(ids, skips_special)))
    throw std::runtime_error("the stream differs from decode");
  return joined;
}

json prompt(const Tokenizer& tokenizer, const json& request) {
  std::vector<Message> messages;
  for (const json& message : request.at("messages"))
    messages.push_back({message.at("role"), message.at("content")});
  const std::string name = request.value("format", "");
  return value(value(name.empty() ? ChatFormat::of(tokenizer) : ChatFormat::named(name, tokenizer))
                   .prompt(messages));
}

/// A text gives its ids with and without the frame. Ids give their text with and without the
/// special tokens. Messages give their prompt.
json answer(const Tokenizer& tokenizer, const json& request) {
  if (request.is_object()) return prompt(tokenizer, request);
  if (request.is_array()) {
    const Ids ids = request;
    return json::array({decoded(tokenizer, ids, false), decoded(tokenizer, ids, true)});
  }
  const std::string text = request;
  return json::array({value(tokenizer.encode(text)), value(tokenizer.encode(text, false))});
}
}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("usage: driver PATH");
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const Tokenizer tokenizer = value(Tokenizer::read(arguments[1]));
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << answer(tokenizer, json::parse(line)).dump() << '\n';
    } catch (const std::runtime_error& error) {
      std::cout << json::object({{"error", error.what()}}).dump() << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
