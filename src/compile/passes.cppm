// Passes from graph to graph, and the folding of constants.
module;
#include <functional>
#include <memory>
#include <span>
#include <vector>
export module onednnl.passes;
export import :plan;
export import :planner;
import onednnl.core;
import onednnl.ops;

export namespace onednnl::passes {
using core::Outputs;
using core::Program;
using core::Value;

/// Drops what no output needs, computes equal nodes once, and joins runs of reshapes. If
/// `is_final`, nothing is left to differentiate, and it drops what stops gradients too.
Program simplify(const Program& program, bool is_final);
/// Puts one op in the place of the many that spell out an activation, a norm, attention or a layer
/// of int8. It takes a simplified program, and gives one.
Program fuse_patterns(const Program& program, const core::Target& target);
/// Folds each batch norm with constant statistics into the scale and the bias of the convolution
/// before it.
Program fold_batch_norms(const Program& program);
/// Runs convolutions and products on the codes of their constant weights: those that the weights
/// were decoded from, or else new ones. At static int8 a node takes u8 and s8, a bias, and a factor
/// for each output.
Program lower_precision(const Program& program, const ops::PrecisionOptions& options,
                        const core::Target& target, PrecisionUse& use);
/// Lets a layer of static int8 write the codes of the next, if nothing else reads its result.
Program join_static_layers(const Program& program);
/// Makes one product of those that share their input and have constant weights.
Program merge_products(const Program& program, const core::Target& target);
/// Decomposes the nodes that no kernel runs whole.
Program expand(const Program& program, const core::Target& target);

/// Records the gradient of `output` with respect to each of `sources`, where `upstream` is that of
/// the output itself. The sources are distinct nodes of the graph that is being recorded, and none
/// is made from another. The gradient of one that the output does not depend on is zeros.
std::vector<Value> differentiate(const Value& output, const Value& upstream,
                                 std::span<const Value> sources);

/// Applies the ops of a program to other inputs, at their own sites, and returns its outputs.
std::vector<Value> replay(const Program& program, std::span<const Value> inputs);

/// The values of the nodes of a graph that depend on no input, computed on demand. They are known
/// by their digests, so what one plan of a model has folded, the next finds.
class Constants {
 public:
  explicit Constants(const core::Graph& graph) : graph_(graph) {}

  core::Digest digest(core::NodeId id);
  /// Row-major, unless the node is a constant of the graph. It is shared for as long as it is held.
  /// If it is `to_pack`, the tensors that it is made from stay in their files.
  std::shared_ptr<const Value> value(core::NodeId id, bool to_pack = false);

  /// For packing: computes some rows of a node. Where its ops allow, nothing else is computed or
  /// read from a file.
  using Rows = std::function<Value(Extent begin, Extent end)>;
  Rows rows_of(core::NodeId id);

  /// Computes several at once, in any layout.
  std::vector<Value> evaluate(std::span<const core::NodeId> ids, bool to_pack = false);

 private:
  const core::Graph& graph_;
  std::vector<core::Digest> digests_;
};
}  // namespace onednnl::passes

// Shared by the files of this module alone.
namespace onednnl::passes {
/// Gives a node's outputs in the new graph, from the values of its inputs there.
using Rewrite = core::FunctionRef<Outputs(core::NodeId id, std::span<const Value> inputs)>;
/// A new program, made by applying `rule` to every needed node: first the constant ones, and then
/// the others, each in order.
Program rewrite(const Program& program, Rewrite rule);
/// The rule for a node that stays as it is.
Outputs same(const core::Node& node, std::span<const Value> inputs);

// encoded_layers.cpp
/// That has static int8, and no other layer on codes.
inline bool leaves_layers_to_onednn(const core::Target& target) {
  return target.route == Route::graph || target.wants_partitions;
}
/// Whether it is a layer with its channels last: a matrix product, and no convolution.
bool is_matrix_product(const core::Node& node);
/// A layer's weight from [outputs, inputs, ...] to how the op takes it, or back.
Value oriented_for(const core::Node& layer, const Value& weight);
/// The f32 result of a layer, from the codes of its weight. Empty if no kernel takes them.
Value layer_on_codes(const core::Node& layer, std::span<const Value> inputs,
                     const ops::Encoded& weight, const core::Target& target);
/// What a recorded value was cast from, or an empty value.
Value before_cast(const Value& value);
/// A recorded value as bf16, without a cast if it was widened from that.
Value in_bf16(const Value& value);
}  // namespace onednnl::passes
