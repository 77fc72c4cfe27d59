// How codes are packed. Included once for each target.
//
// A panel is a run of stretches. Each starts with its header, which has a row of the panel's
// columns for each of its numbers. Blocks of 32 codes follow, each as many rows of 32-bit words as
// a code has bits. Four neighbouring codes are a quad, and lie in the four bytes of a word. Below 8
// bits, two quads share the halves of those bytes, and the higher bits come in the last rows.
#if defined(ONEDNNL_SIMD_CODED) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_CODED
#undef ONEDNNL_SIMD_CODED
#else
#define ONEDNNL_SIMD_CODED
#endif

#include <cstdint>

#include "devices/cpu/native/simd/integer-inl.hpp"
#include "devices/cpu/native/simd/product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
constexpr Index blocks_in(Index depth) { return (depth + 31) / 32; }

inline Index groups_in(const Packing& p, Index depth) {
  return (blocks_in(depth) * 32 + p.group - 1) >> __builtin_ctzll(p.group);
}

/// The words of the header of a stretch of this depth.
inline Index header_words(const Packing& p, Index depth) {
  const HeaderSizes sizes = sizes_of(p.header);
  return (2 * sizes.outers + groups_in(p, depth) * (sizes.first + sizes.second)) * panel / 4;
}

inline Index stretch_words(const Packing& p, Index depth) {
  return header_words(p, depth) + blocks_in(depth) * p.bits * panel;
}

inline Index panel_words(const Packing& p) {
  const Index rest = p.depth % stretch_depth;
  return p.depth / stretch_depth * stretch_words(p, stretch_depth) +
         (rest > 0 ? stretch_words(p, rest) : 0);
}

/// From bit `skipped` on, what `mask` keeps of each code of a quad. `block` is that of the column.
template <int Bits>
HWY_INLINE Words quad_at(const Word* block, int quad, int skipped, Word mask) {
  const auto moved = [&](Index row, int right) HWY_ATTR {
    const Words words = hn::Load(word_tag, block + row * panel);
    return right >= 0 ? hn::ShiftRightSame(words, right) : hn::ShiftLeftSame(words, -right);
  };
  const auto kept = [&](Words words, Word bits) HWY_ATTR {
    return (bits & mask) == ~Word{0} ? words : hn::And(words, hn::Set(word_tag, bits & mask));
  };
  if constexpr (Bits == 8) return kept(moved(quad, skipped), ~Word{0});
  const Words low = kept(moved(quad / 2, quad % 2 * 4 + skipped), 0x0f0f0f0f);
  if constexpr (Bits == 4) return low;
  const Words high =
      Bits == 5 ? moved(4, quad - 4 + skipped) : moved(4 + quad / 4, quad % 4 * 2 - 4 + skipped);
  return hn::OrAnd(low, high, hn::Set(word_tag, (Bits == 5 ? 0x10101010 : 0x30303030) & mask));
}

template <int Bits>
HWY_INLINE Vec code_at(const Word* block, int index) {
  return hn::ConvertTo(
      tag, hn::BitCast(IntegerTag{}, quad_at<Bits>(block, index / 4, index % 4 * 8, 0xff)));
}

/// For each group of a stretch, a row of scales and a row of offsets: a code stands for `code *
/// scale + offset`. Centred codes have no offsets.
struct Grids {
  alignas(64) float rows[most_groups][2][panel];

  /// Returns the stretch's first block. With `keeps_zeros`, a shifted header gives those as they
  /// are.
  const Word* read(const Packing& p, const Word* header, Index depth, bool keeps_zeros = false);
};

/// Writes the blocks of a stretch as rows of f32, and returns their end.
const Word* decode_stretch(const Packing& p, const Word* words, Index depth, float* out);
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
