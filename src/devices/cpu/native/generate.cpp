// Kernels whose elements follow from their positions: ranges and random numbers.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using u32 = std::uint32_t;

/// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
std::array<u32, 4> philox(u64 seed, u64 stream, u64 index) {
  std::array<u32, 4> x{static_cast<u32>(index), static_cast<u32>(index >> 32),
                       static_cast<u32>(stream), static_cast<u32>(stream >> 32)};
  auto low = static_cast<u32>(seed), high = static_cast<u32>(seed >> 32);
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9U, high += 0xbb67ae85U) {
    const u64 first = u64{0xd2511f53U} * x[0], second = u64{0xcd9e8d57U} * x[2];
    x = {static_cast<u32>(second >> 32) ^ x[1] ^ low, static_cast<u32>(second),
         static_cast<u32>(first >> 32) ^ x[3] ^ high, static_cast<u32>(first)};
  }
  return x;
}

float unit(u32 bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

std::array<float, 4> floats_from(const std::array<u32, 4>& bits, bool normal) {
  std::array<float, 4> out{unit(bits[0]), unit(bits[1]), unit(bits[2]), unit(bits[3])};
  for (int i = 0; normal && i < 4; i += 2) {  // Box and Muller's transform.
    const double radius = std::sqrt(-2 * std::log(1.0 - out[i])),
                 angle = 2 * std::numbers::pi * out[i + 1];
    out[i] = static_cast<float>(radius * std::cos(angle));
    out[i + 1] = static_cast<float>(radius * std::sin(angle));
  }
  return out;
}

double double_from(const std::array<u32, 4>& bits, bool normal) {
  const auto fraction = [&](int i) {
    return static_cast<double>((u64{bits[i + 1]} << 32 | bits[i]) >> 11) * 0x1p-53;
  };
  if (!normal) return fraction(0);
  return std::sqrt(-2 * std::log(1 - fraction(0))) * std::cos(2 * std::numbers::pi * fraction(2));
}

KernelPtr iota_kernel(const Request& request) {
  const Task& task = request.task;
  return make_kernel("iota", [node = task.first()](const Launch& launch) {
    const auto& iota = node.op.as<ops::Iota>();
    core::parallel_for(node.shape[0], 1, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) {
        const double real = iota.real_start + static_cast<double>(i) * iota.real_step;
        if (node.dtype == DType::f32)
          launch.output<float>()[i] = static_cast<float>(real);
        else if (node.dtype == DType::f64)
          launch.output<double>()[i] = real;
        else
          launch.output<u64>()[i] = iota.start + static_cast<u64>(i) * iota.step;
      }
    });
  });
}

KernelPtr random_kernel(const Request& request) {
  const Task& task = request.task;
  return make_kernel("random", [node = task.first()](const Launch& launch) {
    const u64 seed = launch.input<u64>(0)[0], stream = launch.input<u64>(0)[1];
    const Extent count = node.shape.product(), each = node.dtype == DType::f32 ? 4 : 1;
    core::parallel_for(core::ceil_div(count, each), 64, [&](Extent begin, Extent end, int) {
      for (Extent block = begin; block < end; ++block) {
        const std::array<u32, 4> bits = philox(seed, stream, block);
        if (node.dtype == DType::s64) {
          launch.output<u64>()[block] = (u64{bits[1]} << 32 | bits[0]) >> 1;
          continue;
        }
        const bool normal = node.op.as<ops::Random>().is_normal;
        if (node.dtype == DType::f64) {
          launch.output<double>()[block] = double_from(bits, normal);
          continue;
        }
        const std::array<float, 4> values = floats_from(bits, normal);
        for (Extent i = 0; i < 4 && block * 4 + i < count; ++i)
          launch.output<float>()[block * 4 + i] = values[i];
      }
    });
  });
}
}  // namespace

void offer_generator(const Offers& offers) {
  const Op& op = offers.task.first().op;
  if (op.is<ops::Iota>()) offers.add(iota_kernel);
  if (op.is<ops::Random>()) offers.in_row_major(offers.add(random_kernel));
}
}  // namespace onednnl::native
