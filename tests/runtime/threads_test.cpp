// One compiled function, many threads.
#include <atomic>
#include <functional>
#include <latch>
#include <thread>

#include "runtime/apart.hpp"
#include "support/checks.hpp"

using namespace checks;

namespace {
void in_threads(int threads, const std::function<void(int)>& work) {
  std::vector<std::jthread> team;
  team.reserve(threads);
  for (int i = 0; i < threads; ++i) team.emplace_back(work, i);
}
}  // namespace

TEST_CASE("eight threads share a function while it meets new shapes, also in an OpenMP region") {
  for (const auto launch : {in_threads, in_openmp_team}) {
    for (const Route route : {Route::fastest, Route::graph}) {
      const auto model = [filters = Tensor<f32, 4>::ones({16, 16, 3, 3}),
                          weights = Tensor<f32, 2>::ones({64, 64})](const Tensor<f32, 4>& x) {
        return matmul(flatten<1>(relu(conv(x, filters))), weights);
      };
      const auto fast = compile(model, {.route = route, .cache_capacity = 4});
      std::atomic<int> right = 0;
      launch(8, [&](int thread) {
        for (int round = 0; round < 12; ++round) {
          const auto x = Tensor<f32, 4>::full({1 + (round + thread) % 6 * 9, 16, 4, 4}, thread + 1);
          const Tensor<f32, 2> y = round == 5 ? model(x) : carry(fast(x));
          right += all(y == 64 * 144 * (thread + 1)).item().value_or(false);
        }
      });
      CHECK(right == 8 * 12);
      CHECK(fast.cached_plans() <= 4);
    }
  }
}

TEST_CASE("a new shape compiles once, and blocks no call with another") {
  std::latch started{1}, released{1};
  std::atomic<int> recordings = 0, right = 0;
  const auto fast = compile([&](const Tensor<f32, 1>& x) {
    if (x.size() == 2 && recordings++ == 0) {
      started.count_down();
      released.wait();
    }
    return sum(x);
  });
  in_threads(4, [&](int thread) {
    const int length = thread == 0 ? 5 : 2;
    if (thread == 0) started.wait();
    right += carry(fast(Tensor<f32, 1>::ones({length}))).item() == static_cast<float>(length);
    if (thread == 0) released.count_down();
  });
  CHECK(right == 4);
  CHECK(recordings == 1);
}

TEST_CASE("a function may be dropped while the threads that ran it are ending") {
  const auto x = Tensor<f32, 2>::ones({2, 2});
  std::atomic<int> right = 0;
  for (int round = 0; round < 100; ++round) {
    std::latch done{4};
    std::vector<std::jthread> team;
    const auto chain = [](Tensor<f32, 2> y) {
      for (int i = 0; i < 8; ++i) y = matmul(y, y) / 2;
      return sum(y);
    };
    const auto fast = compile(chain, {.route = Route::graph}).with_threads(1);
    while (team.size() < 4) {
      team.emplace_back([&] {
        right += carry(fast(x)).item() == 4.0F;
        done.count_down();
      });
    }
    done.wait();
  }
  CHECK(right == 400);
}
