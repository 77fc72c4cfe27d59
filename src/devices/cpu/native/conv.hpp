// What the files of f32 convolutions share. Include it after the module declaration.
#pragma once

namespace onednnl::native {
bool is_transposed(const Task& task);
/// A transposed convolution has no strides, and becomes the forward one with flipped filters.
simd::Sweep sweep_of(const Task& task, const Dims& reads, const Dims& writes);
inline simd::Sweep dense_sweep_of(const Task& task) {
  return sweep_of(task, core::channels_last(task[Layer::x].shape),
                  core::channels_last(task.first().shape));
}

inline bool has_constant_scale(const Task& task) {
  return !task.has(Layer::scale) || task[Layer::scale].constant;
}
/// Constant filters, with the scale of a folded batch norm. Kernels of one `form` share them.
std::shared_ptr<core::DeviceBuffer> packed_filters(
    const Request& request, std::string_view form, Extent floats,
    core::FunctionRef<void(const simd::FilterSource&, float*)> pack);

class ConvolutionOperands {
 public:
  explicit ConvolutionOperands(const Request& request)
      : bias_(request.task.position(Layer::bias)), epilogue_(request, 1) {}

  simd::Convolution bind(const Launch& launch, const void* filters) const {
    return {launch.input<float>(Layer::x), static_cast<const float*>(filters),
            launch.input<float>(bias_), launch.output<float>(), epilogue_.bind(launch)};
  }

 private:
  int bias_;
  Epilogue epilogue_;
};

/// Whether a task starts with an f32 convolution that is a product with constant weights.
bool is_pointwise(const Task& task);
/// With a prologue, that computes the input.
KernelPtr pointwise_kernel(const Request& request, std::optional<Map> prologue = {});

void offer_winograd(const Offers& offers);
}  // namespace onednnl::native
