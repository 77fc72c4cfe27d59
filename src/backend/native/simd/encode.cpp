// From f32 to few bits.
#include "backend/native/simd/targets.hpp"
//
#include <cmath>
#include <cstdint>
#include <cstring>

#include "backend/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/native/simd/encode.cpp"
#include <hwy/foreach_target.h>
//
#include "backend/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
float to_bf16(float x) { return hwy::F32FromBF16(hwy::BF16FromF32(x)); }

/// Codes stand for `code * scale + offset`. Both are bf16 numbers.
struct Grid {
  float scale, offset;

  Vec codes(Vec x, float top) const {
    return clamp(hn::Round((x - splat(offset)) * splat(scale > 0 ? 1 / scale : 0)), 0, top);
  }
};

/// Starts from the extremes, and then in turn rounds to the grid and fits the grid to the codes by
/// least squares, which gives up the outliers where that serves the rest.
Grid fit(const float* x, Index count, float top) {
  const float low = extreme_row(x, count, false), high = extreme_row(x, count, true);
  if (!std::isfinite(high - low)) return {0, NAN};
  Grid grid{0, to_bf16(low)};
  grid.scale = to_bf16(HWY_MAX(high - grid.offset, 0.0F) / top);
  const auto n = static_cast<float>(count), total = static_cast<float>(sum_row(x, count));
  Grid best = grid;
  float least = infinity;
  for (int round = 0; round < (top < 16 ? 4 : 2); ++round) {
    Vec sum = splat(0), squares = splat(0), products = splat(0), errors = splat(0);
    for (Index i = 0; i < count; i += lanes) {
      const Vec value = load(x + i, count - i, grid.offset), code = grid.codes(value, top);
      const Vec error = hn::MulAdd(code, splat(grid.scale), splat(grid.offset) - value);
      sum = sum + code;
      squares = hn::MulAdd(code, code, squares);
      products = hn::MulAdd(code, value, products);
      errors = hn::MulAdd(error, error, errors);
    }
    const float error = hn::ReduceSum(tag, errors), codes = hn::ReduceSum(tag, sum);
    if (!(error < least)) break;
    least = error;
    best = grid;
    const float spread = n * hn::ReduceSum(tag, squares) - codes * codes;
    if (spread <= 0) break;
    grid.scale = to_bf16((n * hn::ReduceSum(tag, products) - codes * total) / spread);
    grid.offset = to_bf16((total - grid.scale * codes) / n);
  }
  return best;
}

template <class T>
HWY_INLINE void store_bytes(Vec x, T* to, Index left) {
  const hn::Rebind<T, Tag> bytes;
  const Vec within =
      clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), hwy::LimitsMin<T>(), hwy::LimitsMax<T>());
  const auto narrow = hn::DemoteTo(bytes, hn::ConvertTo(hn::RebindToSigned<Tag>{}, within));
  if (left >= lanes)
    hn::StoreU(narrow, bytes, to);
  else
    hn::StoreN(narrow, bytes, to, left);
}

template <class T>
bool narrow(const Stream* operands, void* out, int count, float /*alpha*/, float /*beta*/) {
  const auto* x = static_cast<const float*>(operands[0].data);
  for (Index i = 0; i < count; i += lanes)
    store_bytes(load(x + i * operands[0].step, count - i), static_cast<T*>(out) + i, count - i);
  return true;
}
}  // namespace

Loop byte_loop(bool is_signed) { return is_signed ? narrow<std::int8_t> : narrow<std::uint8_t>; }

void encode_group(const float* x, Index count, int bits, std::uint8_t* header,
                  std::uint8_t* codes) {
  const auto top = static_cast<float>((1 << bits) - 1);
  const Grid grid = fit(x, count, top);
  const hwy::bfloat16_t pair[] = {hwy::BF16FromF32(grid.scale), hwy::BF16FromF32(grid.offset)};
  std::memcpy(header, pair, sizeof pair);
  std::uint8_t wide[256] = {};
  for (Index i = 0; i < count; i += lanes)
    store_bytes(grid.codes(load(x + i, count - i), top), (bits == 8 ? codes : wide) + i, count - i);
  for (Index i = 0; bits == 4 && i < count; i += 2)
    codes[i / 2] = static_cast<std::uint8_t>(wide[i] | wide[i + 1] << 4);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(byte_loop);
HWY_EXPORT(encode_group);

Loop byte_loop(bool is_signed) { return HWY_DYNAMIC_DISPATCH(byte_loop)(is_signed); }

void encode_group(const float* x, Index count, int bits, std::uint8_t* header,
                  std::uint8_t* codes) {
  HWY_DYNAMIC_DISPATCH(encode_group)(x, count, bits, header, codes);
}
}  // namespace onednnl::native::simd
#endif
