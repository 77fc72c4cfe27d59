// Heads and rotary positions.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
/// Side by side, or each element of the first before that of the second.
Value paired(const Value& first, const Value& second, bool interleaved) {
  if (!interleaved) return concat({first, second}, -1);
  const Value pairs[] = {first, second};
  return flatten(stack(pairs, -1), -2, -1);
}

Outputs rotate_by_parts(const Node& node, const Inputs& in) {
  const Value& x = in[Rotate::x];
  const bool interleaved = node.op.as<Rotate>().interleaved;
  const Value pairs = reshape(x, x.shape().without(3) + (interleaved ? Dims{x.shape()[3] / 2, 2}
                                                                     : Dims{2, x.shape()[3] / 2}));
  const int axis = interleaved ? 4 : 3;
  const Value partners = concat({slice(pairs, axis, 1, 2), slice(pairs, axis, 0, 1)}, axis);
  return x * in[Rotate::cosines] + reshape(partners, x.shape()) * in[Rotate::sines];
}
}  // namespace

constinit const OpDef Rotate::def{
    .name = "rotate", .decompose = rotate_by_parts, .has_gradient_by_parts = true};

Value split_heads(const Value& x, Extent heads) {
  check_rank(x, 2, max_rank - 1);
  check(heads != 0, Errc::invalid_arguments,
        "there are 0 heads: the file did not hold their number, so set `heads`");
  check(heads > 0 && x.shape()[-1] % heads == 0, Errc::invalid_arguments,
        "the last axis of {} does not divide into {} heads", x, heads);
  return swap_axes(reshape(x, x.shape().with(-1, heads) + Dims{x.shape()[-1] / heads}), -3, -2);
}

Value rotary_frequencies(Extent depth, double base) {
  check(depth > 0 && depth % 2 == 0, Errc::invalid_arguments,
        "the depth {} is not positive and even", depth);
  check(base > 0 && std::isfinite(base), Errc::invalid_arguments,
        "the base {} is not a positive number", base);
  return reciprocal(pow(base, arange(DType::f32, 0, depth, 2) / depth));
}

Value rotary(const Value& x, const Value& frequencies, Term position, bool interleaved) {
  check_floating(x);
  check_rank(x, 2, max_rank - 1);
  const Extent half = frequencies.size();
  check(frequencies.dtype() == DType::f32 && frequencies.rank() == 1 && x.shape()[-1] == 2 * half,
        Errc::invalid_shape, "the last axis of {} is not twice as long as the frequencies {}", x,
        frequencies);
  const bool is_ragged = position.tensor && position.tensor->rank() > 0;
  if (is_ragged)
    check(x.rank() > 2 && position.tensor->shape() == Dims{x.shape()[0]}, Errc::invalid_shape,
          "the positions {} are not one for each sequence of {}", *position.tensor, x);
  const Value wide = in_working_type(x), steps = iota(x.shape()[-2], x);
  const Value places =
      is_ragged ? steps + unsqueeze(*position.tensor, 1) : unsqueeze(steps + position, 0);
  const Value angles =
      unsqueeze(unsqueeze(cast(places, wide.dtype()), 1), 3) * cast(frequencies, wide.dtype());
  // All layers share the tables.
  const Value cosines = cos(angles), sines = sin(angles);
  const Dims leading = x.shape().slice(0, x.rank() - 2);
  const Dims heads = x.rank() > 2 ? Dims{leading[0], leading.without(0).product()} : Dims{1, 1};
  const Value turned =
      apply(Rotate{interleaved},
            {reshape(wide, heads + Dims{x.shape()[-2], 2 * half}),
             paired(cosines, cosines, interleaved), paired(neg(sines), sines, interleaved)});
  return cast(reshape(turned, x.shape()), x.dtype());
}
}  // namespace onednnl::ops
