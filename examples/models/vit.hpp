// The vision transformer, under the keys of Hugging Face's ViTForImageClassification.
#pragma once
#include "models/common.hpp"

namespace examples {
struct ViT {
  using Sequence = Tensor<f32, 3>;

  struct Embeddings {
    Sequence cls_token, position_embeddings;
    nn::Conv2d<f32> patches;

    Sequence operator()(const Tensor<f32, 4>& images) const {
      const Sequence x = transpose<0, 2, 1>(flatten<2>(patches(images)));
      return concat<1>(broadcast_to(cls_token, {x.shape()[0], 1, x.shape()[2]}), x) +
             position_embeddings;
    }
    void describe(Fields& fields) const { fields.rename(patches, "patch_embeddings.projection"); }
  };

  struct Layer {
    nn::LayerNorm<f32> layernorm_before, layernorm_after;
    nn::MultiHeadAttention<f32> attention;
    nn::Linear<f32> up, down;
    Activation activation = Activation::gelu;

    Sequence operator()(const Sequence& input) const {
      const Sequence x = input + attention(layernorm_before(input));
      return x + down(activate(activation, up(layernorm_after(x))));
    }
    void describe(Fields& fields) const {
      fields.rename(attention.q_proj, "attention.query");
      fields.rename(attention.k_proj, "attention.key");
      fields.rename(attention.v_proj, "attention.value");
      fields.rename(attention.out_proj, "output.dense");
      fields.rename(up, "intermediate.dense");
      fields.rename(down, "output.dense");
    }
  };

  Embeddings embeddings;
  std::vector<Layer> layers;
  nn::LayerNorm<f32> norm;
  nn::Linear<f32> classifier;

  /// The logits of a batch of preprocessed images.
  Tensor<f32, 2> operator()(const Tensor<f32, 4>& images) const {
    Sequence x = embeddings(images);
    for (const Layer& layer : layers) x = layer(x);
    return classifier(norm(select<1>(x, 0)));
  }

  void describe(Fields& fields) const {
    fields.rename(embeddings, "vit.embeddings");
    fields.rename(layers, "vit.encoder.layer");
    fields.rename(norm, "vit.layernorm");
  }

  static ViT read(const std::filesystem::path& folder, const Config& config) {
    ViT model;
    model.embeddings.patches.options.stride = config.count("patch_size");
    model.norm.eps = config.number("layer_norm_eps", 1e-12);
    model.layers.resize(config.count("num_hidden_layers"));
    for (Layer& layer : model.layers) {
      layer.activation = read_activation(config, "hidden_act", "gelu");
      layer.attention.heads = config.count("num_attention_heads");
      layer.layernorm_before.eps = layer.layernorm_after.eps = model.norm.eps;
    }
    load_pretrained(model, folder, config, {"*pooler.*"});
    const Shape<4> patches = model.embeddings.patches.weight.shape();
    const Layer& layer = model.layers[0];
    config.match("hidden_size", patches[0]);
    config.match("num_channels", patches[1]);
    config.match("patch_size", patches[2]);
    config.match("intermediate_size", layer.up.weight.shape()[0]);
    config.match_flag("qkv_bias", true, layer.attention.q_proj && layer.attention.q_proj->bias);
    config.expect(R"({"is_decoder": false})");
    // The image processor decides the size, and the others are for other heads.
    config.ignore("image_size pooler_* encoder_stride");
    config.finish();
    return model;
  }
};
}  // namespace examples
