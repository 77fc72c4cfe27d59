// The transforms of Winograd's F(4, 3), after Lavin and Gray: four outputs of a filter of three
// taps take six multiplications, and not twelve. Included once for each target.
#if defined(ONEDNNL_SIMD_WINOGRAD_TRANSFORMS) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEDNNL_SIMD_WINOGRAD_TRANSFORMS
#undef ONEDNNL_SIMD_WINOGRAD_TRANSFORMS
#else
#define ONEDNNL_SIMD_WINOGRAD_TRANSFORMS
#endif

#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE::transforms {
// The points are 0, infinity, and plus and minus these two, which round less than 1 and 2 do.
inline constexpr float a = 0.625F, b = 1.5F, aa = a * a, bb = b * b;
/// Of each of the six, in order. The last stands for infinity.
inline constexpr float points[] = {0, a, -a, b, -b, 0};
// Lagrange's denominators, which go to the transform of the output.
inline constexpr float at_0 = 1 / (aa * bb), at_a = 1 / (2 * aa * (aa - bb)),
                       at_b = 1 / (2 * bb * (bb - aa));

HWY_INLINE Vec mix(float p, Vec x, Vec y) { return hn::MulAdd(splat(p), x, y); }
HWY_INLINE Vec mix(float p, Vec x, float q, Vec y) { return mix(p, x, splat(q) * y); }

HWY_INLINE void from_input(const Vec* d, Vec* t) {
  const Vec even_a = mix(-bb, d[2], d[4]), odd_a = mix(-bb, d[1], d[3]);
  const Vec even_b = mix(-aa, d[2], d[4]), odd_b = mix(-aa, d[1], d[3]);
  t[0] = mix(-aa, mix(-bb, d[0], d[2]), even_a);
  t[1] = mix(a, odd_a, even_a);
  t[2] = mix(-a, odd_a, even_a);
  t[3] = mix(b, odd_b, even_b);
  t[4] = mix(-b, odd_b, even_b);
  t[5] = mix(-aa, odd_a, mix(-bb, d[3], d[5]));
}

HWY_INLINE void from_filter(const Vec* g, Vec* u) {
  const Vec even_a = mix(aa, g[2], g[0]), even_b = mix(bb, g[2], g[0]);
  u[0] = g[0];
  u[1] = mix(a, g[1], even_a);
  u[2] = mix(-a, g[1], even_a);
  u[3] = mix(b, g[1], even_b);
  u[4] = mix(-b, g[1], even_b);
  u[5] = g[2];
}

HWY_INLINE void to_output(const Vec* m, Vec* y) {
  const Vec sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
  y[0] = mix(at_0, m[0], mix(at_a, sum_a, at_b, sum_b));
  y[1] = mix(a * at_a, gap_a, b * at_b, gap_b);
  y[2] = mix(aa * at_a, sum_a, bb * at_b, sum_b);
  y[3] = mix(a * aa * at_a, gap_a, mix(b * bb * at_b, gap_b, m[5]));
}

/// Applies a transform to a line, or to the columns of a square and then to its rows.
template <bool IsFlat, int In, int Out, void (*Line)(const Vec*, Vec*), class Get, class Put>
HWY_INLINE void apply(const Get& get, const Put& put) {
  constexpr int height = IsFlat ? 1 : Out;
  Vec half[height][In], from[In], to[Out];
#pragma GCC unroll 6
  for (int j = 0; j < In; ++j) {
#pragma GCC unroll 6
    for (int i = 0; i < (IsFlat ? 1 : In); ++i) from[i] = get(i * In + j);
    if constexpr (!IsFlat) Line(from, to);
#pragma GCC unroll 6
    for (int i = 0; i < height; ++i) half[i][j] = IsFlat ? from[0] : to[i];
  }
#pragma GCC unroll 6
  for (const Vec* row : half) {
    Line(row, to);
#pragma GCC unroll 6
    for (const Vec& each : to) put(each);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE::transforms
HWY_AFTER_NAMESPACE();
#endif
