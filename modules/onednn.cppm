// Sharing memory with code that uses oneDNN itself. The caller includes its C++ headers and names
// its types: `dnnl::memory`, `dnnl::graph::tensor` and `dnnl::graph::logical_tensor`.
module;
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>
export module onednnl:onednn;
import onednnl.core;
import onednnl.exchange;
import :call;
import :concepts;
import :descriptor;
import :error;
import :exchange;
import :shape;
import :tensor;

namespace onednnl::detail {
template <class DataType>
DataType onednn_type(core::DType dtype) {
  switch (dtype) {  // clang-format off
    case core::DType::f32: return DataType::f32;
    case core::DType::bf16: return DataType::bf16;
    case core::DType::f16: return DataType::f16;
    case core::DType::s8: return DataType::s8;
    case core::DType::u8: return DataType::u8;
    case core::DType::s32: return DataType::s32;
    case core::DType::s64: return DataType::s64;
    default: break;
  }  // clang-format on
  if (dtype == core::DType::f64) {
    if constexpr (requires { DataType::f64; })
      return DataType::f64;
    else
      core::fail(Errc::invalid_data_type, "a oneDNN logical tensor cannot hold f64");
  }
  if constexpr (requires { DataType::boolean; })
    return DataType::boolean;
  else
    core::fail(Errc::invalid_data_type, "a dnnl::memory cannot hold booleans");
}

template <class D, class DataType>
void check_onednn_type(DataType given) {
  core::check(given == onednn_type<DataType>(core::dtype_of<D>), Errc::invalid_data_type,
              "oneDNN's data type {} is not {}", static_cast<int>(given), core::dtype_of<D>);
}

template <class Engine>
void check_on_cpu(const Engine& engine) {
  core::check(bool(engine), Errc::null_pointer, "the oneDNN engine is empty");
  core::check(engine.get_kind() == Engine::kind::cpu, Errc::unimplemented,
              "the oneDNN engine is not a CPU engine");
}

inline void check_plain(bool plain) {
  core::check(plain, Errc::invalid_layout,
              "the layout is blocked, opaque or undecided; reorder it to a plain one");
}

inline std::vector<Extent> listed(const Dims& dims) { return {dims.begin(), dims.end()}; }

template <class Logical>
Logical logical_tensor(std::size_t id, core::DType dtype, const Dims& shape, const Dims& strides) {
  const auto type = onednn_type<typename Logical::data_type>(dtype);
  if (shape.rank() == 0) return {id, type, 0, Logical::layout_type::strided};
  return {id, type, listed(shape), listed(strides)};
}

template <class D, int Rank, class Logical>
core::Layout layout_in(const Logical& logical) {
  check_onednn_type<D>(logical.get_data_type());
  check_plain(logical.get_layout_type() == Logical::layout_type::strided);
  return {exchange::dims_from(logical.get_dims(), Rank),
          exchange::dims_from(logical.get_strides(), Rank)};
}
}  // namespace onednnl::detail

export namespace onednnl {
/// The tensor as a `dnnl::memory` on a CPU engine, for primitives to read. Rank 0 becomes the shape
/// {1}. It copies only if oneDNN cannot take the strides, such as those of a broadcast.
template <class Memory, numeric D, int R, Extent... E, class OneDnnEngine>
Result<Lent<Memory>> to_memory(const Tensor<D, R, E...>& tensor, const OneDnnEngine& engine,
                               Where where = Where::current()) {
  return detail::attempt("to_memory", where, [&] {
    detail::check_on_cpu(engine);
    const core::Value value = exchange::with_distinct_elements(detail::Access::value(tensor));
    const typename Memory::desc layout{
        detail::listed(R == 0 ? core::Dims{1} : value.shape()),
        detail::onednn_type<typename Memory::data_type>(value.dtype()),
        detail::listed(R == 0 ? core::Dims{1} : value.strides())};
    const auto bytes = core::to_host(value);
    return Lent<Memory>{Memory{layout, engine, const_cast<std::byte*>(bytes.get())}, bytes};
  });
}

/// A tensor of type `T` in a `dnnl::memory` with a plain layout. It keeps the memory object alive,
/// and with it a buffer that oneDNN allocated, but not one that the object borrows.
template <any_tensor T, class Memory>
  requires numeric<typename T::value_type>
Result<T> from_memory(const Memory& memory, Where where = Where::current()) {
  using D = T::value_type;
  return detail::attempt("from_memory", where, [&] {
    core::check(bool(memory), Errc::null_pointer, "the memory object is empty");
    detail::check_on_cpu(memory.get_engine());
    const auto layout = memory.get_desc();
    detail::check_onednn_type<D>(layout.get_data_type());
    detail::check_plain(layout.get_format_kind() == Memory::format_kind::blocked &&
                        layout.get_inner_nblks() == 0);
    const bool scalar = T::rank == 0 && layout.get_dims() == std::vector<Extent>{1};
    return detail::Access::make<T>(
        exchange::adopt(core::dtype_of<D>, T::static_extents,
                        scalar ? core::Dims{} : exchange::dims_from(layout.get_dims(), T::rank),
                        scalar ? core::Dims{} : exchange::dims_from(layout.get_strides(), T::rank),
                        memory.get_data_handle(), layout.get_submemory_offset() * sizeof(D),
                        std::make_shared<const Memory>(memory)));
  });
}

/// The descriptor as a strided `dnnl::graph::logical_tensor` with this id.
template <class Logical, class D, int R>
Result<Logical> to_logical_tensor(const Descriptor<D, R>& descriptor, std::size_t id,
                                  Where where = Where::current()) {
  return detail::attempt("to_logical_tensor", where, [&] {
    return detail::logical_tensor<Logical>(id, core::dtype_of<D>,
                                           detail::dims_of(descriptor.shape()),
                                           detail::dims_of(descriptor.strides()));
  });
}

/// The descriptor of a strided logical tensor whose extents are all known.
template <dtype D, int Rank, class Logical>
Result<Descriptor<D, Rank>> from_logical_tensor(const Logical& logical,
                                                Where where = Where::current()) {
  return detail::attempt("from_logical_tensor", where, [&] {
    const core::Layout layout = detail::layout_in<D, Rank>(logical);
    return detail::unwrapped(Descriptor<D, Rank>::strided(Shape<Rank>{layout.shape},
                                                          Shape<Rank>{layout.strides}, where));
  });
}

/// As `to_memory`, but a `dnnl::graph::tensor` whose logical tensor has this id.
template <class GraphTensor, class D, int R, Extent... E, class OneDnnEngine>
Result<Lent<GraphTensor>> to_graph_tensor(const Tensor<D, R, E...>& tensor,
                                          const OneDnnEngine& engine, std::size_t id,
                                          Where where = Where::current()) {
  using Logical = decltype(std::declval<GraphTensor>().get_logical_tensor());
  return detail::attempt("to_graph_tensor", where, [&] {
    detail::check_on_cpu(engine);
    const core::Value value = exchange::with_distinct_elements(detail::Access::value(tensor));
    const auto bytes = core::to_host(value);
    return Lent<GraphTensor>{GraphTensor{detail::logical_tensor<Logical>(
                                             id, value.dtype(), value.shape(), value.strides()),
                                         engine, const_cast<std::byte*>(bytes.get())},
                             bytes};
  });
}

/// As `from_memory`, for a strided `dnnl::graph::tensor`.
template <any_tensor T, class GraphTensor>
Result<T> from_graph_tensor(const GraphTensor& tensor, Where where = Where::current()) {
  using D = T::value_type;
  return detail::attempt("from_graph_tensor", where, [&] {
    core::check(bool(tensor), Errc::null_pointer, "the graph tensor is empty");
    detail::check_on_cpu(tensor.get_engine());
    const core::Layout layout = detail::layout_in<D, T::rank>(tensor.get_logical_tensor());
    return detail::Access::make<T>(
        exchange::adopt(core::dtype_of<D>, T::static_extents, layout.shape, layout.strides,
                        tensor.get_data_handle(), 0, std::make_shared<const GraphTensor>(tensor)));
  });
}
}  // namespace onednnl
