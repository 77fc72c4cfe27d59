// Extents and strides.
module;
#include <cstddef>
#include <cstdint>
#include <initializer_list>
export module onednnl.core:dims;

export namespace onednnl {
/// The size of one axis, or an index into it.
using Extent = std::int64_t;

/// An extent that is known only at run time.
inline constexpr Extent dyn = -1;

/// The highest rank of a tensor.
inline constexpr int max_rank = 12;
}  // namespace onednnl

export namespace onednnl::core {
/// Up to `max_rank` numbers, held inline. Unused places stay zero, so that bytes compare.
struct Dims {
  Extent count = 0;
  Extent at[max_rank] = {};

  constexpr Dims() = default;
  constexpr Dims(std::initializer_list<Extent> values) {
    for (const Extent value : values) push_back(value);
  }
  static constexpr Dims filled(int rank, Extent value) {
    Dims dims;
    while (dims.rank() < rank) dims.push_back(value);
    return dims;
  }
  /// 0, 1, ... up to `rank`: the permutation that changes nothing.
  static constexpr Dims iota(int rank) {
    Dims dims;
    while (dims.rank() < rank) dims.push_back(dims.count);
    return dims;
  }

  constexpr int rank() const { return static_cast<int>(count); }
  /// A negative axis counts from the end.
  constexpr Extent& operator[](Extent axis) { return at[axis < 0 ? axis + count : axis]; }
  constexpr Extent operator[](Extent axis) const { return at[axis < 0 ? axis + count : axis]; }
  constexpr const Extent* begin() const { return at; }
  constexpr const Extent* end() const { return at + count; }
  constexpr void push_back(Extent value) { at[count++] = value; }

  constexpr Dims with(Extent axis, Extent value) const {
    Dims dims = *this;
    dims[axis] = value;
    return dims;
  }
  constexpr Dims slice(int first, int last) const {
    Dims dims;
    for (int i = first; i < last; ++i) dims.push_back(at[i]);
    return dims;
  }
  constexpr Dims operator+(const Dims& tail) const {
    Dims dims = *this;
    for (const Extent value : tail) dims.push_back(value);
    return dims;
  }
  constexpr Dims without(int axis) const { return slice(0, axis) + slice(axis + 1, rank()); }
  constexpr Dims inserted(int axis, Extent value) const {
    return slice(0, axis) + Dims{value} + slice(axis, rank());
  }
  constexpr Dims permuted(const Dims& order) const {
    Dims dims;
    for (const Extent axis : order) dims.push_back((*this)[axis]);
    return dims;
  }
  constexpr bool contains(Extent value) const {
    for (const Extent each : *this)
      if (each == value) return true;
    return false;
  }
  /// The number of elements of a valid shape.
  constexpr Extent product() const {
    Extent total = 1;
    for (const Extent value : *this) total *= value;
    return total;
  }

  constexpr bool operator==(const Dims&) const = default;
};

constexpr Extent ceil_div(Extent a, Extent b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr Extent round_up(Extent a, Extent b) { return ceil_div(a, b) * b; }

/// Gapless strides in which `order` lists the axes from outermost to innermost.
constexpr Dims strides_in_order(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  Extent step = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    strides[order[i]] = step;
    step *= shape[order[i]] > 1 ? shape[order[i]] : 1;
  }
  return strides;
}

constexpr Dims row_major(const Dims& shape) {
  return strides_in_order(shape, Dims::iota(shape.rank()));
}

/// Gapless strides with `axis` innermost and the other axes in their order.
constexpr Dims strides_with_last(const Dims& shape, int axis) {
  return strides_in_order(shape, Dims::iota(shape.rank()).without(axis) + Dims{axis});
}

constexpr Dims channels_last(const Dims& shape) { return strides_with_last(shape, 1); }

/// The axes from outermost to innermost in memory. Broadcast and size-1 axes keep their places.
constexpr Dims memory_order(const Dims& shape, const Dims& strides) {
  Dims order = Dims::iota(shape.rank());
  const auto counts = [&](int i) { return shape[order[i]] > 1 && strides[order[i]] != 0; };
  for (int i = 0; i < order.rank(); ++i) {
    for (int j = i + 1; j < order.rank(); ++j) {
      if (!counts(i) || !counts(j) || strides[order[j]] <= strides[order[i]]) continue;
      const Extent outer = order[j];
      order[j] = order[i];
      order[i] = outer;
    }
  }
  return order;
}

/// Whether two sets of strides put every element of `shape` in the same place.
constexpr bool same_layout(const Dims& shape, const Dims& a, const Dims& b) {
  if (shape.contains(0)) return true;
  for (int i = 0; i < shape.rank(); ++i)
    if (shape[i] > 1 && a[i] != b[i]) return false;
  return true;
}

/// The gapless strides nearest to the given ones.
constexpr Dims dense_like(const Dims& shape, const Dims& strides) {
  return strides_in_order(shape, memory_order(shape, strides));
}

/// The strides with which an array of `shape` is read as one of the larger shape `target`.
constexpr Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  Dims out = Dims::filled(target.rank(), 0);
  for (int i = 1; i <= shape.rank(); ++i)
    if (shape[-i] != 1) out[-i] = strides[-i];
  return out;
}

/// Where the elements of a tensor lie in a buffer, counted in elements.
struct Layout {
  Dims shape = {};
  Dims strides = {};
  Extent offset = 0;

  constexpr bool is_row_major() const {
    Extent step = 1;
    for (int i = shape.rank() - 1; i >= 0; step *= shape.at[i--])
      if (shape.at[i] > 1 && strides.at[i] != step) return shape.contains(0);
    return true;
  }
  constexpr bool is_dense() const {
    return same_layout(shape, strides, dense_like(shape, strides));
  }
};
}  // namespace onednnl::core
