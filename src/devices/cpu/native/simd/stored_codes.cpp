// Codes as files store them: in our own rows, in those of other libraries, and in GGUF's blocks.
#include <hwy/base.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
namespace {
using Byte = std::uint8_t;
using Sixteen = Byte __attribute__((vector_size(16)));

template <class T>
T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

void put(Sixteen codes, Byte* to) { std::memcpy(to, &codes, sizeof codes); }

/// So many bits of each of 16 bytes, from bit `shift` on.
Sixteen bits_of(const Byte* from, int shift, int count) {
  return read<Sixteen>(from) >> shift & static_cast<Byte>((1 << count) - 1);
}

/// 16 for each of the 16 bits that is set.
Sixteen fifth_bits(const Byte* from) {
  using Two = std::uint64_t __attribute__((vector_size(16)));
  constexpr std::uint64_t each_byte = 0x0101010101010101, own_bit = 0x8040201008040201;
  const Two spread = Two{from[0] * each_byte, from[1] * each_byte} & own_bit;
  return std::bit_cast<Sixteen>(std::bit_cast<Sixteen>(spread) != 0) & 16;
}

/// Codes follow one another, and the first of two is the low half of their byte.
void read_plain(const Packing& p, const WeightSource& source, Index column, Index first,
                Index count, CodeStretch& out) {
  const Byte* row = static_cast<const Byte*>(source.data) + column * source.column_stride;
  const bool has_headers = p.header == Header::affine;
  const Index blocks = has_headers ? 0 : (p.depth + source.block - 1) / source.block;
  for (Index g = 0, at = first; at < first + count; ++g, at += p.group) {
    if (has_headers) {
      out.first[g] = read<std::uint16_t>(row + at / p.group * 4);
      out.second[g] = read<std::uint16_t>(row + at / p.group * 4 + 2);
    } else {
      const Index block = column * blocks + at / source.block;
      out.first[g] = read<std::uint32_t>(source.steps + block);
      if (source.zeros) out.second[g] = read<std::uint32_t>(source.zeros + block);
    }
  }
  row += (has_headers ? (p.depth + p.group - 1) / p.group * 4 : 0) + first * p.bits / 8;
  if (p.bits == 8) return void(std::memcpy(out.codes, row, count));
  Index i = 0;
  for (; i + 32 <= count; i += 32) {
    const Sixteen even = bits_of(row + i / 2, 0, 4), odd = bits_of(row + i / 2, 4, 4);
    put(__builtin_shufflevector(even, odd, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
        out.codes + i);
    put(__builtin_shufflevector(even, odd, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                31),
        out.codes + i + 16);
  }
  for (; i < count; ++i) out.codes[i] = row[i / 2] >> (i % 2 * 4) & 15;
}

/// Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0. A block has its header, any fifth bits, and its 32 codes: as
/// s8, or the first 16 in the low halves of their bytes.
void read_blocks(const Packing& p, const Byte* row, Index first, Index count, CodeStretch& out) {
  const Index header = p.header == Header::half ? 2 : 4, size = header + 4 * p.bits;
  row += first / 32 * size;
  for (Index g = 0; g < count / 32; ++g, row += size) {
    out.first[g] = read<std::uint16_t>(row);
    out.second[g] = read<std::uint16_t>(row + 2);
    const Byte* codes = row + header;
    for (Index half = 0; half < 2; ++half) {
      const int shift = 4 * static_cast<int>(half);
      put(p.bits == 8   ? read<Sixteen>(codes + 16 * half) ^ 128
          : p.bits == 4 ? bits_of(codes, shift, 4)
                        : bits_of(codes + 4, shift, 4) | fifth_bits(codes + 2 * half),
          out.codes + 32 * g + 16 * half);
    }
  }
}

/// Q4_K and Q5_K: two f16, 16 numbers of 6 bits, any fifth bits, and the codes. Each 32 bytes of
/// those hold two groups.
void read_nested_affine(const Packing& p, const Byte* block, CodeStretch& out) {
  std::memcpy(out.outer, block, sizeof out.outer);
  const Byte *numbers = block + 4, *fifths = block + 16, *codes = fifths + (p.bits == 5 ? 32 : 0);
  for (int g = 0; g < 4; ++g) {
    out.first[g] = numbers[g] & 63;
    out.second[g] = numbers[g + 4] & 63;
    out.first[g + 4] = (numbers[g + 8] & 15) | numbers[g] >> 6 << 4;
    out.second[g + 4] = numbers[g + 8] >> 4 | numbers[g + 4] >> 6 << 4;
  }
#pragma GCC unroll 16
  for (int at = 0; at < stretch_depth; at += 16) {
    const int g = at / 32, within = at % 32;
    const Sixteen low = bits_of(codes + at / 64 * 32L + within, g % 2 * 4, 4);
    put(p.bits == 5 ? low | bits_of(fifths + within, g, 1) << 4 : low, out.codes + at);
  }
}

/// Q6_K: the low four bits of the codes, their high two, 16 s8 and an f16.
void read_nested(const Byte* block, CodeStretch& out) {
  out.outer[0] = read<std::uint16_t>(block + 208);
  std::copy_n(block + 192, most_groups, out.first);
#pragma GCC unroll 16
  for (int at = 0; at < stretch_depth; at += 16)
    put(bits_of(block + at / 128 * 64L + at % 64, at % 128 / 64 * 4, 4) |
            bits_of(block + 128 + at / 128 * 32L + at % 32, at % 128 / 32 * 2, 2) << 4,
        out.codes + at);
}

float from_f16(std::uint32_t bits) {
  // Highway's own takes an infinity for a number where the CPU has no f16.
  if ((bits & 0x7c00) == 0x7c00)
    return std::bit_cast<float>((bits << 16 & 1U << 31) | bits << 13 | 0x7f800000);
  return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(static_cast<std::uint16_t>(bits)));
}

/// `(code - zero) * scale + shift`. A shift of -0 leaves the sign of a zero as it is.
struct ScalarGrid {
  float zero, scale, shift = -0.0F;
};

ScalarGrid grid_of(const Packing& p, const CodeStretch& s, Index group) {
  const std::uint32_t first = s.first[group], second = s.second[group];
  const auto middle = static_cast<float>(1 << (p.bits - 1));
  switch (p.header) {
    case Header::affine:
      return {0, std::bit_cast<float>(first << 16), std::bit_cast<float>(second << 16)};
    case Header::centred:
      return {middle, std::bit_cast<float>(first)};
    case Header::shifted:
      return {std::bit_cast<float>(second), std::bit_cast<float>(first)};
    case Header::half:
      return {middle, from_f16(first)};
    case Header::half_affine:
      return {0, from_f16(first), from_f16(second)};
    case Header::nested:
      return {middle, from_f16(s.outer[0]) * static_cast<float>(static_cast<std::int8_t>(first))};
    case Header::nested_affine:
      break;
  }
  return {0, from_f16(s.outer[0]) * static_cast<float>(first),
          -(from_f16(s.outer[1]) * static_cast<float>(second))};
}
}  // namespace

void read_codes(const Packing& p, const WeightSource& source, Index column, Index first,
                CodeStretch& out) {
  const Index count = std::min(stretch_depth, p.depth - first);
  if (count < stretch_depth) out = {};
  const Byte* row = static_cast<const Byte*>(source.data) + column * source.column_stride;
  const Index stretch = first / stretch_depth;
  if (p.header == Header::nested)
    read_nested(row + stretch * 210, out);
  else if (p.header == Header::nested_affine)
    read_nested_affine(p, row + stretch * (16 + 32 * p.bits), out);
  else if (p.header == Header::half || p.header == Header::half_affine)
    read_blocks(p, row, first, count, out);
  else
    read_plain(p, source, column, first, count, out);
}

void decode_column(const Packing& p, const WeightSource& source, Index column, float* out) {
  CodeStretch stretch{};
  for (Index first = 0; first < p.depth; first += stretch_depth) {
    read_codes(p, source, column, first, stretch);
    const Index count = std::min(stretch_depth, p.depth - first);
    for (Index start = 0; start < count; start += p.group) {
      const auto [zero, scale, shift] = grid_of(p, stretch, start / p.group);
      for (Index i = start; i < std::min(count, start + p.group); ++i)
        out[first + i] = (static_cast<float>(stretch.codes[i]) - zero) * scale + shift;
    }
  }
}
}  // namespace onednnl::native::simd
