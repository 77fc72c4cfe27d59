// GPT-2.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
Gpt2::Sequence Gpt2::run(const Tensor<s64, 2>& ids, const Tensor<s64, 1>& start,
                         const std::function<Heads(const Heads&, const Heads&, const Heads&,
                                                   std::size_t)>& attend) const {
  Sequence x = wte(ids) + wpe(arange<s64>(ids.shape()[1]) + unsqueeze<1>(start));
  for (std::size_t i = 0; i < h.size(); ++i) {
    const Layer& layer = h[i];
    const auto [q, k, v] = chunk<1, 3>(split_heads(layer.qkv(layer.ln_1(x)), 3 * heads));
    x = x + layer.out(merge_heads(attend(q, k, v, i)));
    x = x + layer.down(activate(activation, layer.up(layer.ln_2(x))));
  }
  return ln_f(x);
}

Gpt2::Sequence Gpt2::logits(const Sequence& states) const { return lm_head(states); }

Tensor<f32, 3> Gpt2::operator()(const Tensor<s64, 2>& ids) const {
  return logits(run(ids, Tensor<s64, 1>::zeros({1}),
                    [this](const Heads& q, const Heads& k, const Heads& v, std::size_t i) {
                      return attention(q, k, v, {.causal = true, .scale = h[i].scale});
                    }));
}

void Gpt2::describe(Fields& fields) const {
  const auto name = [&](const auto& field, const std::string& usual, const char* in_gguf) {
    fields.rename(field, has_gguf_keys ? in_gguf : usual);
  };
  const std::string start = prefix.empty() ? "" : prefix + ".";
  name(wte, start + "wte", "token_embd");
  name(wpe, start + "wpe", "position_embd");
  name(h, start + "h", "blk");
  name(ln_f, start + "ln_f", "output_norm");
  name(lm_head, "lm_head", "output");
  if (tied) fields.tie(lm_head.weight, wte.weight);
  for (const Layer& layer : h) {
    name(layer.ln_1, "ln_1", "attn_norm");
    name(layer.ln_2, "ln_2", "ffn_norm");
    name(layer.qkv, "attn.c_attn", "attn_qkv");
    name(layer.out, "attn.c_proj", "attn_output");
    name(layer.up, "mlp.c_fc", "ffn_up");
    name(layer.down, "mlp.c_proj", "ffn_down");
    // Hugging Face has these weights as [inputs, outputs].
    for (const nn::Linear<f32>* layer : {&layer.qkv, &layer.out, &layer.up, &layer.down})
      if (!has_gguf_keys) fields.transpose(layer->weight);
  }
}

Gpt2 inner::read_gpt2(const Origin& origin) {
  if (origin.architecture() != "gpt2") refuse_architecture(origin, "gpt2");
  const bool is_gguf = origin.is_gguf;
  const Config config = is_gguf ? gguf_settings(origin) : origin.config;
  const auto key = [&](const char* usual, const char* in_gguf) {
    return is_gguf ? in_gguf : usual;
  };
  const std::vector<std::string> keys = origin.keys();
  Gpt2 model{.has_gguf_keys = is_gguf};
  if (std::ranges::count(keys, "ln_f.weight") > 0) model.prefix = "";
  model.heads = config.count(key("n_head", "attention.head_count"));
  model.tied = is_tied(origin, config.flag("tie_word_embeddings", true), "wte.weight");
  model.h.resize(std::min(config.count(key("n_layer", "block_count")), std::ssize(keys) + 1));
  origin.settle_common();
  must(load(model, origin.path, {.convert = true}));
  model.activation = read_activation(config, "activation_function", "gelu_new");
  model.ln_f.eps = config.number(key("layer_norm_epsilon", "attention.layer_norm_epsilon"), 1e-5);
  const Extent width = model.wte.weight.shape()[1];
  if (width % model.heads != 0)
    config.reject(key("n_head", "attention.head_count"), "a divisor of the width");
  const double scale =
      config.flag("scale_attn_weights", true) ? 1 / std::sqrt(width / model.heads) : 1;
  for (int number = 1; Gpt2::Layer& layer : model.h) {
    layer.ln_1.eps = layer.ln_2.eps = model.ln_f.eps;
    layer.scale = config.flag("scale_attn_by_inverse_layer_idx", false) ? scale / number++ : scale;
  }
  config.match("vocab_size", model.wte.weight.shape()[0]);
  config.match(key("n_embd", "embedding_length"), width);
  config.match(key("n_inner", "feed_forward_length"), model.h[0].up.weight.shape()[0]);
  config.match("n_positions", model.context_length());
  config.match("attention.head_count_kv", model.heads);
  config.expect(R"({"n_special": 0})");
  // For other heads, for half precision, and left over from older versions.
  config.ignore(
      "summary_* predict_special_tokens reorder_and_upcast_attn n_ctx context_length is_decoder");
  config.finish();
  return model;
}

Result<Gpt2> Gpt2::read(const std::filesystem::path& path, Where where) {
  return inner::attempt("read", where, [&] { return inner::read_gpt2(inner::Origin::open(path)); });
}
}  // namespace onednnl::models
