// Training checkpoints as safetensors. docs/checkpoints.md describes the format.
module;
#include <filesystem>
#include <set>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr std::string_view training_version = "1",
                           training_version_key = "onednnl.training.version";

/// What an optimiser keeps, such as "exp_avg lr steps", from a list of keys.
template <class Items, class Key>
std::string kept_in(const Items& items, Key key_of) {
  const std::string prefix = text("{}optimizer.", own_prefix);
  std::set<std::string> names;
  for (const auto& item : items)
    if (const std::string& key = item.*key_of; key.starts_with(prefix))
      names.insert(key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size()));
  return list_some(std::vector(names.begin(), names.end()));
}
}  // namespace

void write_training(const Path& path, core::Walk state, Metadata metadata) {
  metadata[std::string{training_version_key}] = training_version;
  write_model(path, state, metadata);
}

void read_training(const Path& path, core::Walk state, const LoadOptions& options) {
  Checkpoint file = read_checkpoint(path);
  check_version(path, file.metadata, training_version_key, training_version,
                "is no training checkpoint: if it holds weights, load it into the model");
  const std::string saved = kept_in(file.tensors, &StoredTensors::value_type::first),
                    own = kept_in(slots_of(state), &Slot::key);
  check(saved == own, Errc::key_mismatch,
        "{} was saved with another optimiser, or another `accumulate`: that kept {}, and this one "
        "keeps {}",
        path.native(), saved, own);
  match(state, std::move(file), options, path.native());
}
}  // namespace onednnl::io
