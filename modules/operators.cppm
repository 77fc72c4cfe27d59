// The operators of tensors. An operator takes no default argument, so the conversion of its left
// operand records the caller's line.
module;
#include <concepts>
#include <type_traits>
export module onednnl:operators;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;

namespace onednnl::detail {
template <class T>
struct Located {
  Located(const T& given, Where at = Where::current()) : operand(given), where(at) {}
  const T& operand;
  Where where;
};

/// A number that may stand to the left of a tensor of `D`.
template <class D>
struct LocatedNumber {
  template <class N>
    requires is_number<N> && same_dtype<dtype_beside<N, D>, D>
  LocatedNumber(N given, Where at = Where::current()) : number(term(given)), where(at) {}
  ops::Term number;
  Where where;
};

template <class Out, class D, class T>
Out binary(Op op, const LocatedNumber<D>& a, const T& b) {
  return call<Out>(core::name_of(op), a.where, ops::binary, op, a.number, term(b));
}

/// The base of the tensor type `T`, whose dtype is `D`.
template <class T, class D>
class Operators {
  template <tensor_or_number B>
    requires numeric<D> && combinable<T, B>
  friend auto operator+(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::add, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && combinable<T, B>
  friend auto operator-(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::subtract, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && combinable<T, B>
  friend auto operator*(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::multiply, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires floating<D> && combinable<T, B>
  friend auto operator/(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::divide, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires numeric<D> && combinable<T, B>
  friend auto operator%(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::remainder, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires bitwise<D> && combinable<T, B>
  friend auto operator&(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::bitwise_and, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires bitwise<D> && combinable<T, B>
  friend auto operator|(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::bitwise_or, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires bitwise<D> && combinable<T, B>
  friend auto operator^(Located<T> a, const B& b) {
    return binary<Combined<T, B>>(Op::bitwise_xor, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires combinable<T, B>
  friend auto operator==(Located<T> a, const B& b) {
    return binary<Compared<T, B>>(Op::equal, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires combinable<T, B>
  friend auto operator!=(Located<T> a, const B& b) {
    return binary<Compared<T, B>>(Op::not_equal, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires combinable<T, B>
  friend auto operator<(Located<T> a, const B& b) {
    return binary<Compared<T, B>>(Op::less, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires combinable<T, B>
  friend auto operator<=(Located<T> a, const B& b) {
    return binary<Compared<T, B>>(Op::less_equal, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires combinable<T, B>
  friend auto operator>(Located<T> a, const B& b) {
    return binary<Compared<T, B>>(Op::greater, a.operand, b, a.where);
  }
  template <tensor_or_number B>
    requires combinable<T, B>
  friend auto operator>=(Located<T> a, const B& b) {
    return binary<Compared<T, B>>(Op::greater_equal, a.operand, b, a.where);
  }

  friend auto operator+(LocatedNumber<D> a, const T& b)
    requires numeric<D>
  {
    return binary<T>(Op::add, a, b);
  }
  friend auto operator-(LocatedNumber<D> a, const T& b)
    requires numeric<D>
  {
    return binary<T>(Op::subtract, a, b);
  }
  friend auto operator*(LocatedNumber<D> a, const T& b)
    requires numeric<D>
  {
    return binary<T>(Op::multiply, a, b);
  }
  friend auto operator/(LocatedNumber<D> a, const T& b)
    requires floating<D>
  {
    return binary<T>(Op::divide, a, b);
  }
  friend auto operator%(LocatedNumber<D> a, const T& b)
    requires numeric<D>
  {
    return binary<T>(Op::remainder, a, b);
  }
  friend auto operator&(LocatedNumber<D> a, const T& b)
    requires bitwise<D>
  {
    return binary<T>(Op::bitwise_and, a, b);
  }
  friend auto operator|(LocatedNumber<D> a, const T& b)
    requires bitwise<D>
  {
    return binary<T>(Op::bitwise_or, a, b);
  }
  friend auto operator^(LocatedNumber<D> a, const T& b)
    requires bitwise<D>
  {
    return binary<T>(Op::bitwise_xor, a, b);
  }
  friend auto operator==(LocatedNumber<D> a, const T& b) {
    return binary<Compared<T, T>>(Op::equal, a, b);
  }
  friend auto operator!=(LocatedNumber<D> a, const T& b) {
    return binary<Compared<T, T>>(Op::not_equal, a, b);
  }
  friend auto operator<(LocatedNumber<D> a, const T& b) {
    return binary<Compared<T, T>>(Op::less, a, b);
  }
  friend auto operator<=(LocatedNumber<D> a, const T& b) {
    return binary<Compared<T, T>>(Op::less_equal, a, b);
  }
  friend auto operator>(LocatedNumber<D> a, const T& b) {
    return binary<Compared<T, T>>(Op::greater, a, b);
  }
  friend auto operator>=(LocatedNumber<D> a, const T& b) {
    return binary<Compared<T, T>>(Op::greater_equal, a, b);
  }

  friend T operator-(Located<T> x)
    requires numeric<D>
  {
    return unary(Op::neg, x.operand, x.where);
  }
  friend T operator~(Located<T> x)
    requires bitwise<D>
  {
    return unary(Op::bitwise_not, x.operand, x.where);
  }
  friend T operator!(Located<T> x)
    requires same_dtype<D, boolean>
  {
    return unary(Op::bitwise_not, x.operand, x.where);
  }
};
}  // namespace onednnl::detail
