// Finds `softmax(q k * scale + mask) v`, in the ways that people and exporters spell it.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
/// Wider heads are the weights of layers, which a matrix product sums more accurately and spreads
/// over more threads.
constexpr Extent widest_head = 1024;

bool is_bare_product(NodeCursor y) {
  return y.is_matrix_product() && !y.node().has(ops::Layer::bias);
}

/// The moderate number by which y multiplies one of its inputs, if that is all that it does.
std::optional<double> factor_on(NodeCursor y, int side) {
  const auto [kind, exponents] = y.algebra();
  if (kind != Algebra::product || exponents[side] != 1 || exponents[1 - side] == 0 ||
      y[side].shape() != y.shape())
    return std::nullopt;
  const double number = y[1 - side].number().value_or(0);
  return is_moderate(number) ? std::optional{std::pow(number, exponents[1 - side])} : std::nullopt;
}

/// What x is a multiple of. The factors go into `scale`.
NodeCursor without_factors(NodeCursor x, double& scale, int limit = 4) {
  for (int side = 0; side < 2 && limit > 0 && x.is_variable(); ++side) {
    if (const std::optional<double> factor = factor_on(x, side))
      return without_factors(x[side], scale *= *factor, limit - 1);
  }
  return x;
}

/// Whether it is a reshape of a stack of matrices into another stack of the same.
bool restacks(NodeCursor y) {
  const Dims to = y.shape();
  if (!y.is_variable() || to.rank() < 2 || !y.is_reshape()) return false;
  const Dims from = y[0].shape();
  return from.rank() >= 2 && from[-1] == to[-1] && from[-2] == to[-2];
}

Dims stack_of(const Dims& shape) { return shape.slice(0, shape.rank() - 2); }

/// What broadcasts to one stack of matrices, as what broadcasts to another.
Value restacked(const Value& x, const Dims& from, const Dims& to) {
  if (from == to) return x;
  const Dims shape = Dims::filled(from.rank() + 2 - x.rank(), 1) + x.shape();
  const Dims matrix{shape[-2], shape[-1]};
  if (stack_of(shape).product() == 1 && to.product() > 1) return ops::reshape(x, matrix);
  return ops::reshape(ops::broadcast_to(x, from + matrix), to + matrix);
}

/// Whether a choice is known to take this side everywhere, as with a mask of ones.
bool always_takes(NodeCursor choice, int side) {
  if (choice[0].is_variable()) return false;
  const core::Recording eager{nullptr};
  const Value condition = choice[0].data();
  return number_in(ops::all(side == 1 ? condition : ops::bitwise_not(condition), {}, false)) != 0;
}

/// An op between the product of queries and keys and the softmax, and the input that leads there.
struct ScoreOp {
  NodeCursor node;
  int side;
};

/// The product behind the scores, if nothing else needs it or the ops after it, which are appended.
NodeCursor product_behind(NodeCursor y, std::vector<ScoreOp>& path, int limit = 12) {
  if (!y.is_variable() || y.uses() > 1 || limit == 0) return {};
  if (is_bare_product(y)) return y;
  const auto [kind, signs] = y.algebra();
  for (int side = 0; side < y.input_count(); ++side) {
    const bool passes = y.node().is_view()        ? restacks(y)
                        : kind == Algebra::choice ? side > 0
                        : kind == Algebra::sum    ? signs[side] == 1
                                                  : factor_on(y, side).has_value();
    if (!passes || (!y.node().is_view() && y[side].shape() != y.shape())) continue;
    if (const NodeCursor product = product_behind(y[side], path, limit - 1)) {
      path.push_back({y, side});
      return product;
    }
  }
  return {};
}

/// `where(counted, product * scale, 0) + added`, to which any run of factors, sums and choices
/// comes. A choice is no sum, for it also hides a product that is NaN or huge.
struct Scores {
  double scale;
  Dims stack;  ///< The axes before the queries.
  Value added = {};
  Value counted = {};

  void apply(NodeCursor y, int side) {
    const auto [kind, signs] = y.algebra();
    const auto input = [&](int i) { return restacked(y[i].value(), stack_of(y.shape()), stack); };
    if (y.node().is_view()) return;
    if (kind == Algebra::choice) {
      if (always_takes(y, side)) return;
      const Value kept = side == 1 ? input(0) : ops::bitwise_not(input(0));
      added = ops::where(kept, added.ok() ? ops::Term{added} : 0, input(3 - side));
      counted = counted.ok() ? ops::bitwise_and(counted, kept) : kept;
    } else if (kind == Algebra::sum) {
      const Value term = signs[1 - side] == 1 ? input(1 - side) : ops::neg(input(1 - side));
      added = added.ok() ? added + term : term;
    } else if (const double factor = factor_on(y, side).value_or(1); factor != 1) {
      scale *= factor;
      if (added.ok()) added = added * factor;
    }
  }
};

/// Heads that were each repeated for several query heads, as they were before that.
Value shared_heads(NodeCursor x) {
  const Dims shape = x.shape();
  if (shape.rank() < 3 || !x.is_reshape() || !x[0].node().is_view()) return x.value();
  const Dims repeated = x[0].shape(), source = x[0][0].shape();
  // Of the views, only a broadcast can grow.
  for (int axis = 0; axis < repeated.rank(); ++axis)
    if (repeated[axis] > 1 && source == repeated.with(axis, 1) && shape[-3] % repeated[axis] == 0 &&
        repeated.slice(axis + 1, repeated.rank()).product() == shape[-2] * shape[-1])
      return ops::reshape(x[0][0].value(), shape.with(-3, shape[-3] / repeated[axis]));
  return x.value();
}

/// What the guard makes of attention: a row of NaN weights becomes zeros times the values. That is
/// 0, but NaN in a column of values that is not finite.
Value with_nan_guard(const Value& y, const Value& values) {
  Value zeros = ops::reduce(ops::Reducer::sum, values * 0, {-2}, true);
  if (const Dims shape = zeros.shape(); y.rank() > 2) {
    const Dims repeated = shape.with(-2, y.shape()[-3] / shape[-3]);
    zeros = ops::reshape(ops::broadcast_to(zeros, repeated), y.shape().with(-2, 1));
  }
  return ops::where(ops::is_nan(y), zeros, y);
}
}  // namespace

Replacement as_attention(NodeCursor y) {
  if (!is_bare_product(y) || !y[0].is_variable() || y[0].uses() > 1) return nullptr;
  using Wildcards = const Formula::Wildcards&;
  static const auto& softmax = *new Formula{[](Wildcards w) { return ops::softmax(w.x, -1); }};
  // By this PyTorch zeroes the rows that see no key. It reads the weights three times.
  static const auto& nan_guard =
      *new Formula{[](Wildcards w) { return ops::where(ops::is_nan(w.x), 0, w.x); }};
  const NodeCursor left = restacks(y[0]) ? y[0][0] : y[0];
  if (left.uses() > 1) return nullptr;
  const std::optional<Formula::Match> guard = nan_guard.match(left);
  if (guard && guard->x.uses() > 3) return nullptr;
  const std::optional<Formula::Match> weights = softmax.match(guard ? guard->x : left);
  std::vector<ScoreOp> path;
  const NodeCursor product = weights ? product_behind(weights->x, path) : NodeCursor{};
  if (!product) return nullptr;

  double scale = 1;
  const NodeCursor q = without_factors(product[0], scale), v = y[1];
  const NodeCursor columns = without_factors(product[1], scale);
  const Dims shape = y.shape(), keys = columns.shape();
  if (keys.rank() < 2 || std::max(keys[-2], shape[-1]) > widest_head) return nullptr;
  // Between reshapes it runs on the stack with the most axes, over which masks broadcast best.
  Dims stack = stack_of(shape);
  bool is_restacked = left != y[0];
  for (const auto& [node, side] : path) {
    if (!node.node().is_view()) continue;
    is_restacked = true;
    for (const Dims& other : {node.shape(), node[0].shape()})
      if (other.rank() - 2 > stack.rank()) stack = stack_of(other);
  }
  const auto on_stack = [=](const Dims& own) {
    return is_restacked ? stack + Dims{own[-2], own[-1]} : own;
  };
  for (const NodeCursor operand : {q, columns, v, y}) {
    const Dims own = operand.shape();
    if (own.rank() < 2 || on_stack(own).rank() != stack.rank() + 2 ||
        on_stack(own).product() != own.product())
      return nullptr;
  }
  const core::rules::Inferred inferred = core::rules::attention(
      on_stack(q.shape()), on_stack(keys).with(-1, keys[-2]).with(-2, keys[-1]),
      on_stack(v.shape()));
  // A constant matrix is a layer's weight, which is packed once and may get a lower precision.
  // Only a mask on the scores tells that it holds keys or values.
  const bool is_masked = std::any_of(path.begin(), path.end(), [](const ScoreOp& op) {
    return op.node.algebra().kind == Algebra::choice;
  });
  const bool has_weight =
      !is_masked && shape.rank() == 2 && (!columns.is_variable() || !v.is_variable());
  if (!inferred || inferred.shape != on_stack(shape) || has_weight) return nullptr;

  return [=] {
    const core::SiteScope site{{"attention", core::current_site().where}};
    Scores scores{scale, stack};
    for (const auto& [node, side] : path) scores.apply(node, side);
    NodeCursor k = columns.transposed_from();
    if (k) k = without_factors(k, scores.scale);
    const Value all_keys = k ? k.value() : ops::swap_axes(columns.value(), -1, -2);
    Value shared_keys = k ? shared_heads(k) : all_keys, values = shared_heads(v);
    const auto stacked = [&](const Value& x) { return ops::reshape(x, on_stack(x.shape())); };
    if (is_restacked || shared_keys.shape().with(-1, 0) != values.shape().with(-1, 0)) {
      shared_keys = stacked(all_keys);
      values = stacked(v.value());
    }
    // A plain softmax makes NaN of a row whose scores are all -infinity.
    const Value result = ops::attention_with_fills(
        stacked(q.value()), shared_keys, values, scores.added.ok() ? &scores.added : nullptr,
        scores.counted.ok() ? &scores.counted : nullptr, false, scores.scale,
        std::numeric_limits<double>::quiet_NaN());
    return ops::reshape(guard ? with_nan_guard(result, values) : result, shape);
  };
}
}  // namespace onednnl::passes
