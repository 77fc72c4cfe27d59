#pragma once

#include <functional>
#include <string_view>

#include "regex.hpp"

namespace text {

/// Receives the pieces of a text in order. A piece lasts only for the call.
using PieceSink = std::function<void(std::string_view)>;

/// A step that cuts text into pieces, none of them empty, that no token may span.
using PreTokenizer = std::function<void(std::string_view, const PieceSink&)>;

/// What becomes of the delimiters at which a text is split.
enum class Delimiters { removed, isolated, merged_with_previous, merged_with_next, contiguous };

/// Splits at the matches of `pattern` or, with `invert`, at what lies between them.
PreTokenizer split(Regex pattern, Delimiters delimiters, bool invert = false);

/// Splits at white space, which is dropped, and around each punctuation mark.
PreTokenizer bert_words();

/// Splits around each run of numerals, or around each one if `individual`.
PreTokenizer digits(bool individual);

/// Splits as GPT-2 does if `use_regex`, and spells the pieces in the byte alphabet.
PreTokenizer byte_level(bool add_prefix_space, bool use_regex);

}  // namespace text
