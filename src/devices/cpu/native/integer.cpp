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
  if (!convolves(task)) return {shape[0], shape[1], false};
  return {shape.product() / shape[0], shape[0], task.first().op.as<IntegerLayer>().groups > 1};
}

std::shared_ptr<core::DeviceBuffer> packed_bytes(const Task& task, const Target& target) {
  const simd::BytePacking packing = byte_packing(task);
  const bool has_zeros = task.has(IntegerLayer::weight_zero);
  core::Digest digest;
  digest.add("bytes", convolves(task), packing.is_depthwise, task[Layer::weight].digest,
             target.device.get());
  if (has_zeros) digest.add(task[IntegerLayer::weight_zero].digest);
  return core::shared<core::DeviceBuffer>(digest, [&] {
    const auto bytes_of = [](const core::Value& x) {
      return x.ok() ? reinterpret_cast<const u8*>(x.kernel_bytes()) : nullptr;
    };
    core::Value codes = task[Layer::weight].constant();
    if (convolves(task)) codes = core::copy(codes, core::channels_last(codes.shape()));
    const Dims strides = convolves(task) ? Dims{1, packing.depth} : codes.strides();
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

/// Nothing if each window is one pixel, and each pixel a window.
std::optional<simd::Windows> byte_windows(const Request& request) {
  const Node& node = request.task.first();
  const Operand& x = request.task[Layer::x];
  const auto& op = node.op.as<IntegerLayer>();
  const auto axis = [&](int from_end) {
    const int index = x.shape.rank() - 2 - from_end;
    const core::Window w = index < 0 ? core::Window{} : op.windows[index];
    return simd::Windows::Axis{w.size, w.stride, w.dilation, w.before};
  };
  const auto is_pixel = [](const simd::Windows::Axis& a) {
    return a.size == 1 && a.stride == 1 && a.before == 0;
  };
  if (is_pixel(axis(2)) && is_pixel(axis(1)) && x.shape.without(1) == node.shape.without(1) &&
      op.groups == 1)
    return std::nullopt;
  return simd::Windows{image_of(x.shape, x.strides), image_of(node.shape, request.writes), axis(2),
                       axis(1)};
}

KernelPtr integer_kernel(const Request& request) {
  using enum simd::ByteProduct::Gives;
  const auto& [task, target, writes] = request;
  const Node& node = task.first();
  const int axis = convolves(task) ? 1 : node.shape.rank() - 1;
  const auto stride_of = [&](const Operand& x) {
    return row_stride(x.shape, x.strides, axis).value();
  };
  const bool adds = task.has(IntegerLayer::addend);
  const auto [low, high, zero, own, other, other_zero, least, most] =
      node.op.as<IntegerLayer>().codes;
  const simd::ByteProduct unbound{
      .packing = byte_packing(task),
      .rows = node.shape.product() / node.shape[axis],
      .x_stride = stride_of(task[Layer::x]),
      .out_stride = stride_of({node.dtype, node.shape, writes}),
      .addend_stride = adds ? stride_of(task[IntegerLayer::addend]) : 0,
      .gives = node.dtype == DType::s32   ? sums
               : node.dtype == DType::f32 ? floats
                                          : codes,
      .levels = {low, high, zero, own, other, other_zero, least, most},
      .x = {.is_signed = task[Layer::x].dtype == DType::s8},
      .addend = {.is_signed = adds && task[IntegerLayer::addend].dtype == DType::s8}};
  const std::optional<simd::Windows> windows =
      convolves(task) ? byte_windows(request) : std::nullopt;

  auto kernel = make_kernel(
      core::text("int8 {}, {}", convolves(task) ? "convolution" : "matmul", simd::target_name()),
      [=, weights = packed_bytes(task, target), given = node.given,
       epilogue = Epilogue{request, axis}](const Launch& launch) {
        simd::ByteProduct p = unbound;
        p.windows = windows ? &*windows : nullptr;
        p.weights = weights->kernel_bytes();
        p.x.data = launch.input<u8>(Layer::x);
        p.addend.data = launch.input<u8>(given.position(IntegerLayer::addend));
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
  kernel->scratch_size = simd::integer_scratch(unbound.packing, unbound.rows) * target.threads;
  return kernel;
}

void offer_integer_layer(const Offers& offers) {
  const Task& task = offers.task;
  const Dims& shape = task.first().shape;
  const Extent groups = task.first().op.as<IntegerLayer>().groups;
  const bool has_zeros = task.has(IntegerLayer::weight_zero);
  if (!task[Layer::weight].constant || (has_zeros && !task[IntegerLayer::weight_zero].constant))
    return;
  if (convolves(task) &&
      (shape.rank() > 4 || task[Layer::x].shape.contains(0) ||
       (groups > 1 && (groups != shape[1] || groups != task[Layer::x].shape[1]))))
    return;
  const int axis = convolves(task) ? 1 : shape.rank() - 1;
  Candidate& candidate =
      offers.in_row_major(offers.add(integer_kernel, simd::multiplies_bytes() ? 0.25 : 0.6));
  for (const int rows : {int{Layer::x}, task.position(IntegerLayer::addend)})
    if (rows >= 0) candidate.reads[rows] = as_rows(task[rows].shape, task[rows].strides, axis);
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

void offer_integers(const Offers& offers) {
  const Task& task = offers.task;
  if (ops::is_integer_layer(task.first().op)) offer_integer_layer(offers);
  if (task.first().op.is<ops::DynamicQuantize>() && task.nodes.size() == 1)
    offers.in_order(core::memory_order(task[0].shape, task[0].strides),
                    offers.add(dynamic_quantize_kernel));
}
}  // namespace onednnl::native
