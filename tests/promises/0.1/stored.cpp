// Opens a file of each format as version 0.1 wrote it. Usage: stored FOLDER [write]
#include <filesystem>
#include <map>
#include <span>

#include "expect.hpp"
using namespace onednnl;

namespace {
using Matrix = Tensor<f32, 2>;
using Layer = nn::Linear<f32>;

Matrix ramp(Extent rows, Extent columns) {
  return reshape(arange<f32>(rows * columns) % 17 / 8 - 1, {rows, columns});
}

struct Net {
  Layer first, head;
  Matrix turned, scratch;

  void describe(Fields& fields) const {
    fields.prefix("net");
    fields.rename(first, "layers.0");
    fields.tie(head.weight, first.weight);
    fields.transpose(turned);
    fields.skip(scratch);
  }
};

struct Files {
  std::filesystem::path folder;
  bool writing;

  template <class T>
  T open(const std::string& name, const T& saved, T blank, const SaveOptions& options = {}) const {
    if (writing) ok(save(saved, folder / name, options));
    ok(load(blank, folder / name, LoadOptions{.convert = false, .ignore = {}}));
    return blank;
  }
};

void plain(const Files& files) {
  const Matrix x = ramp(2, 3);
  is(files.open("tensor.npy", x, {}), numbers(x));
  is(files.open("layer.npz", Layer{x}, {}).weight, numbers(x));
  const Metadata note{{"note", "kept"}};
  const Net net = files.open("model.safetensors", Net{{x}, {x}, x, {}}, {}, {.metadata = note});
  is(net.head.weight + net.turned, numbers(2 * x));
  expect(ok(read_metadata(files.folder / "model.safetensors")).at("note") == "kept");
}

void quantized(const Files& files) {
  const Layer layer{ramp(16, 64) / 8, select<0>(ramp(1, 16), 0)};
  const Matrix x = ramp(4, 64);
  struct Scheme {
    std::string name;
    QuantizeOptions options;
    double within;
  };
  const Calibration calibration = ok(calibrate(layer, std::vector{x}));
  for (const auto& [name, options, within] :
       {Scheme{"bf16", {Precision::bf16}, 0.02},
        {"int8", {Precision::int8}, 0.02},
        {"int4", {Precision::int4}, 0.3},
        {"static-int8", {.precision = Precision::static_int8, .calibration = calibration}, 0.1}}) {
    const Quantized<Layer> small = files.open("quantized-1-" + name + ".safetensors",
                                              ok(quantize(layer, options)), Quantized<Layer>{});
    is(small.model().weight, numbers(layer.weight), within / 10);
    is(small(x), numbers(layer(x)), within);
    is(ok(compile(small)(x)), numbers(layer(x)), within);
  }
}

void advance(TrainState<Layer>& state) {
  const Matrix x = take<0>(ramp(8, 3), state.sampler.next()) + Matrix::normal(state.rng, {2, 3});
  const auto loss = [&](const Layer& layer) { return mean(square(layer(x))); };
  ok(state.optimizer.step(state.model, grad(loss)(state.model)));
}

// A run that resumes from the file must go on as one that never stopped.
void checkpoints(const Files& files) {
  const Layer layer{ramp(2, 3)};
  for (const auto& [name, optimizer] :
       {std::pair{"sgd", Optimizer::sgd(layer, {.lr = 0.1, .momentum = 0.9})},
        {"adagrad", Optimizer::adagrad(layer, {.lr = 0.1})},
        {"rmsprop", Optimizer::rmsprop(layer, {.momentum = 0.9})},
        {"adam", Optimizer::adam(layer, {.lr = 0.1}, {.accumulate = 2})}}) {
    const TrainState<Layer> fresh{
        .model = layer, .optimizer = optimizer, .sampler = {8, 2, 5}, .rng = Rng{3}};
    TrainState<Layer> unbroken = fresh;
    for (int i = 0; i < 5; ++i) advance(unbroken);
    auto resumed = files.open(std::string{"training-1-"} + name + ".safetensors", unbroken, fresh);
    for (int i = 0; i < 4; ++i) {
      advance(unbroken);
      advance(resumed);
    }
    is(resumed.model.weight, numbers(unbroken.model.weight));
  }
}
}  // namespace

int main(int argc, char** argv) {
  expect(argc > 1, "usage");
  for (const auto part : {plain, quantized, checkpoints}) part({argv[1], argc > 2});
}
