// What Winograd's convolution uses of the direct one. Included once for each target.
#if defined(ONEDNNL_SIMD_DIRECT) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_DIRECT
#undef ONEDNNL_SIMD_DIRECT
#else
#define ONEDNNL_SIMD_DIRECT
#endif

#include <span>

#include "devices/cpu/native/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
inline constexpr Index block_pixels = Index{16} * tile_rows;

/// Packed filters are [groups, panels, taps, channels, `panel`], or with few filters [groups,
/// filters, taps, channels].
void pack_direct_filters(const Sweep& s, const FilterSource& source, float* packed);
void scale_filters(const Sweep& s, const float* scale, float* packed);
void convolve_directly(const Sweep& s, const Convolution& run);
/// Up to `block_pixels` pixels of the output, for the panels from `first` to `end`. Of the epilogue
/// it applies only what is plain.
void convolve_pixels(const Sweep& s, const Convolution& run, std::span<const Stretch> pixels,
                     Index first, Index end);
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
