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

export namespace onednnl::importer {
using core::Dims;
using core::DType;
using core::Value;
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
};

/// One number or text is a list of one.
struct Attribute {
  Extents integers = {};
  std::vector<double> reals = {};
  std::vector<std::string> texts = {};
  Value tensor = {};
};

struct Importer;

struct Node {
  std::string op = {};
  const char* label = "";  ///< The op and the node's name. It lives as long as the process.
  int version = 0;         ///< The opset in which the op last changed.
  const Importer* importer = nullptr;
  Slot guard = absent;  ///< In a branch of an If: the node is skipped unless this is true.
  std::vector<Slot> inputs = {};
  std::vector<Slot> outputs = {};
  /// For each output, the input whose element type the standard gives it, or -1. Empty for an op of
  /// another domain, whose floats have the type of its first floating input.
  std::vector<int> typed_like = {};
  std::map<std::string, Attribute, std::less<>> attributes = {};
};

struct Model {
  std::string path = {};
  std::string producer = {};
  int opset = 0;
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  std::vector<Node> nodes = {};  ///< Those that the outputs need, each after its inputs.
  std::vector<Slot> weights = {};
  // For each slot:
  std::vector<std::string> names = {};
  Values constants = {};                  ///< Empty for what is not one.
  std::vector<bool> decides_shapes = {};  ///< Its data must be known before a plan can be made.
  /// The ops and element types that we lack, and how often each occurs.
  std::map<std::string, int> unsupported = {};
};

// proto.cpp
/// Reads and checks a file. What is only unsupported is noted, not refused.
Model read(const Path& path);

// signature.cpp
/// "f32[batch,3]".
std::string describe(const Port& port);
/// "Tensor<f32, 2>(Tensor<f32, 4>)".
std::string signature(const Model& model);
/// Fails with all that the model needs and we lack.
void check_supported(const Model& model);
/// Fails unless a function of these types can stand for the model.
void check_signature(const Model& model, std::span<const core::TensorType> parameters,
                     std::span<const core::TensorType> results);
/// The values in the order of the inputs. Fails unless the names are exactly the inputs'.
Values in_order(const Model& model, const NamedValues& given);
/// Text from a file, cut short and fit for a terminal.
std::string printable(std::string_view text);

// apply.cpp
/// Records the model's ops, and returns its outputs. The inputs that decide shapes must hold data.
Values apply(const Model& model, std::span<const Value> inputs, const core::Where& where);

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

// order.cpp
/// Sorts the nodes, drops those that no output needs, and finds what decides shapes.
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
}  // namespace onednnl::importer
