// A user's own op.
module;
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:custom;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;
import :shape;
import :tensor;

export namespace onednnl {
/// What the function of a `CustomOp` sees of a tensor: its elements in row-major order.
template <class D, int Rank>
struct Elements {
  std::span<D> values;
  Shape<Rank> shape;
};

template <class Signature>
class CustomOp;

/// An op that runs a C++ function, eagerly and inside compiled functions.
///
/// `rule(shapes...)` gives the result's `Shape` from those of the operands, and
/// `compute(out, operands...)` fills every element of the result. Either may return a `Result` to
/// refuse its input. `compute` must depend on its operands alone and be safe to call from several
/// threads, for it may be folded, shared or dropped like any other op.
template <any_tensor Out, any_tensor... In>
class CustomOp<Out(In...)> {
 public:
  template <class Rule, class Compute>
  CustomOp(std::string name, Rule rule, Compute compute) {
    auto shape = [rule = std::move(rule)](const Shape<In::rank>&... shapes) -> Shape<Out::rank> {
      return detail::unwrapped(rule(shapes...));
    };
    auto fill = [compute = std::move(compute)](auto... untyped) {
      run(compute, untyped..., std::index_sequence_for<In...>{});
    };
    rule_ = std::move(shape);
    op_ = std::make_shared<core::CustomOp>(
        core::CustomOp{std::move(name), ops::next_custom_serial(), std::move(fill)});
  }

  // Moving copies, so that no op is ever empty.
  CustomOp(const CustomOp&) = default;
  CustomOp& operator=(const CustomOp&) = default;

  /// The same op with a gradient rule. `rule(upstream, out, operands...)` is written with ordinary
  /// ops, and returns the gradient of the operand, or a tuple of those of all the operands.
  /// `upstream` is the gradient of the result `out`. For an integer operand, any tensor will do.
  template <class Rule>
    requires std::is_invocable_v<const Rule&, const Out&, const Out&, const In&...>
  CustomOp with_gradient(Rule rule) const {
    auto op = std::make_shared<core::CustomOp>(*op_);
    op->serial = ops::next_custom_serial();
    op->gradient = [rule = std::move(rule)](std::span<const core::Value> inputs,
                                            const core::Value& out, const core::Value& upstream) {
      return gradients(rule, inputs, out, upstream, std::index_sequence_for<In...>{});
    };
    CustomOp other = *this;
    other.op_ = std::move(op);
    return other;
  }

  Out operator()(const In&... operands, Where where = Where::current()) const {
    const auto apply = [&](const auto&... values) {
      const core::Dims shape = detail::dims_of(rule_(operands.shape()...));
      ops::check_extents(shape, Out::static_extents);
      return ops::custom(op_, core::dtype_of<typename Out::value_type>, shape,
                         std::initializer_list<core::Value>{values...});
    };
    return detail::call<Out>(op_->name.c_str(), where, apply, operands...);
  }

 private:
  template <class D, int Rank>
  static Elements<D, Rank> elements(D* first, const core::Dims& shape) {
    return {{first, static_cast<std::size_t>(shape.product())}, Shape<Rank>{shape}};
  }

  template <class Compute, std::size_t... I>
  static void run(const Compute& compute, [[maybe_unused]] std::span<const void* const> inputs,
                  [[maybe_unused]] std::span<const core::Dims> shapes, void* output,
                  const core::Dims& shape, std::index_sequence<I...> /*operands*/) {
    const auto invoke = [&] {
      using D = Out::value_type;
      return compute(elements<D, Out::rank>(static_cast<D*>(output), shape),
                     elements<const typename In::value_type, In::rank>(
                         static_cast<const In::value_type*>(inputs[I]), shapes[I])...);
    };
    if constexpr (std::is_void_v<decltype(invoke())>)
      invoke();
    else
      detail::unwrapped(invoke());
  }

  template <class Rule, std::size_t... I>
  static std::vector<core::Value> gradients(const Rule& rule, std::span<const core::Value> inputs,
                                            const core::Value& out, const core::Value& upstream,
                                            std::index_sequence<I...> /*operands*/) {
    using detail::Access;
    const std::tuple<Tensor<typename In::value_type, In::rank>...> all{
        rule(Access::make<Out>(upstream), Access::make<Out>(out), Access::make<In>(inputs[I])...)};
    return {ops::custom_gradient(Access::value(std::get<I>(all)), inputs[I])...};
  }

  std::function<Shape<Out::rank>(const Shape<In::rank>&...)> rule_;
  std::shared_ptr<const core::CustomOp> op_;
};
}  // namespace onednnl
