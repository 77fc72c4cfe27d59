// Recorded computation: nodes in the order in which they were made, so inputs come first.
module;
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>
export module onednnl.core:graph;
import :context;
import :device;
import :digest;
import :dims;
import :dtype;
import :error;
import :op;
import :value;

export namespace onednnl::core {
/// The nodes that compute nothing. An extra output follows the node that computes it, its one
/// input.
extern const OpDef graph_input, graph_constant, extra_output;

struct TensorSpec {
  DType dtype = DType::f32;
  Dims shape = {};
};

/// One op, and the value of its first output.
struct Node {
  Op op = graph_input;
  DType dtype = DType::f32;
  Dims shape = {};
  /// In a graph, their nodes come right after this one. They are empty only if the first output is.
  std::vector<TensorSpec> extra_outputs = {};
  GivenSlots given = {};
  std::vector<NodeId> inputs = {};
  Value constant = {};    ///< The data of a constant.
  bool variable = false;  ///< Whether it depends on an input of the graph, or on a collective.
  Site site = {};

  bool is_input() const { return op.is(graph_input); }
  bool is_constant() const { return op.is(graph_constant); }
  bool is_extra_output() const { return op.is(extra_output); }
  inline bool is_view() const { return op->view != nullptr; }
  bool is_collective() const { return op.custom && op.custom->is_collective; }

  bool has(Slot slot) const { return given.has(slot); }
  /// In `inputs`, or -1.
  int position(Slot slot) const { return given.position(slot); }
};

/// Hashes what a node computes from its inputs, but not which they are.
Digest digest_of(const Node& node);
/// Hashes a value's data: by content if it is tiny, else by the identity of its buffer.
Digest digest_of(const Value& value);

/// The layout of a view's result, or nothing if it has to copy.
std::optional<Layout> view_layout(const Node& node, const Layout& input);

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(DevicePtr device) : device_(std::move(device)) {}

  const DevicePtr& device() const { return device_; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }

  Value input(DType dtype, const Dims& shape);
  /// Adds a node at the current site.
  Outputs record(Node node, std::span<const Value> inputs);
  /// The value as a node of this graph: data becomes a constant. Fails for another graph's.
  Value adopt(const Value& value);
  /// The values that a node reads.
  std::vector<Value> inputs_of(NodeId id);
  /// From now on, recording is an error: the function that the graph stood for has returned.
  void close() { closed_ = true; }

  /// Nodes of which the outputs of a compiled function have to depend on one, or else it fails.
  struct ExpectedUse {
    std::vector<NodeId> nodes;
    Error error;
  };
  std::vector<ExpectedUse> expected_uses;
  /// A key-value cache that is written. If it is an argument, the function has to hand it back.
  struct CacheWrite {
    NodeId keys;
    Where where;
  };
  std::vector<CacheWrite> cache_writes;

 private:
  Value append(Node node);

  DevicePtr device_;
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
struct Recording : ContextScope<&ThreadContext::graph> {
  explicit Recording(Graph* graph) : ContextScope(graph) {}

  /// The graph in which an op on `inputs` is recorded, or null if it runs at once.
  static Graph* graph_for(std::span<const Value> inputs);
};
}  // namespace onednnl::core
