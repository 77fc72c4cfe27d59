// Loading and saving models and tensors.
module;
#include <filesystem>
#include <map>
#include <string>
#include <utility>
export module onednnl:files;
import onednnl.core;
import onednnl.io;
import onednnl.runtime;
import :error;
import :model;

export namespace onednnl {
using onednnl::LoadOptions;
using onednnl::Metadata;
using onednnl::SaveOptions;

/// Fills a model or a tensor from a safetensors, GGUF, npy or npz file, an index of shards, or a
/// model's folder. Empty tensors, vectors and optionals take their sizes from the file; the others
/// are checked against it. Settings that are at their defaults take the values that `save` wrote. A
/// failure leaves `model` as it was.
template <model_field Model>
Result<void> load(Model& model, const std::filesystem::path& path, const LoadOptions& options = {},
                  Where where = Where::current()) {
  return detail::attempt("load", where, [&] {
    Model loaded = model;
    const core::DeviceScope device{runtime::device_for(detail::walker_over<true>(loaded))};
    io::read_model(path, detail::walker_over<true>(loaded), options, false);
    model = std::move(loaded);
  });
}

/// Writes a model or a tensor as npy or npz if the path ends so, and else as safetensors. The file
/// is replaced atomically, and may be the one that the model was loaded from.
template <model_field Model>
Result<void> save(const Model& model, const std::filesystem::path& path,
                  const SaveOptions& options = {}, Where where = Where::current()) {
  return detail::attempt("save", where, [&] {
    io::write_model(path, detail::walker_over<true>(model), options.metadata);
  });
}

/// The metadata of whatever `load` can read, without the settings. That of shards is merged, and
/// NumPy's files have none. GGUF's numbers, booleans and lists come as JSON.
Result<Metadata> read_metadata(const std::filesystem::path& path, Where where = Where::current()) {
  return detail::attempt("read_metadata", where,
                         [&] { return io::all_metadata(io::read_checkpoint(path)); });
}
}  // namespace onednnl
