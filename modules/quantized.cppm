// Models whose weights are kept, and saved, in few bits.
module;
#include <filesystem>
#include <functional>
#include <type_traits>
#include <utility>
export module onednnl:quantized;
import onednnl.core;
import onednnl.io;
import onednnl.ops;
import onednnl.runtime;
import :calibration;
import :call;
import :compile;
import :error;
import :files;
import :model;

export namespace onednnl {
/// As the options of the same names in `CompileOptions`.
struct QuantizeOptions {
  Precision precision = Precision::int8;
  Calibration calibration = {};
};

/// A model without its full weights. Give it to `compile` in the model's place, with or without a
/// method, and to `save` and `load`.
template <model_field Model>
class Quantized {
 public:
  /// One to `load` into. Settings that `model` has changed stay, as in any load.
  explicit Quantized(Model model = {}) : value_(std::move(model)) {}

  /// The model with its weights decoded. Inside a compiled function that costs nothing.
  Model model(Where where = Where::current()) const {
    Model decoded = value_;
    runtime::decode_weights(detail::walker_over(decoded), where);
    return decoded;
  }

  /// Calls the model. Each eager op decodes the weight that it reads, and keeps no copy of it.
  template <class... Args>
  auto operator()(Args&&... args) const -> std::invoke_result_t<const Model&, Args...> {
    return std::invoke(value_, std::forward<Args>(args)...);
  }

 private:
  friend detail::Access;
  Model value_;  ///< Its weights are encoded values.
};

/// Encodes the weights that the precision applies to. `model` is not changed.
template <model_field Model>
Result<Quantized<Model>> quantize(const Model& model, const QuantizeOptions& options,
                                  Where where = Where::current()) {
  return detail::attempt("quantize", where, [&] {
    const core::DetachScope detach;
    Quantized<Model> quantized{model};
    runtime::encode_weights(detail::walker_over(detail::Access::value(quantized)),
                            {options.precision, detail::Access::value(options.calibration)});
    return quantized;
  });
}

/// Compiles a const method of the model in a quantized one.
template <class Model, class Method>
  requires std::is_member_function_pointer_v<Method>
auto compile(const Quantized<Model>& quantized, Method method, const CompileOptions& options = {},
             Where where = Where::current()) {
  return compile(
      [quantized, method]<class... Args>(
          Args&... args) -> std::invoke_result_t<Method, const Model&, Args&...> {
        return std::invoke(method, detail::Access::value(quantized), args...);
      },
      options, where);
}

/// Writes a quantized model as safetensors, with a format version in the metadata.
template <class Model>
Result<void> save(const Quantized<Model>& quantized, const std::filesystem::path& path,
                  const SaveOptions& options = {}, Where where = Where::current()) {
  return detail::attempt("save", where, [&] {
    io::write_quantized(path, detail::walker_over<true>(detail::Access::value(quantized)),
                        options.metadata);
  });
}

/// Reads what `save` wrote of a quantized model. A failure leaves `quantized` as it was.
template <class Model>
Result<void> load(Quantized<Model>& quantized, const std::filesystem::path& path,
                  const LoadOptions& options = {}, Where where = Where::current()) {
  return detail::attempt("load", where, [&] {
    Model model = detail::Access::value(quantized);
    const core::DeviceScope device{runtime::device_for(detail::walker_over<true>(model))};
    io::read_model(path, detail::walker_over<true>(model), options, true);
    detail::Access::value(quantized) = std::move(model);
  });
}
}  // namespace onednnl
