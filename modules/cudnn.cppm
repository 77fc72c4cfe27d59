// cuDNN's tensor descriptors, owned and typed. The caller need not include its header.
module;
#include <memory>
#include <utility>
export module onednnl:cudnn;
import onednnl.core;
import :call;
import :concepts;
import :descriptor;
import :error;
import :shape;

extern "C++" {
struct cudnnTensorStruct;
}

export namespace onednnl {
/// Owns a `cudnnTensorDescriptor_t`. Copies share it, and the last one destroys it.
class CudnnDescriptor {
 public:
  /// What cuDNN's functions take. It is null unless `to_cudnn` made this.
  cudnnTensorStruct* get() const { return static_cast<cudnnTensorStruct*>(value_.get()); }

 private:
  friend detail::Access;
  std::shared_ptr<void> value_;
};

/// The same extents and strides for cuDNN: NCHW, NHWC or any other. Fails on a size that does not
/// fit its `int`, on what cuDNN refuses, and if cuDNN is missing. It needs no GPU.
template <class D>
Result<CudnnDescriptor> to_cudnn(const Descriptor<D, 4>& descriptor,
                                 Where where = Where::current()) {
  return detail::attempt("to_cudnn", where, [&] {
    CudnnDescriptor made;
    detail::Access::value(made) = core::make_cudnn_descriptor(
        core::dtype_of<D>,
        {detail::dims_of(descriptor.shape()), detail::dims_of(descriptor.strides())});
    return made;
  });
}

/// What a `cudnnTensorDescriptor_t` describes, which must have four axes and the dtype `D`.
template <dtype D>
Result<Descriptor<D, 4>> from_cudnn(cudnnTensorStruct* descriptor, Where where = Where::current()) {
  return detail::attempt("from_cudnn", where, [&] {
    core::check(descriptor != nullptr, Errc::null_pointer, "the descriptor is a null pointer");
    const core::Layout layout = core::read_cudnn_descriptor(core::dtype_of<D>, descriptor);
    return detail::unwrapped(
        Descriptor<D, 4>::strided(Shape<4>{layout.shape}, Shape<4>{layout.strides}, where));
  });
}
}  // namespace onednnl
