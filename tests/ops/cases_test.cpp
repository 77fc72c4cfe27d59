// Faults that other libraries, and oneDNN itself, have had. The answers follow by hand.
#include <algorithm>
#include <limits>
#include <span>
#include <thread>

#include "support/ways.hpp"

namespace {
using namespace checks;
using Matrix = Tensor<f32, 2>;
using Cube = Tensor<f32, 3>;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN(),
                infinity = std::numeric_limits<float>::infinity();

Matrix identity() { return make<f32, 2>({1, 0, 0, 1}, {2, 2}); }
std::vector<double> all_of(double value) {
  std::vector<double> elements(std::size_t{64} * 64, value);
  return elements;
}
}  // namespace

TEST_CASE("new or updated weights are not served from the packed old ones") {
  const Matrix x = Matrix::ones({64, 64});
  const auto times = [](const Matrix& w) { return [w](const Matrix& a) { return matmul(a, w); }; };
  // Each model is freed before the next is made, which is then likely to get its addresses.
  for (const int weight : {1, 2, 3})
    check_all_ways(all_of(64 * weight), 0, times(Matrix::full({64, 64}, weight)), x);

  Matrix weights = Matrix::ones({64, 64});
  check_all_ways(all_of(64), 0, times(weights), x);
  ok(weights.write([](std::span<float> elements) { std::ranges::fill(elements, 2); }));
  check_all_ways(all_of(128), 0, times(weights), x);

  for (const int weight : {1, 2}) {
    const auto filters = Cube::full({64, 64, 1}, weight);
    check_all_ways(
        all_of(64 * weight), 0,
        [filters](const Matrix& a) { return conv(unsqueeze<0>(a), filters); }, x);
  }
}

TEST_CASE("a partly broadcast operand after a product is read from the right place") {
  const auto sum = [weight = identity()](const Cube& x, const Cube& rows) {
    return matmul(x, weight) + rows;
  };
  check_all_ways({10, 10, 20, 20, 30, 30, 10, 10, 20, 20, 30, 30}, 0, sum, Cube::zeros({2, 3, 2}),
                 make<f32, 3>({10, 20, 30}, {1, 3, 1}));
}

TEST_CASE("a selection after a product keeps its condition") {
  const auto choose = [](const Tensor<boolean, 2>& keep, const Matrix& a, const Matrix& b) {
    return where(keep, matmul(a, b), -9);
  };
  check_all_ways({1, -9, 3, 4}, 0, choose, make<boolean, 2>({true, false, true, true}, {2, 2}),
                 identity(), make<f32, 2>({1, 2, 3, 4}, {2, 2}));
}

TEST_CASE("a max pool keeps NaN and infinity") {
  const auto pool = [](const Cube& x) { return max_pool(x, {.window = 2}); };
  const Cube x = make<f32, 3>({not_a_number, not_a_number, -infinity, -infinity}, {1, 1, 4});
  const std::vector expected{std::nan(""), -HUGE_VAL};
  check_near(values(pool(x)), expected);
  check_near(values(compile(pool)(x)), expected);
}

TEST_CASE("in ceil mode an average counts padding but not the overhang") {
  const auto pool = [](const Cube& x) {
    return avg_pool(x, {.window = 3, .stride = 2, .padding = 1, .ceil_mode = true});
  };
  check_all_ways({1, 3, 2}, 1e-7, pool, make<f32, 3>({1, 2, 3, 4}, {1, 1, 4}));
}

TEST_CASE("in ceil mode no window is of padding only") {
  const auto pool = [](const Cube& x) {
    return max_pool(x, {.window = 3, .stride = 3, .padding = 1, .ceil_mode = true});
  };
  check_all_ways({2}, 0, pool, make<f32, 3>({1, 2}, {1, 1, 2}));
}

TEST_CASE("a fully masked row of attention is zero") {
  const auto attend = [](const Matrix& ones, const Matrix& v, const Tensor<boolean, 2>& mask) {
    return attention(ones, ones, v, {.mask = mask});
  };
  check_all_ways({2, 0}, 1e-7, attend, Matrix::ones({2, 1}), make<f32, 2>({1, 3}, {2, 1}),
                 make<boolean, 2>({true, true, false, false}, {2, 2}));
}

TEST_CASE("integers do not pass through floats") {
  const auto add = [](const Tensor<s32, 1>& a, const Tensor<s32, 1>& b) { return a + b; };
  check_all_ways({16777217}, 0, add, make<s32, 1>({16777217}, {1}), make<s32, 1>({0}, {1}));
}

TEST_CASE("an integer max pool gives the lowest number where a window holds only padding") {
  const auto check = []<class T>(T lowest) {
    const auto pool = [](const Tensor<T, 3>& x) {
      return max_pool(x, {.window = 2, .padding = 1, .dilation = 2});
    };
    check_all_ways({static_cast<double>(lowest)}, 0, pool, Tensor<T, 3>::ones({1, 1, 1}));
  };
  check(s8{-128});
  check(u8{0});
  check(std::numeric_limits<s32>::lowest());
}

TEST_CASE("Mish is not coarse where it nears 0") {
  // There it is x * exp(x), to one part in ten million.
  const auto tail = [](const Tensor<f32, 1>& x) { return mish(x); };
  check_all_ways({-9.6175e-7, -1.8006e-6}, 1e-7, tail, make<f32, 1>({-16.668, -16}, {2}));
}

TEST_CASE("the tanh form of GELU is not coarse") {
  check_all_ways(
      {0.841625}, 5e-7, [](const Tensor<f32, 0>& x) { return gelu_tanh(x); }, scalar<f32>(1.0004));
}

TEST_CASE("threads that share a plan get their own answers") {
  const auto product = [ones = Matrix::ones({64, 64})](const Matrix& x) { return matmul(x, ones); };
  for (const Route route : {Route::fastest, Route::graph}) {
    if (route == Route::graph && Engine::current().kind() != EngineKind::cpu) continue;
    const auto plan = compile(product, {.route = route});
    std::vector<Matrix> results(80);
    {
      std::vector<std::jthread> threads;
      threads.reserve(4);
      for (int t = 0; t < 4; ++t)
        threads.emplace_back([&, t, engine = Engine::current()] {
          const EngineScope scope{engine};
          const Matrix x = Matrix::full({64, 64}, t + 1);
          for (int i = t; i < 80; i += 4) results[i] = i % 8 < 4 ? carry(plan(x)) : product(x);
        });
    }
    for (int i = 0; i < 80; ++i) check_near(values(results[i]), all_of(64 * (i % 4 + 1)), 0);
  }
}

TEST_CASE("counts beyond 32 bits are not narrowed", "[.large]") {
  using Bytes = Tensor<u8, 1>;
  const Extent count = (Extent{1} << 31) + 4;
  const Bytes ones = Bytes::ones({count});
  const auto increment = [](const Bytes& x) { return x + 1; };
  check_near(values(slice<0>(increment(ones), -4, count)), {2, 2, 2, 2}, 0);
  check_near(values(slice<0>(ok(compile(increment)(ones)), -4, count)), {2, 2, 2, 2}, 0);
}
