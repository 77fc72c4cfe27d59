// An ONNX model in plain structs, and how its nodes become our ops. Faults are thrown.
module;
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
export module onednnl.onnx.importer;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;

export namespace onednnl::onnx {
/// What an ONNX model takes beside the `CompileOptions`.
struct RunOptions {
  /// For the random ops. Each call draws new numbers, and a seed gives the same series of calls.
  std::uint64_t seed = 0;
  /// The most trips that all the loops of one call may make together.
  Extent max_trips = 10'000'000;
  /// The most trips of a loop that states no count within `max_trips`, and so may never end.
  Extent max_open_trips = 100'000;
};
}  // namespace onednnl::onnx

export namespace onednnl::importer {
using core::Dims;
using core::DType;
using core::Value;
using onnx::RunOptions;
using Path = std::filesystem::path;
using Values = std::vector<Value>;
using Extents = std::vector<Extent>;
using NamedValues = std::map<std::string, Value>;

/// Numbers a value of the model.
using Slot = int;
inline constexpr Slot absent = -1;

/// An input or an output, as the file declares it.
struct Port {
  std::string name = {};
  Slot slot = absent;
  std::optional<DType> dtype = {};
  std::optional<Dims> extents = {};       ///< With `dyn` in places. Nothing if the rank is open.
  std::vector<std::string> symbols = {};  ///< The name of each axis, which may be empty.
  bool decides_shapes = false;            ///< Of a model's input: its values do, or a branch.
};

/// One number or text is a list of one.
struct Attribute {
  Extents integers = {};
  std::vector<double> reals = {};
  std::vector<std::string> texts = {};
  Value tensor = {};
};

struct Importer;
struct Node;

/// The main graph, a branch, or the body of a loop.
struct Block {
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  std::vector<Node> nodes;  ///< Those that the outputs need, each after its inputs.
};

struct Node {
  std::string op = {};
  const char* label = "";  ///< The op and the node's name. It lives as long as the process.
  int version = 0;         ///< The opset in which the op last changed.
  const Importer* importer = nullptr;
  std::vector<Slot> inputs = {};
  std::vector<Slot> outputs = {};
  /// For each output, the input whose element type the standard gives it, or -1. Empty for an op of
  /// another domain, whose floats have the type of its first floating input.
  std::vector<int> typed_like = {};
  std::map<std::string, Attribute, std::less<>> attributes = {};
  std::vector<Block> blocks = {};   ///< Of an If: then, and else.
  std::vector<Slot> captures = {};  ///< What its blocks read from outside themselves.
};

struct Model : Block {
  std::string path = {};
  std::string producer = {};
  int opset = 0;
  /// Inputs that have a constant for when they are not given. Old files list every weight so.
  std::vector<Port> defaults = {};
  std::vector<Slot> weights = {};
  // For each slot:
  std::vector<std::string> names = {};
  Values constants = {};  ///< Empty for what is not one.
  /// The ops and element types that we lack, and how often each occurs.
  std::map<std::string, int> unsupported = {};
};

// proto.cpp
/// Reads and checks a file. What is only unsupported is noted, not refused.
Model read(const Path& path);

// signature.cpp
/// "f32[batch,3]".
std::string describe(const Port& port);
/// Indented lines of C++: a constant for each symbolic dimension, and then a function type such as
/// "Tensor<f32, 2, batch, 10>(Tensor<f32, 2, batch, 784>)".
std::string named_signature(const Model& model);
/// Fails with all that the model needs and we lack.
void check_supported(const Model& model);
/// Fails unless the value is of the type that a caller asks for.
void check_type(const Value& value, const core::TensorType& type, const std::string& name);
/// Fails unless a function of these types can stand for the model.
void check_signature(const Model& model, std::span<const core::TensorType> parameters,
                     std::span<const core::TensorType> results);
/// The values of the inputs in order, and then those of the `overridden`, which gets positions
/// among the model's defaults. Fails if an input is missing or a name unknown.
Values in_order(const Model& model, const NamedValues& given, std::vector<int>& overridden);
/// Text from a file, cut short and fit for a terminal.
std::string printable(std::string_view text);

// program.cpp
/// A model that is ready to run.
class Program : public runtime::Director {
 public:
  /// Applies its ops in the graph that is being recorded.
  virtual Values record(std::span<const Value> inputs) const = 0;
};
struct ProgramOptions {
  RunOptions settings = {};
  std::vector<int> overridden = {};            ///< As `in_order` gives them.
  std::vector<core::TensorType> results = {};  ///< What a signature says of the outputs.
  core::Where where = {};
  bool checks_finite = false;  ///< Which only a plan does.
};
std::shared_ptr<const Program> make_program(std::shared_ptr<const Model> model,
                                            ProgramOptions options);
/// Calls a function that the program directs, and which has `count` outputs. `profile` may be null.
Values call(const runtime::Function& function, const Program& program, Values inputs,
            std::size_t count, std::vector<ProfileStep>* profile);

/// The way into the public classes.
struct Access {
  /// What an `onnx::Model` was read as.
  template <class T>
  static const Model& model(const T& holder) {
    return *holder.model_;
  }
  template <class T>
  static auto& values(T& holder) {
    return holder.values_;
  }
  template <class T, class... Args>
  static T make(Args&&... args) {
    return T{std::forward<Args>(args)...};
  }
};
}  // namespace onednnl::importer

// Shared by the files of this module alone.
namespace onednnl::importer {
using core::check;
using core::fail;
using core::text;
using ops::checked_axis;
using ops::Reducer;
using ops::operator+;
using ops::operator-;
using ops::operator*;
using ops::operator/;

/// A node with its operands: all that an importer sees. Operands that the model declares as f16 or
/// bf16 come as f32. See operands.cpp.
class Use {
 public:
  Use(const Node& node, std::span<const Value> operands, std::span<const DType> types)
      : node_(node), operands_(operands), types_(types) {}

  int version() const { return node_.version; }
  int outputs() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int output) const { return output < outputs() && node_.outputs[output] != absent; }

  std::span<const Value> operands() const { return operands_; }
  /// Null if it is absent.
  const Value* optional(int operand) const;
  const Value& operator[](int operand) const;
  const Value& ranked(int operand, int lowest, int highest = max_rank) const;
  /// The element type that an operand has in the model.
  DType declared_type(int operand) const { return types_[operand]; }

  /// Null if it is absent.
  const Attribute* attribute(std::string_view name) const;
  Extent integer(std::string_view name, Extent otherwise) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, double otherwise) const;
  /// A text among `choices`, of which the first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  /// The attribute "axis", counted from the start of the first operand.
  int axis(Extent otherwise) const;
  /// An attribute, or the operand that took its place in a later opset. Empty if neither is there.
  Extents integers(std::string_view name, int operand = -1) const;
  /// An attribute with `count` numbers from `least` to 2^24, all of them `least` if it is absent.
  Extents sizes(std::string_view name, int count, Extent least) const;

 private:
  const Node& node_;
  std::span<const Value> operands_;
  std::span<const DType> types_;
};
using In = const Use&;

/// A bit for each operand whose data an importer reads.
template <int... Operands>
inline constexpr unsigned reads = ((1U << Operands) | ...);

struct Importer {
  constexpr Importer(std::string_view name, Value (*make)(In), unsigned read = 0,
                     const char* known = nullptr)
      : op(name), one(make), data_read(read), attributes(known) {}
  constexpr Importer(std::string_view name, Values (*make)(In), unsigned read = 0,
                     const char* known = nullptr)
      : op(name), several(make), data_read(read), attributes(known) {}

  std::string_view op;
  /// Both are null for a `Control`.
  Value (*one)(In) = nullptr;
  Values (*several)(In) = nullptr;
  unsigned data_read;
  /// For an op that libonnx cannot check: the names of its attributes, between spaces. A node with
  /// any other is refused.
  const char* attributes;
};

// A table in the file of each name.
std::span<const Importer> elementwise_importers();
std::span<const Importer> indexing_importers();
std::span<const Importer> norm_importers();
std::span<const Importer> product_importers();
std::span<const Importer> quantized_importers();
std::span<const Importer> random_importers();
std::span<const Importer> recurrent_importers();
std::span<const Importer> reduction_importers();
std::span<const Importer> resize_importers();
std::span<const Importer> shaping_importers();
std::span<const Importer> spatial_importers();
std::span<const Importer> transformer_importers();
std::span<const Importer> signal_importers();
std::span<const Importer> vision_importers();
std::span<const Importer> rare_importers();
std::span<const Importer> microsoft_attention_importers();
std::span<const Importer> microsoft_fused_importers();
std::span<const Importer> microsoft_quantized_importers();

// apply.cpp
/// Null if there is none.
const Importer* importer_for(std::string_view op);
/// The first output of another op, with the operands and the attributes of this node.
Value as_op(std::string_view op, In n);
/// The same, with other operands and no attributes.
Value as_op(std::string_view op, const Values& operands);

// order.cpp
/// Sorts the nodes, drops those that no output needs, and finds what each block captures.
void put_in_order(Model& model);

// files.cpp
/// Fails unless the path is a file that could be a model.
void check_model_file(const Path& path);
/// `length` may be empty, as the file may leave it out.
Value read_external(const Path& model, const std::string& location, const std::string& offset,
                    const std::string& length, DType dtype, const Dims& shape);

// operands.cpp
/// Our dtype for a code of `TensorProto.DataType`.
std::optional<DType> dtype_for(Extent code);
/// Fails if there is none.
DType checked_dtype(Extent code);
Dims dims_of(std::span<const Extent> numbers);
Extents integers_in(const Value& value);
std::vector<double> reals_in(const Value& value);
/// Fails unless the value has one element.
Extent integer_in(const Value& value);
double real_in(const Value& value);
/// The one number that a floating value is known to hold everywhere.
std::optional<double> known_number(const Value& value);
/// Whether it depends on an input of the graph.
bool is_variable(const Value& value);
Value tensor_of(std::span<const Extent> numbers, const Dims& shape);
Value tensor_of(std::span<const float> numbers, const Dims& shape);
Value tensor_of(std::span<const double> numbers, const Dims& shape);
/// The `max` or the `min` of a constant that is not empty.
double extreme(Reducer kind, const Value& constant);
/// For what only real numbers can give: floats stay as they are, and integers become f64.
Value as_real(const Value& x);
/// One number, repeated without memory for each element.
Value filled(DType dtype, const Dims& shape, ops::Term number);
/// 0, 1, ... along one axis of a tensor of this rank.
Value positions(Extent count, int axis = 0, int rank = 1);
/// A vector shaped to broadcast along one axis of a tensor of this rank.
Value along(const Value& vector, int axis, int rank);
/// The axes before `axis` as one, and the others as another.
Value as_matrix(const Value& x, int axis);

// spatial.cpp
/// Of one to three numbers.
Spatial spatial_of(const Extents& each);
/// From a node of Conv or of its quantised forms.
ConvOptions conv_options(In n, const Value& weight);

// transformer.cpp
/// [batch, heads, ...], with each of the heads of `x` repeated.
Value for_each_query_head(const Value& x, Extent heads);
/// From [batch, heads, length, depth] to [batch, length, heads * depth].
Value joined_heads(const Value& x);
/// Turns the first elements of each head by angles [batch, length, half as many]. Those that turn
/// together are `pairs` of neighbours, or else lie half apart.
Value rotated(const Value& heads, const Value& cosines, const Value& sines, bool pairs);
}  // namespace onednnl::importer
