#include "base/process.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "base/parallel.hpp"

namespace onednnl::core {
namespace {
// Critical sections share it. Were they preferred, a busy process could never fork.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = open_gate;
std::atomic<bool> exiting = false;
std::atomic<std::uint64_t> forks = 0;

thread_local int depth = 0;
thread_local int fork_handlers = 0;  // They may be registered twice.
thread_local bool thread_ending = false;

void before_fork() {
  if (fork_handlers++ > 0) return;
  // First, for a thread that ends may enter a critical section.
  release_threads_for_fork();
  if (depth++ == 0) pthread_rwlock_wrlock(&gate);
}

void in_parent() {
  if (--fork_handlers == 0) CriticalSection::leave();
}

void in_child() {
  if (--fork_handlers > 0) return;
  ++forks;
  gate = open_gate;
  if (--depth > 0) pthread_rwlock_rdlock(&gate);
}

void begin_exit() {
  if (exiting.exchange(true) || depth > 0) return;
  if (pthread_rwlock_trywrlock(&gate) != 0) {
    // A signal handler may exit on one of the threads that a running kernel waits for.
    if (in_parallel_region()) return;
    pthread_rwlock_wrlock(&gate);
  }
  pthread_rwlock_unlock(&gate);
}

// The main thread's thread-local objects are destroyed before any static, whenever that was made.
struct ExitWatch {
  ~ExitWatch() { begin_exit(); }
};

[[gnu::constructor]] void on_load() {
  pthread_atfork(before_fork, in_parent, in_child);
  if (gettid() != getpid()) return;
  thread_local const ExitWatch watch;
}
}  // namespace

void attach_to_process() {
  static std::atomic<bool> attached = false;
  if (attached.exchange(true)) return;
  // The newest handler runs first. LLVM's takes locks that the kernels which ours waits for need.
  pthread_atfork(before_fork, in_parent, in_child);
  Dl_info symbol;
  void* found = nullptr;
  if (dladdr1(&gate, &symbol, &found, RTLD_DL_LINKMAP) == 0) return;
  const char* library = static_cast<const link_map*>(found)->l_name;
  if (*library != '\0') dlopen(library, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void CriticalSection::enter() {
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void CriticalSection::leave() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

BorrowedSection::BorrowedSection() { ++depth; }
BorrowedSection::~BorrowedSection() { --depth; }

std::uint64_t fork_count() { return forks; }

bool is_exiting() { return exiting; }

void watch_for_exit() {
  if (!exiting) std::atexit(begin_exit);
}

bool is_ending() { return thread_ending || exiting; }
void mark_thread_ending() { thread_ending = true; }
}  // namespace onednnl::core
