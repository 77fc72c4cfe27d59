// Losses. They are compositions, computed in the working type and rounded once.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
Value reduced(const Value& each, Reduction reduction, Term count) {
  if (reduction == Reduction::none) return each;
  const Value total = reduce(Reducer::sum, each, {}, false);
  return reduction == Reduction::sum ? total : total / count;
}

Value each_loss(Loss kind, const Value& x, const Value& target, double delta) {
  if (kind == Loss::binary_cross_entropy) {
    Value soft = softplus(neg(x), 1);
    // Beyond its threshold softplus drops a term, which f64 can see.
    if (x.dtype() == DType::f64) soft = where(less(x, 0), softplus(x, 1) - x, soft);
    return (1 - target) * x + soft;
  }
  const Value gap = x - target;
  if (kind == Loss::squared) return square(gap);
  if (kind == Loss::absolute) return abs(gap);
  const Value near = clamp(gap, -delta, delta);
  return near * (gap - near * 0.5);
}
}  // namespace

Value cross_entropy(const Value& logits, const Value& labels, const CrossEntropyOptions& options,
                    Reduction reduction) {
  check_floating(logits);
  check_rank(logits, 2, max_rank, "the logits");
  check(labels.shape() == logits.shape().without(1), Errc::invalid_shape,
        "the labels {} do not match the logits {}, whose classes are on axis 1", labels, logits);
  const double smoothing = options.label_smoothing;
  check(smoothing >= 0 && smoothing <= 1, Errc::invalid_arguments,
        "the label smoothing {} is not between 0 and 1", smoothing);
  const Value wide = cast(labels, DType::s64), counts = not_equal(wide, options.ignore_index);
  const Value scores = log_softmax(in_working_type(logits), 1);
  Value each =
      squeeze(gather(scores, 1, unsqueeze(where(counts, wide, 0), 1)), 1) * (smoothing - 1);
  if (smoothing > 0) each = each - reduce(Reducer::mean, scores, {1}, false) * smoothing;
  const Value count = cast(reduce(Reducer::sum, counts, {}, false), scores.dtype());
  return cast(reduced(where(counts, each, 0), reduction, count), logits.dtype());
}

Value loss(Loss kind, const Value& x, const Value& target, double delta, Reduction reduction) {
  check_floating(x);
  check_same_dtype(x, target);
  // Broadcasting [n] with [n, 1] is the classic way to train on a wrong loss unawares.
  checked(rules::same(x.shape(), target.shape()), x, target);
  check(delta > 0 && std::isfinite(delta), Errc::invalid_arguments,
        "delta {} is not a positive number", delta);
  const Value each = each_loss(kind, in_working_type(x), in_working_type(target), delta);
  return cast(reduced(each, reduction, x.size()), x.dtype());
}
}  // namespace onednnl::ops
