// Recording a callable as a program.
module;
#include "base/standard.hpp"
module onednnl.runtime;
import onednnl.runtime.leaves;

namespace onednnl::runtime {
namespace {
class Recorder final : public Tracer {
 public:
  explicit Recorder(const core::DevicePtr& device)
      : program{std::make_shared<core::Graph>(device)} {}
  ~Recorder() override { program.graph->close(); }

  /// Refuses a function whose calls would silently lose some of its work.
  void check_effects() const {
    core::check(
        program.graph.use_count() == 1, Errc::invalid_graph,
        "it assigns a tensor to something that it has captured, which a plan cannot repeat: make "
        "that a reference argument");
    const auto& expectations = program.graph->expected_uses;
    const std::vector<int> uses = expectations.empty() ? std::vector<int>{} : program.count_uses();
    for (const auto& [nodes, error] : expectations)
      if (std::none_of(nodes.begin(), nodes.end(), [&](core::NodeId id) { return uses[id] > 0; }))
        core::raise(error);
    for (const auto& [keys, where] : program.graph->cache_writes)
      if (is_dropped(keys)) core::raise(lost_tokens(where));
  }

  void begin(Walk arguments) override {
    const Leaves leaves{arguments};
    structure_ = leaves.structure;
    for (Value* value : leaves.values) {
      *value = program.graph->input(value->dtype(), value->shape());
      program.inputs.push_back(value->node());
    }
    watch_.emplace();
  }

  void end(Walk arguments, Walk result) override {
    captures = watch_->stop();
    const Leaves results{result}, after{arguments};
    for (Value* value : results.checked().values)
      program.outputs.push_back(program.graph->adopt(std::exchange(*value, {})).node());
    core::check(after.structure == structure_, Errc::invalid_graph,
                "the function changes a setting or the length of a list in its state; what changes "
                "between calls must be a tensor");
    after.checked();
    for (int i = 0; i < std::ssize(after.values); ++i) {
      const Value value = program.graph->adopt(*after.values[i]);
      if (value.node() == program.inputs[i]) continue;
      const core::Dims& before = (*program.graph)[program.inputs[i]].shape;
      core::check(value.shape() == before, Errc::invalid_shape,
                  "state must keep its shape, and {} became {}", before, value.shape());
      program.outputs.push_back(value.node());
      state.push_back(i);
    }
  }

  core::Program program;
  std::vector<int> state;
  std::vector<CaptureWatch::Capture> captures;

 private:
  /// Whether a node is an argument that is not state, and that no result could be a new value of.
  bool is_dropped(core::NodeId id) const {
    const auto argument = std::ranges::find(program.inputs, id);
    const core::Graph& graph = *program.graph;
    const auto results = std::span{program.outputs}.first(program.outputs.size() - state.size());
    return argument != program.inputs.end() &&
           std::ranges::count(state, argument - program.inputs.begin()) == 0 &&
           std::ranges::none_of(results, [&](core::NodeId result) {
             return graph[result].shape == graph[id].shape;
           });
  }

  core::Digest structure_;
  std::optional<CaptureWatch> watch_;
};
}  // namespace

void expect_use(std::span<const Value> values, const char* complaint) {
  core::Graph* graph = core::Recording::graph_for({});
  std::vector<core::NodeId> nodes;
  for (const Value& value : values)
    if (graph && value.graph().get() == graph && (*graph)[value.node()].variable)
      nodes.push_back(value.node());
  if (nodes.empty()) return;
  const core::Site& site = core::current_site();
  graph->expected_uses.push_back(
      {nodes, {Errc::invalid_graph, core::text("{}: {}", site.name, complaint), site.where}});
}

Trace record(const Call& call, const core::DevicePtr& device, CaptureHistory& captures) {
  Recorder recorder{device};
  std::shared_ptr<const void> result;
  {
    const core::Recording recording{recorder.program.graph.get()};
    result = call.trace(recorder);
  }
  recorder.check_effects();
  return {recorder.program, recorder.state, result, captures.add(recorder.captures)};
}
}  // namespace onednnl::runtime
