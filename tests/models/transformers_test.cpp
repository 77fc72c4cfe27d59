// Transformers with their published weights, and the layers that they are made of.
// tests/expected/transformers_outputs.py made the expected values.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <fstream>
#include <source_location>
#include <string_view>

#include "support/folder.hpp"
#include "support/memory.hpp"
#include "support/published.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "models/decoding.hpp"
#include "models/embedding.hpp"
#include "models/generation.hpp"
#include "models/vit.hpp"
#include "models/wav2vec2.hpp"
#include "support/checks.hpp"
#include "support/distance.hpp"

namespace {
using namespace checks;
using Catch::Matchers::ContainsSubstring;
using examples::Config;
using examples::Generator;
using Sequence = Tensor<f32, 3>;

struct Expected {
  struct Text {
    Tensor<s64, 1> prompt, greedy;
  };
  struct Attention {
    nn::MultiHeadAttention<f32> layer;
    Sequence x, memory, cross, causal;
  };
  std::vector<Tensor<s64, 1>> sentences;
  Tensor<f32, 2> embeddings, vit;
  Text gpt2, llama;
  Attention attention;
  Tensor<f32, 1> llama3;
};

Expected expected() {
  Expected all;
  all.attention.layer.heads = 2;
  ok(load(all, ONEDNNL_SOURCE_DIR "/tests/data/transformers.safetensors"));
  return all;
}

Generator generator(const std::string& name) {
  return Generator::read(published(name), Config{published(name) / "config.json"}, Precision::f32);
}

Config config_of(const Folder& folder, const char* json) {
  return Config{folder.write("config.json", json)};
}
}  // namespace

TEST_CASE("MiniLM gives transformers' embeddings, whatever the batch, and nearly so in few bits") {
  const auto folder = published("sentence-transformers/all-MiniLM-L6-v2");
  const auto model = examples::Bert::read(folder, Config{folder / "config.json"});
  const Expected all = expected();
  std::vector<std::vector<s64>> texts;
  for (const auto& ids : all.sentences) texts.push_back(ok(ids.to_vector()));
  const examples::Encoder encoder = compile(model);
  CHECK(distance(examples::embed(encoder, texts), all.embeddings) < 1e-3);

  const auto alone = examples::embed(encoder, {texts[1]});
  const auto padded = pad<1>(unsqueeze<0>(all.sentences[1]), 0, 40);
  const auto batch = ok(
      encoder(concat<0>(padded, padded + 2000), tile(unsqueeze<0>(arange<s64>(43) < 3), {2, 1})));
  CHECK(distance(slice<0>(batch, 0, 1), alone) < 1e-5);

  for (const auto& [precision, cosine] :
       {std::pair{Precision::bf16, 0.999}, {Precision::int8, 0.99}})
    CHECK(ok(min(sum<1>(examples::embed(compile(model, {.precision = precision}), texts) *
                        all.embeddings))
                 .item()) > cosine);
  CHECK_THROWS_WITH(examples::embed(encoder, {{101, 30522}}),
                    ContainsSubstring("index 30522 is out of range"));
  CHECK_THROWS_WITH(examples::embed(encoder, {std::vector<s64>(513)}),
                    ContainsSubstring("longer than the model's context"));
}

TEST_CASE("ViT gives transformers' logits") {
  const auto folder = published("google/vit-base-patch16-224");
  const auto pixels = vision::Processor::read(folder)(
      vision::read_image(ONEDNNL_SOURCE_DIR "/examples/data/chelsea.png"));
  const auto fast = compile(examples::ViT::read(folder, Config{folder / "config.json"}));
  CHECK(distance(ok(fast(Tensor<f32, 4>::view(pixels, {1, 3, 224, 224}))), expected().vit) < 1e-3);
}

TEST_CASE("GPT-2 and a Llama give transformers' 64 greedy tokens, from two plans") {
  const Expected all = expected();
  for (const auto& [name, text] : {std::pair{"openai-community/gpt2", all.gpt2},
                                   {"HuggingFaceTB/SmolLM2-135M-Instruct", all.llama}}) {
    Generator model = generator(name);
    Rng rng;
    std::vector<s64> tokens{examples::sample(model.feed(ok(text.prompt.to_vector())), {}, rng)};
    while (tokens.size() < 64)
      tokens.push_back(examples::sample(model.feed({tokens.back()}), {}, rng));
    CHECK(tokens == ok(text.greedy.to_vector()));
    CHECK(model.plans() == 2);
    CHECK_THROWS_WITH(model.feed({-1}), ContainsSubstring("index -1 is out of range"));
    CHECK_THROWS_WITH(model.feed(std::vector<s64>(model.context())),
                      ContainsSubstring("context holds"));
  }
}

TEST_CASE("an unsupported architecture is refused by name, and Llama 3's frequencies are known") {
  const Folder folder;
  CHECK_THROWS_WITH(Generator::read(folder.path(), config_of(folder, R"({"model_type": "mamba"})"),
                                    Precision::f32),
                    ContainsSubstring("\"mamba\" is not supported"));
  const Config config = config_of(
      folder, R"({"rope_theta": 500000, "rope_scaling": {"rope_type": "llama3", "factor": 32,
      "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}})");
  check_near(values(examples::Rotary::read(config, 64).frequencies / expected().llama3),
             std::vector<double>(32, 1));
}

TEST_CASE("sampling follows the temperature and the nucleus") {
  const auto logits = log(make<f32, 1>({1, 9, 0.01F, 4}, {4}));
  Rng rng{1};
  std::vector<double> shares(4);
  // At temperature 2 the odds are 1 : 3 : 0.1 : 2, and the best two reach 0.8.
  for (int i = 0; i < 2000; ++i)
    shares[examples::sample(logits, {.temperature = 2, .top_p = 0.8}, rng)] += 1.0 / 2000;
  check_near(shares, {0, 0.6, 0, 0.4}, 0.025);
  CHECK(shares[0] + shares[2] == 0);
}

TEST_CASE("sampling follows top_k and min_p, and top_p counts what top_k has left") {
  const auto logits = log(make<f32, 1>({2, 4, 1, 3}, {4}));
  const auto drawn = [&](examples::Sampling sampling) {
    sampling.temperature = 1;
    Rng rng{1};
    std::vector<bool> seen(4);
    for (int i = 0; i < 100; ++i) seen[examples::sample(logits, sampling, rng)] = true;
    return seen;
  };
  CHECK(drawn({}) == std::vector{true, true, true, true});
  CHECK(drawn({.top_k = 3}) == std::vector{true, true, false, true});
  CHECK(drawn({.min_p = 0.6}) == std::vector{false, true, false, true});
  // 4 is less than half of 10, and more than half of 7.
  CHECK(drawn({.top_k = 2, .top_p = 0.5}) == std::vector{false, true, false, false});
}

TEST_CASE("MultiHeadAttention is PyTorch's, also a few tokens at a time through a cache") {
  const auto [layer, x, memory, cross, causal] = expected().attention;
  check_near(values(layer(x, memory)), values(cross));
  check_near(values(layer(x, {.causal = true})), values(causal));

  const auto step = compile(layer);
  // What lies beyond the tokens so far is never read.
  const auto unread = Tensor<f32, 4>::full({2, 2, 5, 4}, NAN);
  nn::KeyValueCache<f32> cache{unread, unread}, eager = cache;
  for (const auto& [begin, end] : {std::pair{0, 3}, {3, 4}, {4, 5}}) {
    check_near(values(step(slice<1>(x, begin, end), cache, scalar<s64>(begin))),
               values(slice<1>(causal, begin, end)));
    check_near(values(layer(slice<1>(x, begin, end), eager, scalar<s64>(begin))),
               values(slice<1>(causal, begin, end)));
  }
  CHECK(step.cached_plans() == 2);
  const std::string plan = step.explain();
  CHECK(plan.find("in place") != plan.rfind("in place"));
  check_error(step(slice<1>(x, 0, 1), cache, scalar<s64>(5)), Errc::out_of_range, {"do not fit"});
  check_error(layer(slice<1>(x, 0, 1), eager, scalar<s64>(5)), Errc::out_of_range, {"do not fit"});
  check_near(values(eager.keys), values(cache.keys));
  check_error(nn::MultiHeadAttention<f32>{}(x), Errc::requirement_failed, {"in_proj"});
}

TEST_CASE("rotary turns each pair by its position times its frequency") {
  const auto turned =
      rotary(make<f32, 2>({1, 0, 0, 2}, {1, 4}), rotary_frequencies(4, 100), scalar<s64>(3));
  check_near(values(turned), {std::cos(3.0), -2 * std::sin(0.3), std::sin(3.0), 2 * std::cos(0.3)});
}

TEST_CASE("attention over a long input does not hold its scores") {
  CountingResource memory;
  const auto x = Tensor<f32, 2>::ones({4096, 8});
  const auto fast =
      compile([](const Tensor<f32, 2>& q) { return attention(q, q, q, {.causal = true}); },
              {.engine = ok(Engine::create({.threads = 2, .memory = &memory}))});
  check_near(values(mean(ok(fast(x)))), {1});
  CHECK(memory.bytes < 4096 * 4096 * 4 / 16);
}

struct Recording {
  Tensor<f32, 2> x;
  Sequence y;
};

// tests/expected/wav2vec2.py made the model and its logits.
TEST_CASE("a tiny wav2vec2 gives transformers' logits") {
  const Path folder = ONEDNNL_SOURCE_DIR "/tests/data/wav2vec2";
  Recording known;
  ok(load(known, folder / "case.safetensors"));
  auto model = examples::Wav2Vec2::read(folder, Config{folder / "config.json"});
  check_near(values(model(known.x)), values(known.y));
  check_near(values(compile(model)(known.x)), values(known.y));
  model.filters[0].layer_norm->groups = 0;
  check_error(model(known.x), Errc::invalid_arguments, {"set `groups`"});
}
