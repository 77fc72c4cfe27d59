#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <type_traits>

namespace examples {
namespace {
template <class T>
void declare(CLI::App& app, const Option& option, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    app.add_flag(option.name, value, option.help);
  } else if constexpr (std::is_same_v<T, std::optional<std::string>>) {
    app.add_option_function<std::string>(
        option.name, [&value](const std::string& text) { value = text; }, option.help);
  } else if constexpr (requires { value.has_value(); }) {
    using Number = T::value_type;
    app.add_option_function<Number>(
           option.name, [&value](const Number& number) { value = number; }, option.help)
        ->check(CLI::Range(static_cast<Number>(option.least), static_cast<Number>(option.most)));
  } else {
    CLI::Option* added = app.add_option(option.name, value, option.help);
    if (!option.name.starts_with("--")) added->required();
    if (!option.choices.empty()) added->check(CLI::IsMember(option.choices));
    if constexpr (std::is_signed_v<T>)
      added->check(CLI::Range(static_cast<T>(option.least), static_cast<T>(option.most)));
    if constexpr (std::is_signed_v<T> || std::is_same_v<T, std::string>)
      added->capture_default_str();
  }
}

void take_words(const CLI::App& app, const Option& option) {
  auto& words = *std::get<std::vector<std::string>*>(option.value);
  bool literal = false;
  for (const std::string& word : app.remaining()) {
    if (literal || !word.starts_with("--"))
      words.push_back(word);
    else if (word == "--")
      literal = true;
    else
      throw std::runtime_error{"there is no option " + word};
  }
  if (words.empty()) throw std::runtime_error{"give at least one " + option.name};
}
}  // namespace

int Program::run(int argc, char** argv, const std::function<int()>& body) const try {
  CLI::App app{description, name};
  const Option* words = nullptr;
  for (const Option& option : options) {
    // A list of words is not declared, for CLI11 would split one that is in square brackets.
    if (!option.name.starts_with("--") &&
        std::holds_alternative<std::vector<std::string>*>(option.value))
      words = &option;
    else
      std::visit([&](auto* value) { declare(app, option, *value); }, option.value);
  }
  if (words)
    app.allow_extras()
        ->usage("Usage: " + name + " [OPTIONS] [--] " + words->name + "...")
        ->footer(words->name + ": " + words->help);
  CLI11_PARSE(app, argc, argv);
  if (words) take_words(app, *words);
  return body();
} catch (const std::exception& error) {
  std::cerr << name << ": " << error.what() << '\n';
  return 1;
}
}  // namespace examples
