// Matrix products with constant weights. The weights are packed once for every shape, so that a new
// number of rows costs nothing, and the elementwise ops that follow run on each block as it is
// done.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
std::shared_ptr<core::DeviceBuffer> packed_weights(const Task& task, const PackedFormat& format,
                                                   const simd::Packing& packing,
                                                   const Target& target) {
  core::Digest digest;
  digest.add("packed", packing.depth, task[Layer::weight].digest, target.device.get())
      .add_bytes(format.name.data(), format.name.size());
  return core::shared<core::DeviceBuffer>(digest, [&] {
    core::Value weights = task[Layer::weight].constant();
    simd::WeightSource source{weights.kernel_bytes(), weights.strides()[0], weights.strides()[1]};
    if (task[Layer::weight].dtype != DType::f32) {  // Codes have a row for each output.
      weights = core::in_row_major(weights);
      source = {weights.kernel_bytes(), 1, weights.shape()[1]};
    }
    const simd::PackedKernels kernels = format.kernels();
    auto buffer = std::make_shared<core::DeviceBuffer>(target.device, kernels.bytes(packing));
    kernels.pack(packing, source, buffer->kernel_bytes());
    return buffer;
  });
}

simd::Rounding rounding_for(const simd::Packing& packing, Extent rows,
                            const Attributes& attributes) {
  using enum AccumulationMode;
  const AccumulationMode mode = attributes.accumulation_mode;
  if (packing.group == 0 || (mode != relaxed && mode != any && mode != s32))
    return simd::Rounding::none;
  return mode == any && packing.bits == 8 && rows > 1 && simd::multiplies_bytes()
             ? simd::Rounding::bytes
             : simd::Rounding::halves;
}

KernelPtr packed_kernel(const Request& request, const PackedFormat& format) {
  const auto& [task, target, writes] = request;
  const Dims& shape = task.first().shape;
  const simd::Packing packing{format.bits, task[Layer::x].shape[-1], shape[-1], format.block};
  const simd::PackedKernels kernels = format.kernels();
  const Extent rows = shape.product() / shape[-1];
  const Extent out_stride = row_stride(shape, writes, shape.rank() - 1).value();
  const simd::Rounding rounding = rounding_for(packing, rows, target.attributes);

  auto kernel = make_kernel(
      core::text("packed {} matmul{}, {}", format.name,
                 rounding == simd::Rounding::bytes    ? " in bytes"
                 : rounding == simd::Rounding::halves ? " in integers"
                                                      : "",
                 simd::target_name()),
      [=, weights = packed_weights(task, format, packing, target),
       bias = task.position(Layer::bias),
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

void offer_packed_product(const Offers& offers, const PackedFormat& format) {
  Candidate& candidate = offers.in_row_major(
      offers.add([format](const Request& request) { return packed_kernel(request, format); }));
  candidate.reads[Layer::weight].reset();
  candidate.writes[0] = offers.rows_to_write(offers.task.first().shape.rank() - 1);
}
}  // namespace onednnl::native
