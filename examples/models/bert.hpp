// BERT, RoBERTa and DistilBERT as sentence encoders, under the keys of Hugging Face's models.
#pragma once
#include "models/common.hpp"

namespace models {
struct Bert {
  using Sequence = Tensor<f32, 3>;

  struct Embeddings {
    nn::Embedding<f32> word_embeddings, position_embeddings;
    std::optional<nn::Embedding<f32>> token_type_embeddings;
    nn::LayerNorm<f32> norm;
    Extent first_position = 0;

    Extent context() const { return position_embeddings.weight.shape()[0] - first_position; }
    Sequence operator()(const Tensor<s64, 2>& ids) const {
      const Extent length = ids.shape()[1];
      Sequence x = word_embeddings(
          require(ids, length <= context(), "the text is longer than the model's context"));
      if (token_type_embeddings) x += select<0>(token_type_embeddings->weight, 0);
      return norm(x +
                  slice<0>(position_embeddings.weight, first_position, first_position + length));
    }
    void describe(Fields& fields) const { fields.rename(norm, "LayerNorm"); }
  };

  struct Layer {
    nn::MultiHeadAttention<f32> attention;
    nn::LayerNorm<f32> attention_norm, output_norm;
    nn::Linear<f32> up, down;
    bool distilled = false;

    Sequence operator()(const Sequence& input, const Tensor<boolean, 4>& mask) const {
      const Sequence x = attention_norm(input + attention(input, {.mask = mask}));
      return output_norm(x + down(gelu(up(x))));
    }
    void describe(Fields& fields) const {
      fields.rename(attention.q_proj, distilled ? "q_lin" : "self.query");
      fields.rename(attention.k_proj, distilled ? "k_lin" : "self.key");
      fields.rename(attention.v_proj, distilled ? "v_lin" : "self.value");
      fields.rename(attention.out_proj, distilled ? "out_lin" : "output.dense");
      fields.rename(attention_norm, distilled ? "sa_layer_norm" : "attention.output.LayerNorm");
      fields.rename(up, distilled ? "ffn.lin1" : "intermediate.dense");
      fields.rename(down, distilled ? "ffn.lin2" : "output.dense");
      fields.rename(output_norm, distilled ? "output_layer_norm" : "output.LayerNorm");
    }
  };

  Embeddings embeddings;
  std::vector<Layer> layers;
  std::string type = "bert";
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
    fields.prefix(type);
    fields.rename(layers, type == "distilbert" ? "transformer.layer" : "encoder.layer");
  }

  static Bert read(const std::filesystem::path& folder, const Config& config) {
    Bert model;
    model.type = config.text("model_type");
    const bool distilled = model.type == "distilbert";
    if (model.type != "bert" && model.type != "roberta" && !distilled)
      config.refuse("the architecture \"" + model.type +
                    "\" is not supported: embed takes bert, roberta and distilbert");
    config.expect(distilled ? "activation" : "hidden_act", "gelu");
    config.expect("position_embedding_type", "absolute");
    if (model.type == "roberta")
      model.embeddings.first_position = config.count("pad_token_id", 1) + 1;
    model.embeddings.norm.eps = config.number("layer_norm_eps", 1e-12);
    model.layers.resize(config.count(distilled ? "n_layers" : "num_hidden_layers"));
    for (Layer& layer : model.layers) {
      layer.distilled = distilled;
      layer.attention.heads = config.count(distilled ? "n_heads" : "num_attention_heads");
      layer.attention_norm.eps = layer.output_norm.eps = model.embeddings.norm.eps;
    }
    if (const auto pooling = folder / "1_Pooling/config.json"; std::filesystem::exists(pooling))
      model.pools_first_token = Config{pooling}.flag("pooling_mode_cls_token", false);
    // The heads that a checkpoint was trained with.
    must(load(model, folder,
              {.convert = true,
               .ignore = {"*pooler.*", "cls.*", "*classifier.*", "lm_head.*", "vocab_*",
                          "qa_outputs.*"}}));
    return model;
  }
};
}  // namespace models
