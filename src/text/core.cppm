// Tokenizers, chat formats and generation, without types. Faults are thrown, as an `Error` or as
// one of the standard library's exceptions.
module;
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.text.core;
import onednnl.core;
export import :config;
export import :generation;
export import :pipeline;
export import :steps;
export import :vocabulary;

export namespace onednnl::text::inner {
// generation.cpp
/// Runs `work`, and throws what it throws as an `Error` with a fitting code.
void with_codes(core::FunctionRef<void()> work);
}  // namespace onednnl::text::inner

// Shared by the files of this module alone.
namespace onednnl::text::inner {
// chat.cpp
/// The tokens that start and end a text. They throw if the tokenizer has none.
struct Marks {
  PipelinePtr pipeline;

  const std::string& start() const;
  const std::string& end() const;
};

// chatml.cpp
struct ChatMl {
  bool has_start_token = false;
  std::string without_system = {};  ///< What comes first if the system has no message.

  static std::optional<ChatMl> recognize(std::string_view source);
};
}  // namespace onednnl::text::inner
