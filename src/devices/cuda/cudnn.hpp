// cuDNN's functions, statuses and dtypes. Include it after <cudnn.h> and the imports.
#pragma once

namespace onednnl::cuda {
namespace {
struct Dnn {
  generated::SharedLibrary library{core::text("libcudnn.so.{}", CUDNN_MAJOR), "cuDNN"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::cudnn##name) name = library["cudnn" #name];
  // clang-format off
  FUNCTION(Create) FUNCTION(Destroy) FUNCTION(SetStream) FUNCTION(GetErrorString)
  FUNCTION(CreateTensorDescriptor) FUNCTION(DestroyTensorDescriptor)
  FUNCTION(SetTensor4dDescriptorEx) FUNCTION(GetTensorNdDescriptor)
  FUNCTION(BackendCreateDescriptor) FUNCTION(BackendDestroyDescriptor) FUNCTION(BackendFinalize)
  FUNCTION(BackendSetAttribute) FUNCTION(BackendGetAttribute) FUNCTION(BackendExecute)
  // clang-format on
#undef FUNCTION

                      void must(cudnnStatus_t status) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    const int category = CUDNN_STATUS_CATEGORY(status);
    const bool is_full = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                         status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    core::fail(is_full                                  ? Errc::out_of_memory
               : category == CUDNN_STATUS_BAD_PARAM     ? Errc::invalid_arguments
               : category == CUDNN_STATUS_NOT_SUPPORTED ? Errc::unimplemented
                                                        : Errc::runtime_error,
               "cuDNN: {}", GetErrorString(status));
  }
};

inline const Dnn& dnn() {
  static const Dnn& functions = *new Dnn;
  return functions;
}

inline cudnnDataType_t dnn_type(core::DType dtype) {
  using enum core::DType;
  switch (dtype) {  // clang-format off
    case f32: return CUDNN_DATA_FLOAT;
    case bf16: return CUDNN_DATA_BFLOAT16;
    case f16: return CUDNN_DATA_HALF;
    case f64: return CUDNN_DATA_DOUBLE;
    case s8: return CUDNN_DATA_INT8;
    case u8: return CUDNN_DATA_UINT8;
    case s32: return CUDNN_DATA_INT32;
    case s64: return CUDNN_DATA_INT64;
    default: return CUDNN_DATA_BOOLEAN;
  }  // clang-format on
}
}  // namespace
}  // namespace onednnl::cuda
