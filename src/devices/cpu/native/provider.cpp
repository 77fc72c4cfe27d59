// The provider of our kernels, which asks each family of them for its candidates.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
KernelPtr custom_kernel(const Request& request) {
  std::vector<Dims> shapes;
  for (const Operand& operand : request.task.operands) shapes.push_back(operand.shape);
  const Node& node = request.task.first();
  auto kernel =
      make_kernel("call of " + node.op.custom->name,
                  [op = node.op.custom, shapes, shape = node.shape](const Launch& launch) {
                    op->run(launch.inputs, shapes, launch.outputs[0], shape);
                  });
  kernel->is_realtime = false;
  return kernel;
}

void offer_custom(const Offers& offers) {
  if (offers.task.first().op.custom) offers.in_row_major(offers.add(custom_kernel));
}

class NativeProvider final : public core::Provider {
 public:
  void offer(const Task& task, const Target& target,
             std::vector<Candidate>& candidates) const override {
    const Offers offers{task, target, candidates};
    const auto is_elementwise = [](const Node& node) { return node.op->is_elementwise; };
    if (is_elementwise(task.first())) offer_prologue(offers);
    if (std::all_of(task.nodes.begin(), task.nodes.end() - 1, is_elementwise)) {
      if (is_elementwise(task.result())) return offer_map(offers);
      if (task.nodes.size() > 1) return offer_reduction(offers);
    }
    if (!Epilogue::takes(task)) return;
    for (const auto family :
         {offer_product, offer_codes, offer_convolution, offer_rows, offer_reduction,
          offer_attention, offer_pool, offer_indexing, offer_group_norm})
      family(offers);
    if (task.nodes.size() > 1) return;
    for (const auto family :
         {offer_generator, offer_sampling, offer_interpolation, offer_recurrent, offer_custom})
      family(offers);
  }

  std::string hardware() const override {
    return core::text("{}, native {}", simd::processor_name(), simd::target_name());
  }
};
}  // namespace

const core::Provider& provider() {
  static const NativeProvider& instance = *new NativeProvider;
  return instance;
}

Vectors vectors() {
  const int lanes = simd::float_lanes();
  return {lanes, simd::has_fma() ? lanes : lanes / 2.4};
}

Candidate& Offers::in_order(const Dims& order, Candidate& candidate) const {
  const auto ordered = [&](const Dims& shape) {
    return shape.rank() == order.rank() ? core::strides_in_order(shape, order)
                                        : core::row_major(shape);
  };
  for (std::size_t i = 0; i < task.first().inputs.size(); ++i)
    candidate.reads[i] = ordered(task[i].shape);
  candidate.writes[0] = ordered(task.result().shape);
  return candidate;
}

double Offers::estimate(double work) const {
  const auto multiplications = task.first().op->multiplications;
  if (!multiplications) return core::memory_time(task);
  return core::memory_time(task) +
         core::arithmetic_time(work * multiplications(task), vectors().rate);
}

Dims Offers::rows_to_write(int axis) const {
  const Dims& shape = task.result().shape;
  return task.wanted ? as_rows(shape, *task.wanted, axis) : core::strides_with_last(shape, axis);
}
}  // namespace onednnl::native
