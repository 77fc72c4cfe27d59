// Our contestant for typed models.
#include <memory>

#include "contestant.hpp"
//
#include "models/resnet.hpp"
#include "models/vit.hpp"
#include "nets.hpp"

namespace {
using namespace examples;
using models::Bert;
using models::Llama;
using Rows = Tensor<f32, 2>;
using Images = Tensor<f32, 4>;
using Ids = Tensor<s64, 2>;
using Kept = std::vector<float>*;

template <class Net>
Net loaded(const Arguments& given) {
  Net net;
  must(load(net, given.model));
  return net;
}

template <class Input>
Calibration calibration_of(const Arguments& given, const auto& forward) {
  return must(calibrate(forward, read_inputs<Input>(given.inputs + ".calibration")));
}

/// The model from a quantized file, as the peers have theirs. The kind "save-..." first writes it.
/// Otherwise the weights that `net` has in their file are never read.
template <class Net>
Quantized<Net> stored(const Arguments& given, const Net& net) {
  const std::string path = given.inputs + ".quantized";
  if (given.kind.starts_with("save-")) {
    QuantizeOptions options{precisions.at(given.precision)};
    if constexpr (std::is_same_v<Net, ResNet>)
      options.calibration = calibration_of<Images>(given, net);
    must(save(must(quantize(net, options)), path));
  }
  Quantized<Net> small{net};
  must(load(small, path));
  return small;
}

/// The unit vector of each text's mean state.
Contestant sentences(const Arguments& given, const auto& bert, const CompileOptions& options) {
  using Mask = Tensor<boolean, 2>;
  const auto pooled = [bert](const Ids& ids, const Mask& mask) {
    const auto vectors = sum<1>(
        where(unsqueeze<2>(mask),
              bert(as<Bert::batch, Bert::token>(ids), as<Bert::batch, Bert::token>(mask)), 0));
    return vectors / l2_norm<1>(vectors, keep_dims);
  };
  return over_tokens<Mask>(given, compile(pooled, options));
}

template <class Net>
Contestant classifier(const Arguments& given, const Net& net, CompileOptions options) {
  using Input = std::conditional_t<std::is_same_v<Net, nets::Transformer>, Ids, Images>;
  const auto forward = [net](const Input& x) { return net(x); };
  if (options.precision == Precision::static_int8)
    options.calibration = calibration_of<Input>(given, forward);
  return over<Input>(given, compile(forward, options));
}

/// Each run is a step of training, and gives the loss.
template <class Net>
Contestant trainer(const Arguments& given, const CompileOptions& options) {
  TrainState<Net> state{loaded<Net>(given)};
  state.optimizer = std::is_same_v<Net, nets::ResNet>
                        ? Optimizer::sgd(state.model, {.momentum = 0.9})
                        : Optimizer::adamw(state.model);
  return [state = std::move(state), step = compile(nets::step<Net>, options),
          x = read_inputs<typename Net::Input>(given.inputs),
          labels = read_inputs<Tensor<s64, 1>>(given.inputs + ".labels")](
             std::size_t i, Kept kept) mutable { call(step, kept, state, x.at(i), labels.at(i)); };
}

/// It writes into one buffer, through a runner.
template <class Net>
Contestant prepared(const Arguments& given, const Net& net, const CompileOptions& options) {
  const auto inputs = read_inputs<Rows>(given.inputs);
  const auto function = compile(net, options).with_threads(given.threads);
  return [runner = std::make_shared<Runner>(must(function.prepare(inputs[0]))), inputs,
          out = must(function(inputs[0]))](std::size_t i, Kept kept) mutable {
    must((*runner)(inputs[i], out));
    keep(out, kept);
  };
}

Contestant token_losses(const Arguments& given, const Llama& llama, const CompileOptions& options) {
  const auto losses = [llama](const Ids& text) {
    return -gather<2>(log_softmax<2>(llama(slice<1>(text, 0, -1))),
                      unsqueeze<2>(slice<1>(text, 1, text.size())));
  };
  return over<Ids>(given, compile(losses, options));
}

/// Input 0 is the prompt, and each later one is the next token.
Contestant language_model(const Arguments& given, const auto& model, const Llama& settings) {
  return [model, cache = settings.make_cache(1, 512), ids = read_inputs<Ids>(given.inputs)](
             std::size_t i, Kept kept) mutable {
    call(model, kept, ids.at(i), cache,
         nn::Positions{Tensor<s64, 1>::full({1}, i == 0 ? 0 : ids[0].size() + i - 1)});
  };
}

/// With the defaults, as a user has it. For "generator", each input goes on from those before it.
/// For "generator-N", a run gives 16 more tokens to each of the first N inputs.
Contestant generator(const Arguments& given) {
  const auto model = std::make_shared<text::Generator>(
      must(models::read_generator(given.model, {precisions.at(given.precision)})));
  std::vector<std::vector<s64>> texts{{}};
  std::vector<text::Request> batch;
  const std::size_t count =
      given.kind == "generator" ? 0 : std::stoul(given.kind.substr(given.kind.find('-') + 1));
  for (const Ids& ids : read_inputs<Ids>(given.inputs)) {
    const std::vector<s64> tokens = must(ids.to_vector());
    std::vector<s64> text = texts.back();
    text.insert(text.end(), tokens.begin(), tokens.end());
    texts.push_back(text);
    if (batch.size() < count)
      batch.push_back({.tokens = tokens, .options = {{.max_new_tokens = 16}}});
  }
  if (count > 0) return [=](std::size_t, Kept) { must(model->generate_all(batch)); };
  return [=](std::size_t i, Kept kept) {
    model->trim_cache(std::ssize(texts.at(i)));
    keep(must(model->logits(texts.at(i + 1))), kept);
  };
}

/// Its results are the bytes of the text.
Contestant transcriber(const Arguments& given) {
  return [model = must(models::Transcriber::read(given.model, {precisions.at(given.precision)})),
          samples = must(read_inputs<Tensor<f32, 1>>(given.inputs).at(0).to_vector())](std::size_t,
                                                                                       Kept kept) {
    const std::string words = must(model.transcribe(samples, {.language = "en"})).text;
    if (kept) kept->assign(words.begin(), words.end());
  };
}

Contestant from_quantized_file(const Arguments& given, CompileOptions options) {
  options.precision = Precision::f32;  // The file has chosen.
  if (given.kind.ends_with("llama")) {
    const Llama llama = must(Llama::read(given.model));
    return language_model(given, compile(stored(given, llama), options), llama);
  }
  if (given.kind.ends_with("bert"))
    return sentences(given, stored(given, must(Bert::read(given.model))), options);
  return over<Images>(
      given, compile(stored(given, ResNet::read(given.model, Config{given.model + "/config.json"})),
                     options));
}

Contestant make(const Arguments& given) {
  const std::string& kind = given.kind;
  // The peers round an encoder's inputs more coarsely than llama.cpp does a decoder's.
  const CompileOptions options =
      options_of(given, kind.ends_with("bert") ? AccumulationMode::f16 : AccumulationMode::relaxed);
  const EngineScope scope{options.engine};
  if (kind == "eager") {
    return [inputs = read_inputs<Rows>(given.inputs)](std::size_t i, Kept kept) {
      keep(inputs[i] + inputs[i], kept);
    };
  }
  if (kind == "chain") return prepared(given, nets::chain, options);
  if (kind == "mlp") return prepared(given, loaded<nets::Mlp>(given), options);
  if (kind == "basic-resnet") return classifier(given, loaded<nets::ResNet>(given), options);
  if (kind == "mobilenet") return classifier(given, loaded<nets::MobileNet>(given), options);
  if (kind == "transformer") return classifier(given, loaded<nets::Transformer>(given), options);
  if (kind == "train-resnet") return trainer<nets::ResNet>(given, options);
  if (kind == "train-transformer") return trainer<nets::Transformer>(given, options);
  if (kind.starts_with("generator")) return generator(given);
  if (kind == "whisper") return transcriber(given);
  if (kind.starts_with("save")) return from_quantized_file(given, options);
  const Config config{given.model + "/config.json"};
  if (kind == "resnet") return classifier(given, ResNet::read(given.model, config), options);
  if (kind == "vit") return classifier(given, ViT::read(given.model, config), options);
  if (kind == "bert") return sentences(given, must(Bert::read(given.model)), options);
  const Llama llama = must(Llama::read(given.model));
  if (kind == "llama-loss") return token_losses(given, llama, options);
  return language_model(given, compile(llama, options), llama);
}
}  // namespace

int main(int argc, char** argv) { return serve(argc, argv, make); }
