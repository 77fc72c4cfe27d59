// Include it after support/checks.hpp.
#pragma once

namespace checks {
/// The largest difference between two tensors of one shape.
template <any_tensor A, any_tensor B>
double distance(const A& a, const B& b) {
  REQUIRE((a.shape() == b.shape()));
  return ok(max(abs(a - b)).item());
}
}  // namespace checks
