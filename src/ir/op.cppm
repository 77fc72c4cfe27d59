// Primitive ops: what defines one, and one with its attributes. The definitions are in src/ops.
module;
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl.core:op;
import :digest;
import :dims;
import :dtype;
import :value;

export namespace onednnl::core {
class Op;
struct Node;
struct Task;

/// The name of an input that may be absent. An op's required inputs come first, and an enum names
/// their positions.
struct Slot {
  int index;
};

/// Which of an op's slots hold an input. A node lists only the inputs that are there.
class GivenSlots {
 public:
  inline void add(std::size_t index) { bits_ |= index < 64 ? std::uint64_t{1} << index : 0; }
  inline bool has(Slot slot) const { return (bits_ >> slot.index & 1) != 0; }
  /// Among the inputs that are there. -1 if this one is not.
  int position(Slot slot) const {
    return has(slot) ? std::popcount(bits_ & ((std::uint64_t{1} << slot.index) - 1)) : -1;
  }
  /// The slot of the input at a position.
  std::size_t index_at(std::size_t position) const;

 private:
  std::uint64_t bits_ = 0;
};

/// The inputs of a node, by name.
class Inputs {
 public:
  inline Inputs(GivenSlots given, std::span<const Value> values) : given_(given), values_(values) {}

  inline const Value& operator[](std::size_t required) const { return values_[required]; }
  /// An empty value if it is absent.
  inline Value operator[](Slot slot) const {
    return has(slot) ? values_[given_.position(slot)] : Value{};
  }
  inline bool has(Slot slot) const { return given_.has(slot); }
  /// Those that are there.
  std::span<const Value> all() const { return values_; }
  /// As `ops::apply` takes them: with an empty value in each free slot, up to `last` at least.
  std::vector<Value> by_slot(Slot last = {0}) const;

 private:
  GivenSlots given_;
  std::span<const Value> values_;
};

/// The results of a node. Most have one.
struct Outputs {
  inline Outputs(Value only = {}) : first(std::move(only)) {}
  Outputs(Value head, std::vector<Value> tail) : first(std::move(head)), rest(std::move(tail)) {}

  inline const Value& operator[](std::size_t index) const {
    return index == 0 ? first : rest[index - 1];
  }

  Value first;
  std::vector<Value> rest;
};

/// What a gradient rule is given: a recorded node, and the gradient of its result.
struct Backward {
  const Node& node;
  Inputs inputs;
  Value output;
  Value upstream;
};
/// The gradient for each slot of a node. One that is empty or left out is zero by definition.
using Gradients = std::vector<Value>;

/// Of an op that multiplies its first input by weights, and whose attributes start with a `Layer`.
struct LayerAxes {
  int channels;  ///< Of the input and the result.
  int outputs;   ///< Of the weight.
};

/// Of an op that ends by multiplying each row by one input, and adding another if it has that.
struct RowAffine {
  Slot weight, bias;
};

/// `x * scale + shift`, with an element of each for each channel.
struct ChannelAffine {
  Value scale, shift;
};

/// All that the passes and the runtime know of a primitive op. Its rules are written with ordinary
/// ops, so that they can be differentiated, fused and decomposed in their turn.
struct OpDef {
  const char* name;
  /// Sets the dtype and the shape of each output. They start out as those of the first input.
  void (*infer)(Node& node, const Inputs& inputs) = nullptr;
  /// For an op that moves no elements: the layout of its result, or nothing if it has to copy.
  std::optional<Layout> (*view)(const Node& node, const Layout& input) = nullptr;
  /// A gradient may be larger than an input that was broadcast, and of a wider dtype.
  Gradients (*gradient)(const Backward& backward) = nullptr;
  /// The same outputs from simpler ops, for a node that no kernel runs whole.
  Outputs (*decompose)(const Node& node, const Inputs& inputs) = nullptr;
  /// Whether a kernel's running sums would drift, so that the node has to be decomposed.
  bool (*sums_too_long)(const Task& task) = nullptr;
  /// How many multiply-adds the op takes as a task's first, if it is one whose time they decide.
  double (*multiplications)(const Task& task) = nullptr;
  /// Whether the result is rows of the first input, and the same rows of any other first input.
  bool (*selects_rows)(const Node& node) = nullptr;
  /// Whether each row of the result follows from the same row of its only input.
  bool (*is_by_rows)(const Node& node) = nullptr;
  /// A simpler value that equals the recorded node's, or an empty one. If `is_final`, nothing is
  /// left to differentiate.
  Value (*simplify)(const Node& node, const Inputs& inputs, bool is_final) = nullptr;
  /// If the op is such a function of its first input: its parts, from the other inputs alone.
  ChannelAffine (*channel_affine)(const Op& op, const Inputs& inputs) = nullptr;
  /// Whether each element of the result is one of the first input's. Views need not say so.
  bool (*picks)(const Op& op) = nullptr;
  /// If the result is the inputs side by side: along which axis.
  Extent (*joined_axis)(const Op& op) = nullptr;
  /// Its first input less the elements that it skips. `op` is changed to give the same from that.
  Value (*without_skipped)(Op& op, Value x) = nullptr;

  std::optional<LayerAxes> layer = {};
  std::optional<RowAffine> row_affine = {};
  /// The position of an input that holds weights as [outputs, inputs, ...], or -1.
  int weight_input = -1;
  /// Each element of the result follows from those in the same place of its broadcast inputs.
  bool is_elementwise = false;
  /// Elementwise, and cheaper to compute again than to store.
  bool is_cheap = false;
  /// Elementwise, and it fails on an integer 0.
  bool divides = false;
  /// An activation that a convolution in bf16 applies before it rounds its result.
  bool fuses_in_bf16 = false;
  /// It sums products of its first two inputs.
  bool multiplies = false;
  bool stops_gradient = false;
  /// Its gradient is that of its decomposition.
  bool has_gradient_by_parts = false;
  /// Its gradient rule has many steps, and so gets narrow floats in their working type.
  bool has_wide_gradient = false;
  /// Where no kernel takes a narrow dtype, so many of its first inputs are cast to a wide one. With
  /// 0, its decomposition takes every dtype.
  int widened_inputs = 64;
};

/// An attribute of less than eight bytes, which would otherwise leave padding for digests to read.
template <class T>
class Word {
 public:
  constexpr Word(T value = {}) : bits_(static_cast<std::int64_t>(value)) {}
  constexpr operator T() const { return static_cast<T>(bits_); }

 private:
  std::int64_t bits_;
};

/// A struct of attributes that names its definition. An op without attributes is its definition.
template <class P>
concept primitive = std::is_trivially_copyable_v<P> && requires {
  { P::def } -> std::convertible_to<const OpDef&>;
};

/// A user's op. It reads row-major inputs and fills a row-major output.
struct CustomOp {
  std::string name;
  std::uint64_t serial;  ///< Tells ops apart in digests, where an address could be reused.
  std::function<void(std::span<const void* const> inputs, std::span<const Dims> shapes,
                     void* output, const Dims& shape)>
      run;
  /// The gradient of each input, from the inputs, the output and its gradient. May be null.
  std::function<std::vector<Value>(std::span<const Value>, const Value&, const Value&)> gradient =
      {};
  /// Other processes wait for it, so it runs on every call: it is never folded, merged or dropped.
  bool is_collective = false;
  /// If not null, the op is one that `ops::finite_guard` made, which any device can run. This
  /// throws its error for an element.
  std::function<void(Extent)> complain = {};
};

/// A primitive op with its attributes.
class Op {
 public:
  inline Op(const OpDef& def) : def_(&def) {}
  template <primitive P>
  Op(const P& attributes) : def_(&P::def) {
    if constexpr (!std::is_empty_v<P>) {
      // It fails for a struct with padding, which no constant expression may read.
      [[maybe_unused]] constexpr auto words = std::bit_cast<std::array<Extent, sizeof(P) / 8>>(P{});
      static_assert(sizeof(P) <= sizeof attributes_);
      std::memcpy(attributes_, &attributes, size_ = sizeof(P));
    }
  }

  inline const OpDef& def() const { return *def_; }
  inline const OpDef* operator->() const { return def_; }
  bool is(const OpDef& def) const { return def_ == &def; }
  template <primitive P>
  bool is() const {
    return is(P::def);
  }

  /// Its attributes, which must be a `P` or start with one.
  template <class P>
  const P& as() const {
    return *reinterpret_cast<const P*>(attributes_);
  }
  template <class P>
  P& as() {
    return *reinterpret_cast<P*>(attributes_);
  }
  /// Null for another op.
  template <primitive P>
  const P* get_if() const {
    return is<P>() ? &as<P>() : nullptr;
  }
  /// The attributes of an elementwise op as a loop takes them: up to two numbers, and else 0.
  inline std::array<double, 2> coefficients() const { return as<std::array<double, 2>>(); }

  /// Its attributes, eight bytes at a time.
  std::span<const Extent> words() const { return {&as<Extent>(), size_ / sizeof(Extent)}; }
  void add_to(Digest& digest) const { digest.add(def_).add_bytes(attributes_, size_); }

  /// The code of a custom op. Its attributes hold the serial number.
  std::shared_ptr<const CustomOp> custom;

 private:
  const OpDef* def_;
  std::size_t size_ = 0;
  alignas(8) std::byte attributes_[192] = {};
};
}  // namespace onednnl::core
