// The limits of the machine as contestants. A run does MODEL floating operations (`fma`), or moves
// MODEL bytes (`read`, and `copy`, which counts those that it reads and those that it writes).
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "protocol.hpp"

namespace {
#ifdef __AVX512F__
using Vector = float __attribute__((vector_size(64)));
#else
using Vector = float __attribute__((vector_size(32)));
#endif
constexpr std::int64_t width = sizeof(Vector), huge_page = 2 << 20;

float multiply_and_add(std::int64_t operations, int threads) {
  constexpr int chains = 12;
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Vector sums[chains];
    for (int i = 0; i < chains; ++i) sums[i] = Vector{} + static_cast<float>(i);
    for (std::int64_t turn = operations / threads / chains / (width / 2); turn > 0; --turn) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * 0.5F + 0.75F;
    }
    for (const Vector& sum : sums) total += sum[0];
  }
  return total;
}

/// Several streams a thread keep more reads in flight than one does.
float read(const Vector* data, std::int64_t count, int threads) {
  const std::int64_t run = count / threads / 4;
  float total = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : total)
  for (int thread = 0; thread < threads; ++thread) {
    const Vector* first = data + run * 4 * thread;
    Vector sum = {};
    for (std::int64_t i = 0; i < run; ++i)
      sum += (first[i] + first[run + i]) + (first[2 * run + i] + first[3 * run + i]);
    for (int i = 0; i < width / 4; ++i) total += sum[i];
  }
  return total;
}

float copy(Vector* data, std::int64_t count, int threads) {
#pragma omp parallel for num_threads(threads)
  for (std::int64_t i = 0; i < count / 2; ++i) data[count / 2 + i] = data[i] + 1;
  return data[count - 1][0];
}

Contestant make(const Arguments& given) {
  const std::int64_t size = std::stoll(given.model), bytes = given.kind == "fma" ? 0 : size;
  const std::shared_ptr<Vector> data{
      static_cast<Vector*>(std::aligned_alloc(huge_page, (bytes / huge_page + 1) * huge_page)),
      [](Vector* block) { std::free(block); }};
  madvise(data.get(), bytes, MADV_HUGEPAGE);
  std::fill_n(data.get(), bytes / width, Vector{} + 1);
  return [=](std::size_t, std::vector<float>* kept) {
    const float result = given.kind == "fma"    ? multiply_and_add(size, given.threads)
                         : given.kind == "read" ? read(data.get(), size / width, given.threads)
                                                : copy(data.get(), size / width, given.threads);
    if (kept) kept->push_back(result);
  };
}
}  // namespace

int main(int argc, char** argv) { return serve(argc, argv, make); }
