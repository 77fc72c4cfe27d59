// The transposition of a square of vectors. Included once for each target.
#if defined(ONEDNNL_SIMD_SQUARE) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_SQUARE
#undef ONEDNNL_SIMD_SQUARE
#else
#define ONEDNNL_SIMD_SQUARE
#endif

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
/// Lane i of each of `lanes` vectors goes to the row at `to + i * stride`.
template <int Turns = __builtin_ctz(lanes)>
HWY_INLINE void store_transposed(const Vec* rows, float* to, Index stride) {
  if constexpr (Turns == 0) {
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) hn::StoreU(rows[i], tag, to + i * stride);
  } else {
    Vec mixed[lanes];
#pragma GCC unroll 8
    for (Index i = 0; i < lanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(tag, rows[i], rows[i + lanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(tag, rows[i], rows[i + lanes / 2]);
    }
    store_transposed<Turns - 1>(mixed, to, stride);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
