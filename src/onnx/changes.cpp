// Which nodes of a segment change from one recording to the next, and which segments are alike.
module;
#include <atomic>
#include <mutex>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
using core::Digest;

/// So many recordings in a row must differ only in a light part.
constexpr int evidence = 3;

/// All that a recording has made of the nodes and values of a segment.
struct Snapshot {
  std::vector<Digest> nodes;
  std::unordered_map<Slot, Digest> contents;  ///< Of the values that were at hand.
};

Snapshot snapshot_of(const Segment& segment, Frame& frame) {
  const Facts& facts = frame.run.facts;
  Snapshot snapshot;
  std::unordered_map<Slot, Digest> shapes;
  const auto shape_of = [&](Slot slot) {
    const auto [entry, is_new] = shapes.try_emplace(slot);
    if (!is_new) return entry->second;
    const Operand operand = frame.get(slot);
    entry->second.add(operand.count, operand.value.ok() ? operand.value.shape() : Dims{});
    if (operand.value.ok() && !operand.value.graph())
      add_contents(snapshot.contents[slot], operand.value);
    return entry->second;
  };
  for (const Node* node : segment.nodes) {
    Digest& digest = snapshot.nodes.emplace_back();
    const bool decides = any_marked(node->outputs, facts.decides_shapes) || !node->blocks.empty();
    const auto add = [&](Slot slot, bool is_read) {
      if (slot == absent || facts.is_constant[slot]) return;
      digest.add(shape_of(slot));
      if (is_read && facts.decides_shapes[slot]) digest.add(snapshot.contents[slot]);
    };
    for (std::size_t i = 0; i < node->inputs.size(); ++i)
      add(node->inputs[i], decides || reads_data(*node, i));
    for (const Slot capture : node->captures) add(capture, true);
    for (const Slot output : node->outputs) add(output, false);
  }
  return snapshot;
}

/// The bytes of the constants that the chosen nodes read.
double weight_of(const Segment& segment, const Facts& facts, const std::vector<bool>& chosen) {
  std::vector<Slot> slots;
  for (std::size_t i = 0; i < chosen.size(); ++i)
    if (chosen[i]) for_each_operand(*segment.nodes[i], [&](Slot slot) { slots.push_back(slot); });
  make_distinct(slots);
  double bytes = 0;
  for (const Slot slot : slots) bytes += static_cast<double>(facts.bytes[slot]);
  return bytes;
}
}  // namespace

struct ChangeWatch::State {
  core::Mutex mutex;
  Snapshot last;
  Changes changes;
  int agreeing = 0;  ///< The recordings that `changes` covers.
  /// Heavy changes in a row. A model that always has them is soon no longer watched.
  std::atomic<int> failures = 0;
  Schedule parts;
  std::atomic<bool> has_parts = false;
};

ChangeWatch::ChangeWatch() : state_(std::make_unique<State>()) {}
ChangeWatch::~ChangeWatch() = default;

const Schedule* ChangeWatch::parts() const { return state_->has_parts ? &state_->parts : nullptr; }

const Schedule* Segment::parts() const { return watch ? watch->parts() : nullptr; }

void ChangeWatch::note(const Segment& segment, Frame& frame) {
  State& state = *state_;
  if (state.failures >= 16) return;
  Snapshot now = snapshot_of(segment, frame);
  const std::scoped_lock lock{state.mutex};
  if (state.has_parts || now.nodes == state.last.nodes) return;
  Changes& changes = state.changes;
  changes.nodes.resize(now.nodes.size());
  for (std::size_t i = 0; i < state.last.nodes.size(); ++i)
    if (now.nodes[i] != state.last.nodes[i]) changes.nodes[i] = true;
  for (const auto& [slot, contents] : state.last.contents)
    if (now.contents[slot] != contents) changes.contents.push_back(slot);
  state.last = std::move(now);
  const Facts& facts = frame.run.facts;
  if (8 * weight_of(segment, facts, changes.nodes) >=
      weight_of(segment, facts, std::vector<bool>(changes.nodes.size(), true))) {
    changes = {};
    state.agreeing = 1;
    ++state.failures;
  } else if (++state.agreeing >= evidence) {
    make_distinct(changes.contents);
    state.parts = cut_at_changes(frame.run, segment, changes);
    state.has_parts = true;
    state.last = {};
  }
}

Digest Likeness::operator()(const Segment& segment) {
  Digest digest;
  std::map<Slot, Extent> numbers;
  for (const Slot input : segment.inputs) numbers.try_emplace(input, numbers.size());
  for (const Segment::Known known : segment.known) digest.add(known);
  for (const Node* node : segment.nodes) add(digest, *node, numbers);
  for (const Slot output : segment.outputs) add(digest, output, numbers);
  return digest;
}

void Likeness::add(Digest& digest, const Node& node, std::map<Slot, Extent>& numbers) {
  digest.add(node.importer, node.version, node.inputs.size(), node.outputs.size());
  for (const auto& [name, attribute] : node.attributes) {
    const auto add_all = [&](const auto& list) {
      digest.add(list.size());
      for (const auto element : list) digest.add(element);
    };
    add_all(name);
    add_all(attribute.integers);
    add_all(attribute.reals);
    for (const std::string& each : attribute.texts) add_all(each);
    if (attribute.tensor.ok()) add_contents(digest, attribute.tensor);
  }
  for (const Slot input : node.inputs) add(digest, input, numbers);
  for (const Block& block : node.blocks) {
    digest.add(block.nodes.size());
    for (const Node& inner : block.nodes)
      if (!any_marked(inner.outputs, run_.facts.is_constant)) add(digest, inner, numbers);
    for (const Port& output : block.outputs) add(digest, output.slot, numbers);
  }
  for (const Slot output : node.outputs)
    digest.add(output == absent ? -1 : numbers.try_emplace(output, numbers.size()).first->second);
}

void Likeness::add(Digest& digest, Slot slot, std::map<Slot, Extent>& numbers) {
  if (slot != absent && run_.facts.is_constant[slot] && !numbers.contains(slot))
    digest.add(of_constant(slot));
  else
    digest.add(slot == absent ? -1 : numbers.try_emplace(slot, numbers.size()).first->second);
}

Digest Likeness::of_constant(Slot slot) {
  if (const auto found = constants_.find(slot); found != constants_.end()) return found->second;
  Digest digest;
  if (const Node* maker = run_.facts.makers[slot]; !maker) {
    add_contents(digest, run_.model.constants[slot]);
  } else if (depth_ == 64) {
    digest.add(slot);  // The end of so long a chain is like no other.
  } else {
    std::map<Slot, Extent> numbers;
    ++depth_;
    add(digest, *maker, numbers);
    --depth_;
    digest.add(numbers[slot]);
  }
  return constants_[slot] = digest;
}
}  // namespace onednnl::importer
