// Our contestant for typed models.
#include <memory>

#include "contestant.hpp"
//
#include "models/bert.hpp"
#include "models/llama.hpp"
#include "models/resnet.hpp"
#include "models/vit.hpp"
#include "nets.hpp"

namespace {
using namespace models;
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
template <class Net>
Quantized<Net> stored(const Arguments& given, const Config& config, Net settings) {
  const std::string path = given.inputs + ".quantized";
  if (given.kind.starts_with("save-")) {
    const Net net = Net::read(given.model, config);
    QuantizeOptions options{precisions.at(given.precision)};
    if constexpr (std::is_same_v<Net, ResNet>)
      options.calibration = calibration_of<Images>(given, net);
    must(save(must(quantize(net, options)), path));
  }
  Quantized<Net> small{std::move(settings)};
  must(load(small, path));
  return small;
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
  const auto ids = read_inputs<Ids>(given.inputs);
  const auto losses = [llama](const Ids& text, Cache& cache, const Position& position) {
    const auto logits = llama.logits(llama.hidden(slice<1>(text, 0, -1), cache, position));
    return -gather<2>(log_softmax<2>(logits), unsqueeze<2>(slice<1>(text, 1, text.size())));
  };
  return [model = compile(losses, options), cache = llama.make_cache(ids.at(0).size()), ids](
             std::size_t i, Kept kept) mutable {
    call(model, kept, ids.at(i), cache, scalar<s64>(0));
  };
}

/// Input 0 is the prompt, and each later one is the next token.
Contestant language_model(const Arguments& given, const auto& model, const Llama& settings) {
  return [model, cache = settings.make_cache(512), ids = read_inputs<Ids>(given.inputs)](
             std::size_t i, Kept kept) mutable {
    call(model, kept, ids.at(i), cache, scalar<s64>(i == 0 ? 0 : ids[0].size() + i - 1));
  };
}

Contestant from_quantized_file(const Arguments& given, const Config& config,
                               CompileOptions options) {
  options.precision = Precision::f32;  // The file has chosen.
  if (given.kind.ends_with("llama")) {
    const Llama settings = Llama::configured(config);
    return language_model(given, compile(stored(given, config, settings), options), settings);
  }
  // The f32 weights that these two map are never read.
  if (given.kind.ends_with("bert"))
    return over_tokens<Tensor<boolean, 2>>(
        given, compile(stored(given, config, Bert::read(given.model, config)), options));
  return over<Images>(given,
                      compile(stored(given, config, ResNet::read(given.model, config)), options));
}

Contestant make(const Arguments& given) {
  const std::string& kind = given.kind;
  // The peers round an encoder's inputs more coarsely than llama.cpp does a decoder's.
  const CompileOptions options =
      options_of(given, kind.ends_with("bert") ? AccumulationMode::any : AccumulationMode::relaxed);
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
  const Config config{given.model + "/config.json"};
  if (kind.starts_with("save")) return from_quantized_file(given, config, options);
  if (kind == "resnet") return classifier(given, ResNet::read(given.model, config), options);
  if (kind == "vit") return classifier(given, ViT::read(given.model, config), options);
  if (kind == "bert")
    return over_tokens<Tensor<boolean, 2>>(given,
                                           compile(Bert::read(given.model, config), options));
  const Llama llama = Llama::read(given.model, config);
  if (kind == "llama-loss") return token_losses(given, llama, options);
  return language_model(given, compile(llama, options), llama);
}
}  // namespace

int main(int argc, char** argv) { return serve(argc, argv, make); }
