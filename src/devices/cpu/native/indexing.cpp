// Kernels that move elements. Each checks all of its indices before it writes.
module;
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "devices/cpu/native/simd/kernels.hpp"
#include "base/parallel.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
s64 index_at(const void* indices, Extent i) {
  s64 index = 0;
  std::memcpy(&index, static_cast<const std::byte*>(indices) + i * sizeof index, sizeof index);
  return index;
}

void check_indices(const void* indices, Extent count, Extent length) {
  for (Extent i = 0; i < count; ++i) {
    const s64 index = index_at(indices, i);
    core::check(index >= 0 && index < length, Errc::out_of_range,
                "the index {} is out of range for an axis of {}", index, length);
  }
}

void copy_bytes(std::byte* to, const std::byte* from, Extent size) {
  // The common size is worth a copy without a call.
  if (size == 4)
    std::memcpy(to, from, 4);
  else
    std::memcpy(to, from, size);
}

std::byte* output_of(const Launch& launch) { return static_cast<std::byte*>(launch.output); }

/// As the gradient of an embedding does: one index serves all of a row.
bool adds_whole_rows(const Task& task) {
  const Node& node = task.first();
  return node.op == Op::scatter_add && node.dtype == DType::f32 && node.shape.rank() == 2 &&
         node.params.axis == 0 && task[1].shape[1] == node.shape[1] &&
         task[1].strides == Dims{1, 0};
}

KernelPtr row_scatter_kernel(const Task& task) {
  const Dims shape = task.first().shape, strides = core::row_major(shape);
  auto kernel = make_kernel(
      task, {0, 1}, "scatter of rows", [=, rows = task[1].shape[0]](const Launch& launch) {
        check_indices(launch.inputs[1], rows, shape[0]);
        if (launch.output != launch.inputs[0])
          copy(DType::f32, shape, launch.inputs[0], strides, launch.output, strides);
        for (Extent i = 0; i < rows; ++i)
          simd::add_row(
              launch.input<float>(2) + i * shape[1], shape[1],
              static_cast<float*>(launch.output) + index_at(launch.inputs[1], i) * shape[1]);
      });
  kernel->reads[1] = task[1].strides;
  kernel->overwrites = {0};
  return kernel;
}

}  // namespace

KernelPtr concat_kernel(const Task& task) {
  const Node& node = task.first();
  const Dims writes = core::strides_in_order(node.shape, lines_of(task[0], node.params.axis).order);
  std::vector<core::Layout> parts;
  Extent offset = 0;
  for (const Operand& part : task.operands) {
    parts.push_back({part.shape, part.strides, offset});
    offset += part.shape[node.params.axis] * writes[node.params.axis];
  }
  auto kernel = std::make_shared<NativeKernel>(
      task, "concat", [parts, writes, dtype = node.dtype](const Launch& launch) {
        for (std::size_t i = 0; i < parts.size(); ++i)
          copy(dtype, parts[i].shape, launch.inputs[i], parts[i].strides,
               output_of(launch) + parts[i].offset * core::size_of(dtype), writes);
      });
  kernel->writes = writes;
  return kernel;
}

KernelPtr take_kernel(const Task& task) {
  const Lines lines = lines_of(task[0], task.first().params.axis);
  const Extent count = task[1].shape[0], size = lines.inner * core::size_of(task[0].dtype);
  auto kernel = make_kernel(task, lines.order, "take", [=](const Launch& launch) {
    check_indices(launch.inputs[1], count, lines.length);
    core::parallel_for(
        lines.outer * count, lines.inner / 2 + 4, [&](Extent begin, Extent end, int) {
          Extent outer = begin / count, at = begin % count;
          for (Extent i = begin; i < end; ++i) {
            const Extent from = outer * lines.length + index_at(launch.inputs[1], at);
            copy_bytes(output_of(launch) + i * size, launch.input<std::byte>(0) + from * size,
                       size);
            if (++at == count) at = 0, ++outer;
          }
        });
  });
  return kernel;
}

KernelPtr gather_kernel(const Task& task) {
  const Lines lines = lines_of(task[0], task.first().params.axis);
  const Extent count = task[1].shape[task.first().params.axis], size = core::size_of(task[0].dtype);
  return make_kernel(task, lines.order, "gather", [=](const Launch& launch) {
    check_indices(launch.inputs[1], lines.outer * count * lines.inner, lines.length);
    core::parallel_for(lines.outer * count, lines.inner * 4, [&](Extent begin, Extent end, int) {
      for (Extent row = begin; row < end; ++row) {
        for (Extent i = 0; i < lines.inner; ++i) {
          const Extent to = row * lines.inner + i;
          const Extent from =
              (row / count * lines.length + launch.input<s64>(1)[to]) * lines.inner + i;
          copy_bytes(output_of(launch) + to * size, launch.input<std::byte>(0) + from * size, size);
        }
      }
    });
  });
}

KernelPtr scatter_kernel(const Task& task) {
  const Dims picks = task[1].shape;
  if (adds_whole_rows(task)) return row_scatter_kernel(task);

  auto kernel = make_kernel(
      task, Dims::iota(picks.rank()), "scatter",
      [node = task.first(), picks](const Launch& launch) {
        const Extent axis = node.params.axis, size = core::size_of(node.dtype),
                     count = picks.product();
        const Dims strides = core::row_major(node.shape), others = strides.with(axis, 0);
        check_indices(launch.inputs[1], count, node.shape[axis]);
        if (launch.output != launch.inputs[0])
          copy(node.dtype, node.shape, launch.inputs[0], strides, launch.output, strides);
        // One thread, so that equal indices give one result.
        Dims place = Dims::filled(picks.rank(), 0);
        for (Extent i = 0, offset = 0; i < count; ++i) {
          const Extent to = offset + launch.input<s64>(1)[i] * strides[axis];
          if (node.op == Op::scatter)
            copy_bytes(output_of(launch) + to * size, launch.input<std::byte>(2) + i * size, size);
          else if (node.dtype == DType::f32)
            static_cast<float*>(launch.output)[to] += launch.input<float>(2)[i];
          else if (node.dtype == DType::f64)
            static_cast<double*>(launch.output)[to] += launch.input<double>(2)[i];
          else
            static_cast<std::uint64_t*>(launch.output)[to] += launch.input<std::uint64_t>(2)[i];
          for (int a = picks.rank() - 1; a >= 0; --a) {
            offset += others[a];
            if (++place[a] < picks[a]) break;
            offset -= picks[a] * others[a];
            place[a] = 0;
          }
        }
      });
  kernel->overwrites = {0};
  return kernel;
}

KernelPtr update_slice_kernel(const Task& task) {
  const DType dtype = task[0].dtype;
  const Extent axis = task.first().params.axis;
  const Dims whole = task[0].shape, part = task[1].shape, part_strides = task[1].strides;
  const Dims strides = core::dense_like(whole, task[0].strides), saved = core::row_major(part);
  const Extent step = strides[axis] * core::size_of(dtype);
  // For `undo`, the scratch memory keeps the position and then the elements that were there.
  auto kernel = std::make_shared<NativeKernel>(task, "update_slice", [=](const Launch& launch) {
    const s64 at = index_at(launch.inputs[2], 0);
    core::check(at >= 0 && at <= whole[axis] - part[axis], Errc::out_of_range,
                "{} elements from index {} on do not fit into the target's capacity of {}",
                part[axis], at, whole[axis]);
    if (launch.output != launch.inputs[0])
      copy(dtype, whole, launch.inputs[0], strides, launch.output, strides);
    std::memcpy(launch.scratch, &at, sizeof at);
    copy(dtype, part, output_of(launch) + at * step, strides, launch.scratch + sizeof at, saved);
    copy(dtype, part, launch.inputs[1], part_strides, output_of(launch) + at * step, strides);
  });
  kernel->undo_body = [=](const Launch& launch) {
    copy(dtype, part, launch.scratch + sizeof(s64), saved,
         output_of(launch) + index_at(launch.scratch, 0) * step, strides);
  };
  kernel->reads[0] = kernel->writes = strides;
  kernel->scratch_size = 8 + part.product() * core::size_of(dtype);
  kernel->overwrites = {0};
  kernel->can_undo = true;
  return kernel;
}
}  // namespace onednnl::native
