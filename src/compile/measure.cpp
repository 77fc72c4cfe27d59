// Timing the candidates of a task against each other, for `CompileOptions::measure_kernels`.
module;
#include <chrono>

#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Candidate;
using core::Dims;
using core::Task;
using core::text;

template <class Numbers>
std::string listed(const Numbers& numbers) {
  std::string out;
  for (const Extent number : numbers) out += text("{}{}", out.empty() ? "" : ",", number);
  return out;
}

/// All that a time depends on, but for the machine. Files keep it, so it holds no digest.
std::string describe_task(const Task& task, std::span<const Candidate> candidates) {
  std::string out;
  for (const core::Node& node : task.nodes) {
    std::span<const Extent> words = node.op.words();
    while (!words.empty() && words.back() == 0) words = words.first(words.size() - 1);
    out += text("{}<{}>({}) ", node.op->name, listed(words), listed(node.inputs));
  }
  out += "of";
  for (const core::Operand& operand : task.operands)
    out += text(" {}{}{}", operand.constant ? "constant " : "", operand.dtype, operand.shape);
  for (const Candidate& candidate : candidates) {
    out += text("; {}", candidate.name);
    for (std::size_t i = 0; i < task.operands.size(); ++i)
      if (!task[i].constant) out += text(" {}", *candidate.reads[i]);
    out += text(" to {}", candidate.writes[0]);
  }
  return out;
}

/// Numbers between -1 and 1 with no pattern that a kernel's guard would notice. Integers are 0.
Value made_up(core::DType dtype, const Dims& shape, const Dims& strides) {
  const Value places = ops::arange(core::DType::s64, 0, core::footprint(shape, strides), 1);
  const Value phases = ops::remainder(ops::multiply(places, 7919), 10007);
  const Value reals = ops::divide(ops::subtract(ops::cast(phases, core::DType::f32), 5003.5), 5010);
  const Value numbers = core::in_row_major(ops::cast(reals, dtype));
  return {dtype, {shape, strides, numbers.layout().offset}, numbers.buffer()};
}

/// A candidate that is built, with memory to run on.
class Trial {
 public:
  Trial(Task task, const Candidate& candidate, const core::Target& target,
        const core::Digest& digest)
      : device_(target.device), fence_(std::make_shared<core::DeviceBuffer>(device_, 0)) {
    for (std::size_t i = 0; i < task.operands.size(); ++i) {
      core::Operand& operand = task.operands[i];
      operand.strides = candidate.reads[i].value_or(core::row_major(operand.shape));
      const Value data = made_up(operand.dtype, operand.shape, operand.strides);
      operand.digest = core::Digest{digest}.add(i);
      if (operand.constant) operand.constant = [data] { return data; };
      command_.inputs.push_back({.address = held_.emplace_back(data).address()});
    }
    const core::Node& result = task.result();
    for (std::size_t i = 0; i < candidate.writes.size(); ++i) {
      const auto [dtype, shape] =
          i == 0 ? core::TensorSpec{result.dtype, result.shape} : result.extra_outputs[i - 1];
      held_.push_back(Value::allocate(dtype, {core::footprint(shape, candidate.writes[i])}));
      command_.outputs.push_back({.address = held_.back().address()});
    }
    command_.kernel = candidate.build(task, target, candidate);
    if (!command_.kernel) return;
    held_.push_back(Value::allocate(core::DType::u8, {command_.kernel->scratch_size}));
    command_.scratch.address = held_.back().address();
    time(1);
    repeats_ = std::clamp(static_cast<int>(shortest_turn / time(1)), 1, 1000);
  }

  void take_turn() {
    if (command_.kernel) times_.push_back(time(repeats_));
  }
  /// Infinity if it has not been built.
  double median() {
    std::sort(times_.begin(), times_.end());
    return times_.empty() ? std::numeric_limits<double>::infinity()
                          : times_[(times_.size() - 1) / 2];
  }

 private:
  static constexpr double shortest_turn = 100;

  /// The microseconds of each of so many runs.
  double time(int count) const {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) core::submit(*device_, {{&command_, 1}}, {}, {});
    core::to_host(fence_, 0, 0);  // Reading anything waits for a late queue.
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    return std::max(taken.count() / count, 1e-3);
  }

  core::DevicePtr device_;
  std::shared_ptr<core::DeviceBuffer> fence_;
  std::vector<Value> held_;
  core::Command command_;
  int repeats_ = 1;
  std::vector<double> times_;
};

/// The candidates take turns, so that a machine whose speed drifts treats them alike.
std::vector<double> race(const Task& task, std::span<const Candidate> candidates,
                         const core::Target& target, const std::string& description) {
  const core::Recording eager{nullptr};
  const core::Digest digest =
      core::Digest{}.add("made up").add_bytes(description.data(), description.size());
  std::vector<Trial> trials;
  for (const Candidate& candidate : candidates)
    trials.emplace_back(task, candidate, target, digest);
  std::vector<double> times(trials.size());
  for (int round = 0; round < 9; ++round) {
    const double fastest = *std::min_element(times.begin(), times.end());
    for (std::size_t c = 0; c < trials.size(); ++c) {
      if (round < 3 || times[c] < 1.5 * fastest) trials[c].take_turn();
      times[c] = trials[c].median();
    }
  }
  return times;
}
}  // namespace

struct Measurer::State {
  const core::Target& target;
  std::vector<core::Timing>& timings;
  std::string machine;
  /// This machine's nanoseconds, by the task and the candidate.
  std::map<std::pair<std::string, std::string>, std::int64_t> known = {};
};

Measurer::Measurer(const PlanOptions& options) {
  const core::Target& target = options.target;
  const auto& [accumulation, deterministic, fpmath] = target.attributes;
  state_ = std::make_unique<State>(
      target, *options.timings,
      text("{}; threads {}; attributes {},{},{}", target.device->provider().hardware(),
           target.threads, static_cast<int>(accumulation), static_cast<int>(deterministic),
           static_cast<int>(fpmath)));
  for (const auto& [machine, task, candidate, nanoseconds] : state_->timings)
    if (machine == state_->machine) state_->known[{task, candidate}] = nanoseconds;
}

Measurer::~Measurer() = default;

std::vector<double> Measurer::times(const Task& task, std::span<const Candidate> candidates) {
  const auto is_like_first = [&](const Candidate& candidate) {
    return std::string_view{candidate.name} == candidates[0].name;
  };
  if (std::all_of(candidates.begin(), candidates.end(), is_like_first)) return {};
  const std::string description = describe_task(task, candidates);
  std::vector<double> fresh, times;
  for (std::size_t c = 0; c < candidates.size(); ++c) {
    const std::pair key{description, text("{} {}", c, candidates[c].name)};
    if (!state_->known.contains(key)) {
      if (fresh.empty()) fresh = race(task, candidates, state_->target, description);
      state_->known[key] = std::isinf(fresh[c]) ? 0 : std::llround(fresh[c] * 1000);
      state_->timings.push_back({state_->machine, key.first, key.second, state_->known[key]});
    }
    const auto nanoseconds = static_cast<double>(state_->known[key]);
    times.push_back(nanoseconds > 0 ? nanoseconds / 1000 : std::numeric_limits<double>::infinity());
  }
  if (std::isinf(std::ranges::min(times))) times.clear();
  return times;
}
}  // namespace onednnl::passes
