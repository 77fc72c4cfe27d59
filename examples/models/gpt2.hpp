// GPT-2, under the keys of Hugging Face's GPT2LMHeadModel.
#pragma once
#include "models/common.hpp"

namespace models {
struct Gpt2 {
  using Sequence = Tensor<f32, 3>;

  /// A linear layer whose file has the weight as [inputs, outputs].
  struct Conv1D {
    Tensor<f32, 2> weight;
    Tensor<f32, 1> bias;

    Sequence operator()(const Sequence& x) const { return linear(x, weight, bias); }
    void describe(Fields& fields) const { fields.transpose(weight); }
  };

  struct Block {
    nn::LayerNorm<f32> ln_1, ln_2;
    Conv1D qkv, out, up, down;

    Sequence operator()(const Sequence& input, Extent heads, nn::KeyValueCache<f32>& cache,
                        const Position& position) const {
      const auto [q, k, v] = chunk<1, 3>(split_heads(qkv(ln_1(input)), 3 * heads));
      const Sequence x = input + out(merge_heads(cache.attend(q, k, v, position)));
      return x + down(gelu_tanh(up(ln_2(x))));
    }
    void describe(Fields& fields) const {
      fields.rename(qkv, "attn.c_attn");
      fields.rename(out, "attn.c_proj");
      fields.rename(up, "mlp.c_fc");
      fields.rename(down, "mlp.c_proj");
    }
  };

  nn::Embedding<f32> wte, wpe;
  std::vector<Block> h;
  nn::LayerNorm<f32> ln_f;
  Extent heads = 0;

  /// The last hidden states of the tokens from `position` on.
  Sequence hidden(const Tensor<s64, 2>& ids, Cache& cache, const Position& position) const {
    Sequence x = wte(ids) + wpe(arange<s64>(ids.shape()[1]) + position);
    for (std::size_t i = 0; i < h.size(); ++i) x = h[i](x, heads, cache.at(i), position);
    return ln_f(x);
  }
  Sequence logits(const Sequence& states) const { return linear(states, wte.weight); }

  /// The logits of the token after the last.
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache& cache,
                            const Position& position) const {
    return squeeze<1>(logits(slice<1>(hidden(ids, cache, position), -1, ids.shape()[1])));
  }

  void describe(Fields& fields) const { fields.prefix("transformer"); }

  Extent context() const { return wpe.weight.shape()[0]; }
  Cache make_cache(Extent capacity) const {
    return models::make_cache(h.size(), {1, heads, capacity, wte.weight.shape()[1] / heads});
  }

  static Gpt2 read(const std::filesystem::path& folder, const Config& config) {
    config.expect("activation_function", "gelu_new");
    if (!config.flag("scale_attn_weights", true) ||
        config.flag("scale_attn_by_inverse_layer_idx", false) ||
        !config.flag("tie_word_embeddings", true))
      config.refuse("only GPT-2's own attention scale and tied embeddings are supported");
    Gpt2 model;
    model.heads = config.count("n_head");
    model.ln_f.eps = config.number("layer_norm_epsilon", 1e-5);
    model.h.resize(config.count("n_layer"));
    for (Block& block : model.h) block.ln_1.eps = block.ln_2.eps = model.ln_f.eps;
    must(load(model, folder, {.convert = true, .ignore = {"lm_head.weight"}}));
    return model;
  }
};
}  // namespace models
