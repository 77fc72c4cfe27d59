// Differentiating a function of a model, and what its layers need meanwhile.
module;
#include "base/standard.hpp"
module onednnl.train;
import onednnl.io;
import onednnl.ops;
import onednnl.passes;
import onednnl.runtime.leaves;

namespace onednnl::train {
struct Tape::State {
  core::ContextScope<&core::ThreadContext::tape> scope{this};
  State* outer = static_cast<State*>(scope.outer());
  std::shared_ptr<core::Graph> graph;
  /// What the function and the gradient rules make has to be within the graph's reach.
  std::optional<core::DeviceScope> device;
  /// Nothing else was being recorded, so the results are computed at the end. Only the ops that
  /// depend on the model are then recorded, and a captured `Rng` moves on as ever.
  bool is_eager = false;
  std::vector<io::Slot> slots;
  std::vector<Value> sources;
  /// For each slot: what the function sees in it, and for a buffer what it is to hold.
  std::vector<std::pair<Value, Value>> values;

  ~State() {
    if (is_eager) graph->close();
  }

  void choose_graph(Walk others) {
    std::vector<Value> all;
    for (const io::Slot& slot : slots)
      if (slot.value->ok()) all.push_back(*slot.value);
    for (const Value* other : runtime::Leaves{others}.values)
      if (other->ok()) all.push_back(*other);
    if (core::Graph* recorded = core::Recording::graph_for(all))
      graph = recorded->shared_from_this();
    else if (outer && outer->graph)
      graph = outer->graph;
    else
      graph = std::make_shared<core::Graph>(all.empty() ? core::current_device() : all[0].device()),
      is_eager = true;
    if (!graph->device()->is_host()) device.emplace(graph->device());
  }

  void evaluate(std::vector<Value*> wanted) {
    std::erase_if(wanted, [&](const Value* value) { return value->graph() != graph; });
    core::Program program{graph};
    for (const Value* value : wanted) program.outputs.push_back(value->node());
    program = passes::simplify(program, true);
    // A user's op may differentiate something of its own while it runs.
    const std::shared_ptr<core::Graph> recorded = std::exchange(graph, {});
    is_eager = false;
    recorded->close();
    for (core::NodeId id = 0; id < program.graph->size(); ++id)
      if ((*program.graph)[id].is_collective()) program.outputs.push_back(id);
    const std::vector<Value> results = passes::Constants{*program.graph}.evaluate(program.outputs);
    for (std::size_t i = 0; i < wanted.size(); ++i) *wanted[i] = results[i];
  }
};

Tape::Tape(Walk model, Walk others) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.slots = io::slots_of(model);
  state.choose_graph(others);
  for (std::size_t i = 0; i < state.slots.size(); ++i) {
    const io::Slot& slot = state.slots[i];
    Value& value = *slot.value;
    const Value before = value;
    if (slot.source == i) {
      if (!value.ok()) core::raise(value.error());
      // Each gets a node of its own, for two fields may hold one tensor.
      if (!slot.type.trained || io::is_trained(slot)) value = ops::alias(state.graph->adopt(value));
      if (io::is_trained(slot)) state.sources.push_back(value);
    }
    state.values.emplace_back(value, before);
  }
  for (const io::Slot& slot : state.slots) *slot.value = *state.slots[slot.source].value;
}

Tape::~Tape() = default;

void Tape::finish(Walk result) {
  State& state = *state_;
  std::vector<Value*> wanted = runtime::Leaves{result}.checked().values;
  {
    const core::Recording recording{state.graph.get()};
    const Value& loss = *wanted.at(0);
    const std::vector<Value> gradients =
        passes::differentiate(loss, ops::scalar(loss.dtype(), 1), state.sources);
    auto next = gradients.begin();
    for (std::size_t i = 0; i < state.slots.size(); ++i) {
      const io::Slot& slot = state.slots[i];
      Value& value = *slot.value;
      if (slot.source != i) continue;
      value = io::is_trained(slot) ? *next++
              : slot.type.trained  ? ops::broadcast_to(ops::scalar(value.dtype(), 0), value.shape())
                                   : state.values[i].second;
      if (!value.ok()) core::raise(value.error());
      wanted.push_back(&value);
    }
  }
  // A buffer or a further output may be a view that was passed in.
  for (Value* value : wanted)
    if (value->buffer() && value->buffer()->is_borrowed()) *value = core::owned_copy(*value);
  if (state.is_eager) state.evaluate(wanted);
  for (const io::Slot& slot : state.slots) *slot.value = *state.slots[slot.source].value;
}

void spoil(Walk values, const Error& error) {
  for (Value* value : runtime::Leaves{values}.values) *value = Value{error};
}

Value* next_value_of(const Value& buffer) {
  for (auto* tape = static_cast<Tape::State*>(core::thread_context().tape); tape;
       tape = tape->outer)
    for (auto& [seen, next] : tape->values)
      if (seen.is(buffer)) return &next;
  return nullptr;
}

struct Streams::State final : core::Walker {
  struct Field {
    std::int64_t index = 0, uses = 0;
  };
  std::map<std::pair<const void*, const void*>, Field> fields;
  Field strangers;  ///< Layers that are no part of the model share one count.
  Value key;

  bool enter(std::string_view /*name*/, std::size_t /*index*/, const core::FieldId& id) override {
    fields.try_emplace({id.address, id.type}, Field{std::ssize(fields) + 1});
    return true;
  }
  void tensor(Value& /*value*/, const core::TensorType& /*type*/,
              const core::FieldId& /*id*/) override {}
};

Streams::Streams(Walk model, Value& random_state) : state_(std::make_shared<State>()) {
  model(*state_);
  state_->key =
      core::attempt(core::current_site(), {}, [&] { return ops::split_state(random_state); });
}

Value Streams::next(const core::FieldId& layer) const {
  if (!state_->key.ok()) core::raise(state_->key.error());
  const auto found = state_->fields.find({layer.address, layer.type});
  State::Field& field = found == state_->fields.end() ? state_->strangers : found->second;
  return ops::stream_of(state_->key, (field.index << 32) + field.uses++);
}
}  // namespace onednnl::train
