// The lines that make one text both OpenCL C and CUDA C++.
module;
#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
namespace {
// Products and sums are fused only where a kernel calls `fma`. NVRTC is told so by an option.
constexpr std::string_view opencl = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define as_f64(bits) as_double(bits)
#endif
typedef long s64; typedef ulong u64;
#define KERNEL __kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define THREAD ((int)get_local_id(0))
#define GROUP ((idx)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define claim(word, value) (atomic_cmpxchg(word, 0, value) == 0)
#define as_f32(bits) as_float(bits)
#define as_u32(number) as_uint(number)
FUNCTION float from_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
FUNCTION ushort to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
)";

constexpr std::string_view cuda = R"(typedef long long s64; typedef unsigned long long u64;
#define KERNEL extern "C" __global__ __launch_bounds__(256) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define THREAD ((int)threadIdx.x)
#define GROUP ((idx)blockIdx.x)
#define BARRIER __syncthreads()
#define claim(word, value) (atomicCAS(word, 0, value) == 0)
#define as_f32(bits) __uint_as_float(bits)
#define as_f64(bits) __longlong_as_double(bits)
#define as_u32(number) __float_as_uint(number)
FUNCTION float from_f16(unsigned short bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION unsigned short to_f16(float x) { unsigned short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
)";

constexpr std::string_view shared = R"(#define f64 double
typedef float f32; typedef int s32; typedef unsigned int u32; typedef signed char s8;
typedef unsigned char u8, boolean; typedef unsigned short bf16, f16;
#define INF as_f32(0x7f800000u)
#define NOT_A_NUMBER as_f32(0x7fc00000u)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define QUOTIENT(a, b) ((idx)((uidx)(a) / (uidx)(b)))
#define REST(a, b) ((idx)((uidx)(a) % (uidx)(b)))
FUNCTION f32 from_bf16(bf16 bits) { return as_f32((u32)bits << 16); }
FUNCTION bf16 to_bf16(f32 x) {
  const u32 word = as_u32(x);
  return (bf16)((x != x ? word | 0x400000u : word + 0x7fffu + (word >> 16 & 1u)) >> 16);
}
)";
}  // namespace

std::string in_dialect(Dialect dialect, std::string_view kernel) {
  return std::string{dialect == Dialect::opencl ? opencl : cuda}.append(shared).append(kernel);
}
}  // namespace onednnl::generated
