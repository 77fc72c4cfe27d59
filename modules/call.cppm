// How a typed op reaches the untyped one.
module;
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
export module onednnl:call;
import onednnl.core;
import onednnl.ops;
import :concepts;
import :error;

namespace onednnl::detail {
using core::Value;

/// The way in and out of the classes that hold a `Value`.
struct Access {
  template <class T>
  static auto& value(T& holder) {
    return holder.value_;
  }
  template <class T>
  static T make(Value value) {
    T holder;
    holder.value_ = std::move(value);
    return holder;
  }
};

/// An optional tensor as a pointer, a tensor as its value, and anything else as it is.
template <class T>
decltype(auto) untyped(const T& argument) {
  if constexpr (is_tensor<T>)
    return Access::value(argument);
  else if constexpr (std::is_same_v<T, std::nullopt_t>)
    return static_cast<const Value*>(nullptr);
  else if constexpr (is_optional_tensor<T>)
    return argument ? &Access::value(*argument) : nullptr;
  else
    return argument;
}

template <optional_tensor T>
const Value* maybe(const T& argument) {
  if constexpr (is_tensor<T>)
    return &Access::value(argument);
  else
    return untyped(argument);
}

template <tensor_or_number T>
ops::Term term(const T& operand) {
  if constexpr (is_tensor<T>)
    return Access::value(operand);
  else if constexpr (std::is_integral_v<T>)
    return operand;
  else
    return static_cast<double>(operand);
}

inline const Value* operand_in(const Value& value) { return &value; }
inline const Value* operand_in(const Value* value) { return value; }
inline const Value* operand_in(const ops::Term& term) { return term.tensor; }
inline const Value* operand_in(std::span<const Value> values) {
  for (const Value& value : values)
    if (!value.ok()) return &value;
  return values.empty() ? nullptr : values.data();
}
template <class T>
const Value* operand_in(const T& /*setting*/) {
  return nullptr;
}

// Instantiated once for each untyped signature, whatever the tensors' types.
template <class F, class... Args>
Value call_untyped(const core::Site& site, F op, const Args&... args) {
  const Value* const operands[] = {operand_in(args)..., nullptr};
  return core::attempt(site, operands, [&] { return op(args...); });
}

/// Runs `op`, unless an operand carries an error, and gives the result or the error the type `Out`.
template <class Out, class F, class... Args>
Out call(const char* name, const Where& where, F op, const Args&... args) {
  return Access::make<Out>(call_untyped({name, where}, op, untyped(args)...));
}

template <class A, class B>
using Combined = Shaped<dtype_among<A, B>, broadcast<A, B>.shape>;
template <class A, class B>
using Compared = Shaped<boolean, broadcast<A, B>.shape>;

inline Value apply_unary(const ops::Unary* op, const Value& x) { return (*op)(x); }

/// Refuses a name in the place of its size, as in `x / token`.
inline void check_no_name(Extent number) {
  if (core::is_name(number)) core::check_shape({number});
}

inline Value apply_binary(const ops::Binary* op, ops::Term a, ops::Term b) {
  // Beside integers it may be any constant of 64 bits.
  if (const Value* x = a.tensor ? a.tensor : b.tensor; x && core::is_floating(x->dtype()))
    for (const ops::Term& number : {a, b})
      if (number.is_integer) check_no_name(number.integer);
  return (*op)(a, b);
}
inline Value apply_arange(core::DType dtype, ops::Term start, ops::Term end, ops::Term step) {
  if (start.real >= 0 && step.real > 0) check_no_name(end.integer);
  return ops::arange(dtype, start, end, step);
}
inline Value apply_slice(const Value& x, int axis, Extent start, Extent end, Extent step) {
  for (const Extent bound : {start, end}) check_no_name(bound);
  return ops::slice(x, axis, start, end, step);
}

template <class Out, class A, class B>
Out binary(const ops::Binary& op, const A& a, const B& b, const Where& where) {
  return call<Out>(op.name, where, apply_binary, &op, term(a), term(b));
}

template <class D, int R, Extent... E>
Tensor<D, R, E...> unary(const ops::Unary& op, const Tensor<D, R, E...>& x, const Where& where) {
  return call<Tensor<D, R, E...>>(op.name, where, apply_unary, &op, x);
}
}  // namespace onednnl::detail
