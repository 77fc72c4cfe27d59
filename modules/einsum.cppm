// Products and sums in Einstein's notation.
module;
#include <cstddef>
#include <span>
#include <string_view>
export module onednnl:einsum;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;
import :tensor;

namespace onednnl::detail {
/// A string literal as a template's argument.
template <std::size_t Size>
struct Literal {
  char letters[Size] = {};

  constexpr Literal(const char (&text)[Size]) {
    for (std::size_t i = 0; i < Size; ++i) letters[i] = text[i];
  }
  constexpr std::string_view view() const { return {letters, Size - 1}; }
};

template <Literal Equation, class... Operands>
inline constexpr rules::Inferred contraction = [] {
  const Dims shapes[] = {Operands::static_extents...};
  return ops::Equation{Equation.view(), shapes}.result;
}();

template <Literal Equation, class First, class... Rest>
auto contract(const Where& where, const First& first, const Rest&... rest) {
  using Out = Shaped<typename First::value_type, contraction<Equation, First, Rest...>.shape>;
  const Value operands[] = {Access::value(first), Access::value(rest)...};
  return call<Out>("einsum", where, ops::einsum, Equation.view(), std::span<const Value>{operands});
}
}  // namespace onednnl::detail

export namespace onednnl {
/// An equation is well formed, and has a term of the right rank for each operand. The static
/// extents of each letter broadcast.
template <detail::Literal Equation, class... Operands>
concept equation_fits = bool(detail::contraction<Equation, Operands...>);

/// As in PyTorch, with the equation as in `einsum<"bij,bjk->bik">(a, b)`. It takes one to three
/// operands, and multiplies them from the left.
template <detail::Literal Equation, any_tensor A>
  requires numeric<typename A::value_type> && equation_fits<Equation, A>
auto einsum(const A& a, Where where = Where::current()) {
  return detail::contract<Equation>(where, a);
}
template <detail::Literal Equation, any_tensor A, any_tensor B>
  requires numeric<typename A::value_type> &&
           same_dtype<typename A::value_type, typename B::value_type> &&
           equation_fits<Equation, A, B>
auto einsum(const A& a, const B& b, Where where = Where::current()) {
  return detail::contract<Equation>(where, a, b);
}
template <detail::Literal Equation, any_tensor A, any_tensor B, any_tensor C>
  requires numeric<typename A::value_type> &&
           same_dtype<typename A::value_type, typename B::value_type> &&
           same_dtype<typename A::value_type, typename C::value_type> &&
           equation_fits<Equation, A, B, C>
auto einsum(const A& a, const B& b, const C& c, Where where = Where::current()) {
  return detail::contract<Equation>(where, a, b, c);
}
}  // namespace onednnl
