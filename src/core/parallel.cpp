#include "core/parallel.hpp"

#include <omp.h>

#include <algorithm>

namespace onednnl::core {
bool in_parallel_region() { return omp_in_parallel() != 0; }
int available_threads() { return in_parallel_region() ? 1 : omp_get_max_threads(); }

int exchange_threads(int threads) {
  const int before = omp_get_max_threads();
  if (threads != before) omp_set_num_threads(threads);
  return before;
}

void parallel_ranges(std::int64_t count, std::int64_t cost, RangeFunction run, const void* self) {
  // Below this, waking the pool takes longer than the work.
  constexpr double worth_a_fork = 32768;
  if (count <= 0) return;
  if (count == 1 || static_cast<double>(count) * static_cast<double>(cost) < worth_a_fork ||
      available_threads() == 1) {
    run(self, 0, count, 0);
    return;
  }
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
