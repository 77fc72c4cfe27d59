#pragma once

#include <string>
#include <string_view>

namespace text {

/// Spells bytes in GPT-2's alphabet, which has one printable character for each byte.
std::string to_byte_alphabet(std::string_view bytes);

/// The inverse of to_byte_alphabet. A token with a character outside the alphabet is kept as it is.
std::string from_byte_alphabet(std::string_view token);

}  // namespace text
