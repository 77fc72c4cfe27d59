// Kernels that move elements. Each checks all of its indices before it writes.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
s64 index_at(const void* indices, Extent i) {
  s64 index = 0;
  std::memcpy(&index, static_cast<const std::byte*>(indices) + i * sizeof index, sizeof index);
  return index;
}

void copy_bytes(std::byte* to, const std::byte* from, Extent size) {
  // The common size is worth a copy without a call.
  if (size == 4)
    std::memcpy(to, from, 4);
  else
    std::memcpy(to, from, size);
}

/// The strides of indices that are the same for all of a slice of the first axis.
Dims one_for_each_row(const Dims& shape) { return Dims::filled(shape.rank(), 0).with(0, 1); }

/// As the gradient of an embedding does: one index serves all of a row.
bool scatters_whole_rows(const Task& task) {
  const Node& node = task.first();
  const auto& scatter = node.op.as<ops::Scatter>();
  const Operand& indices = task[ops::Scatter::indices];
  return (!scatter.adds || node.dtype == DType::f32) && scatter.axis == 0 &&
         node.shape.without(0).product() > 1 && indices.shape.without(0) == node.shape.without(0) &&
         core::same_layout(indices.shape, indices.strides, one_for_each_row(node.shape));
}

KernelPtr row_scatter_kernel(const Request& request) {
  const Task& task = request.task;
  const Node& node = task.first();
  const Dims shape = node.shape, strides = core::row_major(shape);
  const Extent rows = task[ops::Scatter::indices].shape[0], width = strides[0];
  const bool adds = node.op.as<ops::Scatter>().adds;
  auto kernel = make_kernel("scatter of rows", [=, dtype = node.dtype](const Launch& launch) {
    check_indices(launch.inputs[ops::Scatter::indices], rows, shape[0]);
    if (launch.outputs[0] != launch.inputs[0])
      copy(dtype, shape, launch.inputs[0], strides, launch.outputs[0], strides);
    const Extent size = width * core::size_of(dtype);
    for (Extent i = 0; i < rows; ++i) {
      const s64 row = index_at(launch.inputs[ops::Scatter::indices], i);
      if (adds)
        simd::add_row(launch.input<float>(ops::Scatter::source) + i * width, width,
                      launch.output<float>() + row * width);
      else
        copy_bytes(launch.output<std::byte>() + row * size,
                   launch.input<std::byte>(ops::Scatter::source) + i * size, size);
    }
  });
  kernel->overwrites = {0};
  return kernel;
}

KernelPtr concat_kernel(const Request& request) {
  const Task& task = request.task;
  const Node& node = task.first();
  const Dims& writes = request.writes;
  const Extent axis = node.op.as<ops::Concat>().axis;
  std::vector<core::Layout> parts;
  Extent offset = 0;
  for (const Operand& part : task.operands) {
    parts.push_back({part.shape, part.strides, offset});
    offset += part.shape[axis] * writes[axis];
  }
  return make_kernel("concat", [parts, writes, dtype = node.dtype](const Launch& launch) {
    for (std::size_t i = 0; i < parts.size(); ++i)
      copy(dtype, parts[i].shape, launch.inputs[i], parts[i].strides,
           launch.output<std::byte>() + parts[i].offset * core::size_of(dtype), writes);
  });
}

KernelPtr take_kernel(const Request& request) {
  const Task& task = request.task;
  const Lines lines = lines_of(task[0], task.first().op.as<ops::Take>().axis);
  const Extent count = task[ops::Take::indices].shape[0],
               size = lines.inner * core::size_of(task[0].dtype);
  return make_kernel("take", [=, epilogue = Epilogue{request}](const Launch& launch) {
    check_indices(launch.inputs[ops::Take::indices], count, lines.length);
    epilogue.after_blocks(launch, lines.outer * count, lines.inner, lines.inner / 2 + 4,
                          [&](Extent begin, Extent end, int) {
                            Extent outer = begin / count, at = begin % count;
                            for (Extent i = begin; i < end; ++i) {
                              const Extent from = outer * lines.length +
                                                  index_at(launch.inputs[ops::Take::indices], at);
                              copy_bytes(launch.output<std::byte>() + i * size,
                                         launch.input<std::byte>(0) + from * size, size);
                              if (++at == count) at = 0, ++outer;
                            }
                          });
  });
}

/// The first of some indices that is not one into an axis of this length, or null.
const s64* first_outside(const s64* indices, Extent count, Extent length) {
  const s64* found = std::find_if(indices, indices + count, [=](s64 index) {
    return static_cast<u64>(index) >= static_cast<u64>(length);
  });
  return found == indices + count ? nullptr : found;
}

/// Constant indices, which are checked once, and kept without the outer axes along which they
/// repeat.
struct IndexTable {
  std::vector<std::uint32_t> indices;
  std::optional<s64> outside;

  IndexTable(const Operand& operand, const Lines& lines, Extent axis) {
    const core::Value all =
        core::copy(operand.constant(), core::strides_in_order(operand.shape, lines.order));
    const auto* first = reinterpret_cast<const s64*>(all.kernel_bytes());
    Extent count = operand.shape.product();
    for (const Extent outer : lines.order) {
      const Extent each = count / operand.shape[outer];
      if (outer == axis || !std::equal(first + each, first + count, first)) break;
      count = each;
    }
    if (const s64* found = first_outside(first, count, lines.length)) outside = *found;
    indices.assign(first, first + count);
  }
};

bool has_index_table(const Task& task) {
  return task[ops::Gather::indices].constant && task[0].shape.product() < Extent{1} << 32;
}

/// The rows from `begin` to `end` of [outer * count, inner]. The indices have `period` lines.
template <class T, class Index>
void gather_rows(const Lines& lines, Extent count, const Index* indices, Extent period,
                 const Launch& launch, Extent begin, Extent end) {
  const Extent inner = lines.inner;
  while (begin < end) {
    const Extent line = begin / count, at = begin % count, rows = std::min(count - at, end - begin);
    const T* x = launch.input<T>(0) + line * lines.length * inner;
    const Index* picks = indices + (line % period * count + at) * inner;
    T* out = launch.output<T>() + begin * inner;
    if (inner == 1) {
      // The order of the picks hides from the processor that the next line will be read.
      for (Extent i = 0; i < std::min(lines.length, 4 * rows); i += 64 / sizeof(T))
        __builtin_prefetch(x + 2 * lines.length + i);
#pragma GCC unroll 8
      for (Extent i = 0; i < rows; ++i) std::memcpy(out + i, x + picks[i], sizeof(T));
    }
    for (Extent row = 0; inner > 1 && row < rows * inner; row += inner)
      for (Extent i = 0; i < inner; ++i)
        std::memcpy(out + row + i, x + picks[row + i] * inner + i, sizeof(T));
    begin += rows;
  }
}

KernelPtr gather_kernel(const Request& request) {
  const Task& task = request.task;
  const Operand& indices = task[ops::Gather::indices];
  const Extent axis = task.first().op.as<ops::Gather>().axis;
  const Lines lines = lines_of(task[0], axis);
  const Extent count = indices.shape[axis], size = core::size_of(task[0].dtype);
  std::shared_ptr<const IndexTable> table;
  if (has_index_table(task))
    table = core::shared<IndexTable>(
        core::Digest{}.add("index table", indices.digest, lines.order, axis, lines.length),
        [&] { return std::make_shared<IndexTable>(indices, lines, axis); });
  return make_kernel("gather", [=, epilogue = Epilogue{request}](const Launch& launch) {
    const auto run = [&]<class Index>(const Index* picks, Extent period) {
      const auto gather = size == 1   ? gather_rows<u8, Index>
                          : size == 2 ? gather_rows<std::uint16_t, Index>
                          : size == 4 ? gather_rows<std::uint32_t, Index>
                                      : gather_rows<u64, Index>;
      epilogue.after_blocks(launch, lines.outer * count, lines.inner, lines.inner,
                            [&](Extent begin, Extent end, int) {
                              gather(lines, count, picks, period, launch, begin, end);
                            });
    };
    if (table) {
      if (table->outside) check_indices(&*table->outside, 1, lines.length);
      return run(table->indices.data(), std::ssize(table->indices) / (count * lines.inner));
    }
    const s64* picks = launch.input<s64>(ops::Gather::indices);
    if (const s64* found = first_outside(picks, lines.outer * count * lines.inner, lines.length))
      check_indices(found, 1, lines.length);
    run(picks, lines.outer);
  });
}

/// An elementwise loop would read a transposed operand one element at a time, and a copy does not.
void offer_gather(const Offers& offers, Extent axis) {
  const Task& task = offers.task;
  const Dims& shape = task.first().shape;
  if (!Epilogue::pays(task, shape[axis])) return;
  Candidate& candidate = offers.in_order(lines_of(task[0], axis).order, offers.add(gather_kernel));
  if (has_index_table(task)) candidate.reads[ops::Gather::indices].reset();
  for (std::size_t i = task.first().inputs.size(); i < task.operands.size(); ++i)
    if (task[i].shape == shape && !task[i].strides.contains(0) &&
        core::memory_order(shape, task[i].strides)[-1] != lines_of(task[0], axis).order[-1])
      candidate.reads[i] = candidate.writes[0];
}

KernelPtr scatter_kernel(const Request& request) {
  const Task& task = request.task;
  const Dims picks = task[ops::Scatter::indices].shape;
  auto kernel = make_kernel("scatter", [node = task.first(), picks](const Launch& launch) {
    const auto& scatter = node.op.as<ops::Scatter>();
    const Extent axis = scatter.axis, size = core::size_of(node.dtype), count = picks.product();
    const Dims strides = core::row_major(node.shape), others = strides.with(axis, 0);
    check_indices(launch.inputs[ops::Scatter::indices], count, node.shape[axis]);
    if (launch.outputs[0] != launch.inputs[0])
      copy(node.dtype, node.shape, launch.inputs[0], strides, launch.outputs[0], strides);
    // One thread, so that equal indices give one result.
    Dims place = Dims::filled(picks.rank(), 0);
    for (Extent i = 0, offset = 0; i < count; ++i) {
      const Extent to = offset + launch.input<s64>(ops::Scatter::indices)[i] * strides[axis];
      if (!scatter.adds)
        copy_bytes(launch.output<std::byte>() + to * size,
                   launch.input<std::byte>(ops::Scatter::source) + i * size, size);
      else if (node.dtype == DType::f32)
        launch.output<float>()[to] += launch.input<float>(ops::Scatter::source)[i];
      else if (node.dtype == DType::f64)
        launch.output<double>()[to] += launch.input<double>(ops::Scatter::source)[i];
      else
        launch.output<std::uint64_t>()[to] += launch.input<std::uint64_t>(ops::Scatter::source)[i];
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

KernelPtr update_slice_kernel(const Request& request) {
  const Task& task = request.task;
  const DType dtype = task[0].dtype;
  const Extent axis = task.first().op.as<ops::UpdateSlice>().axis;
  const Dims whole = task[0].shape, strides = request.writes,
             part_strides = task[ops::UpdateSlice::part].strides;
  // Sequences that have places of their own are written one by one.
  const bool is_ragged = task[ops::UpdateSlice::start].shape.rank() > 0;
  const Dims all = task[ops::UpdateSlice::part].shape, part = is_ragged ? all.with(0, 1) : all,
             saved = core::row_major(part);
  const Extent count = is_ragged ? all[0] : 1, size = core::size_of(dtype);
  const int rows = task.position(ops::UpdateSlice::rows);
  const auto kept = [=](const Launch& launch, Extent i) {
    return launch.scratch + count * 8 + i * part.product() * size;
  };
  // For `undo`, the scratch memory keeps the offsets and then the elements that were there.
  auto kernel = make_kernel("update_slice", [=](const Launch& launch) {
    for (Extent i = 0; i < count; ++i) {
      const s64 at = index_at(launch.inputs[ops::UpdateSlice::start], i);
      core::check(at >= 0 && at <= whole[axis] - part[axis], Errc::out_of_range,
                  "{} elements from index {} on do not fit into the target's capacity of {}",
                  part[axis], at, whole[axis]);
      const s64 row = rows < 0 ? i : index_at(launch.inputs[rows], i);
      bool is_free = row >= 0 && row < whole[0];
      for (Extent j = 0; rows >= 0 && j < i; ++j)
        is_free &= row != index_at(launch.inputs[rows], j);
      core::check(is_free, Errc::out_of_range,
                  "the row {} is given twice, or is not one of the {} that the cache has", row,
                  whole[0]);
      reinterpret_cast<s64*>(launch.scratch)[i] = (row * strides[0] + at * strides[axis]) * size;
    }
    if (launch.outputs[0] != launch.inputs[0])
      copy(dtype, whole, launch.inputs[0], strides, launch.outputs[0], strides);
    // Each sequence's place is cold, and waiting for it costs as much as thousands of operations.
    core::parallel_for(count, 4096 + part.product(), [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) {
        std::byte* place = launch.output<std::byte>() + index_at(launch.scratch, i);
        copy(dtype, part, place, strides, kept(launch, i), saved);
        copy(dtype, part,
             launch.input<std::byte>(ops::UpdateSlice::part) + i * part_strides[0] * size,
             part_strides, place, strides);
      }
    });
  });
  kernel->undo_body = [=](const Launch& launch) {
    for (Extent i = 0; i < count; ++i)
      copy(dtype, part, kept(launch, i), saved,
           launch.output<std::byte>() + index_at(launch.scratch, i), strides);
  };
  kernel->scratch_size = count * 8 + all.product() * size;
  kernel->overwrites = {0};
  kernel->can_undo = true;
  return kernel;
}
}  // namespace

void check_indices(const void* indices, Extent count, Extent length) {
  for (Extent i = 0; i < count; ++i) {
    const s64 index = index_at(indices, i);
    core::check(index >= 0 && index < length, Errc::out_of_range,
                "the index {} is out of range for an axis of {}", index, length);
  }
}

void offer_indexing(const Offers& offers) {
  const Task& task = offers.task;
  const Node& node = task.first();
  if (const auto* take = node.op.get_if<ops::Take>();
      take && Epilogue::pays(task, node.shape[take->axis]))
    offers.in_order(lines_of(task[0], take->axis).order, offers.add(take_kernel));
  if (const auto* gather = node.op.get_if<ops::Gather>()) offer_gather(offers, gather->axis);
  // An epilogue would hide a concatenation from the planner, and make the others rewrite all of x.
  if (task.nodes.size() > 1) return;
  if (node.op.is<ops::Concat>()) {
    offers.add(concat_kernel).writes[0] = task.wanted.value_or(
        core::strides_in_order(node.shape, core::memory_order(task[0].shape, task[0].strides)));
  } else if (node.op.is<ops::UpdateSlice>()) {
    Candidate& candidate = offers.add(update_slice_kernel);
    candidate.reads[0] = candidate.writes[0] = core::dense_like(node.shape, task[0].strides);
    for (std::size_t i = ops::UpdateSlice::start; i < task.operands.size(); ++i)
      candidate.reads[i] = core::row_major(task[i].shape);
  } else if (const auto* scatter = node.op.get_if<ops::Scatter>()) {
    if (scatters_whole_rows(task))
      offers.in_row_major(offers.add(row_scatter_kernel)).reads[ops::Scatter::indices] =
          one_for_each_row(node.shape);
    else if (!scatter->adds || is_lane_type(node.dtype))
      offers.in_row_major(offers.add(scatter_kernel));
  }
}
}  // namespace onednnl::native
