// The instruction sets that the kernels are compiled for: AVX-512, AVX2 and the baseline on x86,
// and NEON on Arm. Each further one would add to every user's build time. Include this first.
#pragma once
#include <hwy/detect_compiler_arch.h>

#define HWY_DISABLED_TARGETS                                                                   \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_NEON_BF16)
