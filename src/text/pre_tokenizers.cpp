// Steps that cut a text into the pieces that no token may span.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {

/// Whether two neighbouring spans stay in one piece, given which of them are delimiters.
bool stay_together(Delimiters delimiters, bool first, bool second) {
  switch (delimiters) {
    case Delimiters::merged_with_previous:
      return !first && second;
    case Delimiters::merged_with_next:
      return first && !second;
    case Delimiters::contiguous:
      return first == second;
    default:
      return false;
  }
}

}  // namespace

PreTokenizer split(Regex pattern, Delimiters delimiters, bool invert) {
  return [pattern = std::move(pattern), delimiters, invert](
             std::string_view input, bool /*is_first*/, const PieceSink& sink) {
    std::size_t start = 0;
    std::size_t end = 0;
    bool ends_in_delimiter = false;
    const auto finish_piece = [&] {
      const bool dropped = ends_in_delimiter && delimiters == Delimiters::removed;
      if (start < end && !dropped) sink(input.substr(start, end - start));
      start = end;
    };
    const auto add_span = [&](std::size_t span_end, bool delimiter) {
      if (!stay_together(delimiters, ends_in_delimiter, delimiter)) finish_piece();
      end = span_end;
      ends_in_delimiter = delimiter;
    };
    pattern.for_each_match(input, [&](std::size_t match_start, std::size_t match_end) {
      if (end < match_start) add_span(match_start, invert);
      add_span(match_end, !invert);
    });
    if (end < input.size()) add_span(input.size(), invert);
    finish_piece();
  };
}

PreTokenizer bert_words() {
  // BERT counts the ASCII symbols, such as $ and +, as punctuation.
  return split(Regex(R"([^\s\p{P}$+<=>^`|~]+|\S)"), Delimiters::removed, true);
}

PreTokenizer digits(bool individual) {
  return split(Regex(individual ? R"(\p{N})" : R"(\p{N}+)"), Delimiters::isolated);
}

PreTokenizer byte_level(bool add_prefix_space, bool use_regex) {
  PreTokenizer words = [](std::string_view input, bool /*is_first*/, const PieceSink& sink) {
    sink(input);
  };
  if (use_regex) {
    words =
        split(Regex(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
              Delimiters::isolated);
  }
  return [words = std::move(words), add_prefix_space](std::string_view input, bool is_first,
                                                      const PieceSink& sink) {
    const PieceSink spell = [&sink](std::string_view word) { sink(to_byte_alphabet(word)); };
    if (add_prefix_space && !input.starts_with(' ')) {
      words(std::string(" ").append(input), is_first, spell);
    } else {
      words(input, is_first, spell);
    }
  };
}

PreTokenizer metaspace(std::string mark, Prepend prepend, bool splits) {
  const PreTokenizer words =
      splits ? split(Regex(mark, true), Delimiters::merged_with_next) : nullptr;
  return [=, mark = std::move(mark)](std::string_view input, bool is_first, const PieceSink& sink) {
    const bool prepends = prepend == Prepend::always || (prepend == Prepend::first && is_first);
    std::string marked =
        prepends && !input.starts_with(' ') && !input.starts_with(mark) ? mark : "";
    for (const char byte : input) byte == ' ' ? marked += mark : marked += byte;
    words ? words(marked, is_first, sink) : sink(marked);
  };
}
}  // namespace onednnl::text::inner
