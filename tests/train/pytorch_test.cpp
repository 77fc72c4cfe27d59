// Losses, optimisers and whole training runs beside PyTorch's. tests/expected/training.py made the
// expected values.
#include <functional>
#include <optional>

#include "support/checks.hpp"
//
#include "../../bench/nets.hpp"

namespace {
using namespace checks;
using Vector = Tensor<f32, 1>;

template <class Net>
struct Run {
  Net net;
  Tensor<typename Net::Input::value_type, Net::Input::rank + 1> inputs;
  Tensor<s64, 2> labels;
  Vector losses;
  Tensor<f32, 2> logits;
};

struct Expected {
  struct Losses {
    Tensor<f32, 3> x, target;
    Tensor<s64, 2> labels;
    Vector values;
    Tensor<f32, 4> gradients;
  } losses;
  Tensor<f32, 2> descents;
  Run<nets::ResNet> cnn;
  Run<nets::Transformer> transformer;
};

Expected pytorchs() {
  Expected expected;
  ok(load(expected, ONEDNNL_SOURCE_DIR "/tests/data/training.safetensors"));
  return expected;
}

template <class Net>
void check_run(const Run<Net>& run, const Optimizer& optimizer) {
  const auto losses_of = [&](const auto& step, TrainState<Net>& state) {
    std::vector<double> losses;
    for (int i = 0; i < 20; ++i)
      losses.push_back(
          values(step(state, select<0>(run.inputs, i % 2), select<0>(run.labels, i % 2)))[0]);
    return losses;
  };
  const auto furthest = [&](const std::vector<double>& losses) {
    double most = 0;
    for (std::size_t i = 0; const double expected : values(run.losses))
      if (const double gap = std::abs(losses[i++] - expected); !(gap <= most)) most = gap;
    return most;
  };
  TrainState<Net> state{run.net, optimizer};
  CHECK(furthest(losses_of(nets::step<Net>, state)) < 1e-3);
  for (const Route route : {Route::fastest, Route::graph}) {
    state = {run.net, optimizer};
    const auto step = compile(nets::step<Net>, {.route = route});
    CHECK(furthest(losses_of(step, state)) < 1e-3);
    CHECK(step.cached_plans() == 1);
    check_near(values(state.model(select<0>(run.inputs, 0))), values(run.logits), 2e-3);
  }
  state = {run.net, optimizer};
  const double rounded =
      furthest(losses_of(compile(nets::step<Net>, {.precision = Precision::bf16}), state));
  CHECK(rounded > 1e-4);
  CHECK(rounded < 0.1);
}
}  // namespace

TEST_CASE("20 steps of a CNN follow PyTorch's losses and running statistics") {
  const auto run = pytorchs().cnn;
  check_run(run, Optimizer::sgd(run.net, {.lr = 0.02, .momentum = 0.9, .weight_decay = 1e-3}));
}

TEST_CASE("20 steps of a transformer with tied weights follow PyTorch's losses") {
  const auto run = pytorchs().transformer;
  check_run(run, Optimizer::adamw(run.net, {.lr = 3e-3}));
}

TEST_CASE("each optimiser, schedule, clipping and accumulation follows PyTorch's") {
  const Vector start = arange<f32>(6) * 0.5 - 1;
  const std::vector<Optimizer> optimizers{
      Optimizer::sgd(start, {.lr = 0.05}),
      Optimizer::sgd(start, {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1}),
      Optimizer::sgd(start, {.lr = 0.05, .momentum = 0.8, .nesterov = true}),
      Optimizer::adagrad(start),
      Optimizer::adagrad(start, {.lr = 0.1, .eps = 0.1, .weight_decay = 0.2}),
      Optimizer::rmsprop(start),
      Optimizer::rmsprop(
          start, {.lr = 0.02, .alpha = 0.9, .eps = 0.01, .momentum = 0.5, .weight_decay = 0.1}),
      Optimizer::adam(start),
      Optimizer::adam(start,
                      {.lr = 0.05, .beta1 = 0.8, .beta2 = 0.9, .eps = 0.01, .weight_decay = 0.3}),
      Optimizer::adamw(start, {.lr = 0.05}),
      Optimizer::adamw(start, {.lr = 0.05, .beta1 = 0, .beta2 = 0.9, .weight_decay = 0.5}),
      Optimizer::sgd(start, {.lr = 0.05}, {.schedule = {4, Decay::cosine, 8, 0.1}}),
      Optimizer::sgd(start, {.lr = 0.05}, {.schedule = {0, Decay::linear, 6, 0.25}}),
      Optimizer::sgd(start, {.lr = 0.05}, {.schedule = {0, Decay::step, 5, 0.5}}),
      Optimizer::sgd(start, {.lr = 0.05}, {.clip_norm = 4}),
      Optimizer::adam(start, {.lr = 0.05}, {.clip_norm = 3, .accumulate = 3})};
  const auto step = [](Vector& x, Optimizer& optimizer, const Tensor<f32, 0>& call) {
    return optimizer.step(
        x, grad([&](const Vector& at) { return sum(at * at + 2 * sin(at + call)); })(x));
  };
  const auto fast = compile(step);
  const Tensor<f32, 2> expected = pytorchs().descents;
  REQUIRE(expected.shape()[0] == std::ssize(optimizers));
  for (Extent i = 0; i < std::ssize(optimizers); ++i) {
    for (const bool compiled : {false, true}) {
      INFO("optimiser " << i << (compiled ? ", compiled" : ""));
      Vector x = start;
      Optimizer optimizer = optimizers[i];
      for (int call = 1; call <= 12; ++call)
        ok(compiled ? fast(x, optimizer, scalar<f32>(call))
                    : step(x, optimizer, scalar<f32>(call)));
      check_near(values(x), values(select<0>(expected, i)), 2e-5);
    }
  }
  CHECK(fast.cached_plans() <= optimizers.size());
}

TEST_CASE("each loss and its gradient is PyTorch's") {
  const Expected::Losses given = pytorchs().losses;
  const auto& [start, target, labels, expected, gradients] = given;
  using X = const Tensor<f32, 3>&;
  const std::vector<std::function<Tensor<f32, 0>(X)>> losses{
      [&](X x) { return cross_entropy(x, labels); },
      [&](X x) { return cross_entropy<Reduction::sum>(x, labels, {.label_smoothing = 0.2}); },
      [&](X x) {
        return cross_entropy(x, abs(labels) % 4, {.ignore_index = 2, .label_smoothing = 0.1});
      },
      [&](X x) { return sum(square(cross_entropy<Reduction::none>(x, cast<s32>(labels)))); },
      [&](X x) { return binary_cross_entropy_with_logits(x, target); },
      [&](X x) { return mse_loss(x, target); },
      [&](X x) { return l1_loss<Reduction::sum>(x, target); },
      [&](X x) { return huber_loss(x, target, 1.5); }};
  for (Extent i = 0; i < expected.size(); ++i) {
    INFO("loss " << i);
    for (const auto& [value, gradient] :
         {value_and_grad(losses.at(i))(start), ok(compile(value_and_grad(losses[i]))(start))}) {
      check_near(values(value), values(select<0>(expected, i)));
      check_near(values(gradient), values(select<0>(gradients, i)));
    }
  }
  check_error(cross_entropy(start, labels + 2), Errc::out_of_range, {"cross_entropy", "index 5"});
  check_error(mse_loss(start, slice<2>(target, 0, 1)), Errc::invalid_shape, {"[3,4,2]", "[3,4,1]"});
}
