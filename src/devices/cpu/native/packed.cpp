// Matrix products with constant weights. The weights are packed once for every shape, so that a new
// number of rows costs nothing, and the elementwise ops that follow run on each block as it is
// done.
module;
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
simd::PackedKernels kernels_for(const simd::Packing& packing) {
  return packing.format < simd::Format::int8 ? simd::float_kernels() : simd::coded_kernels();
}

std::shared_ptr<core::Buffer> packed_weights(const Task& task, const simd::Packing& packing,
                                             const Target& target) {
  const core::Digest digest = core::Digest{}.add("packed", packing.format, packing.depth,
                                                 task[1].digest, target.device.get());
  return core::shared<core::Buffer>(digest, [&] {
    core::Value weights = task[1].constant();
    simd::WeightSource source{weights.raw_bytes(), weights.strides()[0], weights.strides()[1]};
    if (task.first().op == Op::coded_matmul) {  // Its weights have a row for each output.
      weights = core::in_row_major(weights);
      source = {weights.raw_bytes(), 1, weights.shape()[1]};
    }
    const simd::PackedKernels kernels = kernels_for(packing);
    auto buffer = std::make_shared<core::Buffer>(target.device, kernels.bytes(packing));
    kernels.pack(packing, source, buffer->bytes());
    return buffer;
  });
}

simd::Rounding rounding_for(const simd::Packing& packing, Extent rows,
                            const Attributes& attributes) {
  using enum AccumulationMode;
  const AccumulationMode mode = attributes.accumulation_mode;
  if (packing.format < simd::Format::int8 || (mode != relaxed && mode != any && mode != s32))
    return simd::Rounding::none;
  return mode == any && packing.format == simd::Format::int8 && rows > 1 && simd::multiplies_bytes()
             ? simd::Rounding::bytes
             : simd::Rounding::halves;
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
    return Epilogue::takes(task);
  }

  std::shared_ptr<const core::Kernel> prepare(const Task& task,
                                              const Target& target) const override {
    const Dims& shape = task.first().shape;
    const Extent bits = task.first().params.bits;
    const int form = bits == 16 ? 1 : bits == 8 ? 2 : bits == 4 ? 3 : 0;
    constexpr const char* names[] = {"f32", "bf16", "int8", "int4"};
    const simd::Packing packing{static_cast<simd::Format>(form), task[0].shape[-1], shape[-1],
                                core::coded_group(bits)};
    const simd::PackedKernels kernels = kernels_for(packing);

    const Extent rows = shape.product() / shape[-1];
    const simd::Rounding rounding = rounding_for(packing, rows, target.attributes);
    constexpr const char* roundings[] = {"", " in integers", " in bytes"};
    const bool biased = task.first().inputs.size() > 2;

    auto kernel = std::make_shared<NativeKernel>(
        task,
        core::text("packed {} matmul{}, {}", names[form], roundings[static_cast<int>(rounding)],
                   simd::target_name()),
        [=, weights = packed_weights(task, packing, target),
         after = Epilogue{task, core::row_major(shape)}](const Launch& launch) {
          kernels.multiply({packing, weights->bytes(), launch.input<float>(0), rows, packing.depth,
                            biased ? launch.input<float>(2) : nullptr,
                            static_cast<float*>(launch.output), after.bind(launch), rounding},
                           reinterpret_cast<float*>(launch.scratch));
        });
    kernel->reads[0] = core::row_major(task[0].shape);
    kernel->reads[1].reset();
    if (biased) kernel->reads[2] = Dims{1};
    kernel->scratch_size = kernels.scratch(packing, rows, target.threads) * 4;
    return kernel;
  }
};
}  // namespace

const core::Backend& packed_backend() {
  static const Packed& instance = *new Packed;
  return instance;
}
}  // namespace onednnl::native
