// Adapters of low rank beside PEFT's. tests/expected/lora.py made the expected values.
#include <fstream>
#include <iterator>
#include <numbers>

#include "support/folder.hpp"
//
#include "support/ways.hpp"

namespace {
using namespace checks;
using Matrix = Tensor<f32, 2>;

struct Block {
  nn::Linear<f32> q_proj, k_proj, v_proj;
};

struct Net {
  std::vector<Block> layers;

  Matrix operator()(Matrix x) const {
    for (const Block& block : layers) x = x + block.v_proj(tanh(block.q_proj(x)) * block.k_proj(x));
    return x;
  }
};

struct Recorded {
  Net net;
  Matrix x, y, slope;
};

Recorded recorded() {
  Recorded all;
  ok(load(all, data_file("lora/base.safetensors")));
  return all;
}

std::string contents_of(const Path& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

/// The keys of PEFT's file, spelled without `Lora`.
struct PeftFile {
  struct Pair {
    nn::Linear<f32> down, up;
    void describe(Fields& fields) const {
      fields.rename(down, "lora_A");
      fields.rename(up, "lora_B");
    }
  };
  struct Layer {
    Pair q_proj, v_proj;
  };
  std::vector<Layer> layers;

  void describe(Fields& fields) const { fields.rename(layers, "base_model.model.layers"); }
};

/// Trains adapters until the model gives `y`, and checks that they merge to the same model.
Lora check_training(const Net& net, const Matrix& x, const Matrix& y) {
  Rng rng{1};
  const Lora start = ok(Lora::init(net, rng, {.rank = 4, .alpha = 6}));
  const auto before = values(net(x));
  check_near(values(with_lora(net, start)(x)), before);
  TrainState<Lora> state{start, Optimizer::adamw(start, {.lr = 0.01})};
  const auto step = compile([&](TrainState<Lora>& now) -> Result<Tensor<f32, 0>> {
    const auto [loss, gradient] = value_and_grad(
        [&](const Lora& lora) { return mean(square(with_lora(net, lora)(x) - y)); })(now.model);
    if (auto done = now.optimizer.step(now.model, gradient); !done) return Failure{done.error()};
    return loss;
  });
  const double first = values(step(state))[0];
  check_near({first}, values(mean(square(net(x) - y))), 1e-4);
  for (int turn = 0; turn < 100; ++turn) (void)ok(step(state));
  CHECK(values(net(x)) == before);

  const Net merged = ok(merge_lora(net, state.model));
  CHECK(values(mean(square(merged(x) - y)))[0] < first / 10);
  check_all_ways(
      values(merged(x)), 2e-4, [&](const Matrix& in) { return with_lora(net, state.model)(in); },
      x);
  CHECK(values(merged.layers[0].k_proj.weight) == values(net.layers[0].k_proj.weight));
  return state.model;
}
}  // namespace

TEST_CASE("an adapter of PEFT's gives its outputs and gradients, applied or merged") {
  const Recorded all = recorded();
  const Lora lora = ok(Lora::read(data_file("lora")));
  const auto run = [&](const Lora& given, const Matrix& x) { return with_lora(all.net, given)(x); };
  check_all_ways(values(all.y), 1e-5, run, lora, all.x);
  check_near(values(ok(merge_lora(all.net, lora))(all.x)), values(all.y));
  REQUIRE(lora.layers[0].key == "layers.0.q_proj");
  const Lora gradient =
      grad([&](const Lora& given) { return sum(square(run(given, all.x))); })(lora);
  check_near(values(gradient.layers[0].a), values(all.slope), 1e-4);
}

TEST_CASE("training changes the adapters alone, and they are saved under PEFT's keys") {
  const Recorded all = recorded();
  const Lora lora = check_training(all.net, all.x, all.y);
  const Folder folder;
  ok(lora.write(folder / "written"));
  ok(save(lora, folder / "saved.safetensors"));
  PeftFile theirs;
  ok(load(theirs, data_file("lora/adapter_model.safetensors")));
  for (const char* name : {"written/adapter_model.safetensors", "saved.safetensors"}) {
    PeftFile ours;
    ok(load(ours, folder / name, {.ignore = {"onednnl.setting.*"}}));
    REQUIRE(ours.layers.size() == theirs.layers.size());
    CHECK(values(ours.layers[0].q_proj.down.weight) == values(lora.layers[0].a));
    CHECK(values(ours.layers[1].v_proj.up.weight) == values(lora.layers[3].b));
  }
  const Lora again = ok(Lora::read(folder / "written"));
  CHECK(again.scale == 1.5);
  CHECK(values(with_lora(all.net, again)(all.x)) == values(with_lora(all.net, lora)(all.x)));
}

TEST_CASE("adapters train on quantized weights") {
  Rng rng{2};
  const auto layer = [&] { return nn::Linear<f32>::init(rng, 160, 160); };
  const Folder folder;
  ok(save(ok(quantize(Net{{{layer(), layer(), layer()}}}, {Precision::int4})),
          folder / "small.safetensors"));
  Net net;
  ok(load(net, folder / "small.safetensors"));
  const Matrix x = Matrix::normal(rng, {3, 160});
  check_training(net, x, x + Matrix::normal(rng, {3, 160}));
}

TEST_CASE("adapters that do not fit, and settings that are not supported, are refused") {
  const Recorded all = recorded();
  Rng rng;
  check_error(Lora::init(all.net, rng, {.targets = {"q_proj", "proj"}}), Errc::key_mismatch,
              {"named", "proj"});
  check_error(Lora::init(all.net, rng, {.rank = 0}), Errc::invalid_arguments, {"rank 0"});
  Lora lora = ok(Lora::read(data_file("lora")));
  lora.layers[0].key = "layers.0.v_proj";
  check_error(merge_lora(all.net, lora), Errc::invalid_shape, {"lora_A"});
  lora.layers[0].key = "layers.2.q_proj";
  check_error(with_lora(all.net, lora)(all.x), Errc::key_mismatch, {"layers.2.q_proj"});

  const Folder folder;
  folder.write("adapter_model.safetensors",
               contents_of(data_file("lora/adapter_model.safetensors")));
  const auto read_with = [&](const std::string& setting) {
    folder.write("adapter_config.json", R"({"lora_alpha":5,)" + setting + "}");
    return Lora::read(folder.path());
  };
  check_near({ok(read_with(R"("use_rslora":true)")).scale}, {5 / std::numbers::sqrt2});
  check_error(read_with(R"("use_dora":true)"), Errc::invalid_file, {"use_dora"});
  check_error(read_with(R"("alpha_pattern":{"q_proj":3})"), Errc::invalid_file, {"alpha_pattern"});
  check_error(read_with(R"("peft_type":"IA3")"), Errc::invalid_file, {"IA3"});
}
