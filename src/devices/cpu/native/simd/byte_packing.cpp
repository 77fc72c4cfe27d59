// Packs weights of bytes as bytes-inl.hpp describes.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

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
/// The columns of a panel, less their zero points.
class Columns {
 public:
  Columns(const BytePacking& p, const Bundle& bundle, const ByteSource& source, Index panel)
      : codes_(source.codes.data + bundle.first_of(panel) * source.column_stride),
        down_(source.depth_stride),
        across_(source.column_stride),
        count_(bundle.width_of(panel)),
        channels_(p.channels),
        groups_(bundle.channels / p.channels),
        flip_(source.codes.is_signed ? 128 : 0) {
    const Index first = bundle.first_of(panel);
    for (Index c = 0; c < count_; ++c)
      zeros_[c] = (source.zero_points ? source.zero_points[first + c] : 0) ^ flip_;
  }

  /// Calls `visit(column, levels)` on the vectors at one depth. Absent columns hold zeros.
  template <class Visit>
  HWY_INLINE void each_vector(Index k, const Visit& visit) const {
    const Byte* from =
        codes_ + (groups_ > 1 ? k / channels_ / groups_ * channels_ + k % channels_ : k) * down_;
    Byte gathered[tile_width];
    if (across_ != 1 || count_ < tile_width) {
      for (Index c = 0; c < tile_width; ++c) gathered[c] = c < count_ ? from[c * across_] : flip_;
      for (Index c = 0; groups_ > 1 && c < count_; ++c)
        if (c * groups_ / count_ != k / channels_ % groups_)
          gathered[c] = static_cast<Byte>(zeros_[c] ^ flip_);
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
  Index down_, across_, count_, channels_, groups_;
  Byte flip_;
};

/// A column is moved off its own zero point only as far as s8 needs: its weights stay small, and
/// if no column is moved, the sums of the rows are not needed. A word takes `each` weights.
void pack_columns_of_bytes(const BytePacking& p, const ByteSource& source, Index panel, Index each,
                           Sum* packed) {
  constexpr IntegerTag d;
  const Parts parts{p};
  const Columns columns{p, parts.bundle, source, panel};
  const Index first = panel * tile_width, length = p.taps * parts.bundle.channels;
  Sum *words = packed + first * parts.steps, *totals = packed + parts.totals + first,
      *zeros = packed + parts.zeros + first;
  std::fill_n(words, parts.steps * tile_width, 0);
  std::fill_n(totals, tile_width, 0);
  std::fill_n(zeros, tile_width, 0);
  for (Index k = 0; k < p.lines * length && each == 4; ++k)
    columns.each_vector(k, [&](Index c, Integers levels) HWY_ATTR {
      const Integers enough = hn::Max(hn::Load(d, zeros + c), hn::Set(d, -128) - levels);
      hn::Store(hn::Min(enough, hn::Set(d, 127) - levels), d, zeros + c);
    });
  const Integers mask = hn::Set(d, each == 2 ? 0xffff : 0xff);
  for (Index k = 0; k < p.lines * length; ++k) {
    const Index line = k / length, at = k % length;
    Sum* row = words + tile_width * (p.is_depthwise() ? line / each * length + at
                                                      : line * parts.line_steps + at / 4);
    const int shift = static_cast<int>((p.is_depthwise() ? line : at) % each * 32 / each);
    columns.each_vector(k, [&](Index c, Integers levels) HWY_ATTR {
      hn::Store(hn::Load(d, totals + c) + levels, d, totals + c);
      const Integers bits =
          hn::ShiftLeftSame(hn::And(levels + hn::Load(d, zeros + c), mask), shift);
      hn::Store(hn::Or(hn::Load(d, row + c), bits), d, row + c);
    });
  }
}

/// Whether the products of so many rows could leave 16 bits, if each half of a word sums its own.
bool could_saturate(const Sum* rows, Index count) {
  const Pairs zero = hn::Zero(HalfTag{});
  for (Index c = 0; c < tile_width; c += lanes) {
    Pairs above = zero, below = zero;
    for (Index row = 0; row < count; ++row) {
      const Pairs four =
          hn::BitCast(HalfTag{}, hn::LoadU(IntegerTag{}, rows + row * tile_width + c));
      above = above + hn::Max(low_bytes(four), zero) + hn::Max(high_bytes(four), zero);
      below = below - hn::Min(low_bytes(four), zero) - hn::Min(high_bytes(four), zero);
    }
    if (!hn::AllFalse(HalfTag{}, hn::Max(above, below) > hn::Set(HalfTag{}, 128))) return true;
  }
  return false;
}

/// Moves to the rests what could saturate in a form, and returns their count. A row that could by
/// itself is halved. Of two that could together, the second goes whole. Unless it `moves`, it only
/// counts.
Index set_rests_apart(const Parts& parts, Form form, bool moves, Sum* packed) {
  Index count = 0;
  for (Index panel = 0; panel < parts.panels; ++panel) {
    Sum two[2 * tile_width] = {};
    for (Index step = 0; step < parts.steps; ++step) {
      Sum* row = packed + (panel * parts.steps + step) * tile_width;
      const Index at = step % parts.line_steps;
      Sum* own = std::copy_n(row, tile_width, two + at % 2 * tile_width) - tile_width;
      const auto move = [&](int divisor) {
        auto* weights = reinterpret_cast<std::int8_t*>(own);
        std::int8_t rest[4 * tile_width];
        for (Index i = 0; i < 4 * tile_width; ++i) {
          rest[i] = static_cast<std::int8_t>(weights[i] / divisor);
          weights[i] = static_cast<std::int8_t>(weights[i] - rest[i]);
        }
        if (moves) {
          std::copy_n(own, tile_width, row);
          std::memcpy(packed + parts.rests + count * tile_width, rest, sizeof rest);
          packed[parts.places + 2 * count] = static_cast<Sum>(step / parts.line_steps);
          packed[parts.places + 2 * count + 1] = static_cast<Sum>(at);
        }
        ++count;
      };
      if (could_saturate(own, 1)) move(2);
      if (form == Form::small_eights && at % 2 == 1 && could_saturate(two, 2)) move(1);
      if (count > parts.most_rests) return count;
    }
    if (moves) packed[parts.first_rests + panel + 1] = static_cast<Sum>(count);
  }
  return count;
}

/// Picks the fastest form that is exact without VNNI, and fits the words to it.
Form fit_without_vnni(const Parts& parts, Sum* packed) {
  if (multiplies_fours) {
    // Joining two steps saves a sixth of their instructions, and a quarter of the multiplications.
    const Index eights = set_rests_apart(parts, Form::small_eights, false, packed);
    const Index fours = set_rests_apart(parts, Form::small_fours, false, packed);
    const bool joins =
        eights <= parts.most_rests && eights - fours < parts.steps * parts.panels / 8;
    const Form form = joins ? Form::small_eights : Form::small_fours;
    if (fours <= parts.most_rests) {
      set_rests_apart(parts, form, true, packed);
      return form;
    }
  }
  // The low bytes of a word's halves become its first two weights.
  auto* bytes = reinterpret_cast<Byte*>(packed);
  for (Index i = 0; i < 4 * parts.totals; i += 4) std::swap(bytes[i + 1], bytes[i + 2]);
  return Form::pairs;
}
}  // namespace

Index packed_integer_bytes(const BytePacking& p) { return Parts{p}.end * 4; }

void pack_integers(const BytePacking& p, const ByteSource& source, void* packed) {
  const Parts parts{p};
  auto* words = static_cast<Sum*>(packed);
  const auto pack = [&](Index each) {
    core::parallel_for(parts.panels, p.depth() * tile_width, [&](Index begin, Index end, int) {
      for (Index i = begin; i < end; ++i) pack_columns_of_bytes(p, source, i, each, words);
    });
    words[parts.has_zeros] = std::any_of(words + parts.zeros, words + parts.has_zeros,
                                         [](Sum zero) { return zero != 0; });
  };
  pack(4);
  std::fill_n(words + parts.first_rests, parts.panels + 1, 0);
  Form form = Form::fours;
  if (p.is_depthwise() && (!has_vnni() || words[parts.has_zeros] != 0)) {
    pack(2);
    form = Form::pairs;
  } else if (!has_vnni()) {
    form = fit_without_vnni(parts, words);
  }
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
