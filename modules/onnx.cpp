// What `onednnl.onnx` does whatever the types are.
module;
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <vector>
module onednnl.onnx;
import onednnl.core;
import onednnl.onnx.importer;
import onednnl.runtime;

namespace onednnl::onnx {
namespace {
using core::Value;
using importer::Access;
using onednnl::detail::Extension;

/// A compiled function takes dtypes and shapes from the values, so any tensor type can carry them.
using AnyTensor = Tensor<f32, 0>;
using AnyTensors = std::vector<AnyTensor>;

struct Arguments {
  AnyTensors tensors;
  std::string key;
};

/// An input that decides shapes, as bytes: its dtype, its shape and its elements.
void append(std::string& key, const Value& value) {
  const Value data = runtime::contiguous(value);
  const core::Dims& shape = data.shape();
  key += static_cast<char>(data.dtype());
  key.append(reinterpret_cast<const char*>(&shape), sizeof shape);
  key.append(core::to_host<char>(data).get(), data.size() * size_of(data.dtype()));
}

Value take_first(std::string_view& key) {
  core::Dims shape;
  key.copy(reinterpret_cast<char*>(&shape), sizeof shape, 1);
  Value value = Value::allocate(static_cast<core::DType>(key[0]), shape);
  key.remove_prefix(1 + sizeof shape);
  core::to_device(value, [&](std::byte* to) {
    key.remove_prefix(key.copy(reinterpret_cast<char*>(to), value.size() * size_of(value.dtype())));
  });
  return value;
}

/// The inputs that decide shapes come in `key`, a setting, so each value of them has its own plan.
struct Untyped {
  detail::ModelPtr model;
  core::Where where;

  AnyTensors operator()(const AnyTensors& tensors, const std::string& key) const {
    importer::Values inputs;
    auto next = tensors.begin();
    std::string_view rest = key;
    for (const importer::Port& port : model->inputs)
      inputs.push_back(model->decides_shapes[port.slot] ? take_first(rest)
                                                        : detail::value_of(*next++));
    AnyTensors outputs;
    for (const Value& output : importer::apply(*model, inputs, where))
      outputs.push_back(detail::holding<AnyTensor>(output));
    return outputs;
  }
};

Arguments arguments_for(const importer::Model& model, const Tensors& given) {
  const importer::Values inputs = importer::in_order(model, Access::values(given));
  Arguments arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (model.decides_shapes[model.inputs[i].slot])
      append(arguments.key, inputs[i]);
    else
      arguments.tensors.push_back(detail::holding<AnyTensor>(inputs[i]));
  }
  return arguments;
}

detail::ModelPtr supported(const std::filesystem::path& path, const CompileOptions& options) {
  const EngineScope scope{options.engine};
  auto model = std::make_shared<const importer::Model>(importer::read(path));
  importer::check_supported(*model);
  return model;
}

std::vector<std::string> names_of(const std::vector<importer::Port>& ports) {
  std::vector<std::string> names;
  for (const importer::Port& port : ports) names.push_back(port.name);
  return names;
}

void check_type(const Value& value, const core::TensorType& type, const std::string& name) {
  const bool typed = value.dtype() == type.dtype;
  core::check(typed && core::rules::same(value.shape(), type.extents),
              typed ? Errc::invalid_shape : Errc::invalid_data_type,
              "\"{}\" is {}, and {}{} was asked for", importer::printable(name), value, type.dtype,
              type.extents);
}
}  // namespace

Value detail::found(const importer::NamedValues& values, const std::string& name,
                    const core::TensorType& type, const Where& where) noexcept {
  return core::attempt({"get", where}, {}, [&] {
    const auto entry = values.find(name);
    if (entry == values.end()) {
      std::string names;
      for (const auto& other : values) names += " \"" + importer::printable(other.first) + '"';
      core::fail(Errc::key_mismatch, "there is no tensor \"{}\" among:{}",
                 importer::printable(name), names);
    }
    if (entry->second.ok()) check_type(entry->second, type, name);
    return entry->second;
  });
}

Result<detail::ModelPtr> detail::read(const std::filesystem::path& path,
                                      const CompileOptions& options,
                                      std::span<const core::TensorType> parameters,
                                      std::span<const core::TensorType> results,
                                      const Where& where) {
  return Extension::attempt("onnx::load", where, [&] {
    ModelPtr model = supported(path, options);
    importer::check_signature(*model, parameters, results);
    return model;
  });
}

importer::Values detail::apply(const importer::Model& model, const importer::Values& inputs,
                               std::span<const core::TensorType> results, const Where& where) {
  importer::Values outputs = importer::apply(model, inputs, where);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    check_type(outputs[i], results[i], model.outputs[i].name);
  return outputs;
}

struct Model::Function {
  Compiled<Untyped> compiled;
};

Model::Model(detail::ModelPtr model, const CompileOptions& options, const core::Where& where)
    : model_(std::move(model)),
      function_(std::make_shared<const Function>(compile(Untyped{model_, where}, options, where))) {
}

Result<Tensors> Model::operator()(const Tensors& inputs, core::Where where) const {
  return Extension::attempt("onnx model", where, [&] {
    const Arguments arguments = arguments_for(*model_, inputs);
    const Result<AnyTensors> results = function_->compiled(arguments.tensors, arguments.key);
    if (!results) core::raise(results.error());
    Tensors outputs;
    for (std::size_t i = 0; i < results->size(); ++i)
      outputs.set(model_->outputs[i].name, (*results)[i]);
    return outputs;
  });
}

Result<Profile> Model::profile(const Tensors& inputs, core::Where where) const {
  const Result<Arguments> arguments =
      Extension::attempt("onnx model", where, [&] { return arguments_for(*model_, inputs); });
  if (!arguments) return Failure{arguments.error()};
  return function_->compiled.profile(arguments->tensors, arguments->key);
}

std::vector<std::string> Model::inputs() const { return names_of(model_->inputs); }
std::vector<std::string> Model::outputs() const { return names_of(model_->outputs); }
std::string Model::explain() const { return function_->compiled.explain(); }

Result<Model> load(const std::filesystem::path& path, const CompileOptions& options,
                   core::Where where) {
  return Extension::attempt("onnx::load", where, [&] {
    return Access::make<Model>(supported(path, options), options, where);
  });
}
}  // namespace onednnl::onnx
