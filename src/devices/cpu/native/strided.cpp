// Walking and copying strided arrays.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/copies.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
/// The length of even parts that are about `most` long at most, in whole cache lines.
Extent part_of(Extent length, Extent most) {
  return std::min(length, core::round_up(core::ceil_div(length, core::ceil_div(length, most)), 16));
}

// Copies in tiles of two axes: the one along which the target is nearest to contiguous, and the
// one along which the source is, so that a transposition uses whole cache lines on both sides.
template <Extent Size>
void copy_tiles(Dims shape, const std::byte* from, Dims source, std::byte* to, Dims target) {
  if (shape.rank() == 1) {
    shape = shape.inserted(0, 1);
    source = source.inserted(0, 0);
    target = target.inserted(0, 0);
  }
  const int last = shape.rank() - 1;
  const bool runs = source[last] <= 1 && target[last] == 1;
  int across = last - 1;
  for (int axis = 0; !runs && axis < last; ++axis)
    if (source[axis] != 0 && source[axis] < source[across]) across = axis;
  const Extent width = runs ? std::min<Extent>(shape[last], 16384)
                            : part_of(shape[last], std::max<Extent>(2048 / shape[across], 64));
  const Extent height =
      runs ? std::max<Extent>(1024 / width, 1) : part_of(shape[across], 4096 / width);
  const Dims tiles = shape.with(last, core::ceil_div(shape[last], width))
                         .with(across, core::ceil_div(shape[across], height));
  const auto tile_strides = [&](const Dims& strides) {
    return strides.with(last, strides[last] * width).with(across, strides[across] * height);
  };
  const Dims source_tiles = tile_strides(source), target_tiles = tile_strides(target);
  const Extent in_step = source[last] * Size, out_step = target[last] * Size;

  core::parallel_for(
      tiles.product(), width * std::min(height, shape[across]), [&](Extent begin, Extent end, int) {
        Extent place[max_rank];
        for (Extent axis = last, rest = begin; axis >= 0; rest /= tiles[axis--])
          place[axis] = rest % tiles[axis];
        for (Extent tile = begin; tile < end; ++tile) {
          const Extent columns = std::min(width, shape[last] - place[last] * width);
          const Extent rows = std::min(height, shape[across] - place[across] * height);
          Extent in_at = 0, out_at = 0;
          for (int axis = 0; axis <= last; ++axis) {
            in_at += place[axis] * source_tiles[axis];
            out_at += place[axis] * target_tiles[axis];
          }
          for (int axis = last; axis >= 0 && ++place[axis] == tiles[axis]; --axis) place[axis] = 0;
          if (Size == 4 && source[last] > 0 && target[last] == 1 &&
              simd::copy_words({from + in_at * Size, source[across], source[last],
                                to + out_at * Size, target[across], rows, columns}))
            continue;
          for (Extent row = 0; row < rows; ++row) {
            const std::byte* in = from + (in_at + row * source[across]) * Size;
            std::byte* out = to + (out_at + row * target[across]) * Size;
            if (runs && in_step == Size) {
              std::memcpy(out, in, columns * Size);
            } else if (runs) {
              std::byte element[Size];
              std::memcpy(element, in, Size);
              for (Extent i = 0; i < columns; ++i) std::memcpy(out + i * Size, element, Size);
            } else {
              for (Extent i = 0; i < columns; ++i)
                std::memcpy(out + i * out_step, in + i * in_step, Size);
            }
          }
        }
      });
}
}  // namespace

void collapse(Dims& shape, const Dims& order, std::span<Dims> strides) {
  // An axis joins the one before it if every array steps over the two as over one.
  Dims joined, innermost;
  for (const Extent axis : order) {
    if (shape[axis] == 1) continue;
    const bool joins =
        joined.rank() > 0 && std::all_of(strides.begin(), strides.end(), [&](const Dims& each) {
          return each[innermost[-1]] == each[axis] * shape[axis];
        });
    if (joins) {
      joined[-1] *= shape[axis];
      innermost[-1] = axis;
    } else {
      joined.push_back(shape[axis]);
      innermost.push_back(axis);
    }
  }
  shape = joined.rank() > 0 ? joined : Dims{1};
  for (Dims& each : strides) each = joined.rank() > 0 ? each.permuted(innermost) : Dims{1};
}

std::optional<Extent> row_stride(const Dims& shape, const Dims& strides, int axis) {
  if (shape.contains(0)) return shape[axis];
  if (shape[axis] > 1 && strides[axis] != 1) return std::nullopt;
  Dims rows = shape.without(axis), steps = strides.without(axis);
  collapse(rows, Dims::iota(rows.rank()), {&steps, 1});
  if (rows == Dims{1}) return shape[axis];
  return rows.rank() == 1 && steps[0] >= shape[axis] ? std::optional{steps[0]} : std::nullopt;
}

Dims as_rows(const Dims& shape, const Dims& strides, int axis) {
  return row_stride(shape, strides, axis) ? strides : core::strides_with_last(shape, axis);
}

simd::Image image_of(const Dims& shape, const Dims& strides) {
  return {shape[0], shape[1], shape.rank() == 3 ? 1 : shape[2], shape[-1],
          row_stride(shape, strides, 1).value()};
}

std::optional<Runs> Runs::of(Dims shape, Dims strides) {
  collapse(shape, core::memory_order(shape, strides), {&strides, 1});
  if (shape.rank() == 1) return strides[0] == 1 ? Runs{} : Runs{1, strides[0]};
  if (shape.rank() > 2 || strides[1] != 1 || shape[1] > Runs{}.length) return std::nullopt;
  return Runs{shape[1], strides[0]};
}

void copy(DType dtype, const Dims& shape, const void* from, const Dims& from_strides, void* to,
          const Dims& to_strides) {
  if (shape.contains(0)) return;
  Dims joined = shape;
  Dims strides[] = {from_strides, to_strides};
  collapse(joined, core::memory_order(shape, to_strides), strides);
  const Extent size = core::size_of(dtype);
  // Dividing a short run into tiles would take longer than copying it.
  if (joined.rank() == 1 && joined[0] <= 4096 && strides[0][0] == 1 && strides[1][0] == 1) {
    std::memcpy(to, from, joined[0] * size);
    return;
  }
  const auto run = size == 1   ? copy_tiles<1>
                   : size == 2 ? copy_tiles<2>
                   : size == 4 ? copy_tiles<4>
                               : copy_tiles<8>;
  run(joined, static_cast<const std::byte*>(from), strides[0], static_cast<std::byte*>(to),
      strides[1]);
}

std::shared_ptr<const core::Kernel> copy_kernel(const Operand& from, const Dims& strides) {
  auto kernel = make_kernel("copy", [dtype = from.dtype, shape = from.shape, source = from.strides,
                                     strides](const Launch& launch) {
    copy(dtype, shape, launch.inputs[0], source, launch.outputs[0], strides);
  });
  kernel->can_fail = false;
  return kernel;
}

Lines lines_of(const Dims& shape, const Dims& order, Extent axis) {
  const Dims extents = shape.permuted(order);
  const auto at = static_cast<int>(std::find(order.begin(), order.end(), axis) - order.begin());
  return {order, extents.slice(0, at).product(), shape[axis],
          extents.slice(at + 1, shape.rank()).product()};
}

Lines lines_of(const Operand& operand, Extent axis) {
  return lines_of(operand.shape, core::memory_order(operand.shape, operand.strides), axis);
}
}  // namespace onednnl::native
