// Matrix products with constant weights. The weights are packed once for every shape, so that a new
// number of rows costs nothing, and the elementwise ops that follow run on each block as it is
// done.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/integer.hpp"

namespace onednnl::native {
namespace {
using ops::BlockMatmul;

/// The positions of a block product's steps and zeros. They are -1 for what it lacks.
std::array<int, 2> grid_operands(const Task& task) {
  return {task.position(BlockMatmul::steps), task.position(BlockMatmul::zeros)};
}

struct PackedWeights {
  simd::Packing packing;
  std::shared_ptr<core::DeviceBuffer> buffer;

  /// Those of f32 may give way to 16 bits at once.
  PackedWeights(const simd::Packing& how, const PackedFormat& format, const Target& target)
      : packing(how),
        buffer(how.bits == 32 ? std::make_shared<core::DeviceBuffer>(target.device,
                                                                     format.kernels().bytes(how))
                              : core::lasting_buffer(target.device, format.kernels().bytes(how))) {}
};

/// Weights that were once f16 or bf16 go back to that, which halves the time of a few rows.
std::shared_ptr<PackedWeights> in_fewest_bits(std::shared_ptr<PackedWeights> wide,
                                              const PackedFormat& format, const Target& target) {
  constexpr Extent cached = 1 << 14;  // So many weights are read as fast in either form.
  const auto* numbers = reinterpret_cast<const float*>(wide->buffer->kernel_bytes());
  const simd::Packing& packing = wide->packing;
  const bool may_pay = packing.bits == 32 && packing.depth * packing.columns > cached;
  const auto halves = may_pay ? simd::exact_halves(packing, numbers) : std::nullopt;
  if (!halves) return wide;
  auto narrow = std::make_shared<PackedWeights>(*halves, format, target);
  simd::pack_as_halves(*halves, numbers, narrow->buffer->kernel_bytes());
  return narrow;
}

/// Codes of 4 bits that came with a byte each, as two to a byte. Null if they need more bits.
std::shared_ptr<PackedWeights> in_four_bits(simd::Packing packing, simd::WeightSource source,
                                            const PackedFormat& format, const Target& target) {
  const std::span codes{static_cast<const u8*>(source.data),
                        static_cast<std::size_t>(packing.columns * source.column_stride)};
  const int least = source.zeros ? *std::min_element(codes.begin(), codes.end()) : 128 - 8;
  if (std::any_of(codes.begin(), codes.end(),
                  [&](int code) { return code < least || code > least + 15; }))
    return nullptr;
  std::vector<u8> pairs(codes.size() / 2);
  for (std::size_t i = 0; i < pairs.size(); ++i)
    pairs[i] = static_cast<u8>(codes[2 * i] - least + (codes[2 * i + 1] - least) * 16);
  std::vector<float> zeros;
  for (Extent i = 0; source.zeros && i < std::ssize(codes) / source.block; ++i)
    zeros.push_back(source.zeros[i] - static_cast<float>(least));
  packing.bits = 4;
  source.data = pairs.data();
  source.column_stride /= 2;
  if (source.zeros) source.zeros = zeros.data();
  auto packed = std::make_shared<PackedWeights>(packing, format, target);
  format.kernels().pack(packing, source, packed->buffer->kernel_bytes());
  return packed;
}

/// Codes have a row for each column. They are read, and if need be made, a few rows at a time.
std::shared_ptr<PackedWeights> packed_codes(const Operand& codes, const PackedFormat& format,
                                            const simd::Packing& packing, const Target& target) {
  const core::Digest digest =
      core::Digest{}
          .add("packed codes", packing.depth, codes.digest, target.device.get())
          .add_bytes(format.name.data(), format.name.size());
  return core::shared<PackedWeights>(digest, [&] {
    auto packed = std::make_shared<PackedWeights>(packing, format, target);
    constexpr Extent cached = 1 << 20;
    const Extent row_bytes = codes.shape[1] * core::size_of(codes.dtype);
    const Extent step = codes.constant_rows ? core::round_up(cached / row_bytes + 1,
                                                             simd::packed_columns * target.threads)
                                            : packing.columns;
    for (Extent first = 0; first < packing.columns; first += step) {
      const Extent count = std::min(step, packing.columns - first);
      const core::Value rows = core::in_row_major(
          codes.constant_rows ? codes.constant_rows(first, first + count) : codes.constant());
      format.kernels().pack(format.packing(packing.depth, count),
                            {rows.kernel_bytes(), 1, codes.shape[1]},
                            packed->buffer->kernel_bytes() +
                                format.kernels().bytes(format.packing(packing.depth, first)));
    }
    return packed;
  });
}

std::shared_ptr<PackedWeights> packed_weights(const Task& task, const PackedFormat& format,
                                              const simd::Packing& packing, const Target& target) {
  const auto* blocks = task.first().op.get_if<BlockMatmul>();
  if (format.bits < 32 && !blocks)
    return packed_codes(task[Layer::weight], format, packing, target);
  core::Digest digest;
  digest.add("packed", packing.depth, task[Layer::weight].digest, target.device.get())
      .add_bytes(format.name.data(), format.name.size());
  const Extent block = blocks ? blocks->block : 0;
  for (const int operand : grid_operands(task))
    if (operand >= 0) digest.add(block, task[operand].digest);
  return core::shared<PackedWeights>(digest, [&] {
    core::Value weights = task[Layer::weight].constant();
    simd::WeightSource source{weights.kernel_bytes(), weights.strides()[0], weights.strides()[1]};
    if (blocks) {
      weights = core::in_row_major(weights);
      source = {weights.kernel_bytes(), 1, weights.shape()[1]};
    }
    std::vector<core::Value> grids;
    const auto numbers = [&](int operand) -> const float* {
      if (operand < 0) return nullptr;
      grids.push_back(core::in_row_major(task[operand].constant()));
      return reinterpret_cast<const float*>(grids.back().kernel_bytes());
    };
    source.steps = numbers(grid_operands(task)[0]);
    source.zeros = numbers(grid_operands(task)[1]);
    source.block = block;
    if (blocks && packing.bits == 8)
      if (auto narrow = in_four_bits(packing, source, format, target)) return narrow;
    auto packed = std::make_shared<PackedWeights>(packing, format, target);
    format.kernels().pack(packing, source, packed->buffer->kernel_bytes());
    return in_fewest_bits(std::move(packed), format, target);
  });
}

/// It is the same for any number of rows, so that a row's result does not depend on the others.
simd::Rounding rounding_for(const Op& op, const simd::Packing& packing,
                            const Attributes& attributes) {
  using enum AccumulationMode;
  const AccumulationMode mode = attributes.accumulation_mode;
  const auto* blocks = op.get_if<BlockMatmul>();
  if (blocks && blocks->row_bits < 32)
    return blocks->row_bits == 8 ? simd::Rounding::bytes : simd::Rounding::halves;
  if (packing.group == 0 || mode == f32 ||
      (blocks && mode != relaxed && mode != any && mode != s32))
    return simd::Rounding::none;
  if (mode == f16) return simd::Rounding::small_bytes;
  return mode == any ? simd::Rounding::bytes : simd::Rounding::halves;
}

KernelPtr packed_kernel(const Request& request, const PackedFormat& format) {
  const auto& [task, target, writes] = request;
  const Dims& shape = task.first().shape;
  const simd::Packing packing = format.packing(task[Layer::x].shape[-1], shape[-1]);
  const simd::PackedKernels kernels = format.kernels();
  const Extent rows = shape.product() / shape[-1];
  const Extent out_stride = row_stride(shape, writes, shape.rank() - 1).value();
  const simd::Rounding rounding = rounding_for(task.first().op, packing, target.attributes);
  const std::shared_ptr<const PackedWeights> weights =
      packed_weights(task, format, packing, target);
  const char* held = weights->packing.bits == packing.bits ? ""
                     : weights->packing.bits == 4          ? " of 4-bit codes"
                     : weights->packing.is_f16             ? " of f16 weights"
                                                           : " of bf16 weights";

  auto kernel = make_kernel(core::text("packed {} matmul{}{}, {}", format.name, held,
                                       rounding == simd::Rounding::none     ? ""
                                       : rounding == simd::Rounding::halves ? " in integers"
                                                                            : " in bytes",
                                       simd::target_name()),
                            [=, bias = task.position(Layer::bias),
                             epilogue = Epilogue{request, shape.rank() - 1}](const Launch& launch) {
                              kernels.multiply({weights->packing, weights->buffer->kernel_bytes(),
                                                launch.input<float>(Layer::x), rows, packing.depth,
                                                launch.input<float>(bias), launch.output<float>(),
                                                out_stride, epilogue.bind(launch), rounding},
                                               reinterpret_cast<float*>(launch.scratch));
                            });
  kernel->scratch_size = kernels.scratch(packing, rows, target.threads) * 4;
  return kernel;
}

KernelPtr packed_rows_kernel(const Request& request, const PackedFormat& format, Extent width) {
  const Operand& codes = request.task[0];
  const std::shared_ptr<const PackedWeights> table =
      packed_codes(codes, format, format.packing(width, codes.shape[0]), request.target);
  return make_kernel(core::text("packed {} rows", format.name),
                     [=, count = request.task.first().shape[0], look_up = format.kernels().look_up,
                      epilogue = Epilogue{request}](const Launch& launch) {
                       const s64* indices = launch.input<s64>(1);
                       check_indices(indices, count, table->packing.columns);
                       epilogue.after_blocks(
                           launch, count, width, 4 * width, [&](Extent begin, Extent end, int) {
                             for (Extent i = begin; i < end; ++i)
                               look_up(table->packing, table->buffer->kernel_bytes(), indices[i],
                                       launch.output<float>() + i * width);
                           });
                     });
}
}  // namespace

void offer_packed_rows(const Offers& offers, const PackedFormat& format, Extent width) {
  if (!offers.task[0].constant) return;
  offers
      .in_row_major(offers.add(
          [=](const Request& request) { return packed_rows_kernel(request, format, width); }))
      .reads[0]
      .reset();
}

void offer_packed_product(const Offers& offers, const PackedFormat& format) {
  Candidate& candidate = offers.in_row_major(
      offers.add([format](const Request& request) { return packed_kernel(request, format); }));
  candidate.reads[Layer::weight].reset();
  for (const int operand : grid_operands(offers.task))
    if (operand >= 0) candidate.reads[operand].reset();
  candidate.writes[0] = offers.rows_to_write(offers.task.first().shape.rank() - 1);
}

void offer_block_product(const Offers& offers) {
  const Task& task = offers.task;
  const auto* op = task.first().op.get_if<BlockMatmul>();
  if (!op || !task[Layer::weight].constant) return;
  for (const int operand : grid_operands(task))
    if (operand >= 0 && !task[operand].constant) return;
  offer_packed_product(
      offers,
      {op->bits == 4 ? "int4 block" : "int8 block", op->bits, std::min<Extent>(op->block, 256),
       task.has(BlockMatmul::zeros) ? simd::Header::shifted : simd::Header::centred});
}
}  // namespace onednnl::native
