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
  if (task.nodes.size() == 2 && last.inputs.size() == 1 && last.op != Op::cast) {
    loop_ = simd::float_loop(last.op);
    alpha_ = last.params.alpha;
    beta_ = last.params.beta;
  } else {
    map_.emplace(task, 1, writes);
  }

  const bool ends_in_relu = last.op == Op::relu;
  const Node& sum = task.nodes[1];
  if (task.nodes.size() == (ends_in_relu ? 3 : 2) && sum.op == Op::add) {
    const core::NodeId other = sum.inputs[task.is_operand(sum.inputs[0]) ? 0 : 1];
    if (task.is_operand(other) && task[other].shape == sum.shape &&
        core::same_layout(sum.shape, task[other].strides, writes))
      addend_ = other;
  }
  relu_ = ends_in_relu && (addend_ >= 0 || task.nodes.size() == 2);
}

bool Epilogue::takes(const Task& task) {
  const Node& next = task.result();
  return task.nodes.size() <= 8 && core::is_elementwise(next.op) && next.dtype == DType::f32 &&
         next.shape == task.first().shape;
}

simd::Finish Epilogue::bind(const Launch& launch) const {
  if (!map_ && !loop_) return {};
  const auto call = [](const simd::Finish& finish, Extent begin, Extent end) {
    const auto& self = *static_cast<const Epilogue*>(finish.code);
    const auto& bound = *static_cast<const Launch*>(finish.launch);
    auto* out = static_cast<float*>(bound.output);
    if (self.map_) self.map_->run(bound, begin, end, out + begin);
    for (constexpr Extent most = 1 << 30; self.loop_ && begin < end; begin += most) {
      const simd::Stream x{out + begin};
      self.loop_(&x, out + begin, static_cast<int>(std::min(most, end - begin)), self.alpha_,
                 self.beta_);
    }
  };
  return {call,    this,
          &launch, addend_ < 0 ? nullptr : launch.input<float>(addend_),
          relu_,   map_ && addend_ < 0};
}
}  // namespace onednnl::native
