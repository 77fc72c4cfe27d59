// The Llama family, under the keys of Hugging Face's LlamaForCausalLM.
#pragma once
#include "models/activation.hpp"
#include "models/pretrained.hpp"
#include "models/rotary.hpp"

namespace models {
struct Llama {
  using Sequence = Tensor<f32, 3>;

  struct Mlp {
    nn::Linear<f32> gate_proj, up_proj, down_proj;
    Activation activation = Activation::silu;

    Sequence operator()(const Sequence& x) const {
      return down_proj(activate(activation, gate_proj(x)) * up_proj(x));
    }
  };

  struct Layer {
    nn::RMSNorm<f32> input_layernorm, post_attention_layernorm;
    nn::MultiHeadAttention<f32> self_attn;
    Mlp mlp;
    double scale = 1;  ///< Of the attention scores.

    Sequence operator()(const Sequence& input, nn::KeyValueCache<f32>& cache,
                        const Position& position) const {
      const Sequence x =
          input + self_attn(input_layernorm(input), cache, position, {.scale = scale});
      return x + mlp(post_attention_layernorm(x));
    }
    void describe(Fields& fields) const { fields.rename(self_attn.out_proj, "o_proj"); }
  };

  struct Body {
    nn::Embedding<f32> embed_tokens;
    std::vector<Layer> layers;
    nn::RMSNorm<f32> norm;

    void describe(Fields& fields) const { fields.prefix("model"); }
  };

  Body body;
  nn::Linear<f32> lm_head;
  bool tied = false;
  Extent key_heads = 0, depth = 0, positions = 0;

  /// The last hidden states of the tokens from `position` on.
  Sequence hidden(const Tensor<s64, 2>& ids, Cache& cache, const Position& position) const {
    Sequence x = body.embed_tokens(ids);
    for (std::size_t i = 0; i < body.layers.size(); ++i)
      x = body.layers[i](x, cache.at(i), position);
    return body.norm(x);
  }
  Sequence logits(const Sequence& states) const { return lm_head(states); }

  /// The logits of the token after the last.
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache& cache,
                            const Position& position) const {
    return squeeze<1>(logits(slice<1>(hidden(ids, cache, position), -1, ids.shape()[1])));
  }

  void describe(Fields& fields) const {
    fields.rename(body, "");
    if (tied) fields.tie(lm_head.weight, body.embed_tokens.weight);
  }

  Extent context() const { return positions; }
  Cache make_cache(Extent capacity) const {
    return models::make_cache(body.layers.size(), {1, key_heads, capacity, depth});
  }

  /// With its settings, and no weights.
  static Llama configured(const Config& config) {
    const Extent heads = config.count("num_attention_heads");
    Llama model;
    model.tied = config.flag("tie_word_embeddings", false);
    model.key_heads = config.count("num_key_value_heads", heads);
    model.depth = config.count("head_dim", config.count("hidden_size") / heads);
    model.positions = config.integer("max_position_embeddings");
    model.body.norm.eps = config.number("rms_norm_eps", 1e-6);
    Layer layer;
    layer.input_layernorm.eps = layer.post_attention_layernorm.eps = model.body.norm.eps;
    layer.self_attn.heads = heads;
    const Rotary rotary = Rotary::read(config, model.depth);
    layer.self_attn.rotary = must(rotary.frequencies.checked());
    layer.scale = rotary.gain * rotary.gain / std::sqrt(model.depth);
    layer.mlp.activation = read_activation(config, "hidden_act", "silu");
    model.body.layers.assign(config.count("num_hidden_layers"), layer);
    return model;
  }

  static Llama read(const std::filesystem::path& folder, const Config& config) {
    Llama model = configured(config);
    model.tied = is_tied(folder, model.tied, {"model", "embed_tokens.weight"});
    load_pretrained(model, folder, config);
    const Layer& layer = model.body.layers[0];
    config.match("vocab_size", model.lm_head.weight.shape()[0]);
    config.match("hidden_size", model.lm_head.weight.shape()[1]);
    config.match("intermediate_size", layer.mlp.up_proj.weight.shape()[0]);
    config.match_flag("attention_bias", false,
                      layer.self_attn.q_proj && layer.self_attn.q_proj->bias);
    config.match_flag("mlp_bias", false, layer.mlp.up_proj.bias.has_value());
    config.expect(R"({"rope_interleaved": false})");
    // The first only splits the products into slices.
    config.ignore("pretraining_tp is_llama_config is_decoder");
    config.finish();
    return model;
  }
};
}  // namespace models
