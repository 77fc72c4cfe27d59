// A caller's OpenMP region. A file compiled with -fopenmp cannot import onednnl under clang.
#include <omp.h>

#include <functional>

void in_openmp_team(int threads, const std::function<void(int)>& work) {
#pragma omp parallel num_threads(threads)
  work(omp_get_thread_num());
}
