// Moving tensors and models between engines.
module;
#include <utility>
export module onednnl:transfer;
import onednnl.core;
import onednnl.runtime;
import :call;
import :concepts;
import :engine;
import :error;
import :model;
import :quantized;
import :tensor;

export namespace onednnl {
/// The tensor on another engine. One that is there already is not copied.
template <class D, int R, Extent... E>
[[nodiscard]] Tensor<D, R, E...> to(const Engine& engine, const Tensor<D, R, E...>& tensor,
                                    Where where = Where::current()) {
  const core::Value* const operand = &detail::Access::value(tensor);
  return detail::Access::make<Tensor<D, R, E...>>(core::attempt({"to", where}, {&operand, 1}, [&] {
    return runtime::moved(*operand, detail::EngineAccess::device(engine));
  }));
}

/// A copy of a model, a `TrainState` or any other aggregate, with all its tensors on another
/// engine. Tied weights stay tied. `model` is not changed.
template <model_field Model>
  requires(!any_tensor<Model>)
[[nodiscard]] Result<Model> to(const Engine& engine, const Model& model,
                               Where where = Where::current()) {
  return detail::attempt("to", where, [&] {
    Model copy = model;
    runtime::move_all(detail::walker_over(copy), detail::EngineAccess::device(engine));
    return copy;
  });
}

/// The same for a quantized model, whose weights stay in few bits.
template <class Model>
[[nodiscard]] Result<Quantized<Model>> to(const Engine& engine, const Quantized<Model>& quantized,
                                          Where where = Where::current()) {
  return detail::attempt("to", where, [&] {
    return Quantized<Model>{detail::unwrapped(to(engine, detail::Access::value(quantized), where))};
  });
}
}  // namespace onednnl
