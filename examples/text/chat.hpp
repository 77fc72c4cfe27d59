#pragma once

#include <optional>
#include <string>

#include "settings.hpp"

namespace text {

/// How a model's chat template writes a conversation that the user opens.
struct ChatFormat {
  std::string opening;         ///< Before all else.
  std::string before_message;  ///< Before each message of the user's.
  std::string before_answer;   ///< Between that and the model's answer.
  std::string after_answer;

  /// Nothing if the model has no template. No template is interpreted: its whole text must be that
  /// of ChatML, with or without a start token and a default system message. Throws
  /// std::runtime_error for any other.
  static std::optional<ChatFormat> read(const Settings& settings);
};

}  // namespace text
