// Four threads save, load, compile, run, train and drop models. It fails on an error, on a compiled
// result that is not the eager one, or with `memory`, if that grows. Usage: soak SECONDS [memory]
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/memory.hpp"
import onednnl;
using namespace onednnl;

namespace {
using Images = Tensor<f32, 4>;
using Scores = Tensor<f32, 2>;

struct Net {
  nn::Conv2d<f32> stem{.options = {.padding = 1}};
  nn::BatchNorm2d<f32> norm;
  nn::MultiHeadAttention<f32> mix{.heads = 2};
  nn::GRU<f32> memory;
  nn::Linear<f32> head;

  static Net init(Rng& rng, Extent width) {
    return {nn::Conv2d<f32>::init(rng, 16, width, 3, {.padding = 1}),
            nn::BatchNorm2d<f32>::init(width), nn::MultiHeadAttention<f32>::init(rng, width, 2),
            nn::GRU<f32>::init(rng, width, 32), nn::Linear<f32>::init(rng, 32, 10)};
  }
  Scores operator()(const Images& x) const {
    const auto tokens = swap_axes<1, 2>(flatten<2>(max_pool(relu(norm(stem(x))))));
    return head(select<0>(memory(swap_axes<0, 1>(tokens + mix(tokens))).state, 0));
  }
};

void give_up(const std::string& why) {
  std::cerr << why << '\n';
  std::_Exit(1);
}

template <class T>
T ok(Result<T> result) {
  if (!result) give_up(result.error().text());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

void check_near(const Scores& actual, const Scores& expected, double within) {
  const float gap = ok(max(abs(actual - expected)).item());
  if (!(gap <= within)) give_up("a compiled result is off by " + std::to_string(gap));
}

Result<void> train(Net& net, Optimizer& optimizer, const Images& x) {
  return optimizer.step(net, grad([&](const Net& now) { return mean(square(now(x))); })(net));
}

/// One model's whole life, and a call of the function that all threads share.
void live(std::mt19937& dice, const std::filesystem::path& file, const Net& common,
          const Compiled<Scores(Images)>& shared) {
  const auto pick = [&](int count) { return static_cast<int>(dice() % count); };
  Rng rng{dice()};
  const auto images = [&] { return Images::normal(rng, {1 + pick(3), 16, 4 + 2 * pick(4), 8}); };
  const Images probe = images();
  check_near(ok(shared(probe)), common(probe), 1e-4);

  const EngineScope scope{ok(Engine::create({.threads = 1 + pick(2)}))};
  const Net saved = Net::init(rng, 16 * (1 + pick(3)));
  ok(save(saved, file));
  Net net;
  ok(load(net, file));
  const Precision precisions[] = {Precision::f32, Precision::bf16, Precision::int8};
  const CompileOptions options{.precision = precisions[pick(3)],
                               .route = pick(2) ? Route::fastest : Route::graph};
  const auto fast = compile(net, options);
  for (int call = 0; call < 3; ++call) {
    const Images x = images();
    check_near(ok(fast(x)), saved(x), options.precision == Precision::f32 ? 1e-4 : 0.05);
  }
  if (pick(4) > 0) return;
  Optimizer optimizer = Optimizer::adam(net);
  ok(compile(train)(net, optimizer, images()));
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}
}  // namespace

int main(int argc, char** argv) {
  const std::chrono::duration<double> length{argc > 1 ? std::stod(argv[1]) : 3600};
  const auto folder =
      std::filesystem::temp_directory_path() / ("onednnl-soak-" + std::to_string(getpid()));
  create_directory(folder);
  Rng rng{0};
  const Net common = Net::init(rng, 32);
  const Compiled<Scores(Images)> shared = compile(common, {.cache_capacity = 4});

  std::atomic<long> lives = 0;
  std::vector<double> megabytes[4];
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 4; ++seed)
      threads.emplace_back([&, seed](const std::stop_token& stop) {
        std::mt19937 dice{seed};
        for (; !stop.stop_requested(); ++lives)
          live(dice, folder / std::to_string(seed), common, shared);
      });
    for (std::vector<double>& quarter : megabytes) {
      for (int sample = 0; sample < 25; ++sample) {
        std::this_thread::sleep_for(length / 100);
        quarter.push_back(checks::private_megabytes());
      }
      std::cout << lives << " models, " << median(quarter) << " MB\n" << std::flush;
    }
  }
  remove_all(folder);
  if (argc < 3) return 0;
  if (!checks::memory_is_measurable) {
    std::cout << "The check of memory is skipped: sanitizers hold freed memory back.\n";
    return 77;
  }
  if (median(megabytes[3]) > 1.05 * median(megabytes[1])) give_up("memory has grown");
}
