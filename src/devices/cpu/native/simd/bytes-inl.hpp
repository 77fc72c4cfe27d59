// How weights of bytes are packed, and what their kernels share. Included once for each target.
//
// They become s8. A panel is a run of rows of 32-bit words, with four weights of a column in each.
// Each line of a window starts a new row. Without VNNI, neighbours that sum beyond 128 could
// saturate. If those are rare, a part of them goes into a further row, a *rest*. If they are not,
// all are multiplied in 16 bits. A word of a depthwise filter holds taps that lie below each other:
// four of 8 bits, or two of 16.
#if defined(ONEDNNL_SIMD_BYTES) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_BYTES
#undef ONEDNNL_SIMD_BYTES
#else
#define ONEDNNL_SIMD_BYTES
#endif

#include <algorithm>
#include <cstdint>

#include "devices/cpu/native/simd/integer-inl.hpp"
#include "devices/cpu/native/simd/integer.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
using Byte = std::uint8_t;
using Sum = std::int32_t;
using ByteTag = hn::Repartition<Byte, Tag>;
using Codes = hn::Vec<ByteTag>;
inline constexpr ByteTag byte_tag;
/// As many bytes as there are floats in a vector.
inline constexpr hn::Rebind<Byte, Tag> lane_bytes;
inline constexpr Index vector_bytes = Index{4} * lanes;

/// A tile of sums leaves room for its operands in 16 registers, or in 32.
inline constexpr int tile_height = height_of(Form::fours), tile_vectors = lanes > 8 ? 4 : 2;
/// The columns of a panel.
inline constexpr Index tile_width = Index{tile_vectors} * lanes;

constexpr Index units_in(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index whole(Index count, Index unit) { return units_in(count, unit) * unit; }

/// Groups that are multiplied as one, with zeros for the channels that a column lacks. The columns
/// of a depthwise filter are all one bundle.
struct Bundle {
  Index groups, channels, columns, panels;

  explicit Bundle(const BytePacking& p)
      : groups(p.is_depthwise() ? p.groups
                                : std::clamp<Index>(lanes / (p.columns / p.groups), 1, p.groups)) {
    while (p.groups % groups != 0) --groups;
    channels = p.is_depthwise() ? 1 : p.channels * groups;
    columns = p.columns / p.groups * groups;
    panels = units_in(columns, tile_width);
  }
  /// The first column of a panel, and how many it has. Each bundle starts a new one.
  Index first_of(Index panel) const {
    return panel / panels * columns + panel % panels * tile_width;
  }
  Index width_of(Index panel) const {
    return HWY_MIN(tile_width, columns - panel % panels * tile_width);
  }
};

/// Where the parts of packed weights start, in words. The panels come first.
struct Parts {
  Bundle bundle;
  Index line_steps, steps;  ///< The rows of words for a line of a window, and in a panel.
  Index panels;
  /// The further rows that there is room for. With more, 16 bits would be faster.
  Index most_rests;
  Index totals;  ///< The sum of each column, less its zero points.
  Index zeros;
  Index has_zeros, form;  ///< One word each.
  Index first_rests;      ///< The number of each panel's first further row, and their count.
  Index places;           ///< For each of those, its line and its step in that.
  Index rests, end;

  explicit Parts(const BytePacking& p)
      : bundle(p),
        line_steps(units_in(p.taps * bundle.channels, p.is_depthwise() ? 1 : 4)),
        steps(line_steps * units_in(p.lines, p.is_depthwise() ? 2 : 1)),
        panels(p.groups / bundle.groups * bundle.panels),
        most_rests(multiplies_fours && !has_vnni() && !p.is_depthwise() ? steps * panels / 3 : 0),
        totals(steps * panels * tile_width),
        zeros(totals + panels * tile_width),
        has_zeros(zeros + panels * tile_width),
        form(has_zeros + 1),
        first_rests(form + 1),
        places(first_rests + panels + 1),
        rests(whole(places + 2 * most_rests, tile_width)),
        end(rests + most_rests * tile_width) {}

  Form form_of(const Sum* packed) const { return static_cast<Form>(packed[form]); }
};

HWY_INLINE Pairs pairs_at(const Sum* words) {
  return hn::BitCast(HalfTag{}, hn::Load(IntegerTag{}, words));
}

/// The two s8 of each half of a word.
HWY_INLINE Pairs low_bytes(Pairs four) { return hn::ShiftRight<8>(hn::ShiftLeft<8>(four)); }
HWY_INLINE Pairs high_bytes(Pairs four) { return hn::ShiftRight<8>(four); }

template <class D>
HWY_INLINE hn::Vec<D> load_bytes(D d, const Byte* from, Index left) {
  return left >= Index{hn::MaxLanes(D{})} ? hn::LoadU(d, from) : hn::LoadN(d, from, left);
}

template <class D>
HWY_INLINE void store_bytes(hn::Vec<D> bytes, D d, Byte* to, Index left) {
  if (left >= Index{hn::MaxLanes(D{})})
    hn::StoreU(bytes, d, to);
  else
    hn::StoreN(bytes, d, to, left);
}

/// `round(min(y, high))`, and some number under -255 for NaN and for all that lies so low.
HWY_INLINE Integers nearest_under(Vec y, Vec high) {
#if HWY_TARGET == HWY_AVX3
  return Integers{_mm512_cvtps_epi32(hn::Min(high, y).raw)};
#elif HWY_TARGET == HWY_AVX2
  return Integers{_mm256_cvtps_epi32(hn::Min(high, y).raw)};
#else
  const Vec low = splat(-256);
  return nearest_within_range(hn::IfThenElse(y > low, hn::Max(hn::Min(y, high), low), low));
#endif
}

/// Instructions that pack or interleave work within each 16 bytes. This makes up for that: it
/// takes the words as a matrix with four in a row, and transposes it.
HWY_INLINE Codes transposed_words(Codes x) {
  if constexpr (lanes == 4) return x;
  alignas(64) static constexpr Sum orders[2][16] = {
      {0, 4, 1, 5, 2, 6, 3, 7}, {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}};
  return hn::BitCast(byte_tag,
                     hn::TableLookupLanes(hn::BitCast(IntegerTag{}, x),
                                          hn::SetTableIndices(IntegerTag{}, orders[lanes / 16])));
}

/// Four vectors as one of u8, saturated after the zero point is added.
HWY_INLINE Codes as_codes(const Integers (&levels)[4], Pairs zero_point) {
  const Codes mixed = hn::ReorderDemote2To(
      byte_tag, hn::SaturatedAdd(hn::ReorderDemote2To(HalfTag{}, levels[0], levels[1]), zero_point),
      hn::SaturatedAdd(hn::ReorderDemote2To(HalfTag{}, levels[2], levels[3]), zero_point));
  return transposed_words(mixed);
}

/// The codes of the next floats of a layer's input, of which so many are `left`.
HWY_INLINE Codes codes_of_floats(const float* x, const float* factors, Index left, Byte zero) {
  Integers levels[4];
#pragma GCC unroll 4
  for (Index v = 0; v < 4; ++v, x += lanes, factors += lanes, left -= lanes)
    levels[v] = left > 0 ? nearest_under(load(x, left) * load(factors, left), splat(255))
                         : hn::Zero(IntegerTag{});
  return as_codes(levels, hn::Set(HalfTag{}, zero));
}

/// A function from u8 to bytes.
class ByteTable {
 public:
  /// The entries are flipped by `flip`. Those of u8 follow from ones of s8 if `swaps_halves`.
  void set(const Byte* entries, Byte flip, bool swaps_halves);

  HWY_INLINE Codes operator()(Codes x) const {
#if HWY_TARGET == HWY_AVX3
    if (permutes_) {
      Codes halves[2] = {hn::Load(byte_tag, rows_), hn::Load(byte_tag, rows_ + 128)};
#pragma GCC unroll 2
      for (Index i = 0; i < 2; ++i)
        asm("vpermt2b %2, %1, %0"
            : "+v"(halves[i].raw)
            : "v"(x.raw), "v"(hn::Load(byte_tag, rows_ + 128 * i + 64).raw));
      return hn::IfThenElse(is_upper(x), halves[1], halves[0]);
    }
#endif
    if constexpr (multiplies_fours) {
      // Each row of 16 holds how it differs from the one before, and is left out for lower codes.
      Codes place = hn::And(x, hn::Set(byte_tag, 127)), low = hn::Zero(byte_tag), high = low;
#pragma GCC unroll 8
      for (Index row = 0; row < 128; row += 16, place = place - hn::Set(byte_tag, 16)) {
        low = hn::Xor(low, hn::TableLookupBytesOr0(hn::LoadDup128(byte_tag, rows_ + row), place));
        high = hn::Xor(high,
                       hn::TableLookupBytesOr0(hn::LoadDup128(byte_tag, rows_ + 128 + row), place));
      }
      return hn::IfThenElse(is_upper(x), high, low);
    }
    alignas(64) Byte each[vector_bytes];
    hn::Store(x, byte_tag, each);
    for (Byte& code : each) code = rows_[code];
    return hn::Load(byte_tag, each);
  }

 private:
  static HWY_INLINE hn::Mask<ByteTag> is_upper(Codes x) {
    return hn::RebindMask(byte_tag, hn::IsNegative(hn::BitCast(hn::RebindToSigned<ByteTag>{}, x)));
  }

  alignas(64) Byte rows_[256];
  bool permutes_ = false;  ///< The CPU has VBMI, and the rows are the plain entries.
};

/// What becomes of the sums of one panel.
struct Panel {
  alignas(64) Sum start[tile_width];
  alignas(64) float scale[tile_width], bias[tile_width], high[tile_width];
  ByteTable table;
  const ByteProduct& product;
  Index first, columns;
  /// Writes the results of sums [count, `tile_width`] to these rows. It may read three rows more.
  void (*write)(const Panel& panel, const Sum* sums, const Index* rows, Index count);

  Panel(const ByteProduct& p, const Parts& parts, Index index);
  /// Asks for the addends of these rows.
  void fetch(const Index* rows, Index count) const;
};

/// The taps of a window that meet the input, on one axis.
struct TapRange {
  Index first = 0, end;

  TapRange(const Windows::Axis& axis, Index length, Index place) : end(axis.size) {
    const Index start = place * axis.stride - axis.before;
    if (start + (axis.size - 1) * axis.dilation >= length)
      end = start >= length ? 0 : units_in(length - start, axis.dilation);
    if (start < 0) first = HWY_MIN(units_in(-start, axis.dilation), end);
  }
  bool operator==(const TapRange&) const = default;
};

/// How a copy of the input holds some windows along one axis: as the input has them if it
/// `is_dense`, and else one after the other.
struct Spread {
  Windows::Axis axis;
  bool is_dense;

  /// Whichever is shorter for so many windows.
  static Spread shortest(const Windows::Axis& axis, Index count) {
    return {axis, Spread{axis, true}.span(count) <= axis.size * count};
  }
  Index stride() const { return is_dense ? axis.stride : axis.size; }
  Index dilation() const { return is_dense ? axis.dilation : 1; }
  Index span(Index count) const {
    return (count - 1) * stride() + (axis.size - 1) * dilation() + 1;
  }

  /// Calls `visit(place, length)` on the runs of the input that so many windows from `first` on
  /// take up, in the order of the copy. They may lie in the padding.
  template <class Visit>
  HWY_INLINE void each_run(Index first, Index count, const Visit& visit) const {
    Index start = first * axis.stride - axis.before;
    const Index windows = is_dense ? 1 : count, taps = is_dense ? 1 : axis.size;
    const Index length = is_dense ? span(count) : 1;
    for (Index i = 0; i < windows; ++i, start += axis.stride)
      for (Index tap = 0; tap < taps; ++tap) visit(start + tap * axis.dilation, length);
  }
};

// byte_depthwise.cpp
Index depthwise_byte_scratch(const ByteProduct& p);
void convolve_bytes_depthwise(const ByteProduct& p, std::byte* scratch);
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
