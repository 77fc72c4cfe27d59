// How weights of bytes are packed. Included once for each target.
//
// They become s8. A panel is a run of rows of 32-bit words, with four weights of a column in each.
// Without VNNI, two neighbours that sum beyond 128 could saturate. If such pairs are rare, each is
// halved, and its rest goes into a further row. If they are not, all are multiplied in 16 bits.
#if defined(ONEDNNL_SIMD_BYTES) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_BYTES
#undef ONEDNNL_SIMD_BYTES
#else
#define ONEDNNL_SIMD_BYTES
#endif

#include <cstdint>

#include "devices/cpu/native/simd/integer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
using Byte = std::uint8_t;
using Sum = std::int32_t;

/// A tile of sums leaves room for its operands in 16 registers, or in 32.
inline constexpr int tile_height = 6, tile_vectors = lanes > 8 ? 4 : 2;
/// The columns of a panel.
inline constexpr Index tile_width = Index{tile_vectors} * lanes;

constexpr Index whole(Index count, Index unit) { return (count + unit - 1) / unit * unit; }

/// Where the parts of packed weights start, in words. The panels come first.
struct Parts {
  Index steps;  ///< The rows of words in a panel.
  Index panels;
  /// The further rows that there is room for. With more, 16 bits would be faster.
  Index most_rests;
  Index totals;  ///< The sum of each column, less its zero points.
  Index zeros;
  Index has_zeros, form;  ///< One word each.
  Index first_rests;      ///< The number of each panel's first further row, and their count.
  Index places, rests, end;

  explicit Parts(const BytePacking& p)
      : steps(p.is_depthwise ? p.depth : (p.depth + 3) / 4),
        panels(whole(p.columns, tile_width) / tile_width),
        most_rests(multiplies_fours && !has_vnni() ? steps * panels / 3 : 0),
        totals(steps * panels * tile_width),
        zeros(totals + panels * tile_width),
        has_zeros(zeros + panels * tile_width),
        form(has_zeros + 1),
        first_rests(form + 1),
        places(first_rests + panels + 1),
        rests(whole(places + most_rests, tile_width)),
        end(rests + most_rests * tile_width) {}

  Form form_of(const Sum* packed) const { return static_cast<Form>(packed[form]); }
};

HWY_INLINE Pairs pairs_at(const Sum* words) {
  return hn::BitCast(HalfTag{}, hn::Load(IntegerTag{}, words));
}

/// The two s8 of each half of a word.
HWY_INLINE Pairs low_bytes(Pairs four) { return hn::ShiftRight<8>(hn::ShiftLeft<8>(four)); }
HWY_INLINE Pairs high_bytes(Pairs four) { return hn::ShiftRight<8>(four); }
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
