// The examples' command lines. CLI11 is slow to compile, so one file includes it for all of them.
#pragma once
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace examples {
struct Option {
  /// "--name", or "NAME" for words that must be given.
  std::string name;
  std::variant<bool*, std::int64_t*, std::uint64_t*, std::string*, std::optional<std::int64_t>*,
               std::optional<double>*, std::optional<std::string>*, std::vector<std::string>*>
      value;
  std::string help = {};
  double least = 0, most = 1e18;          ///< For a number.
  std::vector<std::string> choices = {};  ///< For a string, if not any will do.
};

inline Option model_option(std::string& name) {
  return {"--model", &name, "A Hugging Face name, or a path"};
}

inline Option precision_option(std::string& name, bool calibrates = false) {
  Option option{.name = "--precision", .value = &name, .choices = {"f32", "bf16", "int8", "int4"}};
  if (calibrates) option.choices.emplace_back("static-int8");
  return option;
}

struct Program {
  std::string name, description;
  std::vector<Option> options;

  /// Parses the arguments and returns the status of `body`. What that throws is printed, and
  /// gives 1.
  int run(int argc, char** argv, const std::function<int()>& body) const;
};
}  // namespace examples
