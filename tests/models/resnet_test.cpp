// ResNet-50 with its published weights. tests/expected/resnet.py made the expected logits.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdlib>
#include <source_location>
#include <sstream>
#include <string_view>
#include <thread>

#include "support/memory.hpp"
#include "support/published.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "models/resnet.hpp"
#include "support/checks.hpp"
#include "support/distance.hpp"

namespace {
using namespace checks;
using examples::ResNet;
using Images = Tensor<f32, 4>;

ResNet read_resnet() {
  const auto folder = published("microsoft/resnet-50");
  return ResNet::read(folder, examples::Config{folder / "config.json"});
}

struct Logits {
  Tensor<f32, 2> photo, pattern;
};

Logits pytorchs() {
  Logits logits;
  ok(load(logits, ONEDNNL_SOURCE_DIR "/tests/data/resnet50.safetensors"));
  return logits;
}

Images pattern(Extent batch) {
  const auto index = arange<s64>(batch * 3 * 224 * 224);
  return reshape(cast<f32>((floor_divide(index * index, 7) + index) % 251 - 125) / 64,
                 {batch, 3, 224, 224});
}

Images photo() {
  const auto processor = vision::Processor::read(published("microsoft/resnet-50"));
  return ok(
      Images::from(processor(vision::read_image(ONEDNNL_SOURCE_DIR "/examples/data/chelsea.png")),
                   {1, 3, 224, 224}));
}

int count(const std::string& text, std::initializer_list<std::string_view> words) {
  std::istringstream lines{text};
  int found = 0;
  for (std::string line; std::getline(lines, line);)
    found += std::all_of(words.begin(), words.end(), [&](std::string_view word) {
      return line.find(word) != std::string::npos;
    });
  return found;
}
}  // namespace

TEST_CASE("ResNet-50 gives PyTorch's logits, eagerly and compiled") {
  const ResNet model = read_resnet();
  const Logits expected = pytorchs();
  const auto fast = compile(model);
  CHECK(distance(model(photo()), expected.photo) < 1e-3);
  CHECK(distance(ok(fast(photo())), expected.photo) < 1e-3);
  CHECK(distance(ok(fast(pattern(2))), expected.pattern) < 1e-3);
  CHECK(distance(ok(fast(photo())), model(photo())) < 1e-3);
  CHECK(distance(ok(compile(model, {.route = Route::graph})(photo())), expected.photo) < 1e-3);
}

TEST_CASE("every convolution of ResNet-50 is one kernel with its bias, residual and ReLU") {
  const Route route = GENERATE(Route::graph, Route::fastest);
  const auto fast = compile(read_resnet(), {.route = route});
  ok(fast.warm(pattern(1)));
  const std::string plan = fast.explain();
  INFO(plan);
  CHECK(count(plan, {"= conv (resnet.hpp:", "folded batch_norm + bias"}) == 53);
  if (route == Route::graph) CHECK(count(plan, {"= conv (", "[oneDNN "}) == 53);
  // Those of 3 by 3 with stride 1. For the two on 7 by 7 pixels, it depends on the CPU.
  CHECK(count(plan, {"[native Winograd"}) - count(plan, {",7,7] = conv (", "[native Winograd"}) ==
        (route == Route::graph ? 0 : 11));
  CHECK(count(plan, {"conv (", "relu ("}) == 49);
  CHECK(count(plan, {"conv (", "add (", "relu ("}) == 16);
  CHECK(count(plan, {"relu ("}) == 49);
  CHECK(count(plan, {"ref"}) == 0);
  CHECK(count(plan, {"copy"}) <= (route == Route::graph ? 2 : 1));
}

TEST_CASE("ten batch sizes of ResNet-50 share one set of packed weights") {
  CountingResource memory;
  const auto fast = compile(read_resnet(), {.engine = ok(Engine::create({.memory = &memory})),
                                            .route = GENERATE(Route::graph, Route::fastest)});
  const auto images = [](Extent batch) { return Images::ones({batch, 3, 32, 32}); };
  (void)ok(fast(images(1)));
  const std::int64_t first = memory.bytes;
  CHECK(first > 100'000'000);
  for (Extent batch = 2; batch <= 10; ++batch) (void)ok(fast(images(batch)));
  CHECK(memory.bytes < first * 5 / 4);
}

TEST_CASE("twenty ResNets come and go beside a running one, each with its own answers") {
  const Images input = slice<3>(slice<2>(photo(), 80, 144), 80, 144);
  const auto other = compile(read_resnet()).with_threads(1);
  const auto usual = ok(other(input));
  std::atomic<int> runs = 0, wrong = 0;
  const std::jthread running{[&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++runs)
      if (max(abs(carry(other(input)) - usual)).item() != 0.0F) ++wrong;
  }};

  double settled = 0;
  for (int i = 1; i <= 20; ++i) {
    ResNet model = read_resnet();
    // A different first and last convolution, whose packed weights a stale cache would mix up.
    model.stem.convolution.weight *= 1 + 0.05 * i;
    model.stages.back().layers.back().layer.back().convolution.weight *= 1 + 0.1 * i;
    const auto logits = ok(compile(model, {.route = i % 2 == 0 ? Route::graph : Route::fastest})
                               .with_threads(1)(input));
    CHECK(distance(logits, usual) > 0.01);
    CHECK(distance(logits, model(input)) < 1e-3);
    if (i == 6) settled = private_megabytes();
    if (i == 19 && memory_is_measurable) CHECK(private_megabytes() < settled + 15);
  }
  CHECK(runs > 0);
  CHECK(wrong == 0);
}
