// The operators of tensors. An operator takes no default argument, so the conversion of an operand
// records the caller's line.
module;
#include <array>
#include <type_traits>
export module onednnl:operators;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :verdict;

namespace onednnl::detail {
template <class T>
struct Located {
  Located(const T& given, Where at = Where::current()) : operand(given), where(at) {}
  const T& operand;
  Where where;
};

template <class T>
struct Assigned {
  Assigned(T& given, Where at = Where::current()) : operand(given), where(at) {}
  T& operand;
  Where where;
};

/// A number to the left of a tensor of `D`.
template <class D>
struct LocatedNumber {
  template <class N>
    requires is_number<N>
  LocatedNumber(N given, Where at = Where::current()) : number(term(given)), where(at) {
    // As a constraint it would read "no known conversion", which names no rule.
    static_assert(same_dtype<dtype_beside<N, D>, D>);
  }
  ops::Term number;
  Where where;
};
template <class D>
using Number = std::type_identity_t<LocatedNumber<D>>;

template <class Out, class D, class T>
Out binary(const ops::Binary& op, const LocatedNumber<D>& a, const T& b) {
  return call<Out>(op.name, a.where, apply_binary, &op, a.number, term(b));
}

/// One base for all tensors, so that a compiler's message lists each of these once.
class NumberOnTheLeft {
  template <numeric D, int R, Extent... E>
  friend auto operator+(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::add, a, b);
  }
  template <numeric D, int R, Extent... E>
  friend auto operator-(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::subtract, a, b);
  }
  template <numeric D, int R, Extent... E>
  friend auto operator*(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::multiply, a, b);
  }
  template <floating D, int R, Extent... E>
  friend auto operator/(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::divide, a, b);
  }
  template <numeric D, int R, Extent... E>
  friend auto operator%(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::remainder, a, b);
  }
  template <bitwise D, int R, Extent... E>
  friend auto operator&(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::bitwise_and, a, b);
  }
  template <bitwise D, int R, Extent... E>
  friend auto operator|(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::bitwise_or, a, b);
  }
  template <bitwise D, int R, Extent... E>
  friend auto operator^(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<D, R, E...>>(ops::bitwise_xor, a, b);
  }
  template <class D, int R, Extent... E>
  friend auto operator<(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<boolean, R, E...>>(ops::less, a, b);
  }
  template <class D, int R, Extent... E>
  friend auto operator<=(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<boolean, R, E...>>(ops::less_equal, a, b);
  }
  template <class D, int R, Extent... E>
  friend auto operator>(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<boolean, R, E...>>(ops::greater, a, b);
  }
  template <class D, int R, Extent... E>
  friend auto operator>=(Number<D> a, const Tensor<D, R, E...>& b) {
    return binary<Tensor<boolean, R, E...>>(ops::greater_equal, a, b);
  }
};

using SortKey = std::array<Extent, 3 + max_rank>;
template <class D, int R, Extent... E>
constexpr SortKey sort_key(const Tensor<D, R, E...>* /*type*/) {
  return {static_cast<Extent>(core::dtype_of<D>), R, sizeof...(E), E...};
}
// Not a template, so that an importer need not find the comparison of arrays.
constexpr bool precedes(const SortKey& a, const SortKey& b) { return a < b; }

/// An arbitrary order of tensor types, with the numbers last.
template <class B, class T>
concept ordered_after =
    is_number<B> || (is_tensor<B> && precedes(sort_key(static_cast<T*>(nullptr)),
                                              sort_key(static_cast<B*>(nullptr))));

template <class A, class B>
auto equality(const ops::Binary& op, const A& a, const B& b, const Where& where) {
  if constexpr (same_dtype<dtype_beside<A, dtype_among<A, B>>, dtype_beside<B, dtype_among<A, B>>>)
    return binary<Compared<A, B>>(op, a, b, where);
}

constexpr const char* broadcast_names(const Dims& a, const Dims& b) {
  return rules::misnamed(a, b) ? "the names of {} and {} do not line up at their last axes: "
                                 "transpose or unsqueeze one"
                               : nullptr;
}

template <class Plain, auto Why>
struct Misnamed : Plain {
  template <class T, auto Words = Why>
  Misnamed(const T&) = delete;
};
template <class Plain, class T, class B>
struct LeftOperand {
  static constexpr auto why = shown<Among<"broadcastable", broadcast_names, T, B>>;
  using type = std::conditional_t<std::is_class_v<decltype(why)>, Misnamed<Plain, why>, Plain>;
};
/// Names are checked by the conversion of the left operand: after a failed constraint, a compiler
/// would list every operator of both types.
template <class Plain, class T, class B>
using Left = LeftOperand<Plain, T, B>::type;

constexpr bool stays(const Dims& x, const Dims& other) {
  const rules::Inferred both = rules::broadcast(x, other);
  return both && other.rank() <= x.rank() && !known_in(both.shape, x);
}
/// Whatever the run-time extents, combining `T` with `B` gives a `T`, or fails.
template <class B, class T>
concept fits_into = stays(extents_of<Unnamed<T>>, extents_of<Unnamed<B>>);

/// The base of the tensor type `T`, whose dtype is `D`. It spells `combinable` out, because each
/// level of concepts adds three lines to a compiler's message.
template <class T, class D>
class Operators : NumberOnTheLeft {  // NOLINT(bugprone-crtp-constructor-accessibility)
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator+(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::add, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator-(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::subtract, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator*(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::multiply, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires floating<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator/(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::divide, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator%(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::remainder, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires bitwise<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator&(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::bitwise_and, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires bitwise<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator|(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::bitwise_or, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires bitwise<D> && same_dtype<D, dtype_beside<B, D>> &&
             broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator^(Left<Located<T>, T, B> a, const B& b) {
    return binary<Combined<T, B>>(ops::bitwise_xor, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires same_dtype<D, dtype_beside<B, D>> && broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator<(Left<Located<T>, T, B> a, const B& b) {
    return binary<Compared<T, B>>(ops::less, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires same_dtype<D, dtype_beside<B, D>> && broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator<=(Left<Located<T>, T, B> a, const B& b) {
    return binary<Compared<T, B>>(ops::less_equal, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires same_dtype<D, dtype_beside<B, D>> && broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator>(Left<Located<T>, T, B> a, const B& b) {
    return binary<Compared<T, B>>(ops::greater, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires same_dtype<D, dtype_beside<B, D>> && broadcastable<Unnamed<T>, Unnamed<B>>
  friend auto operator>=(Left<Located<T>, T, B> a, const B& b) {
    return binary<Compared<T, B>>(ops::greater_equal, a.operand, b, a.where);
  }

  // C++ also tries `b == a`, which is ambiguous unless the same operand is converted either way:
  // the one whose type comes first. With so many candidates, an assertion is the shorter message.
  friend auto operator==(Located<T> a, Located<T> b) {
    return equality(ops::equal, a.operand, b.operand, a.where);
  }
  template <ordered_after<T> B>
  friend auto operator==(Located<T> a, const B& b) {
    static_assert(combinable<T, B>);
    return equality(ops::equal, a.operand, b, a.where);
  }
  template <ordered_after<T> A>
  friend auto operator==(const A& a, Located<T> b) {
    static_assert(combinable<A, T>);
    return equality(ops::equal, a, b.operand, b.where);
  }
  friend auto operator!=(Located<T> a, Located<T> b) {
    return equality(ops::not_equal, a.operand, b.operand, a.where);
  }
  template <ordered_after<T> B>
  friend auto operator!=(Located<T> a, const B& b) {
    static_assert(combinable<T, B>);
    return equality(ops::not_equal, a.operand, b, a.where);
  }
  template <ordered_after<T> A>
  friend auto operator!=(const A& a, Located<T> b) {
    static_assert(combinable<A, T>);
    return equality(ops::not_equal, a, b.operand, b.where);
  }

  // `x += y` is `x = x + y`, so the rank and the static extents of x cannot change.
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> && fits_into<B, T>
  friend T& operator+=(Left<Assigned<T>, T, B> a, const B& b) {
    return a.operand = binary<T>(ops::add, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> && fits_into<B, T>
  friend T& operator-=(Left<Assigned<T>, T, B> a, const B& b) {
    return a.operand = binary<T>(ops::subtract, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && same_dtype<D, dtype_beside<B, D>> && fits_into<B, T>
  friend T& operator*=(Left<Assigned<T>, T, B> a, const B& b) {
    return a.operand = binary<T>(ops::multiply, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires floating<D> && same_dtype<D, dtype_beside<B, D>> && fits_into<B, T>
  friend T& operator/=(Left<Assigned<T>, T, B> a, const B& b) {
    return a.operand = binary<T>(ops::divide, a.operand, b, a.where);
  }

  // Clang does not say why it refuses a unary operator, so these assert their rule.
  friend T operator-(Located<T> x) {
    static_assert(numeric<D>);
    return unary(ops::neg, x.operand, x.where);
  }
  friend T operator~(Located<T> x) {
    static_assert(bitwise<D>);
    return unary(ops::bitwise_not, x.operand, x.where);
  }
  friend T operator!(Located<T> x) {
    static_assert(same_dtype<D, boolean>);
    return unary(ops::bitwise_not, x.operand, x.where);
  }
};
}  // namespace onednnl::detail
