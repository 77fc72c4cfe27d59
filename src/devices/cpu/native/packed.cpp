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
bool is_coded(const simd::Packing& packing) {
  return packing.format == simd::Format::int8 || packing.format == simd::Format::int4;
}

simd::PackedKernels kernels_for(const simd::Packing& packing) {
  return is_coded(packing) ? simd::coded_kernels() : simd::float_kernels();
}

std::shared_ptr<core::Buffer> packed_weights(const Task& task, const simd::Packing& packing,
                                             const Target& target) {
  const core::Digest digest = core::Digest{}.add("packed", packing.format, packing.depth,
                                                 task[Layer::weight].digest, target.device.get());
  return core::shared<core::Buffer>(digest, [&] {
    core::Value weights = task[Layer::weight].constant();
    simd::WeightSource source{weights.kernel_bytes(), weights.strides()[0], weights.strides()[1]};
    if (packing.format != simd::Format::f32) {  // Codes have a row for each output.
      weights = core::in_row_major(weights);
      source = {weights.kernel_bytes(), 1, weights.shape()[1]};
    }
    const simd::PackedKernels kernels = kernels_for(packing);
    auto buffer = std::make_shared<core::Buffer>(target.device, kernels.bytes(packing));
    kernels.pack(packing, source, buffer->kernel_bytes());
    return buffer;
  });
}

simd::Rounding rounding_for(const simd::Packing& packing, Extent rows,
                            const Attributes& attributes) {
  using enum AccumulationMode;
  const AccumulationMode mode = attributes.accumulation_mode;
  if (!is_coded(packing) || (mode != relaxed && mode != any && mode != s32))
    return simd::Rounding::none;
  return mode == any && packing.format == simd::Format::int8 && rows > 1 && simd::multiplies_bytes()
             ? simd::Rounding::bytes
             : simd::Rounding::halves;
}

KernelPtr packed_kernel(const Request& request, Extent bits) {
  const auto& [task, target, writes] = request;
  const Dims& shape = task.first().shape;
  using enum simd::Format;
  const simd::Packing packing{bits == 16  ? bf16
                              : bits == 8 ? int8
                              : bits == 4 ? int4
                                          : f32,
                              task[Layer::x].shape[-1], shape[-1], ops::coded_group(bits)};
  const simd::PackedKernels kernels = kernels_for(packing);
  const Extent rows = shape.product() / shape[-1];
  const Extent out_stride = row_stride(shape, writes, shape.rank() - 1).value();
  const simd::Rounding rounding = rounding_for(packing, rows, target.attributes);

  auto kernel = make_kernel(
      core::text("packed {} matmul{}, {}",
                 bits == 16  ? "bf16"
                 : bits == 8 ? "int8"
                 : bits == 4 ? "int4"
                             : "f32",
                 rounding == simd::Rounding::bytes    ? " in bytes"
                 : rounding == simd::Rounding::halves ? " in integers"
                                                      : "",
                 simd::target_name()),
      [=, weights = packed_weights(task, packing, target), bias = task.position(Layer::bias),
       epilogue = Epilogue{request, shape.rank() - 1}](const Launch& launch) {
        kernels.multiply({packing, weights->kernel_bytes(), launch.input<float>(Layer::x), rows,
                          packing.depth, launch.input<float>(bias), launch.output<float>(),
                          out_stride, epilogue.bind(launch), rounding},
                         reinterpret_cast<float*>(launch.scratch));
      });
  kernel->scratch_size = kernels.scratch(packing, rows, target.threads) * 4;
  return kernel;
}
}  // namespace

void offer_packed_product(const Offers& offers, Extent bits) {
  Candidate& candidate = offers.in_row_major(
      offers.add([bits](const Request& request) { return packed_kernel(request, bits); },
                 product_multiplications(offers.task)));
  candidate.reads[Layer::weight].reset();
  candidate.writes[0] = offers.rows_to_write(offers.task.first().shape.rank() - 1);
}

void offer_coded_product(const Offers& offers) {
  const auto* product = offers.task.first().op.get_if<ops::CodedMatmul>();
  if (product && !offers.task.has(Layer::scale)) offer_packed_product(offers, product->bits);
}
}  // namespace onednnl::native
