// wav2vec 2.0 as a speech recogniser, under the keys of Hugging Face's Wav2Vec2ForCTC.
#pragma once
#include "models/common.hpp"

namespace examples {
struct Wav2Vec2 {
  using Sequence = Tensor<f32, 3>;

  struct Filter {
    nn::Conv1d<f32> conv;
    std::optional<nn::GroupNorm<f32>> layer_norm;
    Activation activation = Activation::gelu;

    Sequence operator()(const Sequence& x) const {
      return activate(activation, layer_norm ? (*layer_norm)(conv(x)) : conv(x));
    }
  };

  struct Positions {
    Tensor<f32, 3> weight_g, weight_v;  // A weight norm: the lengths and the directions.
    Tensor<f32, 1> bias;
    Extent groups = 1;
    Activation activation = Activation::gelu;

    Sequence operator()(const Sequence& x) const {
      const auto weight = weight_v * (weight_g / l2_norm<0, 1>(weight_v, keep_dims));
      // Uneven padding keeps the length under an even window too.
      const Extent window = weight.shape()[2];
      return swap_axes<1, 2>(activate(
          activation,
          conv(swap_axes<1, 2>(x), weight, bias,
               {.padding = window / 2, .padding_end = (window - 1) / 2, .groups = groups})));
    }
  };

  struct Layer {
    nn::MultiHeadAttention<f32> attention;
    nn::LayerNorm<f32> layer_norm, final_layer_norm;
    nn::Linear<f32> up, down;
    Activation activation = Activation::gelu;

    Sequence operator()(const Sequence& input) const {
      const Sequence x = layer_norm(input + attention(input));
      return final_layer_norm(x + down(activate(activation, up(x))));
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

  /// The logits [batch, frames, letters] of waveforms [batch, samples].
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
    config.expect(R"({"model_type": "wav2vec2", "feat_extract_norm": "group", "is_decoder": false,
                      "do_stable_layer_norm": false, "add_adapter": false, "adapter_attn_dim": null})");
    Wav2Vec2 model;
    model.filters.resize(
        config.count("num_feat_extract_layers", std::ssize(config.members("conv_dim"))));
    model.filters.front().layer_norm.emplace();
    model.layers.resize(config.count("num_hidden_layers"));
    // Only training masks frames with that embedding.
    load_pretrained(model, folder, config, {"*.masked_spec_embed"});
    model.positions.activation = read_activation(config, "feat_extract_activation", "gelu");
    for (int i = 0; Filter& filter : model.filters) {
      const std::string index = std::to_string(i++);
      filter.activation = model.positions.activation;
      filter.conv.options.stride = config.count("conv_stride/" + index);
      config.match("conv_dim/" + index, filter.conv.weight.shape()[0]);
      config.match("conv_kernel/" + index, filter.conv.weight.shape()[2]);
      config.match_flag("conv_bias", false, filter.conv.bias.has_value());
    }
    // transformers gives this norm a group for each channel, and not the configuration's eps.
    model.filters.front().layer_norm->groups = config.count("conv_dim/0");
    model.positions.groups = config.count("num_conv_pos_embedding_groups");
    const double eps = config.number("layer_norm_eps", 1e-5);
    model.feature_norm.eps = model.encoder_norm.eps = eps;
    for (Layer& layer : model.layers) {
      layer.activation = read_activation(config, "hidden_act", "gelu");
      layer.attention.heads = config.count("num_attention_heads");
      layer.layer_norm.eps = layer.final_layer_norm.eps = eps;
    }
    config.match("vocab_size", model.lm_head.weight.shape()[0]);
    config.match("hidden_size", model.lm_head.weight.shape()[1]);
    config.match("intermediate_size", model.layers[0].up.weight.shape()[0]);
    config.match("num_conv_pos_embeddings", model.positions.weight_v.shape()[2]);
    // For training, for the adapter that is turned off, and for other heads.
    config.ignore(
        "apply_spec_augment mask_* no_mask_* ctc_* *codevector* num_negatives "
        "freeze_feat_extract_train "
        "contrastive_logits_temperature diversity_loss_weight *adapter_* output_hidden_size "
        "use_weighted_layer_sum classifier_proj_size tdnn_* xvector_output_dim");
    config.finish();
    return model;
  }
};
}  // namespace examples
