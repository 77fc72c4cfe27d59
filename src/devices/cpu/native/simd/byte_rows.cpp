// The kernels on bytes that multiply nothing: tables, max pools, and making bytes by a range.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cmath>
#include <cstdint>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/byte_rows.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
void ByteTable::set(const Byte* entries, Byte flip, bool swaps_halves) {
#if HWY_TARGET == HWY_AVX3
  permutes_ = __builtin_cpu_supports("avx512vbmi");
#endif
  const hn::Full128<Byte> d;
  auto before = hn::Zero(d);
  for (Index i = 0; i < 256; i += 16) {
    const auto row =
        hn::Xor(hn::LoadU(d, entries + (swaps_halves ? i ^ 128 : i)), hn::Set(d, flip));
    const bool differs = multiplies_fours && !permutes_ && i % 128 > 0;
    hn::Store(differs ? hn::Xor(row, before) : row, d, rows_ + i);
    before = row;
  }
}

void recode(const ByteRows& rows, Bytes x, const Byte* entries, Byte* out) {
  const Index pieces = units_in(rows.length, 1024), piece = HWY_MIN(rows.length, 1024);
  core::parallel_for(rows.count * pieces, piece / 4 + 4, [&](Index begin, Index end, int) HWY_ATTR {
    // Stores of bytes could alias anything that is not a local copy.
    const auto [count, length, x_stride, out_stride] = rows;
    const Byte* const from = x.data;
    Byte* const to = out;
    ByteTable table;
    table.set(entries, 0, x.is_signed);
    const Index step = piece;
    for (Index row = begin / pieces, at = begin % pieces * step; begin < end; ++begin) {
      for (const Index stop = HWY_MIN(at + step, length); at < stop; at += vector_bytes)
        store_bytes(table(load_bytes(byte_tag, from + row * x_stride + at, stop - at)), byte_tag,
                    to + row * out_stride + at, stop - at);
      if (at >= length) at = 0, ++row;
    }
  });
}

void max_pool_bytes(const Windows& windows, Bytes x, Byte* out) {
  const auto run = [&](Index begin, Index end, int) HWY_ATTR {
    const Windows w = windows;
    const Index channels = w.input.channels, pixel = w.input.stride, width = w.input.width;
    const Codes flip = hn::Set(byte_tag, x.is_signed ? 128 : 0);
    for (Index line = begin; line < end; ++line) {
      const Index y = line % w.output.height;
      const TapRange down{w.down, w.input.height, y};
      const Byte* const image = x.data + line / w.output.height * w.input.height * width * pixel;
      Byte* to = out + line * w.output.width * w.output.stride;
      for (Index place = 0; place < w.output.width; ++place, to += w.output.stride) {
        const TapRange across{w.across, width, place};
        const Index corner =
            (y * w.down.stride - w.down.before) * width + place * w.across.stride - w.across.before;
        for (Index next = 0; next < channels; next += vector_bytes) {
          // The last vector overlaps the one before, if there is one.
          const Index c = HWY_MAX(HWY_MIN(next, channels - vector_bytes), 0);
          Codes top = hn::Zero(byte_tag);
          for (Index i = down.first; i < down.end; ++i) {
            Index at =
                (corner + i * w.down.dilation * width + across.first * w.across.dilation) * pixel +
                c;
            for (Index j = across.first; j < across.end; ++j, at += w.across.dilation * pixel)
              top = hn::Max(top, hn::Xor(load_bytes(byte_tag, image + at, channels), flip));
          }
          store_bytes(hn::Xor(top, flip), byte_tag, to + c, channels);
        }
      }
    }
  };
  const Image& image = windows.output;
  core::parallel_for(image.batch * image.height,
                     image.width * (image.channels + 64) / 16 *
                         HWY_MIN(windows.down.size * windows.across.size, 1024),
                     run);
}

Range range_of(const float* x, Index count) {
  // Two of each, for a comparison takes longer than a load.
  Vec low[2] = {splat(0), splat(0)}, high[2] = {splat(0), splat(0)};
  auto unordered = hn::IsNaN(splat(0));
  for (Index i = 0; i < count; i += Index{2} * lanes) {
    const Index left = count - i;
    const Vec a = load(x + i, left), b = left > lanes ? load(x + i + lanes, left - lanes) : a;
    low[0] = hn::Min(low[0], a), high[0] = hn::Max(high[0], a);
    low[1] = hn::Min(low[1], b), high[1] = hn::Max(high[1], b);
    unordered = hn::Or(unordered, hn::IsEitherNaN(a, b));
  }
  if (!hn::AllFalse(tag, unordered)) return {NAN, NAN};
  return {hn::ReduceMin(tag, hn::Min(low[0], low[1])),
          hn::ReduceMax(tag, hn::Max(high[0], high[1]))};
}

void quantize_run(const float* x, Index count, float step, float zero_point, Byte* out) {
  const Vec low = splat(-zero_point), high = splat(255 - zero_point);
  const Integers zero = hn::Set(IntegerTag{}, static_cast<Sum>(zero_point));
  for (Index i = 0; i < count; i += lanes) {
    const Vec levels = load(x + i, count - i) / splat(step);
    const Vec within = hn::IfThenElse(levels > low, hn::Min(levels, high), low);
    const auto words =
        hn::BitCast(hn::RebindToUnsigned<Tag>{}, nearest_within_range(within) + zero);
    store_bytes(hn::TruncateTo(lane_bytes, words), lane_bytes, out + i, count - i);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(recode);
HWY_EXPORT(max_pool_bytes);
HWY_EXPORT(range_of);
HWY_EXPORT(quantize_run);

void recode(const ByteRows& rows, Bytes x, const std::uint8_t* table, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(recode)(rows, x, table, out);
}

void max_pool_bytes(const Windows& windows, Bytes x, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(max_pool_bytes)(windows, x, out);
}

Range range_of(const float* x, Index count) { return HWY_DYNAMIC_DISPATCH(range_of)(x, count); }

void quantize_run(const float* x, Index count, float step, float zero_point, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(quantize_run)(x, count, step, zero_point, out);
}
}  // namespace onednnl::native::simd
#endif
