// The kernels of each weight format.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/integer.hpp"

namespace onednnl::native {
namespace {
/// For rows that start with a bf16 scale and offset for each block, of at most 128 weights.
KernelPtr affine_codes_kernel(const Request& request, ops::WeightFormat format) {
  const Task& task = request.task;
  const Node& node = task.first();
  const bool encodes = node.op.is<ops::Encode>();
  const Extent rows = node.shape[0], depth = encodes ? task[0].shape[1] : node.shape[1];
  const auto bits = static_cast<int>(format->bits);
  const Extent group = format->block, groups = core::ceil_div(depth, group);
  const Extent row_bytes = format->row_bytes(depth);
  return make_kernel(node.op->name, [=](const Launch& launch) {
    core::parallel_for(rows * groups, group * 4, [&](Extent begin, Extent end, int) {
      for (Extent at = begin; at < end; ++at) {
        const Extent row = at / groups, first = at % groups * group,
                     count = std::min(group, depth - first);
        const Extent header = row * row_bytes + at % groups * 4,
                     codes = row * row_bytes + groups * 4 + first * bits / 8;
        if (encodes) {
          float values[128];
          std::memcpy(values, launch.input<u8>(0) + (row * depth + first) * 4, count * 4);
          auto* out = launch.output<u8>();
          simd::encode_group(values, count, bits, out + header, out + codes);
          continue;
        }
        bf16 grid[2];
        std::memcpy(grid, launch.input<u8>(0) + header, sizeof grid);
        const u8* in = launch.input<u8>(0) + codes;
        float* out = launch.output<float>() + row * depth + first;
        for (Extent i = 0; i < count; ++i)
          out[i] = static_cast<float>(bits == 8 ? in[i] : in[i / 2] >> (i % 2 * 4) & 15) * grid[0] +
                   grid[1];
      }
    });
  });
}

/// By the names in the table of src/ops/formats.cpp.
constexpr struct FormatKernels {
  std::string_view name;
  simd::PackedKernels (*product)();
  KernelPtr (*encode_or_decode)(const Request&, ops::WeightFormat) = nullptr;
} format_kernels[] = {
    {"bf16", simd::float_kernels},
    {"int8", simd::coded_kernels, affine_codes_kernel},
    {"int4", simd::coded_kernels, affine_codes_kernel},
};
}  // namespace

void offer_codes(const Offers& offers) {
  const Op& op = offers.task.first().op;
  offer_integers(offers);
  offer_block_product(offers);
  const bool multiplies = op.is<ops::CodedMatmul>();
  if (!multiplies && !op.is<ops::Encode>() && !op.is<ops::Decode>()) return;
  const ops::WeightFormat format = multiplies             ? op.as<ops::CodedMatmul>().format
                                   : op.is<ops::Encode>() ? op.as<ops::Encode>().format
                                                          : op.as<ops::Decode>().format;
  for (const FormatKernels& kernels : format_kernels) {
    if (kernels.name != format->name) continue;
    if (multiplies && !offers.task.has(Layer::scale))
      offer_packed_product(offers, {format->name, format->bits, format->block, kernels.product});
    if (!multiplies && kernels.encode_or_decode && offers.task.nodes.size() == 1)
      offers.in_row_major(offers.add(
          [=](const Request& request) { return kernels.encode_or_decode(request, format); }));
  }
}
}  // namespace onednnl::native
