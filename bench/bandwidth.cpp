#include "bandwidth.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace {
constexpr std::int64_t huge_page = 2 << 20;
/// A cache line.
using Line = float __attribute__((vector_size(64)));
/// Several streams a thread keep more reads in flight than one does.
constexpr std::int64_t streams = 4;
}  // namespace

ReadProbe::ReadProbe(std::int64_t bytes, int threads)
    : count_(bytes / 4),
      threads_(threads),
      data_(static_cast<float*>(std::aligned_alloc(huge_page, (bytes / huge_page + 1) * huge_page)),
            &std::free) {
  madvise(data_.get(), bytes, MADV_HUGEPAGE);
  std::fill_n(data_.get(), count_, 1.0F);
}

float ReadProbe::read() const {
  const std::int64_t lines = count_ / 16 / threads_ / streams;
  float total = 0;
#pragma omp parallel for num_threads(threads_) reduction(+ : total)
  for (int thread = 0; thread < threads_; ++thread) {
    const Line* first = reinterpret_cast<const Line*>(data_.get()) + thread * streams * lines;
    Line sum = {};
    for (std::int64_t i = 0; i < lines; ++i)
      sum += (first[i] + first[lines + i]) + (first[2 * lines + i] + first[3 * lines + i]);
    for (int i = 0; i < 16; ++i) total += sum[i];
  }
  return total;
}
