// Which tasks oneDNN is offered, in which layouts, and as a partition or a primitive.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
Dims strides_to_write(const Task& task, const Target& target, const OpRule& rule) {
  if (rule.writes) return rule.writes(task, target);
  const Dims& shape = task.result().shape;
  const bool follows = task.first().op->is_elementwise && shape.rank() > 2 &&
                       task[0].shape == shape && task[0].strides == core::channels_last(shape);
  return follows ? task[0].strides : rule.layout(shape);
}

/// Convolutions and their kin are fastest channels last. Other strides than these and row-major
/// land on `ref` kernels.
Dims strides_to_read(const Task& task, const Target& target, const OpRule& rule, NodeId id,
                     const Dims& writes) {
  const Dims& shape = task[id].shape;
  if (id >= std::ssize(task.first().inputs) || task.first().op->is_elementwise)
    return shape == task.result().shape ? writes : core::row_major(shape);
  if (rule.reads) return rule.reads(task, target, id);
  return id == 0 ? rule.layout(shape) : core::row_major(shape);
}

KernelPtr partition_kernel(const Task& task, const Target& target, const Candidate& candidate) {
  if (has_folded_scale(task) && !has_constant_weights(task)) return nullptr;
  const std::optional<LoweredTask> lowered = lower(task, target.attributes);
  return lowered ? compile_partition(task, target, candidate, *lowered).kernel : nullptr;
}

/// A primitive is quicker to build and to call. On the graph route it serves only where a partition
/// would pack its weights on every run.
Form usual_form(const Task& task, const Target& target) {
  const bool is_primitive =
      is_int8(task) || (can_prepack(task) &&
                        (target.route == Route::fastest || !packs_in_graph(task, task.first())));
  return is_primitive ? Form::primitive : Form::partition;
}

class OnednnLibrary final : public Library {
 public:
  explicit OnednnLibrary(ContextPtr context) : context_(std::move(context)) {}

  void offer(const Task& task, const Target& target,
             std::vector<Candidate>& candidates) const override {
    // Asking takes time, and the call of a partition alone takes longer than a small light op. A
    // runner has our kernels for every light op, if need be for its parts.
    if (target.route == Route::fastest && !task.first().op->multiplications &&
        (target.wants_realtime || core::memory_time(task) < 10))
      return;
    const OpRule* rule = rule_for(task.first());
    if (!rule || core::is_ending() || (!rule->offer && !is_proven(task, target)) ||
        (is_avoiding_nan_loss() && may_lose_nan(task)))
      return;
    const auto add = [&](Candidate candidate, Form form) {
      candidate.name = form == Form::tuned ? "oneDNN tuned" : "oneDNN";
      estimate(candidate, task, target);
      candidate.build = [this, rule, form, build = std::move(candidate.build)](
                            const Task& placed, const Target& on, const Candidate& chosen) {
        return build_guarded(*rule, placed, on, chosen, [&] {
          return build                     ? build(placed, on, chosen)
                 : form == Form::partition ? partition_kernel(placed, on, chosen)
                                           : prepacked_kernel(placed, on, form);
        });
      };
      candidates.push_back(std::move(candidate));
    };
    if (rule->offer) {
      if (std::optional<Candidate> own = rule->offer(task, target))
        add(std::move(*own), Form::primitive);
      return;
    }
    const Form form = usual_form(task, target);
    add(graph_layouts(task, target, form), form);
    if (!can_prepack(task) || !can_tune(task, target)) return;
    add(graph_layouts(task, target, Form::tuned), Form::tuned);
    // The graph route keeps a partition that is only a few microseconds slower.
    if (form == Form::partition) candidates.back().handicap = 10;
  }

#ifdef __x86_64__
  // Without VNNI, two products of u8 and s8 are summed in 16 bits, which saturate.
  bool sums_int8_exactly() const override { return !core::is_ending() && has_vnni(); }
#endif

  native::Vectors vectors(const Task& task, const Target& target) const override {
    return vectors_for(task, target);
  }

  std::string hardware() const override {
    const dnnl::version_t& version = *dnnl::version();
    return core::text("oneDNN {}.{}.{} with the instruction set {}", version.major, version.minor,
                      version.patch, static_cast<unsigned>(dnnl::get_effective_cpu_isa()));
  }

  std::vector<std::vector<NodeId>> fuse(const core::Graph& graph, std::span<const NodeId> nodes,
                                        const Target& target) const override {
    return fused_sets(graph, nodes, target, context_);
  }
  std::shared_ptr<const core::LibraryPartition> partition(const Task& task,
                                                          std::span<const std::size_t> ids,
                                                          const Target& target) const override {
    return users_partition(task, ids, target, context_);
  }

 private:
  KernelPtr build_guarded(const OpRule& rule, const Task& task, const Target& target,
                          const Candidate& candidate, core::FunctionRef<KernelPtr()> build) const {
    KernelPtr kernel;
    try {
      const Session session{rule.exit_watches, target.threads, context_};
      engine();  // If there is none, that is no fault of this task.
      try {
        kernel = build();
      } catch (const dnnl::error& error) {
        // Some partitions say that they are supported and then fail to compile.
        if (error.status == dnnl_out_of_memory || !target.guard_fusions) throw;
      }
    } catch (const dnnl::error& error) {
      rethrow(error);
    }
    if (!kernel || !target.guard_fusions) return kernel;
    return with_finite_guard(std::move(kernel), task, target, candidate);
  }

  ContextPtr context_;
};
}  // namespace

Candidate graph_layouts(const Task& task, const Target& target, Form form) {
  const OpRule& rule = *rule_for(task.first());
  Candidate candidate{task};
  candidate.writes[0] = strides_to_write(task, target, rule);
  for (NodeId id = 0; id < std::ssize(task.operands); ++id)
    candidate.reads[id] = strides_to_read(task, target, rule, id, candidate.writes[0]);
  const auto keep_copy = [&](int id) {
    if (task[id].constant) candidate.reads[id].reset();
  };
  if (form != Form::partition || has_folded_scale(task)) keep_copy(Layer::weight);
  if (has_folded_scale(task)) keep_copy(task.position(Layer::scale));
  for (const Node& node : task.nodes)
    if (packs_in_graph(task, node)) keep_copy(node.inputs[Layer::weight]);
  return candidate;
}

std::shared_ptr<const Library> make_library(ContextPtr context) {
  return std::make_shared<const OnednnLibrary>(std::move(context));
}

std::shared_ptr<const Library> host_library() { return make_library(nullptr); }
}  // namespace onednnl::onednn
