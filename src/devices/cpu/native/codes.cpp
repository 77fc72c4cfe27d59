// The kernels of each weight format.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/integer.hpp"

namespace onednnl::native {
namespace {
using enum simd::Header;

/// By the names in the table of src/ops/formats.cpp.
constexpr PackedFormat packed_formats[] = {
    {"bf16", 16},
    {"stored_bf16", 16},
    {.name = "stored_f16", .bits = 16, .is_f16 = true},
    {"int8", 8, 128, affine},
    {"int4", 4, 32, affine},
    {"Q8_0", 8, 32, half},
    {"Q4_0", 4, 32, half},
    {"Q4_1", 4, 32, half_affine},
    {"Q5_0", 5, 32, half},
    {"Q5_1", 5, 32, half_affine},
    {"Q4_K", 4, 32, nested_affine},
    {"Q5_K", 5, 32, nested_affine},
    {"Q6_K", 6, 16, nested},
};

/// For rows that start with a bf16 scale and offset for each block, of at most 128 weights.
KernelPtr encode_kernel(const Request& request, const PackedFormat& format) {
  const Task& task = request.task;
  const Extent rows = task[0].shape[0], depth = task[0].shape[1], row_bytes = task.first().shape[1];
  const Extent group = format.group, groups = core::ceil_div(depth, group);
  return make_kernel("encode", [=, bits = static_cast<int>(format.bits)](const Launch& launch) {
    core::parallel_for(rows * groups, group * 4, [&](Extent begin, Extent end, int) {
      for (Extent at = begin; at < end; ++at) {
        const Extent row = at / groups, first = at % groups * group;
        u8* out = launch.output<u8>() + row * row_bytes;
        simd::encode_group(launch.input<float>(0) + row * depth + first,
                           std::min(group, depth - first), bits, out + at % groups * 4,
                           out + groups * 4 + first * bits / 8);
      }
    });
  });
}

KernelPtr decode_kernel(const Request& request, const PackedFormat& format) {
  const Dims& shape = request.task.first().shape;
  return make_kernel("decode", [packing = format.packing(shape[1], shape[0]),
                                row_bytes = request.task[0].shape[1]](const Launch& launch) {
    core::parallel_for(packing.columns, packing.depth, [&](Extent begin, Extent end, int) {
      for (Extent row = begin; row < end; ++row)
        simd::decode_column(packing, {launch.inputs[0], 1, row_bytes}, row,
                            launch.output<float>() + row * packing.depth);
    });
  });
}

const PackedFormat* packed_format(ops::WeightFormat format) {
  for (const PackedFormat& packed : packed_formats)
    if (packed.name == format->name) return &packed;
  return nullptr;
}
}  // namespace

void offer_codes(const Offers& offers) {
  const Task& task = offers.task;
  const Op& op = task.first().op;
  offer_integers(offers);
  offer_table(offers);
  offer_block_product(offers);
  if (const auto* product = op.get_if<ops::CodedMatmul>(); product && !task.has(Layer::scale))
    if (const PackedFormat* format = packed_format(product->format))
      offer_packed_product(offers, *format);
  if (const auto* rows = op.get_if<ops::CodedRows>())
    if (const PackedFormat* format = packed_format(rows->format))
      offer_packed_rows(offers, *format, rows->width);
  const auto offer_alone = [&](ops::WeightFormat named, auto build) {
    const PackedFormat* format = packed_format(named);
    if (format && format->group > 0 && task.nodes.size() == 1)
      offers.in_row_major(
          offers.add([=](const Request& request) { return build(request, *format); }));
  };
  if (const auto* encode = op.get_if<ops::Encode>()) offer_alone(encode->format, encode_kernel);
  if (const auto* decode = op.get_if<ops::Decode>()) offer_alone(decode->format, decode_kernel);
}
}  // namespace onednnl::native
