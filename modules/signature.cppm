// What the parameters of a callable say about a call, where it has a single signature.
module;
#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:signature;
import onednnl.core;
import :concepts;
import :error;
import :verdict;

namespace onednnl::detail {
template <class Return, class... Parameters>
struct Signature {};

template <class R, class... P>
Signature<R, P...> signature_of(R (*)(P...));
template <class R, class Owner, class... P>
Signature<R, P...> signature_of(R (Owner::*)(P...) const);
template <class F>
auto signature_of(const F&) -> decltype(signature_of(&F::operator()));

/// Of a generic or overloaded callable nothing is known.
template <class F>
struct SignatureOf : Signature<void> {};
template <class F>
  requires requires(F callable) { signature_of(callable); }
struct SignatureOf<F> : decltype(signature_of(std::declval<F>())){};

/// A key-value cache, or a container of them.
template <class T>
inline constexpr bool is_cache = false;
template <class T>
inline constexpr bool is_cache<std::vector<T>> = is_cache<T>;
template <class T, std::size_t N>
inline constexpr bool is_cache<std::array<T, N>> = is_cache<T>;

template <class T>
inline constexpr bool holds_no_cache = is_tensor<T> || std::is_void_v<T>;
template <class T>
inline constexpr bool holds_no_cache<Result<T>> = holds_no_cache<T>;

template <class R, class... P>
constexpr bool drops_cache(Signature<R, P...> /*callable*/) {
  return holds_no_cache<R> && (is_cache<P> || ...);
}

struct Mismatch {
  Dims given = {}, wanted = {};
};

/// The first argument that lacks an extent of its parameter, if one does.
template <class... Args, class R, class... P>
constexpr Mismatch first_mismatch(Signature<R, P...> /*callable*/) {
  const Dims given[] = {extents_of<std::remove_cvref_t<Args>>..., {}};
  const Dims wanted[] = {extents_of<std::remove_cvref_t<P>>..., {}};
  for (std::size_t i = 0; i < sizeof...(Args) && i < sizeof...(P); ++i)
    if (given[i].rank() == wanted[i].rank() && known_in(given[i], wanted[i]))
      return {given[i], wanted[i]};
  return {};
}

template <class F, class... Args>
using ArgumentsKnown = ExtentsKnown<first_mismatch<Args...>(SignatureOf<F>{}).given,
                                    first_mismatch<Args...>(SignatureOf<F>{}).wanted>;
}  // namespace onednnl::detail
