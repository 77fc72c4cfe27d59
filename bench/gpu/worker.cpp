// Our contestant on a GPU. Its weights are random, so it needs no files. In the protocol's
// arguments, MODEL is the device, INPUTS the batch size, and PRECISION is f32 or tf32.
#include <iostream>
#include <memory>

#include "protocol.hpp"
//
#include "models/resnet.hpp"
#include "nets.hpp"

namespace {
using namespace examples;
using models::Bert;
using models::Llama;
using Images = Tensor<f32, 4>;
using Ids = Tensor<s64, 2>;
using Dense = nn::Linear<f32>;

template <class ConvNorm>
ConvNorm conv_norm(Rng& rng, Extent in, Extent out, Extent window, Extent stride = 1) {
  return {nn::Conv2d<f32>::init(rng, in, out, window, {.stride = stride, .padding = window / 2},
                                nn::Bias::no),
          nn::BatchNorm2d<f32>::init(out)};
}

ResNet resnet50(Rng& rng) {
  const auto part = [&](auto... sizes) { return conv_norm<ResNet::ConvNorm>(rng, sizes...); };
  ResNet net{part(3, 64, 7, 2), {}, Dense::init(rng, 2048, 1000)};
  for (Extent in = 64, width = 64; const int blocks : {3, 4, 6, 3}) {
    std::vector<ResNet::Block>& stage = net.stages.emplace_back().layers;
    for (int i = 0; i < blocks; ++i, in = 4 * width) {
      const int stride = i == 0 && width > 64 ? 2 : 1;
      stage.push_back(
          {i == 0 ? std::optional{part(in, 4 * width, 1, stride)} : std::nullopt,
           {part(in, width, 1), part(width, width, 3, stride), part(width, 4 * width, 1)}});
    }
    width *= 2;
  }
  return net;
}

nets::ResNet resnet18(Rng& rng) {
  const auto part = [&](auto... sizes) { return conv_norm<nets::ResNet::ConvNorm>(rng, sizes...); };
  nets::ResNet net{part(3, 64, 7), {}, Dense::init(rng, 512, 1000)};
  for (Extent in = 64; const Extent width : {64, 64, 128, 128, 256, 256, 512, 512}) {
    net.blocks.push_back({part(in, width, 3), part(width, width, 3),
                          in != width ? std::optional{part(in, width, 1)} : std::nullopt});
    in = width;
  }
  return net;
}

Bert bert_base(Rng& rng) {
  const auto norm = Bert::Norm::init(768);
  Bert net{Bert::Table::init(rng, 30522, 768),
           Bert::Table::init(rng, 512, 768),
           Bert::Table::init(rng, 2, 768),
           {},
           norm};
  while (net.layers.size() < 12)
    net.layers.push_back({nn::MultiHeadAttention<f32, Bert::width>::init(rng, 768, 12), norm, norm,
                          nn::Linear<f32, Bert::width, Bert::hidden>::init(rng, 768, 3072),
                          nn::Linear<f32, Bert::hidden, Bert::width>::init(rng, 3072, 768)});
  return net;
}

/// Of the sizes of SmolLM2-135M.
Llama small_llama(Rng& rng) {
  const auto dense = [&](Extent in, Extent out) { return Dense::init(rng, in, out, nn::Bias::no); };
  const auto norm = nn::RMSNorm<f32>::init(576);
  Llama net{.embed_tokens = nn::Embedding<f32>::init(rng, 49152, 576),
            .norm = norm,
            .key_heads = 3,
            .depth = 64,
            .max_positions = 512,
            .tied = true};
  net.lm_head.weight = net.embed_tokens.weight;
  Llama::Layer layer{.attention_norm = norm, .mlp_norm = norm, .scale = 0.125};
  layer.self_attn.heads = 9;
  layer.self_attn.rotary = rotary_frequencies(64);
  while (net.layers.size() < 30) {
    layer.self_attn.q_proj = dense(576, 576);
    layer.self_attn.k_proj = dense(576, 192);
    layer.self_attn.v_proj = dense(576, 192);
    layer.self_attn.out_proj = dense(576, 576);
    layer.gate_proj = dense(576, 1536);
    layer.up_proj = dense(576, 1536);
    layer.down_proj = dense(1536, 576);
    net.layers.push_back(layer);
  }
  return net;
}

/// One run ends when the device has finished it.
template <class Function, class... Args>
Contestant calling(const Function& function, Args... args) {
  return [=, engine = Engine::current()](std::size_t, std::vector<float>*) mutable {
    (void)must(function(args...));
    must(engine.wait());
  };
}

Contestant make(const Arguments& given) {
  const Engine engine =
      must(Engine::create({.kind = given.model == "cuda" ? EngineKind::cuda : EngineKind::opencl}));
  const EngineScope scope{engine};
  std::cerr << "on " << engine.name() << '\n';
  const CompileOptions options{.attributes = {.fpmath_mode = given.precision == "tf32"
                                                                 ? FpmathMode::tf32
                                                                 : FpmathMode::strict}};
  const Extent batch = std::stoi(given.inputs);
  Rng rng{0};
  const Images images = Images::normal(rng, {batch, 3, 224, 224});
  if (given.kind == "resnet-50") return calling(compile(resnet50(rng), options), images);
  if (given.kind == "bert-base")
    return calling(compile(bert_base(rng), options), Bert::Ids::ones({batch, 128}),
                   Bert::Mask::ones({batch, 128}));
  if (given.kind == "train-resnet-18") {
    TrainState<nets::ResNet> state{resnet18(rng)};
    state.optimizer = Optimizer::sgd(state.model, {.momentum = 0.9});
    return calling(compile(nets::step<nets::ResNet>, options), state, images,
                   Tensor<s64, 1>::zeros({batch}));
  }
  if (given.kind != "decode") throw std::runtime_error{"there is no case " + given.kind};
  const Llama llama = small_llama(rng);
  return calling(compile(llama, options), Ids::ones({1, 1}), llama.make_cache(1, 512),
                 nn::Positions{Tensor<s64, 1>::full({1}, 128)});
}
}  // namespace

int main(int argc, char** argv) { return serve(argc, argv, make); }
