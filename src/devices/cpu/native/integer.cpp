// Products and convolutions of bytes, and making bytes of a tensor by its range. The weights are
// packed once for every shape, and no code is generated, so that a new length costs nothing.
module;
#include "devices/cpu/native/simd/integer.hpp"
#include "base/parallel.hpp"
#include "base/standard.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/integer.hpp"

namespace onednnl::native {
namespace {
using ops::IntegerLayer;

bool convolves(const Task& task) { return task.first().op.is<ops::IntegerConv>(); }

simd::BytePacking byte_packing(const Task& task) {
  const Dims& shape = task[Layer::weight].shape;
  if (!convolves(task)) return {1, 1, shape[0], shape[1]};
  const Extent lines = shape.rank() == 4 ? shape[2] : 1;
  return {lines, shape[-1], shape[1], shape[0], task.first().op.as<IntegerLayer>().groups};
}

std::shared_ptr<core::DeviceBuffer> packed_bytes(const Task& task, const Target& target) {
  const simd::BytePacking packing = byte_packing(task);
  const bool has_zeros = task.has(IntegerLayer::weight_zero);
  core::Digest digest;
  digest.add("bytes", convolves(task), packing.groups, task[Layer::weight].digest,
             target.device.get());
  if (has_zeros) digest.add(task[IntegerLayer::weight_zero].digest);
  return core::shared<core::DeviceBuffer>(digest, [&] {
    const auto bytes_of = [](const core::Value& x) {
      return x.ok() ? reinterpret_cast<const u8*>(x.kernel_bytes()) : nullptr;
    };
    core::Value codes = task[Layer::weight].constant();
    if (convolves(task)) codes = core::copy(codes, core::channels_last(codes.shape()));
    const Dims strides = convolves(task) ? Dims{1, packing.depth()} : codes.strides();
    const core::Value zeros =
        has_zeros ? core::owned_copy(task[IntegerLayer::weight_zero].constant()) : core::Value{};
    auto buffer =
        std::make_shared<core::DeviceBuffer>(target.device, simd::packed_integer_bytes(packing));
    simd::pack_integers(
        packing,
        {{bytes_of(codes), codes.dtype() == DType::s8}, strides[0], strides[1], bytes_of(zeros)},
        buffer->kernel_bytes());
    return buffer;
  });
}

/// Whether the input is a picture as files have it, which the kernel reads without a copy.
bool is_planar(const Task& task) {
  const Operand& x = task[Layer::x];
  return convolves(task) && x.shape[1] == 3 && task.first().op.as<IntegerLayer>().groups == 1 &&
         !row_stride(x.shape, x.strides, 1) &&
         core::same_layout(x.shape, x.strides, core::row_major(x.shape));
}

/// If each window is one pixel, and each pixel a window, they are the rows of a matrix.
simd::Windows layer_windows(const Request& request, int axis) {
  const Operand& x = request.task[Layer::x];
  const Dims& shape = request.task.first().shape;
  const auto& op = request.task.first().op.as<IntegerLayer>();
  if (is_planar(request.task)) {
    Task turned = request.task;
    turned.operands[Layer::x].strides = core::channels_last(x.shape);
    return byte_windows({turned, request.target, request.writes}, op.windows);
  }
  const auto is_pixel = [](const core::Window& w) {
    return w.size == 1 && w.stride == 1 && w.before == 0 && w.after == 0;
  };
  if (convolves(request.task) && !std::ranges::all_of(op.windows, is_pixel))
    return byte_windows(request, op.windows);
  const Extent rows = shape.product() / shape[axis];
  return {{1, x.shape[axis], 1, rows, row_stride(x.shape, x.strides, axis).value()},
          {1, shape[axis], 1, rows, row_stride(shape, request.writes, axis).value()},
          {1, 1, 1, 0},
          {1, 1, 1, 0}};
}

KernelPtr integer_kernel(const Request& request) {
  using enum simd::ByteProduct::Gives;
  const auto& [task, target, writes] = request;
  const Node& node = task.first();
  const int axis = convolves(task) ? 1 : node.shape.rank() - 1;
  const auto is_signed = [&](core::Slot slot) {
    return task.has(slot) && task[slot].dtype == DType::s8;
  };
  const Operand* addend = task.has(IntegerLayer::addend) ? &task[IntegerLayer::addend] : nullptr;
  const std::shared_ptr<core::DeviceBuffer> weights = packed_bytes(task, target);
  const simd::ByteProduct unbound{
      .packing = byte_packing(task),
      .windows = layer_windows(request, axis),
      .is_planar = is_planar(task),
      .takes_floats = task.has(IntegerLayer::x_factor),
      .addend_stride = addend ? row_stride(addend->shape, addend->strides, axis).value() : 0,
      .gives = node.dtype == DType::s32   ? sums
               : node.dtype == DType::f32 ? floats
                                          : codes,
      .gives_signed = node.dtype == DType::s8,
      .levels = std::bit_cast<simd::Levels>(node.op.as<IntegerLayer>().codes),
      .weights = weights->kernel_bytes(),
      .x = {.is_signed = task[Layer::x].dtype == DType::s8},
      .addend = {.is_signed = is_signed(IntegerLayer::addend)},
      .table = {.is_signed = is_signed(IntegerLayer::table)}};

  const Epilogue epilogue{request, axis};
  auto kernel = make_kernel(
      core::text("int8 {}, {}", convolves(task) ? "convolution" : "matmul", simd::target_name()),
      [unbound, weights, epilogue, given = node.given](const Launch& launch) {
        simd::ByteProduct p = unbound;
        p.x.data = launch.input<u8>(Layer::x);
        p.x_factor = launch.input<float>(given.position(IntegerLayer::x_factor));
        p.addend.data = launch.input<u8>(given.position(IntegerLayer::addend));
        p.table.data = launch.input<u8>(given.position(IntegerLayer::table));
        p.ceiling = launch.input<float>(given.position(IntegerLayer::ceiling));
        if (const u8* x_zero = launch.input<u8>(given.position(IntegerLayer::x_zero)))
          p.x_zero = *x_zero;
        if (const auto* step = launch.input<float>(given.position(IntegerLayer::x_step)))
          p.x_step = *step;
        p.offset = launch.input<s32>(given.position(IntegerLayer::offset));
        p.scale = launch.input<float>(given.position(Layer::scale));
        p.bias = launch.input<float>(given.position(Layer::bias));
        p.out = launch.outputs[0];
        p.epilogue = epilogue.bind(launch);
        simd::multiply_integers(p, launch.scratch);
      });
  kernel->scratch_size = simd::integer_scratch(unbound) * target.threads;
  // A residual is read just before its place is written, and so the sum may take that place.
  for (const int i : {task.position(IntegerLayer::addend), epilogue.addend()})
    if (i >= 0 && !task[i].constant && task[i].dtype == node.dtype &&
        core::same_layout(node.shape, task[i].strides, writes))
      kernel->overwrites.push_back(i);
  return kernel;
}

void offer_integer_layer(const Offers& offers) {
  const Task& task = offers.task;
  const Dims& shape = task.first().shape;
  const bool has_zeros = task.has(IntegerLayer::weight_zero);
  if (!task[Layer::weight].constant || (has_zeros && !task[IntegerLayer::weight_zero].constant))
    return;
  if (convolves(task) && (shape.rank() > 4 || task[Layer::x].shape.contains(0))) return;
  if (task.has(IntegerLayer::x_factor) && !simd::has_best_byte_products()) return;
  const int axis = convolves(task) ? 1 : shape.rank() - 1;
  Candidate& candidate =
      offers.in_row_major(offers.add(integer_kernel, simd::multiplies_bytes() ? 0.25 : 0.6));
  for (const int rows : {int{Layer::x}, task.position(IntegerLayer::addend)})
    if (rows >= 0) candidate.reads[rows] = as_rows(task[rows].shape, task[rows].strides, axis);
  if (is_planar(task)) candidate.reads[Layer::x] = task[Layer::x].strides;
  candidate.reads[Layer::weight].reset();
  if (has_zeros) candidate.reads[task.position(IntegerLayer::weight_zero)].reset();
  candidate.writes[0] = offers.rows_to_write(axis);
}

KernelPtr dynamic_quantize_kernel(const Request& request) {
  constexpr Extent unit = 256;
  const Extent size = request.task[0].shape.product(), threads = request.target.threads;
  auto kernel = make_kernel("quantisation by range", [size, threads](const Launch& launch) {
    const auto* x = launch.input<float>(0);
    const auto in_runs = [&](const auto& run) {
      core::parallel_for(core::ceil_div(size, unit), unit / 4,
                         [&](Extent begin, Extent end, int thread) {
                           run(begin * unit, std::min(end * unit, size) - begin * unit, thread);
                         });
    };
    const std::span ranges{reinterpret_cast<simd::Range*>(launch.scratch),
                           static_cast<std::size_t>(threads)};
    std::fill(ranges.begin(), ranges.end(), simd::Range{});
    in_runs([&](Extent at, Extent count, int thread) {
      ranges[thread] = simd::range_of(x + at, count);
    });
    const auto [low, high] = simd::range_of(reinterpret_cast<float*>(launch.scratch), 2 * threads);
    const float step = high == low ? 1 : (high - low) / 255, level = std::nearbyint(-low / step);
    const float zero_point = level > 0 ? std::min(level, 255.0F) : 0;
    *launch.output<float>(1) = step;
    *launch.output<u8>(2) = static_cast<u8>(zero_point);
    in_runs([&](Extent at, Extent count, int) {
      simd::quantize_run(x + at, count, step, zero_point, launch.output<u8>() + at);
    });
  });
  kernel->scratch_size = threads * Extent{sizeof(simd::Range)};
  return kernel;
}
}  // namespace

simd::Windows byte_windows(const Request& request, const ops::Windows& windows) {
  const Operand& x = request.task[0];
  const auto axis = [&](int from_end) {
    const int index = x.shape.rank() - 2 - from_end;
    const core::Window w = index < 0 ? core::Window{} : windows[index];
    return simd::Windows::Axis{w.size, w.stride, w.size > 1 ? w.dilation : 1, w.before};
  };
  return {image_of(x.shape, x.strides), image_of(request.task.first().shape, request.writes),
          axis(2), axis(1)};
}

void offer_integers(const Offers& offers) {
  const Task& task = offers.task;
  if (ops::is_integer_layer(task.first().op)) offer_integer_layer(offers);
  if (task.first().op.is<ops::DynamicQuantize>() && task.nodes.size() == 1)
    offers.in_order(core::memory_order(task[0].shape, task[0].strides),
                    offers.add(dynamic_quantize_kernel));
}
}  // namespace onednnl::native
