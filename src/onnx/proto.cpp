// From libonnx's messages to our structs. Its headers are slow, so no other file includes them.
module;
#include <onnx/defs/function.h>
#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <filesystem>
#include <fstream>

#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ::onnx::TensorProto;
constexpr int oldest_opset = 7;
/// Of subgraphs. Protobuf reads a few levels more.
constexpr int deepest_nesting = 24;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// 0 if none is named.
template <class Proto>
Extent opset_of(const Proto& proto) {
  for (const auto& entry : proto.opset_import())
    if (is_standard(entry.domain())) return entry.version();
  return 0;
}

using FunctionId = std::tuple<std::string, std::string, std::string>;
using Arguments = std::map<std::string, const ::onnx::AttributeProto*>;

FunctionId function_id(const std::string& domain, const std::string& name,
                       const std::string& overload) {
  return {is_standard(domain) ? "" : domain, name, overload};
}

/// Puts the attributes of a call where a function's body refers to them. One that has no value is
/// dropped, so that the default of its own op applies.
template <class Body>
void bind_attributes(Body& body, const Arguments& arguments) {
  for (::onnx::NodeProto& node : *body.mutable_node()) {
    for (int i = node.attribute_size() - 1; i >= 0; --i) {
      ::onnx::AttributeProto& attribute = *node.mutable_attribute(i);
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) bind_attributes(*attribute.mutable_g(), arguments);
      } else if (const auto given = arguments.find(attribute.ref_attr_name());
                 given != arguments.end()) {
        const std::string name = attribute.name();
        attribute = *given->second;
        attribute.set_name(name);
      } else {
        node.mutable_attribute()->DeleteSubrange(i, 1);
      }
    }
  }
}

/// For `Node::typed_like`.
std::vector<int> type_sources(const ::onnx::NodeProto& proto, const ::onnx::OpSchema& schema) {
  const auto& inputs = schema.inputs();
  const auto given = inputs.begin() + std::min<Extent>(std::ssize(inputs), proto.input_size());
  std::vector<int> sources;
  for (int i = 0; i < proto.output_size(); ++i) {
    const auto& output = schema.outputs().at(std::min<std::size_t>(i, schema.outputs().size() - 1));
    const auto found = std::find_if(inputs.begin(), given, [&](const auto& input) {
      return input.GetTypeStr() == output.GetTypeStr();
    });
    sources.push_back(found == given ? -1 : static_cast<int>(found - inputs.begin()));
  }
  return sources;
}

/// Checks a node against its op. Attention of opset 25, with its windows, is newer than libonnx.
void verify(const ::onnx::NodeProto& proto, const ::onnx::OpSchema& schema, int opset) {
  // libonnx fails any node of a deprecated op, so the op's form before or after stands in.
  if (schema.Deprecated()) {
    using Registry = ::onnx::OpSchemaRegistry;
    const ::onnx::OpSchema* older = Registry::Schema(proto.op_type(), schema.since_version() - 1);
    return (older ? older : Registry::Schema(proto.op_type()))->Verify(proto);
  }
  if (proto.op_type() != "Attention" || opset < 25) return schema.Verify(proto);
  ::onnx::NodeProto older = proto;
  older.clear_attribute();
  for (const auto& each : proto.attribute())
    if (each.type() != each.INT ||
        (each.name() != "left_window_size" && each.name() != "right_window_size"))
      *older.add_attribute() = each;
  schema.Verify(older);
}

int checked_opset(Extent opset) {
  const int newest = ::onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  check(opset >= 0 && opset <= newest, Errc::unimplemented,
        "it has opset {}, and the newest known is {}", opset, newest);
  return static_cast<int>(opset);
}

void check_nesting(int depth) {
  check(depth <= deepest_nesting, Errc::unimplemented, "its subgraphs are nested more than {} deep",
        deepest_nesting);
}

/// Protobuf gives up on a deep message as on a damaged one, but keeps what it has read.
void check_nesting(const ::onnx::GraphProto& graph, int depth) {
  check_nesting(depth);
  for (const auto& node : graph.node())
    for (const auto& attribute : node.attribute())
      if (attribute.has_g()) check_nesting(attribute.g(), depth + 1);
}

template <class Field>
Value from_field(const Field& field, DType dtype, const Dims& shape) {
  check(field.size() == shape.product(), Errc::invalid_file, "it has {} elements for the shape {}",
        field.size(), shape);
  Value value = Value::allocate(dtype, shape);
  core::to_device(value, [&](std::byte* first) {
    core::with_type(dtype, [&]<class T>(T) {
      auto* to = reinterpret_cast<T*>(first);
      for (const auto element : field) {
        if constexpr (std::is_class_v<T>)
          (to++)->bits = static_cast<std::uint16_t>(element);
        else
          *to++ = static_cast<T>(element);
      }
    });
  });
  return value;
}

class Reader {
 public:
  Reader(const Path& path, ::onnx::ModelProto& proto) : path_(path) {
    check(proto.has_graph() && proto.opset_import_size() > 0, Errc::invalid_file,
          "it has no {}, so it is truncated or no ONNX model",
          proto.has_graph() ? "opset" : "graph");
    model.opset = checked_opset(opset_of(proto));
    if (!proto.producer_name().empty())
      model.producer = printable(proto.producer_name() + " " + proto.producer_version());
    for (const auto& function : proto.functions())
      check(functions_
                .emplace(function_id(function.domain(), function.name(), function.overload()),
                         &function)
                .second,
            Errc::invalid_file, "the function \"{}\" is defined twice", printable(function.name()));

    fill(model, *proto.mutable_graph(), model.opset);
  }

  Model model;

 private:
  static Value nothing() { return Value::allocate(DType::f32, {0}); }

  /// It is neither built by hand nor one of the standard's cases.
  bool is_exported() const {
    return !model.producer.empty() && !model.producer.starts_with("backend-test ");
  }

  void fill(Block& block, ::onnx::GraphProto& graph, int opset) {
    Block* outer = std::exchange(block_, &block);
    if (graph.sparse_initializer_size() > 0) ++model.unsupported["sparse tensors"];
    for (auto& sparse : graph.sparse_initializer()) define(sparse.values().name(), nothing());
    for (TensorProto& weight : *graph.mutable_initializer()) {
      const bool has_nibbles =
          core::is_one_of(weight.data_type(), TensorProto::INT4, TensorProto::UINT4);
      define(weight.name(), has_nibbles ? widened_nibbles(weight) : tensor(weight));
      if (has_nibbles) nibbles_[slot(weight.name())] = weight.data_type();
      if (has_nibbles || dtype_for(weight.data_type()))
        model.weights.push_back(slot(weight.name()));
    }
    for (const auto& input : graph.input()) {
      if (const Slot at = slot(input.name()); at == absent || !model.constants[at].ok())
        block.inputs.push_back(port(input));
      else if (depth_ == 0 && !nibbles_.contains(at))
        model.defaults.push_back(port(input));
    }
    for (const auto& output : graph.output()) block.outputs.push_back(port(output));
    for (auto& node : *graph.mutable_node()) add(node, opset);
    block_ = outer;
  }

  Slot slot(const std::string& name) {
    if (name.empty()) return absent;
    const auto [entry, added] = slots_.emplace(name, absent);
    if (added) entry->second = new_slot(name);
    return entry->second;
  }

  Slot new_slot(const std::string& name) {
    model.names.push_back(name);
    model.constants.emplace_back();
    return static_cast<Slot>(model.names.size()) - 1;
  }

  void define(const std::string& name, Value value) {
    const Slot at = slot(name);
    check(at != absent && !model.constants[at].ok(), Errc::invalid_file,
          "the name \"{}\" of a constant is empty or given twice", printable(name));
    model.constants[at] = std::move(value);
  }

  void note_type(Extent code) {
    const bool named =
        code == static_cast<int>(code) && TensorProto::DataType_IsValid(static_cast<int>(code));
    ++model.unsupported["the element type " +
                        (named ? std::string{TensorProto::DataType_Name(static_cast<int>(code))}
                               : std::to_string(code))];
  }

  Port port(const ::onnx::ValueInfoProto& info) {
    Port port{.name = info.name(), .slot = slot(info.name())};
    check(port.slot != absent, Errc::invalid_file, "an input or an output has no name");
    const auto& type = info.type().tensor_type();
    if (depth_ == 0 && info.type().value_case() != 0 && !info.type().has_tensor_type())
      ++model.unsupported["inputs or outputs that are not tensors"];
    else if (dtype_for(type.elem_type()))
      port.dtype = dtype_for(type.elem_type());
    else if (type.elem_type() != TensorProto::UNDEFINED)
      note_type(type.elem_type());
    if (!type.has_shape()) return port;
    Extents extents, least;
    for (const auto& axis : type.shape().dim()) {
      extents.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : dyn);
      least.push_back(std::max<Extent>(extents.back(), 1));
      port.symbols.push_back(axis.dim_param());
    }
    about(info.name(), [&] { core::check_shape(dims_of(least)); });
    port.extents = dims_of(extents);
    return port;
  }

  static void about(const std::string& name, core::FunctionRef<void()> work) {
    const std::string subject = text("{}: \"{}\"", core::current_site().name, printable(name));
    if (auto error = core::attempt({subject.c_str(), core::current_site().where}, work))
      core::raise(*error);
  }

  /// The bytes of a tensor that has them raw or in another file, read as `dtype`.
  Value bytes(TensorProto& proto, DType dtype, const Dims& shape) const {
    if (proto.data_location() == TensorProto::EXTERNAL) {
      std::map<std::string, std::string> entries;
      for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
      return read_external(path_, entries["location"], entries["offset"], entries["length"], dtype,
                           shape);
    }
    const auto owner = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
    check(std::ssize(*owner) == shape.product() * core::size_of(dtype), Errc::invalid_file,
          "it has {} bytes for the shape {}", owner->size(), shape);
    return Value::wrap(dtype, shape, core::row_major(shape), owner->data(), shape.product(), owner);
  }

  Value elements(TensorProto& proto, DType dtype) const {
    const Dims shape = dims_of(Extents{proto.dims().begin(), proto.dims().end()});
    core::check_shape(shape);
    if (!proto.has_raw_data() && proto.data_location() != TensorProto::EXTERNAL) {
      if (dtype == DType::f64) return from_field(proto.double_data(), dtype, shape);
      if (dtype == DType::f32) return from_field(proto.float_data(), dtype, shape);
      return dtype == DType::s64 ? from_field(proto.int64_data(), dtype, shape)
                                 : from_field(proto.int32_data(), dtype, shape);
    }
    if (dtype == DType::boolean) return ops::cast(bytes(proto, DType::u8, shape), dtype);
    return bytes(proto, dtype, shape);
  }

  Value tensor(TensorProto& proto) {
    Value value = nothing();
    if (const auto dtype = dtype_for(proto.data_type()))
      about(proto.name(), [&] { value = elements(proto, *dtype); });
    else
      note_type(proto.data_type());
    return value;
  }

  /// A tensor of four-bit integers, with a byte for each.
  Value widened_nibbles(TensorProto& proto) {
    Value value;
    about(proto.name(), [&] {
      const Dims shape = dims_of(Extents{proto.dims().begin(), proto.dims().end()});
      core::check_shape(shape);
      const bool is_signed = proto.data_type() == TensorProto::INT4;
      proto.clear_dims();
      proto.add_dims(core::ceil_div(shape.product(), 2));
      const auto pairs = core::to_host<u8>(elements(proto, DType::u8));
      value = Value::allocate(is_signed ? DType::s8 : DType::u8, shape);
      core::to_device(value, [&, count = shape.product()](std::byte* to) {
        for (Extent i = 0; i < count; ++i) {
          const int code = pairs.get()[i / 2] >> (i % 2 * 4) & 15;
          to[i] = static_cast<std::byte>(is_signed && code > 7 ? code - 16 : code);
        }
      });
    });
    return value;
  }

  Attribute attribute(::onnx::AttributeProto& proto) {
    Attribute out{{proto.ints().begin(), proto.ints().end()},
                  {proto.floats().begin(), proto.floats().end()},
                  {proto.strings().begin(), proto.strings().end()}};
    if (proto.type() == proto.INT) out.integers = {proto.i()};
    if (proto.type() == proto.FLOAT) out.reals = {proto.f()};
    if (proto.type() == proto.STRING) out.texts = {proto.s()};
    if (proto.has_t()) out.tensor = tensor(*proto.mutable_t());
    const bool is_type =
        proto.name() == "to" || proto.name() == "dtype" || proto.name() == "output_dtype";
    if (is_type && proto.i() != 0 && !dtype_for(proto.i())) note_type(proto.i());
    return out;
  }

  Value constant(::onnx::AttributeProto& proto) {
    const Attribute given = attribute(proto);
    if (given.tensor.ok()) return given.tensor;
    const bool list = proto.name().ends_with('s');
    if (proto.name().starts_with("value_int"))
      return tensor_of(given.integers, list ? Dims{std::ssize(given.integers)} : Dims{});
    if (proto.name().starts_with("value_float"))
      return tensor_of(std::vector<float>(given.reals.begin(), given.reals.end()),
                       list ? Dims{std::ssize(given.reals)} : Dims{});
    ++model.unsupported["Constant with " + printable(proto.name())];
    return nothing();
  }

  /// An op without an importer is taken as the body that defines it, if we have all of that.
  bool add_body(const ::onnx::NodeProto& proto, const ::onnx::OpSchema& schema) {
    const ::onnx::FunctionProto* body = schema.HasFunction() ? schema.GetFunction() : nullptr;
    if (!body) return false;
    for (const auto& part : body->node())
      if (const Importer* known = importer_for(part.op_type());
          part.op_type() != "Constant" && (!known || (!known->one && !known->several)))
        return false;
    ::onnx::GraphProto parts;
    ::onnx::FunctionExpandHelper(proto, *body, parts, text("#{}/", bodies_++));
    for (auto& part : *parts.mutable_node()) {
      part.set_name(text("in {} {}", proto.op_type(), proto.name()));
      add(part, static_cast<int>(opset_of(*body)));
    }
    return true;
  }

  /// Adds the body of one of the model's functions, whose names are its own. libonnx's inliner
  /// would lose the defaults of its attributes.
  void add_call(const ::onnx::NodeProto& call, ::onnx::FunctionProto body, int opset) {
    const std::string name = printable(body.name());
    check(++call_depth_ < 64, Errc::invalid_file, "its functions call each other in a cycle");
    called_nodes_ += body.node_size() + 1;
    check(called_nodes_ < 1'000'000, Errc::invalid_file, "it has more than a million nodes");
    check(call.input_size() <= body.input_size() && call.output_size() <= body.output_size(),
          Errc::invalid_file, "a call of {} has more inputs or outputs than the function", name);
    Arguments arguments;
    for (const auto& preset : body.attribute_proto()) arguments[preset.name()] = &preset;
    for (const auto& given : call.attribute()) arguments[given.name()] = &given;
    bind_attributes(body, arguments);

    std::map<std::string, Slot> scope;
    for (int i = 0; i < body.input_size(); ++i)
      scope[body.input(i)] = i < call.input_size() ? slot(call.input(i)) : absent;
    std::vector<Slot> results;
    for (const std::string& output : call.output()) results.push_back(slot(output));
    slots_.swap(scope);
    const int own_opset = opset_of(body) == 0 ? opset : checked_opset(opset_of(body));
    for (auto& node : *body.mutable_node()) add(node, own_opset);
    for (int i = 0; i < call.output_size(); ++i)
      add_made_up("Identity", core::lasting_name(name), {slot(body.output(i))}, results[i]);
    slots_.swap(scope);
    --call_depth_;
  }

  /// A node that the file does not have.
  void add_made_up(const char* op, const char* label, std::vector<Slot> inputs, Slot output) {
    block_->nodes.push_back({op, label, 1, importer_for(op), std::move(inputs), {output}});
  }

  /// The projection of ONNX Runtime's attention becomes its first operand, and a node of its own.
  /// That keeps its plan when the past grows.
  void split_off_projection(Node& node, const char* op,
                            std::initializer_list<std::size_t> operands) {
    std::vector<Slot> inputs;
    node.inputs.resize(std::max(node.inputs.size(), std::max(operands) + 1), absent);
    for (const std::size_t operand : operands)
      inputs.push_back(std::exchange(node.inputs[operand], absent));
    add_made_up(op, node.label, inputs, node.inputs[0] = new_slot("projection"));
  }

  /// The names that a subgraph defines are its own.
  Block subgraph(::onnx::GraphProto& graph, int opset) {
    check_nesting(++depth_);
    std::map<std::string, Slot> hidden;
    const auto hide = [&](const std::string& name) {
      if (name.empty() || hidden.contains(name)) return;
      hidden[name] = slot(name);
      slots_.erase(name);
    };
    for (const auto& input : graph.input()) hide(input.name());
    for (const TensorProto& weight : graph.initializer()) hide(weight.name());
    for (const auto& node : graph.node())
      for (const std::string& name : node.output()) hide(name);
    Block block;
    fill(block, graph, opset);
    for (const auto& [name, before] : hidden) slots_[name] = before;
    --depth_;
    return block;
  }

  void add(::onnx::NodeProto& proto, int opset) {
    if (const auto own =
            functions_.find(function_id(proto.domain(), proto.op_type(), proto.overload()));
        own != functions_.end())
      return add_call(proto, *own->second, opset);
    const bool standard = is_standard(proto.domain());
    Node node{.op = printable(standard ? proto.op_type() : proto.domain() + "." + proto.op_type())};
    node.label = core::lasting_name(proto.name().empty() ? node.op
                                                         : node.op + " " + printable(proto.name()));
    const auto schema_at = [&](int version) {
      return standard ? ::onnx::OpSchemaRegistry::Schema(proto.op_type(), version) : nullptr;
    };
    // ONNX Runtime's optimiser writes this op at any opset.
    const ::onnx::OpSchema* schema =
        schema_at(node.op == "LayerNormalization" ? std::max(opset, 17) : opset);
    if (schema && opset < oldest_opset && schema != schema_at(oldest_opset)) {
      node.op += text(" before opset {}", oldest_opset);
    } else if (schema) {
      verify(proto, *schema, opset);
      if (node.op == "Constant") {
        check(proto.attribute_size() == 1, Errc::invalid_file, "{} needs one value", node.label);
        return define(proto.output(0), constant(*proto.mutable_attribute(0)));
      }
      node.version = schema->since_version();
      node.typed_like = type_sources(proto, *schema);
      node.importer = importer_for(node.op);
      if (!node.importer && add_body(proto, *schema)) return;
    } else if (const Importer* own = importer_for(node.op); own && own->attributes) {
      node.importer = own;
      for (const auto& each : proto.attribute())
        if (text(" {} ", own->attributes).find(' ' + each.name() + ' ') == std::string::npos)
          ++model.unsupported[text("{} with {}", node.op, printable(each.name()))];
    }
    for (const std::string& name : proto.input()) node.inputs.push_back(slot(name));
    for (const std::string& name : proto.output()) node.outputs.push_back(slot(name));
    // The number of outputs tells a batch norm's mode, and those without a name do not count.
    while (node.op == "BatchNormalization" && node.outputs.size() > 1 &&
           node.outputs.back() == absent)
      node.outputs.pop_back();
    if (node.importer)
      for (auto& each : *proto.mutable_attribute()) node.attributes[each.name()] = attribute(each);
    for (auto& each : *proto.mutable_attribute())
      if (each.has_g())
        node.blocks.insert(each.name() == "then_branch" ? node.blocks.begin() : node.blocks.end(),
                           subgraph(*each.mutable_g(), opset));
    if (node.op == "Resize" && is_exported()) node.attributes["#exported"].integers = {1};
    // Only these ops read four-bit integers as the wider ones that they have become.
    if (!node.op.ends_with("DequantizeLinear") && !node.op.ends_with("GatherBlockQuantized"))
      for (const Slot input : node.inputs)
        if (nibbles_.contains(input)) note_type(nibbles_[input]);
    if (node.op == "com.microsoft.Attention") split_off_projection(node, "#Affine", {0, 1, 2});
    if (node.op == "com.microsoft.QAttention")
      split_off_projection(node, "com.microsoft.MatMulIntegerToFloat", {0, 1, 3, 4, 6, 7, 2});
    if (std::ranges::count(random_importers(), node.op, &Importer::op) > 0) {
      node.inputs.push_back(new_slot("noise"));
      add_made_up("#Noise", node.label, {}, node.inputs.back());
      block_->nodes.back().attributes = node.attributes;
    }
    block_->nodes.push_back(std::move(node));
  }

  const Path& path_;
  std::map<std::string, Slot> slots_;
  std::map<Slot, int> nibbles_;  ///< With their types.
  Block* block_ = nullptr;
  int depth_ = 0;
  int bodies_ = 0;
  std::map<FunctionId, const ::onnx::FunctionProto*> functions_;
  int call_depth_ = 0;
  Extent called_nodes_ = 0;
};
}  // namespace

Model read(const Path& path) {
  check_model_file(path);
  Model model;
  const std::string subject = text("{}: {}", core::current_site().name, path.native());
  core::Status status = core::attempt({subject.c_str(), core::current_site().where}, [&] {
    const core::Recording eager{nullptr};
    ::onnx::ModelProto proto;
    std::ifstream file{path, std::ios::binary};
    const bool is_parsed = proto.ParseFromIstream(&file);
    if (!is_parsed) check_nesting(proto.graph(), 0);
    check(is_parsed, Errc::invalid_file, "it is truncated, damaged or no ONNX model{}",
          path.extension() == ".ort" ? "; ONNX Runtime's .ort format is not supported" : "");
    model = Reader{path, proto}.model;
    model.path = path.native();
    put_in_order(model);
  });
  if (!status) return model;
  // Whatever libonnx throws, and any size out of bounds, is a fault of the file.
  if (status->code == Errc::runtime_error) status->message = printable(status->message);
  if (status->code == Errc::runtime_error || status->code == Errc::invalid_shape)
    status->code = Errc::invalid_file;
  core::raise(*status);
}
}  // namespace onednnl::importer
