// A consumer's own module, which includes no header.
export module own;
import onednnl;
using namespace onednnl;

Result<float> halve(float value) {
  const auto half = compile([](const Tensor<f32, 0>& x) { return x / 2; });
  return carry(half(scalar<f32>(value))).item();
}

extern "C++" int main() { return halve(3).value_or(0) == 1.5F ? 0 : 1; }
