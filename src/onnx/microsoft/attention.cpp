// Importers of ONNX Runtime's attention ops.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
void refuse_inputs(In n, std::initializer_list<int> operands, const char* what) {
  for (const int operand : operands)
    check(!n.optional(operand), Errc::unimplemented, "{} is not supported", what);
}

Extent head_count(In n, const char* name = "num_heads") { return n.sizes(name, 1, 0)[0]; }

/// 0 asks for the usual one too.
double scale_for(In n, const Value& q) {
  const double given = n.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<double>(q.shape()[3]));
}

/// What a mask of padding adds to the scores: nothing where it has a key, and else the filter.
Value padding_scores(In n, const Value& mask, const Value& q, Extent keys) {
  const Extent batch = q.shape()[0];
  Value seen;
  if (mask.rank() == 1) {
    // The ends of the rows, and then perhaps their starts.
    check(mask.size() == batch || mask.size() == 2 * batch, Errc::unimplemented,
          "the mask {} has neither one nor two numbers for each of {} rows", mask, batch);
    const auto bound = [&](Extent at) {
      return along(ops::cast(ops::slice(mask, 0, at, at + batch), DType::s64), 0, 4);
    };
    seen = ops::less(positions(keys), bound(0));
    if (mask.size() > batch)
      seen = ops::bitwise_and(seen, ops::greater_equal(positions(keys), bound(batch)));
  } else {
    check(mask.rank() == 2 || mask.rank() == 3, Errc::unimplemented,
          "a mask like {} is not supported", mask);
    seen = ops::unsqueeze(ops::greater(mask, 0), 1);
    if (mask.rank() == 2) seen = ops::unsqueeze(seen, 1);
  }
  return ops::where(seen, ops::scalar(q.dtype(), 0), n.real("mask_filter_value", -10000));
}

/// Of `Attention` and `MultiHeadAttention`, where the first `past` keys precede the queries.
Value attend_with_padding(In n, const Value& q, const Value& k, const Value& v, Extent past,
                          const Value* mask, const Value* bias) {
  const Extent queries = q.shape()[2], keys = k.shape()[2];
  Value added = mask ? padding_scores(n, *mask, q, keys) : Value{};
  if (bias) added = added.ok() ? added + *bias : *bias;
  const bool causal = n.flag("unidirectional") && queries > 1;
  check(!causal || past + queries == keys, Errc::unimplemented,
        "it is unidirectional, and has {} queries for {} new keys", queries, keys - past);
  const double scale = scale_for(n, q);
  return joined_heads(
      ops::attention(q, k, v, added.ok() ? &added : nullptr, nullptr, causal, &scale));
}

/// proto.cpp has made the first operand the queries, the keys and the values side by side. The past
/// has keys and values stacked.
Values attend_to_itself(In n, const Value* mask, const Value* past, const Value* bias) {
  const Value& projected = n.ranked(0, 3, 3);
  for (const char* name : {"do_rotary", "past_present_share_buffer"})
    check(!n.flag(name), Errc::unimplemented, "{} is not supported", name);
  Extents widths = n.integers("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, projected.shape()[2] / 3);
  check(widths.size() == 3, Errc::invalid_arguments, "qkv_hidden_sizes needs three numbers");
  Values parts;
  for (int i = 0; i < 3; ++i)
    parts.push_back(ops::split_heads(ops::split(projected, 2, widths, i), head_count(n)));
  check(!past || (past->rank() == 5 && past->shape()[0] == 2), Errc::invalid_shape,
        "the past is not [2, batch, heads, length, depth]");
  for (int i = 1; past && i < 3; ++i)
    parts[i] = ops::concat({ops::select(*past, 0, i - 1), parts[i]}, 2);
  Value present;
  if (n.wants(1)) {
    present = ops::stack(std::span{parts}.last(2), 0);
    for (int i = 1; i < 3; ++i) parts[i] = ops::select(present, 0, i - 1);
  }
  return {
      attend_with_padding(n, parts[0], parts[1], parts[2], past ? past->shape()[3] : 0, mask, bias),
      present};
}

Value projection(In n) {
  const Value product = ops::matmul(n.ranked(0, 3, 3), n.ranked(1, 2, 2));
  return n.optional(2) ? product + n.ranked(2, 1, 1) : product;
}

Values multi_head_attention(In n) {
  refuse_inputs(n, {8, 9}, "a cache that is shared with the present");
  // Keys and values that come in heads have had their bias already.
  Extent start = 0;
  const auto heads = [&](int operand) {
    if (operand > 0 && n.ranked(operand, 3, 4).rank() == 4) return n[operand];
    const Value& x = n.ranked(operand, 3, 3);
    start += x.shape()[2];
    return ops::split_heads(
        n.optional(3) ? x + ops::slice(n.ranked(3, 1, 1), 0, start - x.shape()[2], start) : x,
        head_count(n));
  };
  const Value q = heads(0);
  Value k = heads(1), v = heads(2);
  if (n.optional(6)) {
    k = ops::concat({n.ranked(6, 4, 4), k}, 2);
    v = ops::concat({n.ranked(7, 4, 4), v}, 2);
  }
  return {attend_with_padding(n, q, k, v, n.optional(6) ? n[6].shape()[2] : 0, n.optional(4),
                              n.optional(5)),
          k, v};
}

Value rotated_at(In n, const Value& heads, int tables, const Value& places, const char* pairs) {
  const auto rows = [&](int operand) { return ops::take(n.ranked(operand, 2, 2), 0, places); };
  return rotated(heads, rows(tables), rows(tables + 1), n.flag(pairs));
}

Value rotary_embedding(In n) {
  check(!n.flag("is_packed_batching") && n.real("scale", 1) == 1, Errc::unimplemented,
        "is_packed_batching and scale are not supported");
  const Extent turned = 2 * n.ranked(2, 2, 2).shape()[1],
               stated = n.integer("rotary_embedding_dim", 0);
  check(turned > 0 && (stated == 0 || stated == turned), Errc::invalid_shape,
        "the cosines {} do not fit a rotary_embedding_dim of {}", n[2], stated);
  const Value x =
      n.ranked(0, 3, 4).rank() == 4
          ? n[0]
          : ops::split_heads(n[0], stated == 0 ? n[0].shape()[2] / turned : head_count(n));
  // One number is the first position.
  const Value places = n[1].rank() < 2 ? ops::reshape(ops::cast(n[1], DType::s64), {}) +
                                             positions(x.shape()[2], 1, 2)
                                       : n.ranked(1, 2, 2);
  const Value y = rotated_at(n, x, 2, places, "interleaved");
  return n[0].rank() == 4 ? y : joined_heads(y);
}

/// A node of GroupQueryAttention. Each row of the batch has its own length, and its cache is padded
/// on the right.
class GroupedAttention {
 public:
  explicit GroupedAttention(In n) : n_(n), total_(integer_in(n[6])) {
    refuse_inputs(n, {12, 13}, "a quantised cache");
    refuse_inputs(n, {16}, "query_seqlens");
    n.choice("k_quant_type", {"NONE"});
    n.choice("v_quant_type", {"NONE"});
    check(!n.flag("qk_output"), Errc::unimplemented, "qk_output is not supported");
    check(!n.flag("sliding_window_cache"), Errc::unimplemented,
          "sliding_window_cache is not supported: build the model with windowed_kv_cache=false");
    split_operands();
    const Extent queries = q_.shape()[2];
    check(total_ >= queries && n[5].size() == q_.shape()[0], Errc::invalid_shape,
          "the total length {} and the lengths {} do not fit the queries {}", total_, n[5], q_);
    lengths_ = ops::reshape(ops::cast(n[5], DType::s64), {n[5].size(), 1}) + 1;
    places_ = positions(queries, 1, 2);
    if (!is_prompt()) places_ = places_ + (lengths_ - queries);
    if (n.optional(14) || n.optional(15)) {
      const double eps = n.real("qk_norm_epsilon", 1e-6F);
      q_ = ops::rms_norm(q_, &n[14], n.real("q_norm_epsilon", eps));
      k_ = ops::rms_norm(k_, &n[15], n.real("k_norm_epsilon", eps));
    }
    if (n.flag("do_rotary")) {
      // Of the positions that are given, a prompt takes only the very first.
      const Value at = !n.optional(9) ? places_
                       : is_prompt()
                           ? places_ + ops::select(ops::select(n.ranked(9, 2, 2), 0, 0), 0, 0)
                           : n.ranked(9, 2, 2);
      for (Value* x : {&q_, &k_}) *x = rotated_at(n, *x, 7, at, "rotary_interleaved");
    }
    k_ = cached(3, k_);
    v_ = cached(4, v_);
  }

  Values results() const { return {joined_heads(attended()), k_, v_}; }

 private:
  bool is_prompt() const { return total_ == q_.shape()[2]; }

  void split_operands() {
    const Extent heads = head_count(n_), shared = head_count(n_, "kv_num_heads");
    if (n_.optional(1)) {
      q_ = ops::split_heads(n_.ranked(0, 3, 3), heads);
      k_ = ops::split_heads(n_.ranked(1, 3, 3), shared);
      v_ = ops::split_heads(n_.ranked(2, 3, 3), shared);
      return;
    }
    const Value all = ops::split_heads(n_.ranked(0, 3, 3), heads + 2 * shared);
    q_ = ops::slice(all, 1, 0, heads);
    k_ = ops::slice(all, 1, heads, heads + shared);
    v_ = ops::slice(all, 1, heads + shared, heads + 2 * shared);
  }

  /// The cache keeps its length if that has room for the total.
  Value cached(int operand, const Value& news) const {
    const Extent held = n_.optional(operand) ? n_.ranked(operand, 4, 4).shape()[2] : 0;
    const Extent length = std::max(held, total_);
    if (is_prompt()) return ops::pad(news, {2}, 0, length - total_, {});
    check(held + news.shape()[2] >= total_, Errc::invalid_shape,
          "a past of {} and {} new keys are fewer than the total length, {}", held, news.shape()[2],
          total_);
    const Value at = ops::unsqueeze(ops::unsqueeze(places_, 1), 3);
    return ops::scatter(ops::pad(n_[operand], {2}, 0, length - held, {}), 2,
                        ops::broadcast_to(at, news.shape()), news);
  }

  Value attended() const {
    const Value k = ops::slice(k_, 2, 0, total_), v = ops::slice(v_, 2, 0, total_);
    const double scale = scale_for(n_, q_), cap = n_.real("softcap", 0);
    const Extent window = n_.integer("local_window_size", -1);
    const bool causal = n_.flag("causal", true),
               sinks = n_.optional(11) || n_.flag("smooth_softmax");
    const bool is_plain = cap == 0 && !sinks;
    Value added = n_.optional(10) ? ops::slice(n_.ranked(10, 4, 4), 3, 0, total_) : Value{};
    if (is_plain && causal && (window < 0 || window >= total_) &&
        (is_prompt() || q_.shape()[0] == 1)) {
      const Value length = is_prompt() ? Value{} : ops::reshape(lengths_, {});
      return ops::attention(q_, k, v, added.ok() ? &added : nullptr,
                            length.ok() ? &length : nullptr, true, &scale);
    }
    const Value keys = positions(total_), at = ops::unsqueeze(ops::unsqueeze(places_, 1), 3);
    Value seen = causal ? ops::less_equal(keys, at) : ops::less(keys, along(lengths_, 0, 4));
    if (window >= 0) seen = ops::bitwise_and(seen, ops::less(at - keys, window));
    added = ops::where(seen, added.ok() ? added : ops::scalar(q_.dtype(), 0),
                       -std::numeric_limits<double>::infinity());
    if (is_plain) return ops::attention(q_, k, v, &added, nullptr, false, &scale);

    const Extent heads = q_.shape()[1];
    Value scores = ops::matmul(q_ * scale, ops::swap_axes(for_each_query_head(k, heads), 2, 3));
    scores = (cap == 0 ? scores : ops::tanh(scores / cap) * cap) + added;
    // A sink is one more score, whose value is zero.
    if (sinks) {
      const Value sink = n_.optional(11) ? along(n_[11], 1, 4) : ops::scalar(q_.dtype(), 0);
      scores = ops::concat({scores, ops::broadcast_to(sink, scores.shape().with(3, 1))}, 3);
    }
    return ops::matmul(ops::slice(ops::softmax(scores, 3), 3, 0, total_),
                       for_each_query_head(v, heads));
  }

  In n_;
  Extent total_;
  Value q_, k_, v_;
  Value lengths_;  ///< [batch, 1], with the new keys.
  Value places_;   ///< Of the queries among the keys: [batch or 1, queries].
};

constexpr Importer microsoft_attention_table[] = {
    {"#Affine", projection},
    {"com.microsoft.Attention",
     [](In n) { return attend_to_itself(n, n.optional(3), n.optional(4), n.optional(5)); }, 0,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.GroupQueryAttention", [](In n) { return GroupedAttention{n}.results(); },
     reads<6>,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size "
     "num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale "
     "sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, 0,
     "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.QAttention",
     [](In n) { return attend_to_itself(n, n.optional(5), n.optional(8), nullptr); }, 0,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"com.microsoft.RotaryEmbedding", rotary_embedding, 0,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
};
}  // namespace

std::span<const Importer> microsoft_attention_importers() { return microsoft_attention_table; }
}  // namespace onednnl::importer
