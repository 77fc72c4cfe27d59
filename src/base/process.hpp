// What keeps the library working across `fork`, `exit` and `dlclose`. This is a header because the
// files that include OpenMP or oneDNN cannot import a module.
#pragma once
#include <cstdint>
#include <mutex>
#include <stdexcept>

namespace onednnl::core {
/// Keeps our code loaded from now on, for OpenMP's idle threads outlive `dlclose`. Call it once
/// OpenMP has started.
void attach_to_process();

/// `fork` and `exit` wait until no other thread is in a critical section, so a child inherits no
/// held lock, and nothing is torn down under a running kernel. Sections nest, and must not block
/// for long.
class CriticalSection {
 public:
  CriticalSection() { enter(); }
  ~CriticalSection() { leave(); }
  CriticalSection(const CriticalSection&) = delete;
  CriticalSection& operator=(const CriticalSection&) = delete;

  static void enter();
  static void leave();
};

/// While one lives, this thread works for another that is in a critical section, and so must not
/// wait to enter one.
class BorrowedSection {
 public:
  BorrowedSection();
  ~BorrowedSection();
  BorrowedSection(const BorrowedSection&) = delete;
  BorrowedSection& operator=(const BorrowedSection&) = delete;
};

/// A mutex that is held in a critical section.
class Mutex {
 public:
  void lock() {
    CriticalSection::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    CriticalSection::leave();
  }

 private:
  std::mutex mutex_;
};

/// How many forks lie between this process and the one that loaded the library.
std::uint64_t fork_count();

/// Whether `exit` has begun. OpenMP's and oneDNN's statics may be gone, so neither is called.
bool is_exiting();
/// Makes `is_exiting` true before any static that exists now is destroyed, whichever thread exits.
void watch_for_exit();

/// Whether `exit` has begun, or this thread has lost oneDNN's thread-local objects.
bool is_ending();
void mark_thread_ending();

/// A kernel was made for more threads than it can have now, or for a oneDNN that has ended. It has
/// done nothing, and one that is made now will run.
class StaleKernel : public std::runtime_error {
 public:
  StaleKernel() : runtime_error("a oneDNN kernel has lost its threads, or the process is ending") {}
};

/// Runs `work`, which makes its kernels or finds them by what they were made for, until none is
/// stale. Each cause strikes a thread once.
template <class Work>
auto with_fresh_kernels(const Work& work) {
  for (int causes = 3; causes > 0; --causes) {
    try {
      return work();
    } catch (const StaleKernel&) {
      continue;
    }
  }
  return work();
}
}  // namespace onednnl::core
