// Finds `softmax(q k * scale + mask) v`, in the ways that exporters spell it.
module;
#include <cmath>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// Whether it is `where(isnan(w), 0, w)`, by which PyTorch zeroes the rows that see no key.
bool is_nan_guard(const Made& x) {
  return x.op() == Op::where && x[1].is_number(0) && x[0].is_nan_of(x[2]);
}

/// `where(counted, product * scale, 0) + added`, to which any run of factors, sums and choices
/// comes. A choice is no sum, for it also hides a product that is NaN or huge.
struct Scores {
  Made product;
  double scale = 1;
  Value added = {};
  Value counted = {};

  void add(const Value& term) { added = added.ok() ? added + term : term; }
  void choose(const Value& kept, const Value& fill) {
    added = ops::where(kept, added.ok() ? added : ops::scalar(DType::f32, 0), fill);
    counted = counted.ok() ? ops::binary(Op::bitwise_and, counted, kept) : kept;
  }
};

std::optional<Scores> scores_in(const Made& y, int depth = 4) {
  const auto [factor, x] = without_factors(y);
  std::optional<Scores> scores;
  if (x.op() == Op::matmul && x.node().inputs.size() == 2) scores = {x};
  for (int side = 0; side < 2 && !scores && depth > 0; ++side) {
    if (x.op() == Op::add && x[side].shape() == x.shape()) {
      scores = scores_in(x[side], depth - 1);
      if (scores) scores->add(x[1 - side].value());
    } else if (x.op() == Op::where && x[1 + side].shape() == x.shape()) {
      scores = scores_in(x[1 + side], depth - 1);
      if (scores)
        scores->choose(side == 0 ? x[0].value() : ops::unary(Op::bitwise_not, x[0].value()),
                       x[2 - side].value());
    }
  }
  if (scores && factor != 1) {
    scores->scale *= factor;
    if (scores->added.ok()) scores->added = scores->added * factor;
  }
  return scores;
}

/// What the guard makes of attention: a row of NaN weights becomes zeros times the values. That is
/// 0, but NaN in a column of values that is not finite.
Value with_guard(const Value& y, const Value& values) {
  Value zeros = ops::reduce(Op::sum, values * 0, {-2}, true);
  if (y.rank() == 4) zeros = for_each_query_head(zeros, y.shape()[1]);
  return ops::where(ops::is_nan(y), zeros, y);
}

/// The keys, from their transpose. torch.export joins the batch and the heads to make that.
Made keys_from(const Made& turned) {
  const Dims& shape = turned.shape();
  const Dims wanted = shape.with(-1, shape[-2]).with(-2, shape[-1]);
  if (turned.op() == Op::transpose && turned[0].shape() == wanted &&
      turned.node().params.axes ==
          Dims::iota(shape.rank() - 2) + Dims{shape.rank() - 1, shape.rank() - 2})
    return turned[0];
  if (turned.op() == Op::reshape && turned[0].op() == Op::transpose &&
      turned[0].node().params.axes == Dims{0, 2, 1} && turned[0][0].op() == Op::reshape &&
      turned[0].shape()[1] == shape[-2] && turned[0].shape()[2] == shape[-1] &&
      turned[0][0][0].shape() == wanted)
    return turned[0][0][0];
  return ops::swap_axes(turned.value(), -1, -2);
}

/// Heads that were repeated for each query head, as they were before that.
Value shared_heads(const Made& x) {
  const Dims& shape = x.shape();
  if (shape.rank() != 4 || x.op() != Op::reshape || x[0].op() != Op::broadcast) return x.value();
  const Dims repeated = x[0].shape(), source = x[0][0].shape();
  const bool fits = repeated.rank() == 5 && source == repeated.with(2, 1) &&
                    core::rules::flatten(repeated, 1, 2) == shape;
  return fits ? ops::squeeze(x[0][0].value(), 2) : x.value();
}
}  // namespace

std::optional<Value> as_attention(const Made& product) {
  const bool guarded = is_nan_guard(product[0]) && product[0].shape() == product[0][2].shape();
  const Made weights = guarded ? product[0][2] : product[0];
  const int rank = product.shape().rank();
  if (product.node().inputs.size() != 2 || !weights.is_variable() || weights.op() != Op::softmax ||
      weights.node().params.axis != rank - 1)
    return {};
  const core::SiteScope site{{"attention", core::current_site().where}};
  const std::optional<Scores> scores = scores_in(weights[0]);
  if (!scores) return {};
  const Scaled q = without_factors(scores->product[0]);
  const Scaled turned = without_factors(scores->product[1]);
  const Dims batch = product.shape().slice(0, rank - 2);
  for (const Made& part : {q.rest, turned.rest, product[1]})
    if (part.shape().rank() != rank || part.shape().slice(0, rank - 2) != batch) return {};

  const Scaled k = without_factors(keys_from(turned.rest));
  Value keys = shared_heads(k.rest), values = shared_heads(product[1]);
  if (keys.shape().with(-1, 0) != values.shape().with(-1, 0)) {
    keys = k.rest.value();
    values = product[1].value();
  }
  const double scale = scores->scale * q.factor * turned.factor * k.factor;
  // A plain softmax makes NaN of a row whose scores are all -infinity.
  Value y = ops::attention_with_fills(q.rest.value(), keys, values,
                                      scores->added.ok() ? &scores->added : nullptr,
                                      scores->counted.ok() ? &scores->counted : nullptr, false,
                                      scale, std::numeric_limits<double>::quiet_NaN());
  return guarded ? with_guard(y, values) : y;
}
}  // namespace onednnl::importer
