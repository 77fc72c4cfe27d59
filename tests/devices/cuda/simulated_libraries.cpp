// cuBLASLt and cuDNN, as plain loops over what their descriptors say.
#include <cublasLt.h>
#include <cudnn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "simulator.hpp"

namespace {
using simulator::called;
using Numbers = std::vector<std::int64_t>;

enum class Type { f32, tf32, bf16, f16 };

struct Elements {
  void* first;
  Type type;

  double operator[](std::int64_t at) const {
    if (type == Type::f16) return static_cast<double>(static_cast<_Float16*>(first)[at]);
    if (type == Type::bf16)
      return std::bit_cast<float>(std::uint32_t{static_cast<std::uint16_t*>(first)[at]} << 16);
    return std::bit_cast<float>(static_cast<std::uint32_t*>(first)[at] &
                                (type == Type::tf32 ? ~0x1fffU : ~0U));
  }
  void set(std::int64_t at, double value) const {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    if (type == Type::f16)
      static_cast<_Float16*>(first)[at] = static_cast<_Float16>(value);
    else if (type == Type::bf16)
      static_cast<std::uint16_t*>(first)[at] =
          std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    else
      static_cast<std::uint32_t*>(first)[at] = bits;
  }
};

/// Any descriptor: its attributes, each a list of numbers or of bits.
struct Attributes : std::map<int, Numbers> {
  std::int64_t one(int name) const { return at(name).at(0); }
  const Attributes& part(int name) const { return *std::bit_cast<const Attributes*>(one(name)); }
  void put(int name, const void* values, std::size_t size, std::int64_t count = 1) {
    Numbers& list = (*this)[name] = Numbers(count);
    for (std::int64_t i = 0; i < count; ++i)
      std::memcpy(&list[i], static_cast<const char*>(values) + i * size, size);
  }
};
Attributes& of(const void* handle) { return *static_cast<Attributes*>(const_cast<void*>(handle)); }
template <class Handle>
void make(Handle* handle, Attributes attributes = {}) {
  *handle = reinterpret_cast<Handle>(new Attributes{std::move(attributes)});
}

enum { own_kind = -1, own_rows = -2, own_columns = -3, own_leading = -4, own_stream = -5 };

struct Tensor {
  Elements elements;
  Numbers shape, strides;

  double operator()(const Numbers& place) const { return elements[offset(place)]; }
  std::int64_t offset(const Numbers& place) const {
    std::int64_t sum = 0;
    for (std::size_t axis = 0; axis < place.size(); ++axis) sum += place[axis] * strides[axis];
    return sum;
  }
};

void each_place(const Numbers& shape, const std::function<void(const Numbers&)>& visit) {
  for (Numbers place(shape.size());;) {
    visit(place);
    auto axis = std::ssize(shape) - 1;
    while (axis >= 0 && ++place[axis] == shape[axis]) place[axis--] = 0;
    if (axis < 0) return;
  }
}

/// Fills y, or if it `is_gradient`, w.
void convolve(const Attributes& conv, const Tensor& x, const Tensor& w, const Tensor& y,
              bool is_gradient) {
  const Tensor& result = is_gradient ? w : y;
  const std::int64_t per_group = w.shape[0] / (x.shape[1] / w.shape[1]);
  Numbers others = (is_gradient ? y : w).shape;
  others[is_gradient ? 1 : 0] = 1;
  const Numbers &strides = conv.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                &before = conv.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                &dilations = conv.at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  Numbers out, tap, in;
  each_place(result.shape, [&](const Numbers& place) {
    double sum = 0;
    each_place(others, [&](const Numbers& other) {
      in = out = is_gradient ? other : place;
      tap = is_gradient ? place : other;
      out[1] = tap[0] = is_gradient ? place[0] : place[1];
      in[1] = tap[0] / per_group * w.shape[1] + tap[1];
      for (std::size_t axis = 2; axis < in.size(); ++axis) {
        in[axis] =
            out[axis] * strides[axis - 2] - before[axis - 2] + tap[axis] * dilations[axis - 2];
        if (in[axis] < 0 || in[axis] >= x.shape[axis]) return;
      }
      sum += x(in) * (is_gradient ? y(out) : w(tap));
    });
    result.elements.set(result.offset(place), sum);
  });
}

void attend(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out, double scale) {
  each_place({q.shape[0], q.shape[1], q.shape[2]}, [&](const Numbers& row) {
    const std::int64_t head = row[1] / (q.shape[1] / k.shape[1]);
    std::vector<double> weights(k.shape[2]);
    double top = -HUGE_VAL, total = 0;
    for (std::int64_t key = 0; key < k.shape[2]; ++key) {
      for (std::int64_t d = 0; d < q.shape[3]; ++d)
        weights[key] += q({row[0], row[1], row[2], d}) * k({row[0], head, key, d}) * scale;
      top = std::fmax(top, weights[key]);
    }
    for (double& weight : weights) total += weight = std::exp(weight - top);
    for (std::int64_t d = 0; d < v.shape[3]; ++d) {
      double sum = 0;
      for (std::int64_t key = 0; key < k.shape[2]; ++key)
        sum += weights[key] * v({row[0], head, key, d});
      out.elements.set(out.offset({row[0], row[1], row[2], d}), sum / total);
    }
  });
}

constexpr cublasStatus_t blas_ok = CUBLAS_STATUS_SUCCESS;
constexpr cudnnStatus_t dnn_ok = CUDNN_STATUS_SUCCESS;
}  // namespace

// clang-format off
extern "C" {
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return called(), make(handle), blas_ok; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return called(), delete &of(handle), blas_ok; }
const char* cublasLtGetStatusName(cublasStatus_t) { return "a simulated error"; }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* made, cublasComputeType_t type, cudaDataType_t) { return make(made, {{{own_kind, {type}}}}), blas_ok; }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t old) { return delete &of(old), blas_ok; }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t name, const void* value, size_t size) { return of(product).put(name, value, size), blas_ok; }
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* made, cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
  make(made, {{{own_kind, {type}}, {own_rows, {std::int64_t(rows)}}, {own_columns, {std::int64_t(columns)}}, {own_leading, {leading}}}});
  return leading >= std::int64_t(rows) ? blas_ok : CUBLAS_STATUS_INVALID_VALUE;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t old) { return delete &of(old), blas_ok; }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, const void* value, size_t size) { return of(layout).put(name, value, size), blas_ok; }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* made) { return make(made), blas_ok; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t old) { return delete &of(old), blas_ok; }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, const void*, size_t) { return blas_ok; }
// It has no kernel for 7 columns, so that what stands in for it is tested too.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t* best, int* found) {
  return called(), best->workspaceSize = 100, *found = of(d).one(own_rows) != 7, blas_ok;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return called(), make(handle), dnn_ok; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return called(), delete &of(handle), dnn_ok; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return of(handle)[own_stream] = {std::bit_cast<std::int64_t>(stream)}, dnn_ok; }
const char* cudnnGetErrorString(cudnnStatus_t) { return "a simulated error"; }
// Real cuDNN serves these without a GPU.
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t*) { return CUDNN_STATUS_NOT_SUPPORTED; }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t) { return CUDNN_STATUS_NOT_SUPPORTED; }
cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t, cudnnDataType_t, int, int, int, int, int, int, int, int) { return CUDNN_STATUS_NOT_SUPPORTED; }
cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t, int, cudnnDataType_t*, int*, int*, int*) { return CUDNN_STATUS_NOT_SUPPORTED; }
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t* made) { return make(made, {{{own_kind, {kind}}}}), dnn_ok; }
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t old) { return delete &of(old), dnn_ok; }
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t) { return called(), dnn_ok; }
// clang-format on

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product, const void*,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void*, const void*,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void* workspace, size_t,
                              cudaStream_t stream) {
  called();
  const bool rounds = of(product).one(own_kind) == CUBLAS_COMPUTE_32F_FAST_TF32;
  // As [batch, rows, columns] of the column-major matrices, after any transposition.
  const auto stack = [&](const void* first, const Attributes& layout, bool turned) {
    const std::int64_t type = layout.one(own_kind);
    Tensor t{{const_cast<void*>(first), type == CUDA_R_16F    ? Type::f16
                                        : type == CUDA_R_16BF ? Type::bf16
                                        : rounds              ? Type::tf32
                                                              : Type::f32},
             {layout.one(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), layout.one(own_rows),
              layout.one(own_columns)},
             {layout.one(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), 1, layout.one(own_leading)}};
    if (turned) std::swap(t.shape[1], t.shape[2]), std::swap(t.strides[1], t.strides[2]);
    return t;
  };
  const Tensor left = stack(a, of(a_layout),
                            of(product).one(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T),
               right = stack(b, of(b_layout),
                             of(product).one(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T),
               result = stack(d, of(d_layout), false);
  if (std::bit_cast<std::uintptr_t>(workspace) % 256 != 0 || left.shape[2] != right.shape[1] ||
      left.shape[0] != right.shape[0] ||
      result.shape != Numbers{left.shape[0], left.shape[1], right.shape[2]} ||
      (std::bit_cast<std::uintptr_t>(a) | std::bit_cast<std::uintptr_t>(b) |
       std::bit_cast<std::uintptr_t>(d)) %
              16 !=
          0)
    return CUBLAS_STATUS_INVALID_VALUE;
  simulator::queue(stream, [=] {
    each_place(result.shape, [&](const Numbers& at) {
      const std::int64_t row = left.offset({at[0], at[1], 0}),
                         column = right.offset({at[0], 0, at[2]});
      double sum = 0;
      for (std::int64_t k = 0; k < left.shape[2]; ++k)
        sum += left.elements[row + k * left.strides[2]] *
               right.elements[column + k * right.strides[1]];
      result.elements.set(result.offset(at), sum);
    });
  });
  return blas_ok;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  const bool is_long = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                       type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  of(handle).put(name, values, is_long ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4, count);
  return dnn_ok;
}

// It suggests two engines: one on tensor cores, and then one without.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t, int64_t* count,
                                       void* values) {
  auto* const parts = static_cast<cudnnBackendDescriptor_t*>(values);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    for (*count = 0; *count < 2; ++*count) {
      of(parts[*count]) = of(handle);
      of(parts[*count])[CUDNN_ATTR_ENGINE_NUMERICAL_NOTE] =
          Numbers(1 - *count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    of(parts[0]) = of(handle);
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    *count = std::ssize(of(handle).at(name));
    *static_cast<cudnnBackendNumericalNote_t*>(values) = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  } else {
    *static_cast<std::int64_t*>(values) = 0;
  }
  return dnn_ok;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  called();
  const Attributes& engine = of(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Attributes& op =
      engine.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const auto tensor = [&](int name) {
    const Attributes& t = op.part(name);
    const Numbers& ids = of(pack).at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto position = std::ranges::find(ids, t.one(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - ids.begin();
    const std::int64_t type = t.one(CUDNN_ATTR_TENSOR_DATA_TYPE);
    const bool rounds = !engine.at(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE).empty() &&
                        !t.contains(CUDNN_ATTR_TENSOR_IS_BY_VALUE);
    return Tensor{
        {std::bit_cast<void*>(of(pack).at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(position)),
         type == CUDNN_DATA_HALF       ? Type::f16
         : type == CUDNN_DATA_BFLOAT16 ? Type::bf16
         : rounds                      ? Type::tf32
                                       : Type::f32},
        t.at(CUDNN_ATTR_TENSOR_DIMENSIONS),
        t.at(CUDNN_ATTR_TENSOR_STRIDES)};
  };
  std::function<void()> work;
  if (op.one(own_kind) == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
    work = std::bind_front(convolve, op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC),
                           tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                           tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W),
                           tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y), false);
  else if (op.one(own_kind) == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
    work = std::bind_front(convolve, op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC),
                           tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X),
                           tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW),
                           tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY), true);
  else
    work = std::bind_front(attend, tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
                           tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC),
                           tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC),
                           tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC),
                           tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC).elements[0]);
  simulator::queue(std::bit_cast<void*>(of(handle).one(own_stream)), work);
  return dnn_ok;
}
}
