// BERT as a sentence encoder, under the keys of Hugging Face's BertModel.
#pragma once
#include "models/common.hpp"

namespace models {
struct Bert {
  using Sequence = Tensor<f32, 3>;

  struct Embeddings {
    nn::Embedding<f32> word_embeddings, position_embeddings, token_type_embeddings;
    nn::LayerNorm<f32> norm;

    Sequence operator()(const Tensor<s64, 2>& ids) const {
      const Extent length = ids.shape()[1], context = position_embeddings.weight.shape()[0];
      const auto positions = slice<0>(position_embeddings.weight, 0, length);
      return norm(word_embeddings(require(ids, length <= context,
                                          "the text is longer than the model's context")) +
                  select<0>(token_type_embeddings.weight, 0) + positions);
    }
    void describe(Fields& fields) const { fields.rename(norm, "LayerNorm"); }
  };

  struct Layer {
    nn::MultiHeadAttention<f32> attention;
    nn::LayerNorm<f32> attention_norm, output_norm;
    nn::Linear<f32> up, down;

    Sequence operator()(const Sequence& input, const Tensor<boolean, 4>& mask) const {
      const Sequence x = attention_norm(input + attention(input, {.mask = mask}));
      return output_norm(x + down(gelu(up(x))));
    }
    void describe(Fields& fields) const {
      fields.rename(attention.q_proj, "self.query");
      fields.rename(attention.k_proj, "self.key");
      fields.rename(attention.v_proj, "self.value");
      fields.rename(attention.out_proj, "output.dense");
      fields.rename(attention_norm, "attention.output.LayerNorm");
      fields.rename(up, "intermediate.dense");
      fields.rename(down, "output.dense");
      fields.rename(output_norm, "output.LayerNorm");
    }
  };

  Embeddings embeddings;
  std::vector<Layer> layers;
  bool pools_first_token = false;  ///< Else the mean of all.

  /// A unit vector for each row of `ids`. `mask` is false where a row is padded.
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, const Tensor<boolean, 2>& mask) const {
    Sequence x = embeddings(ids);
    for (const Layer& layer : layers) x = layer(x, unsqueeze<1>(unsqueeze<1>(mask)));
    const Tensor<f32, 2> pooled =
        pools_first_token ? select<1>(x, 0) : sum<1>(where(unsqueeze<2>(mask), x, 0));
    return pooled / maximum(l2_norm<1>(pooled, keep_dims), 1e-12);
  }

  void describe(Fields& fields) const {
    fields.prefix("bert");
    fields.rename(layers, "encoder.layer");
  }

  Extent context() const { return embeddings.position_embeddings.weight.shape()[0]; }

  static Bert read(const std::filesystem::path& folder, const Config& config) {
    config.expect("hidden_act", "gelu");
    config.expect("position_embedding_type", "absolute");
    Bert model{.embeddings = {}, .layers = std::vector<Layer>(config.count("num_hidden_layers"))};
    model.embeddings.norm.eps = config.number("layer_norm_eps", 1e-12);
    for (Layer& layer : model.layers) {
      layer.attention.heads = config.count("num_attention_heads");
      layer.attention_norm.eps = layer.output_norm.eps = model.embeddings.norm.eps;
    }
    if (const auto pooling = folder / "1_Pooling/config.json"; std::filesystem::exists(pooling))
      model.pools_first_token = Config{pooling}.flag("pooling_mode_cls_token", false);
    must(load(model, folder, {.convert = true, .ignore = {"*pooler.*", "cls.*", "classifier.*"}}));
    return model;
  }
};
}  // namespace models
