// The elementwise ops that follow a product or a convolution.
module;
#include <algorithm>
#include <optional>
#include <vector>

#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
Epilogue::Epilogue(const Task& task, const Dims& writes) {
  if (task.nodes.size() == 1) return;
  const Node& last = task.result();
  if (task.nodes.size() == 2 && ops::Elementwise::of(last.op).arity == 1)
    unary_ = {last.op, DType::f32};
  else
    map_.emplace(task, 1, writes);

  const bool ends_in_relu = simd::is_rectifier(last.op->name);
  const Node& sum = task.nodes[1];
  if (task.nodes.size() == (ends_in_relu ? 3 : 2) && simd::is_addition(sum.op->name)) {
    const core::NodeId other = sum.inputs[task.is_operand(sum.inputs[0]) ? 0 : 1];
    if (task.is_operand(other) && task[other].shape == sum.shape &&
        core::same_layout(sum.shape, task[other].strides, writes))
      addend_ = other;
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

simd::Epilogue Epilogue::bind(const Launch& launch) const {
  if (!map_ && !unary_) return {};
  const auto call = [](const simd::Epilogue& epilogue, Extent begin, Extent end) {
    const auto& self = *static_cast<const Epilogue*>(epilogue.code);
    const auto& bound = *static_cast<const Launch*>(epilogue.launch);
    auto* out = bound.output<float>();
    if (self.map_) self.map_->run(bound, begin, end, out + begin);
    for (constexpr Extent longest = 1 << 30; self.unary_ && begin < end; begin += longest) {
      const simd::Stream x{out + begin};
      self.unary_(&x, out + begin, static_cast<int>(std::min(longest, end - begin)));
    }
  };
  return {call, this, &launch, launch.input<float>(addend_), relu_, map_ && addend_ < 0};
}
}  // namespace onednnl::native
