// Transformers with their published weights, and the layers that they are made of.
// tests/expected/transformers_outputs.py made the expected values.
#include <catch2/catch_test_macros.hpp>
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
#include "models/vit.hpp"
#include "models/wav2vec2.hpp"
#include "support/checks.hpp"
#include "support/distance.hpp"

namespace {
using namespace checks;
using examples::Config;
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
};

Expected expected() {
  Expected all;
  all.attention.layer.heads = 2;
  ok(load(all, ONEDNNL_SOURCE_DIR "/tests/data/transformers.safetensors"));
  return all;
}

}  // namespace

TEST_CASE("MiniLM gives transformers' embeddings, whatever the batch, and nearly so in few bits") {
  using models::Bert;
  const auto model = ok(Bert::read(published("sentence-transformers/all-MiniLM-L6-v2")));
  const Expected all = expected();
  // The unit vector of a text that has so much padding.
  const auto embed = [](const auto& encoder, const Tensor<s64, 1>& ids, Extent padding = 0) {
    const Extent length = ids.shape()[0];
    const auto states =
        encoder(as<Bert::batch, Bert::token>(pad<1>(unsqueeze<0>(ids), 0, padding)),
                as<Bert::batch, Bert::token>(unsqueeze<0>(arange<s64>(length + padding) < length)));
    const auto total = sum<0>(slice<0>(select<0>(ok(states), 0), 0, length));
    return total / sqrt(sum(square(total)));
  };
  const auto encoder = compile(model);
  for (Extent i = 0; i < std::ssize(all.sentences); ++i)
    CHECK(distance(embed(encoder, all.sentences[i]), select<0>(all.embeddings, i)) < 1e-3);
  CHECK(distance(embed(encoder, all.sentences[1], 40), embed(encoder, all.sentences[1])) < 1e-5);

  for (const auto& [precision, cosine] :
       {std::pair{Precision::bf16, 0.999}, {Precision::int8, 0.99}}) {
    const auto narrow = compile(model, {.precision = precision});
    for (Extent i = 0; i < std::ssize(all.sentences); ++i)
      CHECK(ok(sum(embed(narrow, all.sentences[i]) * select<0>(all.embeddings, i)).item()) >
            cosine);
  }
  check_error(encoder(Bert::Ids::from({101, 30522}, {1, 2}), Bert::Mask::ones({1, 2})),
              Errc::out_of_range, {"index 30522 is out of range"});
  check_error(encoder(Bert::Ids::zeros({1, 513}), Bert::Mask::ones({1, 513})),
              Errc::requirement_failed, {"longer than the model's context"});
}

TEST_CASE("ViT gives transformers' logits") {
  const auto folder = published("google/vit-base-patch16-224");
  const auto pixels = vision::Processor::read(folder)(
      vision::read_image(ONEDNNL_SOURCE_DIR "/examples/data/chelsea.png"));
  const auto fast = compile(examples::ViT::read(folder, Config{folder / "config.json"}));
  CHECK(distance(ok(fast(Tensor<f32, 4>::view(pixels, {1, 3, 224, 224}))), expected().vit) < 1e-3);
}

TEST_CASE("GPT-2 and a Llama give transformers' 64 greedy tokens") {
  const Expected all = expected();
  for (const auto& [name, known] : {std::pair{"openai-community/gpt2", all.gpt2},
                                    {"HuggingFaceTB/SmolLM2-135M-Instruct", all.llama}}) {
    auto model = ok(models::read_generator(published(name)));
    model.options = {.max_new_tokens = 64};
    CHECK(ok(model.generate({.tokens = ok(known.prompt.to_vector())})).tokens ==
          ok(known.greedy.to_vector()));
    check_error(model.logits({-1}), Errc::out_of_range, {"-1"});
    check_error(model.logits(std::vector<s64>(model.context_length() + 1)), Errc::out_of_range,
                {"context"});
  }
}

TEST_CASE("an unsupported architecture is refused by name") {
  const Folder folder;
  folder.write("config.json", R"({"model_type": "mamba"})");
  check_error(models::read_generator(folder.path()), Errc::unimplemented, {"mamba"});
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
