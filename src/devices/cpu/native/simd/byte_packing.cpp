// Packs weights of bytes as bytes-inl.hpp describes.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/byte_packing.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// Some columns of weights, less their zero points.
class Columns {
 public:
  Columns(const BytePacking& p, const ByteSource& source, Index first)
      : codes_(source.codes.data + first * source.column_stride),
        down_(source.depth_stride),
        across_(source.column_stride),
        count_(HWY_MIN(tile_width, p.columns - first)),
        flip_(source.codes.is_signed ? 128 : 0) {
    for (Index c = 0; c < count_; ++c)
      zeros_[c] = (source.zero_points ? source.zero_points[first + c] : 0) ^ flip_;
  }

  /// Calls `visit(column, levels)` on the vectors at one depth. Absent columns hold zeros.
  template <class Visit>
  HWY_INLINE void each_vector(Index k, const Visit& visit) const {
    const Byte* from = codes_ + k * down_;
    Byte gathered[tile_width];
    if (across_ != 1 || count_ < tile_width) {
      for (Index c = 0; c < tile_width; ++c) gathered[c] = c < count_ ? from[c * across_] : flip_;
      from = gathered;
    }
    for (Index c = 0; c < tile_width; c += lanes) {
      const Integers codes =
          hn::PromoteTo(IntegerTag{}, hn::LoadU(hn::Rebind<Byte, Tag>{}, from + c));
      visit(c, hn::Xor(codes, hn::Set(IntegerTag{}, flip_)) - hn::Load(IntegerTag{}, zeros_ + c));
    }
  }

 private:
  alignas(64) Sum zeros_[tile_width] = {};
  const Byte* codes_;
  Index down_, across_, count_;
  Byte flip_;
};

/// A column is moved off its own zero point only as far as s8 needs: its weights stay small, and
/// if no column is moved, the sums of the rows are not needed.
void pack_columns_of_bytes(const BytePacking& p, const ByteSource& source, Index first,
                           Sum* packed) {
  constexpr IntegerTag d;
  const Parts parts{p};
  const Columns columns{p, source, first};
  Sum *words = packed + first * parts.steps, *totals = packed + parts.totals + first,
      *zeros = packed + parts.zeros + first;
  std::fill_n(words, parts.steps * tile_width, 0);
  std::fill_n(totals, tile_width, 0);
  std::fill_n(zeros, tile_width, 0);
  for (Index k = 0; k < p.depth && !p.is_depthwise; ++k)
    columns.each_vector(k, [&](Index c, Integers levels) HWY_ATTR {
      const Integers enough = hn::Max(hn::Load(d, zeros + c), hn::Set(d, -128) - levels);
      hn::Store(hn::Min(enough, hn::Set(d, 127) - levels), d, zeros + c);
    });
  // For a depthwise filter, a word is one weight of 16 bits.
  const Integers mask = hn::Set(d, p.is_depthwise ? 0xffff : 0xff);
  for (Index k = 0; k < p.depth; ++k) {
    Sum* row = words + (p.is_depthwise ? k : k / 4) * tile_width;
    const int shift = p.is_depthwise ? 0 : static_cast<int>(k % 4 * 8);
    columns.each_vector(k, [&](Index c, Integers levels) HWY_ATTR {
      hn::Store(hn::Load(d, totals + c) + levels, d, totals + c);
      const Integers bits =
          hn::ShiftLeftSame(hn::And(levels + hn::Load(d, zeros + c), mask), shift);
      hn::Store(hn::Or(hn::Load(d, row + c), bits), d, row + c);
    });
  }
}

bool could_saturate(const Sum* row) {
  for (Index c = 0; c < tile_width; c += lanes) {
    const Pairs four = pairs_at(row + c);
    if (!hn::AllFalse(HalfTag{},
                      hn::Abs(low_bytes(four) + high_bytes(four)) > hn::Set(HalfTag{}, 128)))
      return true;
  }
  return false;
}

/// Halves the rows that could saturate, unless there are too many.
bool set_rests_apart(const Parts& parts, Sum* packed) {
  Index count = 0;
  for (Index row = 0; row < parts.steps * parts.panels; ++row)
    if (could_saturate(packed + row * tile_width) && ++count > parts.most_rests) return false;

  Sum next = 0;
  for (Index panel = 0; panel < parts.panels; ++panel) {
    for (Sum step = 0; step < parts.steps; ++step) {
      Sum* row = packed + (panel * parts.steps + step) * tile_width;
      if (!could_saturate(row)) continue;
      auto* weights = reinterpret_cast<std::int8_t*>(row);
      auto* rests = reinterpret_cast<std::int8_t*>(packed + parts.rests + next * tile_width);
      for (Index i = 0; i < 4 * tile_width; ++i) {
        rests[i] = static_cast<std::int8_t>(weights[i] / 2);
        weights[i] = static_cast<std::int8_t>(weights[i] - rests[i]);
      }
      packed[parts.places + next++] = step;
    }
    packed[parts.first_rests + panel + 1] = next;
  }
  return true;
}
}  // namespace

Index packed_integer_bytes(const BytePacking& p) { return Parts{p}.end * 4; }

void pack_integers(const BytePacking& p, const ByteSource& source, void* packed) {
  const Parts parts{p};
  auto* words = static_cast<Sum*>(packed);
  core::parallel_for(parts.panels, p.depth * tile_width, [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) pack_columns_of_bytes(p, source, i * tile_width, words);
  });
  words[parts.has_zeros] =
      std::any_of(words + parts.zeros, words + parts.has_zeros, [](Sum zero) { return zero != 0; });
  std::fill_n(words + parts.first_rests, parts.panels + 1, 0);
  const Form form = p.is_depthwise || !multiplies_fours ? Form::pairs
                    : has_vnni()                        ? Form::fours
                    : set_rests_apart(parts, words)     ? Form::small_fours
                                                        : Form::pairs;
  words[parts.form] = static_cast<Sum>(form);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(packed_integer_bytes);
HWY_EXPORT(pack_integers);

Index packed_integer_bytes(const BytePacking& packing) {
  return HWY_DYNAMIC_DISPATCH(packed_integer_bytes)(packing);
}

void pack_integers(const BytePacking& packing, const ByteSource& source, void* packed) {
  HWY_DYNAMIC_DISPATCH(pack_integers)(packing, source, packed);
}
}  // namespace onednnl::native::simd
#endif
