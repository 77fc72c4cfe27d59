// Packing codes into panels, and reading them back as numbers.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cstdint>
#include <cstring>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
#include "devices/cpu/native/simd/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/code_packing.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/coded-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// A stretch of each column of a panel, word by word.
struct Transposed {
  static constexpr Index first_at = stretch_depth / 4, second_at = first_at + most_groups,
                         outer_at = second_at + most_groups;
  static_assert(sizeof(CodeStretch) == (outer_at + 1) * 4);
  alignas(64) Word rows[outer_at + 1][panel];
};

/// Writes the low bytes of each word of a row, after `skipped` bits, and returns their end.
char* put_numbers(const Word* row, Index bytes, char* out, int skipped = 0) {
  for (Index half = 0; half < panel; half += lanes, out += bytes * lanes) {
    const Words words = hn::ShiftRightSame(hn::Load(word_tag, row + half), skipped);
    const auto put = [&]<class T>(T* to) HWY_ATTR {
      hn::StoreU(hn::TruncateTo(hn::Rebind<T, Tag>{}, words), hn::Rebind<T, Tag>{}, to);
    };
    if (bytes == 1) put(reinterpret_cast<std::uint8_t*>(out));
    if (bytes == 2) put(reinterpret_cast<std::uint16_t*>(out));
    if (bytes == 4) hn::StoreU(words, word_tag, reinterpret_cast<Word*>(out));
  }
  return out;
}

void pack_block(const Word* quads, Index bits, Word* out) {
  if (bits == 8) return void(std::memcpy(out, quads, 8 * panel * 4));
  for (Index half = 0; half < panel; half += lanes) {
    const auto quad = [&](Index q, Word mask) HWY_ATTR {
      return hn::And(hn::Load(word_tag, quads + q * panel + half), hn::Set(word_tag, mask));
    };
    for (Index row = 0; row < 4; ++row)
      hn::Store(hn::Or(quad(2 * row, 0x0f0f0f0f), hn::ShiftLeft<4>(quad(2 * row + 1, 0x0f0f0f0f))),
                word_tag, out + row * panel + half);
    const Index extra = bits - 4;
    for (Index row = 0, q = 0; row < extra; ++row) {
      Words high = hn::Zero(word_tag);
      for (int shift = 0; shift < 8; shift += static_cast<int>(extra))
        high = hn::Or(high, hn::ShiftLeftSame(hn::ShiftRight<4>(quad(q++, 0x30303030)), shift));
      hn::Store(high, word_tag, out + (4 + row) * panel + half);
    }
  }
}

void pack_panel(const Packing& p, const WeightSource& source, Index first, Word* out) {
  const HeaderSizes sizes = sizes_of(p.header);
  CodeStretch stretches[panel] = {};
  Transposed all;
  for (Index k = 0; k < p.depth; k += stretch_depth) {
    const Index depth = HWY_MIN(stretch_depth, p.depth - k);
    for (Index c = 0; c < HWY_MIN(panel, p.columns - first); ++c)
      read_codes(p, source, first + c, k, stretches[c]);
    transpose(stretches, Transposed::outer_at + 1, all.rows, panel, panel,
              Transposed::outer_at + 1);
    char* header = reinterpret_cast<char*>(out);
    for (int i = 0; i < sizes.outers; ++i)
      header = put_numbers(all.rows[Transposed::outer_at], 2, header, 16 * i);
    for (Index g = 0; g < groups_in(p, depth); ++g) {
      header = put_numbers(all.rows[Transposed::first_at + g], sizes.first, header);
      header = put_numbers(all.rows[Transposed::second_at + g], sizes.second, header);
    }
    out += header_words(p, depth);
    for (Index block = 0; block < blocks_in(depth); ++block, out += p.bits * panel)
      pack_block(all.rows[8 * block], p.bits, out);
  }
}

/// A vector of a header's numbers. `at` moves on to the next.
template <class T>
HWY_INLINE Vec next_numbers(const char*& at) {
  const auto numbers = hn::LoadU(hn::Rebind<T, Tag>{}, reinterpret_cast<const T*>(at));
  at += sizeof(T) * panel;
  if constexpr (sizeof(T) == 4)
    return numbers;
  else if constexpr (sizeof(T) == 2)
    return hn::PromoteTo(tag, numbers);
  else
    return hn::ConvertTo(tag, hn::PromoteTo(IntegerTag{}, numbers));
}

/// The numbers of each group are of type `T`, and are multiplied by these.
template <class T, bool HasSecond>
HWY_INLINE void read_groups(const char* at, Index half, Index groups, Vec first, Vec second,
                            Grids& grids) {
  at += half * sizeof(T);
  for (Index g = 0; g < groups; ++g) {
    hn::Store(next_numbers<T>(at) * first, tag, grids.rows[g][0] + half);
    if constexpr (HasSecond) hn::Store(next_numbers<T>(at) * second, tag, grids.rows[g][1] + half);
  }
}

template <int Bits>
const Word* decode_blocks(const Packing& p, const Grids& grids, const Word* block, Index depth,
                          float* out) {
  const bool centred = is_centred(p.header), shifted = p.header == Header::shifted;
  const int log_group = __builtin_ctzll(p.group);
  for (Index k = 0; k < depth; k += 32, block += Bits * panel) {
    for (Index half = 0; half < panel; half += lanes) {
#pragma GCC unroll 2
      for (int start = 0; start < 32; start += 16) {
        const auto& grid = grids.rows[(k + start) >> log_group];
        const Vec scale = hn::Load(tag, grid[0] + half),
                  second = centred ? splat(1 << (Bits - 1)) : hn::Load(tag, grid[1] + half);
        const Vec zero = centred || shifted ? second : splat(0),
                  shift = centred || shifted ? splat(-0.0F) : second;
#pragma GCC unroll 16
        for (int i = start; i < start + 16; ++i)
          hn::Store(hn::MulAdd(code_at<Bits>(block + half, i) - zero, scale, shift), tag,
                    out + (k + i) * panel + half);
      }
    }
  }
  return block;
}
}  // namespace

const Word* Grids::read(const Packing& p, const Word* header, Index depth, bool keeps_zeros) {
  using F16 = hwy::float16_t;
  const Index groups = groups_in(p, depth);
  const auto* at = reinterpret_cast<const char*>(header);
  const Vec one = splat(1);
  for (Index half = 0; half < panel; half += lanes) {
    const char* outers = at + half * 2;
    switch (p.header) {
      case Header::affine:
        read_groups<hwy::bfloat16_t, true>(at, half, groups, one, one, *this);
        break;
      case Header::centred:
        read_groups<float, false>(at, half, groups, one, one, *this);
        break;
      case Header::shifted:
        read_groups<float, true>(at, half, groups, one, one, *this);
        for (Index g = 0; g < groups && !keeps_zeros; ++g)
          hn::Store(hn::Neg(hn::Load(tag, rows[g][0] + half) * hn::Load(tag, rows[g][1] + half)),
                    tag, rows[g][1] + half);
        break;
      case Header::half:
        read_groups<F16, false>(at, half, groups, one, one, *this);
        break;
      case Header::half_affine:
        read_groups<F16, true>(at, half, groups, one, one, *this);
        break;
      case Header::nested:
        read_groups<std::int8_t, false>(at + 2 * panel, half, groups, next_numbers<F16>(outers),
                                        one, *this);
        break;
      case Header::nested_affine: {
        const Vec first = next_numbers<F16>(outers);
        read_groups<std::uint8_t, true>(at + 4 * panel, half, groups, first,
                                        hn::Neg(next_numbers<F16>(outers)), *this);
      }
    }
  }
  return header + header_words(p, depth);
}

const Word* decode_stretch(const Packing& p, const Word* words, Index depth, float* out) {
  Grids grids;
  const Word* block = grids.read(p, words, depth, true);
  return (p.bits == 4   ? decode_blocks<4>
          : p.bits == 5 ? decode_blocks<5>
          : p.bits == 6 ? decode_blocks<6>
                        : decode_blocks<8>)(p, grids, block, depth, out);
}

Index coded_bytes(const Packing& p) { return panels_in(p.columns) * panel_words(p) * 4; }

void pack_codes(const Packing& p, const WeightSource& source, void* packed) {
  core::parallel_for(panels_in(p.columns), p.depth * panel, [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i)
      pack_panel(p, source, i * panel, static_cast<Word*>(packed) + i * panel_words(p));
  });
}

void look_up_codes(const Packing& p, const void* packed, Index column, float* out) {
  alignas(64) float decoded[stretch_depth * panel];
  const Word* words = static_cast<const Word*>(packed) + column / panel * panel_words(p);
  for (Index k = 0; k < p.depth; k += stretch_depth) {
    const Index depth = HWY_MIN(stretch_depth, p.depth - k);
    words = decode_stretch(p, words, depth, decoded);
    for (Index i = 0; i < depth; ++i) out[k + i] = decoded[i * panel + column % panel];
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(coded_bytes);
HWY_EXPORT(pack_codes);
HWY_EXPORT(look_up_codes);

PackedKernels code_packers() {
  target_name();  // Until a first call has chosen the target, each pointer would ask the CPU anew.

  return {HWY_DYNAMIC_POINTER(coded_bytes), HWY_DYNAMIC_POINTER(pack_codes), nullptr, nullptr,
          HWY_DYNAMIC_POINTER(look_up_codes)};
}
}  // namespace onednnl::native::simd
#endif
