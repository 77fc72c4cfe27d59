// Lays out a plan's memory: results in place where a kernel allows it, and the rest in one arena.
module;
#include <algorithm>
#include <cstddef>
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
  int last_risk = -1;
  std::ptrdiff_t most_inputs = 0;
  for (int s = 0; s < std::ssize(wiring); ++s) {
    made_by[wiring[s].output] = last_use[wiring[s].output] = s;
    for (const Placed& input : wiring[s].inputs) {
      if (input.storage < 0) continue;
      last_use[input.storage] = s;
      if (made_by[input.storage] >= 0) plan.steps[s].after.push_back(made_by[input.storage]);
    }
    if (plan.check_finite || plan.steps[s].kernel->can_fail) last_risk = s;
    most_inputs = std::max(most_inputs, std::ssize(wiring[s].inputs));
  }
  for (const int storage : state) last_use[storage] = never;

  // A storage that a step may overwrite: one that dies there, and that it reads in no other way.
  // It is the given argument's if that will do, and else a temporary.
  const auto reusable = [&](int s, int argument) {
    const std::vector<int>& operands = plan.steps[s].kernel->overwrites;
    const std::vector<Placed>& inputs = wiring[s].inputs;
    int found = -1;
    for (const int operand : operands) {
      const int old = inputs[operand].storage;
      if (old < 0 || last_use[old] != s || storages[old].bytes != storages[wiring[s].output].bytes)
        continue;
      const auto reads_it = [&](const Placed& input) { return input.storage == old; };
      if (std::count_if(inputs.begin(), inputs.end(), reads_it) !=
          std::count_if(operands.begin(), operands.end(),
                        [&](int i) { return reads_it(inputs[i]); }))
        continue;
      if (storages[old].kind == Kind::argument && storages[old].index == argument) return old;
      if (found < 0 && storages[old].kind == Kind::temporary) found = old;
    }
    return found;
  };

  // New state is made in the place of the old by steps that can be undone, or that come after all
  // that can fail.
  for (std::size_t i = 0; i < state.size(); ++i) {
    std::vector<int> chain;
    int storage = state[i];
    while (storage >= 0 && storages[storage].kind == Kind::temporary &&
           (made_by[storage] > last_risk || plan.steps[made_by[storage]].kernel->can_undo)) {
      chain.push_back(storage);
      storage = reusable(made_by[storage], plan.state[i].argument);
    }
    if (storage < 0 || storages[storage].kind != Kind::argument) continue;
    plan.state[i].in_place = true;
    for (const int link : chain) {
      storages[link] = storages[storage];
      plan.steps[made_by[link]].on_state = true;
    }
  }

  Arena arena;
  arena.take(most_inputs * Extent{sizeof(void*)});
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
      const int old = reusable(s, -1);
      offsets[output] = old >= 0 ? offsets[old] : arena.take(storages[output].bytes);
      if (old >= 0) last_use[old] = never;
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
