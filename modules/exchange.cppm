// Sharing memory through DLPack and mdspan. The caller includes their headers and names their
// types.
module;
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
export module onednnl:exchange;
import onednnl.core;
import onednnl.exchange;
import onednnl.ops;
import onednnl.runtime;
import :call;
import :concepts;
import :error;
import :shape;
import :tensor;

namespace onednnl::detail {
// The numbers of dlpack.h.
inline constexpr std::uint32_t dl_major = 1;
inline constexpr std::uint64_t dl_read_only = 1;
inline constexpr std::uint64_t dl_copied = 2;

struct CallDeleter {
  template <class Managed>
  void operator()(Managed* managed) const {
    if (managed->deleter) managed->deleter(managed);
  }
};

// Under g++, a template that made this pointer would need <new> and <typeinfo> in the importer.
std::shared_ptr<const void> owner_of(void* object, void (*release)(void*)) {
  return std::shared_ptr<void>{object, release};
}

template <class Managed>
struct Exported {
  Managed managed;
  Value value;
  core::Layout layout;
};

template <class Span, std::size_t... I>
constexpr Dims static_extents_in(std::index_sequence<I...> /*axes*/) {
  return {(Span::static_extent(I) == std::dynamic_extent
               ? dyn
               : static_cast<Extent>(Span::static_extent(I)))...};
}
/// The type of a tensor with the dtype and the static extents of an mdspan.
template <class Span>
using TensorLike = Shaped<typename Span::value_type,
                          static_extents_in<Span>(std::make_index_sequence<Span::rank()>{})>;

template <class Span>
auto indices_for(const Dims& dims) {
  std::array<typename Span::index_type, Span::rank()> indices{};
  for (int axis = 0; axis < dims.rank(); ++axis) {
    core::check(std::in_range<typename Span::index_type>(dims[axis]), Errc::out_of_range,
                "the mdspan's index type cannot hold {}", dims[axis]);
    indices[axis] = static_cast<Span::index_type>(dims[axis]);
  }
  return indices;
}

template <class Mapping>
Dims strides_in(const Mapping& mapping) {
  Dims strides;
  if constexpr (Mapping::extents_type::rank() > 0) {
    for (std::size_t axis = 0; axis < Mapping::extents_type::rank(); ++axis)
      strides.push_back(AnyExtent{mapping.stride(axis)}.value);
  }
  return strides;
}
}  // namespace onednnl::detail

export namespace onednnl {
/// DLPack's `DLManagedTensorVersioned`. The older `DLManagedTensor` cannot say "read-only".
template <class Managed>
concept versioned_dlpack = requires(Managed managed) {
  managed.version.major;
  managed.flags;
  managed.dl_tensor;
};

/// Owns a DLPack tensor, and calls its deleter once. `release()` hands it to a consumer.
template <versioned_dlpack Managed>
using DLPack = std::unique_ptr<Managed, detail::CallDeleter>;

/// Shares the tensor's memory, and keeps it alive. It is flagged read-only unless the consumer is
/// its only holder, as after `std::move`. Borrowed memory is copied, since it could dangle. On
/// a CUDA engine it waits until the tensor is computed.
template <versioned_dlpack Managed, class D, int R, Extent... E>
Result<DLPack<Managed>> to_dlpack(Tensor<D, R, E...> tensor, Where where = Where::current()) {
  return detail::attempt("to_dlpack", where, [&] {
    core::Value value = runtime::readable(std::exchange(detail::Access::value(tensor), {}));
    const bool copied = exchange::may_dangle(value);
    if (copied) value = core::owned_copy(value);
    auto exported = std::make_unique<detail::Exported<Managed>>();
    Managed& managed = exported->managed;
    managed.version = {detail::dl_major, 0};
    managed.flags = (copied ? detail::dl_copied : 0) |
                    (value.is_exclusive() && value.layout().is_dense() ? 0 : detail::dl_read_only);
    managed.deleter = [](Managed* self) {
      delete static_cast<detail::Exported<Managed>*>(self->manager_ctx);
    };
    exported->layout = value.layout();
    const exchange::DLType type = exchange::dl_type(value.dtype());
    auto& described = managed.dl_tensor;
    const exchange::DLPlace place = exchange::share(value);
    described.data = place.data;
    described.device = {decltype(described.device.device_type)(place.type), place.id};
    described.ndim = R;
    described.dtype = {type.code, type.bits, 1};
    described.shape = exported->layout.shape.at;
    described.strides = exported->layout.strides.at;
    exported->value = std::move(value);
    managed.manager_ctx = exported.release();
    return DLPack<Managed>{&managed};
  });
}

/// A tensor of type `T` in the producer's memory, which it never writes. The deleter is called when
/// the last tensor that refers to that memory goes, or at once on a failure. Memory on a GPU needs
/// the `EngineScope` of a CUDA engine on that GPU.
template <any_tensor T, versioned_dlpack Managed>
Result<T> from_dlpack(DLPack<Managed> managed, Where where = Where::current()) {
  return detail::attempt("from_dlpack", where, [&] {
    constexpr core::DType dtype = core::dtype_of<typename T::value_type>;
    const Managed* const taken = managed.get();
    core::check(taken != nullptr, Errc::null_pointer, "the DLPack tensor is a null pointer");
    const auto owner = detail::owner_of(managed.release(), [](void* object) {
      detail::CallDeleter{}(static_cast<Managed*>(object));
    });
    core::check(taken->version.major == detail::dl_major, Errc::unimplemented,
                "DLPack's major version is {}, and only 1 is known", taken->version.major);
    const auto& given = taken->dl_tensor;
    exchange::check_dl_type({given.dtype.code, given.dtype.bits}, given.dtype.lanes, dtype);
    core::check(given.ndim == T::rank, Errc::invalid_shape, "the rank is {}, and the type's is {}",
                given.ndim, T::rank);
    core::check(given.shape || T::rank == 0, Errc::null_pointer, "the shape is a null pointer");
    const auto dims_at = [](const Extent* first) {
      return exchange::dims_from({first, std::size_t{T::rank}}, T::rank);
    };
    const core::Dims shape = dims_at(given.shape);
    core::check_shape(shape);
    return detail::Access::make<T>(exchange::adopt_from(
        static_cast<int>(given.device.device_type), given.device.device_id, dtype,
        T::static_extents, shape, given.strides ? dims_at(given.strides) : core::row_major(shape),
        given.data, given.byte_offset, owner));
  });
}

/// Another library's view of a tensor, which keeps the memory alive. Use it as the view that it is,
/// but only to read. A copy of the plain `View` is valid as long as some `Lent` is.
template <class View>
class Lent : public View {
 public:
  Lent(View view, core::HostBytes bytes) : View(std::move(view)), bytes_(std::move(bytes)) {}
  // Moving copies, so that none is left with a view of memory that it does not keep.
  Lent(const Lent&) = default;
  Lent& operator=(const Lent&) = default;

 private:
  core::HostBytes bytes_;
};

/// `std::mdspan` or a type like it, with strides and a plain pointer to elements of a dtype.
template <class Span>
concept strided_mdspan =
    dtype<typename Span::value_type> && Span::is_always_strided() &&
    std::is_same_v<typename Span::data_handle_type, typename Span::element_type*> &&
    std::is_same_v<typename Span::reference, typename Span::element_type&>;

/// Tensors are values, so a view of one cannot write: the element type must be const.
template <class Span>
concept read_only = std::is_const_v<typename Span::element_type>;

/// Borrows as `Tensor::view` does. The tensor's type has the mdspan's static extents.
template <strided_mdspan Span>
Result<detail::TensorLike<Span>> from_mdspan(const Span& span, Where where = Where::current()) {
  using T = detail::TensorLike<Span>;
  return detail::attempt("from_mdspan", where, [&] {
    core::Dims shape;
    for (std::size_t axis = 0; axis != Span::rank(); ++axis)
      shape.push_back(detail::AnyExtent{span.extent(axis)}.value);
    const auto* first = span.data_handle();
    // A mapping of the caller's own need not start at 0.
    if (first && !shape.contains(0))
      first += std::apply(span.mapping(), std::array<typename Span::index_type, Span::rank()>{});
    return detail::Access::make<T>(
        exchange::adopt(core::dtype_of<typename T::value_type>, T::static_extents, shape,
                        detail::strides_in(span.mapping()), first, 0, {}));
  });
}

/// The tensor as a `Span`. It copies only if the layout of `Span` cannot describe the tensor's,
/// as none can describe a broadcast.
template <strided_mdspan Span, class D, int R, Extent... E>
  requires read_only<Span> && same_dtype<typename Span::value_type, D> &&
           shapes_match<detail::TensorLike<Span>, Tensor<D, R, E...>>
Result<Lent<Span>> to_mdspan(const Tensor<D, R, E...>& tensor, Where where = Where::current()) {
  using Mapping = Span::mapping_type;
  return detail::attempt("to_mdspan", where, [&] {
    core::Value value = runtime::readable(detail::Access::value(tensor));
    ops::check_extents(value.shape(), detail::TensorLike<Span>::static_extents);
    const auto sizes = detail::indices_for<Span>(value.shape());
    const typename Span::extents_type extents{sizes};
    const auto check_span = [](Extent elements) {
      core::check(std::in_range<typename Span::index_type>(elements), Errc::out_of_range,
                  "the mdspan's index type cannot count {} elements", elements);
    };
    const Mapping mapping = [&] {
      if constexpr (requires { Mapping{extents, sizes}; }) {
        value = exchange::with_distinct_elements(value);
        check_span(core::footprint(value.shape(), value.strides()));
        return Mapping{extents, detail::indices_for<Span>(value.strides())};
      } else {
        check_span(value.size());
        const Mapping fixed{extents};
        value = exchange::with_strides(value, detail::strides_in(fixed));
        return fixed;
      }
    }();
    const auto bytes = core::to_host(value);
    return Lent<Span>{Span{reinterpret_cast<const D*>(bytes.get()), mapping}, bytes};
  });
}
}  // namespace onednnl
