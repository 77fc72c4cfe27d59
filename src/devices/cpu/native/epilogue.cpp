// The elementwise ops that follow another op in its kernel.
module;
#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
Epilogue::Epilogue(const Request& request, std::optional<int> row_axis) {
  const Task& task = request.task;
  if (task.nodes.size() == 1) return;
  const Node& last = task.result();
  if (task.nodes.size() == 2 && ops::Elementwise::of(last.op).arity == 1)
    unary_ = {last.op, DType::f32};
  else
    map_.emplace(task, 1, request.writes);
  runs_ = Runs::of(last.shape, request.writes).value();
  if (!row_axis) return;

  const bool ends_in_relu = simd::is_rectifier(last.op->name);
  const Node& sum = task.nodes[1];
  if (task.nodes.size() == (ends_in_relu ? 3 : 2) && simd::is_addition(sum.op->name)) {
    const core::NodeId other = sum.inputs[task.is_operand(sum.inputs[0]) ? 0 : 1];
    if (task.is_operand(other) && task[other].shape == sum.shape)
      addend_stride_ = row_stride(sum.shape, task[other].strides, *row_axis).value_or(0);
    if (addend_stride_ > 0) addend_ = other;
  }
  relu_ = ends_in_relu && (addend_ >= 0 || task.nodes.size() == 2);
}

bool Epilogue::takes(const Task& task) {
  const auto fits = [&](const Node& node) {
    return node.op->is_elementwise && node.dtype == DType::f32 &&
           task.first().dtype == DType::f32 && node.shape == task.first().shape;
  };
  return task.nodes.size() <= 8 && std::all_of(task.nodes.begin() + 1, task.nodes.end(), fits);
}

bool Epilogue::pays(const Task& task, Extent blocks) {
  const Extent size = task.first().shape.product();
  return task.nodes.size() == 1 || size <= small || (blocks >= 16 && size / blocks <= 4 * small);
}

simd::Epilogue Epilogue::bind(const Launch& launch) const {
  if (!map_ && !unary_) return {};
  const auto call = [](const simd::Epilogue& bound, Extent begin, Extent end) {
    static_cast<const Epilogue*>(bound.code)
        ->run(*static_cast<const Launch*>(bound.launch), begin, end);
  };
  return {call,
          this,
          &launch,
          launch.input<float>(addend_),
          addend_stride_,
          relu_,
          map_ && addend_ < 0};
}

void Epilogue::run(const Launch& launch, Extent begin, Extent end) const {
  if (map_) map_->run(launch, begin, end);
  if (!unary_) return;
  runs_.each(begin, end, [&](Extent /*element*/, Extent offset, int count) {
    const simd::Stream x{launch.output<float>() + offset};
    unary_(&x, launch.output<float>() + offset, count);
  });
}

void Epilogue::after_blocks(const Launch& launch, Extent blocks, Extent size, Extent cost,
                            core::FunctionRef<void(Extent, Extent, int)> produce) const {
  if (!map_ && !unary_) return core::parallel_for(blocks, cost, produce);
  // Enough to repay a call, and few enough for the first-level cache.
  const Extent few = std::max<Extent>(2048 / size, 1);
  core::parallel_for(blocks, cost + size * (map_ ? map_->cost() : 2) / 4,
                     [&](Extent begin, Extent end, int thread) {
                       for (; begin < end; begin += few) {
                         const Extent stop = std::min(begin + few, end);
                         produce(begin, stop, thread);
                         run(launch, begin * size, stop * size);
                       }
                     });
}
}  // namespace onednnl::native
