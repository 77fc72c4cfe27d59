// Llama and its kin: what they compute, and their keys.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
Llama::Sequence Llama::run(
    const Tensor<s64, 2>& ids,
    const std::function<Sequence(const nn::MultiHeadAttention<f32>&, const Sequence&, std::size_t)>&
        attend) const {
  const auto shifted = [this](Norm given) {
    if (norm_offset != 0) given.weight = given.weight + norm_offset;
    return given;
  };
  const auto after = [&](const std::optional<Norm>& given, const Sequence& x) -> Sequence {
    return given ? shifted(*given)(x) : x;
  };
  Sequence x = embed_tokens(ids);
  if (embedding_scale != 1) x = x * embedding_scale;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    nn::MultiHeadAttention<f32> attention = layer.self_attn;
    if (attention.q_norm) attention.q_norm = shifted(*attention.q_norm);
    if (attention.k_norm) attention.k_norm = shifted(*attention.k_norm);
    x = x + after(layer.after_attention, attend(attention, shifted(layer.attention_norm)(x), i));
    const Sequence y = shifted(layer.mlp_norm)(x);
    x = x + after(layer.after_mlp,
                  layer.down_proj(activate(activation, layer.gate_proj(y)) * layer.up_proj(y)));
  }
  return shifted(norm)(x);
}

Llama::Sequence Llama::logits(const Sequence& states) const {
  const Sequence scores = lm_head(states);
  return logit_soft_cap ? Sequence{tanh(scores / *logit_soft_cap) * *logit_soft_cap} : scores;
}

Tensor<f32, 3> Llama::operator()(const Tensor<s64, 2>& ids) const {
  return logits(
      run(ids, [this](const nn::MultiHeadAttention<f32>& attend, const Sequence& x, std::size_t i) {
        return attend(x, {.causal = true, .scale = layers[i].scale});
      }));
}

void Llama::describe(Fields& fields) const {
  const auto name = [&](const auto& field, const std::string& usual, const char* in_gguf) {
    fields.rename(field, has_gguf_keys ? in_gguf : usual);
  };
  const std::string start = prefix.empty() ? "" : prefix + ".";
  name(embed_tokens, start + "embed_tokens", "token_embd");
  name(layers, start + "layers", "blk");
  name(norm, start + "norm", "output_norm");
  name(lm_head, "lm_head", "output");
  if (tied) fields.tie(lm_head.weight, embed_tokens.weight);
  for (const Layer& layer : layers) {
    const nn::MultiHeadAttention<f32>& attention = layer.self_attn;
    name(layer.attention_norm, "input_layernorm", "attn_norm");
    name(layer.mlp_norm, is_gemma ? "pre_feedforward_layernorm" : "post_attention_layernorm",
         "ffn_norm");
    name(layer.after_attention, "post_attention_layernorm", "post_attention_norm");
    name(layer.after_mlp, "post_feedforward_layernorm", "post_ffw_norm");
    if (!is_gemma) fields.skip(layer.after_attention), fields.skip(layer.after_mlp);
    name(attention, "self_attn", "");
    name(attention.q_proj, "q_proj", "attn_q");
    name(attention.k_proj, "k_proj", "attn_k");
    name(attention.v_proj, "v_proj", "attn_v");
    name(attention.out_proj, "o_proj", "attn_output");
    name(attention.q_norm, "q_norm", "attn_q_norm");
    name(attention.k_norm, "k_norm", "attn_k_norm");
    name(layer.gate_proj, "mlp.gate_proj", "ffn_gate");
    name(layer.up_proj, "mlp.up_proj", "ffn_up");
    name(layer.down_proj, "mlp.down_proj", "ffn_down");
  }
}
}  // namespace onednnl::models
