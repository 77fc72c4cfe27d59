#include <format>
#include <iostream>
import onednnl;
using namespace onednnl;

// A model is a plain struct. Sizes in the types are optional; these are checked by the compiler.
struct Classifier {
  nn::Linear<f32, 784, 128> hidden;
  nn::Linear<f32, 128, 10> output;

  auto operator()(const Tensor<f32, 2, dyn, 784>& x) const {
    return softmax<-1>(output(relu(hidden(x))));
  }
};

int main() {
  Rng rng{42};
  const Classifier model{.hidden = nn::Linear<f32, 784, 128>::init(rng),
                         .output = nn::Linear<f32, 128, 10>::init(rng)};
  const auto fast = compile(model);  // Fuses ops and packs weights, once for each input shape.
  const auto probabilities = fast(Tensor<f32, 2, dyn, 784>::uniform(rng, {4, 784}));
  if (!probabilities) {
    std::cerr << probabilities.error().text() << '\n';
    return 1;
  }
  std::cout << std::format("{}\n{}", argmax<1>(*probabilities), fast.explain());
}
