// Lays out a plan's memory: results in place where a kernel allows it, and the rest in one arena.
module;
#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>
module onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using Kind = Storage::Kind;

/// Offsets for blocks that come and go: the smallest gap that fits, or else the arena's end.
class Arena {
 public:
  Extent size() const { return size_; }

  Extent take(Extent bytes) {
    bytes = core::round_up(bytes, core::alignment);
    if (bytes == 0) return 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [length, offset] = *fit;
      remove(offset);
      if (length > bytes) add(offset + bytes, length - bytes);
      return offset;
    }
    Extent offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_)
      remove(offset = gaps_.rbegin()->first);
    size_ = offset + bytes;
    core::check(size_ <= 64 * core::max_elements, Errc::out_of_memory,
                "the arena would be too large");
    return offset;
  }

  void give_back(Extent offset, Extent bytes) {
    bytes = core::round_up(bytes, core::alignment);
    if (bytes == 0) return;
    if (gaps_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
      if (const auto [start, length] = *std::prev(after); start + length == offset)
        bytes += remove(offset = start);
    }
    add(offset, bytes);
  }

 private:
  void add(Extent offset, Extent length) {
    gaps_.emplace(offset, length);
    by_size_.emplace(length, offset);
  }
  Extent remove(Extent offset) {
    const Extent length = gaps_.extract(offset).mapped();
    by_size_.erase({length, offset});
    return length;
  }

  std::map<Extent, Extent> gaps_;
  std::set<std::pair<Extent, Extent>> by_size_;
  Extent size_ = 0;
};
}  // namespace

void lay_out(Plan& plan, std::span<const Wiring> wiring, std::vector<Storage> storages,
             std::span<const int> state, int argument_count) {
  constexpr int never = std::numeric_limits<int>::max();
  std::vector<int> last_use(storages.size(), -1), made_by(storages.size(), -1);
  for (int s = 0; s < std::ssize(wiring); ++s) {
    made_by[wiring[s].output] = last_use[wiring[s].output] = s;
    for (const Placed& input : wiring[s].inputs)
      if (input.storage >= 0) last_use[input.storage] = s;
  }
  for (const int storage : state) last_use[storage] = never;

  // The storage that a step may overwrite: one that dies there, and that it reads in one way only.
  const auto reusable = [&](int s) {
    const int operand = plan.steps[s].kernel->overwrites;
    if (operand < 0) return -1;
    const Placed& old = wiring[s].inputs[operand];
    if (old.storage < 0 || last_use[old.storage] != s ||
        storages[old.storage].bytes != storages[wiring[s].output].bytes)
      return -1;
    const auto reads_it = [&](const Placed& input) { return input.storage == old.storage; };
    return std::count_if(wiring[s].inputs.begin(), wiring[s].inputs.end(), reads_it) == 1
               ? old.storage
               : -1;
  };

  // New state that comes from the old through steps which can be undone is made in its place.
  for (std::size_t i = 0; i < state.size(); ++i) {
    std::vector<int> chain;
    int storage = state[i];
    while (storage >= 0 && storages[storage].kind == Kind::temporary &&
           plan.steps[made_by[storage]].kernel->can_undo) {
      chain.push_back(storage);
      storage = reusable(made_by[storage]);
    }
    if (storage < 0 || storages[storage].kind != Kind::argument ||
        storages[storage].index != plan.state[i].argument)
      continue;
    plan.state[i].in_place = true;
    for (const int link : chain) {
      storages[link] = storages[storage];
      plan.steps[made_by[link]].on_state = true;
    }
  }

  Arena arena;
  std::vector<Extent> offsets(storages.size());
  const auto address = [&](int storage, Extent offset) -> Address {
    const Storage& where = storages[storage];
    if (where.kind == Kind::temporary) return {0, offsets[storage] + offset};
    return {1 + where.index + (where.kind == Kind::result ? argument_count : 0), offset};
  };
  const auto release = [&](int storage, int s) {
    if (storage < 0 || storages[storage].kind != Kind::temporary || last_use[storage] != s) return;
    arena.give_back(offsets[storage], storages[storage].bytes);
    last_use[storage] = never;
  };
  for (int s = 0; s < std::ssize(wiring); ++s) {
    Step& step = plan.steps[s];
    const auto& [inputs, output] = wiring[s];
    if (storages[output].kind == Kind::temporary) {
      const int old = reusable(s);
      const bool reuses = old >= 0 && storages[old].kind == Kind::temporary;
      offsets[output] = reuses ? offsets[old] : arena.take(storages[output].bytes);
      if (reuses) last_use[old] = never;
    }
    step.output = address(output, 0);
    step.scratch = arena.take(step.kernel->scratch_size);
    if (!step.on_state) arena.give_back(step.scratch, step.kernel->scratch_size);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].storage >= 0)
        step.inputs[i] =
            address(inputs[i].storage, inputs[i].layout.offset * core::size_of(inputs[i].dtype));
      release(inputs[i].storage, s);
    }
    release(output, s);
  }
  for (std::size_t i = 0; i < state.size(); ++i) plan.state[i].offset = offsets[state[i]];
  plan.arena_size = arena.size();
}
}  // namespace onednnl::runtime
