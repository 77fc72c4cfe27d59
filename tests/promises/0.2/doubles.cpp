// The dtype f64.
#include "../0.1/expect.hpp"
using namespace onednnl;

int main() {
  const Tensor<f64, 1> seconds = cast<f64>(arange<s64>(1'700'000'001, 1'700'000'003));
  for (const f64 each : ok(mean(seconds).to_vector())) expect(each == 1'700'000'001.5);
  is(ok(compile([](const Tensor<f64, 1>& x) { return x - 1.7e9; })(seconds)), {1, 2}, 0);
}
