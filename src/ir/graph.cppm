// Recorded computation: nodes in the order in which they were made, so inputs come first.
module;
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/op.hpp"
export module onednnl.core:graph;
import :device;
import :digest;
import :dims;
import :dtype;
import :error;
import :rules;
import :value;

export namespace onednnl::core {
using core::Op;

const char* name_of(Op op);
constexpr bool is_view(Op op) { return op >= Op::reshape && op <= Op::broadcast; }
constexpr bool is_elementwise(Op op) { return op >= Op::cast && op <= Op::where; }
constexpr bool is_binary(Op op) { return op >= Op::add && op <= Op::greater_equal; }
constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::greater_equal; }
constexpr bool is_reduction(Op op) { return op >= Op::sum && op <= Op::min; }

/// The bits of `Params::flags`.
enum Flag : std::int64_t {
  descending = 1,      ///< argsort
  adaptive = 2,        ///< pools: the windows follow from the two shapes
  count_padding = 4,   ///< avg_pool
  own_statistics = 8,  ///< batch_norm: the mean and the variance are those of its input
  align_corners = 16,  ///< interpolate
  causal = 32,         ///< attention
  masked = 64,         ///< attention: the fourth input is a mask
  limited = 128,       ///< attention: the last input is the number of keys
  normal = 256,        ///< random: else uniform
  backwards = 512,     ///< recurrent; conv_transpose: it is the gradient of a convolution
};

enum class Cell : std::int64_t { lstm, gru, augru };

/// The settings of a node. Each op reads the few that concern it. Every field has eight bytes, so
/// that there is no padding to hash.
struct Params {
  Dims axes = {};  ///< transpose: the order. Reductions: the axes, ascending.
  Extent axis = 0;
  Extent start = 0;  ///< slice
  Extent step = 1;   ///< slice
  Extent groups = 1;
  std::array<Window, 3> windows = {};
  double alpha = 0;       ///< A slope, a lower bound, an epsilon or a scale.
  double beta = 0;        ///< An upper bound or an offset.
  Extent bits = 0;        ///< encode, decode and coded_matmul: of each weight.
  Extent zero_point = 0;  ///< Of the u8 input of a convolution or a product.
  Cell cell = Cell::lstm;
  std::int64_t flags = 0;

  bool has(Flag flag) const { return (flags & flag) != 0; }
};

/// How many weights share a scale and an offset in codes of 4 or 8 bits.
constexpr Extent coded_group(Extent bits) { return bits == 4 ? 32 : 128; }
/// A row of codes has the scale and the offset of each group, as bf16, and then the codes. A weight
/// is `code * scale + offset`. Of two 4-bit codes, the first is the low half of their byte.
constexpr Extent coded_row_bytes(Extent depth, Extent bits) {
  return 4 * ceil_div(depth, coded_group(bits)) + ceil_div(depth * bits, 8);
}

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
};

struct Node {
  Op op = Op::input;
  DType dtype = DType::f32;
  Dims shape = {};
  Params params = {};
  std::shared_ptr<const CustomOp> custom = {};
  std::vector<NodeId> inputs = {};
  Value constant = {};    ///< The data of `Op::constant`.
  bool variable = false;  ///< Whether it depends on an input of the graph, or on a collective.
  Site site = {};

  bool is_collective() const { return custom && custom->is_collective; }
};

/// Whether it is a reduction that the elementwise ops before it can be fused with.
inline bool is_float_sum(const Node& node) {
  return (node.op == Op::sum || node.op == Op::mean) && node.dtype == DType::f32;
}

/// Hashes what a node computes from its inputs, but not which they are.
Digest digest_of(const Node& node);
/// Hashes a value's data: by content if it is tiny, else by the identity of its buffer.
Digest digest_of(const Value& value);

/// The layout of a view op's result, or nothing for a reshape that has to copy.
std::optional<Layout> view_layout(const Node& node, const Layout& input);

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(Device device) : device_(std::move(device)) {}

  const Device& device() const { return device_; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }

  Value input(DType dtype, const Dims& shape);
  /// Adds a node at the current site.
  Value record(Node node, std::span<const Value> inputs);
  /// The value as a node of this graph: data becomes a constant. Fails for another graph's.
  Value adopt(const Value& value);
  /// From now on, recording is an error: the function that the graph stood for has returned.
  void close() { closed_ = true; }

 private:
  Value append(Node node);

  Device device_;
  std::vector<Node> nodes_;
  bool closed_ = false;
};

/// A graph with its ends marked.
struct Program {
  std::shared_ptr<Graph> graph;
  std::vector<NodeId> inputs = {};
  std::vector<NodeId> outputs = {};

  /// For each node, how many outputs and inputs of needed nodes it is. 0 means dead. A collective
  /// has one use more.
  std::vector<int> count_uses() const;
};

/// While one lives, every op of this thread is recorded in `graph`; with null, none is.
class Recording {
 public:
  explicit Recording(Graph* graph);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// The graph in which an op on `inputs` is recorded, or null if it runs at once.
  static Graph* graph_for(std::span<const Value> inputs);

 private:
  Graph* outer_;
};
}  // namespace onednnl::core
