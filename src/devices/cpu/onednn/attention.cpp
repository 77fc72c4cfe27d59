// Attention as the pattern that oneDNN fuses: a product, a scale, a mask, softmax and a product.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::onednn {
namespace {
using ops::Attention;

/// It holds all the scores of a head. A mask of ours serves for `causal`, and it takes only one.
bool is_proven_attention(const Task& task) {
  const Dims &q = task[Attention::q].shape, &k = task[Attention::k].shape;
  const auto& op = task.first().op.as<Attention>();
  return task[Attention::q].dtype == DType::f32 && op.is_plain(task.first()) &&
         task[Attention::k].dtype == DType::f32 && !task.has(Attention::key_length) &&
         !task.has(Attention::counted) && !(op.causal && task.has(Attention::mask)) &&
         std::abs(op.scale) <= 256 && std::max(k[2], k[3]) <= 4096 &&
         q[2] * k[2] <= Extent{1} << 22 && q.without(3).product() * k[2] <= Extent{1} << 27;
}

/// With few heads it runs the ops one after the other, and then needs plain strides. So it does
/// where heads share their keys, which takes reshapes.
bool takes_any_rows(const Task& task, const Target& target) {
  const Dims& q = task[Attention::q].shape;
  return q[0] * q[1] > Extent{2} * target.threads && q[1] == task[Attention::k].shape[1];
}

Dims attention_reads(const Task& task, const Target& target, NodeId input) {
  const Dims &shape = task[input].shape, &strides = task[input].strides;
  // oneDNN takes no strides by which two elements share an address.
  Extent reach = 1;
  bool is_apart = shape[3] > 1 && strides[3] == 1;
  for (const Extent axis : core::memory_order(shape, strides).permuted({3, 2, 1, 0})) {
    if (shape[axis] == 1) continue;
    is_apart &= strides[axis] >= reach;
    reach = strides[axis] * shape[axis];
  }
  if (input > Attention::v || !is_apart || !takes_any_rows(task, target))
    return core::row_major(shape);
  Dims valid = strides;
  for (int axis = 0; axis < 3; ++axis)
    if (shape[axis] == 1) valid[axis] = reach;
  return valid;
}

/// With the heads inside the rows, joining them afterwards needs no copy.
Dims attention_writes(const Task& task, const Target& target) {
  const Dims& shape = task.first().shape;
  return core::strides_in_order(shape,
                                takes_any_rows(task, target) ? Dims{0, 2, 1, 3} : Dims::iota(4));
}

Dims shape_of(const logical_tensor& tensor) {
  Dims shape;
  for (const Extent extent : tensor.get_dims()) shape.push_back(extent);
  return shape;
}

void lower_attention(Lowering& graph, const Node& node, std::span<const logical_tensor> in,
                     const logical_tensor& result) {
  const auto& op = node.op.as<Attention>();
  const Extent heads = node.shape[1], queries = node.shape[2];
  const Extent key_heads = shape_of(in[Attention::k])[1], keys = shape_of(in[Attention::k])[2];
  // Heads that share their keys get an axis of their own.
  const auto grouped_shape = [&](const Dims& shape) {
    const Extent groups = std::min(shape[1], key_heads);
    return heads == key_heads ? shape : shape.with(1, shape[1] / groups).inserted(1, groups);
  };
  const auto reshape = [&](const logical_tensor& from, const logical_tensor& to) {
    graph.add(Kind::StaticReshape, {from}, to)
        .set_attr(Attr::shape, to.get_dims())
        .set_attr(Attr::special_zero, false);
    return to;
  };
  const auto grouped = [&](const logical_tensor& x) {
    return heads == key_heads ? x : reshape(x, graph.temporary(grouped_shape(shape_of(x))));
  };

  logical_tensor scores;
  const auto score = [&](Kind kind, const std::vector<logical_tensor>& operands) -> GraphOp& {
    return graph.add(kind, operands,
                     scores = graph.temporary(grouped_shape(node.shape.with(3, keys))));
  };
  score(Kind::MatMul, {grouped(in[Attention::q]), grouped(in[Attention::k])})
      .set_attr(Attr::transpose_b, true);
  score(Kind::Multiply, {scores, graph.constant(op.scale)});
  if (node.has(Attention::mask))
    score(Kind::Add, {scores, grouped(in[node.position(Attention::mask)])});
  if (op.causal) {
    const auto element = [=](Extent i) {
      return i % keys <= i / keys + keys - queries ? 0 : -std::numeric_limits<float>::infinity();
    };
    score(Kind::Add, {scores, grouped(graph.constant({1, 1, queries, keys}, element))});
  }
  score(Kind::SoftMax, {scores})
      .set_attr(Attr::axis, Extent{-1})
      .set_attr(Attr::mode, std::string{op.if_no_key == 0 ? "inf_as_zero" : "none"});
  const std::vector operands{scores, grouped(in[Attention::v])};
  const logical_tensor sums =
      heads == key_heads ? result : graph.temporary(grouped_shape(node.shape));
  graph.add(Kind::MatMul, operands, sums);
  if (heads != key_heads) reshape(sums, result);
}

/// However far below 0 they are, they only hide a key.
bool is_safe_mask(const Node& /*node*/, std::span<const float> mask) {
  return std::ranges::all_of(mask, [](float x) { return x < 0x1p60F; });
}
}  // namespace

constinit const OpRule attention_rule{.op = &Attention::def,
                                      .lower = lower_attention,
                                      .is_proven = is_proven_attention,
                                      .checked = Attention::mask,
                                      .are_safe = is_safe_mask,
                                      .reads = attention_reads,
                                      .writes = attention_writes};
}  // namespace onednnl::onednn
