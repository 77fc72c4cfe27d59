// Whisper's network.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
Whisper::Sequence with_mlp(const Whisper& model, const Whisper::Layer& layer,
                           const Whisper::Sequence& x) {
  return x + layer.fc2(activate(model.activation, layer.fc1(layer.final_layer_norm(x))));
}
}  // namespace

Whisper::Sequence Whisper::encode(const Sequence& features) const {
  const Tensor<f32, 2>& places = encoder.positions;
  Sequence x = swap_axes<1, 2>(gelu(encoder.conv2(gelu(encoder.conv1(features))))) + places;
  for (const Layer& layer : encoder.layers)
    x = with_mlp(*this, layer, x + layer.self_attn(layer.self_attn_layer_norm(x)));
  return encoder.layer_norm(x);
}

Tensor<f32, 3> inner::decode(
    const Whisper& model, const Tensor<s64, 2>& ids, const Tensor<s64, 0>& start,
    const std::function<Tensor<f32, 3>(const Tensor<f32, 3>&, std::size_t, bool)>& attend) {
  const Whisper::Decoder& decoder = model.decoder;
  Whisper::Sequence x =
      decoder.embed_tokens(ids) + decoder.embed_positions(arange<s64>(ids.shape()[1]) + start);
  for (std::size_t i = 0; i < decoder.layers.size(); ++i) {
    const Whisper::Layer& layer = decoder.layers[i];
    x = x + attend(layer.self_attn_layer_norm(x), i, false);
    x = with_mlp(model, layer, x + attend(layer.encoder_attn_layer_norm.value()(x), i, true));
  }
  return model.proj_out(decoder.layer_norm(x));
}

Whisper::Sequence Whisper::operator()(const Sequence& features, const Tensor<s64, 2>& ids) const {
  const Sequence states = encode(features);
  return inner::decode(*this, ids, scalar<s64>(0),
                       [&](const Sequence& x, std::size_t i, bool is_cross) {
                         const Layer& layer = decoder.layers[i];
                         return is_cross ? layer.encoder_attn.value()(x, states)
                                         : layer.self_attn(x, {.causal = true});
                       });
}

void Whisper::describe(Fields& fields) const {
  fields.rename(encoder, "model.encoder");
  fields.rename(decoder, "model.decoder");
  fields.rename(encoder.positions, "embed_positions.weight");
  fields.tie(proj_out.weight, decoder.embed_tokens.weight);
}

Whisper inner::read_whisper(const Origin& origin) {
  if (origin.is_gguf || origin.architecture() != "whisper")
    refuse_architecture(origin, "whisper, from a folder");
  const Config& config = origin.config;
  Whisper model;
  model.activation = read_activation(config, "activation_function", "gelu");
  const auto fill = [&](std::vector<Whisper::Layer>& layers, const std::string& part) {
    Whisper::Layer layer{.self_attn = {.heads = config.count(part + "_attention_heads")}};
    if (part == "decoder")
      layer.encoder_attn = layer.self_attn, layer.encoder_attn_layer_norm.emplace();
    layers.assign(std::min(config.count(part + "_layers"), std::ssize(origin.keys()) + 1), layer);
  };
  fill(model.encoder.layers, "encoder");
  fill(model.decoder.layers, "decoder");
  config.expect(
      R"({"scale_embedding": false, "tie_word_embeddings": true, "is_encoder_decoder": true})");
  origin.settle_common();
  must(load(model, origin.path, {.convert = true}));
  config.match("vocab_size", model.proj_out.weight.shape()[0]);
  config.match("d_model", model.proj_out.weight.shape()[1]);
  config.match("num_mel_bins", model.encoder.conv1.weight.shape()[1]);
  config.match("max_source_positions", model.encoder.positions.shape()[0]);
  config.match("max_target_positions", model.decoder.embed_positions.weight.shape()[0]);
  config.match("encoder_ffn_dim", model.encoder.layers[0].fc1.weight.shape()[0]);
  config.match("decoder_ffn_dim", model.decoder.layers[0].fc1.weight.shape()[0]);
  // For training, for other heads, for the times of single words, and for the transcriber.
  config.ignore(
      "init_std *_layerdrop apply_spec_augment mask_* classifier_proj_size use_weighted_layer_sum "
      "median_filter_width num_hidden_layers forced_decoder_ids");
  config.finish();
  return model;
}

Result<Whisper> Whisper::read(const std::filesystem::path& folder, Where where) {
  return inner::attempt("read", where,
                        [&] { return inner::read_whisper(inner::Origin::open(folder)); });
}
}  // namespace onednnl::models
