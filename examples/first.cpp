#include <format>
#include <iostream>
import onednnl;
using namespace onednnl;

constexpr Extent batch = named("batch"), token = named("token");
using Texts = Tensor<f32, 3, batch, token, 64>;

// A model is a plain struct. Names and sizes in its types are optional; the compiler checks them.
struct Classifier {
  nn::Linear<f32, 64, 128> hidden;
  nn::Linear<f32, 128, 10> output;

  Tensor<f32, 2, batch, 10> operator()(const Texts& x) const {
    return softmax<-1>(output(mean<token>(relu(hidden(x)))));
  }
};

int main() {
  Rng rng{42};
  const Classifier model{.hidden = nn::Linear<f32, 64, 128>::init(rng),
                         .output = nn::Linear<f32, 128, 10>::init(rng)};
  const auto fast = compile(model);  // Fuses ops and packs weights, once for each input shape.
  const auto probabilities = fast(Texts::normal(rng, {4, 20, 64}));
  if (!probabilities) {
    std::cerr << probabilities.error().text() << '\n';
    return 1;
  }
  std::cout << std::format("{}\n{}", argmax<1>(*probabilities), fast.explain());
}
