#include "core/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

namespace onednnl::core {
namespace {
thread_local bool alone = false;

#ifdef __x86_64__
constexpr std::uint64_t flush_denormals = 0x8040;
std::uint64_t float_control() { return __builtin_ia32_stmxcsr(); }
void set_float_control(std::uint64_t bits) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(bits)); }
#else
constexpr std::uint64_t flush_denormals = 1 << 24;
std::uint64_t float_control() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_float_control(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#endif

void share_out(std::int64_t count, std::int64_t grain, RangeFunction run, const void* self) {
  struct alignas(64) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };
  const int threads = omp_get_max_threads();
  const std::int64_t grains = (count + grain - 1) / grain;
  auto* shares = static_cast<Share*>(__builtin_alloca_with_align(threads * sizeof(Share), 512));
  for (int i = 0; i < threads; ++i)
    new (shares + i) Share{grains * i / threads, grains * (i + 1) / threads};
#pragma omp parallel
  for (int i = 0, thread = omp_get_thread_num(); i < threads; ++i) {
    Share& share = shares[(thread + i) % threads];
    for (std::int64_t at = 0;
         (at = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;)
      run(self, at * grain, std::min((at + 1) * grain, count), thread);
  }
}
}  // namespace

bool in_parallel_region() { return omp_in_parallel() != 0; }
int available_threads() { return alone || in_parallel_region() ? 1 : omp_get_max_threads(); }

int exchange_threads(int threads) {
  const int before = omp_get_max_threads();
  if (threads != before) omp_set_num_threads(threads);
  return before;
}

RealtimeScope::RealtimeScope()
    : outer_control_(float_control()), outer_alone_(std::exchange(alone, true)) {
  set_float_control(outer_control_ | flush_denormals);
}

RealtimeScope::~RealtimeScope() {
  set_float_control(outer_control_);
  alone = outer_alone_;
}

void parallel_ranges(std::int64_t count, std::int64_t cost, std::int64_t grain, RangeFunction run,
                     const void* self) {
  // Below this, waking the pool takes longer than the work.
  constexpr double worth_a_fork = 32768;
  if (count <= 0) return;
  if (count == 1 || static_cast<double>(count) * static_cast<double>(cost) < worth_a_fork ||
      available_threads() == 1) {
    run(self, 0, count, 0);
    return;
  }
  if (grain > 0) return share_out(count, grain, run, self);
#pragma omp parallel
  {
    const std::int64_t threads = omp_get_num_threads();
    const int thread = omp_get_thread_num();
    const auto edge = [&](std::int64_t i) {
      return i * (count / threads) + std::min(i, count % threads);
    };
    if (edge(thread) < edge(thread + 1)) run(self, edge(thread), edge(thread + 1), thread);
  }
}
}  // namespace onednnl::core
