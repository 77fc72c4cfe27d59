// How the elements of a tensor lie in the caller's memory.
module;
#include <cstddef>
#include <ranges>
#include <utility>
export module onednnl:descriptor;
import onednnl.core;
import :call;
import :concepts;
import :error;
import :shape;
import :tensor;

export namespace onednnl {
/// Extents, and strides that count elements. It holds no data, and is always valid.
template <dtype D, int Rank>
  requires rank_in_range<Rank>
class Descriptor {
 public:
  using value_type = D;
  static constexpr int rank = Rank;

  /// The last axis is innermost: NCHW.
  static Result<Descriptor> row_major(const Shape<Rank>& shape, Where where = Where::current()) {
    return gapless("row_major", where, shape, core::row_major);
  }
  /// Axis 1 is innermost: NHWC. The shape is still given as {N, C, H, W}.
  static Result<Descriptor> channels_last(const Shape<Rank>& shape, Where where = Where::current())
    requires rank_in_range<Rank, 2>
  {
    return gapless("channels_last", where, shape, core::channels_last);
  }
  /// Strides may leave gaps, overlap or be 0, but not be negative.
  static Result<Descriptor> strided(const Shape<Rank>& shape, const Shape<Rank>& strides,
                                    Where where = Where::current()) {
    return detail::attempt("strided", where, [&] {
      return Descriptor{detail::dims_of(shape), detail::dims_of(strides)};
    });
  }

  /// In the order of the axes, whatever the layout.
  Shape<Rank> shape() const { return Shape<Rank>{shape_}; }
  /// In elements, not bytes.
  Shape<Rank> strides() const { return Shape<Rank>{strides_}; }
  /// From the start of the first element to the end of the last.
  std::size_t size_bytes() const { return static_cast<std::size_t>(footprint_) * sizeof(D); }

  /// Borrows `values`, which must have at least `size_bytes()` and outlive the tensor and its
  /// slices. It is never written.
  template <std::ranges::contiguous_range Values>
    requires same_dtype<std::ranges::range_value_t<Values>, D> && outlives_the_view<Values>
  Result<Tensor<D, Rank>> view(Values&& values, Where where = Where::current()) const {
    return detail::attempt("view", where, [&] {
      core::require_host(*core::current_device());
      return detail::Access::make<Tensor<D, Rank>>(
          core::Value::wrap(core::dtype_of<D>, shape_, strides_, std::ranges::data(values),
                            std::ranges::ssize(values)));
    });
  }

  bool operator==(const Descriptor&) const = default;

 private:
  Descriptor(const core::Dims& shape, const core::Dims& strides)
      : shape_(shape), strides_(strides), footprint_(core::footprint(shape, strides)) {}

  static Result<Descriptor> gapless(const char* name, const Where& where, const Shape<Rank>& shape,
                                    core::Dims (*strides_for)(const core::Dims&)) {
    return detail::attempt(name, where, [&] {
      const core::Dims dims = detail::dims_of(shape);
      core::check_shape(dims);
      return Descriptor{dims, strides_for(dims)};
    });
  }

  core::Dims shape_;
  core::Dims strides_;
  Extent footprint_;
};
}  // namespace onednnl
