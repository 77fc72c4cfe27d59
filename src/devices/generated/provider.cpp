// The candidates of a device: a generated kernel for every task, and its libraries' for some.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using core::Candidate;
using core::Target;

/// Elementwise ops after the first, or before the last, that keep the shape.
std::optional<Method> method_for(const Task& task) {
  const auto is_heavy = [](const Node& node) { return !node.op->is_elementwise; };
  if (std::count_if(task.nodes.begin(), task.nodes.end(), is_heavy) > 1) return std::nullopt;
  const bool has_epilogue = is_heavy(task.first()) && task.nodes.size() > 1;
  if (!has_formulas(task) || !has_room_for(task) ||
      (has_epilogue && task.result().shape != task.first().shape))
    return std::nullopt;
  for (const auto family :
       {elementwise_method, line_method, product_method, convolution_method, attention_method,
        pool_method, indexing_method, creation_method, code_method})
    if (std::optional<Method> method = family(task))
      return has_epilogue && !method->takes_epilogue ? std::nullopt : method;
  return std::nullopt;
}

/// Whether more is to be done to what a library gives.
bool needs_finish(const Task& task, const LibraryOffer& offer) {
  const Node& head = task.first();
  return task.nodes.size() > 1 || offer.dtype != head.dtype ||
         (head.op->layer && (head.has(ops::Layer::bias) || head.has(ops::Layer::scale)));
}

class DeviceProvider final : public core::Provider {
 public:
  DeviceProvider(const Driver& driver, Programs& programs) : driver_(driver), programs_(programs) {}

  // The estimates only rank the candidates and the copies, so they keep the CPU's scale.
  void offer(const Task& task, const Target& target,
             std::vector<Candidate>& candidates) const override {
    const std::optional<Method> method = method_for(task);
    if (!method) {
      if (task.first().op.custom && task.nodes.size() == 1) offer_host(task, candidates);
      return;
    }
    const Node& head = task.first();
    const double arithmetic =
        head.op->multiplications ? core::arithmetic_time(head.op->multiplications(task), 16) : 0;
    Candidate own{task};
    own.name = provider_name(driver_.traits);
    own.estimate = core::memory_time(task) + arithmetic;
    own.writes[0] =
        task.wanted.value_or(core::strides_in_order(task.result().shape, method->order));
    if (const int weight = head.op->weight_input; weight >= 0 && task[weight].constant)
      own.reads[weight] = core::channels_last(task[weight].shape);
    own.build = [this](const Task& given, const Target&, const Candidate& chosen) {
      return generate(given, chosen.writes);
    };
    candidates.push_back(own);

    for (const auto& library : driver_.libraries) {
      std::optional<LibraryOffer> offer = library->offer(task, target.attributes);
      if (!offer) continue;
      Candidate& candidate = candidates.emplace_back(own);
      candidate.name = offer->name;
      candidate.estimate = core::memory_time(task) * 0.9 + arithmetic / 8;
      std::copy(offer->reads.begin(), offer->reads.end(), candidate.reads.begin());
      if (!task.wanted || !needs_finish(task, *offer)) candidate.writes[0] = offer->writes;
      candidate.build = [this, offer = std::move(*offer)](const Task& given, const Target&,
                                                          const Candidate& chosen) {
        return call_library(given, offer, chosen.writes);
      };
    }
  }

 private:
  using KernelPtr = std::shared_ptr<const DeviceKernel>;

  static void offer_host(const Task& task, std::vector<Candidate>& candidates) {
    Candidate& candidate = candidates.emplace_back(task);
    candidate.name = "host";
    candidate.estimate = core::memory_time(task);
    for (std::size_t i = 0; i < task.operands.size(); ++i)
      candidate.reads[i] = core::row_major(task[i].shape);
    candidate.build = [](const Task& given, const Target&, const Candidate&) {
      return std::make_shared<const DeviceKernel>(given);
    };
  }

  KernelPtr generate(const Task& task, std::span<const Dims> writes) const {
    const Method method = method_for(task).value();
    Job job{task, driver_.traits, writes, method.order};
    method.write(job);
    return std::make_shared<const DeviceKernel>(
        core::text("{} {}", provider_name(driver_.traits), method.name), std::move(job.recipe),
        programs_);
  }

  /// Generated kernels take any strides, and so stand in wherever the library cannot serve.
  KernelPtr call_library(const Task& task, const LibraryOffer& offer,
                         const std::vector<Dims>& writes) const {
    std::optional<LibraryCall> call = offer.build();
    if (!call) return generate(task, writes);
    const std::string name = call->name;
    Job job{task, driver_.traits, writes, {}};
    const bool finishes = needs_finish(task, offer);
    Array bare = finishes ? job.recipe.scratch(offer.dtype, task.first().shape) : job.output();
    bare.strides = offer.writes;
    Pass pass;
    for (int i = 0; i < std::ssize(offer.reads); ++i) pass.places.push_back(job.input(i).place);
    pass.places.push_back(bare.place);
    pass.places.push_back(
        job.recipe.scratch(DType::u8, {call->workspace + workspace_alignment}).place);
    pass.call = std::move(call);
    job.recipe.passes.push_back(std::move(pass));
    if (finishes) write_finish(job, bare);

    auto kernel = std::make_shared<DeviceKernel>(name, std::move(job.recipe), programs_);
    Task kept = task;
    for (core::Operand& operand : kept.operands) operand.constant = {};
    kernel->make_unaligned = [this, kept = std::move(kept), writes] {
      return generate(kept, writes);
    };
    return kernel;
  }

  const Driver& driver_;
  Programs& programs_;
};
}  // namespace

std::unique_ptr<const core::Provider> make_provider(const Driver& driver, Programs& programs) {
  return std::make_unique<const DeviceProvider>(driver, programs);
}

const char* provider_name(const Traits& traits) {
  return traits.kind == EngineKind::cuda ? "CUDA" : "OpenCL";
}
}  // namespace onednnl::generated
