// Counts this thread's calls to allocate, to free and to lock, by standing in for the C library's.
#include <dlfcn.h>
#include <pthread.h>

#include <cstddef>

namespace {
thread_local long calls = 0;
}

long calls_that_may_wait() { return calls; }

// AddressSanitizer stands in for them itself, and there the count stays 0.
#if !defined(__SANITIZE_ADDRESS__) && !__has_feature(address_sanitizer)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* block);

void* malloc(std::size_t size) { return ++calls, __libc_malloc(size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) {
  return ++calls, __libc_memalign(alignment, size);
}
void free(void* block) { ++calls, __libc_free(block); }

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static const auto real =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return ++calls, real(mutex);
}
}
#endif
