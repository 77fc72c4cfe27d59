// Fits a line to noisy points, and prints its slope. Replace it with a model of your own.
#include <iostream>  // Every #include comes before the import.
import onednnl;
using namespace onednnl;

using Column = Tensor<f32, 2>;
using Line = nn::Linear<f32>;

Result<void> improve(Line& line, Optimizer& optimizer, const Column& x, const Column& y) {
  const auto loss = [&](const Line& guess) { return mse_loss(guess(x), y); };
  return optimizer.step(line, grad(loss)(line));
}

Result<float> slope(const Column& x, const Column& y, Rng& rng) {
  Line line = Line::init(rng, 1, 1);
  Optimizer optimizer = Optimizer::sgd(line, {.lr = 0.1});
  const auto step = compile(improve);
  for (int i = 0; i < 100; ++i)
    if (const auto done = step(line, optimizer, x, y); !done) return Failure{done.error()};
  return line.weight.item();
}

int main() {
  Rng rng{0};
  const Column x = Column::normal(rng, {1000, 1});
  const Column noise = Column::normal(rng, {1000, 1}, 0, 0.01);
  const Result<float> found = slope(x, 3 * x + noise, rng);
  if (!found) {
    std::cerr << found.error().text() << '\n';
    return 1;
  }
  std::cout << "slope: " << *found << '\n';
}
