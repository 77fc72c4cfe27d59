// Reverse-mode differentiation. It appends ordinary ops to the graph that is being recorded, so it
// comes before every other pass, and can be applied to its own result.
module;
#include <range/v3/algorithm/any_of.hpp>
#include <range/v3/algorithm/max.hpp>
#include <set>

#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Dims;
using core::Node;
using core::NodeId;

Value zeros(const Value& like, const Dims& shape) {
  return ops::broadcast_to(like.graph()->adopt(ops::scalar(like.dtype(), 0)), shape);
}

core::Site gradient_site(const core::Site& site) {
  return {core::lasting_name(core::text("gradient of {}", site.name)), site.where};
}

void add_to(Value& total, const Value& part) { total = total.ok() ? ops::add(total, part) : part; }

/// The gradient of one node, as it arrives from the nodes that use it.
class Total {
 public:
  void add(const Value& part) { add_to(whole_, part); }
  void add_slice(const Value& part, const ops::Slice& slice) {
    add_to(slices_[{slice.axis, slice.start, slice.start + slice.count}], part);
  }

  /// Slices that do not overlap are joined, so that a loop over steps stays linear.
  Value take(const Dims& shape) {
    for (auto next = slices_.begin(); next != slices_.end();) {
      const Extent axis = std::get<0>(next->first);
      std::vector<Value> parts;
      Extent done = 0;
      for (; next != slices_.end(); ++next) {
        const auto [along, start, end] = next->first;
        if (along != axis || start < done) break;
        parts.push_back(zeros(next->second, shape.with(axis, start - done)));
        parts.push_back(next->second);
        done = end;
      }
      parts.push_back(zeros(parts.back(), shape.with(axis, shape[axis] - done)));
      add(ops::concat(parts, static_cast<int>(axis)));
    }
    return whole_;
  }

 private:
  Value whole_;
  std::map<std::tuple<Extent, Extent, Extent>, Value> slices_;
};

/// A value, and the gradient of what is differentiated with respect to it.
struct Seed {
  Value output, upstream;
};

std::vector<Value> backpropagate(std::span<const Seed> seeds, std::span<const Value> sources);

/// `upstreams` has a gradient, or an empty value, for each output.
std::vector<Value> gradients_by_parts(const Node& node, std::span<const Value> inputs,
                                      std::span<const Value> upstreams) {
  std::vector<Value> sources;
  for (const Value& input : inputs) sources.push_back(ops::alias(input));
  const Outputs outputs = ops::decompose(node, sources);
  std::vector<Seed> seeds;
  for (std::size_t i = 0; i < upstreams.size(); ++i)
    if (upstreams[i].ok()) seeds.push_back({outputs[i], upstreams[i]});
  return backpropagate(seeds, sources);
}

std::vector<Value> backpropagate(std::span<const Seed> seeds, std::span<const Value> sources) {
  const std::shared_ptr<core::Graph> graph = sources[0].graph();
  std::vector<NodeId> starts;
  for (const Seed& seed : seeds) starts.push_back(graph->adopt(seed.output).node());

  // The nodes that a gradient can flow through, on its way to a source.
  std::map<NodeId, Total> totals;
  std::set<NodeId> ends;
  const auto is_reached = [&](NodeId id) { return totals.contains(id); };
  for (const Value& source : sources) totals[*ends.insert(source.node()).first];
  for (NodeId id = *ends.begin(), last = ranges::max(starts); id <= last; ++id) {
    const Node& node = (*graph)[id];
    if (core::is_floating(node.dtype) && !node.op->stops_gradient && node.shape.product() > 0 &&
        ranges::any_of(node.inputs, is_reached))
      totals[id];
  }

  for (std::size_t i = 0; i < seeds.size(); ++i)
    if (is_reached(starts[i])) totals[starts[i]].add(graph->adopt(seeds[i].upstream));
  for (auto at = totals.rbegin(); at != totals.rend(); ++at) {
    const NodeId id = at->first;
    const Node node = (*graph)[id];  // A copy, for recording moves the graph's.
    if (ends.contains(id) || node.is_extra_output()) continue;
    const core::SiteScope site{gradient_site(node.site)};
    std::vector<Value> upstreams;
    for (NodeId output = id; output <= id + std::ssize(node.extra_outputs); ++output)
      upstreams.push_back(is_reached(output) ? totals[output].take(Dims{(*graph)[output].shape})
                                             : Value{});
    if (!ranges::any_of(upstreams, &Value::ok)) continue;
    if (const auto* slice = node.op.get_if<ops::Slice>(); slice && slice->step == 1) {
      totals[node.inputs[0]].add_slice(upstreams[0], *slice);
      continue;
    }
    const std::vector<Value> inputs = graph->inputs_of(id);
    const std::vector<Value> parts =
        node.op->has_gradient_by_parts
            ? gradients_by_parts(node, inputs, upstreams)
            : ops::gradients({node, {node.given, inputs}, {graph, id}, upstreams[0]});
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!is_reached(node.inputs[i]) || parts[i].is_empty()) continue;
      if (!parts[i].ok()) core::raise(parts[i].error());
      totals[node.inputs[i]].add(graph->adopt(parts[i]));
    }
  }

  std::vector<Value> gradients;
  for (const Value& source : sources) {
    const Value total = totals[source.node()].take(source.shape());
    gradients.push_back(total.ok() ? total : zeros(source, source.shape()));
  }
  return gradients;
}
}  // namespace

std::vector<Value> differentiate(const Value& output, const Value& upstream,
                                 std::span<const Value> sources) {
  if (sources.empty()) return {};
  const Seed seed{output, upstream};
  return backpropagate({&seed, 1}, sources);
}
}  // namespace onednnl::passes
