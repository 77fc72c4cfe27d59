// onednnl.models: a small GPT-2 from its folder, which the readers of other families refuse.
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "../0.1/expect.hpp"
import onednnl.models;
using namespace onednnl;

static_assert(text::causal_lm<models::Llama> && text::causal_lm<models::Gpt2>);
static_assert(requires(models::SentenceEncoder encoder, Result<models::Embeddings> embeddings) {
  embeddings = encoder.encode({"a", "b"}, "query");
  encoder.similarity(embeddings->vectors, embeddings->vectors);
});
static_assert(requires(models::Transcriber transcriber, Result<models::Transcript> transcript) {
  transcript = transcriber.transcribe({}, models::TranscribeOptions{.timestamps = true});
  transcript->segments.at(0).text;
});

namespace {
/// Its block adds nothing, so the logits are the products of the token's normalised row with all.
void write_model(const std::filesystem::path& folder) {
  using Vector = Tensor<f32, 1>;
  const nn::LayerNorm<f32> norm{Vector::full({2}, 1), Vector::zeros({2})};
  const auto zeros = [](Extent outputs) {
    return nn::Linear<f32>{Tensor<f32, 2>::zeros({outputs, 2}), Vector::zeros({outputs})};
  };
  const auto table = ok(Tensor<f32, 2>::from({1, -1, -2, 2, 3, -3}, {3, 2}));
  const models::Gpt2 model{.wte = {table},
                           .wpe = {Tensor<f32, 2>::zeros({8, 2})},
                           .h = {{norm, norm, zeros(6), zeros(2), zeros(2), zeros(2)}},
                           .ln_f = norm,
                           .lm_head = {table}};
  std::filesystem::create_directories(folder);
  ok(save(model, folder / "model.safetensors"));
  std::ofstream{folder / "config.json"} << R"({"model_type": "gpt2", "n_head": 1, "n_layer": 1})";
  std::ofstream{folder / "tokenizer.json"}
      << R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2}, "merges": []}})";
}

template <class Model>
void refuses(const std::filesystem::path& folder) {
  const auto model = Model::read(folder);
  expect(!model && model.error().message.find("gpt2") != std::string::npos, "the refusal");
}
}  // namespace

int main(int argc, char** argv) {
  expect(argc == 2, "usage: pretrained SCRATCH_FOLDER");
  const std::filesystem::path folder = argv[1];
  write_model(folder);
  const models::Gpt2 model = ok(models::Gpt2::read(folder));
  models::Cache<f32> cache = model.make_cache(1, 8);
  is(model(Tensor<s64, 2>::zeros({1, 1}), cache, {Tensor<s64, 1>::zeros({1})}), {2, -4, 6});

  text::Generator generator =
      ok(models::read_generator(folder, models::ModelOptions{.cache = models::CacheDtype::f16}));
  generator.options.max_new_tokens = 2;
  expect(ok(generator.generate({.prompt = "ba"})).tokens == std::vector<s64>{2, 2});

  is(models::activate(models::Activation::squared_relu, ok(Tensor<f32, 1>::from({-1, 3}, {2}))),
     {0, 9});
  refuses<models::Llama>(folder);
  refuses<models::Bert>(folder);
  refuses<models::SentenceEncoder>(folder);
  refuses<models::Whisper>(folder);
  refuses<models::Transcriber>(folder);
}
