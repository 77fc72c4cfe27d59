// A part of an explicit graph, as a callable.
module;
#include "base/standard.hpp"
module onednnl.runtime;
import onednnl.passes;
import onednnl.runtime.leaves;

namespace onednnl::runtime {
using core::check;
using core::Dims;

Subgraph::Subgraph(const std::shared_ptr<core::Graph>& graph, Walk inputs, Walk outputs)
    : program_(
          std::make_shared<core::Program>(passes::simplify(ends(graph, inputs, outputs), false))) {}

core::Program Subgraph::ends(const std::shared_ptr<core::Graph>& graph, Walk inputs, Walk outputs) {
  core::Program program{graph};
  const Leaves parameters{inputs}, results{outputs};
  for (const Value* input : parameters.checked().values) {
    check(input->graph() == graph && (*graph)[input->node()].is_input(), Errc::invalid_graph,
          "{}, at place {} of the inputs, is not an input of this graph", *input,
          program.inputs.size());
    check(std::count(program.inputs.begin(), program.inputs.end(), input->node()) == 0,
          Errc::invalid_graph, "the input {} is listed twice", *input);
    program.inputs.push_back(input->node());
  }
  for (Value* output : results.checked().values)
    program.outputs.push_back(graph->adopt(std::exchange(*output, {})).node());
  std::vector<int> uses = program.count_uses();
  for (const core::NodeId input : program.inputs) uses[input] = 0;
  for (core::NodeId id = 0; id < graph->size(); ++id) {
    const core::Node& node = (*graph)[id];
    check(!node.is_input() || uses[id] == 0, Errc::invalid_graph,
          "an output depends on the input {}{} of {}, which is not listed", node.dtype, node.shape,
          node.site.where);
  }
  return program;
}

void Subgraph::replay(Walk arguments, Walk results) const {
  std::vector<Value> inputs;
  const Leaves leaves{arguments};
  for (const Value* argument : leaves.checked().values) {
    const Dims& expected = (*program_->graph)[program_->inputs[inputs.size()]].shape;
    check(argument->shape() == expected, Errc::invalid_shape,
          "argument {} is {}, and the graph's input has the shape {}", inputs.size(), *argument,
          expected);
    inputs.push_back(*argument);
  }
  const std::vector<Value> outputs = passes::replay(*program_, inputs);
  Filler filler{outputs};
  results(filler);
}

void Subgraph::exemplify(Walk arguments) const {
  // Warming reads no element, so these buffers are never allocated.
  const auto unread = [](Extent /*offset*/, std::span<std::byte> /*to*/) {};
  std::vector<Value> examples;
  for (const core::NodeId id : program_->inputs) {
    const core::Node& input = (*program_->graph)[id];
    const Extent size = input.shape.product() * core::size_of(input.dtype);
    examples.emplace_back(
        input.dtype, core::Layout{input.shape, core::row_major(input.shape)},
        std::make_shared<core::DeviceBuffer>(program_->graph->device(), size, unread));
  }
  Filler filler{examples};
  arguments(filler);
}
}  // namespace onednnl::runtime
