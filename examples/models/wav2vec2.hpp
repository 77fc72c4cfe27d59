// wav2vec 2.0 as a speech recogniser, under the keys of Hugging Face's Wav2Vec2ForCTC.
#pragma once
#include "models/common.hpp"

namespace models {
struct Wav2Vec2 {
  using Sequence = Tensor<f32, 3>;

  struct Filter {
    nn::Conv1d<f32> conv;
    std::optional<nn::GroupNorm<f32>> layer_norm;

    Sequence operator()(const Sequence& x) const {
      return gelu(layer_norm ? (*layer_norm)(conv(x)) : conv(x));
    }
  };

  struct Positions {
    Tensor<f32, 3> weight_g, weight_v;  // A weight norm: the lengths and the directions.
    Tensor<f32, 1> bias;
    Extent groups = 1;

    Sequence operator()(const Sequence& x) const {
      const auto weight = weight_v * (weight_g / l2_norm<0, 1>(weight_v, keep_dims));
      // Uneven padding keeps the length under an even window too.
      const Extent window = weight.shape()[2];
      return swap_axes<1, 2>(
          gelu(conv(swap_axes<1, 2>(x), weight, bias,
                    {.padding = window / 2, .padding_end = (window - 1) / 2, .groups = groups})));
    }
  };

  struct Layer {
    nn::MultiHeadAttention<f32> attention;
    nn::LayerNorm<f32> layer_norm, final_layer_norm;
    nn::Linear<f32> up, down;

    Sequence operator()(const Sequence& input) const {
      const Sequence x = layer_norm(input + attention(input));
      return final_layer_norm(x + down(gelu(up(x))));
    }
    void describe(Fields& fields) const {
      fields.rename(up, "feed_forward.intermediate_dense");
      fields.rename(down, "feed_forward.output_dense");
    }
  };

  std::vector<Filter> filters;
  nn::LayerNorm<f32> feature_norm, encoder_norm;
  nn::Linear<f32> projection, lm_head;
  Positions positions;
  std::vector<Layer> layers;

  /// The logits [batch, frames, letters] of waveforms [batch, samples]. The published models expect
  /// 16 kHz, with each row scaled to mean 0 and variance 1.
  Tensor<f32, 3> operator()(const Tensor<f32, 2>& samples) const {
    Sequence x = unsqueeze<1>(samples);
    for (const Filter& filter : filters) x = filter(x);
    x = projection(feature_norm(swap_axes<1, 2>(x)));
    x = encoder_norm(x + positions(x));
    for (const Layer& layer : layers) x = layer(x);
    return lm_head(x);
  }

  void describe(Fields& fields) const {
    fields.rename(filters, "wav2vec2.feature_extractor.conv_layers");
    fields.rename(feature_norm, "wav2vec2.feature_projection.layer_norm");
    fields.rename(projection, "wav2vec2.feature_projection.projection");
    fields.rename(positions, "wav2vec2.encoder.pos_conv_embed.conv");
    fields.rename(encoder_norm, "wav2vec2.encoder.layer_norm");
    fields.rename(layers, "wav2vec2.encoder.layers");
  }

  static Wav2Vec2 read(const std::filesystem::path& folder, const Config& config) {
    config.expect("model_type", "wav2vec2");
    config.expect("feat_extract_norm", "group");
    config.expect("feat_extract_activation", "gelu");
    config.expect("hidden_act", "gelu");
    for (const std::string variant : {"do_stable_layer_norm", "add_adapter"})
      if (config.flag(variant, false)) config.refuse(variant + " is not supported");
    Wav2Vec2 model;
    model.filters.resize(config.count("num_feat_extract_layers"));
    model.filters.front().layer_norm.emplace();
    model.layers.resize(config.count("num_hidden_layers"));
    // Only training masks frames with that embedding.
    must(load(model, folder, {.convert = true, .ignore = {"*.masked_spec_embed"}}));
    for (std::size_t i = 0; i < model.filters.size(); ++i)
      model.filters[i].conv.options.stride = config.count("conv_stride/" + std::to_string(i));
    // transformers gives this norm a group for each channel, and not the configuration's eps.
    model.filters.front().layer_norm->groups = config.count("conv_dim/0");
    model.positions.groups = config.count("num_conv_pos_embedding_groups");
    const double eps = config.number("layer_norm_eps", 1e-5);
    model.feature_norm.eps = model.encoder_norm.eps = eps;
    for (Layer& layer : model.layers) {
      layer.attention.heads = config.count("num_attention_heads");
      layer.layer_norm.eps = layer.final_layer_norm.eps = eps;
    }
    return model;
  }
};
}  // namespace models
