// Reading Llama and its kin from Hugging Face's folders and from GGUF files.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
using inner::Config;
using inner::must;
using inner::Origin;
using inner::Rotary;

/// What a configuration says of the layers.
struct LayerPlan {
  Extent count, heads;
  double eps, scale;
  bool has_head_norms;
  Rotary rotary = {}, local_rotary = {};  ///< The second is for the layers that have a window.
  std::optional<Extent> window = {};
  std::vector<bool> is_local = std::vector<bool>(count);

  /// All but each `period`th have the window.
  void alternate(Extent period) {
    for (Extent i = 0; i < count; ++i) is_local[i] = (i + 1) % period != 0;
  }

  void apply(Llama& model) const {
    model.norm.eps = eps;
    const Llama::Norm norm{.eps = eps};
    for (Extent i = 0; i < count; ++i) {
      Llama::Layer& layer = model.layers.emplace_back(Llama::Layer{norm, norm});
      if (model.is_gemma) layer.after_attention = layer.after_mlp = norm;
      nn::MultiHeadAttention<f32>& attention = layer.self_attn;
      attention.q_proj = attention.k_proj = attention.v_proj = nn::Linear<f32>{};
      if (has_head_norms) attention.q_norm = attention.k_norm = norm;
      attention.heads = heads;
      if (is_local[i]) attention.window = window;
      const Rotary& own = is_local[i] ? local_rotary : rotary;
      attention.rotary = must(own.frequencies.checked());
      layer.scale = scale * own.gain * own.gain;
    }
  }
};

void check_llama(const Llama& model, const LayerPlan& plan, const Config& config) {
  for (const Llama::Layer& layer : model.layers) {
    const nn::MultiHeadAttention<f32>& attention = layer.self_attn;
    if (attention.in_proj || attention.q_norm.has_value() != plan.has_head_norms ||
        attention.k_norm.has_value() != plan.has_head_norms)
      config.refuse("the weights of its attention have parts that this architecture lacks");
    if (attention.q_proj->weight.shape()[0] != plan.heads * model.depth ||
        attention.k_proj->weight.shape()[0] != model.key_heads * model.depth)
      config.refuse(core::text("its {} heads and {} key heads of depth {} do not fit the weights",
                               plan.heads, model.key_heads, model.depth));
  }
}

void read_windows(const Config& config, const std::string& family, LayerPlan& plan) {
  if (family == "llama") return;
  const bool is_qwen = family.starts_with("qwen"),
             slides = !is_qwen || config.flag("use_sliding_window", false);
  // A null stands for no window, and an absent key for transformers' default.
  if (slides && (config.has("sliding_window") || !config.mentions("sliding_window")))
    plan.window = config.count("sliding_window", 4096);
  if (family == "gemma3") plan.alternate(config.count("sliding_window_pattern", 6));
  const Extent first = is_qwen ? config.integer("max_window_layers", 28) : 0;
  for (Extent i = 0; i < plan.count && family != "gemma3"; ++i)
    plan.is_local[i] = plan.window && i >= first;
  config.ignore("sliding_window");
  if (family == "mistral" || !config.has("layer_types")) return;
  const std::vector<Config> types = config.members("layer_types");
  if (std::ssize(types) != plan.count) config.reject("layer_types", "one for each layer");
  for (Extent i = 0; i < plan.count; ++i)
    plan.is_local[i] =
        types[i].choice<bool>("", {{"full_attention", false}, {"sliding_attention", true}});
}

void read_rotaries(const Config& config, const Llama& model, LayerPlan& plan) {
  const bool is_split = model.is_gemma && config.has("rope_parameters");
  const Config rope = config.at(is_split                        ? "rope_parameters/full_attention"
                                : config.has("rope_parameters") ? "rope_parameters"
                                                                : "rope_scaling");
  plan.local_rotary = plan.rotary = Rotary::read(
      config, rope, config.number("rope_theta", model.is_gemma ? 1e6 : 1e4), model.depth);
  if (model.is_gemma)
    plan.local_rotary = Rotary::read(config, config.at("rope_parameters/sliding_attention"),
                                     config.number("rope_local_base_freq", 1e4), model.depth);
}

Llama read_llama_folder(const Origin& origin, const std::string& type) {
  // Of a Gemma that also sees pictures, only the language model is read.
  const bool has_vision = type == "gemma3";
  const Config config = has_vision ? origin.config.at("text_config") : origin.config;
  const std::string family = type == "gemma3_text" ? "gemma3" : type;
  Llama model{.is_gemma = family == "gemma3"};
  const bool is_gemma = model.is_gemma;
  const auto by_family = [&](Extent gemma, std::optional<Extent> other) {
    return is_gemma ? gemma : other;
  };
  const Extent heads = config.count("num_attention_heads", by_family(8, {})),
               width = config.count("hidden_size", by_family(2304, {}));
  model.key_heads =
      config.count("num_key_value_heads", by_family(4, family == "mistral" ? 8 : heads));
  model.depth = config.count("head_dim", by_family(256, family == "qwen3" ? 128 : width / heads));
  model.max_positions = config.integer("max_position_embeddings", by_family(131072, {}));
  model.activation = is_gemma
                         ? inner::read_activation(config, "hidden_activation", "gelu_pytorch_tanh")
                         : inner::read_activation(config, "hidden_act", "silu");
  model.tied =
      inner::is_tied(origin, config.flag("tie_word_embeddings", is_gemma), "embed_tokens.weight");
  model.prefix = "";
  for (const std::string& key : origin.keys())
    if (key.ends_with(".layers.0.input_layernorm.weight") &&
        key.find("vision") == std::string::npos)
      model.prefix = key.substr(0, key.rfind(".layers."));
  const double scalar =
      is_gemma ? config.number("query_pre_attn_scalar", 256) : static_cast<double>(model.depth);
  LayerPlan plan{config.count("num_hidden_layers", by_family(26, {})), heads,
                 config.number("rms_norm_eps", 1e-6), 1 / std::sqrt(scalar),
                 is_gemma || family == "qwen3"};
  if (is_gemma) {
    model.embedding_scale = std::sqrt(width);
    model.norm_offset = 1;
    if (config.has("final_logit_softcapping"))
      model.logit_soft_cap = config.number("final_logit_softcapping");
    // transformers reads the first and does not apply it.
    config.expect(R"({"attn_logit_softcapping": null, "use_bidirectional_attention": false})");
    config.ignore("cache_implementation hidden_act");
  }
  read_windows(config, family, plan);
  read_rotaries(config, model, plan);
  origin.settle_common();
  if (has_vision) Origin{origin.path, false, config}.settle_common();
  if (has_vision) origin.config.ignore("vision_config mm_tokens_per_image *_token_index");
  if (std::cmp_greater(plan.count, origin.keys().size()))
    config.reject("num_hidden_layers", "as many as the weights have");
  plan.apply(model);
  must(load(model, origin.path,
            {.convert = true,
             .ignore = has_vision
                           ? std::vector<std::string>{"*vision_tower.*", "*multi_modal_projector.*"}
                           : std::vector<std::string>{}}));
  const Llama::Layer& layer = model.layers[0];
  config.match("vocab_size", model.lm_head.weight.shape()[0]);
  config.match("hidden_size", model.lm_head.weight.shape()[1]);
  config.match("intermediate_size", layer.up_proj.weight.shape()[0]);
  config.match_flag("attention_bias", family == "qwen2", layer.self_attn.q_proj->bias.has_value());
  config.match_flag("mlp_bias", false, layer.up_proj.bias.has_value());
  check_llama(model, plan, config);
  config.expect(R"({"rope_interleaved": false, "use_mrope": false})");
  // The first only splits the products into slices.
  config.ignore("pretraining_tp is_llama_config is_decoder");
  origin.config.finish();
  return model;
}

Llama read_llama_gguf(const Origin& origin, const std::string& family) {
  const Config config = inner::gguf_settings(origin);
  Llama model{.has_gguf_keys = true, .is_gemma = family == "gemma3"};
  const Extent heads = config.count("attention.head_count"),
               width = config.count("embedding_length");
  model.key_heads = config.count("attention.head_count_kv", heads);
  model.depth = config.count("attention.key_length", width / heads);
  model.max_positions = config.integer("context_length");
  model.tied = inner::is_tied(origin, true, "");
  LayerPlan plan{config.count("block_count"), heads,
                 config.number("attention.layer_norm_rms_epsilon"), 1 / std::sqrt(model.depth),
                 model.is_gemma || family == "qwen3"};
  plan.rotary = Rotary::read_gguf(origin, config, 1e4, model.depth);
  if (model.is_gemma) {
    // Its norms have their offset already. The file does not hold the scale, which differs for the
    // 27B model alone.
    if (plan.count == 62) plan.scale = 1 / std::sqrt(width / heads);
    model.activation = Activation::gelu_tanh;
    model.embedding_scale = std::sqrt(width);
    if (const double cap = config.number("final_logit_softcapping", 0); cap != 0)
      model.logit_soft_cap = cap;
    plan.local_rotary = {rotary_frequencies(model.depth, config.number("rope.freq_base_swa", 1e4))};
    if (config.integer("attention.sliding_window", 0) != 0) {
      plan.window = config.count("attention.sliding_window");
      plan.alternate(config.count("attention.sliding_window_pattern", 6));
    }
  }
  if (std::cmp_greater(plan.count, origin.keys().size()))
    config.reject("block_count", "as many as the weights have");
  plan.apply(model);
  for (Llama::Layer& layer : model.layers)
    layer.self_attn.rotary_options.interleaved = family == "llama";
  must(load(model, origin.path, {.convert = true, .ignore = {"rope_freqs.weight"}}));
  config.match("attention.value_length", model.depth);
  config.match("vocab_size", model.lm_head.weight.shape()[0]);
  config.match("embedding_length", model.lm_head.weight.shape()[1]);
  config.match("feed_forward_length", model.layers[0].up_proj.weight.shape()[0]);
  check_llama(model, plan, config);
  config.expect(R"({"attention.causal": true})");
  config.finish();
  return model;
}
}  // namespace

Llama inner::read_llama(const Origin& origin) {
  const std::string type = origin.architecture();
  const bool is_known = type == "llama" || type == "qwen2" || type == "qwen3" || type == "gemma3" ||
                        (!origin.is_gguf && (type == "mistral" || type == "gemma3_text"));
  if (!is_known) refuse_architecture(origin, "llama, mistral, qwen2, qwen3, gemma3 and gpt2");
  return origin.is_gguf ? read_llama_gguf(origin, type) : read_llama_folder(origin, type);
}

Result<Llama> Llama::read(const std::filesystem::path& path, Where where) {
  return inner::attempt("read", where, [&] { return inner::read_llama(Origin::open(path)); });
}
}  // namespace onednnl::models
