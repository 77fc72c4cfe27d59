// Caches with a position for each sequence, the newer parts of attention, and LoRA.
#include <filesystem>

#include "../0.1/expect.hpp"
using namespace onednnl;

static_assert(cache_dtype<s8, f32> && cache_dtype<bf16, bf16> && !cache_dtype<f32, bf16>);

namespace {
using Heads = Tensor<f32, 4>;

struct Model {
  nn::Linear<f32> q_proj;
};

// With equal keys, attention gives the mean of the values that it sees.
void caches() {
  auto cache = nn::KeyValueCache<f16>::zeros({2, 1, 4, 1});
  const auto attend = [&](const std::vector<f32>& values, const std::vector<s64>& start,
                          const std::vector<s64>& rows, const AttentionOptions& options = {}) {
    const Heads v = ok(Heads::from(values, {std::ssize(values), 1, 1, 1}));
    const nn::Positions positions{ok(Tensor<s64, 1>::from(start, {std::ssize(start)})),
                                  ok(Tensor<s64, 1>::from(rows, {std::ssize(rows)}))};
    return cache.attend(v * 0, v * 0, v, positions, options);
  };
  is(attend({2}, {0}, {1}), {2});
  is(attend({10, 4}, {0, 1}, {0, 1}), {10, 3});
  is(attend({8}, {2}, {1}, {.window = 2, .soft_cap = 30}), {6});
  ok(cache.resize(3, 8, 3));
  ok(cache.copy_tokens(0, 2, 0, 1));
  ok(cache.reorder({1, 0, 2}, 3));
  is(attend({2, 20, 30}, {3, 1, 1}, {0, 1, 2}), {4, 15, 20});
}

void layers(Rng& rng) {
  const RotaryOptions neighbours{.interleaved = true};
  is(rotary(ok(Tensor<f32, 2>::from({1, 0, 0, 0}, {1, 4})), Tensor<f32, 1>::full({2}, 1), 1,
            neighbours),
     {std::cos(1), std::sin(1), 0, 0});
  const auto layer = nn::MultiHeadAttention<f32>::init(rng, 4, 2);
  const auto x = Tensor<f32, 3>::normal(rng, {1, 2, 4}), y = Tensor<f32, 3>::normal(rng, {1, 3, 4});
  const nn::ProjectedMemory<f32> memory = layer.project_memory(y);
  is(layer(x, memory), numbers(layer(x, y)));
}

void adapters(Rng& rng, const std::filesystem::path& folder) {
  const Model model{{ok(Tensor<f32, 2>::from({1, 2}, {1, 2}))}};
  const auto x = Tensor<f32, 2>::full({1, 2}, 1);
  Lora lora = ok(Lora::init(model, rng, LoraOptions{.rank = 1, .alpha = 2, .targets = {"q_proj"}}));
  is(with_lora(model, lora).q_proj(x), {3});
  lora.layers.at(0).a = ok(Tensor<f32, 2>::from({3, 4}, {1, 2}));
  lora.layers.at(0).b = Tensor<f32, 2>::full({1, 1}, 5);
  is(with_lora(model, lora).q_proj(x), {73});
  ok(lora.write(folder));
  is(ok(merge_lora(model, ok(Lora::read(folder)))).q_proj.weight, {31, 42});
}
}  // namespace

int main(int argc, char** argv) {
  expect(argc == 2, "usage: caches SCRATCH_FOLDER");
  Rng rng{1};
  caches();
  layers(rng);
  adapters(rng, argv[1]);
}
