// Our own kernels, for what oneDNN lacks, gets wrong or runs slowly.
module;
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/native/simd/kernels.hpp"
export module onednnl.backend.native;
import onednnl.core;

export namespace onednnl::native {
/// Runs any group of elementwise ops in one pass, and most other ops by themselves.
const core::Backend& backend();
/// Runs a matrix product with constant weights, which it packs, and the elementwise ops after it.
const core::Backend& packed_backend();

/// Copies elements between two layouts of one shape. Either side may be misaligned.
void copy(core::DType dtype, const core::Dims& shape, const void* from,
          const core::Dims& from_strides, void* to, const core::Dims& to_strides);
/// A kernel that copies its operand into the given strides.
std::shared_ptr<const core::Kernel> copy_kernel(const core::Operand& from,
                                                const core::Dims& strides);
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
      : Kernel(task), what_(std::move(what)), body_(std::move(body)) {}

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

/// Puts the axes in `order`, drops those of extent 1, and joins neighbours that are contiguous in
/// every one of `strides`. At least one axis remains.
void collapse(Dims& shape, const Dims& order, std::vector<Dims>& strides);

/// The loop of an elementwise op on s64. Comparisons give, and `where` takes, f32 booleans.
simd::Loop integer_loop(Op op);
/// Converts lanes of `from` to lanes of `to`, or with equal types, rounds or wraps them to it.
simd::Loop cast_loop(DType from, DType to);

/// A group of elementwise ops, compiled to run a cache-sized tile at a time.
class Map {
 public:
  /// Of the task's nodes from `first` on, written with the strides `writes`. If `first` is 1, the
  /// result of node 0 is read from the output.
  Map(const Task& task, std::size_t first, const Dims& writes);
  /// Computes the output's elements from `begin` to `end`. False on an integer division by zero.
  bool run(const Launch& launch, Extent begin, Extent end) const;
  Extent cost() const { return static_cast<Extent>(code_.size()); }

 private:
  struct Source {
    int operand;  ///< -1 for the output.
    DType dtype;
    Dims strides;
  };
  /// A loop, or without one, the loading of source `in[0]`.
  struct Instruction {
    simd::Loop loop = nullptr;
    int out = 0;
    int in[3] = {};
    float alpha = 0, beta = 0;
  };
  simd::Stream load(const Source& source, const Launch& launch, Extent at, int count,
                    void* tile) const;
  void assign_registers();

  Dims shape_;
  std::vector<Source> sources_;
  std::vector<Instruction> code_;
  int registers_ = 0;
  DType dtype_;
  int tile_length_;
  bool writes_directly_;  ///< The last loop gives elements of the output's type.
};

KernelPtr map_kernel(const Task& task);
KernelPtr reduce_kernel(const Task& task);
KernelPtr row_kernel(const Task& task);
KernelPtr scan_kernel(const Task& task, const Target& target);
KernelPtr pool_kernel(const Task& task);
KernelPtr concat_kernel(const Task& task);
KernelPtr take_kernel(const Task& task);
KernelPtr gather_kernel(const Task& task);
KernelPtr scatter_kernel(const Task& task);
KernelPtr update_slice_kernel(const Task& task);
KernelPtr codes_kernel(const Task& task);
KernelPtr iota_kernel(const Task& task);
KernelPtr random_kernel(const Task& task);
KernelPtr integer_matmul_kernel(const Task& task);
KernelPtr attention_kernel(const Task& task, const Target& target);
}  // namespace onednnl::native
