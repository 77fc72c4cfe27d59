// The checks that the op families share.
module;
#include <string_view>
module onednnl.ops;

namespace onednnl::ops {
int checked_axis(Extent axis, int rank) {
  check(axis >= -rank && axis < rank, Errc::invalid_arguments,
        "the axis {} is out of range for rank {}", axis, rank);
  return rules::axis(axis, rank);
}

Dims checked(const rules::Inferred& inferred, const Value& a, const Value& b) {
  if (!inferred) fail(Errc::invalid_shape, "{} and {}: {}", a, b, inferred.broken);
  return inferred.shape;
}

void check_same_dtype(const Value& a, const Value& b) {
  check(a.dtype() == b.dtype(), Errc::invalid_data_type, "{} and {}: the dtypes differ", a, b);
}

void check_floating(const Value& x) {
  check(core::is_floating(x.dtype()), Errc::invalid_data_type, "{} is not floating", x);
}

void check_numeric(const Value& x) {
  check(x.dtype() != DType::boolean, Errc::invalid_data_type, "{} is not numeric", x);
}

void check_takes(const Elementwise& def, const Value& x) {
  if (def.takes == Takes::floats) check_floating(x);
  if (def.takes == Takes::numbers) check_numeric(x);
  check(def.takes != Takes::bits || !core::is_floating(x.dtype()), Errc::invalid_data_type,
        "{} is neither boolean nor integer", x);
}

void check_rank(const Value& x, int lowest, int highest, std::string_view role) {
  check(x.rank() >= lowest && x.rank() <= highest, Errc::invalid_shape,
        lowest == highest ? "{} {} must have rank {}" : "{} {} must have rank {} to {}", role, x,
        lowest, highest);
}

void check_parameter(const Value* vector, const Value& x, Extent length, std::string_view role) {
  if (!vector) return;
  check_same_dtype(x, *vector);
  check(vector->shape() == Dims{length}, Errc::invalid_shape,
        "the {} is {}, where {} needs a vector of {}", role, *vector, x, length);
}

Extent spatial_option(const Spatial& values, const Value& x, int axis, Extent least,
                      const char* name) {
  constexpr Extent largest_option = Extent{1} << 24;  // oneDNN computes with them in 32 bits.
  check(values.size() == 1 || values.size() == x.rank() - 2, Errc::invalid_arguments,
        "the {} has {} numbers, and {} has {} spatial axes", name, values.size(), x, x.rank() - 2);
  check(values[axis] >= least && values[axis] <= largest_option, Errc::invalid_arguments,
        "the {} must be from {} to 2^24, and is {}", name, least, values[axis]);
  return values[axis];
}

void check_image(const Value& x) {
  check_rank(x, 3, 5);
  check(!x.shape().slice(2, x.rank()).contains(0), Errc::invalid_shape,
        "a spatial axis of {} is empty", x);
}

Extent checked_places(const Value& x, int axis, const core::Window& window, bool ceil_mode) {
  const Extent count = rules::places(x.shape()[axis + 2], window, ceil_mode);
  check(count > 0, Errc::invalid_shape, "a window that spans {} does not fit axis {} of {}",
        window.reach(), axis + 2, x);
  return count;
}
}  // namespace onednnl::ops
