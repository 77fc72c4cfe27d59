// The logical tensors at the ends of oneDNN's partitions, and the data that is bound to them.
module;
#include <concepts>
#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:ports;
import onednnl.core;
import onednnl.runtime.partitions;
import :call;
import :concepts;
import :descriptor;
import :error;
import :exchange;
import :onednn;
import :shape;
import :tensor;

export namespace onednnl {
template <dtype D, int Rank>
class LogicalTensor;

/// A logical tensor whose dtype and rank are known only at run time: an input or an output of a
/// partition. It says which value it is and how that lies in memory, and holds no data.
class Port {
 public:
  explicit Port(runtime::Port port) : value_(std::move(port)) {}

  /// The same for a partition's output and for each input that reads it.
  std::size_t id() const { return value_.id; }
  /// Such as "f32".
  std::string dtype_name() const { return core::name_of(value_.dtype); }
  /// In the order of the axes, whatever the layout.
  std::vector<Extent> shape() const { return detail::listed(value_.shape); }
  /// In elements. Empty if the layout is opaque.
  std::vector<Extent> strides() const {
    return detail::listed(value_.strides.value_or(core::Dims{}));
  }
  /// Whether oneDNN has chosen a layout that strides cannot describe. Only constants get one.
  bool is_opaque() const { return !value_.strides; }
  /// Whether it is a weight or another constant, which its partition holds.
  bool is_constant() const { return value_.is_constant; }
  /// With any padding of an opaque layout.
  std::size_t size_bytes() const { return static_cast<std::size_t>(value_.bytes); }

  /// Fails unless it has this dtype and this rank.
  template <dtype D, int Rank>
  Result<LogicalTensor<D, Rank>> as(Where where = Where::current()) const {
    return detail::attempt("as", where, [&] {
      runtime::check_port(value_, core::dtype_of<D>, Rank);
      return LogicalTensor<D, Rank>{value_};
    });
  }

 private:
  friend detail::Access;
  runtime::Port value_;
};

/// A port whose dtype and rank the compiler knows. `Port::as` and `Graph::logical_tensor` make one.
template <dtype D, int Rank>
class LogicalTensor : public Port {
 public:
  using value_type = D;
  static constexpr int rank = Rank;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): here the rank is known.
  /// In the order of the axes, whatever the layout.
  Shape<Rank> shape() const { return Shape<Rank>{detail::Access::value<const Port>(*this).shape}; }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  /// Its shape and its strides. Fails if the layout is opaque.
  Result<Descriptor<D, Rank>> descriptor(Where where = Where::current()) const {
    return detail::attempt("descriptor", where, [&] {
      const runtime::Port& port = detail::Access::value<const Port>(*this);
      detail::check_plain(port.strides.has_value());
      return detail::unwrapped(
          Descriptor<D, Rank>::strided(shape(), Shape<Rank>{*port.strides}, where));
    });
  }

 private:
  friend Port;
  explicit LogicalTensor(runtime::Port port) : Port(std::move(port)) {}
};

/// The port as a `dnnl::graph::logical_tensor`. Rank 0 becomes the shape {1}.
template <class Logical>
Result<Logical> to_logical_tensor(const Port& port, Where where = Where::current()) {
  return detail::attempt("to_logical_tensor", where, [&] {
    const runtime::Port& spec = detail::Access::value(port);
    const auto type = detail::onednn_type<typename Logical::data_type>(spec.dtype);
    if (!spec.strides) return Logical{spec.id, type, port.shape(), spec.layout_id};
    const std::vector<Extent> one{1};
    return spec.shape.rank() == 0 ? Logical{spec.id, type, one, one}
                                  : Logical{spec.id, type, port.shape(), port.strides()};
  });
}

/// A constant port of a compiled partition as a `dnnl::graph::tensor`, with its elements in the
/// layout that oneDNN chose.
template <class GraphTensor, class OneDnnEngine>
Result<Lent<GraphTensor>> to_graph_tensor(const Port& port, const OneDnnEngine& engine,
                                          Where where = Where::current()) {
  using Logical = decltype(std::declval<GraphTensor>().get_logical_tensor());
  return detail::attempt("to_graph_tensor", where, [&] {
    detail::check_on_cpu(engine);
    const core::HostBytes bytes = runtime::constant_bytes(detail::Access::value(port));
    return Lent<GraphTensor>{GraphTensor{detail::unwrapped(to_logical_tensor<Logical>(port, where)),
                                         engine, const_cast<std::byte*>(bytes.get())},
                             bytes};
  });
}

/// The data of some ports. A partition reads its inputs from here, and leaves its outputs here. One
/// thread uses it at a time.
class Bindings {
 public:
  /// Gives a port a tensor, in any layout. Fails unless that has the port's shape.
  template <class D, int R, class Given, int GivenRank, Extent... E>
    requires same_dtype<Given, D> && same_rank<GivenRank, R>
  Result<void> set(const LogicalTensor<D, R>& port, const Tensor<Given, GivenRank, E...>& tensor,
                   Where where = Where::current()) {
    return set_value(port, detail::Access::value(tensor), where);
  }
  /// The same for an untyped port, whose dtype is then checked at run time.
  template <class Untyped, any_tensor T>
    requires std::is_same_v<Untyped, Port>
  Result<void> set(const Untyped& port, const T& tensor, Where where = Where::current()) {
    return set_value(port, detail::Access::value(tensor), where);
  }

  /// Gives a port the caller's own memory, which has the port's strides and exactly its elements.
  /// It must outlive every use. Unless it is const, a run writes an output into it.
  template <class D, int R, std::ranges::contiguous_range Values>
    requires same_dtype<std::ranges::range_value_t<Values>, D> && outlives_the_view<Values>
  Result<void> borrow(const LogicalTensor<D, R>& port, Values&& values,
                      Where where = Where::current()) {
    using Element = std::remove_reference_t<std::ranges::range_reference_t<Values>>;
    return detail::attempt("borrow", where, [&] {
      value_.borrow(detail::Access::value<const Port>(port), std::ranges::data(values),
                    std::ranges::size(values), !std::is_const_v<Element>);
    });
  }

  /// What a port was given, or what a run left for it. If that is borrowed, so is the tensor.
  template <class D, int R>
  Result<Tensor<D, R>> get(const LogicalTensor<D, R>& port, Where where = Where::current()) const {
    return detail::attempt("get", where, [&] {
      return detail::Access::make<Tensor<D, R>>(
          value_.get(detail::Access::value<const Port>(port)));
    });
  }

 private:
  Result<void> set_value(const Port& port, const core::Value& value, const Where& where) {
    return detail::attempt("set", where, [&] { value_.set(detail::Access::value(port), value); });
  }

  friend detail::Access;
  runtime::Bindings value_;
};
}  // namespace onednnl
