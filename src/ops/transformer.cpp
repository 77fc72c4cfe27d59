// Heads and rotary positions.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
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

Value rotary(const Value& x, const Value& frequencies, Term position) {
  check_floating(x);
  check_rank(x, 2, max_rank - 1);
  const Extent half = frequencies.size();
  check(frequencies.dtype() == DType::f32 && frequencies.rank() == 1 && x.shape()[-1] == 2 * half,
        Errc::invalid_shape, "the last axis of {} is not twice as long as the frequencies {}", x,
        frequencies);
  const Value wide = in_working_type(x);
  const Value angles = unsqueeze(cast(iota(x.shape()[-2], x) + position, wide.dtype()), 1) *
                       cast(frequencies, wide.dtype());
  // The tables are as wide as x, so that the pass over it has long rows. All layers share them.
  const Value cosines = cos(angles), sines = sin(angles);
  const Value swapped = concat({slice(wide, -1, half, 2 * half), slice(wide, -1, 0, half)}, -1);
  return cast(wide * concat({cosines, cosines}, 1) + swapped * concat({neg(sines), sines}, 1),
              x.dtype());
}
}  // namespace onednnl::ops
