// Matrix products and attention.
module;
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <span>
#include <vector>
module onednnl.ops;

namespace onednnl::ops {
namespace {
constexpr double never = -std::numeric_limits<double>::infinity();

// The node takes a stack of rows by one matrix, with an optional bias, or two stacks of matrices of
// one rank.
Value product(const Value& a, const Value& b, const Value* bias, const Dims& shape) {
  core::check_shape(shape);
  const Extent inner = a.shape()[-1];
  if (inner == 0 || shape.contains(0))
    return bias ? broadcast_to(*bias, shape) : filled_like(a, a.dtype(), shape, 0);
  const Value right = b.rank() == 1 ? unsqueeze(b, 1) : b;
  if (right.rank() == 2 && Observer::is_active()) Observer::observe(swap_axes(right, 0, 1), a, -1);
  const int rank = right.rank() == 2 ? a.rank() : std::max(a.rank(), b.rank());
  const auto raised = [&](const Value& x, int to) {
    return reshape(x, Dims::filled(to - x.rank(), 1) + x.shape());
  };
  std::vector<Value> inputs{raised(a, std::max(rank, 2)),
                            right.rank() == 2 ? right : raised(right, rank)};
  if (bias) inputs.push_back(*bias);
  const Dims full = rules::matmul(inputs[0].shape(), inputs[1].shape()).shape;
  return reshape(emit({.op = Op::matmul, .dtype = a.dtype(), .shape = full}, inputs), shape);
}

/// [batch, heads, length, depth], with the leading axes of `x` joined or added.
Value four_axes(const Value& x) {
  if (x.rank() > 4) return flatten(x, 0, -4);
  return reshape(x, Dims::filled(4 - x.rank(), 1) + x.shape());
}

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
}  // namespace

Value matmul(const Value& a, const Value& b) {
  check_same_dtype(a, b);
  check_numeric(a);
  check_rank(a, 1, max_rank);
  check_rank(b, 1, max_rank);
  return product(a, b, nullptr, checked(rules::matmul(a.shape(), b.shape()), a, b));
}

Value linear(const Value& x, const Value& weight, const Value* bias) {
  check_same_dtype(x, weight);
  check_floating(x);
  check_rank(x, 1, max_rank);
  check_rank(weight, 2, 2, "the weight");
  const Value matrix = swap_axes(weight, 0, 1);
  const rules::Inferred out = rules::matmul(x.shape(), matrix.shape());
  check(bool(out), Errc::invalid_shape, "the last axis of {} is not the {} inputs of the weight {}",
        x, weight.shape()[1], weight);
  check_parameter(bias, weight, weight.shape()[0], "bias");
  return product(x, matrix, bias, out.shape);
}

namespace {
/// `last` is the node's last input, if it has one beyond the mask.
Value attend(core::Params params, const Value& q, const Value& k, const Value& v, const Value* mask,
             const Value* last) {
  check_floating(q);
  check_rank(q, 2, max_rank, "the queries");
  for (const Value* other : {&k, &v}) {
    check_same_dtype(q, *other);
    check_rank(*other, q.rank(), q.rank(), other == &k ? "the keys" : "the values");
  }
  const rules::Inferred out = rules::attention(q.shape(), k.shape(), v.shape());
  if (!out) fail(Errc::invalid_shape, "{}, {} and {}: {}", q, k, v, out.broken);
  check(q.shape()[-1] > 0, Errc::invalid_shape, "the queries {} have no depth", q);
  core::check_shape(out.shape);

  std::vector<Value> inputs{four_axes(q), four_axes(k), four_axes(v)};
  if (mask) {
    check(!core::is_integer(mask->dtype()), Errc::invalid_data_type,
          "the mask {} is neither boolean nor floating", *mask);
    const DType dtype = core::working_type(q.dtype());
    check_mask(*mask, q, k);
    inputs.push_back(over_scores(mask->dtype() == DType::boolean
                                     ? where(*mask, value_of(0, dtype, q), never)
                                     : cast(*mask, dtype),
                                 q, k));
    params.flags |= core::Flag::masked;
  }
  if (last) inputs.push_back(params.has(core::Flag::limited) ? *last : over_scores(*last, q, k));
  const Dims shape = inputs[0].shape().with(-1, v.shape()[-1]);
  return reshape(
      emit({.op = Op::attention, .dtype = q.dtype(), .shape = shape, .params = params}, inputs),
      out.shape);
}
}  // namespace

Value attention(const Value& q, const Value& k, const Value& v, const Value* mask,
                const Value* key_length, bool causal, const double* scale) {
  check_rank(q, 2, max_rank, "the queries");
  core::Params params{.alpha = scale ? *scale : 1 / std::sqrt(static_cast<double>(q.shape()[-1]))};
  if (causal) params.flags |= core::Flag::causal;
  if (key_length) {
    check(key_length->dtype() == DType::s64 && key_length->rank() == 0, Errc::invalid_arguments,
          "the key length {} is not one s64", *key_length);
    params.flags |= core::Flag::limited;
  }
  return attend(params, q, k, v, mask, key_length);
}

Value attention_with_fills(const Value& q, const Value& k, const Value& v, const Value* added,
                           const Value* counted, bool causal, double scale, double blind) {
  return attend({.alpha = scale, .beta = blind, .flags = causal ? core::Flag::causal : Extent{0}},
                q, k, v, added, counted);
}

// A depth that is too long for one kernel to sum accurately is cut in halves.
Value decompose_matmul(const Node& node, std::span<const Value> inputs) {
  const Extent depth = inputs[0].shape()[-1];
  if (depth < 1024) fail_without_kernel(node, inputs[0]);
  const Value sum = sum_of_halves(depth, [&](Extent start, Extent end) {
    return emit(node, {slice(inputs[0], -1, start, end), slice(inputs[1], -2, start, end)});
  });
  return inputs.size() > 2 ? sum + inputs[2] : sum;
}

Gradients matmul_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  const auto turned = [](const Value& matrix) { return swap_axes(matrix, -2, -1); };
  const auto rows = [&](const Value& stack) {
    return x[1].rank() == 2 ? flatten(stack, 0, -2) : stack;
  };
  // A layer multiplies by its weight's transpose, and the gradient should lie as the weight does.
  const bool by_transpose = (*x[1].graph())[x[1].node()].op == Op::transpose;
  Gradients all{matmul(g, turned(x[1])), by_transpose ? turned(matmul(turned(rows(g)), rows(x[0])))
                                                      : matmul(turned(rows(x[0])), rows(g))};
  if (x.size() > 2) all.push_back(g);
  return all;
}

namespace {
/// Whether a fifth input tells where the mask is added to the product, and where it replaces that.
bool has_fills(std::span<const Value> x) { return x.size() > 4 && x[4].dtype() == DType::boolean; }

/// The gradients of attention as ordinary ops. They hold all the scores at once.
Gradients spelled_out(const core::Params& params, std::span<const Value> x, const Value& upstream) {
  const Value &k = x[1], &v = x[2];
  const Extent queries = upstream.shape()[2], keys = k.shape()[2];
  // The heads that share their keys are one long run of queries.
  const auto grouped = [&](const Value& heads) {
    return reshape(heads, {k.shape()[0], k.shape()[1], -1, heads.shape()[3]});
  };
  const auto apart = [&](const Value& groups) {
    return reshape(groups, upstream.shape().with(3, groups.shape()[3]));
  };
  const auto turned = [](const Value& matrix) { return swap_axes(matrix, 2, 3); };

  const bool masked = params.has(core::Flag::masked), limited = params.has(core::Flag::limited);
  const Value q = grouped(x[0] * params.alpha);
  Value scores = apart(matmul(q, turned(k))), g = upstream;
  if (has_fills(x)) scores = where(x[4], scores, 0);
  if (masked) scores = scores + x[3];
  if (limited || params.has(core::Flag::causal)) {
    Value seen = limited ? x.back() : value_of(keys, DType::s64, g);
    if (params.has(core::Flag::causal))
      seen = unsqueeze(iota(queries, g), 1) + (seen - (queries - 1));
    scores = where(binary(Op::less, iota(keys, g), seen), scores, never);
  }
  if (masked || limited || queries > keys) {  // A query that sees no key gives zeros.
    const Value blind = quantify(Op::min, binary(Op::equal, scores, never), {-1}, true);
    scores = where(blind, 0, scores);
    g = where(blind, 0, g);
  }
  const Value weights = softmax(Op::softmax, scores, -1);
  const Value to_weights = apart(matmul(grouped(g), turned(v)));
  const Value to_scores = (to_weights - reduce(Op::sum, to_weights * weights, {3}, true)) * weights;
  const Value to_products = grouped(has_fills(x) ? where(x[4], to_scores, 0) : to_scores);
  Gradients all{apart(matmul(to_products, k) * params.alpha), matmul(turned(to_products), q),
                matmul(turned(grouped(weights)), grouped(g))};
  if (masked) all.push_back(to_scores);
  return all;
}
}  // namespace

// The node `attention_gradient` takes attention's inputs and then the upstream gradient. It gives
// the gradients of q, k and v one after the other, each as [batch, length, heads, depth].
Gradients attention_gradients(const Backward& b) {
  const auto& [node, x, y, g] = b;
  if (x[1].size() == 0) return {};
  if (has_fills(x)) return spelled_out(node.params, x, g);
  std::vector<Value> inputs{x.begin(), x.end()};
  inputs.push_back(g);
  const Value joined = emit({.op = Op::attention_gradient,
                             .dtype = g.dtype(),
                             .shape = {x[0].size() + x[1].size() + x[2].size()},
                             .params = node.params},
                            inputs);
  Gradients all;
  for (Extent start = 0; const Value& input : x.first(3)) {
    const Value own = slice(joined, 0, start, start + input.size());
    all.push_back(swap_axes(reshape(own, input.shape().permuted({0, 2, 1, 3})), 1, 2));
    start += input.size();
  }
  if (node.params.has(core::Flag::masked)) all.push_back(spelled_out(node.params, x, g)[3]);
  return all;
}

Value decompose_attention_gradient(const Node& node, std::span<const Value> inputs) {
  Gradients all = spelled_out(node.params, inputs.first(inputs.size() - 1), inputs.back());
  all.resize(3);
  for (Value& part : all) part = reshape(swap_axes(part, 1, 2), {-1});
  return concat(all, 0);
}
}  // namespace onednnl::ops
