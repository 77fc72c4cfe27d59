#include "backend/onednn/context.hpp"

#include <cstdlib>
#include <exception>
#include <limits>
#include <mutex>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

namespace onednnl::onednn {
namespace {
/// A block that the cache believes it has. Its address may be in several entries, all but the
/// newest of them dead.
struct Lent {
  int entries = 0;
  const PackedWeights* owner = nullptr;
  std::shared_ptr<void> keeper;
};

struct Ledger {
  std::mutex mutex;
  std::unordered_map<void*, Lent> blocks;
  std::unordered_multimap<const PackedWeights*, void*> by_owner;
  std::size_t dead = 0;
  std::recursive_mutex teardown;
};

Ledger& ledger() {
  static Ledger& instance = *new Ledger;  // Never destroyed: the cache is freed after our statics.
  return instance;
}

struct Running {
  const PackedWeights* owner;
  const std::function<Block(std::size_t)>* allocate;
  std::exception_ptr failure;
};
thread_local Running* running = nullptr;

// Thread-local objects die in reverse order. One of each of these, made on either side of a
// thread's first run, holds the lock while oneDNN's own thread-local cache dies.
struct UnlockAtExit {
  ~UnlockAtExit() {
    if (held) ledger().teardown.unlock();
  }
  bool held = false;
};

struct LockAtExit {
  ~LockAtExit() {
    ledger().teardown.lock();
    later.held = true;
  }
  UnlockAtExit& later;
};

/// Setting the capacity is the only way to empty the cache.
void flush() {
  dnnl_graph_set_constant_tensor_cache_capacity(dnnl_cpu, std::numeric_limits<std::size_t>::max());
}

// A failure here would poison the cache for the whole process, so the system's allocator stands in
// and the failure is reported after the run.
void* lend(std::size_t size, std::size_t /*alignment*/) {
  // A partition without constants asks for no bytes on every run.
  if (size == 0) return &ledger();
  Block block;
  try {
    if (running) block = (*running->allocate)(size);
  } catch (...) {
    running->failure = std::current_exception();
  }
  if (!block.address) {
    constexpr std::align_val_t boundary{64};
    block.address = ::operator new(size, boundary);
    block.keeper.reset(block.address, [](void* address) { ::operator delete(address, boundary); });
  }
  const std::scoped_lock lock{ledger().mutex};
  Lent& lent = ledger().blocks[block.address];
  lent = {lent.entries + 1, running ? running->owner : nullptr, std::move(block.keeper)};
  if (running) ledger().by_owner.emplace(running->owner, block.address);
  return block.address;
}

void take_back(void* address) {
  std::shared_ptr<void> keeper;  // Released after the lock: it may call a user's allocator.
  const std::scoped_lock lock{ledger().mutex};
  const auto found = ledger().blocks.find(address);
  if (found == ledger().blocks.end() || --found->second.entries > 0) return;
  keeper = std::move(found->second.keeper);
  ledger().blocks.erase(found);
}
}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine& instance = *[] {
    flush();  // It is off by default, and then weights are packed on every run.
    // Our logical tensors have fresh ids, so that cache could only keep dead partitions alive.
    dnnl::graph::set_compiled_partition_cache_capacity(0);
    return new dnnl::engine{dnnl::graph::make_engine_with_allocator(
        dnnl::engine::kind::cpu, 0, dnnl::graph::allocator{lend, take_back})};
  }();
  return instance;
}

dnnl::stream& stream() {
  thread_local dnnl::stream instance{engine()};
  return instance;
}

void retire(dnnl::graph::compiled_partition& compiled) {
  const std::scoped_lock lock{ledger().teardown};
  compiled = {};
}

PackedWeights::~PackedWeights() {
  // Each addition to the cache walks all of its entries.
  constexpr std::size_t most_dead = 4096;
  std::vector<std::shared_ptr<void>> keepers;
  std::unique_lock lock{ledger().mutex};
  for (auto [it, end] = ledger().by_owner.equal_range(this); it != end; ++it) {
    const auto found = ledger().blocks.find(it->second);
    if (found == ledger().blocks.end() || found->second.owner != this) continue;
    found->second.owner = nullptr;
    keepers.push_back(std::move(found->second.keeper));
    ++ledger().dead;
  }
  ledger().by_owner.erase(this);
  if (ledger().dead < most_dead) return;
  ledger().dead = 0;
  lock.unlock();
  flush();
}

void PackedWeights::run(const std::function<void()>& execute,
                        const std::function<Block(std::size_t)>& allocate) const {
  Running run{this, &allocate, nullptr};
  const std::unique_ptr<Running, void (*)(Running*)> scope{running = &run,
                                                           [](Running*) { running = nullptr; }};
  thread_local UnlockAtExit unlock;
  execute();
  thread_local const LockAtExit lock{unlock};
  if (!run.failure) return;
  flush();
  std::rethrow_exception(run.failure);
}
}  // namespace onednnl::onednn
