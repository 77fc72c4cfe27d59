// Rows of weights to and from their int8 and int4 codes.
module;
#include <algorithm>
#include <cstring>
#include <memory>

#include "devices/cpu/native/simd/kernels.hpp"
#include "base/parallel.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
KernelPtr codes_kernel(const Task& task) {
  const Node& node = task.first();
  const bool encodes = node.op == Op::encode;
  const Extent rows = node.shape[0], depth = encodes ? task[0].shape[1] : node.shape[1];
  const auto bits = static_cast<int>(node.params.bits);
  const Extent group = core::coded_group(bits), groups = core::ceil_div(depth, group);
  const Extent row_bytes = core::coded_row_bytes(depth, bits);
  auto kernel = make_kernel(task, {0, 1}, core::name_of(node.op), [=](const Launch& launch) {
    core::parallel_for(rows * groups, group * 4, [&](Extent begin, Extent end, int) {
      for (Extent at = begin; at < end; ++at) {
        const Extent row = at / groups, first = at % groups * group,
                     count = std::min(group, depth - first);
        const Extent header = row * row_bytes + at % groups * 4,
                     codes = row * row_bytes + groups * 4 + first * bits / 8;
        if (encodes) {
          float values[core::coded_group(8)];
          std::memcpy(values, launch.input<u8>(0) + (row * depth + first) * 4, count * 4);
          auto* out = static_cast<u8*>(launch.output);
          simd::encode_group(values, count, bits, out + header, out + codes);
          continue;
        }
        bf16 grid[2];
        std::memcpy(grid, launch.input<u8>(0) + header, sizeof grid);
        const u8* in = launch.input<u8>(0) + codes;
        float* out = static_cast<float*>(launch.output) + row * depth + first;
        for (Extent i = 0; i < count; ++i)
          out[i] = static_cast<float>(bits == 8 ? in[i] : in[i / 2] >> (i % 2 * 4) & 15) * grid[0] +
                   grid[1];
      }
    });
  });
  return kernel;
}
}  // namespace onednnl::native
