// The Llama family, under the keys of Hugging Face's LlamaForCausalLM.
#pragma once
#include "models/common.hpp"

namespace models {
struct Llama {
  using Sequence = Tensor<f32, 3>;

  struct Mlp {
    nn::Linear<f32> gate_proj, up_proj, down_proj;

    Sequence operator()(const Sequence& x) const {
      return down_proj(silu(gate_proj(x)) * up_proj(x));
    }
  };

  struct Layer {
    nn::RMSNorm<f32> input_layernorm, post_attention_layernorm;
    nn::MultiHeadAttention<f32> self_attn;
    Mlp mlp;

    Sequence operator()(const Sequence& input, nn::KeyValueCache<f32>& cache,
                        const Position& position) const {
      const Sequence x = input + self_attn(input_layernorm(input), cache, position);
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

  static Tensor<f32, 1> frequencies(const Config& config, Extent depth) {
    const std::string rope = config.has("rope_parameters") ? "rope_parameters/" : "rope_scaling/";
    const auto plain = rotary_frequencies(
        depth, config.number(rope + "rope_theta", config.number("rope_theta", 10000)));
    const std::string type = config.text(rope + "rope_type", config.text(rope + "type", "default"));
    if (type == "default") return plain;
    if (type != "linear" && type != "llama3")
      config.refuse("the rotary type \"" + type + "\" is not supported");
    const auto slowed = plain / config.number(rope + "factor");
    if (type == "linear") return slowed;
    // Llama 3 slows only the pairs that make few turns over the original context.
    const auto turns =
        plain * (config.number(rope + "original_max_position_embeddings") / (2 * std::numbers::pi));
    const double low = config.number(rope + "low_freq_factor"),
                 high = config.number(rope + "high_freq_factor");
    return slowed + (plain - slowed) * clamp((turns - low) / (high - low), 0, 1);
  }

  /// With its settings, and no weights.
  static Llama configured(const Config& config) {
    config.expect("hidden_act", "silu");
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
    layer.self_attn.rotary = must(frequencies(config, model.depth).checked());
    model.body.layers.assign(config.count("num_hidden_layers"), layer);
    return model;
  }

  static Llama read(const std::filesystem::path& folder, const Config& config) {
    Llama model = configured(config);
    must(load(model, folder, {.convert = true}));
    return model;
  }
};
}  // namespace models
