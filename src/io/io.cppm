// Files of tensors, and how their keys meet the fields of a model. Faults are thrown.
module;
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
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
  /// Converts between float types. Large weights in bf16 or f16 then stay so in an f32 model, and
  /// any other converted tensor is a copy.
  bool convert = false;
  /// Keys of the file that the model need not use. `*` stands for any run of characters. Those that
  /// start with "onednnl.setting." name settings to pass over.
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

/// A part of a file that stays open. source.cpp defines it.
class Region;

/// A tensor as its file has it. `decode` makes it fit for use.
struct Stored {
  /// Carries an error if no tensor has such elements, which matters only if the key is used.
  Value value = {};
  std::shared_ptr<Region> region = {};  ///< Where `value` reads its elements from, if it has to.
  bool opaque = false;                  ///< NumPy's `V2`. `value` is bf16, which is a guess.
  bool widens =
      false;  ///< Its file is meant for f32 arithmetic, so it needs no `convert` for that.
};
using StoredTensors = std::map<std::string, Stored, std::less<>>;
using NamedValues = std::map<std::string, Value>;

/// A value in the metadata of a GGUF file. The largest are lists of tokens, and so it stays as it
/// is stored until it is asked for.
struct GgufValue {
  enum class Kind { integer, real, boolean, string };
  Kind kind = Kind::integer;
  bool is_list = false;
  Extent count = 1;
  std::uint32_t type = 0;  ///< GGUF's own number for that of the elements.
  std::string bytes = {};

  /// Of any kind but strings.
  std::vector<double> numbers() const;
  std::vector<std::string_view> strings() const;
  std::string json() const;
};

/// The contents of a file. The one tensor of an npy file has the empty key.
struct Checkpoint {
  StoredTensors tensors = {};
  Metadata metadata = {};
  /// JSON, by the keys of their fields. `read_checkpoint` moves them here from the metadata.
  Metadata settings = {};
  std::map<std::string, GgufValue, std::less<>> gguf = {};
};
/// With that of a GGUF file: its strings as they are, and all else as JSON.
Metadata all_metadata(const Checkpoint& file);

// checkpoint.cpp
/// Reads a file of any format, an index of shards, or a folder that holds one of them.
Checkpoint read_checkpoint(const Path& path);
/// Replaces the file atomically, in the format that its extension names. It then throws if an
/// update on the tensors' device has failed unheard, for the file lacks that update.
void write_checkpoint(const Path& path, const NamedValues& tensors, const Metadata& metadata);
/// The same with the tensors and the settings of a model. The walk must have field names.
void write_model(const Path& path, core::Walk model, const Metadata& metadata);

/// Fails unless the metadata has this version under this key. `absent` is the complaint if it has
/// none.
void check_version(const Path& path, const Metadata& metadata, std::string_view key,
                   std::string_view version, std::string_view absent);

// stored.cpp
/// Why `stored` cannot become a tensor of `dtype`, or nothing.
std::string obstacle(const Stored& stored, DType dtype, bool convert);
/// The tensor, for which there must be no obstacle. It copies only if the elements change, and
/// nothing that is done to the file afterwards changes it.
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
/// Fills a model from `file`, which came from `origin`. A failure leaves it half filled.
void match(core::Walk model, Checkpoint file, const LoadOptions& options, std::string_view origin);
/// The tensors of a model as a file is to hold them.
NamedValues collect(core::Walk model);
/// Fails if a tied field holds other values than its source.
void check_ties(std::span<const Slot> slots);

// settings.cpp. The walks must have field names.
/// The settings of a model as JSON, by their keys. Options of optimisers and samplers are among
/// all.
enum class Settings { all, of_fields, changed };
Metadata settings_of(core::Walk model, Settings which);
/// Gives each setting that is at its default the value that `origin` has for it.
void take_settings(core::Walk model, const Metadata& settings, std::string_view origin);
/// An object of strings, in ASCII, and back. They are in json.cpp.
std::string json_object(const Metadata& strings);
Metadata parse_json_object(std::string_view json, const std::string& origin);

// quantized.cpp
void write_quantized(const Path& path, core::Walk model, Metadata metadata);
/// Fills a model from any file, as `match` does. Quantized weights stay encoded.
void read_model(const Path& path, core::Walk model, const LoadOptions& options,
                bool must_be_quantized);

// lora.cpp. The walks must have field names.
/// Starts each key in PEFT's files.
inline constexpr std::string_view adapter_prefix = "base_model.model.";
struct Adapter {
  std::string key;  ///< Of its layer.
  Value down, up;
};
/// The weights of the layers that the targets name, under the keys of those layers.
std::vector<Slot> layers_to_adapt(core::Walk model, std::span<const std::string> targets);
/// A failure leaves the model half adapted.
void adapt(core::Walk model, std::span<const Adapter> adapters, double scale);
void write_adapters(const Path& folder, std::span<const Adapter> adapters, double scale);
std::vector<Adapter> read_adapters(const Path& folder, double& scale);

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

// timings.cpp
/// Adds the timings of a file, if there is one, to the list, in the place of any for the same
/// tasks. If the list has others, it then writes them all to the file.
void sync_timings(const Path& path, std::vector<core::Timing>& timings);

/// A file that is open for reading. source.cpp defines it.
class OpenFile;

/// The bytes of a file or of a part of one: in memory, or else in `file`.
struct Source {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Tensors refer to `bytes`, and keep this.
  std::string name;                   ///< For messages.
  std::shared_ptr<const OpenFile> file = {};

  Extent size() const;
  /// So many bytes, or as many as there are.
  std::string read(Extent offset, Extent count) const;
  /// The gapless tensor that starts at `offset`. It must lie within the source.
  Stored tensor(DType dtype, const Dims& shape, const Dims& strides, Extent offset) const;

  template <class... Args>
  [[noreturn]] void refuse(std::string_view pattern, const Args&... args) const {
    core::fail(Errc::invalid_file, "{} {}", name, core::text(pattern, args...));
  }
};

Checkpoint parse_safetensors(const Source& source);
/// One file, which may be a part of a split one.
Checkpoint parse_gguf(const Source& source);
Stored parse_npy(const Source& source);
Checkpoint parse_npz(const Source& source);
}  // namespace onednnl::io

// Shared by the files of this module alone.
namespace onednnl::io {
using core::check;
using core::fail;
using core::text;

// source.cpp
Source open_file(const Path& path);
/// Makes sure that whatever is read for the tensor from now on is what its file holds now.
void seal(const Stored& stored);
/// For a library that reads the file itself. Afterwards, `check_unchanged`.
int descriptor_of(const OpenFile& file);
/// Fails if the file was written to since it was opened.
void check_unchanged(const OpenFile& file);

// file.cpp
/// Closes itself.
class File {
 public:
  File(const Path& path, int flags, unsigned mode = 0);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};
/// Fails with the cause that `errno` gives, unless the call succeeded.
void check_call(bool succeeded, std::string_view verb, const Path& path);
void check_path(const Path& path);

// kinds.cpp
enum class Format { safetensors, gguf, npy, npz, json };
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
/// With U+FFFD for what is not UTF-8.
std::string repaired_json_string(std::string_view string);
std::string json_of(const core::Setting& setting);
/// Nothing, if no setting is written so.
std::optional<core::Setting> parse_setting(const std::string& json);
/// The limit of the safetensors format, which serves for an index too.
inline constexpr std::size_t max_json_bytes = 100'000'000;

// shards.cpp
/// The file to read in a model's folder.
Path checkpoint_in(const Path& folder);
Checkpoint read_shards(const Source& index, const Path& folder);
/// With all its parts, if it is a part of a split file.
Checkpoint read_gguf(const Source& source, const Path& path);

// safetensors.cpp, npy.cpp and npz.cpp
void write_safetensors(const Path& path, const NamedValues& tensors, const Metadata& metadata);
inline constexpr std::string_view npy_magic = "\x93NUMPY";
std::string npy_header(const Value& value);
void write_npz(const Path& path, const NamedValues& tensors, const Metadata& metadata);

// stored.cpp
/// Whether a tensor may have this shape, whose extents are not negative.
bool within_limit(const Dims& shape);
/// The entry for elements of a type that tensors do not have.
Stored unsupported(std::string_view type);
/// The elements of a gapless value on the host.
struct HostBytes {
  explicit HostBytes(const Value& dense);
  std::shared_ptr<const char> first;
  std::string_view view;
};

// keys.cpp
/// Is shown the settings of a model that are not skipped, under their keys.
class SettingVisitor {
 public:
  virtual ~SettingVisitor() = default;
  /// Whether it has changed the field.
  virtual bool field(const std::string& /*key*/, const core::SettingField& /*field*/) {
    return false;
  }
  /// As `Walker::option`.
  virtual std::optional<double> option(const std::string& /*key*/, double /*value*/) { return {}; }
};
/// With a file, the keys are those that the model has in that.
void visit_settings(core::Walk model, SettingVisitor& visitor, const Checkpoint* file = nullptr);
/// First gives the model's empty vectors and optionals what the file has for them, and shows
/// `visitor` its settings, on which its keys may depend.
std::vector<Slot> slots_fitted_to(core::Walk model, const Checkpoint& file,
                                  SettingVisitor& visitor);
/// For each slot, the entry under its key or the older form of its key, or null.
std::vector<const StoredTensors::value_type*> entries_for(std::span<const Slot> slots,
                                                          const StoredTensors& tensors);

// settings.cpp
/// Starts the key of each setting in a file's metadata.
inline constexpr std::string_view setting_prefix = "onednnl.setting.";
/// `metadata`, and those of the model's settings.
Metadata with_settings(Metadata metadata, core::Walk model, Settings which = Settings::all);
/// Does for one walk what `take_settings` does.
class SettingTaker final : public SettingVisitor {
 public:
  SettingTaker(const Metadata& settings, std::string_view origin)
      : settings_(settings), origin_(origin) {}
  bool field(const std::string& key, const core::SettingField& field) override;

 private:
  const Metadata& settings_;
  std::string_view origin_;
};
/// Has the optimisers and samplers that were just loaded compare their options with the file's.
void check_options(core::Walk model, const Checkpoint& file, std::string_view origin);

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
