// What `onednnl.onnx` does whatever the types are.
module;
#include <atomic>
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

detail::Loaded ready(const detail::ModelPtr& model, const runtime::FunctionOptions& options,
                     importer::ProgramOptions own, std::shared_ptr<const void> result) {
  const core::Where where = own.where;
  own.checks_finite = options.check_finite;
  const auto program = importer::make_program(model, std::move(own));
  return {program, {options, where, program, std::move(result)}};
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
    if (entry->second.ok()) importer::check_type(entry->second, type, name);
    return entry->second;
  });
}

Result<detail::Loaded> detail::read(const std::filesystem::path& path,
                                    const CompileOptions& options, const RunOptions& run_options,
                                    std::span<const core::TensorType> parameters,
                                    std::vector<core::TensorType> results,
                                    std::shared_ptr<const void> result, const Where& where) {
  return Extension::attempt("onnx::load", where, [&] {
    const ModelPtr model = supported(path, options);
    importer::check_signature(*model, parameters, results);
    return ready(model, Extension::function_options(options),
                 {run_options, {}, std::move(results), where}, std::move(result));
  });
}

/// A function for each set of defaults that calls have overridden, for those are no constants.
class Model::Functions {
 public:
  Functions(const detail::ModelPtr& model, const CompileOptions& options,
            const RunOptions& run_options, const core::Where& where)
      : options_(Extension::function_options(options)), run_options_(run_options), where_(where) {
    find(model, {});
  }

  importer::Values call(const detail::ModelPtr& model, const Tensors& given,
                        std::vector<ProfileStep>* profile) {
    std::vector<int> overridden;
    importer::Values inputs = importer::in_order(*model, Access::values(given), overridden);
    const detail::Loaded& loaded = find(model, overridden);
    return importer::call(loaded.function, *loaded.program, std::move(inputs),
                          model->outputs.size(), profile);
  }

  Functions(const Functions&) = delete;
  Functions& operator=(const Functions&) = delete;
  ~Functions() {
    for (const Entry* entry = newest_; entry;) delete std::exchange(entry, entry->older);
  }

  const runtime::Function& latest() const { return latest_.load()->loaded.function; }

 private:
  /// Of a list that only grows, and so needs no lock that a fork could leave held.
  struct Entry {
    std::vector<int> overridden;
    detail::Loaded loaded;
    const Entry* older;
  };

  const detail::Loaded& find(const detail::ModelPtr& model, const std::vector<int>& overridden) {
    for (;;) {
      const Entry* newest = newest_;
      for (const Entry* entry = newest; entry; entry = entry->older) {
        if (entry->overridden != overridden) continue;
        latest_ = entry;
        return entry->loaded;
      }
      // If another thread adds one meanwhile, it may be for the same defaults.
      const auto* made = new Entry{
          overridden, ready(model, options_, {run_options_, overridden, {}, where_}, {}), newest};
      if (!newest_.compare_exchange_strong(newest, made)) delete made;
    }
  }

  runtime::FunctionOptions options_;
  RunOptions run_options_;
  core::Where where_;
  std::atomic<const Entry*> newest_ = nullptr, latest_ = nullptr;
};

Model::Model(detail::ModelPtr model, const CompileOptions& options, const RunOptions& run_options,
             const core::Where& where)
    : model_(std::move(model)),
      functions_(std::make_shared<Functions>(model_, options, run_options, where)) {}

Result<Tensors> Model::operator()(const Tensors& inputs, core::Where where) const {
  return Extension::attempt("onnx model", where, [&] {
    importer::Values results = functions_->call(model_, inputs, nullptr);
    Tensors outputs;
    for (std::size_t i = 0; i < results.size(); ++i)
      Access::values(outputs)[model_->outputs[i].name] = std::move(results[i]);
    return outputs;
  });
}

Result<Profile> Model::profile(const Tensors& inputs, core::Where where) const {
  return Extension::attempt("onnx model", where, [&] {
    Profile profile;
    functions_->call(model_, inputs, &profile.steps);
    return profile;
  });
}

std::vector<std::string> Model::inputs() const { return names_of(model_->inputs); }
std::vector<std::string> Model::outputs() const { return names_of(model_->outputs); }
std::string Model::explain() const { return functions_->latest().explain(); }
std::size_t Model::cached_plans() const { return functions_->latest().cached_plans(); }

Result<Model> load(const std::filesystem::path& path, const CompileOptions& options,
                   const RunOptions& run_options, core::Where where) {
  return Extension::attempt("onnx::load", where, [&] {
    return Access::make<Model>(supported(path, options), options, run_options, where);
  });
}

Result<Model> load(const std::filesystem::path& path, const CompileOptions& options,
                   core::Where where) {
  return load(path, options, RunOptions{}, where);
}
}  // namespace onednnl::onnx
