// ONNX models as compiled functions.
module;
#include <cstddef>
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
import onednnl.runtime;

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

struct Loaded {
  std::shared_ptr<const importer::Program> program;
  runtime::Function function;
};
/// `result` is one of the signature's, without its tensors.
Result<Loaded> read(const std::filesystem::path& path, const CompileOptions& options,
                    const RunOptions& run_options, std::span<const core::TensorType> parameters,
                    std::vector<core::TensorType> results, std::shared_ptr<const void> result,
                    const Where& where);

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
  using Out = R;
  std::shared_ptr<const importer::Program> program;

  static std::vector<core::TensorType> parameters() {
    return {type_of<std::remove_cvref_t<Args>>()...};
  }
  static std::vector<core::TensorType> results() { return Results<R>::types(); }
  R operator()(const std::remove_cvref_t<Args>&... args) const {
    return Results<R>::from(program->record(importer::Values{value_of(args)...}));
  }
};
}  // namespace onednnl::onnx::detail

export namespace onednnl::onnx {
/// A function type from tensors to a tensor or a `std::tuple` of them.
template <class Signature>
concept signature_of_tensors = requires { detail::Typed<Signature>::parameters(); };

using onednnl::onnx::RunOptions;

/// A model as a compiled function, with its inputs and outputs in the file's order. If the file has
/// another signature, the error shows both. Each new shape of the arguments compiles a plan.
template <signature_of_tensors Signature>
Result<Compiled<Signature>> load(const std::filesystem::path& path, const CompileOptions& options,
                                 const RunOptions& run_options,
                                 core::Where where = core::Where::current()) {
  using Typed = detail::Typed<Signature>;
  const auto loaded =
      detail::read(path, options, run_options, Typed::parameters(), Typed::results(),
                   std::make_shared<const typename Typed::Out>(), where);
  if (!loaded) return Failure{loaded.error()};
  return Compiled<Signature>{
      Compiled<Typed>{loaded->function, std::make_shared<const Typed>(Typed{loaded->program})}};
}

/// The same, with the default `RunOptions`.
template <signature_of_tensors Signature>
Result<Compiled<Signature>> load(const std::filesystem::path& path,
                                 const CompileOptions& options = {},
                                 core::Where where = core::Where::current()) {
  return load<Signature>(path, options, RunOptions{}, where);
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

  /// Takes the model's inputs, less any that have a default, and gives all of its outputs.
  Result<Tensors> operator()(const Tensors& inputs,
                             core::Where where = core::Where::current()) const;
  /// Makes a call, and times each step of it.
  Result<Profile> profile(const Tensors& inputs, core::Where where = core::Where::current()) const;
  /// The names of the inputs that have no default, in the file's order.
  std::vector<std::string> inputs() const;
  /// The names of the outputs, in the file's order.
  std::vector<std::string> outputs() const;
  /// The plan that each segment used last, with the file's names for its ops.
  std::string explain() const;
  /// How many plans its segments hold.
  std::size_t cached_plans() const;

 private:
  friend importer::Access;
  class Functions;
  Model(detail::ModelPtr model, const CompileOptions& options, const RunOptions& run_options,
        const core::Where& where);

  detail::ModelPtr model_;
  std::shared_ptr<Functions> functions_;
};

/// Loads a model without a signature.
Result<Model> load(const std::filesystem::path& path, const CompileOptions& options,
                   const RunOptions& run_options, core::Where where = core::Where::current());
/// The same, with the default `RunOptions`.
Result<Model> load(const std::filesystem::path& path, const CompileOptions& options = {},
                   core::Where where = core::Where::current());
}  // namespace onednnl::onnx
