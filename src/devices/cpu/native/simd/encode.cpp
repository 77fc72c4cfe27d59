// From f32 to few bits, and back.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cmath>
#include <cstdint>
#include <cstring>

#include "devices/cpu/native/simd/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/encode.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/vector-inl.hpp"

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

/// The best of a few grids. At four bits they all hold 0: the inputs with the largest values tend
/// to have the smallest weights, which must not be rounded away from it.
Grid fit(const float* x, Index count, float top) {
  const float low = simd::extreme_row(x, count, false), high = simd::extreme_row(x, count, true);
  if (!std::isfinite(high - low)) return {0, NAN};
  const float offset = to_bf16(low), step = HWY_MAX(high - offset, 0.0F) / top;
  Grid best{to_bf16(step), offset};
  if (top > 15 || !(low < 0 && high > 0 && step > 0x1p-100F)) return best;

  float least = infinity;
  for (const float zero : {std::floor(-low / step), std::ceil(-low / step)}) {
    // From the step that reaches the larger extreme, to the one that fits the codes best.
    float scale = zero == 0 || zero >= top ? step : -low > high ? -low / zero : high / (top - zero);
    for (int round = 0; round < 3; ++round) {
      const Grid grid{to_bf16(scale), to_bf16(-zero * to_bf16(scale))};
      Vec squares = splat(0), products = squares, errors = squares;
      for (Index i = 0; i < count; i += lanes) {
        // In steps, so that nothing overflows. Absent lanes are zeros, which add nothing.
        const Vec value = load(x + i, count - i), level = grid.codes(value, top) - splat(zero);
        const Vec steps = value * splat(1 / step),
                  error = hn::MulSub(level, splat(grid.scale / step), steps);
        squares = hn::MulAdd(level, level, squares);
        products = hn::MulAdd(level, steps, products);
        errors = hn::MulAdd(error, error, errors);
      }
      if (const float error = hn::ReduceSum(tag, errors); error < least) least = error, best = grid;
      scale = step * (hn::ReduceSum(tag, products) / hn::ReduceSum(tag, squares));
    }
  }
  return best;
}

template <class T>
HWY_INLINE auto narrowed(Vec x) {
  const hn::Rebind<T, Tag> to;
  if constexpr (sizeof(T) == 1) {
    const Vec within = hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), splat(hwy::LimitsMin<T>()),
                                 splat(hwy::LimitsMax<T>()));
    return hn::DemoteTo(to, hn::ConvertInRangeTo(hn::RebindToSigned<Tag>{}, within));
  } else {
    return hn::DemoteTo(to, x);
  }
}

template <class T>
HWY_INLINE void store_narrow(Vec x, T* to, Index left) {
  if (left >= lanes)
    hn::StoreU(narrowed<T>(x), hn::Rebind<T, Tag>{}, to);
  else
    hn::StoreN(narrowed<T>(x), hn::Rebind<T, Tag>{}, to, left);
}

template <class T>
bool narrow(const Stream* operands, void* out, int count, double /*alpha*/, double /*beta*/) {
  const auto* x = static_cast<const float*>(operands[0].data);
  const Index step = operands[0].step;
  for (Index i = 0; i < count; i += lanes)
    store_narrow(load(x + i * step, count - i), static_cast<T*>(out) + i, count - i);
  return true;
}

template <class T>
bool widen(const Stream* operands, void* out, int count, double /*alpha*/, double /*beta*/) {
  const hn::Rebind<T, Tag> from;
  const auto* x = static_cast<const T*>(operands[0].data);
  for (Index i = 0; i < count; i += lanes) {
    const Index left = count - i;
    const auto narrow = left >= lanes ? hn::LoadU(from, x + i) : hn::LoadN(from, x + i, left);
    if constexpr (sizeof(T) == 1)
      store(hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>{}, narrow)),
            static_cast<float*>(out) + i, left);
    else
      store(hn::PromoteTo(tag, narrow), static_cast<float*>(out) + i, left);
  }
  return true;
}

bool round_to_f16(const Stream* operands, void* out, int count, double /*alpha*/, double /*beta*/) {
  const auto* x = static_cast<const float*>(operands[0].data);
  const Index step = operands[0].step;
  for (Index i = 0; i < count; i += lanes)
    store(hn::PromoteTo(tag, narrowed<hwy::float16_t>(load(x + i * step, count - i))),
          static_cast<float*>(out) + i, count - i);
  return true;
}
}  // namespace

Loop widening_loop(Narrow from) {
  if (from == Narrow::f16) return converts_f16 ? widen<hwy::float16_t> : nullptr;
  return from == Narrow::s8   ? widen<std::int8_t>
         : from == Narrow::u8 ? widen<std::uint8_t>
                              : widen<hwy::bfloat16_t>;
}

Loop narrowing_loop(Narrow to) {
  if (to == Narrow::f16) return converts_f16 ? narrow<hwy::float16_t> : nullptr;
  return to == Narrow::s8   ? narrow<std::int8_t>
         : to == Narrow::u8 ? narrow<std::uint8_t>
                            : narrow<hwy::bfloat16_t>;
}

Loop f16_rounding_loop() { return converts_f16 ? round_to_f16 : nullptr; }

void encode_group(const float* x, Index count, int bits, std::uint8_t* header,
                  std::uint8_t* codes) {
  const auto top = static_cast<float>((1 << bits) - 1);
  const Grid grid = fit(x, count, top);
  const hwy::bfloat16_t pair[] = {hwy::BF16FromF32(grid.scale), hwy::BF16FromF32(grid.offset)};
  std::memcpy(header, pair, sizeof pair);
  std::uint8_t wide[256] = {};
  for (Index i = 0; i < count; i += lanes)
    store_narrow(grid.codes(load(x + i, count - i), top), (bits == 8 ? codes : wide) + i,
                 count - i);
  for (Index i = 0; bits == 4 && i < count; i += 2)
    codes[i / 2] = static_cast<std::uint8_t>(wide[i] | wide[i + 1] << 4);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(narrowing_loop);
HWY_EXPORT(widening_loop);
HWY_EXPORT(f16_rounding_loop);
HWY_EXPORT(encode_group);

Loop narrowing_loop(Narrow to) { return HWY_DYNAMIC_DISPATCH(narrowing_loop)(to); }
Loop widening_loop(Narrow from) { return HWY_DYNAMIC_DISPATCH(widening_loop)(from); }
Loop f16_rounding_loop() { return HWY_DYNAMIC_DISPATCH(f16_rounding_loop)(); }

void encode_group(const float* x, Index count, int bits, std::uint8_t* header,
                  std::uint8_t* codes) {
  HWY_DYNAMIC_DISPATCH(encode_group)(x, count, bits, header, codes);
}
}  // namespace onednnl::native::simd
#endif
