// Matrix products from cuBLASLt. Its matrices are column-major, so it computes the transpose of
// the result from the transposes of the operands, in the other order.
module;
#include <cublasLt.h>

#include "base/standard.hpp"
module onednnl.cuda;
import onednnl.ops;

namespace onednnl::cuda {
namespace {
using core::Dims;
using core::DType;
using generated::LibraryCall;

struct Blas {
  generated::SharedLibrary library{core::text("libcublasLt.so.{}", CUBLAS_VER_MAJOR), "cuBLASLt"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::cublasLt##name) name = library["cublasLt" #name];
  // clang-format off
  FUNCTION(Create) FUNCTION(Destroy) FUNCTION(GetStatusName) FUNCTION(Matmul)
  FUNCTION(MatmulDescCreate) FUNCTION(MatmulDescSetAttribute) FUNCTION(MatmulDescDestroy)
  FUNCTION(MatrixLayoutCreate) FUNCTION(MatrixLayoutSetAttribute) FUNCTION(MatrixLayoutDestroy)
  FUNCTION(MatmulPreferenceCreate) FUNCTION(MatmulPreferenceSetAttribute)
  FUNCTION(MatmulPreferenceDestroy) FUNCTION(MatmulAlgoGetHeuristic)
  // clang-format on
#undef FUNCTION

                      void must(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    core::fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Errc::out_of_memory : Errc::runtime_error,
               "cuBLASLt: {}", GetStatusName(status));
  }

  /// An object that `create` makes from the arguments.
  template <class Handle, class... Parameters, class... Arguments>
  auto make(cublasStatus_t (*create)(Handle**, Parameters...), cublasStatus_t (*destroy)(Handle*),
            Arguments... arguments) const {
    Handle* handle = nullptr;
    must(create(&handle, arguments...));
    return std::shared_ptr<Handle>{handle, destroy};
  }
};

const Blas& blas() {
  static const Blas& functions = *new Blas;
  return functions;
}

/// What NVIDIA advises for Hopper.
constexpr std::uint64_t max_product_workspace = 32 << 20;

cudaDataType blas_type(DType dtype) {
  return dtype == DType::f32 ? CUDA_R_32F : dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

/// A stack of matrices whose rows, or else whose columns, are contiguous.
struct Matrices {
  Extent count, rows, columns;
  Extent leading;  ///< From one row to the next, or from one column to the next.
  Extent stride;   ///< From one matrix to the next.
  bool has_rows;
};

/// `rows` axes before the last one count as one, and those before them as the stack.
std::optional<Matrices> as_matrices(const Dims& shape, const Dims& strides, int row_axes) {
  const int first_row = shape.rank() - 1 - row_axes;
  // The extent and the stride of some axes that lie as one. One of extent 1 gets `spare`.
  const auto joined = [&](int first, int last,
                          Extent spare) -> std::optional<std::array<Extent, 2>> {
    std::array<Extent, 2> axis{1, spare};
    for (int i = last - 1; i >= first; --i) {
      if (shape[i] == 1) continue;
      if (axis[0] > 1 && strides[i] != axis[0] * axis[1]) return std::nullopt;
      axis = {axis[0] * shape[i], axis[0] > 1 ? axis[1] : strides[i]};
    }
    return axis;
  };
  const auto stack = joined(0, first_row, 0), rows = joined(first_row, shape.rank() - 1, shape[-1]);
  if (!stack || !rows) return std::nullopt;
  const auto [height, step] = *rows;
  if ((shape[-1] == 1 || strides[-1] == 1) && step >= shape[-1])
    return Matrices{(*stack)[0], height, shape[-1], step, (*stack)[1], true};
  if (step == 1 && strides[-1] >= height)
    return Matrices{(*stack)[0], height, shape[-1], strides[-1], (*stack)[1], false};
  return std::nullopt;
}

class Products final : public generated::Library {
 public:
  explicit Products(const Queue& queue)
      : queue_(queue), handle_(blas().make(blas().Create, blas().Destroy)) {}

  std::optional<generated::LibraryOffer> offer(const core::Task& task,
                                               const Attributes& attributes) const override {
    const core::Node& node = task.first();
    if (!node.op.is<ops::Matmul>()) return std::nullopt;
    const core::Operand &x = task[ops::Matmul::x], &weight = task[ops::Matmul::weight];
    const int rank = node.shape.rank();
    const bool is_layer = weight.shape.rank() == 2;
    if (!core::is_one_of(x.dtype, DType::f32, DType::bf16, DType::f16) || weight.dtype != x.dtype ||
        (!is_layer && x.shape.slice(0, rank - 2) != weight.shape.slice(0, rank - 2)) ||
        std::max({x.shape.product(), weight.shape.product(), node.shape.product()}) > 1 << 30)
      return std::nullopt;

    const int row_axes = is_layer ? rank - 1 : 1;
    const auto readable = [](const core::Operand& operand, int axes) {
      return as_matrices(operand.shape, operand.strides, axes) ? operand.strides
                                                               : core::row_major(operand.shape);
    };
    // Sums that get a bias are not rounded before it.
    const bool is_bare = !node.has(ops::Matmul::bias) && !node.has(ops::Matmul::scale);
    generated::LibraryOffer offer{"cuBLASLt",
                                  {readable(x, row_axes), readable(weight, 1)},
                                  core::row_major(node.shape),
                                  is_bare ? node.dtype : DType::f32,
                                  {}};
    const Problem problem{*as_matrices(x.shape, offer.reads[0], row_axes),
                          *as_matrices(weight.shape, offer.reads[1], 1),
                          *as_matrices(node.shape, offer.writes, row_axes),
                          x.dtype,
                          offer.dtype,
                          x.dtype == DType::f32 && allows_tf32(attributes)};
    offer.build = [this, problem] {
      std::optional<LibraryCall> call;
      queue_.in_context([&] { call = build(problem); });
      return call;
    };
    return offer;
  }

 private:
  struct Problem {
    Matrices left, right, result;
    DType operands, sums;
    bool in_tf32;
  };

  static auto layout_of(const Matrices& m, DType dtype) {
    const Blas& api = blas();
    auto layout =
        api.make(api.MatrixLayoutCreate, api.MatrixLayoutDestroy, blas_type(dtype),
                 m.has_rows ? m.columns : m.rows, m.has_rows ? m.rows : m.columns, m.leading);
    const auto count = static_cast<std::int32_t>(m.count);
    api.must(api.MatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                          sizeof count));
    api.must(api.MatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                          &m.stride, sizeof m.stride));
    return layout;
  }

  /// The largest power of two, up to what pointers have, that every row and matrix starts on.
  static std::uint32_t alignment_of(const Matrices& m, DType dtype) {
    const Extent bytes =
        (m.leading | m.stride) * core::size_of(dtype) | generated::library_alignment;
    return static_cast<std::uint32_t>(bytes & -bytes);
  }

  std::optional<LibraryCall> build(const Problem& p) const {
    const Blas& api = blas();
    const auto product =
        api.make(api.MatmulDescCreate, api.MatmulDescDestroy,
                 p.in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    for (const auto& [attribute, operand] :
         {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, p.right}, {CUBLASLT_MATMUL_DESC_TRANSB, p.left}}) {
      const std::int32_t turn = operand.has_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
      api.must(api.MatmulDescSetAttribute(product.get(), attribute, &turn, sizeof turn));
    }
    const auto a = layout_of(p.right, p.operands), b = layout_of(p.left, p.operands),
               d = layout_of(p.result, p.sums);

    const auto wishes = api.make(api.MatmulPreferenceCreate, api.MatmulPreferenceDestroy);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      api.must(api.MatmulPreferenceSetAttribute(wishes.get(), attribute, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_product_workspace);
    // Partial sums stay in f32, and are added in a fixed order.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.right, p.operands));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.left, p.operands));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p.result, p.sums));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.result, p.sums));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    if (api.MatmulAlgoGetHeuristic(handle_.get(), product.get(), a.get(), b.get(), d.get(), d.get(),
                                   wishes.get(), 1, &best, &found) != CUBLAS_STATUS_SUCCESS ||
        found == 0)
      return std::nullopt;

    const auto run = [=, this](std::span<void* const> operands, void* result, void* workspace) {
      const float one = 1, zero = 0;
      queue_.in_context([&] {
        blas().must(blas().Matmul(handle_.get(), product.get(), &one, operands[1], a.get(),
                                  operands[0], b.get(), &zero, result, d.get(), result, d.get(),
                                  &best.algo, workspace, best.workspaceSize,
                                  static_cast<cudaStream_t>(queue_.stream())));
      });
    };
    return LibraryCall{p.in_tf32 ? "cuBLASLt matmul in TF32" : "cuBLASLt matmul",
                       static_cast<Extent>(best.workspaceSize), run};
  }

  const Queue& queue_;
  std::shared_ptr<cublasLtContext> handle_;
};
}  // namespace

std::unique_ptr<const generated::Library> open_blas(const Queue& queue) {
  return std::make_unique<const Products>(queue);
}
}  // namespace onednnl::cuda
