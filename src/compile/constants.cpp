// Constant folding.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
using core::NodeId;

core::Digest Constants::digest(NodeId id) {
  while (std::ssize(digests_) <= id) {
    const core::Node& node = graph_[static_cast<NodeId>(digests_.size())];
    core::Digest next;
    if (!node.variable) {
      next = core::digest_of(node).add(graph_.device().get());
      for (const NodeId input : node.inputs) next.add(digests_[input]);
    }
    digests_.push_back(next);
  }
  return digests_[id];
}

std::shared_ptr<const Value> Constants::value(NodeId id, bool to_pack) {
  if (graph_[id].is_constant()) return std::make_shared<Value>(graph_[id].constant);
  return core::shared<Value>(digest(id), [&] {
    const Value made = evaluate({&id, 1}, to_pack)[0];
    return std::make_shared<Value>(core::in_row_major(to_pack ? core::transient(made) : made));
  });
}

Constants::Rows Constants::rows_of(NodeId id) {
  const core::Node& node = graph_[id];
  if (node.op->joined_axis && node.op->joined_axis(node.op) == 0) {
    std::vector<std::pair<Extent, Rows>> parts;
    for (const NodeId input : node.inputs)
      parts.emplace_back(graph_[input].shape[0], rows_of(input));
    return [parts](Extent begin, Extent end) {
      std::vector<Value> pieces;
      for (const auto& [count, rows] : parts) {
        if (begin < count && end > 0)
          pieces.push_back(rows(std::max<Extent>(begin, 0), std::min(end, count)));
        begin -= count, end -= count;
      }
      const core::Recording eager{nullptr};
      return pieces.size() == 1 ? pieces[0] : ops::concat(pieces, 0);
    };
  }
  if (node.op->is_by_rows && node.op->is_by_rows(node))
    return [op = node.op, rows = rows_of(node.inputs[0])](Extent begin, Extent end) {
      const core::Recording eager{nullptr};
      return ops::apply(op, {rows(begin, end)});
    };
  return [whole = value(id, true)](Extent begin, Extent end) {
    const core::Recording eager{nullptr};
    return core::transient(ops::slice(*whole, 0, begin, end));
  };
}

// No recursion, for a chain may be very long; and each value goes after its last use.
std::vector<Value> Constants::evaluate(std::span<const NodeId> ids, bool to_pack) {
  struct Needed {
    int uses = 0;
    Value value;
  };
  std::map<NodeId, Needed> needed;
  for (const NodeId id : ids) ++needed[id].uses;
  // Inputs have lower ids, so they are added ahead of this walk.
  for (auto it = needed.end(); it != needed.begin();) {
    auto& [at, need] = *--it;
    if (graph_[at].is_constant())
      need.value = graph_[at].constant;
    else if (const auto folded = core::find_shared(digest(at));
             folded && graph_[at].extra_outputs.empty())
      need.value = *static_cast<const Value*>(folded.get());
    else
      for (const NodeId input : graph_[at].inputs) ++needed[input].uses;
  }

  const core::Recording eager{nullptr};
  const core::DeviceScope device{graph_.device()};
  for (auto& [at, need] : needed) {
    if (need.value.ok()) continue;
    std::vector<Value> inputs;
    for (const NodeId input : graph_[at].inputs) {
      Needed& source = needed[input];
      inputs.push_back(--source.uses == 0 ? std::move(source.value) : source.value);
      if (to_pack && !graph_[at].is_view()) inputs.back() = core::transient(inputs.back());
    }
    const core::SiteScope site{graph_[at].site};
    const Outputs outputs = ops::emit(graph_[at], inputs);
    need.value = outputs.first;
    for (NodeId i = 1; i <= std::ssize(outputs.rest); ++i)
      if (const auto extra = needed.find(at + i); extra != needed.end())
        extra->second.value = outputs[i];
  }
  std::vector<Value> values;
  for (const NodeId id : ids) values.push_back(needed[id].value);
  return values;
}
}  // namespace onednnl::passes
