// Matrix products with constant weights. The weights are packed once for every shape, so that a new
// number of rows costs nothing, and the elementwise ops that follow run on each block as it is
// done.
module;
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "backend/native/simd/kernels.hpp"
module onednnl.backend.native;

namespace onednnl::native {
namespace {
std::shared_ptr<core::Buffer> packed_weights(const Task& task, const simd::Packing& packing,
                                             const Target& target) {
  const core::Digest digest = core::Digest{}.add("packed", packing.format, packing.depth,
                                                 task[1].digest, target.device.get());
  return core::shared<core::Buffer>(digest, [&] {
    core::Value weights = task[1].constant();
    simd::WeightSource source{weights.raw_bytes(), weights.strides()[0], weights.strides()[1],
                              nullptr};
    if (task.first().op == Op::coded_matmul) {  // Its weights have a row for each output.
      if (!weights.layout().is_row_major()) weights = core::owned_copy(weights);
      const Extent headers = packing.format == simd::Format::bf16
                                 ? 0
                                 : 4 * core::ceil_div(packing.depth, packing.group);
      source = {weights.raw_bytes() + headers, 1, weights.shape()[1], weights.raw_bytes()};
    }
    auto buffer = std::make_shared<core::Buffer>(target.device, simd::packed_bytes(packing));
    simd::pack(packing, source, buffer->bytes());
    return buffer;
  });
}

class Packed final : public core::Backend {
 public:
  bool supports(const Task& task, const Target& target) const override {
    if (task.first().op == Op::coded_matmul) return true;
    // A caller who permits narrower arithmetic wants oneDNN's kernels for it.
    return task[0].dtype == DType::f32 && task[1].constant && task[1].shape.rank() == 2 &&
           target.attributes.fpmath_mode == FpmathMode::strict;
  }

  bool fuses(const Task& task, const Target& /*target*/) const override {
    const Node& next = task.result();
    return task.nodes.size() <= 8 && core::is_elementwise(next.op) && next.dtype == DType::f32 &&
           next.shape == task.first().shape;
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task,
                                              const Target& target) const override {
    const Dims& shape = task.first().shape;
    const Extent bits = task.first().params.bits;
    const int form = bits == 16 ? 1 : bits == 8 ? 2 : bits == 4 ? 3 : 0;
    constexpr const char* names[] = {"f32", "bf16", "int8", "int4"};
    const simd::Packing packing{static_cast<simd::Format>(form), task[0].shape[-1], shape[-1],
                                core::coded_group(bits)};
    const bool biased = task.first().inputs.size() > 2;
    std::optional<Map> after;
    if (task.nodes.size() > 1) after.emplace(task, 1, core::row_major(shape));

    auto kernel = std::make_shared<NativeKernel>(
        task, core::text("packed {} matmul, {}", names[form], simd::target_name()),
        [=, weights = packed_weights(task, packing, target),
         rows = shape.product() / shape[-1]](const Launch& launch) {
          const auto finish = [&](Extent begin, Extent end) { after->run(launch, begin, end); };
          const auto call = [](const void* self, Extent begin, Extent end) {
            (*static_cast<decltype(finish)*>(self))(begin, end);
          };
          simd::multiply({packing, weights->bytes(), launch.input<float>(0), rows, packing.depth,
                          biased ? launch.input<float>(2) : nullptr,
                          static_cast<float*>(launch.output), after ? +call : nullptr, &finish},
                         reinterpret_cast<float*>(launch.scratch));
        });
    kernel->reads[0] = core::row_major(task[0].shape);
    kernel->reads[1].reset();
    if (biased) kernel->reads[2] = Dims{1};
    kernel->scratch_size = simd::product_scratch(packing) * 4;
    return kernel;
  }
};
}  // namespace

const core::Backend& packed_backend() {
  static const Packed& instance = *new Packed;
  return instance;
}
}  // namespace onednnl::native
