// Reverse-mode differentiation. It appends ordinary ops to the graph that is being recorded, so it
// comes before every other pass, and can be applied to its own result.
module;
#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Dims;
using core::Node;
using core::NodeId;
using core::Op;

Value zeros(const Value& like, const Dims& shape) {
  return ops::broadcast_to(like.graph()->adopt(ops::scalar(like.dtype(), 0)), shape);
}

core::Site gradient_site(const core::Site& site) {
  return {core::lasting_name(core::text("gradient of {}", site.name)), site.where};
}

void add_to(Value& total, const Value& part) {
  total = total.ok() ? ops::binary(Op::add, total, part) : part;
}

/// The gradient of one node, as it arrives from the nodes that use it.
class Total {
 public:
  void add(const Value& part) { add_to(whole_, part); }
  void add_slice(const Value& part, const core::Params& slice) {
    add_to(slices_[{slice.axis, slice.start, slice.start + part.shape()[slice.axis]}], part);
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

ops::Gradients gradients_by_parts(const ops::Backward& backward) {
  std::vector<Value> own;
  for (const Value& input : backward.inputs) own.push_back(ops::alias(input));
  return differentiate(ops::decompose(backward.node, own), backward.upstream, own);
}
}  // namespace

std::vector<Value> differentiate(const Value& output, const Value& upstream,
                                 std::span<const Value> sources) {
  if (sources.empty()) return {};
  const std::shared_ptr<core::Graph> graph = sources[0].graph();
  const NodeId last = graph->adopt(output).node();

  // The nodes that a gradient can flow through, on its way to a source.
  std::map<NodeId, Total> totals;
  std::set<NodeId> ends;
  for (const Value& source : sources) totals[*ends.insert(source.node()).first];
  for (NodeId id = *ends.begin(); id <= last; ++id) {
    const Node& node = (*graph)[id];
    if (core::is_floating(node.dtype) && node.op != Op::detach && node.shape.product() > 0 &&
        std::any_of(node.inputs.begin(), node.inputs.end(),
                    [&](NodeId input) { return totals.contains(input); }))
      totals[id];
  }

  if (totals.contains(last)) totals[last].add(graph->adopt(upstream));
  for (auto at = totals.rbegin(); at != totals.rend(); ++at) {
    if (ends.contains(at->first)) continue;
    const Node node = (*graph)[at->first];  // A copy, for recording moves the graph's.
    const core::SiteScope site{gradient_site(node.site)};
    ops::Backward backward{node, {}, {graph, at->first}, at->second.take(node.shape)};
    if (!backward.upstream.ok()) continue;
    if (node.op == Op::slice && node.params.step == 1) {
      totals[node.inputs[0]].add_slice(backward.upstream, node.params);
      continue;
    }
    std::vector<Value> inputs;
    for (const NodeId input : node.inputs) inputs.emplace_back(graph, input);
    backward.inputs = inputs;
    const ops::Gradients parts =
        ops::has_gradient_by_parts(node) ? gradients_by_parts(backward) : ops::gradients(backward);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const auto total = totals.find(node.inputs[i]);
      if (total == totals.end() || parts[i].is_empty()) continue;
      if (!parts[i].ok()) core::raise(parts[i].error());
      total->second.add(graph->adopt(parts[i]));
    }
  }

  std::vector<Value> gradients;
  for (const Value& source : sources) {
    const Value total = totals[source.node()].take(source.shape());
    gradients.push_back(total.ok() ? total : zeros(source, source.shape()));
  }
  return gradients;
}
}  // namespace onednnl::passes
