// The precision pass: which nodes move to fewer bits, and which requests would change nothing.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
using core::Dims;
using core::DType;
using core::Node;
using core::NodeId;
using ops::Encoded;
using ops::Layer;

/// A copy, for recording more nodes moves those of the graph.
Node node_of(const Value& value) { return (*value.graph())[value.node()]; }

/// The codes that a weight was decoded from. Quantized ones may lie before casts to other floating
/// dtypes, whose rounding is small beside their own.
std::optional<Encoded> codes_behind(const Value& weight) {
  Value source = weight;
  while (core::is_floating(source.dtype()) && before_cast(source).ok())
    source = before_cast(source);
  std::optional<Encoded> codes = ops::decoded_from(*source.graph(), source.node());
  return codes && codes->format->is_exact() && !source.is(weight) ? std::nullopt : codes;
}

/// A layer's weight as [outputs, inputs, ...]. A product's is most often transposed from that.
Value weight_as_stored(const Node& layer, const Value& operand) {
  const Node node = node_of(operand);
  if (is_matrix_product(layer) && node.is_view()) {
    const Value source{operand.graph(), node.inputs[0]};
    const auto view = core::view_layout(node, {source.shape(), core::row_major(source.shape())});
    if (view && source.shape() == node.shape.permuted({1, 0}) &&
        view->strides == Dims{1, node.shape[0]})
      return source;
  }
  return oriented_for(layer, operand);
}

/// Null if calibration has not met the weight. It knows one by its data, so a view is applied to
/// that.
const ops::InputRange* calibrated_range(const Value& weight, const ops::Ranges& ranges) {
  const Node node = node_of(weight);
  Value source = node.is_view() ? Value{weight.graph(), node.inputs[0]} : weight;
  if (const auto codes = codes_behind(source); codes && codes->format->is_exact())
    source = codes->codes;
  Value data = node_of(source).constant;
  if (!data.ok()) return nullptr;
  if (const core::Recording eager{nullptr}; node.is_view()) data = ops::apply(node.op, {data});
  const auto range = ranges.find(core::digest_of(data));
  return range == ranges.end() ? nullptr : &range->second;
}

/// Rows are looked up in their codes, so that the table is never decoded whole. One that
/// `is_multiplied` too needs no other copy than the packed one.
Value rows_from_codes(const Node& node, std::span<const Value> inputs, bool is_multiplied) {
  const std::optional<Encoded> table = codes_behind(inputs[0]);
  if (!table || table->format->quantizes_input) return {};
  if (is_multiplied && table->shape.rank() == 2) return ops::coded_rows(*table, inputs[1]);
  return ops::decode({table->format, node.shape, ops::apply(node.op, {table->codes, inputs[1]})});
}

/// Computes in bf16, and gives the result as f32.
Value through_bf16(Node node, std::span<const Value> inputs) {
  std::vector<Value> narrow;
  for (const Value& input : inputs) narrow.push_back(in_bf16(input));
  node.dtype = DType::bf16;
  return ops::cast(ops::emit(node, narrow).first, DType::f32);
}

class PrecisionPass {
 public:
  PrecisionPass(const core::Graph& graph, const ops::PrecisionOptions& options,
                const core::Target& target)
      : graph_(graph),
        options_(options),
        target_(target),
        stages_(graph.size(), Stage::none),
        is_multiplied_(graph.size()) {
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      const Node& node = graph[id];
      if (is_matrix_product(node)) is_multiplied_[node.inputs[Layer::weight]] = true;
      if (is_multiplied_[id] && node.is_view()) is_multiplied_[node.inputs[0]] = true;
    }
  }

  Outputs operator()(NodeId id, std::span<const Value> inputs) {
    const Node& node = graph_[id];
    if (!node.variable || !core::is_floating(node.dtype)) return same(node, inputs);
    stages_[id] = stage_after_conv(node);
    if (stages_[id] != Stage::none) return through_bf16(node, inputs);

    has_large_weight_ |= reads_large_weight(node);
    const Value value = lowered(node, inputs);
    if (!value.ok()) return same(node, inputs);
    const Value source = before_cast(value);
    if (node.op->layer && !is_matrix_product(node) && node.dtype == DType::f32 &&
        !graph_[node.inputs[Layer::weight]].variable && source.ok() &&
        source.dtype() == DType::bf16)
      stages_[id] = Stage::conv;
    return ops::cast(value, node.dtype);
  }

  PrecisionUse use() const {
    if (options_.precision == Precision::static_int8)
      core::check(has_changed_, Errc::invalid_arguments,
                  "the calibration has seen none of this function's weights");
    if (core::is_one_of(options_.precision, Precision::f32, Precision::static_int8)) return {};
    return {has_large_weight_, is_used_};
  }

 private:
  /// A convolution in bf16 may be followed by a residual sum, and then by an activation. Those stay
  /// in bf16, so that they fuse with it.
  enum class Stage { none, conv, sum, activation };

  Stage stage_after_conv(const Node& node) const {
    if (!node.op->is_elementwise) return Stage::none;
    const bool activates = node.op->fuses_in_bf16;
    if (!activates && ops::Elementwise::of(node.op).algebra != ops::plain_sum) return Stage::none;
    bool follows = false;
    for (const NodeId input : node.inputs) {
      if (graph_[input].shape != node.shape) return Stage::none;
      follows |= stages_[input] == Stage::conv || (activates && stages_[input] == Stage::sum);
    }
    return !follows ? Stage::none : activates ? Stage::activation : Stage::sum;
  }

  /// Whether the node multiplies by something that could be a weight, and a large one.
  bool reads_large_weight(const Node& node) const {
    if (node.op->weight_input >= 0)
      return ops::is_worth_encoding(graph_[node.inputs[node.op->weight_input]].shape);
    if (!is_matrix_product(node)) return false;
    const Node &left = graph_[node.inputs[Layer::x]], &right = graph_[node.inputs[Layer::weight]];
    return ops::is_worth_encoding({1, left.shape[-1]}) &&
           (!left.variable || !right.variable || right.shape.rank() == 2);
  }

  /// The node's result in any floating dtype, or an empty value if it is to stay as it is.
  Value lowered(const Node& node, std::span<const Value> inputs) {
    if (node.op->selects_rows && node.op->selects_rows(node))
      return rows_from_codes(node, inputs, is_multiplied_[node.inputs[0]]);
    if (!node.op->multiplies) return {};
    const Value& operand = inputs[Layer::weight];
    const bool is_constant = !node_of(operand).variable;
    if (options_.precision == Precision::bf16 && (node.dtype == DType::bf16 || !is_constant)) {
      is_used_ = true;
      // Weights that are being trained stay as they are, and each use rounds them anew.
      return node.dtype == DType::bf16 ? Value{} : through_bf16(node, inputs);
    }
    if (!node.op->layer || !is_constant || (is_matrix_product(node) && operand.rank() != 2))
      return {};

    const Value weight = weight_as_stored(node, operand);
    const auto format = ops::format_for(weight.shape(), options_.precision);
    std::optional<Encoded> encoded = codes_behind(weight);
    const bool is_exact = encoded && encoded->format->is_exact();
    if (is_exact && format && (*format)->dtype == encoded->format->dtype) {
      encoded->format = *format;
    } else if ((!encoded || is_exact) && format) {
      const auto* range = options_.ranges ? calibrated_range(weight, *options_.ranges) : nullptr;
      if (range || !(*format)->quantizes_input) encoded = ops::encode(weight, *format, range);
    }
    // oneDNN takes exact floats once they are widened.
    if (!encoded || (encoded->format->is_exact() && target_.route == Route::graph)) return {};
    is_used_ |= encoded->format == format;
    const Value result = layer_on_codes(node, inputs, *encoded, target_);
    has_changed_ |= result.ok() && !encoded->format->is_exact();
    return result;
  }

  const core::Graph& graph_;
  const ops::PrecisionOptions& options_;
  const core::Target& target_;
  std::vector<Stage> stages_;
  std::vector<bool> is_multiplied_;
  bool has_changed_ = false;
  bool has_large_weight_ = false;
  bool is_used_ = false;  ///< Some weight has the precision that was asked for.
};
}  // namespace

Program lower_precision(const Program& program, const ops::PrecisionOptions& options,
                        const core::Target& target, PrecisionUse& use) {
  bool has_work = options.precision != Precision::f32;
  for (NodeId id = 0; id < program.graph->size() && !has_work; ++id)
    has_work = ops::decoded_from(*program.graph, id).has_value();
  if (!has_work) return program;
  PrecisionPass pass{*program.graph, options, target};
  const Program next =
      rewrite(program, [&](NodeId id, std::span<const Value> inputs) { return pass(id, inputs); });
  use = pass.use();
  return next;
}
}  // namespace onednnl::passes
