// Weights of bf16 and f16 that stay so in a model of f32, beside the same weights once widened.
#include <optional>

#include "io/files.hpp"

using namespace checks;
using namespace files;

namespace {
using Matrix = Tensor<f32, 2>;
using Ids = Tensor<s64, 1>;

/// Each weight is large enough to stay as it is stored.
template <class D>
struct Net {
  nn::Embedding<D> table;
  nn::Linear<D> hidden;
  Tensor<D, 4> filters;

  Matrix operator()(const Ids& ids) const {
    const Matrix x = tanh(hidden(table(ids)));
    const Matrix mixed = flatten<1>(conv(reshape(x, {-1, 15, 3, 3}), filters));
    return linear(mixed, static_cast<const Matrix&>(table.weight));
  }
};

struct Twins {
  Net<f32> stored, widened;
};

template <class Half>
Twins twins_in(const Path& path) {
  Rng rng{1};
  const Tensor<Half, 2> table = cast<Half>(Matrix::normal(rng, {141, 130})),
                        weight = cast<Half>(Matrix::normal(rng, {135, 130}) / 12);
  const Tensor<Half, 1> bias = cast<Half>(Tensor<f32, 1>::normal(rng, {135}));
  const Tensor<Half, 4> filters = cast<Half>(Tensor<f32, 4>::normal(rng, {130, 15, 3, 3}) / 100);
  ok(save(Net<Half>{{table}, {weight, bias}, filters}, path));
  Twins twins{
      .stored = {},
      .widened = {{cast<f32>(table)}, {cast<f32>(weight), cast<f32>(bias)}, cast<f32>(filters)}};
  check_error(load(twins.stored, path), Errc::invalid_data_type, {"convert"});
  ok(load(twins.stored, path, {.convert = true}));
  return twins;
}

void for_both_halves(void (*check)(const Net<f32>& stored, const Net<f32>& widened, const Ids&)) {
  const Folder folder;
  for (const auto twins_of : {twins_in<bf16>, twins_in<f16>}) {
    INFO((twins_of == twins_in<bf16> ? "bf16" : "f16"));
    const auto [stored, widened] = twins_of(folder / "halves.safetensors");
    check(stored, widened, make<s64, 1>({140, 0, 17, 17, 99}, {5}));
  }
}

Numbers weights_of(const Net<f32>& net) {
  const Matrix& table = net.table.weight;
  return values(concat<0>(std::vector<Tensor<f32, 1>>{flatten(table), flatten(net.hidden.weight),
                                                      *net.hidden.bias, flatten(net.filters)}));
}

Result<void> descend(TrainState<Net<f32>>& state, const Ids& ids) {
  const auto loss = [&](const Net<f32>& net) { return cross_entropy(net(ids), ids); };
  return state.optimizer.step(state.model, grad(loss)(state.model));
}
}  // namespace

TEST_CASE("stored halves compute as the widened weights do", "[vectors]") {
  for_both_halves([](const Net<f32>& stored, const Net<f32>& widened, const Ids& ids) {
    const Numbers expected = values(widened(ids));
    check_near(values(stored(ids)), expected);
    const auto fast = compile(stored);
    check_near(values(fast(ids)), expected);
    CHECK(fast.explain().find("packed stored_") != std::string::npos);
    check_near(values(compile(stored, {.route = Route::graph})(ids)), expected);
    const auto of_argument = compile([](const Net<f32>& net, const Ids& at) { return net(at); });
    check_near(values(of_argument(stored, ids)), expected);
    for (const Precision precision : {Precision::bf16, Precision::int8}) {
      INFO("precision " << static_cast<int>(precision));
      check_near(values(compile(stored, {.precision = precision})(ids)),
                 values(compile(widened, {.precision = precision})(ids)));
    }
  });
}

TEST_CASE("stored halves that are packed in several parts keep their rows in order") {
  Rng rng{2};
  const Tensor<bf16, 2> weight = cast<bf16>(Matrix::normal(rng, {2501, 515}));
  const Folder folder;
  ok(save(nn::Linear<bf16>{weight}, folder / "long.safetensors"));
  nn::Linear<f32> layer;
  ok(load(layer, folder / "long.safetensors", {.convert = true}));
  const Matrix x = Matrix::normal(rng, {2, 515});
  check_near(values(compile(layer)(x)), values(linear(cast<f64>(x), cast<f64>(weight))), 1e-4);
}

TEST_CASE("stored halves are saved without loss, also over their own file") {
  const Folder folder;
  const Path path = folder / "model.safetensors";
  for (const auto twins_of : {twins_in<bf16>, twins_in<f16>}) {
    const auto [stored, widened] = twins_of(path);
    ok(save(stored, path));
    Net<f32> again;
    ok(load(again, path));
    check_near(weights_of(again), weights_of(widened), 0);
    check_near(weights_of(stored), weights_of(widened), 0);
  }
}

TEST_CASE("stored halves are trained in f32") {
  for_both_halves([](const Net<f32>& stored, const Net<f32>& widened, const Ids& ids) {
    const auto start = [](const Net<f32>& net) {
      return TrainState<Net<f32>>{net, Optimizer::sgd(net, {.lr = 0.1, .momentum = 0.9})};
    };
    auto expected = start(widened), eager = start(stored), compiled = start(stored);
    const auto step = compile(descend);
    for (int turn = 0; turn < 2; ++turn) {
      ok(descend(expected, ids));
      ok(descend(eager, ids));
      ok(step(compiled, ids));
    }
    CHECK((weights_of(expected.model) != weights_of(widened)));
    check_near(weights_of(eager.model), weights_of(expected.model), 1e-6);
    check_near(weights_of(compiled.model), weights_of(expected.model), 1e-6);
    check_near(weights_of(stored), weights_of(widened), 0);
  });
}

TEST_CASE("stored halves are quantized and calibrated as the widened weights are") {
  for_both_halves([](const Net<f32>& stored, const Net<f32>& widened, const Ids& ids) {
    const auto options = [&](const Net<f32>& net, Precision precision) {
      return QuantizeOptions{precision, precision == Precision::static_int8
                                            ? ok(calibrate(net, std::vector{ids}))
                                            : Calibration{}};
    };
    const Folder folder;
    for (const Precision precision :
         {Precision::bf16, Precision::int8, Precision::int4, Precision::static_int8}) {
      INFO("precision " << static_cast<int>(precision));
      const auto expected = ok(quantize(widened, options(widened, precision)));
      ok(save(ok(quantize(stored, options(stored, precision))), folder / "small.safetensors"));
      Quantized<Net<f32>> small;
      ok(load(small, folder / "small.safetensors"));
      check_near(weights_of(small.model()), weights_of(expected.model()), 1e-6);
      check_near(values(compile(small)(ids)), values(compile(expected)(ids)));
    }
    const auto calibrated = [&](const Net<f32>& net) {
      const auto [precision, calibration] = options(net, Precision::static_int8);
      return values(compile(net, {.precision = precision, .calibration = calibration})(ids));
    };
    check_near(calibrated(stored), calibrated(widened));
  });
}
