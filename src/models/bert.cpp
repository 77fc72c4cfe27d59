// The encoders of the BERT family.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
/// For each query and key, which of MPNet's 32 kinds of distance they have.
auto distance_kinds(const Tensor<s64, 1, Bert::token>& places) {
  const auto ahead = unsqueeze<0>(places) - unsqueeze<1>(places), far = abs(ahead);
  // Beyond 8, each kind starts at the root of 2 times the distance of the one before.
  auto kinds = minimum(far, 8) + cast<s64>(ahead > 0) * 16;
  for (const s64 start : {12, 16, 23, 32, 46, 64, 91}) kinds += cast<s64>(far >= start);
  return kinds;
}

/// The keys of a layer's parts: its queries, keys, values, output, first norm, two products and
/// last norm.
std::vector<const char*> layer_keys(const Bert& model) {
  if (model.has_gguf_keys)
    return {"attn_q",           "attn_k", "attn_v",   "attn_output",
            "attn_output_norm", "ffn_up", "ffn_down", "layer_output_norm"};
  if (model.model_type == "distilbert")
    return {"q_lin",         "k_lin",    "v_lin",    "out_lin",
            "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"};
  if (model.model_type == "mpnet")
    return {"attn.q",
            "attn.k",
            "attn.v",
            "attn.o",
            "attention.LayerNorm",
            "intermediate.dense",
            "output.dense",
            "output.LayerNorm"};
  return {"self.query",
          "self.key",
          "self.value",
          "output.dense",
          "attention.output.LayerNorm",
          "intermediate.dense",
          "output.dense",
          "output.LayerNorm"};
}
}  // namespace

Bert::Sequence Bert::operator()(const Ids& ids, const Mask& mask) const {
  const Extent length = extent_of<token>(ids);
  Sequence x = words(
      require(ids, length <= context_length(), "the text is longer than the model's context"));
  if (token_types) x += select<0>(token_types->weight, 0);
  if (first_position == 0) {
    x += as<token, width>(slice<0>(positions.weight, 0, length));
  } else {
    // RoBERTa does not count its padding token, even where a text spells it out.
    const auto counted = cast<s64>(ids != first_position - 1);
    x += positions(cumsum<token>(counted) * counted + (first_position - 1));
  }
  x = norm(x);
  const Tensor<boolean, 4, batch, 1, 1, token> seen = unsqueeze<1>(unsqueeze<1>(mask));
  std::optional<Tensor<f32, 4, batch, head, token, token>> added;
  if (distances) {
    const auto scores = (*distances)(distance_kinds(as<token>(arange<s64>(length))));
    added = where(seen, transpose<head, 0, 1>(scores), -std::numeric_limits<float>::infinity());
  }
  for (const Layer& layer : layers) {
    x = layer.attention_norm(
        x + (added ? layer.attention(x, {.mask = added}) : layer.attention(x, {.mask = seen})));
    x = layer.output_norm(x + layer.down(activate(activation, layer.up(x))));
  }
  return x;
}

void Bert::describe(Fields& fields) const {
  const auto name = [&](const auto& field, const char* usual, const char* in_gguf) {
    fields.rename(field, has_gguf_keys ? in_gguf : usual);
  };
  if (!has_gguf_keys)
    fields.prefix(model_type == "xlm-roberta" || model_type == "camembert" ? "roberta"
                                                                           : model_type);
  name(words, "embeddings.word_embeddings", "token_embd");
  name(positions, "embeddings.position_embeddings", "position_embd");
  name(token_types, "embeddings.token_type_embeddings", "token_types");
  name(norm, "embeddings.LayerNorm", "token_embd_norm");
  name(layers, model_type == "distilbert" ? "transformer.layer" : "encoder.layer", "blk");
  fields.rename(distances, "encoder.relative_attention_bias");
  const std::vector<const char*> keys = layer_keys(*this);
  for (const Layer& layer : layers) {
    name(layer.attention, "attention", "");
    fields.rename(layer.attention.q_proj, keys[0]);
    fields.rename(layer.attention.k_proj, keys[1]);
    fields.rename(layer.attention.v_proj, keys[2]);
    fields.rename(layer.attention.out_proj, keys[3]);
    fields.rename(layer.attention_norm, keys[4]);
    fields.rename(layer.up, keys[5]);
    fields.rename(layer.down, keys[6]);
    fields.rename(layer.output_norm, keys[7]);
  }
}

Bert inner::read_bert(const Origin& origin) {
  Bert model{.model_type = origin.architecture(), .has_gguf_keys = origin.is_gguf};
  const std::string& type = model.model_type;
  const bool distilled = type == "distilbert",
             is_roberta = type == "roberta" || type == "xlm-roberta" || type == "camembert";
  if (type != "bert" && (origin.is_gguf || !(distilled || is_roberta || type == "mpnet")))
    refuse_architecture(
        origin, "bert, and from a folder roberta, xlm-roberta, camembert, distilbert and mpnet");
  const Config config = origin.is_gguf ? gguf_settings(origin) : origin.config;
  const auto key = [&](const char* usual, const char* in_distilbert, const char* in_gguf) {
    return origin.is_gguf ? in_gguf : distilled ? in_distilbert : usual;
  };
  config.expect(
      R"({"position_embedding_type": "absolute", "is_decoder": false, "attention.causal": false, "relative_attention_num_buckets": 32})");
  if (is_roberta) {
    const s64 padding = config.integer("pad_token_id", 1);
    if (padding < 0 || padding > 1'000'000) config.reject("pad_token_id", "a token's id");
    model.first_position = padding + 1;
  }
  if (type == "mpnet") model.first_position = 2, model.distances.emplace();
  // DistilBERT has no such setting.
  model.norm.eps =
      distilled ? 1e-12
                : config.number(key("layer_norm_eps", "", "attention.layer_norm_epsilon"), 1e-12);
  model.activation = read_activation(config, distilled ? "activation" : "hidden_act", "gelu");
  model.layers.resize(std::min(config.count(key("num_hidden_layers", "n_layers", "block_count")),
                               std::ssize(origin.keys()) + 1));
  for (Bert::Layer& layer : model.layers) {
    layer.attention.heads =
        config.count(key("num_attention_heads", "n_heads", "attention.head_count"));
    layer.attention_norm.eps = layer.output_norm.eps = model.norm.eps;
  }
  origin.settle_common();
  // The heads that a checkpoint was trained with, and their settings.
  must(load(
      model, origin.path,
      {.convert = true,
       .ignore = {"*pooler.*", "cls.*", "*classifier.*", "lm_head.*", "vocab_*", "qa_outputs.*"}}));
  config.ignore("pooler_* sbert_ce_* sentence_transformers tie_weights_ pooling_type classifier.*");
  // These describe how the weights came about.
  config.ignore("sinusoidal_pos_embds directionality");
  config.match("vocab_size", model.words.weight.shape()[0]);
  config.match(key("hidden_size", "dim", "embedding_length"), model.words.weight.shape()[1]);
  config.match(key("intermediate_size", "hidden_dim", "feed_forward_length"),
               model.layers[0].up.weight.shape()[0]);
  config.match(origin.is_gguf ? "context_length" : "max_position_embeddings",
               model.positions.weight.shape()[0]);
  if (model.token_types) config.match("type_vocab_size", model.token_types->weight.shape()[0]);
  config.finish();
  return model;
}

Result<Bert> Bert::read(const std::filesystem::path& path, Where where) {
  return inner::attempt("read", where, [&] { return inner::read_bert(inner::Origin::open(path)); });
}
}  // namespace onednnl::models
