// The thread pool, which is OpenMP's and so oneDNN's too. This is a header because a file that is
// compiled with -fopenmp, or once for each Highway target, cannot import a module.
#pragma once
#include <cstdint>

namespace onednnl::core {
/// How many threads our loops would get if this thread started one now.
int available_threads();
/// How many of `wanted` threads OpenMP's limits and ours leave to this thread now.
int allowed_threads(int wanted);
/// Whether this thread is inside someone's parallel region.
bool in_parallel_region();
/// This thread's count in OpenMP.
int current_threads();
/// Sets this thread's count, and returns the one before.
int exchange_threads(int threads);
/// Ends this thread's idle team if a child of `fork` would wait for it.
void release_threads_for_fork();

/// While one lives, this thread uses at most so many threads.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int outer_;
};

/// While one lives, this thread's parallel regions get exactly so many threads: with fewer than
/// they were made for, oneDNN's kernels hang or leave work undone. Throws `StaleKernel` if OpenMP
/// does not give that many, and `allowed_threads` then says how many it does.
class WholeTeam {
 public:
  explicit WholeTeam(int threads);
  ~WholeTeam() { restore(); }
  WholeTeam(const WholeTeam&) = delete;
  WholeTeam& operator=(const WholeTeam&) = delete;

 private:
  void restore() const;
  int outer_threads_;
  bool outer_dynamic_;
};

/// While one lives, this thread runs all of our loops itself without asking OpenMP, and takes
/// denormal numbers for 0: some processors need a hundred times as long for them.
class RealtimeScope {
 public:
  RealtimeScope();
  ~RealtimeScope();
  RealtimeScope(const RealtimeScope&) = delete;
  RealtimeScope& operator=(const RealtimeScope&) = delete;

 private:
  std::uint64_t outer_control_;
  ThreadLimit alone_{1};
};

using RangeFunction = void (*)(const void* self, std::int64_t begin, std::int64_t end, int thread);
void parallel_ranges(std::int64_t count, std::int64_t cost, std::int64_t grain, RangeFunction run,
                     const void* self);

/// Calls `run(begin, end, thread)` on an even share of [0, count) in each thread. `cost` is the
/// rough number of simple operations for one item: small jobs stay on the caller's thread.
/// `run` must not throw. With a `grain`, it is called on so many items at a time, and a thread that
/// has done its share helps the others: cores are seldom equally fast.
template <class Run>
void parallel_for(std::int64_t count, std::int64_t cost, const Run& run, std::int64_t grain = 0) {
  parallel_ranges(
      count, cost, grain,
      [](const void* self, std::int64_t begin, std::int64_t end, int thread) {
        (*static_cast<const Run*>(self))(begin, end, thread);
      },
      &run);
}
}  // namespace onednnl::core
