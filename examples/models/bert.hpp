// BERT, RoBERTa and DistilBERT as sentence encoders, under the keys of Hugging Face's models.
#pragma once
#include "models/pooling.hpp"
#include "models/pretrained.hpp"

namespace models {
struct Bert {
  using Sequence = Tensor<f32, 3>;

  struct Embeddings {
    nn::Embedding<f32> word_embeddings, position_embeddings;
    std::optional<nn::Embedding<f32>> token_type_embeddings;
    nn::LayerNorm<f32> norm;
    Extent first_position = 0;  ///< RoBERTa's is the one after its padding token's id.

    Extent context() const { return position_embeddings.weight.shape()[0] - first_position; }
    Sequence operator()(const Tensor<s64, 2>& ids) const {
      const Extent length = ids.shape()[1];
      Sequence x = word_embeddings(
          require(ids, length <= context(), "the text is longer than the model's context"));
      if (token_type_embeddings) x += select<0>(token_type_embeddings->weight, 0);
      if (first_position == 0) return norm(x + slice<0>(position_embeddings.weight, 0, length));
      // RoBERTa does not count its padding token, even where a text spells it out.
      const auto counted = cast<s64>(ids != first_position - 1);
      return norm(x + position_embeddings(cumsum<1>(counted) * counted + (first_position - 1)));
    }
    void describe(Fields& fields) const { fields.rename(norm, "LayerNorm"); }
  };

  struct Layer {
    nn::MultiHeadAttention<f32> attention;
    nn::LayerNorm<f32> attention_norm, output_norm;
    nn::Linear<f32> up, down;
    Activation activation = Activation::gelu;
    bool distilled = false;

    Sequence operator()(const Sequence& input, const Tensor<boolean, 4>& mask) const {
      const Sequence x = attention_norm(input + attention(input, {.mask = mask}));
      return output_norm(x + down(activate(activation, up(x))));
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
  SentenceHead head;

  /// A vector for each row of `ids`. `mask` is false where a row is padded.
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, const Tensor<boolean, 2>& mask) const {
    Sequence x = embeddings(ids);
    for (const Layer& layer : layers) x = layer(x, unsqueeze<1>(unsqueeze<1>(mask)));
    return head(x, mask);
  }

  void describe(Fields& fields) const {
    fields.prefix(type);
    fields.skip(head);
    fields.rename(layers, type == "distilbert" ? "transformer.layer" : "encoder.layer");
  }

  static Bert read(const std::filesystem::path& folder, const Config& config) {
    Bert model;
    model.type = config.text("model_type");
    const bool distilled = model.type == "distilbert";
    if (model.type != "bert" && model.type != "roberta" && !distilled)
      config.refuse("the architecture \"" + model.type +
                    "\" is not supported: embed takes bert, roberta and distilbert");
    config.expect(R"({"position_embedding_type": "absolute", "is_decoder": false})");
    if (model.type == "roberta") {
      const s64 padding = config.integer("pad_token_id", 1);
      if (padding < 0 || padding > 1'000'000) config.reject("pad_token_id", "a token's id");
      model.embeddings.first_position = padding + 1;
    }
    // DistilBERT has no such setting.
    model.embeddings.norm.eps = distilled ? 1e-12 : config.number("layer_norm_eps", 1e-12);
    model.layers.resize(config.count(distilled ? "n_layers" : "num_hidden_layers"));
    for (Layer& layer : model.layers) {
      layer.distilled = distilled;
      layer.activation = read_activation(config, distilled ? "activation" : "hidden_act", "gelu");
      layer.attention.heads = config.count(distilled ? "n_heads" : "num_attention_heads");
      layer.attention_norm.eps = layer.output_norm.eps = model.embeddings.norm.eps;
    }
    // The heads that a checkpoint was trained with, and their settings.
    load_pretrained(
        model, folder, config,
        {"*pooler.*", "cls.*", "*classifier.*", "lm_head.*", "vocab_*", "qa_outputs.*"});
    config.ignore("pooler_* sbert_ce_* sentence_transformers tie_weights_");
    // These describe how the weights came about.
    config.ignore("sinusoidal_pos_embds directionality");
    const Embeddings& embeddings = model.embeddings;
    config.match("vocab_size", embeddings.word_embeddings.weight.shape()[0]);
    config.match(distilled ? "dim" : "hidden_size", embeddings.word_embeddings.weight.shape()[1]);
    config.match(distilled ? "hidden_dim" : "intermediate_size",
                 model.layers[0].up.weight.shape()[0]);
    config.match("max_position_embeddings", embeddings.position_embeddings.weight.shape()[0]);
    if (const auto& types = embeddings.token_type_embeddings)
      config.match("type_vocab_size", types->weight.shape()[0]);
    config.finish();
    return model;
  }
};
}  // namespace models
