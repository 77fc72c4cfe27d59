// What the rules of the pattern rewriter are written with. Include it after the module declaration.
#pragma once

namespace onednnl::passes {
using core::Dims;
using core::DType;
using core::NodeId;
using ops::Algebra;
using ops::operator+;
using ops::operator-;
using ops::operator*;
using ops::operator/;

/// A graph, with the number of uses of each variable node.
struct CountedGraph {
  std::shared_ptr<core::Graph> graph;
  std::vector<int> uses;
  mutable Constants constants{*graph};
};

// cursor.cpp
/// A node of a graph, from which to walk back to its inputs.
class NodeCursor {
 public:
  NodeCursor() = default;
  NodeCursor(const CountedGraph& graph, NodeId id) : in_(&graph), id_(id) {}

  bool operator==(const NodeCursor&) const = default;
  explicit operator bool() const { return in_ != nullptr; }
  NodeCursor operator[](int position) const { return {*in_, node().inputs[position]}; }

  NodeId id() const { return id_; }
  /// Recording another node moves it.
  const core::Node& node() const { return (*in_->graph)[id_]; }
  const core::OpDef& def() const { return node().op.def(); }
  Dims shape() const { return node().shape; }
  int input_count() const { return static_cast<int>(node().inputs.size()); }
  bool is_variable() const { return node().variable; }
  int uses() const { return in_->uses[id_]; }
  Algebra algebra() const {
    return def().is_elementwise ? ops::Elementwise::of(node().op).algebra : Algebra{};
  }
  bool is_matrix_product() const { return passes::is_matrix_product(node()); }

  Value value() const { return {in_->graph, id_}; }
  /// The inputs as `ops::apply` takes them, up to `last` at least.
  std::vector<Value> slots(core::Slot last) const;
  /// The elements of a constant.
  Value data() const { return in_->constants.evaluate({&id_, 1})[0]; }
  /// A value that was recorded in the same graph.
  NodeCursor at(const Value& value) const { return {*in_, value.node()}; }
  /// The one number that an f32 constant holds everywhere.
  std::optional<double> number() const;

  /// Whether it has an element for each place on the last axis of `shape`, and no other.
  bool is_row_of(const Dims& shape) const;
  /// Whether it is a view of all its input's elements, in their order.
  bool is_reshape() const;
  /// What it is a view of with the last two axes exchanged, if anything.
  NodeCursor transposed_from() const;

 private:
  const CountedGraph* in_ = nullptr;
  NodeId id_ = 0;
};

/// The one element of a value that holds data, as f32.
double number_in(const Value& data);
/// Only such factors are moved, for a huge or a tiny one changes what overflows.
inline bool is_moderate(double factor) {
  return std::abs(factor) >= 0x1p-8 && std::abs(factor) <= 0x1p8;
}

// formula.cpp
/// A pattern, written with ordinary ops. It finds its sums and products however they are ordered,
/// bracketed and factored, and its roots and powers however they are spelled.
class Formula {
 public:
  struct Wildcards {
    Value x;    ///< Any f32 value of the result's shape.
    Value eps;  ///< As a term of a sum: any finite number of 0 or more.
    Value row;  ///< As a factor: a vector over the last axis, which may be left out.
  };
  struct Match {
    NodeCursor x = {};
    double eps = 0;
    NodeCursor row = {};
  };

  explicit Formula(Value (*write)(const Wildcards&));
  /// Nothing if a value inside the formula has a use outside it, and so would be computed twice.
  std::optional<Match> match(NodeCursor y) const;

 private:
  CountedGraph recorded(const Dims& shape) const;

  Value (*write_)(const Wildcards&);
  CountedGraph sample_;
  const core::OpDef* last_function_ = nullptr;  ///< Of its ops that are not arithmetic.
};

/// Records a value that equals a node's. A rule gives a null one for a node that it does not match.
using Replacement = std::function<Value()>;

// Each rule is tried on the f32 node that would end its pattern.
// functions.cpp
Replacement as_activation_or_norm(NodeCursor y);
// affine.cpp
/// Moves a weight or a bias into the norm or the matrix product before it.
Replacement with_weight_or_bias(NodeCursor y);
Replacement with_batch_norm_folded(NodeCursor y);
/// The same for a constant factor or term for each channel, as a frozen batch norm has them.
Replacement with_channel_constant_folded(NodeCursor y);
// views.cpp
/// Makes one transpose between two reshapes of a run of views that would copy more than once.
Replacement with_views_joined(NodeCursor y);
/// Moves an elementwise op before the views that part it from a layer, whose kernel then runs it.
Replacement with_views_after(NodeCursor y);
// attention.cpp
Replacement as_attention(NodeCursor y);
// int8.cpp
/// `(codes - zero_point) * scale`, where the last two are constants.
struct Dequantized {
  NodeCursor codes, zero_point, scale;

  bool is_signed() const { return codes.node().dtype == DType::s8; }
};
std::optional<Dequantized> as_dequantized(NodeCursor x);
bool is_rounding(NodeCursor y);
Replacement as_int8(NodeCursor y, const core::Target& target);
/// Quantises and dequantises without integers between the two.
Replacement as_rounding(NodeCursor y);
// blocks.cpp
/// A product of floats and of codes that are dequantised in blocks of the depth keeps the codes.
Replacement as_block_product(NodeCursor y);
// integer_layers.cpp
/// Moves a cast to f32, a scale or a bias into the layer of integers before it.
Replacement with_sums_scaled(NodeCursor y);
/// The same for a quantisation, with any clamp and sum of codes before it. Its node gives bytes.
Replacement with_codes_written(NodeCursor y);
/// The same for a table.
Replacement with_table_applied(NodeCursor y);
/// The same for the quantisation that a layer makes of its own input.
Replacement with_input_written(NodeCursor y);
// tables.cpp
/// Bytes that follow from other bytes, element by element, are looked up in a table. What only
/// moves, picks or joins elements on the way does so on the codes.
Replacement as_table(NodeCursor y, const core::Target& target);
/// The codes and the table of a node that is such a look-up.
std::optional<std::array<NodeCursor, 2>> as_look_up(NodeCursor y);
/// The entries of a table for some codes.
Value looked_up(const Value& codes, const Value& table);
/// Makes one of two look-ups in a row.
Replacement with_tables_joined(NodeCursor y);
}  // namespace onednnl::passes
