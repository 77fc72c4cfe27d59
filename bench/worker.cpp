// Our contestant. bench/contest.py describes the arguments and the protocol.
#include <algorithm>
#include <chrono>
#include <exception>
#include <functional>
#include <iostream>
#include <memory>
#include <string>

#include "bandwidth.hpp"
//
#include "models/bert.hpp"
#include "models/llama.hpp"
#include "models/resnet.hpp"

namespace {
using namespace models;
using Clock = std::chrono::steady_clock;
/// Runs the input with this index.
using Contestant = std::function<Tensor<f32, 2>(std::size_t)>;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void answer(double milliseconds) { std::cout << milliseconds << '\n' << std::flush; }

template <class T>
std::vector<T> read_inputs(const std::string& path) {
  std::vector<T> inputs;
  must(load(inputs, path));
  return inputs;
}

Contestant make(const std::string& kind, const std::string& folder, const std::string& inputs,
                CompileOptions options) {
  if (kind == "read") {
    return [probe = std::make_shared<ReadProbe>(std::stoll(folder), options.engine.threads())](
               std::size_t) { return Tensor<f32, 2>::full({1, 1}, probe->read()); };
  }
  const Config config{folder + "/config.json"};
  if (kind == "resnet") {
    const ResNet resnet = ResNet::read(folder, config);
    if (options.precision == Precision::static_int8)
      options.calibration =
          must(calibrate(resnet, read_inputs<Tensor<f32, 4>>(inputs + ".calibration")));
    return [model = compile(resnet, options), images = read_inputs<Tensor<f32, 4>>(inputs)](
               std::size_t i) { return must(model(images.at(i))); };
  }
  const auto ids = read_inputs<Tensor<s64, 2>>(inputs);
  if (kind == "bert") {
    return [model = compile(Bert::read(folder, config), options), ids](std::size_t i) {
      return must(model(ids.at(i), Tensor<boolean, 2>::ones(ids[i].shape())));
    };
  }
  const Llama llama = Llama::read(folder, config);
  if (kind == "llama-loss") {
    const auto losses = [llama](const Tensor<s64, 2>& text, Cache& cache,
                                const Position& position) {
      const auto logits = llama.logits(llama.hidden(slice<1>(text, 0, -1), cache, position));
      return -squeeze<2>(
          gather<2>(log_softmax<2>(logits), unsqueeze<2>(slice<1>(text, 1, text.size()))));
    };
    return [model = compile(losses, options), cache = llama.make_cache(ids.at(0).size()),
            ids](std::size_t i) mutable { return must(model(ids.at(i), cache, scalar<s64>(0))); };
  }
  // Input 0 is the prompt, and each later one is the next token.
  const Extent prompt = ids.at(0).shape()[1];
  return [model = compile(llama, options), cache = llama.make_cache(2048), ids,
          prompt](std::size_t i) mutable {
    return must(model(ids.at(i), cache, scalar<s64>(i == 0 ? 0 : prompt + i - 1)));
  };
}
}  // namespace

int main(int argc, char** argv) try {
  if (argc != 7) throw std::runtime_error{"this program is started by ./dev bench"};
  const auto start = Clock::now();
  const EngineScope scope{must(Engine::create({.threads = std::stoi(argv[5])}))};
  const Contestant run = make(argv[1], argv[2], argv[3], {.precision = precisions.at(argv[6])});
  const Tensor<f32, 2> first = run(0);
  const double first_time = milliseconds_since(start);
  must(save(first, argv[4]));
  answer(first_time);

  for (std::size_t begin = 0, end = 0, passes = 0; std::cin >> begin >> end >> passes;) {
    if (passes == 0) {
      std::vector<Tensor<f32, 2>> results;
      for (std::size_t i = begin; i < end; ++i) results.push_back(run(i));
      must(save(concat<0>(results), argv[4]));
      answer(0);
      continue;
    }
    std::vector<double> times;
    while (times.size() < passes) {
      const auto pass = Clock::now();
      for (std::size_t i = begin; i < end; ++i) (void)run(i);
      times.push_back(milliseconds_since(pass));
    }
    std::sort(times.begin(), times.end());
    answer(times[passes / 2]);
  }
} catch (const std::exception& error) {
  std::cerr << "worker: " << error.what() << '\n';
  return 1;
}
