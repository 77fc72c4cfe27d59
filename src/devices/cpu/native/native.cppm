// Our own kernels, for what oneDNN lacks, gets wrong or runs slowly.
module;
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "devices/cpu/native/simd/kernels.hpp"
export module onednnl.cpu.native;
import onednnl.core;
import onednnl.ops;

export namespace onednnl::native {
const core::Provider& provider();

/// What a library's kernels use of this CPU.
struct Vectors {
  int lanes;    ///< The floats in a vector.
  double rate;  ///< The multiply-adds that it does in the time of one vector's FMA.
};
/// Ours.
Vectors vectors();
/// The multiplications that take as long at the full rate as our direct convolution of a task. It
/// skips padding, and may leave lanes empty. Nothing if that is a matrix product.
std::optional<double> window_multiplications(const core::Task& task);
/// Of a task that has elementwise ops before a layer: the layer with what follows it.
std::optional<core::Task> without_prologue(const core::Task& task);

/// The result of a small elementwise op on row-major f32 operands, for which making a kernel would
/// take longer than the work. Nothing for any other op.
std::optional<core::Value> run_small(const core::Node& node, std::span<const core::Value> inputs);

/// Copies elements between two layouts of one shape.
void copy(core::DType dtype, const core::Dims& shape, const void* from,
          const core::Dims& from_strides, void* to, const core::Dims& to_strides);
/// A kernel that copies its operand into the given strides. Either side may have gaps.
std::shared_ptr<const core::Kernel> copy_kernel(const core::Operand& from,
                                                const core::Dims& strides);
/// The largest magnitude of the elements, which are f32, bf16 or f16, or NaN if there is one.
float largest_magnitude(core::DType dtype, const void* elements, core::Dims shape,
                        core::Dims strides);
/// Whether none of so many floating elements is NaN or infinite.
bool all_finite(core::DType dtype, const void* elements, Extent count);
}  // namespace onednnl::native

// Shared by the files of this module alone.
namespace onednnl::native {
using core::Candidate;
using core::Dims;
using core::DType;
using core::Launch;
using core::Node;
using core::Op;
using core::Operand;
using core::Target;
using core::Task;
using ops::Layer;
using u64 = std::uint64_t;  // Overflow wraps around in it, as it does in PyTorch.

class NativeKernel : public core::Kernel {
 public:
  NativeKernel(std::string what, std::function<void(const Launch&)> body)
      : what_(std::move(what)), body_(std::move(body)) {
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

inline KernelPtr make_kernel(std::string what, std::function<void(const Launch&)> body) {
  return std::make_shared<NativeKernel>(std::move(what), std::move(body));
}

/// What a kernel is built from. The operands have the strides that its candidate reads.
struct Request {
  const Task& task;
  const Target& target;
  const Dims& writes;  ///< Of the first output.
};

/// The `work` of a plain loop, which has no vectors.
inline constexpr double scalar_work = 32;

/// The candidates for one task.
struct Offers {
  const Task& task;
  const Target& target;
  std::vector<Candidate>& candidates;

  /// Adds one that `build(request)` makes. It takes as long as `work` times the op's
  /// multiplications would at the full rate.
  template <class Build>
  Candidate& add(Build build, double work = 1) const {
    Candidate& candidate = candidates.emplace_back(task);
    candidate.estimate = estimate(work);
    candidate.build = [build](const Task& placed, const Target& on, const Candidate& chosen) {
      return build(Request{placed, on, chosen.writes[0]});
    };
    return candidate;
  }
  /// Has a candidate read the inputs of its op, and write, with the axes in the given order in
  /// memory. Inputs of another rank are read row-major.
  Candidate& in_order(const Dims& order, Candidate& candidate) const;
  Candidate& in_row_major(Candidate& candidate) const { return in_order({}, candidate); }
  double estimate(double work) const;
  /// The strides of the result as rows along `axis`: those that are wanted, if they are such.
  Dims rows_to_write(int axis) const;
};

/// The offset of the element with this row-major index.
inline Extent offset_of(Extent index, const Dims& shape, const Dims& strides) {
  Extent offset = 0;
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--])
    offset += index % shape[axis] * strides[axis];
  return offset;
}

/// The strides with which a row-major operand moves over the rows of a result.
inline Dims over_rows(const Dims& operand, const Dims& rows) {
  return core::broadcast_strides(operand, core::row_major(operand), rows);
}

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

/// The stride between rows, if the array is a matrix or a slice of a matrix's columns: its rows are
/// contiguous along `axis`, and follow each other in the order of the other axes.
std::optional<Extent> row_stride(const Dims& shape, const Dims& strides, int axis);
/// The given strides if they have a `row_stride`, and else gapless ones that have.
Dims as_rows(const Dims& shape, const Dims& strides, int axis);
/// Of strides that have a `row_stride` along the channels, with one or two spatial axes.
simd::Image image_of(const Dims& shape, const Dims& strides);

/// An array as contiguous runs of one length, evenly spaced. A gapless one is cut so that an `int`
/// can count a run.
struct Runs {
  Extent length = 1 << 30, stride = length;

  static std::optional<Runs> of(Dims shape, Dims strides);
  bool has_gaps() const { return stride != length; }
  /// Calls `visit(element, offset, count)` on what each run holds of the elements from `begin` to
  /// `end`.
  template <class Visit>
  void each(Extent begin, Extent end, const Visit& visit) const {
    for (Extent run = end <= length ? 0 : begin / length; begin < end; ++run) {
      const Extent stop = std::min(end, (run + 1) * length);
      visit(begin, begin + run * (stride - length), static_cast<int>(stop - begin));
      begin = stop;
    }
  }
};

/// The type in which loops hold an element: s64 for integers, f64 for itself, and else f32.
template <class T>
using Lane = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, s64,
                                std::conditional_t<std::is_same_v<T, f64>, f64, f32>>;
constexpr bool is_lane_type(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::s64;
}
constexpr Extent lane_size(DType dtype) {
  return core::is_integer(dtype) || dtype == DType::f64 ? 8 : 4;
}

/// So many channels or columns are combined at a time, in arrays on the stack.
inline constexpr Extent band = 256;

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

/// An elementwise op on the lanes of one dtype. Comparisons give f32 booleans.
class ElementLoop {
 public:
  ElementLoop(simd::Loop loop = nullptr) : loop_(loop) {}
  /// Runs the op's own loop, or without one its formula.
  ElementLoop(const Op& op, DType dtype);

  explicit operator bool() const { return loop_ || formula_; }
  /// False on an integer division by zero.
  bool operator()(const simd::Stream* operands, void* out, int count) const {
    return loop_ ? loop_(operands, out, count, alpha_, beta_) : by_formula(operands, out, count);
  }

 private:
  bool by_formula(const simd::Stream* operands, void* out, int count) const;

  simd::Loop loop_ = nullptr;
  double alpha_ = 0, beta_ = 0;
  std::shared_ptr<const Op> formula_;
  bool is_f64_ = false;
};

/// The op's own loop on f32, or null.
simd::Loop float_loop(const core::OpDef& def);
/// Converts lanes of `from` to lanes of `to`, or with equal types, rounds or wraps them to it.
simd::Loop cast_loop(DType from, DType to);

/// A group of elementwise ops, compiled to run a cache-sized tile at a time.
class Map {
 public:
  /// Of the task's nodes from `first` on, written with the strides `writes`, which must be `Runs`.
  /// If `first` is 1, the result of node 0 is read from the output.
  Map(const Task& task, std::size_t first, const Dims& writes);
  /// Computes the elements from `begin` to `end`, into the output or else the start of `buffer`.
  /// False on an integer division by zero.
  bool run(const Launch& launch, Extent begin, Extent end, void* buffer = nullptr) const;
  Extent cost() const { return static_cast<Extent>(code_.size()); }
  bool can_fail() const { return divides_; }
  /// For a result of this shape: the strides of the operand that is broadcast least.
  static Dims natural_strides(const Task& task, const Dims& shape);

 private:
  struct Source {
    /// Gapless in the order of the output; one number; one short row for all rows; or anything
    /// else.
    enum class Kind { dense, number, row, strided };
    int operand;  ///< -1 for the output.
    DType dtype;
    bool stays_narrow;  ///< A loop widens it, and so reads it in its own type.
    Dims strides = {};
    Kind kind = Kind::strided;
    int kept_at = 0;  ///< Where a number or a row is kept for a whole run, in bytes.
  };
  /// A loop, or without one, the loading of source `in[0]`.
  struct Instruction {
    ElementLoop loop = {};
    int out = 0;
    int in[3] = {};
  };
  simd::Stream load(const Source& source, const Launch& launch, Extent at, int count,
                    void* tile) const;
  void assign_registers();
  void classify_sources(const Dims& gapless);

  Dims shape_;
  Runs runs_;  ///< Of the output.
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

/// Adds a node, for a `Map` that has to give f32.
void append_cast_to_f32(Task& task, core::NodeId input);

/// The elementwise ops that follow the first op of a task. They run in place on its result, while
/// that is in the cache.
class Epilogue {
 public:
  /// A kernel that can add a residual in its registers gives the axis along which its rows lie.
  explicit Epilogue(const Request& request, std::optional<int> row_axis = {});
  /// Whether all of the task's nodes after the first can be one.
  static bool takes(const Task& task);
  /// Whether it is as quick as a separate pass after a kernel that finishes its result in so many
  /// blocks, one thread to a block.
  static bool pays(const Task& task, Extent blocks);

  /// The operand that a kernel may add in its registers, or -1.
  int addend() const { return addend_; }
  /// For the vector kernels.
  simd::Epilogue bind(const Launch& launch) const;
  /// On the elements from `begin` to `end`, which are numbered as `simd::Epilogue` says.
  void run(const Launch& launch, Extent begin, Extent end) const;
  /// As `core::parallel_for`, where `produce` writes blocks of `size` elements in the order of
  /// memory, and each few of them are finished before the next.
  void after_blocks(const Launch& launch, Extent blocks, Extent size, Extent cost,
                    core::FunctionRef<void(Extent, Extent, int)> produce) const;

  /// So many elements stay in the second-level cache, and are too few to share among threads.
  static constexpr Extent small = 16384;

 private:
  std::optional<Map> map_;
  ElementLoop unary_;  ///< In its place, for one unary op.
  Runs runs_;
  int addend_ = -1;  ///< With `relu_`, what `simd::Epilogue` calls plain.
  Extent addend_stride_ = 0;
  bool relu_ = false;
};

/// Fails unless each of so many s64 is an index into an axis of this length.
void check_indices(const void* indices, Extent count, Extent length);

// Each of these adds the candidates for the ops that its file knows, and ignores any other.
void offer_attention(const Offers& offers);
void offer_codes(const Offers& offers);
void offer_convolution(const Offers& offers);
void offer_generator(const Offers& offers);
void offer_group_norm(const Offers& offers);
void offer_indexing(const Offers& offers);
void offer_pool(const Offers& offers);
void offer_product(const Offers& offers);
void offer_prologue(const Offers& offers);
void offer_recurrent(const Offers& offers);
void offer_reduction(const Offers& offers);
void offer_rows(const Offers& offers);
void offer_sampling(const Offers& offers);
void offer_interpolation(const Offers& offers);

// These are for tasks whose ops another file has recognised.
void offer_map(const Offers& offers);
/// For a node that gives f32, with any elementwise ops before it or after it.
void offer_sum(const Offers& offers, const Node& node, const Dims& axes, bool is_mean);
/// f32, or a row of the table of weight formats, as its kernels know it.
struct PackedFormat {
  std::string_view name;
  Extent bits, group = 0;
  simd::Header header = simd::Header::affine;
  bool is_f16 = false;

  simd::Packing packing(Extent depth, Extent columns) const {
    return {bits, depth, columns, group, header, is_f16};
  }
  simd::PackedKernels kernels() const {
    return group > 0 ? simd::coded_kernels() : simd::float_kernels();
  }
};
void offer_packed_product(const Offers& offers, const PackedFormat& format);
/// For a look-up in a table of constant codes, which shares its packed copy with any product.
void offer_packed_rows(const Offers& offers, const PackedFormat& format, Extent width);
KernelPtr plain_matmul_kernel(const Request& request);
KernelPtr plain_conv_kernel(const Task& task, const ops::Windows& windows, Extent groups,
                            bool is_weight_gradient);
}  // namespace onednnl::native
