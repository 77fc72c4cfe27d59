// Fused elementwise ops. A group becomes a short program whose registers are tiles in the
// first-level cache, so that memory is read and written once however long the group is.
module;
#include <alloca.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <vector>

#include "backend/native/simd/kernels.hpp"
#include "core/parallel.hpp"
module onednnl.backend.native;

namespace onednnl::native {
namespace {
constexpr int tile_bytes = 2048;
/// Rows at least this long are not joined in a tile, so that operands can be read in place.
constexpr Extent long_row = 64;

template <class T>
using Lane = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, s64, float>;

bool is_lane_type(DType dtype) { return dtype == DType::f32 || dtype == DType::s64; }

template <class T>
void read_run(const std::byte* from, Extent stride, Extent count, Lane<T>* to) {
  const auto element = [&](Extent i) {
    T x;
    std::memcpy(&x, from + i * sizeof(T), sizeof(T));
    return static_cast<Lane<T>>(x);
  };
  if (stride == 0)
    std::fill_n(to, count, element(0));
  else if (stride == 1)
    for (Extent i = 0; i < count; ++i) to[i] = element(i);
  else
    for (Extent i = 0; i < count; ++i) to[i] = element(i * stride);
}

void write_tile(DType dtype, const void* tile, int count, void* out) {
  core::with_type(dtype, [&]<class T>(T) {
    const auto* lanes = static_cast<const Lane<T>*>(tile);
    for (int i = 0; i < count; ++i) static_cast<T*>(out)[i] = static_cast<T>(lanes[i]);
  });
}

/// The output follows the operand with the most elements of its own.
Dims output_strides(const Task& task) {
  const Dims& shape = task.result().shape;
  Dims best = core::row_major(shape);
  Extent most = 0;
  for (const Operand& operand : task.operands) {
    const Dims strides = core::broadcast_strides(operand.shape, operand.strides, shape);
    Extent own = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) own *= strides[axis] == 0 ? 1 : shape[axis];
    if (own > most) best = core::dense_like(shape, strides);
    most = std::max(most, own);
  }
  return best;
}
}  // namespace

Map::Map(const Task& task, std::size_t first, const Dims& writes)
    : shape_(task.result().shape),
      dtype_(task.result().dtype),
      tile_length_(tile_bytes / 4),
      writes_directly_(is_lane_type(dtype_)) {
  // At first each instruction has a register of its own, numbered as it is.
  std::vector<int> made_by(task.operands.size() + task.nodes.size(), -1);
  std::vector<Dims> strides;
  const auto append = [&](Instruction instruction, DType dtype) {
    if (core::is_integer(dtype)) tile_length_ = tile_bytes / 8;
    code_.push_back(instruction);
    return static_cast<int>(code_.size()) - 1;
  };
  const auto fetch = [&](core::NodeId id) {
    if (made_by[id] >= 0) return made_by[id];
    const bool operand = task.is_operand(id);
    strides.push_back(operand ? core::broadcast_strides(task[id].shape, task[id].strides, shape_)
                              : writes);
    sources_.push_back({operand ? id : -1, task.dtype(id), {}});
    return made_by[id] = append({.in = {static_cast<int>(sources_.size()) - 1}}, task.dtype(id));
  };

  for (std::size_t n = first; n < task.nodes.size(); ++n) {
    const Node& node = task.nodes[n];
    Instruction step{.alpha = static_cast<float>(node.params.alpha),
                     .beta = static_cast<float>(node.params.beta)};
    for (std::size_t i = 0; i < 3; ++i)
      step.in[i] = fetch(node.inputs[std::min(i, node.inputs.size() - 1)]);
    const DType from = task.dtype(node.inputs.back());
    step.loop = node.op == Op::cast      ? cast_loop(from, node.dtype)
                : core::is_integer(from) ? integer_loop(node.op)
                                         : simd::float_loop(node.op);
    if (node.op == Op::cast && n + 1 == task.nodes.size() && core::is_floating(from) &&
        (dtype_ == DType::s8 || dtype_ == DType::u8)) {
      step.loop = simd::byte_loop(dtype_ == DType::s8);
      writes_directly_ = true;
    }
    int result = append(step, node.dtype);
    // A narrow result is rounded as it would be if it were stored, so that fusing changes nothing.
    const bool narrow = !is_lane_type(node.dtype) && node.dtype != DType::boolean;
    if (narrow && node.op != Op::cast && n + 1 < task.nodes.size())
      result = append({.loop = cast_loop(node.dtype, node.dtype), .in = {result, result, result}},
                      node.dtype);
    made_by[task.operands.size() + n] = result;
  }
  assign_registers();

  strides.push_back(writes);
  collapse(shape_, core::memory_order(shape_, writes), strides);
  for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i].strides = strides[i];
}

void Map::assign_registers() {
  std::vector<std::size_t> last_use(code_.size());
  for (std::size_t i = 0; i < code_.size(); ++i)
    if (code_[i].loop)
      for (const int in : code_[i].in) last_use[in] = i;
  std::vector<int> free;
  for (std::size_t i = 0; i < code_.size(); ++i) {
    Instruction& step = code_[i];
    // The result never shares a register with an operand, whose lanes may be of another width.
    if (free.empty()) free.push_back(registers_++);
    step.out = free.back();
    free.pop_back();
    if (!step.loop) continue;
    for (int& in : step.in) {
      if (last_use[in] == i) free.push_back(code_[in].out);
      if (last_use[in] == i) last_use[in] = 0;
      in = code_[in].out;
    }
  }
}

simd::Stream Map::load(const Source& source, const Launch& launch, Extent at, int count,
                       void* tile) const {
  const Dims& strides = source.strides;
  const int last = std::max(shape_.rank() - 1, 0);
  Extent index[max_rank], offset = 0;
  for (int axis = last; axis > 0; --axis) {
    index[axis] = at % shape_[axis];
    at /= shape_[axis];
    offset += index[axis] * strides[axis];
  }
  index[0] = at;
  offset += at * strides[0];

  const auto* base = static_cast<const std::byte*>(
      source.operand < 0 ? launch.output : launch.inputs[source.operand]);
  const Extent size = core::size_of(source.dtype);
  const bool one_row = index[last] + count <= shape_[last];
  if (one_row && strides[last] == 1 && is_lane_type(source.dtype) &&
      (reinterpret_cast<std::uintptr_t>(base) & (size - 1)) == 0)
    return {base + offset * size, 1};

  return core::with_type(source.dtype, [&]<class T>(T) -> simd::Stream {
    auto* lanes = static_cast<Lane<T>*>(tile);
    if (one_row && strides[last] == 0) {
      read_run<T>(base + offset * size, 0, simd::max_lanes, lanes);
      return {tile, 0};
    }
    for (Extent done = 0; done < count;) {
      const Extent run = std::min(count - done, shape_[last] - index[last]);
      read_run<T>(base + offset * size, strides[last], run, lanes + done);
      done += run;
      offset -= index[last] * strides[last];
      index[last] = 0;
      for (int axis = last - 1; axis >= 0; --axis) {
        offset += strides[axis];
        if (++index[axis] < shape_[axis]) break;
        offset -= shape_[axis] * strides[axis];
        index[axis] = 0;
      }
    }
    return {tile, 1};
  });
}

bool Map::run(const Launch& launch, Extent begin, Extent end) const {
  const std::size_t bytes = static_cast<std::size_t>(registers_) * tile_bytes;
  auto* tiles = static_cast<std::byte*>(__builtin_alloca_with_align(bytes, 512));
  auto* streams = static_cast<simd::Stream*>(alloca(registers_ * sizeof(simd::Stream)));
  const Extent row = shape_[-1];
  while (begin < end) {
    Extent span = std::min<Extent>(tile_length_, end - begin);
    if (row >= long_row) span = std::min(span, row - begin % row);
    const auto count = static_cast<int>(span);
    void* out = static_cast<std::byte*>(launch.output) + begin * core::size_of(dtype_);
    for (const Instruction& step : code_) {
      void* tile = tiles + Extent{step.out} * tile_bytes;
      if (!step.loop) {
        streams[step.out] = load(sources_[step.in[0]], launch, begin, count, tile);
        continue;
      }
      const bool last = &step == &code_.back(), direct = last && writes_directly_;
      const simd::Stream in[] = {streams[step.in[0]], streams[step.in[1]], streams[step.in[2]]};
      if (!step.loop(in, direct ? out : tile, count, step.alpha, step.beta)) return false;
      if (last && !direct) write_tile(dtype_, tile, count, out);
      streams[step.out] = {tile, 1};
    }
    begin += count;
  }
  return true;
}

KernelPtr map_kernel(const Task& task) {
  const Node& result = task.result();
  const Dims writes = output_strides(task);
  auto kernel = std::make_shared<NativeKernel>(
      task, "elementwise",
      [map = Map{task, 0, writes}, size = result.shape.product()](const Launch& launch) {
        constexpr Extent unit = 64;  // Threads do not share cache lines.
        std::atomic<bool> sound = true;
        core::parallel_for(core::ceil_div(size, unit), unit / 4 * map.cost(),
                           [&](Extent begin, Extent end, int) {
                             if (!map.run(launch, begin * unit, std::min(end * unit, size)))
                               sound = false;
                           });
        core::check(sound, Errc::invalid_arguments, "an integer is divided by zero");
      });
  kernel->writes = writes;
  kernel->reads_misaligned = true;
  for (int i = 0; i < std::ssize(task.operands) && kernel->overwrites < 0; ++i)
    if (task[i].dtype == result.dtype && task[i].shape == result.shape && !task[i].constant &&
        core::same_layout(result.shape, task[i].strides, writes))
      kernel->overwrites = i;
  return kernel;
}
}  // namespace onednnl::native
