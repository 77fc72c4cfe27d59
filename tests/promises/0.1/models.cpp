// Layers, compiled functions, engines and training, as version 0.1 has them.
#include <array>
#include <memory_resource>
#include <new>

#include "expect.hpp"
using namespace onednnl;

namespace {
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;
using Signal = Tensor<f32, 3>;

template <class Conv, class Transposed, class Norm, int Rank>
void spatial_layers(Rng& rng, const Shape<Rank>& shape) {
  const Conv down = Conv::init(rng, 2, 4, 2, {.stride = 2}, nn::Bias::no);
  const Transposed up = Transposed::init(rng, 4, 2, 2, {.stride = 2}, nn::Bias::yes);
  const Norm norm = Norm::init(4);
  has_shape(up(norm(down(Tensor<f32, Rank>::ones(shape)))), shape);
  expect(!down.bias && up.bias && down.options.groups == up.options.groups);
  expect(down.weight.size() == up.weight.size() && norm.eps == 1e-5 && norm.momentum == 0.1);
  is(*norm.weight + *norm.bias + norm.running_mean + norm.running_var, {2, 2, 2, 2});
}

void layers(Rng& rng) {
  using namespace nn;
  spatial_layers<Conv1d<f32, 2, 4>, ConvTranspose1d<f32>, BatchNorm1d<f32, 4>>(rng, Shape{1, 2, 2});
  spatial_layers<Conv2d<f32>, ConvTranspose2d<f32>, BatchNorm2d<f32>>(rng, Shape{1, 2, 2, 2});
  spatial_layers<Conv3d<f32>, ConvTranspose3d<f32>, BatchNorm3d<f32>>(rng, Shape{1, 2, 2, 2, 2});
  static_assert(std::is_same_v<Conv<f32, 2>, Conv2d<f32>> &&
                std::is_same_v<ConvTranspose<f32, 2>, ConvTranspose2d<f32>> &&
                std::is_same_v<BatchNorm<f32, 4, 4>, BatchNorm2d<f32>>);

  const Matrix x = ok(Matrix::from({1, 3}, {1, 2}));
  const Vector ones = Vector::ones({2});
  is(Linear<f32>{.weight = x, .bias = Vector::ones({1})}(x), {11});
  has_shape(Linear<f32, 2, 5>::init(rng)(x) + Linear<f32>::init(rng, 2, 5, Bias::no)(x), {1, 5});
  is(LayerNorm<f32>{.weight = ones, .bias = ones, .eps = 0}(x) + LayerNorm<f32, 2>::init()(x),
     {-1, 3});
  is(GroupNorm<f32>{.weight = ones, .bias = ones, .groups = 1, .eps = 0}(x) +
         GroupNorm<f32>::init(1, 2)(x),
     {-1, 3});
  is(RMSNorm<f32>{.weight = ones, .eps = 0}(ones) + RMSNorm<f32>::init(2)(ones), {2, 2});
  const auto table = Embedding<f32>::init(rng, 3, 2);
  is(table(arange<s64>(3)), numbers(table.weight));

  const Signal sequence = Signal::ones({1, 3, 4});
  const RecurrentStackOptions options{
      .layers = 2, .bias = Bias::no, .batch_first = true, .bidirectional = true};
  const RecurrentStack stack = LSTM<f32>::init(rng, 4, 5, options);
  expect(stack.layers.size() == 2 && stack.reverse.size() == 2 && stack.batch_first);
  const LSTM<f32>::State state = stack(sequence).state;
  has_shape(stack(sequence, state).output, {1, 3, 10});
  has_shape(GRU<f32>::init(rng, 4, 5)(sequence).state, {1, 3, 5});
  has_shape(AUGRU<f32>::init(rng, 4, 5)(sequence, Matrix::ones({1, 3})).output, {1, 3, 5});

  auto heads = MultiHeadAttention<f32>::init(rng, 4, 2);
  heads.rotary = rotary_frequencies(2);
  expect(heads.in_proj && !heads.q_proj && !heads.k_proj && !heads.v_proj && heads.out_proj.bias);
  auto cache = KeyValueCache<f32>::zeros({1, heads.heads, 8, 2});
  is(heads(sequence, cache, scalar<s64>(0)), numbers(heads(sequence, {.causal = true})));
  has_shape(heads(sequence, Signal::ones({1, 7, 4})), {1, 3, 4});
  has_shape(cache.attend(cache.keys, cache.keys, cache.values, scalar<s64>(0)), {1, 2, 8, 2});
}

struct Scale {
  Vector factor;
  Vector operator()(const Vector& x) const { return x * factor; }
  Vector undo(const Vector& x) const { return x / factor; }
};
static_assert(model_field<Scale> && callable_with<Scale, Vector> && buffer_or_tensors<Scale>);

template <class Function>
void call_in_every_way(const Function& twice) {
  const Vector x = Vector::ones({2});
  ok(twice.warm(x));
  is(ok(twice.with_threads(1)(x)), {2, 2});
  expect(twice.cached_plans() > 0 && !twice.explain().empty() && twice.attributes().deterministic);
  const Profile profile = ok(twice.profile(x));
  const ProfileStep& step = profile.steps.at(0);
  expect(!step.result.empty() && !step.ops.empty() && !step.kernel.empty());
  expect(step.after.empty() && step.milliseconds >= 0);
  expect(!profile.table().empty() && !profile.dot().empty() && !profile.chrome_trace().empty());
  Runner runner = ok(twice.prepare(x));
  std::array<f32, 2> out{};
  ok(runner(x, out));
  expect(out[1] == 2 && runner.is_realtime() && !runner.explain().empty());
}

void compiling() {
  const Engine engine = ok(Engine::create(
      {.kind = EngineKind::cpu, .threads = 1, .memory = std::pmr::new_delete_resource()}));
  const EngineScope scope{engine};
  expect(Engine::current() == engine && engine.threads() == 1 && engine.kind() != EngineKind::gpu);
  ok(Engine::create(EngineOptions{
      .allocate = [](std::size_t bytes,
                     std::size_t align) { return operator new(bytes, std::align_val_t{align}); },
      .free = [](void* block, std::size_t,
                 std::size_t align) { operator delete(block, std::align_val_t{align}); }}));

  const Scale model{Vector::full({1}, 2)};
  expect(model.factor.engine() == engine);
  const CompileOptions options{
      .engine = engine,
      .precision = Precision::f32,
      .calibration = Calibration{},
      .attributes = Attributes{.accumulation_mode = AccumulationMode::strict,
                               .deterministic = true,
                               .fpmath_mode = FpmathMode::strict},
      .route = Route::fastest,
      .check_finite = false,
      .cache_capacity = 4};
  call_in_every_way(compile(model, options));
  call_in_every_way(Compiled<Vector(Vector)>{compile(model, options)});
  is(ok(compile(model, &Scale::undo, {.route = Route::graph})(Vector::from({4}, {1}))), {2});
  using enum AccumulationMode;
  for (const AccumulationMode mode : {relaxed, any, s32, f32, f16})
    expect(Attributes{mode} != Attributes{});
  for (const auto mode : {FpmathMode::bf16, FpmathMode::f16, FpmathMode::tf32, FpmathMode::any})
    expect(Attributes{.fpmath_mode = mode} != Attributes{});
}

void graphs() {
  Graph graph;
  const Vector x = graph.input<f32, 1>({1}), one = Vector::ones({1});
  is(ok(ok(graph.compile(inputs(x), x + graph.constant(one)))(one)), {2});
}

struct Counter {
  Vector weight = Vector::ones({1});
  Vector fixed = Vector::ones({1});
  Buffer<Vector> calls = Vector::zeros({1});
  nn::Dropout drop{.p = 0};

  Tensor<f32, 0> operator()(const Context& context) const {
    context.update(calls, [](const Vector& old) { return old + 1; });
    Rng rng = context.rng_for(*this);
    return sum(dropout(drop(weight * fixed, context), 0, rng));
  }
  void describe(Fields& fields) const { fields.freeze(fixed); }
};
static_assert(scalar_loss<Tensor<f32, 0>>);

// The gradient is 1, and then each rule's first step is its rate.
void training(Rng& rng) {
  const Counter start;
  const StepOptions step{
      .schedule = Schedule{.warmup = 0, .decay = Decay::step, .steps = 1, .factor = 0.5},
      .clip_norm = 10,
      .accumulate = 1};
  const SgdOptions sgd{.lr = 0.1, .momentum = 0, .nesterov = false, .weight_decay = 0};
  const AdagradOptions adagrad{.lr = 0.1, .eps = 1e-9, .weight_decay = 0};
  const RmspropOptions rmsprop{
      .lr = 0.1, .alpha = 0, .eps = 1e-9, .momentum = 0, .weight_decay = 0};
  const AdamOptions adam{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.5, .eps = 1e-9, .weight_decay = 0};
  const AdamwOptions adamw{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.5, .eps = 1e-9, .weight_decay = 0};
  for (Optimizer optimizer :
       {Optimizer::sgd(start, sgd, step), Optimizer::adagrad(start, adagrad, step),
        Optimizer::rmsprop(start, rmsprop, step), Optimizer::adam(start, adam, step),
        Optimizer::adamw(start, adamw, step)}) {
    Counter model = start;
    const auto loss = [&](const Counter& net) { return net(Context::training(net, rng)); };
    ok(optimizer.step(model, grad(loss)(model)));
    is(concat<0>({model.weight, model.fixed, Vector{model.calls}}), {0.9, 1, 1});
    is(optimizer.steps(), {1});
    optimizer.set_lr(4);
    is(optimizer.lr(), {2});
  }
  for (const Decay decay : {Decay::none, Decay::linear, Decay::cosine})
    is(Optimizer::sgd(start, {1}, {{.decay = decay, .steps = decay == Decay::none ? 0 : 2}}).lr(),
       {1});
  expect(!Context{}.is_training());

  Sampler sampler{4, 4, 7};
  is(sum(sampler.next()), {6});
  ok(sampler.shard(0, 2));
  expect(sampler.epoch() == 1 && sampler.batches() == 1 && sampler.next().size() == 2);
}
}  // namespace

int main() {
  Rng rng;
  layers(rng);
  compiling();
  graphs();
  training(rng);
}
