// How the untyped layers see a model: the typed layer walks its fields past a `Walker`.
module;
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.core:walk;
import :dims;
import :dtype;
import :error;
import :value;

export namespace onednnl::core {
/// Identifies a field. The address alone would confuse a struct with its first member.
struct FieldId {
  const void* address = nullptr;
  const void* type = nullptr;

  bool operator==(const FieldId&) const = default;
};

/// What a tensor field's type says.
struct TensorType {
  DType dtype = DType::f32;
  Dims extents = {};    ///< With `dyn` and names in places.
  bool trained = true;  ///< False for a `DeviceBuffer`.
  bool table = false;   ///< Its rows are looked up.
};

/// One statement of a model's `describe` hook. `field` may lie at any depth below the model.
struct FieldRule {
  enum class Kind { rename, prefix, transpose, skip, tie, freeze };
  Kind kind = Kind::rename;
  FieldId field = {};     ///< Unset for `prefix`, which concerns the model itself.
  std::string name = {};  ///< For `rename` and `prefix`.
  FieldId source = {};    ///< For `tie`: the tensor that `field` is a copy of.
};

/// The value of a field that holds no tensor, such as a stride, as a file has it.
struct Setting {
  enum class Kind { none, boolean, integer, real, text, list };
  Kind kind = Kind::none;
  std::int64_t integer = 0;  ///< Or the boolean.
  double real = 0;
  std::string text = {};
  std::vector<Setting> items = {};
};

/// Such a field, during the call that is given it.
struct SettingField {
  FunctionRef<Setting()> get;
  /// What a default one of its struct has in it, if there can be one.
  FunctionRef<std::optional<Setting>()> initial;
  /// False if its type has no such value.
  FunctionRef<bool(const Setting&)> set;
};

/// The defaults visit everything and change nothing.
class Walker {
 public:
  virtual ~Walker() = default;

  /// A rule of the struct that was entered last, before any of its fields.
  virtual void rule(const FieldRule& /*rule*/) {}
  /// Before a field of a struct, or with an empty name before element `index` of a vector, an array
  /// or a tuple. False passes over it, and no `leave` follows.
  virtual bool enter(std::string_view /*name*/, std::size_t /*index*/, const FieldId& /*id*/) {
    return true;
  }
  virtual void leave() {}

  /// `id` is that of the tensor itself, which differs from the entered field's in an optional.
  virtual void tensor(Value& value, const TensorType& type, const FieldId& id) = 0;
  /// A number, an enumerator, a string or the like.
  virtual void setting(std::span<const std::byte> /*bytes*/) {}
  /// In a walk with field names, takes the place of `setting`. A list of settings is one.
  virtual void named_setting(const SettingField& /*field*/) {}
  /// A number that an optimiser or a sampler was made with, after its tensors. If those have just
  /// been loaded, gives the number that they were saved with, or `value` if the file does not say.
  virtual std::optional<double> option(std::string_view /*name*/, double /*value*/) { return {}; }
  /// The length that a vector is to have.
  virtual std::size_t length(std::size_t current) { return current; }
  /// Whether an optional is to hold a value.
  virtual bool present(bool current) { return current; }
};

/// Walks one model past a walker.
using Walk = FunctionRef<void(Walker&)>;
}  // namespace onednnl::core
