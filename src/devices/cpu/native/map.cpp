// Fused elementwise ops. A group becomes a short program whose registers are tiles in the
// first-level cache, so that memory is read and written once however long the group is.
module;
#include <alloca.h>

#include <atomic>

#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
constexpr int tile_bytes = 2048;
/// Rows at least this long are not joined in a tile, so that operands can be read in place.
constexpr Extent long_row = 64;

/// One of the vector loops for a narrow dtype, or null.
simd::Loop loop_for(DType dtype, simd::Loop (*loops)(simd::Narrow)) {
  switch (dtype) {  // clang-format off
    case DType::s8: return loops(simd::Narrow::s8);
    case DType::u8: return loops(simd::Narrow::u8);
    case DType::bf16: return loops(simd::Narrow::bf16);
    case DType::f16: return loops(simd::Narrow::f16);
    default: return nullptr;
  }  // clang-format on
}

template <class T, class To>
void read_run(const std::byte* from, Extent stride, Extent count, To* to) {
  const auto element = [&](Extent i) {
    T x;
    std::memcpy(&x, from + i * sizeof(T), sizeof(T));
    return static_cast<To>(x);
  };
  if (stride == 0)
    std::fill_n(to, count, element(0));
  else if (stride == 1 && std::is_same_v<T, To>)
    std::memcpy(to, from, count * sizeof(T));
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

KernelPtr map_kernel(const Request& request) {
  const Task& task = request.task;
  const Node& result = task.result();
  const Dims& writes = request.writes;
  Map map{task, 0, writes};
  const bool can_fail = map.can_fail();
  auto kernel = make_kernel(
      "elementwise", [map = std::move(map), size = result.shape.product()](const Launch& launch) {
        constexpr Extent unit = 64;  // Threads do not share cache lines.
        std::atomic<bool> sound = true;
        core::parallel_for(
            core::ceil_div(size, unit), unit / 4 * map.cost(),
            [&](Extent begin, Extent end, int) {
              if (!map.run(launch, begin * unit, std::min(end * unit, size))) sound = false;
            },
            size >= 1 << 18 ? 512 : 0);
        core::check(sound, Errc::invalid_arguments, "an integer is divided by zero");
      });
  kernel->can_fail = can_fail;
  for (int i = 0; i < std::ssize(task.operands); ++i)
    if (task[i].dtype == result.dtype && task[i].shape == result.shape && !task[i].constant &&
        core::same_layout(result.shape, task[i].strides, writes))
      kernel->overwrites.push_back(i);
  return kernel;
}
}  // namespace

Dims Map::natural_strides(const Task& task, const Dims& shape) {
  Dims best = core::row_major(shape);
  Extent largest = 0;
  for (const Operand& operand : task.operands) {
    const Dims strides = core::broadcast_strides(operand.shape, operand.strides, shape);
    Extent stored = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) stored *= strides[axis] == 0 ? 1 : shape[axis];
    if (stored > largest) best = core::dense_like(shape, strides);
    largest = std::max(largest, stored);
  }
  return best;
}

Map::Map(const Task& task, std::size_t first, const Dims& writes)
    : shape_(task.result().shape),
      dtype_(task.result().dtype),
      tile_length_(tile_bytes / 4),
      writes_directly_(is_lane_type(dtype_)) {
  // At first each instruction has a register of its own, numbered as it is.
  std::vector<int> register_of(task.operands.size() + task.nodes.size(), -1);
  std::vector<Dims> strides;
  const auto append = [&](Instruction instruction, DType dtype) {
    if (lane_size(dtype) == 8) tile_length_ = tile_bytes / 8;
    code_.push_back(std::move(instruction));
    return static_cast<int>(code_.size()) - 1;
  };
  const auto load_of = [&](core::NodeId id, bool stays_narrow) {
    const bool operand = task.is_operand(id);
    strides.push_back(operand ? core::broadcast_strides(task[id].shape, task[id].strides, shape_)
                              : writes);
    sources_.push_back({operand ? id : -1, task.dtype(id), stays_narrow});
    return append({.in = {static_cast<int>(sources_.size()) - 1}},
                  stays_narrow ? DType::f32 : task.dtype(id));
  };
  // The register of a narrow operand as f32, if it has the result's shape, and else -1.
  const auto widened = [&](core::NodeId id) {
    const simd::Loop loop = loop_for(task.dtype(id), simd::widening_loop);
    if (!loop || !task.is_operand(id) || task[id].shape != shape_) return -1;
    const int stored = load_of(id, true);
    return append({.loop = loop, .in = {stored, stored, stored}}, DType::f32);
  };
  const auto fetch = [&](core::NodeId id) {
    if (register_of[id] < 0 && core::is_floating(task.dtype(id))) register_of[id] = widened(id);
    if (register_of[id] < 0) register_of[id] = load_of(id, false);
    return register_of[id];
  };

  for (std::size_t n = first; n < task.nodes.size(); ++n) {
    const Node& node = task.nodes[n];
    const bool casts = node.op.is<ops::Cast>();
    int& own = register_of[task.operands.size() + n];
    if (casts && node.dtype == DType::f32) own = widened(node.inputs[0]);
    if (own >= 0) continue;
    Instruction step;
    for (std::size_t i = 0; i < 3; ++i)
      step.in[i] = fetch(node.inputs[std::min(i, node.inputs.size() - 1)]);
    const DType from = task.dtype(node.inputs.back());
    step.loop = casts                       ? cast_loop(from, node.dtype)
                : node.op.is<ops::Choose>() ? simd::choice_loop(lane_size(from))
                                            : ElementLoop{node.op, from};
    if (const simd::Loop narrowing = loop_for(dtype_, simd::narrowing_loop);
        narrowing && casts && n + 1 == task.nodes.size() && core::is_floating(from) &&
        from != DType::f64) {
      step.loop = narrowing;
      writes_directly_ = true;
      append(step, DType::f32);  // Its result takes no room in a tile.
      break;
    }
    divides_ |= core::is_integer(from) && node.op->divides;
    int result = append(step, node.dtype);
    // A narrow result is rounded as it would be if it were stored, so that fusing changes nothing.
    const bool narrow = !is_lane_type(node.dtype) && node.dtype != DType::boolean;
    if (narrow && !casts && n + 1 < task.nodes.size())
      result = append({.loop = cast_loop(node.dtype, node.dtype), .in = {result, result, result}},
                      node.dtype);
    own = result;
  }
  assign_registers();

  strides.push_back(writes);
  collapse(shape_, core::memory_order(shape_, writes), strides);
  for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i].strides = strides[i];
  const Dims gapless = core::row_major(shape_);
  if (strides.back() != gapless) runs_ = Runs::of(shape_, strides.back()).value();
  classify_sources(gapless);
  const Extent loops = std::count_if(code_.begin(), code_.end(),
                                     [](const Instruction& step) { return bool(step.loop); });
  if (first > 0 || loops < 2 || dtype_ != DType::f32 || shape_.product() < Extent{1} << 20) return;
  fetch_bytes_ = core::round_up(tile_bytes / loops, 64);
  for (const Source& source : sources_)
    if (source.kind == Source::Kind::dense && source.dtype == DType::f32)
      streamed_.push_back(source.operand);
}

void Map::classify_sources(const Dims& gapless) {
  using enum Source::Kind;
  const Dims still = Dims::filled(shape_.rank(), 0);
  for (Source& source : sources_) {
    source.kind = source.strides == gapless                                               ? dense
                  : source.strides == still                                               ? number
                  : source.strides.with(-1, 0) == still && shape_[-1] <= tile_length_ / 2 ? row
                                                                                          : strided;
    if (source.stays_narrow && source.kind != dense) source.kind = strided;
    source.kept_at = kept_bytes_;
    kept_bytes_ += source.kind == number ? 8 * simd::max_lanes
                   : source.kind == row  ? 2 * tile_bytes
                                         : 0;
    by_rows_ |= source.kind == strided && shape_[-1] >= long_row;
  }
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
  const auto* base = static_cast<const std::byte*>(
      source.operand < 0 ? launch.outputs[0] : launch.inputs[source.operand]);
  const Extent size = core::size_of(source.dtype);
  const bool in_place = is_lane_type(source.dtype) || source.stays_narrow;
  if (source.kind == Source::Kind::dense) {
    if (in_place) return {base + at * size, 1};
    core::with_type(source.dtype, [&]<class T>(T) {
      read_run<T>(base + at * size, 1, count, static_cast<Lane<T>*>(tile));
    });
    return {tile, 1};
  }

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

  const bool one_row = index[last] + count <= shape_[last];
  if (one_row && strides[last] == 1 && in_place) {
    // The processor does not foresee rows that have gaps between them.
    for (Extent i = 0; last > 0 && strides[last - 1] > shape_[last] && i < count * size; i += 64)
      __builtin_prefetch(base + (offset + 3 * strides[last - 1]) * size + i, 0, 2);
    return {base + offset * size, 1};
  }

  return core::with_type(source.dtype, [&]<class T>(T) -> simd::Stream {
    auto* lanes = static_cast<Lane<T>*>(tile);
    if (one_row && strides[last] == 0 && !source.stays_narrow) {
      read_run<T>(base + offset * size, 0, simd::max_lanes, lanes);
      return {tile, 0};
    }
    for (Extent done = 0; done < count;) {
      const Extent run = std::min(count - done, shape_[last] - index[last]);
      if (source.stays_narrow)
        read_run<T>(base + offset * size, strides[last], run, static_cast<T*>(tile) + done);
      else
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

bool Map::run(const Launch& launch, Extent begin, Extent end, void* buffer) const {
  const Extent size = core::size_of(dtype_);
  std::byte* out =
      buffer ? static_cast<std::byte*>(buffer) : launch.output<std::byte>() + begin * size;
  // An output with gaps is gathered in one tile more.
  const bool has_gaps = runs_.has_gaps();
  const std::size_t bytes = static_cast<std::size_t>(registers_ + has_gaps) * tile_bytes;
  auto* kept = static_cast<std::byte*>(__builtin_alloca_with_align(bytes + kept_bytes_, 512));
  std::byte* tiles = kept + kept_bytes_;
  auto* repeated = static_cast<simd::Stream*>(alloca(sources_.size() * sizeof(simd::Stream)));
  // The parts of the registers' streams lie apart. A copy of both would wait for all earlier
  // stores.
  auto* data = static_cast<const void**>(alloca(registers_ * sizeof(void*)));
  auto* steps = static_cast<int*>(alloca(registers_ * sizeof(int)));
  const Extent row = shape_[-1], first = begin;
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    const Source& source = sources_[i];
    if (source.kind != Source::Kind::number && source.kind != Source::Kind::row) continue;
    const Extent count =
        source.kind == Source::Kind::row ? std::min(end - begin, row + tile_length_) : 1;
    repeated[i] = load(source, launch, begin, static_cast<int>(count), kept + source.kept_at);
  }
  const auto fetch = [&](int index, int count, void* tile) {
    const Source& source = sources_[index];
    if (source.kind == Source::Kind::number) return repeated[index];
    if (source.kind != Source::Kind::row) return load(source, launch, begin, count, tile);
    const Extent skipped = (begin - first) % row * lane_size(source.dtype);
    return simd::Stream{static_cast<const std::byte*>(repeated[index].data) + skipped, 1};
  };

  while (begin < end) {
    Extent span = std::min<Extent>(tile_length_, end - begin);
    if (by_rows_) span = std::min(span, row - begin % row);
    const auto count = static_cast<int>(span);
    std::byte* to =
        has_gaps ? tiles + Extent{registers_} * tile_bytes : out + (begin - first) * size;
    Extent fetched = 0;
    for (const Instruction& step : code_) {
      void* tile = tiles + Extent{step.out} * tile_bytes;
      if (!step.loop) {
        const simd::Stream loaded = fetch(step.in[0], count, tile);
        data[step.out] = loaded.data, steps[step.out] = loaded.step;
        continue;
      }
      // Memory would idle while the later loops run, so each asks for a part of the next tile.
      for (const Extent stop = std::min(fetched + fetch_bytes_, Extent{tile_bytes}); fetched < stop;
           fetched += 64) {
        __builtin_prefetch(to + tile_bytes + fetched, 1);
        for (const int operand : streamed_)
          __builtin_prefetch(launch.input<std::byte>(operand) + begin * 4 + tile_bytes + fetched);
      }
      const bool last = &step == &code_.back(), direct = last && writes_directly_;
      const simd::Stream in[] = {{data[step.in[0]], steps[step.in[0]]},
                                 {data[step.in[1]], steps[step.in[1]]},
                                 {data[step.in[2]], steps[step.in[2]]}};
      if (!step.loop(in, direct ? to : tile, count)) return false;
      if (last && !direct) write_tile(dtype_, tile, count, to);
      data[step.out] = tile, steps[step.out] = 1;
    }
    if (has_gaps)
      runs_.each(begin, begin + count, [&](Extent element, Extent offset, int length) {
        std::memcpy(launch.output<std::byte>() + offset * size, to + (element - begin) * size,
                    length * size);
      });
    begin += count;
  }
  return true;
}

std::optional<core::Value> run_small(const Node& node, std::span<const core::Value> inputs) {
  const Extent size = node.shape.product();
  if (!node.op->is_elementwise || node.dtype != DType::f32 || size > 16384) return std::nullopt;
  simd::Stream streams[3];
  float numbers[3][simd::max_lanes];
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const core::Value& input = inputs[i];
    if (input.dtype() != DType::f32) return std::nullopt;
    streams[i] = {input.kernel_bytes()};
    if (input.size() == 1) {
      std::fill_n(numbers[i], simd::max_lanes, *static_cast<const float*>(streams[i].data));
      streams[i] = {numbers[i], 0};
    } else if (input.size() != size || !input.layout().is_row_major()) {
      return std::nullopt;
    }
  }
  const simd::Loop loop = float_loop(node.op.def());
  if (!loop) return std::nullopt;
  core::Value result = core::Value::allocate(DType::f32, node.shape, core::row_major(node.shape),
                                             inputs[0].device());
  const auto [alpha, beta] = node.op.coefficients();
  loop(streams, result.kernel_bytes(), static_cast<int>(size), alpha, beta);
  return result;
}

void offer_map(const Offers& offers) {
  const Task& task = offers.task;
  const Dims &shape = task.result().shape, natural = Map::natural_strides(task, shape);
  if (task.wanted && Runs::of(shape, *task.wanted)) {
    Candidate& candidate = offers.add(map_kernel);
    candidate.writes[0] = *task.wanted;
    if (core::same_layout(shape, natural, core::dense_like(shape, *task.wanted))) return;
    // In another order than its own, an operand is read in short runs, at worst of one element.
    constexpr double microseconds_per_run = 0.002;
    for (const Operand& operand : task.operands) {
      if (operand.shape.product() != shape.product()) continue;
      Dims joined = shape, strides = core::broadcast_strides(operand.shape, operand.strides, shape);
      collapse(joined, core::memory_order(shape, *task.wanted), {&strides, 1});
      const Extent runs = (strides[-1] > 1 ? joined : joined.with(-1, 1)).product();
      candidate.estimate += static_cast<double>(runs) * microseconds_per_run;
    }
  }
  offers.add(map_kernel).writes[0] = natural;
}

void append_cast_to_f32(Task& task, core::NodeId input) {
  task.nodes.push_back(
      {.op = ops::Cast{DType::f32}, .shape = task.shape(input), .inputs = {input}});
}
}  // namespace onednnl::native
