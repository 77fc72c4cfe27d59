// Rows of weights to and from their int8 and int4 codes.
module;
#include <algorithm>
#include <cstring>
#include <memory>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
KernelPtr codes_kernel(const Request& request) {
  const Task& task = request.task;
  const Node& node = task.first();
  const bool encodes = node.op.is<ops::Encode>();
  const Extent rows = node.shape[0], depth = encodes ? task[0].shape[1] : node.shape[1];
  const auto bits = static_cast<int>(encodes ? node.op.as<ops::Encode>().bits
                                             : ops::bits_of(node.op.as<ops::Decode>().precision));
  const Extent group = ops::coded_group(bits), groups = core::ceil_div(depth, group);
  const Extent row_bytes = ops::coded_row_bytes(depth, bits);
  return make_kernel(node.op->name, [=](const Launch& launch) {
    core::parallel_for(rows * groups, group * 4, [&](Extent begin, Extent end, int) {
      for (Extent at = begin; at < end; ++at) {
        const Extent row = at / groups, first = at % groups * group,
                     count = std::min(group, depth - first);
        const Extent header = row * row_bytes + at % groups * 4,
                     codes = row * row_bytes + groups * 4 + first * bits / 8;
        if (encodes) {
          float values[ops::coded_group(8)];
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
}  // namespace

void offer_codes(const Offers& offers) {
  const Op& op = offers.task.first().op;
  if (op.is<ops::Encode>() || (op.is<ops::Decode>() && offers.task[0].dtype == DType::u8))
    offers.in_row_major(offers.add(codes_kernel));
}
}  // namespace onednnl::native
