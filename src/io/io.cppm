// Files of tensors, and how their keys meet the fields of a model. Faults are thrown.
module;
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.io;
import onednnl.core;
import onednnl.runtime;

export namespace onednnl {
/// The strings that a safetensors file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// What `load` tolerates.
struct LoadOptions {
  /// Converts between float types. A converted tensor is a copy.
  bool convert = false;
  /// Keys of the file that the model need not use. `*` stands for any run of characters.
  std::vector<std::string> ignore = {};
};

/// What `save` writes beside the tensors.
struct SaveOptions {
  Metadata metadata = {};  ///< Only safetensors has a place for it.
};
}  // namespace onednnl

export namespace onednnl::io {
using core::Dims;
using core::DType;
using core::Value;
using Path = std::filesystem::path;

/// A tensor as its file has it. `decode` makes it fit for use.
struct Stored {
  /// Carries an error if no tensor has such elements, which matters only if the key is used.
  Value value = {};
  bool opaque = false;  ///< NumPy's `V2`. `value` is bf16, which is a guess.
};
using StoredTensors = std::map<std::string, Stored, std::less<>>;
using NamedValues = std::map<std::string, Value>;

/// The contents of a file. The one tensor of an npy file has the empty key.
struct Checkpoint {
  StoredTensors tensors = {};
  Metadata metadata = {};
};

// checkpoint.cpp
/// Reads a file of any format, an index of shards, or a folder that holds one of them.
Checkpoint read_checkpoint(const Path& path);
/// Replaces the file atomically, in the format that its extension names.
void write_checkpoint(const Path& path, const NamedValues& tensors, const Metadata& metadata);

/// Fails unless the metadata has this version under this key. `absent` is the complaint if it has
/// none.
void check_version(const Path& path, const Metadata& metadata, std::string_view key,
                   std::string_view version, std::string_view absent);

// stored.cpp
/// Why `stored` cannot become a tensor of `dtype`, or nothing.
std::string obstacle(const Stored& stored, DType dtype, bool convert);
/// The tensor, for which there must be no obstacle. It copies only if the elements change.
Value decode(const Stored& stored, DType dtype);

// keys.cpp. The walk must have field names.
/// A tensor field of a model, with its key and the rules that concern it.
struct Slot {
  std::string key;
  Value* value;
  core::TensorType type;
  bool transposed = false;
  bool skipped = false;
  bool frozen = false;
  /// The index of the slot at the end of its chain of ties: its own, if it is not tied.
  std::size_t source = 0;
};
std::vector<Slot> slots_of(core::Walk model);
/// Whether it has a gradient that an optimiser follows. A tied field goes with its source.
inline bool is_trained(const Slot& slot) {
  return slot.type.trained && !slot.frozen && core::is_floating(slot.type.dtype);
}

// match.cpp. The walks must have field names.
/// Fills a model from `tensors`, which came from `origin`. A failure leaves it half filled.
void match(core::Walk model, const StoredTensors& tensors, const LoadOptions& options,
           std::string_view origin);
/// The tensors of a model as a file is to hold them.
NamedValues collect(core::Walk model);

// quantized.cpp
void write_quantized(const Path& path, core::Walk model, const runtime::Encodings& encodings,
                     Metadata metadata);
/// Fills a model as `match` does, with stand-ins for the weights that it returns.
runtime::Encodings read_quantized(const Path& path, core::Walk model, const LoadOptions& options);

// file.cpp
/// Has `write` fill a new file beside `path`, and then moves that into its place.
void replace_file(const Path& path, core::FunctionRef<void(const Path& temporary)> write);
/// As `replace_file`, with `head` and then the elements of each tensor in row-major order.
void replace_file(const Path& path, std::string_view head, std::span<const Value> tensors);

// training.cpp
/// Starts the key of everything in a training checkpoint but the model.
inline constexpr std::string_view own_prefix = "onednnl.";
void write_training(const Path& path, core::Walk state, Metadata metadata);
void read_training(const Path& path, core::Walk state, const LoadOptions& options);

// profile.cpp
std::string profile_table(std::span<const ProfileStep> steps);
std::string profile_dot(std::span<const ProfileStep> steps);
std::string profile_trace(std::span<const ProfileStep> steps);

/// The bytes of a file or of a part of one.
struct Source {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Tensors refer to `bytes`, and keep this.
  std::string name;                   ///< For messages.

  template <class... Args>
  [[noreturn]] void refuse(std::string_view pattern, const Args&... args) const {
    core::fail(Errc::invalid_file, "{} {}", name, core::text(pattern, args...));
  }
};

Checkpoint parse_safetensors(const Source& source);
Stored parse_npy(const Source& source);
Checkpoint parse_npz(const Source& source);
}  // namespace onednnl::io

// Shared by the files of this module alone.
namespace onednnl::io {
using core::check;
using core::fail;
using core::text;

// file.cpp
Source map_file(const Path& path);

// kinds.cpp
enum class Format { safetensors, npy, npz, json };
/// Judges by the first bytes. Refuses any other kind of file, by name if it is a known one.
Format format_of(const Source& source);
[[noreturn]] void refuse_pickle(const Source& source);

// json.cpp
struct JsonItem {
  enum class Kind { object, array, string, natural, null, other };
  Kind kind;
  std::string_view string = {};
  std::uint64_t natural = 0;
};
/// The keys that lead to an item, with an empty one for each array.
using JsonPath = std::span<const std::string>;
/// Shows each item to `visit`, a container before its contents, and builds no tree.
void read_json(const Source& source, std::string_view json,
               core::FunctionRef<void(JsonPath, const JsonItem&)> visit);
std::string json_string(const std::string& string);
/// The limit of the safetensors format, which serves for an index too.
inline constexpr std::size_t max_json_bytes = 100'000'000;

// shards.cpp
/// The file to read in a model's folder.
Path checkpoint_in(const Path& folder);
Checkpoint read_shards(const Source& index, const Path& folder);

// safetensors.cpp, npy.cpp and npz.cpp
void write_safetensors(const Path& path, const NamedValues& tensors, const Metadata& metadata);
inline constexpr std::string_view npy_magic = "\x93NUMPY";
std::string npy_header(const Value& value);
void write_npz(const Path& path, const NamedValues& tensors);

// stored.cpp
/// Whether a tensor may have this shape, whose extents are not negative.
bool within_limit(const Dims& shape);
/// The entry for elements of a type that tensors do not have.
Stored unsupported(std::string_view type);
std::string_view bytes_of(const Value& dense);

// keys.cpp
/// First gives the model's empty vectors and optionals what `tensors` has for them.
std::vector<Slot> slots_fitted_to(core::Walk model, const StoredTensors& tensors);
/// For each slot, the entry under its key or the older form of its key, or null.
std::vector<const StoredTensors::value_type*> entries_for(std::span<const Slot> slots,
                                                          const StoredTensors& tensors);

// report.cpp
/// Text from a file, in quotes, cut short and made printable.
std::string quote(std::string_view string);
/// Some of `names`, quoted, and how many are left out.
std::string list_some(std::span<const std::string> names);
struct Mismatches {
  std::vector<std::string_view> missing = {};
  std::vector<std::string> misshapen = {};  ///< Whole lines, as are those of `mistyped`.
  std::vector<std::string> mistyped = {};
  std::vector<std::string_view> unused = {};
};
/// Fails with all of them, if there are any.
void report(const Mismatches& mismatches, std::string_view origin);
}  // namespace onednnl::io
