// ONNX models as compiled functions.
module;
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl.onnx;
export import onednnl;
import onednnl.core;
import onednnl.onnx.importer;

namespace onednnl::onnx::detail {
using core::Value;
using core::Where;
using ModelPtr = std::shared_ptr<const importer::Model>;

template <any_tensor T>
const Value& value_of(const T& tensor) {
  return onednnl::detail::Extension::value_of(tensor);
}

template <any_tensor T>
T holding(const Value& value) {
  return onednnl::detail::Extension::holding<T>(value);
}

template <any_tensor T>
core::TensorType type_of() {
  return {core::dtype_of<typename T::value_type>, T::static_extents};
}

/// The value of this name, or one that carries the error of its being absent or of another type.
Value found(const importer::NamedValues& values, const std::string& name,
            const core::TensorType& type, const Where& where) noexcept;
Result<ModelPtr> read(const std::filesystem::path& path, const CompileOptions& options,
                      std::span<const core::TensorType> parameters,
                      std::span<const core::TensorType> results, const Where& where);
/// Records the model, and gives its outputs the types asked for.
importer::Values apply(const importer::Model& model, const importer::Values& inputs,
                       std::span<const core::TensorType> results, const Where& where);

template <class R>
struct Results;
template <any_tensor T>
struct Results<T> {
  static std::vector<core::TensorType> types() { return {type_of<T>()}; }
  static T from(const importer::Values& values) { return holding<T>(values[0]); }
};
template <any_tensor... T>
struct Results<std::tuple<T...>> {
  static std::vector<core::TensorType> types() { return {type_of<T>()...}; }
  static std::tuple<T...> from(const importer::Values& values) {
    auto next = values.begin();
    return {holding<T>(*next++)...};
  }
};

template <class Signature>
struct Typed;
template <class R, class... Args>
  requires requires { Results<R>::types(); } && (any_tensor<std::remove_cvref_t<Args>> && ...)
struct Typed<R(Args...)> {
  ModelPtr model;
  Where where;

  static std::vector<core::TensorType> parameters() {
    return {type_of<std::remove_cvref_t<Args>>()...};
  }
  static std::vector<core::TensorType> results() { return Results<R>::types(); }
  R operator()(const std::remove_cvref_t<Args>&... args) const {
    return Results<R>::from(detail::apply(*model, {value_of(args)...}, results(), where));
  }
};
}  // namespace onednnl::onnx::detail

export namespace onednnl::onnx {
/// A function type from tensors to a tensor or a `std::tuple` of them.
template <class Signature>
concept signature_of_tensors = requires { detail::Typed<Signature>::parameters(); };

/// A model as a compiled function, with its inputs and outputs in the file's order. If the file has
/// another signature, the error shows both. Each new shape of the arguments compiles a plan.
template <signature_of_tensors Signature>
Result<Compiled<Signature>> load(const std::filesystem::path& path,
                                 const CompileOptions& options = {},
                                 core::Where where = core::Where::current()) {
  using Typed = detail::Typed<Signature>;
  const auto model = detail::read(path, options, Typed::parameters(), Typed::results(), where);
  if (!model) return Failure{model.error()};
  return Compiled<Signature>{compile(Typed{*model, where}, options, where)};
}

/// Tensors of any types, by name.
class Tensors {
 public:
  /// Adds or replaces one. An error that it carries comes out where it is used.
  template <any_tensor T>
  Tensors& set(const std::string& name, const T& tensor) {
    values_[name] = detail::value_of(tensor);
    return *this;
  }
  /// Fails unless there is such a tensor, with T's dtype, rank and extents.
  template <any_tensor T>
  Result<T> get(const std::string& name, core::Where where = core::Where::current()) const {
    return detail::holding<T>(detail::found(values_, name, detail::type_of<T>(), where))
        .checked(where);
  }

 private:
  friend importer::Access;
  importer::NamedValues values_;
};

/// A model whose signature is known only at run time. Calls are thread-safe, and copies share
/// their plans.
class Model {
 public:
  // Moving copies, so that no model is ever empty.
  Model(const Model&) = default;
  Model& operator=(const Model&) = default;

  /// Takes exactly the model's inputs, and gives all of its outputs.
  Result<Tensors> operator()(const Tensors& inputs,
                             core::Where where = core::Where::current()) const;
  /// Makes a call, and times each step of it.
  Result<Profile> profile(const Tensors& inputs, core::Where where = core::Where::current()) const;
  /// The names of the inputs, in the file's order.
  std::vector<std::string> inputs() const;
  /// The names of the outputs, in the file's order.
  std::vector<std::string> outputs() const;
  /// The plan that was used last, with the file's names for its ops.
  std::string explain() const;

 private:
  friend importer::Access;
  struct Function;
  Model(detail::ModelPtr model, const CompileOptions& options, const core::Where& where);

  detail::ModelPtr model_;
  std::shared_ptr<const Function> function_;
};

/// Loads a model without a signature. This form also takes inputs whose values decide shapes, and
/// compiles a plan for each new value of those.
Result<Model> load(const std::filesystem::path& path, const CompileOptions& options = {},
                   core::Where where = core::Where::current());
}  // namespace onednnl::onnx
