// The explicit graph builder.
module;
#include <memory>
#include <tuple>
export module onednnl:graph;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;
import :call;
import :compile;
import :concepts;
import :error;
import :model;
import :shape;
import :tensor;

export namespace onednnl {
/// The parameters of a function that `Graph::compile` makes, in order.
template <any_tensor... T>
std::tuple<T...> inputs(const T&... tensors) {
  return {tensors...};
}

/// Records every op on one of its inputs or constants. One thread builds it at a time.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// A tensor that has a shape, and gets its data when the compiled function is called.
  template <dtype D, int Rank, Extent... Extents>
  Tensor<D, Rank, Extents...> input(const Shape<Rank>& shape, Where where = Where::current()) {
    return detail::call<Tensor<D, Rank, Extents...>>("input", where, [&] {
      ops::check_extents(detail::dims_of(shape), detail::extents<Rank, Extents...>);
      return graph_->input(core::dtype_of<D>, detail::dims_of(shape));
    });
  }

  /// The tensor as a part of this graph, so that ops on it are recorded too. Any tensor with data
  /// becomes a constant by itself where it meets a recorded one.
  template <class D, int R, Extent... E>
  Tensor<D, R, E...> constant(const Tensor<D, R, E...>& tensor, Where where = Where::current()) {
    return detail::call<Tensor<D, R, E...>>(
        "constant", where, [&](const core::Value& value) { return graph_->adopt(value); }, tensor);
  }

  /// Compiles the function from `inputs(...)` to a tensor or an aggregate of them. It takes
  /// arguments of the inputs' shapes, and does not depend on this graph any more.
  template <class... In, model_field Out>
  Result<Compiled<Out(In...)>> compile(const std::tuple<In...>& parameters, const Out& output,
                                       const CompileOptions& options = {},
                                       Where where = Where::current()) const {
    return detail::attempt("compile", where, [&]() -> Compiled<Out(In...)> {
      Out blank = output;
      const runtime::Subgraph part{graph_, detail::walker_over(parameters),
                                   detail::walker_over(blank)};
      const auto replay = [part, blank](const In&... args) {
        Out result = blank;
        part.replay(detail::walker_over(args...), detail::walker_over(result));
        return result;
      };
      const Compiled<Out(In...)> compiled = onednnl::compile(replay, options, where);
      std::tuple<In...> examples;
      part.exemplify(detail::walker_over(examples));
      detail::unwrapped(
          std::apply([&](const In&... args) { return compiled.warm(args...); }, examples));
      return compiled;
    });
  }

 private:
  std::shared_ptr<core::Graph> graph_ = std::make_shared<core::Graph>(core::current_device());
};
}  // namespace onednnl
