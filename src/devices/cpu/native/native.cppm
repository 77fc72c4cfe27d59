// Our own kernels, for what oneDNN lacks, gets wrong or runs slowly.
module;
#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "devices/cpu/native/simd/kernels.hpp"
export module onednnl.cpu.native;
import onednnl.core;

export namespace onednnl::native {
/// Runs any group of elementwise ops in one pass, with a sum after it, and most other ops alone.
const core::Backend& backend();
/// Runs a matrix product with constant weights, which it packs, and the elementwise ops after it.
const core::Backend& packed_backend();
/// Runs a product of two f32 operands in any layout, and the elementwise ops after it.
const core::Backend& matmul_backend();
/// Runs convolutions of 3 by 3, their transposes and the elementwise ops after them, with fewer
/// multiplications, where there are enough channels and pixels for that to pay.
const core::Backend& winograd_backend();
/// Runs plain and depthwise convolutions with constant filters, and the elementwise ops after them.
/// Also the gradient of a plain one's filters.
const core::Backend& direct_backend();

/// The result of a small elementwise op on row-major f32 operands, for which making a kernel would
/// take longer than the work. Nothing for any other op.
std::optional<core::Value> run_small(const core::Node& node, std::span<const core::Value> inputs);

/// Copies elements between two layouts of one shape.
void copy(core::DType dtype, const core::Dims& shape, const void* from,
          const core::Dims& from_strides, void* to, const core::Dims& to_strides);
/// A kernel that copies its operand into the given strides.
std::shared_ptr<const core::Kernel> copy_kernel(const core::Operand& from,
                                                const core::Dims& strides);
/// The largest magnitude of so many f32 or bf16 elements, or NaN if there is one.
float largest_magnitude(core::DType dtype, const void* elements, Extent count);
/// Whether none of so many floating elements is NaN or infinite.
bool all_finite(core::DType dtype, const void* elements, Extent count);
}  // namespace onednnl::native

// Shared by the files of this module alone.
namespace onednnl::native {
using core::Dims;
using core::DType;
using core::Launch;
using core::Node;
using core::Op;
using core::Operand;
using core::Target;
using core::Task;

class NativeKernel : public core::Kernel {
 public:
  NativeKernel(const Task& task, std::string what, std::function<void(const Launch&)> body)
      : Kernel(task), what_(std::move(what)), body_(std::move(body)) {
    is_realtime = true;
  }

  void run(const Launch& launch) const override { body_(launch); }
  void undo(const Launch& launch) const override { undo_body(launch); }
  std::string name() const override { return "native " + what_; }

  std::function<void(const Launch&)> undo_body;

 private:
  std::string what_;
  std::function<void(const Launch&)> body_;
};
using KernelPtr = std::shared_ptr<NativeKernel>;

/// A kernel that reads every operand, and writes, with its axes in the given order in memory.
/// Operands of another rank are read row-major.
KernelPtr make_kernel(const Task& task, const Dims& order, std::string what,
                      std::function<void(const Launch&)> body);

/// A gapless array seen as [outer, length, inner] around one of its axes.
struct Lines {
  Dims order;
  Extent outer, length, inner;
};
Lines lines_of(const Dims& shape, const Dims& order, Extent axis);
/// In the operand's own order, which needs no copy if it is gapless.
Lines lines_of(const Operand& operand, Extent axis);

/// An order of the axes in which the reduced ones are neighbours: the operand's own if it is one.
Lines reduction_lines(const Operand& x, const Dims& axes);

/// Puts the axes in `order`, drops those of extent 1, and joins neighbours that are contiguous in
/// every one of `strides`. At least one axis remains.
void collapse(Dims& shape, const Dims& order, std::span<Dims> strides);

/// The type in which loops hold an element: s64 for integers, f64 for itself, and else f32.
template <class T>
using Lane = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, s64,
                                std::conditional_t<std::is_same_v<T, f64>, f64, f32>>;
constexpr Extent lane_size(DType dtype) {
  return core::is_integer(dtype) || dtype == DType::f64 ? 8 : 4;
}

/// The elements themselves if they have the type `L`, and else a conversion of them in `buffer`.
template <class L, class T>
const L* as_lanes(const T* x, Extent count, L* buffer) {
  if constexpr (std::is_same_v<L, T>) {
    return x;
  } else {
    std::transform(x, x + count, buffer, [](T element) { return static_cast<L>(element); });
    return buffer;
  }
}

/// The loop of an elementwise op on the lanes of a dtype. Comparisons give, and `where` takes, f32
/// booleans.
simd::Loop loop_for(Op op, DType dtype);
simd::Loop f64_loop(Op op);
/// Converts lanes of `from` to lanes of `to`, or with equal types, rounds or wraps them to it.
simd::Loop cast_loop(DType from, DType to);

/// A group of elementwise ops, compiled to run a cache-sized tile at a time.
class Map {
 public:
  /// Of the task's nodes from `first` on, written with the strides `writes`. If `first` is 1, the
  /// result of node 0 is read from the output.
  Map(const Task& task, std::size_t first, const Dims& writes);
  /// Computes the output's elements from `begin` to `end`, and puts the first of them at `out`.
  /// False on an integer division by zero.
  bool run(const Launch& launch, Extent begin, Extent end, void* out) const;
  Extent cost() const { return static_cast<Extent>(code_.size()); }
  bool can_fail() const { return divides_; }
  /// The strides of the operand with the most elements of its own.
  static Dims natural_strides(const Task& task);

 private:
  struct Source {
    /// Laid out as the output; one number; one short row for all rows; or anything else.
    enum class Kind { dense, number, row, strided };
    int operand;  ///< -1 for the output.
    DType dtype;
    Dims strides;
    Kind kind = Kind::strided;
    int kept_at = 0;  ///< Where a number or a row is kept for a whole run, in bytes.
  };
  /// A loop, or without one, the loading of source `in[0]`.
  struct Instruction {
    simd::Loop loop = nullptr;
    int out = 0;
    int in[3] = {};
    double alpha = 0, beta = 0;
  };
  simd::Stream load(const Source& source, const Launch& launch, Extent at, int count,
                    void* tile) const;
  void assign_registers();
  void classify_sources(const Dims& writes);

  Dims shape_;
  std::vector<Source> sources_;
  std::vector<Instruction> code_;
  int registers_ = 0;
  DType dtype_;
  int tile_length_;
  bool writes_directly_;  ///< The last loop gives elements of the output's type.
  bool by_rows_ = false;  ///< A tile ends with its row, so that operands can be read in place.
  bool divides_ = false;
  int kept_bytes_ = 0;
  std::vector<int> streamed_;  ///< The operands that are fetched ahead, so many bytes at each loop.
  Extent fetch_bytes_ = 0;
};

/// The elementwise ops that follow a product or a convolution in its task.
class Epilogue {
 public:
  Epilogue(const Task& task, const Dims& writes);
  /// Whether the task's last node may join.
  static bool takes(const Task& task);
  simd::Finish bind(const Launch& launch) const;

 private:
  std::optional<Map> map_;
  simd::Loop loop_ = nullptr;  ///< In its place, for one unary op.
  double alpha_ = 0, beta_ = 0;
  int addend_ = -1;  ///< With `relu_`, what `simd::Finish` calls plain.
  bool relu_ = false;
};

KernelPtr map_kernel(const Task& task);
KernelPtr sum_kernel(const Task& task);
KernelPtr reduce_kernel(const Task& task);
KernelPtr row_kernel(const Task& task);
KernelPtr scan_kernel(const Task& task, const Target& target);
KernelPtr pool_kernel(const Task& task);
KernelPtr unpool_kernel(const Task& task);
KernelPtr concat_kernel(const Task& task);
KernelPtr take_kernel(const Task& task);
KernelPtr gather_kernel(const Task& task);
KernelPtr scatter_kernel(const Task& task);
KernelPtr update_slice_kernel(const Task& task);
KernelPtr codes_kernel(const Task& task);
KernelPtr iota_kernel(const Task& task);
KernelPtr random_kernel(const Task& task);
KernelPtr plain_matmul_kernel(const Task& task);
KernelPtr plain_conv_kernel(const Task& task);
KernelPtr plain_attention_kernel(const Task& task);
/// The number of keys that a run of attention is to see. Fails if it is out of range.
Extent key_count(const core::Params& params, Extent capacity, const Launch& launch);
KernelPtr attention_kernel(const Task& task, const Target& target);
KernelPtr attention_gradient_kernel(const Task& task, const Target& target);
}  // namespace onednnl::native
