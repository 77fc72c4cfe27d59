#include "base/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <new>
#include <utility>

#include "base/process.hpp"

// Only LLVM's and Intel's runtimes have it.
extern "C" [[gnu::weak]] int kmp_get_blocktime();

namespace onednnl::core {
namespace {
thread_local int limit = std::numeric_limits<int>::max();
// A runtime may have limits that no call reports, such as KMP_DEVICE_THREAD_LIMIT. These are the
// largest team that this thread has had, and the team that it got when it asked for more.
thread_local int proven = 1, granted = std::numeric_limits<int>::max();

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

void share_out(int threads, std::int64_t count, std::int64_t grain, RangeFunction run,
               const void* self) {
  struct alignas(64) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };
  const std::int64_t grains = (count + grain - 1) / grain;
  auto* shares = static_cast<Share*>(__builtin_alloca_with_align(threads * sizeof(Share), 512));
  for (int i = 0; i < threads; ++i)
    new (shares + i) Share{grains * i / threads, grains * (i + 1) / threads};
#pragma omp parallel num_threads(threads)
  for (int i = 0, thread = omp_get_thread_num(); i < threads; ++i) {
    const BorrowedSection section;
    Share& share = shares[(thread + i) % threads];
    for (std::int64_t at = 0;
         (at = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;)
      run(self, at * grain, std::min((at + 1) * grain, count), thread);
  }
}
}  // namespace

bool in_parallel_region() { return omp_in_parallel() != 0; }

int current_threads() { return is_exiting() ? 1 : omp_get_max_threads(); }
int available_threads() { return limit == 1 ? 1 : allowed_threads(current_threads()); }

int allowed_threads(int wanted) {
  if (wanted == 1 || is_exiting() || in_parallel_region() || omp_get_max_active_levels() < 1)
    return 1;
  return std::min({wanted, limit, granted, omp_get_thread_limit()});
}

int exchange_threads(int threads) {
  const int before = current_threads();
  if (threads != before && !is_exiting()) omp_set_num_threads(threads);
  return before;
}

void release_threads_for_fork() {
  // LLVM's runtime starts afresh in the child by itself.
  if (kmp_get_blocktime == nullptr) omp_pause_resource_all(omp_pause_soft);
}

ThreadLimit::ThreadLimit(int threads) : outer_(std::exchange(limit, std::min(limit, threads))) {}
ThreadLimit::~ThreadLimit() { limit = outer_; }

WholeTeam::WholeTeam(int threads)
    : outer_threads_(omp_get_max_threads()), outer_dynamic_(omp_get_dynamic() != 0) {
  if (allowed_threads(threads) < threads) throw StaleKernel{};
  if (threads != outer_threads_) omp_set_num_threads(threads);
  if (outer_dynamic_) omp_set_dynamic(0);
  if (threads <= proven) return;
  int team = 0;
#pragma omp parallel reduction(+ : team)
  ++team;
  proven = team;
  if (team == threads) return;
  granted = team;
  restore();
  throw StaleKernel{};
}

void WholeTeam::restore() const {
  if (omp_get_max_threads() != outer_threads_) omp_set_num_threads(outer_threads_);
  if (outer_dynamic_) omp_set_dynamic(1);
}

RealtimeScope::RealtimeScope() : outer_control_(float_control()) {
  set_float_control(outer_control_ | flush_denormals);
}

RealtimeScope::~RealtimeScope() { set_float_control(outer_control_); }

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
  const CriticalSection section;
  // Asked again, for `exit` may have begun before the section did.
  const int team = available_threads();
  if (team == 1) return run(self, 0, count, 0);
  if (grain > 0) return share_out(team, count, grain, run, self);
#pragma omp parallel num_threads(team)
  {
    const BorrowedSection borrowed;
    const std::int64_t threads = omp_get_num_threads();
    const int thread = omp_get_thread_num();
    const auto edge = [&](std::int64_t i) {
      return i * (count / threads) + std::min(i, count % threads);
    };
    if (edge(thread) < edge(thread + 1)) run(self, edge(thread), edge(thread + 1), thread);
  }
}
}  // namespace onednnl::core
