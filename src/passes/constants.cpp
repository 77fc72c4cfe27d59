// Constant folding.
module;
#include <map>
#include <memory>
#include <span>
#include <vector>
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

std::shared_ptr<const Value> Constants::value(NodeId id) {
  if (graph_[id].op == core::Op::constant) return std::make_shared<Value>(graph_[id].constant);
  return core::shared<Value>(digest(id), [&] {
    return std::make_shared<Value>(core::in_row_major(evaluate({&id, 1})[0]));
  });
}

void Constants::release(NodeId id) {
  for (std::vector left{id}; !left.empty();) {
    const NodeId at = left.back();
    left.pop_back();
    if (released_[at]) continue;
    released_[at] = true;
    if (graph_[at].op == core::Op::constant) graph_[at].constant.buffer()->drop_pages();
    left.insert(left.end(), graph_[at].inputs.begin(), graph_[at].inputs.end());
  }
}

// No recursion, for a chain may be very long; and each value goes after its last use.
std::vector<Value> Constants::evaluate(std::span<const NodeId> ids) {
  struct Needed {
    int uses = 0;
    Value value;
  };
  std::map<NodeId, Needed> needed;
  for (const NodeId id : ids) ++needed[id].uses;
  // Inputs have lower ids, so they are added ahead of this walk.
  for (auto it = needed.end(); it != needed.begin();) {
    auto& [at, need] = *--it;
    if (graph_[at].op == core::Op::constant)
      need.value = graph_[at].constant;
    else if (const auto folded = core::find_shared(digest(at)))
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
    }
    const core::SiteScope site{graph_[at].site};
    need.value = ops::emit(graph_[at], inputs);
  }
  std::vector<Value> values;
  for (const NodeId id : ids) values.push_back(needed[id].value);
  return values;
}
}  // namespace onednnl::passes
