// What becomes of the sums of a layer of bytes: floats, or the codes of the next layer.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cstdint>
#include <cstring>

#include "devices/cpu/native/simd/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/byte_results.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
void write_sums(const Panel& panel, const Sum* sums, const Index* rows, Index count) {
  const ByteProduct& p = panel.product;
  for (Index r = 0; r < count; ++r)
    std::memcpy(static_cast<Sum*>(p.out) + rows[r] * p.windows.output.stride + panel.first,
                sums + r * tile_width, panel.columns * 4);
}

template <bool IsWhole>
void write_floats(const Panel& panel, const Sum* sums, const Index* rows, Index count) {
  const ByteProduct& p = panel.product;
  float* const out = static_cast<float*>(p.out) + panel.first;
  const float* const addend = p.epilogue.addend ? p.epilogue.addend + panel.first : nullptr;
  const Index stride = p.windows.output.stride, addend_stride = p.epilogue.addend_stride;
  const Index columns = IsWhole ? tile_width : panel.columns;
  const bool rectifies = p.epilogue.relu;
  for (Index r = 0; r < count; ++r, sums += tile_width) {
    const Index row = rows[r];
#pragma GCC unroll 4
    for (Index c = 0; c < columns; c += lanes) {
      Vec y = hn::MulAdd(hn::ConvertTo(tag, hn::Load(IntegerTag{}, sums + c)),
                         hn::Load(tag, panel.scale + c), hn::Load(tag, panel.bias + c));
      if (addend) y = y + load(addend + row * addend_stride + c, columns - c);
      store(rectifies ? relu(y) : y, out + row * stride + c, columns - c);
    }
  }
}

HWY_INLINE Vec floats_of(hn::Vec<hn::Rebind<Byte, Tag>> codes) {
  return hn::ConvertTo(tag, hn::PromoteTo(IntegerTag{}, codes));
}

/// Makes u8 of levels, by a zero point and the lowest level.
struct CodeRange {
  Pairs zero;
  Codes least;

  HWY_INLINE CodeRange(float zero_point, float low)
      : zero(hn::Set(HalfTag{}, static_cast<std::int16_t>(zero_point))),
        least(hn::Set(byte_tag, static_cast<Byte>(zero_point + low))) {}
  HWY_INLINE Codes operator()(const Integers (&levels)[4]) const {
    return hn::Max(as_codes(levels, zero), least);
  }
};

/// A row has so many `Vectors` of sums, and four of those make one of codes.
template <int Vectors, bool Adds, bool HasTable>
void write_codes(const Panel& panel, const Sum* sums, const Index* rows, Index count) {
  constexpr Index group = 4 / Vectors;
  constexpr hn::CappedTag<Byte, std::size_t{Vectors} * lanes> row_tag;
  // Stores of bytes could alias anything that is not a local copy.
  const ByteProduct& p = panel.product;
  const Levels to = p.levels;
  Byte* const out = static_cast<Byte*>(p.out) + panel.first;
  const Byte* const addend = Adds ? p.addend.data + panel.first : nullptr;
  const Index stride = p.windows.output.stride, addend_stride = p.addend_stride;
  const Index columns = panel.columns;
  const float lift = p.gives_signed ? 128 : 0;
  const Codes flip = hn::Set(byte_tag, p.gives_signed ? 128 : 0);
  // With an addend and no table, the layer's own codes are never made.
  const CodeRange own{HasTable ? to.zero_point : Adds ? -to.low : to.zero_point + lift, to.low};
  const CodeRange total{Adds ? to.total_zero + lift : 0, to.total_low};
  const auto addend_flip = hn::Set(lane_bytes, p.addend.is_signed ? 128 : 0);
  const float own_zero = to.own_zero - (!HasTable           ? to.zero_point
                                        : p.table.is_signed ? -128.0F
                                                            : 0);
  const Vec shift = splat(-own_zero * to.own_factor -
                          (to.addend_zero + (p.addend.is_signed ? 128.0F : 0)) * to.addend_factor);
  alignas(64) Byte held[vector_bytes];
  Vec scale[Vectors], bias[Vectors], highs[Vectors];
#pragma GCC unroll 4
  for (Index v = 0; v < Vectors; ++v) {
    scale[v] = hn::Load(tag, panel.scale + v * lanes);
    bias[v] = hn::Load(tag, panel.bias + v * lanes);
    highs[v] = hn::Load(tag, panel.high + v * lanes);
  }

  for (Index r = 0; r < count; r += group, sums += group * tile_width) {
    const auto y = [&](Index i) HWY_ATTR {
      const Integers sum =
          hn::Load(IntegerTag{}, sums + i / Vectors * tile_width + i % Vectors * lanes);
      return hn::MulAdd(hn::ConvertTo(tag, sum), scale[i % Vectors], bias[i % Vectors]);
    };
    Integers levels[4];
    Codes codes = flip;
    if constexpr (!Adds || HasTable) {
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i) levels[i] = nearest_under(y(i), highs[i % Vectors]);
      codes = HasTable ? panel.table(own(levels)) : hn::Xor(own(levels), flip);
    }
    if constexpr (Adds) {
      if (HasTable) hn::Store(codes, byte_tag, held);
      alignas(64) Byte parts[vector_bytes];  // Of rows that do not fill their vectors.
      const Byte* others[group];
#pragma GCC unroll 4
      for (Index i = 0; i < group; ++i) {
        others[i] = addend + rows[HWY_MIN(r + i, count - 1)] * addend_stride;
        if (HWY_LIKELY(columns == Index{Vectors} * lanes)) continue;
        hn::Store(hn::LoadN(row_tag, others[i], columns), row_tag, parts + i * Vectors * lanes);
        others[i] = parts + i * Vectors * lanes;
      }
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i) {
        const auto other = hn::LoadU(lane_bytes, others[i / Vectors] + i % Vectors * lanes);
        const Vec mine = HasTable
                             ? floats_of(hn::Load(lane_bytes, held + i * lanes))
                             : hn::Round(hn::Max(hn::Min(y(i), highs[i % Vectors]), splat(to.low)));
        const Vec theirs =
            hn::MulAdd(floats_of(hn::Xor(other, addend_flip)), splat(to.addend_factor), shift);
        levels[i] =
            nearest_under(hn::MulAdd(mine, splat(to.own_factor), theirs), splat(to.total_high));
      }
      codes = hn::Xor(total(levels), flip);
    }
    if constexpr (group == 1) {
      store_bytes(codes, byte_tag, out + rows[r] * stride, columns);
    } else {
      hn::Store(codes, byte_tag, held);
#pragma GCC unroll 4
      for (Index i = 0; i < group; ++i)
        if (r + i < count)
          store_bytes(hn::Load(row_tag, held + i * Vectors * lanes), row_tag,
                      out + rows[r + i] * stride, columns);
    }
  }
}

template <bool Adds, bool HasTable>
auto code_writer(Index columns) {
  if constexpr (tile_vectors > 2)
    if (columns > Index{2} * lanes) return write_codes<4, Adds, HasTable>;
  return columns > lanes ? write_codes<2, Adds, HasTable> : write_codes<1, Adds, HasTable>;
}
}  // namespace

Panel::Panel(const ByteProduct& p, const Parts& parts, Index index)
    : product(p), first(parts.bundle.first_of(index)), columns(parts.bundle.width_of(index)) {
  using enum ByteProduct::Gives;
  const Sum* totals = static_cast<const Sum*>(p.weights) + parts.totals + index * tile_width;
  const Integers zero = hn::Set(IntegerTag{}, p.unsigned_zero());
  for (Index c = 0; c < tile_width; c += lanes) {
    const Index at = first + c, left = columns - c;
    const auto given = [&](const float* numbers, float otherwise) HWY_ATTR {
      return numbers && left > 0 ? load(numbers + at, left) : splat(otherwise);
    };
    const Integers offset = p.offset && left > 0 ? hn::LoadN(IntegerTag{}, p.offset + at, left)
                                                 : hn::Zero(IntegerTag{});
    hn::Store(offset - zero * hn::Load(IntegerTag{}, totals + c), IntegerTag{}, start + c);
    hn::Store(splat(p.x_step) * given(p.scale, 1), tag, scale + c);
    hn::Store(given(p.bias, 0), tag, bias + c);
    hn::Store(hn::Min(given(p.ceiling, infinity), splat(p.levels.high)), tag, high + c);
  }
  if (p.table.data) table.set(p.table.data, p.addend.data && p.table.is_signed ? 128 : 0, false);
  if (p.gives == sums)
    write = write_sums;
  else if (p.gives == floats)
    write = columns == tile_width ? write_floats<true> : write_floats<false>;
  else if (p.table.data)
    write = p.addend.data ? code_writer<true, true>(columns) : code_writer<false, true>(columns);
  else
    write = p.addend.data ? code_writer<true, false>(columns) : code_writer<false, false>(columns);
}

void Panel::fetch(const Index* rows, Index count) const {
  const ByteProduct& p = product;
  const Index size = p.gives == ByteProduct::Gives::codes ? 1 : 4;
  const auto each_line = [&](const void* array, Index stride) {
    for (Index i = 0; array && i < columns * size; i += 64) {
      const Byte* from = static_cast<const Byte*>(array) + first * size + i;
      for (Index r = 0; r < count; ++r) __builtin_prefetch(from + rows[r] * stride * size);
    }
  };
  each_line(p.addend.data, p.addend_stride);
  each_line(p.epilogue.addend, p.epilogue.addend_stride);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
