// Looking back at the ops that have been recorded.
module;
#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
bool is_moderate(double factor) { return std::abs(factor) >= 0x1p-8 && std::abs(factor) <= 0x1p8; }
}  // namespace

Made::Made(Value value) : value_(std::move(value)) {}

// Exporters write some ops twice, such as the subtraction of a mean.
bool Made::is(const Made& other) const {
  if (!is_variable() || !other.is_variable()) return false;
  return value_.node() == other.value_.node() ||
         (op() != Op::input && node().inputs == other.node().inputs &&
          core::digest_of(node()) == core::digest_of(other.node()));
}

bool Made::is_number(double number) const { return known_number(value_) == number; }

bool Made::is_nan_of(const Made& other) const {
  return op() == Op::not_equal && (*this)[0].is(other) && (*this)[1].is(other);
}

Scaled without_factors(Made x) {
  double factor = 1;
  for (int i = 0; i < 4 && x.is_variable() && (x.op() == Op::multiply || x.op() == Op::divide);
       ++i) {
    const int side = x.op() == Op::multiply && !x[0].is_variable() ? 0 : 1;
    const std::optional<double> number = known_number(x[side].value());
    if (!number || !is_moderate(*number) || x[1 - side].shape() != x.shape()) break;
    factor = x.op() == Op::multiply ? factor * *number : factor / *number;
    x = x[1 - side];
  }
  return {factor, x};
}
}  // namespace onednnl::importer
