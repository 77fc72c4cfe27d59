// The plans that a compiled function keeps, which are bounded in bytes.
module;
#include <mutex>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using core::Digest;

struct Entry {
  /// Held for as long as the callable runs, which `fork` cannot wait for.
  std::mutex compiling;
  std::uint64_t forks = core::fork_count();
  std::shared_ptr<const Compilation> compilation;
  std::uint64_t last_used = 0;
};

/// An estimate. A kernel that is not for real time may have generated code.
Extent bytes_of_steps(const Plan& plan) {
  Extent bytes = 0;
  for (const core::Command& command : plan.commands)
    bytes += command.kernel->is_realtime ? 1 << 10 : 32 << 10;
  return bytes;
}

/// Counts the bytes that some plans hold, and each shared constant once.
class Footprint {
 public:
  Extent bytes() const { return bytes_; }

  /// Changes nothing if it fails.
  void add(const Plan& plan) {
    for (const auto& [digest, size] : plan.constants) constants_.try_emplace(digest, size);
    bytes_ += bytes_of_steps(plan);
    for (const auto& [digest, size] : plan.constants)
      if (Constant& constant = constants_.at(digest); constant.uses++ == 0) bytes_ += constant.size;
  }

  void remove(const Plan& plan) {
    bytes_ -= bytes_of_steps(plan);
    for (const auto& [digest, size] : plan.constants) {
      const auto found = constants_.find(digest);
      if (--found->second.uses > 0) continue;
      bytes_ -= found->second.size;
      constants_.erase(found);
    }
  }

 private:
  struct Constant {
    explicit Constant(Extent bytes) : size(bytes) {}
    Extent size, uses = 0;
  };
  std::unordered_map<Digest, Constant, Digest::Hash> constants_;
  Extent bytes_ = 0;
};
}  // namespace

struct PlanCache::State {
  core::Mutex mutex;
  std::unordered_map<Digest, std::shared_ptr<Entry>, Digest::Hash> entries;
  Footprint footprint;
  std::uint64_t clock = 0;
  std::shared_ptr<const Compilation> latest;

  const std::shared_ptr<Entry>& entry_for(const Digest& key) {
    auto found = entries.find(key);
    // A plan that another thread was making at a fork will never be finished here.
    if (found == entries.end() ||
        (!found->second->compilation && found->second->forks != core::fork_count()))
      found = entries.insert_or_assign(key, std::make_shared<Entry>()).first;
    found->second->last_used = ++clock;
    return found->second;
  }

  bool holds(const Digest& key, const std::shared_ptr<Entry>& entry) const {
    const auto found = entries.find(key);
    return found != entries.end() && found->second == entry;
  }

  /// Drops the plans that have gone unused for longest, until the others hold no more than the
  /// model's size beside the newest. A model may pick among its weights by its arguments.
  void make_room(const Compilation& newest, std::size_t capacity,
                 std::vector<std::shared_ptr<Entry>>& evicted) {
    Footprint newest_alone;
    newest_alone.add(newest.plan);
    const Extent budget = newest_alone.bytes() + newest.model_bytes + spare_bytes;
    while (entries.size() > capacity || footprint.bytes() > budget) {
      const auto oldest = std::min_element(
          entries.begin(), entries.end(),
          [](const auto& a, const auto& b) { return a.second->last_used < b.second->last_used; });
      evicted.push_back(oldest->second);
      if (oldest->second->compilation) footprint.remove(oldest->second->compilation->plan);
      entries.erase(oldest);
    }
  }
};

PlanCache::PlanCache() : state_(std::make_unique<State>()) {}
PlanCache::~PlanCache() = default;

std::shared_ptr<const Compilation> PlanCache::find(const Digest& key, std::size_t capacity,
                                                   core::FunctionRef<Compilation()> compile) {
  State& state = *state_;
  // What is dropped goes after the lock, for it calls the user's allocator.
  std::vector<std::shared_ptr<Entry>> evicted;
  std::shared_ptr<const Compilation> compiled, replaced;
  std::shared_ptr<Entry> entry;
  std::unique_lock<std::mutex> compiling;
  std::unique_lock lock{state.mutex};
  entry = state.entry_for(key);
  if (!entry->compilation) {
    lock.unlock();
    compiling = std::unique_lock{entry->compiling};
    try {
      if (!entry->compilation) compiled = std::make_shared<Compilation>(compile());
    } catch (...) {
      lock.lock();
      if (state.holds(key, entry)) state.entries.erase(key);
      throw;
    }
    lock.lock();
  }
  if (compiled) {
    if (state.holds(key, entry)) state.footprint.add(compiled->plan);
    entry->compilation = compiled;
    entry->last_used = ++state.clock;
    // Only now, so that the new plan has found the weights that the old ones packed.
    state.make_room(*compiled, capacity, evicted);
  }
  replaced = std::exchange(state.latest, entry->compilation);
  return entry->compilation;
}

std::shared_ptr<const Compilation> PlanCache::latest() const {
  const std::scoped_lock lock{state_->mutex};
  return state_->latest;
}

std::size_t PlanCache::size() const {
  const std::scoped_lock lock{state_->mutex};
  return state_->entries.size();
}
}  // namespace onednnl::runtime
