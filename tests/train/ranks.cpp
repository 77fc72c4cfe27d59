// Trains a small network on the ranks of a job. Usage: ranks CHECKPOINT SCENE, where in step 3 the
// last rank meets a "label" out of range or a "nan", or it does "leave" or "die". With "skip",
// every rank leaves that step out.
#include <cmath>
#include <csignal>
#include <iostream>
#include <string>

import onednnl.mpi;
using namespace onednnl;

namespace {
using Matrix = Tensor<f32, 2>;
using Labels = Tensor<s64, 1>;

struct Net {
  nn::Linear<f32> hidden, out;
  Matrix spare;  ///< Large enough to fill a bucket, so that there is a second.
  nn::LayerNorm<f32> norm;
};

int fail(const Error& error) {
  std::cerr << error.text() + '\n';
  return 1;
}
}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string scene = argv[2];
  const auto world = mpi::World::join();
  if (!world) return fail(world.error());

  Rng data{0}, own{static_cast<unsigned>(world->rank()) + 1};
  const Matrix points = Matrix::normal(data, {100, 8});
  const Labels classes = argmax<1>(points);
  const Net net{nn::Linear<f32>::init(own, 8, 16), nn::Linear<f32>::init(own, 16, 8),
                Matrix::zeros({4096, 1024}), nn::LayerNorm<f32>::init(16)};
  TrainState<Net> state{
      net, Optimizer::sgd(net, {.lr = 0.1, .momentum = 0.9}, {.clip_norm = 1}), {100, 16}};
  if (const auto shared = world->share(state); !shared) return fail(shared.error());

  const auto step = compile([&](TrainState<Net>& s, const Matrix& x, const Labels& y) {
    const auto loss = [&](const Net& n) {
      return cross_entropy(n.out(n.norm(tanh(n.hidden(x)))), y) + mean(n.spare) * mean(x);
    };
    return s.optimizer.step(s.model, world->average(grad(loss)(s.model)));
  });
  for (int i = 0; i < 8; ++i) {
    const std::string event =
        i == 3 && (world->rank() == world->size() - 1 || scene == "skip") ? scene : "";
    const Labels batch = state.sampler.next();
    if (event == "skip") continue;
    if (event == "leave") return 3;
    if (event == "die") std::raise(SIGKILL);
    const auto done = world->agree(step(state, take<0>(points, batch) + (event == "nan" ? NAN : 0),
                                        take<0>(classes, batch) + (event == "label" ? 8 : 0)));
    if (done) continue;
    std::cerr << "rank " + std::to_string(world->rank()) + ", step " + std::to_string(i) + ": " +
                     done.error().text() + '\n';
    if (done.error().code == Errc::runtime_error) return 1;
  }
  const auto saved = world->save(state.model, argv[1]);
  return saved ? 0 : fail(saved.error());
}
