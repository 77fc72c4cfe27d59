// Products and sums in Einstein's notation.
module;
#include <cstddef>
#include <span>
#include <string_view>
export module onednnl:einsum;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;
import :verdict;

namespace onednnl::detail {
template <Literal Equation>
constexpr std::string_view text_of() {
  return {Equation.letters, sizeof Equation.letters - 1};
}

template <Literal Equation, class... Shapes>
constexpr rules::Inferred contraction(const Shapes&... each) {
  const Dims shapes[] = {each...};
  return ops::Equation{text_of<Equation>(), shapes}.result;
}
template <Literal Equation, class... Operands>
using Contracts =
    Among<"equation_fits", contraction<Equation, decltype(Dims{Operands::static_extents})...>,
          Operands...>;

template <Literal Equation, class First, class... Rest>
auto contract(const Where& where, const First& first, const Rest&... rest) {
  must_hold<Contracts<Equation, First, Rest...>>();
  using Out = Shaped<typename First::value_type,
                     contraction<Equation>(First::static_extents, Rest::static_extents...).shape>;
  const Value operands[] = {Access::value(first), Access::value(rest)...};
  return call<Out>("einsum", where, ops::einsum, text_of<Equation>(),
                   std::span<const Value>{operands});
}
}  // namespace onednnl::detail

export namespace onednnl {
/// An equation is well formed, and has a term of the right rank for each operand. The static
/// extents of each letter broadcast.
template <detail::Literal Equation, class... Operands>
concept equation_fits =
    detail::Rule<detail::shown<detail::Contracts<Equation, Operands...>>>::holds;

/// As in PyTorch, with the equation as in `einsum<"bij,bjk->bik">(a, b)`. It takes one to three
/// operands, and multiplies them from the left.
template <detail::Literal Equation, any_tensor A>
  requires numeric<typename A::value_type> && equation_fits<Equation, detail::Unnamed<A>>
auto einsum(const A& a, Where where = Where::current()) {
  return detail::contract<Equation>(where, a);
}
template <detail::Literal Equation, any_tensor A, any_tensor B>
  requires numeric<typename A::value_type> &&
           same_dtype<typename A::value_type, typename B::value_type> &&
           equation_fits<Equation, detail::Unnamed<A>, detail::Unnamed<B>>
auto einsum(const A& a, const B& b, Where where = Where::current()) {
  return detail::contract<Equation>(where, a, b);
}
template <detail::Literal Equation, any_tensor A, any_tensor B, any_tensor C>
  requires numeric<typename A::value_type> &&
           same_dtype<typename A::value_type, typename B::value_type> &&
           same_dtype<typename A::value_type, typename C::value_type> &&
           equation_fits<Equation, detail::Unnamed<A>, detail::Unnamed<B>, detail::Unnamed<C>>
auto einsum(const A& a, const B& b, const C& c, Where where = Where::current()) {
  return detail::contract<Equation>(where, a, b, c);
}
}  // namespace onednnl
