// The explicit graph builder.
module;
#include <functional>
#include <memory>
#include <tuple>
#include <vector>
export module onednnl:graph;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;
import onednnl.runtime.partitions;
import :call;
import :compile;
import :concepts;
import :error;
import :model;
import :partitions;
import :ports;
import :shape;
import :tensor;

namespace onednnl::detail {
/// A part of a graph as a callable. `blank` is its result without the tensors.
template <class Out>
struct Replay {
  runtime::Subgraph part;
  Out blank;

  template <class... In>
  Out operator()(const In&... args) const {
    Out result = blank;
    part.replay(walker_over(args...), walker_over(result));
    return result;
  }
};
}  // namespace onednnl::detail

export namespace onednnl {
/// The inputs of a part of a graph, or of a compiled partition, in order.
template <any_tensor... T>
std::tuple<T...> inputs(const T&... tensors) {
  return {tensors...};
}

/// Records every op on one of its inputs or constants. One thread at a time builds it, or asks for
/// its partitions.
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
    return detail::attempt("compile", where,
                           [&] { return plan(parameters, output, options, where); });
  }

  /// The partitions that oneDNN makes of the ops between `inputs(...)` and a tensor or an aggregate
  /// of them, in an order in which they can run.
  template <class... In, model_field Out>
  Result<std::vector<Partition>> partitions(const std::tuple<In...>& parameters, const Out& output,
                                            PartitionPolicy policy = PartitionPolicy::fusion,
                                            const Attributes& attributes = {},
                                            Where where = Where::current()) const {
    return detail::attempt("partitions", where,
                           [&] { return cut(parameters, output, policy, attributes); });
  }

  /// The port of an input, or of a tensor that `partitions` has been given as an output. It is
  /// row-major.
  template <class D, int R, Extent... E>
  Result<LogicalTensor<D, R>> logical_tensor(const Tensor<D, R, E...>& tensor,
                                             Where where = Where::current()) const {
    return detail::attempt("logical_tensor", where, [&] {
      const Port port{runtime::end_port(graph_, detail::Access::value(tensor), outputs_)};
      return detail::unwrapped(port.as<D, R>(where));
    });
  }

 private:
  template <class Parameters, class Out>
  std::vector<Partition> cut(const Parameters& parameters, Out output, PartitionPolicy policy,
                             const Attributes& attributes) const {
    std::vector<Partition> typed;
    for (const auto& partition :
         runtime::partitions(graph_, detail::walker_over(parameters), detail::walker_over(output),
                             policy, attributes)) {
      typed.emplace_back(partition);
      for (const runtime::Port& port : partition->outputs)
        if (port.graph == graph_) outputs_.push_back(port.node);
    }
    return typed;
  }

  // Not a lambda: clang 22 miscompiles one with a parameter pack inside another.
  template <class... In, class Out>
  Compiled<Out(In...)> plan(const std::tuple<In...>& parameters, Out blank,
                            const CompileOptions& options, const Where& where) const {
    const runtime::Subgraph part{graph_, detail::walker_over(parameters),
                                 detail::walker_over(blank)};
    const Compiled<Out(In...)> compiled =
        onednnl::compile(detail::Replay<Out>{part, blank}, options, where);
    std::tuple<In...> examples;
    part.exemplify(detail::walker_over(examples));
    detail::unwrapped(
        std::apply(std::bind_front(&Compiled<Out(In...)>::warm, &compiled), examples));
    return compiled;
  }

  std::shared_ptr<core::Graph> graph_ = std::make_shared<core::Graph>(core::current_device());
  mutable std::vector<core::NodeId> outputs_;  ///< What the partitions that it has made compute.
};
}  // namespace onednnl
