// Lays out a plan's memory: results in place where a kernel allows it, and the rest in one arena.
module;
#include <set>

#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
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

/// Notes for each step which others it reads from. A concat in place has many writers.
void link_steps(Plan& plan, std::span<const Wiring> wiring, std::span<const Location> roots) {
  std::vector<int> writer(roots.size(), -1);
  std::map<int, std::vector<int>> part_writers;
  for (int s = 0; s < std::ssize(wiring); ++s) {
    std::vector<int>& after = plan.steps[s].after;
    for (const Location& input : wiring[s].inputs) {
      if (input.storage < 0) continue;
      if (writer[input.storage] >= 0)
        after.push_back(writer[input.storage]);
      else if (const auto parts = part_writers.find(roots[input.storage].storage);
               parts != part_writers.end())
        after.insert(after.end(), parts->second.begin(), parts->second.end());
    }
    for (const Location& output : wiring[s].outputs) {
      writer[output.storage] = s;
      if (const int root = roots[output.storage].storage; root != output.storage)
        part_writers[root].push_back(s);
    }
  }
}
}  // namespace

void lay_out(Plan& plan, std::vector<Wiring> wiring, std::vector<Storage> storages,
             std::span<const int> state, int argument_count) {
  using Kind = Storage::Kind;
  // The parts of a concat have one lifetime: from here on, only the outermost storage counts.
  std::vector<Location> roots(storages.size());
  for (int i = static_cast<int>(storages.size()) - 1; i >= 0; --i) {
    roots[i] = storages[i].parent < 0 ? Location{i} : roots[storages[i].parent];
    roots[i].offset += storages[i].offset;
  }
  link_steps(plan, wiring, roots);

  constexpr int never = std::numeric_limits<int>::max();
  std::vector<int> last_use(storages.size(), -1), first_writer(storages.size(), -1);
  std::vector<bool> writes_part(wiring.size());
  int last_risk = -1;
  for (int s = 0; s < std::ssize(wiring); ++s) {
    auto& [inputs, outputs] = wiring[s];
    writes_part[s] = storages[outputs[0].storage].parent >= 0;
    for (std::vector<Location>* locations : {&inputs, &outputs}) {
      for (auto& [storage, offset] : *locations) {
        if (storage < 0) continue;
        offset += roots[storage].offset;
        storage = roots[storage].storage;
        last_use[storage] = s;
      }
    }
    for (const Location& output : outputs)
      if (first_writer[output.storage] < 0) first_writer[output.storage] = s;
    if (plan.check_finite || plan.commands[s].kernel->can_fail) last_risk = s;
  }
  for (const int storage : state) last_use[storage] = never;

  // A storage that its first writer may put a temporary over: one that dies there, and that the
  // step reads in no other way. It is the given argument's if that will do, and else a temporary.
  const auto reusable = [&](int output, int argument) {
    const int s = first_writer[output];
    if (writes_part[s] || wiring[s].outputs[0].storage != output) return -1;
    const std::vector<int>& operands = plan.commands[s].kernel->overwrites;
    const std::vector<Location>& inputs = wiring[s].inputs;
    int found = -1;
    for (const int operand : operands) {
      const int old = inputs[operand].storage;
      if (old < 0 || last_use[old] != s || storages[old].bytes != storages[output].bytes) continue;
      const auto reads_it = [&](const Location& input) { return input.storage == old; };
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
  const auto may_write_state = [&](int s) {
    return s > last_risk || plan.commands[s].kernel->can_undo;
  };
  for (std::size_t i = 0; i < state.size(); ++i) {
    std::vector<int> chain;
    int storage = state[i];
    while (storage >= 0 && storages[storage].kind == Kind::temporary &&
           may_write_state(first_writer[storage])) {
      chain.push_back(storage);
      storage = reusable(storage, plan.state[i].argument);
    }
    if (storage < 0 || storages[storage].kind != Kind::argument) continue;
    plan.state[i].in_place = true;
    for (const int link : chain) {
      storages[link] = storages[storage];
      plan.commands[first_writer[link]].writes_state = true;
    }
  }

  Arena arena;
  std::vector<Extent> offsets(storages.size());
  const auto address = [&](const Location& at) -> core::RelativeAddress {
    const Storage& where = storages[at.storage];
    if (where.kind == Kind::temporary) return {0, {.offset = offsets[at.storage] + at.offset}};
    return {1 + where.index + (where.kind == Kind::result ? argument_count : 0),
            {.offset = at.offset}};
  };
  const auto release = [&](int storage, int s) {
    if (storage < 0 || storages[storage].kind != Kind::temporary || last_use[storage] != s) return;
    arena.give_back(offsets[storage], storages[storage].bytes);
    last_use[storage] = never;
  };
  for (int s = 0; s < std::ssize(wiring); ++s) {
    core::Command& command = plan.commands[s];
    const auto& [inputs, outputs] = wiring[s];
    for (const Location& output : outputs) {
      const int storage = output.storage;
      if (storages[storage].kind == Kind::temporary && first_writer[storage] == s) {
        const int old = reusable(storage, -1);
        offsets[storage] = old >= 0 ? offsets[old] : arena.take(storages[storage].bytes);
        if (old >= 0) last_use[old] = never;
      }
      command.outputs.push_back(address(output));
    }
    const Extent scratch = arena.take(command.kernel->scratch_size);
    command.scratch = {0, {.offset = scratch}};
    if (!command.writes_state) arena.give_back(scratch, command.kernel->scratch_size);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].storage >= 0) command.inputs[i] = address(inputs[i]);
      release(inputs[i].storage, s);
    }
    for (const Location& output : outputs) release(output.storage, s);
  }
  for (std::size_t i = 0; i < state.size(); ++i) plan.state[i].offset = offsets[state[i]];
  plan.arena_size = arena.size();
}
}  // namespace onednnl::passes
