// Importers of attention and rotary positions.
module;
#include <cmath>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::binary;
using ops::slice;
constexpr double never = -std::numeric_limits<double>::infinity();

/// [batch, heads, length, depth], from that or from [batch, length, heads * depth].
Value in_heads(In n, int operand, const char* count) {
  const Value& x = n.ranked(operand, 3, 4);
  if (x.rank() == 4) return x;
  check(n.attribute(count) != nullptr, Errc::invalid_arguments, "{} needs the attribute {}", x,
        count);
  return ops::split_heads(x, n.integer(count, 0));
}

Value as_first_input(In n, const Value& heads) {
  return n[0].rank() == 4 ? heads : ops::flatten(ops::swap_axes(heads, 1, 2), 2, 3);
}

/// What is added to the scores, or an empty value. Query i sees the keys up to `past + i`.
Value bias_of(In n, Extent queries, Extent keys, Extent past, bool causal) {
  const DType dtype = n[0].dtype();
  Value bias;
  const auto add = [&](const Value& term) { bias = bias.ok() ? bias + term : term; };
  const auto allow = [&](const Value& seen) {
    add(ops::where(seen, ops::scalar(dtype, 0), never));
  };
  if (n.optional(3)) {
    const Value& mask = n.ranked(3, 1, 4);
    if (mask.dtype() == DType::boolean)
      allow(mask);
    else
      add(ops::cast(mask, dtype));
    if (n.version() >= 24 && mask.shape()[-1] < keys)
      bias = ops::pad(bias, {-1}, 0, keys - mask.shape()[-1], {.value = never});
  }
  if (causal) allow(binary(Op::less_equal, positions(keys), positions(queries, 0, 2) + past));
  if (n.optional(6)) allow(binary(Op::less, positions(keys), along(n[6], 0, 4)));
  return bias;
}

Value for_each_query_head(const Value& x, Extent heads) {
  const Dims& shape = x.shape();
  check(shape[1] > 0 && heads % shape[1] == 0, Errc::invalid_shape,
        "the {} query heads are not a multiple of those of {}", heads, x);
  return ops::flatten(ops::broadcast_to(ops::unsqueeze(x, 2), shape.inserted(2, heads / shape[1])),
                      1, 2);
}

Values attention(In n) {
  const Value q = in_heads(n, 0, "q_num_heads");
  Value k = in_heads(n, 1, "kv_num_heads"), v = in_heads(n, 2, "kv_num_heads");
  const Extent fresh = k.shape()[2], queries = q.shape()[2], heads = q.shape()[1];
  if (n.optional(4)) k = ops::concat({n.ranked(4, 4, 4), k}, 2);
  if (n.optional(5)) v = ops::concat({n.ranked(5, 4, 4), v}, 2);
  const Extent keys = k.shape()[2];
  const double scale = n.real("scale", 1 / std::sqrt(static_cast<double>(q.shape()[3])));
  const double cap = n.real("softcap", 0);

  // The narrow floats are rounded at each step, as the standard does.
  if (cap == 0 && !n.wants(3) && q.dtype() == DType::f32) {
    // Our causal mask aligns the last query with the last key.
    const bool aligned = n.flag("is_causal") && fresh == queries;
    const Value bias = bias_of(n, queries, keys, keys - fresh, n.flag("is_causal") && !aligned);
    const Value y = ops::attention(q, k, v, bias.ok() ? &bias : nullptr, nullptr, aligned, &scale);
    return {as_first_input(n, y), k, v};
  }
  const Value bias = bias_of(n, queries, keys, keys - fresh, n.flag("is_causal"));
  const Value root = ops::scalar(q.dtype(), std::sqrt(scale));
  Values stages{ops::matmul(q * root, ops::swap_axes(for_each_query_head(k * root, heads), 2, 3))};
  stages.push_back(bias.ok() ? stages[0] + bias : stages[0]);
  stages.push_back(cap == 0 ? stages[1] : ops::unary(Op::tanh, stages[1] / cap) * cap);
  stages.push_back(ops::softmax(Op::softmax, stages[2], -1));
  const Extent shown = n.integer("qk_matmul_output_mode", 0);
  check(shown >= 0 && shown < 4, Errc::invalid_arguments, "the output mode {} is not 0 to 3",
        shown);
  const Value y = ops::matmul(ops::cast(stages[3], v.dtype()), for_each_query_head(v, heads));
  return {as_first_input(n, ops::cast(y, q.dtype())), k, v, stages[shown]};
}

Value rotary(In n) {
  const Value x = in_heads(n, 0, "num_heads");
  const Extent depth = x.shape()[3], given = n.integer("rotary_embedding_dim", 0);
  const Extent turned = given == 0 ? depth : given;
  check(turned > 0 && turned <= depth && turned % 2 == 0, Errc::invalid_arguments,
        "cannot turn {} of the {} elements of a head", turned, depth);
  const auto table = [&](int operand) {
    return ops::unsqueeze(n.optional(3) ? ops::take(n.ranked(operand, 2, 2), 0, n.ranked(3, 2, 2))
                                        : n.ranked(operand, 3, 3),
                          1);
  };
  const Value cosines = table(1), sines = table(2);
  const bool pairs = n.flag("interleaved");
  const Value a = pairs ? slice(x, 3, 0, turned, 2) : slice(x, 3, 0, turned / 2);
  const Value b = pairs ? slice(x, 3, 1, turned, 2) : slice(x, 3, turned / 2, turned);
  const Values parts{cosines * a - sines * b, sines * a + cosines * b};
  const Value joined = ops::flatten(ops::stack(parts, pairs ? 4 : 3), 3, 4);
  return as_first_input(n, ops::concat({joined, slice(x, 3, turned, depth)}, 3));
}

constexpr Importer importers[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary},
};
}  // namespace

std::span<const Importer> transformer_importers() { return importers; }
}  // namespace onednnl::importer
