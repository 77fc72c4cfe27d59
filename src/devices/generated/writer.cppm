// How kernels are written. A kernel's text depends on dtypes and ops, and hardly on shapes: those
// are its arguments, so that one program serves them all. Shared by the files of this module alone.
module;
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.generated:writer;
import onednnl.core;
import onednnl.ops;
import :driver;

namespace onednnl::generated {
using core::Dims;
using core::DType;
using core::Node;
using core::Task;

/// Where a kernel finds an array: so many bytes into one of its command's.
struct Place {
  enum Kind { input, output, scratch };
  Kind kind = input;
  int index = 0;
  Extent offset = 0;
};

struct Array {
  Place place;
  DType dtype = DType::f32;
  Dims shape = {};
  Dims strides = core::row_major(shape);

  /// As an array of a larger shape.
  Array broadcast_to(const Dims& target) const {
    return {place, dtype, target, core::broadcast_strides(shape, strides, target)};
  }
};

/// One launch of a generated kernel, or one call of a library.
struct Pass {
  std::string source = {};
  Extent groups = 1;
  std::vector<Place> places = {};
  std::vector<Extent> numbers = {};
  bool is_idle_in_place = false;         ///< It copies the first input to the first output.
  std::optional<LibraryCall> call = {};  ///< Its places are the operands, result and workspace.
};

/// All that runs one task.
struct Recipe {
  std::vector<Pass> passes = {};
  std::optional<Pass> undo = {};
  /// For each way in which it can fail, the error, from the number that the kernel reports.
  std::vector<std::function<void(Extent)>> faults = {};
  Extent scratch_size = 0;
  std::vector<int> overwrites = {};

  Array scratch(DType dtype, const Dims& shape);
};

// writer.cpp
/// The type in which elements of a dtype are computed: f32, f64 or s64.
DType lane_of(DType dtype);
/// The function that takes a stored element to that type, if it needs one.
std::string widening(DType dtype);
/// How many axes a walk over so many is given.
int padded_rank(int rank);

/// Writes one pass. What it declares, the body may use by name.
class Writer {
 public:
  Writer(Recipe& recipe, const Traits& traits) : recipe_(recipe), traits_(traits) {}

  /// An extent, a stride or the like, of the type `idx`.
  void index(const std::string& name, Extent value);
  /// Says that the kernel's indices may be as large as this.
  void reach(Extent index);
  /// Any s64.
  void integer(const std::string& name, Extent value);
  void real(const std::string& name, double value, DType lane);
  void type(const std::string& name, DType dtype);
  /// A macro. Its body may have many lines.
  void define(const std::string& signature, std::string body);
  /// Lines that come before the body.
  void statement(std::string_view text);
  void structure(std::string_view name, std::string_view fields);
  /// A function, unless the kernel has it already.
  void function(const std::string& text);
  /// Declares `name(offset)`, which reads an element as its lane type, and for an array that is
  /// not an input, `set_name(offset, value)`.
  void array(const std::string& name, const Array& array);

  struct Strided {
    std::string name;
    Dims strides;
  };
  /// Declares `name(i)` for each array: the offset of element i, where the elements are counted
  /// along the axes of `order`, the last innermost. Other axes stay at 0.
  void walk(const Dims& shape, const Dims& order, std::span<const Strided> arrays);
  void walk(const std::string& name, const Array& array, const Dims& order);
  /// The array, with `name_at(i)` for its walk.
  void array(const std::string& name, const Array& array, const Dims& order);
  /// Declares `name(number)`, which fails the work. `raise` later throws the error.
  void fault(const std::string& name, std::function<void(Extent)> raise);

  /// Ends the pass. The body has `THREAD` and `GROUP`.
  Pass& groups(Extent count, std::string_view body);
  /// Ends it with a body that is run for each `i` below the count.
  Pass& each(Extent count, std::string_view body);

 private:
  std::string number(Extent value);

  Recipe& recipe_;
  const Traits& traits_;
  Pass pass_;
  std::string functions_, declarations_;
  Extent largest_ = 0;
  int walks_ = 0;
};

/// A task on its way to a recipe.
struct Job {
  const Task& task;
  const Traits& traits;
  std::span<const Dims> writes;
  Dims order;  ///< That in which `store` counts the elements of the result.
  Recipe recipe = {};

  const Node& head() const { return task.first(); }
  /// The type of long sums.
  DType widest() const { return traits.has_f64 ? DType::f64 : DType::f32; }
  Array input(int position) const;
  Array input(core::Slot slot) const { return input(task.position(slot)); }
  Array output(int index = 0) const;
  Writer writer() { return {recipe, traits}; }
};

/// How the first op of a task is generated, or the last if all before it are elementwise.
struct Method {
  std::string name;
  Dims order;  ///< Of the result's axes, as its threads come.
  void (*write)(Job& job);
  bool takes_epilogue = true;
};

// elementwise.cpp
/// Declares `STORE(i, value)`, which takes element i of the first op's result through the ops
/// after it, and stores what they give.
void declare_store(Job& job, Writer& writer);
/// Declares `LOAD(i)`, which declares `loaded`: element i, in `order`, of the last op's first
/// input.
void declare_load(Job& job, Writer& writer, const Dims& order);
/// Whether its elementwise ops are all known here.
bool has_formulas(const Task& task);
/// Whether a kernel has room for the parameters of so many operands.
bool has_room_for(const Task& task);
/// For a kernel that only moves elements: one dtype stands for all of its size.
Array as_bits(Array array);
/// Both have one shape.
Pass& write_copy(Writer writer, const Array& from, const Array& to);
void write_finite_check(Writer writer, const Array& x);
std::optional<Method> elementwise_method(const Task& task);

// lines.cpp
/// Lines of elements that are combined, each by some `lanes` of one group's threads.
struct Lines {
  Extent count, length;
  bool across;  ///< Neighbouring lines lie closer in memory than neighbours in a line.

  Extent lanes() const;
  /// Ends a pass with a body that has `line`, `lane`, `lanes`, `length` and `COMBINE`.
  Pass& write(Writer& writer, std::string_view body) const;
};
std::optional<Method> line_method(const Task& task);

// products.cpp
/// `batches` products of [rows, depth] and [depth, columns].
struct Product {
  Extent batches, rows, columns, depth;
  DType sums;
  /// Whether neighbours along the depth lie closest in memory.
  bool left_runs_deep = true, right_runs_deep = false;
  bool shares_rows = true;      ///< Else `LEFT` depends on the column too, which it knows as `n`.
  bool is_left_costly = false;  ///< So that even a few columns should share it.

  /// Ends a pass that has `LEFT(batch, m, k)`, `RIGHT(batch, k, n)` and `PUT(batch, m, n, sum)`.
  void write(Writer& writer) const;
};
/// Declares `FINISH(sum, channel)`, which applies a layer's scale and bias.
void declare_finish(Job& job, Writer& writer);
/// Takes the bare result of the first op through its scale, its bias and the ops after it.
void write_finish(Job& job, const Array& bare);
/// The type in which a layer sums so many products.
DType sums_of(const Task& task, Extent depth);
std::optional<Method> product_method(const Task& task);

// codes.cpp
/// Declares `WEIGHT(row, column)` for rows of `depth` codes.
void declare_codes(Writer& writer, const Array& codes, ops::WeightFormat format, Extent depth);
std::optional<Method> code_method(const Task& task);

// One file each.
std::optional<Method> attention_method(const Task& task);
std::optional<Method> convolution_method(const Task& task);
std::optional<Method> creation_method(const Task& task);
std::optional<Method> indexing_method(const Task& task);
std::optional<Method> pool_method(const Task& task);

/// The axes from outermost to innermost in an operand's memory.
inline Dims order_of(const auto& array) { return core::memory_order(array.shape, array.strides); }
inline Dims channels_inside(int rank) { return Dims::iota(rank).without(1) + Dims{1}; }
}  // namespace onednnl::generated
