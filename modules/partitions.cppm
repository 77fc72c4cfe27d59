// oneDNN's partitions of an explicit graph, and its compiled ones.
module;
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:partitions;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime.partitions;
import :call;
import :concepts;
import :error;
import :ports;
import :tensor;

namespace onednnl::detail {
std::vector<Port> typed_ports(std::span<const runtime::Port> ports) {
  std::vector<Port> typed;
  for (const runtime::Port& port : ports) typed.emplace_back(port);
  return typed;
}

template <class T>
concept onednn_partition = requires(T partition) { partition.get_input_ports(); };
template <class T>
concept onednn_compiled = requires(T compiled) { compiled.get_inplace_ports(); };
template <class T>
concept onednn_engine = requires { T::get_count(T::kind::cpu); };
}  // namespace onednnl::detail

export namespace onednnl {
using onednnl::PartitionOp;
using onednnl::PartitionPolicy;

/// An input whose memory may also be that of an output.
struct InPlacePair {
  Port input;
  Port output;
};

/// A partition with its code, and with its constants packed. Copies share them, and any number of
/// threads may run it at once, each with its own `Bindings`.
class CompiledPartition {
 public:
  explicit CompiledPartition(std::shared_ptr<const runtime::CompiledPartition> compiled)
      : value_(std::move(compiled)) {}
  // Moving copies, so that none is ever empty.
  CompiledPartition(const CompiledPartition&) = default;
  CompiledPartition& operator=(const CompiledPartition&) = default;

  /// The partition's ports, now with the layouts in which oneDNN reads them.
  std::vector<Port> inputs() const { return detail::typed_ports(value_->inputs); }
  /// The same for the port that it writes.
  std::vector<Port> outputs() const { return {Port{value_->output}}; }
  /// No other input may share any memory with the output.
  std::vector<InPlacePair> in_place_pairs() const {
    std::vector<InPlacePair> pairs;
    for (const int input : value_->in_place)
      pairs.push_back({Port{value_->inputs[input]}, Port{value_->output}});
    return pairs;
  }

  /// Reads the inputs that are not constant from `bindings`, and leaves the output there. Data in
  /// another layout than its port's is copied.
  Result<void> run(Bindings& bindings, Where where = Where::current()) const {
    return detail::attempt("run", where, [&] { value_->run(detail::Access::value(bindings)); });
  }
  /// Runs on a tensor for each input that is not constant, in their order: `run<Out>(inputs(x))`.
  template <any_tensor Out, any_tensor... In>
  Result<Out> run(const std::tuple<In...>& tensors, Where where = Where::current()) const {
    return run_on<Out>(values_of(tensors, std::index_sequence_for<In...>{}), where);
  }

 private:
  template <class Tuple, std::size_t... I>
  static std::array<core::Value, sizeof...(I)> values_of(const Tuple& tensors,
                                                         std::index_sequence<I...> /*all*/) {
    return {detail::Access::value(std::get<I>(tensors))...};
  }
  template <class Out>
  Result<Out> run_on(std::span<const core::Value> values, const Where& where) const {
    return detail::attempt("run", where, [&] {
      runtime::check_port(value_->output, core::dtype_of<typename Out::value_type>, Out::rank);
      ops::check_extents(value_->output.shape, Out::static_extents);
      return detail::Access::make<Out>(runtime::run_on(*value_, values));
    });
  }

  friend detail::Access;
  std::shared_ptr<const runtime::CompiledPartition> value_;
};

/// Ops that oneDNN runs as one, or an op that it does not support. It may outlive its graph.
class Partition {
 public:
  explicit Partition(std::shared_ptr<const runtime::Partition> partition)
      : value_(std::move(partition)) {}
  // Moving copies, so that none is ever empty.
  Partition(const Partition&) = default;
  Partition& operator=(const Partition&) = default;

  /// Whether oneDNN runs it, and correctly.
  bool is_supported() const { return value_->handle != nullptr; }
  /// In the order in which they were recorded.
  std::vector<PartitionOp> ops() const { return value_->ops; }
  /// Each once, with the constants among them. Until it is compiled, all ports are row-major.
  std::vector<Port> inputs() const { return detail::typed_ports(value_->inputs); }
  /// A supported partition has one.
  std::vector<Port> outputs() const { return detail::typed_ports(value_->outputs); }

  /// Fails with `unimplemented` unless it is supported.
  Result<CompiledPartition> compile(Where where = Where::current()) const {
    return detail::attempt("compile", where, [&] { return CompiledPartition{value_->compile()}; });
  }
  /// Runs its ops one by one, as they run outside a graph. This serves one that is not supported.
  Result<void> run_eagerly(Bindings& bindings, Where where = Where::current()) const {
    return detail::attempt("run_eagerly", where,
                           [&] { value_->run_eagerly(detail::Access::value(bindings)); });
  }

 private:
  friend detail::Access;
  std::shared_ptr<const runtime::Partition> value_;
};

/// The `dnnl::graph::partition` of a supported partition.
template <detail::onednn_partition OneDnnPartition>
Result<OneDnnPartition> to_partition(const Partition& partition, Where where = Where::current()) {
  return detail::attempt("to_partition", where, [&] {
    const void* handle = detail::Access::value(partition)->handle;
    core::check(handle != nullptr, Errc::unimplemented, "oneDNN does not support this partition");
    return *static_cast<const OneDnnPartition*>(handle);
  });
}

/// Its `dnnl::graph::compiled_partition`. Running that yourself bypasses the guard for NaN.
template <detail::onednn_compiled OneDnnCompiled>
OneDnnCompiled to_compiled_partition(const CompiledPartition& compiled) {
  return *static_cast<const OneDnnCompiled*>(detail::Access::value(compiled)->handle);
}

/// The `dnnl::engine` that it was compiled for, which is the only one that runs it.
template <detail::onednn_engine OneDnnEngine>
OneDnnEngine to_engine(const CompiledPartition& compiled) {
  return *static_cast<const OneDnnEngine*>(detail::Access::value(compiled)->engine);
}

/// Runs code that calls oneDNN itself: `call_onednn<dnnl::error>(work)`. If that throws, the error
/// has the `Errc` of oneDNN's status.
template <class OneDnnError, class Work>
Result<std::invoke_result_t<const Work&>> call_onednn(const Work& work,
                                                      Where where = Where::current()) {
  return detail::attempt("oneDNN", where, [&] {
    try {
      return work();
    } catch (const OneDnnError& error) {
      core::raise(core::code_of_status(error.status), error.what());
    }
  });
}
}  // namespace onednnl
