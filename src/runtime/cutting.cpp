// Cuts an explicit graph into oneDNN's partitions.
module;
#include "base/standard.hpp"
module onednnl.runtime.partitions;
import onednnl.ops;
import onednnl.passes;
import onednnl.runtime;
#include "runtime/cutting.hpp"

namespace onednnl::runtime {
namespace {
using core::Node;
using core::NodeId;

class Cutter {
 public:
  Cutter(std::shared_ptr<const PreparedGraph> prepared, const core::Partitioner& partitioner)
      : prepared_(std::move(prepared)),
        graph_(*prepared_->program.graph),
        partitioner_(partitioner) {}

  std::vector<Piece> cut(PartitionPolicy policy) {
    std::vector<NodeId> supported;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!prepared_->is_computed(id)) continue;
      Piece alone = piece_of({id});
      if (alone.library && policy == PartitionPolicy::fusion)
        supported.push_back(id);
      else
        pieces_.push_back(std::move(alone));
    }
    // oneDNN also fuses what it gets wrong. Such a set loses its longest sound start, and the rest
    // goes back to oneDNN.
    std::vector<std::vector<NodeId>> pending{supported};
    while (!pending.empty()) {
      const std::vector<NodeId> nodes = std::move(pending.back());
      pending.pop_back();
      if (nodes.empty()) continue;
      for (const std::vector<NodeId>& set : partitioner_.fuse(graph_, nodes, prepared_->target))
        pending.emplace_back(set.begin() + take_start(set), set.end());
    }
    // Only the last node of a piece is read by others.
    std::ranges::sort(pieces_, {}, [](const Piece& piece) { return piece.group.nodes.back(); });
    return std::move(pieces_);
  }

 private:
  Piece piece_of(std::vector<NodeId> nodes) const {
    Piece piece{{graph_, std::move(nodes)}};
    std::vector<std::size_t> ids;
    for (const auto* list : {&piece.group.sources, &piece.group.nodes})
      for (const NodeId id : *list) ids.push_back(prepared_->port(id).id);
    piece.library = partitioner_.partition(piece.group.task, ids, prepared_->target);
    return piece;
  }

  /// Whether only the last of some nodes is needed by any other.
  bool is_closed(std::span<const NodeId> nodes) const {
    return std::all_of(nodes.begin(), nodes.end() - 1, [&](NodeId inner) {
      Extent uses = 0;
      for (const NodeId id : nodes) uses += std::ranges::count(graph_[id].inputs, inner);
      return uses == prepared_->uses[inner];
    });
  }

  /// Returns how many nodes it has taken.
  Extent take_start(std::span<const NodeId> set) {
    for (Extent count = std::ssize(set);; --count) {
      if (!is_closed(set.first(count))) continue;
      Piece piece = piece_of({set.begin(), set.begin() + count});
      if (!piece.library && count > 1) continue;
      pieces_.push_back(std::move(piece));
      return count;
    }
  }

  std::shared_ptr<const PreparedGraph> prepared_;
  const core::Graph& graph_;
  const core::Partitioner& partitioner_;
  std::vector<Piece> pieces_;
};

/// One tensor is one port, which cannot be both read and written, or written to two places.
core::Program with_distinct_ends(core::Program ends) {
  std::map<NodeId, std::size_t> places;
  for (std::size_t i = 0; i < ends.outputs.size(); ++i) {
    const Node& node = (*ends.graph)[ends.outputs[i]];
    core::check(!node.is_input(), Errc::invalid_graph,
                "output {} is the input of {} itself, so no partition would write it", i,
                node.site.where);
    const auto [first, is_new] = places.try_emplace(ends.outputs[i], i);
    core::check(is_new, Errc::invalid_graph,
                "the outputs {} and {} are one tensor, the {} of {}, and so have only one port",
                first->second, i, node.site.name, node.site.where);
  }
  return ends;
}
}  // namespace

PreparedGraph::PreparedGraph(const core::Program& ends, core::Target on)
    : target(std::move(on)),
      program(passes::prepare_partitions(ends, target)),
      constants(*program.graph),
      users_graph_(ends.graph),
      first_id_(ends.graph->size()),
      first_copy_(program.graph->size()) {
  core::Graph& graph = *program.graph;
  for (std::size_t i = 0; i < ends.inputs.size(); ++i)
    users_nodes_[program.inputs[i]] = ends.inputs[i];
  for (std::size_t i = 0; i < ends.outputs.size(); ++i) {
    NodeId& output = program.outputs[i];
    const auto [known, is_new] = users_nodes_.try_emplace(output, ends.outputs[i]);
    if (graph[output].variable && is_new) continue;
    // The passes have made it a constant, or one with another end. It needs a port of its own.
    if (is_new) users_nodes_.erase(known);
    const core::SiteScope site{(*ends.graph)[ends.outputs[i]].site};
    output = ops::apply(ops::Reshape{graph[output].shape}, {{program.graph, output}}).node();
    users_nodes_[output] = ends.outputs[i];
  }
  uses = program.count_uses();
  if (graph.size() > 0) constants.digest(graph.size() - 1);
}

bool PreparedGraph::is_computed(NodeId id) const {
  const Node& node = (*program.graph)[id];
  return uses[id] > 0 && !is_constant(id) && !node.is_input() && !node.is_extra_output();
}

bool PreparedGraph::is_constant(NodeId id) const {
  return !(*program.graph)[id].variable && id < first_copy_;
}

Port PreparedGraph::port(NodeId id) const {
  Port port = port_of(program.graph, {program.graph, id});
  port.is_constant = is_constant(id);
  port.id += first_id_;
  if (const auto end = users_nodes_.find(id); end != users_nodes_.end()) {
    port.graph = users_graph_;
    port.id = port.node = end->second;
  }
  return port;
}

std::vector<std::shared_ptr<const Partition>> partitions(const std::shared_ptr<core::Graph>& graph,
                                                         core::Walk inputs, core::Walk outputs,
                                                         PartitionPolicy policy,
                                                         const Attributes& attributes) {
  core::check(core::is_one_of(policy, PartitionPolicy::fusion, PartitionPolicy::debug),
              Errc::invalid_arguments, "the policy is none of its enumerators");
  check_attributes(attributes);
  const core::DevicePtr& device = graph->device();
  const auto* partitioner = dynamic_cast<const core::Partitioner*>(&device->provider());
  core::check(partitioner != nullptr, Errc::unimplemented, "oneDNN does not run on {}",
              device->name);
  const core::Recording eager{nullptr};
  const core::DeviceScope scope{device};
  const auto prepared = std::make_shared<const PreparedGraph>(
      with_distinct_ends(Subgraph::ends(graph, inputs, outputs)),
      core::Target{.device = device,
                   .threads = core::usable_threads(device->threads),
                   .attributes = attributes,
                   .route = Route::graph,
                   .wants_partitions = true});

  // Each partition expects its inputs in the layouts that those before it are to write.
  std::map<NodeId, core::Dims> written;
  std::vector<std::shared_ptr<const Partition>> found;
  for (Piece& piece : Cutter{prepared, *partitioner}.cut(policy)) {
    passes::Group& group = piece.group;
    for (std::size_t i = 0; i < group.sources.size(); ++i)
      if (const auto strides = written.find(group.sources[i]); strides != written.end())
        group.task.operands[i].strides = strides->second;
    if (piece.library) written[group.nodes.back()] = piece.library->writes(group.task);
    found.push_back(make_partition(prepared, std::move(piece)));
  }
  return found;
}
}  // namespace onednnl::runtime
