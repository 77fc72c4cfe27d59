// cuDNN's descriptors of four axes, for modules/cudnn.cppm. They need no GPU.
module;
#include <cudnn.h>

#include "base/standard.hpp"
module onednnl.cuda;
#include "devices/cuda/cudnn.hpp"

namespace onednnl::core {
extern "C++" std::shared_ptr<void> make_cudnn_descriptor(DType dtype, const Layout& layout) {
  const auto as_int = [](Extent number, const char* what) {
    check(std::in_range<int>(number), Errc::out_of_range, "the {} {} does not fit into cuDNN's int",
          what, number);
    return static_cast<int>(number);
  };
  std::array<int, 4> extents{}, strides{};
  for (int axis = 0; axis < 4; ++axis) extents[axis] = as_int(layout.shape[axis], "extent");
  for (int axis = 0; axis < 4; ++axis) strides[axis] = as_int(layout.strides[axis], "stride");
  as_int(footprint(layout.shape, layout.strides), "number of elements");
  const auto& api = cuda::dnn();
  cudnnTensorDescriptor_t handle = nullptr;
  api.must(api.CreateTensorDescriptor(&handle));
  std::shared_ptr<cudnnTensorStruct> owner{handle, api.DestroyTensorDescriptor};
  api.must(api.SetTensor4dDescriptorEx(handle, cuda::dnn_type(dtype), extents[0], extents[1],
                                       extents[2], extents[3], strides[0], strides[1], strides[2],
                                       strides[3]));
  return owner;
}

extern "C++" Layout read_cudnn_descriptor(DType dtype, void* descriptor) {
  const auto& api = cuda::dnn();
  cudnnDataType_t type{};
  int rank = 0, extents[CUDNN_DIM_MAX] = {}, strides[CUDNN_DIM_MAX] = {};
  api.must(api.GetTensorNdDescriptor(static_cast<cudnnTensorDescriptor_t>(descriptor),
                                     CUDNN_DIM_MAX, &type, &rank, extents, strides));
  check(rank == 4, Errc::invalid_shape, "the rank is {}, and the type's is 4", rank);
  check(type == cuda::dnn_type(dtype), Errc::invalid_data_type,
        "the elements have cuDNN's data type {}, and {} is its {}", static_cast<int>(type), dtype,
        static_cast<int>(cuda::dnn_type(dtype)));
  return {{extents[0], extents[1], extents[2], extents[3]},
          {strides[0], strides[1], strides[2], strides[3]}};
}
}  // namespace onednnl::core
