#include "devices/cpu/onednn/context.hpp"

#include <atomic>
#include <mutex>

namespace onednnl::onednn {
namespace {
std::recursive_mutex teardown;
thread_local const ContextPtr* innermost = nullptr;

// Thread-local objects die in reverse order. One of each of these, made on either side of a
// thread's first run, holds the lock while oneDNN's own thread-local cache dies.
struct UnlockAtExit {
  ~UnlockAtExit() {
    if (!held) return;
    teardown.unlock();
    core::CriticalSection::leave();
  }
  bool held = false;
};

struct LockAtExit {
  ~LockAtExit() {
    core::mark_thread_ending();
    core::CriticalSection::enter();
    teardown.lock();
    later.held = true;
  }
  UnlockAtExit& later;
};
}  // namespace

const ContextPtr& current_context() { return *innermost; }

const dnnl::engine& engine() {
  if (current_context()) return current_context()->engine;
  static const dnnl::engine& on_cpu = *new dnnl::engine{dnnl::engine::kind::cpu, 0};
  return on_cpu;
}

dnnl::stream new_stream() {
  return current_context() ? current_context()->make_stream() : dnnl::stream{engine()};
}

Session::Session(std::atomic<int>& exit_watches, int threads, const ContextPtr& context)
    : exit_watches_(exit_watches) {
  if (core::is_ending()) throw core::StaleKernel{};
  team_.emplace(threads);
  outer_ = std::exchange(innermost, &context);
}

Session::~Session() {
  innermost = outer_;
  // oneDNN makes its statics as it first needs them for each kind of op. A watch is never removed,
  // so there are only a few of them.
  if (exit_watches_ >= 64) return;
  ++exit_watches_;
  core::watch_for_exit();
}

void destroying_partitions(const std::function<void()>& work) {
  const core::CriticalSection section;
  const std::scoped_lock lock{teardown};
  work();
}

void executing_partition(const std::function<void()>& work) {
  thread_local UnlockAtExit unlock;
  work();
  thread_local const LockAtExit lock{unlock};
}
}  // namespace onednnl::onednn
