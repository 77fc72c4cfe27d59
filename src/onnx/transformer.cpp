// Importers of attention and rotary positions.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using ops::slice;
constexpr double never = -std::numeric_limits<double>::infinity();

/// [batch, heads, length, depth], from that or from [batch, length, heads * depth].
Value in_heads(In n, int operand, const char* count) {
  const Value& x = n.ranked(operand, 3, 4);
  if (x.rank() == 4) {
    const Extent stated = n.integer(count, 0);
    check(stated == 0 || stated == x.shape()[1], Errc::invalid_shape, "{} is {}, and the input {}",
          count, stated, x);
    return x;
  }
  check(n.attribute(count) != nullptr, Errc::invalid_arguments, "{} needs the attribute {}", x,
        count);
  return ops::split_heads(x, n.integer(count, 0));
}

Value as_first_input(In n, const Value& heads) {
  return n[0].rank() == 4 ? heads : joined_heads(heads);
}

/// Which keys each query sees, and what is added to its scores. Either may be empty.
struct Mask {
  Value seen = {};
  Value added = {};

  void allow(const Value& these) { seen = seen.ok() ? ops::bitwise_and(seen, these) : these; }
  Value hiding(const Value& scores) const {
    return seen.ok() ? ops::where(seen, scores, never) : scores;
  }
  /// Zeros in the rows that see no key, whatever their scores were.
  Value without_blind_rows(const Value& rows) const {
    if (!seen.ok() && !added.ok()) return rows;
    const Value open = added.ok() ? ops::not_equal(hiding(added), never) : seen;
    return ops::where(ops::any(open, {-1}, true), rows, 0);
  }
};

Mask mask_of(In n, const Value& q, Extent keys, bool causal) {
  Mask mask;
  const Extent queries = q.shape()[2];
  if (n.optional(3)) {
    const bool boolean = n[3].dtype() == DType::boolean;
    Value given = boolean ? n.ranked(3, 1, 4) : ops::cast(n.ranked(3, 1, 4), q.dtype());
    if (const Extent width = given.shape()[-1]; width < keys && (n.version() >= 24 || width > 1))
      given = ops::pad(given, {-1}, 0, keys - width, {.value = boolean ? 0 : never});
    check(bool(core::rules::broadcast_to(given.shape(), q.shape().with(3, keys))),
          Errc::invalid_shape, "the mask {} does not fit {} and {} keys", n[3], q, keys);
    (boolean ? mask.seen : mask.added) = given;
  }
  // The queries are the last of the keys that are not padding, or follow those of the past.
  Value at = positions(queries, 0, 2) + (n.optional(4) ? n[4].shape()[2] : 0);
  if (n.optional(6)) {
    check(!n.optional(4), Errc::invalid_arguments, "it has both past_key and nonpad_kv_seqlen");
    mask.allow(ops::less(positions(keys), along(n[6], 0, 4)));
    at = at + (along(n[6], 0, 4) - queries);
  }
  const Extent left = n.integer("left_window_size", -1), right = n.integer("right_window_size", -1);
  check(left >= -1 && right >= -1, Errc::invalid_arguments, "the size of a window is below -1");
  if (left >= 0) mask.allow(ops::less_equal(at - positions(keys), left));
  if (causal || right >= 0) mask.allow(ops::less_equal(positions(keys) - at, causal ? 0 : right));
  return mask;
}

Value fused_attention(In n, const Value& q, const Value& k, const Value& v, double scale) {
  // Our causal mask aligns the last query with the last key.
  const Extent keys = k.shape()[2], past = n.optional(4) ? n[4].shape()[2] : 0;
  const bool adds = n.optional(3) && n[3].dtype() != DType::boolean;
  const bool aligned =
      n.flag("is_causal") && past + q.shape()[2] == keys && !adds && !n.optional(6);
  const Mask mask = mask_of(n, q, keys, n.flag("is_causal") && !aligned);
  const Value whole = adds ? mask.hiding(mask.added) : mask.seen;
  const Value y =
      ops::attention_with_fills(q, k, v, whole.ok() ? &whole : nullptr,
                                !adds && whole.ok() ? &whole : nullptr, aligned, scale, 0);
  return adds ? mask.without_blind_rows(y) : y;
}

Values attention(In n) {
  const Value q = in_heads(n, 0, "q_num_heads");
  Value k = in_heads(n, 1, "kv_num_heads"), v = in_heads(n, 2, "kv_num_heads");
  check(!n.optional(4) == !n.optional(5), Errc::invalid_arguments,
        "it needs both past_key and past_value, or neither");
  if (n.optional(4)) {
    k = ops::concat({n.ranked(4, 4, 4), k}, 2);
    v = ops::concat({n.ranked(5, 4, 4), v}, 2);
  }
  const double scale = n.real("scale", 1 / std::sqrt(static_cast<double>(q.shape()[3])));
  const double cap = n.real("softcap", 0);
  DType precision = q.dtype();
  if (const Extent stated = n.integer("softmax_precision", 0);
      stated != 0 && checked_dtype(stated) != n.declared_type(0))
    precision = checked_dtype(stated);
  if (cap == 0 && !n.wants(3) && precision == q.dtype() && v.dtype() == q.dtype())
    return {as_first_input(n, fused_attention(n, q, k, v, scale)), k, v};

  const Extent heads = q.shape()[1], shown = n.integer("qk_matmul_output_mode", 0);
  check(shown >= 0 && shown < 4, Errc::invalid_arguments, "the output mode {} is not 0 to 3",
        shown);
  const Mask mask = mask_of(n, q, k.shape()[2], n.flag("is_causal"));
  Values stages{ops::matmul(q * scale, ops::swap_axes(for_each_query_head(k, heads), 2, 3))};
  stages.push_back(cap == 0 ? stages[0] : ops::tanh(stages[0] / cap) * cap);
  stages.push_back(mask.hiding(mask.added.ok() ? stages[1] + mask.added : stages[1]));
  const Value weights = ops::softmax(ops::cast(stages[2], precision), -1);
  stages.push_back(mask.without_blind_rows(ops::cast(weights, q.dtype())));
  const DType wide = v.dtype() == DType::f64 ? DType::f64 : q.dtype();
  const Value y =
      ops::matmul(ops::cast(stages[3], wide), for_each_query_head(ops::cast(v, wide), heads));
  return {as_first_input(n, ops::cast(y, q.dtype())), k, v, stages[shown]};
}

Value rotary(In n) {
  const Value x = in_heads(n, 0, "num_heads");
  const Extent given = n.integer("rotary_embedding_dim", 0);
  const auto table = [&](int operand) {
    return n.optional(3) ? ops::take(n.ranked(operand, 2, 2), 0, n.ranked(3, 2, 2))
                         : n.ranked(operand, 3, 3);
  };
  const Value cosines = table(1);
  check((given == 0 ? x.shape()[3] : given) == 2 * cosines.shape()[2], Errc::invalid_arguments,
        "{} cannot turn {} elements of the heads {}", n[1], given == 0 ? x.shape()[3] : given, x);
  return as_first_input(n, rotated(x, cosines, table(2), n.flag("interleaved")));
}

constexpr Importer transformer_table[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary},
};
}  // namespace

Value for_each_query_head(const Value& x, Extent heads) {
  const Dims& shape = x.shape();
  check(shape[1] > 0 && heads % shape[1] == 0, Errc::invalid_shape,
        "the {} query heads are not a multiple of those of {}", heads, x);
  return ops::flatten(ops::broadcast_to(ops::unsqueeze(x, 2), shape.inserted(2, heads / shape[1])),
                      1, 2);
}

Value joined_heads(const Value& x) { return ops::flatten(ops::swap_axes(x, 1, 2), 2, 3); }

Value rotated(const Value& heads, const Value& cosines, const Value& sines, bool pairs) {
  const Dims& shape = heads.shape();
  const Extent half = cosines.shape()[-1];
  check(half > 0 && 2 * half <= shape[3] && cosines.shape() == sines.shape() &&
            core::rules::broadcast_to(cosines.shape(), {shape[0], shape[2], half}),
        Errc::invalid_shape, "the cosines {} and the sines {} do not fit the heads {}", cosines,
        sines, heads);
  // The tables are as wide as what they turn, so that the pass over that has long rows.
  const auto joined = [&](const Value& first, const Value& second) {
    return pairs ? ops::flatten(ops::stack(Values{first, second}, -1), -2, -1)
                 : ops::concat({first, second}, -1);
  };
  const Value x = slice(heads, 3, 0, 2 * half);
  const Value swapped = pairs ? joined(slice(x, 3, 1, 2 * half, 2), slice(x, 3, 0, 2 * half, 2))
                              : joined(slice(x, 3, half, 2 * half), slice(x, 3, 0, half));
  const Value y = x * ops::unsqueeze(joined(cosines, cosines), 1) +
                  swapped * ops::unsqueeze(joined(ops::neg(sines), sines), 1);
  return 2 * half == shape[3] ? y : ops::concat({y, slice(heads, 3, 2 * half, shape[3])}, 3);
}

std::span<const Importer> transformer_importers() { return transformer_table; }
}  // namespace onednnl::importer
