// GPT-2, under the keys of Hugging Face's GPT2LMHeadModel.
#pragma once
#include "models/activation.hpp"
#include "models/pretrained.hpp"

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
    Activation activation = Activation::gelu_tanh;
    double scale = 1;  ///< Of the attention scores.

    Sequence operator()(const Sequence& input, Extent heads, nn::KeyValueCache<f32>& cache,
                        const Position& position) const {
      const auto [q, k, v] = chunk<1, 3>(split_heads(qkv(ln_1(input)), 3 * heads));
      const Sequence x =
          input + out(merge_heads(cache.attend(q, k, v, position, {.scale = scale})));
      return x + down(activate(activation, up(ln_2(x))));
    }
    void describe(Fields& fields) const {
      fields.rename(qkv, "attn.c_attn");
      fields.rename(out, "attn.c_proj");
      fields.rename(up, "mlp.c_fc");
      fields.rename(down, "mlp.c_proj");
    }
  };

  struct Body {
    nn::Embedding<f32> wte, wpe;
    std::vector<Block> h;
    nn::LayerNorm<f32> ln_f;

    void describe(Fields& fields) const { fields.prefix("transformer"); }
  };

  Body body;
  nn::Linear<f32> lm_head;
  bool tied = true;
  Extent heads = 0;

  /// The last hidden states of the tokens from `position` on.
  Sequence hidden(const Tensor<s64, 2>& ids, Cache& cache, const Position& position) const {
    Sequence x = body.wte(ids) + body.wpe(arange<s64>(ids.shape()[1]) + position);
    for (std::size_t i = 0; i < body.h.size(); ++i) x = body.h[i](x, heads, cache.at(i), position);
    return body.ln_f(x);
  }
  Sequence logits(const Sequence& states) const { return lm_head(states); }

  /// The logits of the token after the last.
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache& cache,
                            const Position& position) const {
    return squeeze<1>(logits(slice<1>(hidden(ids, cache, position), -1, ids.shape()[1])));
  }

  void describe(Fields& fields) const {
    fields.rename(body, "");
    if (tied) fields.tie(lm_head.weight, body.wte.weight);
  }

  Extent context() const { return body.wpe.weight.shape()[0]; }
  Extent depth() const { return body.wte.weight.shape()[1] / heads; }
  Cache make_cache(Extent capacity) const {
    return models::make_cache(body.h.size(), {1, heads, capacity, depth()});
  }

  static Gpt2 read(const std::filesystem::path& folder, const Config& config) {
    Gpt2 model;
    Body& body = model.body;
    model.heads = config.count("n_head");
    model.tied =
        is_tied(folder, config.flag("tie_word_embeddings", true), {"transformer", "wte.weight"});
    body.h.resize(config.count("n_layer"));
    load_pretrained(model, folder, config);
    body.ln_f.eps = config.number("layer_norm_epsilon", 1e-5);
    const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(model.depth()) : 1;
    for (int number = 1; Block& block : body.h) {
      block.ln_1.eps = block.ln_2.eps = body.ln_f.eps;
      block.activation = read_activation(config, "activation_function", "gelu_new");
      block.scale =
          config.flag("scale_attn_by_inverse_layer_idx", false) ? scale / number++ : scale;
    }
    config.match("vocab_size", body.wte.weight.shape()[0]);
    config.match("n_embd", body.wte.weight.shape()[1]);
    config.match("n_positions", model.context());
    config.match("n_inner", body.h[0].up.bias.size());
    config.expect(R"({"n_special": 0})");
    // For other heads, for half precision, and left over from older versions.
    config.ignore("summary_* predict_special_tokens reorder_and_upcast_attn n_ctx is_decoder");
    config.finish();
    return model;
  }
};
}  // namespace models
