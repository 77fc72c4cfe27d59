// Puts a broken shape rule into words in the compiler's message. A compiler prints a name's extent
// as a long number, but it prints the text of a template argument.
module;
#include <cstddef>
#include <initializer_list>
#include <utility>
export module onednnl:verdict;
import onednnl.core;

namespace onednnl::detail {
using core::Dims;
namespace rules = core::rules;

/// A string literal as a template's argument.
template <std::size_t Size>
struct Literal {
  char letters[Size] = {};

  constexpr Literal(const char (&text)[Size]) {
    for (std::size_t i = 0; i < Size; ++i) letters[i] = text[i];
  }
};
template <std::size_t Size>
Literal(const char (&)[Size]) -> Literal<Size>;

/// Names of different parts may be spelled alike. All but the lowest of them get a star.
constexpr bool has_namesake(Extent name, std::initializer_list<Dims> shapes) {
  for (const Dims& shape : shapes)
    for (const Extent other : shape)
      if (core::is_name(name) && core::is_name(other) && other < name &&
          core::names::decode(other) == core::names::decode(name))
        return true;
  return false;
}

/// "rule: what is wrong". Each shape goes in the place of a `{}`, or else they are listed at the
/// end.
struct Sentence {
  char text[768] = {};
  std::size_t length = 0;

  constexpr Sentence(const char* rule, const char* what, std::initializer_list<Dims> shapes) {
    add(rule);
    add(": ");
    const Dims* next = shapes.begin();
    for (; *what; ++what) {
      if (*what == '{')
        add(*next++, shapes), ++what;
      else
        text[length++] = *what;
    }
    if (next != shapes.begin()) return;
    for (const Dims& shape : shapes) {
      add(&shape == shapes.begin() ? ": " : " and ");
      add(shape, shapes);
    }
  }

  constexpr const char* data() const { return text; }
  constexpr std::size_t size() const { return length; }

  constexpr void add(const char* more) {
    while (*more) text[length++] = *more++;
  }
  constexpr void add(const Dims& shape, std::initializer_list<Dims> all) {
    add("[");
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis > 0) add(", ");
      if (core::is_size(shape[axis]))
        add(shape[axis]);
      else
        add(shape[axis] == dyn ? "dyn" : core::names::decode(shape[axis]).text);
      if (has_namesake(shape[axis], all)) add("*");
    }
    add("]");
  }
  constexpr void add(Extent number) {
    if (number > 9) add(number / 10);
    text[length++] = static_cast<char>('0' + number % 10);
  }
};

template <std::size_t Size>
struct Text {
  char text[Size];
};

template <std::size_t Size, Sentence Whole, std::size_t First, std::size_t... I>
constexpr Text<Size> part_of_text(std::index_sequence<I...> /*characters*/) {
  return {{Whole.text[First + I]..., '\0'}};
}

#ifdef __clang__
// Clang prints at most 36 characters of a string, so it gets the sentence in lines.
inline constexpr std::size_t line_width = 36;

template <std::size_t Count>
struct Lines {
  Text<line_width + 1> lines[Count];
};

/// A line ends before a shape if it can, and else between words.
constexpr std::size_t line_end(const Sentence& whole, std::size_t first) {
  if (whole.length - first <= line_width) return whole.length;
  for (std::size_t end = first + line_width; end > first; --end)
    if (whole.text[end] == ' ' && whole.text[end + 1] == '[') return end;
  std::size_t end = first + line_width;
  while (whole.text[end] != ' ') --end;
  return end;
}

template <Sentence Whole, std::size_t First = 0>
constexpr auto printable(auto... lines) {
  if constexpr (First >= Whole.length) {
    constexpr std::size_t count = sizeof...(lines);
    return Lines<count>{{lines...}};
  } else {
    constexpr std::size_t end = line_end(Whole, First);
    return printable<Whole, end + 1>(lines..., part_of_text<line_width + 1, Whole, First>(
                                                   std::make_index_sequence<end - First>{}));
  }
}
#else
template <Sentence Whole>
constexpr auto printable() {
  return part_of_text<Whole.length + 1, Whole, 0>(std::make_index_sequence<Whole.length>{});
}
#endif

constexpr const char* fault_in(const char* broken) { return broken; }
constexpr const char* fault_in(const rules::Inferred& result) { return result.broken; }

/// What a rule makes of some shapes. `Check` gives what is wrong with them, or null.
template <Literal Name, auto Check, Dims... Shapes>
struct Verdict {
  static constexpr const char* fault = fault_in(Check(Shapes...));
  static constexpr Sentence words() { return {Name.letters, fault, {Shapes...}}; }
};

/// True, or else the words as a template argument that a compiler prints.
template <class V>
consteval auto words_of() {
  if constexpr (V::fault == nullptr)
    return true;
  else
    return printable<V::words()>();
}

template <class V>
inline constexpr auto shown = words_of<V>();

/// A constraint on `Rule<shown<V>>::holds` fails by showing the words. An alias for it would push
/// them to the end of a long line under g++.
template <auto Words>
struct Rule {};
template <>
struct Rule<true> {
  static constexpr bool holds = true;
};

template <class... Verdicts>
constexpr Sentence first_words() {
  Sentence first{"", "", {}};
  static_cast<void>(((Verdicts::fault && (first = Verdicts::words(), true)) || ...));
  return first;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wc++26-extensions"
/// Asserts rules in an overloaded function, where a failed constraint would list every overload.
template <class... Verdicts>
auto must_hold() {
  constexpr bool holds = ((Verdicts::fault == nullptr) && ...);
  if constexpr (!holds) static_assert(holds, first_words<Verdicts...>());
}
#pragma GCC diagnostic pop
}  // namespace onednnl::detail
