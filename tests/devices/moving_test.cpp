// `to`, and what follows a model to its engine. No test here has an `EngineScope`.
#include "devices/support.hpp"

using namespace devices;

namespace {
struct Tied {
  Matrix first, second, unset;
};

Result<Tensor<f32, 0>> train_step(TrainState<Classifier>& state, const Images& x,
                                  const Tensor<s64, 1>& labels) {
  const auto [loss, gradient] = value_and_grad([&](const Classifier& net) {
    return cross_entropy(net(x, Context::training(net, state.rng)), labels);
  })(state.model);
  if (auto done = state.optimizer.step(state.model, gradient); !done) return Failure{done.error()};
  return loss;
}
}  // namespace

TEST_CASE("a tensor moves there and back in any layout") {
  const Engine &engine = chosen_engine(), cpu = Engine::current();
  const Matrix x = make<f32, 2>({1, 2, 3, 4, 5, 6}, {2, 3});
  for (const Matrix& view :
       {x, Matrix{transpose<1, 0>(x)}, Matrix{slice<1>(x, 1, 3)}, Matrix{slice<0>(x, 0, 0)},
        Matrix{broadcast_to(slice<0>(x, 1, 2), Shape<2>{2, 3})}}) {
    const Matrix there = to(engine, view), back = to(cpu, there);
    CHECK((there.engine() == engine && back.engine() == cpu && there.shape() == view.shape()));
    CHECK(values(there) == values(view));
    CHECK(values(back) == values(view));
  }
  check_error(to(engine, Matrix{}), Errc::uninitialised, {"to"});
  check_error(compile([&](const Matrix& y) { return to(engine, y); })(x), Errc::invalid_graph,
              {"one engine"});
}

TEST_CASE("a model moves with one line, and compiles and runs as before") {
  const Engine& engine = chosen_engine();
  const Classifier model = Classifier::init(), moved = ok(to(engine, model));
  const Images x = sample_images(), there = to(engine, x);
  CHECK(model.head.weight.engine() == Engine::current());
  check_near(values(moved(there)), values(model(x)));
  const auto fast = compile(moved);
  CHECK(ok(fast(there)).engine() == engine);
  check_near(values(fast(there)), values(model(x)));
  check_error(fast(x), Errc::invalid_arguments,
              {"a tensor f32[", "the CPU", engine.name(), "`to`", "`EngineScope`"});
  check_error(compile(model)(there), Errc::invalid_arguments, {"the CPU", engine.name()});

  // One function serves both engines, with a plan for each.
  const auto twice = compile([](const Images& y) { return cumsum<3>(y * 2); });
  for (int turn = 0; turn < 2; ++turn) check_near(values(twice(there)), values(twice(x)));
  CHECK(twice.cached_plans() == 2);
}

TEST_CASE("tied weights stay tied, and a load leaves a model on its engine") {
  const Engine& engine = chosen_engine();
  const Matrix weight = make<f32, 2>({1, 2, 3, 4}, {2, 2});
  const Tied tied = ok(to(engine, Tied{weight, transpose<1, 0>(weight), {}}));
  int blocks = 0;
  const Engine counting =
      ok(Engine::create({.allocate =
                             [&](std::size_t, std::size_t alignment) {
                               return ++blocks, std::aligned_alloc(alignment, 64);
                             },
                         .free = [](void* block, std::size_t, std::size_t) { std::free(block); }}));
  CHECK((to(counting, tied).has_value() && blocks == 1));
  CHECK(values(tied.second) == std::vector<double>{1, 3, 2, 4});
  check_error(tied.unset, Errc::uninitialised, {});

  const Folder folder;
  ok(save(nn::Linear<f32>{weight + 1, Vector::ones({2})}, folder / "layer.safetensors"));
  auto layer = ok(to(engine, nn::Linear<f32>{weight, Vector::zeros({2})}));
  ok(load(layer, folder / "layer.safetensors"));
  CHECK((layer.weight.engine() == engine && layer.bias->engine() == engine));
  CHECK(values(layer.weight) == std::vector<double>{2, 3, 4, 5});
}

TEST_CASE("a quantized model moves with its codes") {
  const Engine& engine = chosen_engine();
  const auto small = ok(quantize(Classifier::init(), {Precision::int4}));
  const auto fast = compile(ok(to(engine, small)), {.attributes = unrounded});
  check_near(values(fast(to(engine, sample_images()))),
             values(compile(small, {.attributes = unrounded})(sample_images())));
  CHECK(has(fast.explain(), "int4"));
}

TEST_CASE("a moved model trains as on the CPU, and a bad gradient changes nothing") {
  const Engine& engine = chosen_engine();
  const auto state_for = [](const Classifier& model) {
    return TrainState<Classifier>{
        model, Optimizer::sgd(model, {.lr = 0.01, .momentum = 0.9}, {.clip_norm = 1}),
        Sampler{6, 3}, Rng{1}};
  };
  auto here = state_for(Classifier::init());
  auto there = ok(to(engine, here));
  const Images x = sample_images();
  const auto labels = make<s64, 1>({3, 1, 39}, {3});
  const auto step = compile(train_step);
  for (int turn = 0; turn < 3; ++turn) {
    check_near(values(step(here, x, labels)),
               values(step(there, to(engine, x), to(engine, labels))), 1e-4);
    const auto batch = there.sampler.next();
    CHECK((batch.engine() == engine && values(batch) == values(here.sampler.next())));
  }
  CHECK(!has(step.explain(), "[host"));
  const auto weights = values(there.model.convolution.weight);
  check_near(weights, values(here.model.convolution.weight), 1e-4);

  (void)ok(step(there, to(engine, x / 0), to(engine, labels)));
  check_error(engine.wait(), Errc::not_finite, {"the gradient of", "nothing was changed"});
  CHECK(values(there.model.convolution.weight) == weights);
  CHECK(values(there.optimizer.steps()) == std::vector<double>{3});

  // A loop that never reads its loss still hears of a bad label, and keeps its checkpoint.
  const Folder folder;
  (void)ok(step(there, to(engine, x), to(engine, labels + 1)));
  check_error(save(there, folder / "run.safetensors"), Errc::out_of_range, {"40", "is written"});
  ok(load(here, folder / "run.safetensors"));
  CHECK(values(here.model.convolution.weight) == weights);
}

TEST_CASE("an optimiser follows its model, and an eager step reports a bad gradient at once") {
  const Engine& engine = chosen_engine();
  Vector weight = to(engine, make<f32, 1>({1, 2}, {2}));
  Optimizer optimizer = Optimizer::sgd(weight, {.lr = 1});
  optimizer.set_lr(0.5);
  ok(optimizer.step(weight, Vector{weight * 4}));
  check_error(optimizer.step(weight, Vector{weight / 0}), Errc::not_finite, {"gradient"});
  CHECK(values(weight) == std::vector<double>{-1, -2});
}

TEST_CASE("eager gradients, random numbers and quantizing follow their tensors") {
  const Engine& engine = chosen_engine();
  Rng here{5}, there = ok(to(engine, here));
  const Vector x = Vector::normal(there, {4});
  CHECK(x.engine() == engine);
  check_near(values(x), values(Vector::normal(here, {4})));
  CHECK(values(Vector::uniform(there, {4})) == values(Vector::uniform(here, {4})));
  const auto loss = [](const Vector& y) { return sum(y * y + arange<f32>(4)); };
  check_near(values(grad(loss)(x)), values(x * 2));

  const auto layer = nn::Linear<f32>::init(there, 4, 3);
  TrainState<nn::Linear<f32>> state{layer, Optimizer::sgd(layer, {.lr = 1}), {}, there};
  const Context context = Context::training(layer, state.rng);
  const auto gradient =
      grad([&](const nn::Linear<f32>& net) { return sum(net(nn::Dropout{0.5}(x, context))); });
  ok(state.optimizer.step(state.model, gradient(state.model)));
  check_near(values(*state.model.bias), values(*layer.bias - 1));

  const Classifier model = ok(to(engine, Classifier::init()));
  const Images images = to(engine, sample_images());
  const auto small =
      ok(quantize(model, {Precision::static_int8, ok(calibrate(model, std::vector{images}))}));
  check_near(values(compile(small)(images)), values(model(images)), 0.1);
}
