module;
#include "base/standard.hpp"
module onednnl.cpu;

namespace onednnl::cpu {
namespace {
using core::Candidate;

/// oneDNN gets a step for which it takes at most so many times as long as we do.
constexpr double tolerance = 1.03;
/// The handicap of a candidate that runs only if the other does not build.
constexpr double last_resort = 1e9;

class CpuProvider final : public core::Provider, public core::Partitioner {
 public:
  CpuProvider(std::shared_ptr<const onednn::Library> library, bool prefers_onednn)
      : onednn_(std::move(library)), prefers_onednn_(prefers_onednn) {}

  void offer(const core::Task& task, const core::Target& target,
             std::vector<Candidate>& candidates) const override {
    if (prefers_onednn_ && target.route != Route::graph) {
      core::Target on_graph = target;
      on_graph.route = Route::graph;
      return offer(task, on_graph, candidates);
    }
    // oneDNN's come first, for only they can fail to build, and a failure is known by its position.
    const std::size_t first = candidates.size();
    onednn_->offer(task, target, candidates);
    const std::size_t count = candidates.size() - first;
    refine(std::span{candidates}.subspan(first), task,
           [&] { return onednn_->vectors(task, target); });
    // On the graph route a heavy op goes to oneDNN, with as long an epilogue as that takes.
    const bool is_reserved = target.route == Route::graph && task.first().op->multiplications;
    if (is_reserved && task.nodes.size() > 1 && count == 0 && takes_head(task, target)) return;
    native::provider().offer(task, target, candidates);
    const std::span all = std::span{candidates}.subspan(first);
    refine(all.subspan(count), task, native::vectors);
    for (Candidate& theirs : all.first(count))
      steer(theirs, all.subspan(count), target, is_reserved);
  }

  bool sums_int8_exactly() const override { return onednn_->sums_int8_exactly(); }
  std::string hardware() const override {
    return native::provider().hardware() + ", " + onednn_->hardware();
  }

  std::vector<std::vector<core::NodeId>> fuse(const core::Graph& graph,
                                              std::span<const core::NodeId> nodes,
                                              const core::Target& target) const override {
    return onednn_->fuse(graph, nodes, target);
  }
  std::shared_ptr<const core::LibraryPartition> partition(
      const core::Task& task, std::span<const std::size_t> ids,
      const core::Target& target) const override {
    return onednn_->partition(task, ids, target);
  }

 private:
  template <class Vectors>
  static void refine(std::span<Candidate> candidates, const core::Task& task,
                     const Vectors& vectors) {
    if (candidates.empty()) return;
    const std::optional<core::Task> layer = native::without_prologue(task);
    if (!layer && !task.first().op->multiplications) return;
    for (Candidate& candidate : candidates)
      refine_estimate(candidate, layer ? *layer : task, vectors());
  }

  bool takes_head(const core::Task& task, const core::Target& target) const {
    std::vector<Candidate> candidates;
    onednn_->offer(task.only(task.first()), target, candidates);
    return !candidates.empty();
  }

  void steer(Candidate& theirs, std::span<Candidate> ours, const core::Target& target,
             bool is_reserved) const {
    theirs.weight = 1 / tolerance;
    for (Candidate& own : ours) {
      if (target.route == Route::graph) {
        // A light op stays ours only where oneDNN would need a copy that we do not.
        theirs.reason =
            prefers_onednn_ ? "the engine asks for oneDNN" : "the route asks for oneDNN";
        own.reason = "that needs copies";
        own.handicap = is_reserved ? last_resort : std::max(theirs.cost() - own.cost(), 0.0) + 0.01;
      } else if (target.wants_realtime) {
        own.reason = "that allocates, which a runner avoids";
        theirs.handicap = last_resort;
      }
    }
  }

  std::shared_ptr<const onednn::Library> onednn_;
  bool prefers_onednn_;
};
}  // namespace

std::unique_ptr<const core::Provider> make_provider(std::shared_ptr<const onednn::Library> library,
                                                    bool prefers_onednn) {
  return std::make_unique<const CpuProvider>(std::move(library), prefers_onednn);
}
}  // namespace onednnl::cpu
