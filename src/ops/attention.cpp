// Attention, and its gradient.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
constexpr double never = -std::numeric_limits<double>::infinity();

/// [batch, heads, length, depth], with the leading axes of `x` joined or added.
Value four_axes(const Value& x) {
  if (x.rank() > 4) return flatten(x, 0, -4);
  return reshape(x, Dims::filled(4 - x.rank(), 1) + x.shape());
}

bool is_narrow(DType dtype) { return core::is_one_of(dtype, DType::bf16, DType::f16, DType::s8); }

void check_mask(const Value& mask, const Value& q, const Value& k) {
  const Dims scores = q.shape().with(-1, k.shape()[-2]);
  check(bool(rules::broadcast_to(mask.shape(), scores)), Errc::invalid_shape,
        "the mask {} does not broadcast to the scores {}", mask, scores);
}

/// A mask with four axes. Only the axes that are joined, and the keys, are spelled out.
Value over_scores(const Value& mask, const Value& q, const Value& k) {
  Dims shape = Dims::filled(q.rank() - mask.rank(), 1) + mask.shape();
  for (int axis = 0; q.rank() > 4 && axis < q.rank() - 3; ++axis) shape[axis] = q.shape()[axis];
  return four_axes(broadcast_to(mask, shape.with(-1, k.shape()[-2])));
}

Value attend(const Attention& op, const Value& q, const Value& k, const Value& v, const Value* mask,
             const Value* key_length, const Value* counted, const Value* rows = nullptr) {
  check_floating(q);
  check_rank(q, 2, max_rank, "the queries");
  for (const Value* other : {&k, &v}) {
    if (q.dtype() != DType::f32 || k.dtype() != v.dtype() || !is_narrow(k.dtype()))
      check_same_dtype(q, *other);
    check_rank(*other, q.rank(), q.rank(), other == &k ? "the keys" : "the values");
  }
  const auto as_read = [&](const Value& x) {
    const Dims shape = x.shape().with(-1, x.shape()[-1] - (x.dtype() == DType::s8 ? 1 : 0));
    return rows ? shape.with(0, q.shape()[0]) : shape;
  };
  const rules::Inferred out = rules::attention(q.shape(), as_read(k), as_read(v));
  if (!out) fail(Errc::invalid_shape, "{}, {} and {}: {}", q, k, v, out.broken);
  check(q.shape()[-1] > 0, Errc::invalid_shape, "the queries {} have no depth", q);
  core::check_shape(out.shape);

  Value added;
  if (mask) {
    check(!core::is_integer(mask->dtype()), Errc::invalid_data_type,
          "the mask {} is neither boolean nor floating", *mask);
    const DType dtype = core::working_type(q.dtype());
    check_mask(*mask, q, k);
    added = over_scores(mask->dtype() == DType::boolean ? where(*mask, value_of(0, dtype, q), never)
                                                        : cast(*mask, dtype),
                        q, k);
  }
  return reshape(apply(op, {four_axes(q), four_axes(k), four_axes(v), added, or_absent(key_length),
                            counted ? over_scores(*counted, q, k) : Value{}, or_absent(rows)}),
                 out.shape);
}

/// The gradients of attention as ordinary ops. They hold all the scores at once.
Gradients spelled_out(const Attention& op, const Inputs& in, const Value& upstream) {
  const bool masked = in.has(Attention::mask), limited = in.has(Attention::key_length);
  const Extent queries = upstream.shape()[2], keys = in[Attention::k].shape()[2];
  const Value length = limited ? reshape(in[Attention::key_length], {-1, 1, 1, 1})
                               : value_of(keys, DType::s64, upstream);
  // What lies past the length may be NaN, which a weight of 0 would let through.
  const auto within_length = [&](const Value& x) {
    return limited ? where(less(unsqueeze(iota(keys, x), 1), length), x, 0) : x;
  };
  const Value k = within_length(in[Attention::k]), v = within_length(in[Attention::v]);
  // The heads that share their keys are one long run of queries.
  const auto grouped = [&](const Value& heads) {
    return reshape(heads, {k.shape()[0], k.shape()[1], -1, heads.shape()[3]});
  };
  const auto ungrouped = [&](const Value& groups) {
    return reshape(groups, upstream.shape().with(3, groups.shape()[3]));
  };
  const auto where_counted = [&](const Value& each) {
    return in.has(Attention::counted) ? where(in[Attention::counted], each, 0) : each;
  };

  const Value q = grouped(in[Attention::q] * op.scale);
  Value scores = where_counted(ungrouped(matmul(q, swap_axes(k, 2, 3)))), g = upstream;
  const Value capped = op.soft_cap > 0 ? tanh(scores / op.soft_cap) : Value{};
  if (capped.ok()) scores = capped * op.soft_cap;
  if (masked) scores = scores + in[Attention::mask];
  if (limited || op.causal) {
    Value seen = length;
    if (op.causal) seen = unsqueeze(iota(queries, g), 1) + (seen - (queries - 1));
    scores = where(less(iota(keys, g), seen), scores, never);
    if (op.window > 0) scores = where(less(iota(keys, g), seen - op.window), never, scores);
  }
  if (masked || limited || queries > keys) {  // A query that sees no key gives zeros.
    const Value sees_no_key = all(equal(scores, never), {-1}, true);
    scores = where(sees_no_key, 0, scores);
    g = where(sees_no_key, 0, g);
  }
  const Value weights = softmax(scores, -1);
  const Value to_weights = ungrouped(matmul(grouped(g), swap_axes(v, 2, 3)));
  const Value to_scores =
      (to_weights - reduce(Reducer::sum, to_weights * weights, {3}, true)) * weights;
  const Value to_products =
      grouped(where_counted(capped.ok() ? to_scores - to_scores * capped * capped : to_scores));
  return {ungrouped(matmul(to_products, k) * op.scale), matmul(swap_axes(to_products, 2, 3), q),
          matmul(swap_axes(grouped(weights), 2, 3), grouped(g)), to_scores};
}

Gradients attention_gradients(const Backward& b) {
  const auto& [node, in, out, g] = b;
  const auto& op = node.op.as<Attention>();
  if (in[Attention::k].size() == 0) return {};
  check(!in.has(Attention::rows) && in[Attention::k].dtype() != DType::s8, Errc::unimplemented,
        "attention has no gradient through a cache of s8, or through chosen rows of a cache");
  if (in.has(Attention::counted) || !op.is_plain(node) ||
      (in.has(Attention::key_length) && in[Attention::key_length].rank() > 0))
    return spelled_out(op, in, g);
  std::vector<Value> slots = in.by_slot(AttentionGradient::upstream);
  slots[AttentionGradient::upstream.index] = g;
  const Outputs parts = apply_all(AttentionGradient{op}, slots);
  return {parts[Attention::q], parts[Attention::k], parts[Attention::v],
          in.has(Attention::mask) ? spelled_out(op, in, g)[Attention::mask.index] : Value{}};
}
}  // namespace

constinit const OpDef Attention::def{
    .name = "attention",
    .infer =
        [](Node& node, const Inputs& in) {
          node.shape[-1] = in[v].shape()[-1] - (in[v].dtype() == DType::s8 ? 1 : 0);
        },
    .gradient = attention_gradients,
    .multiplications =
        [](const core::Task& task) {
          return static_cast<double>(task[q].shape.product() + task.first().shape.product()) *
                 static_cast<double>(task[k].shape[2]);
        },
    .has_wide_gradient = true,
    // The keys and the values are read as they are, for they may be a cache that is mostly unused.
    .widened_inputs = 1};

constinit const OpDef AttentionGradient::def{
    .name = "attention_gradient",
    .infer =
        [](Node& node, const Inputs& in) {
          node.extra_outputs = {{node.dtype, in[k].shape()}, {node.dtype, in[v].shape()}};
        },
    .decompose = [](const Node& node, const Inputs& in) -> Outputs {
      const Gradients parts = spelled_out(node.op.as<Attention>(), in, in[upstream]);
      return {parts[q], {parts[k], parts[v]}};
    },
    .has_gradient_by_parts = true};

Value attention(const Value& q, const Value& k, const Value& v, const Value* mask,
                const Value* key_length, bool causal, const double* scale,
                const AttentionExtras& extras) {
  check_rank(q, 2, max_rank, "the queries");
  if (key_length)
    check(key_length->dtype() == DType::s64 &&
              (key_length->rank() == 0 ||
               (q.rank() == 4 && key_length->shape() == Dims{q.shape()[0]})),
          Errc::invalid_shape,
          "the key lengths {} are not one for each sequence of queries [batch, heads, length, "
          "depth], which are {}",
          *key_length, q);
  const auto& [window, soft_cap, rows] = extras;
  check(window.value_or(1) > 0, Errc::invalid_arguments, "the window {} is not positive",
        window.value_or(1));
  check(causal || !window, Errc::invalid_arguments, "a window needs causal attention");
  check(soft_cap.value_or(1) > 0 && std::isfinite(soft_cap.value_or(1)), Errc::invalid_arguments,
        "the soft cap {} is not a positive number", soft_cap.value_or(1));
  const double factor = scale ? *scale : 1 / std::sqrt(static_cast<double>(q.shape()[-1]));
  const Attention op{factor, 0, causal, std::min(window.value_or(0), core::max_elements),
                     soft_cap.value_or(0)};
  return attend(op, q, k, v, mask, key_length, nullptr, rows);
}

Value stored_as(const Value& x, DType dtype) {
  if (dtype != DType::s8) return cast(x, dtype);
  const double quarter = std::numbers::ln2 / 4;
  const Value power =
      maximum(ceil(log(reduce(Reducer::max, abs(x), {-1}, true) / 127) / quarter), -127);
  const Value codes = round(x * exp(power * -quarter));
  return concat({cast(codes, dtype), cast(where(less_equal(power, 127), power, -128), dtype)}, -1);
}

Value attention_with_fills(const Value& q, const Value& k, const Value& v, const Value* added,
                           const Value* counted, bool causal, double scale, double if_no_key) {
  return attend({scale, if_no_key, causal}, q, k, v, added, nullptr, counted);
}
}  // namespace onednnl::ops
